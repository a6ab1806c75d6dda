"""The contract that solvers and checker rely on, for every loss."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest

from svm_cvx.data.terms import Terms
from svm_cvx.standard import losses
from svm_cvx.standard.cones import Cones
from tests.helpers import close

WEIGHTS = np.geomspace(0.1, 10, 40)
DEFICITS = np.random.default_rng(0).uniform(-2, 2, 40)
STEP = 1e-6


def weighted(loss, shapes=None):
    return loss.weighted(Terms(np.ones(40), np.ones(40), WEIGHTS, shapes))


def mixed(*shapes):
    shapes = np.resize(shapes, (40, 2))
    return weighted(losses.mixed_loss(3.0, 0.7, shapes), shapes)


POWERS = [losses.Hard(), losses.Hinge(3.0), losses.Squared(3.0), *(losses.Power(3.0, p) for p in (1.1, 1.5, 4))]
LOSSES = {repr(loss): weighted(loss) for loss in POWERS} | {
    "Huberised": mixed((2, 1.1)),
    "hinges and squares": mixed((1, np.inf), (2, np.inf), (2, 0.9)),
    "several powers": mixed((1, np.inf), (1.5, 1.2), (3, np.inf)),
}
WITH_SLACK = {name: loss for name, loss in LOSSES.items() if loss.allows_slack}

every_loss = pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
with_slack = pytest.mark.parametrize("loss", WITH_SLACK.values(), ids=WITH_SLACK)


def feasible_alpha(loss, seed=1):
    """Strictly within its bounds."""
    return np.random.default_rng(seed).uniform(0.05, 0.95, 40) * np.minimum(loss.upper, 4 * WEIGHTS)


def derivative(f, x):
    return (f(x * (1 + STEP)) - f(x * (1 - STEP))) / (2 * STEP * x)


def test_every_loss_is_held_to_the_contract():
    def kinds(parent):
        return {kind for child in parent.__subclasses__() for kind in (child, *kinds(child))}

    assert {type(loss) for loss in LOSSES.values()} == kinds(losses.Loss)


@every_loss
def test_fenchel_young_is_never_negative(loss):
    for seed in range(20):
        alpha = feasible_alpha(loss, seed)
        by_definition = loss.value(np.maximum(DEFICITS, 0)) + loss.conjugate(alpha) - alpha * DEFICITS
        assert loss.fenchel_young(alpha, DEFICITS) == close(by_definition, 1e-14)
        assert by_definition.min() > 0


@with_slack
def test_fenchel_young_vanishes_at_the_slope(loss):
    alpha = loss.slope(DEFICITS)
    assert (alpha <= loss.upper).all()
    assert np.abs(loss.fenchel_young(alpha, DEFICITS)).max() < 1e-13 * alpha.max()


@every_loss
def test_fenchel_young_vanishes_at_the_conjugates_slope(loss):
    alpha = feasible_alpha(loss)
    assert np.abs(loss.fenchel_young(alpha, loss.conjugate_slope(alpha))).max() < 1e-13 * alpha.max()


@with_slack
def test_slope_and_curvature_are_the_derivatives_of_the_value(loss):
    slack = np.abs(DEFICITS)
    assert loss.slope(slack) == close(derivative(loss.value, slack))
    assert loss.curvature(slack) == close(derivative(loss.slope, slack))
    assert not loss.slope(-slack).any()
    assert (slack * loss.slope(slack) / loss.value(slack)).max() == close(loss.condition_number)


@every_loss
def test_those_of_the_conjugate_are_its_derivatives(loss):
    alpha = feasible_alpha(loss)
    assert loss.conjugate_slope(alpha) == close(derivative(loss.conjugate, alpha))
    assert loss.conjugate_curvature(alpha) == close(derivative(loss.conjugate_slope, alpha))


@every_loss
def test_prox_is_the_minimiser_and_gives_its_rate(loss):
    t, sigma = 8 * WEIGHTS * DEFICITS, WEIGHTS[::-1]
    alpha, rate = loss.prox(t, sigma)

    def objective(a):
        return loss.conjugate(a) + (a - t) ** 2 / (2 * sigma)

    assert ((alpha >= 0) & (alpha <= loss.upper)).all()
    for change in (-1e-3, 1e-3):  # it is convex, so its neighbours decide
        assert (objective(alpha) <= objective(np.clip(alpha + change * WEIGHTS, 0, loss.upper))).all()
    assert not alpha[t < 0].any()
    assert rate == close(derivative(lambda each: loss.prox(each, sigma)[0], t), 1e-6)


@with_slack
def test_smoothing_changes_the_slope_only_near_the_kink(loss):
    far, curved = np.abs(DEFICITS) > 0.5, np.isin(np.arange(40), loss.curved(DEFICITS, 1.0))
    assert loss.smoothed_slope(DEFICITS, 1.0)[far] == close(loss.slope(DEFICITS)[far], 1e-14)
    expected = derivative(lambda margin_residual: loss.smoothed_slope(margin_residual, 1.0), DEFICITS)
    assert loss.smoothed_curvature(DEFICITS, 1.0) * curved == close(expected)


@every_loss
def test_the_compiled_loops_get_the_same_loss(loss):
    alpha, (upper, scales, power) = feasible_alpha(loss), loss.parameters
    assert np.array_equal(upper, loss.upper)
    slacks = (alpha / scales) ** power
    assert (slacks == close(loss.conjugate_slope(alpha))) == loss.has_one_power


@every_loss
def test_a_settled_row_adds_nothing_wherever_its_error_puts_it(loss):
    alpha = np.minimum(loss.slope(DEFICITS), 1e3)
    settled = loss.settled(alpha, DEFICITS, np.full(40, 0.3))
    assert settled.any()
    assert not any(loss.fenchel_young(alpha, DEFICITS + error)[settled].any() for error in (-0.3, 0, 0.3))


@every_loss
def test_the_traits_are_true(loss):
    alpha, slack = feasible_alpha(loss), np.abs(DEFICITS)
    assert loss.allows_slack == np.isfinite(loss.value(slack)).all()
    assert loss.is_mixed or loss.has_box == np.isfinite(loss.upper).all()
    assert loss.is_piecewise_linear == (not loss.conjugate(alpha).any())
    is_constant = np.allclose(loss.conjugate_curvature(alpha), loss.conjugate_curvature(alpha / 2))
    assert loss.is_piecewise_quadratic == is_constant
    assert set(loss.gap_conditions) <= set(loss.conditions())


@with_slack
def test_a_row_that_costs_nothing_has_no_alpha(loss):
    free = replace(loss, costs=np.zeros(40))
    assert not (free.upper.any() or free.slope(DEFICITS).any() or free.prox(DEFICITS, WEIGHTS)[0].any())


@with_slack
def test_the_best_offset_is_a_minimum(loss):
    signs = np.resize([1, -1], 40)
    kinks = signs * DEFICITS

    def total(t):
        return loss.value(np.maximum(signs * (kinks - t), 0)).sum()

    for end in loss.least_between(-2, 2, signs, kinks):
        assert total(end) < min(total(end - 1e-3), total(end + 1e-3))


@every_loss
def test_cvxpy_gets_the_same_loss_and_conjugate(loss):
    cones = Cones()
    if loss.allows_slack:
        xi, cost, domain = loss.declared(cones)
        least = cp.Problem(cp.Minimize(cost), [xi >= DEFICITS, *domain.values()]).solve(cp.CLARABEL)
        assert least == close(loss.value(np.maximum(DEFICITS, 0)).sum(), 1e-6)
    alpha, margin_residuals = cp.Variable(40, nonneg=True), DEFICITS if loss.allows_slack else -np.abs(DEFICITS)
    conjugate, domain = loss.declared_conjugate(alpha, cones)
    most = cp.Problem(cp.Maximize(margin_residuals @ alpha - conjugate), list(domain.values())).solve(cp.CLARABEL)
    assert most == close(loss.value(np.maximum(margin_residuals, 0)).sum(), 1e-6)  # the conjugate's conjugate


@with_slack
def test_in_other_units_it_is_the_same_loss(loss):
    slack = np.abs(DEFICITS)
    assert loss.rescaled(50.0).value(slack / 50) == close(loss.value(slack) / 50**2)


def test_rescaling_makes_every_hard_margin_reach_its_target():
    assert losses.Hard().feasibility_scale(np.array([0.5, 1.0]), np.array([1.0, 3.0])) == 3
    assert losses.Hard().feasibility_scale(np.array([2.0, 4.0]), np.array([1.0, 3.0])) == 1
    assert losses.Hard().feasibility_scale(np.array([2.0, 0.0]), np.array([1.0, 3.0])) == np.inf
