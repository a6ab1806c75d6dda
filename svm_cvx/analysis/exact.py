"""An optimum that is exact to round-off. A gap of 1e-8 is not enough to tell which rows lie on the margin."""

from svm_cvx.analysis.optima import OVER_NOISE
from svm_cvx.solving.result import Result
from svm_cvx.solving.search import solve
from svm_cvx.solving.warm_start import starting_point


def exact_optimum(result: Result) -> Result:
    """Return this result if it is exact, and otherwise that of a new solve, which may fail to be certified."""
    report = result.verdict.report
    if report.ok and result.provenance.has_exact_zeros and report.gap <= OVER_NOISE * report.roundoff:
        return result
    return solve(result.reduction, start=starting_point(result.reduction, result) if report.ok else None)
