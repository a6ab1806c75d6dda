"""The nonlinear atoms of a problem. Each has columns of its own, for its values, so that all else is affine.

Every node is convex: a concave atom is minus one. Asking only that its columns be at least its values changes no
optimum, since a convex problem gains nothing from larger ones.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import cvxpy as cp
import numpy as np

from svm_cvx.base.arrays import Indices, Matrix, Vector, dense
from svm_cvx.cvxpy_reader.affine import Affine
from svm_cvx.cvxpy_reader.trees import refusal, values_at
from svm_cvx.kernels.definiteness import factor
from svm_cvx.standard.cones import Cones

SEMIDEFINITE_TOL = 1e-10  # of √(QᵢᵢQⱼⱼ): the error in a matrix that still counts as round-off
NOT_SEMIDEFINITE = (
    "it is not convex, since its matrix is not semidefinite. If float32 has rounded that matrix, compute it in float64 "
    "or add a small multiple of the identity"
)


class LowerBound(NamedTuple):
    """Row i bounds the node's value number owners[i] from below."""

    rows: Affine
    owners: Indices


@dataclass(frozen=True, eq=False)
class Maximum:
    """The largest of its bounds: `pos`, `abs`, `maximum`, `max`, and their like."""

    source: cp.Expression
    columns: Indices
    bounds: list[LowerBound]
    is_even: bool = False  # whether they are u and −u

    @property
    def is_nonnegative(self) -> bool:
        return self.is_even or any(not rows.parts and (rows.constant >= 0).all() for rows in self.arguments)

    @property
    def arguments(self) -> list[Affine]:
        return [bound.rows for bound in self.bounds]

    def at(self, z: Vector) -> Vector:
        values = np.full(len(self.columns), -np.inf)
        for rows, owners in self.bounds:
            np.maximum.at(values, owners, rows.at(z))
        return values

    def size_at(self, z: Vector, sizes: Vector) -> Vector:
        """The sum of the magnitudes of its bounds' terms, which may cancel in its value."""
        return replace(self, bounds=[LowerBound(abs(rows), owners) for rows, owners in self.bounds]).at(sizes)


@dataclass(frozen=True, eq=False)
class Applied:
    """Any other atom: a `template` in CVXPY, whose `variables` stand for the `arguments`."""

    source: cp.Expression
    columns: Indices
    template: cp.Expression
    variables: list[cp.Variable]
    arguments: list[Affine]

    @property
    def is_nonnegative(self) -> bool:
        return bool(self.template.is_nonneg())

    def at(self, z: Vector) -> Vector:
        pairs = zip(self.variables, self.arguments, strict=True)
        return values_at([self.template], {variable: u.at(z) for variable, u in pairs})[0]

    def size_at(self, z: Vector, sizes: Vector) -> Vector:
        return np.abs(z[self.columns])


@dataclass(frozen=True, eq=False)
class LossAtom(Applied):
    """|u|ᵖ or max(u, 0)ᵖ for each entry; with a finite threshold, Huber's function."""

    exponent: float
    huber_threshold: float
    is_even: bool

    @classmethod
    def of(
        cls, source: cp.Expression, columns: Indices, u: Affine, exponent: float, huber_threshold: float
    ) -> "LossAtom":
        x = cp.Variable(len(u))
        is_even = np.log2(exponent) % 1 == 0
        if huber_threshold < np.inf:
            template = cp.huber(x, huber_threshold)
        else:
            template = cp.power(x, exponent) if is_even else Cones().power(x, exponent)
        return cls(source, columns, template, [x], [u], exponent, huber_threshold, is_even)


@dataclass(frozen=True, eq=False)
class QuadraticAtom(Applied):
    """uᵀQu."""

    Q: Matrix

    @property
    def is_vouched(self) -> bool:
        """Whether the user has put Q in `psd_wrap`. The outer wrap is added by `FixedProblem`."""
        return isinstance(self.source.args[1].args[0], cp.psd_wrap)

    @cached_property
    def root(self) -> Vector:
        """R with RᵀR = Q. A matrix that has none is refused."""
        Q = np.asarray(dense(self.Q), np.float64)
        Q, sizes = (Q + Q.T) / 2, np.sqrt(np.abs(Q.diagonal()))
        L = factor(Q) if (Q.diagonal() >= 0).all() else 0 * Q
        if not (np.abs(L @ L.T - Q) <= SEMIDEFINITE_TOL * np.outer(sizes, sizes)).all():
            raise refusal(self.source, NOT_SEMIDEFINITE)
        return L.T


Node = Maximum | Applied
