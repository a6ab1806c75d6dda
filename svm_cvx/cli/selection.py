"""What `train` does with scikit-learn's estimators: several classes, cross-validation, tuning and calibration.

The transformer is fitted anew in every fold.
"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.pipeline import make_pipeline

from svm_cvx.base.arrays import Indices, Matrix, Vector
from svm_cvx.base.errors import InputError
from svm_cvx.cli.recipe import Recipe
from svm_cvx.cli.scores import score_of
from svm_cvx.estimator import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from svm_cvx.estimator.folds import Grid
from svm_cvx.estimator.svc import largest_nu
from svm_cvx.io.estimators import calibration_of
from svm_cvx.io.files import warn_ignored
from svm_cvx.prediction.calibration import Calibration
from svm_cvx.prediction.predictors import Detector

Split = tuple[Indices, Indices]

_ESTIMATORS: dict[str, Any] = {"svc": SVC, "nu-svc": NuSVC, "svr": SVR, "nu-svr": NuSVR, "one-class": OneClassSVM}
_CALIBRATION_FOLDS = 5  # as in LIBSVM
_SHARES_OF_LARGEST_NU = (0.8, 0.6, 0.4, 0.2, 0.1)  # the widest margin first, since of equal scores the first wins


def estimator_of(recipe: Recipe) -> Any:
    arguments, training = recipe.arguments, recipe.training
    class_weight: Any = recipe.class_weight
    if isinstance(class_weight, list):
        class_weight = dict(zip(np.unique(targets_of(recipe)).tolist(), class_weight, strict=True))
    settings = {
        name: getattr(arguments, name) for name in ("kernel", "degree", "coef0", "tol", "backend", "time_limit")
    }
    settings |= {"C": training.C, "p": training.p, "fit_intercept": training.fit_intercept, "gamma": recipe.gamma}
    settings |= {"class_weight": class_weight, "break_ties": True, **(training.parameters or {})}
    estimator = _ESTIMATORS[arguments.type]()
    return estimator.set_params(**{name: settings[name] for name in estimator.get_params() if name in settings})


def targets_of(recipe: Recipe) -> Vector:
    """y as scikit-learn takes it, to which labels with fractions are no classes."""
    if recipe.task == Detector.task:
        return np.ones(recipe.rows.shape[0])
    y = np.ravel(recipe.data.y)
    has_fractions = recipe.classes is not None and y.dtype.kind == "f" and (recipe.classes % 1).any()
    return recipe.classes.searchsorted(y) if has_fractions else y


def splits_of(recipe: Recipe, y: Vector, folds: int) -> list[Split]:
    """Files are often sorted, so the rows are shuffled, and alike in every run."""
    most = len(y) if recipe.classes is None else np.unique(y, return_counts=True)[1].max()
    if not 2 <= folds <= most:
        raise InputError(f"--cv is {folds}, but these rows allow from 2 to {most} folds.")
    splitter = (KFold if recipe.classes is None else StratifiedKFold)(folds, shuffle=True, random_state=0)
    return list(splitter.split(y, y))


def cross_validated(recipe: Recipe, folds: int, is_calibrated: bool) -> float:
    """The mean of the folds' scores."""
    X, y, scores = recipe.rows, targets_of(recipe), []
    for train, test in splits_of(recipe, y, folds):
        model = _calibrating(recipe, y[train]) if is_calibrated else _pipeline(recipe)
        scores.append(score_of(recipe.task, y[test], model.fit(X[train], y[train]).predict(X[test])))
    return float(np.mean(scores))


def calibration(recipe: Recipe) -> Calibration:
    """Platt's curves, from the scores of held-out rows."""
    y = targets_of(recipe)
    return calibration_of(_calibrating(recipe, y).fit(recipe.rows, y).calibrated_classifiers_[0])


def _pipeline(recipe: Recipe) -> Any:
    return make_pipeline(recipe.transformer(), estimator_of(recipe))


def _calibrating(recipe: Recipe, y: Vector) -> CalibratedClassifierCV:
    classes, counts = np.unique(y, return_counts=True)
    if counts.min() < 2:
        raise InputError(
            f"--probability holds rows out, and class {classes[counts.argmin()]} has too few: it needs 2, and with "
            "--cv or --tune 2 outside every fold. Add rows of that class, or delete it."
        )
    splits = splits_of(recipe, y, min(_CALIBRATION_FOLDS, counts.min()))
    return CalibratedClassifierCV(_pipeline(recipe), cv=splits, ensemble=False)


def tuned(recipe: Recipe, X: Matrix, folds: int) -> tuple[Recipe, dict[str, float]]:
    """With the best values of those of C, ν and γ that no option gives; and these. X is the prepared rows."""
    if recipe.task == Detector.task:
        raise InputError("--tune needs labels to score by, and one class has none. Choose --nu and --gamma yourself.")
    y, training = targets_of(recipe), recipe.training
    axes = _axes(recipe, Grid(estimator_of(recipe), X, y))
    if not (names := [name for name, values in axes.items() if len(values) > 1]):
        warn_ignored("--tune", "the options leave nothing to choose")
        return recipe, {}
    scores = np.zeros([len(values) for values in axes.values()])
    for rows, splits in _prepared_folds(recipe, splits_of(recipe, y, folds)):
        for k, nu in enumerate(axes["nu"]):
            estimator = estimator_of(recipe).set_params(**{"nu": nu} if "nu" in names else {})
            results = Grid(estimator, rows, y).results(axes["C"], axes["gamma"], splits, bar=sys.stderr.isatty())
            scores[k] += len(splits) * results["mean_test_score"].reshape(scores.shape[1:])
    best = dict(zip(axes, np.unravel_index(scores.argmax(), scores.shape), strict=True))
    chosen = {name: axes[name][best[name]] for name in names}
    parameters = {name: chosen.get(name, value) for name, value in (training.parameters or {}).items()}
    training = replace(training, C=chosen.get("C", training.C), parameters=parameters)
    return replace(recipe, training=training, gamma=chosen.get("gamma", recipe.gamma)), chosen


def _axes(recipe: Recipe, grid: Grid) -> dict[str, list[Any]]:
    arguments, C, (Cs, gammas) = recipe.arguments, recipe.training.C, grid.axes(None, None)
    nus = [arguments.nu]
    if arguments.type == "nu-svc" and "nu" not in arguments.given:
        totals, weights = np.unique(grid.y, return_counts=True)[1], recipe.class_weight
        largest = 1.0 if weights == "balanced" else largest_nu(totals * np.array(weights or 1))
        nus = [float(f"{share * largest:.2g}") for share in _SHARES_OF_LARGEST_NU]
    return {
        "nu": nus,
        "C": [1.0 if C is None else C] if C is None or "C" in arguments.given or arguments.hard else Cs,
        "gamma": [recipe.gamma] if "gamma" in arguments.given else gammas,
    }


def _prepared_folds(recipe: Recipe, splits: list[Split]) -> Iterator[tuple[Matrix, list[Split]]]:
    """All rows, as some folds see them. Without a transformer all folds see the same, and share their kernel."""
    if (transformer := recipe.transformer()) is None:
        yield recipe.rows, splits
        return
    for train, test in splits:
        yield transformer.fit(recipe.rows[train]).transform(recipe.rows), [(train, test)]
