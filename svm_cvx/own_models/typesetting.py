"""The user's problem in LaTeX, term by term as it was written.

Arrays get letters in the order in which they are met: A₁, A₂, … for matrices, and c₁, c₂, … for vectors. So
`sum_squares(X @ w - y)` is typeset as ‖A₁w − c₁‖², with a note of the shapes of A₁ and c₁.
"""

import pickle
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import cvxpy as cp

from svm_cvx.base.cvxpy_internals import DIVISION, INDEXING, NEGATION, NO_CHANGE, PROMOTION, SLICING
from svm_cvx.cvxpy_reader.explicit import without_inner_problems
from svm_cvx.cvxpy_reader.fixed_problem import EQUALITY
from svm_cvx.cvxpy_reader.trees import excess_of, flat
from svm_cvx.reduction.statement import Constraint, Latex, Statement, grouped, number

_MOST_SHOWN = 12  # the most terms of a sum, constraints or variables that are shown; a loop can make thousands
_GREEK = {"alpha", "beta", "gamma", "delta", "epsilon", "eta", "theta", "lambda", "mu", "nu", "xi", "rho", "tau"}
_ESCAPES = {ord(sign): "\\" + sign for sign in "_%&#${} "} | {
    ord("\\"): r"\backslash{}",
    ord("^"): r"\wedge{}",
    ord("~"): r"\sim{}",
}
_SETTINGS = ("p", "M", "k", "axis")  # the attributes of an atom that are shown after its arguments


def typeset(problem: cp.Problem, part: str) -> Latex:
    """Return a part of the problem's statement in LaTeX.

    The multipliers λ₀, λ₁, … are those of the constraints in their order, with CVXPY's signs.
    """
    problem = without_inner_problems(problem)
    tex = _Typesetter()
    variables = problem.variables()
    objective = tex(problem.objective.expr)
    constraints = [*problem.constraints, *(bound for variable in variables for bound in variable.domain)]
    shown = [tex.constraint(each, k) for k, each in enumerate(constraints[:_MOST_SHOWN])]
    hidden = Counter(isinstance(each, EQUALITY) for each in constraints[_MOST_SHOWN:])
    for is_equality, count in hidden.items():
        relation = "=" if is_equality else r"\le"
        g = f"g_{relation}"
        shown.append(Constraint(rf"\lambda_{relation}", f"{g} {relation} 0", f"0 - {g}", is_equality))
        tex.given.append(rf"{g} \text{{ stands for {count} more constraints}}")
    names = tex.first_few(variables)
    stationarity = [rf"0 \in \partial_{{{name}}} L" for name in names]
    is_maximum = isinstance(problem.objective, cp.Maximize)
    return Statement(", ".join(names), objective, shown, stationarity, is_maximum=is_maximum).latex(part, tex.given)


