"""A checked answer."""

import math
import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from svm_cvx.base.arrays import Indices, Vector, read_only
from svm_cvx.base.errors import NotCertifiedError, UnsupportedError
from svm_cvx.base.roundoff import EPS
from svm_cvx.base.run import Step
from svm_cvx.base.tables import Table, Tabular
from svm_cvx.base.threads import serial_blas
from svm_cvx.data.terms import by_row
from svm_cvx.kkt.checker import Verdict, examine
from svm_cvx.kkt.measure import largest_norm
from svm_cvx.kkt.offset import offset_interval
from svm_cvx.kkt.report import KKTReport
from svm_cvx.prediction.predictors import Classifier, Detector, Predictor
from svm_cvx.solving.outcome import Outcome, Provenance, Status
from svm_cvx.standard.form import StandardForm

if TYPE_CHECKING:
    from svm_cvx.formulations.base import Formulation
    from svm_cvx.formulations.sensitivity import Sensitivity

_COLUMNS = ("label", "score", "alpha", "beta", "xi", "kind")
_FARTHEST_ON_MARGIN = 1e-3  # units, however large the gap is


@dataclass(frozen=True, eq=False, repr=False)
class Solution(Tabular):
    """Primal and dual values in the user's row order and units, with the checker's report on them."""

    formulation: "Formulation"
    _outcome: Outcome

    _predictor_type: ClassVar[type[Predictor]] = Classifier
    _kinds: ClassVar[tuple[str, ...]] = ("beyond the margin", "on the margin", "inside the margin", "misclassified")

    @property
    def _form(self) -> StandardForm:
        return self.formulation.standard_form

    @property
    def _verdict(self) -> Verdict:
        return self._outcome.verdict

    @property
    def _provenance(self) -> Provenance:
        return self._outcome.provenance

    @property
    def status(self) -> Status:
        return self._outcome.status

    @property
    def steps(self) -> tuple[Step, ...]:
        """What ran, in order."""
        return self._outcome.steps

    @property
    def iterations(self) -> int | None:
        """How many the back end made, in its own unit. None if it does not tell."""
        return self._outcome.iterations.get(self.backend)

    @property
    def backend(self) -> str:
        """The back end that was run. If `finished_by` is set, these numbers are not its own."""
        return self._provenance.backend

    @property
    def finished_by(self) -> str | None:
        """The method that took over from the back end, usually "newton". None if the back end did it all."""
        return self._provenance.finished_by

    @cached_property
    def backend_gap(self) -> float:
        """The gap that the back end reached by itself, before any polish; inf if it gave no point."""
        if self.finished_by is None and self.status != Status.SOLVER_FAILED:
            return self.report.gap
        if isinstance(handover := self._provenance.handover, float):
            return handover
        with serial_blas():
            return examine(self._form, handover, self.report.tol).report.gap

    @property
    def report(self) -> KKTReport:
        return self._verdict.report

    @property
    def w(self) -> Vector | None:
        """None with a kernel."""
        w = self._verdict.answer.w
        return None if w is None else read_only(w)

    @property
    def b(self) -> float:
        return self._verdict.answer.b

    @cached_property
    def b_interval(self) -> tuple[float, float]:
        """The offsets that are optimal for this w. Both ends are b where it is unique."""
        return self._offset_interval()

    def _offset_interval(self) -> tuple[float, float]:
        return offset_interval(self._form, self._verdict)

    @property
    def alpha(self) -> Vector:
        return read_only(self._verdict.answer.alpha)

    @cached_property
    def beta(self) -> Vector:
        """The multipliers of ξ ≥ 0, which are zero for p > 1 and for the hard margin."""
        return read_only(self._form.loss_of().beta(self.alpha))

    @cached_property
    def xi(self) -> Vector:
        return read_only(self._form.notation.factor * self._form.loss.least_slack(self._deficits))

    @property
    def _deficits(self) -> Vector:
        return self._form.deficits(self._verdict.margins, self._verdict.answer.epsilon)

    @property
    def functional_margins(self) -> Vector:
        """yᵢf(xᵢ) for each training row."""
        self._require_hyperplane("functional_margins")
        return read_only(self._verdict.margins)

    @property
    def multipliers(self) -> tuple[Vector, ...]:
        """One array for each constraint of `subject_to`, in that constraint's shape."""
        return self._form.constraints.unflatten(self._form.notation.factor * self._verdict.answer.mu)

    @property
    def objective(self) -> float:
        return self.report.primal_objective

    @cached_property
    def margin(self) -> float:
        """1/‖w‖. Where round-off leaves ‖w‖ in doubt, the least that this can be."""
        self._require_hyperplane("margin")
        return self._over_norm(1.0)

    def _over_norm(self, score: float) -> float:
        norm = norm_of(self)
        return math.inf if norm == 0 else score / norm

    def _require_hyperplane(self, what: str) -> None:
        if self._predictor_type not in (Classifier, Detector):
            raise UnsupportedError(f"{self.formulation.title} separates no classes, so it has no {what}. See xi.")

    @cached_property
    def support(self) -> Indices:
        """The sorted rows with α ≠ 0.

        An unpolished α has no exact zeros. There a row counts if its α, beside the largest, outweighs its
        distance beyond the margin: at the optimum one of the two is zero.
        """
        if self._provenance.has_exact_zeros:
            return read_only(np.flatnonzero(self.alpha))
        return read_only(supporting_rows(self))

    @property
    def classes(self) -> Vector:
        """The labels that stand for −1 and +1. None in regression."""
        return self.formulation.classes

    def decision_function(self, X: Any) -> Vector:
        """f(x) for each row. With a precomputed kernel, X holds the kernel values against the training rows."""
        return self._predictor.decision_function(X)

    def predict(self, X: Any) -> Vector:
        return self._predictor.predict(X)

    def to_pandas(self) -> Any:
        """A row for each training row: its `label`, `score`, `alpha`, `beta`, `xi` and `kind`.

        A classifier's kinds are beyond, on or inside the margin, or misclassified. A row is on the margin if it is
        within √gap of it, which is as well as a certificate knows the scores.
        """
        return row_table(placed_rows(self), {"alpha": self.alpha, "beta": self.beta, "xi": self.xi})

    def _placed(self, gap: float) -> dict[str, Any]:
        """Each row's label, score and kind."""
        import pandas as pd

        answer, y, scores = self._verdict.answer, self.formulation.y, self._scores
        near = np.fmin(math.sqrt(max(gap, EPS)), _FARTHEST_ON_MARGIN) * self._form.unit(answer.b, answer.epsilon)
        deficits = self._deficits.reshape(len(y), -1).max(axis=1)
        kinds, labels = (deficits >= -near).astype(np.int8) + (deficits > near), {"label": y}
        if is_classifier(self):
            kinds[(scores > 0) != (y > 0)] = self._kinds.index("misclassified")
            labels = {"label": self.classes[(y > 0).astype(np.intp)]}
        elif self.classes is not None:  # there is one class
            labels = {}
        kinds[np.isnan(scores)] = -1  # no kind
        return labels | {"score": scores, "kind": pd.Categorical.from_codes(kinds, self._kinds)}

    @property
    def _scores(self) -> Vector:
        """f(xᵢ), as the checker found it."""
        return (self._verdict.margins * self._form.signs)[:: self._form.sample.multiplicity] + 0.0

    def sensitivity(self) -> "Sensitivity":
        """The optimal value's derivatives in `C`, `sample_weight` and `X`, and where they are `one_sided`."""
        return self.formulation.sensitivity(self)

    def unpack(self) -> None:
        """Write the answer into the CVXPY problem's variables and multipliers, as `problem.solve()` would.

        The problem's status becomes "optimal" if this solution is certified, and otherwise "user_limit".
        """
        self.formulation.unpack(self)

    @property
    def _scorer(self) -> "Solution":
        return self

    @cached_property
    def _predictor(self) -> Predictor:
        return self._new_predictor()

    def _new_predictor(self) -> Predictor:
        sample, weights, centres = self.formulation.sample, self.w, None
        if weights is None:
            weights = by_row(self._verdict.answer.alpha * sample.terms.signs, sample.multiplicity)
            weights = weights * (not only_proves_zero(self))
            if sample.kernel != "precomputed":
                used = np.flatnonzero(weights)
                weights, centres = weights[used], sample.X[used]
        predictor = self._predictor_type(self.classes, sample.kernel, weights, self.b, centres, sample.feature_names)
        if self._predictor_type is not Classifier:
            return predictor
        unit = self._form.unit(self.b, self._verdict.answer.epsilon)
        return predictor.with_resolution(np.fmin(unit, np.abs(self._verdict.margins).max() or unit))

    def _table(self) -> Table:
        rows = [
            ("status", str(self.status)),
            ("back end", credit(self.backend, self.finished_by)),
            *([(f"gap of {self.backend} alone", f"{self.backend_gap:.1e}")] if self.finished_by else []),
            ("objective", f"{self.objective:.12g}"),
            ("relative gap", f"{self.report.gap:.1e}"),
            *self._facts(),
            ("support vectors", f"{len(self.support):,} of {len(self.alpha):,} rows"),
        ]
        if self.w is not None and self.formulation.l1:
            rows.append(("weights other than 0", f"{np.count_nonzero(self.w):,} of {len(self.w):,}"))
        if self.classes is not None and is_classifier(self):
            rows.append(("classes", f"{self.classes[0]} (−1), {self.classes[1]} (+1)"))
        rows.append(("seconds", f"{sum(step.seconds for step in self.steps):.3f}"))
        return Table(f"Solution of the {self.formulation.name}", (), rows, self.formulation.sample.notes)

    def _facts(self) -> list[tuple[str, str]]:
        """The table's rows that differ between formulations."""
        return [("margin", f"{self.margin:.6g}"), *self._offset_facts()]

    def _offset_facts(self) -> list[tuple[str, str]]:
        low, high = self.b_interval
        return [("b", f"{self.b:.6g}" + (f" (any in [{low:.6g}, {high:.6g}])" if low < high else ""))]


