"""Weisfeiler-Lehman relabelling by hashing (Shervashidze and Borgwardt 2009).

A node's next label is `mix(mix(own) + sum of mix(neighbour, edge))`. A sum needs no sort, and a
hash no shared dictionary, so partitions relabel independently. Stored models depend on these exact
values, so the functions here are part of the stored format.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import sparse

from dxnv.numerics.graph_arrays import GraphArrays, distinct, running
from dxnv.numerics.jit import compiled
from dxnv.numerics.matrices import Array, Matrix, read_only

_NO_LABELS = np.empty(0, np.uint64)
_OWN, _EDGE = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD1342543DE82EF95)


@compiled
def _mix(z: np.uint64) -> np.uint64:
    """The finaliser of SplitMix64."""
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@compiled
def _add_neighbours(
    sums: Array, indptr: Array, indices: Array, edge_labels: Array, first: int, labels: Array
) -> None:
    """A running total over the edges has no branch on a node's degree to mispredict."""
    totals, total = np.zeros(len(indices) + 1, np.uint64), np.uint64(0)
    for edge in range(len(indices)):
        at = np.uint64(indices[edge] - first)
        inside = at < np.uint64(len(labels))
        label = labels[at * np.uint64(inside)]
        label += edge_labels[edge] * _EDGE if edge_labels.size else _EDGE
        total += _mix(label) * np.uint64(inside)
        totals[edge + 1] = total
    for node in range(len(sums)):
        start = min(max(indptr[node], 0), len(indices))
        sums[node] += totals[min(max(indptr[node + 1], 0), len(indices))] - totals[start]


def add_neighbours(
    sums: Array, indptr: Array, indices: Array, edge_labels: Array | None, first: int, labels: Array
) -> None:
    """Add what the neighbours from node `first` on, which have `labels`, give each node.

    `indptr` may reach beyond `indices` on either side, so that a hub's edges can come in parts.
    """
    edge_labels = _NO_LABELS if edge_labels is None else edge_labels
    _add_neighbours(sums, indptr, read_only(indices), read_only(edge_labels), first, labels)


@compiled
def next_labels(labels: Array, sums: Array) -> Array:
    for node in range(len(labels)):
        sums[node] = _mix(_mix(labels[node] + _OWN) + sums[node])
    return sums


def relabelled(graphs: GraphArrays, n_iter: int) -> Array:
    """The labels of every round, as rounds x nodes. Edge labels count if `graphs` has them."""
    indices = graphs.indices + np.repeat(graphs.offsets[:-1], np.diff(graphs.edge_offsets))
    labels = np.zeros((n_iter + 1, len(graphs.node_labels)), np.uint64)
    labels[0] = graphs.node_labels
    for earlier, later in pairwise(labels):
        add_neighbours(later, graphs.indptr, indices, graphs.edge_labels, 0, earlier)
        next_labels(earlier, later)
    return labels


@compiled
def _count(labels: Array, offsets: Array, table: Array) -> tuple[Array, Array, Array]:
    found, counts = np.empty(labels.size, np.uint64), np.zeros(labels.size, np.int64)
    indptr, filled = np.zeros(len(offsets), np.int64), 0
    for graph in range(len(offsets) - 1):
        size = 1
        while size < 3 * (offsets[graph + 1] - offsets[graph]):
            size *= 2
        for row in labels:
            # An entry from before this round is free, so the table is never cleared.
            oldest = filled
            for label in row[offsets[graph] : offsets[graph + 1]]:
                slot = np.int64(label >> np.uint64(1)) & (size - 1)
                while table[slot] >= oldest and found[table[slot]] != label:
                    slot = (slot + 1) & (size - 1)
                if table[slot] < oldest:
                    table[slot], found[filled] = filled, label
                    filled += 1
                counts[table[slot]] += 1
        indptr[graph + 1] = filled
    return indptr, found[:filled], counts[:filled]


@compiled
def _numbered(labels: Array, table: Array) -> tuple[Array, int]:
    numbers, count, mask = np.empty(len(labels), np.int64), 0, len(table) - 1
    for at, label in enumerate(labels):
        slot = np.int64(label >> np.uint64(1)) & mask
        while table[slot] >= 0 and labels[table[slot]] != label:
            slot = (slot + 1) & mask
        if table[slot] < 0:
            table[slot], numbers[at] = at, count
            count += 1
        else:
            numbers[at] = numbers[table[slot]]
    return numbers, count


