import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

import svm_cvx as sc
from tests.helpers import GENERAL, blobs, close
from tests.test_own_solvers import documents

X, y = blobs(60, 4)
RULES = {
    "signs": lambda v: [v["w"] >= 0],
    "budget": lambda v: [cp.sum(v["w"]) == 1, v["w"][0] <= 0.5],
    "covariance": lambda v: [X[:, 0] @ X / 60 @ v["w"] <= 0.3, X[:, 0] @ X / 60 @ v["w"] >= -0.3],
}


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("backend", ["auto", *GENERAL])
def test_constrained_optima_and_multipliers_match_plain_cvxpy(backend, rule, p):
    w, b = cp.Variable(4), cp.Variable()
    own = RULES[rule]({"w": w})
    objective = cp.sum_squares(w) / 2 + cp.sum(cp.pos(1 - cp.multiply(y, X @ w + b)) ** p)
    value = cp.Problem(cp.Minimize(objective), own).solve(solver="CLARABEL")
    form = sc.soft_margin_primal(X, y, p=p).subject_to(RULES[rule])
    for solution in (form.solve(backend), form.solve(backend, raw=True, tol=1e-6)):
        assert solution.objective == close(value, 1e-6)
        assert np.hstack(solution.multipliers) == close(np.hstack([c.dual_value for c in own]), 1e-3)


@pytest.mark.parametrize("data", [blobs(5000, 6), documents(300, 5000)], ids=["tall", "wide"])
def test_signs_hold_exactly_on_large_problems(data):
    solution = sc.soft_margin_primal(*data).subject_to(RULES["signs"]).solve("newton")
    assert solution.w.min() == 0
    assert solution.multipliers[0].max() > 0


def test_the_checker_rejects_the_unconstrained_optimum():
    free = sc.soft_margin_primal(X, y).solve()
    form = free.formulation.subject_to(RULES["budget"])
    assert not sc.check_kkt(form, w=free.w, b=free.b).conditions["constraint_feasibility"].ok
    bound = form.solve()
    assert sc.check_kkt(form, w=bound.w, b=bound.b).ok


def test_columns_go_by_name_and_constraints_add_up():
    form = sc.soft_margin_primal(pd.DataFrame(X, columns=list("abcd")), y)
    w = form.subject_to(lambda v: v["a"] <= 0.1).subject_to(lambda v: v["c"] == v["d"]).solve().w
    assert (w[0], w[2]) == close((0.1, w[3]))


def test_constraints_that_rule_out_the_hard_margin_are_infeasible():
    with pytest.raises(sc.InfeasibleError, match="separates"):
        sc.hard_margin_primal([[-1], [1]], [0, 1]).subject_to(lambda v: v["w"] <= 0.5).solve()


@pytest.mark.parametrize("rule", [lambda v: [cp.norm1(v["w"]) <= 1], lambda v: [v["b"] >= 0], lambda v: [True], 3])
def test_other_constraints_are_refused(rule):
    with pytest.raises(sc.InputError):
        sc.soft_margin_primal(X, y).subject_to(rule)


@pytest.mark.parametrize("form", [sc.soft_margin_dual(X, y), sc.soft_margin_primal(X, y, kernel=sc.RBF(1))])
def test_only_a_linear_primal_takes_them(form):
    with pytest.raises(sc.UnsupportedError, match="linear primal"):
        form.subject_to(RULES["signs"])
