"""The transformers that --impute, --one-hot and --standardise stand for."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from svm_cvx.base.arrays import Vector
from svm_cvx.data import validation


def transformer_for(X: Any, impute: str | None, standardise: bool) -> Any:
    """Return an unfitted transformer. A missing category becomes the most frequent; one-hot columns are not scaled."""
    is_text = text_columns(X)
    if not is_text.all():
        numbers = validation.matrix(X[:, ~is_text] if is_text.any() else X)
        validation.require_finite(np.where(np.isnan(numbers), 0, numbers) if impute else numbers)
    for_numbers = []
    for_texts = []
    if impute:
        for_numbers.append(SimpleImputer(strategy=impute, keep_empty_features=True))
        for_texts.append(SimpleImputer(strategy="most_frequent", keep_empty_features=True))
    if standardise:
        for_numbers.append(StandardScaler(with_mean=not sparse.issparse(X)))
    if not is_text.any():
        return make_pipeline(*for_numbers)
    return make_column_transformer(
        (make_pipeline(*for_numbers) if for_numbers else "passthrough", np.flatnonzero(~is_text)),
        (make_pipeline(*for_texts, OneHotEncoder(handle_unknown="ignore")), np.flatnonzero(is_text)),
    )


def text_columns(X: Any) -> Vector:
    if X.dtype != object:
        return np.zeros(X.shape[1], bool)
    return np.array([pd.api.types.infer_dtype(column) == "string" for column in X.T])
