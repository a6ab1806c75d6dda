"""The verifier's intervals hold the optimum: tightly at an optimal point, and still truly at a spoiled one."""

import ast
import copy
import inspect
import math
import sys
import textwrap
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from functools import cache

import cvxpy as cp
import dask.array as da
import flint
import numpy as np
import pytest
from scipy import sparse

import svm_cvx as sc
from svm_cvx import verifier
from svm_cvx.api.checks import certificate_of
from svm_cvx.estimator import SVC
from svm_cvx.testing import catalogue
from tests.helpers import blobs

pytestmark = pytest.mark.filterwarnings("ignore:The optimum has w = 0")

SOLVABLE = [problem for problem in catalogue() if "error" not in problem.answer]
POINT = ("w", "coefficients", "b", "rho", "alpha", "mu")

X, LABELS = blobs(12, 3, distance=1.5)
X = X + 0.5
TARGETS = X @ [1.0, -2.0, 0.3] + np.sin(7 * X[:, 0]) + 2
WEIGHTS = np.r_[0.0, np.linspace(0.3, 2.1, 11)]
SEPARABLE = X + np.outer(LABELS, [2, 0, 0])
RBF, CUBIC = sc.RBF(0.3), sc.Polynomial(3, 0.2, 1.5)


def limits(v):
    """The first two bind, and the third does not."""
    return [v["w"][0] + 2 * v["w"][1] == 0.7, v["w"][2] <= -0.4, v["w"][0] <= 50]


def with_ridge():
    """Of rank 3, so float32 leaves it slightly indefinite."""
    return (X @ X.T).astype(np.float32)


def asymmetric():
    return RBF(X, X) * (1 + 1e-6 * np.tri(12, k=-1))


weighted = {"sample_weight": WEIGHTS}
FORMS = {
    "hard": lambda: sc.hard_margin_primal(SEPARABLE, LABELS),
    "hard, constrained": lambda: sc.hard_margin_primal(SEPARABLE, LABELS).subject_to(limits),
    "hard, held long": lambda: sc.hard_margin_primal(SEPARABLE, LABELS).subject_to(lambda v: [v["w"][0] >= 9]),
    "hard, RBF": lambda: sc.hard_margin_dual(X, LABELS, kernel=RBF),
    "soft": lambda: sc.soft_margin_primal(X, LABELS, C=0.7, **weighted),
    "soft, p": lambda: sc.soft_margin_dual(X, LABELS, C=0.7, p=2.6, **weighted),
    "soft, no offset": lambda: sc.soft_margin_primal(X, LABELS, C=0.7, fit_intercept=False),
    "soft, elastic net": lambda: sc.soft_margin_primal(X, LABELS, l1=0.4, l2=1.7).subject_to(limits),
    "soft, L1": lambda: sc.soft_margin_primal(sparse.csr_array(X), LABELS, l1=0.4, l2=0).subject_to(limits),
    "soft, zeros": lambda: sc.soft_margin_primal(-X, LABELS, l1=3, l2=1.7),
    "soft, L1, zeros": lambda: sc.soft_margin_primal(-X, LABELS, l1=3, l2=0),
    "soft, cubic": lambda: sc.soft_margin_primal(sparse.csr_array(X.clip(0)), LABELS, kernel=CUBIC),
    "soft, ridge": lambda: sc.soft_margin_primal(with_ridge(), LABELS, kernel="precomputed"),
    "soft, asymmetric": lambda: sc.soft_margin_primal(asymmetric(), LABELS, kernel="precomputed"),
    "svr": lambda: sc.svr(X, TARGETS, C=0.7, epsilon=0.2, **weighted).subject_to(limits),
    "svr, p": lambda: sc.svr(X, TARGETS, C=0.7, epsilon=0.2, p=1.4, kernel=RBF, **weighted),
    "svr, L1": lambda: sc.svr(X, TARGETS, l1=0.8, l2=0, fit_intercept=False),
    "nu_svr": lambda: sc.nu_svr(X, TARGETS, C=0.7, nu=0.4, **weighted).subject_to(limits),
    "nu_svr, function": lambda: sc.nu_svr(X, TARGETS, nu=0.4, kernel=lambda A, B: RBF(A, B), fit_intercept=False),
    "quantile": lambda: sc.quantile_regression(X, TARGETS, C=0.7, quantile=0.3, **weighted).subject_to(limits),
    "nu_svc": lambda: sc.nu_svc(X, LABELS, nu=0.7, **weighted).subject_to(limits),
    "nu_svc, RBF, no offset": lambda: sc.nu_svc(X, LABELS, nu=0.6, kernel=RBF, fit_intercept=False),
    "one_class": lambda: sc.one_class(X + 1, nu=0.4, **weighted).subject_to(limits),
    "one_class, RBF": lambda: sc.one_class(X, nu=0.4, kernel=RBF),
    "svdd": lambda: sc.svdd(X, nu=0.4, **weighted).subject_to(limits),
    "svdd, cubic": lambda: sc.svdd(X, nu=0.4, kernel=CUBIC, **weighted),
    "svdd, ridge": lambda: sc.svdd(with_ridge(), nu=0.4, kernel="precomputed"),
}


