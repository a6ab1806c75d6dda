"""The recovery of the training rows and their labels from a model that has a `score`, for plots and tables.

They are read from the data term. For example, `1 - multiply(y, X @ w + b)` has the matrix X, the factors −y and the
constants 1. Row i is 0 where its score is yᵢ, which gives both its label and the target margin 1.
"""

from typing import Any

import numpy as np

from svm_cvx.base.arrays import Matrix, Vector, dense
from svm_cvx.base.errors import UnsupportedError
from svm_cvx.own_models.data_term import DataTerm
from svm_cvx.own_models.score import ScorePredictor
from svm_cvx.reduction.scored_rows import ScoredRows

_MARGIN_TOL = 1e-12  # the rows share one target margin if theirs agree to this relative accuracy


def scored_rows(term: DataTerm, predictor: ScorePredictor, X: Any, y: Any) -> ScoredRows:
    """Return the given X and y with their predictor; or if X is None, the training rows that the data term shows."""
    found = term.rows()
    margin = 0.0
    if found is not None:
        matrix, factors, constants = found
        margins = np.abs(constants / factors)
        if np.allclose(margins, margins[0], rtol=_MARGIN_TOL, atol=0):
            margin = float(margins[0])
    if X is not None:
        return ScoredRows.given(X, y, predictor, predictor.classes_for(X), margin)
    rows = _as_score_takes(term.largest_matrix() if found is None else matrix, predictor)
    classes = None if rows is None else predictor.classes_for(rows)
    if rows is None or (found is None and (classes is None or len(classes) == 2)):
        raise UnsupportedError(
            "The training rows cannot be told from this problem, as with a kernel matrix or a dual. "
            "A plot takes them as X= and y=."
        )
    if found is None:  # with many classes, the labels are spread over the problem's constants and cannot be recovered
        return ScoredRows.given(rows, None, predictor, classes, 0.0)
    y = -constants / factors  # the score at which a row's expression is 0
    if classes is not None:
        y = np.sign(y) if y.all() else _oriented(np.sign(factors), predictor.decision_function(rows))
        if np.ptp(y) == 0:  # there is one class, or the labels are in another part of the problem
            return ScoredRows.given(rows, None, predictor, classes, 0.0)
    is_in_order = len(term.arguments) in (1, len(y)) and term.is_alone
    return ScoredRows(rows, y, classes, predictor, margin, is_in_order_of_losses=is_in_order)


def _as_score_takes(matrix: Matrix | None, predictor: ScorePredictor) -> Matrix | None:
    """Return the matrix as the score accepts it, if need be without its constant columns; or else None."""
    if matrix is None or matrix.ndim != 2:
        return None
    if predictor.decision_function.takes(matrix.shape[1]):
        return matrix
    varies = np.ravel(dense(matrix.max(axis=0)) > dense(matrix.min(axis=0)))
    return matrix[:, varies] if not varies.all() and predictor.decision_function.takes(varies.sum()) else None


def _oriented(signs: Vector, scores: Vector) -> Vector:
    """Return the labels `signs` or their negatives, whichever agree better with the fitted scores.

    A loss without a margin, such as the logistic one, shows the labels only up to a common sign.
    """
    return signs if signs @ scores >= 0 else -signs
