"""How well a model of each task does."""

import math

import numpy as np

from svm_cvx.base.arrays import Vector
from svm_cvx.prediction.predictors import Classifier, Detector, Regressor

NAMES = {Classifier.task: "accuracy", Regressor.task: "R²", Detector.task: "fraction inside"}


def score_of(task: str, y: Vector | None, predicted: Vector) -> float:
    """R² is NaN for targets that do not vary."""
    if task == Detector.task or y is None:
        return float(np.mean(predicted == 1))
    if task == Classifier.task:
        return float(np.mean(predicted == np.ravel(y)))
    return 1 - float(np.mean((np.ravel(y) - predicted) ** 2)) / (float(np.var(y)) or math.nan)
