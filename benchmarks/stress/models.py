"""Random models in plain CVXPY, and a judge of `from_cvxpy` that goes by CVXPY's own values.

Every term is at least 0, so a model is bounded. Its constraints are drawn around an anchor, so it is feasible.
"""

import math
import pickle
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import cvxpy as cp
import numpy as np
from cvxpy.lin_ops.lin_utils import ID_COUNTER
from scipy import sparse

import svm_cvx as sc
from benchmarks.stress.exact import Fault, require

TRAITS = (
    "no term outside the form",
    "a term outside the form",
    "no ridge",
    "several losses",
    "a power",
    "a curve of a bent loss",
    "slacks",
    "columns",
    "constraints",
    "other units",
)
OUTCOMES = (
    "certified",
    "certified, with no close peer",
    "not certified",
    "refused",
    "crash",
    "false certificate",
    "wrong multipliers",
)

_TOL = 1e-8
_SAME = 1e-9  # relative, between two evaluations of one objective
_CLEARLY = 1e-5  # worse or infeasible, relative
_CLOSE = 1e-7  # a peer further above the answer than this says little about it
_LEAST_SHARE = 1e-3  # of the anchor's cost: what the Lagrangian's error is measured by, where the optimum is less
_ROUNDOFF = 1e-14
_HANG = 60  # seconds
_TIGHT = {"tol_gap_abs": 1e-13, "tol_gap_rel": 1e-12, "tol_feas": 1e-12, "accept_unknown": True}


