"""`solve_many` along a path, for one problem and for a batch."""

from dataclasses import replace

import numpy as np
import pytest

import svm_cvx as sc
from svm_cvx.api.formulation import reduction_of
from svm_cvx.estimator import SVC, SVCCV
from svm_cvx.solving import many, routes
from svm_cvx.solving.warm_start import growth
from tests.helpers import blobs, close

X, y = blobs(90, 3)
RBF = sc.RBF(0.4)
BUILDERS = {
    "soft margin": lambda value, kernel: sc.soft_margin_primal(X, y, C=value, kernel=kernel),
    "nu_svc": lambda value, kernel: sc.nu_svc(X, y, nu=value, kernel=kernel),
    "svr": lambda value, kernel: sc.svr(X, X[:, 0] ** 2, C=value, kernel=kernel),
    "nu_svr": lambda value, kernel: sc.nu_svr(X, X[:, 0] ** 2, C=value, kernel=kernel),
    "quantile": lambda value, kernel: sc.quantile_regression(X, X[:, 0] ** 2, C=value, kernel=kernel),
    "one_class": lambda value, kernel: sc.one_class(X + 4, nu=value, kernel=kernel),
    "svdd": lambda value, kernel: sc.svdd(X, nu=value, kernel=kernel),
}


@pytest.fixture
def starts(monkeypatch):
    """The start of each search that `solve_many` makes."""
    found, solve = [], routes.solve_by_route
    monkeypatch.setattr(routes, "solve_by_route", lambda *given: found.append(given[3]) or solve(*given))
    return found


@pytest.mark.parametrize("kernel", ["linear", RBF], ids=["linear", "rbf"])
@pytest.mark.parametrize("name", BUILDERS)
def test_each_value_starts_from_the_last_and_has_its_own_optimum(name, kernel, starts):
    values = [0.8, 0.5, 0.65]
    path = sc.solve_path(BUILDERS[name](0.9, kernel), values)
    assert [start is None for start in starts] == [True, False, False]
    assert (starts[1].alpha != 0).tolist() == (path[1]._result.verdict.answer.alpha != 0).tolist()
    assert [each.objective for each in path] == close([BUILDERS[name](v, kernel).solve().objective for v in values])


def test_alpha_grows_with_C_only_if_some_of_it_is_at_its_bound():
    def factor(C):
        before, after = (sc.soft_margin_primal(X, y, C=value, kernel=RBF) for value in (C, 4 * C))
        return growth(reduction_of(after).standard_form, reduction_of(before).standard_form, before.solve().alpha)

    assert (factor(1), factor(1e6)) == (4, 1)


def test_a_problem_that_the_joint_solve_leaves_goes_on_from_its_own_point(starts, monkeypatch):
    check_batch, labels = many.check_batch, np.arange(90) % 3
    monkeypatch.setattr(
        many, "check_batch", lambda *given: replace(check_batch(*given), is_certified=np.array([True, False, True]))
    )
    model = SVC(kernel=RBF).fit(X, labels)
    alone = sc.soft_margin_primal(X[labels != 1], labels[labels != 1], kernel=RBF).solve()
    [start] = starts
    assert (start.alpha, start.offset) == (close(alone.alpha), close(alone.b))
    assert all(model.reports_)


def test_a_search_with_a_convex_constraint_poses_each_C_anew():
    settings = {"kernel": "linear", "constraints": lambda v: [v["b"] >= 0.3]}
    Cs, folds = [0.001, 10], [(np.arange(60), np.arange(60, 90))]

    def norm_of_w(fitted, *_):
        return np.linalg.norm(fitted.coef_)

    found = SVCCV(Cs, cv=folds, scoring=norm_of_w, **settings).fit(X, y).cv_results_["mean_test_score"]
    assert found == close([norm_of_w(SVC(C=C, **settings).fit(X[:60], y[:60])) for C in Cs], 1e-5)


@pytest.mark.parametrize(
    "call",
    [
        lambda: sc.soft_margin_primal(X, y, C=0).solve(),
        lambda: sc.solve_path(sc.soft_margin_primal(X, y), [0, 1]),
        lambda: SVC(kernel="linear", l1=1e4).fit(X, y),
    ],
    ids=["solve", "solve_path", "fit"],
)
def test_a_warning_points_at_the_users_line(call):
    with pytest.warns(UserWarning, match="w = 0") as caught:
        call()
    assert [warning.filename for warning in caught] == [__file__]
