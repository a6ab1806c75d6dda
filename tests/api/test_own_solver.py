"""A user's own solver can take `accuracy` and report `iterations`, like any other back end."""

import functools
import math

import cvxpy as cp
import numpy as np
import pytest
from matplotlib.figure import Figure

import svm_cvx as sc
from svm_cvx import plots
from svm_cvx.backends.general.function import takes_accuracy
from svm_cvx.testing import catalogue, check_solver
from tests.helpers import blobs

X, y = blobs(60, 3)
FORM = sc.soft_margin_primal(X, y)
FEW = [each for each in catalogue() if each.name in ("outlier", "leave_one_out_moves_b")]


class Inexact:
    """A solver whose α is too small by `looseness` times its accuracy. It takes one iteration for each digit."""

    def __init__(self, looseness=0.5):
        self.looseness = looseness
        self.asked = []

    def __call__(self, form, accuracy):
        self.asked.append(accuracy)
        optimum = form.solve()
        alpha = optimum.alpha * (1 - self.looseness * accuracy)
        return sc.Point(optimum.w, optimum.b, alpha, iterations=round(-math.log10(accuracy)))


def exact(form, iterations=None):
    optimum = form.solve()
    return sc.Point(optimum.w, optimum.b, optimum.alpha, iterations=iterations)


def test_compare_traces_it():
    solver = Inexact()
    comparison = sc.compare(FORM, solver, tol=1e-6)
    (row,) = comparison.rows
    assert solver.asked == [1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6]
    assert (row.status, row.iterations, row.options, row.posed) == ("optimal", 6, {"accuracy": 1e-6}, "primal")
    gaps = [gap for _, gap in row.trace]
    assert len(gaps) == 6 and gaps == sorted(gaps, reverse=True)
    assert comparison.to_pandas().iterations.tolist() == [6]
    assert plots.plot_convergence(comparison, ax=Figure().subplots()).lines
    assert FORM.solve(solver, raw=True, tol=1e-6, solver_options=row.options).iterations == 6


def test_a_raw_solve_asks_for_more_until_it_is_certified():
    solver = Inexact(looseness=50)
    solution = FORM.solve(solver, raw=True, tol=1e-4)
    assert solver.asked == [1e-4, 1e-5, 1e-6]
    assert (solution.status, solution.finished_by, solution.iterations) == ("optimal", None, 4 + 5 + 6)


def test_the_accuracies_end_at_the_finest_or_at_the_time_limit():
    asked = []

    def stuck(form, accuracy):
        asked.append(accuracy)
        return sc.Point(w=np.zeros(3), b=0)

    assert FORM.solve(stuck, raw=True, tol=1e-11, strict=False).status == "not_certified"
    assert asked == [1e-11, 1e-12, 1e-13]
    asked.clear()
    assert FORM.solve(stuck, raw=True, time_limit=0, strict=False).status == "time_limit"
    assert asked == [1e-8]


def test_a_loose_run_without_a_point_is_not_the_end():
    def late(form, accuracy):
        return exact(form) if accuracy < 1e-2 else sc.Point(w=[np.nan] * 3)

    (row,) = sc.compare(FORM, late).rows
    assert (row.status, row.options) == ("optimal", {"accuracy": 1e-3})


def test_an_accuracy_in_solver_options_is_the_only_one():
    solver = Inexact()
    solution = FORM.solve(solver, raw=True, strict=False, solver_options={"accuracy": 1e-2})
    assert (solution.status, solution.iterations) == ("not_certified", 2)
    (row,) = sc.compare(FORM, {"mine": (solver, {"accuracy": 1e-3})}).rows
    assert (solver.asked, len(row.trace)) == ([1e-2, 1e-3], 1)


@pytest.mark.parametrize("rows", [60, 6000], ids=["whole", "working sets"])
def test_an_assisted_solve_gives_it_tol(rows):
    solver = Inexact()
    solution = sc.soft_margin_primal(*blobs(rows, 3)).solve(solver, tol=1e-5)
    assert set(solver.asked) == {1e-5} and solution.iterations == 5 * len(solver.asked)


