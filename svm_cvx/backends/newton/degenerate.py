"""Finding out early that a linear problem without targets has the optimum w = 0, as when ν is too small.

There every row lies on the margin, so no working set helps and nothing gives the margin residuals a unit. But the proof is only
an α within its box and with its sums for which Σαᵢyᵢxᵢ = 0, and that has no unit either. Newton's method seeks it as
αᵢ = Cᵢ·σ(dᵢ), by minimising

    prices·offsets + Σ Cᵢ·log(1 + exp(dᵢ))   over θ,   where dᵢ = −ε − yᵢ(w·xᵢ + b).

If the same sum with the hinge is ever negative, a small multiple of that θ is better than 0, and the search ends.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import expit

from svm_cvx.backends.newton.directions import inverse
from svm_cvx.backends.newton.locate import bordered_gram, margin_residuals_at, moving_parts, prices_of, subsample
from svm_cvx.backends.newton.program import NEWTON
from svm_cvx.backends.newton.representation import is_narrow
from svm_cvx.base.arrays import Matrix, Vector
from svm_cvx.base.roundoff import roundoff
from svm_cvx.base.run import Run
from svm_cvx.data.rows import Block
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Answer

_STEPS = 60  # an α that must be 0 falls by only a factor e in each
_HALVINGS = 20  # of a step
_PILOT_ROWS, _ROWS_PER_FEATURE = 1000, 10  # a subsample of so many settles most problems that are not degenerate
_CANCELLED = 16  # roundings, which is well within what the checker allows
_LONGEST = 4  # what a step in one weight may add to a score, roughly: rare features would overshoot
_RIDGE = 1e-12  # of the Hessian's diagonal, for columns that depend on each other
_NO_SHARE = 1e-5  # of the mean α: a smaller one is set to 0, before the ridge hides its fall
_QUADRATIC = 1e-6  # of the sum of the prices: a smaller change of the objective may be round-off


def zero_optimum(form: StandardForm, run: Run) -> Answer | None:
    """The answer w = 0 with its α, if that seems optimal. The checker decides."""
    sample = form.sample
    if form.target_size or not (sample.is_linear and is_narrow(sample) and form.constraints.admit_zero):
        return None
    (m, n), size = sample.shape, max(_PILOT_ROWS, _ROWS_PER_FEATURE * sample.shape[1])
    share = np.abs(form.offsets.right_sides).sum() / (form.loss.costs * form.weights.sum())
    loss, theta = _Logistic(form.loss.costs, _NO_SHARE * share), np.zeros(n + 2)
    if m > 4 * size:
        pilot, _ = _search(subsample(form, size)[0], loss, theta, run)
        if _values(form, loss, pilot)[1] < 0:
            return None
    theta, has_cancelled = _search(form, loss, theta, run)
    if not has_cancelled:
        return None
    alpha, _ = sample.rows.gather(partial(loss.alpha, theta=theta))
    return Answer(np.zeros(n), 0.0, alpha, np.zeros(len(form.constraints)))


@dataclass(frozen=True)
class _Logistic:
    """The tasks on a block."""

    cost: float
    least_share: float

    def values(self, block: Block, theta: Vector) -> tuple[Vector]:
        """The loss, smoothed and as it is."""
        margin_residuals = margin_residuals_at(block.load(), block.terms, theta)
        return (
            self.cost
            * np.array([np.logaddexp(margin_residuals, 0), np.maximum(margin_residuals, 0)])
            @ block.terms.weights,
        )

    def alpha(self, block: Block, theta: Vector) -> tuple[Vector, float]:
        return self.cost * block.terms.weights * self._shares(block.load(), block, theta), 0.0

    def derivatives(self, block: Block, theta: Vector) -> tuple[Vector, Vector, Vector]:
        """Σαᵢyᵢ(xᵢ, 1, yᵢ), the sizes of its terms, and the Hessian."""
        X, signs = block.load(), block.terms.signs
        alpha = self.cost * block.terms.weights * (shares := self._shares(X, block, theta))
        combination = np.append(X.T @ (alpha * signs), ((alpha * signs).sum(), alpha.sum()))
        return (
            combination,
            np.append(abs(X).T @ alpha, [alpha.sum()] * 2),
            bordered_gram(X, signs, alpha * (1 - shares)),
        )

    def _shares(self, X: Matrix, block: Block, theta: Vector) -> Vector:
        shares = expit(margin_residuals_at(X, block.terms, theta))
        return np.where(shares < self.least_share, 0.0, np.where(shares > 1 - _NO_SHARE, 1.0, shares))


def _values(form: StandardForm, loss: _Logistic, theta: Vector) -> Vector:
    """The objective without its penalty: smoothed, and as it is."""
    return form.sample.rows.total(partial(loss.values, theta=theta))[0] + prices_of(form) @ theta


def _search(form: StandardForm, loss: _Logistic, theta: Vector, run: Run) -> tuple[Vector, bool]:
    """The last θ, and whether its α cancels."""
    rows, prices, moving = form.sample.rows, prices_of(form), moving_parts(form)
    smooth, hinge = _values(form, loss, theta)
    extents = np.append(rows.column_norms, (1, 1))[moving]
    weights, offsets = slice(len(theta) - 2), slice(len(theta) - 2, None)
    for _ in range(_STEPS):
        if hinge < -_QUADRATIC * np.abs(prices * theta).sum() or run.expired:
            break
        combination, magnitudes, hessian = rows.total(partial(loss.derivatives, theta=theta))
        gradient, allowed = (prices - combination)[moving], _CANCELLED * roundoff(len(form.sample)) * magnitudes[moving]
        if all(np.linalg.norm(gradient[part]) <= np.linalg.norm(allowed[part]) for part in (weights, offsets)):
            return theta, True
        run.count(NEWTON)
        hessian, step, before = hessian[moving][:, moving], np.zeros(len(theta)), smooth
        damping = _RIDGE * hessian.diagonal() + np.abs(gradient) * extents / _LONGEST
        step[moving] = inverse(hessian + np.diag(damping))(-gradient, 0.0)
        for _ in range(_HALVINGS):
            smooth, hinge = _values(form, loss, theta + step)
            if smooth <= before + _QUADRATIC * np.abs(prices).sum():
                break
            step /= 2
        theta = theta + step
    return theta, False
