"""A failed report judges the numbers as given, in the problem's own words."""

import cvxpy as cp
import numpy as np
import pytest

import svm_cvx as sc
from tests.helpers import blobs

FOUR = [[-2], [-1], [1], [2]], [-1, -1, 1, 1]
SOFT, HARD = sc.soft_margin_primal(*FOUR), sc.hard_margin_primal(*FOUR)
CAPPED = SOFT.subject_to(lambda v: [v["w"] >= -5, v["w"] <= 0.75])
X, y = blobs(40)
FORM = sc.soft_margin_primal(X + 1, y)
BEST = FORM.solve()


def test_a_result_is_true_only_if_it_is_ok():
    wrong = sc.check_kkt(SOFT, w=[-5], b=9)
    assert not wrong
    assert not wrong.conditions["stationarity"]
    assert not sc.cross_check(SOFT.solve(), SOFT.solution_from([-5], 9))
    assert sc.check_kkt(SOFT, w=[1], b=0)
    assert sc.cross_check(SOFT.solve(), SOFT.solution_from([1], 0))


@pytest.mark.parametrize(
    ("form", "numbers", "evidence"),
    [
        (
            SOFT,
            {"alpha": [0, 0.5, 0.7, 0], "w": [1.2], "b": 0},
            {"balance": "0.7 where y = +1, and to 0.5", "margin_slackness": "row 2 has α = 0.7, yf(x) = 1.2"},
        ),
        (
            sc.soft_margin_primal(np.add(FOUR[0], 1000), FOUR[1]),
            {"alpha": [0, 0.5, 0.5005, 0], "w": [0.5005 * 1001 - 0.5 * 999], "b": -1500.5},
            {"balance": "0.5005", "margin_slackness": "yf(x) = 1.5005"},
        ),
        (
            sc.soft_margin_primal(*FOUR, C=0.4),
            {"alpha": [0, 0.5, 0.5, 0]},
            {"dual_feasibility": "row 1 breaks α ≤ C, with α = 0.5 and C = 0.4"},
        ),
        (
            sc.soft_margin_primal(*FOUR, kernel=sc.Polynomial(1), C=0.4),
            {"alpha": [0, 0.5, 0.5, 0], "b": 0},
            {"dual_feasibility": "breaks α ≤ C"},
        ),
        (
            sc.soft_margin_primal([[-1], [1], [1]], [0, 1, 1], sample_weight=[1, 1, 1e-10]),
            {"alpha": [0.5, 0.5 - 1e-9, 1e-9]},
            {"dual_feasibility": "row 2 breaks α ≤ C, with α = 1e-09 and C = 1e-10"},
        ),
        (
            sc.hard_margin_primal([[-1], [1], [1]], [0, 1, 1]),
            {"alpha": [0.5, 0.6, -0.1]},
            {"dual_feasibility": "row 2 breaks α ≥ 0, with α = -0.1"},
        ),
        (
            HARD,
            {"w": [0.5], "b": 0, "alpha": [0.125, 0, 0, 0.125]},
            {"primal_feasibility": "row 1 has yf(x) = 0.5"},
        ),
        (
            SOFT,
            {"w": [1], "b": 0, "alpha": [0, 0.25, 0.25, 0]},
            {"stationarity": "w[0] = 1, but the right side gives 0.5"},
        ),
        (HARD, {"w": [1], "b": 0, "xi": [0, 0, 0, 2]}, {"primal_feasibility": "ξ = 2, but a hard margin has no slack"}),
        (
            CAPPED,
            {"w": [1], "b": 0, "alpha": [0, 0.5, 0.5, 0], "multipliers": [0, 0]},
            {"constraint_feasibility": "constraint 1 has a·w = 1, h = 0.75"},
        ),
        (
            SOFT.subject_to(lambda v: v["w"] <= 2),
            {"w": [2], "b": 0, "alpha": [0, 0, 0, 0], "multipliers": [-2]},
            {"dual_feasibility": "μ = -2"},
        ),
    ],
)
def test_exactly_the_broken_conditions_fail_and_show_their_numbers(form, numbers, evidence):
    report = sc.check_kkt(form, **numbers)
    assert {name for name, condition in report.conditions.items() if not condition.ok} == set(evidence)
    for name, text in evidence.items():
        assert text in report.conditions[name].evidence
        assert text in str(report)


