"""The `compare` command, which times the back ends on the primal and the dual of one problem."""

from argparse import Namespace
from dataclasses import asdict

import svm_cvx as sc
from svm_cvx.cli.output import CommandOutput, shape_of, solve_options, without_infinities
from svm_cvx.cli.recipe import Recipe


def run(arguments: Namespace) -> CommandOutput:
    recipe = Recipe.of(arguments)
    if not recipe.is_one_problem:
        raise sc.InputError(
            f"The labels have {len(recipe.classes)} classes, such as {recipe.classes[:8].tolist()}, but compare takes "
            "one problem, which has two classes. Keep the rows of one pair, or choose other labels with --label."
        )
    _, X = recipe.prepared()
    form, _ = recipe.formulation(X)
    table = sc.compare([form, form.dual()], arguments.backend, raw=not arguments.assisted, **solve_options(arguments))
    results = [without_infinities(asdict(row)) for row in table.rows]
    best = min(results, key=lambda row: (row["status"] != "optimal", row["gap"] is None, row["gap"]))
    record = {key: best[key] for key in ("status", "objective", "gap", "backend", "finished_by", "backend_gap")}
    return CommandOutput(str(table), {**record, **shape_of(form), "results": results}, best["status"] == "optimal")
