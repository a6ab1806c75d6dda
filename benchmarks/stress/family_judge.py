"""P and D of the rest of the family, in decimals, from a solution's public numbers.

Each is written as its paper has it. Nothing here knows the standard form, or that a row may have two terms.
"""

from collections.abc import Callable
from decimal import Decimal

import numpy as np

import svm_cvx as sc
from benchmarks.stress.exact import ONE, ZERO, Exact, decimals, power, precisely, require
from benchmarks.stress.judge import TOL, noted_ridge

Order = Callable[[Decimal, Decimal], tuple[Decimal, Decimal]]

# Of Σαᵢ‖xᵢ‖, squared: an objective below this is round-off, where w is stored and where it is a kernel sum.
_VANISHED = {True: Decimal("1e-22"), False: Decimal("2e-12")}
_WEIGHT_ROUNDOFF = 1e-14  # of the largest weight


@precisely
def objectives(exact: Exact, solution: sc.Solution) -> tuple[Decimal, Decimal]:
    """P at the solution, and D at its multipliers made feasible. Any feasible α gives a bound, so the best counts."""
    problem, builder = _Problem(exact, solution), exact.case.builder
    if builder in ("nu_svc", "one_class", "svdd"):
        return max(getattr(problem, builder)(order) for order in (_freest_first, _smallest_first))
    return getattr(problem, builder)()


@precisely
def judge_family_certificate(exact: Exact, solution: sc.Solution) -> tuple[Decimal, Decimal, Decimal]:
    """Raises a Fault unless the solution is feasible and optimal to within TOL. Gives P, D and the gap's unit."""
    case, problem, (primal, dual) = exact.case, _Problem(exact, solution), objectives(exact, solution)
    require(case.fit_intercept or solution.b == 0, "there is an offset")
    unit = max(abs(primal), problem.w_squared / 2 * (case.builder in ("nu_svc", "one_class")))
    if _is_called_zero(solution):
        unit = problem.reach() ** 2 / 2
        is_zero = max(abs(primal), abs(dual)) <= _VANISHED[exact.is_linear] * unit
        require(is_zero, f"P = {primal:.2e} and D = {dual:.2e} are called round-off beside {unit:.2e}")
    if case.constraints:
        sizes, w = np.abs(case.constraints.A), np.abs(solution.w)
        least = np.minimum(problem.typical_score() / np.abs(case.X).max(axis=0).clip(1e-300), np.linalg.norm(w))
        allowed = TOL * (sizes @ (w + least) + np.abs(case.constraints.h)) + _WEIGHT_ROUNDOFF * w.max() * sizes.sum(1)
        for row, violation in enumerate(exact.violations(decimals(solution.w)).astype(float)):
            require(violation <= allowed[row], f"constraint {row} is off by {violation:.1e}, not {allowed[row]:.1e}")
    require(abs(primal - dual) <= Decimal(TOL) * unit, f"the true gap is {(primal - dual) / (unit or ONE):.2e}")
    return primal, dual, unit


def _is_called_zero(solution: sc.Solution) -> bool:
    return "0 to within round-off" in " ".join(solution.report.notes)


