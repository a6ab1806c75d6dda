"""The advice that a report gives when a search has ended without a certificate."""

from svm_cvx.solving.result import Status

UNBOUNDED = "The objective seems to have no minimum. Look for a variable that has no penalty and no bound."
NEARLY_ZERO = "The optimal w is almost 0, because ν is too small for rows that overlap this much. Raise it."
OUT_OF_ITERATIONS = "The iterations ran out. Raise max_iter."
ADVICE = {
    Status.TIME_LIMIT: "Time ran out. Raise time_limit, or go on from this point with warm_start.",
    Status.PRECISION_LIMIT: "float64 cannot prove tol here. Rescale or centre the features, lower C, or raise tol.",
    Status.NOT_CERTIFIED: "The back end stopped short of tol. Try another back end, raw=False, or rescaled features.",
    Status.SOLVER_FAILED: "The point shown is w = 0. Try backend='auto', raw=False, or rescaled features.",
}
CONIC_ADVICE = {
    Status.TIME_LIMIT: "Time ran out. Raise time_limit.",
    Status.NOT_CERTIFIED: "The solver stopped short of tol. Rescale the features, try another back end, or raise tol.",
    Status.SOLVER_FAILED: "The point shown has every variable at 0. Rescale the features, or try another back end.",
}
