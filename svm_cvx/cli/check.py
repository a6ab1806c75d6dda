"""The `check` command, which tests whether a saved model is optimal for its training data."""

import math
from argparse import Namespace
from dataclasses import replace
from typing import Any

import numpy as np

from svm_cvx.analysis.judging import functions_of, judge_model
from svm_cvx.base.arrays import Matrix, Vector
from svm_cvx.base.errors import InputError, UnsupportedError
from svm_cvx.cli.inputs import any_model, read_for_model
from svm_cvx.cli.output import CommandOutput, without_infinities
from svm_cvx.data import validation
from svm_cvx.io.files import warn_ignored
from svm_cvx.prediction.model import Model, Training
from svm_cvx.prediction.predictors import Classifier, Regressor
from svm_cvx.recipes import BUILDERS

# A row with more slack than this has α at its bound. Other rows can have slack only up to svm-train's tolerance,
# which by default is a tenth of this.
_CLEAR_SLACK = 0.01
_SAME_ALPHA = 1e-6  # relative; older versions of LIBSVM save α with fewer digits


def run(arguments: Namespace) -> CommandOutput:
    model, *others = any_model(arguments.model).members
    if others:
        raise UnsupportedError(
            "The model is the mean of several, each trained on a fold that it does not name. Their reports are saved "
            "with it. To check one on all rows, calibrate with ensemble=False."
        )
    training = _training(model, arguments)
    data = read_for_model(arguments, model, needs_labels=True)
    model, X = model.prepared(data.X)
    y = _targets(model, data.y, X.shape[0])
    bounds = _class_bounds(model, X, y)
    notes = [] if bounds is None else [_note_on(bounds, arguments.C)]
    if bounds is not None and arguments.C is None:
        training = replace(training, class_weights=tuple(bound / training.C for bound in bounds.values()))
    weights = validation.row_weights(None, len(y))
    named_reports = judge_model(replace(model, training=training), X, y, weights, arguments.tol)
    names, reports = zip(*named_reports, strict=True)
    record = {
        "status": "optimal" if all(reports) else "not_certified",
        "objective": sum(report.primal_objective for report in reports),
        "gap": max(report.gap for report in reports),
        "backend": "given",
        "rows": X.shape[0],
        "features": X.shape[1],
        "C": training.C,
        "notes": notes,
    }
    texts = [f"{name}\n{report}" for name, report in zip(names, reports, strict=True)]
    return CommandOutput("\n\n".join(notes + texts), without_infinities(record), all(reports))


def _training(model: Model, arguments: Namespace) -> Training:
    """Return the problem that the model claims to solve, with -C applied. Raise if the file does not define it."""
    if model.training is None and not isinstance(model.predictor, Classifier):
        raise UnsupportedError("LIBSVM's file does not record this model's ε or ν. Use check_kkt in Python.")
    training = model.training or Training(C=math.nan, p=1.0, fit_intercept=True, is_fully_specified=True)
    if not training.is_fully_specified:
        raise UnsupportedError("The model was trained with row weights or constraints. Use check_kkt in Python.")
    if training.builder not in BUILDERS:
        raise UnsupportedError(f"check does not judge a model of {training.builder}. Use check_kkt in Python.")
    if arguments.C is not None and training.C is None:
        warn_ignored("-C", f"a model of {training.builder} has none")
    elif arguments.C is not None:
        return replace(training, C=arguments.C)
    elif training.C is not None and math.isnan(training.C):
        raise InputError(f"{arguments.model} does not record its C. Give it with -C.")
    return training


def _targets(model: Model, y: Any, rows: int) -> Vector:
    if not isinstance(model.predictor, Classifier):
        return validation.targets(y, rows) if isinstance(model.predictor, Regressor) else np.ones(rows)
    y = validation.label_array(y)
    if y.shape != (rows,):
        raise InputError(f"The data have {rows} rows, but labels of shape {y.shape}. Give one label for each row.")
    is_unknown = ~np.isin(y, model.classes)
    if is_unknown.any():
        raise InputError(f"The data have the label {y[is_unknown][0]}, and the model {model.classes.tolist()}.")
    is_absent = ~np.isin(model.classes, y)
    if is_absent.any():
        raise InputError(f"The data have no row of class {model.classes[is_absent][0]}. Give the training data.")
    return y


def _class_bounds(model: Model, X: Matrix, y: Vector) -> dict[Any, float] | None:
    """Return each class's bound on α in a LIBSVM model if they differ, as after svm-train -w, and otherwise None.

    A row with slack has α at its bound, so the largest α of a class with such a row is that class's bound.
    """
    if model.largest_alphas is None:
        return None
    C = max(model.largest_alphas)
    with_slack = set()
    for part in functions_of(model, y):
        margins = part.y * part.predictor.decision_function(X[part.rows])
        with_slack.update(y[part.rows][margins < 1 - _CLEAR_SLACK].tolist())
    largest = dict(zip(model.classes.tolist(), model.largest_alphas, strict=True))
    lower = {label: alpha for label, alpha in largest.items() if label in with_slack and alpha < C * (1 - _SAME_ALPHA)}
    return dict.fromkeys(largest, C) | lower if lower else None


def _note_on(bounds: dict[Any, float], given: float | None) -> str:
    listed = ", ".join(f"{bound:g} for class {label}" for label, bound in bounds.items())
    use = "It is judged with those." if given is None else "It is judged with -C for all; leave -C out to use those."
    return f"The model's α have different bounds, as after training with class weights (-w): {listed}. {use}"
