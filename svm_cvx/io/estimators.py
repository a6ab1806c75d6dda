"""Extracting a savable model from a fitted estimator, which may be inside a pipeline, a search or a calibration."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from svm_cvx import estimator
from svm_cvx.base.arrays import Matrix, dense
from svm_cvx.base.errors import InputError
from svm_cvx.estimator.base import Estimator, fitted_model
from svm_cvx.estimator.own_models import CvxpyEstimator, linear_model
from svm_cvx.estimator.sklearn_private import calibrated_members
from svm_cvx.estimator.svc import calibration_of
from svm_cvx.io.transformers import USE_SKOPS, preprocessing_of
from svm_cvx.prediction.calibration import Calibrated
from svm_cvx.prediction.model import Model, Scaling

# For estimating how much the rounding errors of a scaler change the scores of a one-class model:
_PROBES = 32  # how many support vectors are perturbed
_SAFETY_FACTOR = 4  # multiplies the largest change in their scores
_MAX_GROWTH = 1e-4  # the limit on the estimate, relative to |b|; a row far from the data scores −|b|


def model_of_estimator(trained: Any) -> Model | Calibrated:
    steps, final = unwrapped(trained)
    if not hasattr(final, "calibrated_classifiers_"):
        model = model_with_steps(steps, final)
        calibration = calibration_of(final)  # None unless the estimator has probability=True
        return model if calibration is None else Calibrated((model,), (calibration,), keeps_labels=True)
    members = []
    calibrations = []
    for classifier, calibration in calibrated_members(final):
        member_steps, member = unwrapped(classifier)
        members.append(model_with_steps([*steps, *member_steps], member))
        calibrations.append(calibration)
        is_by_pair = len(final.classes_) > 2 and getattr(member, "decision_function_shape", None) == "ovo"
        if is_by_pair or len(member.classes_) != len(final.classes_):
            raise InputError(f"A calibration can be saved only if each fold has a score for each class. {USE_SKOPS}")
    return Calibrated(tuple(members), tuple(calibrations))


def unwrapped(trained: Any) -> tuple[list[Any], Any]:
    """Return the transformers that precede the final estimator, and that estimator."""
    if isinstance(trained, FrozenEstimator):
        return unwrapped(trained.estimator)
    if isinstance(trained, Pipeline):
        steps, final = unwrapped(trained.steps[-1][1])
        return [*(step for _, step in trained.steps[:-1]), *steps], final
    if hasattr(trained, "best_estimator_"):
        return unwrapped(trained.best_estimator_)
    return [], trained


def model_with_steps(steps: Sequence[Any], final: Any) -> Model:
    """Return the model of the estimator `final`, with the transformers `steps` as its preprocessing."""
    if isinstance(final, CvxpyEstimator) and final.__sklearn_is_fitted__():
        return replace(linear_model(final), **preprocessing_of(steps))
    if not (isinstance(final, Estimator) and final.__sklearn_is_fitted__()):
        raise InputError(_why_no_model(final))
    model = replace(fitted_model(final), **preprocessing_of(steps))
    if isinstance(final, estimator.OneClassSVM) and model.scaling is not None:
        model = _with_scaling_error(model, model.scaling, final.support_vectors_)
    return model


def _with_scaling_error(model: Model, scaling: Scaling, support_vectors: Matrix) -> Model:
    """Return a one-class model whose resolution also covers the rounding errors of its scaler.

    scikit-learn's scalers round differently from `Scaling`, especially in float32, yet rows on the boundary must stay
    inside. So some support vectors are perturbed by such errors, and the resolution grows by the change in their
    scores. The growth is limited, so that it cannot hide a row that is clearly outside.
    """
    predictor = model.predictor
    if predictor.resolution is None or support_vectors.shape[0] == 0:
        return model
    rng = np.random.default_rng(0)
    rows = dense(support_vectors[rng.integers(support_vectors.shape[0], size=_PROBES)])
    errors = np.finfo(rows.dtype).eps * (np.abs(rows) + np.abs(scaling.mean / scaling.scale))
    errors *= np.ptp(rows, axis=0) > 0  # Both scalers centre a constant column exactly.
    scores_of = replace(predictor, resolution=None).decision_function
    perturbed = rows + errors * rng.choice([-1, 1], rows.shape)
    change = np.abs(scores_of(perturbed) - scores_of(rows)).max()
    growth = min(_SAFETY_FACTOR * change, _MAX_GROWTH * abs(predictor.b))
    return replace(model, predictor=replace(predictor, resolution=predictor.resolution + growth))


def is_unfitted(given: Any) -> bool:
    """Return whether this is one of the package's estimators, a search or a calibration, and has not been fitted."""
    is_ours = type(given).__module__.partition(".")[0] == "svm_cvx"
    is_savable = is_ours or isinstance(given, CalibratedClassifierCV) or hasattr(given, "refit")
    return is_savable and hasattr(given, "fit") and not any(key.endswith("_") for key in vars(given))


def _why_no_model(given: Any) -> str:
    """Return the message that explains why `given` cannot be saved."""
    name = type(given).__name__
    package = type(given).__module__.partition(".")[0]
    if getattr(given, "refit", True) is False:
        return f"This {name} has refit=False, so it keeps no best estimator. Fit one with its best_params_."
    if "Threshold" in name:
        return f"A {name} cannot be saved: a model holds no threshold. Save its estimator_ without it. {USE_SKOPS}"
    if is_unfitted(given):
        return f"This {name} is not fitted. Call fit first."
    if package == "svm_cvx" and hasattr(given, "solve"):
        return f"A {name} is a problem, not a model. Give the result of its solve()."
    if package == "sklearn" and name in estimator.__all__:
        return f"This is scikit-learn's {name}, which has no certificate. Fit svm_cvx.estimator.{name} in its place."
    return (
        f"A {name} cannot be saved. Give a Solution or a fitted estimator of svm_cvx.estimator, which may be in a "
        f"Pipeline, a search or a CalibratedClassifierCV. {USE_SKOPS}"
    )
