"""What a back end is given, what it says about itself, and what it hands over."""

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

EXACT = 1e-12  # a point with this gap needs no polish

NO_CHUNKS = "work on chunks of a memory map or Dask array here"
NO_CONSTRAINTS = "take your own constraints"
NO_POWERS = "take losses with several powers"
NO_CORE = "run without the compiled core, which needs a C compiler when the package is installed"
NO_KERNELS = "solve kernel problems"


@dataclass(frozen=True, eq=False)
class Task:
    """Native methods read only the form. Solvers from elsewhere may get the problem as its user posed it."""

    reduction: Reduction
    form: StandardForm  # the reduction's, or the same with a back end's kernel cache
    declare: Declare  # the reduction's, or on a path one that reuses its CVXPY problem
    run: Run
    start: Iterate | None = None


@dataclass(frozen=True, eq=False)
class Candidate:
    """A point that a back end or the polish proposes. The search checks it, and polishes it if that is needed."""

    iterate: Iterate
    estimated_gap: float | None = None  # by the method's own estimate, if it makes one
    is_exact: bool = False  # whether its α are exactly on their bounds. If so, it is checked before any polish
    may_polish: bool = True  # if not, it is only checked, and the back end is asked for its next point
    step: str | None = None  # the name of the work since the run's last step, if there was any
    finished_by: str | None = None  # the method that made it, if that was not the back end
    start: Iterate | None = None  # the back end's own point, from which that method went on
    form: StandardForm | None = None  # the problem with the back end's kernel cache, for the polish and the checks


class SolverFailure(Exception):
    """A back end gave no point. The search turns this into a status."""


class Priority(IntEnum):
    """Where a back end stands among the tries of `auto`."""

    NEVER = 0
    LAST_RESORT = 1
    USUAL = 2
    SPECIALIST = 3


class Backend(ABC):
    name: str

    # A method of this package reads the standard form alone, whichever side is asked for. It starts from
    # `task.start`, and leaves exact zeros in α.
    is_native: ClassVar[bool] = True
    takes_options: ClassVar[bool] = False  # of its own, in `run.options`
    uses_cache: ClassVar[bool] = False

    @property
    def identity(self) -> str:
        """What tells its computations from those of every other back end."""
        return self.name

    @property
    def is_available(self) -> bool:
        return True

    def obstacle(self, form: StandardForm, raw: bool) -> str | None:
        """What stops it from doing this problem, if anything, in words that follow "cannot"."""
        return None

    def priority(self, form: StandardForm) -> Priority:
        return Priority.NEVER

    @abstractmethod
    def candidates(self, task: Task) -> Iterator[Candidate]:
        """Ever better points; the next is asked for only if the last was not certified.

        It counts its iterations with `run.count`, and looks at `run.expired` often. Raw, it aims at `run.accuracy`,
        or else at `run.tol`, and no further.
        """
