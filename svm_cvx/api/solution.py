"""The public class `Solution`, which wraps a `Result` and shows only the documented names."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, final

from svm_cvx.analysis.sensitivity import Sensitivity, sensitivity_of
from svm_cvx.base.arrays import Indices, Vector, read_only
from svm_cvx.base.errors import InputError
from svm_cvx.base.run import Step
from svm_cvx.base.tables import Table, Tabular
from svm_cvx.kkt.report import KKTReport
from svm_cvx.reduction.protocol import Values
from svm_cvx.solving.result import Result, Status

if TYPE_CHECKING:
    from svm_cvx.api.formulation import Formulation

_COLUMNS = ("label", "score", "alpha", "beta", "xi", "kind")


@final
@dataclass(frozen=True, eq=False, repr=False)
class Solution(Tabular):
    """The primal and dual values of a problem, with the checker's report on them.

    You do not call this class. `Formulation.solve` and `Formulation.solution_from` return its instances. Whichever side
    was solved, a solution has the values of both, in your own row order and units. Its arrays are read-only. For your
    own CVXPY model, an attribute that has no meaning there raises `UnsupportedError`.

    Attributes
    ----------
    formulation : Formulation
        The problem that was solved, with any CVXPY parameters fixed at the values that they had.
    status, report
        Whether the answer is certified, and the duality gap and KKT conditions that show it.
    w, b, b_interval, xi
        The primal values: the weights, the intercept, the range of optimal intercepts, and the slacks.
    alpha, beta, multipliers
        The dual values: those of the margin constraints, of ξ ≥ 0, and of your own constraints.
    objective, margin, functional_margins, support, classes
        The primal objective, the geometric margin, each yᵢf(xᵢ), the support vectors' rows, and the two labels.
    rho, epsilon, radius
        Values that only some problems have. The others raise `AttributeError`.
    backend, finished_by, backend_gap, iterations, steps
        How the answer was reached.

    Examples
    --------
    >>> import svm_cvx as sc
    >>> solution = sc.hard_margin_primal([[0], [2], [3]], ["no", "yes", "yes"]).solve()
    >>> print(solution.status, solution.report.gap <= 1e-8)
    optimal True
    >>> solution.w.round(6).tolist(), round(solution.b, 6), solution.alpha.round(6).tolist()
    ([1.0], -1.0, [0.5, 0.5, 0.0])
    """

    formulation: "Formulation"
    _result: Result

    def __post_init__(self) -> None:
        self._result.keep_support_vectors()

    @property
    def _values(self) -> Values:
        return self._result.values

    # How the answer was reached.

    @property
    def status(self) -> Status:
        """How the solve ended. It is "optimal" only if the checker has certified the answer."""
        return self._result.status

    @property
    def report(self) -> KKTReport:
        """The checker's report: the duality gap, and the residual of each KKT condition."""
        return self._result.report

    @property
    def backend(self) -> str:
        """The name of the back end that was run. If `finished_by` is set, another method produced the final numbers."""
        return self._result.provenance.backend

    @property
    def finished_by(self) -> str | None:
        """The method that took over from the back end, usually "newton". None if the back end did all the work."""
        return self._result.provenance.finished_by

    @property
    def backend_gap(self) -> float:
        """The relative gap that the back end reached by itself, before any polish; inf if it gave no point."""
        return self._result.backend_gap

    @property
    def iterations(self) -> int | None:
        """The back end's iterations, in its own unit and summed over its calls. None if it reports no count."""
        return self._result.iterations.get(self.backend)

    @property
    def steps(self) -> tuple[Step, ...]:
        """The stages of the solve, in order. Each has a `name`, its `seconds`, and the `gap` after it or None."""
        return self._result.steps

    # The numbers.

    @property
    def w(self) -> Vector | None:
        """The weights, or for `svdd` the ball's centre. None with a kernel."""
        w = self._values.w
        return None if w is None else read_only(w)

    @property
    def b(self) -> float:
        """The intercept, or for `svdd` the squared radius."""
        return self._values.b

    @cached_property
    def b_interval(self) -> tuple[float, float]:
        """The least and the greatest b that are optimal for this w. Both equal `b` if that is unique."""
        return self._values.b_interval

    @property
    def alpha(self) -> Vector:
        """The dual variable of each row's margin constraint. In regression it is α⁺ − α⁻."""
        return read_only(self._values.alpha)

    @property
    def beta(self) -> Vector:
        """The multipliers of ξ ≥ 0, which are zero for p > 1 and for the hard margin."""
        return read_only(self._values.beta)

    @property
    def xi(self) -> Vector:
        """Each row's slack: how far it falls short of its margin, or in regression lies outside the tube."""
        return read_only(self._values.xi)

    @property
    def multipliers(self) -> tuple[Vector, ...]:
        """The multipliers of your own constraints: one array for each constraint, in that constraint's shape."""
        return tuple(map(read_only, self._values.multipliers))

    @property
    def objective(self) -> float:
        """The primal objective's value, even if the dual was solved. For your own model, your objective's value."""
        return self._values.objective

    @property
    def margin(self) -> float:
        """The geometric margin, 1/‖w‖. For `nu_svc` it is ρ/‖w‖, and for `one_class` |b|/‖w‖.

        The value allows for rounding errors, so it is never too large.
        """
        return self._values.margin

    @property
    def functional_margins(self) -> Vector:
        """yᵢf(xᵢ) for each training row."""
        return read_only(self._values.functional_margins)

    @property
    def support(self) -> Indices:
        """The sorted indices of the support vectors: the rows with α ≠ 0.

        An α that was not polished has no exact zeros. A row then counts if its α, as a fraction of the largest, exceeds
        its distance beyond the margin. At the optimum one of those two numbers is zero.
        """
        return read_only(self._values.support)

    @property
    def classes(self) -> Vector:
        """The labels that stand for −1 and +1. None in regression."""
        return self._values.classes

    @property
    def rho(self) -> float:
        """For `nu_svc`, the value ρ that yf(x) must reach for a row to have no slack."""
        return self._quantity("rho")

    @property
    def epsilon(self) -> float:
        """For a regression, the half-width of the tube within which errors cost nothing."""
        return self._quantity("epsilon")

    @property
    def radius(self) -> float:
        """For `svdd`, the radius of the ball."""
        return self._quantity("radius")

    def _quantity(self, name: str) -> float:
        value = self._values.quantity(name)
        if value is None:
            raise AttributeError(f"A solution of the {self.formulation.name} has no {name}.")
        return value

    # Using the solution.

    def decision_function(self, X: Any) -> Vector:
        """Return the score f(x) of each new row.

        Parameters
        ----------
        X : array-like of shape (n_new_rows, n_features)
            The new rows. If they and the training rows are both tables, the columns are matched by name. With a
            precomputed kernel, X holds each new row's kernel values against the training rows.

        Returns
        -------
        ndarray of shape (n_new_rows,)
            The scores. A classifier's are positive for the label `classes[1]`. Your own model may have a column of
            scores for each class.

        Examples
        --------
        >>> import svm_cvx as sc
        >>> solution = sc.hard_margin_primal([[0], [2], [3]], ["no", "yes", "yes"]).solve()
        >>> solution.decision_function([[0], [4]]).round(6).tolist()
        [-1.0, 3.0]
        """
        return self._values.predictor.decision_function(X)

    def predict(self, X: Any) -> Vector:
        """Return the prediction for each new row.

        Parameters
        ----------
        X : array-like of shape (n_new_rows, n_features)
            The new rows. If they and the training rows are both tables, the columns are matched by name. With a
            precomputed kernel, X holds each new row's kernel values against the training rows.

        Returns
        -------
        ndarray of shape (n_new_rows,)
            A classifier gives labels, and a regression gives f(x). `one_class` and `svdd` give +1 for a row inside
            the boundary, and −1 for an outlier.

        Examples
        --------
        >>> import svm_cvx as sc
        >>> solution = sc.hard_margin_primal([[0], [2], [3]], ["no", "yes", "yes"]).solve()
        >>> solution.predict([[0], [4]]).tolist()
        ['no', 'yes']
        """
        return self._values.predictor.predict(X)

    def to_pandas(self) -> Any:
        """Return a table of the training rows, with each row's part in the solution.

        Returns
        -------
        pandas.DataFrame
            Its columns are `label`, `score`, `alpha`, `beta`, `xi` and `kind`, without those that the problem lacks.
            A classifier's `kind` is "beyond the margin", "on the margin", "inside the margin" or "misclassified". A row
            counts as on the margin if it is within √gap of it, since a certificate fixes the scores no more precisely.

        Examples
        --------
        >>> import svm_cvx as sc
        >>> solution = sc.hard_margin_primal([[0], [2], [3]], ["no", "yes", "yes"]).solve()
        >>> solution.to_pandas()["kind"].tolist()
        ['on the margin', 'on the margin', 'beyond the margin']
        """
        import pandas as pd

        columns = self._values.columns(self.report.gap)
        return pd.DataFrame(columns, columns=[name for name in _COLUMNS if name in columns]).rename_axis("row")

    def sensitivity(self) -> Sensitivity:
        """Return the derivatives of the optimal value with respect to C, the rows' weights and the rows themselves.

        They are the derivatives at the optimum, so a solution that is not exact is polished first.

        Returns
        -------
        Sensitivity
            It has the derivatives as `C`, `sample_weight` and `X`, each None if the problem has no such derivative.
            `one_sided` flags those where the optimal value has a kink.

        Raises
        ------
        UnsupportedError
            For your own CVXPY model, and for C = 0.

        Examples
        --------
        >>> import svm_cvx as sc
        >>> solution = sc.soft_margin_primal([[0], [2]], [-1, 1], C=0.25).solve()
        >>> round(solution.sensitivity().C, 6)  # the sum of the slacks
        1.0
        """
        return sensitivity_of(self._result)

    def unpack(self) -> None:
        """Write the answer into the variables and multipliers of `formulation.problem`, as CVXPY's `solve` would.

        The problem's status becomes "optimal" if this solution is certified, and otherwise "user_limit".

        Examples
        --------
        >>> import svm_cvx as sc
        >>> solution = sc.hard_margin_primal([[0], [2], [3]], ["no", "yes", "yes"]).solve()
        >>> solution.unpack()
        >>> solution.formulation.variables["w"].value.round(6).tolist()
        [1.0]
        """
        self._result.reduction.write(self._values, self.status == Status.OPTIMAL)

    def _table(self) -> Table:
        rows = [("status", str(self.status)), ("back end", self._result.credit)]
        if self.finished_by:
            rows.append((f"gap of {self.backend} alone", f"{self.backend_gap:.1e}"))
        rows.append(("objective", f"{self.objective:.12g}"))
        rows.append(("relative gap", f"{self.report.gap:.1e}"))
        rows += self._values.summary()
        rows.append(("seconds", f"{sum(step.seconds for step in self.steps):.3f}"))
        return Table(f"Solution of the {self.formulation.name}", (), rows, self._values.notes)


def result_of(solution: Solution) -> Result:
    """Return the result that a solution wraps. This is a function so that the public class does not show it."""
    if not isinstance(solution, Solution):
        raise InputError(f"This takes a Solution, and not a {type(solution).__name__}. Give what solve() returns.")
    return solution._result  # noqa: SLF001
