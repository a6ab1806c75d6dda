"""Narrow kernels: the values that are skipped, and the solver for very many free terms."""

import math

import numpy as np
import pytest
from scipy import sparse

import svm_cvx as sc
from svm_cvx.api.formulation import reduction_of
from svm_cvx.backends.dual import active_set
from svm_cvx.backends.dual.active_rows import ActiveRows
from svm_cvx.backends.dual.kernel_system import KernelSystem
from svm_cvx.base.run import Run
from svm_cvx.kernels import named, partition
from tests.helpers import close

RBF = sc.RBF(30)
IN_BLOCKS = {"solver_options": {"cache_size": 0.2}}  # of 79 rows


def with_categories(m, seed=0):
    """Four numbers and one of eight categories, as indicators. The labels are a noisy function of the numbers."""
    rng = np.random.default_rng(seed)
    numbers = rng.random((m, 4))
    targets = np.sin(6 * numbers).sum(axis=1) + 0.3 * rng.normal(size=m)
    return np.hstack([numbers, np.eye(8)[rng.integers(8, size=m)]]), targets


X, TARGETS = with_categories(800)
y = TARGETS > 0


@pytest.fixture(autouse=True)
def small_cells(monkeypatch):
    monkeypatch.setattr(partition, "_LEAST_ROWS", 200)
    monkeypatch.setattr(partition, "_CELL_ROWS", 16)
    monkeypatch.setattr(partition, "_REGION_ROWS", 8)


@pytest.fixture
def outcomes(monkeypatch):
    """Whether each call of the active set method reached the optimum. Blocks or a polish would hide its failure."""
    found, solve = [], active_set.ActiveSet.solve
    monkeypatch.setattr(active_set.ActiveSet, "solve", lambda *given: found.append(solve(*given)) or found[-1])
    return found


@pytest.mark.parametrize("rows", [X, 40 * X[:, :2], X + 1e6], ids=["categories", "a plane", "far from 0"])
def test_sums_skip_most_values_and_stay_within_their_errors(rows):
    embedding = partition.partitioned(named.embed(RBF, rows))
    rng = np.random.default_rng(0)
    centres, coefficients = rng.permutation(800)[:500], rng.normal(size=500)
    parts = embedding.parts(embedding.take(centres))
    assert sum(len(part.rows) * len(part.centres) for part in parts) < 0.3 * 800 * 500
    exact = np.exp(-30 * np.square(rows[:, None] - rows[centres]).sum(axis=2)) @ coefficients
    sums, errors = embedding.sums_with_errors(embedding.take(centres), coefficients)
    assert (np.abs(sums - exact) <= errors).all()
    assert errors.max() < 1e-11
    assert embedding.sums(embedding.take(centres), coefficients) == close(exact, 1e-11)


@pytest.mark.parametrize("rows", [X / 10, np.random.default_rng(0).normal(size=(800, 30)), sparse.csr_array(X)])
def test_rows_get_no_cells_where_those_would_skip_little(rows):
    assert not partition.partitioned(named.embed(RBF, rows)).skips_values


def test_what_is_skipped_counts_against_the_certificate(monkeypatch):
    """Here values up to 5e-5 are skipped. The solver does not notice, and the gap must still be a true bound."""
    monkeypatch.setattr(partition, "_FAR", 10)
    monkeypatch.setattr(partition, "NEGLIGIBLE", math.exp(-10))
    monkeypatch.setattr("svm_cvx.kkt.checker._needs_precise_sums", lambda _: False)
    solution = sc.soft_margin_dual(X, y, C=10, kernel=sc.RBF(5.1)).solve("smo", raw=True, strict=False, **IN_BLOCKS)
    assert reduction_of(solution.formulation).sample.embedding.skips_values
    assert 1e-6 < sc.verify(solution).gap <= solution.report.gap


def test_the_verifier_confirms_a_certificate_that_skips_values(outcomes):
    solution = sc.soft_margin_dual(X, y, C=10, kernel=RBF).solve(**IN_BLOCKS)
    assert outcomes == [True]
    assert sc.verify(solution).gap <= solution.report.gap <= 1e-8


BUILDERS = {
    "hinge": lambda: sc.soft_margin_dual(X, y, C=2, kernel=RBF, sample_weight=np.arange(800) % 4),
    "squared hinge": lambda: sc.soft_margin_dual(X, y, p=2, kernel=RBF),
    "no offset": lambda: sc.soft_margin_dual(X, y, C=2, kernel=RBF, fit_intercept=False),
    "hard margin": lambda: sc.hard_margin_dual(X, y, kernel=RBF),
    "nu_svc": lambda: sc.nu_svc(X, y, nu=0.3, kernel=RBF),
    "svr": lambda: sc.svr(X, TARGETS, C=2, kernel=RBF),
    "nu_svr": lambda: sc.nu_svr(X, TARGETS, C=3, nu=0.3, kernel=RBF),
    "one_class": lambda: sc.one_class(X, nu=0.2, kernel=RBF),
    "svdd": lambda: sc.svdd(X, nu=0.2, kernel=RBF),
}


@pytest.mark.parametrize("name", BUILDERS)
def test_the_active_set_method_reaches_the_optimum_of_one_block(name, outcomes):
    form = BUILDERS[name]()
    solution = form.solve(**IN_BLOCKS)
    assert outcomes
    assert all(outcomes)
    assert (solution.backend, solution.finished_by) == ("smo", None)
    assert solution.alpha == close(form.solve().alpha, 1e-7)


@pytest.mark.parametrize("steps", [1, 3])
def test_blocks_go_on_from_where_the_active_set_method_gave_up(steps, outcomes, monkeypatch):
    monkeypatch.setattr(active_set, "_MOST_STEPS", steps)
    points, solve = [], ActiveRows.solve_by

    def recorded(active, solver, goal):
        is_solved = solve(active, solver, goal)
        points.append((active.alpha.copy(), active.y, active.scores.copy(), active.embedding))
        return is_solved

    monkeypatch.setattr(ActiveRows, "solve_by", recorded)
    assert sc.soft_margin_dual(X, y, C=2, kernel=RBF).solve(**IN_BLOCKS).report.ok
    assert outcomes == [False]
    [(alpha, signs, scores, rows)] = points
    assert 0 <= alpha.min() <= alpha.max() <= 2
    assert abs(alpha @ signs) < 1e-10
    assert scores == close(rows.gram(rows) @ (alpha * signs), 1e-10)


KERNELS = {
    "rbf": (sc.RBF(8), X[:, :4]),
    "with cells": (RBF, X),
    "sparse": (sc.RBF(8), sparse.csr_array(X[:, :4])),
    "function": (lambda A, B: sc.RBF(8)(A, B), X[:, :4]),
}


@pytest.mark.parametrize("most_bytes", [0, 2.5e6, 1e9])
@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_system_is_solved_in_few_steps_whatever_is_stored(name, most_bytes):
    kernel, rows = KERNELS[name]
    embedding = partition.partitioned(named.embed(kernel, rows))
    system = KernelSystem(embedding, np.full(800, 1e-3), most_bytes)
    columns = np.column_stack([y, ~y]).astype(float)
    u, product, multipliers = system.solve(np.ones(800, bool), TARGETS, columns, 1e-9, Run(1e-8))
    assert product == close(embedding.gram(embedding) @ u, 1e-10)
    assert np.abs(embedding.gram(embedding) @ u + 1e-3 * u + columns @ multipliers - TARGETS).max() < 2e-9
    assert u @ columns == close([0, 0], 1e-9)
    assert system.steps < 110  # about 600 without the preconditioner
