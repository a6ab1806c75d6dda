"""The safety margin, by which solvers aim past a kink so that rounding cannot leave them on its costly side.

The checker allows each score a bound δ on its rounding error. For a row on the margin, that adds (C − α)δ to the gap if
the row may lie inside the margin, but only αδ if it is surely outside. Where C is large the first can spoil a
certificate. So margin targets are raised by a little more than δ, or the solution is moved by as much.

An L1 penalty has the same kink in the dual, where v = Σαᵢyᵢxᵢ must be proved to satisfy |v| ≤ l1. So l1 is lowered.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from svm_cvx.base.arrays import Vector
from svm_cvx.base.roundoff import roundoff
from svm_cvx.standard.form import StandardForm

SAFETY_FACTOR = 1.5  # the bound that the checker allows for, and half as much for the error that really occurs
_HARMLESS = 0.05  # of tol: the checker can scale α down for a smaller relative error in v, and ties then stay ties


def safety_margin(errors: Vector | float, most: Vector | float = np.inf) -> Any:
    """How far to aim past a kink, given bounds on the rounding error, and the `most` that the problem has space for."""
    return np.fmin(SAFETY_FACTOR * errors, most)


def with_tightened_l1(form: StandardForm, alpha: Vector | float, tol: float) -> StandardForm:
    """The problem with l1 lowered by the safety margin of v. Given Σα in place of α, it uses a rougher bound.

    That costs about as much as the round-off in the scores: a column with a large error has a small weight.
    """
    if not form.penalty.is_sparse:
        return form
    l1, rows = form.penalty.l1, form.sample.rows
    relative_error = roundoff(len(form.sample))
    harmless = _HARMLESS * tol * l1
    margins = safety_margin(relative_error * np.abs(alpha).sum() * rows.column_norms, l1 / 2)
    if isinstance(alpha, np.ndarray) and (margins > harmless).any():  # the sharper bound is worth its pass
        margins = safety_margin(relative_error * rows.magnitudes(np.abs(alpha)), l1 / 2)
    return replace(form, penalty=replace(form.penalty, l1=np.where(margins > harmless, l1 - margins, l1)))
