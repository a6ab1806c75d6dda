"""Each back end by itself, timed by the rule of `compare`."""

from pathlib import Path

import svm_cvx as sc
from benchmarks.common import geometric_mean, present, print_table, standardised

SMALL = ["australian", "banknote", "diabetes", "german.numer", "heart_scale", "ionosphere", "sonar", "svmguide1"]


def alone(folder: Path) -> None:
    """The linear soft margin on eight small standardised sets, to three values of tol. A run may take 5 s."""
    forms = {name: sc.soft_margin_primal(*standardised(folder, name)[:2]) for name in present(folder, SMALL)}
    tables = {tol: sc.compare(forms, tol=tol, repeats=3, time_limit=5).to_pandas() for tol in (1e-2, 1e-5, 1e-8)}
    rows = []
    for backend in sc.available_backends():
        runs = [table[table.backend == backend] for table in tables.values()]
        cells = [f"{1000 * geometric_mean(each.seconds):.1f} ({each.iterations.median():,.0f})" for each in runs]
        rows.append([backend, *cells, f"{sum((each.status == 'optimal').sum() for each in runs)} of {3 * len(forms)}"])
    print_table(["back end", *(f"ms (iterations) to {tol:.0e}" for tol in tables), "certified"], rows)


def duals(folder: Path) -> None:
    """The RBF dual, lifted and as a quad_form. A run may take 20 s."""
    rows = []
    for name in present(folder, ["heart_scale", "diabetes", "german.numer"]):
        X, y, gamma = standardised(folder, name)
        form = sc.soft_margin_dual(X, y, kernel=sc.RBF(gamma))
        for backend in ("clarabel", "osqp", "scs"):
            lifted, plain = sc.compare([form, form.dual(lifted=False)], backend, repeats=3, time_limit=20).rows
            cells = [f"{row.seconds:.2f} ({row.gap:.0e})" for row in (lifted, plain)]
            rows.append([f"{name}, {backend}", *cells, f"{lifted.seconds / plain.seconds:.1f}"])
    print_table(["set and solver", "lifted, s (gap)", "`quad_form`, s (gap)", "ratio"], rows)
