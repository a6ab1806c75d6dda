"""Pictures of one solution and its rows: the decision boundary or the tube, and the distribution of the margins."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from svm_cvx.analysis.support_sets import support_sets
from svm_cvx.api.solution import Solution, result_of
from svm_cvx.base.arrays import Vector, dense
from svm_cvx.base.errors import InputError
from svm_cvx.formulations.svdd import BallValues
from svm_cvx.plots.arrows import draw_arrows, draw_width_on_graph, width_label
from svm_cvx.plots.canvas import axes_for, legend_beside, literal
from svm_cvx.prediction.predictors import Detector
from svm_cvx.reduction.scored_rows import ScoredRows
from svm_cvx.reduction.textbook import Textbook
from svm_cvx.solving.result import Result

_CLASS_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#999999", "#000000")
_SHADE = 0.07  # the opacity of a class's region
_HUGE_SCORE = 1e300  # stands for infinity, which Matplotlib does not take as a contour level
_GRID_POINTS = 250  # along each axis
_BINS = 50  # of the histogram of margins
_PADDING = 0.15  # on each side of the rows, as a fraction of their range
_MAX_RANGE_RATIO = 5  # the axes have equal scales unless one feature's range exceeds the other's by a larger factor
_MIN_WIDTH = 1.0  # with equal scales, the view is extended to at least this fraction of its longer side in width
_MIN_HEIGHT = 0.6  # and to at least this fraction in height
_AFFINE_TOLERANCE = 1e-6  # a score counts as affine if it deviates by at most this fraction of its range

_MARGINAL_RING: dict[str, Any] = {"marker": "o", "edgecolors": "black"}
_SLACK_RINGS: tuple[dict[str, Any], ...] = (
    {"marker": "s", "edgecolors": "dimgrey"},  # inside the margin, or outside the tube
    {"marker": "D", "edgecolors": "crimson", "linewidths": 1.5},  # misclassified
)


class _Drawing(NamedTuple):
    """Where the rows were drawn, and the legend entries for the rows and for the model."""

    positions: Vector
    row_handles: list[Any]
    model_handles: list[Any]


class _RowGroup(NamedTuple):
    name: str
    is_member: Vector
    colour: str


def plot_boundary(
    solution: Solution, *, numbered: bool = False, X: Any = None, y: Any = None, ax: Axes | None = None
) -> Axes:
    """Plot the rows with the decision boundary f = 0, the margins, and rings that tell the kinds of support vector.

    For two features, both axes have the same scale unless one feature's range is over five times the other's. A linear
    classifier also gets an arrow in the direction of w, and a double arrow across the margin, whose width is 2/‖w‖.
    For one feature, the rows are drawn on the graph of f. For more than two classes, the picture shows their regions.
    For a regression it shows the tube: over the feature if there is only one, and otherwise over the prediction.

    Parameters
    ----------
    solution : Solution
        A solution on one or two features. A regression may have any number.
    numbered : bool, default False
        Whether to write each row's index beside it.
    X : array-like of shape (n_rows, n_features), optional
        Rows to draw in place of the training rows. They get no rings. Your own model needs them if the package cannot
        find the training rows in its CVXPY problem.
    y : array-like of shape (n_rows,), optional
        The labels or targets of `X`. By default the model's predictions are used.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    InputError
        If a classifier has more than two features, or a precomputed kernel.

    Examples
    --------
    >>> import svm_cvx as sc
    >>> from svm_cvx import plots
    >>> solution = sc.hard_margin_primal([[0, 0], [3, 4]], [-1, 1]).solve()
    >>> legend = plots.plot_boundary(solution).get_legend()
    >>> [text.get_text() for text in legend.get_texts()][-2:]
    ['direction of w = (0.24, 0.32)', "margin's width 2/‖w‖ = 5"]
    """
    result = result_of(solution)
    rows = result.values.scored_rows(X, y)
    is_regression = rows.classes is None
    if not is_regression and (rows.X.shape[1] > 2 or _kernel_of(rows) == "precomputed"):
        raise InputError("A boundary can be drawn for one or two features only. For a classifier, use plot_margins.")
    ax = axes_for(ax)
    drawing = _draw_tube(rows, ax) if is_regression else _draw_classes(rows, result, ax)
    if numbered:
        for row, position in enumerate(drawing.positions):
            ax.annotate(str(row), position, xytext=(7, 7), textcoords="offset points", fontsize="small")
    ax.set(title=solution.formulation.name)
    rings = _draw_rings(ax, result, drawing.positions) if rows.is_in_order_of_losses else []
    legend_beside(ax, handles=[*drawing.row_handles, *rings, *drawing.model_handles])
    return ax


def _draw_classes(rows: ScoredRows, result: Result, ax: Axes) -> _Drawing:
    X = np.asarray(dense(rows.X))
    has_score_per_class = rows.scores.ndim > 1
    if X.shape[1] == 1:
        heights = rows.scores.max(axis=1) if has_score_per_class else rows.scores
        positions = np.column_stack([X, heights])
    else:
        positions = X
    if has_score_per_class:
        _draw_regions(rows, X, ax)
        model_handles = []
    else:
        extras = _draw_graph(rows, X, ax) if X.shape[1] == 1 else _draw_plane(rows, X, _ball_of(result), ax)
        model_handles = [*_level_handles(rows), *extras, *_kernel_width_handles(result)]
    row_handles = [
        _scatter(ax, positions[group.is_member], s=18, color=group.colour, label=group.name, zorder=3)
        for group in _groups(rows)
    ]
    return _Drawing(positions, row_handles, model_handles)


def _scatter(ax: Axes, positions: Vector, **style: Any) -> Any:
    return ax.scatter(positions[:, 0], positions[:, 1], **style)


def _level_handles(rows: ScoredRows) -> list[Line2D]:
    """Return the legend entries for the boundary and the margins."""
    handles = [Line2D([], [], color="black", label="f = 0")]
    if rows.target_margin > 0:
        handles.append(Line2D([], [], color="black", linestyle="--", label=f"f = ±{rows.target_margin:.3g}"))
    return handles


def _kernel_width_handles(result: Result) -> list[Line2D]:
    """Return a legend entry for the margin's width in a kernel's feature space, where no arrow can show it."""
    if not isinstance(result.reduction, Textbook):
        return []
    values = result.standard_values
    if values.w is not None or not values.is_classifier or not values.norm > 0:
        return []
    label = width_label(values.target_margin, values.norm) + "\nin the kernel's feature space"
    return [Line2D([], [], linestyle="", label=label)]


def _kernel_of(rows: ScoredRows) -> Any:
    """Return the predictor's kernel, or None if the predictor is a user's score function."""
    return getattr(rows.predictor, "kernel", None)


def _groups(rows: ScoredRows) -> list[_RowGroup]:
    """Return the rows of each class. A one-class model has a single group."""
    if isinstance(rows.predictor, Detector):
        return [_RowGroup("rows", np.ones(len(rows.y), bool), _CLASS_COLOURS[1])]
    prefix = "class" if rows.is_labelled else "predicted as"
    class_numbers = np.maximum(rows.y, 0)  # two classes are stored as −1 and +1
    return [
        _RowGroup(f"{prefix} {literal(label)}", class_numbers == number, _colour(number))
        for number, label in enumerate(rows.classes)
    ]


def _colour(number: int) -> str:
    return _CLASS_COLOURS[number % len(_CLASS_COLOURS)]


def _ball_of(result: Result) -> BallValues | None:
    """Return the solution's values if it is a ball (SVDD), and otherwise None."""
    scorer = None if result.reduction.like is None else result.values.scorer
    return scorer if isinstance(scorer, BallValues) else None


