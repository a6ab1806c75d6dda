"""How far a trained model, from any library, is from the optimum for its training data.

This is the work behind `audit` and `svm-cvx check`. Each binary problem of the model is solved, and the model's w and b
are checked together with the optimal α. The gap of that pair is the model's true excess over the optimal objective.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from svm_cvx.base.arrays import Indices, Matrix, Vector
from svm_cvx.base.errors import InputError
from svm_cvx.data.duplicates import EqualRows
from svm_cvx.data.terms import by_row, by_term
from svm_cvx.formulations.nu_svc import NuClassification
from svm_cvx.kernels.named import wrapped_like
from svm_cvx.kkt.checker import check_expansion
from svm_cvx.kkt.measure import Expansion
from svm_cvx.kkt.premises import with_premises
from svm_cvx.kkt.report import KKTReport
from svm_cvx.prediction.model import Model
from svm_cvx.prediction.pairs import by_pair, one_of
from svm_cvx.prediction.predictors import Classifier, Predictor
from svm_cvx.recipes import made_feasible, problem_of, with_constant
from svm_cvx.reduction.textbook import Textbook
from svm_cvx.reduction.values import UserValues
from svm_cvx.solving.given import check_given
from svm_cvx.solving.search import solve
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Answer, Point

_FILE_ROUNDING = 5e-6  # the relative error of a number written with six digits
_PROJECTIONS = 6  # random projections of each row: enough to tell rows apart, and few enough for a k-d tree


@dataclass(frozen=True, eq=False)
class ScoreFunction:
    """One of a model's score functions, such as that for one pair of classes, and the rows that it was trained on."""

    title: str  # empty if there are no classes
    predictor: Predictor
    rows: Any  # indices or a slice of the training rows
    y: Vector  # the signs or targets of those rows
    factors: Vector | float = 1.0  # the weight of each row's class


def functions_of(model: Model, y: Vector) -> Iterator[ScoreFunction]:
    """Yield the model's score functions: the only one, one for each class, or one for each pair of classes."""
    if not isinstance(model.predictor, Classifier):
        yield ScoreFunction("", model.predictor, slice(None), y)
        return
    class_weights = model.training and model.training.class_weights
    factors = dict(zip(model.classes.tolist(), class_weights or np.ones(len(model.classes)), strict=True))
    if model.against_rest:
        for k, (label, factor) in enumerate(factors.items()):
            signs = np.where(y == label, 1, -1)
            classifier = one_of(model.predictor, k, np.array([-1, 1]))
            row_factors = np.where(signs > 0, factor, 1.0)
            yield ScoreFunction(f"{label} against the rest", classifier, slice(None), signs, row_factors)
        return
    for classifier in by_pair(model.predictor):
        rows: Any = slice(None) if len(model.classes) == 2 else np.flatnonzero(np.isin(y, classifier.classes))
        first, second = classifier.classes.tolist()
        is_second = y[rows] == classifier.classes[1]
        pair_factors = np.where(is_second, factors[second], factors[first]) if class_weights else 1.0
        yield ScoreFunction(f"{first} against {second}", classifier, rows, np.where(is_second, 1, -1), pair_factors)


def judge_model(
    model: Model, X: Matrix, y: Vector, weights: Vector, tol: float, given_kernel: Any = None
) -> Iterator[tuple[str, KKTReport]]:
    """Yield the name and the report of each of the model's problems. X is in the form that its predictor takes.

    With a kernel, a predictor that stores no support vectors (`centres`) has a weight for each row of X. `given_kernel`
    is the user's `kernel` argument. If `psd_wrap` wraps it, the model's kernel is taken to be positive semidefinite.
    """
    training = model.training
    assert training is not None
    X = with_constant(X, training)
    for function in functions_of(model, y):
        predictor = function.predictor
        rows = X[function.rows]
        if predictor.kernel != "linear" and predictor.centres is None:
            predictor = replace(predictor, weights=predictor.weights[function.rows])
            rows = rows[:, function.rows] if predictor.kernel == "precomputed" else rows
        scaling = training.intercept_scaling
        if scaling is not None:  # the intercept was trained as the weight of a constant feature
            predictor = replace(predictor, weights=np.append(predictor.weights, predictor.b / scaling), b=0.0)
        costs = weights[function.rows] * function.factors
        kernel = wrapped_like(given_kernel, predictor.kernel)
        form = problem_of(made_feasible(training, function.y, costs), rows, function.y, kernel, costs)
        yield ", ".join(filter(None, [function.title, form.name])), judge(form, predictor, tol)


def judge(problem: Textbook, predictor: Predictor, tol: float) -> KKTReport:
    """Return the report on the predictor's w and b with the optimal α, whose gap is the predictor's true excess."""
    optimum = solve(problem)
    best = optimum.standard_values
    if isinstance(problem, NuClassification):
        predictor = _to_scale(predictor, best)
    if problem.sample.is_linear:
        report = check_given(problem, Point(predictor.weights, predictor.b, best.alpha), tol).report
    else:
        report = _judge_with_kernel(problem, predictor, optimum.verdict.answer, tol)
    if optimum.report.ok:
        return report
    gap = optimum.report.gap
    return report.with_notes(
        f"The optimum is known only to a gap of {gap:.1e}, so the true excess may be that much less."
    )


