"""What solvers from elsewhere have in common: alone they get the problem as written, and otherwise they get help."""

from abc import abstractmethod
from collections.abc import Iterator

from svm_cvx.backends.newton.program import NEWTON
from svm_cvx.backends.newton.working_set import assist
from svm_cvx.backends.polish import polish
from svm_cvx.backends.protocol import NO_CHUNKS, Backend, Candidate, Final, Polished, Task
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
        # Of rows in chunks it can get only a working set, and only one that has no background.
        return NO_CHUNKS if form.sample.is_streamed and (raw or not form.loss.is_piecewise_linear) else None

    def candidates(self, task: Task) -> Iterator[Candidate]:
        if task.run.raw:
            yield from (Final(answer, self.name) for answer in self.as_written(task))
        elif task.form.sample.is_linear and self.takes_working_sets(task):
            proposal, polished = assist(task.form, task.run, task.start, lambda form: self._recorded(form, task))
            yield Polished(polished, NEWTON, proposal)
        else:
            proposal = self._recorded(task.form, task)
            yield polish(task, proposal) or Final(proposal.answer(task.form))

    def _recorded(self, form: StandardForm, task: Task) -> Iterate:
        """A proposal, with its gap among the run's steps, so that the solver's own work shows."""
        iterate = self.propose(form, task)
        task.run.finished(self.name, quick_gap(form, iterate, task.run.tol))
        return iterate
