"""The verifier: whether it confirms `auto`'s certificates on real sets, and what that costs."""

import time
import warnings
from pathlib import Path

import numpy as np
from scipy import sparse

import svm_cvx as sc
from benchmarks.common import gaussian_rows, in_fresh_process, load, names, peak_resident_gb, print_table, standardised

_MOST_KERNEL_ROWS = 5000


def _problems(folder: Path, has_kernel: bool):
    """Each set's name and its formulation. Of several classes, the first stands against the rest."""
    for subfolder in (folder, folder / "multiclass", folder / "regression"):
        for name in names(subfolder):
            X, y = load(subfolder, name)
            kernel = "linear"
            if has_kernel:
                if len(y) > _MOST_KERNEL_ROWS:
                    continue
                X, y, gamma = standardised(subfolder, name)
                kernel = sc.RBF(gamma)
            if subfolder.name == "regression":
                yield name, sc.svr(X, y, kernel=kernel)
            else:
                yield name, sc.soft_margin_primal(X, y > y.min(), kernel=kernel)


def _timed_verification(form: sc.Formulation):
    with warnings.catch_warnings(action="ignore"):
        solution = form.solve(strict=False)
    start = time.perf_counter()
    verification = sc.verify(solution)
    return solution, verification, time.perf_counter() - start


def verify(folder: Path) -> None:
    """Linear on the sets as they come, and RBF on standardised ones of up to 5,000 rows, at C = 1."""
    for has_kernel in (False, True):
        rows = []
        for name, form in _problems(folder, has_kernel):
            solution, verification, seconds = _timed_verification(form)
            m, n = form.X.shape
            nonzeros = form.X.nnz if sparse.issparse(form.X) else np.count_nonzero(form.X)
            work = m * len(solution.support) if has_kernel else nonzeros
            gaps = f"{solution.report.gap:.0e}", f"{verification.gap:.0e}"
            is_confirmed = "yes" if solution.report.ok and verification.ok else "NO"
            rows.append([name, f"{m:,} × {n:,}", *gaps, is_confirmed, seconds, 1e6 * seconds / work])
        unit = "µs a kernel value" if has_kernel else "µs an entry"
        print_table(["set", "size", "checker's gap", "verifier's gap", "confirmed", "seconds", unit], rows)


def _memory_of(m: int, n: int, builder: str, kernel) -> list:
    X, y = gaussian_rows(m, n)
    weights = 1 + np.random.default_rng(1).random(m)  # distinct weights take the most memory
    y = X.sum(axis=1) + y if builder == "svr" else y
    solution = getattr(sc, builder)(X, y, sample_weight=weights, kernel=kernel).solve()
    Path("/proc/self/clear_refs").write_text("5")  # reset the peak memory, to leave out the solve's
    before, start = peak_resident_gb(), time.perf_counter()
    is_ok = sc.verify(solution).ok
    seconds = time.perf_counter() - start
    return [builder, kernel, f"{m:,} × {n:,}", "yes" if is_ok else "NO", seconds, peak_resident_gb() - before]


def verify_memory() -> None:
    """The memory that the verifier takes beyond the data, on Gaussian rows."""
    cases = [
        (100_000, 20, "soft_margin_primal", "linear"),
        (100_000, 200, "soft_margin_primal", "linear"),
        (1_000_000, 20, "soft_margin_primal", "linear"),
        (1_000_000, 20, "svr", "linear"),
        (5000, 20, "soft_margin_primal", sc.RBF(0.05)),
    ]
    rows = [in_fresh_process(_memory_of, *case) for case in cases]
    print_table(["builder", "kernel", "size", "confirmed", "seconds", "GB"], rows)
