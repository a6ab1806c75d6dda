"""The folds of `--cv`, `--tune` and `--probability`, and what is said when the rows do not allow them."""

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
    """A splitter for scikit-learn. Files are often sorted, so it shuffles the rows, and alike in every run."""

    count: int
    by_class: bool
    may_be_fewer: bool = False  # whether the count falls to what the rows allow

    def get_n_splits(self, X: Any, y: Vector, groups: Any = None) -> int:
        if not self.by_class:
            most = len(y) // 2 if self.may_be_fewer else len(y)  # the search's R² needs two rows in a fold
        else:
            classes, sizes = np.unique(y, return_counts=True)
            if len(classes) == 2 and sizes.min() == 1:
                raise InputError(
                    f"Class {classes[sizes.argmin()]} has one row, so the fold without it has one class. "
                    "Add rows of it, or go without --cv and --tune."
                )
            most = int(sizes.max())
        count = min(self.count, most) if self.may_be_fewer else self.count
        if most < 2:
            raise InputError("There are too few rows to hold any out.")
        if not 2 <= count <= most:
            raise InputError(f"--cv is {count}, but these rows allow from 2 to {most} folds.")
        return count

    def split(self, X: Any, y: Vector, groups: Any = None) -> list[tuple[Indices, Indices]]:
        splitter = (StratifiedKFold if self.by_class else KFold)(self.get_n_splits(X, y), shuffle=True, random_state=0)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The least populated class")  # some folds go without it, which is fine
            return list(splitter.split(y, y))


@contextmanager
def in_folds_of(option: str) -> Iterator[None]:
    """An error or a warning within a fold would otherwise seem to be about the model itself."""
    try:
        with warnings.catch_warnings(record=True) as caught:
            yield
    except InputError as error:
        cause = error.__cause__ if isinstance(error.__cause__, InputError) else error  # without the search's advice
        raise InputError(f"{option} trains on folds, each of which lacks some rows. {cause}") from None
    if texts := list(dict.fromkeys(str(warning.message) for warning in caught)):
        more = f" There were {len(texts) - 1} other warnings." if len(texts) > 1 else ""
        warnings.warn(f"In the folds of {option}: {texts[0]}{more}", stacklevel=3)
