"""Whether a scorer gets the row weights, decided as `GridSearchCV` decides it."""

import inspect
import warnings
from typing import Any

from sklearn import get_config
from sklearn.utils.metadata_routing import get_routing_for_object

from svm_cvx.estimator.sklearn_private import metric_takes_weights


def takes_weights(scorer: Any) -> bool:
    """Its own request decides, if it has made one. Otherwise its metric's parameters do."""
    if get_config()["enable_metadata_routing"]:
        request = getattr(get_routing_for_object(scorer), "score", None)
        if request is not None and (wish := request.requests.get("sample_weight")) is not None:
            return bool(wish)
    accepts = metric_takes_weights(scorer)
    if accepts is None:
        accepts = "sample_weight" in inspect.signature(scorer).parameters
    if not accepts:
        warnings.warn("The scorer takes no sample_weight, so the weights count in the fits only.", stacklevel=3)
    return accepts
