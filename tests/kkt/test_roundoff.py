"""Quantities that round-off leaves uncertain: taken at their worst, or summed again more exactly."""

from decimal import Decimal, localcontext

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_iris

import svm_cvx as sc
from benchmarks.stress.exact import decimals
from svm_cvx.api.formulation import reduction_of
from svm_cvx.api.solution import result_of
from tests.helpers import blobs, close

X, y = blobs(40, 5)


def exact_matrix(kernel, rows):
    rows, gamma = decimals(rows), Decimal(kernel.gamma)
    if isinstance(kernel, sc.Polynomial):
        return (gamma * (rows @ rows.T) + Decimal(kernel.coef0)) ** kernel.degree
    return np.array([[(-gamma * ((a - b) @ (a - b))).exp() for b in rows] for a in rows])


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kernel", [sc.RBF(1e-4), sc.RBF(0.3), sc.RBF(30), sc.Polynomial(5, 0.1, 1)])
@pytest.mark.parametrize("shift", [0, 1e5])
def test_precise_sums_are_within_their_errors_and_those_are_small(kernel, kind, shift):
    rows = X * [1, 1, 1e-3, 3, 0.1] + shift * isinstance(kernel, sc.RBF)
    sample = reduction_of(sc.soft_margin_dual(kind(rows), y, kernel=kernel)).sample
    coefficients = np.random.default_rng(0).normal(size=40) * 1e6
    with localcontext(prec=60):
        exact = exact_matrix(kernel, rows) @ decimals(coefficients)
        # Each sum in turn is cancelled by the offset, so that its own last bit hides nothing.
        for row in range(0, 40, 7):
            (found,), (error,) = sample.precise_sums(np.array([row]), coefficients, -float(exact[row]))
            assert abs(exact[row] - Decimal(float(exact[row])) - Decimal(found)) <= error
            assert error < 1e-17 * np.abs(kernel(rows, rows)[row]) @ np.abs(coefficients)


@pytest.mark.parametrize("is_precomputed", [False, True])
@pytest.mark.parametrize(("features", "gamma"), [(8, 2.0**-7), (20, 2.0**-9)])
@pytest.mark.usefixtures("smo_in_blocks")
def test_the_largest_cost_of_the_usual_grid_is_certified(features, gamma, is_precomputed):
    rows, labels = blobs(800, features, distance=1)
    rows, kernel = (sc.RBF(gamma)(rows, rows), "precomputed") if is_precomputed else (rows, sc.RBF(gamma))
    form = sc.soft_margin_dual(rows, labels, C=2.0**15, kernel=kernel)
    solution = form.solve()
    assert solution._result.verdict.float64_roundoff > 2.5e-9 > 10 * solution.report.roundoff
    assert sc.check_kkt(form, alpha=solution.alpha, b=solution.b)
    assert not sc.check_kkt(form, alpha=solution.alpha, b=solution.b + 1e-6)


@pytest.mark.parametrize("coin_flips", [False, True])
def test_a_norm_that_cancels_gives_the_linear_kernels_margin_and_bound(coin_flips):
    rows, labels = blobs(2000)
    labels = np.random.default_rng(1).choice([-1, 1], 2000) if coin_flips else labels
    linear, kernel = (sc.soft_margin_dual(rows, labels, C=1e5, kernel=k).solve() for k in ("linear", sc.Polynomial(1)))
    assert kernel.margin == close(linear.margin, 2e-4)
    assert sc.theory.risk_bound(kernel).value == close(sc.theory.risk_bound(linear).value, 2e-4)


@pytest.mark.parametrize("kernel", [sc.RBF(1), sc.Polynomial(1)])
def test_w_of_zero_has_an_infinite_margin_with_a_kernel_too(kernel):
    with pytest.warns(UserWarning, match="w = 0"):
        assert sc.soft_margin_dual([[1], [1], [3], [3]], [0, 1, 0, 1], kernel=kernel).solve().margin == np.inf


@pytest.mark.parametrize("seed", range(5))
def test_a_bound_survives_many_rows_on_the_margin(seed):
    rng = np.random.default_rng(seed)
    rows = rng.integers(2, size=(3000, 6)) * rng.uniform(0.5, 2)
    assert 0 <= sc.theory.risk_bound(sc.soft_margin_primal(rows, rows[:, 0] > 0).solve()).loss < 1e-9


@pytest.mark.parametrize("seed", range(4))
def test_correct_answers_agree_within_the_objectives_own_roundoff(seed):
    form = sc.soft_margin_dual(*blobs(100, 5, seed=seed, distance=1), kernel=sc.RBF(0.001), p=2, C=1000)
    assert sc.cross_check(form.solve(), form.solve("clarabel"))


