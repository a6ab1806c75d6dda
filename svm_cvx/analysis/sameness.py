"""Whether two formulations state the same problem."""

from dataclasses import astuple
from typing import Any

import numpy as np
from scipy import sparse

from svm_cvx.base.arrays import Matrix
from svm_cvx.base.roundoff import EPS
from svm_cvx.kernels.named import is_function
from svm_cvx.reduction.protocol import Reduction
from svm_cvx.reduction.textbook import Textbook

_LAST_BITS = 4 * EPS  # the relative difference between two ways of computing the same number


def what_differs(a: Reduction, b: Reduction) -> str | None:
    """Return the name of the first thing in which two problems differ, or None if they are the same."""
    same = _by_arguments(a, b) if isinstance(a, Textbook) and isinstance(b, Textbook) else _by_numbers(a, b)
    return next((name for name, is_same in same.items() if not is_same), None)


def _by_arguments(a: Textbook, b: Textbook) -> dict[str, Any]:
    """Return, for each argument of the builders, whether two textbook problems agree in it."""
    sample_a, sample_b = a.sample, b.sample
    # A user's kernel function may take rows of any type, so the kernel matrices are compared and the rows are not.
    by_functions = is_function(sample_a.kernel) and is_function(sample_b.kernel)
    skips_rows = by_functions or sample_a.is_streamed or sample_b.is_streamed
    constraints_a, constraints_b = a.user_constraints, b.user_constraints
    same_constraints = (
        constraints_a.A.shape == constraints_b.A.shape
        and _equal(constraints_a.A, constraints_b.A)
        and np.array_equal(constraints_a.h, constraints_b.h)
        and np.array_equal(constraints_a.equality, constraints_b.equality)
    )
    return {
        "C": a.C == b.C or None in (a.C, b.C),
        "formulation": type(a) is type(b),
        **{
            name: a.parameters.get(name) == b.parameters.get(name)
            for name in a.parameters | b.parameters
            if name != "C"
        },
        "kernel": sample_a.has_kernel_matrix_of(sample_b) if by_functions else sample_a.kernel == sample_b.kernel,
        "fit_intercept": a.fit_intercept == b.fit_intercept,
        "X": sample_a.X.shape == sample_b.X.shape and (skips_rows or _equal(sample_a.X, sample_b.X)),
        "y": np.array_equal(a.y, b.y),
        "sample_weight": np.array_equal(a.sample_weight, b.sample_weight),
        "constraints": same_constraints,
    }


def _by_numbers(a: Reduction, b: Reduction) -> dict[str, Any]:
    """Return, for each part of the standard form, whether two problems agree in it.

    Models without a standard form are the same only if they wrap one CVXPY problem, at equal values of its parameters.
    """
    if not (a.has_standard_form and b.has_standard_form):
        from svm_cvx.own_models.model import CvxpyModel  # loads CVXPY

        if not (isinstance(a, CvxpyModel) and isinstance(b, CvxpyModel) and a.problem is b.problem):
            return {"their CVXPY problem": False}
        return {"a parameter": a.fixed_model.fixed_problem.is_fixed_at(b.fixed_model.fixed_problem.parameters)}
    form_a, form_b = a.standard_form, b.standard_form
    sample_a, sample_b = form_a.sample, form_b.sample
    if len(sample_a) != len(sample_b) or sample_a.is_streamed or sample_b.is_streamed:
        return {"their rows": False}
    are_linear = sample_a.is_linear and sample_b.is_linear
    # One loss can be written in several ways, so the losses are compared by their slopes at a range of slacks.
    loss_a, loss_b = form_a.loss_of(), form_b.loss_of()
    slacks = np.geomspace(1e-2, 1e2, len(sample_a)) * form_a.residual_scale()
    constraints_a, constraints_b = form_a.constraints, form_b.constraints
    same_constraints = len(constraints_a) == len(constraints_b) == 0 or (
        _close(constraints_a.A, constraints_b.A)
        and _close(constraints_a.h, constraints_b.h)
        and _close(constraints_a.equality, constraints_b.equality)
    )
    return {
        "X": _close(sample_a.X, sample_b.X) if are_linear else sample_a.has_kernel_matrix_of(sample_b),
        "y": np.array_equal(form_a.signs, form_b.signs) and _close(form_a.targets, form_b.targets),
        "the loss": _close(loss_a.upper, loss_b.upper) and _close(loss_a.slope(slacks), loss_b.slope(slacks)),
        "the penalty": all(map(_close, astuple(form_a.penalty), astuple(form_b.penalty))),
        "the offset": form_a.offsets == form_b.offsets,
        "constraints": same_constraints,
    }


def _close(A: Any, B: Any) -> bool:
    """Return whether two numbers or arrays, dense or sparse, are equal to within their last bits."""
    if np.shape(A) != np.shape(B):
        return False
    if sparse.issparse(A) or sparse.issparse(B):
        A, B = sparse.csr_array(A), sparse.csr_array(B)
        return bool((abs(A - B) > _LAST_BITS * abs(B)).nnz == 0)
    return np.allclose(A, B, _LAST_BITS, 0)


def _equal(A: Matrix, B: Matrix) -> bool:
    if sparse.issparse(A) or sparse.issparse(B):
        return (sparse.csr_array(A) != sparse.csr_array(B)).nnz == 0
    return A is B or np.array_equal(A, B)
