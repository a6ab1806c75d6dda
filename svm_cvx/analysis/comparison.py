"""Formulations by back ends, side by side."""

import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from itertools import chain
from typing import Any

from svm_cvx.analysis.sameness import what_differs
from svm_cvx.analysis.trials import Entrant, Trial
from svm_cvx.backends.registry import Choice, available_backends, chosen, name_of
from svm_cvx.base.errors import InputError, UnsupportedError
from svm_cvx.base.run import EITHER_SIDE
from svm_cvx.base.tables import Table, Tabular
from svm_cvx.data import validation
from svm_cvx.formulations.base import Formulation
from svm_cvx.formulations.soft_margin import soft_margin_dual
from svm_cvx.kernels.named import RBF
from svm_cvx.solution import credit
from svm_cvx.solving.options import DEFAULT_TOL, new_run

Backends = Choice | Iterable[Choice] | Mapping[str, Choice | tuple[Choice, Mapping[str, Any]]]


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
            if row.support_vectors is None:
                return ("",) * len(names)
            work = f"{row.compile_seconds:.3f}", f"{row.solve_seconds:.3f}", str(row.iterations or "")
            gaps = [f"{gap:.1e}" for gap in (row.backend_gap, row.gap)[-len(gap_names) :]]
            return *work, *gaps, f"{row.objective:.10g}", str(row.support_vectors)

        def cells(row: Trial) -> tuple[str, ...]:
            who = credit(row.backend, row.finished_by)
            return row.formulation, who, row.posed, row.status, f"{row.seconds:.3f}", *numbers(row)

        rule = f"Each ran at the loosest of its accuracies 0.1, 0.01, … that was certified to {self.tol:g}."
        notes = [rule] * self.raw + [f"Times are medians of {self.repeats} runs."] * (self.repeats > 1)
        return Table(
            "Back ends " + ("on the problem as written" if self.raw else "with conditioning, working set and polish"),
            ("formulation", "back end", "posed", "outcome", "seconds", *names),
            [cells(row) for row in self.rows],
            [*notes, *dict.fromkeys(row.message for row in self.rows if row.message)],
        )


def compare(
    formulations: Formulation | Iterable[Formulation] | Mapping[str, Formulation],
    backends: Backends | None = None,
    *,
    raw: bool = True,
    repeats: int = 1,
    **solve_options: Any,
) -> Comparison:
    """Solve each formulation with each back end, and time what it takes to reach `tol`.

    Raw, a back end is run afresh at its own accuracies 0.1, 0.01, …, and its row is the first run that is certified.
    That run's times are medians of `repeats`. `time_limit` holds for each run. Dictionaries give the formulations or
    back ends their names; there a back end may also be a pair, with its own `solver_options`.
    """
    if solve_options.get("strict"):
        warnings.warn("compare gives a row for every outcome, so strict has no effect.", stacklevel=2)
    options = {**solve_options, "raw": raw, "strict": False}
    repeats = validation.whole_number(repeats, "repeats", at_least=1)
    named, entrants = _named(formulations), _entrants(backends, options)
    if not (named and entrants and all(isinstance(form, Formulation) for form in named.values())):
        raise InputError("compare takes at least one Formulation and one back end.")
    columns = [_column(entrant, named, repeats) for entrant in entrants]
    return Comparison(tuple(chain(*zip(*columns, strict=True))), raw, options.get("tol", DEFAULT_TOL), repeats)


def _named(formulations: Any) -> dict[str, Formulation]:
    if isinstance(formulations, Mapping):
        return _numbered((str(name), form) for name, form in formulations.items())
    listed = formulations if isinstance(formulations, Iterable) else [formulations]
    return _numbered((getattr(form, "name", ""), form) for form in listed)


def _entrants(backends: Any, options: dict[str, Any]) -> list[Entrant]:
    if isinstance(backends, str) or callable(backends):
        backends = [backends]
    if isinstance(backends, Mapping):
        named = _numbered((str(name), entry) for name, entry in backends.items())
    else:
        named = _numbered((name_of(chosen(c)), c) for c in (available_backends() if backends is None else backends))
    # Bad names and options are the user's mistake, and no back end's failure.
    new_run(**{key: value for key, value in options.items() if key not in ("strict", "warm_start", "progress")})
    entrants = []
    for name, entry in named.items():
        choice, own = entry if isinstance(entry, tuple) and len(entry) == 2 else (entry, None)
        chosen(choice)
        new_run(raw=options["raw"], solver_options=own)
        solver_options = {**(options.get("solver_options") or {}), **(own or {})}
        entrants.append(Entrant(name, choice, options | {"solver_options": solver_options}))
    return entrants


def _numbered(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A name that comes again gets a number, so that tables and plots can tell its rows apart."""
    seen, named = Counter[str](), {}
    for name, value in pairs:
        seen[name] += 1
        named[name + f" #{seen[name]}" * (seen[name] > 1)] = value
    return named


def _column(entrant: Entrant, named: dict[str, Formulation], repeats: int) -> list[Trial]:
    """One back end's rows. A method that ignores the side has one run for both."""
    _warm_up(entrant.choice, named.values())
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


def _are_sides(a: Formulation, b: Formulation) -> bool:
    """Of one problem. Rows in chunks are not read to find out."""
    if not (a.is_textbook and b.is_textbook) or (a.side, a.lifted) == (b.side, b.lifted):
        return False
    return a.sample is b.sample if a.sample.is_streamed or b.sample.is_streamed else what_differs(a, b) is None


def _warm_up(choice: Choice, forms: Iterable[Formulation]) -> None:
    """Loading code is no part of a solver's time."""
    for is_linear in () if callable(choice) else {True, *(form.sample.is_linear for form in forms)}:
        tiny = soft_margin_dual([[0], [1]], [0, 1], kernel="linear" if is_linear else RBF(1))
        with suppress(UnsupportedError):
            tiny.solve(choice, raw=True, strict=False)
