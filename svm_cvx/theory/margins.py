"""The geometric margin of a hyperplane, and the margin loss."""

from typing import Any

import numpy as np

from svm_cvx.base.arrays import Vector
from svm_cvx.base.errors import InputError
from svm_cvx.data import validation
from svm_cvx.prediction.predictors import Classifier


def margin_loss(u: Any, rho: float) -> Any:
    """Compute the margin loss Φ_ρ(u) = min(1, max(0, 1 − u/ρ)).

    Parameters
    ----------
    u : float or array-like
        One or more margins y·f(x).
    rho : float
        The margin ρ > 0 from which on the loss is 0.

    Returns
    -------
    float or ndarray
        The loss of each margin, in the shape of `u`.

    Examples
    --------
    >>> from svm_cvx import theory
    >>> theory.margin_loss([-1, 0.5, 3], rho=2).tolist()
    [1.0, 0.75, 0.0]
    """
    rho = validation.number(rho, "rho", above=0)
    u = validation.real_array(u, "u")
    if np.isnan(u).any():
        raise InputError("A margin is NaN. Give numbers.")
    return np.clip(1 - u / rho, 0, 1)


def empirical_margin_loss(scores: Any, y: Any, rho: float) -> float:
    """Compute the empirical margin loss R̂_ρ, which is the mean of Φ_ρ(yᵢ·f(xᵢ)) over the rows.

    Parameters
    ----------
    scores : array-like of shape (m,)
        The score f(xᵢ) of each row.
    y : array-like of shape (m,)
        The labels: −1 and +1, or any two values, of which the one that sorts last stands for +1.
    rho : float
        The margin ρ > 0 from which on the loss is 0.

    Returns
    -------
    float

    Examples
    --------
    >>> from svm_cvx import theory
    >>> theory.empirical_margin_loss([-3, 1], [-1, 1], rho=2)
    0.25
    """
    scores = validation.vector(scores, "scores")
    margins = _signs(y, len(scores)) * scores
    return float(margin_loss(margins, rho).mean())


def geometric_margin(w: Any, b: float, X: Any, y: Any) -> float:
    """Compute the geometric margin minᵢ yᵢ(w·xᵢ + b)/‖w‖ of a hyperplane on a sample.

    Parameters
    ----------
    w : array-like of shape (n_features,)
        The normal vector of the hyperplane. It must not be zero.
    b : float
        The intercept.
    X : array-like or sparse matrix of shape (m, n_features)
        The rows.
    y : array-like of shape (m,)
        The labels: −1 and +1, or any two values, of which the one that sorts last stands for +1.

    Returns
    -------
    float
        The distance from the hyperplane to the nearest row, if every row is on its own side. Otherwise it is minus the
        distance to the farthest misclassified row.

    Examples
    --------
    >>> from svm_cvx import theory
    >>> theory.geometric_margin([3, 4], -5, [[0, 0], [3, 4]], [-1, 1])
    1.0
    """
    w = validation.vector(w, "w")
    norm = np.linalg.norm(w)
    if not 0 < norm < np.inf:
        raise InputError("w is zero or not finite, so it defines no hyperplane. Give a finite w other than zero.")
    classifier = Classifier(np.array([-1, 1]), "linear", w, validation.number(b, "b"))
    scores = classifier.decision_function(X)
    margins = _signs(y, len(scores)) * scores
    return float(margins.min() / norm)


def _signs(y: Any, rows: int) -> Vector:
    """Return the labels as −1 and +1. Labels that are already ±1 are kept, even if only one of the two occurs."""
    given = validation.label_array(y)
    is_one_number_per_row = rows > 0 and given.shape == (rows,) and given.dtype.kind in "if"
    if is_one_number_per_row and (np.abs(given) == 1).all():
        return given
    _, signs = validation.labels(y, rows)
    return signs
