"""The dual as a `quad_form`, and any formulation as matrices for other tools."""

import cvxpy as cp
import numpy as np
import pytest
from qpsolvers import solve_qp
from scipy import sparse

import svm_cvx as sc
from tests import scripts
from tests.formulations.test_family import ALL, LABELS, MEMBERS, RBF, WEIGHTS, X, build
from tests.helpers import blobs, close

TIGHT = {"solver": "clarabel", "tol_gap_abs": 1e-10, "tol_gap_rel": 1e-10}
PLAIN = {
    **{f"{name}, {kernel}": build(name, kernel) for name in MEMBERS for kernel in ("linear", RBF)},
    "hard": sc.hard_margin_primal(*blobs(30, distance=8)),
    "soft": sc.soft_margin_primal(sparse.csr_array(X), LABELS, sample_weight=WEIGHTS),
    "squared": sc.soft_margin_primal(X, LABELS, p=2, kernel=RBF, fit_intercept=False),
    "precomputed": sc.soft_margin_primal(RBF(X, X), LABELS, kernel="precomputed"),
}
FORMS = PLAIN | {name: build(name) for name in ALL if name not in MEMBERS}


def minimum(qp):
    x = solve_qp(**qp, **TIGHT)
    return x, x @ qp["P"] @ x / 2 + qp["q"] @ x


@pytest.mark.parametrize("name", PLAIN)
def test_the_quad_form_dual_is_the_same_problem(name):
    exact, form = PLAIN[name].solve(), PLAIN[name].dual(lifted=False)
    assert "w" not in form.variables and any(atom is cp.QuadForm for atom in form.problem.atoms())
    assert form.problem.solve(solver="CLARABEL") == close(exact.objective, 1e-6)
    assert form.solution_from(tol=1e-5).status == "optimal"
    assert sc.cross_check(form.solve("clarabel", raw=True, tol=1e-6), exact).ok
    form.solve().unpack()
    assert form.problem.value == close(exact.objective)
    assert "quad_form" not in form.primal().name and "w" in form.dual().variables


@pytest.mark.parametrize("name", ["soft", "svr, linear", f"svdd, {RBF}"])
def test_a_variant_of_a_quad_form_dual_predicts(name):
    form = PLAIN[name].dual(lifted=False)
    solution = sc.from_cvxpy(form.problem, like=form).solve()
    assert solution.decision_function(X) == close(form.solve().decision_function(X), 1e-6)


@pytest.mark.parametrize("name", FORMS)
def test_a_primals_program_starts_with_w_and_b(name):
    form = FORMS[name]
    (x, value), exact = minimum(form.to_qp()), form.solve()
    assert value == close(exact.objective)
    if exact.w is not None:
        n = len(exact.w)
        assert x[:n] == close(exact.w, 1e-4)
        assert "b" not in form.variables or exact.b_interval[0] - 1e-4 < x[n] < exact.b_interval[1] + 1e-4


@pytest.mark.parametrize("name", FORMS)
def test_a_duals_program_starts_with_alpha(name):
    form, m = FORMS[name].dual(), len(FORMS[name].y)
    x, value = minimum(form.to_qp())
    assert -value == close(form.solve().objective)
    alpha = x[:m] - x[m : 2 * m] if "alpha_star" in form.variables else x[:m]
    assert sc.check_kkt(form, alpha=alpha, w=form.solve().w, tol=1e-5)


def test_the_dual_has_the_textbooks_matrices():
    qp = sc.soft_margin_dual(X, LABELS, C=3, kernel=RBF).to_qp(dense=True)
    assert list(qp) == ["P", "q", "G", "h", "A", "b", "lb", "ub"] and qp["G"] is qp["h"] is None
    np.testing.assert_allclose(qp["P"], np.outer(LABELS, LABELS) * RBF(X, X), atol=1e-14)
    assert [set(qp[part]) for part in ("q", "b", "lb", "ub")] == [{-1}, {0}, {0}, {3}]
    assert qp["A"].tolist() == [LABELS.tolist()]


def test_own_constraints_are_in_it_at_their_present_values():
    cap = cp.Parameter(value=1.0)
    form = sc.soft_margin_primal(X, LABELS).subject_to(lambda v: [v["w"][0] <= cap, cp.sum(v["w"]) == 0.25])
    cap.value = 0.5
    qp = form.to_qp()
    assert qp["ub"][0] == 0.5
    assert minimum(qp)[0][:3] == close(form.solve().w, 1e-5)


def test_an_own_model_starts_with_its_own_variables():
    w, b = cp.Variable(scripts.n, nonneg=True), cp.Variable()
    form = sc.from_cvxpy(cp.Problem(cp.Minimize(cp.sum_squares(w) + scripts.hinge(w, b))))
    (x, value), exact = minimum(form.to_qp()), form.solve()
    assert (value, x[: scripts.n + 1]) == (close(exact.objective), close(np.r_[exact.w, exact.b], 1e-5))


def test_what_is_no_such_program_is_refused():
    with pytest.raises(sc.UnsupportedError, match="no quadratic program"):
        sc.soft_margin_primal(X, LABELS, p=1.5).to_qp()
    with pytest.raises(sc.UnsupportedError, match="l1 or l2"):
        build("l1").dual(lifted=False)
    with pytest.raises(sc.UnsupportedError, match="30,000 × 30,000"):
        sc.soft_margin_dual(*blobs(30_000)).to_qp()
