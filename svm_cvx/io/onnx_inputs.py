"""The inputs of an exported ONNX model, and the nodes that encode and scale them as a saved model does."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from skl2onnx.common import data_types

from svm_cvx.base.arrays import Vector
from svm_cvx.base.errors import InputError, UnsupportedError
from svm_cvx.io.onnx_graphs import Graph
from svm_cvx.prediction.encoding import Column, Encoding
from svm_cvx.prediction.model import Scaling


@dataclass(frozen=True)
class Inputs:
    """The graph's inputs: one matrix, or a tensor for each column of a DataFrame."""

    names: list[str]
    types: list[Any]  # skl2onnx's tensor types
    width: int  # the number of columns in all

    @classmethod
    def like(cls, rows: Any, fitted_names: Sequence[str] | None, width: int | None) -> Self:
        """Return the inputs for such rows, given the names and the number of the training columns, where known."""
        if not isinstance(rows, pd.DataFrame):
            rows = rows if sparse.issparse(rows) else np.asarray(rows)
        elif fitted_names is not None:
            absent = [name for name in fitted_names if name not in rows.columns]
            if absent:
                raise InputError(f"example_rows lacks the columns {absent}, which the model was trained on.")
            rows = rows[list(fitted_names)]
        if rows.ndim != 2 or width not in (None, rows.shape[1]):
            raise InputError(f"example_rows has shape {rows.shape}, but it must be (rows, {width or 'columns'}).")
        if not isinstance(rows, pd.DataFrame):
            return cls(["X"], [_tensor_type(rows)([None, rows.shape[1]])], rows.shape[1])
        types = [_tensor_type(np.asarray(column))([None, 1]) for _, column in rows.items()]
        return cls([str(name) for name in rows.columns], types, rows.shape[1])

    def is_text(self, position: int) -> bool:
        tensor_type = self.types[position if len(self.types) > 1 else 0]
        return isinstance(tensor_type, data_types.StringTensorType)

    def take(self, op: Graph, tensors: list[str], positions: Vector, as_text: bool = False) -> str:
        """Return these columns as one matrix, of float64 or of text. `tensors` names the inputs within the graph."""
        for position in positions:
            if self.is_text(position) != as_text:
                name = repr(self.names[position]) if len(self.names) > 1 else position + 1
                raise InputError(
                    f"The model reads column {name} as {'text' if as_text else 'numbers'}, but example_rows has "
                    "another type there. Give rows with both text and numbers as a DataFrame."
                )
        if len(tensors) > 1:
            parts = [tensors[position] for position in positions]
        elif np.array_equal(positions, np.arange(self.width)):
            parts = tensors
        else:
            parts = [op.columns(tensors[0], positions)]
        return op.side_by_side(parts if as_text else [op.floats(part) for part in parts])


def _tensor_type(values: Any) -> Any:
    """Return the type of input for these values. Anything but numbers and booleans counts as text."""
    if values.dtype.kind == "O":
        is_numeric = pd.api.types.infer_dtype(values.ravel()) not in ("string", "mixed", "mixed-integer", "empty")
        return data_types.DoubleTensorType if is_numeric else data_types.StringTensorType
    if values.dtype.kind == "f":
        return data_types.DoubleTensorType if values.dtype.itemsize > 4 else data_types.FloatTensorType
    if values.dtype.kind in "iu":
        return data_types.Int32TensorType if values.dtype == np.int32 else data_types.Int64TensorType
    return data_types.BooleanTensorType if values.dtype.kind == "b" else data_types.StringTensorType


def features(
    op: Graph, tensors: list[str], inputs: Inputs, positions: Vector, encoding: Encoding | None, scaling: Scaling | None
) -> str:
    """Return the features that an encoding and a scaling make from the input columns at `positions`."""
    if encoding is None:
        X = inputs.take(op, tensors, positions)
    else:
        blocks = []
        for are_numbers, group in groupby(encoding.columns, lambda column: column.categories is None):
            columns = list(group)
            sources = positions[[column.source for column in columns]]
            if are_numbers:
                fills = np.array([np.nan if column.fill is None else column.fill for column in columns], np.float64)
                numbers = inputs.take(op, tensors, sources)
                blocks.append(op("Where", op("IsNaN", numbers), fills, numbers))
                continue
            for column, source in zip(columns, sources, strict=True):
                is_text = any(isinstance(category, str) for category in column.categories or ())
                blocks.append(_one_hot(op, column, inputs.take(op, tensors, np.array([source]), is_text), is_text))
        X = op.side_by_side(blocks)
    if scaling is None:
        return X
    return op("Div", op("Sub", X, scaling.mean), scaling.scale)


def texts(op: Graph, tensors: list[str], inputs: Inputs, positions: Vector, encoding: Encoding | None) -> str:
    """Return the text columns at `positions`, for an encoder of skl2onnx. The encoding only fills in missing values."""
    if encoding is None:
        return inputs.take(op, tensors, positions, as_text=True)
    cells = inputs.take(op, tensors, positions[[column.source for column in encoding.columns]], as_text=True)
    fills = np.array([column.fill for column in encoding.columns], object)
    return op("Where", op("Equal", cells, np.array([""], object)), fills, cells)


def monomials(op: Graph, X: str, powers: Vector) -> str:
    """Return the features of `PolynomialFeatures`. Feature k is the product over j of xⱼ to the power powers[k, j]."""
    width = powers.shape[1]
    degree = max(1, powers.sum(axis=1).max())
    # Each monomial is a product of `degree` columns. An extra column of ones fills up those of lower degree.
    factors = np.array([np.repeat(np.arange(width + 1), [*row, degree - row.sum()]) for row in powers])
    with_ones = op("Pad", X, [0, 0, 0, 1], 1.0)
    product = op.columns(with_ones, factors[:, 0])
    for k in range(1, degree):
        product = op("Mul", product, op.columns(with_ones, factors[:, k]))
    return product


def _one_hot(op: Graph, column: Column, cells: str, is_text: bool) -> str:
    """Return the indicators of a column's categories. An unseen value gets only zeros, since a graph cannot raise."""
    categories = column.categories or ()
    dtype = object if is_text else np.float64
    # ONNX has no missing text, and NaN equals nothing, so a marker stands for a missing value.
    marker = "" if is_text else np.inf
    if column.fill is not None or None in categories:
        if marker in categories:
            raise UnsupportedError(
                "A column that may have missing values also has the empty string as a category. The exported model "
                "could not tell the two apart. Rename that category."
            )
        is_missing = op("Equal", cells, np.array([marker], dtype)) if is_text else op("IsNaN", cells)
        cells = op("Where", is_missing, np.array([marker if column.fill is None else column.fill], dtype), cells)
    kept = [marker if category is None else category for k, category in enumerate(categories) if k != column.dropped]
    return op.floats(op("Equal", cells, np.array(kept, dtype)))
