"""Conditioning: an equivalent problem whose numbers are near 1, which general solvers handle best.

The targets are divided by the scale of the margin residuals, the columns are centred and equilibrated, and the
objective is divided by C. The penalty and the constraints are rescaled to match, so the optimum does not change.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import Matrix, Vector, dense_if_cheaper, max_norms_of_columns, scale_rows, squared_norms
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.penalty import Penalty
from svm_cvx.standard.points import Answer, Iterate

_FAR = 16  # targets are centred if their median is more than this many residual scales from 0
_MODERATE = 100  # the value of C·‖x‖², for a typical row, that counts as moderate


def moderate_C(X: Matrix, weights: Vector) -> float:
    """Return a C that is large for these rows, yet well within any solver's range."""
    spread = _centred(X)[2]
    return float(_MODERATE / (spread**2).sum() / weights.mean()) if spread.any() else 1.0


def _centred(X: Matrix, centre: bool = True) -> tuple[Matrix, Vector, Vector]:
    """Return the rows minus their mean, that mean, and each column's RMS size. Sparse rows are not centred."""
    mean = X.mean(axis=0) if centre and not sparse.issparse(X) else np.zeros(X.shape[1])
    X = X - mean if mean.any() else X
    return X, mean, np.sqrt(squared_norms(X.T) / X.shape[0])


def conditioned(form: StandardForm) -> tuple[StandardForm, Callable[[Answer], Iterate]]:
    """Return a linear form centred and rescaled, and the function that maps its answer back to the given form."""
    terms = form.sample.terms
    scale = form.residual_scale()
    centre = 0.0
    if form.offsets.absorb_shift:
        median_target = float(np.median(terms.signs * terms.targets))
        if abs(median_target) > _FAR * scale:
            centre = median_target
    targets = (terms.targets - terms.signs * centre) / scale
    rescaled, restore = _equilibrated(
        replace(
            form.on_rows(form.sample.X, replace(terms, targets=targets)),
            loss=form.loss.rescaled(scale),
            offsets=form.offsets.scaled(1 / scale),
            penalty=replace(form.penalty, l1=form.penalty.l1 / scale, linear=form.penalty.linear / scale),
            constraints=replace(form.constraints, h=form.constraints.h / scale),
        )
    )

    def unscaled(answer: Answer) -> Iterate:
        answer = restore(answer)
        assert answer.w is not None
        offset = scale * answer.b + centre
        return Iterate(scale * answer.w, offset, scale * answer.alpha, scale * answer.mu, scale * answer.epsilon)

    return rescaled, unscaled


def _equilibrated(form: StandardForm) -> tuple[StandardForm, Callable[[Answer], Answer]]:
    """Return the form with equilibrated columns and constraints and its objective divided by C, and the map back."""
    X, mean, spread = _centred(dense_if_cheaper(form.sample.X), form.offsets.absorb_shift)
    weights = np.array(form.weights)
    cost = form.loss.costs
    median_weight = float(np.median(weights[weights > 0]))
    C = median_weight * cost if 0 < cost < math.inf else moderate_C(X, weights)
    # Dividing a column by a small scale raises its coefficients in the penalty. The least scale keeps them at most m.
    l1, l2 = form.penalty.l1, form.penalty.l2
    m = len(weights)
    least_scale = np.maximum(np.sqrt(l2 / (C * m)), l1 / (C * m))
    scale = np.maximum(spread, least_scale)
    if not scale.all():
        scale = np.where(scale > 0, scale, _from_constraints(form.constraints.A, scale))
    constraints = form.constraints
    A = sparse.csr_array(constraints.A / scale) if len(constraints) else sparse.csr_array((0, len(scale)))
    row_norms = np.sqrt(squared_norms(A))
    row_norms[row_norms == 0] = 1.0
    rows = sparse.csr_array(X / scale) if sparse.issparse(X) else X / scale
    rescaled = replace(
        form.on_rows(rows, replace(form.sample.terms, weights=weights / median_weight)),
        loss=replace(form.loss, costs=cost * median_weight / C),
        offsets=form.offsets.scaled(1 / C),
        penalty=Penalty(l1 / (C * scale), l2 / (C * scale**2), form.penalty.linear / (C * scale)),
        constraints=replace(constraints, A=scale_rows(A, 1 / row_norms), h=constraints.h / row_norms),
    )

    def restore(answer: Answer) -> Answer:
        assert answer.w is not None
        w = answer.w / scale
        return Answer(w, answer.b - float(w @ mean), C * answer.alpha, C * answer.mu / row_norms, answer.epsilon)

    return rescaled, restore


def _from_constraints(A: Matrix, scale: Vector) -> Vector:
    """Return scales for the weights whose `scale` is 0, since they occur only in the constraints.

    Each makes its weight's coefficients in A as large as those of the other weights.
    """
    row_norms = np.sqrt(A.power(2) @ np.where(scale > 0, scale, np.inf) ** -2.0)  # over the weights that have a scale
    column_norms = max_norms_of_columns(scale_rows(A, 1 / np.where(row_norms > 0, row_norms, np.inf)))
    return np.where(column_norms > 0, column_norms, 1.0)
