"""Pictures of solutions. Each function draws on `ax`, or on a new figure, and returns the axes."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from svm_cvx.analysis.comparison import Comparison
from svm_cvx.analysis.support_sets import analyze_support
from svm_cvx.analysis.trials import Trial
from svm_cvx.base.arrays import Vector, dense
from svm_cvx.base.errors import InputError
from svm_cvx.formulations.regression import RegressionSolution
from svm_cvx.formulations.svdd import BallSolution
from svm_cvx.solution import Solution, credit, is_classifier, require_classifier, scorer_of
from svm_cvx.theory.risk import bounds_by_rho

__all__ = ["plot_bound", "plot_boundary", "plot_comparison", "plot_grid", "plot_margins", "plot_path"]

_CLASS_COLOURS = ("#0072B2", "#D55E00")
_GRID = 250  # points along an axis
_DARKEST_SHARE = 0.4  # of a grid's cells
_NAMED_WEIGHTS = 10  # as many as there are colours
_ON_MARGIN = 1e-5  # units; a general solver's rows come this near
_RINGS: dict[str, dict[str, Any]] = {
    "marginal support vector": {"marker": "o", "edgecolors": "black"},
    "marginal, in some optima only": {"marker": "o", "edgecolors": "black", "linestyle": ":"},
    "outlier": {"marker": "s", "edgecolors": "dimgrey"},
}

_Drawing = tuple[Axes, Vector, list[Any], list[Any]]  # the rows' places, and the legend before and after the rings


def plot_boundary(solution: Solution, *, ax: Axes | None = None) -> Axes:
    """The rows, f = 0, the margins and the kinds of support vector, for two features.

    For a regression it is the tube: over the one feature, or with more of them, over the prediction.
    """
    scorer = scorer_of(solution)
    ax, places, marks, lines = (_draw_tube if isinstance(scorer, RegressionSolution) else _draw_boundary)(scorer, ax)
    ax.set(title=solution.formulation.name)
    _legend(ax, handles=[*marks, *_rings(ax, solution, places), *lines])
    return ax


def _draw_boundary(solution: Solution, ax: Axes | None) -> _Drawing:
    sample = solution.formulation.sample
    if sample.X.shape[1] != 2 or sample.kernel == "precomputed":
        raise InputError("A boundary can be drawn for two features only. For a classifier, use plot_margins.")
    ax, X = _axes(ax), np.asarray(dense(sample.X))
    seen, centre = X, None
    if isinstance(solution, BallSolution) and (centre := solution.w) is not None:
        seen = np.vstack([X, centre - solution.radius, centre + solution.radius])
        ax.set_aspect("equal")
    pad = 0.15 * np.where(np.ptp(seen, axis=0) > 0, np.ptp(seen, axis=0), 1)
    grid = np.meshgrid(*np.linspace(seen.min(axis=0) - pad, seen.max(axis=0) + pad, _GRID).T)
    scores = solution.decision_function(np.reshape(grid, (2, -1)).T).reshape(_GRID, _GRID)
    ax.contourf(*grid, scores, [-1e300, 0, 1e300], colors=_CLASS_COLOURS, alpha=0.07)
    ax.contour(*grid, scores, [0], colors="black", linewidths=1.5)
    lines = [Line2D([], [], color="k", label="f = 0")]
    if is_classifier(solution):
        signs, names = sample.terms.signs, [f"class {_literal(label)}" for label in solution.classes]
        if (target := _target(solution)) > 0:
            ax.contour(*grid, scores, [-target, target], colors="black", linestyles="--", linewidths=0.8)
            lines.append(Line2D([], [], color="k", linestyle="--", label=f"f = ±{target:.3g}"))
    else:
        signs, names = np.where(solution.xi > 0, -1, 1), ["outside", "inside"]
    handles: list[Any] = [
        ax.scatter(X[signs == sign, 0], X[signs == sign, 1], s=18, color=colour, label=name, zorder=3)
        for sign, name, colour in zip((-1, 1), names, _CLASS_COLOURS, strict=True)
    ]
    if centre is not None:
        handles += ax.plot(*centre, "k+", markersize=10, label="centre")
    labels = sample.feature_names or ("x₁", "x₂")
    ax.set(xlabel=_literal(labels[0]), ylabel=_literal(labels[1]))
    return ax, X, handles, lines


def _draw_tube(solution: Any, ax: Axes | None) -> _Drawing:
    ax, sample, y = _axes(ax), solution.formulation.sample, solution.formulation.y
    if sample.X.shape[1] == 1 and sample.kernel != "precomputed":
        x, name = np.asarray(dense(sample.X))[:, 0], _literal((sample.feature_names or ("x",))[0])
        grid = np.linspace(x.min(), x.max(), 2 * _GRID)
        f = solution.predict(grid[:, None])
    else:
        x, name = solution.predict(solution.formulation.X), "f(x)"
        f = grid = np.array([x.min(), x.max()])
    handles = [ax.scatter(x, y, s=18, color=_CLASS_COLOURS[0], label="rows"), *ax.plot(grid, f, "k", label="f")]
    if (epsilon := solution.epsilon) > 0:
        style: dict[str, Any] = {"color": _CLASS_COLOURS[1], "alpha": 0.2, "linewidth": 0}
        handles.append(ax.fill_between(grid, f - epsilon, f + epsilon, label=f"f ± {epsilon:.3g}", **style))
    ax.set(xlabel=name, ylabel="y")
    return ax, np.column_stack([x, y]), handles, []


def _rings(ax: Axes, solution: Solution, places: Vector) -> list[Any]:
    """About the support vectors, by their kind."""
    groups: tuple[Any, ...] = ((), (), ())
    if scorer_of(solution) is solution:
        kinds = analyze_support(solution)
        groups = (np.intersect1d(kinds.marginal, kinds.always), kinds.sometimes, kinds.outliers)
    elif len(solution.alpha) == len(places):  # of a variant only this optimum is known
        is_inside = solution.xi[solution.support] > _ON_MARGIN * solution.formulation.standard_form.unit()
        groups = (solution.support[~is_inside], (), solution.support[is_inside])
    return [
        ax.scatter(places[rows, 0], places[rows, 1], s=110, facecolors="none", label=name, **style)
        for (name, style), rows in zip(_RINGS.items(), groups, strict=True)
        if len(rows)
    ]


def _target(solution: Solution) -> float:
    """The yf(x) of a classifier's margin."""
    return getattr(solution, "rho", 1.0)


