import pytest


@pytest.fixture
def svmutil():
    return pytest.importorskip("libsvm.svmutil", reason="LIBSVM needs a C++ compiler; it is in the extra 'dev'")
