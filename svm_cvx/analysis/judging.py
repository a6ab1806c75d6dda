"""How far a trained model, from anywhere, is from the optimum for its training data."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from svm_cvx.base.arrays import Indices, Matrix, Vector
from svm_cvx.base.errors import InputError
from svm_cvx.base.roundoff import EPS, roundoff
from svm_cvx.data.duplicates import EqualRows
from svm_cvx.data.terms import by_row, by_term
from svm_cvx.formulations.base import Formulation, check_kkt, solved
from svm_cvx.formulations.nu_svc import NuSVC
from svm_cvx.formulations.recipes import formulation_of, made_feasible, with_constant
from svm_cvx.kernels.named import wrapped_like
from svm_cvx.kkt.report import KKTReport
from svm_cvx.kkt.residuals import square
from svm_cvx.prediction.model import Model
from svm_cvx.prediction.pairs import by_pair, one_of
from svm_cvx.prediction.predictors import Classifier, Predictor
from svm_cvx.solution import Solution, outcome_of
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Point

_FILE_ROUNDING = 5e-6  # the relative error of a number written with six digits
_PROJECTIONS = 6  # enough to tell rows apart, and few enough for a k-d tree


@dataclass(frozen=True, eq=False)
class Part:
    """One of a model's functions, and the rows that it was trained on."""

    title: str  # empty if there are no classes
    predictor: Predictor
    rows: Any  # an index
    y: Vector  # their signs or targets
    factors: Vector | float = 1.0  # from their classes' weights


def parts_of(model: Model, y: Vector) -> Iterator[Part]:
    if not isinstance(model.predictor, Classifier):
        yield Part("", model.predictor, slice(None), y)
        return
    given = model.training and model.training.class_weights
    factors = dict(zip(model.classes.tolist(), given or np.ones(len(model.classes)), strict=True))
    if model.against_rest:
        for k, (label, factor) in enumerate(factors.items()):
            signs, classifier = np.where(y == label, 1, -1), one_of(model.predictor, k, np.array([-1, 1]))
            yield Part(f"{label} against the rest", classifier, slice(None), signs, np.where(signs > 0, factor, 1.0))
        return
    for classifier in by_pair(model.predictor):
        rows: Any = slice(None) if len(model.classes) == 2 else np.flatnonzero(np.isin(y, classifier.classes))
        (first, second), is_second = classifier.classes.tolist(), y[rows] == classifier.classes[1]
        of_rows = np.where(is_second, factors[second], factors[first]) if given else 1.0
        yield Part(f"{first} against {second}", classifier, rows, np.where(is_second, 1, -1), of_rows)


def judge_model(
    model: Model, X: Matrix, y: Vector, weights: Vector, tol: float, given_kernel: Any = None
) -> Iterator[tuple[str, KKTReport]]:
    """The name and the report of each of its problems. X is as its predictor takes it.

    With a kernel, a predictor without centres has a weight for each row of X. `given_kernel` is the user's parameter,
    which may vouch for the model's kernel.
    """
    training = model.training
    assert training is not None
    X = with_constant(X, training)
    for part in parts_of(model, y):
        predictor, rows = part.predictor, X[part.rows]
        if predictor.kernel != "linear" and predictor.centres is None:
            predictor = replace(predictor, weights=predictor.weights[part.rows])
            rows = rows[:, part.rows] if predictor.kernel == "precomputed" else rows
        if (scaling := training.intercept_scaling) is not None:
            predictor = replace(predictor, weights=np.append(predictor.weights, predictor.b / scaling), b=0.0)
        costs = weights[part.rows] * part.factors
        kernel = wrapped_like(given_kernel, predictor.kernel)
        form = formulation_of(made_feasible(training, part.y, costs), rows, part.y, kernel, costs)
        yield ", ".join(filter(None, [part.title, form.name])), judge(form, predictor, tol)


def judge(form: Formulation, predictor: Predictor, tol: float) -> KKTReport:
    """The predictor's report, with the optimum's dual value for D, so that the gap is its true excess."""
    optimum = solved(form)
    if isinstance(form, NuSVC):
        predictor = _to_scale(predictor, optimum)
    if form.sample.is_linear:
        report = check_kkt(form, w=predictor.weights, b=predictor.b, alpha=optimum.alpha, tol=tol)
    else:
        report = _judge_with_kernel(form, predictor, optimum, tol)
    if optimum.report.ok:
        return report
    note = f"The optimum is known only to a gap of {optimum.report.gap:.1e}, so the true excess may be that much less."
    return replace(report, notes=(*report.notes, note))


def _to_scale(predictor: Predictor, optimum: Solution) -> Predictor:
    """A ν-SVC's scores may have been divided by ρ, which is then lost. But Σα, or ‖w‖, is that of the optimum."""
    right, order = (optimum.alpha, 1) if optimum.w is None else (optimum.w, 2)
    size = np.linalg.norm(predictor.weights, order)
    return predictor.times(float(np.linalg.norm(right, order) / size)) if size else predictor


