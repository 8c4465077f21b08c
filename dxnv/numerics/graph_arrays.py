"""Collections of undirected graphs as CSR arrays, with 64-bit hashes as node and edge labels."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dxnv._messages import UserError
from dxnv.numerics.matrices import Array

MOST_NODES = 2**31 - 1
"""Node numbers are int32, and an edge key packs two of them into an int64."""
PREFIX_SUM_FIELDS = ("offsets", "edge_offsets", "indptr")
"""The fields of `GraphArrays` that are prefix sums, and so start with a 0."""

# `cut_by_weight` reads this many prefix sums at a time, which bounds its memory.
_WINDOW_ITEMS = 2**20


def _label_text(label: Any) -> str:
    """The text that is hashed for a node or edge label. It is the same for 1, 1.0 and "1"."""
    label = label.item() if isinstance(label, np.generic) else label
    if isinstance(label, tuple | list):
        return repr([_label_text(part) for part in label])
    if isinstance(label, float) and label.is_integer():
        return str(int(label))
    if not isinstance(label, str | Real | None):
        raise UserError(f"A label must be text, a number or a tuple of those, not {label!r}.")
    return "" if label is None else str(label)


def hashed(labels: Iterable[Any]) -> Array:
    """The uint64 hash of each node or edge label: the 8-byte BLAKE2b of its text.

    This is part of the stored format.
    """
    known: dict[str, int] = {}

    def hash_of(label: Any) -> int:
        text = label if type(label) is str else _label_text(label)
        if text not in known:
            digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
            known[text] = int.from_bytes(digest, "little")
        return known[text]

    return np.fromiter(map(hash_of, labels), np.uint64)


NO_BOND_ORDER = hashed([0])[0]
"""The edge label of a bond that has no order, such as `~` in a SMILES."""


def no_labels(count: int) -> Array:
    """Default labels for `count` unlabelled nodes or edges: the hash of the empty text."""
    return np.repeat(hashed([""]), count)


def prefix_sums(counts: ArrayLike) -> Array:
    """The prefix sums of `counts`, in int64: one more value than `counts` has, starting with 0."""
    return np.concatenate([np.zeros(1, np.int64), np.cumsum(counts, dtype=np.int64)])


def _take_spans(offsets: Array, chosen: Array) -> tuple[Array, Array]:
    """Gather the `chosen` spans of a CSR array: their positions, and their new offsets."""
    sizes = offsets[chosen + 1] - offsets[chosen]
    new_offsets = prefix_sums(sizes)
    positions = np.repeat(offsets[chosen] - new_offsets[:-1], sizes) + np.arange(new_offsets[-1])
    return positions, new_offsets


def cut_by_weight(
    totals: Callable[[int, int], Array], start: int, stop: int, most: int
) -> list[int]:
    """Boundaries that cut items [start, stop) into runs that weigh at most `most`.

    An item that alone weighs more is a run of its own. `totals(a, b)` gives the prefix sums of the
    weights: the total before each of items `a` to `b`, both included.
    """
    boundaries = [start]
    while (first := boundaries[-1]) < stop:
        prefix_sums = totals(first, min(first + _WINDOW_ITEMS, stop))
        at = 0
        while at < len(prefix_sums) - 1:
            furthest = int(np.searchsorted(prefix_sums, prefix_sums[at] + most, "right")) - 1
            at = max(furthest, at + 1)
            boundaries.append(first + at)
    return boundaries


@dataclass(frozen=True)
class GraphArrays:
    """Undirected graphs, end to end in one CSR adjacency structure.

    Every edge appears from both ends. The fields may also be readers of stored arrays, from which
    `span` gives arrays in memory.

    Attributes
    ----------
    offsets, edge_offsets : (graphs + 1,)
        Where each graph's nodes, and its edge ends, start.
    valid : (graphs,)
        False for a graph without nodes that stands in for input that could not be read.
    indptr : (nodes + 1,)
        Where each node's edge ends start.
    node_labels : (nodes,)
        Hashes, from `hashed`.
    indices : (edge ends,)
        The neighbour at the far end, numbered within its own graph.
    edge_labels : (edge ends,) or None
        Hashes, from `hashed`.
    whole : GraphArrays or None
        As many graphs again. Each valid one is a molecule as it was written, such as a salt whose
        parent the other fields hold.
    """

    offsets: Any
    edge_offsets: Any
    valid: Any
    indptr: Any
    node_labels: Any
    indices: Any
    edge_labels: Any = None
    whole: "GraphArrays | None" = None

    def __len__(self) -> int:
        return int(self.valid.shape[0])

    @classmethod
    def from_edges(
        cls, offsets: Array, ends: Array, node_labels: Array | None, edge_labels: Array | None
    ) -> "GraphArrays":
        """Build the graphs from an edge list.

        `ends` is listings x 2, with nodes numbered through all graphs, and `edge_labels` has a hash
        for each listing. However often an edge is listed, it is one edge. It then has all its
        distinct labels.
        """
        n_nodes = int(offsets[-1])
        ends = ends.astype(np.int64, copy=False)
        if n_nodes > MOST_NODES:
            raise UserError(f"Graphs in memory can have {MOST_NODES:,} nodes, not {n_nodes:,}.")
        keys = edge_keys(ends)
        if edge_labels is None:
            keys = distinct(keys)
        elif keys.size:
            edge_labels = np.tile(edge_labels, 2)
            order = np.lexsort((edge_labels, keys))
            keys, edge_labels = keys[order], edge_labels[order]
            starts_edge = np.r_[True, keys[1:] != keys[:-1]]
            # An edge's label is the sum of its distinct hashes, so a repeated one becomes 0.
            edge_labels[1:][~starts_edge[1:] & (edge_labels[1:] == edge_labels[:-1])] = 0
            edge_labels = np.add.reduceat(edge_labels, np.flatnonzero(starts_edge))
            keys = keys[starts_edge]
        indptr = prefix_sums(np.bincount(keys >> 32, minlength=n_nodes))
        edge_offsets = indptr[offsets]
        indices = (keys & 0xFFFFFFFF) - np.repeat(offsets[:-1], np.diff(edge_offsets))
        return cls(
            offsets=offsets,
            edge_offsets=edge_offsets,
            valid=np.ones(len(offsets) - 1, bool),
            indptr=indptr,
            node_labels=no_labels(n_nodes) if node_labels is None else node_labels,
            indices=indices.astype(np.int32),
            edge_labels=edge_labels,
        )

    @classmethod
    def invalid(cls, count: int) -> "GraphArrays":
        """`count` invalid graphs, which can be joined to graphs that have edge labels."""
        offsets, no_edges = np.zeros(count + 1, np.int64), np.empty((0, 2), int)
        graphs = cls.from_edges(offsets, no_edges, node_labels=None, edge_labels=no_labels(0))
        return replace(graphs, valid=np.zeros(count, bool))

    @classmethod
    def join(cls, parts: Sequence["GraphArrays"]) -> "GraphArrays":
        """The graphs of all `parts`, in order."""
        if not parts:
            return cls.from_edges(
                prefix_sums([]), np.empty((0, 2), int), node_labels=None, edge_labels=None
            )
        if len({part.edge_labels is None for part in parts}) > 1:
            raise UserError("Some of the graphs have edge labels and some have none.")
        joined: dict[str, Any] = {}
        for name, first in vars(parts[0]).items():
            values = [getattr(part, name) for part in parts]
            if name in PREFIX_SUM_FIELDS:
                joined[name] = prefix_sums(np.concatenate([np.diff(part) for part in values]))
            elif name == "whole":
                if any(values):
                    joined[name] = cls.join([one.whole or cls.invalid(len(one)) for one in parts])
            elif first is not None:
                joined[name] = np.concatenate(values)
        return cls(**joined)

    def sizes(self, start: int, stop: int) -> Array:
        """Prefix sums of the graphs' nodes plus edge ends, as `cut_by_weight` takes them."""
        return self.offsets[start : stop + 1] + self.edge_offsets[start : stop + 1]

    def span(self, start: int, stop: int) -> "GraphArrays":
        """Graphs [start, stop), in memory."""
        offsets = self.offsets[start : stop + 1]
        edge_offsets = self.edge_offsets[start : stop + 1]
        nodes = slice(int(offsets[0]), int(offsets[-1]))
        edges = slice(int(edge_offsets[0]), int(edge_offsets[-1]))
        return GraphArrays(
            offsets=offsets - nodes.start,
            edge_offsets=edge_offsets - edges.start,
            valid=self.valid[start:stop],
            indptr=self.indptr[nodes.start : nodes.stop + 1] - edges.start,
            node_labels=self.node_labels[nodes],
            indices=self.indices[edges],
            edge_labels=None if self.edge_labels is None else self.edge_labels[edges],
            whole=None if self.whole is None else self.whole.span(start, stop),
        )

    def take(self, graphs: Array) -> "GraphArrays":
        """The graphs with these numbers. The arrays must be in memory."""
        nodes, offsets = _take_spans(self.offsets, graphs)
        edges, indptr = _take_spans(self.indptr, nodes)
        return GraphArrays(
            offsets=offsets,
            edge_offsets=indptr[offsets],
            valid=self.valid[graphs],
            indptr=indptr,
            node_labels=self.node_labels[nodes],
            indices=self.indices[edges],
            edge_labels=None if self.edge_labels is None else self.edge_labels[edges],
            whole=None if self.whole is None else self.whole.take(graphs),
        )

    def replacing(self, graphs: Array, others: "GraphArrays") -> "GraphArrays":
        """A copy with `others` in place of the graphs with these numbers."""
        chosen = np.arange(len(self))
        chosen[graphs] = len(self) + np.arange(len(others))
        return self.join([self, others]).take(chosen)

    def with_edges(self, is_kept: Array) -> "GraphArrays":
        """A copy that has only the edge ends in this mask."""
        n_kept_before = prefix_sums(is_kept)
        return replace(
            self,
            edge_offsets=n_kept_before[self.edge_offsets],
            indptr=n_kept_before[self.indptr],
            indices=self.indices[is_kept],
            edge_labels=None if self.edge_labels is None else self.edge_labels[is_kept],
        )


def edge_keys(ends: Array) -> Array:
    """Keys `source << 32 | target`, which sort in CSR order, for `ends` of edges x 2 in int64.

    All the edges come first as they are listed, and then reversed.
    """
    return np.concatenate([ends[:, 0] << 32 | ends[:, 1], ends[:, 1] << 32 | ends[:, 0]])


def distinct(values: Array) -> Array:
    """The sorted distinct values. Newer NumPy's `unique` uses a hash table, which is slower."""
    values = np.sort(values, axis=None)
    return values[np.r_[True, values[1:] != values[:-1]]] if values.size else values
