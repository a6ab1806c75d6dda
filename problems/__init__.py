"""The catalogue: small problems with known answers, one TOML file each. README.md gives the format."""

import math
import tomllib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import svm_cvx as sc


@dataclass(frozen=True)
class Problem:
    name: str
    shows: str
    settings: dict
    answer: dict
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
    entries = {
        path.stem: tomllib.loads(path.read_text("utf-8")) for path in sorted(Path(__file__).parent.glob("*.toml"))
    }
    return [
        Problem(name, e["shows"], e["problem"], e["answer"], e.get("well_scaled", True)) for name, e in entries.items()
    ]
