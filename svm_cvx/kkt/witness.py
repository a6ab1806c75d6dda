"""The proof that no hard margin exists: weights λ that put one point in the convex hulls of both signs.

With a kernel, λᵀQλ ≈ 0 proves too little: it is round-off already for a margin of 1e-8. So λ must cancel the rows
themselves, in features that span the same classifiers.
"""

import math
from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np
from scipy import sparse
from scipy.optimize import nnls

from svm_cvx.base.arrays import Indices, Vector, dense, triangle_of
from svm_cvx.base.errors import NotSeparableError
from svm_cvx.base.roundoff import roundoff
from svm_cvx.data.duplicates import EqualRows
from svm_cvx.kernels.definiteness import factor
from svm_cvx.kernels.embedding import Embedding
from svm_cvx.kernels.named import RBF, Kernel, Polynomial, is_psd_by_construction
from svm_cvx.kernels.repair import RepairedRows
from svm_cvx.kkt.cancellation import cancelling
from svm_cvx.standard.form import StandardForm

_MOST_MONOMIALS = 1200  # a witness has about as many rows, and least squares on more could not be interrupted
_MOST_COLUMNS = 3000  # of a user's kernel matrix, beside those of the witness itself
# Under a smooth kernel any crowd of rows is dependent to round-off, though it separates. A true dependence stands
# clear: every other singular value is at least this fraction of the largest. A kernel matrix holds their squares.
_CLEAR_IN_FEATURES = 1e-7
_CLEAR_IN_KERNEL = 1e-11
_NO_WEIGHT = 1e-13  # of weights that sum to 1: what least squares leaves in place of a zero
_STEPS_A_ROW = 20  # of the search, in which a row may come and go many times


def refute_margin(form: StandardForm, suspects: Indices) -> Vector:
    """Raise if the sorted rows `suspects` alone rule out a hard margin. If not, give the λ that came nearest."""
    signs = form.signs[suspects].astype(np.float64)
    if len(suspects) == 0 or (form.offsets.has_b and abs(signs.sum()) == len(signs)):
        return np.zeros(len(suspects))
    if isinstance(form.sample.kernel, RBF) and form.sample.kernel.gamma > 0:
        # Only equal rows can refute a margin under this kernel, and those are known already.
        return _nearest_in_kernel(form, suspects)
    if (features := _features(form, suspects)) is not None:
        weights = _nearest_hull_weights(_equilibrated_columns(features, form.offsets.has_b), signs, form.offsets.has_b)
        require_no_witness(form, suspects, weights)
    if not form.sample.is_linear:
        require_no_witness(form, suspects, weights := _nearest_in_kernel(form, suspects))
    return weights


def require_no_witness(form: StandardForm, rows: Indices, weights: Vector) -> None:
    """Raise if weights ≥ 0 near these, on the sorted `rows`, put a point in both hulls."""
    rows, weights = rows[weights > 0], weights[weights > 0]
    if len(rows) == 0 or (found := _witness(form, rows, weights)) is None:
        return
    rows, weights = rows[found > 0], found[found > 0]
    signs = form.signs[rows]
    hulls = [signs > 0, signs < 0] if form.offsets.has_b else [signs != 0]
    witness = np.zeros(len(form.sample))
    witness[rows] = np.sum([hull * weights / weights[hull].sum() for hull in hulls], axis=0)
    bound = _distance(form, rows, witness[rows] * signs) / len(hulls)
    place = "in the convex hulls of both classes" if form.offsets.has_b else "Σλᵢyᵢxᵢ at the origin"
    raise NotSeparableError(
        f"The classes are not separable: weights on {len(rows)} rows (.witness) put a point {place}, "
        f"so no margin exceeds {bound:.2g}, which is round-off for those rows. Use a soft margin.",
        witness,
        bound,
    )


def _witness(form: StandardForm, rows: Indices, weights: Vector) -> Vector | None:
    centre = int(weights.argmax())
    if (features := _features(form, rows, centre)) is not None:
        features = features - features[centre] * form.offsets.has_b
        sizes, clear = np.abs(features), _CLEAR_IN_FEATURES
    elif _has_linear_features(form.sample.kernel) and _witness(_linear(form), rows, weights) is None:
        return None  # the kernel matrix can hide a difference that the rows themselves show
    else:  # f(xᵢ) is linear in row i of the kernel matrix
        columns = np.union1d(rows, np.linspace(0, len(form.sample) - 1, _MOST_COLUMNS).astype(np.intp))
        given = _given(form)
        features, norms = given.take(rows).gram(given.take(columns)), np.sqrt(np.abs(given.diagonal))
        sizes, clear = np.outer(norms[rows], norms[columns]), _CLEAR_IN_KERNEL
    offsets = np.full((len(rows), 1), float(form.offsets.has_b))
    signed, sizes = np.hstack([features, offsets]) * form.signs[rows, None], np.hstack([sizes, offsets])
    found = cancelling(signed, weights, sizes)
    if found is None or form.sample.is_linear or np.count_nonzero(found) <= 2:
        return found
    equilibrated = signed[found > 0] / np.maximum(found @ sizes, np.finfo(float).tiny)
    singular = np.linalg.svd(equilibrated / np.abs(equilibrated).max(axis=1, keepdims=True), compute_uv=False)
    return found if np.count_nonzero(singular > clear * singular[0]) >= len(equilibrated) - 1 else None


def _has_linear_features(kernel: Kernel) -> bool:
    return isinstance(kernel, Polynomial) and min(kernel.degree, kernel.gamma, kernel.coef0) > 0


def _linear(form: StandardForm) -> StandardForm:
    return replace(form, sample=replace(form.sample, kernel="linear"))


def _given(form: StandardForm) -> Embedding:
    """The user's kernel. With anything added to its diagonal, even equal rows would separate."""
    return form.sample.repaired.given if isinstance(form.sample.repaired, RepairedRows) else form.sample.embedding


def _features(form: StandardForm, rows: Indices, centre: int = 0) -> Vector | None:
    """Features whose linear classifiers are the kernel's, on these rows. None if unknown, or too many."""
    kernel = form.sample.kernel
    if not is_psd_by_construction(kernel):
        return None
    X = form.sample.stored_rows.take(rows)
    if isinstance(kernel, RBF):  # distinct rows are independent
        groups = EqualRows.of(X).groups * (kernel.gamma > 0)
        return np.eye(groups.max() + 1)[groups]
    X = dense(X[:, np.unique(X.indices)]) if sparse.issparse(X) else X
    if not isinstance(kernel, Polynomial):
        return X
    if kernel.gamma == 0 or kernel.degree == 0:
        return np.full((len(rows), 1), kernel.coef0**kernel.degree)
    if kernel.coef0 > 0:  # every polynomial up to the degree, about any origin
        X = np.column_stack([X - X[centre], np.ones(len(rows))])
    X = _equilibrated_columns(X, centre=False)
    if math.comb(X.shape[1] + kernel.degree - 1, kernel.degree) > _MOST_MONOMIALS:
        return None
    monomials = np.array([*combinations_with_replacement(range(X.shape[1]), kernel.degree)], np.intp)
    features = X[:, monomials.reshape(-1, kernel.degree)].prod(axis=2)
    return features if np.isfinite(features).all() else None


def _equilibrated_columns(X: Vector, centre: bool) -> Vector:
    """X with each column's typical entry near 1, since separability ignores scales. Powers of two round nothing."""
    X = X - np.median(X, axis=0) * centre
    X = X[:, X.any(axis=0)]
    zeros = np.count_nonzero(X == 0, axis=0)
    typical = np.sort(np.abs(X), axis=0)[(zeros + len(X) - 1) // 2, np.arange(X.shape[1])]
    return np.ldexp(X, -np.frexp(typical)[1])


def _nearest_in_kernel(form: StandardForm, rows: Indices) -> Vector:
    embedded = form.sample.embedding.take(rows)
    features = factor(embedded.gram(embedded)) / (np.sqrt(np.median(np.abs(embedded.diagonal))) or 1.0)
    return _nearest_hull_weights(features, form.signs[rows].astype(np.float64), form.offsets.has_b)


def _nearest_hull_weights(X: Vector, signs: Vector, balanced: bool) -> Vector:
    """λ ≥ 0 with Σλᵢyᵢxᵢ as small as can be."""
    lengths = np.maximum(np.abs(X).max(axis=1, initial=0), 1)  # a long row needs only a small weight
    equations = X.T * (signs / lengths)
    if len(equations) > len(signs):
        equations = triangle_of(equations)
    sums = np.array([signs > 0, signs < 0] if balanced else [signs != 0]) / lengths
    system, right_side = np.vstack([equations, sums]), np.r_[np.zeros(len(equations)), np.ones(len(sums))]
    try:
        weights = nnls(system, right_side, maxiter=_STEPS_A_ROW * len(signs))[0]
    except RuntimeError:  # its way of reporting the iteration limit
        return np.zeros(len(signs))
    used = np.flatnonzero(weights > _NO_WEIGHT)
    refined = np.zeros(len(signs))
    refined[used] = weights[used]
    refined[used] += np.linalg.lstsq(system[:, used], right_side - system @ refined)[0]
    return np.maximum(refined, 0) / lengths


def _distance(form: StandardForm, rows: Indices, signed: Vector) -> float:
    """The most that ‖Σλᵢyᵢxᵢ‖ can be."""
    if form.sample.is_linear:
        X = _features(form, rows)
        assert X is not None
        X = X - X[np.abs(signed).argmax()] * form.offsets.has_b
        return float(np.linalg.norm(np.abs(signed @ X) + roundoff(len(rows)) * (np.abs(signed) @ np.abs(X))))
    embedded = _given(form).take(rows)
    sums, errors = embedded.sums_with_errors(embedded, signed)
    return math.sqrt(max(signed @ sums, 0) + np.abs(signed) @ errors)
