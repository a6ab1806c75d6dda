"""The linear primal as a function of one vector, θ = (w, offset, ε). An entry that the problem lacks stays 0.

Term i has the margin residual rᵢ − zᵢ·θ, where zᵢ = (yᵢxᵢ, yᵢ, 1) is its signed row, *bordered* by two entries for the
offset and ε.
"""

import numpy as np

from svm_cvx.base.arrays import Indices, Matrix, Vector
from svm_cvx.base.grams import weighted_gram
from svm_cvx.data.terms import Terms
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Iterate


def theta_of(iterate: Iterate) -> Vector:
    assert iterate.w is not None
    return np.append(iterate.w, (iterate.offset, iterate.epsilon))


def iterate_at(theta: Vector, alpha: Vector, mu: Vector) -> Iterate:
    return Iterate(theta[:-2], float(theta[-2]), alpha, mu, float(theta[-1]))


def variables_of(form: StandardForm) -> Indices:
    """Return the indices of the entries of θ that are variables of this problem."""
    is_present = np.ones(form.sample.shape[1] + 2, bool)
    is_present[-2:] = form.offsets.has_b, form.offsets.has_epsilon
    return is_present.nonzero()[0]


def linear_term_of(form: StandardForm) -> Vector:
    """Return the vector c of the objective's linear term c·θ."""
    of_weights = np.broadcast_to(form.penalty.linear, form.sample.shape[1])
    return np.append(of_weights, (form.offsets.balance or 0.0, form.offsets.mass or 0.0))


def margins_at(X: Matrix, signs: Vector, theta: Vector) -> Vector:
    """Return zᵢ·θ for each term."""
    return signs * (X @ theta[:-2] + theta[-2]) + theta[-1]


def margin_residuals_at(X: Matrix, terms: Terms, theta: Vector) -> Vector:
    """Return rᵢ − zᵢ·θ for each term."""
    scores = X @ theta[:-2]
    scores += theta[-2]
    return terms.margin_residuals(scores, theta[-1])


def bordered_sum(X: Matrix, signs: Vector, alpha: Vector) -> Vector:
    """Return Σαᵢzᵢ. If α holds the loss's derivatives, this is the negative of its gradient in θ."""
    coefficients = alpha * signs
    return np.concatenate([X.T @ coefficients, [coefficients.sum(), alpha.sum()]])


def bordered_gram(X: Matrix, signs: Vector, curvature: Vector) -> Vector:
    """Return Σ curvatureᵢ·zᵢzᵢᵀ. If `curvature` holds the loss's second derivatives, this is its Hessian in θ."""
    signed = curvature * signs
    hessian = np.empty((X.shape[1] + 2, X.shape[1] + 2))
    hessian[:-2, :-2] = weighted_gram(X, curvature)
    hessian[:-2, -2:] = X.T @ np.array([curvature, signed]).T
    hessian[-2:, :-2] = hessian[:-2, -2:].T
    hessian[-2, -2] = hessian[-1, -1] = curvature.sum()
    hessian[-2, -1] = hessian[-1, -2] = signed.sum()
    return hessian
