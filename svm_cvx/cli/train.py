"""The `train` command. scikit-learn is slow to load, so `selection` is imported only where it is needed."""

import sys
import warnings
from argparse import Namespace
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from svm_cvx.base.arrays import Matrix
from svm_cvx.base.errors import InputError, NotSeparableError
from svm_cvx.base.tables import Table
from svm_cvx.cli.outcome import Outcome, record_of, shortfall_of, solve_options, without_infinities
from svm_cvx.cli.recipe import Recipe, is_asked
from svm_cvx.cli.scores import NAMES, score_of
from svm_cvx.formulations.recipes import score_factor
from svm_cvx.io import save_model, write_libsvm_model
from svm_cvx.io.cells import is_mostly_distinct
from svm_cvx.io.files import warn_ignored
from svm_cvx.io.models import model_of_solution
from svm_cvx.io.saving import require_writable
from svm_cvx.prediction.calibration import Calibrated
from svm_cvx.prediction.model import Model
from svm_cvx.solving.outcome import Status

_FOLDS = 5  # of --tune, without --cv
_SAVED = (Status.OPTIMAL, Status.PRECISION_LIMIT)


@dataclass(frozen=True, eq=False)
class _Fit:
    model: Model  # of the prepared rows
    status: Status
    text: str
    record: dict[str, Any]


def run(arguments: Namespace) -> Outcome:
    _check_output(arguments)
    recipe = Recipe.of(arguments)
    front, X = recipe.prepared()
    chosen: dict[str, float] = {}
    preparation = _preparation(recipe, front)
    folds = _FOLDS if arguments.cv is None and arguments.tune else arguments.cv
    if arguments.tune:
        from svm_cvx.cli.selection import tuned

        recipe, chosen = tuned(recipe, X, folds)
    shape = {"rows": X.shape[0], "features": X.shape[1]}
    try:
        fit = _one_problem(recipe, X) if recipe.is_one_problem else _by_pairs(recipe, X)
    except NotSeparableError as error:
        record = {"status": "not_separable", "objective": None, "gap": None, "backend": arguments.backend}
        rows = np.flatnonzero(error.witness).tolist() if recipe.is_one_problem else None
        return Outcome(str(error), {**record, **shape, "witness_rows": rows}, ok=False)
    model = _finished(recipe, replace(fit.model, **front, layout=recipe.data.layout))
    score, cv_score = score_of(recipe.task, recipe.data.y, model.predict(recipe.rows)), None
    lines = [*preparation, *((f"tuned {name}", f"{value:.6g}") for name, value in chosen.items())]
    lines.append((f"{NAMES[recipe.task]} in training", f"{score:.4f}"))
    if folds is not None:
        from svm_cvx.cli.selection import cross_validated

        cv_score = cross_validated(recipe, folds, isinstance(model, Calibrated))
        lines.append((f"{NAMES[recipe.task]}, cross-validated", f"{cv_score:.4f} ({folds} folds)"))
    if arguments.output is not None:
        _save(model, fit.status, arguments)
    record = fit.record | shape | {"score": score, "cv_score": cv_score, "tuned": chosen}
    text = f"{fit.text}\n\n{Table('The model', (), lines).text()}"
    return Outcome(text, without_infinities(record), fit.status == Status.OPTIMAL)


def _one_problem(recipe: Recipe, X: Matrix) -> _Fit:
    form, training = recipe.formulation(X)
    solution = form.solve(recipe.arguments.backend, strict=False, **solve_options(recipe.arguments))
    model = model_of_solution(solution)
    model = replace(model, predictor=model.predictor.times(score_factor(solution)), training=training)
    return _Fit(model, solution.status, f"{solution}\n\n{solution.report}", record_of(solution))


