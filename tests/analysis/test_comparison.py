"""`compare` gives each back end the work that `tol` needs, and says what ran."""

import itertools

import pytest
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import scale

import svm_cvx as sc
from svm_cvx.backends.newton.backend import Newton
from tests import scripts
from tests.helpers import GENERAL, blobs

X, y = blobs(200, 5)
FORM = sc.soft_margin_primal(X, y)
KERNEL = sc.soft_margin_dual(X[:60], y[:60], kernel=sc.RBF(0.3), C=10)
CASES = [(FORM, name) for name in ("newton", "smo", "bcd", *GENERAL)] + [
    (KERNEL, "smo"),
    (FORM.dual(), "highs"),
    (sc.soft_margin_primal(X, y, p=1.5), "newton"),
    (sc.soft_margin_primal(*blobs(100, 60), p=2, l1=1), "bcd"),
]
every_case = pytest.mark.parametrize(("form", "backend"), CASES, ids=lambda each: getattr(each, "name", each))


def only(*arguments, **options):
    (row,) = sc.compare(*arguments, **options).rows
    return row


@every_case
def test_a_looser_tol_takes_less_work(form, backend):
    loose, tight = (form.solve(backend, raw=True, tol=tol) for tol in (1e-1, 1e-8))
    assert loose.iterations < tight.iterations and loose.report.gap > 1e-8
    loose, tight = (only(form, backend, tol=tol) for tol in (1e-1, 1e-8))
    assert loose.iterations < tight.iterations and tight.trace[0][1] > 1e-8


@every_case
def test_a_row_is_the_loosest_run_that_is_certified(form, backend):
    row = only(form, backend, tol=1e-6)
    runs = [
        form.solve(backend, raw=True, tol=1e-6, strict=False, solver_options={"accuracy": 10.0**-digits})
        for digits in range(1, len(row.trace) + 1)
    ]
    assert [run.status for run in runs] == ["not_certified"] * (len(runs) - 1) + ["optimal"]
    assert [gap for _, gap in row.trace] == pytest.approx([run.report.gap for run in runs])
    again = form.solve(backend, raw=True, tol=1e-6, solver_options=row.options)
    assert row.iterations == runs[-1].iterations == again.iterations
    assert row.trace[-1] == (row.seconds, row.gap)
    assert 0 < row.compile_seconds + row.solve_seconds < row.seconds
    assert (row.compile_seconds > 0) == (row.posed != "either side")


@pytest.mark.skipif("ecos" not in GENERAL, reason="ECOS is not installed")
def test_ecos_is_not_driven_past_its_own_defaults():
    rows, labels = load_breast_cancer(return_X_y=True)
    form = sc.soft_margin_primal(scale(rows), labels)
    form.problem.solve(solver="ECOS")
    assert form.solution_from().status == "optimal"
    row = only(form, "ecos")
    assert (row.status, row.solver_status) == ("optimal", "optimal")
    assert row.iterations <= form.solve("ecos", raw=True).iterations == form.problem.solver_stats.num_iters


def test_a_solver_is_asked_again_only_while_that_can_help():
    backends = {"cut short": ("clarabel", {"max_iter": 2}), "set": ("scs", {"eps_abs": 0.1, "eps_rel": 0.1})}
    short, fixed = sc.compare(FORM, backends).rows
    assert (short.backend, short.status, short.solver_status) == ("cut short", "not_certified", "user_limit")
    assert (fixed.status, fixed.solver_status) == ("not_certified", "optimal")
    assert (short.iterations, short.options["max_iter"], len(short.trace), len(fixed.trace)) == (2, 2, 1, 1)


def test_auto_keeps_its_method_at_a_loose_accuracy():
    solution = FORM.solve(raw=True, strict=False, solver_options={"accuracy": 0.1})
    assert (solution.backend, [step.name for step in solution.steps]) == ("newton", ["newton", "check"])
    own = sc.from_cvxpy(scripts.ball_with_ridge()).solve(raw=True, strict=False, solver_options={"accuracy": 0.1})
    assert (own.status, [step.name for step in own.steps]) == ("not_certified", ["clarabel", "check"])


