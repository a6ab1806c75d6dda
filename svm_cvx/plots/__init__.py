"""Pictures. Each function draws on `ax`, or on a new figure, and returns the axes."""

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
