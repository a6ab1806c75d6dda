"""Naming the common mistake behind a failed check. A mistake is named only if the numbers pass once it is undone."""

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

# The numbers may come from an inaccurate solver, so they need not reach tol once a mistake is undone. It is enough if
# their worst residual is then below _CORRECTED, and has fallen by the factor _IMPROVEMENT.
_CORRECTED = 1e-3
_IMPROVEMENT = 100
_ANOTHER_CLASSIFIER = 1e-3  # a solver at its default tolerance leaves ‖w − Σαᵢyᵢxᵢ‖ below this fraction of ‖w‖

Mistake = tuple[str, StandardForm, Point]  # a sentence on the mistake, and a problem and point that pass if it was made


def name_mistakes(form: StandardForm, classes: Vector, point: Point, failed: Verdict) -> list[str]:
    """Return sentences on the first common mistake that explains the failure, and on which numbers were derived."""
    return [*_mistake(form, classes, point, failed), *_derived(point, failed.answer)]


def _derived(point: Point, answer: Answer) -> list[str]:
    """Return a sentence that names the numbers which the point left out, if there are any."""
    missing = {"w": point.w is None and answer.w is not None, "b": point.b is None, "α": point.alpha is None}
    names = [name for name, is_missing in missing.items() if is_missing]
    return [f"Not given, and derived from the rest: {', '.join(names)}."] if names else []


def _mistake(form: StandardForm, classes: Vector, point: Point, verdict: Verdict) -> list[str]:
    """Return a sentence on the first mistake that explains the failure, if there is one."""
    loose_tol = max(verdict.report.tol, min(_CORRECTED, _worst_residual(verdict.report) / _IMPROVEMENT))
    answer = verdict.answer
    given = Point(
        None if point.w is None else answer.w,
        None if point.b is None else answer.b,
        None if point.alpha is None else answer.alpha,
        None if point.multipliers is None else form.constraints.unflatten(answer.mu),
    )
    mistakes = [*_wrong_conventions(form, classes, given)]
    if given.b is not None and form.offsets.has_b:
        mistakes.append(("Only b is wrong. Leave it out, and the best one is derived.", form, replace(given, b=None)))
    # Other problems are tried last, since a correct α may solve one of them too.
    for sentence, problem, corrected in [*mistakes, *_wrong_problems(form, given)]:
        if _is_promising(problem, corrected, verdict) and check_point(problem, corrected, loose_tol).report.ok:
            return [sentence]
    return []


def _worst_residual(report: KKTReport) -> float:
    return max(report.gap, *(condition.residual for condition in report.conditions.values()))


def _is_promising(form: StandardForm, point: Point, failed: Verdict) -> bool:
    """Return whether a corrected point is worth checking. Deriving α is costly, so (w, b) must first lower P."""
    if point.alpha is not None or point.b is None:
        return True
    report = check(form, replace(failed.answer, w=point.w, b=point.b), failed.report.tol, float64_only=True).report
    return report.primal_objective < failed.report.primal_objective


def _wrong_conventions(form: StandardForm, classes: Vector, given: Point) -> Iterator[Mistake]:
    """Yield the corrections for numbers that follow another convention of signs or of scale."""
    if given.b and form.notation.factor == 1:  # the factor is 2 for a ball, whose user gives R² and not b
        yield "b has the wrong sign: here f(x) = w·x + b, and LIBSVM's rho is −b.", form, replace(given, b=-given.b)
    if given.w is not None and form.sample.multiplicity == 1 and not form.offsets.balance:
        sentence = f"The classes are swapped: y = +1 is the label {classes[1]}. Negate w and b."
        yield sentence, form, replace(given, w=-given.w, b=-given.b if given.b else given.b)
    if given.alpha is not None and given.alpha.min() < 0:
        sentence = "α has signs, as αᵢyᵢ or scikit-learn's dual_coef_ does. Give its absolute values."
        yield sentence, form, replace(given, alpha=np.abs(given.alpha))
    is_nu_svc = form.offsets.mass and not form.target_size
    if given.alpha is not None and is_nu_svc and given.alpha.sum() > 0:
        sentence = "The numbers are divided by ρ, as LIBSVM's are. Here Σαᵢ = νS."
        factor = form.offsets.mass / given.alpha.sum()
        w, b = (None if part is None else factor * part for part in (given.w, given.b))
        yield sentence, form, replace(given, w=w, b=b, alpha=factor * given.alpha)
    if given.multipliers:
        sentence = "The multipliers have the wrong sign: here w = Σαᵢyᵢxᵢ − Aᵀμ."
        yield sentence, form, replace(given, multipliers=[-part for part in given.multipliers])


def _wrong_problems(form: StandardForm, given: Point) -> Iterator[Mistake]:
    """Yield the duals that a user may have solved by mistake: with the wrong offset, no loss, or another C."""
    if given.alpha is None or not form.is_margin_problem:
        return
    loss = form.loss
    weights = form.weights
    if form.offsets.has_b:
        sentence = "α solves the dual without Σαᵢyᵢ = 0, which has no offset. Add that constraint."
    else:
        sentence = "α solves the dual with Σαᵢyᵢ = 0, which has an offset. Drop that constraint."
    yield sentence, form.with_offsets(offsets_for(not form.offsets.has_b)), replace(given, b=None)
    if loss.allows_slack and weights.all() and form.penalty.is_half_squared_norm:
        missing = "α ≤ C" if loss.has_box else "Σφᵢ(αᵢ)"
        sentence = f"α solves the hard margin's dual: {missing} is missing."
        yield sentence, replace(form, loss=Hard()), given
    C = float((given.alpha[weights > 0] / weights[weights > 0]).max())  # the smallest box that holds this α
    if 0 < C < math.inf and not (loss.has_box and loss.costs == C):
        remedy = "C multiplies the sum of the slacks, beside ½‖w‖²." if loss.has_box else "That box belongs to p = 1."
        sentence = f"α solves the dual with the box α ≤ {C:.6g}."
        if loss.allows_slack:
            sentence += f" {remedy}"
        yield sentence, replace(form, loss=Hinge(C)), given


def require_w_of_alpha(declaration: Declaration, X: Matrix, signs: Vector) -> None:
    """Raise `InputError` if the w in a kernel problem's variables is not Σαᵢyᵢφ(xᵢ).

    That happens if the user has solved a changed problem in the same variables. With a kernel only α is read back, so
    the solution would then be a different classifier from the user's.
    """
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
