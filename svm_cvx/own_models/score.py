"""Prediction with the user's `score`, a function from rows to a CVXPY expression in the problem's variables.

An example is `lambda rows: rows @ w + b`. To predict, the function is called on the new rows, and CVXPY evaluates the
expression at the solution's values. The *leaves* are what the expression may use: the problem's variables, parameters
and dual variables.

If the score is affine in the rows, its weights and offset can be recovered by evaluating it at 0 and at unit vectors.
That is how it is saved as an ordinary linear model.
"""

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

_ENTRIES_AT_ONCE = 2**22  # the most entries of unit vectors that are scored in one call
_UNIT = 2.0**40  # the length of those vectors: so large that subtracting the offset loses no digits of the weights
_PROBE_SIZES = np.logspace(-3, 6, 40)[:, None]  # the sizes of the random rows on which the score is tested to be affine
_NOT_AFFINE = (
    "Only a score that is affine in the rows can be saved as a model. Use pickle for this one; or transform the "
    "features beforehand, and write the score on the transformed rows."
)
_AFFINE_TOL = 1e-9  # the error allowed in that test, relative to the magnitudes of a score's terms


@dataclass(frozen=True, eq=False)
class Score:
    """The user's function, and the CVXPY objects that it may use."""

    function: Callable[[Any], cp.Expression]
    leaves: list[Any]  # the result of `leaves_of` for its problem, or unpickled copies of those objects

    @classmethod
    def of(cls, function: Any, problem: cp.Problem) -> "Score":
        if not callable(function):
            raise InputError(
                f"score is a {type(function).__name__}, but it must be a function such as lambda rows: rows @ w + b."
            )
        return cls(function, leaves_of(problem))

    def expression(self, rows: Matrix) -> cp.Expression:
        """Return the function's expression for these rows, or raise `InputError` if it is no valid score."""
        try:
            scores = self.function(rows)
        except Exception as error:  # the user's function can fail in any way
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
        """Pickle with cloudpickle, since the function is usually a closure.

        The function and the leaves go into one pickle, so that they still refer to the same variables afterwards.
        """
        return _unpickled, (cloudpickle.dumps((self.function, self.leaves)),)


def leaves_of(problem: cp.Problem) -> list[Any]:
    """Return what a score may use: the problem's variables and parameters, and its constraints' dual variables."""
    duals = [each.dual_variables[0] for each in dict.fromkeys(problem.constraints) if len(each.dual_variables) == 1]
    return [*problem.variables(), *problem.parameters(), *duals]


def _unpickled(pickled: bytes) -> Score:
    return Score(*cloudpickle.loads(pickled))


