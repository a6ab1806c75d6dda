"""The types that a record's header must have, so that a damaged file is refused on loading, and does not fail later."""

from types import NoneType
from typing import Any

import numpy as np

# A schema is a type; a tuple of schemas, one of which must fit; a list with the schema of its items; or a dictionary
# of schemas by name, where the name ... stands for any. An entry that is missing is left to the code that reads it.
_NUMBER = int, float, np.number
_FLAG = bool, np.bool_
_INDEX = int, np.integer
_NAMES = NoneType, [str]
_MEASURED = NoneType, _NUMBER
_CONDITION = {"residual": _MEASURED, "ok": _FLAG, "worst_rows": [_INDEX], "requires": str, "evidence": str}
_REPORT = {
    **dict.fromkeys(("gap", "roundoff", "primal_objective", "dual_objective"), _MEASURED),
    "tol": _NUMBER,
    "conditions": {...: _CONDITION},
    "notes": [str],
}
_TRAINING = {
    "C": (NoneType, _NUMBER),
    "p": _NUMBER,
    "fit_intercept": _FLAG,
    "is_plain": _FLAG,
    "builder": str,
    "parameters": (NoneType, {...: _NUMBER}),
    "class_weights": (NoneType, [_NUMBER]),
    "intercept_scaling": (NoneType, _NUMBER),
}
_COLUMN = {
    "source": _INDEX,
    "fill": (NoneType, str, _NUMBER, _FLAG),
    "categories": (NoneType, [(NoneType, str, _NUMBER, _FLAG)]),
    "dropped": (NoneType, _INDEX),
    "refuses_unseen": _FLAG,
}
_MODEL = {
    "task": str,
    "kernel": {"name": str},
    "features": _INDEX,
    "feature_names": _NAMES,
    "training": (NoneType, _TRAINING),
    "layout": {"index_base": (NoneType, _INDEX), "columns": _NAMES, "features": _NAMES, "label": (NoneType, str)},
    "tie_ranks": (NoneType, [_INDEX]),
    "encoding": (NoneType, {"width": _INDEX, "columns": [_COLUMN]}),
    **dict.fromkeys(("against_rest", "breaks_ties", "zero_to_second", "scores_by_pair"), _FLAG),
    "reports": [_REPORT],
}
_HEADER = _MODEL | {
    "format": str,
    "version": _INDEX,
    "arrays": [str],
    "members": [_MODEL],
    "keeps_labels": _FLAG,
    "calibrations": [{"method": str, "curves": list}],
}


def require_types(header: Any) -> None:
    """Raise `ValueError`, with the name of the first entry that has another type than the format gives it."""
    if (place := _first_misfit(header, _HEADER, "header")) is not None:
        raise ValueError(f"{place} has the wrong type")


def _first_misfit(value: Any, schema: Any, place: str) -> str | None:
    """Return the path of the first entry that does not fit the schema, or None. `place` is the path of `value`."""
    if isinstance(schema, tuple):
        misfits = [_first_misfit(value, option, place) for option in schema]
        return None if None in misfits else misfits[-1]
    if isinstance(schema, list) and isinstance(value, list | tuple):
        children = [(item, schema[0], f"{place}[{k}]") for k, item in enumerate(value)]
    elif isinstance(schema, dict) and isinstance(value, dict):
        children = [
            (item, schema.get(name, schema.get(..., object)), f"{place}.{name}") for name, item in value.items()
        ]
    else:
        return None if isinstance(schema, type) and isinstance(value, schema) else place
    return next(filter(None, (_first_misfit(*child) for child in children)), None)
