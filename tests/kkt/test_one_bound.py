"""The checker's bound for a w that its α does not give, and for an objective that is evaluated elsewhere."""

from dataclasses import replace

import numpy as np
import pytest

import svm_cvx as sc
from svm_cvx.api.formulation import reduction_of
from svm_cvx.api.solution import result_of
from svm_cvx.kkt.checker import check, check_expansion
from svm_cvx.kkt.evaluation import Evaluation
from svm_cvx.kkt.measure import Expansion
from tests.helpers import blobs, close

X, y = blobs(60, 3)
RBF = sc.RBF(0.5)


@pytest.mark.parametrize("noise", [1e-4, 1e-2, 0.3])
@pytest.mark.parametrize("is_hard", [False, True])
def test_the_gap_of_an_expansion_is_its_true_excess(is_hard, noise):
    formulation = (sc.hard_margin_dual if is_hard else sc.soft_margin_dual)(X, y, kernel=RBF)
    optimum, form = formulation.solve(), reduction_of(formulation).standard_form
    noise /= np.abs(optimum.alpha).max() if is_hard else 1
    centres, coefficients = X + noise * np.random.default_rng(1).normal(size=X.shape), optimum.alpha * y
    margins = y * (RBF(X, centres) @ coefficients + optimum.b)
    half_squared_norm = coefficients @ RBF(centres, centres) @ coefficients / 2
    if is_hard:  # it is scaled until it is feasible
        objective = half_squared_norm / min(margins.min(), 1) ** 2
    else:
        objective = half_squared_norm + np.maximum(1 - margins, 0).sum()
    expansion = Expansion(form.sample.embedding.alike(centres), coefficients)
    report = check_expansion(form, expansion, result_of(optimum).verdict.answer, 1e-8).report
    excess = 1 - optimum.objective / objective
    assert excess - 1e-12 <= report.gap <= excess + 1e-9
    assert (report.primal_objective, report.ok) == (close(objective), False)


@pytest.mark.parametrize(("factor", "added"), [(1.0, 0), (1.01, 0.01), (0.99, 0)])
def test_an_objective_above_the_checkers_joins_the_gap_and_any_other_fails(factor, added):
    optimum = sc.soft_margin_primal(X, y).solve()
    result = result_of(optimum)
    evaluation = Evaluation(np.zeros(0), 5 + 3 * factor * optimum.objective, 5.0, 3.0, False, None)
    report = check(result.reduction.standard_form, result.verdict.answer, 1e-8, evaluator=lambda *_: evaluation).report
    assert report.gap == pytest.approx(added, abs=1e-10)
    assert report.ok == report.conditions["cvxpy_objective"].ok == (factor == 1)


@pytest.mark.parametrize(
    "spoil", [{"b": 3.0}, {"alpha": -np.ones(60)}, {"w": np.zeros(3)}], ids=lambda each: next(iter(each))
)
def test_an_explanation_keeps_the_verdict(spoil):
    formulation = sc.soft_margin_primal(X, y)
    optimum = formulation.solve()
    point = replace(sc.Point(optimum.w, optimum.b, optimum.alpha), **spoil)
    result = result_of(formulation.solution_from(point.w, point.b, point.alpha))
    verdict, shown = result.verdict.report, result.report
    assert (shown.gap, shown.ok) == (verdict.gap, False)
    assert any(condition.evidence for condition in shown.conditions.values())
    assert not any(condition.evidence for condition in verdict.conditions.values())
