"""Converting a fitted estimator or pipeline to ONNX, through skl2onnx.

The user's pipeline is rebuilt for skl2onnx. The SVM, and the leading transformers that a saved model can hold, are
replaced by a `_Stage`, which adds its own float64 nodes. All other transformers are left to skl2onnx's converters.
"""

import copy
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import onnx
import pandas as pd
from skl2onnx import convert_sklearn, update_registered_converter
from skl2onnx.common.data_types import BooleanTensorType, DoubleTensorType, Int64TensorType, StringTensorType
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline, make_pipeline
from sklearn.preprocessing import MaxAbsScaler, PolynomialFeatures

from svm_cvx.base.arrays import Vector
from svm_cvx.base.errors import InputError, SVMError, UnsupportedError
from svm_cvx.data import validation
from svm_cvx.estimator.base import Estimator
from svm_cvx.estimator.own_models import CvxpyEstimator
from svm_cvx.estimator.sklearn_private import calibrated_members
from svm_cvx.estimator.svc import calibration_of
from svm_cvx.io import onnx_graphs, onnx_inputs
from svm_cvx.io.estimators import is_unfitted, model_with_steps, unwrapped
from svm_cvx.io.onnx_graphs import Graph
from svm_cvx.io.onnx_inputs import Inputs
from svm_cvx.io.transformers import does_nothing, parts_of, preprocessing_of
from svm_cvx.kernels.named import RBF, Polynomial
from svm_cvx.prediction.calibration import Calibration
from svm_cvx.prediction.model import Model

_OPSETS = {"": 19, "ai.onnx.ml": 3}  # 19 is the first in which Equal compares text.


class _Stage(BaseEstimator):
    """A step of a pipeline that exists only to be converted.

    `build` takes the graph and the names of the step's inputs, and returns the names of its results. `outputs` has the
    name and the tensor type of each result.
    """

    def __init__(self, build: Callable[[Graph, list[str]], list[str]], outputs: dict[str, Any]) -> None:
        self.build = build
        self.outputs = outputs


def _parse_stage(scope: Any, stage: _Stage, inputs: list[Any], custom_parsers: Any = None) -> Any:
    operator = scope.declare_local_operator("SvmCvxStage", stage)
    operator.inputs = inputs
    for name, tensor_type in stage.outputs.items():
        operator.outputs.append(scope.declare_local_variable(name, tensor_type))
    return operator.outputs


def _convert_stage(scope: Any, operator: Any, container: Any) -> None:
    results = operator.raw_operator.build(Graph(scope, container), operator.input_full_names)
    for result, output in zip(results, operator.output_full_names, strict=True):
        container.add_node("Identity", [result], [output], name=scope.get_unique_operator_name("Identity"))


# The shape calculator has nothing to do, since a stage declares the shapes of its outputs.
update_registered_converter(_Stage, "SvmCvxStage", lambda operator: None, _convert_stage, parser=_parse_stage)


class _Member(NamedTuple):
    """An SVM with the transformers in front of it. A `CalibratedClassifierCV` may have one for each fold."""

    steps: list[Any]
    model: Model  # Its own encoding and scaling are not used: `steps` has them.
    calibration: Calibration | None


def converted(trained: Any, example_rows: Any) -> Any:
    """Return the ONNX model of a fitted estimator or pipeline."""
    steps, final = unwrapped(trained)
    if hasattr(final, "calibrated_classifiers_"):
        members = [_member(steps, classifier, curves) for classifier, curves in calibrated_members(final)]
        last_stage = _calibrated_stage(members, final.classes_)
    else:
        members = [_member(steps, final)]
        last_stage = _svm_stage(members[0])
    first = members[0].steps[0] if members[0].steps else final
    inputs = Inputs.like(example_rows, validation.fitted_names(first), getattr(first, "n_features_in_", None))
    branches = [_branch(member.steps, inputs, np.arange(inputs.width)) for member in members]
    pipeline = make_pipeline(_side_by_side(branches), last_stage)
    # skl2onnx would alter the columns' names, so the inputs get theirs afterwards.
    input_types = [(f"input_{k}", tensor_type) for k, tensor_type in enumerate(inputs.types)]
    try:
        exported = convert_sklearn(pipeline, type(trained).__name__, input_types, target_opset=_OPSETS)
        # Some of skl2onnx's converters write an invalid graph for float64, which would fail only when it is loaded.
        onnx.shape_inference.infer_shapes(exported, check_type=True, strict_mode=True)
    except (SVMError, MemoryError):
        raise
    except Exception as error:  # skl2onnx's converters raise errors of many types.
        reason = str(error).strip().partition("\n")[0]
        raise UnsupportedError(f"skl2onnx cannot convert a step of this pipeline: {reason}") from error
    _name_inputs(exported.graph, inputs.names)
    return exported


