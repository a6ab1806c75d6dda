"""Pictures of how results change with a parameter: paths, the risk bound, and a search's grid."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from svm_cvx.api.solution import Solution, result_of
from svm_cvx.base.arrays import Vector
from svm_cvx.base.errors import InputError, UnsupportedError
from svm_cvx.plots.canvas import axes_for, legend_beside, literal
from svm_cvx.reduction.protocol import Reduction
from svm_cvx.reduction.textbook import Textbook
from svm_cvx.theory.risk import bounds_by_rho

_DARKEST_FRACTION = 0.4  # this fraction of a grid's cells, the worst ones, all get the darkest colour
_NAMED_WEIGHTS = 10  # weights that get a colour and a legend entry; Matplotlib's default cycle has ten colours
_RHO_RANGE = 30  # the picture of the risk bound starts at the best ρ divided by this


def plot_path(solutions: Sequence[Solution], *, ax: Axes | None = None) -> Axes:
    """Plot how the solutions along a path change with its parameter.

    Over C or ν, the picture has the fraction of rows that are support vectors. For a classifier it adds the training
    error and the margin, and otherwise the fraction of rows that have a slack. With an L1 penalty, or over a CVXPY
    parameter, it shows each weight instead; or the objective, if your own model has no w.

    Parameters
    ----------
    solutions : sequence of Solution
        Solutions that differ in one parameter, in any order, as from `solve_path`. The parameter may also be another
        argument of the builder, such as `l1`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import svm_cvx as sc
    >>> from svm_cvx import plots
    >>> path = sc.solve_path(sc.soft_margin_primal([[0], [1], [3]], [-1, -1, 1]), [0.1, 1, 10])
    >>> plots.plot_path(path).get_xlabel()
    'C'
    """
    problems = [result_of(solution).reduction for solution in solutions]
    varied = _varied_cvxpy_parameter(problems)
    if varied is not None:
        return _plot_over_cvxpy_parameter(solutions, *varied, axes_for(ax))
    textbooks = [problem for problem in problems if isinstance(problem, Textbook)]
    if len(textbooks) < len(problems):
        raise InputError("plot_path needs solutions of your model that differ in a scalar cvxpy.Parameter.")
    return _plot_over_builder_parameter(solutions, _varied_builder_parameter(textbooks), axes_for(ax))


def _varied_builder_parameter(problems: Sequence[Textbook]) -> str:
    """Return the name of the first parameter that differs along a path, or else of the one that `solve_path` varies."""
    names = [name for problem in problems for name in problem.parameters]
    for name in names:
        if len({getattr(problem, name, None) for problem in problems}) > 1:
            return name
    return names[0] if names else "C"


def _varied_cvxpy_parameter(problems: Sequence[Reduction]) -> tuple[str, Vector] | None:
    """Return the name and the values of the first scalar CVXPY parameter that differs along a path, if there is one."""
    if not problems:
        return None
    settings = [problem.parameter_values() for problem in problems]
    for parameter in settings[0]:
        if parameter.size == 1 and all(parameter in setting for setting in settings):
            values = np.array([np.sum(setting[parameter]) for setting in settings])
            if np.ptp(values) > 0:
                return parameter.name(), values
    return None


def _plot_over_builder_parameter(solutions: Sequence[Solution], name: str, ax: Axes) -> Axes:
    def value_of(solution: Solution) -> float:
        return getattr(solution.formulation, name)

    # The value 0 has no place on a logarithmic axis.
    path = sorted((solution for solution in solutions if value_of(solution) > 0), key=value_of)
    values = [value_of(solution) for solution in path]
    if name == "nu":
        ax.set(xscale="linear", xlabel="ν")
    else:
        ax.set(xscale="log", xlabel=name)
    if any(solution.formulation.l1 for solution in path):
        return _plot_weights(path, values, ax)

    support_fractions = [len(solution.support) / len(solution.alpha) for solution in path]
    lines = ax.plot(values, support_fractions, ".-", label="support vectors")
    if all(result_of(solution).standard_values.is_classifier for solution in path):
        errors = [np.mean(solution.functional_margins <= 0) for solution in path]
        lines += ax.plot(values, errors, ".-", label="training errors")
        right = ax.twinx()
        lines += right.plot(values, [solution.margin for solution in path], "k--", label="margin (right)")
        right.set(yscale="log", ylabel="margin")
    else:
        lines += ax.plot(values, [np.mean(solution.xi > 0) for solution in path], ".-", label="rows outside")
    ax.set(ylabel="fraction of rows", ylim=(0, 1.02))
    ax.legend(handles=lines, loc="best" if name == "nu" else "upper right")
    return ax


def _plot_over_cvxpy_parameter(solutions: Sequence[Solution], name: str, values: Vector, ax: Axes) -> Axes:
    path = [solutions[index] for index in np.argsort(values)]
    values = np.sort(values)
    ax.set(xscale="log" if values[0] > 0 else "linear", xlabel=literal(name))
    with suppress(UnsupportedError):  # a user's model need not have a w
        if all(solution.w is not None for solution in path):
            return _plot_weights(path, values.tolist(), ax)
    ax.plot(values, [solution.objective for solution in path], ".-")
    ax.set(ylabel="objective")
    return ax


def _plot_weights(path: list[Solution], values: list[float], ax: Axes) -> Axes:
    """Draw a curve for each weight that is not always 0. The largest get colours and names, and the rest are grey."""
    stacked = np.array([solution.w for solution in path])
    weights = stacked.reshape(len(path), -1)
    names = _weight_names(path[0], stacked.shape[1:])
    used = np.flatnonzero(weights.any(axis=0))
    largest_first = used[np.argsort(-np.abs(weights[:, used]).sum(axis=0))]
    named, others = np.split(largest_first, [_NAMED_WEIGHTS])
    ax.plot(values, weights[:, others], color="lightgrey", linewidth=0.8)
    handles = []
    for column in named:
        handles += ax.plot(values, weights[:, column], ".-", label=literal(names[column]))
    ax.set(ylabel="weight")
    if not weights.all():
        ax.set(title=f"{len(used):,} of {weights.shape[1]:,} weights are nonzero somewhere on the path")
    legend_beside(ax, handles=handles)
    return ax


def _weight_names(solution: Solution, shape: tuple[int, ...]) -> Sequence[str]:
    """Return the features' names if the data had any, and otherwise "w[0]", "w[1]" and so on."""
    like = result_of(solution).reduction.like
    if like is not None and like.sample.feature_names:
        return like.sample.feature_names
    return [f"w{list(index)}" for index in np.ndindex(shape)]


