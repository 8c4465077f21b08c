"""Weisfeiler-Lehman as map and reduce: over blocks of graphs, and over the nodes of a large one.

A *block* is a run of whole graphs, which one task takes through every round. A *partition* is a run
of one large graph's nodes, which has a task in each round. Sizes count nodes and edge ends.
"""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from dxnv.data.graphs import BLOCK_SIZE, Graphs
from dxnv.engine.clusters.cluster import ready_client
from dxnv.engine.execution import collect, delayed_calls, tree_reduce
from dxnv.engine.memory import CPU_COUNT, BlockSizes, check_job
from dxnv.estimators.wl.hashing import LabelCounts, add_neighbours, labels_by_round, next_labels
from dxnv.estimators.wl.wl_memory import GraphShape, wl_memory
from dxnv.numerics.graph_arrays import NO_BOND_ORDER, GraphArrays, cut_by_weight, prefix_sums
from dxnv.numerics.matrices import Array
from dxnv.storage.locations import child
from dxnv.storage.scratch import Scratch

_PARTITION_SIZE = 2**23
"""The largest automatic partition. Larger ones exchange fewer files, but need more memory."""

_LEAST_BLOCK_SIZE = 2**17
"""The smallest block made just to occupy all the cores, since each task has an overhead."""

_LABEL_TYPE = np.dtype(np.uint64)

PARENT, WHOLE, LEGACY = "parent", "whole", "legacy"
"""The ways to read a molecule, which `WeisfeilerLehman` describes."""

Result = TypeVar("Result")
Finish = Callable[[LabelCounts], Result]
"""Makes a result from the label counts of one block or partition."""
Merge = Callable[[Sequence[Result]], Result]
"""Makes one result from several consecutive ones."""


@dataclass(frozen=True)
class _Partitions:
    """One large graph in partitions, whose labels of each round pass through `scratch`."""

    arrays: GraphArrays
    boundaries: Array  # (n_partitions + 1,): nodes of `arrays`, from this graph's first
    size: int
    n_iter: int
    scratch: Scratch

    def __len__(self) -> int:
        return len(self.boundaries) - 1

    def relabel(self, round_number: int, number: int) -> None:
        """Compute one partition's labels in a round, from all partitions' of the round before.

        It holds at most `size` edges, and about as many of the neighbours' labels, at a time.
        """
        arrays = self.arrays
        first, stop = self.boundaries[number : number + 2].tolist()
        indptr = arrays.indptr[first : stop + 1]
        sums = np.zeros(stop - first, _LABEL_TYPE)
        for first_edge in range(indptr[0], indptr[-1], self.size):
            edges = slice(first_edge, min(first_edge + self.size, int(indptr[-1])))
            indices = arrays.indices[edges]
            edge_labels = None if arrays.edge_labels is None else arrays.edge_labels[edges]
            for window in self._windows(indices):
                labels = np.concatenate([self._labels(round_number - 1, other) for other in window])
                add_neighbours(
                    sums,
                    indptr=indptr - first_edge,
                    indices=indices,
                    edge_labels=edge_labels,
                    first_node=int(self.boundaries[window[0]] - self.boundaries[0]),
                    labels=labels,
                )
        new_labels = next_labels(self._labels(round_number - 1, number), sums)
        self.scratch.write(f"{round_number}-{number}", new_labels, np.array([len(new_labels)]))

    def labels_by_round(self, number: int) -> Array:
        """One partition's labels, (n_iter + 1, n_nodes), once all the rounds have run."""
        rounds = range(self.n_iter + 1)
        return np.array([self._labels(round_number, number) for round_number in rounds])

    def result(self, finish: Finish[Result], number: int) -> Result:
        """Apply `finish` to one partition's label counts, as if it were a whole graph."""
        labels = self.labels_by_round(number)
        return finish(LabelCounts.of(labels, offsets=prefix_sums([labels.shape[1]])))

    def _labels(self, round_number: int, number: int) -> Array:
        if round_number > 0:
            return self.scratch.read(f"{round_number}-{number}", 0, _LABEL_TYPE)
        first, stop = self.boundaries[number : number + 2].tolist()
        return np.array(self.arrays.node_labels[first:stop])

    def _windows(self, indices: Array) -> list[list[int]]:
        """The partitions that hold a neighbour, in runs that are small enough to load at once."""
        starts = (self.boundaries - self.boundaries[0]).astype(indices.dtype)
        n_neighbours_in = np.diff(np.searchsorted(np.sort(indices), starts))
        windows: list[list[int]] = []
        for number in np.flatnonzero(n_neighbours_in).tolist():
            follows = bool(windows) and windows[-1][-1] == number - 1
            if follows and starts[number + 1] - starts[windows[-1][0]] <= self.size:
                windows[-1].append(number)
            else:
                windows.append([number])
        return windows


@dataclass(frozen=True)
class _Blocks:
    """Graphs in blocks. Each of `spans` is one block's graphs, as numbered in `arrays`."""

    arrays: GraphArrays
    spans: list[range]
    n_iter: int
    molecules: str

    def labels_by_round(self, number: int) -> Array:
        """One block's labels, (n_iter + 1, n_nodes)."""
        return labels_by_round(self._read(number), self.n_iter)

    def result(self, finish: Finish[Result], number: int) -> Result:
        """Apply `finish` to one block's label counts."""
        return finish(LabelCounts.of_graphs(self._read(number), self.n_iter))

    def _read(self, number: int) -> GraphArrays:
        block = self.arrays.span(self.spans[number].start, self.spans[number].stop)
        if block.whole is None:
            return block
        rows = np.flatnonzero(block.whole.valid)
        whole = block.whole.take(rows)
        if self.molecules == LEGACY:
            whole = whole.with_edges(whole.edge_labels != NO_BOND_ORDER)
        if block.edge_labels is None:
            whole = replace(whole, edge_labels=None)
        return replace(block, whole=None).replacing(rows, whole)


