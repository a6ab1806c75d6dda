"""Rows with their labels and a predictor, which is all that a plot or a table of a solution's rows needs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from svm_cvx.base.arrays import Matrix, Vector
from svm_cvx.base.errors import InputError, UnsupportedError
from svm_cvx.data import validation
from svm_cvx.prediction.predictors import Detector

CLASS_KINDS = ("beyond the margin", "on the margin", "inside the margin", "misclassified")
TUBE_KINDS = ("inside the tube", "on the tube", "outside the tube")


class Predicting(Protocol):
    """Anything that scores rows and predicts for them."""

    def decision_function(self, X: Any) -> Vector: ...

    def predict(self, X: Any) -> Vector: ...


@dataclass(frozen=True, eq=False)
class ScoredRows:
    """The rows to show, which are the training rows or any others."""

    X: Matrix
    y: Vector  # −1 and +1 for two classes; with more, the index of each row's class; in regression, the targets
    classes: Any  # None in regression
    predictor: Predicting
    target_margin: float = 0.0  # the yf(x) that a row must reach, or in regression the tube's half-width; 0 if none
    feature_names: tuple[str, ...] | None = None
    is_labelled: bool = True  # if not, y is what the model predicts
    is_in_order_of_losses: bool = False  # whether these are the rows that a solution's α belong to

    @classmethod
    def given(cls, X: Any, y: Any, predictor: Predicting, classes: Any, target_margin: float) -> "ScoredRows":
        """Return the rows that a user gives. Without y, the model's predictions serve as labels.

        If y has labels that the model does not know, its sorted labels are matched to the model's classes in order.
        """
        rows = validation.matrix(X)
        labels = np.ravel(predictor.predict(rows) if y is None else y)
        if len(labels) != rows.shape[0]:
            raise InputError(f"X has {rows.shape[0]} rows, but y has {len(labels)} entries.")
        if classes is not None:
            if not set(labels.tolist()) <= set(classes.tolist()):
                found = np.unique(labels)
                if len(found) != len(classes):
                    raise InputError(f"y has {len(found)} classes, but the model has {len(classes)}.")
                classes = found
            labels = np.searchsorted(classes, labels)
            labels = 2 * labels - 1 if len(classes) == 2 else labels
        return cls(rows, labels, classes, predictor, target_margin, validation.column_names(X), y is not None)

    @cached_property
    def scores(self) -> Vector:
        return self.predictor.decision_function(self.X)

    def functional_margins(self, what: str) -> Vector:
        """Return yᵢf(xᵢ), or with many classes, how far the score of each row's own class exceeds the best other.

        `what` names the caller, for the error if there are no classes or no labels.
        """
        if self.classes is None or isinstance(self.predictor, Detector):
            raise UnsupportedError(f"{what} is about classification, and this model has no classes to separate.")
        if not self.is_labelled:
            raise UnsupportedError(
                f"{what} needs the labels, which this problem does not show. A plot takes X= and y=."
            )
        if self.scores.ndim == 1:
            return self.y * self.scores
        is_own = np.maximum(self.y, 0)[:, None] == np.arange(len(self.classes))
        return self.scores[is_own] - np.where(is_own, -np.inf, self.scores).max(axis=1)

    def placed(self, is_support: Vector, has_slack: Vector) -> dict[str, Any]:
        """Return the columns "label", "score" and "kind" of a table, for a model that gives each row one score."""
        import pandas as pd

        kinds = np.where(has_slack, 2, is_support)  # an index into CLASS_KINDS or TUBE_KINDS
        if self.classes is None:
            return {"label": self.y, "score": self.scores, "kind": pd.Categorical.from_codes(kinds, TUBE_KINDS)}
        kinds[(self.scores > 0) != (self.y > 0)] = CLASS_KINDS.index("misclassified")
        labels = self.classes[(self.y > 0).astype(np.intp)]
        return {"label": labels, "score": self.scores, "kind": pd.Categorical.from_codes(kinds, CLASS_KINDS)}
