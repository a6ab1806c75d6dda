"""Whether solutions of one problem agree, as far as their gaps and non-uniqueness allow.

One solution's w and b with another's α have a gap of at most the two gaps together. That gap is a sum of
one term ≥ 0 for each row, so it limits every row, whichever of several optimal α or b a solver chose.
"""

import math
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from svm_cvx.analysis.sameness import what_differs
from svm_cvx.base.arrays import Vector
from svm_cvx.base.errors import InputError
from svm_cvx.base.roundoff import EPS, roundoff
from svm_cvx.base.tables import Table, Tabular
from svm_cvx.data.terms import by_row
from svm_cvx.kkt.feasibility import made_feasible
from svm_cvx.solution import Solution, credit, outcome_of, supporting_rows

_LAST_BITS = 16 * EPS  # relative: what two exact solutions may differ by
_B_BITS = 4 * EPS  # the same for b, which is rounded a few times on its way from the rows' origin
_SHIFTS = 4.0 ** np.arange(-25, 25)  # of a level, in units: from round-off to beyond any score
_SHARP = 0.01  # units: a support vector counts as compared if a margin this far off would have been caught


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
    """True if `ok`, and `reasons` says why not. `rows_compared` counts the support vectors that could be held to.

    Agreement is a second opinion only if the answers are `independent`.
    """

    solutions: tuple[Solution, ...]
    reasons: tuple[str, ...]
    rows_compared: int
    _findings: tuple[str, ...]

    @property
    def ok(self) -> bool:
        return not self.reasons

    def __bool__(self) -> bool:
        return self.ok

    @property
    def independent(self) -> bool:
        """Whether different methods reached these answers by themselves, with no computation counted twice."""
        return _dependence(self.solutions) is None

    def _table(self) -> Table:
        header = ("formulation", "back end", "status", "objective", "gap", "b", "support vectors")
        rows = [
            (s.formulation.name, credit(s.backend, s.finished_by), str(s.status), f"{s.objective:.12g}",
             f"{s.report.gap:.1e}", f"{s.b:.8g}", str(len(s.support)))
            for s in self.solutions
        ]  # fmt: skip
        if dependence := _dependence(self.solutions):
            outcome, origin = "they agree, but are not independent", f"Not independent: {dependence}"
        else:
            outcome, origin = "they agree", "The answers are independent: different methods reached them."
        title = f"Cross-check of {len(rows)} solutions: {outcome if self.ok else 'FAILED'}"
        return Table(title, header, rows, (*self._findings, *self.reasons, origin))


def _dependence(solutions: tuple[Solution, ...]) -> str | None:
    """Why these answers are not independent, if they are not. An answer belongs to the method that finished it."""
    computations: dict[tuple[str, str | None], int] = {}
    for k, solution in enumerate(solutions):
        provenance = outcome_of(solution).provenance
        if (method := provenance.method) is None:
            return f"solution {k} was given, or started from other numbers, so no method is known to have reached it."
        if (j := computations.setdefault((method, provenance.side), k)) != k:
            if solution.finished_by or solutions[j].finished_by:
                return f"{method} finished solutions {j} and {k}. With raw=True each solver answers by itself."
            return f"solutions {j} and {k} are one computation by {method}."
    methods = {method for method, _ in computations}
    return None if len(methods) > 1 else f"{methods.pop()} reached them all."


