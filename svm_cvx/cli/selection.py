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
from svm_cvx.cli.recipe import Recipe, is_asked
from svm_cvx.cli.scores import score_of
from svm_cvx.estimator import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from svm_cvx.estimator.base import fits_of
from svm_cvx.estimator.folds import Grid
from svm_cvx.estimator.svc import largest_nu
from svm_cvx.io.estimators import calibration_of
from svm_cvx.io.files import warn_ignored
from svm_cvx.prediction.calibration import Calibration
from svm_cvx.prediction.predictors import Detector

Split = tuple[Indices, Indices]

_ESTIMATORS: dict[str, Any] = {"svc": SVC, "nu-svc": NuSVC, "svr": SVR, "nu-svr": NuSVR, "one-class": OneClassSVM}
_CALIBRATION_FOLDS = 5  # as in LIBSVM
_SHARE_OF_LARGEST_NU = 0.8  # the most that is chosen, since a fold's classes may be less even than those of all rows


def estimator_of(recipe: Recipe, kind: Any = None) -> Any:
    """Of the type that the options name, unless another kind is given."""
    arguments, training = recipe.arguments, recipe.training
    class_weight: Any = recipe.class_weight
    if isinstance(class_weight, list):
        class_weight = dict(zip(np.unique(targets_of(recipe)).tolist(), class_weight, strict=True))
    settings = {
        name: getattr(arguments, name) for name in ("kernel", "degree", "coef0", "tol", "backend", "time_limit")
    }
    settings |= {"C": training.C, "p": training.p, "fit_intercept": training.fit_intercept, "gamma": recipe.gamma}
    settings |= {"class_weight": class_weight, **(training.parameters or {})}
    settings["break_ties"] = not getattr(arguments, "libsvm", False)  # LIBSVM's format gives a tie to the first class
    estimator = (kind or _ESTIMATORS[arguments.type])()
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
    finds_nu = recipe.arguments.type == "nu-svc" and not is_asked(recipe.arguments, "nu")
    kind = SVC if finds_nu else None
    Cs, gammas = Grid(estimator_of(recipe, kind), X, y).axes(None, None)
    if not finds_nu and (training.C is None or is_asked(recipe.arguments, "C") or is_asked(recipe.arguments, "hard")):
        Cs = [training.C or 1.0]
    if "gamma" in recipe.arguments.given:
        gammas = [recipe.gamma]
    sizes = {"C": len(Cs), "gamma": len(gammas)}
    if max(sizes.values()) == 1:
        warn_ignored("--tune", "the options leave nothing to choose")
        return recipe, {}
    totals = 0
    for rows, splits in _prepared_folds(recipe, splits_of(recipe, y, folds)):
        results = Grid(estimator_of(recipe, kind), rows, y).results(Cs, gammas, splits, bar=sys.stderr.isatty())
        totals += len(splits) * results["mean_test_score"]
    if np.isnan(totals).all():
        raise InputError("--tune has no score to go by: R² needs two rows in every fold. Lower --cv.")
    chosen = {name: value for name, value in results["params"][np.nanargmax(totals)].items() if sizes[name] > 1}
    recipe = replace(recipe, gamma=chosen.get("gamma", recipe.gamma))
    if not finds_nu:
        return replace(recipe, training=replace(training, C=chosen.get("C", training.C))), chosen
    parameters = {"nu": _nu_of(estimator_of(recipe, SVC).set_params(C=chosen.pop("C")), X, y)}
    return replace(recipe, training=replace(training, parameters=parameters)), parameters | chosen


def _nu_of(estimator: SVC, X: Matrix, y: Vector) -> float:
    """A C-SVC is the ν-SVC with ν = Σα/(CS) (Chang and Lin, "Training ν-support vector classifiers", 2001).

    So ν is found through C. A grid of its own would hold cells that stand for a C beyond float64's reach.
    """
    fits = fits_of(estimator, X, y)
    nu = np.abs(fits.coefficients).sum() / (estimator.C * fits.problems.weights.sum())
    largest = largest_nu(np.unique(y, return_counts=True)[1] * estimator.class_weight_)
    return float(min(nu, _SHARE_OF_LARGEST_NU * largest))


def _prepared_folds(recipe: Recipe, splits: list[Split]) -> Iterator[tuple[Matrix, list[Split]]]:
    """All rows, as some folds see them. Without a transformer all folds see the same, and share their kernel."""
    if (transformer := recipe.transformer()) is None:
        yield recipe.rows, splits
        return
    for train, test in splits:
        yield transformer.fit(recipe.rows[train]).transform(recipe.rows), [(train, test)]