def _draw_plane(rows: ScoredRows, X: Vector, ball: BallValues | None, ax: Axes) -> list[Any]:
    """Draw the contours of f over two features, and return the legend entries of any arrows or centre."""
    visible = X
    handles: list[Any] = []
    if ball is not None and ball.w is not None:
        visible = np.vstack([X, ball.w - ball.radius, ball.w + ball.radius])
        handles += ax.plot(*ball.w, "k+", markersize=10, label="centre")
    view = _set_up_plane(rows, visible, ax)
    grid, points = _mesh(view)
    scores = rows.predictor.decision_function(points)
    heights = scores.reshape(_GRID_POINTS, _GRID_POINTS)
    ax.contourf(*grid, heights, [-_HUGE_SCORE, 0, _HUGE_SCORE], colors=_CLASS_COLOURS[:2], alpha=_SHADE)
    ax.contour(*grid, heights, [0], colors="black", linewidths=1.5)
    target = rows.target_margin
    if target > 0:
        ax.contour(*grid, heights, [-target, target], colors="black", linestyles="--", linewidths=0.8)
    hyperplane = _hyperplane(rows, points, scores)
    if hyperplane is not None:
        handles += draw_arrows(ax, *hyperplane, target, X, view)
    return handles


def _hyperplane(rows: ScoredRows, points: Vector, scores: Vector) -> tuple[Vector, float] | None:
    """Return w and b if the scores of these points are w·x + b with w ≠ 0, and otherwise None.

    They are fitted to the scores, because a user's own model may spell its score in any way.
    """
    if _kernel_of(rows) not in ("linear", None) or not 0 < np.ptp(scores) < np.inf:
        return None
    centre = points.mean(axis=0)
    centred = points - centre
    # The columns of a full grid are orthogonal once they are centred, so least squares fits each weight separately.
    w = (scores - scores.mean()) @ centred / (centred**2).sum(axis=0)
    deviations = scores - scores.mean() - centred @ w
    if np.abs(deviations).max() > _AFFINE_TOLERANCE * np.ptp(scores):
        return None
    return w, float(scores.mean() - w @ centre)


