"""A problem is called impossible only with a proof."""

import numpy as np
import pytest
from scipy import sparse

import svm_cvx as sc
from tests.helpers import BACKENDS, blobs, close

X, y = blobs(200, distance=1)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("huge", [1e8, 1e15, 1e30])
def test_one_huge_value_sets_no_other_rows_tolerance(huge, backend):
    for build in (sc.hard_margin_primal, sc.soft_margin_dual):
        solution = build([[-1], [1], [huge]], [0, 1, 1]).solve(backend)
        assert (solution.w[0], solution.b) == close((1, 0), 1e-9)


def test_one_huge_row_hides_no_witness():
    with pytest.raises(sc.NotSeparableError) as caught:
        sc.hard_margin_primal(np.r_[X, [[1e15, -1e15]]], np.r_[y, 1]).solve()
    assert caught.value.margin_bound < 1e-13


@pytest.mark.parametrize("rows", [[[0], [1e15 + 0.25], [1e15]], [[0, 1], [1e-200, 2], [0, 3]]])
def test_rows_that_barely_separate_are_not_called_inseparable(rows):
    (outcome,) = sc.compare(sc.hard_margin_primal(rows, [0, 1, 0]), "auto", raw=False).rows
    assert outcome.status in ("optimal", "precision_limit", "not_certified")


@pytest.mark.parametrize("as_given", ["named", "precomputed", "function"])
def test_distinct_rows_always_separate_under_the_rbf_kernel(as_given):
    rbf = sc.RBF(0.05)
    rows, kernel = {"named": (X, rbf), "precomputed": (rbf(X, X), as_given), "function": (X, rbf.__call__)}[as_given]
    solution = sc.hard_margin_dual(rows, y, kernel=kernel).solve(strict=False)
    assert solution.status == "precision_limit"
    assert "no margin exceeds" in solution.report.notes[0]


def test_a_polynomial_of_high_degree_separates_however_thinly():
    rows = np.linspace(1, 2, 20)[:, None]
    assert sc.hard_margin_dual(rows, y[:20], kernel=sc.Polynomial(25, 0.1, 1)).solve(strict=False).status != "optimal"


@pytest.mark.parametrize(
    ("rows", "kernel"),
    [
        (X, sc.Polynomial(3, 1, 1)),
        (X + 1e4, sc.Polynomial(2, 1e-8, 1)),
        (sparse.csr_array(X), sc.Polynomial(2, 1, 0)),
        (X, sc.RBF(0)),
        (X[[0, 0, *range(2, 200)]], sc.RBF(1)),
        (X @ X.T, "precomputed"),
        (X, np.inner),
    ],
)
def test_a_true_overlap_in_feature_space_has_its_witness(rows, kernel):
    with pytest.raises(sc.NotSeparableError) as caught:
        sc.hard_margin_dual(rows, y, kernel=kernel).solve()
    signed, K = caught.value.witness * y, rows if kernel == "precomputed" else kernel(rows, rows)
    assert caught.value.witness[y > 0].sum() == close(1)
    assert np.abs(K @ signed).max() < 1e-13 * np.abs(K).max()


def test_a_margin_that_only_a_repair_makes_is_not_certified():
    K = (X[:30] @ X[:30].T).astype(np.float32)
    with pytest.raises(sc.NotCertifiedError, match="separated only by what was added"):
        sc.hard_margin_dual(K, y[:30], kernel="precomputed").solve(tol=1e-4)


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_feasibility_does_not_depend_on_units(scale):
    form = sc.hard_margin_primal([[-scale], [scale]], [0, 1])
    assert form.subject_to(lambda v: v["w"] >= 0).solve().w == close([1 / scale])
    with pytest.raises(sc.InfeasibleError, match="separates"):
        form.subject_to(lambda v: v["w"] <= 0.999 / scale).solve()


def test_constraints_that_nearly_contradict_each_other_are_not_said_to():
    form = sc.soft_margin_primal(X, y)
    form = form.subject_to(lambda v: [v["w"][0] + v["w"][1] <= 0, v["w"][0] + (1 + 1e-12) * v["w"][1] >= 1e-3])
    assert sc.check_kkt(form, w=[-2e9, 2e9], b=0).conditions["constraint_feasibility"].residual == 0
    assert sc.compare(form, "auto", raw=False).rows[0].status != "infeasible"


def test_an_unrelated_bound_hides_no_contradiction():
    form = sc.soft_margin_primal(X, y).subject_to(lambda v: [v["w"][0] <= 1e15, v["w"][1] <= 0, v["w"][1] >= 1e-3])
    with pytest.raises(sc.InfeasibleError, match="number 1 and 2"):
        form.solve()
