"""The outcome of a solve: its best point, the methods that reached that point, and its status."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any

import numpy as np

from svm_cvx.base.arrays import Indices
from svm_cvx.base.errors import NotCertifiedError
from svm_cvx.base.roundoff import EPS
from svm_cvx.base.run import Call, Step
from svm_cvx.base.threads import serial_blas
from svm_cvx.base.warning import warn
from svm_cvx.kkt.checker import Verdict, check
from svm_cvx.kkt.conic_checker import ConicVerdict
from svm_cvx.kkt.report import KKTReport
from svm_cvx.kkt.residuals import square
from svm_cvx.reduction.protocol import Reduction, Values
from svm_cvx.reduction.values import UserValues
from svm_cvx.standard.declaration import Side
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Answer

# Rounding error is blamed for a failure only if it exceeds this fraction of tol.
_FRACTION_OF_TOL = 1 / 4
# Rounding error is also blamed only if the gap is at most this many times that error. A larger gap has another cause.
_NEAR_ROUNDOFF = 10
# No certificate is possible if the relative rounding error of ‖w‖² exceeds this many times tol.
_BEYOND_PROOF = 20


class Status(StrEnum):
    """How a solve or a check ended. Each member is also a string, and equals its value.

    Only the checker can give the status "optimal", whatever a solver reports about itself.

    Attributes
    ----------
    OPTIMAL : "optimal"
        The point is certified: the checker has proved that its relative duality gap is at most `tol`.
    NOT_CERTIFIED : "not_certified"
        The back end stopped before reaching `tol`, or the given numbers do not pass the check.
    TIME_LIMIT : "time_limit"
        The time limit was reached before a certificate.
    PRECISION_LIMIT : "precision_limit"
        Rounding error in float64 is too large to prove `tol` for this problem.
    SOLVER_FAILED : "solver_failed"
        The back end returned no point.

    Examples
    --------
    >>> import svm_cvx as sc
    >>> solution = sc.soft_margin_primal([[0.0], [2.0]], [-1, 1], C=1).solve()
    >>> solution.status is sc.Status.OPTIMAL
    True
    >>> solution.status == "optimal"
    True
    """

    OPTIMAL = "optimal"
    NOT_CERTIFIED = "not_certified"
    TIME_LIMIT = "time_limit"
    PRECISION_LIMIT = "precision_limit"
    SOLVER_FAILED = "solver_failed"


@dataclass(frozen=True, eq=False)
class Provenance:
    """Which methods produced a point."""

    backend: str  # the back end that was run
    # The method that reached the numbers unaided. It is None if that is unknown, or if the method had a warm start.
    method: str | None
    side: Side | None = None  # "primal" or "dual"; None for the package's own methods, which work on both at once
    finished_by: str | None = None  # the method that took over from the back end, if any
    # The gap of the back end's own point when `finished_by` took over. Where a check is costly, this is the point
    # itself, to be checked on request.
    handover: float | Answer = math.inf

    @property
    def has_exact_zeros(self) -> bool:
        """Whether a native method produced α, so that its zeros are exact and not merely small."""
        return self.side is None


@dataclass(frozen=True, eq=False)
class Result:
    """A problem, a checked point of it, and how that point was reached."""

    reduction: Reduction  # with its parameters fixed
    status: Status
    checked: Verdict | ConicVerdict  # as the checker of its route gave it
    explained: KKTReport  # the verdict's report; after a failure it also names the rows at fault, and gives advice
    provenance: Provenance
    steps: tuple[Step, ...] = ()
    iterations: Mapping[str, int] = field(default_factory=dict)  # the count for each method
    calls: tuple[Call, ...] = ()

    @property
    def is_conic(self) -> bool:
        return isinstance(self.checked, ConicVerdict)

    @property
    def verdict(self) -> Verdict:
        """The verdict on the standard form, which a result of the conic route does not have."""
        assert isinstance(self.checked, Verdict)
        return self.checked

    @property
    def can_start_next(self) -> bool:
        """Whether this is a useful start for a neighbouring problem. w = 0 says nothing about that problem."""
        return not (self.is_conic or self.verdict.is_constant)

    @cached_property
    def values(self) -> Values:
        """The point, converted to the user's row order and units."""
        return self.reduction.user_values(self.checked, self.provenance.has_exact_zeros)

    @property
    def standard_values(self) -> UserValues:
        """The same as `values` for a textbook problem. For a user's own model, the values of its standard form."""
        return self.values.standard

    @cached_property
    def report(self) -> KKTReport:
        """The report in the user's units."""
        return self.values.in_user_units(self.explained)

    @property
    def credit(self) -> str:
        return credit(self.provenance.backend, self.provenance.finished_by)

    @cached_property
    def backend_gap(self) -> float:
        """The gap that the back end reached by itself."""
        if self.provenance.finished_by is None and self.status != Status.SOLVER_FAILED:
            return self.checked.report.gap
        handover = self.provenance.handover
        if isinstance(handover, float):
            return handover
        self.reduction.sample.require_unchanged()
        with serial_blas():
            return check(self.reduction.standard_form, handover, self.verdict.report.tol).report.gap

    def keep_support_vectors(self) -> None:
        """If the rows are the user's own array, copy those that prediction needs, before the user can change them."""
        if not self.is_conic and self.reduction.sample.borrowed and self.verdict.answer.w is None:
            _ = self.standard_values.predictor

    def warn_if_misleading(self, where: str = "", rows: Indices | None = None) -> None:
        """Issue the reduction's warnings about a certified point.

        `where` names the problem among several, and `rows` holds the user's numbers for the problem's rows.
        """
        if self.status == Status.OPTIMAL:
            for message in self.reduction.warnings(self.values, where, rows):
                warn(message)

    def require_certified(self, solution: Any = None) -> None:
        """Raise `NotCertifiedError` unless the status is optimal. The error carries `solution`, if that is given."""
        if self.status == Status.OPTIMAL:
            return
        message = f"{self.credit}: the status is '{self.status}', with a gap of {self.report.gap:.2g}."
        if solution is not None:
            message += " The best point is in .solution; strict=False returns it instead."
        raise NotCertifiedError(f"{message}\n{self.report}", solution)


def credit(backend: str, finished_by: str | None) -> str:
    """Return the words that name the methods behind an answer, for tables and messages."""
    return backend if finished_by is None else f"{backend}, finished by {finished_by}"


def has_cancelled(form: StandardForm, verdict: Verdict) -> bool:
    """Return whether w = Σαᵢyᵢφ(xᵢ) has cancelled so far that rounding error rules out a certificate.

    This applies only to a kernel problem whose targets are all 0, such as ν-SVC with too small a ν.
    """
    if form.sample.is_linear or form.target_size:
        return False
    measured = verdict.measured
    return _BEYOND_PROOF * verdict.report.tol * measured.v_squared < EPS * square(measured.sum_of_norms)


def status_of(verdict: Verdict) -> Status:
    """Return the status that follows from a verdict alone: optimal, limited by precision, or not certified."""
    report = verdict.report
    if report.ok:
        return Status.OPTIMAL
    answer = verdict.answer
    # Rounding b to a float moves every score, which can add this much to the relative gap.
    last_bit_of_b = EPS * abs(answer.b) * np.abs(answer.alpha).sum() / (verdict.scale or math.inf)
    floor = verdict.float64_roundoff + (last_bit_of_b if answer.is_finite else 0)
    if _FRACTION_OF_TOL * report.tol < floor < math.inf and min(report.gap, 1) <= _NEAR_ROUNDOFF * floor:
        return Status.PRECISION_LIMIT
    return Status.NOT_CERTIFIED
