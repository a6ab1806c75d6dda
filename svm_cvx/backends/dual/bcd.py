"""The back end `bcd`: coordinate descent for wide sparse linear problems, on the rows or with L1 on the features."""

from collections.abc import Iterator

from scipy import sparse

from svm_cvx import core
from svm_cvx.backends.dual.features import FeatureDescent
from svm_cvx.backends.dual.pacing import stages
from svm_cvx.backends.dual.row_descent import RowDescent
from svm_cvx.backends.newton.representation import is_narrow
from svm_cvx.backends.protocol import (
    EXACT,
    NO_CHUNKS,
    NO_CONSTRAINTS,
    NO_CORE,
    NO_KERNELS,
    NO_POWERS,
    Backend,
    Candidate,
    Priority,
    Task,
)
from svm_cvx.base.run import Run
from svm_cvx.standard.form import StandardForm
from svm_cvx.standard.points import Iterate

_ROUNDS = 15  # the limit on the rounds of the first stage (see `pacing`), for descent on the rows
_FEATURE_ROUNDS = 200  # the limit on the rounds of the first stage, for descent on the features


class BCD(Backend):
    name = "bcd"

    @property
    def is_available(self) -> bool:
        return core.loops is not None

    def obstacle(self, form: StandardForm, raw: bool) -> str | None:
        if not self.is_available:
            return NO_CORE
        if not form.sample.is_linear:
            return NO_KERNELS
        if not form.penalty.is_uniform:
            return "take a penalty that differs between weights, or leaves some out"
        loss = form.loss
        if form.penalty.is_sparse and (loss.is_piecewise_linear or loss.is_mixed or not loss.is_piecewise_quadratic):
            return "take l1 unless p = 2"
        if not loss.has_one_power:
            return NO_POWERS
        if form.penalty.is_sparse and form.constraints.shapes:
            return f"{NO_CONSTRAINTS} together with l1"
        return NO_CHUNKS if form.sample.is_streamed else None

    def priority(self, form: StandardForm) -> Priority:
        if not form.sample.is_linear or is_narrow(form.sample):
            return Priority.NEVER
        return Priority.SPECIALIST if sparse.issparse(form.sample.X) else Priority.LAST_RESORT

    def candidates(self, task: Task) -> Iterator[Candidate]:
        form, run = task.form, task.run
        start = task.start or Iterate.zero(form)
        return self._on_features(form, start, run) if form.penalty.is_sparse else self._on_rows(form, start, run)

    def _on_rows(self, form: StandardForm, start: Iterate, run: Run) -> Iterator[Candidate]:
        method = RowDescent(form, start, run, self.name)
        enough = EXACT if run.needs_support else max(run.tol / 2, EXACT)
        for goal, rounds in stages(run, enough, _ROUNDS):
            gap = method.descend(goal, rounds)
            run.record_step(self.name, gap)
            yield Candidate(method.iterate(), gap, gap <= enough)

    def _on_features(self, form: StandardForm, start: Iterate, run: Run) -> Iterator[Candidate]:
        """Yield the points of descent on the features. Their zeros are exact, so only the last may be polished."""
        method = FeatureDescent(form, start, run, self.name)
        for goal, rounds in stages(run, run.tol / 2, _FEATURE_ROUNDS):
            gap = method.descend(goal, rounds)
            run.record_step(self.name, gap)
            yield Candidate(method.iterate(), gap, may_polish=False)
            if gap > goal and rounds > _FEATURE_ROUNDS:
                break
        yield Candidate(method.iterate(), gap, gap <= EXACT)
