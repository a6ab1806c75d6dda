"""The bound on the risk by sample compression (Campi and Garatti, "Compression, generalization and learning", 2023).

Call a row *active* if it lies on or inside the margin of some optimal solution; in regression, on or outside its tube.
Any other row has no loss near any optimum. The problem is convex, so dropping such rows leaves the set of optima as it
is, and the active rows are a compression of the sample. If k of the m rows are active, then with probability at least
1 − δ a new row is active with probability at most the ε in [k/m, 1] that solves

    (δ/m) · Σⱼ [C(j, k) / C(m, k)] · (1 − ε)^−(m − j) = 1,   summed over j = k, …, m − 1.

A misclassified row is active, so ε bounds the risk. ε grows with k, so counting too many rows is safe. The exact optima
are unknown, and the count therefore includes every row that the certificate cannot prove inactive.
"""

import math

import numpy as np
from scipy.special import betainc

from svm_cvx.api.solution import Solution, result_of
from svm_cvx.base.arrays import Vector, squared_norms
from svm_cvx.base.errors import NotCertifiedError, UnsupportedError
from svm_cvx.base.threads import serial_blas
from svm_cvx.data.rows import shifted
from svm_cvx.formulations.hard_margin import HardMargin
from svm_cvx.formulations.quantile import QuantileRegression
from svm_cvx.formulations.soft_margin import SoftMargin
from svm_cvx.formulations.svr import EpsilonRegression
from svm_cvx.reduction.protocol import Reduction
from svm_cvx.reduction.textbook import Textbook
from svm_cvx.reduction.values import UserValues
from svm_cvx.solving.result import Status
from svm_cvx.standard.sample import Sample
from svm_cvx.theory.bounds import Bound, require_probability
from svm_cvx.theory.risk import INDEPENDENT_UNWEIGHTED_ROWS


def compression_bound(solution: Solution, *, delta: float = 0.05) -> Bound:
    """Bound the risk by the number of rows on or inside the margin, in any dimension and with any kernel.

    This is the support-vector bound E[risk] ≤ E[N_SV]/m in a form that holds for one trained model, with probability
    at least 1 − δ. It bounds the probability that a new row has y·f(x) ≤ 1, which includes every error. For ε-SVR it
    bounds the probability that a new row lies on or outside the tube.

    Parameters
    ----------
    solution : Solution
        A certified solution of a hard margin, a soft margin or ε-SVR. Any p, kernel, row weights and affine
        constraints on w are allowed, and so is `l1` if `l2` is positive. All of these, C, and any scaling of the
        features must have been fixed before the data were seen. A row's weight may depend on that row alone.
    delta : float, default 0.05
        The probability, over the draw of the training rows, with which the bound may fail.

    Returns
    -------
    Bound
        Its `loss` is k/m, where k counts the rows on or inside the margin (for ε-SVR, on or outside the tube), whatever
        their α and their weight. It includes the rows that would count for another optimal b, or within the
        certificate's error. `is_estimate` is true if that error is as large as the margin itself.

    Raises
    ------
    UnsupportedError
        For the formulations with ν, for quantile regression, for `l2=0` and for your own CVXPY model.
    NotCertifiedError
        If the solution is not certified.

    Examples
    --------
    >>> import numpy as np, svm_cvx as sc
    >>> x = np.r_[np.linspace(-5, -1, 50), np.linspace(1, 5, 50)]
    >>> solution = sc.hard_margin_primal(x[:, None], x > 0).solve()
    >>> bound = sc.theory.compression_bound(solution)
    >>> bound.loss, round(bound.value, 3)  # 2 of the 100 rows are on the margin
    (0.02, 0.085)
    """
    result = result_of(solution)
    require_probability(delta)
    problem = _supported_problem(result.reduction)
    if result.status != Status.OPTIMAL:
        raise NotCertifiedError(
            "compression_bound counts the rows on the margin of the optimum, so it needs a certified solution, but "
            f"the status of this one is '{result.status}'. Solve the problem again, with more time or a larger tol."
        )
    values = result.standard_values
    with serial_blas():
        score_errors = _score_errors(values)
        is_active = _may_be_active(values, score_errors)
    k = int(np.count_nonzero(is_active))
    m = len(is_active)
    largest_error = float(score_errors.max())
    return Bound(
        loss=k / m,
        complexity=0.0,
        uniformity=0.0,
        confidence=compression_limit(k, m, delta) - k / m,
        rho=None,
        delta=delta,
        assumptions=_assumptions(problem),
        # The theorem is about the exact optimum. It says little of a solution whose scores may be this far from it.
        is_estimate=largest_error >= values.form.residual_scale(),
    )


