"""The regressors with a kernel."""

import math
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin

from svm_cvx.base.arrays import Matrix, Vector
from svm_cvx.base.errors import InputError
from svm_cvx.data import validation
from svm_cvx.estimator.base import Estimator
from svm_cvx.estimator.kernelised import KernelEstimator, SlackEstimator
from svm_cvx.estimator.posing import Posed, one_problem
from svm_cvx.estimator.problems import Fits
from svm_cvx.estimator.settings import PUBLIC_MODULE, parameters
from svm_cvx.estimator.training import Trainer
from svm_cvx.prediction.model import Training
from svm_cvx.prediction.predictors import Regressor

_TRIAL_CS = 16.0 ** np.arange(9)  # the values of C that are tried for inf, as multiples of the targets' range


class RegressionEstimator(RegressorMixin, Estimator):
    """The base of the regressors, which solve one problem on real targets."""

    _predictor_type = Regressor

    def _training_data(self, X: Any, y: Any) -> tuple[Matrix, Vector]:
        X, y = super()._training_data(X, y)
        return X, validation.targets(y, len(y))

    def _pose(self, y: Vector, weights: Vector) -> Posed:
        return one_problem(y, weights)


@parameters
class SVR(RegressionEstimator, SlackEstimator):
    """scikit-learn's `SVR`, solved to a certified relative duality gap of `tol`.

    It solves the problem of `svr`: regression in which errors up to `epsilon` cost nothing.

    Parameters
    ----------
    C : float, default=1.0
        The weight of the loss against the penalty on w. `inf` keeps every row within the tube.
    epsilon : float, default=0.1
        The half-width of the tube within which an error costs nothing, in the units of y.
    kernel : {"rbf", "linear", "poly", "precomputed"} or callable, default="rbf"
        The kernel, which must be positive semidefinite. A callable takes two sets of rows and returns their matrix.
    degree : int, default=3
        The degree of the kernel "poly", (gamma·⟨x, x′⟩ + coef0)^degree.
    gamma : {"scale", "auto"} or float, default="scale"
        The coefficient in "rbf" and "poly". "scale" is 1/(n_features·X.var()), and "auto" is 1/n_features.
    coef0 : float, default=0.0
        The constant in the kernel "poly".
    cache_size : float, default=200
        The memory for cached kernel values, in MB.
    shrinking : bool, default=True
        Accepted for compatibility, and not used.
    p : float, default=1.0
        The exponent of the slacks in the objective: 1 gives the usual loss, and 2 its square.
    l1, l2 : float, default=0.0 and 1.0
        The penalty on the weights is l1·‖w‖₁ + l2·½‖w‖². Other values than the defaults need the linear kernel.
    fit_intercept : bool, default=True
        Whether f has an offset b.
    constraints : callable, optional
        A function that returns constraints on w, as for `Formulation.subject_to`. It needs the linear kernel.
    tol : float, default=1e-8
        The relative duality gap to certify.
    max_iter : int, default=-1
        The most iterations of this package's methods on each problem, or -1 for no limit.
    time_limit : float, optional
        The most seconds for each problem. Problems that are solved together pool their time.
    backend : str or callable, default="auto"
        The solver, as for `Formulation.solve`.
    verbose : bool, default=False
        Whether to show a progress bar, and then print a line for each problem.

    Attributes
    ----------
    reports_ : tuple of KKTReport
        The certificate of the one problem.
    support_, support_vectors_, n_support_ : ndarray
        The support vectors' indices in X, their rows, and their number.
    dual_coef_ : ndarray of shape (1, n_support_vectors)
        The support vectors' coefficients in f, in scikit-learn's layout.
    coef_ : ndarray of shape (1, n_features)
        The weights w, for the linear kernel only.
    intercept_ : ndarray of shape (1,)
        The offset b.
    n_iter_ : int
        The solver's iterations.
    fit_status_ : int
        0 if the fit is certified, and otherwise 1.
    shape_fit_ : tuple of int
        The shape of X in the fit.
    n_features_in_ : int
        The number of features in the fit.
    feature_names_in_ : ndarray of str
        Their names, if X had any.

    Examples
    --------
    >>> from svm_cvx.estimator import SVR
    >>> model = SVR(kernel="linear", C=10, epsilon=0.5).fit([[0], [1], [2]], [0, 2, 4])
    >>> model.coef_.round(6).tolist(), model.predict([[3]]).round(6).tolist()
    ([[1.5]], [5.0])
    """

    epsilon: float = 0.1

    __module__ = PUBLIC_MODULE

    def _training(self) -> Training:
        return self._training_by("svr", epsilon=self.epsilon)

    def _solved(self, trainer: Trainer, posed: Posed) -> Fits:
        """Solve the problem. For C=inf, raise a finite C until no α is near its bound.

        The hinge is an exact penalty: once no α is at its bound, every larger C has the same optimum.
        """
        if math.inf != self.C or self.p != 1:
            return super()._solved(trainer, posed)
        for C in _TRIAL_CS * (np.ptp(posed.problems.y) or 1.0):
            [fits] = trainer.fit(posed.problems, [C])
            if (np.abs(fits.coefficients) < C * posed.problems.weights / 2).all():
                return fits
        raise InputError(
            f"With C=inf every row must lie within epsilon of f, and no such f was found up to C = {C:.3g}. "
            "Give a finite C, or raise epsilon."
        )


