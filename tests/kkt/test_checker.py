import numpy as np
import pytest

import svm_cvx as sc
from tests.helpers import BACKENDS, blobs, close

X, y = blobs(40)
FORM = sc.soft_margin_primal(X, y)
BEST = FORM.solve()
OPTIMUM = {name: getattr(BEST, name) for name in ("w", "b", "alpha", "xi", "beta")}
BEYOND, INSIDE = int(BEST.functional_margins.argmax()), int(BEST.functional_margins.argmin())


def changed(name, row, by):
    return {name: OPTIMUM[name] + by * (np.arange(40) == row)}


@pytest.mark.parametrize("given", [OPTIMUM, ("w", "b"), ("w",), ("alpha",), ("alpha", "b")])
@pytest.mark.parametrize("p", [1, 1.01, 2, 3])
def test_the_optimum_passes_whatever_is_left_out(given, p):
    form = sc.soft_margin_primal(X, y, p=p)
    solution = form.solve()
    assert sc.check_kkt(form, **{name: getattr(solution, name) for name in given}).ok


@pytest.mark.parametrize(
    ("wrong", "condition", "row"),
    [
        ({"w": BEST.w + 0.01, "xi": None}, "stationarity", None),
        ({"b": BEST.b + 0.01, "xi": None}, "margin_slackness", None),
        ({"w": [np.nan, 0]}, "finite", None),
        (changed("alpha", BEYOND, 0.1), "balance", None),
        (changed("alpha", BEYOND, 0.1), "margin_slackness", BEYOND),
        (changed("alpha", BEYOND, -0.1), "dual_feasibility", BEYOND),
        (changed("alpha", INSIDE, 0.1), "dual_feasibility", INSIDE),
        (changed("alpha", INSIDE, -0.1) | {"beta": None}, "slack_slackness", INSIDE),
        (changed("alpha", INSIDE, -0.1), "slack_stationarity", INSIDE),
        (changed("xi", INSIDE, -0.1), "primal_feasibility", INSIDE),
        (changed("xi", BEYOND, 0.1), "slack_slackness", BEYOND),
        (changed("beta", BEYOND, 0.1), "slack_stationarity", BEYOND),
    ],
)
def test_each_kind_of_wrong_answer_is_rejected(wrong, condition, row):
    report = sc.check_kkt(FORM, **OPTIMUM | wrong)
    assert not report.ok
    assert not report.conditions[condition].ok
    assert row is None or report.conditions[condition].worst_rows[0] == row
    with pytest.raises(sc.NotCertifiedError, match=condition):
        report.raise_if_failed()


def test_infeasible_numbers_fail_although_their_repair_is_optimal():
    hard = sc.hard_margin_primal([[-1], [1]], [0, 1])
    assert sc.check_kkt(hard, w=[1], b=0, alpha=[0.5, 0.5]).ok
    assert not sc.check_kkt(hard, w=[0.9], b=0, alpha=[0.5, 0.5]).conditions["primal_feasibility"].ok
    assert not sc.check_kkt(sc.hard_margin_primal([[-1], [1]], [0, 1], fit_intercept=False), w=[1], b=1e-3).ok


@pytest.mark.parametrize("seed", range(10))
def test_the_gap_is_the_difference_of_the_objectives_and_bounds_the_excess(seed):
    rng = np.random.default_rng(seed)
    w, b = BEST.w + 0.1 * rng.normal(size=2), BEST.b + 0.1 * rng.normal()
    report = sc.check_kkt(FORM, w=w, b=b, alpha=BEST.alpha * rng.uniform(0.5, 1.1, 40))
    assert report.primal_objective == close(w @ w / 2 + np.maximum(1 - y * (X @ w + b), 0).sum())
    assert report.gap == close(1 - report.dual_objective / report.primal_objective)
    assert report.dual_objective <= BEST.objective


def test_it_says_where_float64_cannot_prove_tol():
    solution = FORM.solve(tol=1e-17, strict=False)
    assert solution.status == "precision_limit"
    assert "float64 cannot prove" in str(solution.report)


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_a_witness_is_not_found_in_separable_data_of_any_scale(scale):
    rows = np.array([[0, 5], [0, -5], [1e-7, 3], [1e-7, -4]]) * scale
    assert sc.hard_margin_primal(rows, [0, 0, 1, 1]).solve(strict=False).predict(rows).tolist() == [
        0,
        0,
        1,
        1,
    ]


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize("kernel", ["linear", sc.RBF(0.5)])
def test_correct_solutions_agree(kernel, p):
    primal = sc.soft_margin_primal(X, y, kernel=kernel, p=p)
    solutions = [form.solve("clarabel", raw=raw, tol=1e-7) for form in (primal, primal.dual()) for raw in (True, False)]
    result = sc.cross_check(*solutions, primal.solve())
    assert result.ok, result
    assert result.rows_compared == len(solutions[1].support)


def test_different_optimal_alphas_and_offsets_agree():
    square = sc.soft_margin_primal([[-1, 0], [-1, 1], [1, 0], [1, 1]], [0, 0, 1, 1])
    assert sc.cross_check(*(square.solution_from(alpha=a) for a in ([0.5, 0, 0.5, 0], [0, 0.5, 0, 0.5]))).ok
    pair = sc.soft_margin_primal([[0], [2]], [0, 1], C=0.1)
    assert sc.cross_check(pair.solution_from([0.2], -1), pair.solution_from([0.2], 0.6)).ok
    assert not sc.cross_check(pair.solution_from([0.2], -1), pair.solution_from([0.2], 0.7)).ok


@pytest.mark.parametrize(
    ("wrong", "reason"),
    [
        ({"w": BEST.w * 1.01}, "w:"),
        ({"b": BEST.b + 0.01}, "b:"),
        (changed("alpha", BEYOND, 0.1), "support sets:"),
    ],
)
def test_cross_check_says_what_differs(wrong, reason):
    result = sc.cross_check(BEST, FORM.solution_from(**{"w": BEST.w, "b": BEST.b, "alpha": BEST.alpha} | wrong))
    assert not result.ok
    assert any(line.startswith(reason) for line in result.reasons), result


def test_cross_check_refuses_different_problems():
    with pytest.raises(sc.InputError, match="differ in C"):
        sc.cross_check(BEST, sc.soft_margin_dual(X, y, C=2).solve())


def test_compare_has_a_row_for_every_outcome():
    def broken(form):
        raise RuntimeError("<b>")

    forms = {"soft": FORM, "cubic": sc.soft_margin_dual(X, y, p=3), "hard": sc.hard_margin_primal(X, y)}
    table = sc.compare(forms, ["osqp", "newton", broken], raw=False)
    status = table.to_pandas().set_index(["formulation", "backend"]).status
    assert status["soft"].tolist() == ["optimal", "optimal", "solver_failed"]
    assert (status["cubic", "osqp"], status["hard", "newton"]) == ("unsupported", "not_separable")
    assert "&lt;b&gt;" in table._repr_html_()
    assert {row.backend for row in sc.compare(FORM).rows} >= set(BACKENDS[1:])
