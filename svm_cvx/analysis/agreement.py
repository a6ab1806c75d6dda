"""Whether solutions of one problem agree, as far as their gaps and non-uniqueness allow.

One solution's w and b with another's α have a gap of at most the two gaps together. That gap is a sum of
one term ≥ 0 for each row, so it limits every row, whichever of several optimal α or b a solver chose.
"""

import math
from dataclasses import dataclass
from itertools import permutations

import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import Matrix, Vector
from svm_cvx.base.errors import InputError
from svm_cvx.base.roundoff import EPS
from svm_cvx.base.tables import Table, Tabular
from svm_cvx.data.svm import SVM
from svm_cvx.solution import Solution

_SHARP = 0.01  # a support vector counts as compared if a margin this far beyond 1 would have been caught


@dataclass(frozen=True)
class _Difference:
    found: float
    allowed: float
    where: str = ""

    @property
    def excess(self) -> float:
        if self.found == 0 or self.allowed == math.inf:
            return 0.0
        return self.found / self.allowed if self.allowed > 0 and self.found < math.inf else math.inf


@dataclass(frozen=True, eq=False, repr=False)
class CrossCheck(Tabular):
    """`reasons` says why not, if not `ok`. `rows_compared` counts the support vectors that could be held to."""

    solutions: tuple[Solution, ...]
    reasons: tuple[str, ...]
    rows_compared: int
    _findings: tuple[str, ...]

    @property
    def ok(self) -> bool:
        return not self.reasons

    def _table(self) -> Table:
        header = ("formulation", "back end", "status", "objective", "gap", "b", "support vectors")
        rows = [
            (s.formulation.name, s.backend, str(s.status), f"{s.objective:.12g}", f"{s.report.gap:.1e}",
             f"{s.b:.8g}", str(len(s.support)))
            for s in self.solutions
        ]  # fmt: skip
        title = f"Cross-check of {len(rows)} solutions: {'they agree' if self.ok else 'FAILED'}"
        return Table(title, header, rows, self._findings + self.reasons)


def cross_check(*solutions: Solution) -> CrossCheck:
    """Validate solutions of one problem, primal or dual, against each other."""
    if len(solutions) < 2 or not all(isinstance(solution, Solution) for solution in solutions):
        raise InputError("cross_check takes two or more solutions, each as its own argument.")
    for other in solutions[1:]:
        if what := _what_differs(solutions[0].formulation, other.formulation):
            raise InputError(f"The solutions belong to problems that differ in {what}. Solve one problem.")
    reasons = [
        f"solution {k} is not certified: its status is '{s.status}', with a gap of {s.report.gap:.1e}"
        for k, s in enumerate(solutions)
        if not s.report.ok
    ]
    worst: dict[str, tuple[_Difference, int, int]] = {}
    compared = np.zeros(len(solutions[0].alpha), bool)
    finite = [(k, s) for k, s in enumerate(solutions) if "finite" not in s.report.conditions]
    with np.errstate(all="ignore"):
        for (j, first), (k, second) in permutations(finite, 2):
            pair = _Pair(first, second)
            compared |= pair.sharp_rows()
            for name, difference in pair.differences().items():
                if name not in worst or difference.excess > worst[name][0].excess:
                    worst[name] = difference, j, k
    findings = []
    for name, (difference, j, k) in worst.items():
        sizes = f"{difference.found:.1e}, where {difference.allowed:.1e} is allowed"
        if difference.excess <= 1:
            findings.append(f"{name}: ok (off by {sizes})")
        else:
            reasons.append(f"{name}: solutions {j} and {k} differ{difference.where} by {sizes}")
    findings.append(f"{compared.sum():,} support vectors were compared with the other solutions' margins.")
    return CrossCheck(solutions, tuple(reasons), int(compared.sum()), tuple(findings))


