"""Writing certificate files, which the independent verifier reads."""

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
    """Write a solution together with its problem, so that anyone can verify it.

    The file holds all of the training data. `svm-cvx verify FILE` checks it, and so does `python verifier.py FILE`
    where svm_cvx is not installed.

    Parameters
    ----------
    solution : Solution
        The solution of a problem from any builder. It need not be certified.
    path : str or Path
        The file to write, in NumPy's .npz format. An existing file is replaced only once the new one is complete.

    Raises
    ------
    InputError
        If the file cannot be written.

    Examples
    --------
    >>> import svm_cvx as sc
    >>> from svm_cvx import io, verifier
    >>> solution = sc.soft_margin_primal([[0.0], [2.0]], [-1, 1]).solve()
    >>> io.save_certificate(solution, "proof.npz")
    >>> all(verifier.verify_file("proof.npz"))
    True
    """
    save_certificates([solution], path)


def save_certificates(solutions: Iterable[Solution], path: PathLike) -> None:
    """Write one certificate file for several problems, such as the pairs of classes of one model."""
    problems = []
    size = 0
    for solution in solutions:
        problems.append(certificate_of(solution))
        size += sum(8 * math.prod(np.shape(array)) for array in problems[-1].values())
        require_memory(size, "The certificate", "sc.verify works without a file, one problem at a time.")
    arrays: dict[str, Any] = {"certificate_version": verifier.VERSION, "problems": len(problems)}
    for k, problem in enumerate(problems):
        folder = f"{k}/" if len(problems) > 1 else ""
        for name, array in problem.items():
            arrays[folder + name] = np.asarray(array)  # This also computes a Dask array.
    with replacing(Path(path)) as file:
        np.savez_compressed(file, **arrays)


def holds_a_certificate(path: Path) -> bool:
    """Return whether the file looks like a certificate of any version. Its content is not validated."""
    return "certificate_version.npy" in names_in(path)
