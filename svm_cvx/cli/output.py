"""The result of a subcommand, as text and as a record for JSON."""

import math
import sys
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import svm_cvx as sc


@dataclass(frozen=True)
class CommandOutput:
    text: str
    record: dict[str, Any]
    ok: bool = True


def solve_options(arguments: Namespace) -> dict[str, Any]:
    return {"tol": arguments.tol, "time_limit": arguments.time_limit, "progress": sys.stderr.isatty()}


def shortfall_of(reports: Sequence[sc.KKTReport]) -> str:
    """Return a clause that compares the worst report's gap with its tolerance."""
    worst = max(reports, key=lambda report: (not report.ok, report.gap))
    return f"its relative gap is {worst.gap:.2g}, and tol is {worst.tol:g}"


def shape_of(form: Any) -> dict[str, int]:
    return dict(zip(("rows", "features"), form.X.shape, strict=True))


def record_of(solution: sc.Solution) -> dict[str, Any]:
    record = {
        "status": str(solution.status),
        "objective": solution.objective,
        "gap": solution.report.gap,
        "backend": solution.backend,
        "finished_by": solution.finished_by,
        "backend_gap": solution.backend_gap,
        **shape_of(solution.formulation),
        "classes": None if solution.classes is None else solution.classes.tolist(),
        "support_vectors": len(solution.support),
        "margin": None if solution.classes is None else solution.margin,
        "b": solution.b,
    }
    return without_infinities(record)


def without_infinities(record: dict[str, Any]) -> dict[str, Any]:
    """Return the record with None in place of inf and NaN, which JSON cannot hold."""
    return {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in record.items()}
