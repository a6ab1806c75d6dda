"""The package's own model files. Each is an .npz archive of a model's arrays, with a header in JSON."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from svm_cvx.api.solution import Solution, result_of
from svm_cvx.base.errors import InputError, UnsupportedError
from svm_cvx.io.archives import names_in, read_npz
from svm_cvx.io.files import PathLike, reading, start_of
from svm_cvx.io.saving import replacing
from svm_cvx.kernels.named import is_function
from svm_cvx.prediction.calibration import Calibrated
from svm_cvx.prediction.model import Model, Training
from svm_cvx.prediction.records import VERSION, from_record, to_record
from svm_cvx.prediction.schema import require_types

_KIND = "a model saved by svm-cvx"


def model_of(trained: Any) -> Model | Calibrated:
    """Return the model of a solution, a fitted estimator or a loaded model."""
    if isinstance(trained, Model | Calibrated):
        return trained
    if isinstance(trained, Solution):
        return model_of_solution(trained)
    from svm_cvx.io.estimators import model_of_estimator  # imported late, because it loads scikit-learn

    return model_of_estimator(trained)


def model_of_solution(solution: Solution) -> Model:
    result = result_of(solution)
    predictor = result.values.savable_predictor()  # raises if a user's model does not define a row's score
    problem = result.reduction.like
    if problem is None or predictor is not result.values.predictor:  # The user has defined the score.
        return Model(predictor.classes, predictor, (solution.report,), against_rest=np.ndim(predictor.b) > 0)
    is_unconstrained = problem is result.reduction and not problem.user_constraints.shapes
    is_fully_specified = is_unconstrained and bool((problem.sample_weight == 1).all())
    others = {name: value for name, value in problem.parameters.items() if name not in ("C", "p")}
    training = Training(problem.C, problem.p, problem.fit_intercept, is_fully_specified, problem.builder, others)
    return Model(problem.classes, predictor, (solution.report,), problem.sample.feature_names, training)


def holds_a_model(path: Path) -> bool:
    """Return whether the file looks like an svm_cvx model of any version, or a LIBSVM model. It is not validated."""
    with reading(path, _KIND):
        is_of_libsvm = start_of(path).startswith(b"svm_type ")
    return is_of_libsvm or {"header.npy", "offsets.npy"} <= names_in(path)


def save_model(model: Any, path: PathLike) -> None:
    """Save a trained model with its KKT reports, in a file that `load_model` reads without running any code.

    Parameters
    ----------
    model : Solution, fitted estimator, or loaded model
        An estimator of `svm_cvx.estimator` may be inside a fitted search, a `CalibratedClassifierCV` or a `Pipeline`.
        The pipeline's other steps may be `StandardScaler`, `MinMaxScaler`, `MaxAbsScaler`, `RobustScaler`,
        `SimpleImputer` and `OneHotEncoder`, also within a `ColumnTransformer`.
    path : str or Path
        The file to write, in NumPy's .npz format. An existing file is replaced only once the new one is complete.

    Raises
    ------
    InputError
        If the model is not fitted, a pipeline has another kind of step, or the file cannot be written.
    UnsupportedError
        If the kernel is a Python function, or the labels are not text, numbers or booleans.

    Examples
    --------
    >>> from svm_cvx import io
    >>> from svm_cvx.estimator import SVC
    >>> io.save_model(SVC().fit([[0.0], [2.0]], ["low", "high"]), "model.npz")
    >>> io.load_model("model.npz").predict([[1.5]]).tolist()
    ['high']
    """
    model = model_of(model)
    labels = [] if model.classes is None else model.classes.tolist()
    if not all(isinstance(label, str | int | float) for label in labels):
        raise UnsupportedError("Only labels that are text, numbers or truth values can be saved. Convert them.")
    header, arrays = to_record(model)
    if any(is_function(member.predictor.kernel) for member in model.members):
        raise UnsupportedError("A kernel that is a Python function cannot be saved. Use kernel='precomputed'.")
    with replacing(Path(path)) as file:
        text = json.dumps(header, default=lambda numbers: numbers.tolist())
        np.savez_compressed(file, header=np.frombuffer(text.encode(), np.uint8), **arrays)


def load_model(path: PathLike) -> Model | Calibrated:
    """Load a model that `save_model` or `svm-cvx train` wrote. No code from the file is run.

    Parameters
    ----------
    path : str or Path
        A model file of this release or of any earlier one.

    Returns
    -------
    model
        An object that applies any saved preprocessing itself, and has these members:

        - `predict(X)`: the label of each row, or in regression its value.
        - `decision_function(X)`: the score of each row, with a column for each class if there are more than two.
        - `predict_proba(X)`: the probability of each class. Only a model saved with probabilities has it.
        - `classes`: the labels, or None in regression.
        - `feature_names`: the names of the training columns, or None if they had none.
        - `reports`: the `KKTReport` of each problem that was solved in training.

    Raises
    ------
    InputError
        If the file cannot be read, is damaged, or is not a model.

    Examples
    --------
    >>> import svm_cvx as sc
    >>> from svm_cvx import io
    >>> io.save_model(sc.soft_margin_primal([[0.0], [2.0]], [-1, 1]).solve(), "model.npz")
    >>> model = io.load_model("model.npz")
    >>> model.predict([[-1.0], [3.0]]).tolist()
    [-1, 1]
    >>> model.reports[0].ok
    True
    """
    with reading(Path(path), _KIND):
        arrays = read_npz(Path(path), _KIND)
        if "certificate_version" in arrays:
            raise InputError("it is a certificate, which is for svm-cvx verify, and not a model.")
        if "header" not in arrays:
            raise InputError(f"it is not {_KIND}. It holds the arrays {list(arrays)}.")
        header = json.loads(arrays.pop("header").tobytes())
        # A newer version may have other types. `from_record` refuses it with a more helpful message.
        if header["version"] in range(1, VERSION + 1):
            require_types(header)
        if header["version"] in range(1, VERSION):
            from svm_cvx.migrations import upgraded_record  # imported late, because only old files need it

            header, arrays = upgraded_record(header, arrays)
        return from_record(header, arrays)