def plot_comparison(comparison: Comparison, *, ax: Axes | None = None) -> Axes:
    """Time against the gap reached: a colour for each back end, and a shape for each formulation."""
    ax, rows = _axes(ax), comparison.rows
    colours = {name: f"C{k}" for k, name in enumerate(dict.fromkeys(map(_who, rows)))}
    shapes = {name: "o^sDvPX*"[k % 8] for k, name in enumerate(dict.fromkeys(row.formulation for row in rows))}
    drawn = [row for row in rows if np.isfinite(row.gap)]
    for row in drawn:
        face = colours[_who(row)] if row.status == "optimal" else "none"
        ax.scatter(
            row.seconds,
            np.clip(row.gap, 1e-16, 1),
            60,
            marker=shapes[row.formulation],
            facecolors=face,
            edgecolors=colours[_who(row)],
        )
    handles = [Line2D([], [], color=colour, linewidth=6, label=_literal(name)) for name, colour in colours.items()]
    handles += [
        Line2D([], [], color="grey", marker=shape, linestyle="", label=_literal(name)) for name, shape in shapes.items()
    ]
    title = "Filled: certified" + f"; {len(rows) - len(drawn)} runs gave no gap" * (len(drawn) < len(rows))
    ax.set(xscale="log", yscale="log", ylim=(3e-17, 3), xlabel="seconds", ylabel="relative duality gap", title=title)
    ax.tick_params(axis="x", which="minor", labelbottom=False)
    _legend(ax, handles=handles)
    return ax


def _who(row: Trial) -> str:
    return credit(row.backend, row.finished_by)


def plot_path(solutions: Sequence[Solution], *, ax: Axes | None = None) -> Axes:
    """Against C, or ν: the shares of support vectors and of rows that are missed, and a classifier's margin.

    With an L1 penalty it is each weight instead: against C, or against l1 if that is what differs.
    """
    for solution in solutions:
        solution.formulation.require_textbook("plot_path")
    name = _varied(solutions)
    path = sorted(
        (s for s in solutions if getattr(s.formulation, name) > 0), key=lambda s: getattr(s.formulation, name)
    )
    ax, values = _axes(ax), [getattr(s.formulation, name) for s in path]
    ax.set(xscale="linear" if name == "nu" else "log", xlabel="ν" if name == "nu" else name)
    if any(s.formulation.l1 for s in path):
        return _plot_weights(path, values, ax)
    lines = ax.plot(values, [len(s.support) / len(s.alpha) for s in path], ".-", label="support vectors")
    if all(map(is_classifier, path)):
        lines += ax.plot(values, [np.mean(s.functional_margins <= 0) for s in path], ".-", label="training errors")
        right = ax.twinx()
        lines += right.plot(values, [s.margin for s in path], "k--", label="margin (right)")
        right.set(yscale="log", ylabel="margin")
    else:
        lines += ax.plot(values, [np.mean(s.xi > 0) for s in path], ".-", label="rows outside")
    ax.set(ylabel="share of rows", ylim=(0, 1.02))
    ax.legend(handles=lines, loc="best" if name == "nu" else "upper right")
    return ax


def _varied(solutions: Sequence[Solution]) -> str:
    """The first parameter that differs along a path; or else the one that `solve_path` varies."""
    names = [name for s in solutions for name in s.formulation.parameters]
    differing = [name for name in names if len({getattr(s.formulation, name, None) for s in solutions}) > 1]
    return [*differing, *names, "C"][0]


