"""Pictures of one solution and its rows."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from svm_cvx.analysis.support_sets import support_sets
from svm_cvx.api.solution import Solution, result_of
from svm_cvx.base.arrays import Vector, dense
from svm_cvx.base.errors import InputError
from svm_cvx.formulations.svdd import BallValues
from svm_cvx.plots.canvas import axes_for, legend_beside, literal
from svm_cvx.reduction.regression import RegressionValues
from svm_cvx.reduction.textbook import Textbook
from svm_cvx.reduction.values import UserValues
from svm_cvx.solving.result import Result

_CLASS_COLOURS = ("#0072B2", "#D55E00")
_GRID = 250  # points along an axis
_PAD = 0.15  # relative to the rows' range along an axis
_MARGINAL: dict[str, Any] = {"marker": "o", "edgecolors": "black"}
_OUTLIERS: tuple[dict[str, Any], ...] = (  # for the kinds of row that have a slack
    {"marker": "s", "edgecolors": "dimgrey"},
    {"marker": "D", "edgecolors": "crimson", "linewidths": 1.5},
)

_Drawing = tuple[Axes, Vector, list[Any], list[Any]]  # the rows' places, and the legend before and after the rings


def plot_boundary(solution: Solution, *, numbered: bool = False, ax: Axes | None = None) -> Axes:
    """The rows, f = 0, the margins and the kinds of support vector. With one feature, the rows lie on the graph of f.

    For a regression it is the tube: over the one feature, or with more of them, over the prediction.
    `numbered` writes each row's number beside it.
    """
    result = result_of(solution)
    scorer = result.values.scorer
    ax, places, marks, lines = (_draw_tube if isinstance(scorer, RegressionValues) else _draw_classes)(scorer, ax)
    for row, place in enumerate(places if numbered else ()):
        ax.annotate(str(row), place, xytext=(7, 7), textcoords="offset points", fontsize="small")
    ax.set(title=solution.formulation.name)
    legend_beside(ax, handles=[*marks, *_rings(ax, result, places), *lines])
    return ax


def _draw_classes(scorer: UserValues, ax: Axes | None) -> _Drawing:
    sample = scorer.form.sample
    if sample.X.shape[1] > 2 or sample.kernel == "precomputed":
        raise InputError("A boundary can be drawn for one or two features only. For a classifier, use plot_margins.")
    ax = axes_for(ax)
    X = np.asarray(dense(sample.X))
    target = 0.0
    groups = [("rows", np.ones(len(X), bool), _CLASS_COLOURS[1])]
    if scorer.is_classifier:
        sides = sample.terms.signs < 0, sample.terms.signs > 0
        target = scorer.target_margin
        groups = list(zip(_class_names(scorer), sides, _CLASS_COLOURS, strict=True))
    places, more = (_draw_graph if X.shape[1] == 1 else _draw_plane)(scorer, X, target, ax)
    marks = [
        ax.scatter(places[rows, 0], places[rows, 1], 18, colour, label=name, zorder=3) for name, rows, colour in groups
    ]
    lines = [Line2D([], [], color="k", label="f = 0")]
    if target > 0:
        lines.append(Line2D([], [], color="k", linestyle="--", label=f"f = ±{target:.3g}"))
    return ax, places, [*marks, *more], lines


def _draw_plane(scorer: UserValues, X: Vector, target: float, ax: Axes) -> tuple[Vector, list[Any]]:
    """Draw the contours of f over two features. Return the rows' positions, and any extra legend entries."""
    visible = X
    more = []
    if isinstance(scorer, BallValues) and (centre := scorer.w) is not None:
        visible = np.vstack([X, centre - scorer.radius, centre + scorer.radius])
        more = ax.plot(*centre, "k+", markersize=10, label="centre")
        ax.set_aspect("equal")
    grid = np.meshgrid(*_axis_points(visible).T)
    scores = scorer.predictor.decision_function(np.reshape(grid, (2, -1)).T).reshape(_GRID, _GRID)
    ax.contourf(*grid, scores, [-1e300, 0, 1e300], colors=_CLASS_COLOURS, alpha=0.07)
    ax.contour(*grid, scores, [0], colors="black", linewidths=1.5)
    if target > 0:
        ax.contour(*grid, scores, [-target, target], colors="black", linestyles="--", linewidths=0.8)
    labels = scorer.form.sample.feature_names or ("x₁", "x₂")
    ax.set(xlabel=literal(labels[0]), ylabel=literal(labels[1]))
    return X, more


