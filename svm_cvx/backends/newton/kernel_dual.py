"""A kernel problem, solved as a `Program` whose Gram matrix is Qᵢⱼ = yᵢyⱼk(xᵢ, xⱼ).

Unlike `smo`, this needs the subproblem's whole kernel matrix in memory, but it needs no compiled code.
"""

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

_ERROR_OVER_NOISE = 8  # the bound on a score's rounding error is about this many times the usual error
_NEARLY_CONSTANT = 0.1  # a Gaussian kernel counts as nearly constant if none of its values is below this


def solve_kernel_dual(subproblem: KernelSubproblem, run: Run, precise: bool = False) -> Iterate:
    """Solve the subproblem to round-off, and return the resulting point of the whole problem.

    The targets are raised by a safety margin, which normally follows from a bound on the rounding error of float64
    scores. If `precise` is set, the scores are summed in extended precision, which allows a smaller safety margin.
    """
    form = subproblem.form
    merged = subproblem.merged
    start = subproblem.start
    terms = subproblem.terms
    y = merged.terms.signs.astype(np.float64)
    alpha = merged.merge(start.alpha)
    if precise:
        scores, score_errors = form.sample.precise_sums(terms, start.alpha * form.signs)
        precise = bool(np.isfinite(score_errors).all())
    centred = _centred_gram(form, terms) if precise else None
    rows = form.sample.embedding.take(terms)
    K = rows.gram(rows) if centred is None else centred.copy()
    if precise:
        # Defined as a difference, the fixed scores absorb the rounding error of K, for as long as α hardly moves.
        fixed_scores = scores - K @ (alpha * y)
        rounding = np.sqrt(np.einsum("ij,ij,j->i", K, K, alpha**2)) + np.abs(fixed_scores)
        errors = score_errors + EPS * (np.abs(merged.terms.targets) + abs(start.epsilon) + rounding)
    else:
        fixed_scores = subproblem.fixed_scores()
        errors = subproblem.score_errors(start.alpha)
    errors = with_target_errors(form, start.epsilon, errors, terms)
    targets = merged.terms.targets + safety_margin(errors, form.tube_half_width(start.epsilon, terms))
    # K becomes Q in place, since memory is what limits the subproblem's size.
    K *= y
    K *= y[:, None]
    program = Program(
        rows=form.offsets.columns(y),
        penalty=np.zeros(form.offsets.count),
        linear=-form.offsets.excess(subproblem.fixed_alpha, form.signs),  # the right sides, minus the fixed terms' part
        targets=targets - y * fixed_scores,
        loss=merged.loss,
        weights=merged.terms.weights,
        residual_scale=form.residual_scale(start.offset, start.epsilon),
        gram=DenseGram(K),
        noise=float(np.median(errors)) / _ERROR_OVER_NOISE,
    )
    intercepts = form.offsets.intercepts(start.offset, start.epsilon)
    state, _ = minimise(program, State.at(intercepts, alpha), run)
    iterate = subproblem.iterate(state.alpha, state.theta)
    if centred is None:
        return iterate
    # The true scores differ from those of the centred matrix by a constant, which is sensitive to the last bits of α.
    # So the constant is measured, and subtracted from the offset.
    true_scores, _ = form.sample.precise_sums(terms, iterate.alpha * form.signs)
    shift = np.median(true_scores - fixed_scores - centred @ (state.alpha * y))
    return replace(iterate, offset=iterate.offset - float(shift))


def _centred_gram(form: StandardForm, terms: Indices) -> Vector | None:
    """Return the Gram matrix of the centred features φ(x) if the kernel is Gaussian and nearly constant, else None.

    Such a kernel's values spend most of their digits on the constant, which centring removes. Since Σαᵢyᵢ = 0, moving
    the origin of the feature space changes only b.
    """
    sample = form.sample
    if not (isinstance(sample.kernel, RBF) and form.offsets.absorb_shift) or sparse.issparse(sample.X):
        return None
    X = sample.X[terms // sample.multiplicity]
    kernel_minus_one = np.expm1(-sample.kernel.gamma * cdist(X, X, "sqeuclidean"))
    if kernel_minus_one.min() < _NEARLY_CONSTANT - 1:
        return None
    means = kernel_minus_one.mean(axis=0)
    return kernel_minus_one - means - means[:, None] + means.mean()