class _Pair:
    """The first solution's hyperplane, held to the second's α."""

    def __init__(self, first: Solution, second: Solution) -> None:
        self.first, self.second, self.svm = first, second, first.formulation
        self.loss = self.svm.loss()
        self.alpha = np.clip(second.alpha, 0, self.loss.upper)
        # An uncertified solution gets only the tolerance that it missed, or its own gap would excuse it.
        size = min(first.objective, second.objective)
        self.tol = first.report.tol + second.report.tol
        self.gap = size * sum(min(_doubt(s), s.report.tol) + 16 * EPS for s in (first, second))
        self.stretch = sum(min(_shortfall(s), s.report.tol) for s in (first, second)) + 16 * EPS

    def differences(self) -> dict[str, _Difference]:
        first, second, sample = self.first, self.second, self.svm.sample
        apart = 2 * math.sqrt(self.gap) + self.stretch / second.margin  # ‖w − w*‖ ≤ √(2·gap) for each
        moved = sample.signs * (first.functional_margins - second.functional_margins) - (first.b - second.b)
        found = {"objective": _Difference(abs(first.objective - second.objective), self.gap)}
        if first.w is not None and second.w is not None:
            found["w"] = _Difference(float(np.linalg.norm(first.w - second.w)), apart)
        else:
            lengths = np.sqrt(np.abs(sample.embedding.diagonal))
            found["scores"] = _Difference(float(np.abs(moved).max()), apart * lengths.max() + 1e-12)
        if sample.fit_intercept:
            free_play = self._reach(1) + self._reach(-1) + float(np.abs(moved).max())
            found["b"] = _Difference(abs(first.b - second.b), free_play + 4 * EPS * abs(first.b))
        terms = self._terms(first.functional_margins)
        row = int(terms.argmax())
        found["support sets"] = _Difference(max(float(terms[row]), 0.0), self.gap, f" at row {row}")
        return found

    def sharp_rows(self) -> Vector:
        return np.isin(np.arange(len(self.alpha)), self.second.support) & (self.alpha * _SHARP > self.gap)

    def _terms(self, margins: Vector) -> Vector:
        """Each row's share of the gap: zero where its margin and its α fit together."""
        deficit = 1 - margins
        if self.svm.is_hard:
            return np.where(deficit > self.tol, np.inf, -self.alpha * deficit)
        return self.loss.value(np.maximum(deficit, 0)) + self.loss.conjugate(self.alpha) - self.alpha * deficit

    def _reach(self, direction: int) -> float:
        """How far the second's b could move one way, before some row alone used up the gap."""
        for shift in 4.0 ** np.arange(-25, 25):
            margins = self.second.functional_margins + direction * shift * self.svm.sample.signs
            if self._terms(margins).max() > self.gap:
                return float(shift)
        return math.inf


def _doubt(solution: Solution) -> float:
    """The gap, and what feasibility within tolerance can take off the objective."""
    return solution.report.gap + 2 * _shortfall(solution)


def _shortfall(solution: Solution) -> float:
    return sum(c.residual for name, c in solution.report.conditions.items() if name.endswith("feasibility"))


def _what_differs(a: SVM, b: SVM) -> str | None:
    s, t, own, theirs = a.sample, b.sample, a.restrictions, b.restrictions
    same = {
        "C": a.C == b.C,
        "p": a.p == b.p,
        "kernel": s.kernel == t.kernel or all(type(k.kernel).__name__ == "function" for k in (s, t)),
        "fit_intercept": s.fit_intercept == t.fit_intercept,
        "X": s.X.shape == t.X.shape and (s.is_streamed or t.is_streamed or _equal(s.X, t.X)),
        "y": np.array_equal(s.signs, t.signs),
        "sample_weight": np.array_equal(s.weights, t.weights),
        "constraints": own.A.shape == theirs.A.shape and _equal(own.A, theirs.A) and _equal(own.h, theirs.h),
    }
    return next((name for name, is_same in same.items() if not is_same), None)


def _equal(A: Matrix, B: Matrix) -> bool:
    if sparse.issparse(A) or sparse.issparse(B):
        return (sparse.csr_array(A) != sparse.csr_array(B)).nnz == 0
    return A is B or np.array_equal(A, B)
