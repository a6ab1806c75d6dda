"""Pictures of solutions, paths, bounds, searches and comparisons of solvers. They need Matplotlib.

Each function draws on the axes `ax`, or on a new figure if none is given, and returns the axes.
"""

from svm_cvx.plots.comparisons import plot_comparison, plot_convergence, plot_profile
from svm_cvx.plots.curves import plot_bound, plot_grid, plot_path
from svm_cvx.plots.rows import plot_boundary, plot_margins

__all__ = [
    "plot_bound",
    "plot_boundary",
    "plot_comparison",
    "plot_convergence",
    "plot_grid",
    "plot_margins",
    "plot_path",
    "plot_profile",
]
