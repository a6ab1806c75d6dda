"""Estimators that were pickled by version 0.1.0, which name its modules and hold its private fields.

`old_modules` leads pickle to these classes. Later pickles hold a record of the model format instead.
"""

from typing import Any

from svm_cvx.kernels.named import RBF, Polynomial
from svm_cvx.prediction.model import Layout, Model, Scaling, Training
from svm_cvx.prediction.pairs import joined
from svm_cvx.prediction.predictors import Classifier


def _become(old: Any, new: Any) -> None:
    """pickle has handed out `old` already, so it must turn into today's object in place."""
    vars(old).update(vars(new))
    old.__class__ = type(new)


class _Classifier:
    def __setstate__(self, state: dict[str, Any]) -> None:
        _become(self, Classifier(**{name: value for name, value in state.items() if name != "_embedded"}))


class _Model:
    def __setstate__(self, state: dict[str, Any]) -> None:
        fields = {name.removeprefix("_"): value for name, value in state.items()}
        _become(self, Model(predictor=joined(fields["classes"], fields.pop("classifiers")), **fields))


class _Cache:
    """What a classifier kept after it had predicted. It is computed again."""


CLASSES: dict[str, type] = {
    "Classifier": _Classifier,
    "Model": _Model,
    **{kind.__name__: kind for kind in (Training, Layout, Scaling, RBF, Polynomial)},
    **dict.fromkeys(("GaussianRows", "PolynomialRows", "FunctionRows"), _Cache),
}
