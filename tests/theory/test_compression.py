"""The compression bound: its formula, the rows that it counts, what it refuses, and how often it holds."""

import math
from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from scipy.special import gammaln, logsumexp
from scipy.stats import norm

import svm_cvx as sc
from svm_cvx import theory
from svm_cvx.theory.compression import compression_limit
from tests.helpers import blobs, close


def counted(solution):
    """Return the number k of rows that the bound counts."""
    return round(theory.compression_bound(solution).loss * len(solution.alpha))


@pytest.mark.parametrize(("k", "m"), [(0, 1), (0, 30), (1, 2), (3, 30), (29, 30)])
def test_the_limit_solves_the_published_equation_in_exact_arithmetic(k, m):
    epsilon = Fraction(compression_limit(k, m, 0.05))
    total = sum(math.comb(j, k) / (1 - epsilon) ** (m - j) for j in range(k, m))
    assert 0.05 / m * float(total) / math.comb(m, k) == close(1, 1e-10)


@pytest.mark.parametrize("k", [0, 10, 300_000, 999_990])
def test_the_limit_solves_the_published_equation_for_a_million_rows(k):
    m = 10**6
    epsilon = compression_limit(k, m, 1e-6)
    j = np.arange(k, m)
    log_ratios = gammaln(j + 1) - gammaln(j - k + 1) - gammaln(m + 1) + gammaln(m - k + 1)
    assert math.log(1e-6 / m) + logsumexp(log_ratios - (m - j) * math.log1p(-epsilon)) == pytest.approx(0, abs=1e-6)


def test_the_limit_has_its_known_values_and_grows_with_k():
    limits = [compression_limit(k, 1000, 0.05) for k in range(0, 1001, 20)]
    assert round(limits[5], 4) == 0.1316
    assert limits[-1] == 1
    assert (np.diff(limits) > 0).all()


def test_rows_on_the_margin_count_even_with_alpha_zero():
    X = [[-1, 0], [-1, 1], [1, 0], [1, 1], [-2, 0], [2, 0]]
    form = sc.hard_margin_dual(X, [-1, -1, 1, 1, -1, 1])
    vertex = form.solution_from(w=[1, 0], b=0, alpha=[0.5, 0, 0.5, 0, 0, 0])
    assert (len(vertex.support), counted(vertex)) == (2, 4)
    assert theory.compression_bound(vertex, delta=0.1).value == close(compression_limit(4, 6, 0.1), 1e-15)


def test_a_row_counts_if_it_is_on_the_margin_for_any_optimal_b():
    """Here w = 0.2, and b may be anything in [0.4, 0.6]. Row 2 is on the margin at b = 0.4 only, and row 3 never."""
    solution = sc.soft_margin_primal([[0], [2], [3], [4]], [-1, 1, 1, 1], C=0.1).solve()
    assert solution.b_interval == close((0.4, 0.6))
    assert np.count_nonzero(solution.functional_margins <= 1 + 1e-6) == 2
    assert counted(solution) == 3


@pytest.mark.parametrize(("w", "b", "fit_intercept"), [(1.001, 0, False), (0.999, 0, False), (1.001, 0.001, True)])
def test_rows_within_the_error_of_the_certificate_count(w, b, fit_intercept):
    """The optimum is w = 1 and b = 0, with two rows on the margin."""
    form = sc.hard_margin_primal([[-3], [-1], [1], [3]], [-1, -1, 1, 1], fit_intercept=fit_intercept)
    solution = form.solution_from(w=[w], b=b, alpha=[0, 0.5, 0.5, 0], tol=0.01)
    assert counted(solution) == 2


def test_an_error_in_b_is_allowed_for():
    """With so small a C, a b that is 0.001 too large is certified. It puts rows 1 to 3 beyond the margin."""
    form = sc.soft_margin_primal([[0], [2], [2], [2]], [-1, 1, 1, 1], C=1e-4, sample_weight=[1, 1, 1e-3, 1e-3])
    exact = form.solve()
    shifted = form.solution_from(w=exact.w, b=exact.b + 1e-3, alpha=exact.alpha, tol=1e-3)
    assert (shifted.functional_margins[1:] > 1 + 5e-4).all()
    assert counted(shifted) == counted(exact) == 4


def test_a_certificate_that_leaves_the_scores_open_gives_an_estimate():
    form = sc.hard_margin_primal([[-1, 0], [1, 0], [2, 1000]], [-1, 1, 1])
    assert not theory.compression_bound(form.solve()).is_estimate
    loose = form.solution_from(w=[1, 0.01], b=0, alpha=[0.5, 0.5, 0], tol=1e-3)
    assert theory.compression_bound(loose).is_estimate


def test_rows_of_weight_zero_count_like_any_other():
    solution = sc.soft_margin_primal(
        [[-1], [1], [-5], [0.5], [5]], [-1, 1, 1, 1, 1], C=10, sample_weight=[1, 1, 0, 0, 0]
    ).solve()
    assert counted(solution) == 4
    assert "weight depends on that row alone" in str(theory.compression_bound(solution))


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_with_c_zero_every_row_counts(fit_intercept):
    with pytest.warns(UserWarning, match="w = 0"):
        solution = sc.soft_margin_primal(*blobs(10), C=0, fit_intercept=fit_intercept).solve()
    assert theory.compression_bound(solution).value == 1


