"""The `Bound` class, and the margin bounds as formulas.

The formulas are those of chapter 5 of Mohri, Rostamizadeh and Talwalkar, "Foundations of Machine Learning". Each holds
with probability at least 1 − δ over the draw of the m training rows, for every hypothesis of the class at once.
"""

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
    """An upper bound on the risk, which is the sum of four terms. Printing it shows the terms and the assumptions.

    Attributes
    ----------
    loss : float
        The term that is measured on the rows: a mean margin loss, a fraction of errors, or the fraction of rows that
        `compression_bound` counts.
    complexity : float
        The term for the size of the class of hypotheses.
    uniformity : float
        The term that allows ρ to be chosen after seeing the data. It is 0 in the other bounds.
    confidence : float
        The term that depends on δ.
    rho : float or None
        The margin ρ of the margin loss. It is None for a bound that uses no margin loss.
    delta : float
        The probability with which the bound may fail.
    assumptions : tuple of str
        What must be true for the bound to hold. The package cannot check these statements.
    is_estimate : bool
        True if a quantity that the theorem needs was only estimated, so that the value is not a guarantee.

    Examples
    --------
    >>> from svm_cvx import theory
    >>> bound = theory.margin_bound(0.1, 0.02, rho=0.5, m=1000, delta=0.05)
    >>> {name: round(term, 3) for name, term in bound.terms.items()}
    {'loss': 0.1, 'complexity': 0.08, 'uniformity': 0.0, 'confidence': 0.039}
    >>> round(bound.value, 3), bound.is_vacuous
    (0.219, False)
    """

    loss: float
    complexity: float
    uniformity: float
    confidence: float
    rho: float | None
    delta: float
    assumptions: tuple[str, ...]
    is_estimate: bool = False

    @property
    def terms(self) -> dict[str, float]:
        """The four terms, by name."""
        return {name: getattr(self, name) for name in ("loss", "complexity", "uniformity", "confidence")}

    @property
    def value(self) -> float:
        """The bound itself, which is the sum of the terms."""
        return sum(self.terms.values())

    @property
    def is_vacuous(self) -> bool:
        """Whether the value is 1 or more, so that the bound says nothing about a probability."""
        return self.value >= 1

    def _table(self) -> Table:
        title = f"Risk ≤ {self.value:.4g} with probability {1 - self.delta:g}"
        if self.rho is not None:
            title += f", at ρ = {self.rho:.4g}"
        if self.is_vacuous:
            title += " (vacuous)"
        if self.is_estimate:
            title += " (an estimate, not a guarantee)"
        rows = [(name, f"{value:.4g}") for name, value in self.terms.items()]
        return Table(title, ("term", "size"), rows, [f"Assumes: {text}" for text in self.assumptions])


