"""The detection of changes in a user's array that a sample uses in place, because a copy would double the memory."""

from dataclasses import dataclass
from typing import Self

from svm_cvx.base.arrays import Vector
from svm_cvx.base.errors import InputError

# About this many entries are compared. Comparing all would add a tenth or more to the time of a linear solve.
_ENTRIES_KEPT = 50_000


@dataclass(frozen=True, eq=False)
class Borrowed:
    """The user's array, and a copy of every `step`th row, which reveals any scaling, shuffling or refilling."""

    X: Vector
    step: int
    kept: bytes

    @classmethod
    def of(cls, X: Vector) -> Self:
        step = 1 + X.size // _ENTRIES_KEPT
        return cls(X, step, X[::step].tobytes())

    def require_unchanged(self) -> None:
        if self.X[:: self.step].tobytes() != self.kept:
            raise InputError(
                "X has been changed since the formulation was built, and it is so large that the formulation kept no "
                "copy. Build the formulation again, or give it X.copy()."
            )
