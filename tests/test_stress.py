"""A slice of the stress run, and for each of its judges a false statement that it must catch."""

from collections import Counter
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.optimize import linprog

import svm_cvx as sc
from benchmarks.stress import analyses, refusals
from benchmarks.stress.cases import Case, case
from benchmarks.stress.constraints import Constraints
from benchmarks.stress.exact import Exact, Fault, decimals
from benchmarks.stress.family_cases import family_case
from benchmarks.stress.judge import judge_certificate, judge_ridge, judge_spoiled
from benchmarks.stress.run import stress
from benchmarks.stress.simplex import fractions, is_feasible
from benchmarks.stress.trial import findings, trial
from tests.helpers import FIXTURES

FOUR = [-2, -1, 1, 2]
# On these traits `auto` may end without a certificate, and without showing that float64 is to blame.
HARDEST = {"own constraints", "outlier"}


def exact(x=FOUR, y=(-1, -1, 1, 1), C=1.0, **settings):
    X = np.reshape(x, (len(y), -1)) * 1.0
    return Exact(Case(X, np.array(y, float), np.ones(len(y)), C, **settings))


def own(A, h, equalities=0, anchor=(0.0,)):
    return Constraints(np.array(A, float), np.array(h, float), equalities, anchor and np.array(anchor))


def claim(problem, **changes):
    """What the true solution says, with changes."""
    solution = problem.case.formulation().solve()
    names = ("w", "b", "alpha", "multipliers", "margin", "b_interval", "report")
    return SimpleNamespace(**{name: getattr(solution, name) for name in names} | changes)


TRAPS = {
    1009506: "equal terms of an RBF exponent are rounded alike",
    1001633: "an outlier is no origin for a proof of infeasibility",
    1002092: "a square that overflows",
    1003686: "a refit whose α are all noise",
    1006169: "an α that is noise pins no offset",
    1004710: "an outlier's round-off hides no interval of offsets",
    1005453: "the repair of a row that has cancelled",
    1005794: "an α that balancing removes",
    1008437: "multipliers that are not unique",
    1010395: "rows that differ in their last digits are no witness",
    1010543: "a ridge below the round-off of the Gram matrix",
    2003724: "a repair by the median entry",
    2004823: "an outlier's score, which an error in w decides",
    3007777: "a sign constraint on a column far from the origin",
    5000611: "an intercept that must move far before any row becomes free",
    5001586: "adding the base rounds a ball's centre",
    5001033: "rows on a tube's edge, at a large C",
    5000787: "a tube that has closed, where α⁺ and α⁻ cancel",
    5000006: "a kernel's α that only proves w = 0",
    6003199: "νS a last bit above a whole number, beside an outlier",
    6004778: "an outlier whose α⁺ and α⁻ all but cancel",
    7003322: "a sum's last bit, where the one free row is an outlier",
    7004976: "two active bounds on a weight, a last bit apart",
    8000892: "an optimum of 0, where P is rounding error above it",
    8004646: "two rows of a kernel matrix, of which one is an outlier",
    8008541: "an equality that is broken at a cost to P",
}


@pytest.mark.parametrize("seed", TRAPS, ids=TRAPS.values())
def test_hard_cases(seed):
    found = trial(seed, family_case if seed >= 5_000_000 else case)
    assert [finding.complaint for finding in found if finding.complaint] == []
    assert found[0].outcome in ("certified", "beyond float64")


@pytest.mark.parametrize(
    ("seed", "side"),
    [
        (8002294, "primal"),  # constraints rule out w = 0, but P is tiny beside the huge rows
        (8004429, "primal"),  # likewise
        (10001637, "dual"),  # an offset of −4e34 makes P sum to 0 in floats, where it is −5e15
    ],
)
def test_a_nonzero_optimum_does_not_count_as_0(seed, side):
    found = findings(family_case(seed), {"auto": side})
    assert [finding.complaint for finding in found if finding.complaint] == []


