"""Finding the clusters of nearly equal rows, and dividing α within each."""

import cvxpy as cp
import numpy as np
import pytest

import svm_cvx as sc
from svm_cvx.backends.dual.kernel_system import KernelSystem
from svm_cvx.backends.dual.near_copies import NearCopies
from svm_cvx.kernels import named
from tests.helpers import close

rng = np.random.default_rng(0)
RBF = sc.RBF(0.05)
# Rows 60 and 61 are near row 0, row 62 is near row 1, and row 63 is near row 2 but has the other sign.
X = rng.normal(size=(60, 20))
X = np.vstack([X, X[[0, 0, 1, 2]] + np.array([[1e-3], [1e-3], [2e-2], [1e-3]]) * rng.normal(size=(4, 20))])
SIGNS = np.where(np.arange(64) == 63, -1.0, 1.0)


def near_copies(most_curvature, curvature_of_loss=0.0):
    rows = named.embed(RBF, X)
    found = NearCopies(rows, SIGNS, np.full(64, curvature_of_loss), np.ones(64))
    found.search(np.arange(64), rows, KernelSystem(rows, np.zeros(64), 1e9).groups)
    found.form_clusters(most_curvature)
    return found


@pytest.mark.parametrize(
    ("most_curvature", "curvature_of_loss", "expected"),
    [(1, 0, [0, 1, 60, 61, 62]), (1e-4, 0, [0, 60, 61]), (1e-9, 0, []), (1e-2, 0.1, [])],
)
def test_a_cluster_has_one_sign_and_little_curvature(most_curvature, curvature_of_loss, expected):
    found = near_copies(most_curvature, curvature_of_loss)
    assert np.flatnonzero(found.in_cluster_with(np.ones(64, bool))).tolist() == expected
    assert bool(found) == bool(expected)


def test_a_term_is_in_a_cluster_with_its_own_copies_only():
    assert np.flatnonzero(near_copies(1).in_cluster_with(np.arange(64) == 62)).tolist() == [1, 62]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("size_of_gradient", [1e-4, 1])
def test_each_cluster_gets_its_best_alpha_for_the_same_sum(seed, size_of_gradient):
    draws = np.random.default_rng(seed)
    start = draws.uniform(0.2, 0.8, 64)
    start[[0, 60]] += 0.9, -0.9  # both beyond their bounds
    gradient = size_of_gradient * draws.normal(size=64)
    alpha = near_copies(1).solved(start, gradient, 0.0)
    assert np.delete(alpha - start, [0, 1, 60, 61, 62]) == close(0, 0)
    for terms in [0, 60, 61], [1, 62]:
        best = cp.Variable(len(terms))
        move = best - start[terms]
        gain = gradient[terms] @ move - cp.quad_form(move, cp.psd_wrap(RBF(X[terms], X[terms]))) / 2
        problem = cp.Problem(cp.Maximize(gain / size_of_gradient), [cp.sum(move) == 0, best >= 0, best <= 1])
        problem.solve(cp.CLARABEL)
        assert alpha[terms] == close(best.value, 1e-3)


def test_a_sum_that_the_bounds_do_not_allow_is_kept():
    start = np.full(64, 0.5)
    start[[1, 62]] = 0.25, -1
    assert near_copies(1).solved(start, np.zeros(64), 0.0)[[1, 62]].tolist() == [-0.75, 0]
