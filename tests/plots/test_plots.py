"""What the pictures show, read back from their axes."""

import math

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest

import svm_cvx as sc
from svm_cvx import plots
from svm_cvx.analysis.comparison import Comparison
from svm_cvx.analysis.trials import Trial
from tests.analysis.test_sensitivity import SIX
from tests.helpers import close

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


def test_a_trace_is_the_rows_own():
    comparison = sc.compare(sc.soft_margin_dual(**SIX), "clarabel")
    assert plots.plot_convergence(comparison).lines[0].get_xydata().tolist() == list(
        map(list, comparison.rows[0].trace)
    )
    with pytest.raises(sc.InputError, match="raw=True"):
        plots.plot_convergence(sc.compare(sc.soft_margin_dual(**SIX), "newton", raw=False))