def test_a_function_without_the_parameter_runs_once():
    calls = []

    def wrong(form, **options):
        calls.append(options)
        return sc.Point(w=np.zeros(3), b=0)

    (row,) = sc.compare(FORM, wrong).rows
    assert (calls, row.status, row.iterations, row.options) == ([{}], "not_certified", None, {})
    assert FORM.solve(wrong, raw=True, strict=False).iterations is None and len(calls) == 2


def named(form, accuracy=1e-3, step=1):
    return exact(form)


class WithoutSignature:
    __signature__ = "not one"

    def __call__(self, form):
        return exact(form)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (named, True),
        (lambda form, *, accuracy: exact(form), True),
        (Inexact().__call__, True),
        (functools.partial(named, step=2), True),
        (functools.wraps(named)(lambda *args, **kwargs: named(*args, **kwargs)), True),
        (functools.wraps(exact)(lambda form, accuracy: exact(form)), True),
        (functools.cache(named), True),
        (functools.partial(named, accuracy=0.5), False),
        (functools.update_wrapper(functools.partial(named, accuracy=0.5), named), False),
        (functools.wraps(named)(lambda form: named(form)), False),
        (lambda accuracy: exact(accuracy), False),
        (lambda form, *accuracy: exact(form), False),
        (WithoutSignature(), False),
    ],
)
def test_which_callables_are_given_an_accuracy(function, expected):
    assert takes_accuracy(function) == expected
    (row,) = sc.compare(FORM, function).rows
    assert (row.status, "accuracy" in row.options) == ("optimal", expected)


def test_a_partial_has_the_name_of_its_function():
    rows = sc.compare(FORM, [functools.partial(named, step=step) for step in (1, 2)]).rows
    assert [row.backend for row in rows] == ["named", "named #2"]


def test_a_function_named_like_the_polish_does_not_get_its_credit():
    def newton(form):
        return sc.Point(w=np.zeros(3), b=0, iterations=1)

    solution = FORM.solve(newton)
    assert (solution.backend, solution.finished_by, solution.iterations) == ("your newton", "newton", 1)


@pytest.mark.parametrize("iterations", [0, np.int64(3), 4.0])
def test_any_whole_number_is_a_count(iterations):
    found = FORM.solve(functools.partial(exact, iterations=iterations), raw=True).iterations
    assert found == iterations and type(found) is int


@pytest.mark.parametrize("iterations", [-1, 2.5, math.nan, math.inf, "many", [3]])
def test_a_bad_count_is_refused(iterations):
    solver = functools.partial(exact, iterations=iterations)
    with pytest.raises(sc.InputError, match=r"Point\.iterations"):
        FORM.solve(solver)
    (row,) = sc.compare(FORM, solver).rows
    assert row.status == "solver_failed" and "Point.iterations" in row.message
    assert all(row.outcome == "failed" and "Point.iterations" in row.why for row in check_solver(solver, FEW).rows)


def test_check_solver_asks_for_more_until_the_answer_passes():
    solver = Inexact(looseness=50)
    assert check_solver(solver, FEW, tol=1e-4).ok
    assert max(solver.asked) == 1e-4 and min(solver.asked) == 1e-6
    assert not check_solver(functools.partial(solver, accuracy=1e-4), FEW, tol=1e-4).ok


def test_it_can_solve_a_users_own_model():
    w, b = cp.Variable(3), cp.Variable()
    hinge = cp.sum(cp.pos(1 - cp.multiply(FORM.y, X @ w + b)))
    model = sc.from_cvxpy(cp.Problem(cp.Minimize(cp.sum_squares(w) / 2 + hinge)))
    optimum = FORM.solve()

    def solver(form, accuracy):
        return sc.Point(optimum.w * (1 + accuracy), optimum.b, optimum.alpha, iterations=3)

    (row,) = sc.compare(model, solver, tol=1e-5).rows
    assert (row.status, row.iterations) == ("optimal", 3) and len(row.trace) > 2
    assert model.solve(solver).iterations == 3


def test_a_model_without_a_standard_form_is_unsupported():
    w = cp.Variable(3)
    model = sc.from_cvxpy(cp.Problem(cp.Minimize(cp.sum(cp.logistic(cp.multiply(FORM.y, X @ w))) + cp.norm(w))))
    (row,) = sc.compare(model, named).rows
    assert row.status == "unsupported"
