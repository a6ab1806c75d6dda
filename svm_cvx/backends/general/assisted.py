"""The base class of external solvers: raw, they get the problem as written; assisted, working sets and a polish."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import partial

from svm_cvx.backends.newton.program import NEWTON
from svm_cvx.backends.newton.working_set import assist
from svm_cvx.backends.polish import polished
from svm_cvx.backends.protocol import NO_CHUNKS, Backend, Candidate, Task
from svm_cvx.kkt.checker import quick_gap
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Answer, Iterate


class Assisted(Backend):
    is_native = False

    @abstractmethod
    def as_written(self, task: Task) -> Iterator[Answer]:
        """Its own answers to the problem as the user posed it, each more accurate than the last."""

    @abstractmethod
    def propose(self, form: StandardForm, task: Task) -> Iterate:
        """A start for the polish, on the task's form or on a working set's."""

    def takes_working_sets(self, task: Task) -> bool:
        return True

    def obstacle(self, form: StandardForm, raw: bool) -> str | None:
        # Of rows in chunks it can get only a working set, and only one that needs no quadratic model of the other rows.
        has_working_sets = form.sample.is_linear and form.loss.is_piecewise_linear and not raw
        return NO_CHUNKS if form.sample.is_streamed and not has_working_sets else None

    def candidates(self, task: Task) -> Iterator[Candidate]:
        if task.run.raw:
            yield from self.candidates_as_written(task, self.name)
            return
        propose = partial(self._recorded, task=task)
        has_working_sets = task.form.sample.is_linear and self.takes_working_sets(task)
        if has_working_sets and (found := assist(task.form, task.run, task.start, propose)):
            # Only an exact solve tells which rows must join a working set, so Newton's method has finished each.
            optimum, proposal = found
            yield polished(optimum, NEWTON, proposal)
        else:
            yield Candidate(propose(task.form))

    def candidates_as_written(self, task: Task, step: str) -> Iterator[Candidate]:
        for answer in self.as_written(task):
            yield Candidate(Iterate.of(task.form, answer), may_polish=False, step=step)

    def _recorded(self, form: StandardForm, task: Task) -> Iterate:
        """A proposal, with its gap among the run's steps, so that the solver's own work shows."""
        iterate = self.propose(form, task)
        task.run.finished(self.name, quick_gap(form, iterate, task.run.tol))
        return iterate