@parameters
class NuSVR(RegressionEstimator, KernelEstimator):
    """scikit-learn's `NuSVR`, solved to a certified relative duality gap of `tol`.

    It solves the problem of `nu_svr`, which finds the width of the tube by itself.

    Parameters
    ----------
    nu : float, default=0.5
        In (0, 1]. It is at least the fraction of rows outside the tube, and at most that of support vectors.
    C : float, default=1.0
        The weight of the loss against the penalty on w.
    kernel : {"rbf", "linear", "poly", "precomputed"} or callable, default="rbf"
        The kernel, which must be positive semidefinite. A callable takes two sets of rows and returns their matrix.
    degree : int, default=3
        The degree of the kernel "poly", (gamma·⟨x, x′⟩ + coef0)^degree.
    gamma : {"scale", "auto"} or float, default="scale"
        The coefficient in "rbf" and "poly". "scale" is 1/(n_features·X.var()), and "auto" is 1/n_features.
    coef0 : float, default=0.0
        The constant in the kernel "poly".
    cache_size : float, default=200
        The memory for cached kernel values, in MB.
    shrinking : bool, default=True
        Accepted for compatibility, and not used.
    tol : float, default=1e-8
        The relative duality gap to certify.
    max_iter : int, default=-1
        The most iterations of this package's methods on each problem, or -1 for no limit.
    time_limit : float, optional
        The most seconds for each problem. Problems that are solved together pool their time.
    backend : str or callable, default="auto"
        The solver, as for `Formulation.solve`.
    verbose : bool, default=False
        Whether to show a progress bar, and then print a line for each problem.

    Attributes
    ----------
    reports_ : tuple of KKTReport
        The certificate of the one problem.
    support_, support_vectors_, n_support_ : ndarray
        The support vectors' indices in X, their rows, and their number.
    dual_coef_ : ndarray of shape (1, n_support_vectors)
        The support vectors' coefficients in f, in scikit-learn's layout.
    coef_ : ndarray of shape (1, n_features)
        The weights w, for the linear kernel only.
    intercept_ : ndarray of shape (1,)
        The offset b.
    n_iter_ : int
        The solver's iterations.
    fit_status_ : int
        0 if the fit is certified, and otherwise 1.
    shape_fit_ : tuple of int
        The shape of X in the fit.
    n_features_in_ : int
        The number of features in the fit.
    feature_names_in_ : ndarray of str
        Their names, if X had any.

    Examples
    --------
    >>> from svm_cvx.estimator import NuSVR
    >>> NuSVR(kernel="linear", C=10).fit([[0], [1], [2]], [0, 2, 4]).predict([[3]]).round(6).tolist()
    [6.0]
    """

    nu: float = 0.5
    C: float = 1.0

    __module__ = PUBLIC_MODULE

    def _training(self) -> Training:
        return Training(self.C, 1.0, True, True, "nu_svr", {"nu": self.nu})