def row_table(placed: dict[str, Any], numbers: dict[str, Vector]) -> Any:
    import pandas as pd

    columns = placed | numbers
    return pd.DataFrame(columns, columns=[name for name in _COLUMNS if name in columns]).rename_axis("row")


def placed_rows(solution: Solution) -> dict[str, Any]:
    """The label, score and kind of each row."""
    return scorer_of(solution)._placed(solution.report.gap)  # noqa: SLF001


def outcome_of(solution: Solution) -> Outcome:
    """The checker's measurements and who did what, for the analyses. They are no part of the public `Solution`."""
    return solution._outcome  # noqa: SLF001


def supporting_terms(solution: Solution) -> Indices:
    """Of the standard form, by the rule of `Solution.support`."""
    form, outcome = solution.formulation.standard_form, outcome_of(solution)
    answer = outcome.verdict.answer
    if outcome.provenance.has_exact_zeros:
        return np.flatnonzero(answer.alpha)
    deficits = form.deficits(outcome.verdict.margins, answer.epsilon)
    beyond = np.maximum(-deficits, 0) / form.unit(answer.b, answer.epsilon)
    return np.flatnonzero((answer.alpha > answer.alpha.max() * beyond) & (form.weights > 0))


def only_proves_zero(solution: Solution) -> bool:
    """Whether a kernel solution has w = 0. Its α then cancels, and to predict with it would give only round-off."""
    form = solution.formulation.standard_form
    return outcome_of(solution).verdict.vanishes and not (form.sample.is_linear or form.target_size > 0)


