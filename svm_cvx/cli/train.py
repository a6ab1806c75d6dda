"""The `train` command. scikit-learn is slow to load, so the modules that use it are imported only when needed."""

import sys
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from svm_cvx.api.solution import Solution, result_of
from svm_cvx.base.arrays import Matrix
from svm_cvx.base.errors import InputError, NotSeparableError
from svm_cvx.base.tables import Table
from svm_cvx.cli.output import CommandOutput, record_of, shortfall_of, solve_options, without_infinities
from svm_cvx.cli.recipe import Recipe, is_asked
from svm_cvx.cli.summary import Summary
from svm_cvx.io import save_model, write_libsvm_model
from svm_cvx.io.certificates import holds_a_certificate, save_certificates
from svm_cvx.io.files import warn_ignored
from svm_cvx.io.models import holds_a_model, model_of_solution
from svm_cvx.io.saving import is_stream, require_writable
from svm_cvx.prediction.calibration import Calibrated
from svm_cvx.prediction.model import Model
from svm_cvx.prediction.predictors import Classifier
from svm_cvx.recipes import score_factor
from svm_cvx.solving.result import Status

_SAVED = (Status.OPTIMAL, Status.PRECISION_LIMIT)  # the statuses with which a model is saved


@dataclass(frozen=True, eq=False)
class _Fit:
    model: Model  # without the preprocessing
    status: Status
    text: str
    record: dict[str, Any]
    solutions: Iterable[Solution]  # one for each problem


def run(arguments: Namespace) -> CommandOutput:
    _check_outputs(arguments)
    untuned = Recipe.of(arguments)
    recipe = untuned
    preprocessing, X = recipe.prepared()
    summary = Summary(recipe)
    summary.add_preparation(preprocessing.get("encoding"))
    if arguments.tune:
        from svm_cvx.cli.selection import tuned

        recipe, values, score = tuned(recipe, X)
        summary.add_search(values, score)
    shape = {"rows": X.shape[0], "features": X.shape[1]}
    try:
        fit = _one_problem(recipe, X) if recipe.is_one_problem else _by_pairs(recipe, X)
    except NotSeparableError as error:
        record = {"status": "not_separable", "objective": None, "gap": None, "backend": arguments.backend}
        rows = np.flatnonzero(error.witness).tolist() if recipe.is_one_problem else None
        return CommandOutput(str(error), {**record, **shape, "witness_rows": rows}, ok=False)
    model = _with_probabilities(recipe, replace(fit.model, **preprocessing, layout=recipe.data.layout), X)
    summary.add_training(model.predict(recipe.rows))
    if arguments.cv is not None:
        from svm_cvx.cli.selection import cross_validated, targets_of

        cv_score, predicted = cross_validated(untuned, arguments.cv)
        summary.add_cross_validation(cv_score, predicted, targets_of(untuned))
    if arguments.output is not None:
        _save(model, fit.status, arguments)
    if arguments.certificate is not None:
        save_certificates(fit.solutions, arguments.certificate)
    record = without_infinities(fit.record | shape | summary.record)
    return CommandOutput(f"{fit.text}\n\n{summary.text()}", record, fit.status == Status.OPTIMAL)


def _one_problem(recipe: Recipe, X: Matrix) -> _Fit:
    """Solve a regression, a one-class problem or a classification with two classes, without scikit-learn."""
    form, training = recipe.formulation(X)
    solution = form.solve(recipe.arguments.backend, strict=False, **solve_options(recipe.arguments))
    model = model_of_solution(solution)
    result = result_of(solution)
    factor = float(score_factor(result.reduction, result.verdict.answer))
    model = replace(model, predictor=model.predictor.times(factor), training=training)
    if recipe.task == Classifier.task:
        model = replace(model, breaks_ties=False, zero_to_second=True)  # as in `SVC`, which the folds use
    return _Fit(model, solution.status, f"{solution}\n\n{solution.report}", record_of(solution), [solution])


def _by_pairs(recipe: Recipe, X: Matrix) -> _Fit:
    """Solve a classification with more than two classes, as one problem for each pair."""
    from svm_cvx.cli.selection import estimator_of, targets_of
    from svm_cvx.estimator.base import fits_of, fitted_model, solutions_of

    estimator = estimator_of(recipe)
    fits = fits_of(estimator, X, targets_of(recipe))
    reports = fits.reports.tolist()
    credits = fits.credits.tolist()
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
    text = f"{table}\n\nThe report of the pair with the largest gap:\n{reports[worst]}"
    return _Fit(fitted_model(estimator), credits[worst].status, text, record, solutions_of(estimator, X, fits))


def _with_probabilities(recipe: Recipe, model: Model, X: Matrix) -> Model | Calibrated:
    if not is_asked(recipe.arguments, "probability"):
        return model
    from svm_cvx.cli.probabilities import calibration

    return Calibrated((model,), (calibration(recipe, model, X),), keeps_labels=True)


def _check_outputs(arguments: Namespace) -> None:
    """Raise if an output file cannot be written. This runs before the solve, which may take long."""
    output, certificate = arguments.output, arguments.certificate
    inputs = [path for path in (arguments.data, arguments.labels) if path is not None and path.exists()]
    if certificate is not None:
        _require_replaceable(certificate, "certificate", holds_a_certificate, inputs)
    if output is None:
        if arguments.libsvm:
            warn_ignored("--libsvm", "no model is saved without -o")
        return
    _require_replaceable(output, "model", holds_a_model, inputs)
    if certificate is not None and output.resolve() == certificate.resolve():
        raise InputError(f"-o and --certificate both name {output}. Give each a file of its own.")
    if arguments.libsvm and (arguments.one_hot or arguments.impute or is_asked(arguments, "probability")):
        raise InputError("LIBSVM's format cannot hold --one-hot, --impute or --probability. Leave out --libsvm.")


def _require_replaceable(path: Path, kind: str, is_of_kind: Callable[[Path], bool], inputs: list[Path]) -> None:
    """Raise unless the file is new, empty or of the same kind, so that a mistyped name destroys nothing."""
    require_writable(path)
    if path.is_file() and any(map(path.samefile, inputs)):
        raise InputError(f"{path} holds the data. Give the {kind} another name.")
    if path.is_file() and path.stat().st_size and not (is_stream(path) or is_of_kind(path)):
        raise InputError(f"{path} exists and is not a {kind}, so it is not replaced. Give another name, or delete it.")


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
