"""What the user has said about a data file."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from svm_cvx.io.files import PathLike
from svm_cvx.prediction.model import Layout, Model


@dataclass(frozen=True)
class Request:
    """With a `model`, the file is read as that model's training file was."""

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
    answers_each_row: bool = False  # whether the rows are read to be predicted
    task: str = "classification"  # as a predictor names it
    one_hot: bool = False  # whether features may be text
    impute: str | None = None  # if given, they may have gaps
    keep: Sequence[str | int] = ()  # columns to hand back as they are


class Dataset(NamedTuple):
    X: Any
    y: Any
    layout: Layout
    kept: tuple[tuple[str, Any], ...] = ()  # the name and the cells of each column to keep
