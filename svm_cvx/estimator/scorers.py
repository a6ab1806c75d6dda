"""Whether a scorer gets the row weights, decided as `GridSearchCV` decides it."""

import inspect
import warnings
from typing import Any

from sklearn import get_config
from sklearn.utils.metadata_routing import get_routing_for_object

from svm_cvx.estimator.sklearn_private import metric_takes_weights


def takes_weights(scorer: Any) -> bool:
    """Return whether to pass the scorer `sample_weight`, and warn if its metric cannot take any.

    The scorer's metadata request decides, if it has made one. Otherwise the parameters of its metric do.
    """
    if get_config()["enable_metadata_routing"]:
        request = getattr(get_routing_for_object(scorer), "score", None)
        is_requested = None if request is None else request.requests.get("sample_weight")
        if is_requested is not None:
            return bool(is_requested)
    accepts = metric_takes_weights(scorer)
    if accepts is None:
        accepts = "sample_weight" in inspect.signature(scorer).parameters
    if not accepts:
        warnings.warn("The scorer takes no sample_weight, so the weights count in the fits only.", stacklevel=3)
    return accepts