class Relabelling:
    """`n_iter` rounds of Weisfeiler-Lehman over some graphs, as tasks. Each method is one pass.

    Stored graphs run on the active client, and those in memory on this process's threads. A graph
    above `partition_size` is partitioned, and labels are exchanged through a folder in `store`.
    """

    def __init__(
        self,
        graphs: Graphs,
        n_iter: int,
        *,
        edge_labels: bool,
        molecules: str = PARENT,
        partition_size: int | None = None,
        store: str | None = None,
    ) -> None:
        self.in_process = not graphs._lazy
        self.shape = GraphShape(len(graphs), graphs.n_nodes, graphs.n_edge_ends, n_iter + 1)
        partition_size = partition_size or min(_PARTITION_SIZE, self.shape.affordable_size)
        self._partition_size = partition_size
        self._store = store
        # 2% over an even share, so that no sliver is left for a block of its own.
        size_per_core = self.shape.size * 51 // (50 * CPU_COUNT)
        block_size = min(partition_size, BLOCK_SIZE, self.shape.affordable_size)
        block_size = min(block_size, max(size_per_core, _LEAST_BLOCK_SIZE))
        self.spans = graphs._blocks(block_size)
        arrays = graphs._source(edge_labels=edge_labels, whole=molecules != PARENT)
        self._blocks = _Blocks(arrays, self.spans, n_iter, molecules)
        # A graph that is larger than a block is a task of its own, or else its partitions are.
        largest = max((self._size_of(span) for span in self.spans if len(span) == 1), default=0)
        self.task_size = max(block_size, min(largest, partition_size))

    def tasks(self, finish: Finish[Result], *, merge_partitions: Merge[Result]) -> list[Any]:
        """A delayed task for each of `spans`, which applies `finish` to the block's label counts.

        A large graph is relabelled now, so that its scratch data need not outlive this call.
        """
        self._check_memory()
        tasks = delayed_calls(partial(self._blocks.result, finish), len(self.spans))
        for number, span in enumerate(self.spans):
            if self._is_large(span):
                with self._partitioned(span.start) as partitions:
                    calls = delayed_calls(partial(partitions.result, finish), len(partitions))
                    result = tree_reduce(
                        calls, merge_partitions, "Counting labels", in_process=self.in_process
                    )
                (tasks[number],) = delayed_calls(partial(_already_computed, result), 1)
        return tasks

    def reduce(
        self,
        finish: Finish[Result],
        *,
        merge_partitions: Merge[Result],
        merge_blocks: Merge[Result],
        title: str,
    ) -> Result:
        """Run the `tasks`, and merge their results in order. `title` names the progress bar."""
        if self.in_process and len(self.spans) == 1 and not self._is_large(self.spans[0]):
            self._check_memory()
            return self._blocks.result(finish, 0)
        tasks = self.tasks(finish, merge_partitions=merge_partitions)
        return tree_reduce(tasks, merge_blocks, title, in_process=self.in_process)

    def labels_by_round(self) -> Iterator[Array]:
        """All nodes' labels in order, as (n_iter + 1, n_nodes) for each block or partition."""
        for number, span in enumerate(self.spans):
            if self._is_large(span):
                with self._partitioned(span.start) as partitions:
                    for at in range(len(partitions)):
                        yield partitions.labels_by_round(at)
            else:
                yield self._blocks.labels_by_round(number)

    def _check_memory(self) -> None:
        n_tasks = self.shape.feature_blocks(self.task_size).count
        client = None if self.in_process else ready_client()
        check_job(wl_memory(self.shape, self.task_size), BlockSizes(0, n_tasks), client)

    def _is_large(self, span: range) -> bool:
        """Whether this block is one graph that must be partitioned."""
        if self._blocks.arrays.whole is not None:
            return False  # Partitions would read the parent. A molecule always fits in a task.
        return len(span) == 1 and self._size_of(span) > self._partition_size

    def _size_of(self, graph: range) -> int:
        size_before, size_after = self._blocks.arrays.sizes(graph.start, graph.stop)
        return int(size_after - size_before)

    @contextmanager
    def _partitioned(self, graph: int) -> Iterator[_Partitions]:
        """Partition one graph and run all its rounds. Its labels can be read within the context."""
        arrays = self._blocks.arrays

        def running_sizes(first_node: int, last_node: int) -> Array:
            return arrays.indptr[first_node : last_node + 1] + np.arange(first_node, last_node + 1)

        first, stop = arrays.offsets[graph : graph + 2].tolist()
        boundaries = cut_by_weight(running_sizes, first, stop, self._partition_size)
        folder = self._store or os.path.realpath(tempfile.gettempdir())
        with Scratch.at(child(folder, "dxnv-scratch-")) as scratch:
            partitions = _Partitions(
                arrays,
                boundaries=np.array(boundaries),
                size=self._partition_size,
                n_iter=self._blocks.n_iter,
                scratch=scratch,
            )
            for round_number in range(1, partitions.n_iter + 1):
                relabel = partial(partitions.relabel, round_number)
                collect(
                    relabel, len(partitions), f"Round {round_number}", in_process=self.in_process
                )
            yield partitions


def _already_computed(result: Result, _: int) -> Result:
    return result
