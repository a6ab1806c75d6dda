"""The safety margin, by which solvers aim past a kink so that rounding cannot leave them on its costly side.

The checker allows each score a bound δ on its rounding error. For a row on the margin, δ adds (C − α)δ to the duality
gap if the row may lie inside the margin, but only αδ if the row is surely outside. Where C is large, (C − α)δ can spoil
a certificate. So the margin targets are raised by a little more than δ, or the solution is moved by as much.

An L1 penalty causes the same trouble in the dual, where the checker must prove |v| ≤ l1 for v = Σαᵢyᵢxᵢ despite the
rounding error of v. So solvers aim at a slightly lower l1.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from svm_cvx.base.arrays import Vector
from svm_cvx.base.roundoff import roundoff
from svm_cvx.standard.form import StandardForm

# The safety margin in units of δ: one δ for the checker's allowance, and half a δ for the error that really occurs.
SAFETY_FACTOR = 1.5
# An error in v below this fraction of tol·l1 needs no safety margin, since the checker can scale α down to cover it.
# Leaving l1 unchanged then keeps tied features tied.
_HARMLESS_FRACTION_OF_TOL = 0.05


def safety_margin(errors: Vector | float, most: Vector | float = np.inf) -> Any:
    """Return how far to aim past a kink, given bounds on the rounding error. The result is capped at `most`."""
    return np.fmin(SAFETY_FACTOR * errors, most)


def with_tightened_l1(form: StandardForm, alpha: Vector | float, tol: float) -> StandardForm:
    """Return the problem with each weight's l1 lowered by the safety margin of its entry of v.

    `alpha` is either the vector α or only Σα, which gives a rougher bound. The change adds about as much to the gap as
    the scores' rounding error does, because a column with a large error in v has a small weight.
    """
    if not form.penalty.is_sparse:
        return form
    l1 = form.penalty.l1
    rows = form.sample.rows
    relative_error = roundoff(len(form.sample))
    harmless = _HARMLESS_FRACTION_OF_TOL * tol * l1
    margins = safety_margin(relative_error * np.abs(alpha).sum() * rows.column_norms, l1 / 2)
    # The sharper bound costs a pass over the rows, so it is computed only if the rough bound is not harmless.
    if isinstance(alpha, np.ndarray) and (margins > harmless).any():
        margins = safety_margin(relative_error * rows.magnitudes(np.abs(alpha)), l1 / 2)
    lowered = np.where(margins > harmless, l1 - margins, l1)
    return replace(form, penalty=replace(form.penalty, l1=lowered))
