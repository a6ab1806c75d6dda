"""The interfaces of a problem and of its solution's values.

A *builder's problem* comes from a function such as `soft_margin_primal`, and is a `Textbook`. A user's own CVXPY
problem is a `CvxpyModel`. Both are a `Reduction`, so the rest of the package treats them alike.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from svm_cvx.base import lazy_cvxpy as cp
from svm_cvx.base.arrays import Indices, Vector
from svm_cvx.base.errors import UnsupportedError
from svm_cvx.base.tables import Table
from svm_cvx.kkt.checker import Verdict
from svm_cvx.kkt.evaluation import Evaluator
from svm_cvx.kkt.report import KKTReport
from svm_cvx.prediction.predictors import Predictor
from svm_cvx.reduction.given import Given
from svm_cvx.reduction.scored_rows import Predicting, ScoredRows
from svm_cvx.reduction.textbook import Textbook
from svm_cvx.reduction.values import Facts, UserValues
from svm_cvx.standard.cones import Cones
from svm_cvx.standard.declaration import Declaration, Declare, Side
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Point
from svm_cvx.standard.sample import Sample


class Values(Protocol):
    """A checked point, in the user's row order and units.

    `Solution` documents the properties that it shares with this class. Reading one that the problem lacks raises an
    error.
    """

    @property
    def w(self) -> Vector | None: ...

    @property
    def b(self) -> float: ...

    @property
    def b_interval(self) -> tuple[float, float]: ...

    @property
    def alpha(self) -> Vector: ...

    @property
    def beta(self) -> Vector: ...

    @property
    def xi(self) -> Vector: ...

    @property
    def multipliers(self) -> tuple[Vector, ...]: ...

    @property
    def objective(self) -> float: ...

    @property
    def margin(self) -> float: ...

    @property
    def functional_margins(self) -> Vector: ...

    @property
    def support(self) -> Indices: ...

    @property
    def classes(self) -> Any: ...

    @property
    def predictor(self) -> Predicting: ...

    @property
    def support_count(self) -> int | None:
        """The number of support vectors, or None where `support` would raise an error."""

    @property
    def objective_scale(self) -> float:
        """The denominator of the relative gap, in the units of the user's objective."""

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences on how the kernel was repaired, or on what is assumed of it."""

    @property
    def standard(self) -> UserValues:
        """The values of the standard form's point. A model that was solved as a cone program has none."""

    @property
    def scorer(self) -> UserValues:
        """The values as a solution of a builder's problem. For a user's own model, that problem is its `like`."""

    def quantity(self, name: str) -> float | None:
        """Return `rho`, `epsilon` or `radius` by name, or None if the problem has no such quantity."""

    def in_user_units(self, report: KKTReport) -> KKTReport:
        """Return the report with P and D in the units of the user's objective."""

    def savable_predictor(self) -> Predictor: ...

    def scored_rows(self, X: Any = None, y: Any = None) -> ScoredRows:
        """Return the given rows, or else the training rows, with the predictor that scores them."""

    def columns(self, gap: float) -> dict[str, Any]:
        """Return the columns of `Solution.to_pandas`."""

    def summary(self) -> Facts:
        """Return the lines of a printed solution that describe its numbers."""


class Reduction(Protocol):
    """A problem as its user posed it, with its standard form and the conversions between their points."""

    # The problem and its data.

    @property
    def title(self) -> str:
        """The name of the kind of problem, such as "ν-SVC"."""

    @property
    def name(self) -> str:
        """The title, with "primal" or "dual" and the parameters."""

    @property
    def like(self) -> Textbook | None:
        """The builder's problem that supplies the rows and parameters. A builder's problem returns itself."""

    @property
    def sample(self) -> Sample: ...

    @property
    def y(self) -> Vector: ...

    @property
    def sample_weight(self) -> Vector: ...

    @property
    def fit_intercept(self) -> bool: ...

    @property
    def side(self) -> Side: ...

    # The problem in CVXPY and in print.

    @property
    def problem(self) -> cp.Problem: ...

    @property
    def variables(self) -> Mapping[str, cp.Variable]: ...

    @property
    def constraints(self) -> Mapping[str, cp.Constraint]: ...

    def latex(self, part: str) -> str: ...

    def description(self) -> Table | None:
        """Return a table of how a user's model is solved and what was recognised in it. A builder's has none."""

    def to_qp(self, dense: bool) -> dict[str, Any]: ...

    # Related problems.

    def primal(self) -> Reduction: ...

    def dual(self, lifted: bool) -> Reduction: ...

    def cvxpy_parameters(self) -> list[cp.Parameter]:
        """Return the CVXPY parameters, whose values each solve reads anew."""

    def parameter_values(self) -> Mapping[cp.Parameter, Any]:
        """Return the values at which `fixed` fixed the parameters, if it made this problem."""

    def fixed(self) -> Reduction:
        """Return the same problem with its CVXPY parameters fixed at their present values."""

    def with_value(self, value: float) -> Reduction:
        """Return the same problem at another value of the parameter that a path varies: C, or else ν."""

    def on_rows_of(self, form: StandardForm) -> Reduction:
        """Return the same kind of problem on the rows of a working set. Only a builder's problem can do that."""

    # The conversion to the standard form.

    @property
    def standard_form(self) -> StandardForm: ...

    @property
    def evaluator(self) -> Evaluator | None:
        """The function that evaluates a user's own problem for the checker. A builder's problem needs none."""

    @property
    def has_standard_form(self) -> bool:
        """Whether the problem fits the standard form. If not, `standard_form` raises `UnsupportedError`."""

    def declare(self, cones: Cones) -> Declaration:
        """Return a new CVXPY problem, for a solver that supports these cones."""

    def declare_path(self) -> Callable[[float], Declare] | None:
        """Return a function from a path's value to a `declare`, or None if one CVXPY problem cannot serve them all."""

    def solved_point(self, declaration: Declaration) -> Point:
        """Return the point that a solver has left in this CVXPY problem, in the standard form's variables."""

    def standard_point(self, point: Point) -> Point:
        """Convert the user's numbers to the standard form's variables."""

    def given(self, point: Point | None, xi: Any, beta: Any) -> Given:
        """Prepare numbers to be checked. With no point, take those that the variables of `problem` hold."""

    # The conversion back.

    def user_values(self, verdict: Any, has_exact_zeros: bool) -> Values: ...

    def explain_failure(self, point: Point, verdict: Verdict) -> list[str]:
        """Return sentences on why a given point, in the standard form's variables, is not certified."""

    def warnings(self, values: Any, where: str, rows: Indices | None) -> list[str]:
        """Return sentences on why this optimum may not be what its user meant.

        `where` names the problem among several, and `rows` holds the index of each of its rows in the user's data.
        """

    def write(self, values: Any, is_optimal: bool) -> None:
        """Put the result of `user_values` into the variables and multipliers of `problem`."""


def require_textbook(reduction: Reduction, what: str) -> Textbook:
    """Return the reduction if it is a builder's problem. Otherwise raise an error that names `what` needed one."""
    if not isinstance(reduction, Textbook):
        raise UnsupportedError(
            f"{what} needs a builder's formulation, with affine constraints on w at most, and this is your own "
            "model. To vary it, give a cvxpy.Parameter to solve_path as parameter=. For leave-one-out, use "
            "CvxpyClassifier with scikit-learn's LeaveOneOut."
        )
    return reduction