@cache
def solved(name):
    solution = FORMS[name]().solve(tol=1e-11)
    return certificate_of(solution), solution.objective


def spoiled_copies(arrays, count=3):
    """The multipliers alone, or all of the point, are scaled, shifted or moved at random."""
    rng = np.random.default_rng(0)
    yield from (arrays | {"alpha": factor * arrays["alpha"]} for factor in (0, 0.9, 1.1, -1))
    yield from (arrays | {"mu": arrays["mu"] + change} for change in (-0.1, 0.1) if arrays["mu"].size)
    names = [name for name in POINT if name in arrays] + ["epsilon"] * (arrays["builder"] == "nu_svr")
    for size in np.repeat([1e-4, 0.03, 2], count):
        yield arrays | {
            name: arrays[name] + size * np.abs(arrays[name]).max(initial=0) * rng.normal(size=arrays[name].shape)
            for name in names
        }


def assert_encloses(result, optimum, tolerance):
    assert result.lower <= optimum + tolerance * abs(optimum)
    assert result.upper >= optimum - tolerance * abs(optimum)


def assert_optimal_point_is_tight(name):
    arrays, optimum = solved(name)
    result = verifier.verify(arrays, tol=1e-11)
    assert result.ok
    assert [result.lower, result.upper] == pytest.approx([optimum] * 2, rel=1e-10)


def assert_spoiled_points_are_true(name):
    arrays, optimum = solved(name)
    for spoiled in spoiled_copies(arrays):
        assert_encloses(verifier.verify(spoiled), optimum, 1e-11)


@pytest.mark.parametrize("problem", SOLVABLE, ids=lambda problem: problem.name)
def test_the_catalogues_answers_are_enclosed_at_any_point(problem):
    solution, optimum = problem.primal().solve(), problem.answer["objective"]
    tolerance = 5 * 10.0 ** -problem.answer.get("digits", 16)  # answers, and data such as 0.1, are rounded to floats
    result = sc.verify(solution)
    assert result.ok
    assert result.violation == 0
    assert result.gap <= solution.report.gap + 1e-15
    assert_encloses(result, optimum, tolerance)
    for spoiled in spoiled_copies(certificate_of(solution), count=1):
        assert_encloses(verifier.verify(spoiled), optimum, tolerance)


@pytest.mark.parametrize("name", FORMS)
def test_every_builder_agrees_with_the_checker(name):
    assert_optimal_point_is_tight(name)
    assert_spoiled_points_are_true(name)
    arrays, _ = solved(name)
    primal = "w" if "w" in arrays else "coefficients"
    assert not verifier.verify(arrays | {primal: 1.01 * arrays[primal]})
    assert not verifier.verify(arrays | {"alpha": np.roll(arrays["alpha"], 1), "mu": 1.01 * arrays["mu"]})


