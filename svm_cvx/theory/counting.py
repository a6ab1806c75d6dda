"""Bounds on the risk from a count of errors, on the training rows or on held-out rows. They use no margin."""

import math
from typing import Any

import numpy as np
from scipy.special import betainccinv

from svm_cvx.api.solution import Solution
from svm_cvx.base.errors import InputError, UnsupportedError
from svm_cvx.data import validation
from svm_cvx.theory.bounds import Bound, require_probability
from svm_cvx.theory.risk import INDEPENDENT_UNWEIGHTED_ROWS, classifier_of, margin_lower_bounds


def dimension_bound(solution: Solution, *, delta: float = 0.05) -> Bound:
    """Bound the risk of a linear classifier by its training error and its number of features.

    This is Vapnik and Chervonenkis's bound on the relative deviation. With m rows, N features, d = N + 1 and the
    training error R̂, it is R̂ + 2√(R̂ε) + 4ε, where ε = (d·log(2em/d) + log(4/δ))/m. It holds for all hyperplanes at
    once, so the features may have been scaled, and the parameters tuned, on the training rows.

    Parameters
    ----------
    solution : Solution
        A solution of a hard margin, a soft margin or ν-SVC, with the linear kernel.
    delta : float, default 0.05
        The probability δ with which the bound may fail.

    Returns
    -------
    Bound
        Its `loss` is the training error.

    Raises
    ------
    UnsupportedError
        If the solution is not that of a linear classifier.

    Examples
    --------
    >>> import numpy as np, svm_cvx as sc
    >>> x = np.r_[np.linspace(-5, -1, 500), np.linspace(1, 5, 500)]
    >>> solution = sc.hard_margin_primal(x[:, None], x > 0).solve()
    >>> round(sc.theory.dimension_bound(solution).value, 3)
    0.081
    """
    classifier = classifier_of(solution, "dimension_bound")
    require_probability(delta)
    sample = classifier.form.sample
    if not sample.is_linear:
        raise UnsupportedError(
            "dimension_bound is for the linear kernel. Use holdout_bound, compression_bound or risk_bound."
        )
    m, features = sample.X.shape
    error = float(np.mean(margin_lower_bounds(classifier) <= 0))
    # The formula is not monotone in d for d far above m. It is already vacuous at d = m, so d stops there.
    d = min(features + 1, m)

    def deviation(epsilon: float) -> float:
        return 2 * math.sqrt(error * epsilon) + 4 * epsilon

    dimension_part = d * math.log(2 * math.e * m / d) / m
    delta_part = math.log(4 / delta) / m
    fixed_features = f"The {features:,} features were chosen before the data were seen. They may be scaled in any way."
    return Bound(
        loss=error,
        complexity=deviation(dimension_part),
        uniformity=0.0,
        confidence=deviation(dimension_part + delta_part) - deviation(dimension_part),
        rho=None,
        delta=delta,
        assumptions=(INDEPENDENT_UNWEIGHTED_ROWS, fixed_features),
    )


def holdout_bound(solution: Solution, X: Any, y: Any, *, delta: float = 0.05) -> Bound:
    """Bound the risk of a classifier by its errors on rows that it has not seen.

    This is Clopper and Pearson's one-sided limit: the risk at which so few errors have probability δ.

    Parameters
    ----------
    solution : Solution
        A solution of a hard margin, a soft margin or ν-SVC, with any kernel.
    X : array-like or sparse matrix of shape (n_rows, n_features)
        The held-out rows. They must have had no part in training, scaling or choosing the classifier.
    y : array-like of shape (n_rows,)
        Their labels.
    delta : float, default 0.05
        The probability δ with which the bound may fail.

    Returns
    -------
    Bound
        Its `loss` is the fraction of the held-out rows that are misclassified.

    Examples
    --------
    >>> import svm_cvx as sc
    >>> solution = sc.hard_margin_primal([[-1], [1]], ["no", "yes"]).solve()
    >>> bound = sc.theory.holdout_bound(solution, [[2]] * 100, ["yes"] * 97 + ["no"] * 3)
    >>> bound.loss, round(bound.value, 3)
    (0.03, 0.076)
    """
    classifier = classifier_of(solution, "holdout_bound")
    require_probability(delta)
    predicted = classifier.predictor.predict(X)
    labels = validation.label_array(y)
    m = len(predicted)
    if m == 0 or labels.shape != (m,):
        raise InputError(f"X has {m} rows, and y has shape {labels.shape}. Give some rows, with one label for each.")
    classes = classifier.classes.tolist()
    unknown = set(labels.tolist()) - set(classes)
    if unknown:
        raise InputError(f"y has the label {unknown.pop()!r}, but the classes are {classes[0]!r} and {classes[1]!r}.")
    errors = int(np.count_nonzero(predicted != labels))
    limit = float(betainccinv(errors + 1, m - errors, delta)) if errors < m else 1.0
    unseen = "The held-out rows had no part in training, scaling or choosing this classifier."
    return Bound(
        loss=errors / m,
        complexity=0.0,
        uniformity=0.0,
        confidence=limit - errors / m,
        rho=None,
        delta=delta,
        assumptions=(INDEPENDENT_UNWEIGHTED_ROWS, unseen),
    )
