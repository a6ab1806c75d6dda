"""Writing a problem in LaTeX. Its Lagrangian and most of its KKT conditions are derived from its constraints."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from svm_cvx.base.errors import InputError


class Latex(str):
    """A formula without its dollar signs, which Jupyter shows as mathematics."""

    def _repr_latex_(self) -> str:
        return f"$${self}$$"


class Constraint(NamedTuple):
    """One constraint of a primal, in LaTeX. If the multiplier has the index i, there is one constraint for each row."""

    multiplier: str
    written: str  # the constraint as it is shown
    surplus: str  # the expression that must be ≥ 0, or for an equality 0
    is_equality: bool = False

    @property
    def is_per_row(self) -> bool:
        return self.multiplier.endswith("_i")

    def times(self, product: str) -> str:
        """Return the multiplier times the surplus. If they are vectors, the symbol `product` stands between them."""
        factor = grouped(self.surplus) if " " in self.surplus else self.surplus
        operator = "" if self.is_per_row else product
        return f"{self.multiplier}{operator} {factor}"


class DualStatement(NamedTuple):
    """A dual problem, in LaTeX."""

    variables: str
    objective: str
    constraints: Sequence[str]


@dataclass(frozen=True)
class Statement:
    """A problem in LaTeX, with its stationarity conditions and its dual, which are not derived here."""

    variables: str
    objective: str
    constraints: Sequence[Constraint]
    stationarity: Sequence[str]
    dual: DualStatement | None = None
    is_maximum: bool = False

    def latex(self, part: str, given: Sequence[str], as_dual: bool = False) -> Latex:
        """Return the "problem", its "lagrangian" or its "kkt" conditions. `given` lists the values of the symbols."""
        if part == "problem":
            values = [r",\quad ".join(given)] if given else []
            return _aligned(self._problem(as_dual) | {r"\text{where}": values})
        if part == "lagrangian":
            return self._lagrangian()
        if part == "kkt":
            return _aligned({rf"\text{{{name}}}": lines for name, lines in self._conditions().items()})
        raise InputError(f"part is {part!r}, but it must be 'problem', 'lagrangian' or 'kkt'.")

    def _problem(self, as_dual: bool) -> dict[str, Sequence[str]]:
        primal = self.variables, self.objective, [each.written for each in self.constraints]
        variables, objective, constraints = self.dual if as_dual and self.dual else primal
        goal = r"\max" if as_dual or self.is_maximum else r"\min"
        return {f"{goal}_{{{variables}}}": [objective], r"\text{subject to}": constraints}

    def _lagrangian(self) -> Latex:
        terms = [(r"\sum_i " if each.is_per_row else "") + each.times(r"^\top") for each in self.constraints]
        cost = "-" + grouped(self.objective) if self.is_maximum else self.objective
        return _aligned({"L =": [cost, *("{} - " + term for term in terms)]}, gap="{}")

    def _conditions(self) -> dict[str, Sequence[str]]:
        inequalities = [each for each in self.constraints if not each.is_equality]
        return {
            "stationarity": self.stationarity,
            "primal feasibility": [each.written for each in self.constraints],
            "dual feasibility": [rf"{each.multiplier} \ge 0" for each in inequalities],
            "complementary slackness": [each.times(r" \odot") + " = 0" for each in inequalities],
        }


def grouped(formula: str) -> str:
    return rf"\left({formula}\right)"


def number(value: float) -> str:
    """Return the number in LaTeX, to six digits."""
    digits, _, exponent = f"{value:.6g}".partition("e")
    power = rf" \times 10^{{{int(exponent)}}}" if exponent else ""
    return (digits + power).replace("inf", r"\infty")


def _aligned(groups: dict[str, Sequence[str]], gap: str = r"\quad") -> Latex:
    """Return an `aligned` environment with each group's lines, and the group's heading beside the first."""
    rows = [
        f"{heading}{gap} & {line}" if k == 0 else f"& {line}"
        for heading, lines in groups.items()
        for k, line in enumerate(lines)
    ]
    return Latex("\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}")
