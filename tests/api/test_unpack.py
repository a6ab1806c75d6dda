"""`Solution.unpack` leaves in the textbook problem what CVXPY's own solve does."""

import pickle
from functools import partial

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

import svm_cvx as sc
from svm_cvx.api.formulation import reduction_of
from svm_cvx.reduction.unpacking import write
from tests.helpers import blobs, close

X, y = blobs(31, 4)
APART, _ = blobs(31, 4, distance=7)
RNG = np.random.default_rng(1)
TARGETS, WEIGHTS = X @ [1, -2, 0, 0] + 3 + RNG.normal(size=31), RNG.uniform(0.5, 2, 31)
RBF = sc.RBF(0.3)
TIGHT = {"solver": "CLARABEL", "tol_gap_abs": 1e-12, "tol_gap_rel": 1e-12, "tol_feas": 1e-12}

soft = partial(sc.soft_margin_primal, X, y, C=0.7, sample_weight=WEIGHTS)
svr = partial(sc.svr, X, TARGETS, C=0.7, epsilon=0.3, sample_weight=WEIGHTS)
WITH_INTERCEPT = {
    "hard": partial(sc.hard_margin_primal, APART, y),
    "hard, kernel": partial(sc.hard_margin_primal, X, y, kernel=RBF),
    "hinge": soft,
    "hinge, sparse": partial(sc.soft_margin_primal, sparse.csr_array(X), y),
    "hinge, kernel": partial(soft, kernel=RBF),
    "p = 1.5": partial(soft, p=1.5),
    "p = 2": partial(soft, p=2),
    "p = 3, kernel": partial(soft, p=3, kernel=RBF),
    "elastic net": partial(soft, l1=2, l2=0.5),
    "L1": partial(soft, l1=2, l2=0),
    "ν-SVC": partial(sc.nu_svc, X, y, nu=0.6, sample_weight=WEIGHTS),
    "SVR": svr,
    "SVR, p = 2": partial(svr, p=2),
    "SVR, elastic net": partial(svr, l1=1, l2=2),
    "SVR, kernel": partial(svr, kernel=RBF),
    "ν-SVR": partial(sc.nu_svr, X, TARGETS, C=0.7, nu=0.4, sample_weight=WEIGHTS),
    "quantile": partial(sc.quantile_regression, X, TARGETS, C=0.7, quantile=0.3, sample_weight=WEIGHTS),
}
BUILDERS = {
    **WITH_INTERCEPT,
    **{f"{name}, no b": partial(build, fit_intercept=False) for name, build in WITH_INTERCEPT.items()},
    "one-class": partial(sc.one_class, X + 3, nu=0.3, sample_weight=WEIGHTS),
    "one-class, kernel": partial(sc.one_class, X, nu=0.3, kernel=RBF),
    "ball": partial(sc.svdd, X + 3, nu=0.3, sample_weight=WEIGHTS),
    "ball, kernel": partial(sc.svdd, X, nu=0.3, kernel=sc.Polynomial(2)),
}


def numbers_in(form):
    values = {name: variable.value for name, variable in form.variables.items()}
    return values | {name: constraint.dual_value for name, constraint in form.constraints.items()}


def assert_unpacks_as_clarabel_solves(build):
    ours, theirs = build(), build()
    ours.solve().unpack()
    theirs.problem.solve(**TIGHT)
    assert ours.problem.status == "optimal"
    assert ours.problem.value == ours.problem.solution.opt_val == close(theirs.problem.value)
    found, expected = numbers_in(ours), numbers_in(theirs)
    if ours.p > 1:  # where ξ and α are both 0, an interior point nears the multiplier of ξ ≥ 0 only as a root
        expected |= {name: 0 * expected[name] for name in ("slack", "slack_star") if name in expected}
    if (
        hasattr(ours, "quantile") and reduction_of(ours).side == "primal"
    ):  # on f, only α⁺ − α⁻ is unique: ours has one at 0
        both = np.minimum(expected["above"], expected["below"])
        expected |= {name: expected[name] - both for name in ("above", "below")}
        expected |= {name: expected[name] + both for name in ("slack", "slack_star")}
    for name, value in expected.items():
        assert np.shape(found[name]) == np.shape(value), name
        assert found[name] == pytest.approx(value, abs=2e-4 if ours.p > 1 else 1e-6), name
    assert ours.solution_from().status == "optimal"


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("side", ["primal", "dual"])
@pytest.mark.parametrize("name", BUILDERS)
def test_values_and_multipliers_are_clarabels(name, side):
    assert_unpacks_as_clarabel_solves(lambda: getattr(BUILDERS[name](), side)())


