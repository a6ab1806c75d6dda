"""Every member of the family, against its problem written anew in CVXPY, and through every part of the package."""

import io
import sys
from functools import cache

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import sparse
from sklearn import svm

import svm_cvx as sc
from svm_cvx import plots
from svm_cvx.backends.newton import working_set
from tests.helpers import GENERAL, blobs, close

X, LABELS = blobs(60, 3)
X += [2, 1, 0]
RNG = np.random.default_rng(1)
TARGETS = X @ [2, 0, -1] + RNG.normal(size=60)
WEIGHTS = np.r_[0, RNG.uniform(0.5, 2, 59)]
RBF = sc.RBF(0.3)

# The builder, its y, and its parameters.
MEMBERS = {
    "svr": (sc.svr, TARGETS, {"C": 2, "epsilon": 0.4}),
    "squared svr": (sc.svr, TARGETS, {"p": 2}),
    "svr without a tube": (sc.svr, TARGETS, {"epsilon": 0}),
    "nu_svr": (sc.nu_svr, TARGETS, {"C": 2, "nu": 0.4}),
    "quantile": (sc.quantile_regression, TARGETS, {"C": 2, "quantile": 0.8}),
    "nu_svc": (sc.nu_svc, LABELS, {"nu": 0.6}),
    "one_class": (sc.one_class, None, {"nu": 0.3}),
    "svdd": (sc.svdd, None, {"nu": 0.3}),
}
PENALISED = {
    "l1": (sc.soft_margin_primal, LABELS, {"l1": 4, "l2": 0}),
    "squared l1": (sc.soft_margin_primal, LABELS, {"l1": 9, "l2": 0, "p": 2}),
    "elastic net": (sc.soft_margin_primal, LABELS, {"l1": 4, "l2": 0.5}),
    "elastic svr": (sc.svr, TARGETS, {"l1": 20, "l2": 3, "p": 2}),
    "ridge": (sc.svr, TARGETS, {"l2": 30}),
}
ALL = MEMBERS | PENALISED
PROBLEMS = [(name, "linear") for name in ALL] + [(name, RBF) for name in MEMBERS]

every_member = pytest.mark.parametrize("name", ALL)
every_problem = pytest.mark.parametrize(("name", "kernel"), PROBLEMS, ids=str)


def build(name, kernel="linear", rows=X, **changes):
    builder, y, parameters = ALL[name]
    settings = {"sample_weight": WEIGHTS, "kernel": kernel, **parameters} | ({} if y is None else {"y": y})
    return builder(rows, **settings | changes)


@cache
def optimum(name, kernel="linear", fit_intercept=True, most=None):
    """From the definition, with no slack variables. `most` bounds the sum of w."""
    builder, y, given = ALL[name]
    C, p, nu, s, S = given.get("C", 1), given.get("p", 1), given.get("nu"), WEIGHTS, WEIGHTS.sum()
    rows = X if kernel == "linear" else np.linalg.cholesky(kernel(X, X))
    w, b, free = cp.Variable(rows.shape[1]), cp.Variable() if fit_intercept else 0, cp.Variable()
    f, penalty = rows @ w + b, given.get("l1", 0) * cp.norm1(w) + given.get("l2", 1) * cp.sum_squares(w) / 2
    objective = {
        sc.soft_margin_primal: lambda: penalty + C * s @ cp.pos(1 - cp.multiply(y, f)) ** p,
        sc.svr: lambda: penalty + C * s @ cp.pos(cp.abs(y - f) - given.get("epsilon", 0.1)) ** p,
        sc.nu_svr: lambda: penalty + C * nu * S * free + C * s @ cp.pos(cp.abs(y - f) - free),
        sc.quantile_regression: lambda: penalty + C * s @ cp.maximum(0.8 * (y - f), 0.2 * (f - y)),
        sc.nu_svc: lambda: penalty - nu * S * free + s @ cp.pos(free - cp.multiply(y, f)),
        sc.one_class: lambda: penalty + nu * S * b + s @ cp.pos(-f),
        sc.svdd: lambda: free + s @ cp.pos(cp.hstack([cp.sum_squares(x - w) for x in rows]) - free) / (nu * S),
    }[builder]()
    return cp.Problem(cp.Minimize(objective), [] if most is None else [cp.sum(w) <= most]).solve(cp.CLARABEL)


