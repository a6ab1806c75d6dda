"""The version in a pickled estimator, which tells whether it needs a migration."""

from typing import Any

from sklearn.base import BaseEstimator

from svm_cvx.prediction.records import VERSION


class VersionedEstimator(BaseEstimator):
    """An estimator whose pickle holds the format's version, even before a fit, since parameters can change meaning."""

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_format_version": VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if state.pop("_format_version", 0) < VERSION:
            from svm_cvx.migrations import upgraded_estimator  # only an old pickle loads it

            state = upgraded_estimator(state)
        super().__setstate__(state)
