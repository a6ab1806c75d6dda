"""Dense rows with many features, most of them free: the active set method in float32, and its preconditioner."""

import numpy as np
import pytest

import svm_cvx as sc
from svm_cvx.api.formulation import reduction_of
from svm_cvx.backends.dual import active_rows, active_set
from svm_cvx.backends.dual.kernel_system import KernelSystem
from svm_cvx.backends.dual.linear_part import KernelLinearPart
from svm_cvx.base.run import Run
from svm_cvx.kernels import named
from svm_cvx.standard.merging import Merged
from tests.helpers import close

rng = np.random.default_rng(0)
X = rng.normal(size=(700, 100))
TARGETS = X.sum(axis=1) / 10 + rng.normal(size=700)
y = TARGETS > 0
RBF = sc.RBF(0.01)


@pytest.fixture
def calls(monkeypatch):
    """With small blocks, the precision and the outcome of each call of the active set method."""
    monkeypatch.setattr(active_rows, "BLOCK_ROWS", 64)
    monkeypatch.setattr("svm_cvx.backends.dual.smo.most_cached_rows", lambda *_: 0)
    monkeypatch.setattr("svm_cvx.backends.dual.smo._may_fit", lambda *_: False)
    monkeypatch.setattr("svm_cvx.solving.search.polish", lambda *_: None)  # it would hide a failure
    monkeypatch.setattr(active_rows, "most_cached_rows", lambda *_, **__: 100)
    found, solve = [], active_set.ActiveSet.solve

    def recorded(solver, *given):
        found.append((np.dtype(solver.embedding.dtype).name, solve(solver, *given)))
        return found[-1][1]

    monkeypatch.setattr(active_set.ActiveSet, "solve", recorded)
    return found


BUILDERS = {
    "hinge": lambda: sc.soft_margin_dual(X, y, C=2, kernel=RBF, sample_weight=np.arange(700) % 7),
    "squared hinge": lambda: sc.soft_margin_dual(X, y, p=2, kernel=RBF),
    "no offset": lambda: sc.soft_margin_dual(X, y, C=10, kernel=RBF, fit_intercept=False),
    "nu_svc": lambda: sc.nu_svc(X, y, nu=0.2, kernel=RBF),
    "svr": lambda: sc.svr(X, TARGETS, C=10, kernel=RBF),
    "polynomial": lambda: sc.soft_margin_dual(X, y, C=10, kernel=sc.Polynomial(3, 0.01, 0.5)),
    "nu_svr": lambda: sc.nu_svr(X, TARGETS, C=10, nu=0.1, kernel=RBF),
}


@pytest.mark.parametrize("cache_size", [0.5, 500])
@pytest.mark.parametrize("name", BUILDERS)
def test_refinement_takes_an_answer_in_float32_to_round_off(name, cache_size, calls):
    solution = BUILDERS[name]().solve("smo", solver_options={"cache_size": cache_size})
    assert set(calls) == {("float32", True)}
    assert [step.name for step in solution.steps].count("check") == 1
    assert solution.report.gap < 1e-9  # float32 alone leaves about 1e-6


def test_the_verifier_confirms_a_refined_answer(calls):
    solution = sc.soft_margin_dual(X, y, C=10, kernel=RBF).solve("smo")
    assert set(calls) == {("float32", True)}
    assert sc.verify(solution).gap <= solution.report.gap


def test_float64_takes_over_where_float32_converges_too_slowly(calls, monkeypatch):
    monkeypatch.setattr(
        "svm_cvx.backends.dual.schedule._FLOAT32_WEIGHT", 1e7
    )  # as if the matrix were that much nearer to singular
    assert sc.soft_margin_dual(X, y, C=10, kernel=RBF).solve("smo").report.gap < 1e-9
    assert calls == [("float32", False), ("float64", True)]


@pytest.mark.parametrize("copies", [1, 3])
@pytest.mark.parametrize("distance", [1e-3, 1e-4, 1e-6])
def test_nearly_equal_rows_take_few_steps(distance, copies, calls, monkeypatch):
    steps, step = [], active_set.ActiveSet._step
    monkeypatch.setattr(active_set.ActiveSet, "_step", lambda *given: steps.append(step(*given)))
    originals = np.arange(300) // copies
    rows = np.vstack([X, X[originals] + distance * np.random.default_rng(1).normal(size=(300, 100))])
    solution = sc.soft_margin_dual(rows, np.append(y, y[originals]), C=10, kernel=RBF).solve("smo")
    assert set(calls) == {("float32", True)}
    assert len(steps) <= 16
    assert solution.report.gap < 1e-9


