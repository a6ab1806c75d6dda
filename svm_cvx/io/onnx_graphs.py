"""The formulas of `svm_cvx.prediction`, as ONNX nodes.

ONNX's own SVM operators are not used. They compute in float32, which loses the score of a row far from the origin or of
a model with a large C, and they have other rules for ties. Here every number is a float64.

A function takes the name of a tensor in the graph, adds nodes, and returns the name of the result. Unless it says
otherwise, a tensor has one row for each row of data, and two dimensions.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, numpy_helper

from svm_cvx.base.arrays import Vector, dense
from svm_cvx.base.errors import UnsupportedError
from svm_cvx.kernels.named import RBF, Polynomial
from svm_cvx.prediction.calibration import LEAST_PROBABILITY, PAIRWISE, SIGMOID, TEMPERATURE, Calibration
from svm_cvx.prediction.model import Model, tie_tolerance
from svm_cvx.prediction.pairs import pair_signs, pairs
from svm_cvx.prediction.predictors import CANCELLED, Detector, Predictor

_MAX_NUMBERS = 2**31 // 8  # An ONNX model is one protocol buffer, which holds at most 2 GB.


class Graph:
    """Adds nodes to the model that skl2onnx is building."""

    def __init__(self, scope: Any, container: Any) -> None:
        self._scope = scope
        self._container = container

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node, and return the name of its output. An input is the name of a tensor, or else a constant."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        output = self._scope.get_unique_variable_name(f"{operator}_output")
        self._container.add_node(operator, names, [output], name=output, **attributes)
        return output

    def _constant(self, value: Any) -> str:
        return self("Constant", value=numpy_helper.from_array(np.asarray(value)))

    def floats(self, tensor: str) -> str:
        return self("Cast", tensor, to=TensorProto.DOUBLE)

    def product(self, left: str, right: Any) -> str:
        # onnxruntime would merge a scalar factor into a neighbouring MatMul as a float32. It leaves Gemm alone.
        return self("Gemm", left, right)

    def columns(self, tensor: str, positions: Any) -> str:
        return self("Gather", tensor, np.asarray(positions, np.int64), axis=1)

    def side_by_side(self, tensors: Sequence[str]) -> str:
        return self("Concat", *tensors, axis=1)

    def row_sums(self, tensor: str) -> str:
        return self("ReduceSum", tensor, [1])

    def row_maxima(self, tensor: str) -> str:
        return self("ReduceMax", tensor, [1])


# Scores


def raw_scores(op: Graph, predictor: Predictor, X: str) -> str:
    """Return a column for each of the predictor's functions. A score within the resolution of 0 is exactly 0."""
    b = np.ravel(predictor.b).astype(np.float64)
    _require_exportable_size(predictor)
    weights = dense(predictor.weights).reshape(-1, len(b))
    if predictor.centres is None:
        values = X
    elif len(weights) == 0:  # Without support vectors, as in a regression with a wide tube, the score is b.
        values = X
        weights = np.zeros((predictor.features, len(b)))
    else:
        values = _kernel_values(op, predictor.kernel, X, dense(predictor.centres))
    sums = op.product(values, weights)
    if predictor.resolution is None:
        return op("Add", sums, b)

    # These are the rules of `Predictor.scores_in_fixed_order`.
    resolution: Any = np.broadcast_to(predictor.resolution, b.shape).astype(np.float64)
    has_intercept = np.abs(b) > resolution
    scores = op("Add", sums, np.where(has_intercept, b, 0.0))
    if predictor.centres is not None and not has_intercept.all():
        cancellation = op.product(op("Abs", values), CANCELLED * np.abs(weights))
        resolution = op("Where", has_intercept, resolution, op("Min", resolution, cancellation))
    return op("Where", op("LessOrEqual", op("Abs", scores), resolution), 0.0, scores)


def _require_exportable_size(predictor: Predictor) -> None:
    count = np.prod(predictor.weights.shape)
    if predictor.centres is not None:
        count += np.prod(predictor.centres.shape)
    if count > _MAX_NUMBERS:
        raise UnsupportedError(
            f"As dense arrays, the model's support vectors and coefficients take {8 * count / 1e9:,.1f} GB, but an "
            "ONNX model holds at most 2 GB. Use save_model, which keeps them sparse."
        )


def _kernel_values(op: Graph, kernel: Any, X: str, centres: Vector) -> str:
    """Return K(x, centre) with a column for each centre."""
    if isinstance(kernel, Polynomial):
        base = op("Add", op.product(X, kernel.gamma * centres.T), float(kernel.coef0))
        return op("Pow", base, float(kernel.degree))
    assert isinstance(kernel, RBF)
    # ‖x‖² − 2x·c + ‖c‖² cancels far from the origin, so the origin is first moved to the middle of the centres.
    origin = np.median(centres, axis=0)
    centres = centres - origin
    X = op("Sub", X, origin)
    squared_norms = op("Add", op.row_sums(op("Mul", X, X)), (centres**2).sum(axis=1))
    squared_distances = op("Max", op("Add", squared_norms, op.product(X, -2 * centres.T)), 0.0)
    return op("Exp", op("Mul", squared_distances, -float(kernel.gamma)))


def decision_function(op: Graph, model: Model, scores: str) -> str:
    """Return `Model.decision_function` from the raw scores. With two classes it has one column."""
    if len(model.classes) == 2 or model.against_rest:
        return scores
    if model.scores_by_pair:
        return op("Neg", scores)
    votes = _votes(op, model, scores, zero_to_second=model.zero_to_second and model.breaks_ties)
    sums = op.product(scores, dense(pair_signs(len(model.classes))))
    return op("Add", votes, op("Div", sums, op("Mul", op("Add", op("Abs", sums), 1.0), 3.0)))


