"""The public function that exports to ONNX. It loads the optional packages only when it is called."""

from typing import Any

from svm_cvx.io.files import optional_module


def to_onnx(model: Any, example_rows: Any) -> Any:
    """Convert a fitted estimator or pipeline to an ONNX model, which predicts without Python.

    The graph computes the SVM in float64 from plain operators, and breaks ties as `predict` does. It holds no
    certificate. This function needs the extra `onnx`.

    Parameters
    ----------
    model : fitted estimator
        An estimator of `svm_cvx.estimator` with a linear, RBF or polynomial kernel. It may be inside a `Pipeline`, a
        search or a `CalibratedClassifierCV`. It is not changed.
    example_rows : array, sparse matrix or DataFrame
        One or more rows like those that will be predicted. Only their columns and dtypes matter. An array gives the
        graph one input, named "X". A DataFrame gives it an input of shape (rows, 1) for each column that the model
        reads, under the column's name. In an input of text, the empty string stands for a missing value.

    Returns
    -------
    onnx.ModelProto
        Its first output is the result of `predict`, named "label", or "prediction" in regression. Then follow "scores"
        if the model has `decision_function`, and "probabilities" if it has `predict_proba`.

    Raises
    ------
    InputError
        If the model is not a fitted estimator of this package, or the rows do not match it.
    UnsupportedError
        If the kernel is a function or is precomputed, a step of a pipeline cannot be converted, or skl2onnx is not
        installed.

    Examples
    --------
    >>> from pathlib import Path
    >>> import numpy as np
    >>> from svm_cvx import io
    >>> from svm_cvx.estimator import SVC
    >>> X = np.array([[0.0], [2.0]])
    >>> exported = io.to_onnx(SVC().fit(X, ["low", "high"]), X)
    >>> [output.name for output in exported.graph.output]
    ['label', 'scores']
    >>> size = Path("model.onnx").write_bytes(exported.SerializeToString())
    """
    optional_module("skl2onnx", "Exporting to ONNX", extra="onnx")
    from svm_cvx.io.onnx_pipelines import converted

    return converted(model, example_rows)
