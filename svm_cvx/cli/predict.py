"""The `predict` command."""

import csv
import io
import re
import warnings
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from svm_cvx.cli.inputs import any_model, read_for_model
from svm_cvx.cli.output import CommandOutput, shortfall_of
from svm_cvx.io.cells import is_number
from svm_cvx.io.files import warn_ignored

_LINE_BREAK = "[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]"  # all that `str.splitlines` splits at


def run(arguments: Namespace) -> CommandOutput:
    if arguments.csv and arguments.json:
        warn_ignored("--csv", "--json prints the labels alone")
    if arguments.keep and not arguments.csv:
        warn_ignored("--keep", "it is for --csv")
    if arguments.labels is not None:
        warn_ignored("The content of --labels", "prediction needs no labels")
    model = any_model(arguments.model)
    if not all(model.reports):
        warnings.warn(f"{arguments.model} is not certified: {shortfall_of(model.reports)}.", stacklevel=2)
    data = read_for_model(arguments, model, needs_labels=False)
    labels, scores, probabilities = model.outputs(data.X)
    record = {"labels": labels.tolist()}
    if not arguments.csv:
        return CommandOutput("\n".join(map(_on_one_line, record["labels"])), record)
    columns = [(name, list(map(_inert, cells))) for name, cells in data.kept]
    columns.append(("label", list(map(_inert, record["labels"]))))
    columns.append(("score", (scores if scores.ndim == 1 else scores.max(axis=1)).tolist()))
    if probabilities is not None:
        columns += zip((f"probability_{label}" for label in model.classes), probabilities.T.tolist(), strict=True)
    names, cells = zip(*columns, strict=True)
    rows = [_header(names, len(data.kept)), *zip(*cells, strict=True)]
    return CommandOutput("\n".join(map(_as_csv, rows)), record)


def _on_one_line(label: Any) -> str:
    """A line break within a label would shift every later answer."""
    return re.sub(_LINE_BREAK, lambda found: ascii(found[0])[1:-1], label) if isinstance(label, str) else str(label)


def _as_csv(row: Sequence[Any]) -> str:
    """The writer quotes a cell with a line break only if that character is in its own line end."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\r\n").writerow(row)
    return text.getvalue().removesuffix("\r\n")


def _header(names: tuple[str, ...], kept: int) -> list[str]:
    """A kept column gives way, if one of ours has its name."""
    return [f"input_{name}" if name in names[kept:] else _inert(name) for name in names[:kept]] + list(names[kept:])


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula. A number is none, and neither are signs alone."""
    is_formula = (
        isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) and cell.strip("+-") and not is_number(cell)
    )
    return "'" + cell if is_formula else cell
