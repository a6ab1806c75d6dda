"""The conic route: its bound holds whatever the solver says, and every solver can take it."""

import pickle
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest

import svm_cvx as sc
from benchmarks.models import MODELS, data_for
from svm_cvx.api.formulation import reduction_of
from svm_cvx.backends.general.on_cones import solve_cones
from svm_cvx.backends.general.solver import GeneralSolver
from svm_cvx.base.run import Run
from svm_cvx.conic.program import ConicPoint
from svm_cvx.kkt import conic_checker
from svm_cvx.own_models import as_cones
from svm_cvx.solving import conic
from tests import scripts
from tests.cvxpy_reader.test_from_cvxpy import by_clarabel, minimise
from tests.helpers import close
from tests.scripts import APART, X, hinge, m, variables, y

EACH_CONE = [
    scripts.lee_lin_wahba,
    scripts.distance_weighted_by_cones,
    scripts.logistic_regression,
    scripts.power_cones,
    scripts.nuclear_norm,
]
by_script = pytest.mark.parametrize("script", EACH_CONE, ids=lambda script: script.__name__)


def program_and_point(script, accuracy):
    program = reduction_of(sc.from_cvxpy(script())).fixed_model.cone_form.program
    return program, solve_cones(GeneralSolver("clarabel"), program, Run(1e-8).with_accuracy(accuracy), {}).point


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.name)
def test_each_model_of_the_benchmark_is_certified(model):
    data = data_for(model.task, 80)
    assert sc.from_cvxpy(model.build(*data)).solve().objective == close(by_clarabel(model.build(*data), {}).value, 1e-5)


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        (scripts.groups_with_ridge, "norm"),
        (scripts.max_over_classes, "is a matrix"),
        (scripts.exponential_cones, "is a cone"),
        (scripts.capped_slacks, "looks like a slack"),
        (scripts.plain_linear_program, "neither a loss nor a penalty"),
    ],
)
def test_printing_says_why(script, reason):
    assert "Route: conic" in (text := str(sc.from_cvxpy(script()))) and reason in text


def test_a_hard_margin_under_l1_takes_the_conic_route_unless_a_native_solver_is_named():
    rows, labels = data_for("separable", 100)
    w, b = cp.Variable(rows.shape[1]), cp.Variable()
    form = minimise(cp.norm1(w), cp.multiply(labels, rows @ w + b) >= 1)
    assert "its hard margin" in str(form)
    conic_solution, native_solution = form.solve(), form.solve("newton")
    assert (conic_solution.backend, native_solution.backend) == ("clarabel", "newton")
    assert sc.cross_check(conic_solution, native_solution).ok


# The bound.


@by_script
def test_no_multipliers_give_a_bound_above_the_optimum(script):
    optimum = by_clarabel(script()).value
    program, point = program_and_point(script, 1e-3)
    rng = np.random.default_rng(0)
    bounds = []
    for noise in (0, 1e-6, 1e-4, 1e-2, 1):
        x, z = (part * (1 + noise * rng.normal(size=len(part))) for part in point)
        bounds.append(conic_checker.lower_bound(program, ConicPoint(x, 1.01 * z)).value + program.constant)
    assert max(bounds) <= optimum + 1e-10
    assert max(bounds) > 0.97 * optimum


@by_script
def test_small_residuals_alone_prove_nothing(script, monkeypatch):
    program, point = program_and_point(script, 1e-9)
    assert conic_checker.lower_bound(program, point).stationarity.ok
    monkeypatch.setattr(conic_checker, "made_stationary", lambda _, point: point)
    assert conic_checker.lower_bound(program, point).value == -np.inf


def test_multipliers_outside_the_cone_prove_nothing(monkeypatch):
    program, point = program_and_point(scripts.l1_ball_without_ridge, 1e-9)
    A = program.A.toarray()
    z = point.z - program.b + A @ np.linalg.lstsq(A, program.b)[0]  # stationary, with a far higher D
    monkeypatch.setattr(conic_checker, "made_stationary", lambda _, point: point)
    assert conic_checker.lower_bound(program, ConicPoint(point.x, z)).value == -np.inf