class Model:
    """`problem` has the objective `factor`·`cost` + `constant`. The anchor meets every inequality strictly."""

    def __init__(self, seed: int) -> None:
        self.seed, self.first_id = seed, ID_COUNTER.count
        self.rng = np.random.default_rng([seed, 2])
        self.traits: set[str] = set()
        self.constraints: list[cp.Constraint] = []
        self._draw_data()
        self._draw_variables()
        outside = self._pick("penalty", "ball", "robust", "budget", "largest", "smooth") if self._chance(0.25) else None
        self.traits.add(TRAITS[outside is not None])
        losses = [self._loss(outside if k == 0 else None) for k in range(self._pick(1, 1, 2, 3))]
        self._note("several losses", len(losses) > 1)
        terms = [*self._penalties(outside), *losses]
        if self._note("constraints", self._chance(0.4)):
            for _ in range(self._pick(1, 1, 2, 3)):
                self.constraints += self._constraint()
        self.cost = sum(terms[k] for k in self.rng.permutation(len(terms)))
        self.factor = self._pick(1, 1, 1, -1) * (self._size(4) if self._chance(0.4) else 1)
        self.constant = self.factor * self.rng.normal() * self._size(3) if self._chance(0.3) else 0.0
        objective = self.cost if self.factor == 1 else self.factor * self.cost
        sense = cp.Minimize if self.factor > 0 else cp.Maximize
        self.problem = cp.Problem(sense(objective + self.constant if self.constant else objective), self.constraints)
        self.anchor = self.point()
        self.sizes = [_size_of(constraint) for constraint in self.constraints]
        self.anchor_cost = self.value()
        self.least_cost = _ROUNDOFF / _TOL * self.anchor_cost  # what errors are a share of, where the optimum is 0
        for variable in self.problem.variables():
            variable.value = None
        self.last_id = ID_COUNTER.count

    def point(self) -> list[np.ndarray]:
        return [np.array(variable.value) for variable in self.problem.variables()]

    def move_to(self, point: list[np.ndarray]) -> None:
        for variable, value in zip(self.problem.variables(), point, strict=True):
            variable.value = variable.project(value)

    def value(self) -> float:
        return np.asarray(self.cost.value).item()

    def violation(self) -> float:
        """The largest, as a share of its constraint's size here or at the anchor."""
        pairs = zip(self.constraints, self.sizes, strict=True)
        return float(np.max([0, *(np.max(each.violation()) / max(size, _size_of(each)) for each, size in pairs)]))

    # Chance.

    def _chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def _pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def _spell(self, *spellings: Callable):
        return self._pick(*spellings)()

    def _size(self, orders: float) -> float:
        return float(10 ** self.rng.uniform(-orders, orders))

    def _note(self, trait: str, holds: bool) -> bool:
        self.traits |= {trait} if holds else set()
        return holds

    # Data and variables. While the model is built, the variables hold the anchor.

    def _draw_data(self) -> None:
        rng = self.rng
        self.m, self.n = m, n = int(rng.integers(8, 61)), int(rng.integers(2, 9))
        X = rng.normal(size=(m, n))
        X = X.round() if self._chance(0.15) else X  # ties and equal rows
        X = X * (rng.random((m, n)) < 0.5) if (is_sparse := self._chance(0.15)) else X + self._pick(0, 0, 1, 5)
        truth = rng.normal(size=n) * (rng.random(n) < 0.7)
        signal = X @ truth + self._pick(0.1, 1, 1, 3) * rng.standard_t(4, m)
        self.is_regression, is_scaled = self._chance(0.4), self._note("other units", self._chance(0.4))
        self.unit = self._size(3) if is_scaled and self.is_regression else 1.0  # of a score
        feature_size = self._size(2) if is_scaled else 1.0
        self.w_size = self.unit / feature_size
        self.X = X * feature_size * (10 ** rng.uniform(-1, 1, n) if is_scaled else 1)
        self.rows = sparse.csr_matrix(self.X) if is_sparse else self.X
        ranks = signal.argsort().argsort()
        self.y = signal * self.unit if self.is_regression else np.where(ranks < m * rng.uniform(0.25, 0.75), -1.0, 1.0)

    def _draw_variables(self) -> None:
        self.is_column = self._note("columns", self._chance(0.25))
        anchor, attributes = self._shaped(self.rng.uniform(0.05, 0.5, self.n)) * self.w_size, {}
        if self._note("constraints", self._chance(0.12)):
            attributes = self._pick({"nonneg": True}, {"bounds": [-0.1 * self.w_size, 0.6 * self.w_size]})
        self.w = cp.Variable(anchor.shape, name="w", value=anchor, **attributes)
        self.b = cp.Variable(name="b", value=0.3 * self.unit * self.rng.normal()) if self._chance(0.8) else None
        self.scores = self.rows @ self.w
        if self.b is not None:
            self.scores = self._spell(lambda: self.scores + self.b, lambda: self.scores - self.b)

    def _shaped(self, vector: np.ndarray) -> np.ndarray:
        return vector[:, None] if self.is_column else vector

    @property
    def _flat(self) -> cp.Expression:
        return self.w[:, 0] if self.is_column else self.w

    def _weighted(self, term: cp.Expression, weight: float) -> cp.Expression:
        return self._spell(
            lambda: weight * term,
            lambda: term * weight,
            lambda: term / (1 / weight),
            lambda: cp.Parameter(nonneg=True, value=weight) * term,
        )

    def _at_most(self, left: cp.Expression) -> cp.Constraint:
        """For a left side that is positive at the anchor."""
        return left <= np.max(left.value) * self.rng.uniform(1.05, 2)

    # Penalties.

    def _penalties(self, outside: str | None) -> list[cp.Expression]:
        terms = []
        if outside == "ball":
            self.constraints.append(self._at_most(self._spell(self._norm, lambda: cp.sum_squares(self.w))))
        elif outside == "penalty":
            terms.append(self._weighted(self._norm(), self._size(1) / self.w_size))
        elif outside == "smooth":
            terms.append(self._size(1) * cp.log_sum_exp(cp.hstack([self._flat, -self._flat]) / self.w_size))
        kinds = self._pick("ridge", "ridge", "ridge", "L1", "ridge L1", *[""] * 3 * (outside in ("ball", "penalty")))
        if not self._note("no ridge", "ridge" not in kinds):
            terms.append(self._weighted(self._ridge(), self._size(1.5) / self.w_size**2))
        if "L1" in kinds:
            terms.append(self._weighted(self._l1(), self._size(1) / self.w_size))
        if self.b is not None and self._chance(0.1):
            terms.append(self._weighted(cp.square(self.b), self._size(1) / self.unit**2))
        return terms

    def _ridge(self) -> cp.Expression:
        w, flat, n, rng = self.w, self._flat, self.n, self.rng
        root = rng.normal(size=(n + 2, n))
        return self._spell(
            lambda: cp.sum_squares(w),
            lambda: cp.sum_squares(w) / 2,
            lambda: cp.norm(flat) ** 2,
            lambda: cp.square(cp.norm(w, "fro" if self.is_column else 2)),
            lambda: cp.sum(w**2),
            lambda: cp.quad_over_lin(w, 2),
            lambda: cp.quad_form(flat, np.eye(n)),
            lambda: cp.quad_form(flat, root.T @ root / n),
            lambda: rng.uniform(0.2, 5, n) @ cp.square(flat),
            lambda: cp.sum_squares(flat - self.w_size * rng.normal(size=n)),
        )

    def _l1(self) -> cp.Expression:
        return self._spell(
            lambda: cp.norm1(self.w),
            lambda: cp.norm(self.w, 1),
            lambda: cp.sum(cp.abs(self.w)),
            lambda: cp.sum(cp.pos(self.w) + cp.neg(self.w)),
            lambda: self.rng.uniform(0.2, 5, self.n) @ cp.abs(self._flat),
        )

    def _norm(self) -> cp.Expression:
        w, half = self._flat, self.n // 2
        return self._spell(
            lambda: cp.norm(w),
            lambda: cp.norm(w, self._pick(1, 1.5, 3, "inf")),
            lambda: cp.norm(w[:half]) + cp.norm(w[half:]),
        )

    # Losses.

    def _loss(self, outside: str | None) -> cp.Expression:
        pieces = self._pieces()
        if outside == "robust":
            shift = self.rng.uniform(0.02, 0.3) * self.unit / self.w_size * cp.norm(self._flat, self._pick(1, 2, 2))
            pieces = [piece + shift for piece in pieces]
        loss = self._slack(pieces) if self._note("slacks", self._chance(0.35)) else self._inline(pieces)
        bends = self._pick(0, 0, 0, 1, 2)
        for _ in range(bends):
            loss = self._bent(loss)
        loss, degree = self._curved(loss)
        self._note("a curve of a bent loss", bends > 0 and degree > 1)
        if outside == "budget":
            budget = cp.sum(self._inline(self._pieces()))
            self.constraints.append(budget <= 1.05 * budget.value + 0.01 * self.unit)
        total = cp.sum_largest(loss, 1 + loss.size // 2) if outside == "largest" else self._total(loss)
        return self._weighted(total, self._size(1) / self.unit**degree)

    def _pieces(self) -> list[cp.Expression]:
        """Affine vectors. A row's loss grows with the largest of them and 0."""
        rng, y, scores = self.rng, self._shaped(self.y), self.scores
        if self._chance(0.1):  # ranking
            low, high = np.argsort(self.y)[np.sort(rng.integers(self.m, size=(2, self.m)), axis=0)]
            ahead = self._spell(lambda: (self.X[high] - self.X[low]) @ self.w, lambda: scores[high] - scores[low])
            return [self.unit - ahead]
        if self._chance(0.2):
            some = self._pick(slice(None, None, 2), slice(self.m // 3, None), self.y >= np.median(self.y))
            y, scores = y[some], scores[some]
        tau = rng.uniform(0.1, 0.9)
        if self.is_regression:
            r, epsilon = self._spell(lambda: y - scores, lambda: scores - y), rng.uniform(0.05, 0.8) * self.unit
            return self._pick([r, -r], [r - epsilon, -r - epsilon], [tau * r, (tau - 1) * r])
        margin = self._pick(1, 1, 1, 0.5, rng.uniform(0.5, 2, y.shape))
        u = self._spell(lambda: margin - cp.multiply(y, scores), lambda: -(cp.multiply(scores, y) - margin))
        return self._pick([u], [u], [u], [u, -tau * u], [u, 3 * u - 2])

    def _inline(self, pieces: list[cp.Expression]) -> cp.Expression:
        if len(pieces) == 1:
            [u] = pieces
            spellings = [lambda: cp.pos(u), lambda: cp.maximum(0, u), lambda: cp.neg(-u), lambda: -cp.minimum(-u, 0)]
            return self._spell(*spellings, lambda: cp.pos((cp.abs(u) + u) / 2 if u.is_affine() else u))
        u, v = pieces
        spellings = [lambda: cp.maximum(u, v, 0), lambda: cp.pos(cp.maximum(u, v)), lambda: cp.pos(u) + cp.pos(v)]
        if u.is_affine():
            is_even = np.array_equal(u.value, -v.value)
            spellings += [lambda: cp.abs(u) if is_even else cp.pos(cp.abs(u - v) / 2 + (u + v) / 2)] * 2
        return self._spell(*spellings)

    def _slack(self, pieces: list[cp.Expression]) -> cp.Variable:
        anchor = np.max([np.maximum(piece.value, 0) for piece in pieces], axis=0) + self.unit
        xi = cp.Variable(anchor.shape, name=f"xi{len(self.constraints)}", value=anchor, nonneg=self._chance(0.5))
        self.constraints += [] if xi.is_nonneg() else [xi >= 0]
        for piece in pieces:
            if xi.size <= 20 and self._chance(0.4):
                self.constraints += [piece[i] <= xi[i] for i in range(xi.size)]
            else:
                self.constraints.append(self._pick(xi >= piece, piece - xi <= 0, -piece >= -xi))
        return xi

    def _bent(self, loss: cp.Expression) -> cp.Expression:
        kink, slope = self.rng.uniform(0.1, 1) * self.unit, self.rng.uniform(1.2, 4)
        return self._spell(
            lambda: cp.pos(loss - kink),
            lambda: cp.maximum(loss, slope * (loss - kink), 0),
            lambda: cp.pos(loss) + slope * cp.pos(loss - kink),
        )

    def _curved(self, loss: cp.Expression) -> tuple[cp.Expression, float]:
        """And the power of the unit that it has."""
        kind = self._pick("linear", "linear", "linear", "square", "huber", "power")
        if self._note("a power", kind == "power"):
            p = self._pick(1.25, 1.5, 3)
            return cp.power(loss, p), p
        if kind == "huber":
            return cp.huber(loss, self.rng.uniform(0.1, 2) * self.unit), 2
        if kind == "square":
            return self._spell(lambda: cp.square(loss), lambda: loss**2, lambda: cp.square(loss) + self.unit * loss), 2
        return loss, 1

    def _total(self, loss: cp.Expression) -> cp.Expression:
        weights = self.rng.uniform(0.2, 3, loss.shape) * (self.rng.random(loss.shape) < self._pick(1, 1, 0.8))
        return self._spell(
            lambda: cp.sum(loss),
            lambda: 10 * cp.mean(loss),
            lambda: cp.norm1(loss) if loss.is_nonneg() else cp.sum(loss),
            lambda: cp.sum(cp.multiply(weights, loss)),
            lambda: cp.sum(weights.T @ loss),
            lambda: sum(cp.sum(loss[k::3]) for k in range(3)),
        )

    # Constraints on w and b.

    def _constraint(self) -> list[cp.Constraint]:
        rng, w, size = self.rng, self._flat, self.w_size
        a, A, room = rng.normal(size=self.n), rng.normal(size=(3, self.n)), rng.uniform(0.02, 0.3)
        mean = cp.mean(self.scores)
        on_w = [
            lambda: [w >= 0],
            lambda: [w[j] <= w.value[j] + room * size for j in range(0, self.n, 2)],
            lambda: [A @ w <= A @ w.value + room * size],
            lambda: [cp.sum(w) == w.value.sum()],
            lambda: [self._at_most(cp.abs(a @ w))],
            lambda: [self._at_most(cp.abs(self.w))],
            lambda: [mean >= mean.value - room * self.unit],
        ]
        on_b = [
            lambda: [self.b <= self.b.value + room * self.unit],
            lambda: [self._at_most(cp.abs(self.b))],
            lambda: [mean == mean.value],
        ]
        return self._spell(*on_w, *on_b * (self.b is not None))


def _size_of(constraint: cp.Constraint) -> float:
    return max(float(np.abs(side.value).max()) for side in constraint.args)


def random_model(seed: int) -> cp.Problem:
    """A bounded and feasible model that follows CVXPY's rules."""
    return Model(seed).problem


def fault(seed: int) -> str | None:
    """None for a true certificate. Otherwise another of `OUTCOMES`, and why."""
    outcome, complaint = judged(seed)
    return f"{outcome}: {complaint}" if complaint else None


@contextmanager
def reusing_ids(first: int, last: int) -> Iterator[None]:
    """Have CVXPY hand out these ids again, as it may in any process other than the one that built a problem."""
    before, ID_COUNTER.count = ID_COUNTER.count, first
    try:
        yield
    finally:
        ID_COUNTER.count = max(ID_COUNTER.count, before, last)


def judged(seed: int) -> tuple[str, str]:
    """One of `OUTCOMES`, and the complaint if there is one."""
    return judged_pickle(pickle.dumps(Model(seed)))


def judged_pickle(pickled: bytes) -> tuple[str, str]:
    """The same for a `Model`, which another process may have built."""
    model = pickle.loads(pickled)
    with warnings.catch_warnings(action="ignore"):
        peer = peers_cost(model.seed)
        try:
            with reusing_ids(model.first_id + model.seed % (model.last_id - model.first_id), model.last_id):
                solution = sc.from_cvxpy(model.problem).solve(strict=False, tol=_TOL, time_limit=_HANG)
        except sc.UnsupportedError as error:
            return "refused", _described(error)
        except (sc.InfeasibleError, sc.NotSeparableError) as error:
            return "false certificate", _described(error)
        except Exception as error:
            return "crash", _described(error)
        if solution.status != "optimal":
            return "not certified", f"the status is {solution.status}, with a gap of {solution.report.gap:.1e}"
        try:
            solution.unpack()
            cost = _judge_answer(model, solution.objective, peer)
            excess = lagrangian_excess(model.problem, model.anchor) / abs(model.factor)
            _judge_perturbed(model)
        except Fault as error:
            return "false certificate", str(error)
        except Exception as error:
            return "crash", _described(error)
    if excess > _CLEARLY * max(cost, _LEAST_SHARE * model.anchor_cost):
        return "wrong multipliers", f"a point has a Lagrangian {excess:.1e} below the optimum, which is {cost:.1e}"
    return OUTCOMES[peer - cost > _CLOSE * max(cost, model.least_cost)], ""


def _described(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


def peers_cost(seed: int) -> float:
    """An upper bound on the least cost, from Clarabel; inf if it gives no point.

    Its point moves towards the anchor until every inequality holds exactly. What is left of the equalities' residuals
    is charged at twice their multipliers.
    """
    model = Model(seed)
    try:
        cp.Problem(cp.Minimize(model.cost), model.constraints).solve(solver="CLARABEL", **_TIGHT)
    except cp.SolverError:
        return math.inf
    if model.w.value is None:
        return math.inf
    point = model.point()
    equalities = [each for each in model.constraints if isinstance(each, cp.constraints.Equality)]
    inequalities = [each for each in model.constraints if isinstance(each, cp.constraints.Inequality)]
    for share in (0, *np.logspace(-15, 0, 31)):
        model.move_to(_between(point, model.anchor, share))
        if not any(np.any(each.violation()) for each in inequalities):
            break
    return model.value() + 2 * sum(float(np.sum(np.abs(each.dual_value) * each.violation())) for each in equalities)


def _between(start: list[np.ndarray], end: list[np.ndarray], share: float) -> list[np.ndarray]:
    return [here + share * (there - here) for here, there in zip(start, end, strict=True)]


def _judge_answer(model: Model, objective: float, peer: float) -> float:
    """Of the point that the variables hold. Returns its cost."""
    cost, value = model.value(), np.asarray(model.problem.objective.value).item()
    scale = max(cost, model.least_cost)
    require(model.violation() <= _TOL, f"a constraint is off by {model.violation():.1e} of its size")
    require(
        abs(objective - value) <= _SAME * abs(model.factor) * scale + _ROUNDOFF * abs(model.constant),
        f"the objective is given as {objective!r}, but CVXPY's value is {value!r}",
    )
    require(cost - peer <= _TOL * scale, f"a feasible point is better by {(cost - peer) / scale:.1e}")
    return cost


def lagrangian_excess(problem: cp.Problem, other: list[np.ndarray]) -> float:
    """How far the Lagrangian can fall below the objective, at the values and multipliers that the problem holds.

    It is 0 exactly if they meet stationarity and complementary slackness, and this form needs no derivative at a kink.
    A multiplier of the wrong sign gives inf. The search keeps to a box as large as the point and the `other` one,
    since round-off alone can leave a Lagrangian unbounded.
    """
    variables, sense = problem.variables(), 1 if isinstance(problem.objective, cp.Minimize) else -1
    point, optimum = [np.array(each.value) for each in variables], sense * problem.objective.value
    terms = [sense * problem.objective.expr]
    for constraint in problem.constraints:
        if isinstance(constraint, cp.SOC):
            (t, x), (tau, mu) = constraint.args, constraint.dual_value
            mu = np.reshape(mu, x.shape)
            if np.any(np.linalg.norm(mu, axis=constraint.axis if x.ndim == 2 else None) > (1 + _SAME) * tau):
                return math.inf
            terms.append(-cp.sum(cp.multiply(tau, t)) - cp.sum(cp.multiply(mu, x)))
        elif isinstance(constraint, cp.constraints.Inequality) and np.min(constraint.dual_value) < 0:
            return math.inf
        else:
            terms.append(cp.sum(cp.multiply(constraint.dual_value, constraint.expr)))
    radii = [np.abs(here).max() + np.abs(there).max() for here, there in zip(point, other, strict=True)]
    box = [cp.abs(each - here) <= radius for each, here, radius in zip(variables, point, radii, strict=True)]
    lagrangian = cp.sum(terms)
    lowest = lagrangian.value
    try:
        cp.Problem(cp.Minimize(lagrangian), box).solve(solver="CLARABEL", accept_unknown=True)
        if variables[0].value is not None:
            for variable in variables:
                variable.value = variable.project(variable.value)
            lowest = np.fmin(lowest, lagrangian.value)
    except cp.SolverError:
        pass  # complementary slackness is still judged
    for variable, value in zip(variables, point, strict=True):
        variable.value = value
    return np.asarray(optimum - lowest).item()


def _judge_perturbed(model: Model) -> None:
    """The optimal multipliers stay in place, which makes a bad point the harder to tell."""
    best, cost = model.point(), model.value()
    ends = {"towards the anchor": model.anchor, "away from the anchor": _between(best, model.anchor, -1)}
    for k, variable in enumerate(model.problem.variables()):
        noise = np.abs(model.anchor[k]).max() * model.rng.normal(size=variable.shape)
        ends[f"in {variable.name()} alone"] = [value + noise if j == k else value for j, value in enumerate(best)]
    for way, end in ends.items():
        for share in np.logspace(-5, 0, 6):
            model.move_to(_between(best, end, share))
            excess, violation = (model.value() - cost) / max(cost, model.least_cost), model.violation()
            if excess > _CLEARLY or violation > _CLEARLY:
                require(
                    sc.from_cvxpy(model.problem).solution_from().status != "optimal",
                    f"a point moved {way} is optimal, though worse by {excess:.1e} and infeasible by {violation:.1e}",
                )
                break
