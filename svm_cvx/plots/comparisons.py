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
from svm_cvx.plots.canvas import LEGEND_STYLE, axes_for, legend_beside, literal
from svm_cvx.solving.result import credit

_MARKERS = "osD^vPX*<>p"
_COLUMNS = 4  # the most panels side by side
_PANEL_INCHES = 2.6  # the width and the height of a panel
_LEGEND_INCHES = 2.0  # the width that is kept for the legend beside the panels
_TITLE_WIDTH = 30  # characters in a line of a panel's title
_SMALLEST_GAP = 1e-16  # smaller gaps are drawn at this height, since the axis is logarithmic

_Style = dict[str, Any]
_DrawTrial = Callable[[Axes, Trial, _Style], None]


def plot_comparison(comparison: Comparison, *, ax: Axes | None = None) -> Axes:
    """Plot the time that each back end took against the duality gap that it reached.

    A filled marker is a certified run, and a hollow one is not.

    Parameters
    ----------
    comparison : Comparison
        The result of `compare`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made, with a panel for each formulation if there are over four.

    Returns
    -------
    matplotlib.axes.Axes
        The axes, or the first of the panels.

    Examples
    --------
    >>> import svm_cvx as sc
    >>> from svm_cvx import plots
    >>> comparison = sc.compare(sc.soft_margin_primal([[0], [1], [3]], [-1, -1, 1]), ["newton"])
    >>> plots.plot_comparison(comparison).get_ylabel()
    'relative duality gap'
    """
    if ax is None and len(_formulations(comparison)) > _COLUMNS:
        return _draw_in_panels(comparison, _draw_outcome)
    return _draw_together(comparison, _draw_outcome, axes_for(ax))


def plot_convergence(comparison: Comparison, *, ax: Axes | None = None) -> Axes:
    """Plot, for each back end, the smallest duality gap that it reached within a given time.

    `compare` runs a back end from scratch at ever finer accuracies, and each run is a dot here. The runs are timed
    separately, so a finer run can happen to be quicker than a looser one. The curve therefore joins only the runs that
    no other run beats in both time and gap. The large marker is the run that the comparison's table reports.

    Parameters
    ----------
    comparison : Comparison
        The result of `compare` with `raw=True`, which is its default.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made, with a panel for each formulation.

    Returns
    -------
    matplotlib.axes.Axes
        The axes, or the first of the panels.

    Raises
    ------
    InputError
        If the comparison was made with `raw=False`.

    Examples
    --------
    >>> import svm_cvx as sc
    >>> from svm_cvx import plots
    >>> comparison = sc.compare(sc.soft_margin_primal([[0], [1], [3]], [-1, -1, 1]), ["newton"])
    >>> plots.plot_convergence(comparison).get_xlabel()
    'seconds'
    """
    if not comparison.raw:
        raise InputError(
            "With raw=False each back end runs only once, so there is no curve to draw. Use compare(…, raw=True)."
        )
    if ax is None and len(_formulations(comparison)) > 1:
        return _draw_in_panels(comparison, _draw_trace)
    return _draw_together(comparison, _draw_trace, axes_for(ax))


def plot_profile(comparison: Comparison, *, by: str = "seconds", ax: Axes | None = None) -> Axes:
    """Plot the fraction of formulations that each back end certified within a factor of the fastest time.

    This is the profile of Dolan and Moré ("Benchmarking optimization software with performance profiles", 2002). At
    the factor 1 it shows how often a back end was the fastest, and at the right edge how often it was certified at all.

    Parameters
    ----------
    comparison : Comparison
        The result of `compare`, usually on many formulations.
    by : {"seconds", "solve_seconds"}, default "seconds"
        The time to compare: that of the whole solve, or that of the back end without compiling and checking.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import svm_cvx as sc
    >>> from svm_cvx import plots
    >>> forms = [sc.soft_margin_primal([[0], [1], [3]], [-1, -1, 1], C=C) for C in (1, 10)]
    >>> plots.plot_profile(sc.compare(forms, ["newton"])).lines[0].get_label()
    'newton: 2 of 2'
    """
    if by not in ("seconds", "solve_seconds"):
        raise InputError(f"by is {by!r}, but it must be 'seconds' or 'solve_seconds'.")
    table = comparison.to_pandas()
    # A run that is not certified counts as infinitely slow. A time of 0 is raised, so that it can be a divisor.
    times = table[by].where(table.status == "optimal", math.inf).clip(lower=np.finfo(float).tiny)
    fastest = times.groupby(table.formulation).transform("min")
    all_ratios = (times / fastest).fillna(math.inf)
    right_edge = 1.5 * max([2, *all_ratios[np.isfinite(all_ratios)]])
    ax = axes_for(ax)
    for name, style in _styles(comparison).items():
        ratios = np.sort(all_ratios[table.backend == name])
        certified = ratios[np.isfinite(ratios)]
        corners = np.unique(np.r_[1, certified, right_edge])
        fractions = np.searchsorted(ratios, corners, side="right") / len(ratios)
        label = f"{_label(comparison, name)}: {len(certified)} of {len(ratios)}"
        ax.step(corners, fractions, where="post", markevery=slice(-1), markersize=4, label=label, **style)
    ax.set_xscale("log", base=2)
    ax.set(xlim=(0.95, right_edge), xlabel=f"{by.replace('_', ' ')}, relative to the fastest back end")
    ax.set(ylim=(-0.02, 1.02), ylabel="fraction of formulations")
    ax.set(title=f"Certified to {comparison.tol:g}")
    ax.xaxis.set_major_formatter("{x:g}×")
    legend_beside(ax)
    return ax


