"""A kernel problem as a `Program`. Unlike `smo`, it needs the whole kernel matrix, but no compiled code."""

import numpy as np

from svm_cvx.backends.newton.grams import DenseGram
from svm_cvx.backends.newton.program import Program, State
from svm_cvx.backends.newton.proximal import minimise
from svm_cvx.backends.safety_margin import safety_margin
from svm_cvx.backends.subproblem import KernelSubproblem
from svm_cvx.base.roundoff import EPS
from svm_cvx.base.run import Run
from svm_cvx.kkt.measure import with_target_errors
from svm_cvx.standard.points import Iterate

_ERROR_OVER_NOISE = 8  # a score's bound on round-off, over what round-off usually is


def solve_kernel_dual(subproblem: KernelSubproblem, run: Run, precise: bool = False) -> Iterate:
    """Solve to round-off. The safety margin comes from a bound on that, or if `precise`, from what is measured."""
    form, merged, start, terms = subproblem.form, subproblem.merged, subproblem.start, subproblem.terms
    rows = form.sample.embedding.take(terms)
    K = rows.gram(rows)
    y = merged.terms.signs.astype(np.float64)
    alpha = merged.merge(start.alpha)
    fixed_scores = subproblem.fixed_scores()
    errors = subproblem.score_errors(start.alpha)
    if precise:
        scores, score_errors = form.sample.precise_sums(terms, start.alpha * form.signs)
        if np.isfinite(score_errors).all():
            fixed_scores = scores - K @ (alpha * y)  # this takes up the error in K, while α hardly moves
            rounding = np.sqrt(np.einsum("ij,ij,j->i", K, K, alpha**2)) + np.abs(fixed_scores)
            errors = score_errors + EPS * (np.abs(merged.terms.targets) + abs(start.epsilon) + rounding)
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
    return subproblem.iterate(state.alpha, state.theta)
