"""The model within a fitted estimator or pipeline."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from svm_cvx.base.errors import InputError
from svm_cvx.data import validation
from svm_cvx.estimator.base import Estimator, fitted_model
from svm_cvx.estimator.search import Search
from svm_cvx.prediction.model import Model, Scaling


def model_of_estimator(trained: Any) -> Model:
    if isinstance(trained, Estimator) and trained.__sklearn_is_fitted__():
        return fitted_model(trained)
    if isinstance(trained, Search) and hasattr(trained, "best_estimator_"):
        return fitted_model(trained.best_estimator_)
    if isinstance(trained, Pipeline) and len(trained) == 1:
        return model_of_estimator(trained[0])
    if isinstance(trained, Pipeline) and len(trained) == 2 and type(scaler := trained[0]) is StandardScaler:
        model = model_of_estimator(trained[1])
        return replace(model, feature_names=validation.fitted_names(scaler), scaling=scaling_of(scaler))
    raise InputError(_why_no_model(trained))


def _why_no_model(given: Any) -> str:
    name, package = type(given).__name__, type(given).__module__.partition(".")[0]
    if isinstance(given, Pipeline):
        steps = ", ".join(type(step).__name__ for _, step in given.steps)
        return f"A Pipeline of {steps} cannot be saved: a model holds one StandardScaler at most. Pickle it instead."
    if hasattr(given, "best_estimator_"):
        return f"A {name} cannot be saved. Give its best_estimator_."
    if package == "svm_cvx" and hasattr(given, "fit"):
        return f"This {name} is not fitted. Call fit first."
    if package == "svm_cvx" and hasattr(given, "solve"):
        return f"A {name} is a problem, and no model. Give the result of its solve()."
    if package == "sklearn":
        return f"This is scikit-learn's {name}, which has no certificate. Fit svm_cvx.estimator.SVC in its place."
    return (
        f"A {name} cannot be saved. Give a Solution or a fitted estimator of svm_cvx.estimator, "
        "alone or in a Pipeline behind a StandardScaler."
    )


def scaling_of(scaler: StandardScaler) -> Scaling:
    ones = np.ones(scaler.n_features_in_)
    return Scaling(scaler.mean_ if scaler.with_mean else 0 * ones, scaler.scale_ if scaler.with_std else ones)
