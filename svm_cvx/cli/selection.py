"""Turning the options into a scikit-learn `Pipeline`, for several classes, cross-validation and tuning."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import Pipeline, make_pipeline

from svm_cvx.base.arrays import Matrix, Vector
from svm_cvx.base.errors import InputError
from svm_cvx.cli.folds import Folds, in_folds_of
from svm_cvx.cli.recipe import Recipe, is_asked
from svm_cvx.cli.scores import score_of
from svm_cvx.cli.search import Tuned
from svm_cvx.estimator import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from svm_cvx.io.files import warn_ignored
from svm_cvx.prediction.predictors import Classifier, Detector

_ESTIMATORS: dict[str, Any] = {"svc": SVC, "nu-svc": NuSVC, "svr": SVR, "nu-svr": NuSVR, "one-class": OneClassSVM}
_TUNABLE = {"svc": ("C",), "nu-svc": ("nu",), "svr": ("C", "epsilon"), "nu-svr": ("C",)}  # besides a kernel's gamma
_SEARCH_FOLDS = 5


class Choice(NamedTuple):
    """The result of --tune."""

    recipe: Recipe  # with the chosen values
    values: dict[str, float]
    score: float | None  # the best in the search


def estimator_of(recipe: Recipe) -> Any:
    """Return the unfitted estimator that the options describe."""
    arguments = recipe.arguments
    training = recipe.training
    class_weight: Any = recipe.class_weight
    if isinstance(class_weight, list):
        class_weight = dict(zip(np.unique(targets_of(recipe)).tolist(), class_weight, strict=True))
    settings = {
        name: getattr(arguments, name) for name in ("kernel", "degree", "coef0", "tol", "backend", "time_limit")
    }
    settings |= {"C": training.C, "p": training.p, "fit_intercept": training.fit_intercept, "gamma": recipe.gamma}
    settings |= {"class_weight": class_weight, **(training.parameters or {})}
    estimator = _ESTIMATORS[arguments.type]()
    return estimator.set_params(**{name: settings[name] for name in estimator.get_params() if name in settings})


def targets_of(recipe: Recipe) -> Vector:
    """Return y for scikit-learn. It refuses fractional class labels, so those become class indices."""
    if recipe.task == Detector.task:
        return np.ones(recipe.rows.shape[0])
    y = np.ravel(recipe.data.y)
    has_fractions = recipe.classes is not None and y.dtype.kind == "f" and (recipe.classes % 1).any()
    return recipe.classes.searchsorted(y) if has_fractions else y


def pipeline_of(recipe: Recipe, estimator: Any) -> Pipeline:
    return make_pipeline(recipe.transformer(), estimator)


def tuned(recipe: Recipe, X: Matrix) -> Choice:
    """Choose the parameters that no option gives, on the preprocessed rows X."""
    search = _search_of(recipe)
    if search is None:
        warn_ignored("--tune", "the options leave nothing to choose")
        return Choice(recipe, {}, None)
    with in_folds_of("--tune"):
        values, score = search.search(X, targets_of(recipe))
    training = recipe.training
    others = {name: values.get(name, value) for name, value in (training.parameters or {}).items()}
    training = replace(training, C=values.get("C", training.C), parameters=others)
    return Choice(replace(recipe, training=training, gamma=values.get("gamma", recipe.gamma)), values, score)


def cross_validated(recipe: Recipe, folds: int) -> tuple[float, Vector]:
    """Return the mean of the folds' scores, and each row's prediction from the fold that held it out.

    The preprocessing and any search are repeated in each fold, so the held-out rows influence neither.
    """
    y = targets_of(recipe)
    search = _search_of(recipe) if recipe.arguments.tune else None
    pipeline = pipeline_of(recipe, search or estimator_of(recipe))
    splits = Folds(folds, stratified=recipe.task == Classifier.task).split(None, y)
    with in_folds_of("--cv"):
        predicted = cross_val_predict(pipeline, recipe.rows, y, cv=splits)
    mean = float(np.mean([score_of(recipe.task, y[test], predicted[test]) for _, test in splits]))
    # R² is undefined on a fold of one row, or of equal targets. Then all held-out predictions are scored together.
    score = score_of(recipe.task, y, predicted) if np.isnan(mean) else mean
    return score, predicted


def _search_of(recipe: Recipe) -> Tuned | None:
    """Return the search over the parameters that no option gives, or None if all are given."""
    arguments = recipe.arguments
    if recipe.task == Detector.task:
        raise InputError("--tune needs labels to score by, and one class has none. Choose --nu and --gamma yourself.")
    names = _TUNABLE[arguments.type] + (() if arguments.kernel == "linear" else ("gamma",))
    fixed = {*arguments.given, "C"} if is_asked(arguments, "hard") else arguments.given
    free = tuple(name for name in names if name not in fixed)
    if not free:
        return None
    folds = Folds(_SEARCH_FOLDS, stratified=recipe.task == Classifier.task, may_be_fewer=True)
    return Tuned(estimator_of(recipe), free, folds)