def margin_bound(loss: float, complexity: float, *, rho: float, m: int, delta: float, empirical: bool = False) -> Bound:
    """Compute the margin bound for one ρ, which was fixed before the data were seen.

    The bound is R̂_ρ + (2/ρ)ℜ + √(log(1/δ)/2m), or in its empirical form R̂_ρ + (2/ρ)ℜ̂ + 3√(log(2/δ)/2m).

    Parameters
    ----------
    loss : float
        The mean margin loss R̂_ρ on the training rows, as from `empirical_margin_loss`.
    complexity : float
        The Rademacher complexity ℜ of the class of hypotheses, or an upper bound on it.
    rho : float
        The margin ρ > 0.
    m : int
        The number of training rows.
    delta : float
        The probability δ with which the bound may fail.
    empirical : bool, default False
        Whether `complexity` is the empirical complexity ℜ̂ on the training rows, and not its expectation ℜ.

    Returns
    -------
    Bound

    Examples
    --------
    >>> from svm_cvx import theory
    >>> round(theory.margin_bound(0.1, 0.02, rho=0.5, m=1000, delta=0.05).value, 3)
    0.219
    """
    _validate(loss, complexity, rho, m, delta)
    return Bound(
        loss=loss,
        complexity=2 * complexity / rho,
        uniformity=0.0,
        confidence=_confidence_term(m, delta, empirical),
        rho=rho,
        delta=delta,
        assumptions=(_INDEPENDENT, _FIXED_CLASS, "ρ was fixed before the data were seen."),
    )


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
    """Compute the margin bound that holds for all ρ in (0, r] at once, so that ρ may be tuned on the data.

    The bound is R̂_ρ + (4/ρ)ℜ + √(log log₂(2r/ρ)/m) + √(log(2/δ)/2m). Its empirical form has ℜ̂ in place of ℜ, and
    3√(log(4/δ)/2m) as its last term.

    Parameters
    ----------
    loss : float
        The mean margin loss R̂_ρ on the training rows, as from `empirical_margin_loss`.
    complexity : float
        The Rademacher complexity ℜ of the class of hypotheses, or an upper bound on it.
    rho : float
        The margin ρ, with 0 < ρ ≤ `rho_max`.
    m : int
        The number of training rows.
    delta : float
        The probability δ with which the bound may fail.
    rho_max : float
        The largest margin r that may be chosen. It must be fixed before the data are seen.
    empirical : bool, default False
        Whether `complexity` is the empirical complexity ℜ̂ on the training rows, and not its expectation ℜ.

    Returns
    -------
    Bound

    Examples
    --------
    >>> from svm_cvx import theory
    >>> round(theory.uniform_margin_bound(0.1, 0.02, rho=0.5, m=1000, delta=0.05, rho_max=2).value, 3)
    0.336
    """
    _validate(loss, complexity, rho, m, delta)
    if rho > validation.number(rho_max, "rho_max", above=0):
        raise InputError(f"rho is {rho:g}, but this bound holds only up to {rho_max:g}. Lower rho.")
    return Bound(
        loss=loss,
        complexity=4 * complexity / rho,
        uniformity=math.sqrt(math.log(math.log2(2 * rho_max / rho)) / m),
        confidence=_confidence_term(m, delta / 2, empirical),
        rho=rho,
        delta=delta,
        assumptions=(_INDEPENDENT, _FIXED_CLASS, "The largest ρ was fixed before the data were seen."),
    )


def bounded_weight_bound(
    loss: float, *, radius: float, norm: float, rho: float, m: int, delta: float, uniform: bool = False
) -> Bound:
    """Compute a margin bound for the linear hypotheses x ↦ w·x with ‖x‖ ≤ r and ‖w‖ ≤ Λ, for which ℜ ≤ rΛ/√m.

    Parameters
    ----------
    loss : float
        The mean margin loss R̂_ρ on the training rows, as from `empirical_margin_loss`.
    radius : float
        The bound r on the norm of every possible x.
    norm : float
        The bound Λ on the norm of w.
    rho : float
        The margin ρ > 0.
    m : int
        The number of training rows.
    delta : float
        The probability δ with which the bound may fail.
    uniform : bool, default False
        If true, use `uniform_margin_bound`, which holds for all ρ up to `radius`. Otherwise use `margin_bound`.

    Returns
    -------
    Bound

    Examples
    --------
    >>> from svm_cvx import theory
    >>> round(theory.bounded_weight_bound(0.1, radius=1, norm=1, rho=0.5, m=10_000, delta=0.05).value, 3)
    0.152
    """
    complexity = rademacher_bound(radius, norm, m)
    if uniform:
        bound = uniform_margin_bound(loss, complexity, rho=rho, m=m, delta=delta, rho_max=radius)
    else:
        bound = margin_bound(loss, complexity, rho=rho, m=m, delta=delta)
    limits = f"‖x‖ ≤ {radius:.6g} for every possible x, and ‖w‖ ≤ {norm:.6g}."
    return replace(bound, assumptions=(*bound.assumptions, limits))


def _confidence_term(m: int, delta: float, empirical: bool) -> float:
    if empirical:
        return 3 * math.sqrt(math.log(2 / delta) / (2 * m))
    return math.sqrt(math.log(1 / delta) / (2 * m))


def require_probability(delta: float) -> None:
    """Raise `InputError` unless 0 < delta < 1."""
    if validation.number(delta, "delta", above=0) >= 1:
        raise InputError(f"delta is {delta:g}, but it is a probability and must be below 1.")


def _validate(loss: float, complexity: float, rho: float, m: int, delta: float) -> None:
    if validation.number(loss, "loss", at_least=0) > 1:
        raise InputError(f"loss is {loss:g}, but a margin loss is at most 1. Give its mean, not its sum.")
    require_probability(delta)
    validation.number(complexity, "complexity", at_least=0)
    validation.number(rho, "rho", above=0)
    validation.whole_number(m, "m", at_least=1)
