"""The data, under the names that the textbook gives them."""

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
    sample: Sample
    y: Vector
    s: Vector  # the rows' weights
    has_offset: bool
    penalty: Penalty
    constraints: Constraints  # the user's
    cones: Cones
    is_lifted: bool  # whether a dual has w among its variables, in place of the matrix K

    @cached_property
    def X(self) -> Matrix:
        """The rows; with a kernel, a factor of its matrix."""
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
        """½‖w‖², or l1·‖w‖₁ + l2·½‖w‖²."""
        return self.penalty.declared(w)

    def Omega_star(
        self, alpha: cp.Expression, y: Vector | None = None
    ) -> tuple[cp.Expression, dict[str, cp.Constraint]]:
        """Ω*(Σαᵢyᵢxᵢ), and the constraints that define it. For ½‖w‖² it is ½‖w‖² with w = Σαᵢyᵢxᵢ, or else ½αᵀQα."""
        if self.is_lifted:
            return self.penalty.declared_conjugate(self.X.T @ (alpha if y is None else cp.multiply(y, alpha)))
        Q = self.K if y is None else self.K * y * y[:, None]
        # CVXPY's own test of Q fails on round-off.
        return cp.quad_form(alpha, cp.psd_wrap(Q)) / 2, {}

    def dual_of(self, alpha: cp.Expression, y: Vector | None = None) -> tuple[cp.Expression, dict[str, cp.Constraint]]:
        """`Omega_star`, with Σαᵢyᵢ = 0 among the constraints if there is an offset."""
        conjugate, constraints = self.Omega_star(alpha, y)
        # Written with "== 0", its multiplier is b.
        balance = (cp.sum(alpha) if y is None else y @ alpha) == 0
        return conjugate, constraints | ({"balance": balance} if self.has_offset else {})
