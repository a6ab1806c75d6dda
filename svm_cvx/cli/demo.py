"""The `demo` command."""

from argparse import Namespace

import svm_cvx as sc
from svm_cvx.cli.output import CommandOutput, record_of
from svm_cvx.cli.verify import record_of_verification


def run(arguments: Namespace) -> CommandOutput:
    from sklearn.datasets import load_breast_cancer  # slow to load, for the other commands
    from sklearn.preprocessing import scale

    X, y = load_breast_cancer(return_X_y=True)
    general = [name for name in ("osqp", "ecos", "clarabel") if name in sc.available_backends()]
    primal, unscaled = sc.soft_margin_primal(scale(X), y), sc.soft_margin_dual(X, y)
    solutions = [form.solve(name, raw=True, strict=False) for form in (primal, primal.dual()) for name in general]
    agreement = sc.cross_check(*solutions)
    alone, assisted = (sc.compare(unscaled, general, raw=raw) for raw in (True, False))
    verification = sc.verify(unscaled.solve(strict=False))
    parts = [
        f"Wisconsin breast-cancer data: {X.shape[0]} rows, {X.shape[1]} features",
        "1. Standardised. Each solver answers the primal and the dual by itself.",
        agreement,
        f"The last of them, condition by condition:\n{solutions[-1].report}",
        "2. Unscaled, which is harder. What assistance adds:",
        alone,
        assisted,
        "3. The unscaled problem's optimum, enclosed by the verifier, which shares no code with the rest:",
        verification,
    ]
    is_solved = all(row.status == "optimal" for row in assisted.rows)
    ok = agreement.ok and agreement.independent and is_solved and verification.ok
    record = {"ok": ok, "independent": agreement.independent, "solutions": list(map(record_of, solutions))}
    record["verification"] = record_of_verification(verification)
    return CommandOutput("\n\n".join(map(str, parts)), record, ok)
