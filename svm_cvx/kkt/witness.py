"""Proofs that there is no solution: a point in both convex hulls, or constraints that contradict each other."""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog, nnls

from svm_cvx.base.arrays import (
    Indices,
    Matrix,
    Vector,
    append_columns,
    column_extents,
    dense,
    scale_rows,
    squared_norms,
    triangle_of,
)
from svm_cvx.base.errors import InfeasibleError, NotSeparableError
from svm_cvx.base.roundoff import EPS, roundoff
from svm_cvx.data.definiteness import factor
from svm_cvx.data.svm import SVM


def refute_margin(svm: SVM, suspects: Indices) -> Vector:
    """Raise if the sorted rows `suspects` alone rule out a hard margin. If not, give the λ that came nearest."""
    sample = svm.sample
    signs = sample.signs[suspects].astype(np.float64)
    if len(suspects) == 0 or (sample.fit_intercept and abs(signs.sum()) == len(signs)):
        return np.zeros(len(suspects))
    if sample.is_linear:
        features = _levelled(sample.rows.take(suspects), sample.fit_intercept)
    else:
        rows = sample.embedding.take(suspects)
        features = factor(rows.gram(rows)) / (np.sqrt(np.abs(rows.diagonal).max()) or 1.0)
    weights = _nearest_hull_weights(features, signs, sample.fit_intercept)
    require_no_witness(svm, suspects, weights)
    if len(own := svm.restrictions):
        offsets = (signs * sample.fit_intercept)[:, None]
        margins = sparse.csr_array(append_columns(scale_rows(sample.rows.take(suspects), signs), offsets))
        A = sparse.vstack([-margins, append_columns(own.A, np.zeros((len(own), 1)))], format="csr")
        if _contradiction(A, np.r_[-np.ones(len(signs)), own.h], np.r_[np.zeros(len(signs)), own.lower]).any():
            raise InfeasibleError(
                "No w within your constraints separates the classes. Relax them, or use a soft margin."
            )
    return weights


def _levelled(X: Matrix, centre: bool) -> Vector:
    """Columns of one size, since separability ignores their scales."""
    X = dense(X[:, np.flatnonzero(column_extents(X))])
    if centre:
        X = X - np.median(X, axis=0)
    extents = column_extents(X)
    return X[:, extents > 0] / extents[extents > 0]


def _nearest_hull_weights(X: Vector, signs: Vector, fit_intercept: bool) -> Vector:
    """λ ≥ 0 with Σλᵢyᵢxᵢ as small as can be."""
    equations = X.T * signs
    if len(equations) > len(signs):
        equations = triangle_of(equations)
    sums = np.array([signs > 0, signs < 0] if fit_intercept else [signs != 0], dtype=float)
    system, wanted = np.vstack([equations, sums]), np.r_[np.zeros(len(equations)), np.ones(len(sums))]
    try:
        weights = nnls(system, wanted, maxiter=20 * len(signs))[0]
    except RuntimeError:  # its way of reporting the iteration limit
        return np.zeros(len(signs))
    used = np.flatnonzero(weights > 1e-13)
    refined = np.zeros(len(signs))
    refined[used] = weights[used]
    refined[used] += np.linalg.lstsq(system[:, used], wanted - system @ refined)[0]
    return np.maximum(refined, 0)


def require_no_witness(svm: SVM, rows: Indices, weights: Vector) -> None:
    """Raise if these weights ≥ 0 on the sorted `rows` put a point in both hulls, to within round-off."""
    sample = svm.sample
    rows, weights = rows[weights > 0], weights[weights > 0]
    signs = sample.signs[rows]
    hulls = [signs > 0, signs < 0] if sample.fit_intercept else [signs != 0]
    if not all(hull.any() for hull in hulls):
        return
    weights = np.sum([hull * weights / weights[hull].sum() for hull in hulls], axis=0)
    signed = weights * signs
    if sample.is_linear:
        X = sample.rows.take(rows)
        residual = X.T @ signed
        # Column by column: a feature on a tiny scale can separate as well as any.
        if not (np.abs(residual) <= 8 * roundoff(len(rows)) * sample.rows.extents).all():
            return
        distance = float(np.linalg.norm(residual))
    else:
        embedded = sample.embedding.take(rows)
        sums, errors = embedded.sums_with_errors(embedded, signed)
        squared, error = float(signed @ sums), float(weights @ errors)
        if not squared <= error:
            return
        distance = float(np.sqrt(max(squared, 0) + error))
    witness = np.zeros(len(sample))
    witness[rows] = weights
    bound = distance / len(hulls)
    place = "in the convex hulls of both classes" if sample.fit_intercept else "Σλᵢyᵢxᵢ at the origin"
    raise NotSeparableError(
        f"The classes are not separable: weights on {len(rows)} rows (.witness) put a point {place}, "
        f"so no margin exceeds {bound:.2g}, which is round-off for these data. Use a soft margin.",
        witness,
        bound,
    )


def require_consistent(svm: SVM) -> None:
    """Raise if no w satisfies the user's constraints."""
    own = svm.restrictions
    if (np.where(own.equality, own.h == 0, own.h >= 0)).all():  # w = 0 does
        return
    blamed = _contradiction(own.A, own.h, own.lower)
    if blamed.any():
        numbers = [str(k) for k, span in enumerate(own.spans()) if blamed[span].any()]
        raise InfeasibleError(
            f"Your constraints contradict each other: no w satisfies number {' and '.join(numbers)} "
            "(counted from 0). Relax or remove one."
        )


def _contradiction(A: Matrix, h: Vector, lower: Vector) -> Vector:
    """The rows of a checked Farkas proof against Aw ≤ h: μ ≥ lower with Aᵀμ = 0 and hᵀμ < 0. None, if none."""
    extents = column_extents(A)
    A = A @ sparse.diags_array(1 / np.where(extents > 0, extents, 1.0))
    norms = np.sqrt(squared_norms(A))
    norms[norms == 0] = 1.0
    A, h = scale_rows(sparse.csr_array(A), 1 / norms), h / norms
    bounds = np.column_stack([np.maximum(lower, -1), np.ones(len(h))])
    precise = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
    mu = linprog(h / np.abs(h).max(), A_eq=A.T, b_eq=np.zeros(A.shape[1]), bounds=bounds, options=precise).x
    if mu is None:
        return np.zeros(len(h), bool)
    mu = np.maximum(mu, lower)
    cancels = np.abs(A.T @ mu).max() <= 1e4 * EPS * np.abs(mu).sum()
    return (mu != 0) & cancels & (h @ mu < -1e4 * EPS * (np.abs(h) @ np.abs(mu)))