def test_what_counts_as_0_grows_with_the_rows_in_the_verifier_as_in_the_checker():
    """The point is stored, since a solver reaches it only by chance. Its P is 1.1e-27 of ½(Σαᵢ‖xᵢ‖)²."""
    solution = family_case(10009562).formulation().solution_from(**np.load(FIXTURES / "optimum_near_0.npz"))
    assert (solution.status, sc.verify(solution).ok) == ("optimal", True)


@pytest.mark.parametrize("seed", [200058, 200720, 202558, 202661])
def test_an_optimum_that_counts_as_0_is_confirmed(seed):
    [finding, *_] = findings(family_case(seed), {"auto": "primal"})
    assert (finding.outcome, finding.complaint) == ("certified", "")


@pytest.mark.parametrize("first", range(0, 125, 25))
def test_a_slice_of_the_familys_run(first):
    found = {seed: trial(seed, family_case) for seed in range(first, first + 25)}
    assert [(seed, finding) for seed in found for finding in found[seed] if finding.complaint] == []
    assert Counter(each[0].outcome for each in found.values())["certified"] >= 18


@pytest.mark.parametrize("first", range(0, 125, 25))
def test_a_slice_of_the_run(first):
    found = {seed: trial(seed) for seed in range(first, first + 25)}
    assert [(seed, finding) for seed in found for finding in found[seed] if finding.complaint] == []
    autos = {seed: found[seed][0].outcome for seed in found}
    assert [seed for seed in autos if autos[seed] == "not certified" and not HARDEST & set(case(seed).traits)] == []
    assert Counter(autos.values()).most_common(1)[0][0] == "certified"


def test_the_run_prints_its_tables(capsys):
    stress(3, 2)
    lines = capsys.readouterr().out.splitlines()
    counts = next(line for line in lines if line.startswith("| auto |")).strip("| ").split(" | ")[1:]
    assert sum(map(int, counts)) == 2
    assert lines[-1].startswith("Seeds 3 to 4")


def test_generated_constraints_are_what_they_claim():
    cases = [each for each in map(case, range(200)) if each.constraints and each.X.shape[1] <= 8]
    assert {each.constraints.anchor is None for each in cases} == {True, False}
    for each in cases:
        constraints = each.constraints
        if constraints.anchor is None:
            A = fractions(constraints.A)
            assert not is_feasible(np.c_[A, -A], fractions(constraints.h))
        else:
            assert not any(Exact(each).violations(decimals(constraints.anchor))[~constraints.is_equality])


@pytest.mark.parametrize(
    ("problem", "changes"),
    [
        (exact(), {"alpha": np.array([0, 0.49, 0.49, 0])}),
        (exact(p=1.5), {"b": 1e-3}),
        (exact(kernel=sc.RBF(1)), {"b": 0.5}),
        (exact(kernel=sc.Polynomial(3, 1, 0)), {"b": 1e-6}),
        (exact(fit_intercept=False), {"b": 1e-30}),
        (exact(C=np.inf), {"w": np.array([1 - 1e-7])}),
        (exact(constraints=own([[1]], [0.75])), {"multipliers": (np.zeros(1),)}),
        (exact(constraints=own([[1e-9]], [0.75e-9])), {"w": np.array([0.7500001])}),
        (exact(constraints=own([[1], [1]], [2, 0.75], 1)), {"w": np.array([0.7499999])}),
    ],
)
def test_a_false_certificate_is_caught(problem, changes):
    solution = problem.case.formulation().solve()
    judge_certificate(problem, solution)
    numbers = {name: getattr(solution, name) for name in ("w", "b", "alpha", "multipliers")}
    with pytest.raises(Fault, match="the verifier finds a gap"):
        judge_certificate(problem, solution.formulation.solution_from(**numbers | changes))


def test_an_interval_that_misses_the_optimum_is_caught():
    solution = exact().case.formulation().solve()
    judge_spoiled(solution, true := sc.verify(solution))
    for false in (replace(true, lower=1e9), replace(true, upper=-1e9)):
        with pytest.raises(Fault, match="is above"):
            judge_spoiled(solution, false)


