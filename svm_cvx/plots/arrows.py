"""The arrows for w and for the margin's width, in the picture of a linear classifier on two features."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch

from svm_cvx.base.arrays import Vector

_W_COLOUR = "#007A55"
_WIDTH_COLOUR = "#7B3294"

_W_LENGTH = 0.17  # of the arrow for w, as a fraction of the view
_CANDIDATES = 81  # positions along the boundary that are tried for an arrow
_POINTS_ON_ARROW = 9  # at which an arrow's distance from the rows is measured
_MAX_OBSTACLES = 2000  # rows that an arrow tries to keep clear of


def draw_arrows(ax: Axes, w: Vector, b: float, target_margin: float, X: Vector, view: Vector) -> list[Line2D]:
    """Draw an arrow in the direction of w, and a double arrow across the margin. Return their legend entries.

    `view` holds the lower left and the upper right corner of the picture. Each arrow is put at the point of the
    boundary where it is farthest from the rows X.
    """
    corner = view[0]
    extent = view[1] - view[0]
    # Positions are chosen in view coordinates, in which the picture is the unit square whatever the features' scales.
    obstacles = (X[:: 1 + len(X) // _MAX_OBSTACLES] - corner) / extent
    anchors = _points_on_line(w * extent, b + w @ corner)
    handles = []
    if target_margin > 0:
        half_width = target_margin * w / (w @ w) / extent
        points = _clearest_segment(anchors, -half_width, half_width, obstacles)
        label = width_label(target_margin, float(np.linalg.norm(w)))
        if points.min() >= 0 and points.max() <= 1:
            handles.append(_arrow(ax, corner + points * extent, "<|-|>", "↔", _WIDTH_COLOUR, label))
            obstacles = np.vstack([obstacles, points])
        else:  # an arrow whose heads are out of view would look like one more boundary
            handles.append(Line2D([], [], linestyle="", label=label))
    direction = w / extent
    points = _clearest_segment(anchors, np.zeros(2), _W_LENGTH * direction / np.linalg.norm(direction), obstacles)
    # An entry that is only round-off would show as 1e-17.
    shown = np.where(np.abs(w * extent) > 1e-9 * np.abs(w * extent).max(), w, 0.0)
    label = f"direction of w = ({shown[0]:.3g}, {shown[1]:.3g})"
    return [_arrow(ax, corner + points * extent, "-|>", "→", _W_COLOUR, label), *handles]


def draw_width_on_graph(ax: Axes, w: float, b: float, target_margin: float) -> Line2D:
    """Draw a double arrow across the margin of a classifier on one feature, at height 0. Return its legend entry."""
    ends = np.array([[(-target_margin - b) / w, 0], [(target_margin - b) / w, 0]])
    return _arrow(ax, ends, "<|-|>", "↔", _WIDTH_COLOUR, width_label(target_margin, abs(w)))


def width_label(target_margin: float, norm_of_w: float) -> str:
    """Return the legend's text for the distance between the level sets f = ±`target_margin`."""
    numerator = "2" if target_margin == 1 else "2ρ"
    return f"margin's width {numerator}/‖w‖ = {2 * target_margin / norm_of_w:.3g}"


def _points_on_line(normal: Vector, intercept: float) -> Vector:
    """Return evenly spaced points u of the line normal·u + intercept = 0, within the unit square if it crosses that."""
    centre = np.array([0.5, 0.5])
    nearest = centre - (normal @ centre + intercept) * normal / (normal @ normal)
    tangent = np.array([-normal[1], normal[0]]) / np.linalg.norm(normal)
    half_diagonal = np.sqrt(0.5)
    points = nearest + np.outer(np.linspace(-half_diagonal, half_diagonal, _CANDIDATES), tangent)
    is_inside = (np.abs(points - centre) <= 0.5).all(axis=1)
    return points[is_inside] if is_inside.any() else points


def _clearest_segment(anchors: Vector, start: Vector, end: Vector, obstacles: Vector) -> Vector:
    """Return points along the segment from anchor + start to anchor + end, for the best of the anchors.

    The best segment is the one that stays farthest from the obstacles and from the edges of the unit square.
    """

    def least_distance(points: Vector) -> float:
        to_obstacles = np.linalg.norm(points[:, None] - obstacles, axis=2).min()
        return min(to_obstacles, points.min(), 1 - points.max())

    offsets = np.linspace(start, end, _POINTS_ON_ARROW)
    return max((anchor + offsets for anchor in anchors), key=least_distance)


def _arrow(ax: Axes, points: Vector, heads: str, symbol: str, colour: str, label: str) -> Line2D:
    """Draw an arrow from the first of the points to the last, and return its legend entry."""
    style: dict[str, Any] = {"mutation_scale": 13, "linewidth": 1.6, "shrinkA": 0, "shrinkB": 0, "zorder": 4}
    # Unlike add_patch, add_artist leaves the axes' limits alone when an arrow leaves the picture.
    ax.add_artist(FancyArrowPatch(points[0], points[-1], arrowstyle=heads, color=colour, label=label, **style))
    marker: dict[str, Any] = {"marker": f"${symbol}$", "markersize": 14, "markeredgewidth": 0}
    return Line2D([], [], color=colour, linestyle="", label=label, **marker)