@pytest.mark.parametrize("factor", [0.999, 1.001])
def test_a_cone_program_that_is_not_the_users_problem_gives_no_certificate(factor, monkeypatch):
    def mistaken(data, program_of=as_cones._program_of):
        return replace(program := program_of(data), c=factor * program.c)

    monkeypatch.setattr(as_cones, "_program_of", mistaken)
    assert sc.from_cvxpy(scripts.logistic_regression()).solve(strict=False).status == "not_certified"


@pytest.mark.parametrize("factor", [1.001, 1e12])
def test_a_solver_that_calls_a_wrong_point_optimal_is_not_believed(factor, monkeypatch):
    def lying(*arguments):
        point, _ = solve_cones(*arguments)
        return conic.ConicAnswer(ConicPoint(factor * point.x, point.z), cp.OPTIMAL)

    monkeypatch.setattr(conic, "solve_cones", lying)
    assert sc.from_cvxpy(scripts.unsquared_norm()).solve(strict=False).status == "not_certified"


def test_a_constant_changes_no_verdict():
    w, b = variables()
    problem = by_clarabel(cp.Problem(cp.Minimize(cp.norm(w) + hinge(w, b) + 1e6)))
    form = sc.from_cvxpy(problem)
    form.solve().unpack()
    assert form.solution_from().status == "optimal"
    w.value = 1.0001 * w.value
    assert form.solution_from().status == "not_certified"


def test_what_a_violation_saves_is_in_the_gap():
    (w, b), xi = variables(), cp.Variable(m)
    form = minimise(cp.norm(w) + 1e6 * cp.sum(xi), cp.multiply(y, APART @ w + b) >= 1 - xi, xi >= 0)
    form.solve().unpack()
    xi.value, w.value, b.value = xi.value - 1e-9, 1.06 * w.value, 1.06 * b.value
    xi.value = xi.value * (0.06 / 1.06 * np.linalg.norm(w.value)) / (-1e6 * xi.value.sum())  # so that P = D
    report = form.solution_from().report
    assert report.primal_objective == close(report.dual_objective) and report.conditions["cvxpy_feasibility"].ok
    assert not report.ok


def test_terms_that_cancel_hide_no_violation():
    w, b = variables()
    form = minimise(0, cp.multiply(y, (APART + 1e6) @ w + b) >= 1)
    assert not sc.check_kkt(form, w=np.zeros(w.size), b=0.0)


def test_rows_that_a_rare_feature_separates_get_multipliers_of_zero():
    rows = np.c_[X, (np.arange(m) < 6) * (y > 0), (np.arange(m) < 6) * (y < 0) + X[:, 0]]
    w, b = cp.Variable(rows.shape[1]), cp.Variable()
    assert minimise(cp.sum(cp.logistic(-cp.multiply(y, rows @ w + b)))).solve().report.ok


def test_a_point_outside_an_atoms_domain_is_not_optimal():
    x = cp.Variable()
    form = minimise(cp.square(x), cp.inv_pos(x) <= 1)
    x.value = -1.0  # it has the optimum's cost, and CVXPY's inv_pos gives −1
    assert form.solution_from().status == "not_certified"


def test_an_optimum_of_zero_is_proved_with_slacks_too():
    (w, b), xi = variables(), cp.Variable(m)
    solution = minimise(cp.sum(xi), cp.multiply(y, APART @ w + b) >= 1 - xi, xi >= 0, cp.norm(w) <= 50).solve()
    assert abs(solution.objective) < 1e-12


@pytest.mark.parametrize(
    "script", [scripts.robust_margin_with_slacks, scripts.kernel_primal, scripts.groups_with_ridge]
)
def test_check_kkt_takes_w_and_b(script):
    form = sc.from_cvxpy(script())
    solution = form.solve()
    assert sc.check_kkt(form, w=solution.w, b=solution.b)
    assert not sc.check_kkt(form, w=1.001 * solution.w, b=solution.b)
    with pytest.raises(sc.InputError, match="solution_from"):
        sc.check_kkt(form, w=solution.w)


# No solution.


def test_a_contradiction_is_proved_and_named():
    w, b = variables()
    with pytest.raises(sc.InfeasibleError, match="number 0 and 2 "):
        minimise(hinge(w, b), cp.norm(w) <= 1, b <= 5, w[0] >= 2).solve()