def cross_check(*solutions: Solution) -> CrossCheck:
    """Validate solutions of one problem, primal or dual, against each other.

    The result is true if they agree. Its `independent` tells whether that is a second opinion.
    """
    if len(solutions) < 2 or not all(isinstance(solution, Solution) for solution in solutions):
        raise InputError("cross_check takes two or more solutions, each as its own argument.")
    for other in solutions[1:]:
        if what := what_differs(solutions[0].formulation, other.formulation):
            raise InputError(f"The solutions belong to problems that differ in {what}. Solve one problem.")
    reasons = [
        f"solution {k} is not certified: its status is '{s.status}', with a gap of {s.report.gap:.1e}"
        for k, s in enumerate(solutions)
        if not s.report.ok
    ]
    worst: dict[str, tuple[_Difference, int, int]] = {}
    compared = np.zeros(solutions[0].formulation.standard_form.sample.X.shape[0], bool)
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
        self.form, self.support = first.formulation.standard_form, supporting_rows(second)
        self.first, self.second = verdicts = outcome_of(first).verdict, outcome_of(second).verdict
        self.loss = self.form.loss_of()
        feasible = made_feasible(second.formulation.standard_form, self.second.answer)
        self.alpha = feasible.coefficients * self.form.signs  # what its gap is of
        # An uncertified solution gets only the tolerance that it missed, or its own gap would excuse it.
        size = min(verdict.scale for verdict in verdicts)
        self.tol = first.report.tol + second.report.tol
        self.gap = size * sum(min(_doubt(s), s.report.tol) + _LAST_BITS for s in (first, second))
        self.stretch = sum(min(_shortfall(s), s.report.tol) for s in (first, second)) + _LAST_BITS
        if first.report.ok and second.report.ok:
            self.gap += _bought(first, second) + _bought(second, first)
            self.gap += sum(verdict.scale * verdict.report.gap for verdict in verdicts if verdict.vanishes)
        self.objective_error = sum(verdict.objective_error for verdict in verdicts)
        self.score_errors = self.first.seen.errors + self.second.seen.errors
        self.norm = math.sqrt(self.second.seen.w_squared + self.second.seen.w_error)
        self.unit = self.form.unit(self.second.answer.b, self.second.answer.epsilon)

    def differences(self) -> dict[str, _Difference]:
        first, second, form = self.first, self.second, self.form
        objectives = abs(first.report.primal_objective - second.report.primal_objective)
        found = {"objective": _Difference(objectives, form.notation.factor * (self.gap + self.objective_error))}
        if not form.penalty.is_strongly_convex:  # no gap limits w
            return found
        a, b = first.answer, second.answer
        apart = 2 * math.sqrt(self.gap / np.min(form.penalty.l2))  # l2·‖w − w*‖² ≤ 2·gap for each
        apart += self.stretch * self.norm
        moved = np.abs(form.signs * (first.margins - second.margins) - (a.b - b.b))
        if a.w is not None and b.w is not None:
            found["w"] = _Difference(float(np.linalg.norm(a.w - b.w)), apart)
        else:
            allowed = apart * np.sqrt(np.abs(form.sample.embedding.diagonal)) + self.score_errors
            term = int(np.where(moved > 0, moved / allowed, 0).argmax())
            found["scores"] = _Difference(float(moved[term]), float(allowed[term]), self._at(term))
        levels = [form.offsets.levels(each.b, each.epsilon) for each in (a, b)]
        for column, ours, theirs in zip(form.offsets.columns(form.signs).T, *levels, strict=True):
            free_play = self._reach(column, moved) + self._reach(-column, moved) + _B_BITS * (abs(a.b) + abs(a.epsilon))
            name = "offsets" if form.offsets.has_epsilon else "b"
            difference = _Difference(abs(ours - theirs), free_play)
            found[name] = max(difference, found.get(name, difference), key=lambda each: each.excess)
        shares = self._shares(form.deficits(first.margins, a.epsilon))
        term = int(shares.argmax())
        found["support sets"] = _Difference(max(float(shares[term]), 0.0), self.gap, self._at(term))
        return found

    def sharp_rows(self) -> Vector:
        is_sharp = by_row(self.alpha, self.form.sample.multiplicity) * _SHARP * self.unit > self.gap
        return np.isin(np.arange(len(is_sharp)), self.support) & is_sharp & self.form.penalty.is_strongly_convex

    def _at(self, term: int) -> str:
        return f" at row {term // self.form.sample.multiplicity}"

    def _shares(self, deficits: Vector) -> Vector:
        """Each term's share of the gap, as far as round-off lets it be shown: zero where its deficit and α fit."""
        ends = (deficits + k * self.score_errors for k in (-1, 0, 1))
        return np.min([self.loss.fenchel_young(self.alpha, end, self.tol) for end in ends], axis=0)

    def _reach(self, column: Vector, moved: Vector) -> float:
        """How far a level of the second could move along its column, before some term alone used up the gap."""
        deficits = self.form.deficits(self.second.margins, self.second.answer.epsilon)
        for shift in self.unit * _SHIFTS:
            if (stopping := (self._shares(deficits - shift * column) > self.gap) & (column != 0)).any():
                return float(shift + (moved + self.score_errors)[stopping].min())
        return math.inf


def _bought(breaking: Solution, pricing: Solution) -> float:
    """What one's breach of the constraints, within tolerance, saves at the other's multipliers."""
    constraints, w = pricing.formulation.standard_form.constraints, outcome_of(breaking).verdict.answer.w
    if w is None or len(constraints) == 0:
        return 0.0
    excess, mu = constraints.A @ w - constraints.h, outcome_of(pricing).verdict.answer.mu
    error = roundoff(len(w)) * (abs(constraints.A) @ np.abs(w) + np.abs(constraints.h))
    return float(np.maximum(mu * excess, 0).sum() + np.abs(mu) @ error)


def _doubt(solution: Solution) -> float:
    """The gap, and what feasibility within tolerance can take off the objective."""
    return solution.report.gap + 2 * _shortfall(solution)


def _shortfall(solution: Solution) -> float:
    return sum(c.residual for name, c in solution.report.conditions.items() if name.endswith("feasibility"))
