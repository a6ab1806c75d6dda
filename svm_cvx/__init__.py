"""Support vector machines in which every answer comes with its proof."""

from svm_cvx import theory
from svm_cvx.analysis.agreement import cross_check
from svm_cvx.analysis.auditing import audit
from svm_cvx.analysis.comparison import compare
from svm_cvx.analysis.leave_one_out import leave_one_out
from svm_cvx.analysis.support_sets import analyze_support
from svm_cvx.base.errors import (
    InfeasibleError,
    InputError,
    NotCertifiedError,
    NotSeparableError,
    SVMError,
    UnsupportedError,
)
from svm_cvx.data.kernels import RBF, Polynomial
from svm_cvx.data.points import Point
from svm_cvx.formulation import (
    Formulation,
    check_kkt,
    hard_margin_dual,
    hard_margin_primal,
    soft_margin_dual,
    soft_margin_primal,
)
from svm_cvx.kkt.report import KKTReport
from svm_cvx.solution import Solution, Status
from svm_cvx.solving.choice import available_backends
from svm_cvx.solving.path import solve_path

__all__ = [
    "RBF",
    "Formulation",
    "InfeasibleError",
    "InputError",
    "KKTReport",
    "NotCertifiedError",
    "NotSeparableError",
    "Point",
    "Polynomial",
    "SVMError",
    "Solution",
    "Status",
    "UnsupportedError",
    "analyze_support",
    "audit",
    "available_backends",
    "check_kkt",
    "compare",
    "cross_check",
    "hard_margin_dual",
    "hard_margin_primal",
    "leave_one_out",
    "soft_margin_dual",
    "soft_margin_primal",
    "solve_path",
    "theory",
]
