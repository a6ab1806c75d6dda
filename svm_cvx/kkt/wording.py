"""The KKT conditions that a problem has, in its own words."""

import numpy as np

from svm_cvx.kkt.report import REQUIREMENTS
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.penalty import Penalty


def requirements(form: StandardForm, has_beta: bool) -> dict[str, str]:
    """Each condition's formula, by name. β ≥ 0 is stated only if the user gave a β: otherwise the box implies it."""
    constraints, offsets = form.constraints, form.offsets
    words = {"stationarity": "w = Σαᵢyᵢxᵢ", "balance": REQUIREMENTS["balance"], "mass": REQUIREMENTS["mass"]}
    words |= form.loss.conditions() | dict(form.notation.conditions)
    if not form.penalty.is_half_squared_norm:
        words["stationarity"] = words["stationarity"].replace("w =", _gradient(form.penalty))
    if not form.sample.is_linear:
        words["stationarity"] = words["stationarity"].replace("xᵢ", "φ(xᵢ)")
    if has_beta and form.loss.allows_slack:
        words["dual_feasibility"] += ", β ≥ 0"
    if not offsets.has_epsilon:
        del words["mass"]
    if not offsets.has_b:
        del words["balance"]
        words["primal_feasibility"] += ", b = 0"
    if len(constraints):
        words |= {name: REQUIREMENTS[name] for name in ("constraint_feasibility", "constraint_slackness")}
        words["stationarity"] += " − Aᵀμ"
        words["dual_feasibility"] += "" if constraints.equality.all() else ", μ ≥ 0"
        if constraints.equality.any():
            words["constraint_feasibility"] = "Aw = h" if constraints.equality.all() else "Aw ≤ h, or = h"
    return words


def _gradient(penalty: Penalty) -> str:
    summands = {"l2·w": np.any(penalty.l2), "l1·∂‖w‖₁": penalty.is_sparse, "c": penalty.has_linear_term}
    gradient = " + ".join(summand for summand, is_there in summands.items() if is_there) or "0"
    return gradient + (" ∋" if penalty.is_sparse else " =")