def test_a_solver_that_only_claims_a_contradiction_is_not_believed(monkeypatch):
    monkeypatch.setattr(conic, "solve_cones", lambda *arguments: solve_cones(*arguments)._replace(status=cp.INFEASIBLE))
    assert sc.from_cvxpy(scripts.ball_with_ridge()).solve(strict=False).status == "solver_failed"


@pytest.mark.parametrize("penalty", [cp.norm, cp.norm1, cp.norm_inf])
def test_overlapping_classes_are_not_separable_under_any_penalty(penalty):
    w, b = variables()
    with pytest.raises(sc.NotSeparableError) as caught:
        minimise(penalty(w), cp.multiply(y, X @ w + b) >= 1).solve()
    assert caught.value.witness * y @ X == close(np.zeros(X.shape[1]))


def test_the_native_route_proves_what_a_solvers_ray_does_not(monkeypatch):
    monkeypatch.setattr(conic, "contradiction", lambda *_: None)
    w, b = variables()
    with pytest.raises(sc.NotSeparableError):
        minimise(cp.norm(w), cp.multiply(y, X @ w + b) >= 1).solve()


def test_an_unbounded_problem_says_so():
    w, b = variables()
    with pytest.raises(sc.NotCertifiedError, match="no minimum"):
        minimise(cp.norm(w) + hinge(w, b) - 100 * b).solve()


# Solvers.


@by_script
def test_another_solver_gets_the_same_program(script):
    form = sc.from_cvxpy(script())
    if script is scripts.power_cones:
        form = sc.from_cvxpy(cp.Problem(form.problem.objective, form.problem.constraints[:1]))
    solution = form.solve("scs", raw=True, tol=1e-5)
    assert (solution.backend, solution.finished_by) == ("scs", None)
    assert sc.cross_check(solution, form.solve()).independent and sc.cross_check(solution, form.solve()).ok


def test_compare_tells_which_solvers_lack_a_cone():
    forms = [sc.from_cvxpy(script()) for script in (scripts.max_over_classes, scripts.logistic_regression)]
    comparison = sc.compare(forms, ["newton", "osqp", "clarabel"], tol=1e-6)
    statuses = ["unsupported", "optimal", "optimal", "unsupported", "unsupported", "optimal"]
    assert [row.status for row in comparison.rows] == statuses
    assert "osqp cannot take this model's exponential cones" in str(comparison)


def test_a_kernel_primal_is_solved_raw_as_it_was_written():
    assert sc.from_cvxpy(scripts.kernel_primal()).solve("clarabel", raw=True).status == "optimal"


def test_options_and_limits_reach_the_solver():
    form = sc.from_cvxpy(scripts.logistic_regression())
    assert form.solve("clarabel", raw=True, strict=False, solver_options={"max_iter": 3}).iterations == 3
    assert form.solve(strict=False, time_limit=0).status == "time_limit"
    with pytest.raises(sc.InputError, match="refused solver_options"):
        form.solve("clarabel", solver_options={"speed": 3})


def test_a_solution_is_pickled_with_its_multipliers():
    solution = sc.from_cvxpy(scripts.distance_weighted_by_cones()).solve()
    copy = pickle.loads(pickle.dumps(solution))
    copy.unpack()
    assert copy.formulation.problem.constraints[0].dual_value == close(solution.multipliers[0])


@pytest.mark.parametrize("kind", ["diag", "symmetric", "NSD", "nonpos"])
def test_a_variables_attributes_are_kept(kind):
    def problem():
        M = cp.Variable((3, 3), **{kind: True})
        return cp.Problem(cp.Minimize(cp.norm(M - X[:3, :3], "fro")))

    ours = problem()
    sc.from_cvxpy(ours).solve().unpack()
    assert ours.objective.value == close(by_clarabel(problem(), {}).value, 1e-6)


def test_many_constraints_that_contradict_are_named_after_the_solve():
    directions = np.random.default_rng(0).normal(size=(150, X.shape[1]))
    with pytest.raises(sc.InfeasibleError, match="number 0"):
        sc.soft_margin_primal(X, y).subject_to(lambda v: [directions @ v["w"] >= 1]).solve()
