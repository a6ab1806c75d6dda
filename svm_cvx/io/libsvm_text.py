"""LIBSVM's text format for rows, 'label index:value …'."""

import io
import re
from typing import Any

import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import Vector
from svm_cvx.base.errors import InputError
from svm_cvx.base.limits import require_memory
from svm_cvx.io.text_files import Costs

COSTS = Costs(b":", per_value=40, per_line=320)  # an index and its value are parsed, renumbered and copied

# Explanations of why a line cannot be parsed. The first pattern that the line matches is used.
_CAUSES = {
    r"@(?i:relation|attribute)|%": "If this is ARFF, use --format arff",
    r"(?!.*\d:)(.*[,;\t]|\S+ +[-+.\d])": "If this is a table, use --format csv",
    r"[-+]?\d+(,[-+]?\d+)+\s": "It has several labels, as in multi-label data. Give each row one label",
    r"\S+:": "It has no label, or a label with a row weight. Start each row with its label alone",
    r"[^-+.\d]": "Its label is not a number. Number the classes; if this is a table, use --format csv",
    r".*\scost:": "It has a row weight, 'cost'. Remove it, and give sample_weight in Python",
    r".*:[-+]?\d*,\d": "Its values have commas. Use decimal points, and spaces between entries",
}


def parse_libsvm(lines: list[str], first_line: int = 1) -> tuple[Any, Vector]:
    """Return X, with index j in column j, and y. Each line must include its line break."""
    try:
        X, y = _parse(lines)
    except (ValueError, OverflowError) as failure:
        # scikit-learn's parser does not say which line failed, so find the line by bisection.
        error = failure
        low, high = 0, len(lines)
        while high - low > 1:
            middle = (low + high) // 2
            try:
                _parse(lines[low:middle])
                low = middle
            except (ValueError, OverflowError) as failure:
                high = middle
                error = failure
        raise _refusal(lines[low].partition("#")[0].strip(), first_line + low, error) from None
    if len(y) == 0:
        raise InputError("it has no rows.")
    return X, y


def _parse(lines: list[str]) -> Any:
    from sklearn.datasets import load_svmlight_file  # imported late, because it is slow to load

    text = io.BytesIO()
    text.writelines(line.encode() for line in lines)
    text.seek(0)
    return load_svmlight_file(text, zero_based=True)


def _refusal(line: str, number: int, error: Exception) -> InputError:
    if isinstance(error, OverflowError):
        index = max(map(int, re.findall(r"(\d+):", line)), default=0)
        require_memory(64 * index, f"Feature index {index:,} on line {number}", "Renumber the features.")
    cause = next((cause for pattern, cause in _CAUSES.items() if re.match(pattern, line)), None)
    if cause is None:
        malformed = [word for word in line.split()[1:] if not re.fullmatch(r"(\d+|qid):[-+.\deE]+", word)]
        cause = f"{malformed[0][:40]!r} is not an index with a number" if malformed else str(error).rstrip(".")
    return InputError(
        f"line {number} ({line[:40]!r}) is not LIBSVM text, 'label index:value …' with rising indices. {cause}."
    )


def first_index(X: Any) -> int:
    """Return the index that the features appear to start at: 0 if that index occurs, and otherwise 1."""
    return 0 if (X.indices == 0).any() else 1


def rebased(X: Any, base: int, features: int = 1) -> Any:
    """Return the parsed rows with index `base` in column 0, and with at least `features` columns.

    An index below the base goes to an extra last column, which a model treats as a feature that it never saw.
    """
    width = max(X.shape[1] - base, features)
    indices = X.indices - base
    is_below_base = indices < 0
    if is_below_base.any():
        indices = np.where(is_below_base, width, indices)
        width += 1
    return sparse.csr_array((X.data, indices, X.indptr), (X.shape[0], width))
