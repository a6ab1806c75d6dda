"""A kernel problem as a `Program`. Unlike `smo`, it needs the whole kernel matrix, but no compiled code."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from svm_cvx.backends.newton.grams import DenseGram
from svm_cvx.backends.newton.program import Program, State
from svm_cvx.backends.newton.proximal import minimise
from svm_cvx.backends.safety_margin import safety_margin
from svm_cvx.backends.subproblem import KernelSubproblem
from svm_cvx.base.arrays import Indices, Vector
from svm_cvx.base.roundoff import EPS
from svm_cvx.base.run import Run
from svm_cvx.kernels.named import RBF
from svm_cvx.kkt.measure import with_target_errors
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Iterate

_ERROR_OVER_NOISE = 8  # a score's bound on round-off, over what round-off usually is
_NEARLY_CONSTANT = 0.1  # the least of a kernel's values


def solve_kernel_dual(subproblem: KernelSubproblem, run: Run, precise: bool = False) -> Iterate:
    """Solve to round-off. The safety margin comes from a bound on that, or if `precise`, from what is measured."""
    form, merged, start, terms = subproblem.form, subproblem.merged, subproblem.start, subproblem.terms
    y = merged.terms.signs.astype(np.float64)
    alpha = merged.merge(start.alpha)
    if precise:
        scores, score_errors = form.sample.precise_sums(terms, start.alpha * form.signs)
        precise = bool(np.isfinite(score_errors).all())
    centred = _centred_gram(form, terms) if precise else None
    rows = form.sample.embedding.take(terms)
    K = rows.gram(rows) if centred is None else centred.copy()
    if precise:
        fixed_scores = scores - K @ (alpha * y)  # this takes up the error in K, while α hardly moves
        rounding = np.sqrt(np.einsum("ij,ij,j->i", K, K, alpha**2)) + np.abs(fixed_scores)
        errors = score_errors + EPS * (np.abs(merged.terms.targets) + abs(start.epsilon) + rounding)
    else:
        fixed_scores = subproblem.fixed_scores()
        errors = subproblem.score_errors(start.alpha)
    errors = with_target_errors(form, start.epsilon, errors, terms)
    targets = merged.terms.targets + safety_margin(errors, form.tube_half_width(start.epsilon, terms))
    # K becomes Q in place, since memory is what limits the subproblem.
    K *= y
    K *= y[:, None]
    program = Program(
        rows=form.offsets.columns(y),
        penalty=np.zeros(form.offsets.count),
        linear=-form.offsets.excess(subproblem.fixed_alpha, form.signs),  # what the fixed terms leave of the sums
        targets=targets - y * fixed_scores,
        loss=merged.loss,
        weights=merged.terms.weights,
        residual_scale=form.residual_scale(start.offset, start.epsilon),
        gram=DenseGram(K),
        noise=float(np.median(errors)) / _ERROR_OVER_NOISE,
    )
    state, _ = minimise(program, State.at(form.offsets.intercepts(start.offset, start.epsilon), alpha), run)
    iterate = subproblem.iterate(state.alpha, state.theta)
    if centred is None:
        return iterate
    # The true scores differ from those of the centred matrix by a constant, which the last bits of α decide.
    true_scores, _ = form.sample.precise_sums(terms, iterate.alpha * form.signs)
    shift = np.median(true_scores - fixed_scores - centred @ (state.alpha * y))
    return replace(iterate, offset=iterate.offset - float(shift))


def _centred_gram(form: StandardForm, terms: Indices) -> Vector | None:
    """Return the Gram matrix of the centred φ(x), under a Gaussian kernel that is nearly constant; else None.

    There the kernel's values spend their digits on the constant. With Σαᵢyᵢ = 0, moving the origin changes only b.
    """
    sample = form.sample
    if not (isinstance(sample.kernel, RBF) and form.offsets.absorb_shift) or sparse.issparse(sample.X):
        return None
    X = sample.X[terms // sample.multiplicity]
    less_one = np.expm1(-sample.kernel.gamma * cdist(X, X, "sqeuclidean"))
    if less_one.min() < _NEARLY_CONSTANT - 1:
        return None
    means = less_one.mean(axis=0)
    return less_one - means - means[:, None] + means.mean()
