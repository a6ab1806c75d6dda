"""The catalogue: small problems with known answers, one TOML file each. problems/README.md gives the format."""

import math
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import svm_cvx as sc

# An installed package has the problems beside this file. A checkout has them at the top of the repository.
_INSTALLED = Path(__file__).with_name("problems")
_FOLDER = _INSTALLED if _INSTALLED.is_dir() else Path(__file__).parents[2] / "problems"


@dataclass(frozen=True)
class Problem:
    """A small problem of the catalogue, with its known answer. `catalogue` returns them all.

    Attributes
    ----------
    name : str
        The problem's name, which is also that of its file.
    shows : str
        What the problem shows: a property of SVMs, or a case that a solver can get wrong.
    settings : dict
        The builder's name, if it is not the soft margin, and its arguments.
    answer : dict
        Those values of the optimum that are unique, such as "objective" and "w". For a problem without an optimum,
        "error" names the exception to expect.
    well_scaled : bool
        Whether a solver can be expected to solve it without rescaling or other help.

    Examples
    --------
    >>> from svm_cvx.testing import catalogue
    >>> problem = next(problem for problem in catalogue() if problem.name == "two_points")
    >>> abs(problem.primal().solve().objective - problem.answer["objective"]) < 1e-8
    True
    """

    name: str
    shows: str
    settings: dict[str, Any]
    answer: dict[str, Any]
    well_scaled: bool

    def primal(self) -> sc.Formulation:
        """Build the problem's primal, as a `Formulation`."""
        settings = dict(self.settings)
        X = np.array(settings.pop("X"), dtype=float)
        constraints = settings.pop("constraints", [])
        builder = settings.pop("builder", "soft_margin_primal")
        if "gamma" in settings:
            settings["kernel"] = sc.RBF(settings.pop("gamma"))
        if "degree" in settings:
            settings["kernel"] = sc.Polynomial(settings.pop("degree"), 1, 1)
        if settings.get("C") == math.inf:
            del settings["C"]
            builder = "hard_margin_primal"
        form = getattr(sc, builder)(X, **settings)
        if not constraints:
            return form
        return form.subject_to(lambda v: [np.array(each["a"]) @ v["w"] <= each["h"] for each in constraints])


def catalogue() -> list[Problem]:
    """Return the catalogue: small problems with known answers, each showing something that a solver can get wrong.

    Returns
    -------
    list of Problem
        Every problem, sorted by name.

    Examples
    --------
    >>> from svm_cvx.testing import catalogue
    >>> "two_points" in [problem.name for problem in catalogue()]
    True
    """
    return [_read(path) for path in sorted(_FOLDER.glob("*.toml"))]


def _read(path: Path) -> Problem:
    entry = tomllib.loads(path.read_text("utf-8"))
    return Problem(path.stem, entry["shows"], entry["problem"], entry["answer"], entry.get("well_scaled", True))
