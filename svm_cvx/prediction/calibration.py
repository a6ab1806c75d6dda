"""Probabilities from scores, by curves that were fitted to the scores of held-out rows.

The curves come from `estimator.probabilities`, or from a user's `CalibratedClassifierCV`.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from svm_cvx.base.arrays import Vector
from svm_cvx.kkt.report import KKTReport
from svm_cvx.prediction.model import Model, Outputs
from svm_cvx.prediction.pairs import pairs

# The methods, under the names that a record stores, and what `Calibration.curves` holds for each.
PAIRWISE = "pairwise"  # for each pair of classes, Platt's (A, B): its second class has probability 1/(1 + exp(A·f + B))
SIGMOID = "sigmoid"  # Platt's (A, B) for each class; with two classes, for the second only
ISOTONIC = "isotonic"  # the scores and the probabilities at the knots of a piecewise linear curve, for the same classes
TEMPERATURE = "temperature"  # one inverse temperature, for a softmax

LEAST_PROBABILITY = 1e-7  # of a class within a pair, as in LIBSVM. It keeps every logarithm finite


@dataclass(frozen=True)
class Calibration:
    """The map from a classifier's scores to its probabilities."""

    method: str
    curves: list[Any]

    def __post_init__(self) -> None:
        if self.method not in (PAIRWISE, SIGMOID, ISOTONIC, TEMPERATURE):
            raise ValueError(f"its calibration has the unknown method {self.method!r}")

    def outputs(self, model: Model, X: Any) -> Outputs:
        """Return the model's own labels and scores for these rows, together with the probabilities."""
        if self.method == PAIRWISE:
            return model.outputs(X, self.probabilities)
        outputs = model.outputs(X)
        return outputs._replace(probabilities=self.probabilities(outputs.scores))

    def probabilities(self, scores: Vector) -> Vector:
        """Return rows × classes. `scores` has a column for each curve, or for two classes is a vector."""
        if self.method == PAIRWISE:
            A, B = np.array(self.curves, np.float64).T
            return _coupled(expit(-(A * scores.reshape(len(scores), -1) + B)))
        if self.method == TEMPERATURE:
            logits = np.column_stack([-scores, scores]) if scores.ndim == 1 else scores
            return softmax(self.curves[0] * logits, axis=1)
        columns = zip(self.curves, np.atleast_2d(scores.T), strict=True)
        if self.method == SIGMOID:
            values = np.column_stack([expit(-(A * f + B)) for (A, B), f in columns])
        else:
            values = np.column_stack([np.interp(f, knots, heights) for (knots, heights), f in columns])
        if scores.ndim == 1:
            return np.hstack([1 - values, values])
        values[~values.any(axis=1)] = 1  # as in scikit-learn, a row that is 0 for every class becomes uniform
        return values / values.sum(axis=1, keepdims=True)


def _coupled(of_second: Vector) -> Vector:
    """Return rows × classes, from rows × pairs that hold the probability of each pair's second class.

    With rᵢⱼ the probability of class i within the pair (i, j), p minimises Σ (rⱼᵢpᵢ − rᵢⱼpⱼ)² = pᵀQp subject to Σp = 1.
    This is the second method of Wu, Lin and Weng, "Probability estimates for multi-class classification by pairwise
    coupling" (2004), who show that the minimiser is not negative. LIBSVM iterates towards it, and here it is solved.
    """
    of_second = of_second.clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
    row_count, pair_count = of_second.shape
    if pair_count == 1:
        return np.hstack([1 - of_second, of_second])
    class_count = 1 + math.isqrt(2 * pair_count)  # since pair_count = class_count·(class_count − 1)/2
    firsts, seconds = pairs(class_count)
    r = np.zeros((row_count, class_count, class_count))
    r[:, seconds, firsts] = of_second
    r[:, firsts, seconds] = 1 - of_second
    Q = -r * r.transpose(0, 2, 1)
    diagonal = np.arange(class_count)
    Q[:, diagonal, diagonal] = (r**2).sum(axis=1)
    # At the minimiser Qp is a multiple of 1, and so is (Q + 11ᵀ)p. Q can be singular, but Q + 11ᵀ is positive definite.
    p = np.linalg.solve(Q + 1, np.ones((row_count, class_count, 1)))[:, :, 0]
    p = np.maximum(p, np.finfo(np.float64).tiny)  # round-off must not make an entry 0 or negative
    return p / p.sum(axis=1, keepdims=True)


