"""The proof that no hard margin exists, which is a point in the convex hulls of both classes.

The *witness* is a λ ≥ 0 that sums to 1 on each class. For any (w, b) with all yᵢf(xᵢ) ≥ 1, adding up those inequalities
with the weights λ gives w·Σλᵢyᵢxᵢ ≥ 2. So the margin 1/‖w‖ is at most ‖Σλᵢyᵢxᵢ‖/2, and there is none if that sum is 0.
Without an offset, λ sums to 1 over all rows, and the bound is ‖Σλᵢyᵢxᵢ‖.

With a kernel, a computed ‖Σλᵢyᵢφ(xᵢ)‖² near 0 proves too little: a margin of 1e-8 already makes that square as small as
its rounding error. So λ must make the rows themselves cancel, in explicit features that give the same classifiers.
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

# The most explicit features of a polynomial kernel. A witness has about one row for each, and least squares on more
# rows would take long and could not be interrupted.
_MOST_MONOMIALS = 1200
_MOST_COLUMNS = 3000  # the most columns of a kernel matrix that are tested, besides those of the witness's own rows
# Under a smooth kernel, any large set of rows is linearly dependent to within rounding error, even if it is separable.
# So a dependence is accepted only if it is isolated: all singular values but one must exceed this fraction of the
# largest. The singular values of a kernel matrix are the squares of its features', so its fraction is smaller.
_LEAST_SINGULAR_IN_FEATURES = 1e-7
_LEAST_SINGULAR_IN_KERNEL = 1e-11
_ZERO_WEIGHT = 1e-13  # among weights that sum to 1, a smaller one is the rounding error of least squares
_STEPS_PER_ROW = 20  # the step limit of nonnegative least squares, where a row may enter the active set many times


def refute_margin(form: StandardForm, suspects: Indices) -> Vector:
    """Raise `NotSeparableError` if the sorted rows `suspects` rule out a hard margin. Else return the best λ found."""
    signs = form.signs[suspects].astype(np.float64)
    if len(suspects) == 0 or (form.offsets.has_b and abs(signs.sum()) == len(signs)):
        return np.zeros(len(suspects))
    if isinstance(form.sample.kernel, RBF) and form.sample.kernel.gamma > 0:
        # Under this kernel only equal rows of opposite classes rule out a margin. They are sought separately.
        return _nearest_in_kernel(form, suspects)
    features = _features(form, suspects)
    if features is not None:
        weights = _nearest_hull_weights(_equilibrated_columns(features, form.offsets.has_b), signs, form.offsets.has_b)
        require_no_witness(form, suspects, weights)
    if not form.sample.is_linear:
        weights = _nearest_in_kernel(form, suspects)
        require_no_witness(form, suspects, weights)
    return weights


def require_no_witness(form: StandardForm, rows: Indices, weights: Vector) -> None:
    """Raise `NotSeparableError` if these weights on the sorted `rows` can be refined into a witness."""
    rows, weights = rows[weights > 0], weights[weights > 0]
    found = _witness(form, rows, weights) if len(rows) else None
    if found is None:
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
    """Return weights near the given ones under which the signed rows cancel, or None if none are found."""
    centre = int(weights.argmax())
    features = _features(form, rows, centre)
    if features is not None:
        if form.offsets.has_b:  # with b, rows can be shifted freely, and smaller entries give a tighter tolerance
            features = features - features[centre]
        sizes = np.abs(features)
        least_singular = _LEAST_SINGULAR_IN_FEATURES
    elif _has_linear_features(form.sample.kernel) and _witness(_linear(form), rows, weights) is None:
        return None  # a witness must also cancel the features x themselves, and that test is more accurate
    else:  # f(xᵢ) is linear in row i of the kernel matrix, so those rows serve as features
        columns = np.union1d(rows, np.linspace(0, len(form.sample) - 1, _MOST_COLUMNS).astype(np.intp))
        embedding = _unrepaired_embedding(form)
        features = embedding.take(rows).gram(embedding.take(columns))
        norms = np.sqrt(np.abs(embedding.diagonal))
        sizes = np.outer(norms[rows], norms[columns])
        least_singular = _LEAST_SINGULAR_IN_KERNEL
    offset_column = np.full((len(rows), 1), float(form.offsets.has_b))  # cancelling this column means Σλᵢyᵢ = 0
    signed = np.hstack([features, offset_column]) * form.signs[rows, None]
    sizes = np.hstack([sizes, offset_column])
    found = cancelling(signed, weights, sizes)
    if found is None or form.sample.is_linear or np.count_nonzero(found) <= 2:
        return found
    equilibrated = signed[found > 0] / np.maximum(found @ sizes, np.finfo(float).tiny)
    singular = np.linalg.svd(equilibrated / np.abs(equilibrated).max(axis=1, keepdims=True), compute_uv=False)
    is_isolated = np.count_nonzero(singular > least_singular * singular[0]) >= len(equilibrated) - 1
    return found if is_isolated else None


def _has_linear_features(kernel: Kernel) -> bool:
    """Return whether the entries of x are themselves among the kernel's features."""
    return isinstance(kernel, Polynomial) and min(kernel.degree, kernel.gamma, kernel.coef0) > 0


