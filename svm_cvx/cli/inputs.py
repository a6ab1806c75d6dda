"""Reading the data and the model that the arguments name."""

from argparse import Namespace
from dataclasses import fields, replace
from pathlib import Path

from scipy import sparse

from svm_cvx.base.arrays import dense_if_cheaper
from svm_cvx.io import datasets, load_model, read_libsvm_model
from svm_cvx.io.files import ZIP, reading, start_of
from svm_cvx.io.request import Dataset, Request
from svm_cvx.prediction.calibration import Calibrated
from svm_cvx.prediction.model import Model
from svm_cvx.prediction.predictors import Detector


def any_model(path: Path) -> Model | Calibrated:
    """Load a model in the package's format or in LIBSVM's, according to the file's content."""
    with reading(path, "a model"):
        is_archive = start_of(path).startswith(ZIP)
    return load_model(path) if is_archive else read_libsvm_model(path)


def read_for_model(arguments: Namespace, model: Model | Calibrated, needs_labels: bool) -> Dataset:
    return datasets.read(arguments.data, datasets.for_model(_request(arguments), model, needs_labels))


def read_for_training(arguments: Namespace, task: str) -> Dataset:
    request = replace(_request(arguments), task=task, needs_labels=task != Detector.task)
    data = datasets.read(arguments.data, request)
    return data._replace(X=dense_if_cheaper(data.X)) if sparse.issparse(data.X) else data


def _request(arguments: Namespace) -> Request:
    names = {field.name for field in fields(Request)} - {"model"}  # `arguments.model` is a path, and not a model.
    return Request(**{name: value for name, value in vars(arguments).items() if name in names})
