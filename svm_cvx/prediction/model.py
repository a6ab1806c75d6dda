"""A trained model: its predictor, the preparation of its rows, its rules for ties, and its certificates."""

import operator
from collections.abc import Callable, Sequence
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

_SCORES_AT_ONCE = 2**22  # the most scores, rows times pairs of classes, that are held in memory


@dataclass(frozen=True)
class Training:
    """The problem that a model was trained by: the name of its builder, and the builder's parameters."""

    C: Any  # None if the problem has no C
    p: float
    fit_intercept: bool
    is_fully_specified: bool  # false if it had row weights or constraints, which are not recorded
    builder: str = MARGIN
    parameters: dict[str, float] | None = None  # the builder's other parameters, such as nu or l1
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
    """A model's labels, scores and any probabilities for some rows."""

    labels: Vector  # in regression, the values
    scores: Vector
    probabilities: Vector | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A trained model, which predicts without its training problem. `io.load_model` returns one.

    Attributes
    ----------
    classes : ndarray or None
        The sorted labels, or None in regression.
    feature_names : tuple of str or None
        The names of the training columns, if they had any.
    reports : tuple of KKTReport
        The certificate of each problem that training solved. A model of LIBSVM's has none.

    Examples
    --------
    >>> from svm_cvx import estimator, io
    >>> io.save_model(estimator.SVC(kernel="linear").fit([[0], [2]], ["no", "yes"]), "model.npz")
    >>> model = io.load_model("model.npz")
    >>> model.predict([[3]]).tolist(), model.decision_function([[3]]).round(6).tolist()
    (['yes'], [2.0])
    """

    classes: Any  # None in regression
    predictor: Predictor  # with more than two classes, it has a score for each pair
    reports: tuple[KKTReport, ...] = ()
    feature_names: tuple[str, ...] | None = None
    training: Training | None = None
    scaling: Scaling | None = None
    layout: Layout = Layout()
    tie_ranks: tuple[int, ...] | None = None  # LIBSVM gives a tied vote to the class that it lists first
    largest_alphas: tuple[float, ...] | None = None  # for each class of a LIBSVM file, from which its C is inferred
    encoding: Encoding | None = None  # is applied before the scaling
    against_rest: bool = False  # whether each class has a score of its own, in place of the pairs
    breaks_ties: bool = True  # whether the scores settle a tied vote. If not, the first class wins, as in LIBSVM
    zero_to_second: bool = False  # whether a pair's score of 0 goes to its second class, as in scikit-learn's SVC
    scores_by_pair: bool = False  # whether `decision_function` has a column for each pair, positive for its first class

    @property
    def features(self) -> int:
        """The number of columns that X must have."""
        return self.predictor.features if self.encoding is None else self.encoding.width

    @property
    def sources(self) -> Sequence[int]:
        """The indices of the columns of X that the model reads."""
        return range(self.features) if self.encoding is None else self.encoding.sources

    @property
    def needed_names(self) -> tuple[str, ...] | None:
        """The names of the columns that the model reads, or None if they have no names."""
        return self.feature_names and tuple(self.feature_names[k] for k in self.sources)

    @property
    def members(self) -> tuple[Self]:
        """The model itself, so that callers can treat it like a `Calibrated` model, which may have several members."""
        return (self,)

    @property
    def is_from_libsvm(self) -> bool:
        return self.tie_ranks is not None

    def decision_function(self, X: Any) -> Vector:
        """Return the scores of the rows.

        Parameters
        ----------
        X : array-like, table or sparse matrix of shape (n_samples, n_features)
            The rows, as they were before any scaling or encoding that the model holds.

        Returns
        -------
        ndarray
            The vector of f(x). For more than two classes, a column for each class: its own f if the classes go one
            against the rest, and otherwise its votes plus less than half a vote for its summed scores. A model that was
            saved with `decision_function_shape="ovo"` has a column with the f of each pair instead.
        """
        if self.scores_by_pair and len(self.classes) > 2:
            model, X = self.prepared(X)
            return 0.0 - model.predictor.decision_function(X)  # a unary minus would turn a score of 0 into −0
        return self.outputs(X).scores

    def predict(self, X: Any) -> Vector:
        """Return a label for each row, or in regression a value.

        Parameters
        ----------
        X : array-like, table or sparse matrix of shape (n_samples, n_features)
            The rows, as they were before any scaling or encoding that the model holds.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        return self.outputs(X).labels

    def outputs(self, X: Any, to_probabilities: Callable[[Vector], Vector] | None = None) -> Outputs:
        """Return the labels and the scores of the rows X, and their probabilities if `to_probabilities` is given.

        That function gets the predictor's own scores, which have a column for each pair of several classes.
        """
        model, X = self.prepared(X)
        at_once = 1 + _SCORES_AT_ONCE // np.size(self.predictor.b)
        if self.predictor.weights.ndim == 1 or X.shape[0] <= at_once:
            return self._outputs_of(model.predictor, X, to_probabilities)
        batches = [self._outputs_of(model.predictor, X[span], to_probabilities) for span in tiles(X.shape[0], at_once)]
        labels, scores, probabilities = zip(*batches, strict=True)
        return Outputs(
            np.concatenate(labels), np.concatenate(scores), np.concatenate(probabilities) if to_probabilities else None
        )

    def _second_wins(self, scores: Vector, zero_to_second: bool) -> Vector:
        """Return whether each pair's second class wins. LIBSVM gives a score of 0 to the class that it lists later."""
        if self.tie_ranks is None:
            return scores >= 0 if zero_to_second else scores > 0
        firsts, seconds = np.array(self.tie_ranks)[np.array(pairs(len(self.classes)))]
        return np.where(seconds > firsts, scores >= 0, scores > 0)

    def _outputs_of(
        self, predictor: Predictor, X: Matrix, to_probabilities: Callable[[Vector], Vector] | None
    ) -> Outputs:
        X = predictor.validated(X)
        scores, errors = predictor.scores_with_errors(X)
        probabilities = to_probabilities(scores) if to_probabilities else None
        if scores.ndim == 1:
            if self.classes is None or not (self.tie_ranks or self.zero_to_second):
                return Outputs(predictor.labels_of(scores), scores, probabilities)
            winners = self._second_wins(scores, self.zero_to_second).astype(np.intp)
            return Outputs(self.classes[winners], scores, probabilities)
        by_class = self._by_class(scores)
        if not self.breaks_ties:
            winners = votes(scores >= 0, len(self.classes)).argmax(axis=1)
            return Outputs(self.classes[winners], by_class, probabilities)
        winners = by_class.argmax(axis=1)
        if predictor.resolution is not None and self.tie_ranks is None:
            # Where round-off in the scores could change the winner, they are computed again in a fixed order.
            roundoff = 4 * len(self.classes) * np.max(errors)
            is_close = by_class >= by_class[np.arange(len(winners)), winners, None] - roundoff
            if np.count_nonzero(is_close) > len(winners):
                rows = np.flatnonzero(is_close.sum(axis=1) > 1)
                by_class[rows] = self._by_class(predictor.scores_in_fixed_order(X, rows), in_fixed_order=True)
                winners = by_class.argmax(axis=1)
        return Outputs(self.classes[winners], by_class, probabilities)

    def _by_class(self, scores: Vector, in_fixed_order: bool = False) -> Vector:
        """Return rows × classes: each class's own score, or its votes plus less than half a vote for its summed scores.

        With `in_fixed_order`, the classes that tie for the best within the resolution get exactly the same number.
        """
        count = len(self.classes)
        if self.against_rest:
            vote_counts = np.zeros((1, count))
            sums = scores
        else:
            # Without `breaks_ties` these votes decide no label, and scikit-learn shows 0 as a vote for the first class.
            vote_counts = votes(self._second_wins(scores, self.zero_to_second and self.breaks_ties), count)
            product = fixed_order.product if in_fixed_order else operator.matmul
            sums = product(scores, pair_signs(count)) if self.tie_ranks is None else -np.array(self.tie_ranks)
        if in_fixed_order:
            is_tied = contenders(vote_counts, sums, tie_tolerance(self.predictor, count))
            best = np.where(is_tied, sums, -np.inf).max(axis=1, keepdims=True)
            sums = np.where(is_tied, best, sums)
        return sums if self.against_rest else vote_counts + sums / (3 * (np.abs(sums) + 1))

    def prepared(self, X: Any) -> tuple[Self, Matrix]:
        """Return a model that is as wide as the rows, and the rows encoded and scaled for its predictor."""
        model = self
        features = self.predictor.features
        if self.encoding is None:
            X = validation.matrix(validation.in_order(X, self.feature_names))
        else:
            X = self.encoding.apply(X, self.feature_names)
        if self.layout.index_base is not None:  # LIBSVM text leaves zeros out, so it fixes no width
            if X.shape[1] > features:
                features = X.shape[1]
                model = self._widened(features)
            elif sparse.issparse(X):
                X = with_columns(X, features)
        if X.shape[1] != features:
            raise InputError(f"X has {X.shape[1]} features, but the model expects {features}, as in training.")
        return model, X if model.scaling is None else model.scaling.apply(X)

    def _widened(self, features: int) -> Self:
        """Return the same model on more features, which were 0 in every training row."""
        predictor = self.predictor
        scaling = self.scaling
        added = features - predictor.features
        if predictor.centres is None:
            zeros = np.zeros((added, *predictor.weights.shape[1:]))
            predictor = replace(predictor, weights=np.concatenate([predictor.weights, zeros]))
        else:
            predictor = replace(predictor, centres=with_columns(predictor.centres, features))
        if scaling is not None:
            scaling = Scaling(np.pad(scaling.mean, (0, added)), np.pad(scaling.scale, (0, added), constant_values=1))
        return replace(self, predictor=predictor, scaling=scaling)

    def __repr__(self) -> str:
        task = f"{len(self.classes)} classes" if self.predictor.task == "classification" else self.predictor.task
        return f"<Model: {task}, {self.features:,} features, kernel={self.predictor.kernel!r}>"


def tie_tolerance(predictor: Predictor, classes: int) -> float:
    """Return how far apart the summed scores of two classes can be while they still count as equal."""
    assert predictor.resolution is not None
    return classes * float(np.max(predictor.resolution))
