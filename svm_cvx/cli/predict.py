"""The `predict` command."""

import csv
import io
import warnings
from argparse import Namespace
from typing import Any

from svm_cvx.cli.inputs import any_model, read_for_model
from svm_cvx.cli.outcome import Outcome, shortfall_of
from svm_cvx.io.cells import is_number
from svm_cvx.io.files import warn_ignored


def run(arguments: Namespace) -> Outcome:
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
        return Outcome("\n".join(map(str, record["labels"])), record)
    columns = [(name, [cell if is_number(cell) else _inert(cell) for cell in cells]) for name, cells in data.kept]
    columns.append(("label", list(map(_inert, record["labels"]))))
    columns.append(("score", (scores if scores.ndim == 1 else scores.max(axis=1)).tolist()))
    if probabilities is not None:
        columns += zip((f"probability_{label}" for label in model.classes), probabilities.T.tolist(), strict=True)
    text, (names, cells) = io.StringIO(), zip(*columns, strict=True)
    csv.writer(text, lineterminator="\n").writerows([_header(names, len(data.kept)), *zip(*cells, strict=True)])
    return Outcome(text.getvalue().rstrip("\n"), record)


def _header(names: tuple[str, ...], kept: int) -> list[str]:
    """A kept column gives way, if one of ours has its name."""
    return [f"input_{name}" if name in names[kept:] else _inert(name) for name in names[:kept]] + list(names[kept:])


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return "'" + cell if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell
