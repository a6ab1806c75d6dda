"""A change of units that leaves the problem the same, and brings its numbers near 1 for a general solver."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import Matrix, Vector, dense_if_cheaper, max_norms_of_columns, scale_rows, squared_norms
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.penalty import Penalty
from svm_cvx.standard.points import Answer, Iterate

_FAR = 16  # units: targets that lie further from 0 are centred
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
    """A linear form in better units, and the way back from its answer."""
    terms, unit, centre = form.sample.terms, form.residual_scale(), 0.0
    if form.offsets.absorb_shift and abs(middle := float(np.median(terms.signs * terms.targets))) > _FAR * unit:
        centre = middle
    better, restore = _with_level_columns(
        replace(
            form.on_rows(form.sample.X, replace(terms, targets=(terms.targets - terms.signs * centre) / unit)),
            loss=form.loss.in_units(unit),
            offsets=form.offsets.scaled(1 / unit),
            penalty=replace(form.penalty, l1=form.penalty.l1 / unit, linear=form.penalty.linear / unit),
            constraints=replace(form.constraints, h=form.constraints.h / unit),
        )
    )

    def in_given_units(answer: Answer) -> Iterate:
        a = restore(answer)
        assert a.w is not None
        return Iterate(unit * a.w, unit * a.b + centre, unit * a.alpha, unit * a.mu, unit * a.epsilon)

    return better, in_given_units


def _with_level_columns(form: StandardForm) -> tuple[StandardForm, Callable[[Answer], Answer]]:
    """The objective is divided by C."""
    X, mean, spread = _centred(dense_if_cheaper(form.sample.X), form.offsets.absorb_shift)
    weights, cost = np.array(form.weights), form.loss.costs
    weight = float(np.median(weights[weights > 0]))
    C = weight * cost if 0 < cost < math.inf else moderate_C(X, weights)
    # The penalty follows the columns, so the optimum is the same. The floor keeps its coefficients below m.
    l1, l2 = form.penalty.l1, form.penalty.l2
    scale = np.maximum(spread, np.maximum(np.sqrt(l2 / (C * len(weights))), l1 / (C * len(weights))))
    if not scale.all():
        scale = np.where(scale > 0, scale, _from_constraints(form.constraints.A, scale))
    constraints = form.constraints
    A = sparse.csr_array(constraints.A / scale) if len(constraints) else sparse.csr_array((0, len(scale)))
    sizes = np.sqrt(squared_norms(A))
    sizes[sizes == 0] = 1.0
    rows = sparse.csr_array(X / scale) if sparse.issparse(X) else X / scale
    better = replace(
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

    return better, restore


def _from_constraints(A: Matrix, scale: Vector) -> Vector:
    """For a weight that is in constraints alone: a scale that makes it as large there as the others."""
    known = np.sqrt(A.power(2) @ np.where(scale > 0, scale, np.inf) ** -2.0)
    found = max_norms_of_columns(scale_rows(A, 1 / np.where(known > 0, known, np.inf)))
    return np.where(found > 0, found, 1.0)
