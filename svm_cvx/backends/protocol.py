"""The interface between the search and a back end: a `Backend` is given a `Task`, and yields `Candidate` points."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import ClassVar

from svm_cvx.base.run import Run
from svm_cvx.reduction.protocol import Reduction
from svm_cvx.standard.declaration import Declare
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Iterate

EXACT = 1e-12  # a point with this relative gap needs no polish

# Reasons for `Backend.obstacle`. Each completes the sentence "<back end> cannot ...".
NO_CHUNKS = "work on chunks of a memory map or Dask array here"
NO_CONSTRAINTS = "take your own constraints"
NO_POWERS = "take losses with several powers"
NO_CORE = "run without the compiled core, which needs a C compiler when the package is installed"
NO_KERNELS = "solve kernel problems"


@dataclass(frozen=True, eq=False)
class Task:
    """A problem for a back end to solve.

    Native methods read only `form`. General solvers and users' functions may instead get the problem as its user posed
    it, through `reduction` and `declare`.
    """

    reduction: Reduction
    form: StandardForm  # the reduction's standard form, possibly with a back end's kernel cache attached
    declare: Declare  # builds the CVXPY problem; along a path of C or ν it reuses one compiled problem
    run: Run
    start: Iterate | None = None


@dataclass(frozen=True, eq=False)
class Candidate:
    """A point that a back end or the polish proposes. The search checks it, and polishes it if that is needed."""

    iterate: Iterate
    estimated_gap: float | None = None  # the relative gap by the method's own estimate, if it makes one
    is_exact: bool = False  # whether each α at a bound is exactly there; if so, the check precedes any polish
    may_polish: bool = True  # if False, the point is only checked, and the back end is asked for the next one
    step: str | None = None  # the name under which the time since the run's last step is recorded, if any
    finished_by: str | None = None  # the method that produced the point, if that was not the back end itself
    start: Iterate | None = None  # the back end's own point, from which `finished_by` continued
    form: StandardForm | None = None  # the problem with the back end's kernel cache, for the polish and the checks


class SolverFailure(Exception):
    """A back end gave no point. The search turns this into a status."""


class Priority(IntEnum):
    """How early `backend="auto"` tries a back end. Higher values are tried first."""

    NEVER = 0
    LAST_RESORT = 1
    USUAL = 2
    SPECIALIST = 3


class Backend(ABC):
    """A method that proposes points for a standard form."""

    name: str

    # A native method is one of this package. It reads only the standard form, whether the user posed the primal or
    # the dual. It starts from `task.start`, and leaves exact zeros in α.
    is_native: ClassVar[bool] = True
    takes_options: ClassVar[bool] = False  # whether it accepts solver-specific options in `run.options`
    uses_cache: ClassVar[bool] = False  # whether the option `cache_size` affects it

    @property
    def identity(self) -> str:
        """A string that two back ends share only if they do the same computation."""
        return self.name

    @property
    def is_available(self) -> bool:
        return True

    def obstacle(self, form: StandardForm, raw: bool) -> str | None:
        """Return why this back end cannot solve the problem, in words that follow "cannot", or None if it can."""
        return None

    def priority(self, form: StandardForm) -> Priority:
        """Return how early `backend="auto"` should try this back end on the problem."""
        return Priority.NEVER

    @abstractmethod
    def candidates(self, task: Task) -> Iterator[Candidate]:
        """Yield ever better points. The search requests the next one only if the last was not certified.

        An implementation counts its iterations with `run.count`, and checks `run.expired` often. If `run.raw` is set,
        it aims at `run.accuracy`, or failing that at `run.tol`, and goes no further.
        """
