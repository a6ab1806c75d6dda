"""The solution of a linear problem on all its rows, which must fit in memory.

This module chooses a representation of w, builds the `Program`, and hands it to the method of multipliers. Under the
hinge, the interior-point method first brings a far start close to the optimum.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from svm_cvx.backends.newton.active_bounds import solve_free_weights
from svm_cvx.backends.newton.constraint_rows import ConstraintRows
from svm_cvx.backends.newton.interior import interior_point, on_bounds
from svm_cvx.backends.newton.program import Background, Program, State
from svm_cvx.backends.newton.proximal import minimise
from svm_cvx.backends.newton.representation import Representation, in_features, in_rows, is_narrow, partly_in_rows
from svm_cvx.backends.newton.sparse_weights import solve_on_features
from svm_cvx.backends.safety_margin import with_tightened_l1
from svm_cvx.base.arrays import Matrix, Vector, append_columns, dense, scale_columns, scale_rows, stack_rows
from svm_cvx.base.errors import UnsupportedError
from svm_cvx.base.limits import require_memory
from svm_cvx.base.run import Run
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.offsets import midpoints
from svm_cvx.standard.points import Iterate

_GRAM_NOISE = 1e-15  # the relative rounding error that a product with the Gram matrix adds to a margin
# The interior-point method raises every row's weight to at least this fraction of its weight in the `Program`. At
# weight 0, the box of the row's α would have no interior.
_TINY_WEIGHT = 1e-12
_PILOT_GAP = 1e-3  # the relative gap at which the interior-point method ends a pilot solve
CLOSE = 1e-10  # the relative gap at which the interior-point method has nearly all rows on their final sides
_BYTES_PER_ENTRY = 40  # for each entry of the Hessian, counting the copies that a factorisation makes


def solve_whole(
    form: StandardForm, start: Iterate, run: Run, is_far: bool = False, accuracy: float = 0
) -> tuple[Iterate, bool]:
    """Solve from any start, to this `accuracy` or else to round-off. Return the point, and whether it converged.

    `is_far` says that the start has many rows on the wrong side of the margin.
    """
    solve = partial(solve_whole_as_posed, accuracy=accuracy)
    if form.penalty.is_sparse and not is_narrow(form.sample):
        return solve_on_features(form, start, run, is_far, solve)
    return solve(with_tightened_l1(form, start.alpha, run.tol), start, run, is_far)


def solve_whole_as_posed(
    form: StandardForm,
    start: Iterate,
    run: Run,
    is_far: bool,
    background: Background | None = None,
    is_pilot: bool = False,
    accuracy: float = 0,
) -> tuple[Iterate, bool]:
    """Solve as `solve_whole` does, but with no working set of features and no safety margin on l1.

    `background` is a quadratic term in w and the intercepts, which is added to the objective. `is_pilot` says that a
    rough solution is enough.
    """
    assert start.w is not None
    m, n = form.sample.shape
    extra = ConstraintRows.of(form)
    Z = scale_rows(form.sample.rows.take(np.arange(m)), form.signs)
    if len(extra):
        stays_sparse = sparse.issparse(Z) or not is_narrow(form.sample)
        Z = stack_rows([Z, extra.rows if stays_sparse else dense(extra.rows)])
    linear = np.broadcast_to(form.penalty.linear, n)
    gradient = linear if background is None else linear + background.gradient[:n]
    theta = np.r_[start.w, form.offsets.intercepts(start.offset, start.epsilon)]
    alpha = np.r_[start.alpha, extra.multipliers_at(start, Z, gradient)]
    solver = _Solver(form, extra, run, background, is_far, is_pilot, accuracy)
    point, converged = solver.solve(Z, np.r_[form.targets, extra.targets], State.at(theta, alpha))
    offset, epsilon = form.offsets.b_and_epsilon(point.theta[n:])
    w, mu = extra.read(point.theta[:n], point.alpha[m:])
    return Iterate(w, offset, point.alpha[:m], mu, epsilon), converged


@dataclass(frozen=True, eq=False)
class _Solver:
    """The settings of one solve.

    In the points that its methods take and return, θ is w followed by the intercepts. α has an entry for each row of Z,
    which holds the signed rows of the terms and then the `extra` rows.
    """

    form: StandardForm
    extra: ConstraintRows
    run: Run
    background: Background | None
    is_far: bool
    is_pilot: bool
    accuracy: float

    def solve(self, Z: Matrix, targets: Vector, start: State) -> tuple[State, bool]:
        """Solve in the representation of w that suits Z. Return the point, and whether it converged."""
        form = self.form
        n = Z.shape[1]
        l2 = np.broadcast_to(form.penalty.l2, n)
        linear = np.broadcast_to(form.penalty.linear, n)
        is_explicit = (l2 == 0) | (linear != 0)  # these weights cannot be expressed through the rows
        explicit_count = int(is_explicit.sum())
        what = f"Newton's method on {explicit_count:,} weights"
        require_memory(_BYTES_PER_ENTRY * explicit_count**2, what, "Give l2 a value above 0.", UnsupportedError)
        if self.background is not None or is_narrow(form.sample) or explicit_count == n:
            return self._solve_in(in_features(Z, l2, linear), targets, start)
        # A representation in the rows needs the penalty ½‖w‖², so substitute √l2·w for w.
        roots = np.sqrt(np.where(l2, l2, 1.0))
        if (roots != 1).any():
            Z = scale_columns(Z, 1 / roots)
        scales = np.append(roots, np.ones(form.offsets.count))
        start = replace(start, theta=scales * start.theta)
        if explicit_count:
            representation = partly_in_rows(Z, is_explicit, np.where(l2 > 0, 1.0, 0.0), linear / roots)
            point, converged = self._solve_in(representation, targets, start)
        else:
            point, converged = self._solve_in(in_rows(Z), targets, start)
            refined, is_optimal = solve_free_weights(form, Z, targets, point, self._in_features, self.run)
            if is_optimal or not converged:
                point, converged = refined, is_optimal
        return replace(point, theta=point.theta / scales), converged

    def _in_features(self, Z: Matrix, targets: Vector, start: State, most_steps: float) -> tuple[State, bool]:
        return self._solve_in(in_features(Z), targets, start, most_steps)

    def _solve_in(
        self, representation: Representation, targets: Vector, start: State, most_steps: float = math.inf
    ) -> tuple[State, bool]:
        """Solve in this representation, converting the start into it and the result back."""
        offsets = self.form.offsets
        n = len(start.theta) - offsets.count
        features = representation.columns.shape[1]
        theta = np.r_[representation.theta_of(start.theta[:n]), start.theta[n:]]
        residual_scale = self.form.residual_scale(*offsets.b_and_epsilon(start.theta[n:]))
        program = self._program(representation, targets, residual_scale)
        state = State.at(theta, np.clip(start.alpha, *program.bounds))
        converged = False
        uses_interior_point = self._suits_interior_point(program) and (self.is_far or not state.alpha.any())
        if uses_interior_point:
            goal = _PILOT_GAP if self.is_pilot else max(self.accuracy, CLOSE)
            program, state = self._by_interior_point(program, theta, features, goal)
        # The interior point is final if only a limited accuracy was requested, or if this is a pilot solve.
        if uses_interior_point and self.accuracy:
            state = on_bounds(program, state)
            converged = True
        elif not (self.is_pilot and uses_interior_point):
            state, converged = minimise(program, state, self.run, uses_interior_point, most_steps, self.accuracy)
        w = representation.w_of(state.theta[:features], state.gamma)
        return State.at(np.r_[w, state.theta[features:]], state.alpha), converged

    def _by_interior_point(self, program: Program, theta: Vector, features: int, goal: float) -> tuple[Program, State]:
        """Run the interior-point method. Return the program with its residual scale updated, and the point reached.

        `features` is the number of entries of θ that come before the intercepts.
        """
        form, offsets = self.form, self.form.offsets

        def residual_scale(theta: Vector) -> float:
            size = form.residual_scale(*offsets.b_and_epsilon(theta[features:]))
            if form.target_size:
                return form.target_size
            # At the largest feasible ν an intercept is unbounded, so the size of the scores caps the scale.
            largest_score = float(np.abs(program.rows[:, :features] @ theta[:features]).max())
            return min(size, largest_score or size)

        weights = np.maximum(form.weights, _TINY_WEIGHT * program.weights[: len(form.weights)])
        boxed = replace(program, loss=form.loss.weighted(replace(form.sample.terms, weights=weights)))
        state = interior_point(boxed, theta, goal, residual_scale, self.run)
        if offsets.has_cost:
            # The optimal intercepts may form an unbounded interval, along which the method can have gone far. So they
            # are recomputed for the w that was found.
            scores = program.rows[:, :features] @ state.theta[:features]
            state.theta[features:] = midpoints(offsets.best_shifts(program.loss, form.signs, program.targets - scores))
        return replace(program, residual_scale=residual_scale(state.theta)), state

    def _program(self, representation: Representation, targets: Vector, residual_scale: float) -> Program:
        """Return the `Program` of the problem in this representation."""
        form, extra = self.form, self.extra
        features = representation.columns.shape[1]
        # A weight scales the row's σ, which must be positive even for a row that has no cost.
        weights = np.where(form.weights > 0, form.weights, form.weights.max())
        typical_alpha = residual_scale * form.loss.rescaled(residual_scale).alpha_scale
        intercept_columns = form.offsets.columns(np.r_[form.signs, np.zeros(len(extra))])
        return Program(
            rows=append_columns(representation.columns, intercept_columns),
            penalty=np.r_[np.broadcast_to(representation.l2, features), np.zeros(form.offsets.count)],
            linear=np.r_[np.broadcast_to(representation.linear, features), form.offsets.right_sides],
            targets=targets,
            loss=form.loss_of(),
            weights=np.r_[weights, extra.weights(weights, typical_alpha)],
            residual_scale=residual_scale,
            lower=extra.lower,
            upper=extra.upper,
            is_damped=not np.all(representation.l2) and self.background is None,
            gram=representation.gram,
            background=self.background,
            noise=0.0 if representation.gram is None else _GRAM_NOISE * residual_scale,
        )

    def _suits_interior_point(self, program: Program) -> bool:
        loss = self.form.loss
        is_boxed = loss.is_piecewise_linear and loss.has_box and not loss.is_zero
        m, n = self.form.sample.shape
        is_constrained = len(self.form.constraints) > 0
        # With constraints and more weights than terms, an interior point is a worse start than none.
        return is_boxed and program.gram is None and not (is_constrained and n > m)
