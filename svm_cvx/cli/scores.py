"""The score that `train` reports for each task: accuracy, R², or the fraction of rows inside."""

import math

import numpy as np

from svm_cvx.base.arrays import Vector
from svm_cvx.prediction.predictors import Classifier, Detector, Regressor

NAMES = {Classifier.task: "accuracy", Regressor.task: "R²", Detector.task: "fraction inside"}


def score_of(task: str, y: Vector | None, predicted: Vector) -> float:
    """Return the task's score. R² is NaN if the targets do not vary."""
    if task == Detector.task or y is None:
        return float(np.mean(predicted == 1))
    if task == Classifier.task:
        return float(np.mean(predicted == np.ravel(y)))
    squared_error = float(np.mean((np.ravel(y) - predicted) ** 2))
    variance = float(np.var(y))
    return 1 - squared_error / variance if variance else math.nan
