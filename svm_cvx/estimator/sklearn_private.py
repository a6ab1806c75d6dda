"""Every use of scikit-learn's private names. Each stands here because nothing public serves.

tests/estimator/test_sklearn_private.py fails if one of them changes.
"""

from typing import Any

from sklearn.calibration import _sigmoid_calibration
from sklearn.utils import _safe_indexing

from svm_cvx.base.arrays import Indices, Vector
from svm_cvx.prediction.calibration import ISOTONIC, SIGMOID, Calibration


def take_rows(X: Any, rows: Indices) -> Any:
    """Return these rows in X's own kind of container, as `GridSearchCV` gives them to a scorer."""
    return _safe_indexing(X, rows)


def metric_takes_weights(scorer: Any) -> bool | None:
    """Return whether the metric within a scorer takes `sample_weight`, or None if the scorer is not scikit-learn's.

    Each of scikit-learn's scorers has that parameter itself, so its signature does not tell.
    """
    if not hasattr(scorer, "_accept_sample_weight"):
        return None
    return bool(scorer._accept_sample_weight())  # noqa: SLF001


def fit_sigmoid(scores: Vector, is_positive: Vector, weights: Vector) -> tuple[float, float]:
    """Return Platt's (A, B), as `CalibratedClassifierCV` fits them: P(positive | f) = 1/(1 + exp(A·f + B)).

    That class fits a curve to each class against the rest, and has no public way to fit one to given scores.
    """
    return _sigmoid_calibration(scores, is_positive, weights)


def calibrated_members(fitted: Any) -> list[tuple[Any, Calibration]]:
    """Return each classifier of a `CalibratedClassifierCV` with its curves. Both are held by private classes."""
    return [(member.estimator, _calibration_of(member)) for member in fitted.calibrated_classifiers_]


def _calibration_of(member: Any) -> Calibration:
    if member.method == SIGMOID:
        return Calibration(SIGMOID, [(curve.a_, curve.b_) for curve in member.calibrators])
    if member.method == ISOTONIC:
        return Calibration(ISOTONIC, [(curve.X_thresholds_, curve.y_thresholds_) for curve in member.calibrators])
    return Calibration(member.method, [float(member.calibrators[0].beta_)])
