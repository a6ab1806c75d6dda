"""Reading data files, saving and loading models and certificates, and exporting models."""

from svm_cvx.io.certificates import save_certificate
from svm_cvx.io.datasets import read_dataset
from svm_cvx.io.libsvm_models import read_libsvm_model, write_libsvm_model
from svm_cvx.io.models import load_model, save_model
from svm_cvx.io.onnx_export import to_onnx

__all__ = [
    "load_model",
    "read_dataset",
    "read_libsvm_model",
    "save_certificate",
    "save_model",
    "to_onnx",
    "write_libsvm_model",
]