class _Typesetter:
    """Converts expressions to LaTeX when it is called. Arrays and unnamed variables get letters as they are met."""

    def __init__(self) -> None:
        self.letters: dict[Any, str] = {}
        self.given: list[str] = []  # the notes that say what the letters stand for

    def constraint(self, constraint: cp.Constraint, k: int) -> Constraint:
        is_equality = isinstance(constraint, EQUALITY)
        has_sides = isinstance(constraint, cp.constraints.Inequality | cp.constraints.Equality)
        left, right = constraint.args if has_sides else (excess_of(constraint), cp.Constant(0))
        written = self(left) + (" = " if is_equality else r" \le ") + self(right)
        surplus = self(right) if self(left) == "0" else f"{self(right)} - {self._factor(left)}"
        return Constraint(rf"\lambda_{{{k}}}", written, surplus, is_equality)

    def __call__(self, e: Any) -> str:
        if not e.args:
            return self._leaf(e)
        x = e.args[0]
        y = e.args[-1]
        has_no_axis = getattr(e, "axis", None) is None
        match e:
            case _ if isinstance(e, NO_CHANGE):
                return self(x)
            case cp.AddExpression():
                return " + ".join(self.first_few(e.args)).replace("+ -", "- ")
            case NEGATION():
                return "-" + (self(x) if isinstance(x, cp.MulExpression) else self._factor(x))
            case cp.multiply():
                operator = r"\, " if _is_number(x) or _is_number(y) else r" \odot "
                return self._factor(x) + operator + self._factor(y)
            case cp.MulExpression():
                operator = r" \cdot " if x.ndim == 1 else r"\, "
                return self._factor(x) + operator + self._factor(y)
            case DIVISION():
                return rf"\frac{{{self(x)}}}{{{self(y)}}}"
            case cp.Sum() if has_no_axis:
                return rf"\sum {self._factor(x)}"
            case cp.Power():
                return f"{{{self._factor(x)}}}^{{{self(e.p)}}}"
            case cp.quad_over_lin() if has_no_axis and self(y) == "1":
                return rf"\left\|{self(x)}\right\|^2"
            case cp.QuadForm():
                return rf"{{{self._factor(x)}}}^\top {self._factor(y)}\, {self._factor(x)}"
            case cp.Pnorm() | cp.norm1() | cp.norm_inf() if has_no_axis:
                return rf"\left\|{self(x)}\right\|_{{{number(_norm_order(e))}}}"
            case cp.abs():
                return rf"\left|{self(x)}\right|"
            case cp.transpose():
                return rf"{{{self._factor(x)}}}^\top"
            case SLICING():
                return f"{self._factor(x)}[{', '.join(map(_span, e.key))}]"
            case INDEXING():
                letter = self.letters.setdefault(hash(pickle.dumps(e.key)), self._next("I"))
                return f"{self._factor(x)}[{letter}]"
        return self._function(e)

    def _function(self, e: Any) -> str:
        """Return an atom that has no notation of its own as name(arguments, settings)."""
        # The name is that of CVXPY's class, shortened: HuberAtom is huber, PnormApprox is pnorm, and maximum is max.
        name = re.sub(r"atom$|approx$|(?<=^m(ax|in))imum", "", type(e).__name__.lower())
        settings = []
        for key in _SETTINGS:
            value = getattr(e, key, None)
            if value is not None:
                text = self(value) if isinstance(value, cp.Expression) else value
                settings.append(rf"\mathrm{{{key}}}{{=}}{text}")
        arguments = ", ".join([*self.first_few(e.args), *settings])
        return rf"\operatorname{{{name.translate(_ESCAPES)}}}" + grouped(arguments)

    def first_few(self, parts: Sequence[Any]) -> list[str]:
        """Return the LaTeX of the first few expressions, followed by dots if there are more."""
        return [*map(self, parts[:_MOST_SHOWN])] + ([r"\dots"] if len(parts) > _MOST_SHOWN else [])

    def _factor(self, e: Any) -> str:
        """Return the expression as a factor of a product, in parentheses if it needs them."""
        while isinstance(e, NO_CHANGE):
            e = e.args[0]
        binds_loosely = isinstance(e, cp.AddExpression | NEGATION | cp.MulExpression | cp.Sum | cp.QuadForm)
        text = self(e)
        is_compound_number = not e.args and re.search(r"^-|\\times", text)  # such as −1 or 2 × 10⁻⁶
        return grouped(text) if binds_loosely or is_compound_number else text

    def _leaf(self, e: Any) -> str:
        if isinstance(e, cp.Constant) and e.size == 1:
            return number(flat(e.value)[0])
        # CVXPY makes a new constant at each use of an array, so constants get their letters by their contents.
        key = hash(pickle.dumps(e.value)) if isinstance(e, cp.Constant) else e
        if key not in self.letters:
            letter = self._new_letter(e)
            self.letters[key] = letter
            if not isinstance(e, cp.Variable):
                self.given += _meaning(letter, e)
        return self.letters[key]

    def _next(self, stem: str) -> str:
        """Return the stem with the next unused subscript."""
        used = sum(letter.startswith(stem + "_") for letter in self.letters.values())
        return f"{stem}_{{{used + 1}}}"

    def _new_letter(self, e: Any) -> str:
        """Return the symbol of a constant, parameter or variable: its name, if the user has given it one."""
        is_unnamed = isinstance(e, cp.Constant) or re.fullmatch(r"(var|param)\d+", e.name())
        if is_unnamed and isinstance(e, cp.Variable):
            return self._next("z")
        if is_unnamed:
            return self._next("A" if e.ndim > 1 else "c")
        name = e.name()
        if name in _GREEK:
            return "\\" + name
        if re.fullmatch("[A-Za-z]", name):
            return name
        return rf"\mathrm{{{' '.join(name.split()).translate(_ESCAPES)}}}"


def _meaning(letter: str, e: Any) -> list[str]:
    """Return the note on a constant's or parameter's letter, if there is one: an array's shape, or a scalar's value."""
    if e.size > 1:
        return [letter + r" \in \mathbb{R}^{" + r" \times ".join(map(str, e.shape)) + "}"]
    return [] if e.value is None else [f"{letter} = {number(flat(e.value)[0])}"]


def _norm_order(norm: Any) -> float:
    if isinstance(norm, cp.Pnorm):
        return float(norm.p)
    return 1.0 if isinstance(norm, cp.norm1) else float("inf")


def _is_number(e: Any) -> bool:
    return e.size == 1 or isinstance(e, PROMOTION)


def _span(key: slice) -> str:
    """Return a slice as Python writes it, or as a single index if it has one entry."""
    if key.stop == key.start + 1:
        return str(key.start)
    step = None if key.step == 1 else key.step
    return "{:}".join(str(each) for each in (key.start, key.stop, step) if each is not None)
