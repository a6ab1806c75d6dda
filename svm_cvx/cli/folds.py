"""The folds of `--cv`, `--tune` and `--probability`, and the messages for data that cannot be split into them."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.model_selection import KFold, StratifiedKFold

from svm_cvx.base.arrays import Indices, Vector
from svm_cvx.base.errors import InputError


@dataclass(frozen=True)
class Folds:
    """A splitter for scikit-learn. Files are often sorted, so it shuffles the rows, with the same seed in every run."""

    count: int
    stratified: bool
    may_be_fewer: bool = False  # whether to use fewer folds if the rows are too few, instead of raising

    def get_n_splits(self, X: Any, y: Vector, groups: Any = None) -> int:
        if not self.stratified:
            max_folds = len(y) // 2 if self.may_be_fewer else len(y)  # the search's R² needs two rows in a fold
        else:
            classes, sizes = np.unique(y, return_counts=True)
            if len(classes) == 2 and sizes.min() == 1:
                raise InputError(
                    f"Class {classes[sizes.argmin()]} has one row, so the fold without it has one class. "
                    "Add rows of it, or go without --cv and --tune."
                )
            max_folds = int(sizes.max())
        count = min(self.count, max_folds) if self.may_be_fewer else self.count
        if max_folds < 2:
            raise InputError("There are too few rows to hold any out.")
        if not 2 <= count <= max_folds:
            raise InputError(f"--cv is {count}, but these rows allow from 2 to {max_folds} folds.")
        return count

    def split(self, X: Any, y: Vector, groups: Any = None) -> list[tuple[Indices, Indices]]:
        kind = StratifiedKFold if self.stratified else KFold
        splitter = kind(self.get_n_splits(X, y), shuffle=True, random_state=0)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The least populated class")  # A fold may lack a rare class.
            return list(splitter.split(y, y))


@contextmanager
def in_folds_of(option: str) -> Iterator[None]:
    """Attribute errors and warnings to the folds of this option, so that they do not seem to be about the model."""
    try:
        with warnings.catch_warnings(record=True) as caught:
            yield
    except InputError as error:
        # A search wraps a fold's error in its own advice, which is about Python and not about the command.
        cause = error.__cause__ if isinstance(error.__cause__, InputError) else error
        raise InputError(f"{option} trains on folds, each of which lacks some rows. {cause}") from None
    texts = list(dict.fromkeys(str(warning.message) for warning in caught))
    if texts:
        more = f" There were {len(texts) - 1} other warnings." if len(texts) > 1 else ""
        warnings.warn(f"In the folds of {option}: {texts[0]}{more}", stacklevel=3)
