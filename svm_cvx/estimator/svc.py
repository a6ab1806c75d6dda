"""The classifiers with a kernel. Several classes go one against one."""

import math
import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin

from svm_cvx.base.arrays import Matrix, Vector
from svm_cvx.base.errors import InputError, UnsupportedError
from svm_cvx.base.roundoff import roundoff
from svm_cvx.base.segments import ManySegments
from svm_cvx.data import validation
from svm_cvx.estimator.choices import widened
from svm_cvx.estimator.inputs import option
from svm_cvx.estimator.kernelised import KernelEstimator, WithSlacks
from svm_cvx.estimator.posing import Posed, by_classes, require_labels
from svm_cvx.estimator.problems import Fits, Problems
from svm_cvx.estimator.settings import PUBLIC, OfPairs, parameters
from svm_cvx.formulations.nu_svc import NuClassification, largest_mass
from svm_cvx.kernels.named import Kernel
from svm_cvx.prediction.model import MARGIN, Model, Training
from svm_cvx.prediction.predictors import Classifier, Predictor
from svm_cvx.recipes import made_feasible
from svm_cvx.reduction.protocol import Reduction
from svm_cvx.solving.result import Result

_WIDEST = 10  # times the margin of a ν-SVC: by then the heavier class has all, and more would only cost digits


@parameters
class _ByPairs(ClassifierMixin, OfPairs, KernelEstimator):
    _predictor_type = Classifier

    def decision_function(self, X: Any) -> Vector:
        """f(x). For more than two classes, each one's votes, and less than half a vote for its scores.

        With `decision_function_shape="ovo"`, each pair's f(x) instead, which is positive for its first class.
        """
        X = self._validated(X)
        return self._as_set().decision_function(X)

    def predict(self, X: Any) -> Vector:
        """The class with the most votes."""
        if self.break_ties and self.decision_function_shape == "ovo":
            raise InputError("break_ties must be False with decision_function_shape='ovo', which sums no scores.")
        return super().predict(X)

    @property
    def predict_proba(self) -> Any:
        raise AttributeError(self._no_probabilities())

    def _no_probabilities(self) -> str:
        return (
            "An SVM gives no probabilities: they take a second model, fitted by cross-validation, which no "
            f"certificate covers. Use CalibratedClassifierCV({type(self).__name__}(), ensemble=False)."
        )

    def _training_data(self, X: Any, y: Any) -> tuple[Matrix, Vector]:
        if self.probability and self.probability != "deprecated":  # scikit-learn's default
            raise InputError(f"probability=True is refused. {self._no_probabilities()}")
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
        return super()._adopt(X, kernel, posed, fits)

    def _model_of(self, posed: Posed, predictor: Predictor, fits: Fits) -> Model:
        """Return the model with LIBSVM's rules for ties, which are scikit-learn's default."""
        return replace(super()._model_of(posed, predictor, fits), breaks_ties=False, zero_to_second=True)

    def _as_set(self) -> Model:
        model = super()._as_set()
        if self.decision_function_shape == "ovo":
            model = replace(model, scores_by_pair=True)
        if self.break_ties and len(model.classes) > 2:
            # When scikit-learn breaks ties, it counts a pair's score of 0 as a vote for the first class.
            model = replace(model, breaks_ties=True, zero_to_second=False)
        return model


@parameters
class SVC(_ByPairs, WithSlacks):
    """scikit-learn's `SVC`, solved to a certified relative duality gap of `tol`.

    `C=inf` is the hard margin. `p`, `l1` and `l2` are as in `soft_margin_primal`, and `constraints` is a function as
    for `Formulation.subject_to`. `reports_` has a KKT report for each pair of classes.
    """

    cache_size: float = 500

    __module__ = PUBLIC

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
        """A hard margin has no use for p or for weights, except that a weight of zero drops its row."""
        given = {"p": self.p != 1, "sample_weight or class_weight": (weights != 1).any()}
        for name in filter(given.get, given):
            message = f"With C=inf there are no slacks for {name} to act on. Give a finite C, or leave it out."
            warnings.warn(message, stacklevel=5)


@parameters
class NuSVC(_ByPairs):
    """scikit-learn's `NuSVC`, solved to a certified relative duality gap of `tol`.

    `nu` is at least the fraction of rows inside the margin, and at most that of support vectors. Scores are ±1 on the
    margins. `reports_` has a KKT report for each pair of classes, on the problem of `nu_svc`.
    """

    nu: float = 0.5

    __module__ = PUBLIC

    def _training(self) -> Training:
        return Training(None, 1.0, True, True, "nu_svc", {"nu": self.nu})

    def _pose(self, y: Vector, weights: Vector) -> Posed:
        """A ν that only the class weights make infeasible is lowered. So is the default, for one small class's sake."""
        posed, nu = super()._pose(y, weights), validation.fraction(self.nu, "nu")
        totals, slack = np.bincount(posed.places, weights), 1 + roundoff(len(y))
        weighted = totals * (posed.class_weights or 1)
        if nu <= slack * (largest := largest_nu(weighted)):
            return posed
        small, large = posed.classes[[weighted.argmin(), weighted.argmax()]]
        cause = f"class {small} weighs so much less than {large} that it can be {largest:.6g} at most"
        if nu > slack * largest_nu(totals) and (len(totals) == 2 or nu != NuSVC.nu):
            raise InputError(f"The specified nu is infeasible: {cause}. Lower it, or use balanced class weights.")
        warnings.warn(f"nu is lowered for the pairs that are too uneven for {nu:g}: {cause}.", stacklevel=4)
        return posed

    def _reduction(self, training: Training, X: Any, problems: Problems, kernel: Kernel, C: float) -> Reduction:
        training = made_feasible(training, problems.y, problems.weights, ManySegments(problems.bounds))
        return super()._reduction(training, X, problems, kernel, C)

    def _may_solve_jointly(self, posed: Posed) -> bool:
        """`_chosen` must see each pair whose ν the class weights have lowered."""
        if self.class_weight is None:
            return True
        problems = posed.problems
        segments = ManySegments(problems.bounds)
        largest = largest_mass(problems.y, problems.weights, segments) / segments.sum(problems.weights)
        return bool((self.nu <= largest).all())

    def _chosen(self, result: Result) -> Result:
        """The margin grows as ν has fallen, so that class weights go on acting, as they do in `SVC`."""
        assert isinstance(result.reduction, NuClassification)
        nu = result.reduction.nu
        if self.class_weight is None or nu == self.nu:
            return super()._chosen(result)
        return widened(result, min(self.nu / nu, _WIDEST))


def largest_nu(totals: Vector) -> float:
    """For classes of these weights: twice the smaller fraction, in the most uneven pair."""
    return float(2 * totals.min() / (totals.min() + totals.max()))
