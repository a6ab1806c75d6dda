"""What all pictures share: the default figure, the legend's style, and the escaping of users' text."""

from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

LEGEND_STYLE: dict[str, Any] = {"frameon": False, "fontsize": "small"}

_FIGURE_INCHES = (7.5, 4.2)


def axes_for(ax: Axes | None) -> Axes:
    """Return `ax`, or the axes of a new figure if it is None."""
    if ax is None:
        # Unlike "constrained", this layout also keeps the labels inside the figure when the aspect ratio is fixed.
        _, ax = plt.subplots(figsize=_FIGURE_INCHES, layout="compressed")
    return ax


def legend_beside(ax: Axes, **options: Any) -> None:
    """Draw the legend to the right of the axes, where it hides no data."""
    ax.legend(loc="upper left", bbox_to_anchor=(1.01, 1), **LEGEND_STYLE, **options)


def literal(text: Any) -> str:
    """Return the text with its dollar signs escaped, since Matplotlib reads what lies between two as a formula."""
    return str(text).replace("$", r"\$")
