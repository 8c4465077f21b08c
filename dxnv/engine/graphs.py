"""The collection of graphs that users hold."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from dxnv.engine.execution import in_order
from dxnv.formats.graphs.molecules import BATCH_ROWS, parse_smiles, report_invalid
from dxnv.numerics.graph_arrays import GraphArrays, cuts, hashed, running
from dxnv.numerics.matrices import Array

BLOCK_SIZE = 2**21
"""The nodes and edge ends in one task's graphs."""


class Graphs:
    """Undirected graphs with optional labels, in memory or in a store.

    `read_graphs`, `from_networkx` and `from_smiles` are the usual ways to get them. Indexing with
    a number, a slice, a mask or an array gives `Graphs` again. A slice of a store stays lazy.

    Parameters
    ----------
    indptr, indices : array-like
        The adjacency of all nodes in CSR form. An edge may be listed from one end or from both.
    offsets : array-like of shape (n_graphs + 1,), optional
        Graph g has the nodes from `offsets[g]` up to `offsets[g + 1]`. By default there is one.
    node_labels, edge_labels : array-like, optional
        Text or numbers, one for each node and one for each of `indices`.
    target : array-like of shape (n_graphs,), optional

    Attributes
    ----------
    target : ndarray or None
        NaN, or None among text, marks an unlabelled graph.
    valid : ndarray of bool
        False where a SMILES could not be parsed. Such a graph has no nodes.
    node_ids : ndarray or None
        For an edge list, the file's id of each node.
    n_nodes, n_edge_ends : int
        Over all graphs. An edge has two ends, and a loop one.
    has_edge_labels : bool
    """

    def __init__(
        self,
        indptr: Any,
        indices: Any,
        offsets: Any = None,
        *,
        node_labels: Any = None,
        edge_labels: Any = None,
        target: Any = None,
    ) -> None:
        indices = _whole(indices, "indices")
        indptr = _rising(indptr, "indptr", len(indices))
        n_nodes = len(indptr) - 1
        offsets = _rising([0, n_nodes] if offsets is None else offsets, "offsets", n_nodes)
        ends = np.column_stack([np.repeat(np.arange(n_nodes), np.diff(indptr)), indices])
        homes = np.searchsorted(offsets, ends, side="right")
        if (astray := homes[:, 0] != homes[:, 1]).any():
            node, other = ends[astray.argmax()]
            raise ValueError(f"Node {node} has an edge to {other}, which is not in its graph.")
        labels = _hashes(node_labels, n_nodes, "node"), _hashes(edge_labels, len(indices), "edge")
        self._hold(GraphArrays.from_edges(offsets, ends, *labels), target)

    def _hold(self, arrays: GraphArrays, target: Any, node_ids: Any = None) -> None:
        self._arrays, self._span, self._node_ids = arrays, range(len(arrays)), node_ids
        self._target = target if target is None or self._lazy else np.asanyarray(target)
        if target is not None and self._target.shape[:1] != (len(arrays),):
            raise ValueError(f"target has shape {self._target.shape}, for {len(arrays)} graphs.")

    @classmethod
    def _of(cls, arrays: GraphArrays, target: Any = None, node_ids: Any = None) -> "Graphs":
        graphs = cls.__new__(cls)
        graphs._hold(arrays, target, node_ids)
        return graphs

    @classmethod
    def from_networkx(
        cls,
        graphs: Any,
        node_label: str | None = "label",
        edge_label: str | None = None,
        *,
        target: Any = None,
    ) -> "Graphs":
        """From networkx graphs, with the labels in these attributes. Directions are dropped.

        Nodes are unlabelled if `node_label` is None, or if it is "label" and no node has that.
        """
        sizes, ends, nodes, edges = (list[Any]() for _ in range(4))
        for graph in [graphs] if hasattr(graphs, "adj") else graphs:
            if not hasattr(graph, "adj"):
                raise ValueError(f"Expected networkx graphs, but got a {type(graph).__name__}.")
            numbers = {node: at for at, node in enumerate(graph, start=len(nodes))}
            nodes += ((len(sizes), node, data) for node, data in graph.nodes(data=True))
            for first, second, data in graph.edges(data=True):
                ends.append((numbers[first], numbers[second]))
                edges.append((len(sizes), (first, second), data))
            sizes.append(len(numbers))
        if node_label == "label" and not any("label" in data for *_, data in nodes):
            node_label = None
        labels = _attribute(nodes, node_label, "Node"), _attribute(edges, edge_label, "Edge")
        pairs = np.array(ends, dtype=np.int64).reshape(-1, 2)
        return cls._of(GraphArrays.from_edges(running(sizes), pairs, *labels), target)

    @classmethod
    def from_smiles(cls, strings: Iterable[str], *, target: Any = None) -> "Graphs":
        """Molecules, parsed by RDKit on the active dask client if there is one.

        A string that cannot be parsed is reported, and keeps its place as a graph without nodes.
        """
        texts = [strings] if isinstance(strings, str) else list(strings)
        batches = [texts[top : top + BATCH_ROWS] for top in range(0, len(texts), BATCH_ROWS)]
        parsed = in_order(parse_smiles, batches or [[]], "Parsing", local=len(batches) < 2)
        arrays = GraphArrays.join(list(parsed))
        places = [f"row {at} ({texts[at]!r})" for at in np.flatnonzero(~arrays.valid)]
        report_invalid(places, len(places), len(texts), "the list")
        return cls._of(arrays, target)

    @property
    def _lazy(self) -> bool:
        return not isinstance(self._arrays.offsets, np.ndarray)

    def __len__(self) -> int:
        return len(self._span)

    @property
    def shape(self) -> tuple[int]:
        """With this, scikit-learn's splitters index many graphs at once."""
        return (len(self),)

    @property
    def target(self) -> Array | None:
        return None if self._target is None else self._target[self._span.start : self._span.stop]

    @property
    def valid(self) -> Array:
        return self._arrays.valid[self._span.start : self._span.stop]

    @property
    def node_ids(self) -> Array | None:
        nodes = self._between(self._arrays.offsets)
        return None if self._node_ids is None else self._node_ids[nodes.start : nodes.stop]

    def _between(self, offsets: Any) -> range:
        return range(*(int(offsets[at : at + 1][0]) for at in (self._span.start, self._span.stop)))

    @property
    def n_nodes(self) -> int:
        return len(self._between(self._arrays.offsets))

    @property
    def n_edge_ends(self) -> int:
        return len(self._between(self._arrays.edge_offsets))

    @property
    def has_edge_labels(self) -> bool:
        return self._arrays.edge_labels is not None

    def __repr__(self) -> str:
        return f"<Graphs: {len(self):,} with {self.n_nodes:,} nodes{', stored' * self._lazy}>"

    def __iter__(self) -> Iterator["Graphs"]:
        for span in self._blocks(BLOCK_SIZE):
            block = self[np.array(span) - self._span.start]
            yield from (block[at] for at in range(len(block)))

    def __getitem__(self, key: Any) -> "Graphs":
        key = key[0] if isinstance(key, tuple) and key[1:] in ((), (...,)) else key
        if isinstance(key, int | np.integer):
            at = range(len(self))[key]
            key = slice(at, at + 1)
        if isinstance(key, slice) and (span := self._span[key]).step == 1:
            view = self._of(self._arrays, self._target, self._node_ids)
            view._span = range(span.start, max(span.start, span.stop))
            return view
        chosen = np.arange(self._span.start, self._span.stop)[key]
        target = self.target
        return self._of(self._take(chosen), None if target is None else target[key])

    def _take(self, chosen: Array) -> GraphArrays:
        if not self._lazy:
            return self._arrays.take(chosen)
        order = np.argsort(chosen)
        ranked, parts = chosen[order], [self._arrays.span(0, 0)]
        for span in self._blocks(BLOCK_SIZE):
            if (wanted := ranked[slice(*np.searchsorted(ranked, [span.start, span.stop]))]).size:
                parts.append(self._arrays.span(span.start, span.stop).take(wanted - span.start))
        return GraphArrays.join(parts).take(np.argsort(order))

    def _blocks(self, most: int) -> list[range]:
        """Runs of graphs, numbered as in `_arrays`, with at most `most` nodes and edge ends."""
        edges = cuts(self._arrays.sizes, self._span.start, self._span.stop, most)
        return [range(*pair) for pair in pairwise(edges)] or [self._span]

    def _source(self, *, edge_labels: bool) -> GraphArrays:
        if edge_labels and not self.has_edge_labels:
            raise ValueError("edge_labels=True, but these graphs have no edge labels.")
        return self._arrays if edge_labels else replace(self._arrays, edge_labels=None)