def _to_scale(predictor: Predictor, optimum: UserValues) -> Predictor:
    """Return a ν-SVC's predictor, scaled so that its Σα or ‖w‖ is that of the optimum.

    LIBSVM divides the scores by ρ and does not keep ρ, so the scale cannot be read from the model.
    """
    optimal_weights, order = (optimum.alpha, 1) if optimum.w is None else (optimum.w, 2)
    size = np.linalg.norm(predictor.weights, order)
    return predictor.times(float(np.linalg.norm(optimal_weights, order) / size)) if size else predictor


def _judge_with_kernel(problem: Textbook, predictor: Predictor, optimum: Answer, tol: float) -> KKTReport:
    """Return the better of two reports: on the predictor's w with the optimal α, and on the predictor's own α."""
    form = problem.standard_form
    coefficients, is_exact = _coefficients_of(form, predictor, optimum.alpha)
    alpha = coefficients if form.has_tube else coefficients * form.signs
    own = check_given(problem, Point(None, predictor.b, alpha), tol)
    answer = replace(optimum, b=predictor.b, epsilon=own.verdict.answer.epsilon)
    with_optimal_alpha = with_premises(form, check_expansion(form, _expansion_of(form, predictor), answer, tol)).report
    # The predictor's own α is checked on the training rows. That is the same model only if they equal its support
    # vectors exactly, and a model file may have rounded those.
    if is_exact and own.report.gap <= with_optimal_alpha.gap:
        return own.report
    # A failure is best explained by the predictor's own α, since that is what its user can look at.
    explained = replace(with_optimal_alpha, conditions=own.report.conditions, notes=own.report.notes)
    return with_optimal_alpha.with_notes(*form.sample.notes) if with_optimal_alpha.ok or explained.ok else explained


def _expansion_of(form: StandardForm, predictor: Predictor) -> Expansion:
    """Return the predictor's w as a combination of its support vectors."""
    rows = form.sample.single.embedding
    if predictor.centres is not None:
        return Expansion(rows.alike(predictor.centres), predictor.weights)
    used = np.flatnonzero(predictor.weights)
    return Expansion(rows.take(used), predictor.weights[used])


def _coefficients_of(form: StandardForm, predictor: Predictor, best_alpha: Vector) -> tuple[Vector, bool]:
    """Return each row's αᵢyᵢ, and whether the predictor's support vectors equal training rows exactly.

    A model file may have rounded the support vectors, so each is matched with the nearest training row of its sign.
    """
    if predictor.centres is None:
        return predictor.weights, True
    X = form.sample.X
    signs = form.signs
    multiplicity = form.sample.multiplicity
    # Terms with equal rows and equal signs form a group, since a support vector could stand for any of them.
    keys = 2 * by_term(EqualRows.of(X).groups, multiplicity) + (signs > 0)
    _, leaders, groups = np.unique(keys, return_index=True, return_inverse=True)
    rows, centres = _rescaled(X[leaders // multiplicity], predictor.centres)
    directions = np.random.default_rng(0).uniform(-1, 1, (rows.shape[1], _PROJECTIONS))
    tree = KDTree(np.column_stack([rows @ directions, signs[leaders]]))
    _, found = tree.query(np.column_stack([centres @ directions, np.sign(predictor.weights)]))
    differences = abs(rows[found] - centres).max(axis=1).toarray().ravel()
    is_missing = (differences > _FILE_ROUNDING) | (signs[leaders][found] * predictor.weights < 0)
    missing = np.count_nonzero(is_missing)
    if missing:
        raise InputError(f"{missing} of the model's support vectors are not among these rows. Give its training data.")
    totals = np.bincount(found, np.abs(predictor.weights), len(leaders))
    capacities = form.loss_of().upper if form.loss.has_box else best_alpha
    alpha = _distributed(totals, groups, form.targets, capacities)
    is_exact = (sparse.csr_array(X[leaders[found] // multiplicity]) != sparse.csr_array(predictor.centres)).nnz == 0
    return by_row(alpha * signs, multiplicity), is_exact


def _distributed(totals: Vector, groups: Indices, targets: Vector, capacities: Vector) -> Vector:
    """Divide each group's total α among its terms, filling those with the highest target first, which maximises D.

    The last term of a group takes the rest, even beyond its capacity.
    """
    order = np.lexsort((-targets, groups))
    alpha = np.empty(len(groups))
    groups = groups[order]
    capacities = capacities[order]
    before = capacities.cumsum() - capacities
    before_in_group = before - before[groups.searchsorted(groups)]
    is_last_in_group = np.diff(groups, append=-1) != 0
    alpha[order] = np.clip(totals[groups] - before_in_group, 0, np.where(is_last_in_group, np.inf, capacities))
    return alpha


def _rescaled(X: Matrix, centres: Matrix) -> tuple[Matrix, Matrix]:
    """Return X and the centres on a scale where rounding to a few digits moves every entry by a similar amount.

    Each column is divided by the geometric mean of its nonzero sizes, which no single huge entry can dominate. Then
    arcsinh turns the relative errors of large entries into absolute ones.
    """
    X = sparse.csr_array(X)
    n = X.shape[1]
    is_nonzero = X.data != 0
    columns = X.indices[is_nonzero]
    sizes = np.abs(X.data[is_nonzero])
    mean_logs = np.bincount(columns, np.log(sizes), n) / np.maximum(np.bincount(columns, minlength=n), 1)
    scaling = sparse.diags_array(np.exp(-mean_logs))
    return (X @ scaling).arcsinh(), (sparse.csr_array(centres) @ scaling).arcsinh()