def _member(shared_steps: list[Any], trained: Any, calibration: Calibration | None = None) -> _Member:
    """Return the SVM in `trained` with all its transformers, or raise if it cannot be exported."""
    own_steps, final = unwrapped(trained)
    name = type(final).__name__
    if is_unfitted(final):
        raise InputError(f"This {name} is not fitted. Call fit first.")
    if not isinstance(final, Estimator | CvxpyEstimator):
        raise InputError(
            f"This {name} cannot be exported. Give a fitted estimator of svm_cvx.estimator, which may be in a "
            "Pipeline, a CalibratedClassifierCV or a search with refit=True."
        )
    steps = _flattened([*shared_steps, *own_steps])
    # A one-class model widens its resolution for the rounding errors of a scaler that it is given.
    model = model_with_steps(steps if _count_savable(steps) == len(steps) else [], final)
    kernel = model.predictor.kernel
    if not (isinstance(kernel, RBF | Polynomial) or kernel == "linear"):
        raise UnsupportedError(
            "Only the linear, RBF and polynomial kernels can be exported to ONNX, and not a kernel that is a function "
            "or is precomputed."
        )
    if calibration is None and isinstance(final, Estimator):
        calibration = calibration_of(final)
    return _Member(steps, model, calibration)


# From the inputs to the features


def _flattened(steps: list[Any]) -> list[Any]:
    """Return the transformers that do something, with nested pipelines spelled out."""
    flat = []
    for step in steps:
        if isinstance(step, Pipeline):
            flat += _flattened([inner for _, inner in step.steps])
        elif not does_nothing(step):
            flat.append(step)
    return flat


def _count_savable(steps: list[Any]) -> int:
    """Return how many of the first steps a saved model can hold."""
    for count in range(len(steps), 0, -1):
        with suppress(InputError):
            preprocessing_of(steps[:count])
            return count
    return 0


def _branch(steps: list[Any], inputs: Inputs, positions: Vector) -> Any:
    """Return a transformer for skl2onnx that applies the steps to the input columns at `positions`, and gives float64.

    A `ColumnTransformer` is taken apart here, because skl2onnx would cast all its columns to the type of the first.
    """
    count = _count_savable(steps)
    first: Any
    if count == 0 and steps and type(steps[0]) is ColumnTransformer and not steps[0].transformer_weights:
        parts = parts_of(steps[0])
        first = _side_by_side([_branch(_flattened([step]), inputs, positions[chosen]) for step, chosen in parts])
        count = 1
    elif count < len(steps) and inputs.is_text(positions[0]) and all(map(_is_imputer, steps[:count])):
        encoding = preprocessing_of(steps[:count]).get("encoding")
        build = partial(onnx_inputs.texts, inputs=inputs, positions=positions, encoding=encoding)
        first = _matrix_stage(build, len(positions), StringTensorType)
    else:
        first = _preprocessing_stage(steps[:count], inputs, positions)
    others = steps[count:]
    if not others:
        return first
    as_floats = _matrix_stage(lambda op, tensors: op.floats(tensors[0]), None)
    return make_pipeline(first, *map(_for_skl2onnx, others), as_floats)


def _is_imputer(step: Any) -> bool:
    return isinstance(step, SimpleImputer)


def _for_skl2onnx(step: Any) -> Any:
    """Return a copy of a step that skl2onnx converts correctly in float64, or a substitute, or else raise."""
    if isinstance(step, SimpleImputer | ColumnTransformer):
        raise UnsupportedError(
            "A SimpleImputer or a ColumnTransformer can be exported only if nothing but the usual scalers, imputers "
            "and encoders precede it, and without add_indicator, transformer_weights or missing_values other than NaN."
        )
    if isinstance(step, MaxAbsScaler) and getattr(step, "clip", False):
        raise UnsupportedError("A MaxAbsScaler with clip=True cannot be exported, since skl2onnx ignores that option.")
    if any(pd.isna(categories).any() for categories in getattr(step, "categories_", ())):
        name = type(step).__name__
        raise UnsupportedError(f"This {name} cannot be exported with missing values. Put a SimpleImputer before it.")
    if type(step) is PolynomialFeatures:  # skl2onnx's converter makes the constant feature a float32.
        powers = step.powers_
        return _matrix_stage(lambda op, tensors: onnx_inputs.monomials(op, tensors[0], powers), len(powers))
    return copy.deepcopy(step)


