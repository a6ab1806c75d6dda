"""The user's problem in LaTeX, term by term as it was written."""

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

_MOST = 12  # terms of a sum, or constraints, that are shown; a loop can make thousands
_GREEK = {"alpha", "beta", "gamma", "delta", "epsilon", "eta", "theta", "lambda", "mu", "nu", "xi", "rho", "tau"}
_ESCAPES = {ord(sign): "\\" + sign for sign in "_%&#${} "} | {
    ord("\\"): r"\backslash{}",
    ord("^"): r"\wedge{}",
    ord("~"): r"\sim{}",
}
_SETTINGS = ("p", "M", "k", "axis")  # of the atoms that are written as functions


def typeset(problem: cp.Problem, part: str) -> Latex:
    """The problem in LaTeX. The multipliers λ₀, λ₁, … are those of its constraints in turn, with CVXPY's signs."""
    problem = without_inner_problems(problem)
    tex = _Typesetter()
    variables = problem.variables()
    objective = tex(problem.objective.expr)
    constraints = [*problem.constraints, *(bound for variable in variables for bound in variable.domain)]
    shown = [tex.constraint(each, k) for k, each in enumerate(constraints[:_MOST])]
    for is_equality, count in Counter(isinstance(each, EQUALITY) for each in constraints[_MOST:]).items():
        g, relation = ("g_=", "=") if is_equality else (r"g_\le", r"\le")
        shown.append(Constraint(rf"\lambda_{relation}", f"{g} {relation} 0", f"0 - {g}", is_equality))
        tex.given.append(rf"{g} \text{{ stands for {count} more constraints}}")
    names = [tex(variable) for variable in variables[:_MOST]] + ([r"\dots"] if len(variables) > _MOST else [])
    stationarity = [rf"0 \in \partial_{{{name}}} L" for name in names]
    is_maximum = isinstance(problem.objective, cp.Maximize)
    return Statement(", ".join(names), objective, shown, stationarity, is_maximum=is_maximum).latex(part, tex.given)


class _Typesetter:
    """Arrays, and variables that have no name, get letters as they are met."""

    def __init__(self) -> None:
        self.letters: dict[Any, str] = {}
        self.given: list[str] = []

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
        x, y, is_whole = e.args[0], e.args[-1], getattr(e, "axis", None) is None
        match e:
            case _ if isinstance(e, NO_CHANGE):
                return self(x)
            case cp.AddExpression():
                return " + ".join(self._some(e.args)).replace("+ -", "- ")
            case NEGATION():
                return "-" + (self(x) if isinstance(x, cp.MulExpression) else self._factor(x))
            case cp.multiply():
                return self._factor(x) + (r"\, " if _is_number(x) or _is_number(y) else r" \odot ") + self._factor(y)
            case cp.MulExpression():
                return self._factor(x) + (r" \cdot " if x.ndim == 1 else r"\, ") + self._factor(y)
            case DIVISION():
                return rf"\frac{{{self(x)}}}{{{self(y)}}}"
            case cp.Sum() if is_whole:
                return rf"\sum {self._factor(x)}"
            case cp.Power():
                return f"{{{self._factor(x)}}}^{{{self(e.p)}}}"
            case cp.quad_over_lin() if is_whole and self(y) == "1":
                return rf"\left\|{self(x)}\right\|^2"
            case cp.QuadForm():
                return rf"{{{self._factor(x)}}}^\top {self._factor(y)}\, {self._factor(x)}"
            case cp.Pnorm() | cp.norm1() | cp.norm_inf() if is_whole:
                p = float(e.p if isinstance(e, cp.Pnorm) else 1 if isinstance(e, cp.norm1) else "inf")
                return rf"\left\|{self(x)}\right\|_{{{number(p)}}}"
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
        name = re.sub(r"atom$|approx$|(?<=^m(ax|in))imum", "", type(e).__name__.lower())
        settings = [
            rf"\mathrm{{{key}}}{{=}}{self(value) if isinstance(value, cp.Expression) else value}"
            for key in _SETTINGS
            if (value := getattr(e, key, None)) is not None
        ]
        return rf"\operatorname{{{name.translate(_ESCAPES)}}}" + grouped(", ".join([*self._some(e.args), *settings]))

    def _some(self, parts: Sequence[Any]) -> list[str]:
        return [*map(self, parts[:_MOST])] + ([r"\dots"] if len(parts) > _MOST else [])

    def _factor(self, e: Any) -> str:
        while isinstance(e, NO_CHANGE):
            e = e.args[0]
        is_loose = isinstance(e, cp.AddExpression | NEGATION | cp.MulExpression | cp.Sum | cp.QuadForm)
        text = self(e)
        return grouped(text) if is_loose or (not e.args and re.search(r"^-|\\times", text)) else text

    def _leaf(self, e: Any) -> str:
        if isinstance(e, cp.Constant) and e.size == 1:
            return number(flat(e.value)[0])
        # CVXPY wraps an array anew at each use, so equal arrays are one.
        key = hash(pickle.dumps(e.value)) if isinstance(e, cp.Constant) else e
        if key not in self.letters:
            self.letters[key] = letter = self._new_letter(e)
            if not isinstance(e, cp.Variable):
                self.given += _meaning(letter, e)
        return self.letters[key]

    def _next(self, stem: str) -> str:
        return f"{stem}_{{{1 + sum(letter.startswith(stem + '_') for letter in self.letters.values())}}}"

    def _new_letter(self, e: Any) -> str:
        if isinstance(e, cp.Constant) or re.fullmatch(r"(var|param)\d+", name := e.name()):
            return self._next("z" if isinstance(e, cp.Variable) else "A" if e.ndim > 1 else "c")
        if name in _GREEK:
            return "\\" + name
        return name if re.fullmatch("[A-Za-z]", name) else rf"\mathrm{{{' '.join(name.split()).translate(_ESCAPES)}}}"


def _meaning(letter: str, e: Any) -> list[str]:
    if e.size > 1:
        return [letter + r" \in \mathbb{R}^{" + r" \times ".join(map(str, e.shape)) + "}"]
    return [] if e.value is None else [f"{letter} = {number(flat(e.value)[0])}"]


def _is_number(e: Any) -> bool:
    return e.size == 1 or isinstance(e, PROMOTION)


def _span(key: slice) -> str:
    if key.stop == key.start + 1:
        return str(key.start)
    step = None if key.step == 1 else key.step
    return "{:}".join(str(each) for each in (key.start, key.stop, step) if each is not None)
