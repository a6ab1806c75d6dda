"""Convex problems that CVXPY has no real formula for: inner problems, quadratures and complex numbers."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
from cvxpy.transforms import indicator, suppfunc
from cvxpy.transforms.partial_optimize import partial_optimize

import svm_cvx as sc
from tests.helpers import close
from tests.scripts import X, hinge, m, variables, y

n = X.shape[1]
Z = X + 1j * np.roll(X, 1, axis=0)


def with_indicator(w, b):
    return cp.sum_squares(w) + hinge(w, b) + indicator([w <= 0.1]), []


def with_inner_slacks(w, b):
    xi = cp.Variable(m, nonneg=True)
    inner = cp.Problem(cp.Minimize(cp.sum(xi)), [cp.multiply(y, X @ w + b) >= 1 - xi])
    return cp.sum_squares(w) + partial_optimize(inner, opt_vars=[xi]), [b >= 0.5]


def with_inner_maximum_in_a_constraint(w, b):
    t = cp.Variable()
    least_weight = partial_optimize(cp.Problem(cp.Maximize(t), [t <= w]), opt_vars=[t])
    return cp.sum_squares(w) + hinge(w, b), [least_weight >= 0.05]


def with_support_function(w, b):
    shift = cp.Variable(n)
    worst_shift = suppfunc(shift, [cp.norm(shift) <= 0.2, shift >= -0.05])(w)
    return cp.sum_squares(w) + cp.sum(cp.pos(1 - cp.multiply(y, X @ w + b) + worst_shift)), []


def with_quadrature(w, b):
    t = cp.Variable(n)
    return cp.sum(t) + hinge(w, b), [cp.RelEntrConeQuad(w, cp.Constant(np.ones(n)), t, 3, 3)]


def with_matrix_quadrature(w, b):
    T = cp.Variable((n, n), symmetric=True)
    return cp.trace(T) + hinge(w, b), [cp.OpRelEntrConeQuad(cp.diag(w), cp.Constant(np.eye(n)), T, 3, 3)]


def with_complex_constants(w, b):
    return cp.sum(cp.abs(np.fft.fft(np.eye(n)) @ w)) + hinge(w, b), [cp.sum(w) >= 1]


def with_complex_weights(_, b):
    w = cp.Variable(n, complex=True)
    total = cp.Parameter(complex=True, value=0.5 + 1j)
    return cp.sum_squares(w) + cp.sum(cp.pos(1 - cp.multiply(y, cp.real(Z @ w) + b))), [cp.sum(w) == total, b >= 0.5]


def with_hermitian_matrix(w, b):
    H = cp.Variable((n, n), hermitian=True)
    return cp.real(cp.trace(H)) + hinge(w, b), [H >> Z[:n] @ Z[:n].conj().T / 10, cp.real(cp.diag(H)) >= cp.square(w)]


def problem_of(script):
    cost, constraints = script(*variables())
    return cp.Problem(cp.Minimize(cost), constraints)


@pytest.mark.parametrize(
    "script",
    [
        with_indicator,
        with_inner_maximum_in_a_constraint,
        with_support_function,
        with_quadrature,
        with_complex_constants,
        with_complex_weights,
        with_hermitian_matrix,
    ],
    ids=lambda script: script.__name__,
)
def test_it_is_certified_and_unpacks_as_cvxpy_would(script):
    ours, theirs = problem_of(script), problem_of(script)
    theirs.solve(solver="CLARABEL")
    form = sc.from_cvxpy(ours)
    solution = form.solve()
    solution.unpack()
    assert solution.status == "optimal" and "Route" in str(form) and "optimal" in str(solution) and form.latex()
    assert solution.objective == close(theirs.solution.opt_val, 1e-6)
    assert pickle.loads(pickle.dumps(solution)).objective == solution.objective
    for own, other in zip(ours.variables(), theirs.variables(), strict=True):
        np.testing.assert_allclose(own.value, other.value, atol=2e-3)
    for own, other in zip(ours.constraints, theirs.constraints, strict=True):
        if len(own.dual_variables) == 1:
            np.testing.assert_allclose(own.dual_value, other.dual_value, atol=2e-3)


def test_a_quadrature_of_diagonal_matrices_is_that_of_their_entries():
    of_matrices, of_entries = (sc.from_cvxpy(problem_of(each)) for each in (with_matrix_quadrature, with_quadrature))
    assert of_matrices.solve().objective == close(of_entries.solve().objective, 1e-7)


def test_inner_slacks_are_recognised_and_predict():
    w, b = variables()
    cost, constraints = with_inner_slacks(w, b)
    solution = sc.from_cvxpy(cp.Problem(cp.Minimize(cost), constraints), score=lambda rows: rows @ w + b).solve()
    assert solution.backend == "newton"
    assert solution.objective == close(
        cp.Problem(cp.Minimize(cp.sum_squares(w) + hinge(w, b)), constraints).solve(), 1e-5
    )
    assert solution.decision_function(X) == close(X @ solution.w + solution.b, 1e-12)


def test_a_minimum_that_is_maximised_is_refused():
    w, t = cp.Variable(n), cp.Variable()
    largest = partial_optimize(cp.Problem(cp.Minimize(t), [t >= w]), opt_vars=[t])
    with pytest.raises(sc.UnsupportedError, match="not convex"):
        sc.from_cvxpy(cp.Problem(cp.Minimize(cp.sum_squares(w) - largest)))


def test_complex_weights_predict_and_are_not_passed_off_as_real():
    problem = problem_of(with_complex_weights)
    w, b = problem.variables()
    form = sc.from_cvxpy(problem, score=lambda rows: cp.real(rows @ w) + b)
    solution = form.solve()
    solution.unpack()
    assert solution.decision_function(X) == close(X @ w.value.real + b.value, 1e-12)
    assert solution.multipliers[0] == problem.constraints[0].dual_value
    with pytest.raises(sc.UnsupportedError, match="unpack"):
        _ = solution.w
    with pytest.raises(sc.UnsupportedError, match="cannot be judged"):
        form.solution_from()
    with pytest.raises(sc.InputError, match="complex"):
        sc.from_cvxpy(problem, score=lambda rows: rows @ w).solve().decision_function(X)


def test_a_complex_parameter_is_read_again():
    problem = problem_of(with_complex_weights)
    form = sc.from_cvxpy(problem)
    before = form.solve().objective
    problem.parameters()[0].value = 0.5 - 3j
    assert before != form.solve().objective == close(problem.solve(solver="CLARABEL"), 1e-6)
