"""What the pictures show, read back from their axes."""

import math

import cvxpy as cp
import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest

import svm_cvx as sc
from svm_cvx import plots
from svm_cvx.analysis.comparison import Comparison
from svm_cvx.analysis.trials import Trial
from tests.analysis.test_sensitivity import SIX
from tests.helpers import blobs, close

matplotlib.use("Agg")


@pytest.fixture(autouse=True)
def _no_figure_stays():
    yield
    plt.close("all")


@pytest.mark.parametrize("features", [1, 2])
def test_rows_are_numbered_and_ringed_by_their_kind(features):
    X = np.pad(SIX["X"], [(0, 0), (0, features - 1)])
    ax = plots.plot_boundary(sc.soft_margin_dual(X, SIX["y"]).solve(), numbered=True)
    places = {each.get_label(): each.get_offsets()[:, 0].tolist() for each in ax.collections}
    assert places["marginal support vector"] == [-1, 1]
    assert (places["inside the margin"], places["misclassified"]) == ([0.5], [0.2])
    assert [(text.get_text(), text.xy[0]) for text in ax.texts] == [(str(k), x) for k, (x,) in enumerate(SIX["X"])]
    assert [text.xy[1] for text in ax.texts] == close(X[:, 0] if features == 1 else X[:, 1])


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def arrow(ax, label):
    """Return the two ends of the arrow whose label starts with this text."""
    [patch] = [each for each in ax.patches if each.get_label().startswith(label)]
    return np.array(patch._posA_posB)


@pytest.mark.parametrize(("stretch", "is_equal"), [(1, True), (3, True), (0.5, True), (100, False), (0.01, False)])
def test_the_axes_are_equal_where_the_scales_allow(stretch, is_equal):
    X, y = blobs(30)
    X = X * [1, stretch]
    ax = plots.plot_boundary(sc.soft_margin_primal(X, y).solve())
    ax.figure.draw_without_rendering()
    across, up = np.diff(ax.transData.transform([(0, 0), (1, 1)]), axis=0)[0]
    assert (across == close(up, 1e-6)) == is_equal
    assert ax.bbox.count_contains(ax.transData.transform(X)) == len(X)
    assert 0.5 < ax.bbox.height / ax.bbox.width < 2
    for part in (ax.get_legend(), ax.xaxis.label, ax.yaxis.label, ax.title):
        assert ax.figure.bbox.count_contains(part.get_window_extent().get_points()) == 2


@pytest.mark.parametrize(
    ("build", "scale", "shift"),
    [
        (sc.soft_margin_primal, (1, 1), 0),
        (sc.soft_margin_primal, (1, 100), 0),
        (sc.soft_margin_primal, (1, 1), 1e6),
        (sc.nu_svc, (1, 1), 0),
    ],
)
def test_the_arrows_show_w_and_span_the_margin(build, scale, shift):
    X, y = blobs(40, distance=3)
    solution = build(X @ [[1, 0.5], [0, 1]] * scale + shift, y).solve()
    target = getattr(solution, "rho", 1)
    ax = plots.plot_boundary(solution)

    tail, head = arrow(ax, "direction of w")
    assert solution.decision_function([tail]) == pytest.approx(0, abs=1e-6 * target)
    assert (head - tail) / np.linalg.norm(head - tail) == close(solution.w / np.linalg.norm(solution.w), 1e-6)
    ends = arrow(ax, "margin's width")
    assert solution.decision_function(ends) == close([-target, target], 1e-6)
    assert math.dist(*ends) == close(2 * solution.margin, 1e-6)
    assert ax.viewLim.count_contains(np.array([tail, head, *ends])) == 4
    assert legend_of(ax)[-2] == "direction of w = ({:.3g}, {:.3g})".format(*solution.w)
    assert legend_of(ax)[-1].endswith(f"/‖w‖ = {2 * solution.margin:.3g}")


def test_with_one_feature_w_is_the_slope_and_the_margin_an_interval():
    ax = plots.plot_boundary(sc.hard_margin_primal([[0], [1], [5]], [1, 1, -1]).solve())
    assert legend_of(ax)[-2:] == ["f, with the slope w = -0.5", "margin's width 2/‖w‖ = 4"]
    assert arrow(ax, "margin's width") == close(np.array([[5, 0], [1, 0]]))


