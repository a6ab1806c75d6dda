"""Converting a solution into the arrays that the verifier takes, which docs/verifier.md describes.

The arrays are the user's own data and the solution's public values. Nothing comes from the standard form, so a fault in
the reduction to that form cannot mislead the verifier.
"""

import math
from typing import Any

import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import Matrix, Vector, dense
from svm_cvx.base.errors import UnsupportedError
from svm_cvx.base.limits import require_memory
from svm_cvx.data.row_view import unviewed
from svm_cvx.kernels.named import RBF, Polynomial
from svm_cvx.kernels.repair import RepairedRows
from svm_cvx.prediction.model import MARGIN
from svm_cvx.reduction.textbook import Textbook
from svm_cvx.reduction.values import UserValues
from svm_cvx.solving.result import Result
from svm_cvx.standard.sample import Sample


def arrays_of(result: Result) -> dict[str, Any]:
    """Return a result's problem and its point, under the names that they have in a certificate."""
    problem = result.reduction
    if not isinstance(problem, Textbook):
        raise UnsupportedError(
            "The verifier knows the builders' problems, with affine constraints on w at most, and this is your own "
            "CVXPY model. Its solution's report is the check that it has."
        )
    problem.sample.require_unchanged()
    return _problem(problem) | _rows_and_kernel(problem.sample) | _point(problem, result.standard_values)


def _problem(problem: Textbook) -> dict[str, Any]:
    builder = problem.builder
    constraints = problem.user_constraints
    if builder == MARGIN:
        builder = "hard_margin" if math.isinf(problem.C) else "soft_margin"
    penalty = {"l1": problem.l1, "l2": problem.l2} if builder in ("soft_margin", "svr") else {}
    return {
        "builder": builder,
        **problem.parameters,
        **penalty,
        "fit_intercept": problem.fit_intercept,
        "y": problem.y,
        "sample_weight": problem.sample_weight,
        **_matrix("A", constraints.A),
        "h": constraints.h,
        "equality": constraints.equality,
    }


def _rows_and_kernel(sample: Sample) -> dict[str, Any]:
    kernel = sample.kernel
    repaired = sample.repaired
    if sample.is_linear:
        return {"kernel": "linear", **_matrix("X", sample.X)}
    ridge = repaired.ridge if isinstance(repaired, RepairedRows) else np.zeros(sample.X.shape[0])
    if isinstance(kernel, RBF | Polynomial):
        name = "rbf" if isinstance(kernel, RBF) else "polynomial"
        return {"kernel": name, **vars(kernel), "ridge": ridge, **_matrix("X", unviewed(sample.X))}
    K = dense(sample.X) if kernel == "precomputed" else _values_of_function(sample)
    return {"kernel": "precomputed", "ridge": ridge, "X": K}


def _values_of_function(sample: Sample) -> Vector:
    """Return the whole matrix of a user's kernel function, since the verifier's proof is about one fixed matrix."""
    m = sample.X.shape[0]
    require_memory(8 * m * m, f"The matrix of your kernel function on {m:,} rows", "Use RBF or Polynomial if they fit.")
    rows = sample.repaired.given if isinstance(sample.repaired, RepairedRows) else sample.single.embedding
    # Against a copy of the rows, both triangles are evaluated. Otherwise one would be mirrored from the other.
    return rows.gram(rows.take(slice(None)))


def _matrix(name: str, matrix: Matrix) -> dict[str, Any]:
    """Return a dense matrix as one array, or a sparse one as the four arrays of its CSR format."""
    if not sparse.issparse(matrix):
        return {name: matrix}
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    arrays = {"shape": np.array(matrix.shape), "indptr": matrix.indptr, "indices": matrix.indices, "data": matrix.data}
    return {f"{name}_{suffix}": array for suffix, array in arrays.items()}


def _point(problem: Textbook, found: UserValues) -> dict[str, Any]:
    multipliers = [np.ravel(part, order="F") for part in found.multipliers]
    mu = np.concatenate([np.zeros(0), *multipliers])
    point: dict[str, Any] = {"b": found.b, "alpha": found.alpha, "mu": mu}
    if found.w is not None:
        point["w"] = found.w
    elif found.only_proves_zero and found.b == 0:  # the point is w = 0, and α is only its proof
        point["coefficients"] = np.zeros_like(found.alpha)
    else:
        signs = 1 if problem.classes is None else problem.y  # a regression's α has its sign already
        point["coefficients"] = found.alpha * signs
    variable = {"nu_svc": "rho", "nu_svr": "epsilon"}.get(problem.builder)
    if variable:
        point[variable] = found.quantity(variable)
    # A solver that has failed may leave NaN or inf. The verifier's bounds hold at any point, so 0 may replace them.
    return {name: np.where(np.isfinite(values), values, 0.0) for name, values in point.items()}
