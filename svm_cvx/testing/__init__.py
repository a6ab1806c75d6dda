"""A test kit for SVM solvers: small problems with known answers, and the checker as their judge."""

from svm_cvx.testing.known import Problem, catalogue
from svm_cvx.testing.solver_check import check_solver

__all__ = ["Problem", "catalogue", "check_solver"]