def compression_limit(k: int, m: int, delta: float) -> float:
    """Return the ε of the equation above, for a compression of k out of m rows.

    The sum is a negative binomial distribution function in disguise. With B binomial for m trials of probability ε, the
    left side is δ·P(B > k) / (m·ε·P(B = k)), which takes the same time for any m. It grows with ε, and is at most δ at
    ε = k/m, so bisection finds the root.
    """
    log_binomial = math.lgamma(m + 1) - math.lgamma(k + 1) - math.lgamma(m - k + 1)

    def is_above_root(epsilon: float) -> bool:
        log_tail = math.log(betainc(k + 1, m - k, epsilon))
        log_mass = log_binomial + k * math.log(epsilon) + (m - k) * math.log1p(-epsilon)
        return math.log(delta) + log_tail >= math.log(m * epsilon) + log_mass

    low = k / m
    high = 1.0
    middle = (low + high) / 2
    while low < middle < high:
        if is_above_root(middle):
            high = middle
        else:
            low = middle
        middle = (low + high) / 2
    return high


def _supported_problem(reduction: Reduction) -> Textbook:
    """Return the problem if the compression argument covers it, and otherwise raise an error that says why not."""
    if not isinstance(reduction, Textbook):
        reason = "In your own model it cannot tell which rows could be dropped without changing the solution."
    elif isinstance(reduction, QuantileRegression):
        reason = "Quantile regression has no tube, so every row would count, and the bound would be 1."
    elif not isinstance(reduction, HardMargin | SoftMargin | EpsilonRegression):
        reason = (
            f"The objective of {reduction.title} depends on the number of rows, so dropping even a row without a loss "
            "can change the solution."
        )
    elif reduction.l2 == 0:
        reason = "With l2 = 0 the optimal w need not be unique, and the margins of the other optima are unknown."
    else:
        return reduction
    raise UnsupportedError(
        f"compression_bound is for the hard margin, and for the soft margin and ε-SVR with l2 > 0. {reason} "
        "For a classifier, holdout_bound is an alternative."
    )


def _score_errors(values: UserValues) -> Vector:
    """Return, for each term, a bound on how far its computed w·x can be from that of the exact optimum w*.

    The objective is strongly convex in w with modulus l2, so ‖w − w*‖ ≤ √(2(P − D)/l2).
    """
    form = values.form
    verdict = values.verdict
    rounding_errors = verdict.measured.errors
    absolute_gap = verdict.report.gap * verdict.scale
    distance = math.sqrt(2 * absolute_gap / form.penalty.l2)
    # The gap of a hard margin is that of w scaled up until it is feasible. For other losses the factor is 1.
    factor = form.loss.feasibility_scale(verdict.margins - rounding_errors, form.targets)
    distance += (factor - 1) * values.norm
    return distance * _norms(form.sample) + rounding_errors


def _norms(sample: Sample) -> Vector:
    """Return the norm in feature space of each term's row.

    Linear rows are measured from the solvers' origin. That origin is other than 0 only if b can absorb the shift.
    """
    if not sample.is_linear:
        return np.sqrt(np.abs(sample.embedding.diagonal))
    by_block = sample.rows.scan(lambda block: squared_norms(shifted(block.stored, block.origin)))
    return np.sqrt(np.concatenate(list(by_block))).repeat(sample.multiplicity)


def _may_be_active(values: UserValues, score_errors: Vector) -> Vector:
    """Return, for each row, whether one of its terms can have a margin residual ≥ 0 at an exact optimum."""
    form = values.form
    largest_residuals = values.margin_residuals + score_errors
    if form.offsets.has_b:
        lowest, highest = _range_of_optimal_b(values, score_errors)
        largest_residuals += np.where(form.signs > 0, -lowest, highest)
    return largest_residuals.reshape(-1, form.sample.multiplicity).max(axis=1) >= 0


def _range_of_optimal_b(values: UserValues, score_errors: Vector) -> tuple[float, float]:
    """Return the ends of an interval that holds b* − b for every optimal b*, and that holds 0.

    Raising any w·xᵢ can only lower the b that are best for these scores. So the best b is lowest when every score is at
    the top of its error, and highest when every score is at the bottom.
    """
    form = values.form
    loss = form.loss_of()
    residuals = values.margin_residuals
    residual_errors = form.signs * score_errors
    [(lowest, _)] = form.offsets.best_shifts(loss, form.signs, residuals - residual_errors)
    [(_, highest)] = form.offsets.best_shifts(loss, form.signs, residuals + residual_errors)
    return min(lowest, 0.0), max(highest, 0.0)


def _assumptions(problem: Textbook) -> tuple[str, ...]:
    assumptions = [
        INDEPENDENT_UNWEIGHTED_ROWS,
        "The features, their scaling, the kernel and the problem's parameters were fixed before the data were seen.",
    ]
    if isinstance(problem, EpsilonRegression):
        assumptions.append("The risk is the probability that a new row lies on or outside the optimal tube.")
    if (problem.sample_weight != 1).any():
        assumptions.append("Each row's weight depends on that row alone, and not, say, on the size of its class.")
    if len(problem.user_constraints):
        assumptions.append("The constraints on w were fixed before the data were seen.")
    return (*assumptions, *problem.sample.notes)
