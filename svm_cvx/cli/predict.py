"""The `predict` command, which prints one label or value for each row."""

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
    columns = [(name, list(map(_escape_formula, cells))) for name, cells in data.kept]
    columns.append(("label", list(map(_escape_formula, record["labels"]))))
    best_scores = scores if scores.ndim == 1 else scores.max(axis=1)
    columns.append(("score", best_scores.tolist()))
    if probabilities is not None:
        columns += zip((f"probability_{label}" for label in model.classes), probabilities.T.tolist(), strict=True)
    names, cells = zip(*columns, strict=True)
    rows = [_header(names, len(data.kept)), *zip(*cells, strict=True)]
    return CommandOutput("\n".join(map(_as_csv, rows)), record)


def _on_one_line(label: Any) -> str:
    """Return the label with its line breaks escaped, since they would misalign all later predictions."""
    return re.sub(_LINE_BREAK, lambda found: ascii(found[0])[1:-1], label) if isinstance(label, str) else str(label)


def _as_csv(row: Sequence[Any]) -> str:
    """Return one line of CSV, without a line break at its end."""
    text = io.StringIO()
    # The writer quotes a cell with \r or \n only if its own line terminator contains that character.
    csv.writer(text, lineterminator="\r\n").writerow(row)
    return text.getvalue().removesuffix("\r\n")


def _header(names: tuple[str, ...], kept: int) -> list[str]:
    """Return the CSV header. The first `kept` names come from the input, and get a prefix if they clash with others."""
    output_names = list(names[kept:])
    input_names = [f"input_{name}" if name in output_names else _escape_formula(name) for name in names[:kept]]
    return input_names + output_names


def _escape_formula(cell: Any) -> Any:
    """Put a ' before text that a spreadsheet would run as a formula. Numbers and lone signs are left as they are."""
    is_formula = (
        isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) and cell.strip("+-") and not is_number(cell)
    )
    return "'" + cell if is_formula else cell
