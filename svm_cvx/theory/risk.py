"""The margin bound for a trained classifier.

The theorem is about hypotheses x ↦ w·x with ‖w‖ ≤ Λ, where Λ is fixed before the data are seen. To bring a trained
classifier into that class, a constant feature 1 is appended to x, which makes the intercept b a weight. Then (w, b) is
divided by its norm, which changes no prediction and gives Λ = 1.
"""

import math
from dataclasses import replace

import numpy as np

from svm_cvx.api.solution import Solution, result_of
from svm_cvx.base.arrays import Vector, squared_norms
from svm_cvx.base.errors import InputError
from svm_cvx.data import validation
from svm_cvx.kernels.named import RBF
from svm_cvx.reduction.values import UserValues
from svm_cvx.standard.sample import Sample
from svm_cvx.theory.bounds import Bound, bounded_weight_bound

INDEPENDENT_UNWEIGHTED_ROWS = (
    "The rows are drawn independently from the distribution that the risk is taken over, and count equally."
)

_RADIUS_TOLERANCE = 1e-12  # relative; the user may have computed the largest norm with other rounding errors
_SMALLEST_RHO = 1e-4  # relative to the radius; below it the bound is vacuous for any sample of under 10⁹ rows
_MARGINS_TRIED = 500  # at most this many of the rows' margins are tried as ρ
_GRID_POINTS = 200  # this many further values of ρ are tried, on a geometric grid


def risk_bound(solution: Solution, *, delta: float = 0.05, radius: float | None = None) -> Bound:
    """Bound the risk of a trained classifier by its margins, in any dimension and with any kernel.

    This is `bounded_weight_bound` in its uniform form, which allows ρ to be chosen after seeing the data, at the best
    of several hundred values of ρ. A constant feature 1 stands for the intercept, and (w, b) is scaled to norm 1.

    Parameters
    ----------
    solution : Solution
        A solution of a hard margin, a soft margin or ν-SVC. The scaling of the features and the kernel's parameters
        must have been fixed before the data were seen.
    delta : float, default 0.05
        The probability δ with which the bound may fail.
    radius : float, optional
        A bound on ‖x‖, or with a kernel on √K(x, x), for every possible x. By default the largest value in the training
        rows is used, and the result is then only an estimate. The RBF kernel needs no radius, since K(x, x) = 1.

    Returns
    -------
    Bound
        Its `rho` is the margin that was chosen.

    Raises
    ------
    InputError
        If a training row lies outside `radius`.

    Examples
    --------
    >>> import svm_cvx as sc
    >>> solution = sc.hard_margin_primal([[-1], [1]] * 500, [-1, 1] * 500).solve()
    >>> bound = sc.theory.risk_bound(solution, radius=1)
    >>> round(bound.value, 2), round(bound.rho, 2)
    (0.24, 1.0)
    """
    return min(bounds_by_rho(solution, delta, radius), key=lambda bound: bound.value)


def bounds_by_rho(solution: Solution, delta: float, radius: float | None) -> list[Bound]:
    """Return the bounds among which `risk_bound` chooses, in the order of increasing ρ."""
    classifier = classifier_of(solution, "risk_bound")
    sample = classifier.form.sample
    is_estimate = radius is None and not isinstance(sample.kernel, RBF)
    radius = _checked_radius(radius, sample)
    constant_feature = 1.0 if classifier.form.offsets.has_b else 0.0
    # If all rows are zero, or (w, b) is, then every margin is zero, and 1 serves as well as any other divisor.
    extended_radius = math.hypot(radius, constant_feature) or 1.0
    extended_norm = math.hypot(classifier.norm, classifier.b) or 1.0
    margins = np.sort(margin_lower_bounds(classifier)) / extended_norm
    rhos = _candidate_rhos(margins, extended_radius)

    radius_assumption = f"Every possible x has norm at most {radius:.6g}"
    radius_assumption += ", as this sample's rows do." if is_estimate else "."
    assumptions = (
        INDEPENDENT_UNWEIGHTED_ROWS,
        radius_assumption,
        "The features, their scaling and the kernel's parameters were fixed before the data were seen.",
        *sample.notes,
    )
    bounds = []
    for loss, rho in zip(_mean_margin_losses(margins, rhos).tolist(), rhos.tolist(), strict=True):
        bound = bounded_weight_bound(
            loss, radius=extended_radius, norm=1, rho=rho, m=len(margins), delta=delta, uniform=True
        )
        bounds.append(replace(bound, assumptions=assumptions, is_estimate=is_estimate))
    return bounds


def _checked_radius(radius: float | None, sample: Sample) -> float:
    """Return the given radius if no row exceeds it, or the largest norm of a row if none is given."""
    largest = _largest_norm(sample)
    radius = largest if radius is None else validation.number(radius, "radius", at_least=0)
    if largest > radius * (1 + _RADIUS_TOLERANCE):
        raise InputError(f"radius is {radius:g}, but a row has norm {largest:.8g}. Give a bound that every x obeys.")
    return radius


def _largest_norm(sample: Sample) -> float:
    if sample.is_linear:
        largest_by_block = sample.stored_rows.scan(lambda block: squared_norms(block.load()).max())
        return math.sqrt(max(largest_by_block))
    return math.sqrt(sample.embedding.diagonal.max())


def _candidate_rhos(sorted_margins: Vector, radius: float) -> Vector:
    """Return the sorted values of ρ to try. Every ρ up to the radius gives a valid bound, so a subset will do.

    Between two neighbouring margins the bound has the form a + c/ρ, apart from the slowly varying uniformity term. So
    its minimum is at or near one of the rows' margins.
    """
    smallest = _SMALLEST_RHO * radius
    positive = sorted_margins[sorted_margins > 0]
    thinned = positive[:: 1 + len(positive) // _MARGINS_TRIED]
    grid = np.geomspace(smallest, radius, _GRID_POINTS)
    candidates = np.concatenate([thinned[thinned > smallest], grid])
    return np.unique(np.minimum(candidates, radius))


def _mean_margin_losses(sorted_margins: Vector, rhos: Vector) -> Vector:
    """Return the empirical margin loss at each ρ, from one cumulative sum.

    A margin u ≤ 0 has the loss 1, and a margin 0 < u < ρ lies on the ramp, where the loss is 1 − u/ρ.
    """
    errors = int(np.searchsorted(sorted_margins, 0, side="right"))
    positive = sorted_margins[errors:]
    counts_on_ramp = np.searchsorted(positive, rhos)
    sums_on_ramp = np.r_[0, np.cumsum(positive)][counts_on_ramp]
    losses_on_ramp = np.clip(counts_on_ramp - sums_on_ramp / rhos, 0, counts_on_ramp)
    return (errors + losses_on_ramp) / len(sorted_margins)


def classifier_of(solution: Solution, caller: str) -> UserValues:
    """Return the values of a classifier's solution, or raise an error that names the function `caller`."""
    if isinstance(solution, Solution):
        classifier = result_of(solution).values.scorer
        classifier.require_classifier(caller)
        if np.isfinite(classifier.functional_margins).all():
            return classifier
    raise InputError(f"{caller} takes a Solution with finite numbers. Call .solve() on the formulation.")


def margin_lower_bounds(classifier: UserValues) -> Vector:
    """Return each yᵢf(xᵢ) minus its rounding-error bound, so that round-off cannot hide an error."""
    return classifier.functional_margins - classifier.verdict.measured.errors
