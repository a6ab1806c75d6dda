"""`--probability`: the estimators' calibration, with the preprocessing fitted anew in each fold."""

from collections.abc import Iterator

import numpy as np

from svm_cvx.base.arrays import Indices, Matrix
from svm_cvx.base.errors import InputError
from svm_cvx.cli.folds import in_folds_of
from svm_cvx.cli.recipe import Recipe
from svm_cvx.cli.selection import estimator_of, pipeline_of, targets_of
from svm_cvx.estimator.base import fitted_model
from svm_cvx.estimator.probabilities import fit_calibration
from svm_cvx.estimator.sklearn_private import take_rows
from svm_cvx.prediction.calibration import Calibration
from svm_cvx.prediction.model import Model
from svm_cvx.prediction.predictors import Predictor


def calibration(recipe: Recipe, model: Model, X: Matrix) -> Calibration:
    """Return Platt's curves for a model that was trained on the preprocessed rows X."""
    y = targets_of(recipe)
    _, class_indices, counts = np.unique(y, return_inverse=True, return_counts=True)
    if counts.min() < 2:
        raise InputError(
            f"--probability holds rows out in folds, and class {recipe.classes[counts.argmin()]} has only one. "
            "Add rows of that class, or delete it."
        )

    def train_folds(folds: list[Indices]) -> Iterator[tuple[Predictor, Matrix]]:
        with in_folds_of("--probability"):
            for held_out in folds:
                train = np.delete(np.arange(len(y)), held_out)
                pipeline = pipeline_of(recipe, estimator_of(recipe)).fit(take_rows(recipe.rows, train), y[train])
                yield fitted_model(pipeline[-1]).predictor, pipeline[:-1].transform(recipe.rows)

    return fit_calibration(model.predictor, X, class_indices, np.ones(len(y)), train_folds)
