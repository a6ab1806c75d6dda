"""The data, under the names that the textbook gives them."""

from __future__ import annotations

from dataclasses import dataclass

from svm_cvx.base import lazy_cvxpy as cp
from svm_cvx.base.arrays import Matrix, Vector
from svm_cvx.standard.cones import Cones
from svm_cvx.standard.constraints import Constraints
from svm_cvx.standard.penalty import Penalty


@dataclass(frozen=True, eq=False)
class Symbols:
    X: Matrix  # with a kernel, a factor of its matrix
    y: Vector
    s: Vector  # the rows' weights
    has_offset: bool
    penalty: Penalty
    constraints: Constraints  # the user's
    cones: Cones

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

    def dual_of(self, coefficients: cp.Expression) -> tuple[cp.Expression, dict[str, cp.Constraint]]:
        """Ω*(Σcᵢxᵢ), which for ½‖w‖² is ½‖w‖² with w = Σcᵢxᵢ; and with an offset, Σcᵢ = 0 among the constraints."""
        conjugate, constraints = self.penalty.declared_conjugate(self.X.T @ coefficients)
        # Written with "== 0", its multiplier is b.
        return conjugate, constraints | ({"balance": cp.sum(coefficients) == 0} if self.has_offset else {})