def _by_pairs(recipe: Recipe, X: Matrix) -> _Fit:
    from svm_cvx.cli.selection import estimator_of, targets_of
    from svm_cvx.estimator.base import fits_of, fitted_model

    fits = fits_of(estimator := estimator_of(recipe), X, targets_of(recipe))
    reports, credits = fits.reports.tolist(), fits.credits.tolist()
    worst = max(range(len(reports)), key=lambda k: (credits[k].status not in _SAVED, not reports[k].ok, reports[k].gap))
    record = {
        "status": str(credits[worst].status),
        "objective": sum(report.primal_objective for report in reports),
        "gap": max(report.gap for report in reports),
        "backend": credits[worst].backend,
        "finished_by": credits[worst].finished_by,
        "classes": recipe.classes.tolist(),
        "support_vectors": len(estimator.support_),
    }
    lines = [
        ("status", record["status"]),
        ("certified", f"{sum(map(bool, reports)):,} of {len(reports):,} pairs"),
        ("back end", "; ".join(dict.fromkeys(map(str, credits)))),
        ("sum of objectives", f"{record['objective']:.12g}"),
        ("largest relative gap", f"{record['gap']:.1e}"),
        ("support vectors", f"{len(estimator.support_):,} of {X.shape[0]:,} rows"),
    ]
    table = Table(f"Solutions for {len(recipe.classes)} classes, one against one", (), lines).text()
    text = f"{table}\n\nOf the pair with the largest gap:\n{reports[worst]}"
    return _Fit(fitted_model(estimator), credits[worst].status, text, record)


def _finished(recipe: Recipe, model: Model) -> Model | Calibrated:
    if not is_asked(recipe.arguments, "probability"):
        return model
    from svm_cvx.cli.selection import calibration

    return Calibrated((model,), (calibration(recipe),))


def _preparation(recipe: Recipe, front: dict[str, Any]) -> list[tuple[str, str]]:
    """What was encoded and filled, so that neither happens unseen."""
    if (encoding := front.get("encoding")) is None:
        return []
    import pandas as pd

    names, gaps = recipe.data.layout.features or range(1, encoding.width + 1), pd.isna(recipe.rows).sum(axis=0)
    counts = {names[column.source]: len(column.categories) for column in encoding.columns if column.categories}
    for name, count in counts.items():
        if is_mostly_distinct(count, len(recipe.rows)):
            warnings.warn(
                f"Column {name} has {count:,} categories. If it is an id, a date or an amount, --drop it.", stacklevel=2
            )
    lines = {
        "categories": ", ".join(f"{count:,} in {name}" for name, count in counts.items()),
        "gaps filled": ", ".join(f"{count:,} in {name}" for name, count in zip(names, gaps, strict=True) if count),
    }
    return [line for line in lines.items() if line[1]]


def _check_output(arguments: Namespace) -> None:
    """Before the solve, which may be long."""
    if (output := arguments.output) is None:
        if arguments.libsvm:
            warn_ignored("--libsvm", "no model is saved without -o")
        return
    require_writable(output)
    inputs = [path for path in (arguments.data, arguments.labels) if path is not None and path.exists()]
    if output.is_file() and any(map(output.samefile, inputs)):
        raise InputError(f"{output} holds the data. Give the model another name.")
    if arguments.libsvm and (arguments.one_hot or arguments.impute or is_asked(arguments, "probability")):
        raise InputError("LIBSVM's format cannot hold --one-hot, --impute or --probability. Leave out --libsvm.")


def _save(model: Model | Calibrated, status: Status, arguments: Namespace) -> None:
    output = arguments.output
    if status not in _SAVED:
        print(f"svm-cvx: {output} was not written, because the solution is not certified.", file=sys.stderr)
        return
    (write_libsvm_model if arguments.libsvm else save_model)(model, output)
    if status == Status.PRECISION_LIMIT:
        record = "LIBSVM's format cannot record that" if arguments.libsvm else "Its report says so"
        shortfall = shortfall_of(model.reports)
        warnings.warn(f"{output} was saved at {status}, and is not certified: {shortfall}. {record}.", stacklevel=2)