def _judge_with_kernel(form: Formulation, predictor: Predictor, optimum: Solution, tol: float) -> KKTReport:
    standard, best = form.standard_form, optimum.report
    coefficients, is_exact = _coefficients_of(standard, predictor, outcome_of(optimum).verdict.answer.alpha)
    given = form.judged(Point(None, predictor.b, coefficients * (1 if standard.has_tube else standard.signs)), tol)
    with np.errstate(all="ignore"):
        report, primal = given.report, _primal_at_most(standard, predictor, outcome_of(given).verdict.answer.epsilon)
    dual = best.dual_objective - outcome_of(optimum).verdict.objective_error
    dual = dual if standard.offsets.has_cost else max(dual, 0.0)  # then no objective is below zero
    gap = (primal - dual) / abs(primal) if dual <= primal < math.inf and primal else 1.0
    # The gap of α alone speaks for the predictor only if its support vectors are the rows themselves.
    if is_exact and (report.gap <= gap or math.isinf(primal)):
        return report
    excess = (report.primal_objective - best.dual_objective) / abs(report.primal_objective or math.inf)
    return replace(report, gap=gap, roundoff=float(np.clip(gap - excess, 0, gap)), dual_objective=best.dual_objective)


def _primal_at_most(form: StandardForm, predictor: Predictor, epsilon: float) -> float:
    """The predictor's objective, with ‖w‖ and every margin at the worst that round-off allows."""
    rows, weights, b = form.sample.single.embedding, predictor.weights, predictor.b
    if predictor.centres is None:
        centres, weights = rows.take(np.flatnonzero(weights)), weights[weights != 0]
    else:
        centres = rows.alike(predictor.centres)
    sums, errors = centres.sums_with_errors(centres, weights)
    w_squared = weights @ sums + np.abs(weights) @ (errors + roundoff(len(weights)) * np.abs(sums))
    scores, errors = (by_term(each, form.sample.multiplicity) for each in rows.sums_with_errors(centres, weights))
    margins = form.signs * (scores + b) - errors - EPS * (np.abs(scores) + abs(b))
    if (stretch := form.loss.stretch(margins, form.targets)) == math.inf:
        return math.inf
    loss = form.loss_of().value(form.loss.least_slack(form.deficits(margins, epsilon))).sum()
    terms = np.array([square(stretch) * w_squared / 2, loss, form.offsets.cost(b, epsilon)])
    return float(terms.sum() + roundoff(len(margins)) * np.abs(terms).sum())


def _coefficients_of(form: StandardForm, predictor: Predictor, best_alpha: Vector) -> tuple[Vector, bool]:
    """Each row's αy, by finding the support vectors among the rows, and whether no file has rounded them."""
    if predictor.centres is None:
        return predictor.weights, True
    X, signs, times = form.sample.X, form.signs, form.sample.multiplicity
    keys = 2 * by_term(EqualRows.of(X).groups, times) + (signs > 0)  # the terms of one key differ in their targets
    _, leaders, groups = np.unique(keys, return_index=True, return_inverse=True)
    rows, centres = _levelled(X[leaders // times], predictor.centres)
    directions = np.random.default_rng(0).uniform(-1, 1, (rows.shape[1], _PROJECTIONS))
    tree = KDTree(np.column_stack([rows @ directions, signs[leaders]]))
    _, found = tree.query(np.column_stack([centres @ directions, np.sign(predictor.weights)]))
    differences = abs(rows[found] - centres).max(axis=1).toarray().ravel()
    is_missing = (differences > _FILE_ROUNDING) | (signs[leaders][found] * predictor.weights < 0)
    if missing := np.count_nonzero(is_missing):
        raise InputError(f"{missing} of the model's support vectors are not among these rows. Give its training data.")
    totals = np.bincount(found, np.abs(predictor.weights), len(leaders))
    alpha = _dealt_out(totals, groups, form.targets, form.loss_of().upper if form.loss.has_box else best_alpha)
    is_exact = (sparse.csr_array(X[leaders[found] // times]) != sparse.csr_array(predictor.centres)).nnz == 0
    return by_row(alpha * signs, times), is_exact


def _dealt_out(totals: Vector, groups: Indices, targets: Vector, room: Vector) -> Vector:
    """Each group's total fills its terms, the highest target first, which makes D largest. The last takes the rest."""
    order, alpha = np.lexsort((-targets, groups)), np.empty(len(groups))
    groups, room = groups[order], room[order]
    before = room.cumsum() - room
    left = totals[groups] - (before - before[groups.searchsorted(groups)])
    alpha[order] = np.clip(left, 0, np.where(np.diff(groups, append=-1) == 0, room, np.inf))
    return alpha


def _levelled(X: Matrix, centres: Matrix) -> tuple[Matrix, Matrix]:
    """Both on a scale where rounding moves all entries alike, and which no single huge entry can set."""
    X, n = sparse.csr_array(X), X.shape[1]
    columns, sizes = X.indices[X.data != 0], np.abs(X.data[X.data != 0])
    mean_logs = np.bincount(columns, np.log(sizes), n) / np.maximum(np.bincount(columns, minlength=n), 1)
    scaling = sparse.diags_array(np.exp(-mean_logs))
    return (X @ scaling).arcsinh(), (sparse.csr_array(centres) @ scaling).arcsinh()
