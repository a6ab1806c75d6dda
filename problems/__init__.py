"""The catalogue's files. Installed, this folder is `svm_cvx.testing.problems`."""

from svm_cvx.testing import Problem, catalogue

__all__ = ["Problem", "catalogue"]
