"""What the estimators with a kernel share: its parameters, and support vectors laid out as in LIBSVM."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from svm_cvx.base.arrays import Indices, Matrix, Vector, read_only, row_lengths
from svm_cvx.base.errors import InputError
from svm_cvx.data import validation
from svm_cvx.data.own_rows import OwnRows, copy_for_user
from svm_cvx.estimator.base import Estimator, predictor_of
from svm_cvx.estimator.inputs import FLOATS, INTEGERS, for_scikit_learn, loaded
from svm_cvx.estimator.posing import Posed
from svm_cvx.estimator.precomputed import amended
from svm_cvx.estimator.problems import Fits, Problems
from svm_cvx.estimator.settings import FormulationParameters, KernelParameters, parameters
from svm_cvx.estimator.training import Trainer
from svm_cvx.kernels import named
from svm_cvx.kernels.definiteness import IndefiniteError
from svm_cvx.kernels.functions import rows_for
from svm_cvx.prediction.model import Model, Training
from svm_cvx.prediction.pairs import pairs
from svm_cvx.recipes import penalty_of
from svm_cvx.reduction.protocol import Reduction
from svm_cvx.reduction.textbook import Textbook


@parameters
class KernelEstimator(KernelParameters, Estimator):
    """The base of the estimators that take a kernel. They have the fitted attributes of scikit-learn's."""

    gamma: float | str = "scale"

    @property
    def coef_(self) -> Matrix:
        """The weights w, read-only, with a row for each problem. Only a linear kernel has them."""
        check_is_fitted(self)
        if self._model.predictor.kernel != "linear":
            raise AttributeError("coef_ exists only for a linear kernel.")
        coefficients = self._orientation * np.atleast_2d(self._model.predictor.weights.T)
        if not sparse.issparse(self.dual_coef_):
            return read_only(coefficients)
        coefficients = sparse.csr_matrix(coefficients)
        coefficients.data.flags.writeable = False
        return coefficients

    @property
    def _gamma(self) -> float:
        """The value that "scale" or "auto" came to. Programs written for scikit-learn read it under this name."""
        return getattr(self._model.predictor.kernel, "gamma", 0.0)

    @property
    def _is_precomputed(self) -> bool:
        return named.unwrapped(self.kernel) == "precomputed"

    @property
    def _orientation(self) -> int:
        """The sign that turns the predictor's coefficients into scikit-learn's attributes.

        Those are positive for the second of two classes, but with more classes for the first of each pair.
        """
        return 1 if self._model.predictor.weights.ndim == 1 else -1

    # Validating the data, and solving the problems.

    def _training_data(self, X: Any, y: Any) -> tuple[Matrix, Vector]:
        kernel = named.unwrapped(self.kernel)
        rows = rows_for(kernel, loaded(X)) if named.is_function(kernel) else None
        if not isinstance(rows, OwnRows):  # which are objects, such as strings, that only the user's kernel can read
            return super()._training_data(X, y)
        y = validate_data(self, y=for_scikit_learn(y, "y"))
        check_consistent_length(np.arange(rows.shape[0]), y)
        # scikit-learn would take the length of a list's first item for the number of features.
        columns = pd.DataFrame(columns=validation.column_names(X) or range(rows.width))
        validate_data(self, columns, skip_check_array=True)
        return rows, y

    def _training_types(self) -> list[Any]:
        """Return the types that X may keep."""
        if self._is_precomputed:
            return [*FLOATS, np.int64, np.int32]  # an integer type tells how the matrix was rounded
        return [*FLOATS, *INTEGERS] if self.kernel in ("rbf", "poly") else FLOATS  # these read X in place

    def _validated(self, X: Any) -> Matrix:
        centres = self._model.predictor.centres if self.__sklearn_is_fitted__() else None
        if isinstance(centres, OwnRows):
            return centres.alike(validation.in_order(loaded(X), self._model.feature_names))
        return super()._validated(X)

    def _kernel(self, X: Matrix, weights: Vector) -> named.Kernel:
        if self._is_precomputed and X.shape[0] != X.shape[1]:
            raise InputError(f"A precomputed kernel must be square, but X has shape {X.shape}.")
        return named.from_parameters(named.unwrapped(self.kernel), self.gamma, self.degree, self.coef0, X, weights)

    def _trainer(self, X: Matrix, posed: Posed, kernel: named.Kernel) -> Trainer:
        trainer = super()._trainer(X, posed, kernel)
        if kernel != "linear":  # a linear solve would warn that it ignores cache_size, also in a search over kernels
            trainer.cache_size = self.cache_size
        return trainer

    def _may_solve_jointly(self, posed: Posed) -> bool:
        return True

    def _solved(self, trainer: Trainer, posed: Posed) -> Fits:
        try:
            return super()._solved(trainer, posed)
        except IndefiniteError:
            if not self._is_precomputed:
                raise
            amendment = amended(trainer.X, self._training().fit_intercept, trainer.warns)
            if amendment is None:
                raise
        return amendment.undone(super()._solved(replace(trainer, X=amendment.K), posed))

    # Turning the solutions into a model and fitted attributes.

    def _adopt(self, X: Matrix, kernel: named.Kernel, posed: Posed, fits: Fits) -> Self:
        """Set the fitted attributes. The support vectors are in scikit-learn's order, which groups them by class."""
        support = fits.support
        support = support[posed.class_indices[support].argsort(kind="stable")]
        self.support_ = support.astype(np.int32)
        self.n_support_ = np.bincount(posed.class_indices[support], minlength=posed.class_indices.max() + 1).astype(
            np.int32
        )
        self.support_vectors_ = np.empty((0, 0)) if kernel == "precomputed" else _support_vectors(X, support)
        predictor = predictor_of(self._predictor_type, posed.classes, X, kernel, fits, support)
        self._set_model(self._model_of(posed, predictor, fits))
        self._centres_are_support = predictor.centres is not None
        self.dual_coef_ = self._dual_coef(predictor.weights if self._centres_are_support else fits.by_row(support))
        self.n_iter_: Any = fits.iterations.astype(np.int32) if posed.class_indices.any() else int(fits.iterations[0])
        self.fit_status_ = int(not fits.is_certified.all())
        self.shape_fit_ = X.shape
        return self

    def _set_model(self, model: Model) -> None:
        super()._set_model(model)
        self.intercept_ = self._orientation * np.ravel(model.predictor.b)

    def _dual_coef(self, coefficients: Matrix) -> Matrix:
        """Convert support vectors × pairs to scikit-learn's layout, which has a row for each of the other classes."""
        if coefficients.ndim == 1:
            table = coefficients[None].copy()
        else:
            count = len(self.n_support_)
            firsts, seconds = pairs(count)
            pair = coefficients.indices
            values = coefficients.data
            vectors = np.arange(coefficients.shape[0]).repeat(row_lengths(coefficients))
            # A positive coefficient is of the pair's second class. The table's rows skip a vector's own class.
            table_rows = np.where(values > 0, firsts[pair], seconds[pair] - 1)
            table = np.zeros((count - 1, coefficients.shape[0]))
            table[table_rows, vectors] = -values
        return sparse.csr_matrix(table) if sparse.issparse(self.support_vectors_) else table

    def __getstate__(self) -> dict[str, Any]:
        """Return the state to pickle, without the support vectors and coefficients if the model holds the same."""
        state = super().__getstate__()
        if state.get("_centres_are_support"):
            del state["dual_coef_"]
            if not isinstance(self._model.predictor.centres, OwnRows):
                state["support_vectors_"] = self.support_vectors_[:0]  # keeps the container and the dtype
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if state.get("_centres_are_support"):
            predictor = self._model.predictor
            like = state["support_vectors_"]
            centres: Any = predictor.centres
            if not isinstance(centres, OwnRows):
                vectors = type(like)(centres) if sparse.issparse(like) else centres
                self.support_vectors_ = vectors.astype(like.dtype)
            self.dual_coef_ = self._dual_coef(predictor.weights)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self._is_precomputed
        return tags


