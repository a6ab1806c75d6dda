"""The options as a scikit-learn `Pipeline`, for several classes, cross-validation and tuning."""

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
    recipe: Recipe  # with the chosen values
    values: dict[str, float]
    score: float | None  # the best in the search


def estimator_of(recipe: Recipe) -> Any:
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
    """y as scikit-learn takes it, to which labels with fractions are no classes."""
    if recipe.task == Detector.task:
        return np.ones(recipe.rows.shape[0])
    y = np.ravel(recipe.data.y)
    has_fractions = recipe.classes is not None and y.dtype.kind == "f" and (recipe.classes % 1).any()
    return recipe.classes.searchsorted(y) if has_fractions else y


def pipeline_of(recipe: Recipe, estimator: Any) -> Pipeline:
    return make_pipeline(recipe.transformer(), estimator)


def tuned(recipe: Recipe, X: Matrix) -> Choice:
    """X is the prepared rows."""
    if (search := _search_of(recipe)) is None:
        warn_ignored("--tune", "the options leave nothing to choose")
        return Choice(recipe, {}, None)
    with in_folds_of("--tune"):
        values, score = search.search(X, targets_of(recipe))
    training = recipe.training
    others = {name: values.get(name, value) for name, value in (training.parameters or {}).items()}
    training = replace(training, C=values.get("C", training.C), parameters=others)
    return Choice(replace(recipe, training=training, gamma=values.get("gamma", recipe.gamma)), values, score)


def cross_validated(recipe: Recipe, folds: int) -> tuple[float, Vector]:
    """The mean of the folds' scores, and each row's prediction by the fold that held it out.

    The preparation and any search are repeated in each fold, so the held-out rows have no part in either.
    """
    y = targets_of(recipe)
    search = _search_of(recipe) if recipe.arguments.tune else None
    pipeline = pipeline_of(recipe, search or estimator_of(recipe))
    splits = Folds(folds, by_class=recipe.task == Classifier.task).split(None, y)
    with in_folds_of("--cv"):
        predicted = cross_val_predict(pipeline, recipe.rows, y, cv=splits)
    mean = float(np.mean([score_of(recipe.task, y[test], predicted[test]) for _, test in splits]))
    # R² is undefined on a fold of one row, or of equal targets. Then all held-out predictions are scored together.
    return score_of(recipe.task, y, predicted) if np.isnan(mean) else mean, predicted


def _search_of(recipe: Recipe) -> Tuned | None:
    """For the parameters that no option gives. None if there are none."""
    arguments = recipe.arguments
    if recipe.task == Detector.task:
        raise InputError("--tune needs labels to score by, and one class has none. Choose --nu and --gamma yourself.")
    names = _TUNABLE[arguments.type] + (() if arguments.kernel == "linear" else ("gamma",))
    held = {*arguments.given, "C"} if is_asked(arguments, "hard") else arguments.given
    if not (free := tuple(name for name in names if name not in held)):
        return None
    return Tuned(estimator_of(recipe), free, Folds(_SEARCH_FOLDS, recipe.task == Classifier.task, may_be_fewer=True))
