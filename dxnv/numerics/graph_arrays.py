"""Undirected graphs end to end, as CSR arrays whose labels are 64-bit hashes."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from dxnv.numerics.matrices import Array

MOST_NODES = 2**31 - 1
_PLANNED_ITEMS = 2**20


def _text(label: Any) -> str:
    label = label.item() if isinstance(label, np.generic) else label
    if isinstance(label, tuple | list):
        return repr([_text(part) for part in label])
    if isinstance(label, float) and label.is_integer():
        return str(int(label))
    if not isinstance(label, str | Real | None):
        raise ValueError(f"A label must be text, a number or a tuple of those, not {label!r}.")
    return "" if label is None else str(label)


def hashed(labels: Iterable[Any]) -> Array:
    """Each label's hash: the 8-byte BLAKE2b of its text. This is part of the stored format."""
    known: dict[str, int] = {}

    def hash_of(label: Any) -> int:
        text = label if type(label) is str else _text(label)
        if text not in known:
            digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
            known[text] = int.from_bytes(digest, "little")
        return known[text]

    return np.fromiter(map(hash_of, labels), np.uint64)


def no_labels(count: int) -> Array:
    return np.repeat(hashed([""]), count)


def running(counts: Any) -> Array:
    """The totals before each count, and after the last."""
    return np.concatenate([np.zeros(1, np.int64), np.cumsum(counts, dtype=np.int64)])


def _ranges(edges: Array, chosen: Array) -> tuple[Array, Array]:
    """The positions within the `chosen` spans of `edges`, and the edges of those spans anew."""
    sizes = edges[chosen + 1] - edges[chosen]
    new = running(sizes)
    return np.repeat(edges[chosen] - new[:-1], sizes) + np.arange(new[-1]), new


def cuts(totals: Callable[[int, int], Array], start: int, stop: int, most: int) -> list[int]:
    """The edges of runs of items that weigh at most `most`, unless one item alone weighs more.

    `totals(a, b)` gives the running weight before items `a` to `b`, both included.
    """
    edges = [start]
    while (top := edges[-1]) < stop:
        weights, at = totals(top, min(top + _PLANNED_ITEMS, stop)), 0
        while at < len(weights) - 1:
            at = max(int(np.searchsorted(weights, weights[at] + most, "right")) - 1, at + 1)
            edges.append(top + at)
    return edges


@dataclass(frozen=True)
class GraphArrays:
    """Graph g has the nodes from `offsets[g]` and the edges from `edge_offsets[g]`.

    Every edge appears from both ends, and `indices` count within their own graph. A graph that is
    not `valid` stands in, without nodes, for input that could not be read. The fields may also be
    readers of stored arrays, from which `span` gives arrays in memory.
    """

    offsets: Any
    edge_offsets: Any
    valid: Any
    indptr: Any
    node_labels: Any
    indices: Any
    edge_labels: Any = None

    def __len__(self) -> int:
        return int(self.valid.shape[0])

    @classmethod
    def from_edges(
        cls, offsets: Array, ends: Array, node_labels: Array | None, edge_labels: Array | None
    ) -> "GraphArrays":
        """`ends` has two node numbers for each listing of an edge, counted through all graphs.

        However often an edge is listed, it is one edge. It then has all its distinct labels.
        """
        n_nodes, ends = int(offsets[-1]), ends.astype(np.int64, copy=False)
        if n_nodes > MOST_NODES:
            raise ValueError(f"Graphs in memory can have {MOST_NODES:,} nodes, not {n_nodes:,}.")
        keys = edge_keys(ends)
        if edge_labels is None:
            keys = distinct(keys)
        elif keys.size:
            edge_labels = np.tile(edge_labels, 2)
            order = np.lexsort((edge_labels, keys))
            keys, edge_labels = keys[order], edge_labels[order]
            firsts = np.r_[True, keys[1:] != keys[:-1]]
            edge_labels[1:][~firsts[1:] & (edge_labels[1:] == edge_labels[:-1])] = 0
            keys, edge_labels = keys[firsts], np.add.reduceat(edge_labels, np.flatnonzero(firsts))
        indptr = running(np.bincount(keys >> 32, minlength=n_nodes))
        edge_offsets = indptr[offsets]
        indices = (keys & 0xFFFFFFFF) - np.repeat(offsets[:-1], np.diff(edge_offsets))
        node_labels = no_labels(n_nodes) if node_labels is None else node_labels
        valid = np.ones(len(offsets) - 1, bool)
        return cls(
            offsets, edge_offsets, valid, indptr, node_labels, indices.astype(np.int32), edge_labels
        )

    @classmethod
    def join(cls, parts: Sequence["GraphArrays"]) -> "GraphArrays":
        if not parts:
            return cls.from_edges(running([]), np.empty((0, 2), int), None, None)
        if len({part.edge_labels is None for part in parts}) > 1:
            raise ValueError("Some of the graphs have edge labels and some have none.")
        joined: dict[str, Array] = {}
        for name, first in vars(parts[0]).items():
            values = [getattr(part, name) for part in parts]
            if name in RUNNING:
                joined[name] = running(np.concatenate([np.diff(part) for part in values]))
            elif first is not None:
                joined[name] = np.concatenate(values)
        return cls(**joined)

    def sizes(self, start: int, stop: int) -> Array:
        """The running number of nodes and edge ends, as `cuts` takes it."""
        return self.offsets[start : stop + 1] + self.edge_offsets[start : stop + 1]

    def span(self, start: int, stop: int) -> "GraphArrays":
        offsets, edge_offsets = self.offsets[start : stop + 1], self.edge_offsets[start : stop + 1]
        nodes = slice(int(offsets[0]), int(offsets[-1]))
        edges = slice(int(edge_offsets[0]), int(edge_offsets[-1]))
        return GraphArrays(
            offsets - nodes.start,
            edge_offsets - edges.start,
            self.valid[start:stop],
            self.indptr[nodes.start : nodes.stop + 1] - edges.start,
            self.node_labels[nodes],
            self.indices[edges],
            None if self.edge_labels is None else self.edge_labels[edges],
        )

    def take(self, graphs: Array) -> "GraphArrays":
        """For arrays in memory."""
        nodes, offsets = _ranges(self.offsets, graphs)
        edges, indptr = _ranges(self.indptr, nodes)
        return GraphArrays(
            offsets,
            indptr[offsets],
            self.valid[graphs],
            indptr,
            self.node_labels[nodes],
            self.indices[edges],
            None if self.edge_labels is None else self.edge_labels[edges],
        )


RUNNING = ("offsets", "edge_offsets", "indptr")
"""The fields that are running totals, and so start with a 0."""


def edge_keys(ends: Array) -> Array:
    """Each edge from its first end, and then from its second, as numbers that sort in CSR order."""
    return np.concatenate([ends[:, 0] << 32 | ends[:, 1], ends[:, 1] << 32 | ends[:, 0]])


def distinct(values: Array) -> Array:
    """`np.unique`, by the vectorised sort that newer NumPy passes over for a slower hash table."""
    values = np.sort(values, axis=None)
    return values[np.r_[True, values[1:] != values[:-1]]] if values.size else values
