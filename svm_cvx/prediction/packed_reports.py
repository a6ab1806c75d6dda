"""Storing a model's reports compactly. Those of hundreds of pairs of classes differ in a few numbers only.

A report's *outline* is its fields, with None in place of each measured number other than 0. Each distinct outline is
stored once, and the numbers of all reports go into one array.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from svm_cvx.base.arrays import narrowed
from svm_cvx.kkt.report import Condition, KKTReport

Outline = dict[str, Any]

_MEASURED = ("gap", "roundoff", "primal_objective", "dual_objective", "residual")


def packed(reports: Sequence[KKTReport]) -> tuple[list[Outline], dict[str, Any]]:
    """Return the distinct outlines, and two arrays: the index of each report's outline, and all reports' numbers."""
    numbers: list[float] = []

    def outline(fields: dict[str, Any]) -> Outline:
        moved = {name: None for name in _MEASURED if fields.get(name)}
        numbers.extend(fields[name] for name in moved)
        return fields | moved

    outlines: list[Outline] = []
    outline_indices: dict[str, int] = {}
    chosen = np.zeros(len(reports), np.intp)
    for k, report in enumerate(reports):
        whole = outline(vars(report))
        whole["conditions"] = {name: outline(vars(condition)) for name, condition in report.conditions.items()}
        chosen[k] = outline_indices.setdefault(repr(whole), len(outlines))
        if chosen[k] == len(outlines):
            outlines.append(whole)
    return outlines, {"report_outlines": narrowed(chosen), "report_numbers": np.array(numbers)}


def unpacked(outlines: list[Outline], arrays: dict[str, Any]) -> tuple[KKTReport, ...]:
    """Return the reports that `packed` was given."""
    numbers = iter(arrays["report_numbers"].tolist())
    try:
        return tuple([_report_of(outlines[k], numbers) for k in arrays["report_outlines"].tolist()])
    except (StopIteration, IndexError):
        raise ValueError("its reports are incomplete") from None


def _report_of(outline: Outline, numbers: Iterator[float]) -> KKTReport:
    def filled(fields: Outline) -> dict[str, Any]:
        missing = {name: next(numbers) for name in _MEASURED if fields.get(name, 0) is None}
        return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()} | missing

    fields = filled(outline)
    fields["conditions"] = {name: Condition(**filled(entry)) for name, entry in outline["conditions"].items()}
    return KKTReport(**fields)
