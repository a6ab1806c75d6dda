"""The classifiers with a kernel. Several classes go one against one."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from svm_cvx.base.arrays import Indices, Matrix, Vector
from svm_cvx.base.errors import InputError, UnsupportedError
from svm_cvx.base.roundoff import roundoff
from svm_cvx.base.segments import ManySegments
from svm_cvx.base.warning import warn
from svm_cvx.data import validation
from svm_cvx.estimator.base import Estimator, predictor_of
from svm_cvx.estimator.choices import with_wider_margin
from svm_cvx.estimator.inputs import option
from svm_cvx.estimator.kernelised import KernelEstimator, SlackEstimator
from svm_cvx.estimator.posing import Posed, by_classes, require_labels
from svm_cvx.estimator.probabilities import fit_calibration
from svm_cvx.estimator.problems import Fits, Problems
from svm_cvx.estimator.settings import PUBLIC_MODULE, ClassifierParameters, parameters
from svm_cvx.formulations.nu_svc import NuClassification, largest_mass
from svm_cvx.kernels.named import Kernel
from svm_cvx.prediction.calibration import Calibration
from svm_cvx.prediction.model import MARGIN, Model, Training
from svm_cvx.prediction.predictors import Classifier, Predictor
from svm_cvx.recipes import made_feasible
from svm_cvx.reduction.protocol import Reduction
from svm_cvx.solving.result import Result

# The most by which class weights widen the margin of a ν-SVC. By then the heavier class gets every row, and a larger
# factor would only cost digits.
_MOST_WIDENING = 10


class NotCalibratedError(NotFittedError):
    """Probabilities were asked of a classifier whose scores are fitted, but whose probabilities are not."""


def _asks_for_probabilities(estimator: Any) -> bool:
    return bool(estimator.probability) and estimator.probability != "deprecated"  # the default in scikit-learn 1.9


def require_probability(estimator: Any) -> bool:
    """Raise `AttributeError` unless `probability` is true, so that `hasattr(estimator, "predict_proba")` tells."""
    if not _asks_for_probabilities(estimator):
        raise AttributeError("predict_proba is not available when probability=False. Fit with probability=True.")
    return True


@parameters
class _OneAgainstOne(ClassifierMixin, ClassifierParameters, KernelEstimator):
    """The base of `SVC` and `NuSVC`, which solve a problem for each pair of classes and let the pairs vote."""

    _predictor_type = Classifier
    # A fit with probability=True sets this to a `Calibration`. It has no annotation, which would make it a parameter.
    _calibration = None

    def decision_function(self, X: Any) -> Vector:
        """Return the scores of the rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows. With `kernel="precomputed"`, their kernel values against the training rows.

        Returns
        -------
        ndarray
            For two classes, the vector of f(x), which is positive for the second class. For more, a column for each
            class: its votes, plus less than half a vote for its summed scores. With `decision_function_shape="ovo"`,
            a column for each pair instead: its f(x), which is positive for the pair's first class.
        """
        X = self._validated(X)
        return self._current_model().decision_function(X)

    def predict(self, X: Any) -> Vector:
        """Return the class with the most votes, for each row.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows. With `kernel="precomputed"`, their kernel values against the training rows.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from `classes_`. `break_ties` decides a tied vote.
        """
        if self.break_ties and self.decision_function_shape == "ovo":
            raise InputError("break_ties must be False with decision_function_shape='ovo', which sums no scores.")
        return super().predict(X)

    @available_if(require_probability)
    def predict_proba(self, X: Any) -> Vector:
        """Return each class's probability. The method exists only with `probability=True`.

        No certificate covers the probabilities. They are estimated by cross-validation, apart from the labels, so the
        likeliest class need not be the one that `predict` gives.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows. With `kernel="precomputed"`, their kernel values against the training rows.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The probabilities, in the order of `classes_`. Each row adds up to 1.
        """
        X = self._validated(X)
        if self._calibration is None:
            raise NotCalibratedError("predict_proba is not available when fitted with probability=False. Fit again.")
        probabilities: Any = self._calibration.outputs(self._model, X).probabilities
        return probabilities

    @available_if(require_probability)
    def predict_log_proba(self, X: Any) -> Vector:
        """Return the natural logarithm of `predict_proba(X)`. It exists only with `probability=True`."""
        return np.log(self.predict_proba(X))

    @property
    def probA_(self) -> Vector:
        """LIBSVM's slope A of each pair's sigmoid. It is empty after a fit without probabilities."""
        return self._curves()[:, 0]

    @property
    def probB_(self) -> Vector:
        """LIBSVM's offset B of each pair's sigmoid. It is empty after a fit without probabilities."""
        return -self._curves()[:, 1]  # LIBSVM's score and probability are those of the first class, not of the second

    def _curves(self) -> Vector:
        check_is_fitted(self)
        return np.reshape(self._calibration.curves if self._calibration else [], (-1, 2))

    def _training_data(self, X: Any, y: Any) -> tuple[Matrix, Vector]:
        if isinstance(self.probability, str) and self.probability != "deprecated":
            raise InputError(f"probability is {self.probability!r}, but it must be True or False.")
        option(self.decision_function_shape, "decision_function_shape", ("ovr", "ovo"))
        if self.break_ties not in (True, False):
            raise InputError(
                f"break_ties is {self.break_ties!r}, but it must be True, for the summed scores to settle a tied vote, "
                "or False, for the first class to win it."
            )
        X, y = super()._training_data(X, y)
        require_labels(y)
        return X, y

    def _pose(self, y: Vector, weights: Vector) -> Posed:
        return by_classes(y, weights, self.class_weight)

    def _adopt(self, X: Matrix, kernel: Kernel, posed: Posed, fits: Fits) -> Self:
        self.class_weight_ = np.array(posed.class_weights or np.ones(len(posed.classes)))
        self._calibration = None
        return super()._adopt(X, kernel, posed, fits)

    def _calibrate(self, X: Matrix, kernel: Kernel, posed: Posed, weights: Vector) -> None:
        if _asks_for_probabilities(self):
            train_folds = partial(self._train_folds, X, kernel, posed)
            seed = 0 if self.random_state is None else self.random_state
            self._calibration = fit_calibration(
                self._model.predictor, X, posed.class_indices, weights, train_folds, seed
            )

    def _train_folds(
        self, X: Matrix, kernel: Kernel, posed: Posed, folds: list[Indices]
    ) -> Iterator[tuple[Predictor, Matrix]]:
        """Yield a classifier that is trained without each fold's rows, with the model's kernel and class weights."""
        # Folds that are solved together share their kernel values. Linear ones go singly, since each pair keeps a w.
        groups = [[fold] for fold in folds] if kernel == "linear" else [folds]
        is_certified = True
        for group in groups:
            problems = Problems.joined([posed.problems.without_rows(held_out) for held_out in group])
            posed_folds = replace(posed, problems=problems)
            trainer = self._trainer(X, posed_folds, kernel)
            trainer.gap_only = True
            trainer.warns = False  # a warning about a fold would seem to be about the model
            fits = self._solved(trainer, posed_folds)
            is_certified &= bool(fits.is_certified.all())
            for of_fold in np.split(np.arange(len(problems)), len(group)):
                fold_fits = fits.take(of_fold)
                yield predictor_of(Classifier, posed.classes, X, kernel, fold_fits, fold_fits.support), X
        if not is_certified and self.fit_status_ == 0:  # otherwise the fit itself has warned
            warn("The fit is certified, but a fold that its probabilities were fitted on is not.", ConvergenceWarning)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if self._calibration is not None:
            state["_calibration"] = asdict(self._calibration)  # so that the pickle names no private class
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if state.get("_calibration") is not None:
            self._calibration = Calibration(**state["_calibration"])

    def _model_of(self, posed: Posed, predictor: Predictor, fits: Fits) -> Model:
        """Return the model with LIBSVM's rules for ties, which are scikit-learn's default."""
        return replace(super()._model_of(posed, predictor, fits), breaks_ties=False, zero_to_second=True)

    def _current_model(self) -> Model:
        model = super()._current_model()
        if self.decision_function_shape == "ovo":
            model = replace(model, scores_by_pair=True)
        if self.break_ties and len(model.classes) > 2:
            # When scikit-learn breaks ties, it counts a pair's score of 0 as a vote for the first class.
            model = replace(model, breaks_ties=True, zero_to_second=False)
        return model


@parameters
class SVC(_OneAgainstOne, SlackEstimator):
    """scikit-learn's `SVC`, solved to a certified relative duality gap of `tol`.

    It trains a soft-margin classifier for each pair of classes, and the pairs vote.

    Parameters
    ----------
    C : float, default=1.0
        The weight of the loss against the penalty on w. `inf` gives the hard margin.
    kernel : {"rbf", "linear", "poly", "precomputed"} or callable, default="rbf"
        The kernel, which must be positive semidefinite. A callable takes two sets of rows and returns their matrix.
    degree : int, default=3
        The degree of the kernel "poly", (gamma·⟨x, x′⟩ + coef0)^degree.
    gamma : {"scale", "auto"} or float, default="scale"
        The coefficient in "rbf" and "poly". "scale" is 1/(n_features·X.var()), and "auto" is 1/n_features.
    coef0 : float, default=0.0
        The constant in the kernel "poly".
    cache_size : float, default=500
        The memory for cached kernel values, in MB.
    shrinking : bool, default=True
        Accepted for compatibility, and not used.
    class_weight : dict or "balanced", optional
        A factor on the weight of each class's rows. "balanced" gives all classes the same total weight.
    probability : bool, default=False
        Whether to fit `predict_proba` too, by five-fold cross-validation. It changes no label or score, and no
        certificate covers the probabilities.
    random_state : int or RandomState, optional
        Chooses the folds of `probability=True`, and nothing else. Without it the folds are the same in every fit.
    decision_function_shape : {"ovr", "ovo"}, default="ovr"
        With more than two classes, whether `decision_function` has a column for each class or for each pair.
    break_ties : bool, default=False
        Whether the summed scores settle a tied vote. If not, the first of the tied classes wins.
    p : float, default=1.0
        The exponent of the slacks in the objective: 1 gives the usual loss, and 2 its square.
    l1, l2 : float, default=0.0 and 1.0
        The penalty on the weights is l1·‖w‖₁ + l2·½‖w‖². Other values than the defaults need the linear kernel.
    fit_intercept : bool, default=True
        Whether f has an offset b.
    constraints : callable, optional
        A function that returns constraints on w, as for `Formulation.subject_to`. It needs the linear kernel, and
        two classes.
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
        The certificate of each pair of classes.
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    class_weight_ : ndarray of shape (n_classes,)
        The factor that each class got from `class_weight`.
    probA_, probB_ : ndarray of shape (n_pairs,)
        Each pair's sigmoid, as in LIBSVM. They are empty without `probability=True`.
    support_, support_vectors_, n_support_ : ndarray
        The support vectors' indices in X, their rows, and their number in each class.
    dual_coef_ : ndarray of shape (n_classes - 1, n_support_vectors)
        The support vectors' coefficients in f, in scikit-learn's layout.
    coef_ : ndarray of shape (n_pairs, n_features)
        The weights w, for the linear kernel only.
    intercept_ : ndarray of shape (n_pairs,)
        The offset b of each pair.
    n_iter_ : ndarray of shape (n_pairs,)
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
    >>> from svm_cvx.estimator import SVC
    >>> X, y = [[0], [1], [2], [6], [7], [8]], ["no", "no", "no", "yes", "yes", "yes"]
    >>> model = SVC(kernel="linear", probability=True).fit(X, y)
    >>> model.predict([[3], [5]]).tolist(), model.support_.tolist(), model.reports_[0].ok
    (['no', 'yes'], [2, 3], True)
    >>> model.predict_proba([[0], [8]]).round().tolist()
    [[1.0, 0.0], [0.0, 1.0]]
    """

    cache_size: float = 500

    __module__ = PUBLIC_MODULE

    def _training(self) -> Training:
        return self._training_by(MARGIN)

    def _pose(self, y: Vector, weights: Vector) -> Posed:
        posed = super()._pose(y, weights)
        if len(posed.classes) > 2 and self.constraints is not None:
            raise UnsupportedError("Constraints on w need two classes, since each pair has a w of its own.")
        if math.inf == self.C:
            self._warn_of_unused(posed.problems.weights)
        return posed

    def _warn_of_unused(self, weights: Vector) -> None:
        """Warn that a hard margin ignores p and the weights, except that a weight of zero drops its row."""
        given = {"p": self.p != 1, "sample_weight or class_weight": (weights != 1).any()}
        for name in filter(given.get, given):
            message = f"With C=inf there are no slacks for {name} to act on. Give a finite C, or leave it out."
            warnings.warn(message, stacklevel=5)


@parameters
class NuSVC(_OneAgainstOne):
    """scikit-learn's `NuSVC`, solved to a certified relative duality gap of `tol`.

    It solves the problem of `nu_svc` for each pair of classes, and the pairs vote. Scores are ±1 on the margins.

    Parameters
    ----------
    nu : float, default=0.5
        In (0, 1]. It is at least the fraction of rows inside the margin, and at most that of support vectors.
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
    class_weight : dict or "balanced", optional
        A factor on the weight of each class's rows. "balanced" gives all classes the same total weight.
    probability : bool, default=False
        Whether to fit `predict_proba` too, by five-fold cross-validation. It changes no label or score, and no
        certificate covers the probabilities.
    random_state : int or RandomState, optional
        Chooses the folds of `probability=True`, and nothing else. Without it the folds are the same in every fit.
    decision_function_shape : {"ovr", "ovo"}, default="ovr"
        With more than two classes, whether `decision_function` has a column for each class or for each pair.
    break_ties : bool, default=False
        Whether the summed scores settle a tied vote. If not, the first of the tied classes wins.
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
        The certificate of each pair of classes.
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    class_weight_ : ndarray of shape (n_classes,)
        The factor that each class got from `class_weight`.
    probA_, probB_ : ndarray of shape (n_pairs,)
        Each pair's sigmoid, as in LIBSVM. They are empty without `probability=True`.
    support_, support_vectors_, n_support_ : ndarray
        The support vectors' indices in X, their rows, and their number in each class.
    dual_coef_ : ndarray of shape (n_classes - 1, n_support_vectors)
        The support vectors' coefficients in f, in scikit-learn's layout.
    coef_ : ndarray of shape (n_pairs, n_features)
        The weights w, for the linear kernel only.
    intercept_ : ndarray of shape (n_pairs,)
        The offset b of each pair.
    n_iter_ : ndarray of shape (n_pairs,)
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
    >>> from svm_cvx.estimator import NuSVC
    >>> model = NuSVC(nu=0.25, kernel="linear").fit([[0], [1], [3], [4]], [0, 0, 1, 1])
    >>> model.decision_function([[1], [3]]).round(6).tolist()
    [-1.0, 1.0]
    """

    nu: float = 0.5

    __module__ = PUBLIC_MODULE

    def _training(self) -> Training:
        return Training(None, 1.0, True, True, "nu_svc", {"nu": self.nu})

    def _pose(self, y: Vector, weights: Vector) -> Posed:
        """Pose the pairs, and refuse a ν that is too large for one of them.

        In two cases it only warns, and `_reduction` lowers ν for that pair: if the class weights alone make ν
        infeasible, and if ν is the default and there are more than two classes.
        """
        posed = super()._pose(y, weights)
        nu = validation.fraction(self.nu, "nu")
        totals = np.bincount(posed.class_indices, weights)
        weighted_totals = totals * (posed.class_weights or 1)
        largest = largest_nu(weighted_totals)
        roundoff_factor = 1 + roundoff(len(y))
        if nu <= roundoff_factor * largest:
            return posed
        small, large = posed.classes[[weighted_totals.argmin(), weighted_totals.argmax()]]
        cause = f"class {small} weighs so much less than {large} that it can be {largest:.6g} at most"
        if nu > roundoff_factor * largest_nu(totals) and (len(totals) == 2 or nu != NuSVC.nu):
            raise InputError(f"The specified nu is infeasible: {cause}. Lower it, or use balanced class weights.")
        warnings.warn(f"nu is lowered for the pairs that are too uneven for {nu:g}: {cause}.", stacklevel=4)
        return posed

    def _reduction(self, training: Training, X: Any, problems: Problems, kernel: Kernel, C: float) -> Reduction:
        training = made_feasible(training, problems.y, problems.weights, ManySegments(problems.bounds))
        return super()._reduction(training, X, problems, kernel, C)

    def _may_solve_jointly(self, posed: Posed) -> bool:
        """Return False if there are class weights and ν is lowered for a pair, which `_preferred_optimum` must see."""
        if self.class_weight is None:
            return True
        problems = posed.problems
        segments = ManySegments(problems.bounds)
        largest = largest_mass(problems.y, problems.weights, segments) / segments.sum(problems.weights)
        return bool((self.nu <= largest).all())

    def _preferred_optimum(self, result: Result) -> Result:
        """Widen the margin by the factor by which ν was lowered, so that class weights go on acting, as in `SVC`."""
        assert isinstance(result.reduction, NuClassification)
        nu = result.reduction.nu
        if self.class_weight is None or nu == self.nu:
            return super()._preferred_optimum(result)
        return with_wider_margin(result, min(self.nu / nu, _MOST_WIDENING))


def calibration_of(estimator: Estimator) -> Calibration | None:
    """Return the calibration behind a fitted estimator's `predict_proba`, or None if it gives no probabilities."""
    if isinstance(estimator, _OneAgainstOne) and _asks_for_probabilities(estimator):
        return estimator._calibration  # noqa: SLF001
    return None


def largest_nu(totals: Vector) -> float:
    """Return the largest ν that every pair of classes allows, given the total weight of each class.

    That is twice the lighter class's fraction of the weight, in the most uneven pair.
    """
    return float(2 * totals.min() / (totals.min() + totals.max()))