@pytest.mark.parametrize(
    ("added", "noted", "complaint"),
    [
        (2e-7, 2e-7, None),
        (2e-7, 0, "not the one"),
        (2e-7, 3e-7, "not the one"),
        (1e-3, 1e-3, "no round-off"),
        (0, 0, "no bound"),
    ],
)
def test_an_addition_to_the_diagonal_must_be_noted_small_and_enough(added, noted, complaint):
    K = np.array([[1, -1 - 1e-7], [-1 - 1e-7, 1]])
    problem = exact(K, (-1, 1), kernel="precomputed")
    with pytest.raises(Fault, match=complaint) if complaint else nullcontext():
        judge_ridge(problem, noted, np.full(2, added))


@pytest.mark.parametrize(
    ("x", "settings", "true", "false"),
    [
        ([0, 1, -1, 1e15], {}, [1, 0.5, 0.5, 0], [1, 1, 0, 1e-300]),  # the far row excuses nothing
        (1e8 + np.array([0, 1e-6, 0, 1]), {}, [1, 0, 1, 0], [1, 1, 0, 0]),  # nor does the origin's distance
        ([[0, 0], [1, 0], [-1, 0], [-1, 1e-20]], {}, [1, 0.5, 0.5, 0], [1, 0.5, 0, 0.5]),  # nor another column
        ([1, 1, 2, 3], {"fit_intercept": False}, [0.5, 0.5, 0, 0], [0.5, 0, 0.5, 0]),
        ([0, 1, -1, 2], {}, [1, 0.5, 0.5, 0], [0, 0.5, 0.5, 0]),
        ([0, 0, 1e-9, -1e-9], {"kernel": sc.RBF(1)}, [1, 1, 0, 0], [1, 0, 0.5, 0.5]),
        ([1, -1, 0, 2], {"kernel": sc.Polynomial(2, 1, 0)}, [1, 1, 0, 0], [1, 0, 0.5, 0.5]),
        ([1, 1, -1, 2], {"kernel": sc.Polynomial(2, 1, 1)}, [1, 1, 0, 0], [1, 0, 1, 0]),
        ([1, 0, 2, 1 + 1e-9], {"kernel": np.inner}, [1, 0.5, 0.5, 0], [1, 0, 0, 1]),
    ],
)
def test_a_false_witness_is_caught(x, settings, true, false):
    problem = exact(x, (-1, 1, 1, 1), np.inf, **settings)
    refusals.judge_witness(problem, np.array(true))
    with pytest.raises(Fault, match="no witness"):
        refusals.judge_witness(problem, np.array(false))


@pytest.mark.parametrize(
    ("true", "false"),
    [
        (exact(constraints=own([[1], [-1]], [1, -2], anchor=None)), exact(constraints=own([[1], [-1]], [0, 0]))),
        (exact(C=np.inf, constraints=own([[1]], [0.999])), exact(C=np.inf, constraints=own([[1]], [1.001]))),
        (  # the first is feasible, but only within round-off
            exact(C=np.inf, constraints=own([[1]], [1 + 1e-15])),
            exact(1e-12 * np.array(FOUR), C=np.inf, constraints=own([[-1]], [0])),
        ),
        (
            exact(C=np.inf, constraints=own([[1], [1]], [9, -2], 1)),
            exact(C=np.inf, constraints=own([[1], [1]], [9, 2], 1)),
        ),
    ],
)
def test_a_false_claim_of_infeasibility_is_caught(true, false):
    refusals.judge_infeasible(true)
    with pytest.raises(Fault, match="called infeasible"):
        refusals.judge_infeasible(false)


def test_the_exact_lp_agrees_with_highs():
    rng = np.random.default_rng(0)
    systems = [(rng.integers(-3, 4, (6, 4)) / 4, rng.integers(-3, 3, 6) / 2) for _ in range(60)]
    verdicts = [is_feasible(fractions(G), fractions(g)) for G, g in systems]
    assert verdicts == [linprog(np.zeros(4), G, g).success for G, g in systems]
    assert 10 < sum(verdicts) < 50


