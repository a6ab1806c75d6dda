"""A variant's answer as a point of the formulation that it was built on, which knows how to score new rows."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from svm_cvx.base.arrays import Vector
from svm_cvx.base.threads import serial_blas
from svm_cvx.formulations.base import Formulation
from svm_cvx.kkt.checker import examine
from svm_cvx.kkt.completion import completed
from svm_cvx.solution import Solution
from svm_cvx.solving.outcome import Outcome, Status
from svm_cvx.standard.points import Point


def as_solution_of(
    like: Formulation, values: Mapping[Any, Vector], dual_values: Mapping[Any, Vector], outcome: Outcome
) -> Solution:
    """It is no optimum there, and its α only spells w."""
    named = {name: values[each] for name, each in like.variables.items() if each in values}
    duals = {name: dual_values[each] for name, each in like.constraints.items() if each in dual_values}
    rows, signs = like.rows_in_problem, like.sample.single.terms.signs
    w: Any = named.get("w")
    if w is None:
        w = -duals["stationarity"] if like.lifted else rows.T @ (signs * (named["alpha"] - named.get("alpha_star", 0)))
    b = named.get("b", duals.get("balance", 0.0))
    if (offset := named.get("offset", duals.get("total"))) is not None:  # of a ball
        b = offset + w @ w
    epsilon = named.get("epsilon", -named["rho"] if "rho" in named else duals.get("mass", 0.0))
    alpha = np.zeros(len(signs))
    with serial_blas(), np.errstate(all="ignore"):
        like = like.fixed()
        if not like.sample.is_linear:  # the rows are a factor of the kernel's matrix, and w lies in their span
            w, alpha = None, np.linalg.lstsq(rows.T, w)[0] * signs
        form = like.standard_form
        point = Point(w, b, alpha, form.constraints.unflatten(np.zeros(len(form.constraints))))
        answer = replace(completed(form, like.standard_point(point)), epsilon=np.asarray(epsilon).item())
        verdict = replace(examine(form, answer, outcome.verdict.report.tol, float64_only=True), vanishes=False)
    return like.solution_type(like, replace(outcome, status=Status.NOT_CERTIFIED, verdict=verdict))
