"""Which KKT conditions a problem has, and the formula that its report shows for each."""

import numpy as np

from svm_cvx.kkt.report import REQUIREMENTS
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.penalty import Penalty


def requirements(form: StandardForm, has_beta: bool) -> dict[str, str]:
    """Return each condition's formula, by name.

    β ≥ 0 is stated only if the user gave a β. Otherwise β is derived, and the bounds on α imply its sign.
    """
    constraints = form.constraints
    offsets = form.offsets
    formulas = {"stationarity": "w = Σαᵢyᵢxᵢ", "balance": REQUIREMENTS["balance"], "mass": REQUIREMENTS["mass"]}
    formulas |= form.loss.conditions() | dict(form.notation.conditions)
    if not form.penalty.is_half_squared_norm:
        formulas["stationarity"] = formulas["stationarity"].replace("w =", _subgradient(form.penalty))
    if not form.sample.is_linear:
        formulas["stationarity"] = formulas["stationarity"].replace("xᵢ", "φ(xᵢ)")
    if has_beta and form.loss.allows_slack:
        formulas["dual_feasibility"] += ", β ≥ 0"
    if not offsets.has_epsilon:
        del formulas["mass"]
    if not offsets.has_b:
        del formulas["balance"]
        formulas["primal_feasibility"] += ", b = 0"
    if len(constraints):
        formulas |= {name: REQUIREMENTS[name] for name in ("constraint_feasibility", "constraint_slackness")}
        formulas["stationarity"] += " − Aᵀμ"
        if constraints.equality.all():
            formulas["constraint_feasibility"] = "Aw = h"
        else:
            formulas["dual_feasibility"] += ", μ ≥ 0"
            if constraints.equality.any():
                formulas["constraint_feasibility"] = "Aw ≤ h, or = h"
    return formulas


def _subgradient(penalty: Penalty) -> str:
    """Return the left side of the stationarity condition with its relation, such as "l2·w + l1·∂‖w‖₁ ∋"."""
    summands = {"l2·w": np.any(penalty.l2), "l1·∂‖w‖₁": penalty.is_sparse, "c": penalty.has_linear_term}
    left_side = " + ".join(summand for summand, is_present in summands.items() if is_present) or "0"
    return left_side + (" ∋" if penalty.is_sparse else " =")
