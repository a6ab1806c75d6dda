"""Solving within the cache's size, and without copies of large rows."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import svm_cvx as sc
from svm_cvx.backends.dual import smo
from svm_cvx.kernels import named
from svm_cvx.kernels.cache import CachedRows, KernelCache
from tests.helpers import blobs, close

RBF = sc.RBF(0.005)
X, y = blobs(1000, 100, distance=5)  # so many features make kernel values costly
K = np.exp(-0.005 * cdist(X, X, "sqeuclidean"))


def cache_of(capacity):
    return KernelCache(named.embed(RBF, X), 100, 8 * len(X) * capacity)


def test_a_full_cache_refuses_rows_until_others_are_evicted():
    cache = cache_of(6)
    assert cache.require(np.array([9, 3, 500, 7, 999]))
    assert not cache.require(np.array([1, 2]))
    cache.keep_only(np.isin(np.arange(1000), [7, 999, 4]))
    assert cache.require(np.array([1, 2, 7, 3, 4]))
    [cached] = (cache.slots >= 0).nonzero()
    assert cached.tolist() == [1, 2, 3, 4, 7, 999]
    assert cache.values[cache.slots[cached]] == close(K[cached], 1e-12)


@pytest.mark.parametrize("capacity", [5, 1000])
def test_sums_are_right_whether_or_not_their_centres_fit(capacity):
    rows = CachedRows(cache_of(capacity), np.arange(1000), np.zeros(1000, np.intp))
    centres = rows.take(np.arange(0, 1000, 50))
    sums, errors = rows.sums_with_errors(centres, np.arange(20.0))
    assert sums == close(K[:, ::50] @ np.arange(20.0), 1e-12)
    assert 0 < errors.min() <= errors.max() < 1e-11
    assert rows.gram(centres) == close(K[:, ::50], 1e-12)


@pytest.fixture
def events(monkeypatch):
    """What a solve does when memory is short. The answer alone would not tell."""
    found = []
    keep_only, in_blocks = KernelCache.keep_only, smo._in_blocks
    monkeypatch.setattr(KernelCache, "keep_only", lambda *given: found.append("evicts") or keep_only(*given))
    monkeypatch.setattr(smo, "_in_blocks", lambda *given: found.append("in blocks") or in_blocks(*given))
    return found


@pytest.mark.parametrize(
    ("C", "megabytes", "expected"),
    [(1, 8, set()), (100, 3, {"evicts"}), (100, 3.6, {"evicts"}), (0.1, 2.4, {"in blocks"})],
)
def test_a_cache_for_some_kernel_rows_gives_the_optimum(C, megabytes, expected, events):
    form = sc.soft_margin_dual(X, y, C=C, kernel=RBF)
    solution = form.solve(solver_options={"cache_size": megabytes})
    assert set(events) == expected
    assert solution.finished_by is None
    assert solution.alpha == close(form.solve().alpha, 1e-8)


def test_blocks_go_on_from_where_evicting_was_not_enough(events, monkeypatch):
    monkeypatch.setattr("svm_cvx.backends.dual.block._SUPPORT_TO_GIVE_UP", 1)
    form = sc.soft_margin_dual(X, y, C=0.1, kernel=RBF)
    solution = form.solve(solver_options={"cache_size": 2.4})
    assert set(events) == {"evicts", "in blocks"}
    assert solution.alpha == close(form.solve().alpha, 1e-8)