def _draw_graph(scorer: UserValues, X: Vector, target: float, ax: Axes) -> tuple[Vector, list[Any]]:
    """Draw the graph of f over one feature. Return the rows' positions, and any extra legend entries."""
    grid = _axis_points(X)
    scores = scorer.predictor.decision_function(grid)
    for is_side, colour in zip((scores <= 0, scores > 0), _CLASS_COLOURS, strict=True):
        shading: dict[str, Any] = {"color": colour, "alpha": 0.07, "linewidth": 0}
        ax.fill_between(grid[:, 0], 0, 1, where=is_side, transform=ax.get_xaxis_transform(), **shading)
    ax.axhline(0, color="black")
    if target > 0:
        for score in (-target, target):
            ax.axhline(score, color="black", linestyle="--", linewidth=0.8)
    ax.set(xlabel=_name_of_feature(scorer), ylabel="f(x)", xlim=grid[[0, -1], 0])
    return np.column_stack([X, scorer.predictor.decision_function(X)]), ax.plot(grid, scores, color="grey", label="f")


def _axis_points(visible: Vector) -> Vector:
    """A column for each feature, from a little before the rows to a little after."""
    pad = _PAD * np.where(np.ptp(visible, axis=0) > 0, np.ptp(visible, axis=0), 1)
    return np.linspace(visible.min(axis=0) - pad, visible.max(axis=0) + pad, _GRID)


def _name_of_feature(scorer: UserValues) -> str:
    return literal((scorer.form.sample.feature_names or ("x",))[0])


def _draw_tube(scorer: Any, ax: Axes | None) -> _Drawing:
    ax, sample, y = axes_for(ax), scorer.form.sample, scorer.y
    if sample.X.shape[1] == 1 and sample.kernel != "precomputed":
        x, name = np.asarray(dense(sample.X))[:, 0], _name_of_feature(scorer)
        grid = np.linspace(x.min(), x.max(), 2 * _GRID)
        f = scorer.predictor.predict(grid[:, None])
    else:
        x, name = scorer.predictor.predict(sample.X), "f(x)"
        f = grid = np.array([x.min(), x.max()])
    handles = [ax.scatter(x, y, s=18, color=_CLASS_COLOURS[0], label="rows"), *ax.plot(grid, f, "k", label="f")]
    if (epsilon := scorer.epsilon) > 0:
        style: dict[str, Any] = {"color": _CLASS_COLOURS[1], "alpha": 0.2, "linewidth": 0}
        handles.append(ax.fill_between(grid, f - epsilon, f + epsilon, label=f"f ± {epsilon:.3g}", **style))
    ax.set(xlabel=name, ylabel="y")
    return ax, np.column_stack([x, y]), handles, []


def _rings(ax: Axes, result: Result, places: Vector) -> list[Any]:
    """Draw rings around the marginal support vectors and the rows that have a slack, in a style for each kind."""
    kinds = result.values.scorer.placed_rows(result.report.gap)["kind"]
    marginal, sometimes = np.flatnonzero(kinds.codes == 1), np.zeros(0, np.intp)
    if isinstance(result.reduction, Textbook):  # of a user's model only this optimum is known
        sets = support_sets(result)
        marginal, sometimes = np.intersect1d(sets.marginal, sets.always), sets.sometimes
    groups = [
        ("marginal support vector", marginal, _MARGINAL),
        ("marginal, in some optima only", sometimes, _MARGINAL | {"linestyle": ":"}),
    ]
    for name, style in zip(kinds.categories[2:], _OUTLIERS, strict=False):
        groups.append((name, np.flatnonzero(kinds == name), style))
    return [
        ax.scatter(places[rows, 0], places[rows, 1], s=110, facecolors="none", label=name, **style)
        for name, rows, style in groups
        if len(rows)
    ]


def _class_names(scorer: UserValues) -> list[str]:
    return [f"class {literal(label)}" for label in scorer.classes]


def plot_margins(solution: Solution, *, ax: Axes | None = None) -> Axes:
    """The distribution of yf(x) in each class."""
    scorer = result_of(solution).values.scorer
    scorer.require_classifier("plot_margins")
    ax, margins, signs = axes_for(ax), scorer.functional_margins, scorer.form.signs
    labels, target = _class_names(scorer), scorer.target_margin
    span = min(margins.min(), -0.1 * target), max(margins.max(), 1.1 * target)
    ax.hist([margins[signs < 0], margins[signs > 0]], 50, range=span, stacked=True, color=_CLASS_COLOURS, label=labels)
    ax.axvline(0, color="black", label="boundary")
    ax.axvline(target, color="black", linestyle="--", label="margin")
    ax.axvspan(span[0], 0, color="crimson", alpha=0.08, zorder=0, label="misclassified")
    ax.axvspan(0, target, color="dimgrey", alpha=0.12, zorder=0, label="inside the margin")
    ax.set(xlabel="yf(x)", ylabel="rows")
    legend_beside(ax)
    return ax
