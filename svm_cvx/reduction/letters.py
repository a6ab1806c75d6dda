"""The pieces of LaTeX that the formulations share. `Symbols` has the same pieces in CVXPY.

Options at their defaults are left out, so that a default problem reads as in the textbook.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from svm_cvx.kernels.named import RBF, Kernel, Polynomial
from svm_cvx.reduction.statement import Constraint, number
from svm_cvx.standard.constraints import Constraints
from svm_cvx.standard.penalty import Penalty

SLACK = Constraint(r"\beta_i", r"\xi_i \ge 0", r"\xi_i")
SLACK_STAR = Constraint(r"\beta^*_i", r"\xi^*_i \ge 0", r"\xi^*_i")

_PARAMETERS = {"nu": r"\nu", "epsilon": r"\varepsilon", "quantile": r"\tau", "l1": "l_1", "l2": "l_2"}


@dataclass(frozen=True, eq=False)
class Letters:
    """The notation for one problem. Each method returns LaTeX, and an argument `c` is the cᵢ in w = Σcᵢxᵢ."""

    kernel: Kernel
    rows: int
    total_weight: float | None  # None if every weight is 1
    has_offset: bool
    penalty: Penalty
    constraints: Constraints  # the user's own constraints on w
    parameters: Mapping[str, float]

    # The data.

    @property
    def x(self) -> str:
        return "x_i" if self.kernel == "linear" else r"\phi(x_i)"

    def K(self, j: str = "j") -> str:
        """Return the inner product of row i with the row that has the index `j`."""
        return rf"\left(x_i \cdot x_{j}\right)" if self.kernel == "linear" else f"K(x_i, x_{j})"

    def weighted(self, factor: str = "") -> str:
        """Return this factor times the row's weight."""
        return (factor or "1") if self.total_weight is None else f"{factor} s_i".strip()

    @property
    def sum(self) -> str:
        """The weighted sum over the rows."""
        return self.weighted(r"\sum_i")

    @property
    def S(self) -> str:
        """The sum of the weights."""
        return "m" if self.total_weight is None else "S"

    @property
    def given(self) -> list[str]:
        """The values of the symbols, for the line that starts with "where"."""
        values = {name: value for name, value in self.parameters.items() if (name, value) != ("p", 1)}
        given = [f"{_PARAMETERS.get(name, name)} = {number(value)}" for name, value in values.items()]
        given.append(f"m = {self.rows}")
        if self.total_weight is not None:
            given.append(f"S = {number(self.total_weight)}")
        if self.kernel != "linear":
            given.append(r"K(x, x') = \phi(x) \cdot \phi(x')" + _formula_of(self.kernel))
        return given

    # The primal.

    @property
    def w_b(self) -> str:
        return "w, b" if self.has_offset else "w"

    @property
    def f(self) -> str:
        """The score of row i, in parentheses."""
        offset = " + b" if self.has_offset else ""
        return rf"\left(w \cdot {self.x}{offset}\right)"

    @property
    def Omega(self) -> str:
        if self.penalty.is_half_squared_norm:
            return r"\frac{1}{2} \|w\|^2"
        summands = []
        if self.penalty.l1:
            summands.append(r"l_1 \|w\|_1")
        if self.penalty.l2:
            summands.append(r"\frac{l_2}{2} \|w\|^2")
        return " + ".join(summands)

    def power(self, xi: str) -> str:
        return xi if self._p == 1 else f"{{{xi}}}^p"

    def slope(self, xi: str) -> str:
        """Return the derivative of this slack's cost."""
        return self.weighted("C") if self._p == 1 else f"p {self.weighted('C')} {{{xi}}}^{{p-1}}"

    @property
    def _p(self) -> float:
        return self.parameters.get("p", 1)

    @property
    def own(self) -> list[Constraint]:
        """The user's own constraints, as one system of inequalities and one of equalities."""
        is_equality = self.constraints.equality
        constraints = []
        if (~is_equality).any():
            constraints.append(Constraint(r"\mu", r"A w \le h", "h - A w"))
        if is_equality.any():
            constraints.append(Constraint(r"\lambda", "E w = e", "e - E w", True))
        return constraints

    # Stationarity and the dual.

    def v(self, c: str) -> str:
        """Return Σcᵢxᵢ, minus the terms of the user's constraints."""
        constraint_terms = [r" - E^\top \lambda" if each.is_equality else r" - A^\top \mu" for each in self.own]
        return rf"\sum_i {c} {self.x}" + "".join(constraint_terms)

    def stationarity(self, c: str) -> list[str]:
        """Return the conditions of stationarity in w and b."""
        ridge = "w" if self.penalty.is_half_squared_norm else "l_2 w"
        if self.penalty.is_sparse:
            left_side = f"{self.v(c)} - {ridge}" if self.penalty.l2 else self.v(c)
            return [left_side + r" \in l_1 \partial \|w\|_1", *self.balance(c)]
        return [f"{ridge} = {self.v(c)}", *self.balance(c)]

    def balance(self, c: str) -> list[str]:
        """Return the condition of stationarity in b, if there is a b."""
        return [rf"\sum_i {c} = 0"] if self.has_offset else []

    def squared_norm(self, c: str) -> str:
        """Return ‖Σcᵢxᵢ‖² as a double sum."""
        return rf"\sum_i \sum_j {c} {c.replace('_i', '_j')} {self.K()}"

    def dual_of(self, c: str) -> tuple[str, list[str]]:
        """Return the dual's term −Ω*(Σcᵢxᵢ) with its sign, and the constraints that eliminating w and b leaves."""
        if not self.penalty.l2:
            return "", [rf"\left\|{self.v(c)}\right\|_\infty \le l_1", *self.balance(c)]
        excess = rf"\left\|\max\left(\left|{self.v(c)}\right| - l_1, 0\right)\right\|^2"
        half = r"\frac{1}{2}" if self.penalty.is_half_squared_norm else r"\frac{1}{2 l_2}"
        return f" - {half} {excess if self.penalty.is_sparse else self.squared_norm(c)}", self.balance(c)

    def conjugate(self, alpha: str) -> tuple[str, list[str]]:
        """Return what eliminating the slacks leaves in the dual: a term for p > 1, and the box constraint for p = 1."""
        C = self.weighted("C")
        if self._p == 1:
            return "", [rf"{alpha} \le {C}"]
        return rf" - (p - 1) C {self.sum} \left(\frac{{{alpha}}}{{p {C}}}\right)^{{p/(p-1)}}", []


def _formula_of(kernel: Kernel) -> str:
    """Return " = " and the formula of a named kernel, or an empty string for any other."""
    if isinstance(kernel, RBF):
        return rf" = \exp(-{number(kernel.gamma)} \|x - x'\|^2)"
    if isinstance(kernel, Polynomial):
        shift = f"{'-' if kernel.coef0 < 0 else '+'} {number(abs(kernel.coef0))}"
        return rf" = ({number(kernel.gamma)}\, x \cdot x' {shift})^{{{kernel.degree}}}"
    return ""