def natives(name, kernel):
    parameters = ALL[name][2]
    has_bcd = "l1" not in parameters or parameters.get("p") == 2
    return ["smo"] if kernel != "linear" else ["newton"] + ["bcd"] * has_bcd + ["smo"] * (name in MEMBERS)


@every_problem
@pytest.mark.parametrize("side", ["primal", "dual"])
def test_the_textbook_problem_is_right_by_itself(name, kernel, side):
    form = getattr(build(name, kernel), side)()
    assert form.problem.solve(cp.CLARABEL) == close(optimum(name, kernel), 1e-6)
    assert form.solution_from(tol=1e-5).status == "optimal"


@every_problem
def test_our_methods_reach_it_without_any_polish(name, kernel):
    for backend in natives(name, kernel):
        solution = build(name, kernel).solve(backend, raw=True, tol=1e-7)
        assert [solution.objective, solution.report.dual_objective] == close([optimum(name, kernel)] * 2, 1e-6)


@pytest.mark.parametrize(("name", "kernel"), [pair for pair in PROBLEMS if ALL[pair[0]][1] is not None], ids=str)
def test_without_an_offset(name, kernel):
    form = build(name, kernel, fit_intercept=False)
    for solution in [form.solve(), *(form.solve(backend, raw=True, tol=1e-7) for backend in natives(name, kernel))]:
        assert (solution.objective, solution.b) == (close(optimum(name, kernel, False), 1e-6), 0)


@every_problem
@pytest.mark.parametrize("backend", GENERAL)
@pytest.mark.parametrize("side", ["primal", "dual"])
def test_general_solvers_come_close_before_the_polish(name, kernel, backend, side):
    solution = getattr(build(name, kernel), side)().solve(backend)
    assert solution.objective == close(optimum(name, kernel), 1e-6)
    assert solution.backend_gap < (1e-5 if backend in ("clarabel", "ecos") else 0.1)


@every_problem
def test_independent_answers_agree_and_a_wrong_one_does_not(name, kernel):
    form = build(name, kernel)
    ours, theirs = form.solve(), form.dual().solve("clarabel", raw=True, tol=1e-7)
    result = sc.cross_check(ours, theirs)
    assert result.ok and result.independent, result
    assert (result.rows_compared > 0) == (form.l2 > 0)
    assert theirs.support.tolist() == ours.support.tolist()
    assert not sc.cross_check(ours, form.solution_from(ours.w, ours.b + 0.5, ours.alpha))


@every_problem
def test_a_solutions_own_numbers_pass_and_what_is_left_out_is_derived(name, kernel):
    form = build(name, kernel)
    s = form.solve()
    assert len(s.alpha) == len(s.beta) == len(s.xi) == 60
    assert sc.check_kkt(form, w=s.w, b=s.b, alpha=s.alpha, xi=s.xi, beta=s.beta)
    assert sc.check_kkt(form, w=s.w) if kernel == "linear" else sc.check_kkt(form, alpha=s.alpha)
    assert form.l2 == 0 or sc.check_kkt(form, alpha=s.alpha, b=s.b, tol=1e-7)
    assert not sc.check_kkt(form, w=s.w, b=s.b, alpha=s.alpha, xi=s.xi / 2)
    assert "status" in str(s)


@every_problem
def test_a_failed_report_names_rows_and_gives_their_numbers(name, kernel):
    form = build(name, kernel)
    solution = form.solve()
    alpha = solution.alpha.copy()
    alpha[0] = 1  # its weight is 0
    failed = sc.check_kkt(form, w=solution.w, b=solution.b + 3, alpha=alpha).conditions
    assert failed["dual_feasibility"].worst_rows == (0,)
    assert all(
        condition.evidence and max(condition.worst_rows, default=0) < 60
        for condition in failed.values()
        if not condition
    )
    assert not failed["balance"]


@pytest.mark.parametrize(
    ("name", "condition", "words"),
    [
        ("svr", "primal_feasibility", "|yᵢ − f(xᵢ)| ≤ ε + ξᵢ"),
        ("nu_svr", "mass", "CνS"),
        ("quantile", "dual_feasibility", "τC"),
        ("nu_svc", "mass", "Σαᵢ = νS"),
        ("one_class", "balance", "Σαᵢ = νS"),
        ("svdd", "primal_feasibility", "R²"),
        ("l1", "stationarity", "l1·∂‖w‖₁"),
    ],
)
def test_a_report_has_its_problems_own_conditions(name, condition, words, monkeypatch):
    solution = build(name).solve()
    assert words in solution.report.conditions[condition].requires
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert "\\" not in f"{solution} {solution.report}"