def _draw_together(comparison: Comparison, draw: _DrawTrial, ax: Axes) -> Axes:
    """Draw all trials on one axes. The colour tells the back end, and the marker tells the formulation."""
    styles = _styles(comparison)
    markers = {name: _marker(number) for number, name in enumerate(_formulations(comparison))}
    for trial in comparison.rows:
        if math.isfinite(trial.gap):
            draw(ax, trial, styles[trial.backend] | {"marker": markers[trial.formulation]})
    _label_axes(ax, comparison.rows, comparison.tol, title_lines=[])
    _show_two_time_labels(ax)
    handles = [Line2D([], [], color=style["color"], label=_label(comparison, name)) for name, style in styles.items()]
    for name, marker in markers.items():
        handles.append(Line2D([], [], color="grey", linestyle="", marker=marker, label=literal(name)))
    legend_beside(ax, handles=[*handles, *_common_legend_entries()])
    return ax


def _draw_in_panels(comparison: Comparison, draw: _DrawTrial) -> Axes:
    """Draw the trials of each formulation in a panel of a new figure, and return the first panel."""
    names = _formulations(comparison)
    styles = _styles(comparison)
    panels = _new_panels(len(names))
    for number, (name, panel) in enumerate(zip(names, panels, strict=True)):
        trials = [trial for trial in comparison.rows if trial.formulation == name]
        for trial in trials:
            if math.isfinite(trial.gap):
                draw(panel, trial, styles[trial.backend])
        _label_axes(panel, trials, comparison.tol, title_lines=[fill(literal(name), _TITLE_WIDTH)])
        if number % _COLUMNS > 0:
            panel.set_ylabel("")
    _show_two_time_labels(panels[0])  # the panels share their axes' limits
    handles = [Line2D([], [], label=_label(comparison, name), **style) for name, style in styles.items()]
    panels[0].figure.legend(handles=[*handles, *_common_legend_entries()], loc="outside right upper", **LEGEND_STYLE)
    return panels[0]


def _new_panels(count: int) -> Sequence[Axes]:
    rows = math.ceil(count / _COLUMNS)
    columns = min(count, _COLUMNS)
    size = _PANEL_INCHES * columns + _LEGEND_INCHES, _PANEL_INCHES * rows + 0.5
    _, grid = plt.subplots(rows, columns, sharex=True, sharey=True, squeeze=False, figsize=size, layout="constrained")
    for panel in grid.flat:
        panel.tick_params(labelbottom=True)
    for unused in grid.flat[count:]:
        unused.remove()
    return list(grid.flat[:count])


def _draw_trace(ax: Axes, trial: Trial, style: _Style) -> None:
    """Draw every run as a dot, and join the runs that have a smaller gap than all quicker runs."""
    seconds, gaps = np.array(sorted(trial.trace)).T
    gaps = np.clip(gaps, _SMALLEST_GAP, 1)
    is_best_so_far = gaps == np.minimum.accumulate(gaps)
    ax.plot(seconds[is_best_so_far], gaps[is_best_so_far], ".-", color=style["color"], linewidth=1, markersize=4)
    ax.plot(seconds[~is_best_so_far], gaps[~is_best_so_far], ".", color=style["color"], markersize=4, alpha=0.4)
    _draw_outcome(ax, trial, style)


def _draw_outcome(ax: Axes, trial: Trial, style: _Style) -> None:
    """Draw the marker of the run that the table reports. It is hollow if the run is not certified."""
    colour = style["color"]
    face = colour if trial.status == "optimal" else "none"
    gap = np.clip(trial.gap, _SMALLEST_GAP, 1)
    ax.scatter(trial.seconds, gap, s=45, marker=style["marker"], facecolors=face, edgecolors=colour, zorder=3)


def _label_axes(ax: Axes, trials: Sequence[Trial], tol: float, title_lines: list[str]) -> None:
    """Set the scales, the labels and the line at `tol`. The title also counts the trials that could not be drawn."""
    missing = sum(not math.isfinite(trial.gap) for trial in trials)
    if missing:
        title_lines = [*title_lines, f"{missing} of {len(trials)} runs gave no gap"]
    ax.axhline(tol, color="grey", linestyle=":", linewidth=1)
    ax.set(xscale="log", yscale="log", ylim=(0.3 * _SMALLEST_GAP, 3))
    ax.set(xlabel="seconds", ylabel="relative duality gap")
    ax.set_title("\n".join(title_lines), fontsize="medium")
    ax.tick_params(axis="x", which="minor", labelbottom=False)


def _show_two_time_labels(ax: Axes) -> None:
    """Widen the time axis if it holds fewer than two powers of ten, since only those are labelled."""
    low, high = np.log10(ax.get_xlim())
    if math.floor(high) <= math.ceil(low):
        ax.set_xlim(10 ** math.floor(low), 10 ** math.ceil(high))


def _common_legend_entries() -> list[Line2D]:
    return [
        Line2D([], [], color="grey", linestyle="", marker="o", markerfacecolor="none", label="not certified"),
        Line2D([], [], color="grey", linestyle=":", label="tol"),
    ]


def _formulations(comparison: Comparison) -> list[str]:
    return list(dict.fromkeys(trial.formulation for trial in comparison.rows))


def _styles(comparison: Comparison) -> dict[str, _Style]:
    """Return the colour and the marker of each back end."""
    names = dict.fromkeys(trial.backend for trial in comparison.rows)
    return {name: {"color": f"C{number}", "marker": _marker(number)} for number, name in enumerate(names)}


def _marker(number: int) -> str:
    return _MARKERS[number % len(_MARKERS)]


def _label(comparison: Comparison, backend: str) -> str:
    """Return the back end's name for a legend, with the methods that finished any of its answers."""
    finishers = {trial.finished_by for trial in comparison.rows if trial.backend == backend and trial.finished_by}
    return literal(credit(backend, " or ".join(sorted(finishers)) or None))