def test_conditions_are_in_the_problems_own_words():
    assert not set("ξβ") & set(str(sc.check_kkt(HARD, w=[-5], b=9)))
    assert "α ≤ C" in str(SOFT.solve().report)
    assert "α ≤ C" not in str(sc.soft_margin_primal(*FOUR, p=2).solve().report)
    assert "w = Σαᵢyᵢxᵢ − Aᵀμ" in str(CAPPED.solve().report)


def alpha_of(**changes):
    return sc.soft_margin_dual(X + 1, y, **changes).solve("scs", raw=True, tol=1e-5).alpha


@pytest.mark.parametrize(
    ("form", "numbers", "mistake"),
    [
        (FORM, lambda: {"w": BEST.w, "b": -BEST.b}, "b has the wrong sign"),
        (FORM, lambda: {"w": BEST.w.round(5), "b": -round(BEST.b, 5)}, "b has the wrong sign"),
        (FORM, lambda: {"alpha": BEST.alpha, "b": -BEST.b}, "b has the wrong sign"),
        (FORM, lambda: {"w": -BEST.w, "b": -BEST.b}, "classes are swapped"),
        (FORM, lambda: {"w": BEST.w, "b": 0}, "Only b is wrong"),
        (sc.soft_margin_dual([[-1], [1]], [0, 1]), lambda: {"alpha": [0.5, 0.5], "b": 0.3}, "Only b is wrong"),
        (FORM, lambda: {"alpha": BEST.alpha * y}, "α has signs"),
        (FORM, lambda: {"alpha": alpha_of(fit_intercept=False)}, "without Σαᵢyᵢ = 0"),
        (FORM, lambda: {"alpha": alpha_of(C=2)}, "the box α ≤ 2."),
        (sc.soft_margin_dual(X + 1, y, p=2), lambda: {"alpha": BEST.alpha}, "belongs to p = 1"),
        (sc.soft_margin_dual(*FOUR, C=0.4), lambda: {"alpha": [0, 0.5, 0.5, 0]}, "α ≤ C is missing"),
        (CAPPED, lambda: {"w": [0.75], "alpha": [0, 1, 1, 0], "multipliers": [0, -1.25]}, "multipliers have the wrong"),
        (FORM, lambda: {"w": 1.1 * BEST.w, "b": -BEST.b}, None),
        (FORM, lambda: {"alpha": np.roll(BEST.alpha, 1)}, None),
    ],
)
def test_a_mistake_is_named_only_where_it_explains_the_failure(form, numbers, mistake):
    notes = [note for note in sc.check_kkt(form, **numbers()).notes if not note.startswith("Not given")]
    assert [mistake in note for note in notes] == [True] * (mistake is not None)


@pytest.mark.parametrize("shape", [(-1, 1), (1, -1)])
def test_columns_and_rows_are_vectors(shape):
    assert sc.check_kkt(FORM, w=BEST.w.reshape(shape), b=[[BEST.b]], alpha=BEST.alpha.reshape(shape))


@pytest.mark.parametrize("other_column", [0, 1e-12])
def test_an_unrelated_column_excuses_no_violation(other_column):
    rows, labels = blobs(500, 3, distance=0.5)
    form = sc.soft_margin_primal(np.c_[1e7 * rows, other_column * rows[:, 0]], labels)
    free = form.solve()
    budget = form.subject_to(lambda v: cp.sum(v["w"]) <= free.w.sum() - 0.01 * abs(free.w.sum()))
    assert not sc.check_kkt(budget, w=free.w, b=free.b).conditions["constraint_feasibility"]


def test_a_weight_at_its_bound_of_zero_may_be_noise_but_no_more():
    form = FORM.subject_to(lambda v: np.sign(BEST.w[1]) * v["w"][1] <= 0)
    best = form.solve()
    for excess, is_feasible in ((1e-12, True), (1e-6, False)):
        w = best.w + excess * np.sign(BEST.w) * [0, 1]
        assert sc.check_kkt(form, w=w, b=best.b).conditions["constraint_feasibility"].ok == is_feasible


@pytest.mark.parametrize("cap", [2, 1e3])
def test_a_kernel_variant_is_not_read_back_as_another_classifier(cap):
    form = sc.soft_margin_primal(X, y, kernel=sc.RBF(1), C=100)
    cp.Problem(form.problem.objective, [*form.problem.constraints, cp.norm(form.variables["w"]) <= cap]).solve()
    if cap == 2:
        with pytest.raises(sc.InputError, match="another classifier"):
            form.solution_from()
    else:  # the constraint is idle
        assert form.solution_from(tol=1e-4).status == "optimal"
