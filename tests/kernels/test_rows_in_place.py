"""Large rows are read where they lie, a band at a time, whatever their type and layout."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

import svm_cvx as sc
from svm_cvx.estimator import SVC
from svm_cvx.kernels import named, stored
from tests.helpers import blobs, close

LAYOUTS = {
    "float64": np.array,
    "float32": lambda X: X.astype(np.float32),
    "uint8": lambda X: X.astype(np.uint8),
    "by columns": np.asfortranarray,
    "data frame": pd.DataFrame,
}
KERNELS = {"rbf": sc.RBF(2e-4), "poly": sc.Polynomial(2, 2e-5, 1)}


@pytest.fixture
def as_if_large(monkeypatch):
    monkeypatch.setattr(stored, "MOST_COPIED", 0)
    monkeypatch.setattr("svm_cvx.standard.sample.MOST_COPIED", 0)


def pixels(rows, features):
    """Whole numbers from 0 to 255, which every type holds exactly, in two classes that are far apart."""
    X, y = blobs(rows, features, distance=9)
    return np.clip(np.round(2 * X + 16), 0, 255), y


def peak_bytes(task):
    tracemalloc.start()
    task()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


@pytest.mark.usefixtures("as_if_large")
@pytest.mark.parametrize("density", [None, 0.5, 0.03])
@pytest.mark.parametrize("kernel", [sc.RBF(0.03), sc.Polynomial(3, 0.03, 1)])
def test_rows_that_are_prepared_as_they_are_used_give_the_same_sums(kernel, density):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1700, 40)) * (rng.random((1700, 40)) < (density or 1))
    is_rbf = isinstance(kernel, sc.RBF)
    X += 1e6 * (is_rbf and not density)
    exact = np.exp(-0.03 * cdist(X, X, "sqeuclidean")) if is_rbf else (0.03 * X @ X.T + 1) ** 3
    rows = named.embed(kernel, sparse.csr_array(X) if density else X)
    assert rows.prepared is None
    coefficients = np.cos(np.arange(1700))
    for centres in rows, rows.take(slice(None)):  # with symmetry, and without
        sums, errors = rows.sums_with_errors(centres, coefficients)
        assert (np.abs(sums - exact @ coefficients) <= errors).all()
        assert errors.max() < 1e-9
        assert np.abs(rows.gram(centres) - exact).max() < 1e-12
    rough = rows.in_float32()
    assert rough.sums(rough.take(slice(600)), coefficients[:600]) == close(exact[:, :600] @ coefficients[:600], 1e-4)
    assert np.abs(rows.in_memory().gram(rows.take(slice(9))) - exact[:, :9]).max() < 1e-12


@pytest.mark.usefixtures("as_if_large")
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_fit_makes_no_copy_of_large_rows(layout, kernel):
    X, y = pixels(12_000, 200)
    given = LAYOUTS[layout](X)
    model = SVC(kernel=kernel, gamma=KERNELS[kernel].gamma, degree=2, coef0=1, cache_size=4)
    assert peak_bytes(lambda: model.fit(given, y)) < X.nbytes
    assert model.support_vectors_.dtype == (np.float32 if layout == "float32" else np.float64)
    assert (model.support_vectors_ == X[model.support_]).all()


@pytest.mark.usefixtures("as_if_large")
@pytest.mark.parametrize("kernel", KERNELS)
def test_a_builder_makes_no_copy_of_large_rows_and_notices_a_change(kernel):
    X, y = pixels(12_000, 200)
    given = np.asfortranarray(X, np.float32)
    forms = []

    def build_and_solve():
        forms.append(sc.soft_margin_dual(given, y, kernel=KERNELS[kernel]))
        forms[0].solve(solver_options={"cache_size": 4})

    assert peak_bytes(build_and_solve) < X.nbytes
    given *= 2
    with pytest.raises(sc.InputError, match="X has been changed"):
        forms[0].solve()


@pytest.mark.usefixtures("as_if_large")
def test_the_pairs_of_classes_make_no_copy_of_their_rows_and_the_model_keeps_its_own():
    X, y = pixels(18_000, 200)
    X[::30] += 3
    labels = np.where(np.arange(len(y)) % 30, y, 7)
    model = SVC(gamma=2e-4, cache_size=4)
    assert peak_bytes(lambda: model.fit(X, labels)) < 0.9 * X.nbytes
    first_rows = X[:50].copy()
    X[:] = 0
    assert (model.predict(first_rows) == labels[:50]).all()


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_rows_in_place_give_the_answer_of_a_copy(layout, kernel, request):
    X, y = pixels(300, 8)
    expected = sc.soft_margin_dual(X, y, C=30, kernel=KERNELS[kernel]).solve()
    request.getfixturevalue("as_if_large")
    form = sc.soft_margin_dual(LAYOUTS[layout](X), y, C=30, kernel=KERNELS[kernel])
    solution = form.solve()
    assert solution.alpha == close(expected.alpha, 1e-7)
    assert sc.verify(solution).gap <= 1e-8
    assert form.X.dtype == np.float64
    assert (form.X == X).all()


@pytest.mark.usefixtures("as_if_large")
def test_a_value_that_is_not_finite_is_named_by_its_row():
    X, y = pixels(3000, 100)
    X[2900, 7] = np.nan
    with pytest.raises(sc.InputError, match="NaN at row 2900, column 7"):
        sc.soft_margin_dual(X, y, kernel=KERNELS["rbf"])


def test_wide_sparse_rows_are_never_made_dense():
    X = sparse.random_array((1500, 6000), density=0.01, format="csr", rng=0)
    y = X @ np.cos(np.arange(6000)) > 0
    assert peak_bytes(lambda: SVC().fit(X, y)) < 0.8 * 8 * 1500 * 6000


def test_a_fit_neither_changes_sparse_rows_nor_shares_them():
    X, y = blobs(60, 5)
    unsorted = sparse.csr_array((X[:, ::-1].ravel(), np.tile(np.arange(4, -1, -1), 60), 5 * np.arange(61)))
    for given in sparse.csr_array(X), unsorted:
        before = given.data.copy(), given.indices.copy()
        model = SVC().fit(given, y)
        assert (given.data == before[0]).all()
        assert (given.indices == before[1]).all()
        given.data[:] = 0
        assert model.decision_function(X) == close(SVC().fit(X, y).decision_function(X), 1e-9)
