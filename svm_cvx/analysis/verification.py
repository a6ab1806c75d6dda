"""Handing a solution to the verifier, as the arrays that docs/verifier.md describes.

They are the user's own numbers and the solution's public ones. Nothing comes from the standard form.
"""

import math
from typing import Any

import numpy as np
from scipy import sparse

from svm_cvx import verifier
from svm_cvx.base.arrays import Matrix, Vector, dense
from svm_cvx.base.errors import InputError, UnsupportedError
from svm_cvx.base.limits import require_memory
from svm_cvx.formulations.base import Formulation
from svm_cvx.kernels.named import RBF, Polynomial
from svm_cvx.kernels.repair import RepairedRows
from svm_cvx.prediction.model import MARGIN
from svm_cvx.solution import Solution, only_proves_zero
from svm_cvx.solving.options import DEFAULT_TOL, checked_tol
from svm_cvx.standard.sample import Sample


def verify(solution: Solution, *, tol: float = DEFAULT_TOL, progress: bool = False) -> verifier.Verification:
    """Enclose the optimum of a solution's problem in ball arithmetic, which needs no model of round-off.

    Parameters
    ----------
    solution : Solution
        Of any builder, certified or not. A poor one gives a wide interval.
    tol : float
        The relative gap up to which the result is `ok`.
    progress : bool
        Whether to show a progress bar.

    Returns
    -------
    Verification
        The optimum lies between its `lower` and `upper`, if its `assumptions` hold. It also has `gap`, `ok`, and the
        `violation` of your constraints.

    Examples
    --------
    >>> import svm_cvx as sc
    >>> result = sc.verify(sc.hard_margin_primal([[0], [2]], [-1, 1]).solve())
    >>> result.ok and result.lower <= 0.5 <= result.upper
    True
    """
    try:
        return verifier.verify(arrays_of(solution), checked_tol(tol), progress)
    except verifier.CertificateError as error:
        raise InputError(f"The solution cannot be verified: {error}.") from None


def arrays_of(solution: Solution) -> dict[str, Any]:
    """A solution's problem and its point, by the names that they have in a certificate."""
    if not isinstance(solution, Solution):
        raise InputError(
            f"The verifier takes a Solution, and this is a {type(solution).__name__}. "
            "Give what a formulation's solve() or solution_from() returns."
        )
    formulation = solution.formulation
    if not formulation.is_textbook:
        raise UnsupportedError(
            "The verifier knows the builders' problems, with affine constraints on w at most, and this is your own "
            "CVXPY model. Its solution's report is the check that it has."
        )
    formulation.sample.require_unchanged()
    return _problem(formulation) | _rows_and_kernel(formulation.sample) | _point(solution)


def _problem(formulation: Formulation) -> dict[str, Any]:
    builder, constraints = formulation.builder, formulation.user_constraints
    if builder == MARGIN:
        builder = "hard_margin" if math.isinf(formulation.C) else "soft_margin"
    penalty = {"l1": formulation.l1, "l2": formulation.l2} if builder in ("soft_margin", "svr") else {}
    return {
        "builder": builder,
        **formulation.parameters,
        **penalty,
        "fit_intercept": formulation.fit_intercept,
        "y": formulation.y,
        "sample_weight": formulation.sample_weight,
        **_matrix("A", constraints.A),
        "h": constraints.h,
        "equality": constraints.equality,
    }


def _rows_and_kernel(sample: Sample) -> dict[str, Any]:
    kernel, repaired = sample.kernel, sample.repaired
    if sample.is_linear:
        return {"kernel": "linear", **_matrix("X", sample.X)}
    ridge = repaired.ridge if isinstance(repaired, RepairedRows) else np.zeros(sample.X.shape[0])
    if isinstance(kernel, RBF | Polynomial):
        name = "rbf" if isinstance(kernel, RBF) else "polynomial"
        return {"kernel": name, **vars(kernel), "ridge": ridge, **_matrix("X", sample.X)}
    K = dense(sample.X) if kernel == "precomputed" else _values_of_function(sample)
    return {"kernel": "precomputed", "ridge": ridge, "X": K}


def _values_of_function(sample: Sample) -> Vector:
    """The proof is about one matrix, so the user's function is evaluated once for each pair of rows."""
    m = sample.X.shape[0]
    require_memory(8 * m * m, f"The matrix of your kernel function on {m:,} rows", "Use RBF or Polynomial if they fit.")
    rows = sample.repaired.given if isinstance(sample.repaired, RepairedRows) else sample.single.embedding
    return rows.gram(rows.take(slice(None)))  # against a copy, so that neither half is mirrored from the other


def _matrix(name: str, matrix: Matrix) -> dict[str, Any]:
    if not sparse.issparse(matrix):
        return {name: matrix}
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    parts = {"shape": np.array(matrix.shape), "indptr": matrix.indptr, "indices": matrix.indices, "data": matrix.data}
    return {f"{name}_{part}": array for part, array in parts.items()}


def _point(solution: Solution) -> dict[str, Any]:
    formulation = solution.formulation
    multipliers = [np.ravel(part, order="F") for part in solution.multipliers]
    mu = np.concatenate([np.zeros(0), *multipliers])
    point: dict[str, Any] = {"b": solution.b, "alpha": solution.alpha, "mu": mu}
    if solution.w is not None:
        point["w"] = solution.w
    elif only_proves_zero(solution) and solution.b == 0:  # the point is w = 0, and α is only its proof
        point["coefficients"] = np.zeros_like(solution.alpha)
    else:  # a regression's α has its sign already
        point["coefficients"] = solution.alpha * (1 if formulation.classes is None else formulation.y)
    if variable := {"nu_svc": "rho", "nu_svr": "epsilon"}.get(formulation.builder):
        point[variable] = getattr(solution, variable)
    # A solver that has failed may leave NaN or inf. Any finite point in their place gives true bounds.
    return {name: np.where(np.isfinite(values), values, 0.0) for name, values in point.items()}