@pytest.mark.parametrize("backend", ["smo", "highs", *GENERAL])
@pytest.mark.parametrize("side", ["primal", "dual"])
def test_loose_runs_do_not_hide_that_there_is_no_margin(backend, side):
    rows, labels = [[0, 0], [1, 1], [0, 1], [1, 0], [2, 2]], [0, 0, 1, 1, 1]
    form = getattr(sc.hard_margin_primal(rows, labels, kernel=sc.Polynomial(1)), side)()
    assert only(form, backend).status == "not_separable"


def test_a_method_that_ignores_the_side_runs_once(monkeypatch):
    runs, candidates = [], Newton.candidates
    monkeypatch.setattr(Newton, "candidates", lambda self, task: runs.append(task.form) or candidates(self, task))
    forms = {"primal": FORM, "other": sc.soft_margin_dual(X[:100], y[:100]), "dual": sc.soft_margin_dual(X, y)}
    table = sc.compare(forms, ["newton", "clarabel"], solver_options={"accuracy": 1e-9})
    primal, by_clarabel, other, _, dual, of_dual = table.rows
    assert [len(form.sample) for form in runs if len(form.sample) > 2] == [200, 100]
    assert (primal.seconds, primal.message, primal.posed) == (dual.seconds, dual.message, "either side")
    assert "ignores the side" in dual.message and dual.message in str(table) and not other.message
    assert (by_clarabel.posed, of_dual.posed) == ("primal", "lifted dual")


def test_rows_say_which_dual_ran():
    forms = [KERNEL, KERNEL.dual(lifted=False)]
    assert [row.posed for row in sc.compare(forms, "clarabel").rows] == ["lifted dual", "quad_form dual"]
    assert [row.posed for row in sc.compare(forms, "clarabel", raw=False).rows] == ["lifted dual"] * 2


@pytest.mark.parametrize(("durations", "median"), [([9, 1, 2], 2), ([1, 8, 2, 4], 3)])
def test_times_are_medians(durations, median, monkeypatch):
    clock, left, optimum = [0.0], iter(durations), FORM.solve()
    monkeypatch.setattr("time.perf_counter", lambda: clock[0])

    def slow(form):
        clock[0] += next(left)
        return sc.Point(optimum.w, optimum.b, optimum.alpha)

    row = only(FORM, slow, repeats=len(durations))
    assert (row.seconds, row.solve_seconds, row.compile_seconds, next(left, None)) == (median, median, 0, None)


def test_a_repeat_that_fails_is_not_averaged_away():
    optimum, calls = FORM.solve(), itertools.count()
    row = only(FORM, lambda form: sc.Point(optimum.w, optimum.b + (next(calls) == 1), optimum.alpha), repeats=3)
    assert row.status == "not_certified"


def test_equal_names_are_numbered():
    table = sc.compare([FORM, sc.soft_margin_primal(X[:50], y[:50])], "newton").to_pandas()
    assert table.formulation.tolist() == [FORM.name, FORM.name + " #2"]
    assert {"iterations", "compile_seconds", "solve_seconds", "solver_status", "options", "posed"} <= set(table)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"repeats": 0}, "repeats"),
        ({"backends": {"mine": "nothing"}}, "Unknown back end"),
        ({"backends": {"mine": ("osqp", 3)}}, "dictionary"),
        ({"raw": False, "solver_options": {"accuracy": 0.1}}, "raw=True"),
    ],
)
def test_mistakes_are_raised_and_not_tabulated(options, message):
    with pytest.raises(sc.InputError, match=message):
        sc.compare(FORM, **options)


def test_raw_newton_stops_early_with_exact_zeros():
    form = sc.soft_margin_primal(X, y, l1=4).subject_to(lambda v: [v["w"] >= 0])
    early, exact = form.solve("newton", raw=True, tol=1e-6), form.solve("newton")
    assert early.report.gap > 100 * exact.report.gap and (early.w >= 0).all()
    assert (early.support.tolist(), early.w.nonzero()[0].tolist()) == (
        exact.support.tolist(),
        exact.w.nonzero()[0].tolist(),
    )
