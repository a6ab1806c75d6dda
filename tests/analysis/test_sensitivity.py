"""A solution's table of rows, and its derivatives against finite differences."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.optimize import linprog

import svm_cvx as sc
from tests import scripts
from tests.formulations.test_family import ALL, LABELS, PROBLEMS, WEIGHTS, X, build
from tests.helpers import blobs, close

pytestmark = pytest.mark.filterwarnings("ignore:The optimum has w = 0")

STEP = 1e-6
SIX = {"X": [[-1], [-3], [1], [3], [0.5], [0.2]], "y": ["no", "no", "yes", "yes", "yes", "no"]}


def slopes(make, name, value, direction):
    """To the left and to the right, as far as the value may go."""
    values = [value + k * STEP * direction for k in (-1, 0, 1)]
    values = values[1:] if name == "sample_weight" and values[0].min() < 0 else values
    return np.diff([make(**{name: each}).solve(tol=1e-11).objective for each in values]) / STEP


def require_slopes(make, rows):
    """A derivative lies between the two differences, and is flagged just where they differ."""
    form = make()
    found, (m, n) = form.solve().sensitivity(), form.X.shape
    cases = [] if found.C is None else [("C", form.C, 1, found.C, found.one_sided["C"])]
    for row in rows:
        unit, direction = np.eye(m)[row], np.outer(np.eye(m)[row], np.cos(np.arange(n)))
        if found.sample_weight is not None:
            flag = found.one_sided["sample_weight"][row]
            cases.append(("sample_weight", form.sample_weight, unit, found.sample_weight[row], flag))
        if found.X is not None:
            cases.append(("X", form.X, direction, (found.X * direction).sum(), found.one_sided["X"][row]))
    for name, value, direction, slope, is_one_sided in cases:
        sides, error = slopes(make, name, value, direction), 2e-4 * (1 + abs(slope))
        assert sides.min() - error < slope < sides.max() + error, name
        assert is_one_sided == (len(sides) == 1 or np.ptp(sides) > error), name
    return found


@pytest.mark.parametrize(("name", "kernel"), PROBLEMS, ids=str)
def test_the_familys_derivatives(name, kernel):
    def make(X=X, **changes):
        return build(name, kernel, X, **changes)

    kinds = make().solve().to_pandas().kind
    found = require_slopes(make, [0, *kinds[1:].drop_duplicates().index])
    assert (found.X is None, found.C is None) == (
        kernel != "linear",
        ALL[name][0] in (sc.nu_svc, sc.one_class, sc.svdd),
    )


@pytest.mark.parametrize("changes", [{}, {"p": 1.5}, {"p": 3, "fit_intercept": False}], ids=str)
def test_the_soft_margins_derivatives(changes):
    make = partial(sc.soft_margin_dual, X=X, y=LABELS, C=0.7, sample_weight=WEIGHTS + 1, **changes)
    found = require_slopes(make, make().solve().to_pandas().kind.drop_duplicates().index)
    assert not any(np.any(flags) for flags in found.one_sided.values()) and f"{found.C:.6g}" in str(found)


def test_derivatives_under_constraints():
    def make(X=X, **changes):
        return sc.soft_margin_primal(X, LABELS, **changes).subject_to(lambda v: [v["w"][0] <= 0.4])

    require_slopes(make, make().solve().support[:3])


SQUARE = np.array([[-1.0, 0], [-1, 1], [1, 0], [1, 1], [3, 0]])
KINKS = {
    "α is not unique": (partial(sc.hard_margin_dual, X=SQUARE, y=[0, 0, 1, 1, 1]), "X", [0, 1, 2, 3]),
    "equal rows": (partial(sc.soft_margin_dual, X=SQUARE[[0, 2, 2, 4]], y=[0, 1, 1, 1]), "X", [1, 2]),
    "a row on the margin that no α can reach": (partial(sc.hard_margin_dual, X=SQUARE[:3], y=[0, 0, 1]), "X", []),
    "b is not unique": (partial(sc.soft_margin_dual, X=SQUARE[[0, 2]], y=[0, 1], C=0.1), "sample_weight", [0, 1]),
    "a line through three rows": (partial(sc.svr, X=np.c_[:3.0], y=[0, 1, 2], epsilon=0, C=9), "X", [0, 1, 2]),
    "a line through two": (partial(sc.quantile_regression, X=np.c_[:2.0], y=[0, 1], C=9), "X", []),
    "a ball through a square": (partial(sc.svdd, X=SQUARE[:4] * [1, 2] - [0, 1], nu=0.3), "X", [0, 1, 2, 3]),
    "the corner of a path": (partial(sc.soft_margin_dual, X=np.c_[[-1.0, 1]], y=[0, 1], l1=2, l2=0), "C", [0]),
}


@pytest.mark.parametrize("name", KINKS)
def test_kinks_are_flagged(name):
    make, part, rows = KINKS[name]
    found = require_slopes(make, range(make().X.shape[0]) if part != "C" else [])
    assert np.flatnonzero(found.one_sided[part]).tolist() == rows


@pytest.mark.parametrize("seed", range(40))
def test_a_row_is_flagged_if_linear_programs_can_move_its_alpha(seed):
    """Rows on a small grid tie in every way."""
    rng = np.random.default_rng(seed)
    rows, signs, C = rng.integers(-1, 2, (9, 2)), np.resize([-1, 1], 9), rng.choice([0.5, 1, 2])
    solution = sc.soft_margin_dual(rows + np.outer(signs > 0, [1, 0]), signs, C=C).solve(
        "smo" if seed % 2 else "newton"
    )
    rows, margins = solution.formulation.X, solution.functional_margins.round(8)
    optima = {"A_eq": np.c_[rows, np.ones(9)].T * signs, "b_eq": np.r_[solution.w, 0]}
    optima["bounds"] = np.c_[C * (margins < 1), C * (margins <= 1)]
    widths = np.array([-linprog(unit, **optima).fun - linprog(-unit, **optima).fun for unit in np.eye(9)])
    assert solution.sensitivity().one_sided["X"].tolist() == (widths > 1e-6).tolist()


def test_derivatives_are_the_optimums_whatever_point_is_asked():
    form = sc.soft_margin_primal(sparse.csr_array(X), LABELS)
    exact = form.solve().sensitivity()
    for rough in (form.solve("scs", raw=True, tol=1e-2), form.solution_from(w=[1, 0, 0], b=0)):
        assert close(exact.X) == rough.sensitivity().X and close(exact.C) == rough.sensitivity().C


def test_derivatives_that_do_not_exist_are_refused():
    with pytest.raises(sc.UnsupportedError, match="your own model"):
        sc.from_cvxpy(scripts.textbook_hinge()).solve().sensitivity()
    with pytest.raises(sc.UnsupportedError, match="C > 0"):
        sc.soft_margin_primal(X, LABELS, C=0).solve().sensitivity()


# The table of rows.


@pytest.mark.parametrize("options", [{}, {"backend": "clarabel", "raw": True}], ids=["exact", "raw"])
def test_the_table_of_six_rows(options):
    expected = {
        "label": SIX["y"],
        "score": [-1, -3, 1, 3, 0.5, 0.2],
        "alpha": [0.35, 0, 0.35, 0, 1, 1],
        "beta": [0.65, 1, 0.65, 1, 0, 0],
        "xi": [0, 0, 0, 0, 0.5, 1.2],
        "kind": ["on the margin", "beyond the margin"] * 2 + ["inside the margin", "misclassified"],
    }
    table = sc.soft_margin_dual(**SIX).solve(**options).to_pandas()
    assert list(table) == list(expected)
    for name, column in expected.items():
        assert table[name].tolist() == (column if name in ("label", "kind") else close(column, 1e-6))


@pytest.mark.parametrize(("name", "kernel"), PROBLEMS, ids=str)
def test_the_familys_tables_agree_with_their_solutions(name, kernel):
    solution = build(name, kernel, sample_weight=None).solve()
    table, sets = solution.to_pandas(), sc.analyze_support(solution)
    assert table.score.tolist() == close(solution.decision_function(X))
    assert np.flatnonzero(table.kind.cat.codes >= 2).tolist() == sets.outliers.tolist()
    assert np.flatnonzero(table.kind.cat.codes == 1).tolist() == sets.marginal.tolist()
    assert table.get("label", pd.Series()).tolist() == np.ravel([] if ALL[name][1] is None else ALL[name][1]).tolist()


def test_a_row_without_a_score_has_no_kind():
    assert sc.soft_margin_dual(**SIX).solution_from(w=[np.nan], b=0).to_pandas().kind.isna().all()


def test_an_own_models_table_has_what_is_known():
    assert list(sc.from_cvxpy(scripts.textbook_hinge()).solve().to_pandas()) == ["alpha", "beta", "xi"]
    form = sc.soft_margin_primal(*blobs(30))
    table = sc.from_cvxpy(form.problem, like=form).solve().to_pandas()
    pd.testing.assert_frame_equal(table, form.solve().to_pandas(), atol=1e-7)