@parameters
class SlackEstimator(FormulationParameters, KernelEstimator):
    """The base of `SVC` and `SVR`, which also take the slacks' exponent, the penalty on w, and constraints."""

    C: float = 1.0

    def _training_by(self, builder: str, **others: float) -> Training:
        others |= penalty_of(self.l1, self.l2)
        return Training(self.C, self.p, bool(self.fit_intercept), self.constraints is None, builder, others)

    def _may_solve_jointly(self, posed: Posed) -> bool:
        return self.constraints is None and not penalty_of(self.l1, self.l2)

    def _reduction(self, training: Training, X: Any, problems: Problems, kernel: named.Kernel, C: float) -> Reduction:
        problem = super()._reduction(training, X, problems, kernel, C)
        if self.constraints is None:
            return problem
        from svm_cvx.own_models.subject_to import subject_to  # loads CVXPY

        assert isinstance(problem, Textbook)
        sample = replace(problem.sample, feature_names=validation.fitted_names(self))
        return subject_to(replace(problem, sample=sample), self.constraints)


def _support_vectors(X: Matrix, support: Indices) -> Any:
    """Return these rows for the attribute `support_vectors_`. Integers become float64, as in scikit-learn."""
    rows = X[support]
    if isinstance(rows, OwnRows):
        return copy_for_user(rows)
    return rows if rows.dtype in FLOATS else rows.astype(np.float64)