@pytest.mark.parametrize("name", ["nu_svr", "nu_svc", "one_class", "svdd"])
def test_an_alpha_that_misses_its_sum_proves_nothing(name):
    form = build(name)
    solution = form.solve()
    for factor in (0, 0.9, 1.1):
        report = sc.check_kkt(form, w=solution.w, b=solution.b, alpha=factor * solution.alpha)
        assert not report.conditions["mass" if name.startswith("nu") else "balance"]
        assert report.dual_objective <= solution.objective + 1e-12


def test_without_l2_an_alpha_beyond_l1_proves_nothing():
    solution = build("l1").solve()
    report = sc.check_kkt(build("l1", l1=3), w=solution.w, b=solution.b, alpha=solution.alpha)
    assert report.conditions["stationarity"].residual == close(1 / 3)
    assert report.dual_objective <= build("l1", l1=3).solve().objective


@every_member
def test_sparse_rows_and_repeated_rows_give_the_same_answer(name):
    y, copies = ALL[name][1], np.arange(60) % 3
    weighted = build(name, rows=sparse.csr_array(X), sample_weight=copies).solve()
    repeats = {} if y is None else {"y": y.repeat(copies)}
    repeated = build(name, rows=X.repeat(copies, axis=0), sample_weight=None, **repeats).solve()
    assert weighted.objective == close(repeated.objective, 1e-10)
    assert weighted.decision_function(sparse.csr_array(X)) == close(repeated.decision_function(X))


@every_member
@pytest.mark.parametrize("backend", ["newton", "clarabel"])
def test_own_constraints(name, backend):
    most = round(build(name).solve().w.sum() - 0.5, 2)
    form = build(name).subject_to(lambda v: cp.sum(v["w"]) <= most)
    solution = form.solve(backend, raw=True, tol=1e-7)
    assert solution.objective == close(optimum(name, most=most), 1e-6)
    assert solution.multipliers[0] == close(
        (optimum(name, most=most - 0.001) - optimum(name, most=most + 0.001)) / 0.002, 0.02
    )
    assert sc.check_kkt(form, w=solution.w, alpha=solution.alpha, multipliers=solution.multipliers, tol=1e-6)


@every_problem
def test_a_warm_start_saves_work(name, kernel):
    form = build(name, kernel)
    backend, solution = natives(name, kernel)[0], form.solve()
    cold = form.solve(backend, raw=True).iterations
    for start in (solution, sc.Point(solution.w, solution.b, solution.alpha)):
        assert 2 * form.solve(backend, raw=True, warm_start=start).iterations < cold


@every_problem
def test_a_path_varies_C_or_else_nu(name, kernel):
    form, values = build(name, kernel), [0.8, 0.6, 0.7]
    varied = "nu" if form.C is None else "C"
    cold = [build(name, kernel, **{varied: value}).solve().objective for value in values]
    for options in ({}, {"backend": "clarabel", "raw": True, "tol": 1e-6}):
        assert [solution.objective for solution in sc.solve_path(form, values, **options)] == close(cold, 1e-6)


@every_member
def test_your_own_back_end_gets_a_problem_of_the_kind_that_was_posed(name):
    def in_cvxpy(form):
        form.problem.solve(cp.CLARABEL)
        found = form.solution_from()
        return sc.Point(found.w, found.b, found.alpha)

    assert larger(name, "linear", 20).solve(in_cvxpy).backend_gap < 1e-4


@every_problem
def test_the_support_sets_hold_the_support(name, kernel):
    solution = build(name, kernel).solve()
    sets = sc.analyze_support(solution)
    assert sets.always.tolist() == solution.support.tolist()
    assert len(sets.always) + len(sets.never) == 60
    assert sc.check_kkt(solution.formulation, w=solution.w, b=solution.b, alpha=sets.vertex_alpha)