# Each formula, and the start of the names of the problems that use it.
FORMULAS = {
    "Claim.hard_margin": "hard",
    "Claim.soft_margin": "soft",
    "Claim.svr": "svr",
    "Claim.nu_svr": "nu_svr",
    "Claim.quantile_regression": "quantile",
    "Claim.nu_svc": "nu_svc",
    "Claim.one_class": "one_class",
    "Claim.svdd": "svdd",
    "Claim.__init__": "soft",
    "Claim.kernel_values": "s",
    "Claim.kernel_sums": "s",
    "Claim.diagonal": "svdd",
    "Claim.v": "soft",
    "Claim.conjugate": "s",
    "Claim.scaled_down": "s",
    "Claim.set_sum": "nu_svc",
    "within_costs": "s",
    "phi": "s",
}
OPPOSITES = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Div, ast.Div: ast.Mult, ast.Pow: ast.Mult}
OPPOSITES |= {ast.USub: ast.UAdd}
CLIPPING = ("np.clip", "np.maximum", "np.abs", "max", "min", "slack", "within_costs")
# These cannot make an interval false. They set the order of rows, limits and sizes, or divide by y = ±1.
HARMLESS = {
    "Claim.nu_svc": ("self.alpha * y", "len(groups) * min", "most * (1", "1 + fmpq(1, 10 ** 9)", "10 ** 9"),
    "Claim.nu_svr": ("max(self.numbers('epsilon')",),  # since ν ≤ 1, a negative ε only raises P
    "Claim.one_class": ("-self.f",),
    "Claim.svdd": ("residuals / 2",),
    "Claim.__init__": ("BYTES_PER_ROW", "X.m + X.n"),
    "Claim.kernel_sums": ("min(TILE", "1 + 8 * BLOCK", "8 * BLOCK", "1 + X.longest_row"),
    "Claim.set_sum": ("np.abs(residuals)", "abs(missing) / 2"),
}


def broken_versions(function):
    """For each of its operators and clippings: that code, and the function with it changed or left out."""
    tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    for place, node in enumerate(ast.walk(tree)):
        broken = copy.deepcopy(tree)
        twin = list(ast.walk(broken))[place]
        if type(getattr(node, "op", None)) in OPPOSITES:
            twin.op = OPPOSITES[type(node.op)]()
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in CLIPPING:
            twin.func = ast.copy_location(ast.Name("first", ast.Load()), twin.func)
        else:
            continue
        namespace = vars(verifier) | {"first": lambda value, *_: value}
        exec(compile(broken, "broken", "exec"), namespace)
        yield ast.unparse(node), namespace[function.__name__]


def assert_sums_stay_within_bounds(name):
    arrays, _ = solved(name)
    for tenths in (1, 9):
        problem = verifier.Claim(arrays, "", False)
        total = problem.s.sum() * tenths / 10
        problem.set_sum(np.arange(12), problem.s, total, problem.f)
        assert problem.alpha.sum() == total
        assert ((problem.alpha >= 0) & (problem.alpha <= problem.s)).all()


def is_caught(names):
    try:
        for check in (assert_optimal_point_is_tight, assert_spoiled_points_are_true, assert_sums_stay_within_bounds):
            for name in names:
                check(name)
    except (AssertionError, ArithmeticError, TypeError, verifier.CertificateError):
        return True
    return False


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(verifier, "TILE", 5)
    monkeypatch.setattr(verifier, "BLOCK", 16)


@pytest.mark.parametrize("path", FORMULAS)
def test_breaking_any_part_of_a_formula_is_caught(path, monkeypatch, small_blocks):
    owner, name = verifier.Claim if "." in path else verifier, path.split(".")[-1]
    names = [each for each in FORMS if each.startswith(FORMULAS[path])]
    assert not is_caught(names)
    versions = list(broken_versions(getattr(owner, name)))
    assert versions
    unnoticed = []
    for code, broken in versions:
        monkeypatch.setattr(owner, name, broken)
        if not is_caught(names) and not code.startswith(HARMLESS.get(path, ())):
            unnoticed.append(code)
    assert unnoticed == []


