"""The result of `compare`, and the rows that one back end contributes to it."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

from svm_cvx.analysis.sameness import what_differs
from svm_cvx.analysis.trials import Competitor, Trial
from svm_cvx.backends.general.function import UserFunction
from svm_cvx.backends.protocol import Backend
from svm_cvx.base.errors import UnsupportedError
from svm_cvx.base.run import EITHER_SIDE
from svm_cvx.base.tables import Table, Tabular
from svm_cvx.formulations.soft_margin import SoftMargin
from svm_cvx.kernels.named import RBF
from svm_cvx.kkt.checker import DEFAULT_TOL
from svm_cvx.reduction.protocol import Reduction
from svm_cvx.reduction.textbook import Textbook
from svm_cvx.solving.options import new_run
from svm_cvx.solving.result import credit
from svm_cvx.solving.search import solve


@dataclass(frozen=True, repr=False)
class Comparison(Tabular):
    """The result of `compare`, which prints as a table.

    Attributes
    ----------
    rows : tuple of Trial
        A row for each formulation and back end, grouped by formulation.
    raw : bool
        Whether the back ends ran without help.
    tol : float
        The relative duality gap that they had to reach.
    repeats : int
        How often each certified run was made.
    """

    rows: tuple[Trial, ...]
    raw: bool
    tol: float = DEFAULT_TOL
    repeats: int = 1

    def to_pandas(self) -> Any:
        """Return `rows` as a `pandas.DataFrame`, with a column for every attribute but `trace`."""
        import pandas as pd

        table = pd.DataFrame(map(asdict, self.rows)).drop(columns="trace")
        return table.astype({"support_vectors": "Int64", "iterations": "Int64"})

    def _table(self) -> Table:
        gap_names = ("gap",) if self.raw else ("gap alone", "gap")
        names = ("compile", "solve", "iterations", *gap_names, "objective", "support vectors")

        def numbers(row: Trial) -> tuple[str, ...]:
            if math.isnan(row.gap):
                return ("",) * len(names)
            work = (
                f"{row.compile_seconds:.3f}",
                f"{row.solve_seconds:.3f}",
                "" if row.iterations is None else str(row.iterations),
            )
            gaps = (row.gap,) if self.raw else (row.backend_gap, row.gap)
            return (
                *work,
                *(f"{gap:.1e}" for gap in gaps),
                f"{row.objective:.10g}",
                "" if row.support_vectors is None else str(row.support_vectors),
            )

        def cells(row: Trial) -> tuple[str, ...]:
            who = credit(row.backend, row.finished_by)
            return row.formulation, who, row.posed, row.status, f"{row.seconds:.3f}", *numbers(row)

        rule = f"Each ran at the loosest of its accuracies 0.1, 0.01, … that was certified to {self.tol:g}."
        notes = [rule] if self.raw else []
        if self.repeats > 1:
            notes.append(f"Times are medians of {self.repeats} runs.")
        return Table(
            "Back ends " + ("on the problem as written" if self.raw else "with conditioning, working set and polish"),
            ("formulation", "back end", "posed", "outcome", "seconds", *names),
            [cells(row) for row in self.rows],
            [*notes, *dict.fromkeys(row.message for row in self.rows if row.message)],
        )


def trials_of(competitor: Competitor, named: dict[str, Reduction], repeats: int) -> list[Trial]:
    """Return one back end's row for each problem. A native method runs once for a problem's primal and dual."""
    _warm_up(competitor.backend, named.values())
    rows: dict[str, Trial] = {}
    for name, form in named.items():
        for_both_sides = (other for other, row in rows.items() if row.posed == EITHER_SIDE)
        other_side = next((other for other in for_both_sides if _are_sides(named[other], form)), None)
        if other_side is None:
            rows[name] = competitor.trial(name, form, repeats)
        else:
            remark = f"{competitor.name} ignores the side, so one run gives its rows for both."
            message = rows[other_side].message.removeprefix(remark)
            rows[other_side] = replace(rows[other_side], message=f"{remark} {message}".strip())
            rows[name] = replace(rows[other_side], formulation=name)
    return list(rows.values())


def _are_sides(a: Reduction, b: Reduction) -> bool:
    """Return whether these are one problem posed in two ways, such as primal and dual. Streamed rows are not read."""
    if not (isinstance(a, Textbook) and isinstance(b, Textbook)) or (a.side, a.lifted) == (b.side, b.lifted):
        return False
    if a.sample.is_streamed or b.sample.is_streamed:
        return a.sample is b.sample
    return what_differs(a, b) is None


def _warm_up(backend: Backend | None, problems: Iterable[Reduction]) -> None:
    """Solve tiny problems first, so that loading the back end's code is not counted in its time."""
    if isinstance(backend, UserFunction):
        return
    for is_linear in {True, *(problem.sample.is_linear for problem in problems if problem.has_standard_form)}:
        tiny = SoftMargin.of([[0], [1]], [0, 1], kernel="linear" if is_linear else RBF(1), C=1.0)
        with suppress(UnsupportedError):
            solve(tiny.dual(), backend, new_run(raw=True))