@pytest.mark.parametrize(
    ("builder", "peer", "y", "parameters"),
    [
        (sc.svr, svm.SVR, TARGETS, {"C": 2, "epsilon": 0.4}),
        (sc.nu_svr, svm.NuSVR, TARGETS, {"C": 2, "nu": 0.4}),
        (sc.nu_svc, svm.NuSVC, LABELS, {"nu": 0.4}),
        (sc.one_class, svm.OneClassSVM, None, {"nu": 0.31}),
    ],
)
def test_the_scalings_are_libsvms(builder, peer, y, parameters):
    data = (X,) if y is None else (X, y)
    ours, theirs = builder(*data, kernel=RBF, **parameters).solve(), peer(gamma=0.3, tol=1e-9, **parameters).fit(*data)
    scores = getattr(theirs, "decision_function", theirs.predict)(X + 0.3)
    assert ours.decision_function(X + 0.3) / getattr(ours, "rho", 1) == close(scores, 1e-5)
    assert ours.predict(X + 0.3) == close(theirs.predict(X + 0.3), 1e-5)


def test_numbers_in_libsvms_scale_are_recognised():
    solution = build("nu_svc").solve()
    scaled = {name: getattr(solution, name) / solution.rho for name in ("w", "b", "alpha")}
    assert "divided by ρ" in sc.check_kkt(solution.formulation, **scaled).notes[0]


@pytest.mark.parametrize("kernel", ["linear", sc.Polynomial(2, 1, 1), RBF], ids=str)
def test_a_balls_score_is_its_squared_radius_less_the_squared_distance(kernel):
    solution, K, new = build("svdd", kernel).solve(), (lambda A, B: A @ B.T) if kernel == "linear" else kernel, X + 0.5
    alpha = solution.alpha
    distances = K(new, new).diagonal() - 2 * K(new, X) @ alpha + alpha @ K(X, X) @ alpha
    assert solution.decision_function(new) == close(solution.radius**2 - distances, 1e-12)
    assert solution.predict(X).tolist() == np.where(solution.xi > 0, -1, 1).tolist()


def test_a_precomputed_ball_predicts_only_if_its_diagonal_is_constant():
    scores = build("svdd", "precomputed", RBF(X, X)).solve().decision_function(RBF(X + 1, X))
    assert scores == close(build("svdd", RBF).solve().decision_function(X + 1))
    with pytest.raises(sc.UnsupportedError, match=r"needs K\(x, x\)"):
        build("svdd", "precomputed", X @ X.T).solve().predict(X @ X.T)


@pytest.mark.parametrize("name", ["svr", "nu_svr", "quantile"])
@pytest.mark.parametrize(("kernel", "copies"), [("linear", 1), ("linear", 50), (RBF, 1)], ids=str)
@pytest.mark.parametrize(("unit", "zero"), [(1e-9, 0), (1e9, 0), (1, 1e6)])
def test_targets_in_any_unit_take_the_same_way(name, kernel, copies, unit, zero):
    rows = np.tile(X, (copies, 1)) + np.random.default_rng(0).normal(size=(60 * copies, 3)) / 9

    def solve(unit, zero):
        settings = {"C": unit, "y": unit * np.tile(TARGETS, copies) + zero} | (
            {"epsilon": unit} if name == "svr" else {}
        )
        return build(name, kernel, rows, sample_weight=None, **settings).solve()

    plain, scaled = solve(1, 0), solve(unit, zero)
    assert (scaled.predict(X) - zero) / unit == close(plain.predict(X), 1e-6)
    assert [step.name for step in scaled.steps] == [step.name for step in plain.steps]
    assert scaled.iterations < 2 * plain.iterations


def larger(name, kernel, copies):
    rows, y = np.tile(X, (copies, 1)) + np.random.default_rng(0).normal(size=(60 * copies, 3)) / 2, ALL[name][1]
    return build(name, kernel, rows, sample_weight=None, **({} if y is None else {"y": np.tile(y, copies)}))


@pytest.mark.parametrize("name", ["svr", "nu_svr", "quantile", "nu_svc", "one_class", "svdd", "l1"])
def test_locating_finds_nearly_all_rows_of_the_working_set(name, monkeypatch):
    sizes, solve = [], working_set.solve_whole_as_posed

    def recorded(form, *arguments, **options):
        sizes.append(len(form.sample))
        return solve(form, *arguments, **options)

    monkeypatch.setattr(working_set, "solve_whole_as_posed", recorded)
    larger(name, "linear", 500).solve()
    assert 0 < max(sizes) < 1000  # of 30,000 rows


