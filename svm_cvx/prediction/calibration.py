"""Probabilities from scores, by the curves that scikit-learn's `CalibratedClassifierCV` has fitted."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from svm_cvx.base.arrays import Vector
from svm_cvx.kkt.report import KKTReport
from svm_cvx.prediction.model import Model, Outputs

SIGMOID, ISOTONIC, TEMPERATURE = "sigmoid", "isotonic", "temperature"


@dataclass(frozen=True)
class Calibration:
    """A curve for each score: Platt's (A, B), or the two coordinates of its knots. Or one inverse temperature."""

    method: str
    curves: list[Any]

    def __post_init__(self) -> None:
        if self.method not in (SIGMOID, ISOTONIC, TEMPERATURE):
            raise ValueError(f"its calibration has the unknown method {self.method!r}")

    def probabilities(self, scores: Vector) -> Vector:
        if self.method == TEMPERATURE:
            return softmax(self.curves[0] * (np.column_stack([-scores, scores]) if scores.ndim == 1 else scores), 1)
        columns = zip(self.curves, np.atleast_2d(scores.T), strict=True)
        values = np.column_stack(
            [expit(-(A * f + B)) if self.method == SIGMOID else np.interp(f, A, B) for (A, B), f in columns]
        )
        if scores.ndim == 1:
            return np.hstack([1 - values, values])
        values[~values.any(axis=1)] = 1
        return values / values.sum(axis=1, keepdims=True)


@dataclass(frozen=True, eq=False, repr=False)
class Calibrated:
    """A trained model that also has `predict_proba`.

    With several members, each trained on a fold, it takes their mean. It predicts the likeliest class, unless it
    `keeps_labels`: those of its one member.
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
            trial = np.zeros(1) if len(self.classes) == 2 else np.zeros((1, len(self.classes)))
            if calibration.probabilities(trial).shape != (1, len(self.classes)):
                raise ValueError("its calibration needs a curve for each score")

    @property
    def classes(self) -> Vector:
        return self.members[0].classes

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        return self.members[0].feature_names

    @property
    def reports(self) -> tuple[KKTReport, ...]:
        return tuple(report for member in self.members for report in member.reports)

    def decision_function(self, X: Any) -> Vector:
        """The scores before calibration."""
        return self.outputs(X).scores

    def predict_proba(self, X: Any) -> Any:
        """A column for each of the `classes`."""
        return self.outputs(X).probabilities

    def predict(self, X: Any) -> Vector:
        return self.outputs(X).labels

    def outputs(self, X: Any) -> Outputs:
        if self.keeps_labels:
            own = self.members[0].outputs(X)
            return own._replace(probabilities=self.calibrations[0].probabilities(own.scores))
        scores = [member.decision_function(X) for member in self.members]
        probabilities = np.mean(list(map(Calibration.probabilities, self.calibrations, scores)), axis=0)
        return Outputs(self.classes[probabilities.argmax(axis=1)], np.mean(scores, axis=0), probabilities)

    def __repr__(self) -> str:
        return f"{repr(self.members[0]).removesuffix('>')}, calibrated>"
