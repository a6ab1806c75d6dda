"""The public result of a check: `KKTReport`, and a `Condition` for each KKT condition."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from svm_cvx.base.errors import NotCertifiedError
from svm_cvx.base.tables import Table, Tabular

# The conditions in the order of a report, with the soft margin's formulas. `wording` adapts them to other problems.
REQUIREMENTS = {
    "stationarity": "w = Σαᵢyᵢxᵢ",
    "balance": "Σαᵢyᵢ = 0",
    "mass": "Σαᵢ = νS",
    "slack_stationarity": "αᵢ + βᵢ = p·Cᵢ·ξᵢ^(p−1)",
    "primal_feasibility": "yᵢf(xᵢ) ≥ 1 − ξᵢ, ξ ≥ 0",
    "dual_feasibility": "α ≥ 0, β ≥ 0",
    "margin_slackness": "αᵢ(yᵢf(xᵢ) − 1 + ξᵢ) = 0",
    "slack_slackness": "βᵢξᵢ = 0",
    "constraint_feasibility": "Aw ≤ h",
    "constraint_slackness": "μᵀ(h − Aw) = 0",
    "finite": "no NaN or inf",
}


@dataclass(frozen=True)
class Condition:
    """One condition of a `KKTReport`. In a truth test, it is true if it holds.

    Attributes
    ----------
    residual : float
        How far the condition is from holding, as a relative number. For a condition that is a term of the duality
        gap, it is that term divided by the gap's denominator, which is usually |P|. docs/certificate.md defines each.
    ok : bool
        Whether the condition holds. For most conditions, that means that `residual` is at most the report's `tol`.
    worst_rows : tuple of int
        Up to five rows with the largest residuals, worst first. They are rows of X, or for a condition on your own
        constraints, rows of Aw ≤ h. Rows whose residual is negligible are left out.
    requires : str
        The condition as a formula.
    evidence : str
        The numbers that show why the condition fails, such as those of the worst row. It is empty if there are none.

    Examples
    --------
    >>> import svm_cvx as sc
    >>> form = sc.soft_margin_primal([[-1], [0], [2], [3]], [0, 0, 1, 1])
    >>> report = sc.check_kkt(form, w=[1], b=-0.8, alpha=[0, 0.5, 0.5, 0])  # the optimal b is -1
    >>> condition = report.conditions["margin_slackness"]
    >>> condition.ok, round(condition.residual, 2), condition.worst_rows
    (False, 0.14, (2,))
    >>> condition.requires
    'αᵢ(yᵢf(xᵢ) − 1 + ξᵢ) = 0'
    >>> condition.evidence
    'row 2 has α = 0.5, yf(x) = 1.2, ξ = 0'
    """

    residual: float
    ok: bool
    worst_rows: tuple[int, ...] = ()
    requires: str = ""
    evidence: str = ""

    def __bool__(self) -> bool:
        return self.ok


@dataclass(frozen=True, repr=False)
class KKTReport(Tabular):
    """The KKT conditions and the duality gap of a point. In a truth test, it is true if it certifies the point.

    `check_kkt` and `audit` return one, and every `Solution` has one as its `report`. Printing it shows a table.

    Attributes
    ----------
    ok : bool
        Whether the point is certified: `gap` is at most `tol`, and every condition holds.
    gap : float
        The relative duality gap (P − D)/|P|, plus `roundoff`. The optimum P* is at least D, so this bounds
        (P − P*)/|P|. Where P can be 0 although its parts are not, docs/certificate.md gives the denominator.
    roundoff : float
        The part of `gap` that allows for the rounding errors of the check itself.
    tol : float
        The largest gap, and the largest residual of a condition, that is accepted.
    primal_objective : float
        P, the objective at the point. Slacks that are too small are first raised, and a hard margin's w and b are
        first scaled up until every row reaches its margin.
    dual_objective : float
        D, the dual objective at the multipliers, after they were made feasible.
    conditions : mapping of str to Condition
        Each condition by its name, such as "stationarity" or "margin_slackness", in the order of the table.
    notes : tuple of str
        Remarks, such as the likely mistake behind a failure, or what is assumed of a kernel.

    Examples
    --------
    These four rows have the optimum w = 1, b = -1.

    >>> import svm_cvx as sc
    >>> form = sc.soft_margin_primal([[-1], [0], [2], [3]], [0, 0, 1, 1])
    >>> sc.check_kkt(form, w=[1], b=-1).ok
    True
    >>> report = sc.check_kkt(form, w=[1], b=-0.8, alpha=[0, 0.5, 0.5, 0])
    >>> report.ok
    False
    >>> round(report.primal_objective, 2), round(report.dual_objective, 2), round(report.gap, 2)
    (0.7, 0.5, 0.29)
    >>> [name for name, condition in report.conditions.items() if not condition]
    ['margin_slackness', 'slack_slackness']
    """

    gap: float
    roundoff: float
    tol: float
    primal_objective: float
    dual_objective: float
    conditions: Mapping[str, Condition]
    notes: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        """Whether the point is certified: `gap` is at most `tol`, and every condition holds."""
        return bool(self.gap <= self.tol) and all(self.conditions.values())

    def __bool__(self) -> bool:
        return self.ok

    def with_notes(self, *notes: str) -> Self:
        """Return a copy of the report with these notes added."""
        return replace(self, notes=self.notes + notes)

    def raise_if_failed(self) -> None:
        """Raise an error unless the point is certified.

        Raises
        ------
        NotCertifiedError
            If `ok` is false. Its message is the printed report.

        Examples
        --------
        >>> import svm_cvx as sc
        >>> form = sc.soft_margin_primal([[-1], [0], [2], [3]], [0, 0, 1, 1])
        >>> sc.check_kkt(form, w=[1], b=-1).raise_if_failed()
        >>> try:
        ...     sc.check_kkt(form, w=[1], b=0).raise_if_failed()
        ... except sc.NotCertifiedError as error:
        ...     print(str(error).splitlines()[0])
        KKT check at tol = 1e-08: NOT certified
        """
        if not self.ok:
            raise NotCertifiedError(str(self))

    def _table(self) -> Table:
        rows = [_table_row(name, condition) for name, condition in self.conditions.items()]
        gap_formula = "(P − D)/|P|" if self.primal_objective < 0 else "(P − D)/P"
        rows.append(("duality gap", gap_formula, f"{self.gap:.1e}", _outcome(self.gap <= self.tol), ""))
        evidence = [f"{name}: {each.evidence}." for name, each in self.conditions.items() if each.evidence]
        objectives = (
            f"P = {self.primal_objective:.12g}, D = {self.dual_objective:.12g}; "
            f"the gap allows {self.roundoff:.1e} for round-off."
        )
        return Table(
            f"KKT check at tol = {self.tol:g}: {'certified' if self.ok else 'NOT certified'}",
            ("condition", "requires", "residual", "", "worst rows"),
            rows,
            (objectives, *evidence, *self.notes),
        )


def _table_row(name: str, condition: Condition) -> tuple[str, str, str, str, str]:
    formula = condition.requires or REQUIREMENTS[name]
    worst_rows = ", ".join(map(str, condition.worst_rows))
    return name, formula, f"{condition.residual:.1e}", _outcome(condition.ok), worst_rows


def _outcome(ok: bool) -> str:
    return "ok" if ok else "FAILED"
