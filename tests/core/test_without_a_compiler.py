"""An installation that has no compiled core."""

import warnings

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_iris

import svm_cvx as sc
from svm_cvx import core
from svm_cvx.backends import registry
from svm_cvx.estimator import SVC, SVCCV, LinearSVC, NuSVC, OneClassSVM
from tests.helpers import blobs, close

pytestmark = pytest.mark.filterwarnings("ignore:The compiled core")
X, y = load_iris(return_X_y=True)


@pytest.fixture
def remove_core(monkeypatch):
    registry._warn_once.cache_clear()
    return lambda: monkeypatch.setattr(core, "loops", None)


@pytest.mark.parametrize(
    "model", [SVC(), SVC(kernel="linear"), NuSVC(), OneClassSVM(), LinearSVC(), SVCCV(2, 2, cv=2)], ids=str
)
def test_estimators_reach_the_same_optima(remove_core, model):
    expected = [report.primal_objective for report in model.fit(X, y).reports_]
    remove_core()
    assert all(model.fit(X, y).reports_)
    assert [report.primal_objective for report in model.reports_] == close(expected)


def test_wide_sparse_rows_go_to_newton(remove_core):
    rows = sparse.random_array((150, 3000), density=0.01, format="csr", rng=0)
    expected = sc.soft_margin_primal(rows, y == 1).solve()
    remove_core()
    found = sc.soft_margin_primal(rows, y == 1).solve()
    assert (expected.backend, found.backend, found.objective) == ("bcd", "newton", close(expected.objective))


def test_leave_one_out_needs_no_core(remove_core):
    form = sc.soft_margin_primal(*blobs(800, 2), kernel=sc.RBF(0.02))
    expected = sc.leave_one_out(form)
    remove_core()
    assert np.array_equal(sc.leave_one_out(form).errors, expected.errors)


def test_one_warning_says_what_is_missing(remove_core):
    remove_core()
    with warnings.catch_warnings(record=True, action="always") as caught:
        SVC().fit(X, y)
        SVC(kernel="linear").fit(X, y)
    assert [str(each.message) for each in caught] == [core.MISSING]


def test_what_needs_the_core_is_refused_with_the_cause(remove_core):
    remove_core()
    assert not {"smo", "bcd"} & set(sc.available_backends())
    with pytest.raises(sc.UnsupportedError, match=r"C compiler.*These can: newton"):
        sc.soft_margin_primal(X, y == 1).solve("smo")
    with pytest.raises(sc.UnsupportedError, match="C compiler"):
        sc.soft_margin_primal(*blobs(20_000, 2), kernel=sc.RBF(1)).solve()