class _Problem:
    def __init__(self, exact: Exact, solution: sc.Solution) -> None:
        case = self.case = exact.case
        self.exact, self.solution, self.y, self.s = exact, solution, exact.y, decimals(case.weights)
        self.alpha, self.b, self.nu_S = decimals(solution.alpha), Decimal(solution.b), Decimal(case.nu) * self.s.sum()
        self.l1, self.l2 = Decimal(case.penalty.get("l1", 0)), Decimal(case.penalty.get("l2", 1))
        self.K = None if exact.is_linear else exact.repaired(noted_ridge(solution))
        if self.K is None:
            self.w = decimals(solution.w)
            self.scores, self.w_squared = exact.X @ self.w, self.w @ self.w
            self.penalty = self.l1 * np.abs(self.w).sum() + self.l2 * self.w_squared / 2
        else:
            coefficients = self.alpha * (self.y if case.builder == "nu_svc" else ONE)
            is_zero = _is_called_zero(solution) and case.builder != "svdd" and solution.b == 0  # α only proves that
            self.scores = self.K @ (coefficients * (not is_zero))
            self.w_squared = coefficients @ self.scores
            self.penalty = self.w_squared / 2
        self.f, self.mu = self.scores + self.b, None
        if case.constraints:
            mu = decimals(np.hstack(solution.multipliers))
            self.mu = np.where(case.constraints.is_equality, mu, np.maximum(mu, ZERO))
            self.mu /= 2 if case.builder == "svdd" else 1  # that turns ‖v‖² + hᵀμ into twice the usual conjugate

    def soft_margin_primal(self) -> tuple[Decimal, Decimal]:
        signed = self._balanced(self.y * self._within_costs(np.maximum(self.alpha, ZERO)))
        signed, conjugate = self._conjugate(signed)
        dual = np.abs(signed).sum() - self.exact.conjugate(np.abs(signed)) - conjugate
        return self.penalty + self._loss(1 - self.y * self.f), dual

    def svr(self) -> tuple[Decimal, Decimal]:
        epsilon = Decimal(self.case.epsilon)
        alpha, conjugate = self._conjugate(self._balanced(self._within_costs(self.alpha)))
        dual = self.y @ alpha - epsilon * np.abs(alpha).sum() - self.exact.conjugate(np.abs(alpha)) - conjugate
        return self.penalty + self._loss(np.abs(self.y - self.f) - epsilon), dual

    def nu_svr(self) -> tuple[Decimal, Decimal]:
        """With ε ≥ 0, which makes Σ|α| ≤ CνS an inequality."""
        epsilon, most = Decimal(self.solution.epsilon), Decimal(self.case.C) * self.nu_S
        require(epsilon >= 0, "ε is negative")
        alpha = self._balanced(self._within_costs(self.alpha))
        alpha, conjugate = self._conjugate(alpha * min(ONE, most / (np.abs(alpha).sum() or most)))
        return self.penalty + most * epsilon + self._loss(np.abs(self.y - self.f) - epsilon), self.y @ alpha - conjugate

    def quantile_regression(self) -> tuple[Decimal, Decimal]:
        tau, costs, residuals = Decimal(self.case.quantile), self.exact.costs, self.y - self.f
        alpha, conjugate = self._conjugate(self._balanced(np.clip(self.alpha, (tau - 1) * costs, tau * costs)))
        return self.penalty + costs @ np.maximum(tau * residuals, (tau - 1) * residuals), self.y @ alpha - conjugate

    def nu_svc(self, order: Order) -> tuple[Decimal, Decimal]:
        rho, alpha, total = Decimal(self.solution.rho), self.alpha.copy(), self.nu_S
        sides = [self.case.y > 0, self.case.y < 0] if self.case.fit_intercept else [self.case.y != 0]
        total = min(total, *(len(sides) * self.s[side].sum() for side in sides))  # the largest ν is itself rounded
        for side in sides:
            alpha[side] = _with_sum(alpha[side], self.s[side], total / len(sides), self._diagonal()[side], order)
        primal = self.penalty - total * rho + self.s @ np.maximum(rho - self.y * self.f, ZERO)
        return primal, -self._conjugate(alpha * self.y)[1]

    def one_class(self, order: Order) -> tuple[Decimal, Decimal]:
        primal = self.penalty + self.nu_S * self.b + self.s @ np.maximum(-self.f, ZERO)
        return primal, -self._conjugate(_with_sum(self.alpha, self.s, self.nu_S, self._diagonal(), order))[1]

    def svdd(self, order: Order) -> tuple[Decimal, Decimal]:
        """b is R²."""
        squares, costs = self._diagonal(), self.s / self.nu_S
        distances, alpha = squares - 2 * self.scores + self.w_squared, _with_sum(self.alpha, costs, ONE, squares, order)
        return self.b + costs @ np.maximum(distances - self.b, ZERO), squares @ alpha - 2 * self._conjugate(alpha)[1]

    def reach(self) -> Decimal:
        """Σαᵢ‖xᵢ‖."""
        return np.abs(self.alpha) @ np.sqrt(np.abs(self._diagonal()))

    def typical_score(self) -> float:
        return float(max(np.abs(self.y).max(), np.abs(self.scores).max()))

    def _diagonal(self) -> np.ndarray:
        return (self.exact.X**2).sum(axis=1) if self.K is None else self.K.diagonal()

    def _loss(self, deficits: np.ndarray) -> Decimal:
        short, p = deficits > 0, self.exact.p
        return ZERO + self.exact.costs[short] @ (deficits[short] if p == 1 else [power(d, p) for d in deficits[short]])

    def _within_costs(self, alpha: np.ndarray) -> np.ndarray:
        costs = self.exact.costs
        return np.clip(alpha, -costs, costs) if self.exact.p == 1 else alpha * (costs > 0)

    def _balanced(self, signed: np.ndarray) -> np.ndarray:
        if not self.case.fit_intercept:
            return signed
        up, down = np.maximum(signed, ZERO), np.maximum(-signed, ZERO)
        lighter = min(up.sum(), down.sum())
        return up * (lighter / (up.sum() or 1)) - down * (lighter / (down.sum() or 1))

    def _conjugate(self, coefficients: np.ndarray) -> tuple[np.ndarray, Decimal]:
        """Ω*(Σcᵢxᵢ − Aᵀμ) + hᵀμ. Without l2 that needs c and μ scaled down, so c is returned too."""
        if self.K is not None:
            return coefficients, coefficients @ self.K @ coefficients / 2
        used = np.flatnonzero(coefficients)
        v, price = ZERO * self.w + coefficients[used] @ self.exact.X[used], ZERO
        if self.mu is not None:
            v, price = v - self.mu @ self.exact.A, self.mu @ self.exact.h
        if self.l2:
            return coefficients, (np.maximum(np.abs(v) - self.l1, ZERO) ** 2).sum() / (2 * self.l2) + price
        factor = self.l1 / max(np.abs(v).max(), self.l1)
        return factor * coefficients, factor * price


def _freest_first(room: Decimal, size: Decimal) -> tuple[Decimal, Decimal]:
    return -room, size


def _smallest_first(room: Decimal, size: Decimal) -> tuple[Decimal, Decimal]:
    """The last bit of a sum is too much for a far outlier, free though it is."""
    return size, -room


def _with_sum(alpha: np.ndarray, upper: np.ndarray, total: Decimal, sizes: np.ndarray, order: Order) -> np.ndarray:
    """Within 0 and `upper`, and with this sum. Rows take up the difference in turn."""
    alpha = np.clip(alpha, ZERO, upper)
    missing = total - alpha.sum()
    for row in sorted(range(len(alpha)), key=lambda i: order(min(alpha[i], upper[i] - alpha[i]), sizes[i])):
        if missing == 0:
            break
        change = min(max(missing, -alpha[row]), upper[row] - alpha[row])
        alpha[row], missing = alpha[row] + change, missing - change
    return alpha
