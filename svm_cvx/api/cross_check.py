"""`cross_check`: test solutions of one problem against each other."""

from collections.abc import Callable
from dataclasses import dataclass

from svm_cvx.analysis.agreement import agreement_of, dependence_of
from svm_cvx.api.solution import Solution, result_of
from svm_cvx.base.errors import InputError, UnsupportedError
from svm_cvx.base.tables import Table, Tabular


@dataclass(frozen=True, eq=False, repr=False)
class CrossCheck(Tabular):
    """The result of `cross_check`. It prints as a table, and is true only if it is `ok`.

    Attributes
    ----------
    solutions : tuple of Solution
        The solutions that were compared.
    reasons : tuple of str
        Why the check failed. It is empty if the solutions agree.
    rows_compared : int
        The number of support vectors that really were tested: those whose α is so large that another solution's margin
        would have been caught if it were off by 1%.
    """

    solutions: tuple[Solution, ...]
    reasons: tuple[str, ...]
    rows_compared: int
    _findings: tuple[str, ...]
    _dependence: str | None  # why the answers are not independent

    @property
    def ok(self) -> bool:
        """Whether every solution is certified, and all of them agree."""
        return not self.reasons

    def __bool__(self) -> bool:
        return self.ok

    @property
    def independent(self) -> bool:
        """Whether different methods reached these answers by themselves, with no computation counted twice."""
        return self._dependence is None

    def _table(self) -> Table:
        header = ("formulation", "back end", "status", "objective", "gap", "b", "support vectors")
        rows = [_row(solution) for solution in self.solutions]
        if self._dependence:
            outcome = "they agree, but are not independent"
            origin = f"Not independent: {self._dependence}"
        else:
            outcome = "they agree"
            origin = "The answers are independent: different methods reached them."
        title = f"Cross-check of {len(rows)} solutions: {outcome if self.ok else 'FAILED'}"
        return Table(title, header, rows, (*self._findings, *self.reasons, origin))


def _row(solution: Solution) -> tuple[str, ...]:
    return (
        solution.formulation.name,
        result_of(solution).credit,
        str(solution.status),
        f"{solution.objective:.12g}",
        f"{solution.report.gap:.1e}",
        _cell(lambda: f"{solution.b:.8g}"),
        _cell(lambda: str(len(solution.support))),
    )


def _cell(text: Callable[[], str]) -> str:
    """Return a cell of the table, which is empty if the solution is of a user's model that has no such number."""
    try:
        return text()
    except UnsupportedError:
        return ""


def cross_check(*solutions: Solution) -> CrossCheck:
    """Test whether solutions of one problem agree with each other.

    Each pair must agree in the objective, in w or the scores, in b and in the support vectors, as closely as their
    duality gaps imply. Two correct answers pass even where α or b is not unique.

    Parameters
    ----------
    *solutions : Solution
        Two or more solutions of the same problem, from its primal or its dual.

    Returns
    -------
    CrossCheck
        `ok` tells whether all are certified and agree, and `reasons` why not. `independent` tells whether different
        methods reached them, without which agreement is no second opinion. Solve with `raw=True` to get independent
        answers, since by default one method polishes them all.

    Raises
    ------
    InputError
        If the solutions are of different problems.

    Examples
    --------
    >>> import svm_cvx as sc
    >>> form = sc.hard_margin_primal([[0], [2]], [-1, 1])
    >>> result = sc.cross_check(form.solve("newton"), form.dual().solve("clarabel", raw=True))
    >>> result.ok, result.independent
    (True, True)
    """
    if len(solutions) < 2 or not all(isinstance(solution, Solution) for solution in solutions):
        raise InputError("cross_check takes two or more solutions, each as its own argument.")
    results = [result_of(solution) for solution in solutions]
    agreement = agreement_of(results)
    return CrossCheck(solutions, agreement.reasons, agreement.rows_compared, agreement.findings, dependence_of(results))
