import json
import shlex

import pytest

from svm_cvx.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """A command, in an empty folder. Gives its result, or with status 2 its message; `run.messages` has warnings."""
    monkeypatch.chdir(tmp_path)

    def run(command, status=0):
        assert main(shlex.split(command)) == status
        printed = capsys.readouterr()
        run.messages = printed.err
        return printed.err if status == 2 else json.loads(printed.out) if "--json" in command else printed.out

    return run


@pytest.fixture
def svmutil():
    return pytest.importorskip("libsvm.svmutil", reason="LIBSVM needs a C++ compiler; it is in the extra 'dev'")


@pytest.fixture
def smo_in_blocks(monkeypatch):
    """As on more rows than a kernel cache can hold, where `smo` hands over to the polish."""
    monkeypatch.setattr("svm_cvx.backends.dual.smo.most_cached_rows", lambda *_: 0)
    monkeypatch.setattr("svm_cvx.backends.dual.smo._may_fit", lambda *_: False)