@pytest.mark.parametrize(
    "error",
    [
        sc.InputError("no kernel"),
        sc.UnsupportedError("not this"),
        sc.InfeasibleError("no w"),
        sc.NotSeparableError("no margin", np.array([0, 1, 1, 0]), 0.0),
        ZeroDivisionError(),
    ],
)
def test_a_groundless_refusal_is_a_fault(error, monkeypatch):
    def refuse(*arguments, **options):
        raise error

    monkeypatch.setattr(sc.Formulation, "solve", refuse)
    assert [finding.outcome for finding in findings(exact().case, {"smo": "dual"})] == ["FAULT"]


def test_accepting_what_is_no_kernel_is_a_fault():
    problem = replace(exact(np.eye(4), kernel="precomputed").case, traits=("no kernel",))
    assert "was accepted" in findings(problem, {"auto": "dual"})[0].complaint


@pytest.mark.parametrize("factor", [1 - 1e-7, 1 + 1e-7])
def test_a_false_objective_is_caught(factor):
    verification = sc.verify(exact().case.formulation().solve())
    analyses.judge_objective(claim(exact(), objective=0.5), verification)
    with pytest.raises(Fault, match="given as"):
        analyses.judge_objective(claim(exact(), objective=0.5 * factor), verification)


@pytest.mark.parametrize(
    ("judge", "problem", "changes"),
    [
        (analyses.judge_margin, exact(), {"margin": 0.99}),
        (analyses.judge_margin, exact(kernel=sc.RBF(1)), {"margin": np.inf}),
        (analyses.judge_offsets, exact(), {"b_interval": (0.0, 0.01)}),
        (analyses.judge_offsets, exact(C=np.inf), {"b_interval": (-0.01, 0.0)}),
        (analyses.judge_offsets, exact(C=0.01), {"b_interval": (0.0, 0.0)}),
        (analyses.judge_offsets, exact(fit_intercept=False), {"b_interval": (0.0, 1.0)}),
    ],
)
def test_a_false_margin_or_interval_is_caught(judge, problem, changes):
    solution = problem.case.formulation().solve()
    plane = problem.hyperplane(solution, sc.verify(solution))
    judge(problem, claim(problem), plane)
    with pytest.raises(Fault):
        judge(problem, claim(problem, **changes), plane)


@pytest.mark.parametrize(("ok", "subject"), [(False, "cross_check agrees"), (True, "cross_check disagrees")])
def test_a_cross_check_that_always_says_the_same_is_caught(ok, subject, monkeypatch):
    monkeypatch.setattr(sc, "cross_check", lambda *solutions: SimpleNamespace(ok=ok, reasons=["they differ"]))
    found = findings(exact().case, {"auto": "primal", "clarabel": "dual"})
    assert [finding.subject for finding in found if finding.complaint] == [subject]


@pytest.mark.parametrize(
    ("problem", "errors"),
    [
        (exact(C=0.01), [True] * 4),  # the larger class takes b
        (exact(C=0.01, p=1.5), [True] * 4),
        (exact([-2, -1, 1, 4], C=np.inf), [False, False, True, False]),
        (exact(C=1e-12, fit_intercept=False), [False] * 4),  # however small the scores
        (exact(C=10, kernel=sc.RBF(0.1)), [False] * 4),
        (exact([-2, 1, 2], (-1, 1, 1)), [True, False, False]),  # the last of its class
    ],
)
def test_every_wrong_row_of_leave_one_out_is_caught(problem, errors):
    assert all(analyses.judge_leave_one_out(problem, np.array(errors)))
    for flip in np.eye(len(errors), dtype=bool):
        with pytest.raises(Fault, match=rf"rows \[{flip.argmax()}\]"):
            analyses.judge_leave_one_out(problem, flip ^ errors)


def test_a_score_within_the_refits_gap_is_too_close_to_call():
    problem = exact([-1, 0, 1], (-1, 1, 1), np.inf)  # without it, the middle row lies on the boundary
    assert analyses.judge_leave_one_out(problem, np.array([True, False, False])) == [True, False, True]