@dataclass(frozen=True, eq=False, repr=False)
class Calibrated:
    """A trained classifier that also gives probabilities. No certificate covers those.

    `io.load_model` returns one for a classifier that was saved with probabilities.

    Attributes
    ----------
    members : tuple of Model
        The classifier. `CalibratedClassifierCV(ensemble=True)` gives one for each fold, and their mean is used.
    calibrations : tuple of Calibration
        The curves of each member.
    keeps_labels : bool
        Whether `predict` gives the labels of the one member, as `SVC(probability=True)` does. If not, it gives the
        likeliest class.

    Examples
    --------
    >>> from svm_cvx import estimator, io
    >>> svc = estimator.SVC(kernel="linear", probability=True).fit([[0], [1], [2], [6], [7], [8]], [0, 0, 0, 1, 1, 1])
    >>> io.save_model(svc, "model.npz")
    >>> io.load_model("model.npz").predict_proba([[0], [8]]).round().tolist()
    [[1.0, 0.0], [0.0, 1.0]]
    """

    members: tuple[Model, ...]
    calibrations: tuple[Calibration, ...]
    keeps_labels: bool = False

    def __post_init__(self) -> None:
        if not 0 < len(self.members) == len(self.calibrations):
            raise ValueError("it needs a calibration for each member")
        if self.keeps_labels and len(self.members) > 1:
            raise ValueError("it can keep the labels of one member only")
        for member, calibration in zip(self.members, self.calibrations, strict=True):
            if not np.array_equal(member.classes, self.classes) or member.classes is None:
                raise ValueError("its members must be classifiers with the same classes")
            if not _has_curve_for_each_score(calibration, member):
                raise ValueError("its calibration needs a curve for each score")

    @property
    def classes(self) -> Vector:
        """The labels, in the order of the columns of `predict_proba`."""
        return self.members[0].classes

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        """The names of the training columns, or None if they had none."""
        return self.members[0].feature_names

    @property
    def reports(self) -> tuple[KKTReport, ...]:
        """The certificates of all members. They cover the scores, and not the probabilities."""
        return tuple(report for member in self.members for report in member.reports)

    def decision_function(self, X: Any) -> Vector:
        """Return the scores of the rows X before calibration, as `Model.decision_function` does."""
        if self.keeps_labels:
            return self.members[0].decision_function(X)
        return self.outputs(X).scores

    def predict_proba(self, X: Any) -> Any:
        """Return the probabilities of the rows X, with a column for each of the `classes`."""
        return self.outputs(X).probabilities

    def predict(self, X: Any) -> Vector:
        """Return a label for each row of X."""
        if self.keeps_labels:
            return self.members[0].predict(X)
        return self.outputs(X).labels

    def outputs(self, X: Any) -> Outputs:
        """Return the labels, the scores and the probabilities of the rows X."""
        members = zip(self.members, self.calibrations, strict=True)
        outputs: list[Any] = [calibration.outputs(member, X) for member, calibration in members]
        if self.keeps_labels:
            return outputs[0]
        scores = np.mean([each.scores for each in outputs], axis=0)
        probabilities = np.mean([each.probabilities for each in outputs], axis=0)
        return Outputs(self.classes[probabilities.argmax(axis=1)], scores, probabilities)

    def __repr__(self) -> str:
        return f"{repr(self.members[0]).removesuffix('>')}, calibrated>"


def _has_curve_for_each_score(calibration: Calibration, model: Model) -> bool:
    if calibration.method == PAIRWISE:
        curves = np.array(calibration.curves, np.float64)
        has_one_for_each_pair = not model.against_rest and curves.shape == (np.size(model.predictor.b), 2)
        return has_one_for_each_pair and bool(np.isfinite(curves).all())
    class_count = len(model.classes)
    scores = np.zeros(1) if class_count == 2 else np.zeros((1, class_count))
    return calibration.probabilities(scores).shape == (1, class_count)
