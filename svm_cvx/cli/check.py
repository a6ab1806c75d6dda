"""The `check` command."""

import math
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np

from svm_cvx.analysis.auditing import judge
from svm_cvx.base.arrays import Matrix, Vector
from svm_cvx.base.errors import InputError, UnsupportedError
from svm_cvx.cli.inputs import any_model, read_data
from svm_cvx.cli.outcome import Outcome, without_infinities
from svm_cvx.formulations.soft_margin import primal_of
from svm_cvx.prediction.model import MARGIN, Model, Training
from svm_cvx.prediction.pairs import by_pair
from svm_cvx.prediction.predictors import Classifier, Predictor

_CLEAR_SLACK = 0.01  # ten times svm-train's default tolerance, which is all that a row below its bound may have
_SAME_ALPHA = 1e-6  # relative; older versions of LIBSVM save α with fewer digits


def check(arguments: Namespace) -> Outcome:
    model = any_model(arguments.model)
    training = model.training or Training(math.nan, 1.0, True, True)
    if not isinstance(model.predictor, Classifier) or training.builder != MARGIN or training.parameters:
        raise UnsupportedError(
            "check judges classifiers with a hard or a soft margin and the penalty ½‖w‖², and this model is another. "
            "Use check_kkt in Python."
        )
    C = training.C if arguments.C is None else arguments.C
    if math.isnan(C):
        raise InputError(f"{arguments.model} does not tell its C. Give it with -C.")
    if not training.is_plain:
        raise UnsupportedError("The model was trained with weights or constraints. Use check_kkt in Python.")
    X, y, _ = read_data(arguments, model)
    model, X = model.prepared(X)
    if (strangers := ~np.isin(y, model.classes)).any():
        raise InputError(f"The data have the label {y[strangers][0]}, and the model {model.classes.tolist()}.")
    bounds = _class_bounds(model, X, y)
    notes = [] if bounds is None else [_note_on(bounds, arguments.C)]
    reports, texts = [], []
    for classifier, rows, labels in _by_pair(model, X, y):
        weights = None if bounds is None or arguments.C is not None else [bounds[label] / C for label in labels]
        form = primal_of(rows, labels, classifier.kernel, C, training.p, training.fit_intercept, weights)
        reports.append(judge(form, classifier, arguments.tol))
        texts.append(f"{' against '.join(map(str, classifier.classes))}, {form.name}\n{reports[-1]}")
    ok = all(report.ok for report in reports)
    record = {
        "status": "optimal" if ok else "not_certified",
        "objective": sum(report.primal_objective for report in reports),
        "gap": max(report.gap for report in reports),
        "backend": "given",
        "rows": X.shape[0],
        "features": X.shape[1],
        "C": C,
        "notes": notes,
    }
    return Outcome("\n\n".join(notes + texts), without_infinities(record), ok)


def _by_pair(model: Model, X: Matrix, y: Vector) -> Iterator[tuple[Predictor, Matrix, Vector]]:
    for classifier in by_pair(model.predictor):
        rows = slice(None) if len(model.classes) == 2 else np.isin(y, classifier.classes)
        yield classifier, X[rows], np.ravel(y[rows])


def _class_bounds(model: Model, X: Matrix, y: Vector) -> dict[Any, float] | None:
    """Each class's bound on α in a model of LIBSVM's, if they differ, as they do after svm-train -w.

    A row with slack has α at its bound, so the largest α of a class with such a row is that class's bound.
    """
    if model.largest_alphas is None:
        return None
    C, with_slack = max(model.largest_alphas), set()
    for classifier, rows, labels in _by_pair(model, X, y):
        margins = np.where(labels == classifier.classes[1], 1, -1) * classifier.decision_function(rows)
        with_slack.update(labels[margins < 1 - _CLEAR_SLACK].tolist())
    largest = dict(zip(model.classes.tolist(), model.largest_alphas, strict=True))
    lower = {label: alpha for label, alpha in largest.items() if label in with_slack and alpha < C * (1 - _SAME_ALPHA)}
    return dict.fromkeys(largest, C) | lower if lower else None


def _note_on(bounds: dict[Any, float], given: float | None) -> str:
    listed = ", ".join(f"{bound:g} for class {label}" for label, bound in bounds.items())
    use = "It is judged with those." if given is None else "It is judged with -C for all; leave -C out to use those."
    return f"The model's α have different bounds, as after training with class weights (-w): {listed}. {use}"
