"""Naming the common mistake behind a failed check. A mistake is named only if undoing it mends the numbers."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from svm_cvx.base.arrays import Matrix, Vector
from svm_cvx.base.errors import InputError
from svm_cvx.explain.completion import check_point
from svm_cvx.kkt.checker import Verdict, check
from svm_cvx.kkt.report import KKTReport
from svm_cvx.standard.declaration import Declaration
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.losses import Hard, Hinge
from svm_cvx.standard.offsets import offsets_for
from svm_cvx.standard.points import Answer, Point

# The numbers may come from a loose solver. So they count as mended below this residual, if it also fell this far.
_MENDED = 1e-3
_FALL = 100
_ANOTHER_CLASSIFIER = 1e-3  # of ‖w‖: further apart than a solver's default tolerance leaves w and Σαᵢyᵢxᵢ

Mistake = tuple[str, StandardForm, Point]  # what went wrong, and the problem and point without that mistake


def name_mistakes(form: StandardForm, classes: Vector, point: Point, failed: Verdict) -> list[str]:
    """Sentences on the first common mistake that explains the failure, and on what the point left to be derived."""
    return [*_mistake(form, classes, point, failed), *_derived(point, failed.answer)]


def _derived(point: Point, answer: Answer) -> list[str]:
    missing = {"w": point.w is None and answer.w is not None, "b": point.b is None, "α": point.alpha is None}
    names = [name for name, is_missing in missing.items() if is_missing]
    return [f"Not given, and derived from the rest: {', '.join(names)}."] if names else []


def _mistake(form: StandardForm, classes: Vector, point: Point, verdict: Verdict) -> list[str]:
    """A sentence on the first mistake that explains the failure, if there is one."""
    enough = max(verdict.report.tol, min(_MENDED, _worst(verdict.report) / _FALL))
    answer = verdict.answer
    given = Point(
        None if point.w is None else answer.w,
        None if point.b is None else answer.b,
        None if point.alpha is None else answer.alpha,
        None if point.multipliers is None else form.constraints.unflatten(answer.mu),
    )
    mistakes = [*_wrong_signs(form, classes, given)]
    if given.b is not None and form.offsets.has_b:
        mistakes.append(("Only b is wrong. Leave it out, and the best one is derived.", form, replace(given, b=None)))
    # Other problems come last, since an α that is right may solve one of them too.
    for sentence, problem, mended in [*mistakes, *_wrong_problems(form, given)]:
        if _is_promising(problem, mended, verdict) and check_point(problem, mended, enough).report.ok:
            return [sentence]
    return []


def _worst(report: KKTReport) -> float:
    return max(report.gap, *(condition.residual for condition in report.conditions.values()))


def _is_promising(form: StandardForm, point: Point, failed: Verdict) -> bool:
    """Deriving α is costly, so a hyperplane must first have the lower objective."""
    if point.alpha is not None or point.b is None:
        return True
    report = check(form, replace(failed.answer, w=point.w, b=point.b), failed.report.tol, float64_only=True).report
    return report.primal_objective < failed.report.primal_objective


def _wrong_signs(form: StandardForm, classes: Vector, given: Point) -> Iterator[Mistake]:
    if given.b and form.notation.factor == 1:  # a ball has R² in its place
        yield "b has the wrong sign: here f(x) = w·x + b, and LIBSVM's rho is −b.", form, replace(given, b=-given.b)
    if given.w is not None and form.sample.multiplicity == 1 and not form.offsets.balance:
        sentence = f"The classes are swapped: y = +1 is the label {classes[1]}. Negate w and b."
        yield sentence, form, replace(given, w=-given.w, b=given.b and -given.b)
    if given.alpha is not None and given.alpha.min() < 0:
        sentence = "α has signs, as αᵢyᵢ or scikit-learn's dual_coef_ does. Give its absolute values."
        yield sentence, form, replace(given, alpha=np.abs(given.alpha))
    if given.alpha is not None and form.offsets.mass and not form.target_size and (total := given.alpha.sum()) > 0:
        sentence, factor = "The numbers are divided by ρ, as LIBSVM's are. Here Σαᵢ = νS.", form.offsets.mass / total
        w, b = (None if part is None else factor * part for part in (given.w, given.b))
        yield sentence, form, replace(given, w=w, b=b, alpha=factor * given.alpha)
    if given.multipliers:
        sentence = "The multipliers have the wrong sign: here w = Σαᵢyᵢxᵢ − Aᵀμ."
        yield sentence, form, replace(given, multipliers=[-part for part in given.multipliers])


def _wrong_problems(form: StandardForm, given: Point) -> Iterator[Mistake]:
    """Problems that the dual is often mistaken for."""
    if given.alpha is None or not form.is_margin_problem:
        return
    loss, weights = form.loss, form.weights
    if form.offsets.has_b:
        sentence = "α solves the dual without Σαᵢyᵢ = 0, which has no offset. Add that constraint."
    else:
        sentence = "α solves the dual with Σαᵢyᵢ = 0, which has an offset. Drop that constraint."
    yield sentence, form.with_offsets(offsets_for(not form.offsets.has_b)), replace(given, b=None)
    if loss.allows_slack and weights.all() and form.penalty.is_half_squared_norm:
        sentence = f"α solves the hard margin's dual: {'α ≤ C' if loss.has_box else 'Σφᵢ(αᵢ)'} is missing."
        yield sentence, replace(form, loss=Hard()), given
    C = float((given.alpha[weights > 0] / weights[weights > 0]).max())
    if 0 < C < math.inf and not (loss.has_box and loss.costs == C):
        remedy = "C multiplies the sum of the slacks, beside ½‖w‖²." if loss.has_box else "That box belongs to p = 1."
        sentence = f"α solves the dual with the box α ≤ {C:.6g}."
        if loss.allows_slack:
            sentence += f" {remedy}"
        yield sentence, replace(form, loss=Hinge(C)), given


def require_w_of_alpha(declaration: Declaration, X: Matrix, signs: Vector) -> None:
    """With a kernel only α is read back. If the user has changed the problem, its α may not give its w."""
    answer = declaration.answer()
    assert answer is not None and answer.w is not None
    v = X.T @ (answer.alpha * signs)
    lengths = np.linalg.norm([answer.w, v], axis=1)
    if np.linalg.norm(answer.w - v) > _ANOTHER_CLASSIFIER * lengths.max():
        raise InputError(
            "The variables hold the answer to another problem, whose w is not Σαᵢyᵢφ(xᵢ): their norms are "
            f"{lengths[0]:.4g} and {lengths[1]:.4g}. With a kernel a solution predicts by α, so it would be "
            "another classifier. Solve form.problem itself, or give alpha."
        )