def test_refined_scores_stay_exact_through_large_changes():
    form = reduction_of(sc.soft_margin_dual(X, y, C=10, kernel=RBF)).standard_form
    whole = active_rows.AllRows(Merged.of(form), Run(1e-8))
    active = active_rows.ActiveRows(whole, np.arange(700))
    active.assess()
    solver = active.active_set_method(in_float32=True)
    solver.alpha[:] = np.where(y, 350 / y.sum(), 350 / (~y).sum())
    solver.scores[:] = RBF(X, X) @ (solver.alpha * whole.y)
    solver.keep_scores_exact()
    assert active.solve_by(solver, 0.0)
    assert solver.scores == close(RBF(X, X) @ (solver.alpha * whole.y), 1e-8)  # 1e-5 with float32 values alone


@pytest.mark.parametrize("size", [1e-25, 1e25])
def test_a_polynomial_of_rows_beyond_the_range_of_float32_is_solved_in_float64(size, calls):
    kernel = sc.Polynomial(3, 0.01 / size**2, 0.5)
    assert sc.soft_margin_dual(size * X, y, C=10, kernel=kernel).solve("smo").report.gap < 1e-9
    assert {precision for precision, _ in calls} == {"float64"}


def test_one_system_serves_every_step_if_it_fits(calls, monkeypatch):
    sizes, build = [], KernelSystem.__init__
    monkeypatch.setattr(KernelSystem, "__init__", lambda *given: sizes.append(len(given[1])) or build(*given))
    solution = sc.soft_margin_dual(X, y, C=10, kernel=RBF).solve("smo")
    assert len(sizes) == 1
    assert sizes[0] > np.count_nonzero(solution.alpha)


def test_the_linear_part_and_the_remainder_add_up_to_the_kernel_matrix():
    rows = named.embed(RBF, X[:150])
    part = KernelLinearPart.of(rows)
    linear = np.array([part.times_between(np.eye(101), unit) for unit in np.eye(150)])
    [remainder] = part.remainders_of(np.arange(150)[None])
    assert linear + remainder == close(RBF(X[:150], X[:150]), 1e-13)
    assert np.linalg.eigvalsh(remainder)[0] > 0


@pytest.mark.parametrize(("in_float32", "error"), [(False, 1e-8), (True, 1e-4)])
@pytest.mark.parametrize("outlier", [1, 12])
def test_the_linear_part_makes_a_solve_take_few_steps(in_float32, error, outlier):
    rows = np.vstack([outlier * X[:1], X[1:]])
    embedding = named.embed(RBF, rows)
    system = KernelSystem(embedding.in_float32() if in_float32 else embedding, np.zeros(700), 1e9)
    u, _, [offset] = system.solve(np.ones(700, bool), TARGETS, np.ones((700, 1)), 1e-9, Run(1e-8))
    assert np.abs(RBF(rows, rows) @ u + offset - TARGETS).max() < error
    assert system.steps <= 18  # over 25 with neighbours alone


def test_rows_that_are_not_free_stay_out_of_the_solution():
    is_free = np.arange(700) % 5 > 0
    system = KernelSystem(named.embed(RBF, X), np.full(700, 0.1), 1e9)
    u, product, [offset] = system.solve(is_free, TARGETS, np.ones((700, 1)), 1e-10, Run(1e-8))
    assert not u[~is_free].any()
    assert u.sum() == close(0, 1e-10)
    assert product == close(RBF(X, X) @ u, 1e-11)
    assert (product + 0.1 * u + offset)[is_free] == close(TARGETS[is_free], 1e-9)


def test_the_preconditioner_is_built_anew_if_free_rows_are_nearly_equal_to_fixed_ones():
    rows = np.vstack([X[:350], X[:350] + 1e-3 * X[350:]])
    is_free = (np.arange(700) < 350) ^ np.tile(y[:350], 2)  # one row of each pair
    system = KernelSystem(named.embed(RBF, rows), np.full(700, 1e-6), 1e9)
    counts = []
    for _ in range(2):
        u, product, [offset] = system.solve(is_free, TARGETS, np.ones((700, 1)), 1e-9, Run(1e-8))
        assert product == close(RBF(rows, rows) @ u, 1e-10)
        assert (product + 1e-6 * u + offset)[is_free] == close(TARGETS[is_free], 2e-9)
        counts.append(system.steps)
    assert counts[1] <= 18 < counts[0] <= 32
