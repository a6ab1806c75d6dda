"""What earlier releases stored, converted to today's format. No other module knows the earlier formats.

There were two releases, both numbered 0.1.0:

- The first wrote model format 1. Its only estimator was `SVC`, whose pickle holds the model's private objects.
- The second wrote format 4. Its pickled estimators hold a record of that format.

A record is upgraded from 1 to 4, and from 4 to 5. Each step turns plain data into plain data, and leaves the validation
to today's reader. This module is loaded only when something old is opened.
"""

from dataclasses import asdict
from typing import Any

import numpy as np
from scipy import sparse

from svm_cvx.base.errors import InputError
from svm_cvx.kernels.named import RBF, Polynomial
from svm_cvx.prediction import records
from svm_cvx.prediction.pairs import joined
from svm_cvx.prediction.predictors import Classifier
from svm_cvx.prediction.records import Arrays, Header

State = dict[str, Any]  # the attributes of a pickled object


# Records.


def upgraded_record(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """Return the same model in today's format."""
    if header["version"] in (2, 3):
        raise InputError(
            f"it has format version {header['version']}, which no release wrote. This release reads the versions "
            "1, 4 and 5. Train the model again."
        )
    if header["version"] == 1:
        header, arrays = _from_1_to_4(header, arrays)
    if header["version"] == 4:
        header, arrays = _from_4_to_5(header, arrays)
    return header, arrays


def _from_1_to_4(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """Convert format 1, which holds only classifiers, with arrays `weights_k` and `centres_k` for pair k of classes."""
    classifiers = [_classifier_of_pair(header, arrays, k) for k in range(len(arrays["offsets"]))]
    classifier = joined(None, classifiers)
    upgraded: Arrays = {name: arrays[name] for name in ("offsets", "mean", "scale") if name in arrays}
    upgraded |= records.arrays_for("weights", classifier.weights)
    if classifier.centres is not None:
        upgraded |= records.arrays_for("centres", classifier.centres)
    # Format 4 splits a report into an outline and its numbers. Format 1's full reports are outlines that need none.
    upgraded["report_outlines"] = np.arange(len(header["reports"]))
    upgraded["report_numbers"] = np.empty(0)
    added = {"version": 4, "task": "classification", "encoding": None, "against_rest": False, "breaks_ties": True}
    if header["training"] is not None:
        unrecorded = dict.fromkeys(("parameters", "class_weights", "intercept_scaling"))
        added["training"] = header["training"] | {"builder": "margin"} | unrecorded
    return header | added, upgraded


def _classifier_of_pair(header: Header, arrays: Arrays, k: int) -> Classifier:
    """Return pair k's classifier in the form that `joined` takes. The kernel's parameters stay in the header."""
    kernel = header["kernel"]["name"]
    weights = records.matrix_in(arrays, f"weights_{k}")
    centres = None
    if kernel not in ("linear", "precomputed"):
        centres = records.matrix_in(arrays, f"centres_{k}", header["features"])
        if centres.shape[0] != len(weights):
            raise ValueError(f"weights_{k} has the wrong shape")
    return Classifier(None, kernel, weights, arrays["offsets"][k], centres)


def _from_4_to_5(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """Give each new entry the value that predicts as format 4 did. With no `resolutions`, scores stay as computed."""
    if "members" in header:
        header = header | {"members": list(map(_member_from_4_to_5, header["members"])), "keeps_labels": False}
    else:
        header = _member_from_4_to_5(header)
    return header | {"version": 5, "arrays": list(arrays)}, arrays


def _member_from_4_to_5(header: Header) -> Header:
    added: Header = {"zero_to_second": False, "scores_by_pair": False}
    encoding = header["encoding"]
    if encoding:
        columns = [column | {"refuses_unseen": False} for column in encoding["columns"]]
        added["encoding"] = encoding | {"columns": columns}
    return header | added


# Pickled estimators.

# The parameters that the first release's `SVC` lacked, with the values that describe what it did.
_ABSENT_FROM_FIRST_SVC = {
    "break_ties": None,
    "decision_function_shape": "ovr",
    "l1": 0.0,
    "l2": 1.0,
    "max_iter": -1,
    "probability": False,
    "random_state": None,
    "shrinking": True,
    "verbose": False,
}


def upgraded_estimator(state: State) -> State:
    """Return today's attributes for an estimator or a search, fitted or not, that either release pickled."""
    state = dict(state)
    if "max_iter" not in state:  # every estimator of the second release has this parameter
        state = _ABSENT_FROM_FIRST_SVC | state
    if "_model" in state:  # `_FirstModel` has converted it already
        state["_record"] = records.to_record(state.pop("_model"))
    if "_record" in state:
        state["_record"] = upgraded_record(*state["_record"])
    if "break_ties" in state:
        state |= _tie_rule(state)
    if "dual_coef_" in state and sparse.issparse(state["support_vectors_"]):  # `SVC` kept it dense
        state["dual_coef_"] = sparse.csr_matrix(state["dual_coef_"])
    return state


def _tie_rule(state: State) -> State:
    """Return the attributes that keep the tie rule, now that `break_ties` is either True or False.

    None, the former default, settled tied votes by the scores as True does, but it also allowed
    `decision_function_shape="ovo"`. With that shape the parameter must become False, so the model holds the rule.
    """
    was_none = state["break_ties"] is None
    is_ovo = state["decision_function_shape"] == "ovo"
    changed: State = {}
    if was_none:
        changed["break_ties"] = not is_ovo
    if "_record" in state:
        header, arrays = state["_record"]
        changed["_record"] = header | {"breaks_ties": was_none and is_ovo}, arrays
    return changed


# The classes in the first release's pickles. `svm_cvx/__init__.py` leads pickle from their modules to `pickled_class`.


class _Attributes:
    """A plain holder for the attributes of a pickled object whose class no longer exists."""


class _FirstModel:
    """The first release's model. On loading it turns into today's `Model`, by way of a record of format 1."""

    def __setstate__(self, state: State) -> None:
        model = records.from_record(*upgraded_record(*_record_of_first_model(state)))
        # pickle has handed this object out already, so it must change in place.
        vars(self).update(vars(model))
        self.__class__ = type(model)


def _record_of_first_model(state: State) -> tuple[Header, Arrays]:
    classifiers = state["_classifiers"]
    first = classifiers[0]
    header = {
        "format": "svm-cvx model",
        "version": 1,
        "classes": state["classes"],
        "kernel": records.kernel_entry(first.kernel),
        "features": len(first.weights) if first.centres is None else first.centres.shape[1],
        "feature_names": state["feature_names"],
        "training": state["_training"] and vars(state["_training"]),
        "layout": vars(state["_layout"]),
        "tie_ranks": state["_tie_ranks"],
        "reports": [asdict(report) for report in state["reports"]],
    }
    arrays = {"offsets": np.array([classifier.b for classifier in classifiers])}
    for k, classifier in enumerate(classifiers):
        arrays[f"weights_{k}"] = classifier.weights
        if classifier.centres is not None:
            arrays |= records.arrays_for(f"centres_{k}", classifier.centres)
    if state["_scaling"] is not None:
        arrays |= vars(state["_scaling"])
    return header, arrays


_PICKLED_CLASSES: dict[str, type] = {
    "Model": _FirstModel,
    "RBF": RBF,
    "Polynomial": Polynomial,
    **dict.fromkeys(("Classifier", "Training", "Layout", "Scaling"), _Attributes),
    # A classifier that had predicted kept one of these as a cache, which is dropped.
    **dict.fromkeys(("GaussianRows", "PolynomialRows", "FunctionRows"), _Attributes),
}


def pickled_class(name: str) -> type:
    """Return the class that pickle should use for one of the first release."""
    if name not in _PICKLED_CLASSES:
        raise AttributeError(name)
    return _PICKLED_CLASSES[name]
