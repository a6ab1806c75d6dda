"""The user's `score`: a function from rows to a CVXPY expression in the problem's variables."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import cloudpickle
import cvxpy as cp
import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import Indices, Matrix, Vector, tiles
from svm_cvx.base.errors import InputError, UnsupportedError
from svm_cvx.cvxpy_reader.trees import values_at
from svm_cvx.data import validation
from svm_cvx.prediction.predictors import Classifier, Predictor, Regressor

_ENTRIES_AT_ONCE = 2**22  # of the unit rows that find the weights
_UNIT = 2.0**40  # their size: beside it, an offset costs the weights no digits
_PROBE_SIZES = np.logspace(-3, 6, 40)[:, None]  # of random rows, at which an affine score must hold
_NOT_AFFINE = (
    "Only a score that is affine in the rows can be saved as a model. Use pickle for this one; or transform the "
    "features beforehand, and write the score on the transformed rows."
)
_SAME = 1e-9  # relative to the sizes of a score's terms


@dataclass(frozen=True, eq=False)
class Score:
    function: Callable[[Any], cp.Expression]
    leaves: list[Any]  # `leaves_of` its problem, or pickled copies of them

    @classmethod
    def of(cls, function: Any, problem: cp.Problem) -> "Score":
        if not callable(function):
            raise InputError(
                f"score is a {type(function).__name__}, but it must be a function such as lambda rows: rows @ w + b."
            )
        return cls(function, leaves_of(problem))

    def expression(self, rows: Matrix) -> cp.Expression:
        try:
            scores = self.function(rows)
        except Exception as error:  # it is the user's function
            raise InputError(
                f"score failed on an array of {rows.shape[1]} features ({type(error).__name__}: {error}). Give as many "
                "as in training, and write the score for a NumPy array."
            ) from error
        if not isinstance(scores, cp.Expression):
            raise InputError(
                f"score returned a {type(scores).__name__}, but it must return a CVXPY expression. "
                "Write it with the variables themselves, and not with their values."
            )
        if scores.shape[:1] != rows.shape[:1] or scores.ndim > 2:
            raise InputError(
                f"score gave the shape {scores.shape} for {rows.shape[0]} rows. "
                "It must give one number for each row, or a row of numbers with one for each class."
            )
        if scores.is_complex():
            raise InputError("score gave complex numbers. It must give real ones, as cp.real(rows @ w) does.")
        if foreign := set(scores.variables()).difference(self.leaves):
            raise InputError(f"score uses the variable {foreign.pop().name()}, which the problem does not have.")
        return scores

    def __reduce__(self) -> tuple[Any, ...]:
        """The function is usually a closure, which `pickle` refuses. Its variables must go in one piece with it."""
        return _unpickled, (cloudpickle.dumps((self.function, self.leaves)),)


def leaves_of(problem: cp.Problem) -> list[Any]:
    """What a score may use: the problem's variables and parameters, and its constraints' dual variables."""
    duals = [each.dual_variables[0] for each in dict.fromkeys(problem.constraints) if len(each.dual_variables) == 1]
    return [*problem.variables(), *problem.parameters(), *duals]


def _unpickled(pickled: bytes) -> Score:
    return Score(*cloudpickle.loads(pickled))


@dataclass(frozen=True, eq=False)
class SolvedScore:
    """A score at a solution's values, which predicts without the problem."""

    score: Score
    values: list[Any]  # of its leaves
    widths: tuple[int, ...]  # the numbers of features that its rows may have, the likeliest first

    def __call__(self, X: Any) -> Vector:
        """One number for each row, or a matrix with a column for each class."""
        rows = validation.matrix(X)
        if rows.shape[0] == 0:
            raise InputError("X has no rows. Give at least one.")
        validation.require_finite(rows)
        return self._at(rows)

    def _at(self, rows: Matrix) -> Vector:
        expression = self.score.expression(rows)
        scores = values_at([expression], self._values_in(expression))[0].reshape(rows.shape[0], -1, order="F")
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def _values_in(self, expression: cp.Expression) -> dict[Any, Any]:
        """The value of each leaf that the expression uses."""
        used = {*expression.variables(), *expression.parameters()}
        return {leaf: value for leaf, value in zip(self.score.leaves, self.values, strict=True) if leaf in used}

    def places(self, rows: Matrix) -> Indices:
        """The places among the leaves of the variables that the scores of these rows depend on."""
        used = set(self.score.expression(rows).variables())
        return np.flatnonzero([leaf in used for leaf in self.score.leaves])

    def takes(self, features: int) -> bool:
        try:
            self._at(np.ones((2, features)))
        except InputError:
            return False
        return True

    def features(self) -> int:
        """How many it takes."""
        if (found := next(filter(self.takes, self.widths), None)) is None:
            raise UnsupportedError(_NOT_AFFINE)
        if len(self.widths) > 1 and self.takes(found + 1):  # it picks its columns, and ignores any others
            return next(filter(self.takes, range(1, found + 1)))
        return found

    def variables(self) -> list[cp.Variable]:
        return self.score.expression(np.ones((2, self.features()))).variables()

    def as_linear(self, classes: Any) -> Predictor:
        """The same scores from weights and offsets, which can be saved. There are no classes in regression."""
        if (found := self._coefficients(self.features())) is None:
            raise UnsupportedError(_NOT_AFFINE)
        weights, b = found
        if classes is None and weights.ndim > 1:
            raise UnsupportedError("A regression with several scores for each row cannot be saved. Use pickle.")
        if weights.shape[1:] == (2,):  # a model of two classes has one score
            weights, b = weights[:, 1] - weights[:, 0], float(b[1] - b[0])
        return (Regressor if classes is None else Classifier)(classes, "linear", weights, b)

    def _coefficients(self, features: int) -> tuple[Vector, Any] | None:
        """The weights and offsets, if they give the scores of random rows of all sizes."""
        rows = _PROBE_SIZES * np.random.default_rng(0).normal(size=(len(_PROBE_SIZES), features))
        with np.errstate(all="ignore"):
            b = self._at(np.zeros((2, features)))[0]
            units = sparse.eye_array(features, format="csr") * _UNIT
            spans = tiles(features, 1 + _ENTRIES_AT_ONCE // features)
            weights = (np.concatenate([self._at(units[span].toarray()) for span in spans]) - b) / _UNIT
            errors = np.abs(self._at(rows) - (rows @ weights + b))
        is_affine = (errors <= _SAME * (np.abs(rows) @ np.abs(weights) + np.abs(b))).all()
        return (weights, b if b.ndim else float(b)) if is_affine else None

    def on_rows_like(self, rows: Matrix) -> "SolvedScore":
        """The same function for rows of this width, without the leaves that it does not use: they may hold the data."""
        values = self._values_in(self.score.expression(rows))
        return SolvedScore(replace(self.score, leaves=list(values)), list(values.values()), (rows.shape[1],))

    def to_bytes(self) -> bytes:
        return cloudpickle.dumps((self.score.function, self.score.leaves, self.values, self.widths))

    @classmethod
    def from_bytes(cls, pickled: bytes) -> "SolvedScore":
        function, leaves, values, widths = cloudpickle.loads(pickled)
        return cls(Score(function, leaves), values, widths)


def likely_widths(weights: list[cp.Variable], leaves: Iterable[Any]) -> tuple[int, ...]:
    """A score does not say how many features it takes. It is one of the problem's lengths, perhaps less an offset."""
    lengths = [sum(variable.size for variable in weights), *(length for leaf in leaves for length in leaf.shape)]
    widths = dict.fromkeys(length - less for length in lengths for less in (0, 1))
    return (*(width for width in widths if width > 1), 1)  # one feature comes last, since it broadcasts to any


@dataclass(frozen=True, eq=False)
class ScorePredictor:
    """Without labels to go by, the classes are −1 and +1, or the numbers of the columns."""

    decision_function: SolvedScore
    is_regression: Callable[[Indices], bool]  # from the places of the score's variables among its leaves
    two_classes: Any = None  # the labels for −1 and +1, if they are known

    def classes_for(self, X: Any) -> Any:
        """None in regression."""
        row = validation.matrix(X)[:2]
        if self.is_regression(self.decision_function.places(row)):
            return None
        scores = self.decision_function(row)
        if scores.ndim > 1:
            return np.arange(scores.shape[1])
        return np.array([-1, 1]) if self.two_classes is None else self.two_classes

    def predict(self, X: Any) -> Vector:
        scores = self.decision_function(X)
        if (classes := self.classes_for(X)) is None:
            return scores
        return classes[(scores > 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(axis=1)]