def supporting_rows(solution: Solution) -> Indices:
    return np.unique(supporting_terms(solution) // solution.formulation.standard_form.sample.multiplicity)


def deliver(solution: Solution, strict: bool, where: str = "", rows: Indices | None = None) -> Solution:
    """Hand a solution to the user, or raise if it is not certified and must be.

    For the warnings, `where` names its problem among several, and `rows` has the user's numbers for its rows.
    """
    if solution.status != Status.OPTIMAL and strict:
        raise NotCertifiedError(
            f"{credit(solution.backend, solution.finished_by)}: the status is '{solution.status}', "
            f"with a gap of {solution.report.gap:.2g}. "
            f"The best point is in .solution; strict=False returns it instead.\n{solution.report}",
            solution,
        )
    is_constant = solution.status == Status.OPTIMAL and outcome_of(solution).verdict.is_constant
    if is_constant and (cause := solution.formulation.why_constant(solution)):
        warnings.warn(f"The optimum has w = 0{where}, so every row gets the same score. {cause}", stacklevel=3)
    if solution.status == Status.OPTIMAL and (warning := solution.formulation.why_misleading(solution, rows)):
        warnings.warn(warning, stacklevel=3)
    return solution


def credit(backend: str, finished_by: str | None) -> str:
    """Who reached an answer, for a table."""
    return backend if finished_by is None else f"{backend}, finished by {finished_by}"


def scorer_of(solution: Solution) -> Solution:
    """What knows its rows and scores them: itself, or for a variant, its point in the formulation that it is like."""
    return solution._scorer  # noqa: SLF001


def predictor_of(solution: Solution) -> Predictor:
    """The part of a solution that predicts."""
    return solution._predictor  # noqa: SLF001


def is_classifier(solution: Solution) -> bool:
    return scorer_of(solution)._predictor_type is Classifier  # noqa: SLF001


def require_classifier(solution: Solution, what: str) -> None:
    if not is_classifier(solution):
        raise UnsupportedError(
            f"{what} is about classification, and this is a solution of {solution.formulation.title}."
        )


def norm_of(solution: Solution) -> float:
    """‖w‖. Where round-off leaves it in doubt, the most that it can be."""
    verdict = outcome_of(solution).verdict
    if verdict.vanishes:
        return 0.0
    with serial_blas(), np.errstate(all="ignore"):
        return largest_norm(solution.formulation.standard_form, verdict.answer, verdict.seen)
