"""Weisfeiler-Lehman relabelling by hashing (Shervashidze and Borgwardt 2009), and label counts.

A *label* here is always a node's or an edge's, as a uint64 hash, and never a target. A node's next
label is `mix(mix(own) + sum of mix(neighbour, edge))`. A sum needs no sort, and a hash no shared
dictionary, so partitions relabel independently. Stored models depend on these exact values, so the
functions here are part of the stored format.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
from scipy import sparse

from dxnv.numerics.graph_arrays import GraphArrays, distinct, prefix_sums
from dxnv.numerics.jit import compiled, subroutine
from dxnv.numerics.matrices import Array, Matrix, read_only

_OWN_SALT = np.uint64(0x9E3779B97F4A7C15)
"""Added to a node's own label before mixing, which tells it apart from a neighbour's."""

_EDGE_SALT = np.uint64(0xD1342543DE82EF95)
"""Multiplies an edge's label, so that it cannot trade places with the neighbour's."""

_SLOTS_PER_NODE = 3
"""The least size of a graph's hash table. More slots mean fewer collisions, but more cache."""

_NO_LABELS = np.empty(0, np.uint64)


@subroutine
def _mix(z: np.uint64) -> np.uint64:
    """The finaliser of SplitMix64."""
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@compiled
def _add_neighbours(
    sums: Array, indptr: Array, indices: Array, edge_labels: Array, first_node: int, labels: Array
) -> None:
    """The loop of `add_neighbours`, in which `edge_labels` is empty in place of None."""
    # A running total over the edges has no branch on a node's degree to mispredict.
    totals = np.empty(len(indices) + 1, np.uint64)
    totals[0] = total = np.uint64(0)
    for edge in range(len(indices)):
        # Nor is there one for a neighbour outside `labels`: it reads label 0, and adds nothing.
        at = np.uint64(indices[edge] - first_node)
        inside = at < np.uint64(len(labels))
        label = labels[at * np.uint64(inside)]
        label += edge_labels[edge] * _EDGE_SALT if edge_labels.size else _EDGE_SALT
        total += _mix(label) * np.uint64(inside)
        totals[edge + 1] = total
    for node in range(len(sums)):
        start = min(max(indptr[node], 0), len(indices))
        stop = min(max(indptr[node + 1], 0), len(indices))
        sums[node] += totals[stop] - totals[start]


def add_neighbours(
    sums: Array,
    *,
    indptr: Array,
    indices: Array,
    edge_labels: Array | None,
    first_node: int,
    labels: Array,
) -> None:
    """Add to each node's entry in `sums`, (n_nodes,), the hashes of its neighbours' labels.

    `indptr` is (n_nodes + 1,), and `indices` and `edge_labels` are (n_edge_ends,). `labels` are
    those of a run of nodes from `first_node` on, and other neighbours are skipped. `indptr` may
    reach beyond `indices` on either side, so that a hub's edges can come in parts.
    """
    _add_neighbours(
        sums,
        indptr=indptr,
        indices=read_only(indices),
        edge_labels=read_only(_NO_LABELS if edge_labels is None else edge_labels),
        first_node=first_node,
        labels=labels,
    )


@compiled
def next_labels(labels: Array, sums: Array) -> Array:
    """Overwrite the neighbours' `sums` with the nodes' next labels, and return that array.

    Both are (n_nodes,).
    """
    for node in range(len(labels)):
        sums[node] = _mix(_mix(labels[node] + _OWN_SALT) + sums[node])
    return sums


def labels_by_round(graphs: GraphArrays, n_iter: int) -> Array:
    """All nodes' labels, (n_iter + 1, n_nodes). Edge labels count if `graphs` has them."""
    indices = graphs.indices + np.repeat(graphs.offsets[:-1], np.diff(graphs.edge_offsets))
    labels = np.zeros((n_iter + 1, len(graphs.node_labels)), np.uint64)
    labels[0] = graphs.node_labels
    for earlier, later in pairwise(labels):
        add_neighbours(
            later,
            indptr=graphs.indptr,
            indices=indices,
            edge_labels=graphs.edge_labels,
            first_node=0,
            labels=earlier,
        )
        next_labels(earlier, later)
    return labels


def _hash_table(n_slots: int) -> Array:
    """An empty table for linear probing, whose length is the next power of two above `n_slots`."""
    return np.full(1 << int(n_slots).bit_length(), -1, np.int64)


@compiled
def _count_labels(labels: Array, offsets: Array, table: Array) -> tuple[Array, Array, Array]:
    """The three arrays of `LabelCounts`, from `labels` of shape (n_rounds, n_nodes).

    `offsets`, (n_graphs + 1,), has each graph's first node. `table` is an empty `_hash_table` that
    is large enough for any of the graphs, and is written to.
    """
    indptr = np.empty(len(offsets), np.int64)
    found = np.empty(labels.size, np.uint64)
    counts = np.empty(labels.size, np.int64)
    indptr[0] = filled = 0
    for graph in range(len(offsets) - 1):
        size = 1
        while size < _SLOTS_PER_NODE * (offsets[graph + 1] - offsets[graph]):
            size *= 2
        for round_labels in labels:
            # An entry from before this round is free, so the table is never cleared.
            oldest = filled
            for label in round_labels[offsets[graph] : offsets[graph + 1]]:
                slot = np.int64(label >> np.uint64(1)) & (size - 1)
                while table[slot] >= oldest and found[table[slot]] != label:
                    slot = (slot + 1) & (size - 1)
                if table[slot] < oldest:
                    table[slot] = filled
                    found[filled], counts[filled] = label, 0
                    filled += 1
                counts[table[slot]] += 1
        indptr[graph + 1] = filled
    return indptr, found[:filled], counts[:filled]


