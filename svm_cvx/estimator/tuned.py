"""The estimators that choose their own C and γ."""

from dataclasses import field
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import check_scoring
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from svm_cvx.base.arrays import Vector
from svm_cvx.base.errors import InputError
from svm_cvx.estimator.folds import Grid
from svm_cvx.estimator.inputs import row_weights
from svm_cvx.estimator.kernelised import KernelEstimator
from svm_cvx.estimator.pickling import VersionedEstimator
from svm_cvx.estimator.scorers import takes_weights
from svm_cvx.estimator.settings import PUBLIC, OfBuilder, OfKernel, OfPairs, OfSolving, parameters
from svm_cvx.estimator.svc import SVC
from svm_cvx.estimator.svr import SVR

_OF_SEARCH = ("Cs", "gammas", "cv", "scoring", "progress")
# The fitted attributes that are those of the best estimator.
_OF_BEST = (
    *("coef_", "dual_coef_", "feature_names_in_", "intercept_", "n_features_in_", "n_support_"),
    *("reports_", "support_", "support_vectors_", "class_weight_", "fit_status_", "n_iter_", "shape_fit_"),
)


@parameters
class TunedEstimator(OfBuilder, OfKernel, OfSolving, VersionedEstimator):
    Cs: Any = field(default=None, kw_only=False)
    gammas: Any = field(default=None, kw_only=False)
    cv: Any = field(default=5, kw_only=False)
    scoring: Any = field(default=None, kw_only=False)
    progress: bool = False
    cache_size: float = 500  # the folds share it

    _kind: ClassVar[type[KernelEstimator]]

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Score every cell of the grid, and fit the best to all rows. Weights count in the fits and in the scores."""
        grid = Grid(self._model(), X, y, sample_weight)
        results = grid.results(grid.axes(self.Cs, self.gammas), self.cv, groups, self.scoring, self.progress)
        best = int(results["rank_test_score"].argmin())  # of equal scores the first wins, as in GridSearchCV
        if np.isnan(score := float(results["mean_test_score"][best])):
            raise InputError("Every cell's score is NaN: the scorer is not defined on some fold. Use larger folds.")
        self.best_estimator_: Any = self._model().set_params(**results["params"][best]).fit(X, y, sample_weight)
        self.cv_results_, self.n_splits_ = results, sum(name.startswith("split") for name in results)
        self.best_index_, self.best_params_, self.best_score_ = best, results["params"][best], score
        return self

    def predict(self, X: Any) -> Vector:
        """As the best estimator does."""
        check_is_fitted(self)
        return self.best_estimator_.predict(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """By `scoring`."""
        check_is_fitted(self)
        scorer = check_scoring(self.best_estimator_, self.scoring)
        if sample_weight is None or not takes_weights(scorer):
            return scorer(self.best_estimator_, X, y)
        return scorer(self.best_estimator_, X, y, sample_weight=row_weights(sample_weight, len(y)))

    def __getattr__(self, name: str) -> Any:
        if name in _OF_BEST and "best_estimator_" in vars(self):
            return getattr(self.best_estimator_, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self._model()).input_tags
        return tags

    def _model(self) -> KernelEstimator:
        return self._kind(**{name: value for name, value in self.get_params(False).items() if name not in _OF_SEARCH})


@parameters
class SVCCV(ClassifierMixin, OfPairs, TunedEstimator):
    """`SVC` with C and gamma chosen by cross-validation, and then fitted to all rows.

    `Cs` and `gammas` are lists, or the numbers of values to try: by default C goes from 2⁻⁴ to 2¹², and gamma from
    2⁻¹⁰ to 2⁴ times "scale", in steps of 4. `cv` and `scoring` are as for `GridSearchCV`, and `progress` shows a bar.
    The other parameters are those of `SVC`.

    A fit sets `best_params_`, `best_score_`, `best_estimator_` and `cv_results_`.
    """

    __module__, _kind, score = PUBLIC, SVC, TunedEstimator.score

    @property
    def classes_(self) -> Vector:
        """The best estimator's. To assign others renames its classes."""
        return self.best_estimator_.classes_

    @classes_.setter
    def classes_(self, labels: Any) -> None:
        self.best_estimator_.classes_ = labels

    def decision_function(self, X: Any) -> Vector:
        """As the best estimator's."""
        check_is_fitted(self)
        return self.best_estimator_.decision_function(X)


@parameters
class SVRCV(RegressorMixin, TunedEstimator):
    """`SVR` with C and gamma chosen by cross-validation, and then fitted to all rows.

    It works as `SVCCV` does. The default values of C are in units of the standard deviation of y, and the default
    score is R².
    """

    epsilon: float = 0.1

    __module__, _kind, score = PUBLIC, SVR, TunedEstimator.score
