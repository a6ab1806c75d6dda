"""The catalogue: small problems with known answers, one TOML file each. problems/README.md gives the format."""

import math
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import svm_cvx as sc

# A wheel has the folder here, and a checkout at its top.
_INSTALLED = Path(__file__).with_name("problems")
_FOLDER = _INSTALLED if _INSTALLED.is_dir() else Path(__file__).parents[2] / "problems"


@dataclass(frozen=True)
class Problem:
    """`settings` are a builder's arguments. `answer` has what is unique of the optimum, or the "error" to expect."""

    name: str
    shows: str
    settings: dict[str, Any]
    answer: dict[str, Any]
    well_scaled: bool

    def primal(self) -> sc.Formulation:
        settings = dict(self.settings)
        X, constraints = np.array(settings.pop("X"), dtype=float), settings.pop("constraints", [])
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
    """Every problem, by name. Each `shows` something that a solver can get wrong."""
    entries = {path.stem: tomllib.loads(path.read_text("utf-8")) for path in sorted(_FOLDER.glob("*.toml"))}
    return [
        Problem(name, e["shows"], e["problem"], e["answer"], e.get("well_scaled", True)) for name, e in entries.items()
    ]
