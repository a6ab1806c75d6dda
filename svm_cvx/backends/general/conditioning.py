"""A rescaling that leaves the problem equivalent, and brings its numbers near 1 for a general solver."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import Matrix, Vector, dense_if_cheaper, max_norms_of_columns, scale_rows, squared_norms
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.penalty import Penalty
from svm_cvx.standard.points import Answer, Iterate

_FAR = 16  # times the residual scale: targets that lie further from 0 are centred
_MODERATE = 100  # C·‖x‖², for a typical row


def moderate_C(X: Matrix, weights: Vector) -> float:
    """A C for these rows that is large, yet well within any solver's range."""
    spread = _centred(X)[2]
    return float(_MODERATE / (spread**2).sum() / weights.mean()) if spread.any() else 1.0


def _centred(X: Matrix, centre: bool = True) -> tuple[Matrix, Vector, Vector]:
    """The rows about their mean, that mean, and each column's spread. Sparse rows stay where they are."""
    mean = X.mean(axis=0) if centre and not sparse.issparse(X) else np.zeros(X.shape[1])
    X = X - mean if mean.any() else X
    return X, mean, np.sqrt(squared_norms(X.T) / X.shape[0])


def conditioned(form: StandardForm) -> tuple[StandardForm, Callable[[Answer], Iterate]]:
    """A linear form centred and rescaled, and the map from its answer back to the given form."""
    terms = form.sample.terms
    scale = form.residual_scale()
    centre = 0.0
    if form.offsets.absorb_shift and abs(middle := float(np.median(terms.signs * terms.targets))) > _FAR * scale:
        centre = middle
    rescaled, restore = _equilibrated(
        replace(
            form.on_rows(form.sample.X, replace(terms, targets=(terms.targets - terms.signs * centre) / scale)),
            loss=form.loss.rescaled(scale),
            offsets=form.offsets.scaled(1 / scale),
            penalty=replace(form.penalty, l1=form.penalty.l1 / scale, linear=form.penalty.linear / scale),
            constraints=replace(form.constraints, h=form.constraints.h / scale),
        )
    )

    def unscaled(answer: Answer) -> Iterate:
        a = restore(answer)
        assert a.w is not None
        return Iterate(scale * a.w, scale * a.b + centre, scale * a.alpha, scale * a.mu, scale * a.epsilon)

    return rescaled, unscaled


def _equilibrated(form: StandardForm) -> tuple[StandardForm, Callable[[Answer], Answer]]:
    """The form with equilibrated columns and constraints and its objective divided by C, and the map back."""
    X, mean, spread = _centred(dense_if_cheaper(form.sample.X), form.offsets.absorb_shift)
    weights = np.array(form.weights)
    cost = form.loss.costs
    weight = float(np.median(weights[weights > 0]))
    C = weight * cost if 0 < cost < math.inf else moderate_C(X, weights)
    # The penalty is rescaled with the columns, so the optimum is the same. No scale may take its coefficients above m.
    l1, l2 = form.penalty.l1, form.penalty.l2
    scale = np.maximum(spread, np.maximum(np.sqrt(l2 / (C * len(weights))), l1 / (C * len(weights))))
    if not scale.all():
        scale = np.where(scale > 0, scale, _from_constraints(form.constraints.A, scale))
    constraints = form.constraints
    A = sparse.csr_array(constraints.A / scale) if len(constraints) else sparse.csr_array((0, len(scale)))
    sizes = np.sqrt(squared_norms(A))
    sizes[sizes == 0] = 1.0
    rows = sparse.csr_array(X / scale) if sparse.issparse(X) else X / scale
    rescaled = replace(
        form.on_rows(rows, replace(form.sample.terms, weights=weights / weight)),
        loss=replace(form.loss, costs=cost * weight / C),
        offsets=form.offsets.scaled(1 / C),
        penalty=Penalty(l1 / (C * scale), l2 / (C * scale**2), form.penalty.linear / (C * scale)),
        constraints=replace(constraints, A=scale_rows(A, 1 / sizes), h=constraints.h / sizes),
    )

    def restore(answer: Answer) -> Answer:
        assert answer.w is not None
        w = answer.w / scale
        return Answer(w, answer.b - float(w @ mean), C * answer.alpha, C * answer.mu / sizes, answer.epsilon)

    return rescaled, restore


def _from_constraints(A: Matrix, scale: Vector) -> Vector:
    """For a weight that is in constraints alone: a scale that makes it as large there as the others."""
    known = np.sqrt(A.power(2) @ np.where(scale > 0, scale, np.inf) ** -2.0)
    found = max_norms_of_columns(scale_rows(A, 1 / np.where(known > 0, known, np.inf)))
    return np.where(found > 0, found, 1.0)
