"""The pieces of CVXPY that the formulations share, under the names that the textbook gives them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from svm_cvx.base import lazy_cvxpy as cp
from svm_cvx.base.arrays import Matrix, Vector, squared_norms
from svm_cvx.standard.cones import Cones
from svm_cvx.standard.constraints import Constraints
from svm_cvx.standard.declaration import explicit_gram, explicit_rows
from svm_cvx.standard.penalty import Penalty
from svm_cvx.standard.sample import Sample


@dataclass(frozen=True, eq=False)
class Symbols:
    """One problem's data, and the variables and expressions that are built from it."""

    sample: Sample
    y: Vector
    s: Vector  # the rows' weights
    has_offset: bool
    penalty: Penalty
    constraints: Constraints  # the user's own constraints on w
    cones: Cones
    is_lifted: bool  # whether a dual has w among its variables, in place of the matrix K

    @cached_property
    def X(self) -> Matrix:
        """The rows, or with a kernel an F with FFᵀ = K."""
        return explicit_rows(self.sample)

    @cached_property
    def K(self) -> Vector:
        return explicit_gram(self.sample)

    @property
    def squares(self) -> Vector:
        """Each ‖xᵢ‖²."""
        return squared_norms(self.X) if self.is_lifted else self.K.diagonal()

    @property
    def S(self) -> float:
        return float(self.s.sum())

    def w(self) -> cp.Variable:
        return cp.Variable(self.X.shape[1], name="w")

    def b(self) -> cp.Variable | float:
        return cp.Variable(name="b") if self.has_offset else 0.0

    def per_row(self, name: str) -> cp.Variable:
        return cp.Variable(len(self.y), name=name)

    def Omega(self, w: cp.Variable) -> cp.Expression:
        """Return the penalty: ½‖w‖², or l1·‖w‖₁ + l2·½‖w‖²."""
        return self.penalty.declared(w)

    def Omega_star(
        self, alpha: cp.Expression, y: Vector | None = None
    ) -> tuple[cp.Expression, dict[str, cp.Constraint]]:
        """Return Ω*(Σαᵢyᵢxᵢ), and the constraints that define it. Without y, every yᵢ is 1.

        For Ω = ½‖w‖², a lifted dual gets ½‖w‖² with the constraint w = Σαᵢyᵢxᵢ, and any other gets ½αᵀQα.
        """
        if self.is_lifted:
            return self.penalty.declared_conjugate(self.X.T @ (alpha if y is None else cp.multiply(y, alpha)))
        Q = self.K if y is None else self.K * y * y[:, None]
        # Q is semidefinite only to within rounding error, which CVXPY's own test would refuse.
        return cp.quad_form(alpha, cp.psd_wrap(Q)) / 2, {}

    def dual_of(self, alpha: cp.Expression, y: Vector | None = None) -> tuple[cp.Expression, dict[str, cp.Constraint]]:
        """Return `Omega_star`, with Σαᵢyᵢ = 0 added to the constraints if there is an offset."""
        conjugate, constraints = self.Omega_star(alpha, y)
        # Writing the equality as "… == 0" makes its multiplier b, and not −b.
        balance = (cp.sum(alpha) if y is None else y @ alpha) == 0
        return conjugate, constraints | ({"balance": balance} if self.has_offset else {})
