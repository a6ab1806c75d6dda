"""Margins, and the loss on them."""

from typing import Any

import numpy as np

from svm_cvx.base.arrays import Vector
from svm_cvx.base.errors import InputError
from svm_cvx.data import validation
from svm_cvx.prediction.predictors import Classifier


def margin_loss(u: Any, rho: float) -> Any:
    """Φ_ρ(u) = min(1, max(0, 1 − u/ρ)), for a number or for each entry of an array."""
    rho, u = validation.number(rho, "rho", above=0), validation.real_array(u, "u")
    if np.isnan(u).any():
        raise InputError("A margin is NaN. Give numbers.")
    return np.clip(1 - u / rho, 0, 1)


def empirical_margin_loss(scores: Any, y: Any, rho: float) -> float:
    """R̂_ρ, the mean of Φ_ρ(yᵢ·scoreᵢ)."""
    scores = validation.vector(scores, "scores")
    return float(margin_loss(_signs(y, len(scores)) * scores, rho).mean())


def geometric_margin(w: Any, b: float, X: Any, y: Any) -> float:
    """min yᵢ(w·xᵢ + b)/‖w‖: the distance to the nearest row, negative if a row is on the wrong side."""
    w = validation.vector(w, "w")
    if not 0 < (norm := np.linalg.norm(w)) < np.inf:
        raise InputError("w is zero or not finite, so it gives no hyperplane. Give another.")
    scores = Classifier(np.array([-1, 1]), "linear", w, validation.number(b, "b")).decision_function(X)
    return float((_signs(y, len(scores)) * scores).min() / norm)


def _signs(y: Any, rows: int) -> Vector:
    """Any two labels as −1 and +1. Those two stand for themselves, so one class will do."""
    given = validation.label_array(y)
    if rows and given.shape == (rows,) and given.dtype.kind in "if" and (np.abs(given) == 1).all():
        return given
    return validation.labels(y, rows)[1]
