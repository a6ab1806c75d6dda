"""The nonlinear atoms of a problem, as *nodes*.

Each node has columns of its own in z, which stand for its values, so that the rest of the problem is affine in z. For
example, `abs(u)` becomes new unknowns t, with a `Maximum` node whose lower bounds are u and −u.

Every node is convex: a concave atom is read as the negative of a convex one. So it is enough to require that t be at
least the node's value, as in an epigraph, because a convex problem gains nothing from a larger t.

Each node keeps the CVXPY atom that it was read from as its `source`, for messages.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import cvxpy as cp
import numpy as np
from scipy import sparse, special

from svm_cvx.base.arrays import Indices, Matrix, Vector, dense
from svm_cvx.base.errors import InputError, UnsupportedError
from svm_cvx.base.limits import require_memory
from svm_cvx.cvxpy_reader.affine import Affine
from svm_cvx.cvxpy_reader.trees import as_text, refusal
from svm_cvx.data.terms import Terms
from svm_cvx.kernels.definiteness import factor
from svm_cvx.kernels.repair import RepairedRows
from svm_cvx.standard.sample import Sample

_BYTES_PER_ENTRY = 40  # the memory for each entry of a matrix that is factored and then compared with LLᵀ
SEMIDEFINITE_TOL = 1e-10  # an error in Qᵢⱼ of up to this fraction of √(QᵢᵢQⱼⱼ) counts as rounding error
NOT_SEMIDEFINITE = (
    "it is not convex, since its matrix is not semidefinite. If float32 has rounded that matrix, compute it in float64 "
    "or add a small multiple of the identity"
)


class LowerBound(NamedTuple):
    """Lower bounds on a node's values: value number owners[i] is at least rows[i]."""

    rows: Affine
    owners: Indices


@dataclass(frozen=True, eq=False)
class Maximum:
    """A node each of whose values is the largest of its lower bounds, as for `pos`, `abs`, `maximum` and `max`."""

    source: cp.Expression
    columns: Indices
    bounds: list[LowerBound]
    is_even: bool = False  # whether the bounds are u and −u

    @property
    def arguments(self) -> list[Affine]:
        return [bound.rows for bound in self.bounds]

    def at(self, z: Vector) -> Vector:
        values = np.full(len(self.columns), -np.inf)
        for rows, owners in self.bounds:
            np.maximum.at(values, owners, rows.at(z))
        return values

    def size_at(self, z: Vector, sizes: Vector) -> Vector:
        """Return each value's scale: the largest sum of term magnitudes among its bounds, at these sizes of z."""
        return replace(self, bounds=[LowerBound(abs(rows), owners) for rows, owners in self.bounds]).at(sizes)


@dataclass(frozen=True, eq=False)
class LossAtom:
    """A node whose values are |u|ᵖ or max(u, 0)ᵖ; or Huber's function of u, if the threshold is finite."""

    source: cp.Expression
    columns: Indices
    u: Affine
    exponent: float
    huber_threshold: float

    @property
    def arguments(self) -> list[Affine]:
        return [self.u]

    @property
    def is_even(self) -> bool:
        """Whether the node is |u|ᵖ. CVXPY defines a power for negative u only if p is 2, 4, 8, …."""
        return np.log2(self.exponent) % 1 == 0

    def at(self, z: Vector) -> Vector:
        u = self.u.at(z)
        if self.huber_threshold < np.inf:
            return 2 * special.huber(self.huber_threshold, u)
        return (np.abs(u) if self.is_even else np.maximum(u, 0)) ** self.exponent

    def size_at(self, z: Vector, sizes: Vector) -> Vector:
        return self.at(z)


@dataclass(frozen=True, eq=False)
class QuadraticAtom:
    """A node whose one value is uᵀQu."""

    source: cp.Expression
    columns: Indices
    u: Affine
    Q: Matrix

    @property
    def arguments(self) -> list[Affine]:
        return [self.u]

    @property
    def is_vouched(self) -> bool:
        """Whether the user has put Q in `psd_wrap`. That is the inner wrap, since `FixedProblem` adds an outer one."""
        return isinstance(self.source.args[1].args[0], cp.psd_wrap)

    def matrix(self, columns: Indices, scales: Vector) -> Vector:
        """Return the matrix of the same quadratic form in the variables z[columns]/scales. u must have no constant."""
        A = sparse.csr_array(self.u.matrix(columns)) @ sparse.diags_array(scales)
        return np.ascontiguousarray(dense(A.T @ (A.T @ self.Q).T))


Node = Maximum | LossAtom | QuadraticAtom


def semidefinite_factor(Q: Matrix, source: cp.Expression) -> Vector:
    """Return an R with RᵀR = Q, or raise `UnsupportedError` if Q is not semidefinite."""
    what = f"Testing that the matrix of {as_text(source)} is semidefinite"
    require_memory(_BYTES_PER_ENTRY * Q.shape[0] ** 2, what, "Write it as sum_squares of a factor.", UnsupportedError)
    Q = np.asarray(dense(Q), np.float64)
    Q = (Q + Q.T) / 2
    sizes = np.sqrt(np.abs(Q.diagonal()))
    L = factor(Q) if (Q.diagonal() >= 0).all() else 0 * Q
    if not (np.abs(L @ L.T - Q) <= SEMIDEFINITE_TOL * np.outer(sizes, sizes)).all():
        raise refusal(source, NOT_SEMIDEFINITE)
    return L.T


def kernel_sample(K: Vector, terms: Terms, source: cp.Expression, is_vouched: bool) -> Sample:
    """Return the sample with the precomputed kernel K, or raise `UnsupportedError` if K is not semidefinite."""
    try:
        sample = Sample(K, terms, "precomputed", is_vouched=is_vouched).validated()
    except InputError as error:
        raise refusal(source, str(error).rstrip(".")) from error
    repaired = sample.repaired
    if isinstance(repaired, RepairedRows) and (repaired.ridge > SEMIDEFINITE_TOL * K.diagonal()).any():
        raise refusal(source, NOT_SEMIDEFINITE)  # repairing K with so large a ridge would change the user's problem
    return sample
