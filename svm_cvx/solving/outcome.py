"""How a solve ends: its best point, who reached it, and its status."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Self

import numpy as np

from svm_cvx.backends.protocol import Side
from svm_cvx.base.roundoff import EPS
from svm_cvx.base.run import Call, Run, Step
from svm_cvx.kkt.checker import Verdict
from svm_cvx.kkt.residuals import square
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Answer

_MUCH_OF_TOL = 1 / 4  # round-off is to blame only if it takes this share
_AT_FLOOR = 10  # and the gap is within this many times the round-off, so the point is as good as can be shown
_BEYOND_PROOF = 20  # times tol: where the last bits of α move ‖w‖² by this share of it, no certificate can follow


class Status(StrEnum):
    """How a solve ended. Only the checker gives "optimal"."""

    OPTIMAL = "optimal"
    NOT_CERTIFIED = "not_certified"  # the back end stopped, or the numbers fall, short of tol
    TIME_LIMIT = "time_limit"
    PRECISION_LIMIT = "precision_limit"  # float64 cannot prove tol for this problem
    SOLVER_FAILED = "solver_failed"  # the back end gave no point


NEARLY_ZERO = "The optimal w is all but 0: ν is too small for rows that overlap this much. Raise it."
OUT_OF_ITERATIONS = "The iterations ran out. Raise max_iter."
ADVICE = {
    Status.TIME_LIMIT: "Time ran out. Raise time_limit, or go on from this point with warm_start.",
    Status.PRECISION_LIMIT: "float64 cannot prove tol here. Rescale or centre the features, lower C, or raise tol.",
    Status.NOT_CERTIFIED: "The back end stopped short. Try another, raw=False, or rescaled features.",
    Status.SOLVER_FAILED: "The point shown is w = 0. Try backend='auto', raw=False, or rescaled features.",
}


@dataclass(frozen=True, eq=False)
class Provenance:
    """Who did what."""

    backend: str
    method: str | None  # what reached the numbers by itself; None if that is unknown, or it had another's start
    side: Side | None = None  # the one that it solved; None for our methods, which work on both at once
    finished_by: str | None = None
    # What the back end handed over to be finished: its gap, or the answer where a check of it is costly.
    handover: float | Answer = math.inf

    @property
    def has_exact_zeros(self) -> bool:
        return self.side is None


@dataclass(frozen=True, eq=False)
class Outcome:
    status: Status
    verdict: Verdict
    provenance: Provenance
    steps: tuple[Step, ...] = ()
    iterations: Mapping[str, int] = field(default_factory=dict)  # by method
    calls: tuple[Call, ...] = ()

    @classmethod
    def of(cls, run: Run, status: Status, verdict: Verdict, provenance: Provenance) -> Self:
        return cls(status, verdict, provenance, tuple(run.steps), run.iterations, tuple(run.calls))


def has_cancelled(form: StandardForm, verdict: Verdict) -> bool:
    """With a kernel and no targets, whether α shows that the optimal w is too small a part of its terms to certify."""
    seen = verdict.seen
    return not (
        form.sample.is_linear or form.target_size
    ) and _BEYOND_PROOF * verdict.report.tol * seen.v_squared < EPS * square(seen.reach)


def status_of(verdict: Verdict) -> Status:
    report = verdict.report
    if report.ok:
        return Status.OPTIMAL
    answer = verdict.answer
    last_bit_of_b = EPS * abs(answer.b) * np.abs(answer.alpha).sum() / (verdict.scale or math.inf)
    floor = verdict.float64_roundoff + (last_bit_of_b if answer.is_finite else 0)
    if _MUCH_OF_TOL * report.tol < floor < math.inf and min(report.gap, 1) <= _AT_FLOOR * floor:
        return Status.PRECISION_LIMIT
    return Status.NOT_CERTIFIED
