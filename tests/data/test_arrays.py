"""Arrays and tables of every kind are read rightly or refused by name, and a solution does not depend on them."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest

import svm_cvx as sc
from svm_cvx.api.formulation import reduction_of
from svm_cvx.estimator import SVC
from tests.helpers import blobs, close

X, y = blobs(40)
COLUMNS = {"a": X[:, 0], "b": X[:, 1]}
KERNELS = ["linear", sc.RBF(0.5), lambda A, B: A @ B.T]

pytestmark = pytest.mark.filterwarnings("ignore:the matrix subclass", "ignore:A column-vector y")


def data_array(columns):
    xarray = pytest.importorskip("xarray")
    return xarray.DataArray(np.column_stack(list(columns.values())), {"feature": list(columns)}, ("row", "feature"))


TABLES = {
    "pandas": pd.DataFrame,
    "structured": lambda columns: np.rec.fromarrays(list(columns.values()), names=list(columns)),
    "masked structured": lambda columns: np.ma.array(TABLES["structured"](columns).view(np.ndarray)),
    "polars": lambda columns: pytest.importorskip("polars").DataFrame(columns),
    "Arrow table": lambda columns: pytest.importorskip("pyarrow").table(columns),
    "Arrow batch": lambda columns: pytest.importorskip("pyarrow").record_batch(columns),
    "xarray": data_array,
}


def solved(X, y=y, **settings):
    return sc.soft_margin_primal(X, y, **settings).solve()


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("name", TABLES)
def test_a_tables_columns_go_by_name(name, kernel):
    table, expected = TABLES[name], solved(X, kernel=kernel).decision_function(X)
    shuffled = {"b": X[:, 1], "id": np.arange(40.0), "a": X[:, 0]}
    assert solved(table(COLUMNS), kernel=kernel).decision_function(pd.DataFrame(shuffled)) == close(expected)
    solution = solved(pd.DataFrame(COLUMNS), kernel=kernel)
    assert solution.decision_function(table(shuffled)) == close(expected)
    with pytest.raises(sc.InputError, match=r"lacks the columns \['b'\]"):
        solution.predict(table({"a": X[:, 0], "c": X[:, 1]}))
    estimator = SVC(kernel=kernel).fit(table(COLUMNS), y)
    assert estimator.decision_function(table(COLUMNS)) == close(expected)
    with pytest.raises(ValueError, match="same order"):
        estimator.predict(table({"b": X[:, 1], "a": X[:, 0]}))


def test_columns_may_be_named_like_other_tables_attributes():
    frame = pd.DataFrame(np.c_[X, X, X[:, 0]], columns=["dims", "indexes", "data", "column_names", "select"])
    assert solved(frame).decision_function(frame.iloc[:, ::-1]) == close(solved(frame.values).decision_function(frame))


def test_an_xarray_of_dask_chunks_is_streamed():
    solution = solved(data_array(COLUMNS).chunk({"row": 15}))
    assert reduction_of(solution.formulation).sample.is_streamed
    assert solution.w == close(solved(X).w)


def in_chunks(values):
    return da.from_array(values, chunks=15, asarray=False)


@pytest.mark.parametrize("kind", [np.asmatrix, np.ma.array, np.longdouble, lambda X: in_chunks(np.ma.array(X))])
def test_plain_numbers_in_any_wrapping_give_one_answer(kind):
    weights = 1.0 + np.arange(40) % 3
    expected = solved(X, sample_weight=weights).decision_function(X)
    estimator = SVC(kernel="linear").fit(kind(X), kind(y[:, None]), kind(weights))
    for model in (solved(kind(X), kind(y), sample_weight=kind(weights)), estimator):
        assert model.decision_function(kind(X)) == close(expected)


@pytest.mark.parametrize("kind", [np.asarray, lambda X: da.from_array(X, chunks=(2000, -1))])
def test_a_large_longdouble_array_is_read_in_float64(kind):
    rows, labels = blobs(6000, 50)
    assert solved(kind((rows + 100).astype(np.longdouble)), labels).w == close(solved(rows + 100, labels).w)


def masked(values):
    mask = np.zeros(values.shape, bool)
    mask[7] = True
    return np.ma.array(values, mask=mask)


@pytest.mark.parametrize(
    "kind", [masked, lambda values: in_chunks(masked(values)), lambda values: list(masked(values))]
)
@pytest.mark.parametrize("name", ["X", "y", "sample_weight"])
def test_masked_entries_are_refused(name, kind):
    data = {"X": X, "y": y, "sample_weight": np.ones(40)}
    for fit in (solved, SVC().fit):
        with pytest.raises(sc.InputError, match=f"{name} has masked entries"):
            fit(**data | {name: kind(data[name])})
        if name == "X":
            with pytest.raises(sc.InputError, match="X has masked entries"):
                fit(**data).predict(kind(X))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (COLUMNS, "of type dict"),
        (masked(TABLES["structured"](COLUMNS).view(np.ndarray)), "masked"),
        (np.zeros(40, [("a", float), ("b", float, 2)]), "nested fields"),
        (np.rec.fromarrays([X[:, 0], ["left", "right"] * 20]), "Encode text"),
    ],
)
def test_what_cannot_be_read_is_named(rows, message):
    with pytest.raises(sc.InputError, match=message):
        solved(rows)


@pytest.mark.parametrize("shape", [(-1, 1), (1, -1)])
def test_a_column_or_a_row_is_a_vector(shape):
    s = solved(X)
    assert sc.check_kkt(s.formulation, w=s.w.reshape(shape), alpha=s.alpha.reshape(shape), b=s.b).ok
    assert sc.theory.geometric_margin(np.reshape([3, 4], shape), 0, [[3, 4], [6, 8]], np.reshape([1, 1], shape)) == 5
    with pytest.raises(sc.InputError, match=r"shape \(2, 20\)"):
        sc.check_kkt(s.formulation, alpha=s.alpha.reshape(2, 20))


@pytest.mark.parametrize("kernel", [*KERNELS, sc.RBF(0.002), "precomputed"])
def test_overwriting_the_inputs_changes_no_prediction(kernel):
    (rows, labels), weights = blobs(600, 500, distance=6), np.ones(600)
    rows = rows @ rows.T if kernel == "precomputed" else rows
    kept = rows.copy()
    expected = solved(kept, labels, kernel=kernel).decision_function(kept)
    models = solved(rows, labels, sample_weight=weights, kernel=kernel), SVC(kernel=kernel).fit(rows, labels, weights)
    assert np.shares_memory(models[0].formulation.X, rows) == (kernel == "linear")
    rows[:], labels[:], weights[:] = 0, 0, 0
    for model in models:
        assert model.decision_function(kept) == close(expected)
        assert np.array_equal(model.predict(kept), np.sign(expected))
