"""Rows in a Dask array. A pass runs where the chunks are, which is on the workers of the active Client, if any."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import chain, pairwise
from typing import Any

import dask
import dask.array as da
import numpy as np

from svm_cvx.base.arrays import Indices, Matrix, Vector, stack_rows, tiles
from svm_cvx.data.rows import Kept, Result, Rows, kept_and_returned, run_on, shifted, split, summed, with_start
from svm_cvx.data.terms import Terms

_MESSAGE_BYTES = 2**22  # Dask warns of a graph above 10 MB


class DaskRows(Rows):
    def __init__(self, X: Any, terms: Terms, origin: Vector, centre: Vector | None = None) -> None:
        super().__init__(X.rechunk({1: -1}), terms, origin, centre)
        self._sizes = tuple(self._multiplicity * rows for rows in X.chunks[0])  # the number of terms in each chunk
        self._spans = [slice(*ends) for ends in pairwise(np.cumsum([0, *self._sizes]).tolist())]

    @cached_property
    def _chunked_terms(self) -> list[Any]:
        """The columns of `Terms` for each chunk, which are sent to the workers only once.

        A column whose entries are all the same is sent as one number. The results are persisted and not scattered,
        because persisted tasks survive the loss of a worker.
        """
        columns = (
            [values[0]] * len(self._spans) if values.strides == (0,) else self._sent(values)
            for values in self._terms.columns
        )
        return list(dask.persist(*map(dask.delayed(_together), *columns)))

    def _sent(self, values: Vector | Kept) -> list[Any]:
        """Send a value for each term to the workers, in small messages. Return the values, chunked like the rows."""
        if isinstance(values, Kept):  # it is there already. Its pieces are Dask's handles to each chunk's own `Kept`
            return [values.pieces.get(span.start) for span in self._spans]
        spans = tiles(len(values), _MESSAGE_BYTES // values.itemsize)
        messages = [da.from_array(values[span], -1, name=False).persist() for span in spans]
        # Optimising would drop the references that keep the messages on the workers.
        return list(da.concatenate(messages).rechunk((self._sizes,)).to_delayed(optimize_graph=False))

    def scan(self, task: Callable[..., Result], *per_row: Vector | Kept) -> Iterator[Result]:
        return chain.from_iterable(dask.compute(*self._jobs(task, list, per_row)))

    def total(self, task: Callable[..., tuple[Any, ...]]) -> tuple[Any, ...]:
        return summed(dask.compute(*self._jobs(task, summed, ())))

    def update(self, task: Callable[..., tuple[Vector, Result]], *per_row: Vector | Kept) -> tuple[Kept, list[Result]]:
        jobs = self._jobs(partial(with_start, task), kept_and_returned, per_row)
        persisted = dask.persist(*(job[0] for job in jobs), *(job[1] for job in jobs))
        starts = (span.start for span in self._spans if span.stop > span.start)
        kept = Kept(dict(zip(starts, persisted[: len(jobs)], strict=True)))
        return kept, list(chain.from_iterable(dask.compute(*persisted[len(jobs) :])))

    def _jobs(self, task: Callable[..., Any], merge: Callable[..., Any], per_row: tuple[Any, ...]) -> list[Any]:
        """Return a pass as a job for each chunk that has rows. A job's result is `merge` of its blocks' results."""
        self.passes += 1
        shared = dask.delayed(_Pass(task, merge, self._subtracted), traverse=False)
        chunks = self._X.to_delayed().ravel()
        per_chunk = zip(self._spans, chunks, self._chunked_terms, *map(self._sent, per_row), strict=True)
        return [
            dask.delayed(_scan_chunk)(shared, chunk, terms, span.start, span.stop, *values)
            for span, chunk, terms, *values in per_chunk
            if span.stop > span.start
        ]

    def take(self, indices: Indices) -> Matrix:
        times = self._multiplicity
        stored = stack_rows(list(self.scan(lambda block: block.stored[block.within(indices) // times])))
        return shifted(stored, self._subtracted)


class _Pass:
    """What all chunks of a pass share, in one object, so that it is sent once."""

    def __init__(self, task: Callable[..., Any], merge: Callable[[Any], Any], origin: Vector) -> None:
        self.task = task
        self.merge = merge
        self.origin = origin


def _together(*columns: Any) -> tuple[Any, ...]:
    return columns


def _scan_chunk(shared: _Pass, X: Matrix, columns: tuple[Any, ...], start: int, stop: int, *per_row: Vector) -> Any:
    """Run a pass on the chunk X, which holds the terms from `start` to `stop`. This runs on a worker."""
    terms = Terms(*(np.broadcast_to(values, stop - start) for values in columns))
    blocks = split(X, terms, shared.origin, start)
    with np.errstate(all="ignore"):
        return shared.merge(run_on(block, shared.task, per_row, start) for block in blocks)