@pytest.mark.parametrize(("gamma", "peer"), [(0.37, 6.39), (1, 2.92)])
def test_where_proof_is_hard_the_point_is_still_good(gamma, peer):
    """`peer` is the objective that scikit-learn's SVC reaches."""
    solution = sc.soft_margin_dual(*blobs(100), kernel=sc.Polynomial(30, gamma, 1)).solve(strict=False)
    assert solution.objective < peer


@pytest.mark.parametrize(("kernel", "C", "scale"), [(sc.RBF(20), 1, 1), ("linear", 1e-12, 1), ("linear", 1, 1e-7)])
def test_leave_one_out_counts_tiny_scores_by_their_sign(kernel, C, scale):
    def build(rows):
        return sc.soft_margin_dual(scale * X[rows], y[rows], kernel=kernel, C=C, fit_intercept=False)

    everyone = np.arange(40)
    margins = [y[i] * build(np.delete(everyone, i)).solve().decision_function(scale * X[[i]])[0] for i in everyone]
    assert np.count_nonzero([0 < margin < 1e-9 for margin in margins]) > 5
    assert sc.leave_one_out(build(everyone)).errors.tolist() == [margin <= 0 for margin in margins]


def test_a_centred_kernel_may_have_roundoff_on_its_diagonal():
    K = np.outer([-1.0, 0, 1], [-1, 0, 1])
    K[1] = K[:, 1] = -1e-17
    assert sc.soft_margin_dual(K, [0, 0, 1], kernel="precomputed", C=10).solve().objective == close(2)


@pytest.mark.parametrize("scale", [1e-3, 1, 1e6, 1e12])
def test_leave_one_out_does_not_depend_on_the_unit_of_the_features(scale):
    rows, labels = np.array([[1.99, 2.33], [-0.07, -0.3], [-2.61, 0.21], [1.76, -2.41]]) * scale, [0, 1, 0, 1]
    form = sc.soft_margin_primal(rows, labels, C=1e8, p=2)
    assert sc.leave_one_out(form).errors.tolist() == [True, True, True, False]


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kernel", [sc.RBF(0.0031), sc.Polynomial(2, 0.001)])
def test_the_errors_of_kernel_sums_cover_rows_whose_values_repeat(kernel, kind):
    rows = 0.7 * np.random.default_rng(0).integers(2, size=(6, 3000)) + 1.1
    embedding = reduction_of(sc.soft_margin_dual(kind(rows), [0, 1] * 3, kernel=kernel)).sample.embedding
    with localcontext(prec=60):
        exact = exact_matrix(kernel, rows).astype(float)
    for row, unit in enumerate(np.eye(6)):
        sums, errors = embedding.sums_with_errors(embedding, unit)
        assert (np.abs(sums - exact[row]) <= errors).all()


def test_a_report_admits_where_its_objective_is_known_less_well_than_its_gap():
    rows, labels = blobs(40, 1)

    def notes(C):
        return sc.soft_margin_dual(rows, labels, C=C, p=2, kernel=lambda A, B: (A @ B.T + 1) ** 2).solve().report.notes

    assert not any("known only to" in note for note in notes(1))
    assert any("known only to" in note for note in notes(1e7))


@pytest.mark.parametrize(("C", "gamma"), [(1e8, 1e-3), (1e9, 1e-9), (1e10, 1e-6)])
def test_a_nearly_constant_kernel_is_certified_at_a_huge_cost(C, gamma):
    X, y = load_iris(return_X_y=True)
    solution = sc.soft_margin_primal(X[50:], y[50:], C=C, kernel=sc.RBF(gamma)).solve()
    assert sc.verify(solution).ok


def test_the_safety_margin_covers_a_polynomial_kernels_absolute_errors():
    """Sparse rows are nearly orthogonal, so their kernel values are far smaller than those errors."""
    X = sparse.random_array((400, 5000), density=0.003, format="csr", rng=0)
    form = sc.soft_margin_primal(X, np.arange(400) % 2, C=1e5, kernel=sc.Polynomial(3, 1, 0))
    assert result_of(form.solve()).verdict.float64_roundoff < 1e-10


def test_a_kernel_that_is_too_noisy_for_smo_goes_to_no_general_solver():
    X, y = blobs(300, 4)
    X[:, 0] = np.exp(4 * X[:, 0])
    solution = sc.nu_svc(X, y, nu=0.5, kernel=sc.Polynomial(3, 1 / X.var(), 0)).solve(strict=False)
    assert solution.status == "precision_limit"
    assert {step.name for step in solution.steps} == {"smo", "polish", "check"}