@pytest.mark.parametrize(
    ("form", "optimum"),
    [
        (lambda: sc.hard_margin_primal([[0], [3]], [0, 1]), Fraction(2, 9)),
        (lambda: sc.hard_margin_primal([[2.0**50], [2.0**50 + 3]], [0, 1]), Fraction(2, 9)),
        (lambda: sc.soft_margin_primal([[-1], [1]], [0, 1], C=0.1), 2 * Fraction(0.1) - 2 * Fraction(0.1) ** 2),
        (lambda: sc.svr([[-1], [1]], [-1e9, 1e9], C=1e10, epsilon=0.1), (10**9 - Fraction(0.1)) ** 2 / 2),
        (lambda: sc.one_class([[1], [1], [1]], nu=0.1), -((3 * Fraction(0.1)) ** 2) / 2),
        (lambda: sc.svdd([[1e12], [1e12 + 1]], nu=0.1), Fraction(1, 4)),
    ],
)
def test_the_bounds_hold_to_the_last_bit(form, optimum):
    result = sc.verify(form().solve(strict=False))
    assert result.lower <= optimum <= result.upper < math.inf
    assert result.lower == pytest.approx(float(optimum), rel=1e-13)


@pytest.mark.parametrize("value", ["1/3", "-1/3", "1e-400", "-1e-400", "1e400", "-1e400", "0", "0.5"])
def test_rounding_is_upward_and_tight(value):
    exact = Fraction(value)
    with flint.ctx.workprec(verifier.BITS):
        rounded = verifier.round_up(flint.arb(flint.fmpq(exact.numerator, exact.denominator)))
    assert math.nextafter(rounded, -math.inf) < exact <= rounded


def test_printed_bounds_are_rounded_outward():
    text = str(verifier.Verification("", 0.3, 0.3, 0.0, True, 0.0, ()))
    assert "[0.29999999999999998, 0.29999999999999999]" in text


def test_a_point_that_misses_a_hard_margin_is_not_proved():
    form = sc.hard_margin_primal([[-1], [1]], [0, 1])
    short, wrong = (sc.verify(form.solution_from(w=[w], b=0, alpha=[0.5, 0.5])) for w in (0.5, -1))
    assert (short.lower, short.upper, short.gap, short.ok) == (0.5, 0.5, 0.5, False)
    assert (wrong.lower, wrong.upper, wrong.gap, wrong.ok) == (0.5, math.inf, math.inf, False)


def test_an_offset_where_there_is_none_is_not_feasible():
    arrays, _ = solved("soft, no offset")
    assert verifier.verify(arrays | {"b": 1e-30}).upper == math.inf


@pytest.mark.parametrize("unit", [1, 1e-9, 1e9])
def test_a_violation_counts_in_its_constraints_own_terms(unit):
    form = sc.soft_margin_primal([[-1], [1]], [0, 1]).subject_to(lambda v: [unit * v["w"] <= unit * 0.5])
    point = {"b": 0, "alpha": [1, 1], "multipliers": [[1.5 / unit]]}
    exact, near, far = (sc.verify(form.solution_from([w], **point)) for w in (0.5, 0.5 + 2**-40, 0.5 + 2**-20))
    assert (exact.ok, exact.violation, exact.assumptions) == (True, 0, ())
    assert near.ok
    assert near.violation == pytest.approx(unit * 2**-40, rel=1e-12, abs=0)
    assert near.lower <= 1.125 <= near.upper
    assert repr(near.violation) in near.assumptions[0]
    assert (far.ok, far.upper) == (False, math.inf)


def test_a_small_weight_of_a_large_column_cannot_break_its_sign():
    rows = X * [1e9, 1, 1]
    free = sc.soft_margin_primal(rows, LABELS).solve()
    form = sc.soft_margin_primal(rows, LABELS).subject_to(lambda v: [v["w"][0] <= 0])
    assert 0 < free.w[0] < 1e-8
    assert not sc.verify(form.solution_from(free.w, free.b, free.alpha, multipliers=[0.0]))
    bound = certificate_of(form.solve())
    assert verifier.verify(bound | {"w": bound["w"] + [1e-25, 0, 0]})


