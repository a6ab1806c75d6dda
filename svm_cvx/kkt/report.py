"""What the checker found."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from svm_cvx.base.errors import NotCertifiedError
from svm_cvx.base.tables import Table, Tabular

# In the order of a report, and in the words of the soft margin. The checker rewords them for the problem at hand.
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
    """One KKT condition, true if it holds: its relative residual, and the rows most to blame, worst first.

    `requires` states it. Where it fails, `evidence` gives the numbers of the worst row.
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
    """True if it certifies. `gap` bounds (P − P*)/|P|, and includes `roundoff`, the check's rounding-error bound."""

    gap: float
    roundoff: float
    tol: float
    primal_objective: float
    dual_objective: float
    conditions: Mapping[str, Condition]
    notes: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return bool(self.gap <= self.tol) and all(self.conditions.values())

    def __bool__(self) -> bool:
        return self.ok

    def with_notes(self, *notes: str) -> Self:
        return replace(self, notes=self.notes + notes)

    def raise_if_failed(self) -> None:
        if not self.ok:
            raise NotCertifiedError(str(self))

    def _table(self) -> Table:
        rows = [
            (name, c.requires or REQUIREMENTS[name], f"{c.residual:.1e}", _word(c.ok), _listed(c.worst_rows))
            for name, c in self.conditions.items()
        ]
        rows.append(
            (
                "duality gap",
                "(P − D)/|P|" if self.primal_objective < 0 else "(P − D)/P",
                f"{self.gap:.1e}",
                _word(self.gap <= self.tol),
                "",
            )
        )
        objectives = (
            f"P = {self.primal_objective:.12g}, D = {self.dual_objective:.12g}; "
            f"the gap allows {self.roundoff:.1e} for round-off."
        )
        return Table(
            f"KKT check at tol = {self.tol:g}: {'certified' if self.ok else 'NOT certified'}",
            ("condition", "requires", "residual", "", "worst rows"),
            rows,
            (objectives, *(f"{name}: {c.evidence}." for name, c in self.conditions.items() if c.evidence), *self.notes),
        )


def _word(ok: bool) -> str:
    return "ok" if ok else "FAILED"


def _listed(rows: tuple[int, ...]) -> str:
    return ", ".join(map(str, rows))