@dataclass(frozen=True, eq=False)
class SolvedScore:
    """A score together with a solution's values, which can predict without the problem."""

    score: Score
    values: list[Any]  # the value of each of the score's leaves
    widths: tuple[int, ...]  # the numbers of features that its rows may have, the likeliest first

    def __call__(self, X: Any) -> Vector:
        """Return a score for each row, or a matrix of scores with a column for each class."""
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
        """Return the value of each leaf that the expression uses."""
        used = {*expression.variables(), *expression.parameters()}
        return {leaf: value for leaf, value in zip(self.score.leaves, self.values, strict=True) if leaf in used}

    def places(self, rows: Matrix) -> Indices:
        """Return the indices into the leaves of the variables that the scores of these rows depend on."""
        used = set(self.score.expression(rows).variables())
        return np.flatnonzero([leaf in used for leaf in self.score.leaves])

    def takes(self, features: int) -> bool:
        """Return whether the score accepts rows with this many features."""
        try:
            self._at(np.ones((2, features)))
        except InputError:
            return False
        return True

    def features(self) -> int:
        """Return the number of features that the score takes, found by trying the likely `widths`."""
        found = next(filter(self.takes, self.widths), None)
        if found is None:
            raise UnsupportedError(_NOT_AFFINE)
        # A score that also takes wider rows picks its columns by index. The narrowest rows that work are then its own.
        if len(self.widths) > 1 and self.takes(found + 1):
            return next(filter(self.takes, range(1, found + 1)))
        return found

    def variables(self) -> list[cp.Variable]:
        return self.score.expression(np.ones((2, self.features()))).variables()

    def as_linear(self, classes: Any) -> Predictor:
        """Return a linear predictor with the same scores, which can be saved. `classes` is None in regression."""
        found = self._coefficients(self.features())
        if found is None:
            raise UnsupportedError(_NOT_AFFINE)
        weights, b = found
        if classes is None and weights.ndim > 1:
            raise UnsupportedError("A regression with several scores for each row cannot be saved. Use pickle.")
        if weights.shape[1:] == (2,):  # a model of two classes has one score
            weights = weights[:, 1] - weights[:, 0]
            b = float(b[1] - b[0])
        predictor_type = Regressor if classes is None else Classifier
        return predictor_type(classes, "linear", weights, b)

    def _coefficients(self, features: int) -> tuple[Vector, Any] | None:
        """Return the weights and offsets, or None if they do not reproduce the scores of random rows of all sizes."""
        rows = _PROBE_SIZES * np.random.default_rng(0).normal(size=(len(_PROBE_SIZES), features))
        with np.errstate(all="ignore"):
            b = self._at(np.zeros((2, features)))[0]
            units = sparse.eye_array(features, format="csr") * _UNIT
            spans = tiles(features, 1 + _ENTRIES_AT_ONCE // features)
            weights = (np.concatenate([self._at(units[span].toarray()) for span in spans]) - b) / _UNIT
            errors = np.abs(self._at(rows) - (rows @ weights + b))
        is_affine = (errors <= _AFFINE_TOL * (np.abs(rows) @ np.abs(weights) + np.abs(b))).all()
        if not is_affine:
            return None
        return weights, (b if b.ndim else float(b))

    def on_rows_like(self, rows: Matrix) -> "SolvedScore":
        """Return the score for rows of this width, without its unused leaves, which may hold the training data."""
        values = self._values_in(self.score.expression(rows))
        return SolvedScore(replace(self.score, leaves=list(values)), list(values.values()), (rows.shape[1],))

    def to_bytes(self) -> bytes:
        return cloudpickle.dumps((self.score.function, self.score.leaves, self.values, self.widths))

    @classmethod
    def from_bytes(cls, pickled: bytes) -> "SolvedScore":
        function, leaves, values, widths = cloudpickle.loads(pickled)
        return cls(Score(function, leaves), values, widths)


def likely_widths(weights: list[cp.Variable], leaves: Iterable[Any]) -> tuple[int, ...]:
    """Return guesses at the number of features that a score takes, the likeliest first.

    They are the size of the weights and the dimensions of the problem's arrays, each also less 1 for a column of ones.
    """
    lengths = [sum(variable.size for variable in weights), *(length for leaf in leaves for length in leaf.shape)]
    widths = dict.fromkeys(length - less for length in lengths for less in (0, 1))
    return (*(width for width in widths if width > 1), 1)  # one feature comes last, since it broadcasts to any


@dataclass(frozen=True, eq=False)
class ScorePredictor:
    """Predicts labels or targets from a score. Unless labels are given, the classes are −1 and +1, or 0, 1, 2, …."""

    decision_function: SolvedScore
    is_regression: Callable[[Indices], bool]  # it takes the result of `SolvedScore.places`
    two_classes: Any = None  # the labels for −1 and +1, if they are known

    def classes_for(self, X: Any) -> Any:
        """Return the classes that the score predicts for such rows, or None in regression."""
        row = validation.matrix(X)[:2]
        if self.is_regression(self.decision_function.places(row)):
            return None
        scores = self.decision_function(row)
        if scores.ndim > 1:
            return np.arange(scores.shape[1])
        return np.array([-1, 1]) if self.two_classes is None else self.two_classes

    def predict(self, X: Any) -> Vector:
        scores = self.decision_function(X)
        classes = self.classes_for(X)
        if classes is None:
            return scores
        indices = (scores > 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(axis=1)
        return classes[indices]
