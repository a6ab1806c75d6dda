"""Each build of the compiled loops that this processor can run, against NumPy."""

import math
from importlib import import_module

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

import svm_cvx as sc
from svm_cvx import core
from svm_cvx.base.arrays import compressed
from svm_cvx.data.duplicates import EqualRows, fingerprints
from svm_cvx.estimator import SVC, NuSVC
from svm_cvx.kernels.gaussian import GaussianRows
from tests.helpers import blobs, close

EPS = np.finfo(float).eps


@pytest.fixture(params=core.runnable_builds(), ids=lambda name: name.rpartition("._")[2])
def loops(request, monkeypatch):
    monkeypatch.setattr(core, "loops", import_module(request.param))
    return core.loops


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def sparse_rows(rng, m=37, n=23):
    """With an empty row and an empty column."""
    dense = rng.normal(size=(m, n)) * (rng.random((m, n)) < 0.3)
    dense[3] = dense[:, 5] = 0
    return dense, sparse.csr_array(dense)


@pytest.mark.parametrize(
    ("features", "expected"),
    [
        (["X86_V2"], ["baseline"]),
        (["X86_V3"], ["avx2", "baseline"]),
        (["AVX2"], ["baseline"]),
        (["AVX2", "FMA3", "AVX512F"], ["avx2", "baseline"]),
        (["AVX2", "FMA3", "AVX512_SKX"], ["avx512", "avx2", "baseline"]),
        (["X86_V3", "X86_V4"], ["avx512", "avx2", "baseline"]),
    ],
)
def test_only_builds_that_the_processor_can_run_are_offered(features, expected, monkeypatch):
    monkeypatch.setattr(np, "show_config", lambda mode: {"SIMD Extensions": {"found": features}})
    monkeypatch.setattr(core, "find_spec", lambda name: True)
    assert core.runnable_builds() == [f"svm_cvx.core._{name}" for name in expected]


@pytest.mark.parametrize(("dtype", "lowest"), [(np.float64, -599), (np.float32, -49)])
def test_the_exponential_is_good_to_a_few_bits(loops, dtype, lowest):
    x = np.linspace(lowest, 0, 100_003, dtype=dtype)
    values = x[None].copy()
    loops.exponentiate(values, np.zeros(1, dtype), 0 * x)
    assert np.abs(values / np.exp(x.astype(float)) - 1).max() < 4 * np.finfo(dtype).eps


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_the_exponential_takes_radii_and_leaves_other_columns_alone(loops, rng, dtype):
    matrix, radii, centre_radii = (rng.random(shape).astype(dtype) for shape in ((4, 21), 4, 19))
    matrix[0, :3] = -np.inf, -1e30, -700
    expected = np.hstack([np.exp(matrix[:, :19] - radii[:, None] - centre_radii), matrix[:, 19:]])
    loops.exponentiate(matrix[:, :19], radii, centre_radii)
    np.testing.assert_allclose(matrix, expected, rtol=8 * np.finfo(dtype).eps, atol=1e-300)


@pytest.mark.parametrize(("dtype", "error"), [(np.float64, 1e-14), (np.float32, 1e-5)])
@pytest.mark.parametrize(("m", "count", "n"), [(1, 1, 1), (64, 8, 3), (131, 23, 40)])
def test_gaussian_sums_are_those_of_the_kernel_matrix(loops, rng, dtype, error, m, count, n):
    rows, centres = (rng.normal(size=(size, n)).astype(dtype) / dtype(n**0.5) for size in (m, count))
    coefficients = rng.normal(size=count).astype(dtype)
    K = np.exp(-cdist(rows, centres, "sqeuclidean") / 2)
    sums, sizes = np.ones((2, m))
    radii, centre_radii = ((each**2).sum(axis=1) / 2 for each in (rows, centres))
    loops.gaussian_sums(rows, radii, centres, centre_radii, coefficients, 10, sums, sizes)
    assert sums == close(1 + K @ coefficients, error)
    assert sizes == close(1 + K @ np.abs(coefficients), error)


@pytest.mark.parametrize(("gamma", "outlier"), [(1e-6, 0), (0.1, 0), (10, 0), (0.1, 1e6)])
def test_gaussian_sums_are_within_their_errors_of_exact_ones(loops, rng, gamma, outlier):
    X = rng.normal(size=(1300, 5))
    X[::100] += outlier
    coefficients = rng.normal(size=1100)
    rows = GaussianRows.of(X, gamma)
    sums, errors = rows.take(slice(200)).sums_with_errors(rows.take(slice(1100)), coefficients)
    terms = coefficients * np.exp(-gamma * cdist(X[:200], X[:1100], "sqeuclidean"))
    assert (np.abs(sums - [math.fsum(row) for row in terms]) <= errors).all()
    assert (errors <= 1e-12 * np.abs(terms).sum(axis=1) + 1e-30).all()


