"""The margin bounds. Each holds with probability at least 1 − δ, for every hypothesis of the class at once."""

import math
from dataclasses import dataclass, replace

from svm_cvx.base.errors import InputError
from svm_cvx.base.tables import Table, Tabular
from svm_cvx.data import validation
from svm_cvx.theory.complexity import rademacher_bound

_INDEPENDENT = "The rows are drawn independently from the distribution that the risk is taken over."
_FIXED_CLASS = "The class of hypotheses was fixed before the data were seen."


@dataclass(frozen=True, repr=False)
class Bound(Tabular):
    """risk ≤ loss + complexity + uniformity + confidence. `uniformity` is the cost of choosing ρ freely."""

    loss: float
    complexity: float
    uniformity: float
    confidence: float
    rho: float | None  # None if the bound has no margin
    delta: float
    assumptions: tuple[str, ...]
    is_estimate: bool = False

    @property
    def terms(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in ("loss", "complexity", "uniformity", "confidence")}

    @property
    def value(self) -> float:
        return sum(self.terms.values())

    @property
    def is_vacuous(self) -> bool:
        """Whether it says no more than risk ≤ 1."""
        return self.value >= 1

    def _table(self) -> Table:
        remarks = " (vacuous)" if self.is_vacuous else ""
        if self.is_estimate:
            remarks += " (an estimate, not a guarantee)"
        where = "" if self.rho is None else f", at ρ = {self.rho:.4g}"
        title = f"Risk ≤ {self.value:.4g} with probability {1 - self.delta:g}{where}{remarks}"
        rows = [(name, f"{value:.4g}") for name, value in self.terms.items()]
        return Table(title, ("term", "size"), rows, [f"Assumes: {text}" for text in self.assumptions])


def margin_bound(loss: float, complexity: float, *, rho: float, m: int, delta: float, empirical: bool = False) -> Bound:
    """The bound for one ρ, fixed beforehand. `complexity` is ℜ, or ℜ̂ if `empirical`."""
    _validate(loss, complexity, rho, m, delta)
    assumptions = (_INDEPENDENT, _FIXED_CLASS, "ρ was fixed before the data were seen.")
    return Bound(loss, 2 * complexity / rho, 0.0, _confidence(m, delta, empirical), rho, delta, assumptions)


def uniform_margin_bound(
    loss: float,
    complexity: float,
    *,
    rho: float,
    m: int,
    delta: float,
    rho_max: float,
    empirical: bool = False,
) -> Bound:
    """The bound for all ρ in (0, `rho_max`] at once, so that ρ may be tuned on the data."""
    _validate(loss, complexity, rho, m, delta)
    if rho > validation.number(rho_max, "rho_max", above=0):
        raise InputError(f"rho is {rho:g}, but this bound holds only up to {rho_max:g}. Lower rho.")
    uniformity = math.sqrt(math.log(math.log2(2 * rho_max / rho)) / m)
    assumptions = (_INDEPENDENT, _FIXED_CLASS, "The largest ρ was fixed before the data were seen.")
    return Bound(loss, 4 * complexity / rho, uniformity, _confidence(m, delta / 2, empirical), rho, delta, assumptions)


def bounded_weight_bound(
    loss: float, *, radius: float, norm: float, rho: float, m: int, delta: float, uniform: bool = False
) -> Bound:
    """Either bound for x ↦ w·x with ‖x‖ ≤ `radius` and ‖w‖ ≤ `norm`. If `uniform`, ρ may go up to the radius."""
    complexity = rademacher_bound(radius, norm, m)
    if uniform:
        bound = uniform_margin_bound(loss, complexity, rho=rho, m=m, delta=delta, rho_max=radius)
    else:
        bound = margin_bound(loss, complexity, rho=rho, m=m, delta=delta)
    limits = f"‖x‖ ≤ {radius:.6g} for every possible x, and ‖w‖ ≤ {norm:.6g}."
    return replace(bound, assumptions=(*bound.assumptions, limits))


def _confidence(m: int, delta: float, empirical: bool) -> float:
    if empirical:
        return 3 * math.sqrt(math.log(2 / delta) / (2 * m))
    return math.sqrt(math.log(1 / delta) / (2 * m))


def require_probability(delta: float) -> None:
    if validation.number(delta, "delta", above=0) >= 1:
        raise InputError(f"delta is {delta:g}, but it is a probability and must be below 1.")


def _validate(loss: float, complexity: float, rho: float, m: int, delta: float) -> None:
    if validation.number(loss, "loss", at_least=0) > 1:
        raise InputError(f"loss is {loss:g}, but a margin loss is at most 1. Give its mean, not its sum.")
    require_probability(delta)
    validation.number(complexity, "complexity", at_least=0)
    validation.number(rho, "rho", above=0)
    validation.whole_number(m, "m", at_least=1)