@pytest.mark.parametrize("name", ["hinge", "SVR", "ball"])
def test_so_are_those_of_own_constraints(name):
    def own(v):
        w = v["w"]
        return [cp.sum(w) == 0.3, cp.reshape(w, (2, 2), order="F") <= np.array([[0.4, 5], [5, 0.1]]), w[1] >= -0.2]

    assert_unpacks_as_clarabel_solves(lambda: BUILDERS[name]().subject_to(own))


def test_a_closed_tube_still_has_its_whole_mass():
    form = sc.nu_svr(X, X @ [1, -2, 0, 0], C=10, nu=0.9).dual()
    solution = form.solve()
    solution.unpack()
    assert np.abs(solution.alpha).sum() < 10 * 0.9 * len(X) / 2
    assert max(np.max(constraint.violation()) for constraint in form.problem.constraints) < 1e-9
    assert form.problem.value == close(solution.objective)


@pytest.mark.parametrize("side", ["primal", "dual"])
def test_rows_without_weight_leave_the_problem_feasible(side):
    form = getattr(soft(p=2, sample_weight=WEIGHTS * (np.arange(31) > 9)), side)()
    solution = form.solve()
    solution.unpack()
    assert all(np.max(constraint.violation()) < 1e-9 for constraint in form.problem.constraints)
    assert form.problem.value == close(solution.objective)


def test_an_uncertified_point_is_not_called_optimal():
    form = soft()
    form.solution_from(w=[1, 0, 0, 0], b=0.5).unpack()
    assert form.problem.status == "user_limit"
    assert form.variables["w"].value.tolist() == [1, 0, 0, 0]


def test_an_earlier_solver_gets_no_credit():
    form = soft()
    form.problem.solve(**TIGHT)
    form.solve().unpack()
    assert form.problem.solver_stats is None


def capped():
    cap = cp.Parameter(value=0.2)
    return soft().subject_to(lambda v: [v["w"][0] <= cap]), cap


def test_with_parameters_it_reaches_the_users_problem_and_knows_when_they_have_changed():
    form, cap = capped()
    first = form.solve()
    cap.value = 0.4
    for solution, weight, status in ((form.solve(), 0.4, "optimal"), (first, 0.2, "user_limit")):
        solution.unpack()
        assert (form.variables["w"].value[0], form.problem.status) == (close(weight), status)
        assert solution.formulation.problem.status == "optimal"


def test_what_is_derived_from_a_solutions_formulation_leaves_the_users_problem_alone():
    form, _ = capped()
    sc.solve_path(form, [5.0])[0].unpack()
    assert form.problem.status is None


def test_a_pickle_holds_nothing_of_the_users_problem():
    form, _ = capped()
    form.problem.solve(**TIGHT)
    pickled = pickle.dumps(form.solve())
    assert b"cvxpy" not in pickled
    restored = pickle.loads(pickled)
    restored.unpack()
    assert restored.formulation.problem.value == close(form.problem.value)


def test_write_fits_shapes_and_signs_and_clears_old_multipliers():
    column, matrix, scalar = cp.Variable((2, 1), nonneg=True), cp.Variable((2, 2)), cp.Variable(bounds=[0, 1])
    constraints = [column <= 3, matrix >= 0, cp.SOC(scalar, column[:, 0])]
    problem = cp.Problem(cp.Minimize(cp.sum(column) + cp.sum(matrix) + scalar), constraints)
    problem.solve(**TIGHT)
    values = {column: np.array([-1e-9, 2]), matrix: np.arange(4), scalar: np.array([1 + 1e-9])}
    write(problem, values, {constraints[0]: np.array([5, 6])}, is_optimal=False)
    assert (column.value.tolist(), matrix.value.tolist(), scalar.value) == ([[0], [2]], [[0, 2], [1, 3]], 1)
    assert (problem.status, problem.value) == ("user_limit", 9)
    assert constraints[0].dual_value.tolist() == [[5], [6]]
    assert (constraints[1].dual_value, constraints[2].dual_value) == (None, [None, None])
