"""Formulations by back ends, side by side."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

from svm_cvx.analysis.sameness import what_differs
from svm_cvx.analysis.trials import Entrant, Trial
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
    rows: tuple[Trial, ...]
    raw: bool
    tol: float = DEFAULT_TOL
    repeats: int = 1

    def to_pandas(self) -> Any:
        """A row for each of `rows`, with all but its `trace`."""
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
            gaps = [f"{gap:.1e}" for gap in (row.backend_gap, row.gap)[-len(gap_names) :]]
            return (
                *work,
                *gaps,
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


def trials_of(entrant: Entrant, named: dict[str, Reduction], repeats: int) -> list[Trial]:
    """One back end's rows. A method that ignores the side has one run for both."""
    _warm_up(entrant.backend, named.values())
    rows: dict[str, Trial] = {}
    for name, form in named.items():
        twin = next((k for k, row in rows.items() if row.posed == EITHER_SIDE and _are_sides(named[k], form)), None)
        if twin is None:
            rows[name] = entrant.trial(name, form, repeats)
        else:
            remark = f"{entrant.name} ignores the side, so one run gives its rows for both."
            rows[twin] = replace(rows[twin], message=f"{remark} {rows[twin].message.removeprefix(remark)}".strip())
            rows[name] = replace(rows[twin], formulation=name)
    return list(rows.values())


def _are_sides(a: Reduction, b: Reduction) -> bool:
    """Whether these are two different sides of one problem. Rows in chunks are not read to find out."""
    if not (isinstance(a, Textbook) and isinstance(b, Textbook)) or (a.side, a.lifted) == (b.side, b.lifted):
        return False
    return a.sample is b.sample if a.sample.is_streamed or b.sample.is_streamed else what_differs(a, b) is None


def _warm_up(backend: Backend | None, problems: Iterable[Reduction]) -> None:
    """Loading code is no part of a solver's time."""
    if isinstance(backend, UserFunction):
        return
    for is_linear in {True, *(problem.sample.is_linear for problem in problems if problem.has_standard_form)}:
        tiny = SoftMargin.of([[0], [1]], [0, 1], kernel="linear" if is_linear else RBF(1), C=1.0)
        with suppress(UnsupportedError):
            solve(tiny.dual(), backend, new_run(raw=True))