def test_a_band_is_mirrored(loops, rng):
    matrix = rng.random((11, 11))
    expected = matrix.copy()
    expected[:4, 4:9] = matrix[4:9, :4].T
    loops.mirror(matrix, 4, 9)
    assert np.array_equal(matrix, expected)


@pytest.mark.parametrize("size", [1, 17, 1100])
def test_kernel_sums_are_within_their_errors_of_exact_ones(loops, rng, size):
    K = 2.0 ** rng.integers(-30, 30, (size, size))  # so that every product is exact
    slots = rng.permutation(size)
    values = np.empty_like(K)
    values[slots] = K
    relative = 2 * EPS * (1 + rng.random(size))
    rows = [rng.integers(size, size=count) for count in (40, 3, 5)]
    centres = [rng.integers(size, size=count) for count in (901, 0, 2)]
    coefficients = [rng.normal(size=len(each)) for each in centres]
    sums, errors = np.zeros((2, 48))
    flat = [part for each in (rows, centres) for part in (np.cumsum([0, *map(len, each)]), np.concatenate(each))]
    loops.kernel_sums(values, slots, relative, *flat, np.concatenate(coefficients), sums, errors)
    exact, bounds = [], []
    for own_rows, j, c in zip(rows, centres, coefficients, strict=True):
        exact += [math.fsum(K[j, i] * c) for i in own_rows]
        bounds += [np.abs(K[j, i] * c) @ np.maximum(relative[j], relative[i]) for i in own_rows]
    np.testing.assert_allclose(errors, bounds, rtol=1e-12)
    assert (np.abs(sums - exact) <= errors / 2).all()


@pytest.mark.parametrize("equalities", [0, 1, 2])
@pytest.mark.parametrize("scale", [np.inf, 2.0])
def test_a_round_reaches_the_optimum_sooner_than_smo_alone_could(loops, rng, equalities, scale):
    X, labels = blobs(61, 3)
    y = np.where(labels == labels[0], 1.0, -1.0)
    K = np.exp(-0.05 * cdist(X, X, "sqeuclidean"))
    upper = 300 * (1 + rng.random(61))
    start = upper * rng.random(61) / 2

    def gradient_at(alpha):
        return y * (1 - alpha / scale) - K @ (alpha * y)

    alpha, gradient = start.copy(), gradient_at(start)
    steps = loops.improve_dense(K, y, upper, np.full(61, scale), alpha, gradient, equalities, 1e-9, 1e6)
    assert 0 < steps < 600
    assert np.abs(gradient - gradient_at(alpha)).max() < 1e-9
    assert ((alpha >= 0) & (alpha <= upper)).all()
    can_rise, can_fall = np.where(y > 0, [alpha < upper, alpha > 0], [alpha > 0, alpha < upper])
    if equalities == 0:
        assert max(gradient[can_rise].max(), -gradient[can_fall].min()) <= 1e-9
    for group in {0: [], 1: [y != 0], 2: [y > 0, y < 0]}[equalities]:
        assert gradient[group & can_rise].max() - gradient[group & can_fall].min() <= 1e-9
        assert (alpha * y)[group].sum() == close((start * y)[group].sum(), 1e-12)


@pytest.mark.parametrize("equalities", [0, 1, 2])
def test_the_factor_stays_right_while_terms_join_and_leave(loops, rng, equalities):
    """A round's later turns update the factor of its first. With a wrong factor it would be left to SMO, and fail."""
    X, labels = blobs(400, 4, distance=1)
    y = np.where(labels == labels[0], 1.0, -1.0)
    K = np.exp(-0.1 * cdist(X, X, "sqeuclidean"))
    upper = np.full(400, 1e4)
    alpha = upper * (rng.random(400) < 0.3)
    gradient = y - K @ (alpha * y)
    dual = K, y, upper, np.full(400, np.inf), alpha, gradient, equalities
    steps = [loops.improve_dense(*dual, 1e-8, 1e6) for _ in range(6)]
    assert steps[-1] == 0
    assert np.abs(gradient - (y - K @ (alpha * y))).max() < 1e-7


