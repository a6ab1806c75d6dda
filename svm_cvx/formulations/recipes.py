"""From the record of a training to its formulation, for the estimators, the command line and audits."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from svm_cvx.base.arrays import Matrix, Vector, append_columns
from svm_cvx.data import validation
from svm_cvx.formulations.base import Formulation
from svm_cvx.formulations.hard_margin import hard_margin_primal
from svm_cvx.formulations.nu_svc import NuSolution, largest_mass, nu_svc
from svm_cvx.formulations.one_class import one_class
from svm_cvx.formulations.quantile import quantile_regression
from svm_cvx.formulations.soft_margin import soft_margin_primal
from svm_cvx.formulations.svr import nu_svr, svr
from svm_cvx.kernels.named import Kernel
from svm_cvx.prediction.model import MARGIN, Training
from svm_cvx.solution import Solution

# Each builder, and the fields of a `Training` that it takes.
BUILDERS: dict[str, tuple[Callable[..., Formulation], tuple[str, ...]]] = {
    MARGIN: (soft_margin_primal, ("C", "p", "fit_intercept")),
    "nu_svc": (nu_svc, ("fit_intercept",)),
    "svr": (svr, ("C", "p", "fit_intercept")),
    "nu_svr": (nu_svr, ("C", "fit_intercept")),
    "quantile_regression": (quantile_regression, ("C", "fit_intercept")),
    "one_class": (lambda X, _, **settings: one_class(X, **settings), ()),
}


def formulation_of(training: Training, X: Any, y: Any, kernel: Kernel, weights: Any = None) -> Formulation:
    """The primal of one problem. The `weights` include those of the classes, and X any constant feature."""
    (builder, names), settings = BUILDERS[training.builder], dict(training.parameters or {})
    settings |= {name: getattr(training, name) for name in names}
    if training.intercept_scaling is not None:
        settings["fit_intercept"] = False
    if builder is soft_margin_primal and math.inf == training.C and not training.parameters:
        return hard_margin_primal(X, y, kernel=kernel, fit_intercept=bool(settings["fit_intercept"]))
    return builder(X, y, sample_weight=weights, kernel=kernel, **settings)


def penalty_of(l1: float, l2: float) -> dict[str, float]:
    """As a builder's parameters, which leave the plain ½‖w‖² unsaid."""
    return {} if (l1, l2) == (0, 1) else {"l1": l1, "l2": l2}


def made_feasible(training: Training, signs: Vector, weights: Vector) -> Training:
    """With a ν-SVC's ν lowered, if need be, to the largest that these two classes allow."""
    if not (training.builder == "nu_svc" and training.parameters and training.fit_intercept):
        return training
    largest = largest_mass(signs, weights) / float(weights.sum())
    return replace(training, parameters={"nu": min(training.parameters["nu"], largest)})


def with_constant(X: Matrix, training: Training) -> Matrix:
    """X, and a constant feature if its weight stands for the offset. That is then penalised, as in LIBLINEAR."""
    if training.intercept_scaling is None:
        return X
    return append_columns(validation.matrix(X), np.full((X.shape[0], 1), training.intercept_scaling))


def score_factor(solution: Solution) -> float:
    """What gives its scores the scale of LIBSVM's, which are ±1 on the margins of a ν-SVC too."""
    return 1 / solution.rho if isinstance(solution, NuSolution) and solution.rho > 0 else 1.0