@pytest.mark.parametrize(
    ("form", "words"),
    [
        (FORMS["soft"], []),
        (FORMS["soft, cubic"], []),
        (FORMS["hard, RBF"], []),
        (FORMS["nu_svr, function"], ["semidefinite"]),
        (FORMS["soft, asymmetric"], ["semidefinite"]),
        (FORMS["soft, ridge"], ["ridge", "semidefinite"]),
        (lambda: sc.soft_margin_primal([[2], [4]], [0, 1], kernel=sc.Polynomial(0, 1, -1)), ["semidefinite"]),
        (lambda: sc.nu_svc(np.arange(5.0)[:, None], [0, 1, 1, 1, 1], nu=0.4), ["largest value"]),
        (lambda: sc.one_class([[-0.1], [0.3], [0.7]], nu=0.3), ["counts as 0"]),
    ],
)
def test_what_is_assumed_is_listed(form, words):
    result = sc.verify(form().solve())
    assert result.ok
    assert len(result.assumptions) == len(words)
    for word, assumption in zip(words, result.assumptions, strict=True):
        assert word in assumption
        assert assumption in str(result)


def test_no_optimum_counts_as_0_where_constraints_rule_out_w_0():
    """The optimum is ½, at w = (1, 0). Beside rows this large, P = 2 could pass for rounding error."""
    form = sc.one_class([[0, 1e16], [0, -1e16]], nu=0.5).subject_to(lambda v: [v["w"][0] >= 1])
    poor = form.solution_from(w=[2, 0], b=0, alpha=[0.5, 0.5], multipliers=[1])
    result = sc.verify(poor)
    assert (result.lower, result.upper, result.gap, result.ok) == (0.5, 2, 0.75, False)


def test_only_an_optimum_near_0_gets_the_other_scale():
    solution = sc.svdd(X + 1e8, nu=0.4).solve(strict=False)
    result = sc.verify(solution.formulation.solution_from(solution.w + 0.01, solution.b, solution.alpha))
    assert (result.ok, result.assumptions) == (False, ())


@pytest.mark.parametrize(
    ("form", "point"),
    [
        (sc.svdd([[0], [2]]), {"w": [1000], "b": 5e6, "alpha": [1e30, 1e30]}),
        (sc.svdd([[0], [2]], kernel=RBF), {"b": 5, "alpha": [1e30, 1e30]}),
        (sc.svdd([[1e13], [1e13 + 2]]), {"w": [1e13 + 30], "b": 900, "alpha": [0.5, 0.5]}),
        (sc.one_class([[1, 1e14], [1, -1e14]], nu=1), {"w": [-30, 0], "b": 0, "alpha": [1, 1]}),
    ],
)
def test_huge_multipliers_or_rows_excuse_no_poor_point(form, point):
    assert not verifier.verify(certificate_of(form.solve()) | {name: np.array(value) for name, value in point.items()})


@pytest.mark.parametrize("second", [0, 1e200])
def test_a_large_coefficient_or_weight_excuses_no_violation(second):
    form = sc.soft_margin_primal([[-1, 0], [1, 0]], [0, 1]).subject_to(lambda v: [v["w"][0] + 1e9 * v["w"][1] <= 0])
    arrays = certificate_of(form.solve()) | {"w": np.array([1.0, second]), "mu": np.zeros(1)}
    assert verifier.verify(arrays).upper == math.inf


def test_whole_numbers_beyond_float64_are_exact():
    arrays = certificate_of(sc.svr([[0], [0]], [0, 0], epsilon=0).solve()) | {"b": 2.0**53, "alpha": np.array([-1, 1])}
    result = verifier.verify(arrays | {"y": 2**53 + np.arange(2)})
    assert (result.lower, result.upper) == (1, 1)
    arrays = certificate_of(sc.hard_margin_primal([[0], [1]], [0, 1]).solve()) | {"alpha": np.array([2, 2])}
    assert verifier.verify(arrays | {"X": 2**53 + np.arange(2)[:, None]}).lower == 2


def test_a_kernel_that_is_far_from_semidefinite_is_not_proved_by_crossed_bounds():
    arrays, _ = solved("soft, asymmetric")
    result = verifier.verify(arrays | {"X": -arrays["X"], "coefficients": 0 * arrays["coefficients"]})
    assert result.lower < result.upper
    assert not result