def _set_up_plane(rows: ScoredRows, visible: Vector, ax: Axes) -> Vector:
    """Set the labels, limits and aspect ratio for two features. Return the view's lower left and upper right corner."""
    view = _padded_range(visible)
    extent = view[1] - view[0]
    if extent.max() <= _MAX_RANGE_RATIO * extent.min():
        # Only with equal scales do right angles and distances look as they are.
        ax.set_aspect("equal")
        extension = np.maximum(np.array([_MIN_WIDTH, _MIN_HEIGHT]) * extent.max() - extent, 0) / 2
        view += [-extension, extension]
    names = rows.feature_names or ("x₁", "x₂")
    ax.set(xlabel=literal(names[0]), ylabel=literal(names[1]), xlim=view[:, 0], ylim=view[:, 1])
    return view


def _padded_range(X: Vector) -> Vector:
    """Return two rows: a value a little below each feature's minimum, and one a little above its maximum."""
    ranges = np.ptp(X, axis=0)
    ranges = np.where(ranges > 0, ranges, ranges.max() or 1.0)  # a constant feature takes the other's range
    return np.array([X.min(axis=0) - _PADDING * ranges, X.max(axis=0) + _PADDING * ranges])


def _mesh(view: Vector) -> tuple[Any, Vector]:
    """Return a grid over the view of two features: as `numpy.meshgrid` gives it, and as a matrix of rows."""
    grid = np.meshgrid(*np.linspace(view[0], view[1], _GRID_POINTS).T)
    return grid, np.reshape(grid, (2, -1)).T


def _points_on_feature(X: Vector) -> Vector:
    """Return evenly spaced rows that cover the one feature of X."""
    low, high = _padded_range(X)
    return np.linspace(low, high, _GRID_POINTS)


def _feature_name(rows: ScoredRows) -> str:
    return literal(rows.feature_names[0] if rows.feature_names else "x")


def _draw_regions(rows: ScoredRows, X: Vector, ax: Axes) -> None:
    """Draw the region in which each class has the highest score. For one feature, draw the graph of each score."""
    if X.shape[1] == 1:
        points = _points_on_feature(X)
        for number, class_scores in enumerate(rows.predictor.decision_function(points).T):
            ax.plot(points, class_scores, color=_colour(number))
        ax.set(xlabel=_feature_name(rows), ylabel="score")
        return
    grid, points = _mesh(_set_up_plane(rows, X, ax))
    scores = rows.predictor.decision_function(points)
    for number in range(scores.shape[1]):
        best_other = np.delete(scores, number, axis=1).max(axis=1)
        lead = (scores[:, number] - best_other).reshape(_GRID_POINTS, _GRID_POINTS)
        ax.contourf(*grid, lead, [0, _HUGE_SCORE], colors=[_colour(number)], alpha=_SHADE)
        ax.contour(*grid, lead, [0], colors="black", linewidths=1.5)


def _draw_graph(rows: ScoredRows, X: Vector, ax: Axes) -> list[Any]:
    """Draw the graph of f over one feature, and return the legend entries of the graph and of any arrow."""
    points = _points_on_feature(X)
    x = points[:, 0]
    scores = rows.predictor.decision_function(points)
    full_height = ax.get_xaxis_transform()
    for is_side, colour in zip((scores <= 0, scores > 0), _CLASS_COLOURS, strict=False):
        ax.fill_between(x, 0, 1, where=is_side, transform=full_height, color=colour, alpha=_SHADE, linewidth=0)
    ax.axhline(0, color="black")
    target = rows.target_margin
    if target > 0:
        for score in (-target, target):
            ax.axhline(score, color="black", linestyle="--", linewidth=0.8)
    ax.set(xlabel=_feature_name(rows), ylabel="f(x)", xlim=(x[0], x[-1]))
    [graph] = ax.plot(x, scores, color="grey", label="f")
    hyperplane = _hyperplane(rows, points, scores)
    if hyperplane is None:
        return [graph]
    [w], b = hyperplane
    graph.set_label(f"f, with the slope w = {w:.3g}")
    return [graph, draw_width_on_graph(ax, w, b, target)] if target > 0 else [graph]


