"""For each seed, a hostile problem of the rest of the family, on the rows of that seed's margin problem."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse

import svm_cvx as sc
from benchmarks.stress.cases import Case, case

MEMBERS = ("svr", "nu_svr", "quantile_regression", "nu_svc", "one_class", "svdd", "elastic net", "L1")
REGRESSIONS, UNLABELLED = MEMBERS[:3], ("one_class", "svdd")


@dataclass(frozen=True)
class FamilyCase(Case):
    """In regression, y holds the targets."""

    builder: str = "svr"
    nu: float = 0.5
    epsilon: float = 0.0
    quantile: float = 0.5
    penalty: dict = field(default_factory=dict)  # l1 and l2

    def formulation(self) -> sc.Formulation:
        X = sparse.csr_array(self.X) if "sparse" in self.traits else self.X
        names = {
            "svr": ("C", "epsilon", "p"),
            "nu_svr": ("C", "nu"),
            "quantile_regression": ("C", "quantile"),
            "soft_margin_primal": ("C", "p"),
        }.get(self.builder, ("nu",))
        settings = {name: getattr(self, name) for name in names} | self.penalty
        if self.builder not in UNLABELLED:
            settings |= {"y": self.y, "fit_intercept": self.fit_intercept}
        form = getattr(sc, self.builder)(X, sample_weight=self.weights, kernel=self.kernel, **settings)
        return form.subject_to(self.constraints) if self.constraints else form


def family_case(seed: int) -> FamilyCase:
    rng, base = np.random.default_rng([seed, 2]), case(seed)
    member = str(rng.choice(MEMBERS if base.kernel == "linear" else MEMBERS[:-2]))
    builder = member if member in MEMBERS[:-2] else str(rng.choice(["soft_margin_primal", "soft_margin_primal", "svr"]))
    traits = [member, *(trait for trait in base.traits if trait != "hard margin")]

    def has(trait: str, chance: float) -> bool:
        if found := rng.random() < chance:
            traits.append(trait)
        return found

    problem = FamilyCase(
        **vars(base)
        | {
            "C": 10 ** rng.uniform(-4, 5),
            "p": base.p if builder in ("svr", "soft_margin_primal") else 1.0,
            "fit_intercept": base.fit_intercept or builder in UNLABELLED,
        },
        builder=builder,
        nu=_nu(rng, base, builder, has),
        quantile=float(rng.choice([0.5, 0.9, rng.uniform(0.001, 0.999)])),
    )
    unit = 1.0
    if builder in REGRESSIONS:
        unit = 2.0 ** rng.integers(-30, 31) if has("targets in other units", 0.4) else 1.0
        problem = _with_targets(rng, problem, unit, has)
    if member in MEMBERS[-2:]:
        l1 = unit * 10 ** rng.uniform(-3, 3) * (problem.C if rng.random() < 0.7 else 1.0)
        problem = replace(problem, penalty={"l1": l1, "l2": 0.0 if member == "L1" else 10 ** rng.uniform(-4, 3)})
    return replace(problem, traits=tuple(traits))


def _nu(rng: np.random.Generator, base: Case, builder: str, has) -> float:
    most = 1.0
    if builder == "nu_svc" and base.fit_intercept:
        most = 2 * min(base.weights[base.y == sign].sum() for sign in (-1, 1)) / base.weights.sum()
    if has("the largest ν", 0.1):
        return min(most, 1.0)
    return most * (
        10 ** rng.uniform(-6, -1) if has("a tiny ν", 0.15) else float(rng.choice([0.5, rng.uniform(0.05, 1)]))
    )


def _with_targets(rng: np.random.Generator, problem: FamilyCase, unit: float, has) -> FamilyCase:
    X, m = problem.X, len(problem.y)
    X = X / np.float64(np.abs(X).max() or 1.0)  # a kernel matrix in float32 would overflow in squares
    signal = X @ (rng.normal(size=X.shape[1]) / np.where(X.std(axis=0) > 0, X.std(axis=0), np.inf))
    signal = (signal - np.median(signal)) / (signal.std() or 1.0)
    y = signal + rng.normal(size=m) * (0.0 if has("no noise", 0.1) else 10 ** rng.uniform(-4, 0.5))
    if has("whole targets", 0.2):
        y = np.round(2 * y)
    if has("one target", 0.03):
        y = np.full(m, y[0])
    if has("a wild target", 0.1):
        y[rng.integers(m)] *= 10 ** rng.uniform(2, 9)
    if has("targets far from 0", 0.2):
        y += 10 ** rng.uniform(1, 7)
    own = problem.constraints
    return replace(
        problem,
        y=unit * y,
        C=problem.C * (unit ** (2 - problem.p) if rng.random() < 0.7 else 1.0),
        epsilon=unit * float(rng.choice([0, 0.1, 0.5, 10 ** rng.uniform(-6, 1)])),
        constraints=own and replace(own, h=unit * own.h, anchor=None if own.anchor is None else unit * own.anchor),
    )
