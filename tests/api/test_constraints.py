import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

import svm_cvx as sc
from svm_cvx.cvxpy_reader.affine import Affine
from tests.backends.test_native_solvers import documents
from tests.helpers import GENERAL, blobs, close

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


@pytest.mark.parametrize(
    "rule", [lambda v: [cp.norm1(v["w"]) >= 1], lambda v: [cp.Variable() >= 0], lambda v: [True], 3]
)
def test_other_constraints_are_refused(rule):
    with pytest.raises(sc.InputError):
        sc.soft_margin_primal(X, y).subject_to(rule)


@pytest.mark.parametrize("form", [sc.soft_margin_dual(X, y), sc.soft_margin_primal(X, y, kernel=sc.RBF(1))])
def test_only_a_linear_primal_takes_them(form):
    with pytest.raises(sc.UnsupportedError, match="linear primal"):
        form.subject_to(RULES["signs"])


def test_parameters_are_read_at_each_use():
    cap = cp.Parameter(value=0.2)
    form = sc.soft_margin_primal([[-2], [-1], [1], [2]], [0, 0, 1, 1]).subject_to(lambda v: v["w"] >= -1)
    form = form.subject_to(lambda v: v["w"] <= cap).subject_to(lambda v: v["w"] <= 5)
    earlier, problem = form.solve(), form.problem
    cap.value = 0.1
    problem.solve(solver="CLARABEL")
    now = [form.solve(), form.solve("osqp", raw=True), *sc.solve_path(form, [1]), form.solution_from(tol=1e-6)]
    assert [(solution.status, solution.w[0]) for solution in now] == [("optimal", close(0.1, 1e-6))] * 4
    assert not sc.check_kkt(form, w=earlier.w, b=earlier.b)
    assert sc.check_kkt(earlier.formulation, w=earlier.w, b=earlier.b)
    with pytest.raises(sc.InputError, match="differ in constraints"):
        sc.cross_check(earlier, now[0])
    cap.value = -0.5
    assert sc.leave_one_out(form).errors.all()


@pytest.mark.parametrize("p", [1, 1.5, 2, None])
def test_constraints_can_leave_the_offset_free(p):
    data = np.array([[0], [1], [2], [4], [15], [16]]), [0, 0, 0, 1, 1, 1]
    form = sc.hard_margin_primal(*data) if p is None else sc.soft_margin_primal(*data, p=p)
    form = form.subject_to(lambda v: v["w"] >= 5)
    for solution in (form.solve(), form.solve("clarabel", raw=True)):
        assert (*solution.b_interval, solution.b) == close((-19, -11, -15))
    assert [b for b in (-19.1, -19, -12, -11, -10.9) if sc.check_kkt(form, w=[5], b=b)] == [-19, -12, -11]
    # Without the row at 4, b is in [−74, −11], and its midpoint gets that row wrong.
    assert np.flatnonzero(sc.leave_one_out(form).errors).tolist() == [3]


@pytest.mark.parametrize("backend", ["newton", "clarabel"])
def test_signs_on_wide_unscaled_rows_end_exact(backend):
    rng = np.random.default_rng(0)
    rows = np.exp(rng.normal(6, 1, 1200) + rng.normal(0, 0.4, (50, 1200)) + rng.normal(0, 0.5, (50, 1)))
    solution = sc.soft_margin_primal(rows, np.arange(50) % 2, C=100).subject_to(RULES["signs"]).solve(backend)
    assert (solution.finished_by or backend, solution.w.min()) == ("newton", 0)
    assert solution.report.gap < 1e-10


def test_a_constraint_on_too_many_weights_is_refused(monkeypatch):
    monkeypatch.setenv("SVM_CVX_MEMORY_GB", "0.01")
    form = sc.soft_margin_primal(*documents(20, 100_000))
    assert form.subject_to(lambda v: v["w"][0] >= 0).solve().w[0] >= 0
    with pytest.raises(sc.InputError, match=r"100,000 rows on 100,000 weights.*GB"):
        form.subject_to(RULES["signs"])


def test_a_constraint_that_is_misread_is_refused(monkeypatch):
    nonzeros = Affine.nonzeros
    monkeypatch.setattr(Affine, "nonzeros", lambda *given: 1.001 * nonzeros(*given))
    with pytest.raises(sc.UnsupportedError, match="another value at a test point"):
        sc.soft_margin_primal([[0, 1], [1, 0]], [0, 1]).subject_to(lambda v: [cp.sum(v["w"]) <= 1])