@pytest.mark.parametrize("name", MEMBERS)
@pytest.mark.usefixtures("smo_in_blocks")
def test_the_kernel_polish_finishes_at_once_with_most_rows_held_fixed(name):
    solution = larger(name, RBF, 20).solve()
    assert [step.name for step in solution.steps] == ["smo", "polish", "check"]
    assert solution.report.gap < 1e-11


def test_conjugate_gradients_end_the_tail_of_l1_on_similar_features():
    rng = np.random.default_rng(0)
    rows = (rng.normal(size=(80, 1)) + 0.1 * rng.normal(size=(80, 700))) * (rng.random(700) < 0.1)
    solution = sc.svr(sparse.csr_array(rows), rng.normal(size=80), p=2, l1=0.2, l2=0).solve("bcd", raw=True)
    assert solution.iterations < 500


@pytest.mark.parametrize("p", [1, 1.5, 2])
@pytest.mark.parametrize("l2", [0, 0.1])
@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_wide_problems_find_their_few_features(p, l2, kind):
    rows, y = blobs(40, 900, distance=3)
    rows *= np.random.default_rng(0).random(rows.shape) < 0.3
    w, b = cp.Variable(900), cp.Variable()
    loss = cp.sum(cp.pos(1 - cp.multiply(y, rows @ w + b)) ** p)
    least = cp.Problem(cp.Minimize(cp.norm1(w) + l2 * cp.sum_squares(w) / 2 + loss)).solve(cp.CLARABEL)
    solution = sc.soft_margin_primal(kind(rows), y, p=p, l1=1, l2=l2).solve(raw=True)
    assert solution.backend == ("bcd" if p == 2 and kind is sparse.csr_array else "newton")
    assert solution.objective == close(least, 1e-6)
    assert np.flatnonzero(solution.w).tolist() == np.flatnonzero(np.abs(w.value) > 1e-5).tolist()


@pytest.mark.parametrize("p", [1, 2])
def test_l1_on_tall_indicator_columns_with_rare_ones(p):
    rng = np.random.default_rng(0)
    rows = np.hstack([np.eye(k)[np.minimum(rng.geometric(0.4, 6000), k) - 1] for k in (3, 8, 16)])
    y = rows @ rng.normal(size=27) + rng.normal(size=6000)
    solution = sc.soft_margin_primal(rows, y > np.median(y), p=p, l1=1, l2=0).solve("newton")
    assert [step.name for step in solution.steps] == ["locate", "newton", "check"]
    assert solution.iterations < 400


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        (lambda: build("nu_svc", nu=0.01), "ν = 0.01 is too small"),
        (lambda: build("nu_svc", sc.Polynomial(1, 1, 1), nu=0.01), "ν = 0.01 is too small"),
        (lambda: sc.nu_svc(*blobs(5000, 3), nu=0.1), "ν = 0.1 is too small"),
        (lambda: build("one_class", rows=X - X.mean(axis=0)), "around the origin"),
        (lambda: build("l1", l1=1000), "l1 = 1000 outweighs"),
        (lambda: build("l1", l1=1, C=1e-4), r"The L1 penalty outweighs .* Raise C\.$"),
        (lambda: build("svr", epsilon=100), "Lower epsilon"),
        (lambda: build("nu_svr", RBF, y=np.full(60, 7.3)), "One constant fits"),
        (lambda: build("nu_svr", C=0), "C is 0"),
    ],
)
def test_a_constant_answer_warns_of_its_cause(form, cause):
    with pytest.warns(UserWarning, match=f"w = 0.*{cause}"):
        solution = form().solve()
    assert np.ptp(solution.decision_function(np.random.default_rng(0).normal(size=(9, 3)))) == 0


@pytest.mark.filterwarnings("ignore:The optimum has w = 0")
@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_w_0_is_found_at_once_though_rare_features_have_one_class(kind):
    rng = np.random.default_rng(0)
    rows = np.hstack([np.eye(k)[np.minimum(rng.geometric(0.4, 6000), k) - 1] for k in (3, 8, 20)])
    y = (rows @ rng.normal(size=31) + 2 * rng.normal(size=6000) > 0) | rows[:, -8:].any(axis=1)
    solution = sc.nu_svc(kind(rows), y, nu=0.1).solve()
    assert not solution.w.any()
    assert ([step.name for step in solution.steps], solution.iterations < 100) == (["newton", "check"], True)