def plot_bound(solution: Solution, *, delta: float = 0.05, radius: float | None = None, ax: Axes | None = None) -> Axes:
    """Plot the terms of `theory.risk_bound` and their sum against the margin ρ, and mark the ρ that it chooses.

    Parameters
    ----------
    solution : Solution
        A solution of a hard margin, a soft margin or ν-SVC.
    delta : float, default 0.05
        The probability δ with which the bound may fail.
    radius : float, optional
        A bound on the norm of every possible row, as in `theory.risk_bound`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import svm_cvx as sc
    >>> from svm_cvx import plots
    >>> solution = sc.hard_margin_primal([[-1], [1]] * 500, [-1, 1] * 500).solve()
    >>> plots.plot_bound(solution, radius=1).get_xlabel()
    'ρ'
    """
    bounds = bounds_by_rho(solution, delta, radius)
    rhos, values = np.array([(bound.rho, bound.value) for bound in bounds]).T
    best = values.argmin()
    ax = axes_for(ax)
    for name in bounds[best].terms:
        ax.plot(rhos, [bound.terms[name] for bound in bounds], label=name)
    ax.plot(rhos, values, color="black", linewidth=2, label="their sum")
    ax.plot(rhos[best], values[best], "ko", label=f"minimum: {values[best]:.3g}", clip_on=False)
    ax.set(xscale="log", xlabel="ρ", xlim=(rhos[best] / _RHO_RANGE, rhos[-1]))
    ax.set(ylabel="bound on the risk", ylim=(0, max(1, 1.5 * values[best])))
    legend_beside(ax)
    return ax


def plot_grid(search: Any, *, ax: Axes | None = None) -> Axes:
    """Plot the cross-validated score of each C and gamma as a heat map, with a frame around the best cell.

    Parameters
    ----------
    search : SVCCV or SVRCV
        A fitted search.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from svm_cvx import plots
    >>> from svm_cvx.estimator import SVCCV
    >>> search = SVCCV(Cs=[1, 10], gammas=[0.1, 1], cv=2).fit([[0], [1], [4], [5]], [0, 0, 1, 1])
    >>> plots.plot_grid(search).images[0].get_array().shape
    (2, 2)
    """
    if not hasattr(search, "cv_results_") or "C" not in search.cv_results_["params"][0]:
        raise InputError(f"plot_grid takes a fitted SVCCV or SVRCV. This {type(search).__name__} has no grid of C.")
    cells = search.cv_results_["params"]
    scores = search.cv_results_["mean_test_score"]
    C_labels, columns = _ticks([cell["C"] for cell in cells])
    gamma_labels, rows = _ticks([cell.get("gamma", "") for cell in cells])
    table = np.full((len(gamma_labels), len(C_labels)), np.nan)
    table[rows, columns] = scores

    ax = axes_for(ax)
    darkest = _darkest_score(scores)
    image = ax.imshow(table, origin="lower", aspect="auto", vmin=darkest)
    ax.figure.colorbar(image, label="mean held-out score", extend="min" if darkest > np.nanmin(scores) else "neither")
    best = search.best_index_
    ax.add_patch(Rectangle((columns[best] - 0.5, rows[best] - 0.5), 1, 1, fill=False, edgecolor="red", linewidth=2))
    ax.set_xticks(range(len(C_labels)), C_labels, rotation=45)
    ax.set_yticks(range(len(gamma_labels)), gamma_labels)
    title = f"best: {scores[best]:.4g} at C = {C_labels[columns[best]]}"
    if "gamma" in cells[0]:
        title += f", gamma = {gamma_labels[rows[best]]}"
        ax.set(ylabel="gamma")
    ax.set(xlabel="C", title=title)
    return ax


def _darkest_score(scores: Vector) -> float:
    """Return the low end of the colour scale. If that were the worst score, the good cells would all look alike."""
    quantile = np.nanquantile(scores, _DARKEST_FRACTION, method="lower")
    return float(quantile if quantile < np.nanmax(scores) else np.nanmin(scores))


def _ticks(values: list[Any]) -> tuple[list[str], list[int]]:
    """Return the labels of the distinct values, sorted with numbers before words, and each value's index among them."""
    distinct = sorted(set(values), key=lambda value: (isinstance(value, str), value))
    labels = [value if isinstance(value, str) else f"{value:.5g}" for value in distinct]
    return labels, [distinct.index(value) for value in values]
