"""A trained model as it is kept and passed around: its predictor, and their context."""

import operator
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
from svm_cvx.prediction import fixed_order
from svm_cvx.prediction.encoding import Encoding
from svm_cvx.prediction.pairs import contenders, pair_signs, pairs, votes
from svm_cvx.prediction.predictors import Predictor

MARGIN = "margin"  # stands for the builders of the hard and the soft margin

_SCORES_AT_ONCE = 2**22  # rows times pairs


@dataclass(frozen=True)
class Training:
    """The problem that was solved."""

    C: Any  # None where it has none
    p: float
    fit_intercept: bool
    is_fully_specified: bool  # false if it had row weights or constraints, which are not recorded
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
    zero_to_second: bool = False  # whether a pair's score of 0 goes to its second class, as in scikit-learn's SVC
    scores_by_pair: bool = False  # whether `decision_function` has a column for each pair, positive for its first class

    @property
    def features(self) -> int:
        """How many columns it takes."""
        return self.predictor.features if self.encoding is None else self.encoding.width

    @property
    def sources(self) -> Sequence[int]:
        """The indices of the columns that it reads."""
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
        """f(x). For more than two classes, each one's own f, or its votes and less than half a vote for its scores.

        A model that was saved with `decision_function_shape="ovo"` gives each pair's f instead.
        """
        if self.scores_by_pair and len(self.classes) > 2:
            model, X = self.prepared(X)
            return 0.0 - model.predictor.decision_function(X)
        return self.outputs(X).scores

    def predict(self, X: Any) -> Vector:
        return self.outputs(X).labels

    def outputs(self, X: Any) -> Outputs:
        model, X = self.prepared(X)
        at_once = 1 + _SCORES_AT_ONCE // np.size(self.predictor.b)
        if self.predictor.weights.ndim == 1 or X.shape[0] <= at_once:
            return self._outputs_of(model.predictor, X)
        batches = [self._outputs_of(model.predictor, X[span]) for span in tiles(X.shape[0], at_once)]
        return Outputs(
            np.concatenate([batch.labels for batch in batches]), np.concatenate([batch.scores for batch in batches])
        )

    def _second_wins(self, scores: Vector, zero_to_second: bool) -> Vector:
        """Whether each pair's second class wins. In LIBSVM, a score of 0 goes to the one that it lists last."""
        if self.tie_ranks is None:
            return scores >= 0 if zero_to_second else scores > 0
        firsts, seconds = np.array(self.tie_ranks)[np.array(pairs(len(self.classes)))]
        return np.where(seconds > firsts, scores >= 0, scores > 0)

    def _outputs_of(self, predictor: Predictor, X: Matrix) -> Outputs:
        scores, errors = predictor.scores_with_errors(X := predictor.validated(X))
        if scores.ndim == 1 and (self.classes is None or not (self.tie_ranks or self.zero_to_second)):
            return Outputs(predictor.labels_of(scores), scores)
        if scores.ndim == 1:
            return Outputs(self.classes[self._second_wins(scores, self.zero_to_second).astype(np.intp)], scores)
        by_class = self._by_class(scores)
        if not self.breaks_ties:
            return Outputs(self.classes[votes(scores >= 0, len(self.classes)).argmax(axis=1)], by_class)
        winners = by_class.argmax(axis=1)
        if predictor.resolution is not None and self.tie_ranks is None:
            # Where round-off in the scores could change the winner, they are computed again.
            margin = 4 * len(self.classes) * np.max(errors)
            is_close = by_class >= by_class[np.arange(len(winners)), winners, None] - margin
            if np.count_nonzero(is_close) > len(winners):
                rows = np.flatnonzero(is_close.sum(axis=1) > 1)
                by_class[rows] = self._by_class(predictor.scores_in_fixed_order(X, rows), in_fixed_order=True)
                winners = by_class.argmax(axis=1)
        return Outputs(self.classes[winners], by_class)

    def _by_class(self, scores: Vector, in_fixed_order: bool = False) -> Vector:
        """Rows × classes: each one's own score, or its votes and less than half a vote for its summed scores.

        In fixed order, the classes that tie for the best within the resolution get exactly the same number.
        """
        count = len(self.classes)
        counts, sums = np.zeros((1, count)), scores
        if not self.against_rest:
            # Without `breaks_ties` these are only shown, and scikit-learn shows a score of 0 as a vote for the first.
            counts = votes(self._second_wins(scores, self.zero_to_second and self.breaks_ties), count)
            product = fixed_order.product if in_fixed_order else operator.matmul
            sums = product(scores, pair_signs(count)) if self.tie_ranks is None else -np.array(self.tie_ranks)
        if in_fixed_order:
            is_tied = contenders(counts, sums, tie_tolerance(self.predictor, count))
            sums = np.where(is_tied, np.where(is_tied, sums, -np.inf).max(axis=1, keepdims=True), sums)
        return sums if self.against_rest else counts + sums / (3 * (np.abs(sums) + 1))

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


def tie_tolerance(predictor: Predictor, classes: int) -> float:
    """How far apart two classes' summed scores can be, and count as equal."""
    assert predictor.resolution is not None
    return classes * float(np.max(predictor.resolution))
