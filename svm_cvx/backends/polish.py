"""The polish, which takes any back end's approximate point to the optimum, so that α has the optimum's exact zeros."""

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

# The fraction of Σα that the two terms of rows may have in common just because a solve is unfinished.
_OVERLAP_TOLERANCE = 1e-6
# The work that SMO may do, in the units of `DualBlock.descend`. Beyond this limit Newton's method is quicker.
_SMO_EFFORT = 300
# At a larger relative gap than this, many rows are still on the wrong side of the margin.
_FAR_GAP = 1e-4


def polish(
    form: StandardForm, start: Iterate, run: Run, backend: str, gap: float | None = None, precise: bool = False
) -> Candidate | None:
    """Return the point `start`, solved to round-off, or None if a kernel problem has too many free rows for that.

    `backend` names the back end that found `start`, and `gap` is the relative gap of `start`, if known.

    A point of `smo` is polished by one more block of SMO. A point of any other back end is polished by Newton's method,
    so that the result stays an independent check on `smo`. Newton's method also takes over where SMO cannot finish
    exactly, and when `precise` asks for sums of kernel values in extended precision.
    """
    if form.sample.is_linear:
        is_far = gap is not None and gap > _FAR_GAP
        return polished(solve_linear(form, run, start, is_far), NEWTON, start)
    upper = form.loss_of().upper
    by_smo = backend == SMO_NAME and ends_exactly(form.loss) and not precise
    alpha = feasible(start.alpha, form.signs, upper, form.offsets) if by_smo else np.clip(start.alpha, 0, upper)
    subproblem = KernelSubproblem.near_margin(form, replace(start, alpha=alpha), run)
    if subproblem is None:
        return None
    if by_smo:
        block = DualBlock.of_subproblem(subproblem, run)
        [is_solved] = block.descend(effort=_SMO_EFFORT)
        iterate = subproblem.iterate(block.alpha, block.intercepts)
        # If SMO took no step, its point is the one that has already failed the check, so Newton's method must try.
        if (is_solved and block.steps[0] > 0) or run.expired:
            return polished(iterate, SMO_NAME, start)
    return polished(solve_kernel_dual(subproblem, run, precise), NEWTON, start)


def polished(iterate: Iterate, method: str, start: Iterate | None) -> Candidate:
    """Return the candidate for a point that `method` has solved to round-off, starting from `start`."""
    return Candidate(iterate, is_exact=True, step="polish", finished_by=method, start=start)


def polish_again(
    form: StandardForm, start: Iterate, run: Run, backend: str, gap: float, precise: bool
) -> Candidate | None:
    """Polish a point that was checked and still has the relative gap `gap`. The arguments are those of `polish`."""
    form, point = _without_overlap(form, start)
    # The point may come from a working set that fell short, so use all rows if they are in memory.
    if form.sample.is_linear and not form.sample.is_streamed:
        form = _with_tightened_tube(form, point)
        iterate, _ = solve_whole(form, point, run, is_far=gap > _FAR_GAP)
        return polished(iterate, NEWTON, start)
    return polish(form, point, run, backend, gap, precise)


def _with_tightened_tube(form: StandardForm, start: Iterate) -> StandardForm:
    """Return the problem with its regression tube narrowed by the safety margin, if the tube's width is fixed.

    Where ε is a variable, and in classification, `solving.rounding.rounded` provides the safety margin instead.
    """
    if not form.has_tube or form.offsets.has_epsilon or start.w is None:
        return form
    terms = np.arange(len(form.sample))
    score_errors = np.full(len(terms), form.sample.rows.score_error(start.w, start.offset))
    errors = with_target_errors(form, 0.0, score_errors)
    return form.with_targets(form.targets + safety_margin(errors, form.tube_half_width(0.0, terms)))


def _without_overlap(form: StandardForm, start: Iterate) -> tuple[StandardForm, Iterate]:
    """Return the problem and the start, after subtracting min(α⁺, α⁻) from both multipliers of each regression row.

    In a tube of zero width both multipliers of a row can be positive, and α⁺ − α⁻ then loses digits to cancellation. If
    Σα meets its equality only through this overlap, then ε = 0 at the optimum. The problem without the variable ε has
    the same optimum, and is returned instead.
    """
    if not form.has_tube:
        return form, start
    overlap = start.alpha.reshape(-1, 2).min(axis=1).repeat(2)
    alpha = start.alpha - overlap
    if form.offsets.has_epsilon and alpha.sum() < (1 - _OVERLAP_TOLERANCE) * start.alpha.sum():
        without_epsilon = replace(form, offsets=replace(form.offsets, mass=None))
        return without_epsilon, replace(start, alpha=alpha, epsilon=0.0)
    return form, replace(start, alpha=alpha)
