"""The estimators that choose their own C and γ."""

from dataclasses import field
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.metrics import check_scoring
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from svm_cvx.base.arrays import Vector
from svm_cvx.base.errors import InputError
from svm_cvx.estimator.folds import Grid
from svm_cvx.estimator.inputs import row_weights
from svm_cvx.estimator.kernelised import KernelEstimator
from svm_cvx.estimator.pickling import VersionedEstimator
from svm_cvx.estimator.scorers import takes_weights
from svm_cvx.estimator.settings import (
    PUBLIC_MODULE,
    ClassifierParameters,
    FormulationParameters,
    KernelParameters,
    SolverParameters,
    parameters,
)
from svm_cvx.estimator.svc import SVC, require_probability
from svm_cvx.estimator.svr import SVR

_SEARCH_PARAMETERS = ("Cs", "gammas", "cv", "scoring", "progress")
# The fitted attributes that are those of the best estimator.
_FORWARDED_ATTRIBUTES = (
    *("coef_", "dual_coef_", "feature_names_in_", "intercept_", "n_features_in_", "n_support_"),
    *("reports_", "support_", "support_vectors_", "class_weight_", "fit_status_", "n_iter_", "shape_fit_"),
)


@parameters
class TunedEstimator(FormulationParameters, KernelParameters, SolverParameters, VersionedEstimator):
    """The base of `SVCCV` and `SVRCV`. Its parameters are those of the search, and those that it passes to each fit."""

    Cs: Any = field(default=None, kw_only=False)
    gammas: Any = field(default=None, kw_only=False)
    cv: Any = field(default=5, kw_only=False)
    scoring: Any = field(default=None, kw_only=False)
    progress: bool = False
    cache_size: float = 500  # the folds share it

    _estimator_class: ClassVar[type[KernelEstimator]]

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Cross-validate every combination of C and gamma, and fit the best one to all rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows. With `kernel="precomputed"`, their square kernel matrix.
        y : array-like of shape (n_samples,)
            The labels, or in regression the targets.
        sample_weight : array-like of shape (n_samples,) or float, optional
            Row weights, which count in the fits and in the scores.
        groups : array-like of shape (n_samples,), optional
            Each row's group, for a splitter such as `GroupKFold`.

        Returns
        -------
        self
            The fitted search. If any fit is not certified, it raises a `ConvergenceWarning`.
        """
        grid = Grid(self._model(), X, y, sample_weight)
        results = grid.results(grid.axes(self.Cs, self.gammas), self.cv, groups, self.scoring, self.progress)
        best = int(results["rank_test_score"].argmin())  # of equal scores the first wins, as in GridSearchCV
        score = float(results["mean_test_score"][best])
        if np.isnan(score):
            raise InputError("Every cell's score is NaN: the scorer is not defined on some fold. Use larger folds.")
        parameters = results["params"][best]
        self.best_estimator_: Any = self._model().set_params(**parameters).fit(X, y, sample_weight)
        self.cv_results_ = results
        self.n_splits_ = sum(name.startswith("split") for name in results)
        self.best_index_ = best
        self.best_params_ = parameters
        self.best_score_ = score
        return self

    def predict(self, X: Any) -> Vector:
        """Return the best estimator's predictions for the rows X."""
        check_is_fitted(self)
        return self.best_estimator_.predict(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the best estimator's score by `scoring`, on the rows X with the true y and optional row weights."""
        check_is_fitted(self)
        scorer = check_scoring(self.best_estimator_, self.scoring)
        if sample_weight is None or not takes_weights(scorer):
            return scorer(self.best_estimator_, X, y)
        return scorer(self.best_estimator_, X, y, sample_weight=row_weights(sample_weight, len(y)))

    def __getattr__(self, name: str) -> Any:
        if name in _FORWARDED_ATTRIBUTES and "best_estimator_" in vars(self):
            return getattr(self.best_estimator_, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self._model()).input_tags
        return tags

    def _model(self) -> KernelEstimator:
        """Return an unfitted estimator with every parameter but those of the search."""
        return self._estimator_class(
            **{name: value for name, value in self.get_params(False).items() if name not in _SEARCH_PARAMETERS}
        )


@parameters
class SVCCV(ClassifierMixin, ClassifierParameters, TunedEstimator):
    """`SVC` with C and gamma chosen by cross-validation, and then fitted to all rows.

    It gives the scores of `GridSearchCV` over `SVC`, but sooner, since the fits share their work.

    Parameters
    ----------
    Cs : list of float or int, optional
        The values of C, or how many to spread over the default range. That is 2⁻⁴ to 2¹² in steps of 4.
    gammas : list or int, optional
        The same for gamma, from 2⁻¹⁰ to 2⁴ times "scale". A list may hold "scale" and "auto".
    cv : int, splitter or list of splits, default=5
        The folds, as for `GridSearchCV`. A number gives stratified folds.
    scoring : str or callable, optional
        One scorer, as for `GridSearchCV`. The default is accuracy.
    progress : bool, default=False
        Whether to show a progress bar.
    kernel, degree, coef0, cache_size, shrinking, p, l1, l2, fit_intercept, constraints
        As for `SVC`.
    class_weight, probability, random_state, decision_function_shape, break_ties
        As for `SVC`. The folds of the search fit probabilities only if the scorer asks for them.
    tol, max_iter, time_limit, backend, verbose
        As for `SVC`.

    Attributes
    ----------
    best_estimator_ : SVC
        The estimator with the best values, fitted to all rows. The search also has its `reports_`, `support_` and the
        other attributes of its fit.
    best_params_ : dict
        The best values. Of equal scores, the first in the grid wins.
    best_score_ : float
        Their mean score on the held-out rows.
    best_index_ : int
        Their index in `cv_results_`.
    cv_results_ : dict
        The parameters, test scores and ranks, as in `GridSearchCV`; and `max_gap`, the largest gap among the folds.
    n_splits_ : int
        The number of folds.
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.

    Examples
    --------
    >>> from svm_cvx.estimator import SVCCV
    >>> X, y = [[0], [1], [2], [3], [10], [11]], [0, 0, 0, 0, 1, 1]
    >>> search = SVCCV(Cs=[0.001, 10], gammas=[0.1], cv=2).fit(X, y)
    >>> search.best_params_, search.best_score_
    ({'C': 10.0, 'gamma': 0.1}, 1.0)
    """

    __module__ = PUBLIC_MODULE
    _estimator_class = SVC
    score = TunedEstimator.score  # in place of the score of the scikit-learn mixin, which ignores `scoring`

    @property
    def classes_(self) -> Vector:
        """The best estimator's labels. Assigning others renames its classes."""
        return self.best_estimator_.classes_

    @classes_.setter
    def classes_(self, labels: Any) -> None:
        self.best_estimator_.classes_ = labels

    def decision_function(self, X: Any) -> Vector:
        """Return the best estimator's scores of the rows X. See `SVC.decision_function`."""
        check_is_fitted(self)
        return self.best_estimator_.decision_function(X)

    @available_if(require_probability)
    def predict_proba(self, X: Any) -> Vector:
        """Return the best estimator's probabilities for the rows X. See `SVC.predict_proba`."""
        check_is_fitted(self)
        if not hasattr(self.best_estimator_, "predict_proba"):
            raise NotFittedError("predict_proba is not available when fitted with probability=False. Fit again.")
        return self.best_estimator_.predict_proba(X)

    @available_if(require_probability)
    def predict_log_proba(self, X: Any) -> Vector:
        """Return the natural logarithm of `predict_proba(X)`. It exists only with `probability=True`."""
        return np.log(self.predict_proba(X))


@parameters
class SVRCV(RegressorMixin, TunedEstimator):
    """`SVR` with C and gamma chosen by cross-validation, and then fitted to all rows.

    It gives the scores of `GridSearchCV` over `SVR`, but sooner, since the fits share their work.

    Parameters
    ----------
    Cs : list of float or int, optional
        The values of C, or how many to spread over the default range. That is 2⁻⁴ to 2¹² in steps of 4,
        times the standard deviation of y to the power 2 − p.
    gammas : list or int, optional
        The same for gamma, from 2⁻¹⁰ to 2⁴ times "scale". A list may hold "scale" and "auto".
    cv : int, splitter or list of splits, default=5
        The folds, as for `GridSearchCV`.
    scoring : str or callable, optional
        One scorer, as for `GridSearchCV`. The default is R².
    progress : bool, default=False
        Whether to show a progress bar.
    kernel, degree, coef0, cache_size, shrinking, p, l1, l2, fit_intercept, constraints
        As for `SVR`.
    epsilon, tol, max_iter, time_limit, backend, verbose
        As for `SVR`.

    Attributes
    ----------
    best_estimator_ : SVR
        The estimator with the best values, fitted to all rows. The search also has its `reports_`, `support_` and the
        other attributes of its fit.
    best_params_ : dict
        The best values. Of equal scores, the first in the grid wins.
    best_score_ : float
        Their mean score on the held-out rows.
    best_index_ : int
        Their index in `cv_results_`.
    cv_results_ : dict
        The parameters, test scores and ranks, as in `GridSearchCV`; and `max_gap`, the largest gap among the folds.
    n_splits_ : int
        The number of folds.

    Examples
    --------
    >>> from svm_cvx.estimator import SVRCV
    >>> X, y = [[0], [1], [2], [3], [4], [5]], [0, 2, 4, 6, 8, 10]
    >>> SVRCV(Cs=[0.001, 100], cv=2, kernel="linear").fit(X, y).best_params_
    {'C': 100.0}
    """

    epsilon: float = 0.1

    __module__ = PUBLIC_MODULE
    _estimator_class = SVR
    score = TunedEstimator.score  # in place of the score of the scikit-learn mixin, which ignores `scoring`
