"""`OneClassSVM`, which detects rows that are unlike the training rows."""

from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin

from svm_cvx.base.arrays import Matrix, Vector
from svm_cvx.estimator.kernelised import KernelEstimator
from svm_cvx.estimator.posing import Posed, one_problem
from svm_cvx.estimator.settings import PUBLIC_MODULE, parameters
from svm_cvx.prediction.model import Training
from svm_cvx.prediction.predictors import Detector
from svm_cvx.reduction.unlabelled import OUTSIDE_AND_INSIDE


@parameters
class OneClassSVM(OutlierMixin, KernelEstimator):
    """scikit-learn's `OneClassSVM`, solved to a certified relative duality gap of `tol`.

    It finds a region that holds most training rows. `predict` gives +1 inside and on the boundary, and −1 outside.

    Parameters
    ----------
    nu : float, default=0.5
        In (0, 1]. It is at least the fraction of rows left outside, and at most that of support vectors.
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
    offset_ : ndarray of shape (1,)
        The value of `score_samples` on the boundary.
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
    >>> from svm_cvx.estimator import OneClassSVM
    >>> OneClassSVM(nu=0.1, gamma=0.1).fit([[0], [1], [2]]).predict([[1], [10]]).tolist()
    [1, -1]
    """

    nu: float = 0.5

    __module__ = PUBLIC_MODULE
    _predictor_type = Detector

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Solve the training problem to a certified relative duality gap of `tol`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows. With `kernel="precomputed"`, their square kernel matrix.
        y : ignored
            It is accepted for the sake of pipelines.
        sample_weight : array-like of shape (n_samples,) or float, optional
            Weights that are not negative. A weight of k equals k copies of the row.

        Returns
        -------
        self
            The fitted estimator. A fit that is not certified raises a `ConvergenceWarning`.
        """
        self._fit(X, y, sample_weight)
        return self

    def decision_function(self, X: Any) -> Vector:
        """Return f(x) for each row of X. It is ≥ 0 inside and on the boundary, and negative outside."""
        X = self._validated(X)
        return self._model.decision_function(X)

    def score_samples(self, X: Any) -> Vector:
        """Return f(x) without its offset, for each row of X. Lower values are more unusual."""
        return self.decision_function(X) + self.offset_

    @property
    def offset_(self) -> Vector:
        """The value of `score_samples` on the boundary."""
        return -self.intercept_

    def _training(self) -> Training:
        return Training(None, 1.0, True, True, "one_class", {"nu": self.nu})

    def _training_data(self, X: Any, y: Any) -> tuple[Matrix, Vector]:
        return super()._training_data(X, np.ones(_count_rows(X)))

    def _pose(self, y: Vector, weights: Vector) -> Posed:
        return one_problem(y, weights, OUTSIDE_AND_INSIDE)


def _count_rows(X: Any) -> tuple[int, ...]:
    if isinstance(X, list | tuple):  # its items may be objects that NumPy cannot make an array of
        return (len(X),)
    return (X if hasattr(X, "shape") else np.asarray(X)).shape[:1]
