"""What the formulations for two classes share."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from svm_cvx.data import validation
from svm_cvx.formulations.base import Formulation
from svm_cvx.standard.sample import Sample


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Classification(Formulation):
    """A row has one term, whose sign is its class."""

    target: ClassVar[float] = 1.0  # of every row

    @classmethod
    def of(cls, X: Any, y: Any, sample_weight: Any, kernel: Any, fit_intercept: Any, **parameters: Any) -> Self:
        """The primal on the user's data, validated."""
        sample = Sample.of(X, kernel)
        classes, signs = validation.labels(y, len(sample))
        weights = validation.weights(sample_weight, signs, classes)
        terms = replace(sample.terms, signs=signs, targets=np.broadcast_to(cls.target, len(signs)), weights=weights)
        return cls.on(replace(sample, terms=terms), fit_intercept, classes=classes, **parameters)

    def _target_size(self) -> float:
        return self.target
