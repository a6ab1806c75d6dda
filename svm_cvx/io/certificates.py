"""Writing the files that the verifier reads."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from svm_cvx import verifier
from svm_cvx.api.checks import certificate_of
from svm_cvx.api.solution import Solution
from svm_cvx.base.limits import require_memory
from svm_cvx.io.archives import names_in
from svm_cvx.io.files import PathLike
from svm_cvx.io.saving import replacing


def save_certificate(solution: Solution, path: PathLike) -> None:
    """Write a solution with its problem, so that anyone can verify it. The file holds all of the training data.

    Parameters
    ----------
    solution : Solution
        Of any builder, certified or not.
    path : str or Path
        The file, in NumPy's .npz format. An existing one is replaced only on success.

    Notes
    -----
    `svm-cvx verify FILE` checks it, and so does `python verifier.py FILE` where svm_cvx is not installed.
    """
    save_certificates([solution], path)


def save_certificates(solutions: Iterable[Solution], path: PathLike) -> None:
    """One file for several problems, such as the pairs of classes of one model."""
    problems, size = [], 0
    for solution in solutions:
        problems.append(certificate_of(solution))
        size += sum(8 * math.prod(np.shape(array)) for array in problems[-1].values())
        require_memory(size, "The certificate", "sc.verify works without a file, one problem at a time.")
    arrays: dict[str, Any] = {"certificate_version": verifier.VERSION, "problems": len(problems)}
    for k, problem in enumerate(problems):
        folder = f"{k}/" if len(problems) > 1 else ""
        arrays |= {folder + name: np.asarray(array) for name, array in problem.items()}  # this loads a Dask array
    with replacing(Path(path)) as file:
        np.savez_compressed(file, **arrays)


def holds_a_certificate(path: Path) -> bool:
    """Of any version. It is not read, and may be damaged."""
    return "certificate_version.npy" in names_in(path)