def _preprocessing_stage(steps: list[Any], inputs: Inputs, positions: Vector) -> _Stage:
    preprocessing = preprocessing_of(steps)
    encoding = preprocessing.get("encoding")
    scaling = preprocessing.get("scaling")
    width = len(positions) if encoding is None else sum(column.width for column in encoding.columns)
    build = partial(onnx_inputs.features, inputs=inputs, positions=positions, encoding=encoding, scaling=scaling)
    return _matrix_stage(build, width)


def _matrix_stage(build: Callable[[Graph, list[str]], str], width: int | None, kind: Any = DoubleTensorType) -> _Stage:
    return _Stage(lambda op, tensors: [build(op, tensors)], {"stage_output": kind([None, width])})


def _side_by_side(branches: list[Any]) -> Any:
    if len(branches) == 1:
        return branches[0]
    return FeatureUnion([(str(k), branch) for k, branch in enumerate(branches)])


# From the features to the outputs


def _svm_stage(member: _Member) -> _Stage:
    """Return the stage that computes an estimator's `predict`, `decision_function` and `predict_proba`."""
    model = member.model
    if model.classes is None:

        def predict(op: Graph, tensors: list[str]) -> list[str]:
            return [op.columns(onnx_graphs.raw_scores(op, model.predictor, tensors[0]), 0)]

        return _Stage(predict, {"prediction": DoubleTensorType([None])})

    labels, label_type = _labels(model.classes)
    count = len(labels)

    def classify(op: Graph, tensors: list[str]) -> list[str]:
        raw = onnx_graphs.raw_scores(op, model.predictor, tensors[0])
        label = op("Gather", labels, onnx_graphs.class_indices(op, model, raw))
        scores = op.columns(raw, 0) if count == 2 else onnx_graphs.decision_function(op, model, raw)
        if member.calibration is None:
            return [label, scores]
        return [label, scores, onnx_graphs.probabilities(op, member.calibration, raw, count)]

    score_count = np.size(model.predictor.b) if model.scores_by_pair else count
    outputs = {"label": label_type, "scores": DoubleTensorType([None] if count == 2 else [None, score_count])}
    if member.calibration is not None:
        outputs["probabilities"] = DoubleTensorType([None, count])
    return _Stage(classify, outputs)


def _calibrated_stage(members: list[_Member], classes: Vector) -> _Stage:
    """Return the stage for a `CalibratedClassifierCV`. Its input has the features of all members side by side."""
    labels, label_type = _labels(classes)
    count = len(labels)
    if any(len(member.model.classes) != count or (member.model.scores_by_pair and count > 2) for member in members):
        raise UnsupportedError("A calibration can be exported only if each fold has a score for each class.")

    def classify(op: Graph, tensors: list[str]) -> list[str]:
        total: Any = 0.0
        start = 0
        for _, model, calibration in members:
            assert calibration is not None
            stop = start + model.predictor.features
            raw = onnx_graphs.raw_scores(op, model.predictor, op("Slice", tensors[0], [start], [stop], [1]))
            scores = onnx_graphs.decision_function(op, model, raw)
            total = op("Add", total, onnx_graphs.probabilities(op, calibration, scores, count))
            start = stop
        mean = op("Div", total, float(len(members)))
        return [op("Gather", labels, onnx_graphs.first_largest(op, mean)), mean]

    return _Stage(classify, {"label": label_type, "probabilities": DoubleTensorType([None, count])})


def _labels(classes: Vector) -> tuple[Vector, Any]:
    """Return the classes in a dtype that ONNX has, and the tensor type of a vector of them."""
    values = classes.tolist()
    kinds = {bool: BooleanTensorType, int: Int64TensorType, float: DoubleTensorType, str: StringTensorType}
    for python_type, tensor_type in kinds.items():
        if all(isinstance(value, python_type) for value in values):
            return np.array(values, object if python_type is str else python_type), tensor_type([None])
    raise UnsupportedError("Only labels that are all text, all numbers or all booleans can be exported. Convert them.")


def _name_inputs(graph: Any, names: list[str]) -> None:
    """Give the inputs these names, and remove the inputs that no node reads."""
    taken = {name for node in graph.node for name in node.output} | {each.name for each in graph.initializer}
    names = [f"{name}_input" if name in taken else name for name in names]
    new_names = {each.name: name for each, name in zip(graph.input, names, strict=True)}
    for node in graph.node:
        node.input[:] = [new_names.get(name, name) for name in node.input]
    used = {name for node in graph.node for name in node.input}
    for each in list(graph.input):
        each.name = new_names[each.name]
        if each.name not in used:
            graph.input.remove(each)
