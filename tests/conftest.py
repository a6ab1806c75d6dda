import pytest


@pytest.fixture
def svmutil():
    return pytest.importorskip("libsvm.svmutil", reason="LIBSVM needs a C++ compiler; it is in the extra 'dev'")


@pytest.fixture
def smo_in_blocks(monkeypatch):
    """As on more rows than a kernel cache can hold, where `smo` hands over to the polish."""
    monkeypatch.setattr("svm_cvx.backends.dual.smo.most_cached_rows", lambda *_: 0)
