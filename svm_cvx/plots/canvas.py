"""What all pictures share."""

from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

LEGEND: dict[str, Any] = {"frameon": False, "fontsize": "small"}


def axes_for(ax: Axes | None) -> Axes:
    return plt.subplots(figsize=(7.5, 4.2), layout="constrained")[1] if ax is None else ax


def legend_beside(ax: Axes, **options: Any) -> None:
    ax.legend(loc="upper left", bbox_to_anchor=(1.01, 1), **LEGEND, **options)


def literal(text: Any) -> str:
    """Matplotlib would read what lies between dollar signs as a formula."""
    return str(text).replace("$", r"\$")
