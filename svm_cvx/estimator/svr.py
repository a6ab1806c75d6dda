"""The regressors with a kernel."""

import math
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin

from svm_cvx.base.arrays import Matrix, Vector
from svm_cvx.base.errors import InputError
from svm_cvx.data import validation
from svm_cvx.estimator.base import Estimator
from svm_cvx.estimator.kernelised import KernelEstimator, WithSlacks
from svm_cvx.estimator.posing import Posed, one_problem
from svm_cvx.estimator.problems import Fits
from svm_cvx.estimator.settings import PUBLIC, parameters
from svm_cvx.estimator.training import Trainer
from svm_cvx.prediction.model import Training
from svm_cvx.prediction.predictors import Regressor

_RISING = 16.0 ** np.arange(9)  # the values of C that are tried for inf, as multiples of the targets' range


class Regressing(RegressorMixin, Estimator):
    _predictor_type = Regressor

    def _training_data(self, X: Any, y: Any) -> tuple[Matrix, Vector]:
        X, y = super()._training_data(X, y)
        return X, validation.targets(y, len(y))

    def _pose(self, y: Vector, weights: Vector) -> Posed:
        return one_problem(y, weights)


@parameters
class SVR(Regressing, WithSlacks):
    """scikit-learn's `SVR`, solved to a certified relative duality gap of `tol`.

    `epsilon` is in the units of y, and `C=inf` keeps every row within it. `p`, `l1` and `l2` are as in `svr`, and
    `constraints` is a function as for `Formulation.subject_to`. `reports_` holds the KKT report.
    """

    epsilon: float = 0.1

    __module__ = PUBLIC

    def _training(self) -> Training:
        return self._training_by("svr", epsilon=self.epsilon)

    def _solved(self, trainer: Trainer, posed: Posed) -> Fits:
        """The hinge is an exact penalty: once no α is at its bound, a larger C has the same optimum."""
        if math.inf != self.C or self.p != 1:
            return super()._solved(trainer, posed)
        for C in _RISING * (np.ptp(posed.problems.y) or 1.0):
            [fits] = trainer.fit(posed.problems, [C])
            if (np.abs(fits.coefficients) < C * posed.problems.weights / 2).all():
                return fits
        raise InputError(
            f"With C=inf every row must lie within epsilon of f, and at C = {C:.3g} no such f is in sight. "
            "Give a finite C, or raise epsilon."
        )


@parameters
class NuSVR(Regressing, KernelEstimator):
    """scikit-learn's `NuSVR`, solved to a certified relative duality gap of `tol`.

    `nu` is at least the fraction of rows outside the tube, whose width is found. `reports_` holds the KKT report.
    """

    nu: float = 0.5
    C: float = 1.0

    __module__ = PUBLIC

    def _training(self) -> Training:
        return Training(self.C, 1.0, True, True, "nu_svr", {"nu": self.nu})