def _table(n_slots: int) -> Array:
    return np.full(1 << int(n_slots).bit_length(), -1, np.int64)


def numbered(labels: Array) -> tuple[Array, int]:
    """A number for each label, in order of first appearance; and how many are distinct."""
    return _numbered(labels, _table(len(labels) * 5 // 4))


@compiled
def _repeats(labels: Array, counts: Array) -> Array:
    repeats, filled = np.empty(counts.sum(), np.uint64), 0
    for at in range(len(labels)):
        for repeat in range(counts[at]):
            repeats[filled] = _mix(labels[at] + np.uint64(repeat) * _OWN)
            filled += 1
    return repeats


@dataclass(frozen=True)
class Counts:
    """Each graph's distinct labels over all rounds, and how often it has them, in CSR form."""

    indptr: Array
    labels: Array
    counts: Array

    def __len__(self) -> int:
        return len(self.indptr) - 1

    @classmethod
    def of(cls, labels: Array, offsets: Array) -> "Counts":
        return cls(*_count(labels, offsets, _table(3 * np.diff(offsets).max(initial=0))))

    @classmethod
    def join(cls, parts: Sequence["Counts"]) -> "Counts":
        if len(parts) == 1:
            return parts[0]
        return cls(
            running(np.concatenate([np.diff(part.indptr) for part in parts])),
            np.concatenate([part.labels for part in parts]),
            np.concatenate([part.counts for part in parts]),
        )

    @classmethod
    def total(cls, parts: Sequence["Counts"]) -> "Counts":
        """The counts of one graph, from those of its parts."""
        joined = cls.join(parts)
        numbers, count = numbered(joined.labels)
        labels = np.empty(count, np.uint64)
        labels[numbers] = joined.labels
        return cls(running([count]), labels, np.bincount(numbers, joined.counts).astype(np.int64))

    def unary(self) -> "Counts":
        """Each repeat of a label as a label of its own, so that dot products sum the minima."""
        repeats = _repeats(self.labels, self.counts)
        return Counts(running(self.counts)[self.indptr], repeats, np.ones(len(repeats), np.int64))


def counted(graphs: GraphArrays, n_iter: int) -> Counts:
    return Counts.of(relabelled(graphs, n_iter), graphs.offsets)


@dataclass(frozen=True)
class Columns:
    """A label's column is its place in the sorted `vocabulary`; without one, its remainder."""

    width: int
    vocabulary: Array | None

    def __call__(self, counts: Counts) -> Matrix:
        values, indptr = counts.counts.astype(np.float64), counts.indptr
        if self.vocabulary is None:
            columns = counts.labels % np.uint64(self.width)
        else:
            columns = np.minimum(np.searchsorted(self.vocabulary, counts.labels), self.width - 1)
            values[self.vocabulary[columns] != counts.labels] = 0
        # Much of scikit-learn takes only 32-bit indices.
        index = np.int32 if max(self.width, len(values)) < 2**31 else np.int64
        features = sparse.csr_array(
            (values, columns.astype(index), indptr.astype(index)), shape=(len(counts), self.width)
        )
        features.eliminate_zeros()
        features.sum_duplicates()
        return features


def distinguishes(pair: GraphArrays) -> bool:
    """Relabels two graphs until their labels differ, or no class of nodes splits any more."""
    labels, n_classes, middle = pair.node_labels, -1, pair.offsets[1]
    while np.array_equal(np.sort(labels[:middle]), np.sort(labels[middle:])):
        if n_classes == (n_classes := numbered(labels)[1]):
            return False
        labels = relabelled(GraphArrays(**vars(pair) | {"node_labels": labels}), 1)[1]
    return True


def vocabulary_of(counts: Counts) -> Array:
    return distinct(counts.labels)


def united(vocabularies: Sequence[Array]) -> Array:
    return distinct(np.concatenate(vocabularies))


def as_they_are(counts: Counts) -> Counts:
    return counts
