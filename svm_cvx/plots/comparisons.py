"""Pictures of a `Comparison`. A back end has the same colour in all of them."""

import math
from collections.abc import Callable, Sequence
from textwrap import fill
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from svm_cvx.analysis.comparison import Comparison
from svm_cvx.analysis.trials import Trial
from svm_cvx.base.errors import InputError
from svm_cvx.plots.canvas import LEGEND, axes_for, legend_beside, literal
from svm_cvx.solving.result import credit

_SHAPES = "osD^vPX*<>p"
_COLUMNS, _PANEL_INCHES, _LEGEND_INCHES, _TITLE_LETTERS = 4, 2.6, 2.0, 30
_LEAST_GAP = 1e-16

_Style = dict[str, Any]


def plot_comparison(comparison: Comparison, *, ax: Axes | None = None) -> Axes:
    """Time against the gap reached. Without `ax`, many formulations get a panel each, and the first is returned."""
    return _in_panels(comparison, _draw_end, axes_for(ax) if len(_formulations(comparison)) <= _COLUMNS else ax)


def plot_convergence(comparison: Comparison, *, ax: Axes | None = None) -> Axes:
    """The gap against time, over a raw comparison's runs at ever finer accuracies.

    Without `ax`, each formulation gets a panel, and the first is returned.
    """
    if not comparison.raw:
        raise InputError("An assisted solve goes to round-off in one run. Use compare(…, raw=True).")

    def draw(ax: Axes, row: Trial, style: _Style) -> None:
        seconds, gaps = np.array(row.trace).T
        ax.plot(seconds, np.clip(gaps, _LEAST_GAP, 1), ".-", color=style["color"], linewidth=1, markersize=4)
        _draw_end(ax, row, style)

    return _in_panels(comparison, draw, axes_for(ax) if len(_formulations(comparison)) == 1 else ax)


def plot_profile(comparison: Comparison, *, by: str = "seconds", ax: Axes | None = None) -> Axes:
    """The fraction of formulations that each back end certified within a factor of the fastest.

    This is the profile of Dolan and Moré ("Benchmarking optimization software with performance profiles", 2002).
    `by` is "seconds", or "solve_seconds" to leave out compiling and checking.
    """
    if by not in ("seconds", "solve_seconds"):
        raise InputError(f"by is {by!r}, but it must be 'seconds' or 'solve_seconds'.")
    table = comparison.to_pandas()
    table[by] = table[by].where(table.status == "optimal", math.inf).clip(lower=np.finfo(float).tiny)
    table["ratio"] = (table[by] / table.groupby("formulation")[by].transform("min")).fillna(math.inf)
    ax, end = axes_for(ax), 1.5 * max([2, *table.ratio[np.isfinite(table.ratio)]])
    for name, style in _styles(comparison).items():
        ratios = np.sort(table.ratio[table.backend == name])
        corners = np.unique(np.r_[1, ratios[np.isfinite(ratios)], end])
        fractions = np.searchsorted(ratios, corners, side="right") / len(ratios)
        label = f"{_label(comparison, name)}: {np.isfinite(ratios).sum()} of {len(ratios)}"
        ax.step(corners, fractions, where="post", markevery=slice(-1), markersize=4, label=label, **style)
    ax.set_xscale("log", base=2)
    ax.set(xlim=(0.95, end), ylim=(-0.02, 1.02), ylabel="share of formulations")
    ax.set(xlabel=f"{by.replace('_', ' ')}, over those of the fastest", title=f"Certified to {comparison.tol:g}")
    ax.xaxis.set_major_formatter("{x:g}×")
    legend_beside(ax)
    return ax


def _in_panels(comparison: Comparison, draw: Callable[[Axes, Trial, _Style], None], ax: Axes | None) -> Axes:
    """A panel for each formulation; or all on `ax`, each with its own shape."""
    names, styles = _formulations(comparison), _styles(comparison)
    panels = _grid(len(names)) if ax is None else [ax]
    shapes = {name: _SHAPES[k % len(_SHAPES)] for k, name in enumerate(names) if ax is not None}
    for k, panel in enumerate(panels):
        rows = [row for row in comparison.rows if ax is not None or row.formulation == names[k]]
        drawn = [row for row in rows if math.isfinite(row.gap)]
        for row in drawn:
            style = styles[row.backend]
            draw(panel, row, style | {"marker": shapes.get(row.formulation, style["marker"])})
        title = [fill(literal(names[k]), _TITLE_LETTERS)] if ax is None else []
        if len(drawn) < len(rows):
            title.append(f"{len(rows) - len(drawn)} of {len(rows)} runs gave no gap")
        _frame(panel, "\n".join(title), comparison.tol, is_leftmost=k % _COLUMNS == 0)
    low, high = np.log10(panels[0].get_xlim())
    if math.floor(high) <= math.ceil(low):  # a scale needs two numbers
        panels[0].set_xlim(10 ** math.floor(low), 10 ** math.ceil(high))
    grey: _Style = {"color": "grey", "linestyle": ""}
    without_marker: _Style = {"marker": ""} if shapes else {}
    keys = [(_label(comparison, name), style | without_marker) for name, style in styles.items()]
    keys += [(literal(name), grey | {"marker": shape}) for name, shape in shapes.items()]
    keys += [("not certified", grey | {"marker": "o", "markerfacecolor": "none"}), ("tol", grey | {"linestyle": ":"})]
    handles = [Line2D([], [], label=label, **style) for label, style in keys]
    if ax is None:
        panels[0].figure.legend(handles=handles, loc="outside right upper", **LEGEND)
    else:
        legend_beside(ax, handles=handles)
    return panels[0]


def _frame(ax: Axes, title: str, tol: float, is_leftmost: bool) -> None:
    ax.axhline(tol, color="grey", linestyle=":", linewidth=1)
    ax.set(xscale="log", yscale="log", ylim=(0.3 * _LEAST_GAP, 3))
    ax.set(xlabel="seconds", ylabel="relative duality gap" if is_leftmost else "")
    ax.set_title(title, fontsize="medium")
    ax.tick_params(axis="x", which="minor", labelbottom=False)


def _grid(count: int) -> Sequence[Axes]:
    rows, columns = math.ceil(count / _COLUMNS), min(count, _COLUMNS)
    size = _PANEL_INCHES * columns + _LEGEND_INCHES, _PANEL_INCHES * rows + 0.5
    _, grid = plt.subplots(rows, columns, sharex=True, sharey=True, squeeze=False, figsize=size, layout="constrained")
    for panel in grid.flat:
        panel.tick_params(labelbottom=True)
    for unused in grid.flat[count:]:
        unused.remove()
    return list(grid.flat[:count])


def _draw_end(ax: Axes, row: Trial, style: _Style) -> None:
    colours = {"facecolors": style["color"] if row.status == "optimal" else "none", "edgecolors": style["color"]}
    ax.scatter(row.seconds, np.clip(row.gap, _LEAST_GAP, 1), 45, marker=style["marker"], zorder=3, **colours)


def _formulations(comparison: Comparison) -> list[str]:
    return list(dict.fromkeys(row.formulation for row in comparison.rows))


def _styles(comparison: Comparison) -> dict[str, _Style]:
    names = dict.fromkeys(row.backend for row in comparison.rows)
    return {name: {"color": f"C{k}", "marker": _SHAPES[k % len(_SHAPES)]} for k, name in enumerate(names)}


def _label(comparison: Comparison, name: str) -> str:
    finishers = sorted({row.finished_by for row in comparison.rows if row.backend == name and row.finished_by})
    return literal(credit(name, " or ".join(finishers) or None))