@pytest.mark.parametrize("kind", ["memory map", "dask", "float32", "csc", "integers"])
def test_rows_of_any_kind_give_the_same_interval(kind, tmp_path, small_blocks):
    rows = (4 * X).round()
    np.save(tmp_path / "X.npy", rows)
    given = {
        "memory map": lambda: np.load(tmp_path / "X.npy", mmap_mode="r"),
        "dask": lambda: da.from_array(rows, (5, 2)),
        "float32": lambda: rows.astype(np.float32),
        "csc": lambda: sparse.csc_matrix(rows),
        "integers": lambda: rows.astype(np.int8),
    }[kind]()
    plain = sc.soft_margin_primal(rows, LABELS).solve()
    other = sc.soft_margin_primal(given, LABELS).solution_from(plain.w, plain.b, plain.alpha)
    assert sc.verify(plain).ok
    assert str(sc.verify(other)) == str(sc.verify(plain))


def test_a_kernel_function_on_words():
    def letters(A, B):
        return [[sum(a.count(c) * b.count(c) for c in "ab") for b in B] for a in A]

    result = sc.verify(sc.hard_margin_dual(["aa", "bb"], [0, 1], kernel=letters).solve())
    assert result.ok
    assert result.lower <= 0.25 <= result.upper


def test_a_constraints_parameter_has_the_value_of_the_solve():
    most = cp.Parameter(value=0.5)
    solution = sc.soft_margin_primal([[-1], [1]], [0, 1]).subject_to(lambda v: [v["w"] <= most]).solve()
    most.value = 0.25
    assert sc.verify(solution).lower == pytest.approx(1.125)


def test_a_failed_solve_gets_a_true_interval():
    form = FORMS["soft"]()
    failed = form.solve(lambda _: sc.Point(np.full(3, np.nan), np.nan, np.full(12, np.inf)), raw=True, strict=False)
    result = sc.verify(failed)
    assert not result
    assert_encloses(result, solved("soft")[1], 0)


def test_what_it_cannot_verify_is_refused(monkeypatch):
    form = FORMS["soft"]()
    for own in (sc.from_cvxpy(form.problem), form.subject_to(lambda v: [v["b"] >= 0])):
        with pytest.raises(sc.UnsupportedError, match="your own CVXPY model"):
            sc.verify(own.solve())
    for other in (form, SVC().fit(X, LABELS)):
        with pytest.raises(sc.InputError, match="takes a Solution"):
            sc.verify(other)
    solution = form.solve()
    with pytest.raises(sc.InputError, match="tol"):
        sc.verify(solution, tol=2)
    monkeypatch.setenv("SVM_CVX_MEMORY_GB", "1e-6")
    with pytest.raises(sc.InputError, match="SVM_CVX_MEMORY_GB"):
        sc.verify(solution)


def test_memory_does_not_grow_with_the_entries(monkeypatch):
    monkeypatch.setattr(verifier, "BLOCK", 2**10)
    rows, labels = blobs(600, 200)
    arrays = certificate_of(sc.soft_margin_primal(rows, labels).solve())
    tracemalloc.start()
    try:
        assert verifier.verify(arrays).ok
        assert tracemalloc.get_traced_memory()[1] < rows.nbytes
    finally:
        tracemalloc.stop()


def test_progress_is_shown_only_if_asked(capsys, small_blocks):
    solution = FORMS["hard, RBF"]().solve()
    sc.verify(solution)
    assert capsys.readouterr() == ("", "")
    sc.verify(solution, progress=True)
    printed = capsys.readouterr()
    assert printed.out == ""
    assert "kernel" in printed.err
    assert "%" in printed.err


def test_threads_and_interruptions_leave_the_precision_alone(monkeypatch):
    arrays, before = solved("soft, cubic")[0], flint.ctx.prec
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(verifier, "submatrix", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        verifier.verify(arrays)
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(verifier.verify, [arrays] * 40))) == 1
    assert flint.ctx.prec == before


def test_the_file_is_short_and_stands_alone():
    source = inspect.getsource(verifier)
    nodes = list(ast.walk(ast.parse(source)))
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    assert {name.split(".")[0] for name in modules} - sys.stdlib_module_names == {"numpy", "flint"}
    assert len(source.splitlines()) < 500
