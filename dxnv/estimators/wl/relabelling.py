"""Weisfeiler-Lehman as map and reduce: over blocks of graphs, and over the nodes of a large one."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dxnv.engine.execution import collect, delayed_calls, tree_reduce
from dxnv.engine.graphs import BLOCK_SIZE, Graphs
from dxnv.engine.memory import CPU_COUNT
from dxnv.estimators.wl.hashing import Counts, add_neighbours, counted, next_labels, relabelled
from dxnv.numerics.graph_arrays import GraphArrays, cuts, running
from dxnv.numerics.matrices import Array
from dxnv.storage.locations import child
from dxnv.storage.scratch import Scratch

PARTITION_SIZE = 2**23
_LABEL = np.dtype(np.uint64)

Finish = Callable[[Counts], Any]
Merge = Callable[[Sequence[Any]], Any]


@dataclass(frozen=True)
class _Partitions:
    """One graph's nodes in runs, whose labels of each round pass through `scratch`.

    `edges` are node numbers in `arrays`, where the graph starts at `edges[0]`.
    """

    arrays: GraphArrays
    edges: Array
    size: int
    scratch: Scratch

    def __len__(self) -> int:
        return len(self.edges) - 1

    def labels(self, step: int, number: int) -> Array:
        if step:
            return self.scratch.read(f"{step}-{number}", 0, _LABEL)
        return np.array(self.arrays.node_labels[slice(*self.edges[number : number + 2].tolist())])

    def relabel(self, step: int, number: int) -> None:
        """Holds at most `size` edges and about as many of the neighbours' labels at a time."""
        arrays, (first, stop) = self.arrays, self.edges[number : number + 2].tolist()
        indptr, sums = arrays.indptr[first : stop + 1], np.zeros(stop - first, _LABEL)
        for top in range(indptr[0], indptr[-1], self.size):
            span = slice(top, min(top + self.size, int(indptr[-1])))
            indices = arrays.indices[span]
            edge_labels = None if arrays.edge_labels is None else arrays.edge_labels[span]
            for window in self._windows(indices):
                labels = np.concatenate([self.labels(step - 1, other) for other in window])
                start = int(self.edges[window[0]] - self.edges[0])
                add_neighbours(sums, indptr - top, indices, edge_labels, start, labels)
        sums = next_labels(self.labels(step - 1, number), sums)
        self.scratch.write(f"{step}-{number}", sums, np.array([len(sums)]))

    def _windows(self, indices: Array) -> list[list[int]]:
        """The partitions that hold a neighbour, in runs that are small enough to load at once."""
        starts = (self.edges - self.edges[0]).astype(indices.dtype)
        needed = np.flatnonzero(np.diff(np.searchsorted(np.sort(indices), starts)))
        windows: list[list[int]] = []
        for number in needed.tolist():
            follows = windows and windows[-1][-1] == number - 1
            if follows and starts[number + 1] - starts[windows[-1][0]] <= self.size:
                windows[-1].append(number)
            else:
                windows.append([number])
        return windows

    def history(self, n_iter: int, number: int) -> Array:
        return np.array([self.labels(step, number) for step in range(n_iter + 1)])

    def finished(self, n_iter: int, finish: Finish, number: int) -> Any:
        labels = self.history(n_iter, number)
        return finish(Counts.of(labels, running([labels.shape[1]])))


@dataclass(frozen=True)
class _Blocks:
    arrays: GraphArrays
    spans: list[range]
    n_iter: int

    def history(self, number: int) -> Array:
        return relabelled(self._read(number), self.n_iter)

    def finished(self, finish: Finish, number: int) -> Any:
        return finish(counted(self._read(number), self.n_iter))

    def _read(self, number: int) -> GraphArrays:
        return self.arrays.span(self.spans[number].start, self.spans[number].stop)


class Relabelling:
    """Stored graphs run on the active client, and those in memory on threads.

    A graph of more than `size` nodes and edge ends is cut into partitions, which exchange labels
    through a folder in `store`.
    """

    def __init__(
        self,
        graphs: Graphs,
        n_iter: int,
        *,
        edge_labels: bool,
        size: int = PARTITION_SIZE,
        store: str | None = None,
    ) -> None:
        self.local, self._size, self._store = not graphs._lazy, size, store
        # A little over an even share, so that no sliver is left for a block of its own.
        shared_out = max((graphs.n_nodes + graphs.n_edge_ends) * 51 // (50 * CPU_COUNT), 2**17)
        self.spans = graphs._blocks(min(size, BLOCK_SIZE, shared_out))
        self._blocks = _Blocks(graphs._source(edge_labels=edge_labels), self.spans, n_iter)

    def _is_large(self, span: range) -> bool:
        sizes = self._blocks.arrays.sizes
        return len(span) == 1 and np.ptp(sizes(span.start, span.stop)) > self._size

    @contextmanager
    def _partitioned(self, graph: int) -> Iterator[_Partitions]:
        arrays = self._blocks.arrays
        first, stop = arrays.offsets[graph : graph + 2].tolist()
        edges = cuts(
            lambda a, b: arrays.indptr[a : b + 1] + np.arange(a, b + 1), first, stop, self._size
        )
        folder = self._store or os.path.realpath(tempfile.gettempdir())
        with Scratch.at(child(folder, "dxnv-scratch-")) as scratch:
            parts = _Partitions(arrays, np.array(edges), self._size, scratch)
            for step in range(1, self._blocks.n_iter + 1):
                collect(partial(parts.relabel, step), len(parts), f"Round {step}", local=self.local)
            yield parts

    def tasks(self, finish: Finish, total: Merge) -> list[Any]:
        """`finish` of each block's counts, delayed. `total` merges those of one graph's parts.

        A large graph is relabelled now, so that its scratch data need not outlive this call.
        """
        tasks = delayed_calls(partial(self._blocks.finished, finish), len(self.spans))
        for number, span in enumerate(self.spans):
            if self._is_large(span):
                with self._partitioned(span.start) as parts:
                    each = partial(parts.finished, self._blocks.n_iter, finish)
                    calls = delayed_calls(each, len(parts))
                    result = tree_reduce(calls, total, "Counting labels", local=self.local)
                (tasks[number],) = delayed_calls(partial(_given, result), 1)
        return tasks

    def reduce(self, finish: Finish, total: Merge, merge: Merge, title: str) -> Any:
        if self.local and len(self.spans) == 1 and not self._is_large(self.spans[0]):
            return self._blocks.finished(finish, 0)
        return tree_reduce(self.tasks(finish, total), merge, title, local=self.local)

    def histories(self) -> Iterator[Array]:
        """The labels of all nodes in order, as rounds x nodes, a part at a time."""
        for number, span in enumerate(self.spans):
            if not self._is_large(span):
                yield self._blocks.history(number)
                continue
            with self._partitioned(span.start) as parts:
                yield from (parts.history(self._blocks.n_iter, at) for at in range(len(parts)))


def _given(result: Any, _: int) -> Any:
    return result
