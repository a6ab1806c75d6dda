"""Building the problem that a `Training` record describes, for the estimators, the command line and audits."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from svm_cvx.base.arrays import Matrix, Vector, append_columns
from svm_cvx.base.segments import ONE_PROBLEM, PerProblem, Segments
from svm_cvx.data import validation
from svm_cvx.formulations.hard_margin import HardMargin
from svm_cvx.formulations.nu_svc import NuClassification, largest_mass
from svm_cvx.formulations.one_class import OneClass
from svm_cvx.formulations.quantile import QuantileRegression
from svm_cvx.formulations.soft_margin import SoftMargin
from svm_cvx.formulations.svr import EpsilonRegression, NuRegression
from svm_cvx.kernels.named import Kernel
from svm_cvx.prediction.model import Training
from svm_cvx.reduction.protocol import Reduction
from svm_cvx.reduction.textbook import Textbook
from svm_cvx.standard.points import Answer

# The problems that a model can have been trained by, under the names that it stores.
BUILDERS: dict[str, type[Textbook]] = {
    kind.builder: kind
    for kind in (SoftMargin, NuClassification, EpsilonRegression, NuRegression, QuantileRegression, OneClass)
}


def problem_of(training: Training, X: Any, y: Any, kernel: Kernel, weights: Any = None) -> Textbook:
    """Return the primal of one problem. `weights` must include the class weights, and X any constant feature."""
    kind = BUILDERS[training.builder]
    fit_intercept = training.fit_intercept if training.intercept_scaling is None else False
    if kind is SoftMargin and math.inf == training.C and not training.parameters:
        return HardMargin.of(X, y, None, kernel, fit_intercept)
    parameters = {name: getattr(training, name) for name in ("C", "p") if name in kind.parameter_names}
    return kind.of(X, y, weights, kernel, fit_intercept, **parameters, **(training.parameters or {}))


def penalty_of(l1: float, l2: float) -> dict[str, float]:
    """Return a builder's parameters for this penalty on w. The default, ½‖w‖², needs none."""
    return {} if (l1, l2) == (0, 1) else {"l1": l1, "l2": l2}


def made_feasible(training: Training, signs: Vector, weights: Vector, segments: Segments = ONE_PROBLEM) -> Training:
    """Return the training with a ν-SVC's ν lowered, if need be, to the largest that any of these problems allows."""
    if not (training.builder == "nu_svc" and training.parameters and training.fit_intercept):
        return training
    largest = float(np.max(largest_mass(signs, weights, segments) / segments.sum(weights)))
    return replace(training, parameters={"nu": min(training.parameters["nu"], largest)})


def with_constant(X: Matrix, training: Training) -> Matrix:
    """Return X, with a constant feature appended if its weight is to be the penalised offset, as in LIBLINEAR."""
    if training.intercept_scaling is None:
        return X
    return append_columns(validation.matrix(X), np.full((X.shape[0], 1), training.intercept_scaling))


def score_factor(reduction: Reduction, answer: Answer) -> PerProblem:
    """Return the factor that gives an answer's scores LIBSVM's scale, on which a ν-SVC's margins are at ±1 too."""
    if not isinstance(reduction, NuClassification):
        return 1.0
    rho = -answer.epsilon
    return 1 / np.where(rho > 0, rho, 1.0)[()]
