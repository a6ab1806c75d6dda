"""A linear problem that is in memory, as a `Program` on all its rows."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from svm_cvx.backends.newton.active_bounds import RowPoint, solve_free_weights
from svm_cvx.backends.newton.further_rows import FurtherRows, aimed
from svm_cvx.backends.newton.interior import approach, on_bounds
from svm_cvx.backends.newton.program import Background, Program, State
from svm_cvx.backends.newton.proximal import minimise
from svm_cvx.backends.newton.representation import Representation, in_features, in_rows, is_narrow, partly_in_rows
from svm_cvx.backends.newton.sparse_weights import solve_on_features
from svm_cvx.base.arrays import Matrix, Vector, append_columns, dense, scale_columns, scale_rows, stack_rows
from svm_cvx.base.errors import UnsupportedError
from svm_cvx.base.limits import require_memory
from svm_cvx.base.run import Run
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.offsets import middles
from svm_cvx.standard.points import Iterate

_GRAM_NOISE = 1e-15  # what a product with the Gram matrix adds to the round-off in a margin of one unit
_TINY_WEIGHT = 1e-12  # of the largest, for rows of weight zero: the interior of their box would be empty
_ROUGH, CLOSE = 1e-3, 1e-10  # gaps of the interior-point method; by the second the sides of nearly all rows are clear
_BYTES_PER_ENTRY = 40  # of the Hessian, with the copies that factoring it makes


def solve_whole(
    form: StandardForm, start: Iterate, run: Run, is_far: bool = False, accuracy: float = 0
) -> tuple[Iterate, bool]:
    """The optimum, from any start, and whether it was reached: to this `accuracy`, or else to round-off.

    If the start `is_far`, many rows are on the wrong side.
    """
    solve = partial(solve_whole_as_posed, accuracy=accuracy)
    if form.penalty.is_sparse and not is_narrow(form.sample):
        return solve_on_features(form, start, run, is_far, solve)
    return solve(aimed(form, start.alpha, run.tol), start, run, is_far)


def solve_whole_as_posed(
    form: StandardForm,
    start: Iterate,
    run: Run,
    is_far: bool,
    background: Background | None = None,
    is_pilot: bool = False,
    accuracy: float = 0,
) -> tuple[Iterate, bool]:
    """With all features, and the penalty as it is. A `background` is over (w, offset). A pilot may be rough."""
    assert start.w is not None
    (m, n), penalty, further = form.sample.shape, form.penalty, FurtherRows.of(form)
    l2, linear = np.broadcast_to(penalty.l2, n), np.broadcast_to(penalty.linear, n)
    Z = scale_rows(form.sample.rows.take(np.arange(m)), form.signs)
    if len(further):
        Z = stack_rows([Z, further.rows if sparse.issparse(Z) or not is_narrow(form.sample) else dense(further.rows)])
    targets, levels = np.r_[form.targets, further.targets], form.offsets.intercepts(start.offset, start.epsilon)
    gradient = linear if background is None else linear + background.gradient[:n]
    point = RowPoint(start.w, levels, np.r_[start.alpha, further.multipliers_at(start, Z, gradient)])
    solver, is_apart = _Solver(form, further, run, background, is_far, is_pilot, accuracy), (l2 == 0) | (linear != 0)
    what, alternative = f"Newton's method on {is_apart.sum():,} weights", "Give l2 a value above 0."
    require_memory(_BYTES_PER_ENTRY * int(is_apart.sum()) ** 2, what, alternative, UnsupportedError)
    if background is not None or is_narrow(form.sample) or is_apart.all():
        point = solver.solve(in_features(Z, l2, linear), targets, point)
    else:  # in units of w that make its penalty ½‖w‖², as a Gram matrix needs
        roots = np.sqrt(np.where(l2, l2, 1.0))
        Z, point = Z if (roots == 1).all() else scale_columns(Z, 1 / roots), replace(point, w=roots * point.w)
        if is_apart.any():
            point = solver.solve(partly_in_rows(Z, is_apart, 1.0 * (l2 > 0), linear / roots), targets, point)
        else:
            point = solver.solve(in_rows(Z), targets, point)
            point = solve_free_weights(form, Z, targets, point, solver.in_features, run)
        point = replace(point, w=point.w / roots)
    (offset, epsilon), (w, mu) = form.offsets.b_and_epsilon(point.levels), further.read(point.w, point.alpha[m:])
    return Iterate(w, offset, point.alpha[:m], mu, epsilon), point.converged


@dataclass(frozen=True, eq=False)
class _Solver:
    form: StandardForm
    further: FurtherRows
    run: Run
    background: Background | None
    is_far: bool
    is_pilot: bool
    accuracy: float

    def in_features(self, Z: Matrix, targets: Vector, start: RowPoint, most_steps: float = math.inf) -> RowPoint:
        return self.solve(in_features(Z), targets, start, most_steps)

    def solve(
        self, representation: Representation, targets: Vector, start: RowPoint, most_steps: float = math.inf
    ) -> RowPoint:
        theta, features = np.r_[representation.theta_of(start.w), start.levels], representation.columns.shape[1]
        program = self._program(
            representation, targets, self.form.residual_scale(*self.form.offsets.b_and_epsilon(start.levels))
        )
        alpha = np.clip(start.alpha, *program.bounds)
        state, converged = State(theta, alpha, alpha), False
        if is_approached := self._suits_interior_point(program) and (self.is_far or not alpha.any()):
            goal = _ROUGH if self.is_pilot else max(self.accuracy, CLOSE)
            program, state = self._approached(program, theta, features, goal)
        if is_approached and self.accuracy:
            state, converged = on_bounds(program, state), True
        elif not (self.is_pilot and is_approached):
            state, converged = minimise(program, state, self.run, is_approached, most_steps, self.accuracy)
        w = representation.w_of(state.theta[:features], state.gamma)
        return RowPoint(w, state.theta[features:], state.alpha, converged)

    def _approached(self, program: Program, theta: Vector, features: int, goal: float) -> tuple[Program, State]:
        """An interior point, and the program with the unit that is found there."""
        form, offsets = self.form, self.form.offsets

        def unit(theta: Vector) -> float:
            """At the largest ν a level can grow without end, so that no more than the scores' size counts."""
            size = form.residual_scale(*offsets.b_and_epsilon(theta[features:]))
            return form.target_size or min(
                size, float(np.abs(program.rows[:, :features] @ theta[:features]).max()) or size
            )

        weights = np.maximum(form.weights, _TINY_WEIGHT * program.weights[: len(form.weights)])
        boxed = replace(program, loss=form.loss.weighted(replace(form.sample.terms, weights=weights)))
        state = approach(boxed, theta, goal, unit, self.run)
        if offsets.has_cost:
            scores = program.rows[:, :features] @ state.theta[:features]
            state.theta[features:] = middles(offsets.best_shifts(program.loss, form.signs, program.targets - scores))
        return replace(program, unit=unit(state.theta)), state

    def _program(self, representation: Representation, targets: Vector, unit: float) -> Program:
        form, further, features = self.form, self.further, representation.columns.shape[1]
        weights = np.where(form.weights > 0, form.weights, form.weights.max())
        return Program(
            rows=append_columns(
                representation.columns, form.offsets.columns(np.r_[form.signs, np.zeros(len(further))])
            ),
            penalty=np.r_[np.broadcast_to(representation.l2, features), np.zeros(form.offsets.count)],
            right_sides=np.r_[np.broadcast_to(representation.linear, features), form.offsets.right_sides],
            targets=targets,
            loss=form.loss_of(),
            weights=np.r_[weights, further.weights(weights, unit * form.loss.in_units(unit).alpha_scale)],
            unit=unit,
            lower=further.lower,
            upper=further.upper,
            is_damped=not np.all(representation.l2) and self.background is None,
            gram=representation.gram,
            background=self.background,
            noise=0.0 if representation.gram is None else _GRAM_NOISE * unit,
        )

    def _suits_interior_point(self, program: Program) -> bool:
        loss = self.form.loss
        is_boxed = loss.is_piecewise_linear and loss.has_box and not loss.is_zero
        (m, n), is_constrained = self.form.sample.shape, len(self.form.constraints) > 0
        # With constraints and more weights than terms, it leaves a worse start than none.
        return is_boxed and program.gram is None and not (is_constrained and n > m)