def test_a_shuffle_is_a_permutation_and_favours_no_place(loops):
    orders = np.tile(np.arange(5), (2000, 1))
    for seed, order in enumerate(orders):
        loops.shuffle(order, seed)
    assert (np.sort(orders) == np.arange(5)).all()
    assert np.abs(np.mean(orders[:, :, None] == np.arange(5), axis=0) - 0.2).max() < 0.04


@pytest.mark.parametrize(("dtype", "error"), [(np.float64, 1e-14), (np.float32, 1e-5)])
def test_a_product_of_sparse_matrices_is_added_to_a_dense_one(loops, rng, dtype, error):
    dense, rows = sparse_rows(rng)
    product = np.ones((37, 9), dtype)
    loops.add_sparse_product(*compressed(rows), *compressed(rows[:9].T.tocsr()), product)
    assert product == close(1 + dense @ dense[:9].T, error)


def test_squares_and_counts_of_sparse_rows(loops, rng):
    dense, rows = sparse_rows(rng)
    pointers, columns, values = compressed(rows)
    squares, counts = np.empty(37), np.zeros(23, np.intp)
    loops.sum_squares(pointers, values, squares)
    loops.count_entries(columns, counts)
    assert squares == close((dense**2).sum(axis=1), 1e-14)
    assert counts.tolist() == np.count_nonzero(dense, axis=0).tolist()


X, y = blobs(330, 4)
RBF = sc.RBF(0.3)
TARGETS = X[:, 0] + np.sin(X[:, 1])
KERNEL_PROBLEMS = {
    "hinge": lambda: sc.soft_margin_primal(X, y, C=10, kernel=RBF),
    "squared hinge": lambda: sc.soft_margin_primal(X, y, p=2, kernel=RBF),
    "power": lambda: sc.soft_margin_primal(X, y, p=1.5, kernel=RBF),
    "no offset": lambda: sc.soft_margin_primal(X, y, kernel=RBF, fit_intercept=False),
    "hard": lambda: sc.hard_margin_primal(X, y, kernel=sc.RBF(2)),
    "nu": lambda: sc.nu_svc(X, y, nu=0.6, kernel=RBF),
    "nu without offset": lambda: sc.nu_svc(X, y, nu=0.6, kernel=RBF, fit_intercept=False),
    "svr": lambda: sc.svr(X, TARGETS, kernel=sc.Polynomial(2, 0.3, 1)),
    "nu svr": lambda: sc.nu_svr(X, TARGETS, kernel=RBF),
    "one class": lambda: sc.one_class(X, nu=0.2, kernel=RBF),
    "ball": lambda: sc.svdd(X, nu=0.2, kernel=RBF),
}


@pytest.mark.parametrize("name", KERNEL_PROBLEMS)
@pytest.mark.parametrize("cache_size", [500, 0.3], ids=["one block", "many blocks"])
def test_smo_alone_reaches_the_optimum_that_numpy_finds(loops, name, cache_size, monkeypatch):
    found = KERNEL_PROBLEMS[name]().solve("smo", raw=True, solver_options={"cache_size": cache_size})
    monkeypatch.setattr(core, "loops", None)
    monkeypatch.setattr("svm_cvx.backends.registry._warn_once", str)
    assert found.objective == close(KERNEL_PROBLEMS[name]().solve("newton").objective, 2e-8)


@pytest.mark.parametrize("kind", [SVC, NuSVC])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_a_batch_has_the_optima_of_its_problems_alone(loops, rng, kind, kernel, capsys):
    labels = np.arange(400) % 4
    rows = rng.normal(size=(400, 5)) + 2 * np.eye(5)[labels]
    jointly = kind(kernel=kernel, verbose=True).fit(rows, labels)
    assert capsys.readouterr().out.count("by smo.") == 6
    alone = kind(kernel=kernel, backend="newton").fit(rows, labels)
    assert [each.primal_objective for each in jointly.reports_] == close([r.primal_objective for r in alone.reports_])
    np.testing.assert_allclose(jointly.decision_function(rows), alone.decision_function(rows), atol=1e-7)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_row_has_one_hash_however_it_is_stored(loops, rng, dtype, monkeypatch):
    rows = sparse_rows(rng)[0].astype(dtype)
    hashes = fingerprints(np.asfortranarray(np.where(rows == 0, -0.0, rows)))
    assert len(set(hashes)) == len(rows)
    assert hashes.tolist() == fingerprints(sparse.csr_array(rows)).tolist()
    monkeypatch.setattr(core, "loops", None)
    assert hashes.tolist() == fingerprints(rows).tolist()


