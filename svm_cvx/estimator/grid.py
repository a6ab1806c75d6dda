"""The values of C and γ that a search tries, and its table of results."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
from scipy.stats import rankdata

from svm_cvx.base.arrays import Vector
from svm_cvx.base.errors import InputError
from svm_cvx.data import validation

# The default ranges, as powers of 2 times the data's own scale, in steps of 4. Both hold the estimators' defaults.
C_POWERS, GAMMA_POWERS = (-4, 12), (-10, 4)


def axis(given: Any, name: str, powers: tuple[int, int], scale: float, words: tuple[str, ...] = ()) -> list[Any]:
    """The values as they are given; or so many of them, or the default number, over the default range."""
    if given is None or isinstance(given, Integral):
        low, high = powers
        count = 1 + (high - low) // 2 if given is None else validation.whole_number(given, name, at_least=2)
        return (scale * np.exp2(np.linspace(low, high, count))).tolist()
    if isinstance(given, str) or not isinstance(given, Iterable) or not (values := list(given)):
        raise InputError(f"{name} is {given!r}, but it must be a list of values, or the number of values to try.")
    return [value if value in words else validation.number(value, f"A value in {name}", above=0) for value in values]


def results_of(cells: list[dict[str, Any]], scores: Vector, gaps: Vector) -> dict[str, Any]:
    """Laid out as those of `GridSearchCV`, from the scores and gaps of cells × folds."""
    means = scores.mean(axis=1)
    columns = {f"param_{name}": [cell[name] for cell in cells] for name in cells[0]}
    return {
        **{name: np.array(values, object if str in map(type, values) else float) for name, values in columns.items()},
        "params": cells,
        **{f"split{k}_test_score": column for k, column in enumerate(scores.T)},
        "mean_test_score": means,
        "std_test_score": scores.std(axis=1),
        "rank_test_score": rankdata(np.where(np.isnan(means), np.inf, -means), method="min").astype(np.int32),
        "max_gap": gaps.max(axis=1),
    }