def _draw_tube(rows: ScoredRows, ax: Axes) -> _Drawing:
    """Draw a regression's targets, f and the tube: over the only feature, or else over the prediction f(x)."""
    if rows.X.shape[1] == 1 and _kernel_of(rows) != "precomputed":
        x = np.asarray(dense(rows.X))[:, 0]
        grid = np.linspace(x.min(), x.max(), 2 * _GRID_POINTS)
        f = rows.predictor.predict(grid[:, None])
        ax.set(xlabel=_feature_name(rows), ylabel="y")
    else:
        x = rows.scores
        f = grid = np.array([x.min(), x.max()])
        ax.set(xlabel="f(x)", ylabel="y")
    row_handle = ax.scatter(x, rows.y, s=18, color=_CLASS_COLOURS[0], label="rows", zorder=3)
    model_handles: list[Any] = ax.plot(grid, f, "k", label="f")
    epsilon = rows.target_margin
    if epsilon > 0:
        style: dict[str, Any] = {"color": _CLASS_COLOURS[1], "alpha": 0.2, "linewidth": 0}
        model_handles.append(ax.fill_between(grid, f - epsilon, f + epsilon, label=f"f ± {epsilon:.3g}", **style))
    return _Drawing(np.column_stack([x, rows.y]), [row_handle], model_handles)


def _draw_rings(ax: Axes, result: Result, positions: Vector) -> list[Any]:
    """Ring the marginal support vectors and the rows that have a slack, and return a legend entry for each kind."""
    if result.values.support_count is None:
        return []
    kinds = result.values.columns(result.report.gap).get("kind")
    if kinds is None:
        return []
    _, on_margin, *with_slack = kinds.categories
    if isinstance(result.reduction, Textbook):
        sets = support_sets(result)
        groups = [
            ("marginal support vector", np.intersect1d(sets.marginal, sets.always), _MARGINAL_RING),
            ("marginal, in some optima only", sets.sometimes, _MARGINAL_RING | {"linestyle": ":"}),
        ]
    else:  # the other optima of a user's model are unknown
        groups = [("marginal support vector", np.flatnonzero(kinds == on_margin), _MARGINAL_RING)]
    for name, style in zip(with_slack, _SLACK_RINGS, strict=False):
        groups.append((name, np.flatnonzero(kinds == name), style))
    return [
        _scatter(ax, positions[members], s=110, facecolors="none", label=name, **style)
        for name, members, style in groups
        if len(members)
    ]


def plot_margins(solution: Solution, *, X: Any = None, y: Any = None, ax: Axes | None = None) -> Axes:
    """Plot a histogram of the margins y·f(x), with a colour for each class.

    With more than two classes, a row's margin is the score of its own class minus the highest other score.

    Parameters
    ----------
    solution : Solution
        A classifier's solution, on any number of features.
    X : array-like of shape (n_rows, n_features), optional
        Rows to use in place of the training rows.
    y : array-like of shape (n_rows,), optional
        The labels of `X`. They are required if `X` is given.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import svm_cvx as sc
    >>> from svm_cvx import plots
    >>> solution = sc.soft_margin_primal([[0], [1], [3]], [-1, -1, 1]).solve()
    >>> plots.plot_margins(solution).get_xlabel()
    'yf(x)'
    """
    rows = result_of(solution).values.scored_rows(X, y)
    margins = rows.functional_margins("plot_margins")
    target = rows.target_margin
    low = min(margins.min(), -0.1 * target)
    high = max(margins.max(), 1.1 * target)
    bin_width = (high - low) / _BINS or 1.0
    # The edges are multiples of the width, so that no bin mixes misclassified rows with correct ones.
    edges = bin_width * np.arange(np.floor(low / bin_width), np.floor(high / bin_width) + 2)
    names, memberships, colours = zip(*_groups(rows), strict=True)
    ax = axes_for(ax)
    ax.hist([margins[is_member] for is_member in memberships], edges.tolist(), stacked=True, color=colours, label=names)
    ax.axvline(0, color="black", label="boundary")
    if target > 0:
        ax.axvline(target, color="black", linestyle="--", label="margin")
    ax.axvspan(edges[0], 0, color="crimson", alpha=0.08, zorder=0, label="misclassified")
    if target > 0:
        ax.axvspan(0, target, color="dimgrey", alpha=0.12, zorder=0, label="inside the margin")
    ax.set(xlabel="yf(x)" if rows.scores.ndim == 1 else "own score − best other score", ylabel="rows")
    legend_beside(ax)
    return ax
