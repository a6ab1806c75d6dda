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
C_POWERS = (-4, 12)
GAMMA_POWERS = (-10, 4)


def axis(given: Any, name: str, powers: tuple[int, int], scale: float, words: tuple[str, ...] = ()) -> list[Any]:
    """Return the values of one parameter to try.

    `given` is a list of positive numbers or `words`; or the number of values to spread over the default range, which
    is `scale` times 2 to the `powers`; or None, for that range in steps of 4.
    """
    if given is None or isinstance(given, Integral):
        low, high = powers
        count = 1 + (high - low) // 2 if given is None else validation.whole_number(given, name, at_least=2)
        return (scale * np.exp2(np.linspace(low, high, count))).tolist()
    values = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else []
    if not values:
        raise InputError(f"{name} is {given!r}, but it must be a list of values, or the number of values to try.")
    return [value if value in words else validation.number(value, f"A value in {name}", above=0) for value in values]


def results_of(cells: list[dict[str, Any]], scores: Vector, gaps: Vector) -> dict[str, Any]:
    """Return a table like the `cv_results_` of `GridSearchCV`. `scores` and `gaps` have the shape cells × folds."""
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
