"""The `demo` command, which cross-checks several solvers on a bundled data set."""

from argparse import Namespace

import svm_cvx as sc
from svm_cvx.cli.output import CommandOutput, record_of
from svm_cvx.cli.verify import record_of_verification


def run(arguments: Namespace) -> CommandOutput:
    from sklearn.datasets import load_breast_cancer  # imported late, because it is slow to load
    from sklearn.preprocessing import scale

    X, y = load_breast_cancer(return_X_y=True)
    general = [name for name in ("osqp", "ecos", "clarabel") if name in sc.available_backends()]
    primal = sc.soft_margin_primal(scale(X), y)
    unscaled = sc.soft_margin_dual(X, y)
    solutions = [form.solve(name, raw=True, strict=False) for form in (primal, primal.dual()) for name in general]
    agreement = sc.cross_check(*solutions)
    alone = sc.compare(unscaled, general, raw=True)
    assisted = sc.compare(unscaled, general, raw=False)
    verification = sc.verify(unscaled.solve(strict=False))
    parts = [
        f"Wisconsin breast-cancer data: {X.shape[0]} rows, {X.shape[1]} features",
        "1. Standardised. Each solver solves the primal and the dual without assistance.",
        agreement,
        f"The KKT conditions of the last of these solutions:\n{solutions[-1].report}",
        "2. Unscaled, which is harder. The solvers alone, and then assisted by svm_cvx:",
        alone,
        assisted,
        "3. Bounds on the unscaled problem's optimum from the verifier, which shares no code with the solvers:",
        verification,
    ]
    is_solved = all(row.status == "optimal" for row in assisted.rows)
    ok = agreement.ok and agreement.independent and is_solved and verification.ok
    record = {"ok": ok, "independent": agreement.independent, "solutions": list(map(record_of, solutions))}
    record["verification"] = record_of_verification(verification)
    return CommandOutput("\n\n".join(map(str, parts)), record, ok)
