"""A trained model as it is kept and passed around: its predictor, and their context."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import Matrix, Vector, dense, tiles, with_columns
from svm_cvx.base.errors import InputError
from svm_cvx.base.limits import require_memory
from svm_cvx.data import validation
from svm_cvx.kkt.report import KKTReport
from svm_cvx.prediction.encoding import Encoding
from svm_cvx.prediction.pairs import second_wins, votes
from svm_cvx.prediction.predictors import Predictor

MARGIN = "margin"  # stands for the builders of the hard and the soft margin

_SCORES_AT_ONCE = 2**22  # rows times pairs


@dataclass(frozen=True)
class Training:
    """The problem that was solved. `is_plain` means that this tells all: it had no row weights or constraints."""

    C: Any  # None where it has none
    p: float
    fit_intercept: bool
    is_plain: bool
    builder: str = MARGIN
    parameters: dict[str, float] | None = None  # the builder's others, such as nu or l1
    class_weights: tuple[float, ...] | None = None  # in the order of the classes
    intercept_scaling: float | None = None  # if given, b is the weight of a constant feature, times this constant


@dataclass(frozen=True)
class Layout:
    """How the training file was laid out: a LIBSVM file's first index, or all of a table's columns."""

    index_base: int | None = None
    columns: tuple[str, ...] | None = None
    features: tuple[str, ...] | None = None
    label: str | None = None


@dataclass(frozen=True, eq=False)
class Scaling:
    """x ↦ (x − mean)/scale."""

    mean: Vector
    scale: Vector

    def apply(self, X: Matrix) -> Matrix:
        if sparse.issparse(X) and not self.mean.any():
            return X @ sparse.diags_array(1 / self.scale)
        require_memory(16 * X.shape[0] * X.shape[1], "Centring these rows", "Give fewer rows at a time.")
        return (np.asarray(dense(X)) - self.mean) / self.scale


class Outputs(NamedTuple):
    """All that a model says of some rows."""

    labels: Vector  # in regression, the values
    scores: Vector
    probabilities: Vector | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A trained model. For users it has `classes`, `feature_names`, `reports`, `decision_function` and `predict`."""

    classes: Any  # None in regression
    predictor: Predictor  # with more than two classes, it has a score for each pair
    reports: tuple[KKTReport, ...] = ()
    feature_names: tuple[str, ...] | None = None
    training: Training | None = None
    scaling: Scaling | None = None
    layout: Layout = Layout()
    tie_ranks: tuple[int, ...] | None = None  # LIBSVM gives a tied vote to the class that it lists first
    largest_alphas: tuple[float, ...] | None = None  # of each class, where a file of LIBSVM's leaves C to be found
    encoding: Encoding | None = None  # goes before the scaling
    against_rest: bool = False  # whether each class has a score of its own, in place of the pairs
    breaks_ties: bool = True  # whether the scores settle a tied vote. If not, the first class wins, as in LIBSVM

    @property
    def features(self) -> int:
        """How many columns it takes."""
        return self.predictor.features if self.encoding is None else self.encoding.width

    @property
    def sources(self) -> Sequence[int]:
        """Those of the columns that it reads."""
        return range(self.features) if self.encoding is None else self.encoding.sources

    @property
    def needed_names(self) -> tuple[str, ...] | None:
        return self.feature_names and tuple(self.feature_names[k] for k in self.sources)

    @property
    def members(self) -> tuple[Self]:
        """A calibrated model may have several."""
        return (self,)

    @property
    def is_from_libsvm(self) -> bool:
        return self.tie_ranks is not None

    def decision_function(self, X: Any) -> Vector:
        """f(x). For more than two classes, each one's own f, or its votes and less than half a vote for its scores."""
        return self.outputs(X).scores

    def predict(self, X: Any) -> Vector:
        return self.outputs(X).labels

    def outputs(self, X: Any) -> Outputs:
        model, X = self.prepared(X)
        at_once = 1 + _SCORES_AT_ONCE // np.size(self.predictor.b)
        if self.predictor.weights.ndim == 1 or X.shape[0] <= at_once:
            return self._outputs_of(model.predictor.decision_function(X))
        parts = [self._outputs_of(model.predictor.decision_function(X[span])) for span in tiles(X.shape[0], at_once)]
        return Outputs(np.concatenate([part.labels for part in parts]), np.concatenate([part.scores for part in parts]))

    def _outputs_of(self, scores: Vector) -> Outputs:
        """From the predictor's scores."""
        if self.classes is None or (scores.ndim == 1 and self.tie_ranks is None):
            return Outputs(self.predictor.labels_of(scores), scores)
        if scores.ndim == 1:
            return Outputs(self.classes[second_wins(scores, 2, self.tie_ranks) * 1], scores)
        count = len(self.classes)
        by_class = scores if self.against_rest else votes(scores, count, self.tie_ranks)
        deciding = by_class if self.breaks_ties else votes(scores, count, range(count))
        return Outputs(self.classes[deciding.argmax(axis=1)], by_class)

    def prepared(self, X: Any) -> tuple[Self, Matrix]:
        """The rows as the predictor takes them, and a model of the same width."""
        model, features, names = self, self.predictor.features, self.feature_names
        X = validation.matrix(validation.in_order(X, names)) if self.encoding is None else self.encoding.apply(X, names)
        if self.layout.index_base is not None:  # LIBSVM text leaves zeros out, so it fixes no width
            if X.shape[1] > features:
                model, features = self._widened(X.shape[1]), X.shape[1]
            elif sparse.issparse(X):
                X = with_columns(X, features)
        if X.shape[1] != features:
            raise InputError(f"X has {X.shape[1]} features, but the model expects {features}, as in training.")
        return model, X if model.scaling is None else model.scaling.apply(X)

    def _widened(self, features: int) -> Self:
        more, scaling, predictor = (0, features - self.predictor.features), self.scaling, self.predictor
        if predictor.centres is None:
            weights = predictor.weights
            predictor = replace(predictor, weights=np.concatenate([weights, np.zeros((more[1], *weights.shape[1:]))]))
        else:
            predictor = replace(predictor, centres=with_columns(predictor.centres, features))
        if scaling is not None:
            scaling = Scaling(np.pad(scaling.mean, more), np.pad(scaling.scale, more, constant_values=1))
        return replace(self, predictor=predictor, scaling=scaling)

    def __repr__(self) -> str:
        task = f"{len(self.classes)} classes" if self.predictor.task == "classification" else self.predictor.task
        return f"<Model: {task}, {self.features:,} features, kernel={self.predictor.kernel!r}>"
