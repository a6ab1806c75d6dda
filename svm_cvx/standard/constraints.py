"""The user's own affine constraints on w, as a matrix A and a vector h."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Protocol, Self

import numpy as np
from scipy import sparse

from svm_cvx.base import lazy_cvxpy as cp
from svm_cvx.base.arrays import Matrix, Vector, read_only
from svm_cvx.base.errors import InputError
from svm_cvx.data import validation


class Parametrised(Protocol):
    """An affine CVXPY constraint that holds parameters, whose values may change between solves."""

    def read(self) -> Constraints:
        """Return the constraint's coefficients at the parameters' present values."""

    def parameters(self) -> list[cp.Parameter]: ...

    def excess(self, w: cp.Variable) -> cp.Expression:
        """Return Aw − h for this variable, as an expression that still holds the parameters."""


@dataclass(frozen=True, eq=False)
class Constraints:
    """The system Aw ≤ h. A *constraint* is one as the user wrote it, and has one or more consecutive rows."""

    A: Matrix
    h: Vector
    equality: Vector  # for each row, whether it is an equality
    shapes: tuple[tuple[int, ...], ...]  # of each constraint
    # The constraints that hold CVXPY parameters, by index. A and h have their coefficients as they were last read.
    parametrised: Mapping[int, Parametrised] = field(default_factory=dict)
    given_h: Vector | None = None  # the user's h, where an enclosing ball's `h` was shifted to constrain w − centre
    labels: tuple[int, ...] = ()  # the number that messages give each constraint, if that is not its index

    @classmethod
    @lru_cache
    def none(cls, features: int) -> Self:
        """Return the empty system for this many features."""
        return cls(sparse.csr_array((0, features)), np.zeros(0), np.zeros(0, bool), ())

    def __len__(self) -> int:
        return len(self.h)

    def __add__(self, other: Constraints) -> Constraints:
        """Return the system that has these constraints, followed by the other system's."""
        renumbered = {len(self.shapes) + index: each for index, each in other.parametrised.items()}
        return Constraints(
            sparse.vstack([self.A, other.A], format="csr"),
            np.r_[self.h, other.h],
            np.r_[self.equality, other.equality],
            self.shapes + other.shapes,
            {**self.parametrised, **renumbered},
            labels=self.labels + other.labels,
        )

    @property
    def lower(self) -> Vector:
        """The lower bound on each multiplier: 0 for an inequality, and −inf for an equality."""
        return np.where(self.equality, -np.inf, 0.0)

    @property
    def admit_zero(self) -> bool:
        """Whether w = 0 is feasible."""
        return bool(np.where(self.equality, self.h == 0, self.h >= 0).all())

    def label(self, index: int) -> int:
        """Return the number by which the user knows the constraint at this index."""
        return self.labels[index] if index < len(self.labels) else index

    def spans(self) -> list[slice]:
        """Return the rows of each constraint."""
        sizes = [int(np.prod(shape)) for shape in self.shapes]
        return [slice(end - size, end) for size, end in zip(sizes, np.cumsum(sizes), strict=True)]

    def at_present_values(self) -> Constraints:
        """Return these constraints with their parameters fixed at their present values."""
        present = Constraints.none(self.A.shape[1])
        for k, span in enumerate(self.spans()):
            if k in self.parametrised:
                present += self.parametrised[k].read()
            else:
                present += Constraints(self.A[span], self.h[span], self.equality[span], (self.shapes[k],))
        return replace(present, parametrised={})

    def differ_from(self, other: Constraints) -> bool:
        """Return whether another reading of the same constraints has different coefficients."""
        return bool((self.A != other.A).nnz or (self.h != other.h).any())

    def declared(self, w: cp.Variable) -> dict[str, cp.Constraint]:
        """Return the CVXPY constraints on this variable, under the names own_0, own_1, and so on."""
        constraints = {}
        for k, span in enumerate(self.spans()):
            excess = self.parametrised[k].excess(w) if k in self.parametrised else self.A[span] @ w - self.h[span]
            constraints[f"own_{k}"] = excess == 0 if self.equality[span].all() else excess <= 0
        return constraints

    def unflatten(self, multipliers: Vector) -> tuple[Vector, ...]:
        """Split a vector with an entry for each row into an array for each constraint, in that constraint's shape."""
        layout = zip(self.spans(), self.shapes, strict=True)
        return tuple(read_only(multipliers[span].reshape(shape, order="F")) for span, shape in layout)

    def flatten(self, multipliers: Sequence[Any]) -> Vector:
        """Validate an array of multipliers for each constraint, and join them into one vector."""
        if len(multipliers) != len(self.shapes):
            raise InputError(
                f"multipliers has {len(multipliers)} entries, but there are {len(self.shapes)} constraints. "
                "Give one entry for each."
            )
        parts = [np.ravel(part, order="F") for part in multipliers]
        for k, (part, shape) in enumerate(zip(parts, self.shapes, strict=True)):
            if len(part) != np.prod(shape):
                raise InputError(f"multipliers[{k}] has {len(part)} entries, but its constraint has shape {shape}.")
        return validation.vector(np.concatenate([np.zeros(0), *parts]), "multipliers", len(self))