def _linear(form: StandardForm) -> StandardForm:
    """Return the same problem with the linear kernel."""
    return replace(form, sample=replace(form.sample, kernel="linear"))


def _unrepaired_embedding(form: StandardForm) -> Embedding:
    """Return the rows under the user's kernel without any ridge, which would separate even equal rows."""
    repaired = form.sample.repaired
    return repaired.given if isinstance(repaired, RepairedRows) else form.sample.embedding


def _features(form: StandardForm, rows: Indices, centre: int = 0) -> Vector | None:
    """Return explicit features whose linear classifiers are, on these rows, the same as the kernel's classifiers.

    The result is None if such features are unknown or too many. Monomials are those of x − X[centre].
    """
    kernel = form.sample.kernel
    if not is_psd_by_construction(kernel):
        return None
    X = form.sample.stored_rows.take(rows)
    if isinstance(kernel, RBF):  # distinct rows are linearly independent, unless gamma = 0 makes all of them equal
        groups = EqualRows.of(X).groups * (kernel.gamma > 0)
        return np.eye(groups.max() + 1)[groups]
    X = dense(X[:, np.unique(X.indices)]) if sparse.issparse(X) else X  # only the columns in use become dense
    if not isinstance(kernel, Polynomial):
        return X
    if kernel.gamma == 0 or kernel.degree == 0:
        return np.full((len(rows), 1), kernel.coef0**kernel.degree)
    if kernel.coef0 > 0:  # the kernel spans all polynomials up to its degree, and a shift does not change that set
        X = np.column_stack([X - X[centre], np.ones(len(rows))])
    X = _equilibrated_columns(X, centre=False)
    if math.comb(X.shape[1] + kernel.degree - 1, kernel.degree) > _MOST_MONOMIALS:
        return None
    monomials = np.array([*combinations_with_replacement(range(X.shape[1]), kernel.degree)], np.intp)
    features = X[:, monomials.reshape(-1, kernel.degree)].prod(axis=2)
    return features if np.isfinite(features).all() else None


def _equilibrated_columns(X: Vector, centre: bool) -> Vector:
    """Return X without its zero columns, and with each column's median nonzero magnitude scaled to about 1.

    Scaling a column does not affect separability, and scaling by a power of two is exact. With `centre`, each column's
    median is subtracted first.
    """
    if centre:
        X = X - np.median(X, axis=0)
    X = X[:, X.any(axis=0)]
    zeros = np.count_nonzero(X == 0, axis=0)
    typical = np.sort(np.abs(X), axis=0)[(zeros + len(X) - 1) // 2, np.arange(X.shape[1])]
    return np.ldexp(X, -np.frexp(typical)[1])


def _nearest_in_kernel(form: StandardForm, rows: Indices) -> Vector:
    """Return the λ that comes nearest to a witness, found from a factor of these rows' kernel matrix."""
    embedded = form.sample.embedding.take(rows)
    features = factor(embedded.gram(embedded)) / (np.sqrt(np.median(np.abs(embedded.diagonal))) or 1.0)
    return _nearest_hull_weights(features, form.signs[rows].astype(np.float64), form.offsets.has_b)


def _nearest_hull_weights(X: Vector, signs: Vector, balanced: bool) -> Vector:
    """Return the λ ≥ 0 that makes ‖Σλᵢyᵢxᵢ‖ about least, by nonnegative least squares. It is 0 if that fails.

    λ sums to about 1 on each class if `balanced`, and otherwise over all rows.
    """
    lengths = np.maximum(np.abs(X).max(axis=1, initial=0), 1)  # a large row has a small λ, so solve for λ·length
    equations = X.T * (signs / lengths)
    if len(equations) > len(signs):
        equations = triangle_of(equations)
    sums = np.array([signs > 0, signs < 0] if balanced else [signs != 0]) / lengths
    system = np.vstack([equations, sums])
    right_side = np.r_[np.zeros(len(equations)), np.ones(len(sums))]
    try:
        weights = nnls(system, right_side, maxiter=_STEPS_PER_ROW * len(signs))[0]
    except RuntimeError:  # SciPy raises this at the iteration limit
        return np.zeros(len(signs))
    used = np.flatnonzero(weights > _ZERO_WEIGHT)
    refined = np.zeros(len(signs))
    refined[used] = weights[used]
    refined[used] += np.linalg.lstsq(system[:, used], right_side - system @ refined)[0]
    return np.maximum(refined, 0) / lengths


def _distance(form: StandardForm, rows: Indices, signed: Vector) -> float:
    """Return an upper bound on ‖Σλᵢyᵢxᵢ‖ that includes its rounding error. `signed` holds each λᵢyᵢ."""
    if form.sample.is_linear:
        X = _features(form, rows)
        assert X is not None
        if form.offsets.has_b:  # Σλᵢyᵢ = 0, so a shift leaves the sum unchanged and makes its rounding error smaller
            X = X - X[np.abs(signed).argmax()]
        return float(np.linalg.norm(np.abs(signed @ X) + roundoff(len(rows)) * (np.abs(signed) @ np.abs(X))))
    embedded = _unrepaired_embedding(form).take(rows)
    sums, errors = embedded.sums_with_errors(embedded, signed)
    return math.sqrt(max(signed @ sums, 0) + np.abs(signed) @ errors)
