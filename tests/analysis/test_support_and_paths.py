import numpy as np
import pytest
from scipy.optimize import linprog

import svm_cvx as sc
from svm_cvx.analysis.screening import Screen
from tests.helpers import blobs

pytestmark = pytest.mark.filterwarnings("ignore:The optimum has w = 0")


def lattice(seed, m=30):
    """Small whole numbers, so that rows repeat and many share the margin."""
    X, y = blobs(m, 3, seed=seed)
    return np.clip(X.round(), -1, 1), y


def ranges_by_brute_force(X, y, solution, C):
    margins = y * solution.decision_function(X)
    bounds = np.column_stack([C * (margins < 1 - 1e-9), C * (margins < 1 + 1e-9)])
    system = {"A_eq": np.vstack([X.T * y, y]), "b_eq": np.r_[solution.w, 0], "bounds": bounds}
    return np.array([[linprog(row, **system).fun, -linprog(-row, **system).fun] for row in np.eye(len(y))]).T


@pytest.mark.parametrize("seed", range(16))
def test_support_sets_match_a_linear_program_for_each_row(seed):
    (X, y), C = lattice(seed), [0.3, 1, 10, 0.07][seed % 4]
    form = sc.soft_margin_primal(X, y, C=C)
    solution = form.solve()
    lowest, highest = ranges_by_brute_force(X, y, solution, C)
    rough = form.solve("scs", raw=True, tol=1e-4)
    for start in (solution, rough, sc.soft_margin_dual(X @ X.T, y, C=C, kernel="precomputed").solve()):
        analysis = sc.analyze_support(start)
        assert analysis.always.tolist() == np.flatnonzero(lowest > 1e-7).tolist()
        assert analysis.never.tolist() == np.flatnonzero(highest < 1e-7).tolist()
        assert len(analysis.undecided) == 0
        assert sc.check_kkt(form, w=solution.w, b=solution.b, alpha=analysis.vertex_alpha).ok
        assert np.count_nonzero((analysis.vertex_alpha > 0) & (analysis.vertex_alpha < C)) <= 4


def test_equal_rows_share_their_support_under_the_rbf_kernel():
    analysis = sc.analyze_support(sc.hard_margin_dual([[0], [0], [1]], [0, 0, 1], kernel=sc.RBF(1)).solve())
    assert (analysis.sometimes.tolist(), analysis.always.tolist()) == ([0, 1], [2])


def test_a_row_a_hair_from_the_margin_is_undecided():
    analysis = sc.analyze_support(sc.hard_margin_primal([[-1], [1], [1 + 1e-9]], [0, 1, 1]).solve())
    assert 2 in analysis.undecided
    assert analysis.always.tolist() == [0]


def errors_by_refitting(build, X, y, weights):
    errors = []
    for row in range(len(y)):
        rest = np.arange(len(y)) != row
        errors.append(y[row] * build(X[rest], y[rest], weights[rest]).solve().decision_function(X[[row]])[0] <= 1e-9)
    return errors


@pytest.mark.parametrize("kernel", ["linear", sc.RBF(0.5)])
@pytest.mark.parametrize("seed", range(18))
def test_leave_one_out_equals_refits(seed, kernel):
    X, y = lattice(seed) if seed % 2 else blobs(40, 3, distance=1, seed=seed)
    weights = np.random.default_rng(seed).integers(3, size=len(y)) if seed % 5 == 0 else np.ones(len(y))
    settings = {
        "C": [0.01, 1, 30][seed % 3],
        "p": [1, 1, 1, 2, 1, 1, 1.5][seed % 7],
        "fit_intercept": seed % 8 != 4,
    }

    def build(X, y, weights):
        return sc.soft_margin_dual(X, y, kernel=kernel, sample_weight=weights, **settings)

    assert sc.leave_one_out(build(X, y, weights)).errors.tolist() == errors_by_refitting(build, X, y, weights)


@pytest.mark.parametrize("seed", range(4))
def test_hard_leave_one_out_equals_refits_and_obeys_the_bound(seed):
    X, y = blobs(24, 20, seed=seed)
    result = sc.leave_one_out(sc.hard_margin_primal(X @ X.T, y, kernel="precomputed"))
    assert result.errors.tolist() == errors_by_refitting(lambda X, y, _: sc.hard_margin_dual(X, y), X, y, y)
    assert 0 < result.error <= result.support_bound


@pytest.mark.parametrize(("fit_intercept", "decimals"), [(True, 9), (False, 9), (True, 1)])
def test_a_block_near_the_margin_gives_the_answers_of_the_paths(fit_intercept, decimals, monkeypatch):
    X, y = blobs(700, 3, distance=0.7)
    form = sc.soft_margin_primal(X.round(decimals), y, C=3, fit_intercept=fit_intercept)
    answers, is_error = [], Screen.is_error
    monkeypatch.setattr(Screen, "is_error", lambda *given: answers.append(is_error(*given)) or answers[-1])
    errors = sc.leave_one_out(form).errors
    assert answers.count(True) > 0
    assert answers.count(None) < len(answers) / 20
    monkeypatch.setattr(Screen, "is_error", lambda *_: None)
    assert np.array_equal(errors, sc.leave_one_out(form).errors)


def test_leave_one_out_with_constraints_equals_refits_and_offers_no_bound():
    def build(X, y, _):
        return sc.soft_margin_primal(X, y).subject_to(lambda v: v["w"][1] >= 0.5)

    X, y = blobs(24)
    result = sc.leave_one_out(build(X, y, None))
    assert result.errors.tolist() == errors_by_refitting(build, X, y, y)
    assert result.support_bound is None


def test_the_expected_risk_is_at_most_the_expected_share_of_support_vectors():
    rng, risks, shares = np.random.default_rng(0), [], []
    fresh = rng.uniform(-1, 1, (2000, 2))
    for X in rng.uniform(-1, 1, (100, 21, 2)):
        shares.append(len(sc.hard_margin_primal(X, X[:, 0] > 0).solve().support) / 21)
        risks.append(np.mean(sc.hard_margin_primal(X[1:], X[1:, 0] > 0).solve().predict(fresh) != (fresh[:, 0] > 0)))
    assert 0.02 < np.mean(risks) <= np.mean(shares)
    # In the plane the widest band rests on a point of each class, or on an edge of one and a point of the other.
    assert set(shares) == {2 / 21, 3 / 21}
