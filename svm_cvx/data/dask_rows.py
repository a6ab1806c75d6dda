"""Rows in a Dask array. Passes run where the chunks are: on the active Client's workers, if there is one."""

import warnings
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any

import dask
import numpy as np

from svm_cvx.base.arrays import Indices, Matrix, Vector, stack_rows
from svm_cvx.data.rows import Result, Rows, run_on, shifted, split, summed


class DaskRows(Rows):
    def __init__(self, X: Any, signs: Vector, weights: Vector, origin: Vector) -> None:
        super().__init__(X.rechunk({1: -1}), signs, weights, origin)
        self._spans = [slice(*ends) for ends in pairwise(np.cumsum([0, *X.chunks[0]]).tolist())]

    @cached_property
    def _labels(self) -> list[Any]:
        """Signs and weights, sent once. Unlike scattered data, persisted tasks survive a lost worker."""
        uniform = self._weights.strides == (0,)
        label = dask.delayed(_label_chunk)
        parts = [label(self._signs[span], 1.0 if uniform else self._weights[span]) for span in self._spans]
        return list(dask.persist(*parts))

    def scan(self, task: Callable[..., Result], *per_row: Vector) -> Iterator[Result]:
        return (result for results in self._on_chunks(task, list, per_row) for result in results)

    def total(self, task: Callable[..., tuple[Any, ...]]) -> tuple[Any, ...]:
        return summed(self._on_chunks(task, summed, ()))

    def _on_chunks(self, task: Callable[..., Any], merge: Callable[[Any], Any], per_row: tuple[Vector, ...]) -> Any:
        self.passes += 1
        shared = dask.delayed(_Pass(task, merge, self.origin), traverse=False)
        jobs = [
            dask.delayed(_scan_chunk)(shared, chunk, labels, span.start, *(v[span] for v in per_row))
            for chunk, labels, span in zip(self._X.to_delayed().ravel(), self._labels, self._spans, strict=True)
            if span.stop > span.start
        ]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # the checker has to send α
            return dask.compute(*jobs)

    def take(self, indices: Indices) -> Matrix:
        stored = stack_rows(list(self.scan(lambda block: block.stored[block.own(indices)])))
        return shifted(stored, self.origin)


class _Pass:
    """What all chunks of a pass share, in one object, so that it is sent once."""

    def __init__(self, task: Callable[..., Any], merge: Callable[[Any], Any], origin: Vector) -> None:
        self.task, self.merge, self.origin = task, merge, origin


def _label_chunk(signs: Vector, weights: Vector | float) -> tuple[Vector, Vector | float]:
    return signs, weights


def _scan_chunk(shared: _Pass, X: Matrix, labels: tuple[Vector, Any], start: int, *per_row: Vector) -> Any:
    signs, weights = labels
    blocks = split(X, signs, np.broadcast_to(weights, len(signs)), shared.origin, start)
    with np.errstate(all="ignore"):
        return shared.merge(run_on(block, shared.task, per_row, start) for block in blocks)
