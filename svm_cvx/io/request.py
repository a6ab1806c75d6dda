"""The options for reading a data file, and the result of reading it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from svm_cvx.io.files import PathLike
from svm_cvx.prediction.model import Layout, Model


@dataclass(frozen=True)
class Request:
    """How to read a data file. The fields up to `model` are the arguments of `read_dataset`."""

    label: str | int | None = None
    drop: Sequence[str | int] = ()
    labels: PathLike | None = None
    format: str | None = None
    index_base: int | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: bool | None = None
    model: Model | None = None
    needs_labels: bool = True
    is_for_prediction: bool = False  # if so, skipping a row would misalign the predictions
    task: str = "classification"  # a value of `Predictor.task`
    one_hot: bool = False  # whether features may be text
    impute: str | None = None  # if given, features may have missing values
    keep: Sequence[str | int] = ()  # columns to return unchanged, in `Dataset.kept`


class Dataset(NamedTuple):
    X: Any
    y: Any
    layout: Layout
    kept: tuple[tuple[str, Any], ...] = ()  # the name and the cells of each column to keep
