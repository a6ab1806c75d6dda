from itertools import product
from math import log, sqrt

import numpy as np
import pytest
from scipy.stats import binom, norm

import svm_cvx as sc
from svm_cvx import theory
from tests.helpers import blobs, close

COMMON = {"rho": 0.5, "m": 1000, "delta": 0.05}


def test_losses_and_margins():
    assert theory.margin_loss([-1, 0, 0.5, 2, 3], 2).tolist() == [1, 1, 0.75, 0, 0]
    assert theory.empirical_margin_loss([1, 1], ["no", "yes"], 2) == 0.75
    assert theory.geometric_margin([3, 4], -5, [[0, 0], [3, 4]], [-1, 1]) == 1


def test_the_six_bounds_follow_their_formulas():
    tuning = sqrt(log(3) / 1000)  # log₂(2·2/0.5) = 3
    expected = {
        theory.margin_bound(0.1, 0.02, **COMMON): 0.08 + sqrt(log(20) / 2000),
        theory.margin_bound(0.1, 0.02, empirical=True, **COMMON): 0.08 + 3 * sqrt(log(40) / 2000),
        theory.uniform_margin_bound(0.1, 0.02, rho_max=2, **COMMON): 0.16 + tuning + sqrt(log(40) / 2000),
        theory.uniform_margin_bound(0.1, 0.02, rho_max=2, empirical=True, **COMMON): 0.16
        + tuning
        + 3 * sqrt(log(80) / 2000),
        theory.bounded_weight_bound(0.1, radius=2, norm=3, **COMMON): 24 / sqrt(1000) + sqrt(log(20) / 2000),
        theory.bounded_weight_bound(0.1, radius=2, norm=3, uniform=True, **COMMON): 48 / sqrt(1000)
        + tuning
        + sqrt(log(40) / 2000),
    }
    for bound, rest in expected.items():
        assert bound.value == close(0.1 + rest, 1e-14)


@pytest.mark.parametrize("kernel", ["linear", lambda A, B: A @ B.T])
def test_rademacher_complexity_exactly_and_by_monte_carlo(kernel):
    exact = theory.empirical_rademacher([[1], [1]], 3, kernel=kernel)
    assert (exact.value, exact.stderr) == (1.5, 0)
    estimate = theory.empirical_rademacher(np.ones((20, 1)), 1, kernel=kernel, seed=1)
    assert estimate.value == pytest.approx(184756 / 2**20, abs=4 * estimate.stderr)  # E|Σσ|/m = C(20, 10)/2²⁰
    assert estimate.value < theory.rademacher_bound(1, 1, 20)


@pytest.mark.parametrize("seed", range(10))
def test_talagrands_inequality_by_enumeration(seed):
    rng, signs = np.random.default_rng(seed), np.array(list(product([-1, 1], repeat=8)))
    labels, rho = rng.choice([-1, 1], (8, 1)), rng.uniform(0.5, 5)

    def ratio(outputs):
        """The complexity of 15 hypotheses' losses on 8 rows, over the lemma's bound on it."""
        composed = (signs @ theory.margin_loss(labels * outputs, rho)).max(axis=1).mean()
        return composed / ((signs @ outputs).max(axis=1).mean() / rho)

    assert 0 < ratio(rng.normal(size=(8, 15))) < 1
    assert ratio(labels * rng.uniform(0, rho, (8, 15))) == close(1, 1e-12)  # on the ramp the loss is affine


def test_the_bounds_hold_at_least_as_often_as_promised():
    """x = ±1 with 20% wrong labels, so that the risk of x ↦ x is 0.2, and its complexity term can be tiny."""
    rng, m, delta, held = np.random.default_rng(0), 200, 0.2, []
    for _ in range(500):
        loss = theory.empirical_margin_loss(np.ones(m), np.where(rng.random(m) < 0.2, -1, 1), 1)
        common = {"rho": 1, "m": m, "delta": delta}
        bounds = [
            theory.margin_bound(loss, 0, **common),  # a class of one hypothesis has ℜ = 0
            theory.uniform_margin_bound(loss, 0, rho_max=1, **common),
            theory.bounded_weight_bound(loss, radius=1, norm=1, **common),
        ]
        held.append([loss >= 0.2, *(bound.value >= 0.2 for bound in bounds)])
    bare, *shares = np.mean(held, axis=0)
    assert bare < 1 - delta <= min(shares)


