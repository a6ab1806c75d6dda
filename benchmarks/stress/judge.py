"""Judging a certificate: the verifier must confirm it, and what the verifier assumes of a kernel must hold."""

import re

import numpy as np

import svm_cvx as sc
from benchmarks.stress.exact import Exact, require
from svm_cvx import verifier
from svm_cvx.api.checks import certificate_of
from svm_cvx.verifier import Verification

TOL = 1e-8
EPS = np.finfo(float).eps
ROUNDOFF = 1e-12  # the share of its terms' sizes within which a float64 sum counts as zero
_RIDGE_PER_ROW = 16 * float(np.finfo(np.float32).eps)  # rounding m rows' entries moves an eigenvalue by up to m·ε


def judge_certificate(exact: Exact, solution: sc.Solution) -> Verification:
    """Raises a Fault unless the solution is feasible and optimal to within TOL."""
    verification = sc.verify(solution, tol=TOL)
    require(verification.ok, f"the verifier finds a gap of {verification.gap:.2e}")
    if exact.given_matrix is not None:
        judge_ridge(exact, noted_ridge(solution), certificate_of(solution)["ridge"])
    return verification


def noted_ridge(solution: sc.Solution) -> float:
    """The δ for which the report says that δ·Kᵢᵢ was added to the diagonal of a user's matrix."""
    found = re.search(r"add (\S+) times each diagonal entry", " ".join(solution.report.notes))
    return float(found[1]) if found else 0.0


def judge_ridge(exact: Exact, noted: float, added: np.ndarray) -> None:
    """The noted δ must be round-off, be what was really added, and be enough to make the matrix a kernel."""
    K = exact.repaired(noted).astype(float)
    require(noted <= _RIDGE_PER_ROW * len(K), f"{noted:.1e} of the diagonal was added, which is no round-off")
    is_same = np.allclose(exact.K.diagonal().astype(float) + added, K.diagonal(), rtol=4 * EPS, atol=0)
    require(is_same, f"the matrix that was verified is not the one with {noted:g} of its diagonal added")
    norms = np.sqrt(np.where(K.diagonal() > 0, K.diagonal(), 1.0))
    lowest = np.linalg.eigvalsh(K / np.outer(norms, norms))[0]
    require(lowest >= -ROUNDOFF * len(K), f"D is no bound: the scaled matrix has the eigenvalue {lowest:.1e}")


def judge_spoiled(solution: sc.Solution, optimum: Verification) -> None:
    """The interval of a spoiled point must still meet the optimum's. This tests the verifier itself."""
    arrays, rng = certificate_of(solution), np.random.default_rng(0)
    for name in ("w", "coefficients", "b", "alpha", "mu", "rho"):
        if name in arrays:
            noise = rng.normal(size=arrays[name].shape)
            arrays[name] = arrays[name] * (1 + noise * 10 ** rng.uniform(-9, 0.5))
    spoiled = verifier.verify(arrays)
    # Under an assumption the bounds may cross a little: h is moved, or the kernel is semidefinite only to round-off.
    for one, other in ((optimum, spoiled), (spoiled, optimum)):
        tolerance = TOL * abs(other.upper) if other.assumptions else 0.0
        require(one.lower <= other.upper + tolerance, f"a lower bound of {one.lower!r} is above {other.upper!r}")