def as_graphs(graphs: Any) -> Graphs:
    """Also takes a list of `Graphs`, or networkx graphs with their labels in "label"."""
    if isinstance(graphs, Graphs):
        return graphs
    listed = isinstance(graphs, Sequence) and not isinstance(graphs, str)
    if listed and all(isinstance(part, Graphs) for part in graphs):
        spans = [part._arrays.span(part._span.start, part._span.stop) for part in graphs]
        return Graphs._of(GraphArrays.join(spans))
    if hasattr(graphs, "adj") or (listed and all(hasattr(part, "adj") for part in graphs)):
        return Graphs.from_networkx(graphs)
    found = "rows" if hasattr(graphs, "encoding") else f"a {type(graphs).__name__}"
    raise ValueError(
        f"Expected graphs, but got {found}. They come from read_graphs, "
        "Graphs.from_networkx, Graphs.from_smiles or `dxnv import`."
    )


def _whole(values: Any, name: str) -> Array:
    values = np.asarray(values)
    if values.ndim != 1 or (values.size and values.dtype.kind not in "iu"):
        raise ValueError(f"{name} must be a 1d array of integers.")
    return values.astype(np.int64)


def _rising(values: Any, name: str, last: int) -> Array:
    values = _whole(values, name)
    if not values.size or values[0] or values[-1] != last or (np.diff(values) < 0).any():
        raise ValueError(f"{name} must rise from 0 to {last}.")
    return values


def _hashes(labels: Any, count: int, kind: str) -> Array | None:
    if labels is not None and len(labels) != count:
        raise ValueError(f"{kind}_labels has {len(labels)} entries, where {count} are needed.")
    return None if labels is None else hashed(labels)


def _attribute(items: list[Any], name: str | None, kind: str) -> Array | None:
    if name is None:
        return None
    for graph, item, data in items:
        if name not in data:
            raise ValueError(f"{kind} {item!r} of graph {graph} has no attribute {name!r}.")
    return hashed(data[name] for *_, data in items)