@compiled
def _factorise(labels: Array, table: Array) -> tuple[Array, int]:
    """`factorise` of `labels`, (n,). Writes to `table`, an empty `_hash_table` of over n slots."""
    codes = np.empty(len(labels), np.int64)
    n_distinct = 0
    mask = len(table) - 1
    for at, label in enumerate(labels):
        slot = np.int64(label >> np.uint64(1)) & mask
        while table[slot] >= 0 and labels[table[slot]] != label:
            slot = (slot + 1) & mask
        if table[slot] < 0:
            table[slot] = at
            codes[at] = n_distinct
            n_distinct += 1
        else:
            codes[at] = codes[table[slot]]
    return codes, n_distinct


def factorise(labels: Array) -> tuple[Array, int]:
    """A code for each label, from 0 in order of first appearance; and how many are distinct."""
    # The table is never over four fifths full, which keeps its probes short.
    return _factorise(labels, _hash_table(len(labels) * 5 // 4))


@compiled
def _occurrence_labels(labels: Array, counts: Array) -> Array:
    """A new label for each occurrence, (counts.sum(),), of `labels`. Both inputs are (n,)."""
    occurrences = np.empty(counts.sum(), np.uint64)
    filled = 0
    for at in range(len(labels)):
        for occurrence in range(counts[at]):
            occurrences[filled] = _mix(labels[at] + np.uint64(occurrence) * _OWN_SALT)
            filled += 1
    return occurrences


@dataclass(frozen=True)
class LabelCounts:
    """Each graph's distinct labels over all rounds, and how often it has them, in CSR form."""

    indptr: Array  # (n_graphs + 1,)
    labels: Array  # (n_entries,)
    counts: Array  # (n_entries,)

    def __len__(self) -> int:
        return len(self.indptr) - 1

    @classmethod
    def of(cls, labels: Array, offsets: Array) -> Self:
        """Count `labels`, (n_rounds, n_nodes), for the graphs whose nodes start at `offsets`."""
        most_nodes = np.diff(offsets).max(initial=0)
        return cls(*_count_labels(labels, offsets, _hash_table(_SLOTS_PER_NODE * most_nodes)))

    @classmethod
    def of_graphs(cls, graphs: GraphArrays, n_iter: int) -> Self:
        """Relabel `graphs` for `n_iter` rounds, and count their labels."""
        return cls.of(labels_by_round(graphs, n_iter), graphs.offsets)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """The graphs of all `parts`, end to end."""
        if len(parts) == 1:
            return parts[0]
        return cls(
            prefix_sums(np.concatenate([np.diff(part.indptr) for part in parts])),
            np.concatenate([part.labels for part in parts]),
            np.concatenate([part.counts for part in parts]),
        )

    @classmethod
    def total(cls, parts: Sequence[Self]) -> Self:
        """The counts of one graph, from those of its partitions."""
        joined = cls.join(parts)
        codes, n_distinct = factorise(joined.labels)
        labels = np.empty(n_distinct, np.uint64)
        labels[codes] = joined.labels
        counts = np.bincount(codes, weights=joined.counts).astype(np.int64)
        return cls(prefix_sums([n_distinct]), labels, counts)

    def unary(self) -> "LabelCounts":
        """The unary coding, with a label for each occurrence. Dot products then sum the minima."""
        labels = _occurrence_labels(self.labels, self.counts)
        indptr = prefix_sums(self.counts)[self.indptr]
        return LabelCounts(indptr, labels, np.ones(len(labels), np.int64))


@dataclass(frozen=True)
class Vectoriser:
    """Turns label counts into a CSR matrix of features, (n_graphs, n_features).

    A label's column is its position in the sorted `vocabulary`, and other labels are dropped.
    Without a vocabulary, it is the label modulo `n_features`: the hashing trick.
    """

    n_features: int
    vocabulary: Array | None

    def __call__(self, counts: LabelCounts) -> Matrix:
        values = counts.counts.astype(np.float64)
        if self.vocabulary is None:
            columns = counts.labels % np.uint64(self.n_features)
        else:
            last = self.n_features - 1
            columns = np.minimum(np.searchsorted(self.vocabulary, counts.labels), last)
            values[self.vocabulary[columns] != counts.labels] = 0
        # Much of scikit-learn takes only 32-bit indices.
        index_type = np.int32 if max(self.n_features, len(values)) < 2**31 else np.int64
        features = sparse.csr_array(
            (values, columns.astype(index_type), counts.indptr.astype(index_type)),
            shape=(len(counts), self.n_features),
        )
        features.eliminate_zeros()
        features.sum_duplicates()
        return features


def distinguishes(pair: GraphArrays) -> bool:
    """The Weisfeiler-Lehman test: whether some round gives two graphs different label counts.

    It stops when a round splits no class of nodes, since no later round can.
    """
    n_first = pair.offsets[1]
    labels = pair.node_labels
    n_earlier_classes = -1
    while np.array_equal(np.sort(labels[:n_first]), np.sort(labels[n_first:])):
        n_classes = factorise(labels)[1]
        if n_classes == n_earlier_classes:
            return False
        n_earlier_classes = n_classes
        labels = labels_by_round(replace(pair, node_labels=labels), n_iter=1)[1]
    return True


def vocabulary_of(counts: LabelCounts) -> Array:
    """The sorted distinct labels of some graphs."""
    return distinct(counts.labels)


def merge_vocabularies(vocabularies: Sequence[Array]) -> Array:
    """The sorted union of `vocabularies`."""
    return distinct(np.concatenate(vocabularies))
