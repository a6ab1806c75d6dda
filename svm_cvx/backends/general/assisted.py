"""The base class of the back ends from outside this package.

In a raw solve such a back end gets the problem as written, and its answer is only checked. In an assisted solve it gets
the working sets of a problem with many rows, and Newton's method polishes its answer.
"""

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
        """Yield the back end's own answers to the problem as the user posed it, at ever finer accuracies."""

    @abstractmethod
    def propose(self, form: StandardForm, task: Task) -> Iterate:
        """Return the back end's answer to `form`, the whole problem or a working set, as a start for the polish."""

    def takes_working_sets(self, task: Task) -> bool:
        return True

    def obstacle(self, form: StandardForm, raw: bool) -> str | None:
        # Rows in chunks can reach such a back end only as working sets. With a curved loss, a working set has a
        # quadratic model of the other rows, which cannot be passed on.
        has_working_sets = form.sample.is_linear and form.loss.is_piecewise_linear and not raw
        return NO_CHUNKS if form.sample.is_streamed and not has_working_sets else None

    def candidates(self, task: Task) -> Iterator[Candidate]:
        if task.run.raw:
            yield from self.candidates_as_written(task, self.name)
            return
        propose = partial(self._recorded, task=task)
        has_working_sets = task.form.sample.is_linear and self.takes_working_sets(task)
        found = assist(task.form, task.run, task.start, propose) if has_working_sets else None
        if found:
            # Only an exact solve tells which rows must join a working set, so Newton's method has finished each set.
            optimum, proposal = found
            yield polished(optimum, NEWTON, proposal)
        else:
            yield Candidate(propose(task.form))

    def candidates_as_written(self, task: Task, step: str) -> Iterator[Candidate]:
        for answer in self.as_written(task):
            yield Candidate(Iterate.of(task.form, answer), may_polish=False, step=step)

    def _recorded(self, form: StandardForm, task: Task) -> Iterate:
        """Return a proposal, and record its gap as a step of the run, so that the back end's own work is visible."""
        iterate = self.propose(form, task)
        task.run.record_step(self.name, quick_gap(form, iterate, task.run.tol))
        return iterate
