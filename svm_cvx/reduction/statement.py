"""A problem in LaTeX. Its Lagrangian and most of its KKT conditions follow from its constraints."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from svm_cvx.base.errors import InputError


class Latex(str):
    """A formula without its dollar signs, which Jupyter shows as mathematics."""

    def _repr_latex_(self) -> str:
        return f"$${self}$$"


class Constraint(NamedTuple):
    """It holds `surplus` to ≥ 0, or if it `is_equality` to 0. A multiplier with the index i is one for each row."""

    multiplier: str
    written: str
    surplus: str
    is_equality: bool = False

    @property
    def is_per_row(self) -> bool:
        return self.multiplier.endswith("_i")

    def times(self, product: str) -> str:
        """Its multiplier times its surplus; `product` stands between them if they are vectors."""
        factor = grouped(self.surplus) if " " in self.surplus else self.surplus
        return f"{self.multiplier}{'' if self.is_per_row else product} {factor}"


class DualStatement(NamedTuple):
    variables: str
    objective: str
    constraints: Sequence[str]


@dataclass(frozen=True)
class Statement:
    variables: str
    objective: str
    constraints: Sequence[Constraint]
    stationarity: Sequence[str]
    dual: DualStatement | None = None
    is_maximum: bool = False

    def latex(self, part: str, given: Sequence[str], as_dual: bool = False) -> Latex:
        """`given` says what the letters stand for."""
        if part == "problem":
            return _aligned(self._problem(as_dual) | {r"\text{where}": [r",\quad ".join(given)] if given else []})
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
    digits, _, exponent = f"{value:.6g}".partition("e")
    power = rf" \times 10^{{{int(exponent)}}}" if exponent else ""
    return (digits + power).replace("inf", r"\infty")


def _aligned(groups: dict[str, Sequence[str]], gap: str = r"\quad") -> Latex:
    """Each group's lines, with its heading beside the first."""
    rows = [
        f"{heading}{gap} & {line}" if k == 0 else f"& {line}"
        for heading, lines in groups.items()
        for k, line in enumerate(lines)
    ]
    return Latex("\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}")
