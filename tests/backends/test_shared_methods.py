"""The line search, conjugate gradients, damped Newton and the safety margin, each with no polish after it."""

import math

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import brentq

import svm_cvx as sc
from svm_cvx.api.formulation import reduction_of
from svm_cvx.backends.conjugate_gradients import conjugate_steps
from svm_cvx.backends.dual.face import Face
from svm_cvx.backends.line_search import minimise_along, minimise_through_kinks
from svm_cvx.backends.newton.damped import Objective, damped_newton
from svm_cvx.backends.newton.degenerate import zero_optimum
from svm_cvx.backends.newton.primal import bordered_gram, bordered_sum, margin_residuals_at
from svm_cvx.backends.safety_margin import safety_margin, with_tightened_l1
from svm_cvx.base.grams import SparseGram
from svm_cvx.base.roundoff import roundoff
from svm_cvx.solving.options import new_run
from tests.helpers import blobs, close

SLOPES = {
    "linear": (lambda t: 4 * t - 1, 2),
    "steep": (lambda t: (1e9 * t) ** 9 - 1, 30),
    "concave": (lambda t: (1e6 * t) ** 0.1 - 1, 30),
    "overflowing": (lambda t: 1e5 * t - 1 if t < 1e-3 else math.nan, 10),
    "a narrow stair": (lambda t: np.clip(1e7 * (t - 0.3), -1, 1e3), 60),
}


@pytest.mark.parametrize("name", SLOPES)
def test_the_line_search_finds_the_zero_of_a_slope_in_few_trials(name):
    slope, most_trials = SLOPES[name]
    trials = []
    length = minimise_along(lambda t: trials.append(t) or slope(t), 1.0)
    assert abs(slope(length)) <= 0.01
    assert len(trials) <= most_trials


def test_a_step_that_still_descends_at_its_end_is_taken_whole():
    trials = []
    assert minimise_along(lambda t: trials.append(t) or t / 2 - 1, 1.0) == 1
    assert trials == [1]
    assert minimise_through_kinks(1.0, 0.5, np.array([0.5]), np.array([-0.25]), longest=1.5) == 1.5


@pytest.mark.parametrize("seed", range(5))
def test_the_search_through_kinks_is_exact(seed):
    rng = np.random.default_rng(seed)
    kinks = rng.random(30)
    jumps = rng.uniform(-0.1, 1, 30)
    best = brentq(lambda t: 3 * t - 2 + jumps @ np.maximum(t - kinks, 0), 0, 1, xtol=1e-15)
    assert minimise_through_kinks(2.0, 3.0, kinks, jumps) == close(best, 1e-13)


def test_conjugate_gradients_take_a_step_for_each_eigenvalue_of_the_preconditioned_matrix():
    rng = np.random.default_rng(0)
    diagonal = np.logspace(0, 4, 40)
    low_rank = np.sqrt(diagonal)[:, None] * rng.normal(size=(40, 3))
    A = np.diag(diagonal) + low_rank @ low_rank.T
    b = rng.normal(size=40)
    steps = list(conjugate_steps(A.dot, lambda residual: residual / diagonal, b.copy(), lambda square: square < 1e-18))
    assert len(steps) == 4
    assert A @ sum(steps) == close(b, 1e-8)


def test_conjugate_gradients_on_a_face_keep_its_equality_and_stop_at_its_bounds():
    rng = np.random.default_rng(0)
    X, gradient = rng.normal(size=(30, 50)), 10 * rng.normal(size=30)
    bounds = np.full(30, 0.4)
    face = Face(SparseGram(sparse.csr_array(X)), np.zeros(30), -bounds, bounds, np.ones((30, 1)))
    u, [multiplier] = face.minimise(gradient, np.array([0.1]), 1e-10, new_run())
    is_free = face.scaling > 0
    assert 0 < is_free.sum() < 30
    assert u.sum() == close(-0.1, 1e-10)
    assert np.abs(u[~is_free]).min() >= 0.4 - 1e-12
    assert (gradient - X @ (X.T @ u))[is_free] == close(multiplier, 1e-9)


class Hyperbola(Objective):
    """The loss √(1 + d²), on which full Newton steps diverge from afar."""

    most_steps = 30
    searches = 0

    def loss_derivatives(self, theta):
        X, terms = self.form.sample.rows.take(np.arange(len(self.form.sample))), self.form.sample.terms
        margin_residuals = margin_residuals_at(X, terms, theta)
        root = np.hypot(1, margin_residuals)
        return bordered_sum(X, terms.signs, margin_residuals / root), bordered_gram(X, terms.signs, root**-3)

    def line_search(self, step):
        def slopes(_, margin_residuals, lengths, rises):
            moved = margin_residuals - np.outer(lengths, rises)
            return -(moved / np.hypot(1, moved)) @ rises

        self.searches += 1
        return self.tabulated_search(step, slopes)


@pytest.mark.parametrize(("offset", "is_damped"), [(0.0, False), (8.0, True)])
def test_newton_steps_are_damped_only_once_they_overshoot(offset, is_damped):
    objective = Hyperbola(reduction_of(sc.soft_margin_primal(*blobs(200, 3, distance=1))).standard_form, 1.0)
    start = np.array([0, 0, 0, offset, 0])
    if not is_damped:
        start = damped_newton(Hyperbola(objective.form, 1.0), start, lambda step: step.descent < 1, new_run())[0]
    _, last = damped_newton(objective, start, lambda step: step.is_shorter_than(1e-8), new_run())
    assert objective.derivatives(last.end)[0][:-1] == close(np.zeros(4), 1e-10)
    assert (objective.searches > 0) == is_damped


def test_damped_newton_tells_when_it_gave_up():
    objective = Hyperbola(reduction_of(sc.soft_margin_primal(*blobs(200, 3))).standard_form, 1.0)
    objective.most_steps = 2
    run = new_run()
    assert damped_newton(objective, np.zeros(5), lambda step: False, run)[1] is None
    assert run.iterations == {"newton": 2}


@pytest.mark.parametrize("rows", [300, 6000])
def test_the_logistic_search_finds_an_alpha_that_cancels_only_if_there_is_one(rows):
    X, y = blobs(rows, 4, distance=1)
    form = reduction_of(sc.nu_svc(X, y, nu=0.1)).standard_form
    alpha = zero_optimum(form, new_run()).alpha
    assert (alpha * form.signs) @ X / alpha.sum() == close(np.zeros(4), 1e-12)
    assert alpha.sum() == close(0.1 * rows * form.loss.costs, 1e-12)
    run = new_run()
    assert zero_optimum(reduction_of(sc.nu_svc(X, y, nu=0.95)).standard_form, run) is None
    assert run.iterations["newton"] < 10


def test_a_safety_margin_exceeds_the_error_unless_there_is_no_space():
    wide, narrow = safety_margin(np.array([1e-12, 1e-12]), np.array([1.0, 1e-13]))
    assert 1e-12 < wide <= 2e-12
    assert narrow == 1e-13


def test_l1_is_lowered_only_in_columns_whose_rounding_error_matters():
    X, y = blobs(100, 3)
    X = X * [1, 1e7, 1e20]
    form = reduction_of(sc.soft_margin_primal(X, y, l1=1, l2=0)).standard_form
    small, large, huge = 1 - with_tightened_l1(form, np.ones(100), 1e-8).penalty.l1
    assert small == 0
    assert 1 < large / (roundoff(100) * np.abs(X[:, 1]).sum()) <= 2
    assert huge == 0.5
