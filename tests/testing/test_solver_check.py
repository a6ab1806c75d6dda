"""The test kit passes right solvers, and fails wrong ones for the right reason."""

import tomllib

import pytest

import svm_cvx as sc
from svm_cvx.testing import catalogue, check_solver
from tests.helpers import ROOT

FEW = [each for each in catalogue() if each.name in ("two_points", "capped_weight", "leave_one_out_moves_b")]


def plain(form):
    form.problem.solve(solver="CLARABEL")
    solution = form.solution_from()
    return sc.Point(solution.w, solution.b, solution.alpha, solution.multipliers)


def test_a_right_solver_passes_all():
    result = check_solver(plain)
    assert result and {row.outcome for row in result.rows} == {"passed"} and len(result.rows) > 40


def test_no_polish_hides_a_small_error():
    def nearly(form):
        point = plain(form)
        return sc.Point(point.w * 1.01, point.b, point.alpha, point.multipliers)

    result = check_solver(nearly, FEW)
    assert not result.ok and [row.outcome for row in result.rows] == ["failed"] * 3
    assert all(text in str(result) for row in result.rows for text in (row.problem.name, row.problem.shows, row.why))
    assert check_solver(nearly, FEW, tol=0.1).ok


def test_a_fault_on_one_side_is_named():
    (row,) = check_solver(lambda form: plain(form) if "primal" in form.name else sc.Point(w=[0, 0]), FEW[2:]).rows
    assert row.outcome == "failed" and row.why.startswith("as a dual: ")


@pytest.mark.parametrize("refusal", [NotImplementedError, sc.UnsupportedError])
def test_what_it_declines_is_skipped_but_it_must_do_something(refusal):
    def hard_only(form):
        if not form.name.startswith("hard"):
            raise refusal("no slack")
        return plain(form)

    result = check_solver(hard_only, FEW)
    assert result.ok and "1 passed, 0 failed, 2 skipped" in str(result) and "2 skipped: no slack" in str(result)
    assert not check_solver(hard_only, FEW[:2]).ok


@pytest.mark.parametrize(
    ("solver", "why"),
    [
        (lambda form: 1 / 0, "raised ZeroDivisionError"),
        (lambda form: form.solve(), "returned Solution"),
        (lambda form: sc.Point(), "nothing to check"),
        (lambda form: sc.Point(alpha=[1.0] * 99), "alpha"),
        (lambda form: sc.Point(alpha=[float("nan")] * len(form.y)), "gap is"),
    ],
)
def test_a_broken_solver_is_a_row(solver, why):
    assert all(row.outcome == "failed" and why in row.why for row in check_solver(solver, FEW).rows)


def test_problems_without_an_optimum_are_not_run():
    without = [each for each in catalogue() if "error" in each.answer]
    assert {row.outcome for row in check_solver(lambda form: 1 / 0, without).rows} == {"skipped"}


def test_every_package_is_shipped():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["setuptools"]["packages"]
    found = {".".join(path.parent.relative_to(ROOT).parts) for path in (ROOT / "svm_cvx").rglob("__init__.py")}
    assert set(listed) == found | {"svm_cvx.testing.problems"}
