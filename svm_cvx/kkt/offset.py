"""The best offsets for a given w."""

import math

import numpy as np
from scipy.optimize import brentq

from svm_cvx.base.arrays import Vector, tiles
from svm_cvx.base.roundoff import roundoff
from svm_cvx.data.svm import SVM
from svm_cvx.kkt.checker import Verdict


def best_shifts(svm: SVM, margins: Vector) -> tuple[float, float]:
    """The ends of the interval of changes to b that minimise the loss, from the present margins."""
    sample = svm.sample
    if not sample.fit_intercept:
        return 0.0, 0.0
    if svm.C == 0:
        return -math.inf, math.inf
    kinks = sample.signs * (1 - margins)  # the shift that puts each row on its margin
    positive = sample.signs > 0
    if svm.is_hard:
        middle = float(kinks[positive].max() + kinks[~positive].min()) / 2
        return middle, middle
    if svm.p > 1:
        loss = svm.loss()
        root = brentq(
            lambda shift: sample.signs @ loss.slope(sample.signs * (kinks - shift)),
            kinks.min() - 1,
            kinks.max() + 1,
            xtol=1e-16,
            disp=False,
        )
        return root, root
    # The slope starts at minus the positive class's weight, and each kink adds its row's weight.
    order = np.argsort(kinks)
    passed, level = np.cumsum(sample.weights[order]), sample.weights[positive].sum()
    tie = roundoff(len(order)) * level
    ends = np.searchsorted(passed, [level - tie, level + tie])
    low, high = kinks[order[np.minimum(ends, len(order) - 1)]]
    return float(low), float(high)


def offset_interval(svm: SVM, verdict: Verdict) -> tuple[float, float]:
    """The optimal b: one value, unless p = 1 and no free support vector pins it."""
    b = verdict.answer.b
    if svm.C > 0 and (svm.is_hard or svm.p > 1 or not verdict.answer.is_finite):
        return b, b
    if verdict.report.ok and is_pinned(svm, verdict.answer.alpha, verdict.margins):
        return b, b
    low, high = best_shifts(svm, verdict.margins)
    return (b, b) if verdict.report.ok and high - low <= 1e-12 else (b + low, b + high)


def is_pinned(svm: SVM, alpha: Vector, margins: Vector) -> bool:
    """Whether a row is clearly free and on its margin. This spares large samples a sort."""
    least = 1e-6 * alpha.max()
    for span in tiles(len(alpha), 2**16):
        free = (alpha[span] > least) & (alpha[span] < (1 - 1e-6) * svm.loss(span).costs)
        if (np.abs(margins[span][free] - 1) < 1e-9).any():
            return True
    return False
