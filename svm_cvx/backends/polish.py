"""The polish: from any back end's point to the optimum, with exact zeros in α."""

from dataclasses import replace

import numpy as np

from svm_cvx.backends.dual.block import DualBlock, ends_exactly
from svm_cvx.backends.dual.pacing import SMO_NAME, feasible
from svm_cvx.backends.newton.kernel_dual import solve_kernel_dual
from svm_cvx.backends.newton.program import NEWTON
from svm_cvx.backends.newton.whole import solve_whole
from svm_cvx.backends.newton.working_set import solve_linear
from svm_cvx.backends.protocol import Candidate
from svm_cvx.backends.safety_margin import safety_margin
from svm_cvx.backends.subproblem import KernelSubproblem
from svm_cvx.base.run import Run
from svm_cvx.kkt.measure import with_target_errors
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Iterate

_OVERLAP = 1e-6  # of Σα: more than an unfinished solve leaves
_SMO_EFFORT = 300  # as in `DualBlock.descend`. By then Newton's method is the quicker
_FAR_GAP = 1e-4  # beyond this, many rows are still on the wrong side


def polish(
    form: StandardForm, start: Iterate, run: Run, backend: str, gap: float | None = None, precise: bool = False
) -> Candidate | None:
    """None if too many rows of a kernel problem are free. `gap` is that of the start, if it is known.

    `smo` ends its own point with one more block. Newton's method ends that of any other `backend`, which so stays an
    independent check on `smo`. It also takes over where a block cannot end exactly, and with `precise`, which sums
    kernel values in extended precision.
    """
    if form.sample.is_linear:
        return polished(solve_linear(form, run, start, gap is not None and gap > _FAR_GAP), NEWTON, start)
    upper = form.loss_of().upper
    by_smo = backend == SMO_NAME and ends_exactly(form.loss) and not precise
    alpha = feasible(start.alpha, form.signs, upper, form.offsets) if by_smo else np.clip(start.alpha, 0, upper)
    if (subproblem := KernelSubproblem.near_margin(form, replace(start, alpha=alpha), run)) is None:
        return None
    if by_smo:
        block = DualBlock.of_subproblem(subproblem, run)
        [is_solved] = block.descend(effort=_SMO_EFFORT)
        iterate = subproblem.iterate(block.alpha, block.intercepts)
        if (is_solved and block.steps[0] > 0) or run.expired:  # with no step, the point is one that has failed already
            return polished(iterate, SMO_NAME, start)
    return polished(solve_kernel_dual(subproblem, run, precise), NEWTON, start)


def polished(iterate: Iterate, method: str, start: Iterate | None) -> Candidate:
    """The candidate for a point that `method` has brought to round-off from `start`."""
    return Candidate(iterate, is_exact=True, step="polish", finished_by=method, start=start)


def polish_again(
    form: StandardForm, start: Iterate, run: Run, backend: str, gap: float, precise: bool
) -> Candidate | None:
    """For a polished point that is still `gap` from the optimum."""
    form, point = _without_overlap(form, start)
    if form.sample.is_linear and not form.sample.is_streamed:  # the working set has had its chance
        form = _with_tightened_tube(form, point)
        return polished(solve_whole(form, point, run, is_far=gap > _FAR_GAP)[0], NEWTON, start)
    return polish(form, point, run, backend, gap, precise)


def _with_tightened_tube(form: StandardForm, start: Iterate) -> StandardForm:
    """The problem with a tube of fixed width narrowed by the safety margin. For others, `rounded` provides that."""
    if not form.has_tube or form.offsets.has_epsilon or start.w is None:
        return form
    terms = np.arange(len(form.sample))
    score_errors = np.full(len(terms), form.sample.rows.score_error(start.w, start.offset))
    errors = with_target_errors(form, 0.0, score_errors)
    return form.with_targets(form.targets + safety_margin(errors, form.tube_half_width(0.0, terms)))


def _without_overlap(form: StandardForm, start: Iterate) -> tuple[StandardForm, Iterate]:
    """Where a tube has no width, both terms of a row may have an α, and their difference loses its digits.

    If that is how α reaches its mass, ε is 0 at the optimum, and the problem without an ε has the same one.
    """
    if not form.has_tube:
        return form, start
    alpha = start.alpha - start.alpha.reshape(-1, 2).min(axis=1).repeat(2)
    if form.offsets.has_epsilon and alpha.sum() < (1 - _OVERLAP) * start.alpha.sum():
        return replace(form, offsets=replace(form.offsets, mass=None)), replace(start, alpha=alpha, epsilon=0.0)
    return form, replace(start, alpha=alpha)