def test_a_margin_wider_than_the_picture_is_only_in_the_legend():
    X, y = blobs(30)
    wide, narrow = (plots.plot_boundary(sc.soft_margin_primal(X, y, C=C).solve()) for C in (1e-4, 1))
    assert wide.axis() == narrow.axis()
    assert (len(wide.patches), len(narrow.patches)) == (1, 2)
    assert legend_of(wide)[-1].startswith("margin's width")


def test_only_a_hyperplane_gets_arrows():
    X, y = blobs(30)
    with_kernel = sc.soft_margin_dual(X, y, kernel=sc.RBF(1)).solve()
    assert f"= {2 * with_kernel.margin:.3g}\nin the kernel's" in legend_of(plots.plot_boundary(with_kernel))[-1]
    with pytest.warns(UserWarning, match="w = 0"):
        constant = sc.soft_margin_primal(X, y, C=0).solve()
    for solution in (with_kernel, constant, sc.svdd(X).solve()):
        assert not plots.plot_boundary(solution).patches

    w = cp.Variable(2)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(w) + cp.sum(cp.pos(1 - cp.multiply(y, X @ w)))))
    affine = sc.from_cvxpy(problem, score=lambda rows: rows @ w).solve()
    assert "direction of w = ({:.3g}, {:.3g})".format(*affine.w) in legend_of(plots.plot_boundary(affine, X=X, y=y))


def trial(formulation, backend, seconds, status="optimal"):
    return Trial(formulation, backend, status, seconds, 1e-9, trace=((seconds / 2, 1e-3), (seconds, 1e-9)))


def test_the_profile_is_dolan_and_mores():
    times = {"a": (1, 2), "b": (8, 2), "c": (3, 1), "d": (1, 1)}
    failed = {("c", "theirs"), ("d", "ours"), ("d", "theirs")}
    rows = [
        trial(name, who, seconds, "not_certified" if (name, who) in failed else "optimal")
        for name, both in times.items()
        for who, seconds in zip(("ours", "theirs"), both, strict=True)
    ]
    curves = {line.get_label(): line.get_xydata().tolist() for line in plots.plot_profile(Comparison(rows, True)).lines}
    assert curves == {
        "ours: 3 of 4": [[1, 0.5], [4, 0.75], [6, 0.75]],
        "theirs: 2 of 4": [[1, 0.25], [2, 0.5], [6, 0.5]],
    }


@pytest.mark.parametrize("plot", [plots.plot_comparison, plots.plot_convergence])
def test_48_runs_get_a_panel_for_each_formulation(plot):
    rows = [trial(f"set {k}", f"solver {j}", 1.0 + j + k) for k in range(8) for j in range(6)]
    rows[0] = Trial("set 0", "solver 0", "unsupported", 0.0, math.nan)
    figure = plot(Comparison(rows, True)).figure
    assert [ax.get_title() for ax in figure.axes] == [
        "set 0\n1 of 6 runs gave no gap",
        *(f"set {k}" for k in range(1, 8)),
    ]
    assert [mark.get_offsets()[0, 0] for mark in figure.axes[7].collections] == [8, 9, 10, 11, 12, 13]
    figure.draw_without_rendering()
    assert not any(figure.legends[0].get_window_extent().overlaps(ax.get_window_extent()) for ax in figure.axes)


def test_a_convergence_curve_never_runs_backwards_in_time():
    """The second run is quicker and more accurate than the first, and the third is beaten by the fourth."""
    trace = ((3.0, 1e-1), (2.0, 1e-2), (6.0, 1e-4), (5.0, 1e-6), (8.0, 1e-9))
    comparison = Comparison([Trial("a", "ours", "optimal", 8.0, 1e-9, trace=trace)], True)
    curve, beaten, _ = plots.plot_convergence(comparison).lines
    assert curve.get_xydata().tolist() == [[2, 1e-2], [5, 1e-6], [8, 1e-9]]
    assert (beaten.get_xydata().tolist(), beaten.get_linestyle()) == ([[3, 1e-1], [6, 1e-4]], "None")


def test_every_run_of_a_trace_is_drawn():
    comparison = sc.compare(sc.soft_margin_dual(**SIX), "clarabel")
    curve, beaten, _ = plots.plot_convergence(comparison).lines
    drawn = [tuple(point) for line in (curve, beaten) for point in line.get_xydata().tolist()]
    assert sorted(drawn) == sorted(comparison.rows[0].trace)
    with pytest.raises(sc.InputError, match="raw=True"):
        plots.plot_convergence(sc.compare(sc.soft_margin_dual(**SIX), "newton", raw=False))
