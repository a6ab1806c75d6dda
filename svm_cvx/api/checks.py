"""The public functions that judge or analyse one problem or one solution."""

from collections.abc import Sequence
from typing import Any

from svm_cvx import verifier
from svm_cvx.analysis.leave_one_out import LeaveOneOut, leave_each_out
from svm_cvx.analysis.support_sets import SupportAnalysis, support_sets
from svm_cvx.analysis.verification import arrays_of
from svm_cvx.api.formulation import Formulation, reduction_of
from svm_cvx.api.solution import Solution, result_of
from svm_cvx.base.errors import InputError
from svm_cvx.kkt.checker import DEFAULT_TOL
from svm_cvx.kkt.report import KKTReport
from svm_cvx.solving.options import checked_tol
from svm_cvx.solving.routes import check_by_route
from svm_cvx.standard.points import Point


def check_kkt(
    formulation: Formulation,
    *,
    w: Any = None,
    b: Any = None,
    alpha: Any = None,
    xi: Any = None,
    beta: Any = None,
    multipliers: Sequence[Any] | None = None,
    tol: float = DEFAULT_TOL,
) -> KKTReport:
    """Test whether numbers from any source are optimal for a problem, by the KKT conditions and the duality gap.

    The numbers are judged as they are. Give at least `w` or `alpha`; the parts that you leave out are derived.

    Parameters
    ----------
    formulation : Formulation
        The problem, as either its primal or its dual.
    w : array-like of shape (n_features,), optional
        The weights.
    b : float, optional
        The intercept.
    alpha : array-like of shape (n_rows,), optional
        The dual variables of the margin constraints. In regression they are α⁺ − α⁻.
    xi : array-like of shape (n_rows,), optional
        The slacks.
    beta : array-like of shape (n_rows,), optional
        The dual variables of ξ ≥ 0.
    multipliers : sequence of array-like, optional
        The multipliers of the constraints from `Formulation.subject_to`, one entry for each constraint.
    tol : float, default=1e-8
        The relative duality gap up to which the numbers are certified.

    Returns
    -------
    KKTReport
        The report is true only if the numbers are certified. If a common mistake explains a failure, such as a wrong
        sign, its `notes` name that mistake.

    Examples
    --------
    >>> import svm_cvx as sc
    >>> form = sc.hard_margin_primal([[0], [2]], [-1, 1])
    >>> sc.check_kkt(form, w=[1], b=-1, alpha=[0.5, 0.5]).ok
    True
    >>> report = sc.check_kkt(form, w=[1], b=-1, alpha=[0.25, 0.25])
    >>> report.ok, report.conditions["stationarity"].ok
    (False, False)
    """
    point = Point(w, b, alpha, multipliers)
    return check_by_route(reduction_of(formulation), point, checked_tol(tol), xi, beta).report


def verify(solution: Solution, *, tol: float = DEFAULT_TOL, progress: bool = False) -> verifier.Verification:
    """Prove bounds on the optimal value of a solution's problem, independently of the checker.

    The verifier computes in ball arithmetic, in which every number carries a rigorous bound on its error. Unlike the
    checker, it therefore needs no model of rounding errors.

    Parameters
    ----------
    solution : Solution
        A solution of any builder's problem, certified or not. A poor solution gives a wide interval.
    tol : float, default=1e-8
        The relative gap up to which the result is `ok`.
    progress : bool, default=False
        Whether to show a progress bar.

    Returns
    -------
    Verification
        The optimal value lies between its `lower` and `upper`, if its `assumptions` hold. It also has `gap`, `ok`, the
        `violation` of your constraints, and `problem`, a line that states which problem was verified.

    Examples
    --------
    >>> import svm_cvx as sc
    >>> result = sc.verify(sc.hard_margin_primal([[0], [2]], [-1, 1]).solve())
    >>> result.ok and result.lower <= 0.5 <= result.upper
    True
    """
    try:
        return verifier.verify(certificate_of(solution), checked_tol(tol), progress)
    except verifier.CertificateError as error:
        raise InputError(f"The solution cannot be verified: {error}.") from None


def certificate_of(solution: Solution) -> dict[str, Any]:
    """Return a solution's problem and point as the arrays that the verifier takes."""
    if not isinstance(solution, Solution):
        raise InputError(
            f"The verifier takes a Solution, and this is a {type(solution).__name__}. "
            "Give what a formulation's solve() or solution_from() returns."
        )
    return arrays_of(result_of(solution))


def analyze_support(solution: Solution) -> SupportAnalysis:
    """Find which rows are support vectors in every optimum of a problem, which in some, and which in none.

    For the hinge loss and the hard margin the optimal α need not be unique, so two correct solvers can report different
    support vectors. This function describes all optima at once.

    Parameters
    ----------
    solution : Solution
        A solution of any builder's problem. If it is not exact, it is polished first.

    Returns
    -------
    SupportAnalysis
        `always`, `sometimes`, `never` and `undecided` divide the rows into four sets. `marginal` and `outliers` divide
        the support vectors into those without slack and those with it. `vertex_alpha` is an optimal α that is a vertex
        of the set of optima, and `tolerance` is how near to the margin a row must be to count as on it.

    Examples
    --------
    >>> import svm_cvx as sc
    >>> form = sc.hard_margin_dual([[0], [2], [2], [5]], [-1, 1, 1, 1])  # rows 1 and 2 are equal
    >>> analysis = sc.analyze_support(form.solve())
    >>> analysis.always.tolist(), analysis.sometimes.tolist(), analysis.never.tolist()
    ([0], [1, 2], [3])
    """
    if not isinstance(solution, Solution):
        raise InputError("analyze_support takes a Solution. Call .solve() on the formulation first.")
    return support_sets(result_of(solution))


def leave_one_out(formulation: Formulation) -> LeaveOneOut:
    """Compute the exact leave-one-out errors of a classifier, mostly without training it again.

    Row i is an error if the classifier that is trained on all other rows has yᵢf(xᵢ) ≤ 0.

    Parameters
    ----------
    formulation : Formulation
        A hard or a soft margin with l2 > 0, whose rows are in memory.

    Returns
    -------
    LeaveOneOut
        `errors` has a flag for each row, and `error` is their mean. `support_bound` is the fraction of rows that are
        support vectors, and `conditions` says whether that bounds the error for this problem.

    Raises
    ------
    UnsupportedError
        For any other formulation.

    Examples
    --------
    >>> import svm_cvx as sc
    >>> result = sc.leave_one_out(sc.hard_margin_primal([[0], [1], [3], [9]], [-1, -1, 1, 1]))
    >>> result.errors.tolist(), result.error, result.support_bound
    ([False, False, True, False], 0.25, 0.5)
    """
    if not isinstance(formulation, Formulation):
        raise InputError("leave_one_out takes a Formulation. For a solution, pass solution.formulation.")
    return leave_each_out(reduction_of(formulation))