@pytest.mark.parametrize(("size", "values"), [(0, 1), (1, 1), (64, 1), (64, 40), (1000, 700), (1000, 2**40)])
def test_equal_keys_are_grouped_in_the_order_of_their_last_rows(loops, rng, size, values, monkeypatch):
    keys = rng.integers(values, size=size)
    last_rows = {key: row for row, key in enumerate(keys)}
    for each in (loops, None):
        monkeypatch.setattr(core, "loops", each)
        equal = EqualRows.by_keys(keys)
        assert equal.leaders.tolist() == sorted(last_rows.values())
        assert equal.leaders[equal.groups].tolist() == [last_rows[key] for key in keys]


def test_a_sweep_over_rows_is_coordinate_descent(loops, rng):
    dense, rows = sparse_rows(rng)
    y, order, norms = rng.choice([-1.0, 1.0], 37), rng.permutation(37), (dense**2).sum(axis=1)
    alpha, w, residuals = np.zeros(37), np.zeros(23), np.zeros(37)
    loss = np.full(37, 0.2), np.full(37, 3.0), 1.0
    found = loops.row_sweep(
        *compressed(rows), order, 37, y, np.ones(37), norms, *loss, 0.1, 0, 0, 0, alpha, w, residuals
    )
    expected = np.zeros(37)
    for i in order:
        score = dense[i] @ dense.T @ (expected * y) + 0.1 * expected @ y
        expected[i] = np.clip((1 - y[i] * score) / (norms[i] + 0.1 + 1 / 3), 0, 0.2)
    assert alpha == close(expected, 1e-12)
    assert w == close(dense.T @ (expected * y), 1e-12)
    assert found == close((0.1 * expected @ y, 0), 1e-12)


def test_sweeps_over_features_reach_the_optimum_under_l1(loops, rng):
    dense, features = sparse_rows(rng, 12, 40)
    w, residuals = np.zeros(12), np.ones(40)
    for _ in range(300):
        loops.feature_sweep(*compressed(features), np.arange(12), np.ones(40), np.ones(12), np.zeros(12), w, residuals)
    assert residuals == close(1 - w @ dense, 1e-12)
    v = dense @ np.maximum(residuals, 0)
    assert 0 < np.count_nonzero(w) < 12
    assert v[w != 0] == close(np.sign(w[w != 0]), 1e-9)
    assert np.abs(v[w == 0]).max() <= 1


def test_sparse_products(loops, rng):
    dense, rows = sparse_rows(rng)
    weights, half = rng.random(37), np.zeros((23, 23))
    loops.add_outer_products(*compressed(rows), weights, half)
    np.testing.assert_allclose(half + half.T, dense.T * weights @ dense, atol=1e-13)
    u, total = rng.normal(size=23), np.zeros(23)
    loops.add_projections(*compressed(rows), u, total)
    np.testing.assert_allclose(total, dense.T @ (dense @ u), atol=1e-13)


def test_chosen_columns_are_transposed(loops, rng):
    dense, rows = sparse_rows(rng)
    expected = sparse.csr_array(dense.T[[7, 2]])
    slots = np.full(23, -1)
    slots[[7, 2]] = expected.indptr[:2]
    places, values = np.zeros(expected.nnz, np.int32), np.zeros(expected.nnz)
    loops.transpose_into(*compressed(rows), slots, places, values)
    assert (places.tolist(), values.tolist()) == (expected.indices.tolist(), expected.data.tolist())


def test_the_largest_magnitudes_keep_a_nan(loops, rng):
    _, rows = sparse_rows(rng)
    rows.data[0] = np.nan
    largest = np.zeros(23)
    loops.raise_to_magnitudes(*compressed(rows)[1:], largest)
    np.testing.assert_array_equal(largest, np.abs(rows.toarray()).max(axis=0))


@pytest.mark.parametrize(("dtype", "error"), [(np.float64, 1e-12), (np.float32, 1e-4)])
def test_bands_of_a_lower_triangle_add_up_to_the_whole_product(loops, rng, dtype, error):
    K = rng.normal(size=(45, 45)).astype(dtype)
    K += K.T.copy()
    u = rng.normal(size=45).astype(dtype)
    product = np.zeros(45, dtype)
    for start, stop in (0, 3), (3, 22), (22, 45):
        loops.add_symmetric_product(K[start:stop, :stop].copy(), start, u[:stop], product[:stop])
    assert product == close(K.astype(float) @ u, error)
