"""Bounds on the risk from a count of errors. They need no margin, and are tight enough to use."""

import math
from typing import Any

import numpy as np
from scipy.special import betainccinv

from svm_cvx.api.solution import Solution
from svm_cvx.base.errors import InputError, UnsupportedError
from svm_cvx.data import validation
from svm_cvx.theory.bounds import Bound, require_probability
from svm_cvx.theory.risk import EQUAL_ROWS, classifier_of, least_margins


def dimension_bound(solution: Solution, *, delta: float = 0.05) -> Bound:
    """A bound for any linear classifier, however its features were scaled and its parameters tuned.

    With N features, d = N + 1 and the training error R̂, it is R̂ + 2√(R̂ε) + 4ε for ε = (d·log(2em/d) + log(4/δ))/m:
    Vapnik and Chervonenkis's bound on the relative deviation.
    """
    classifier = classifier_of(solution, "dimension_bound")
    require_probability(delta)
    if not (sample := classifier.form.sample).is_linear:
        raise UnsupportedError("dimension_bound is for the linear kernel. Use holdout_bound or risk_bound.")
    m, features = sample.X.shape
    error, d = float(np.mean(least_margins(classifier) <= 0)), min(features + 1, m)  # from d = m on it is vacuous

    def excess(epsilon: float) -> float:
        return 2 * math.sqrt(error * epsilon) + 4 * epsilon

    of_class, of_delta = d * math.log(2 * math.e * m / d) / m, math.log(4 / delta) / m
    assumptions = (
        EQUAL_ROWS,
        f"The {features:,} features were chosen before the data were seen; scaling them is free.",
    )
    return Bound(error, excess(of_class), 0.0, excess(of_class + of_delta) - excess(of_class), None, delta, assumptions)


def holdout_bound(solution: Solution, X: Any, y: Any, *, delta: float = 0.05) -> Bound:
    """A bound for any classifier, from its errors on rows that it has not seen: Clopper and Pearson's upper limit."""
    classifier = classifier_of(solution, "holdout_bound")
    require_probability(delta)
    predicted, labels = classifier.predictor.predict(X), validation.label_array(y)
    if not (m := len(predicted)) or labels.shape != (m,):
        raise InputError(f"X has {m} rows, and y has shape {labels.shape}. Give some rows, with one label for each.")
    if strange := set(labels.tolist()) - set(classes := classifier.classes.tolist()):
        raise InputError(f"y has the label {strange.pop()!r}, but the classes are {classes[0]!r} and {classes[1]!r}.")
    errors = int(np.count_nonzero(predicted != labels))
    limit = float(betainccinv(errors + 1, m - errors, delta)) if errors < m else 1.0
    assumptions = (EQUAL_ROWS, "They had no part in training, scaling or choosing this classifier.")
    return Bound(errors / m, 0.0, 0.0, limit - errors / m, None, delta, assumptions)