@pytest.mark.parametrize("seed", range(5))
def test_risk_bound_covers_the_true_risk_and_is_not_vacuous(seed):
    X, y = blobs(20_000, 1, distance=4, seed=seed)
    solution = sc.soft_margin_primal(np.clip(X / 2, -1, 1), y).solve()
    bound, threshold = theory.risk_bound(solution, radius=1), -2 * solution.b / solution.w[0]
    assert (norm.cdf(threshold - 2) + norm.sf(threshold + 2)) / 2 < bound.value < 0.2
    assert not bound.is_estimate
    scores = solution.decision_function(solution.formulation.X) / np.hypot(solution.w[0], solution.b)
    by_hand = theory.uniform_margin_bound(
        theory.empirical_margin_loss(scores, y, bound.rho),
        sqrt(2 / 20_000),
        rho=bound.rho,
        m=20_000,
        delta=0.05,
        rho_max=sqrt(2),
    )
    assert bound.value == close(by_hand.value, 1e-10)


def test_risk_bound_is_honest_about_its_radius():
    X, y = blobs(40)
    linear = sc.soft_margin_primal(X, y).solve()
    assert theory.risk_bound(linear).is_estimate
    assert "vacuous" in str(theory.risk_bound(linear))
    assert not theory.risk_bound(sc.soft_margin_dual(X, y, kernel=sc.RBF(1)).solve()).is_estimate
    with pytest.raises(sc.InputError, match="a row has norm"):
        theory.risk_bound(linear, radius=1)


@pytest.mark.parametrize("wrong", [{"rho": 0}, {"rho": 3}, {"delta": 0}, {"delta": 1}, {"m": 0}, {"m": 2.5}])
def test_arguments_out_of_range_are_refused(wrong):
    with pytest.raises(sc.InputError, match=next(iter(wrong))):
        theory.uniform_margin_bound(0.1, 0.02, rho_max=2, **COMMON | wrong)


def test_the_dimension_bound_follows_its_formula():
    X, y = blobs(4000, 3)
    solution = sc.soft_margin_primal(X, y).solve()
    bound, error = theory.dimension_bound(solution, delta=0.1), np.mean(solution.predict(X) != y)
    epsilon = (4 * log(2 * np.e * 4000 / 4) + log(40)) / 4000
    assert (bound.loss, bound.value) == (error, close(error + 2 * sqrt(error * epsilon) + 4 * epsilon, 1e-14))
    assert bound.rho is None and "ρ" not in str(bound) and not bound.is_vacuous
    assert theory.dimension_bound(sc.soft_margin_primal(*blobs(10, 200)).solve()).is_vacuous


@pytest.mark.parametrize("errors", [0, 3, 39, 40])
def test_the_holdout_bound_is_the_risk_at_which_so_few_errors_have_probability_delta(errors):
    solution = sc.soft_margin_primal([[-1], [1]], ["no", "yes"], kernel=sc.RBF(1)).solve()
    bound = theory.holdout_bound(solution, np.ones((40, 1)), ["no"] * errors + ["yes"] * (40 - errors), delta=0.1)
    assert bound.loss == errors / 40
    assert bound.value == 1 if errors == 40 else binom.cdf(errors, 40, bound.value) == close(0.1, 1e-9)


def test_the_counting_bounds_cover_the_true_risk():
    """δ is large, so that a bound that is a little too small would miss too often."""
    rng, trials, delta, misses, slack = np.random.default_rng(0), 200, 0.25, np.zeros(2), []

    def draw(m):
        y = rng.choice([-1, 1], m)
        return rng.normal(size=(m, 2)) + np.outer(y, [1, 0]), y

    for _ in range(trials):
        solution = sc.soft_margin_primal(*draw(400), p=2).solve()
        risk = norm.sf((solution.w[0] + np.array([-1, 1]) * solution.b) / np.linalg.norm(solution.w)).mean()
        bounds = theory.dimension_bound(solution, delta=delta), theory.holdout_bound(solution, *draw(2000), delta=delta)
        misses += [bound.value < risk for bound in bounds]
        slack.append(bounds[1].value / risk)
    assert misses[0] == 0
    assert binom.ppf(0.01, trials, delta) < misses[1] < binom.isf(0.01, trials, delta) and np.mean(slack) < 1.1


def test_the_counting_bounds_refuse_what_they_do_not_cover():
    X, y = blobs(20)
    solution = sc.soft_margin_primal(X, y).solve()
    for call, error, message in [
        (
            lambda: theory.dimension_bound(sc.soft_margin_primal(X, y, kernel=sc.RBF(1)).solve()),
            sc.UnsupportedError,
            "linear",
        ),
        (lambda: theory.dimension_bound(sc.svr(X, y).solve()), sc.UnsupportedError, "classification"),
        (lambda: theory.dimension_bound(solution, delta=1), sc.InputError, "probability"),
        (lambda: theory.holdout_bound(solution, X, y > 0), sc.InputError, "label False, but the classes are -1 and 1"),
        (lambda: theory.holdout_bound(solution, X, y[1:]), sc.InputError, "one label for each"),
    ]:
        with pytest.raises(error, match=message):
            call()
