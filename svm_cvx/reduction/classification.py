"""The base class of the problems with two classes: the hard margin, the soft margin and ν-SVC."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from svm_cvx.base.arrays import constant
from svm_cvx.data import validation
from svm_cvx.data.terms import Terms
from svm_cvx.reduction.textbook import Textbook
from svm_cvx.standard.sample import Sample


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Classification(Textbook):
    """A problem in which each row has one term, whose sign is the row's class."""

    target: ClassVar[float] = 1.0  # the rᵢ of every row

    @classmethod
    def _on_data(cls, sample: Sample, y: Any, sample_weight: Any, fit_intercept: bool, **fields: Any) -> Self:
        classes, signs = validation.labels(y, len(sample))
        weights = validation.weights(sample_weight, signs, classes)
        terms = Terms(signs, constant(cls.target, len(signs)), weights)
        sample = replace(sample, terms=terms, may_shift=fit_intercept).validated()
        return cls(sample=sample, classes=classes, fit_intercept=fit_intercept, **fields)

    def _target_size(self) -> float:
        return self.target
