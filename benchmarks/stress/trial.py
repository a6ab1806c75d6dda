"""One seed: solve its case with `auto` and with one named back end, and judge all that the package says."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

import svm_cvx as sc
from benchmarks.stress import analyses, refusals
from benchmarks.stress.cases import Case, case
from benchmarks.stress.exact import Exact, Fault, require
from benchmarks.stress.family_cases import FamilyCase
from benchmarks.stress.judge import TOL, judge_certificate, judge_spoiled, noted_ridge
from svm_cvx.verifier import Verification

NAMED = ("newton", "smo", "bcd", "osqp", "ecos", "clarabel", "scs")
_HANG = 60  # seconds: `auto` must be done by then
_PATIENCE = 5  # seconds for a named back end, which may be ill suited to the case
_REFIT_ROWS = 10  # leave-one-out is judged up to this size
_PERTURB_ROWS = 100  # and a perturbed solution up to this
_OUTCOMES = {"optimal": "certified", "precision_limit": "beyond float64", "time_limit": "out of time"}


@dataclass
class Finding:
    subject: str  # a back end, or what was derived from a solution
    outcome: str = "true"
    complaint: str = ""  # only a fault has one


def trial(seed: int, make: Callable[[int], Case] = case) -> list[Finding]:
    problem, rng = make(seed), np.random.default_rng([seed, 1])
    too_slow = ["ecos"] * ("imbalanced" in problem.traits)  # it has no time limit, and can take minutes there
    named = str(rng.choice([name for name in NAMED if name in sc.available_backends() and name not in too_slow]))
    return findings(problem, dict(zip(("auto", named), rng.permutation(["primal", "dual"]), strict=True)))


def findings(problem: Case, sides: dict[str, str]) -> list[Finding]:
    """`sides` names the back ends, and gives each the primal or the dual. The first finding is the first one's."""
    hearing = _Hearing(problem)
    with warnings.catch_warnings(action="ignore"):  # of w = 0
        for backend, side in sides.items():
            hearing.solve(backend, side)
        if hearing.certified:
            hearing.analyse()
    return hearing.findings


class _Hearing:
    def __init__(self, problem: Case) -> None:
        self.case, self.exact = problem, Exact(problem)
        self.findings: list[Finding] = []
        self.certified: list[tuple[sc.Solution, Verification]] = []  # only those whose certificates are true

    @contextmanager
    def _judging(self, subject: str) -> Iterator[Finding]:
        self.findings.append(finding := Finding(subject))
        try:
            yield finding
        except Fault as fault:
            finding.outcome, finding.complaint = "FAULT", str(fault)
        except Exception as error:  # whatever is no expected refusal is a fault, even an SVMError
            finding.outcome, finding.complaint = "FAULT", f"{type(error).__name__}: {error}"

    def solve(self, backend: str, side: str) -> None:
        is_kernel = "no kernel" not in self.case.traits
        with self._judging(backend) as finding:
            try:
                form = self.case.formulation()
                require(is_kernel, "a matrix that is no kernel was accepted")
                form = form.dual() if side == "dual" and not self.case.constraints else form
                seconds = _HANG if backend == "auto" else _PATIENCE
                solution = form.solve(backend, tol=TOL, strict=False, time_limit=seconds)
            except sc.InputError as error:
                finding.outcome = "no kernel"
                require(not is_kernel, f"valid input was refused: {error}")
            except sc.UnsupportedError:
                finding.outcome = "unsupported"
                refusals.judge_unsupported(self.case, backend)
            except sc.NotSeparableError as error:
                finding.outcome = "not separable"
                refusals.judge_witness(self.exact, error.witness)
            except sc.InfeasibleError:
                finding.outcome = "infeasible"
                refusals.judge_infeasible(self.exact)
            else:
                finding.outcome = _OUTCOMES.get(solution.status, "not certified")
                require((backend, solution.status) != ("auto", "time_limit"), f"it hangs for {_HANG} s")
                if solution.status == "optimal":
                    self.certified.append((solution, judge_certificate(self.exact, solution)))

    def analyse(self) -> None:
        for solution, verification in self.certified:
            with self._judging("objective"):
                analyses.judge_objective(solution, verification)
        first = self._cross_check()
        with self._judging("a spoiled point's interval"):
            judge_spoiled(*self.certified[0])
        if not isinstance(self.case, FamilyCase):
            self._analyse_classifier(first)

    def _analyse_classifier(self, first: sc.Solution) -> None:
        for solution, verification in self.certified:
            plane = self.exact.hyperplane(solution, verification, noted_ridge(solution))
            with self._judging("margin"):
                analyses.judge_margin(self.exact, solution, plane)
            with self._judging("b_interval"):
                analyses.judge_offsets(self.exact, solution, plane)
        if len(self.case.y) <= _PERTURB_ROWS:
            with self._judging("cross_check disagrees") as finding:
                if not analyses.judge_disagreement(first):
                    finding.outcome = "too close to call"
        if len(self.case.y) <= _REFIT_ROWS and not noted_ridge(first):  # a refit would have another δ
            self._leave_one_out(first.formulation)

    def _cross_check(self) -> sc.Solution:
        """Returns the solution that the others were held to."""
        first, *others = (solution for solution, _ in self.certified)
        for other in others:
            with self._judging("cross_check agrees"):
                analyses.judge_agreement(first, other)
        return first

    def _leave_one_out(self, form: sc.Formulation) -> None:
        with self._judging("leave_one_out") as finding:
            try:
                errors = sc.leave_one_out(form).errors
            except sc.NotCertifiedError:
                finding.outcome = "not certified"
                return
            for is_decided in analyses.judge_leave_one_out(self.exact, errors):
                self.findings.append(Finding("leave_one_out, by row", "true" if is_decided else "too close to call"))