def test_a_nu_that_is_too_small_to_certify_says_so_early():
    with pytest.warns(UserWarning, match="ν = 0.05 is too small"):
        solution = sc.nu_svc(*blobs(300, 2), nu=0.05, kernel=sc.RBF(0.05)).solve(strict=False)
    assert [step.name for step in solution.steps] == ["smo", "check"]


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("nu_svc", {"nu": 0.5, "y": np.arange(60) < 12, "sample_weight": None}, r"in \(0, 0\.4\]"),
        *((name, {"nu": nu}, r"in \(0, 1\]") for name in ("nu_svr", "one_class", "svdd") for nu in (0, 1.5, np.nan)),
        ("quantile", {"quantile": 1}, r"in \(0, 1\)"),
        ("svr", {"epsilon": -1}, "epsilon"),
        *(("svr", {"y": [*TARGETS[:59], bad]}, "at row 59") for bad in (np.nan, np.inf, None, "tall")),
        ("svr", {"y": TARGETS[:9]}, "one target for each row"),
        ("svdd", {"sample_weight": np.zeros(60)}, "Every sample_weight is zero"),
        ("svdd", {"rows": np.where(np.arange(60)[:, None] == 7, np.nan, X)}, "NaN at row 7"),
        *((name, {"rows": X[:0], "sample_weight": None}, "no rows") for name in ("one_class", "svdd")),
        ("svr", {"rows": X[:0], "y": [], "sample_weight": None}, "no rows"),
        ("l1", {"l1": 0}, "both 0"),
        ("l1", {"l1": -1}, "l1"),
    ],
)
def test_bad_input_names_the_range_or_the_row(name, changes, message):
    with pytest.raises(sc.InputError, match=message):
        build(name, **changes)


@pytest.mark.parametrize(
    "asked",
    [
        lambda: build("l1", RBF),
        lambda: build("l1").solve("smo"),
        lambda: sc.leave_one_out(build("svr")),
        lambda: sc.leave_one_out(build("l1")),
        lambda: sc.theory.risk_bound(build("one_class").solve()),
        lambda: plots.plot_margins(build("svdd").solve()),
        lambda: build("svr").solve().margin,
    ],
)
def test_what_does_not_apply_says_so(asked):
    with pytest.raises(sc.UnsupportedError):
        asked()


def test_solutions_of_other_parameters_or_kinds_are_not_mixed():
    with pytest.raises(sc.InputError, match="differ in epsilon"):
        sc.cross_check(build("svr").solve(), build("svr", epsilon=0.5).solve())
    with pytest.raises(sc.InputError, match="another shape or kind"):
        build("svr").solve(warm_start=build("nu_svc").solve())


def test_leave_one_out_with_an_elastic_net_equals_refits():
    form = build("elastic net", sample_weight=None)
    refits = [build("elastic net", sample_weight=1.0 - row).solve() for row in np.eye(60)]
    errors = [refit.functional_margins[row] <= 0 for row, refit in enumerate(refits)]
    assert sc.leave_one_out(form).errors.tolist() == errors


def test_the_tube_the_ball_and_the_l1_path_are_drawn():
    tube = plots.plot_boundary(solution := build("svr", rows=X[:, :1]).solve())
    x, f = tube.lines[0].get_data()
    assert f == close(solution.predict(x[:, None]))
    assert "f ± 0.4" in [text.get_text() for text in tube.get_legend().get_texts()]

    ball = plots.plot_boundary(solution := build("svdd", rows=X[:, :2]).solve())
    circle = ball.collections[1].get_paths()[0].vertices
    assert np.linalg.norm(circle - solution.w, axis=1) == close(np.full(len(circle), solution.radius), 1e-3)

    path = plots.plot_path(solutions := sc.solve_path(build("l1"), [0.2, 1, 5]))
    assert path.lines[0].get_ydata().tolist() == [each.w[0] for each in solutions]
    plt.close("all")


@every_problem
def test_every_member_has_a_picture(name, kernel):
    form = build(name, kernel, X[:, :2])
    assert plots.plot_boundary(form.solve()).get_title() == form.name
    assert plots.plot_path(sc.solve_path(form, [0.6, 0.8])).lines
    plt.close("all")
