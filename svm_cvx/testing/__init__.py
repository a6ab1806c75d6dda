"""A test kit for SVM solvers: a catalogue of small problems with known answers, and `check_solver` to run them."""

from svm_cvx.testing.known import Problem, catalogue
from svm_cvx.testing.solver_check import check_solver

__all__ = ["Problem", "catalogue", "check_solver"]
