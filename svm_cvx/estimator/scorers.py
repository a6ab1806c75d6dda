"""Whether a scorer gets the row weights, decided as `GridSearchCV` decides it."""

import inspect
import warnings
from typing import Any

from sklearn import get_config
from sklearn.utils.metadata_routing import get_routing_for_object


def takes_weights(scorer: Any) -> bool:
    """Its own request decides, if it has made one. Otherwise its metric's parameters do."""
    if get_config()["enable_metadata_routing"]:
        request = getattr(get_routing_for_object(scorer), "score", None)
        if request is not None and (wish := request.requests.get("sample_weight")) is not None:
            return bool(wish)
    # Every scorer of scikit-learn's has the parameter, and nothing public tells whether its metric does.
    if hasattr(scorer, "_accept_sample_weight"):
        accepts = bool(scorer._accept_sample_weight())  # noqa: SLF001
    else:
        accepts = "sample_weight" in inspect.signature(scorer).parameters
    if not accepts:
        warnings.warn("The scorer takes no sample_weight, so the weights count in the fits only.", stacklevel=3)
    return accepts