def _plot_weights(path: list[Solution], values: list[float], ax: Axes) -> Axes:
    weights = np.array([s.w for s in path])
    names = path[0].formulation.sample.feature_names or [f"w[{j}]" for j in range(weights.shape[1])]
    used = np.flatnonzero(weights.any(axis=0))
    first, others = np.split(used[np.argsort(-np.abs(weights[:, used]).sum(axis=0))], [_NAMED_WEIGHTS])
    ax.plot(values, weights[:, others], color="lightgrey", linewidth=0.8)
    handles = [ax.plot(values, weights[:, j], ".-", label=_literal(names[j]))[0] for j in first]
    ax.set(ylabel="weight", title=f"{len(used):,} of {weights.shape[1]:,} weights leave 0")
    _legend(ax, handles=handles)
    return ax


def plot_margins(solution: Solution, *, ax: Axes | None = None) -> Axes:
    """The distribution of yf(x) in each class."""
    require_classifier(solution := scorer_of(solution), "plot_margins")
    ax, margins, signs = _axes(ax), solution.functional_margins, solution.formulation.sample.terms.signs
    labels, target = [f"class {_literal(label)}" for label in solution.classes], _target(solution)
    span = min(margins.min(), -0.1 * target), max(margins.max(), 1.1 * target)
    ax.hist([margins[signs < 0], margins[signs > 0]], 50, range=span, stacked=True, color=_CLASS_COLOURS, label=labels)
    ax.axvline(0, color="black", label="boundary")
    ax.axvline(target, color="black", linestyle="--", label="margin")
    ax.set(xlabel="yf(x)", ylabel="rows")
    ax.legend()
    return ax


def plot_bound(solution: Solution, *, delta: float = 0.05, radius: float | None = None, ax: Axes | None = None) -> Axes:
    """The terms of `theory.risk_bound` against ρ, and the ρ that it picks."""
    ax, bounds = _axes(ax), bounds_by_rho(solution, delta, radius)
    rhos, best = [bound.rho for bound in bounds], min(bounds, key=lambda bound: bound.value)
    for name in best.terms:
        ax.plot(rhos, [bound.terms[name] for bound in bounds], label=name)
    ax.plot(rhos, [bound.value for bound in bounds], color="black", linewidth=2, label="their sum")
    ax.plot(best.rho, best.value, "ko", label=f"least: {best.value:.3g}", clip_on=False)
    ax.set(
        xscale="log",
        xlabel="ρ",
        ylabel="bound on the risk",
        xlim=(best.rho / 30, rhos[-1]),
        ylim=(0, max(1, 1.5 * best.value)),
    )
    _legend(ax)
    return ax


def plot_grid(search: Any, *, ax: Axes | None = None) -> Axes:
    """The cross-validated score of each C and gamma of a fitted `SVCCV` or `SVRCV`, with the best cell framed."""
    if not hasattr(search, "cv_results_") or "C" not in search.cv_results_["params"][0]:
        raise InputError(f"plot_grid takes a fitted SVCCV or SVRCV. This {type(search).__name__} has no grid of C.")
    cells, scores = search.cv_results_["params"], search.cv_results_["mean_test_score"]
    (Cs, columns), (gammas, rows) = (_ticks([cell.get(name, "") for cell in cells]) for name in ("C", "gamma"))
    table = np.full((len(gammas), len(Cs)), np.nan)
    table[rows, columns] = scores
    # The colours go to the better cells: a few hopeless ones would leave no contrast between those.
    low = np.nanquantile(scores, _DARKEST_SHARE, method="lower")
    low = np.nanmin(scores) if low == np.nanmax(scores) else low
    image = (ax := _axes(ax)).imshow(table, origin="lower", aspect="auto", vmin=low)
    ax.figure.colorbar(image, label="mean held-out score", extend="min" if low > np.nanmin(scores) else "neither")
    best = search.best_index_
    ax.add_patch(Rectangle((columns[best] - 0.5, rows[best] - 0.5), 1, 1, fill=False, edgecolor="red", linewidth=2))
    ax.set_xticks(range(len(Cs)), Cs, rotation=45)
    ax.set_yticks(range(len(gammas)), gammas)
    where = f"C = {Cs[columns[best]]}" + f", gamma = {gammas[rows[best]]}" * ("gamma" in cells[0])
    ax.set(xlabel="C", ylabel="gamma" * ("gamma" in cells[0]), title=f"best: {scores[best]:.4g} at {where}")
    return ax


def _ticks(values: list[Any]) -> tuple[list[str], list[int]]:
    """The labels of the distinct values, with numbers in order before words, and the place of each value."""
    distinct = sorted(set(values), key=lambda value: (isinstance(value, str), value))
    return [each if isinstance(each, str) else f"{each:.5g}" for each in distinct], list(map(distinct.index, values))


def _axes(ax: Axes | None) -> Axes:
    return plt.subplots(figsize=(7.5, 4.2), layout="constrained")[1] if ax is None else ax


def _legend(ax: Axes, **options: Any) -> None:
    ax.legend(loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False, fontsize="small", **options)


def _literal(text: Any) -> str:
    """Matplotlib would read what lies between dollar signs as a formula."""
    return str(text).replace("$", r"\$")