# Labels


def class_indices(op: Graph, model: Model, scores: str) -> str:
    """Return a vector with the index of each row's class, from the raw scores."""
    count = len(model.classes)
    if count == 2:
        zero_to_second = model.zero_to_second or isinstance(model.predictor, Detector)
        return first_largest(op, _votes(op, model, scores, zero_to_second))
    if not model.breaks_ties:
        return first_largest(op, _votes(op, model, scores, zero_to_second=True))
    sums = scores
    if not model.against_rest:  # Only the classes with the most votes compete, by their summed scores.
        votes = _votes(op, model, scores, model.zero_to_second)
        has_most_votes = op("GreaterOrEqual", votes, op.row_maxima(votes))
        sums = op("Where", has_most_votes, op.product(scores, dense(pair_signs(count))), -np.inf)
    tolerance = 0.0 if model.predictor.resolution is None else tie_tolerance(model.predictor, count)
    is_best = op("GreaterOrEqual", sums, op("Sub", op.row_maxima(sums), tolerance))
    return first_largest(op, op.floats(is_best))


def first_largest(op: Graph, tensor: str) -> str:
    """Return a vector with the position of each row's largest entry. The first of equal entries wins."""
    return op("ArgMax", tensor, axis=1, keepdims=0)


def _votes(op: Graph, model: Model, scores: str, zero_to_second: bool) -> str:
    """Return how many pairs each class wins."""
    count = len(model.classes)
    second_wins = op("GreaterOrEqual" if zero_to_second else "Greater", scores, 0.0)
    # Each class starts with the pairs in which it is first. A win of the second class moves that pair's vote.
    initial_votes = np.arange(count, dtype=np.float64)[::-1]
    return op("Add", op.product(op.floats(second_wins), dense(pair_signs(count))), initial_votes)


# Probabilities


def probabilities(op: Graph, calibration: Calibration, scores: str, class_count: int) -> str:
    """Return `Calibration.probabilities`. A pairwise method takes the raw scores, and others `decision_function`."""
    if calibration.method == TEMPERATURE:
        logits = op.side_by_side([op("Neg", scores), scores]) if class_count == 2 else scores
        return op("Softmax", op("Mul", logits, float(calibration.curves[0])), axis=1)
    if calibration.method in (PAIRWISE, SIGMOID):
        A, B = np.array(calibration.curves, np.float64).T
        # onnxruntime's Sigmoid loses the relative accuracy of tiny values, which the normalisation below needs.
        values = op("Div", 1.0, op("Add", op("Exp", op("Add", op("Mul", scores, A), B)), 1.0))
    else:
        curves = enumerate(calibration.curves)
        values = op.side_by_side([_interpolated(op, op.columns(scores, [k]), *curve) for k, curve in curves])
    if calibration.method == PAIRWISE:
        values = op("Clip", values, LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
    if class_count == 2:
        return op.side_by_side([op("Sub", 1.0, values), values])
    if calibration.method == PAIRWISE:
        values = _coupled(op, values, class_count)
    values = op("Where", op("Greater", op.row_sums(values), 0.0), values, 1.0)  # A row of zeros becomes uniform.
    return op("Div", values, op.row_sums(values))


def _interpolated(op: Graph, column: str, knots: Vector, heights: Vector) -> str:
    """Return `numpy.interp(column, knots, heights)`, as the first height plus a ramp between each two knots."""
    # A last ramp of height 0 keeps the arrays from being empty when there is only one knot.
    knots = np.asarray(knots, np.float64)
    widths = np.append(np.diff(knots), 1.0)
    rises = np.append(np.diff(heights), 0.0)
    ramps = op("Clip", op("Div", op("Sub", column, knots), widths), 0.0, 1.0)
    return op("Add", op.product(ramps, rises[:, None]), float(heights[0]))


def _coupled(op: Graph, of_second: str, count: int) -> str:
    """Return a multiple of the classes' probabilities, from the probability of each pair's second class.

    As in `prediction.calibration`, this is the solution of (Q + 11ᵀ)p = 1. ONNX has no linear solver, so Gauss-Jordan
    elimination is written out. The matrix is positive definite, and so needs no pivoting.
    """
    firsts, seconds = pairs(count)
    pair_count = len(firsts)
    of_first = op("Sub", 1.0, of_second)
    identity = np.eye(count)
    diagonal = op(
        "Add",
        op.product(op("Mul", of_second, of_second), identity[firsts]),
        op.product(op("Mul", of_first, of_first), identity[seconds]),
    )
    entries = op.side_by_side([op("Neg", op("Mul", of_first, of_second)), diagonal])
    positions = np.diag(pair_count + np.arange(count))  # where each entry of Q is in `entries`
    positions[firsts, seconds] = np.arange(pair_count)
    positions[seconds, firsts] = np.arange(pair_count)
    # The system has the shape (rows, count, count + 1). The padding and the addition make its last column 1.
    system = op("Add", op("Pad", op.columns(entries, positions), [0, 0, 0, 0, 0, 1]), 1.0)
    for k in range(count):
        pivot_row = op("Gather", system, [k], axis=1)
        pivot_row = op("Div", pivot_row, op("Gather", pivot_row, [k], axis=2))
        # These multiples leave column k as a unit vector.
        multiples = op("Sub", op("Gather", system, [k], axis=2), identity[:, [k]])
        system = op("Sub", system, op("Mul", multiples, pivot_row))
    return op("Max", op("Gather", system, count, axis=2), np.finfo(np.float64).tiny)
