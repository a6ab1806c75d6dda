"""Back ends and checker work on the standard form alone. Targets other than 1 show that none assumes a margin."""

import ast
from dataclasses import replace
from pathlib import Path

import cvxpy as cp
import dask.array as da
import numpy as np
import pytest

import svm_cvx as sc
from svm_cvx.api.formulation import reduction_of
from svm_cvx.backends import registry
from svm_cvx.backends.protocol import NO_KERNELS, Backend, Candidate
from svm_cvx.data.duplicates import EqualRows
from svm_cvx.prediction.model import Training
from svm_cvx.recipes import problem_of
from svm_cvx.standard.merging import Merged
from svm_cvx.standard.points import Iterate
from tests.helpers import blobs, close

X, y = blobs(80, 3)
LOSSES = {"hinge": (0.05, 1), "squared": (2.0, 2), "power": (2.0, 1.5), "hard": (np.inf, 1)}


def with_targets(reduction, targets):
    sample = reduction.sample
    return sc.Formulation(replace(reduction, sample=replace(sample, terms=replace(sample.terms, targets=targets))))


def problem(loss, m, kernel="linear", fit_intercept=True, kind=np.asarray):
    """With a target for each row, and every row twice, under two targets; and its optimum, from plain CVXPY."""
    (C, p), (rows, labels) = LOSSES[loss], blobs(m // 2, 3, distance=10 if loss == "hard" else 4)
    C *= 80 / m  # so that a tall sample, too, has many rows between the boundary and their targets
    rows, labels = np.tile(rows, (2, 1)), np.tile(labels, 2)
    targets = np.random.default_rng(1).uniform(0.3 if loss == "hard" else -0.5, 8, m)
    features = rows
    if kernel != "linear":
        values, vectors = np.linalg.eigh(kernel(rows, rows))
        features = vectors[:, values > 1e-11] * np.sqrt(values[values > 1e-11])
    w, b = cp.Variable(features.shape[1]), cp.Variable() if fit_intercept else 0
    margin_residuals = targets - cp.multiply(labels, features @ w + b)
    cost, constraints = (
        (0, [margin_residuals <= 0]) if loss == "hard" else (C * cp.sum(cp.pos(margin_residuals) ** p), [])
    )
    optimum = cp.Problem(cp.Minimize(cp.sum_squares(w) / 2 + cost), constraints).solve(cp.CLARABEL)
    return with_targets(problem_of(Training(C, p, fit_intercept, True), kind(rows), labels, kernel), targets), optimum


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("backend", ["newton", "smo", "bcd"])
def test_our_methods_follow_the_targets_without_any_polish(backend, loss, fit_intercept):
    formulation, optimum = problem(loss, 80, fit_intercept=fit_intercept)
    solution = formulation.solve(backend, raw=True, tol=1e-7)
    assert [solution.objective, solution.report.dual_objective] == close([optimum] * 2, 1e-6)


@pytest.mark.parametrize("side", ["primal", "dual"])
@pytest.mark.parametrize("loss", LOSSES)
def test_the_standard_declaration_follows_them(loss, side):
    formulation, optimum = problem(loss, 80)
    solution = getattr(formulation, side)().solve("clarabel")
    assert solution.backend_gap < 1e-5
    assert solution.objective == close(optimum, 1e-6)


@pytest.mark.parametrize("kind", [np.asarray, lambda rows: da.from_array(rows, (700, -1))], ids=["array", "dask"])
@pytest.mark.parametrize("loss", ["hinge", "squared", "hard"])
def test_the_working_set_follows_them_at_its_first_try(loss, kind):
    formulation, optimum = problem(loss, 3000, kind=kind)
    solution = formulation.solve("newton")
    is_finite = loss == "squared" and kind is np.asarray
    assert [step.name for step in solution.steps] == ["locate", "newton", "check"][is_finite:]
    assert solution.objective == close(optimum, 1e-6)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.usefixtures("smo_in_blocks")
def test_the_kernel_polish_and_the_analyses_follow_them(loss):
    formulation, optimum = problem(loss, 80, sc.RBF(0.5))
    solution = formulation.solve()
    assert (solution.finished_by, solution.objective) == ("newton" if loss == "power" else None, close(optimum, 1e-6))
    assert sc.cross_check(solution, formulation.solve("smo", raw=True))
    assert not sc.check_kkt(with_targets(reduction_of(formulation), np.ones(80)), alpha=solution.alpha, b=solution.b)


def test_rows_are_equal_only_if_their_other_columns_are():
    equal = EqualRows.of(np.array([[1.0], [1], [-1], [1], [1]]), np.array([-1, -1, 1, 1, -1]), np.r_[2.0, 2, 2, 2, 3])
    assert equal.groups.tolist() == [0, 0, 1, 2, 3]


def test_merging_keeps_bounds_exact_and_leaves_out_rows_of_weight_zero():
    weights = np.array([0.1, 0.2, 0.3, 0, 0.7, 0.7])
    form = sc.soft_margin_primal([[0]] * 4 + [[1]] * 2, [0] * 4 + [1] * 2, C=0.7, sample_weight=weights)
    form = reduction_of(form).standard_form
    merged, alpha = Merged.of(form), 0.7 * weights * [1, 1, 1, 1, 1, 0]
    assert merged.terms.weights == close([0.6, 1.4])
    assert merged.merge(alpha).tolist() == [merged.loss.upper[0], alpha[4]]
    assert merged.distribute(merged.merge(alpha))[:4].tolist() == alpha[:4].tolist()
    assert merged.distribute(merged.merge(alpha))[4:] == close([alpha[4] / 2] * 2)


class Gradient(Backend):
    """A whole back end: projected gradient steps on the dual without an offset."""

    name = "gradient"

    def obstacle(self, form, raw):
        return "keep Σαy = 0" if form.offsets.count else None if form.sample.is_linear else NO_KERNELS

    def candidates(self, task):
        form, Z = task.form, task.form.sample.X * task.form.signs[:, None]
        alpha, sigma = np.zeros(len(Z)), np.full(len(Z), np.linalg.norm(Z, 2) ** -2)
        for _ in range(300):
            task.run.count(self.name)
            alpha, _ = form.loss_of().prox(alpha + sigma * (form.targets - Z @ (Z.T @ alpha)), sigma)
        iterate = Iterate(Z.T @ alpha, 0.0, alpha, np.zeros(0))
        yield Candidate(iterate, estimated_gap=0.01)


@pytest.mark.parametrize("p", [1, 2])
def test_a_new_back_end_is_a_class_and_one_line(p, monkeypatch):
    monkeypatch.setattr(registry, "NATIVE", [*registry.NATIVE, Gradient()])
    formulation = sc.soft_margin_primal(X, y, C=0.1, p=p, fit_intercept=False)
    solution = formulation.solve("gradient")
    assert (solution.backend, solution.finished_by, solution.iterations) == ("gradient", "newton", 300)
    assert solution.backend_gap < 0.01
    assert "gradient" in [row.backend for row in sc.compare(formulation).rows]
    with pytest.raises(sc.UnsupportedError, match=r"gradient cannot keep Σαy = 0\. These can: newton"):
        sc.soft_margin_primal(X, y).solve("gradient")


@pytest.mark.parametrize("backend", ["newton", "smo", "bcd"])
def test_our_methods_count_their_iterations(backend):
    formulation = sc.soft_margin_primal(X, y, C=10)
    cold = formulation.solve(backend, raw=True)
    assert 2 * formulation.solve(backend, raw=True, warm_start=formulation.solve()).iterations < cold.iterations


def test_a_general_solver_gives_its_own_count_and_a_function_none():
    formulation = sc.soft_margin_primal(X, y)
    assert formulation.solve("clarabel", raw=True, strict=False, solver_options={"max_iter": 3}).iterations == 3
    assert formulation.solve(lambda _: sc.Point(w=np.zeros(3), b=0)).iterations is None


def test_below_the_formulations_only_a_loss_knows_p_and_nothing_knows_the_labels():
    package = Path(sc.__file__).parent
    files = [file for layer in ("backends", "kkt", "solving", "standard") for file in (package / layer).rglob("*.py")]
    found = {
        (file.parent.name, node.attr)
        for file in files
        for node in ast.walk(ast.parse(file.read_text("utf-8")))
        if isinstance(node, ast.Attribute) and node.attr in ("p", "C", "classes", "fit_intercept")
    }
    assert found == {("losses", "p")}