PROBLEMS = {
    "hard": lambda X, y: sc.hard_margin_dual(X, y, kernel=sc.RBF(2)),
    "soft": sc.soft_margin_primal,
    "no intercept": lambda X, y: sc.soft_margin_primal(X, y, fit_intercept=False),
    "far from the origin": lambda X, y: sc.soft_margin_primal(X + 1e6, y),
    "sparse": lambda X, y: sc.soft_margin_primal(sparse.csr_array(X), y),
    "p = 1.5": lambda X, y: sc.soft_margin_primal(X, y, p=1.5),
    "p = 2, polynomial": lambda X, y: sc.soft_margin_dual(X, y, p=2, kernel=sc.Polynomial(2, coef0=1)),
    "precomputed": lambda X, y: sc.soft_margin_dual(X @ X.T, y, kernel="precomputed"),
    "elastic net": lambda X, y: sc.soft_margin_primal(X, y, l1=2, l2=0.1),
    "constrained": lambda X, y: sc.soft_margin_primal(X, y).subject_to(lambda v: [v["w"] <= 1]),
    "svr": lambda X, y: sc.svr(X, X[:, 0] + y, epsilon=0.5),
    "svr, RBF": lambda X, y: sc.svr(X, X[:, 0] + y, epsilon=0.3, p=2, kernel=sc.RBF(0.2)),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_the_count_is_that_of_the_rows_on_or_inside_the_margin(name):
    solution = PROBLEMS[name](*blobs(80, 3, distance=3)).solve()
    form = solution.formulation
    if name.startswith("svr"):
        residuals = np.abs(form.y - solution.predict(form.X)) - form.epsilon
    else:
        residuals = 1 - solution.functional_margins
    assert 0 < counted(solution) == np.count_nonzero(residuals > -1e-7) < 80
    assert not theory.compression_bound(solution).is_estimate


def test_what_the_argument_does_not_cover_is_refused():
    X, y = blobs(20)
    soft = sc.soft_margin_primal(X, y)
    for form, reason in [
        (sc.nu_svc(X, y, nu=0.7), "number of rows"),
        (sc.nu_svr(X, y), "number of rows"),
        (sc.one_class(X + 5), "number of rows"),
        (sc.svdd(X), "number of rows"),
        (sc.quantile_regression(X, y), "no tube"),
        (sc.soft_margin_primal(X, y, l1=1, l2=0), "need not be unique"),
        (soft.subject_to(lambda v: [cp.norm(v["w"]) <= 1]), "your own model"),
    ]:
        solution = form.solve()
        with pytest.raises(sc.UnsupportedError, match=reason):
            theory.compression_bound(solution)
    with pytest.raises(sc.NotCertifiedError, match="needs a certified solution"):
        theory.compression_bound(soft.solution_from(w=[1, 1], b=0))
    with pytest.raises(sc.InputError, match="probability"):
        theory.compression_bound(soft.solve(), delta=1)
    with pytest.raises(sc.InputError, match="takes a Solution"):
        theory.compression_bound(soft)


def classification_trial(rng):
    """Return a soft margin on Gaussian classes with means ±2·e₁, and the exact probability of y·f(x) ≤ 1."""
    y = rng.choice([-1, 1], 150)
    X = rng.normal(size=(150, 15))
    X[:, 0] += 2 * y
    solution = sc.soft_margin_primal(X, y, C=0.3).solve()
    mean_margins = 2 * solution.w[0] + np.array([-1, 1]) * solution.b
    return solution, norm.cdf(1, mean_margins, np.linalg.norm(solution.w)).mean()


def regression_trial(rng):
    """Return an ε-SVR of y = x₁ + Gaussian noise, and the exact probability of a row outside its tube."""
    X = rng.normal(size=(150, 15))
    solution = sc.svr(X, X[:, 0] + rng.normal(size=150), epsilon=1.5).solve()
    deviation = math.hypot(1, *(solution.w - np.eye(15)[0]))
    return solution, norm.cdf(-1.5, solution.b, deviation) + norm.sf(1.5, solution.b, deviation)


@pytest.mark.parametrize("trial", [classification_trial, regression_trial])
def test_the_bound_holds_as_often_as_promised_and_would_not_with_a_wrong_count(trial):
    """δ is large, so that a bound that is too small fails often. The wrong count leaves out the rows on the margin."""
    rng = np.random.default_rng(0)
    delta = 0.25
    ratios = []
    for _ in range(100):
        solution, probability = trial(rng)
        bound = theory.compression_bound(solution, delta=delta).value
        wrong_bound = compression_limit(np.count_nonzero(solution.xi > 1e-6), 150, delta)
        ratios.append((bound / probability, wrong_bound / probability))
    failures, wrong_failures = np.mean(np.less(ratios, 1), axis=0)
    assert failures <= delta < wrong_failures
    assert np.mean(ratios, axis=0)[0] < 1.7  # it is not merely a large number
