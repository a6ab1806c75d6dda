"""A valid bound for a trained classifier.

A constant 1 is appended to x, so that the offset is a weight, and (w, b) is divided by its norm, so that Λ = 1.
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

EQUAL_ROWS = "The rows are drawn independently from the distribution that the risk is taken over, and count equally."

_SAME_RADIUS = 1e-12  # relative: the user may have summed the largest norm in another order
_LEAST_RHO = 1e-4  # of the radius: below this the bound is vacuous for any sample under 10⁹ rows
_KINKS, _GRID = 500, 200  # values of ρ that are tried: margins of rows, and a geometric grid. Any ρ gives a bound


def risk_bound(solution: Solution, *, delta: float = 0.05, radius: float | None = None) -> Bound:
    """The least bound over ρ, under the theorem that lets ρ be chosen after seeing the data.

    `radius` bounds ‖x‖, or √K(x, x) with a kernel, for every possible x. Without it the sample's largest is
    used, and the result is an estimate; the RBF kernel needs none.
    """
    return min(bounds_by_rho(solution, delta, radius), key=lambda bound: bound.value)


def bounds_by_rho(solution: Solution, delta: float, radius: float | None) -> list[Bound]:
    classifier = classifier_of(solution, "risk_bound")
    sample, m = classifier.form.sample, len(classifier.alpha)
    largest = _largest_norm(sample)
    is_estimate = radius is None and not isinstance(sample.kernel, RBF)
    radius = largest if radius is None else validation.number(radius, "radius", at_least=0)
    if largest > radius * (1 + _SAME_RADIUS):
        raise InputError(f"radius is {radius:g}, but a row has norm {largest:.8g}. Give a bound that every x obeys.")
    r = math.hypot(radius, classifier.form.offsets.has_b) or 1.0
    margins = np.sort(least_margins(classifier)) / (math.hypot(classifier.norm, classifier.b) or 1.0)
    wrong = int(np.searchsorted(margins, 0, side="right"))
    right = margins[wrong:]
    # Between two margins the bound has no minimum worth the search: it is a + c/ρ, and a term that barely moves.
    kinks = right[:: 1 + len(right) // _KINKS]
    rhos = np.unique(np.minimum(np.r_[kinks[kinks > _LEAST_RHO * r], np.geomspace(_LEAST_RHO * r, r, _GRID)], r))
    below = np.searchsorted(right, rhos)
    losses = (wrong + np.clip(below - np.r_[0, np.cumsum(right)][below] / rhos, 0, below)) / m
    assumptions = (
        EQUAL_ROWS,
        f"Every possible x has norm at most {radius:.6g}" + (", as this sample's rows do." if is_estimate else "."),
        "The features, their scaling and the kernel's parameters were fixed before the data were seen.",
        *sample.notes,
    )
    bounds = (
        bounded_weight_bound(float(loss), radius=r, norm=1, rho=float(rho), m=m, delta=delta, uniform=True)
        for loss, rho in zip(losses, rhos, strict=True)
    )
    return [replace(bound, assumptions=assumptions, is_estimate=is_estimate) for bound in bounds]


def classifier_of(solution: Solution, what: str) -> UserValues:
    """The solution's values as a classifier of its rows."""
    if isinstance(solution, Solution):
        classifier = result_of(solution).values.scorer
        classifier.require_classifier(what)
        if np.isfinite(classifier.functional_margins).all():
            return classifier
    raise InputError(f"{what} takes a Solution with finite numbers. Call .solve() on the formulation.")


def least_margins(classifier: UserValues) -> Vector:
    """Each yᵢf(xᵢ), less its round-off."""
    return classifier.functional_margins - classifier.verdict.measured.errors


def _largest_norm(sample: Sample) -> float:
    if sample.is_linear:
        return math.sqrt(max(sample.stored_rows.scan(lambda block: squared_norms(block.load()).max())))
    return math.sqrt(sample.embedding.diagonal.max())
