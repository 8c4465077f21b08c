"""`Graphs`, the public collection of graphs, and conversions to it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from dxnv._messages import UserError
from dxnv.engine.streaming import ordered_map
from dxnv.formats.graphs.molecules import BATCH_ROWS, parse_smiles, report_invalid
from dxnv.numerics.graph_arrays import GraphArrays, cut_by_weight, hashed, prefix_sums
from dxnv.numerics.matrices import Array

BLOCK_SIZE = 2**21
"""The nodes and edge ends in one block of graphs, which bounds the memory of a task or a read."""

_Item = tuple[int, Any, dict[str, Any]]
"""A networkx node or edge: the number of its graph, its key, and its attributes."""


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
        indices = _checked_integers(indices, "indices")
        indptr = _checked_offsets(indptr, "indptr", last=len(indices))
        n_nodes = len(indptr) - 1
        if offsets is None:
            offsets = [0, n_nodes]
        offsets = _checked_offsets(offsets, "offsets", last=n_nodes)
        ends = np.column_stack([np.repeat(np.arange(n_nodes), np.diff(indptr)), indices])
        _check_edges_stay_in_their_graphs(ends, offsets)
        node_hashes = _hashed_labels(node_labels, n_nodes, "node")
        edge_hashes = _hashed_labels(edge_labels, len(indices), "edge")
        self._set_arrays(GraphArrays.from_edges(offsets, ends, node_hashes, edge_hashes), target)

    def _set_arrays(self, arrays: GraphArrays, target: Any, node_ids: Any = None) -> None:
        # A slice shares all of these with its parent, but has a narrower `_span` of graph numbers.
        self._arrays = arrays
        self._span = range(len(arrays))
        self._node_ids = node_ids
        self._target = target if target is None or self._lazy else np.asanyarray(target)
        if target is not None and self._target.shape[:1] != (len(arrays),):
            raise UserError(f"target has shape {self._target.shape}, for {len(arrays)} graphs.")

    @classmethod
    def _of(cls, arrays: GraphArrays, target: Any = None, node_ids: Any = None) -> "Graphs":
        """Wrap arrays, or readers of stored ones, without the constructor's checks."""
        graphs = cls.__new__(cls)
        graphs._set_arrays(arrays, target, node_ids)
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
        if _is_networkx(graphs):
            graphs = [graphs]
        sizes: list[int] = []
        ends: list[tuple[int, int]] = []
        nodes: list[_Item] = []
        edges: list[_Item] = []
        for number, graph in enumerate(graphs):
            if not _is_networkx(graph):
                raise UserError(f"Expected networkx graphs, but got a {type(graph).__name__}.")
            node_numbers = {node: at for at, node in enumerate(graph, start=len(nodes))}
            nodes.extend((number, node, data) for node, data in graph.nodes(data=True))
            for first, second, data in graph.edges(data=True):
                ends.append((node_numbers[first], node_numbers[second]))
                edges.append((number, (first, second), data))
            sizes.append(len(node_numbers))
        if node_label == "label" and not any("label" in data for _, _, data in nodes):
            node_label = None
        node_hashes = _hashed_attribute(nodes, node_label, "Node")
        edge_hashes = _hashed_attribute(edges, edge_label, "Edge")
        pairs = np.array(ends, dtype=np.int64).reshape(-1, 2)
        arrays = GraphArrays.from_edges(prefix_sums(sizes), pairs, node_hashes, edge_hashes)
        return cls._of(arrays, target)

    @classmethod
    def from_smiles(cls, strings: Iterable[str], *, target: Any = None) -> "Graphs":
        """Molecules, parsed by RDKit on the active dask client if there is one.

        A salt gives its parent molecule. A string that cannot be parsed is reported, and keeps its
        place as a graph without nodes.
        """
        texts = [strings] if isinstance(strings, str) else list(strings)
        batches = [texts[start : start + BATCH_ROWS] for start in range(0, len(texts), BATCH_ROWS)]
        parsed = ordered_map(parse_smiles, batches or [[]], "Parsing", in_process=len(batches) < 2)
        arrays = GraphArrays.join(list(parsed))
        places = [f"row {at} ({texts[at]!r})" for at in np.flatnonzero(~arrays.valid)]
        report_invalid(places, len(places), len(texts), "the list")
        return cls._of(arrays, target)

    @property
    def _lazy(self) -> bool:
        """Whether the graphs are in a store, so that `_arrays` holds readers."""
        return not isinstance(self._arrays.offsets, np.ndarray)

    def __len__(self) -> int:
        return len(self._span)

    @property
    def shape(self) -> tuple[int]:
        """`(n_graphs,)`. With this, scikit-learn's splitters index many graphs at once."""
        return (len(self),)

    @property
    def target(self) -> Array | None:
        return None if self._target is None else self._target[self._span.start : self._span.stop]

    @property
    def valid(self) -> Array:
        return self._arrays.valid[self._span.start : self._span.stop]

    @property
    def node_ids(self) -> Array | None:
        nodes = self._range_in(self._arrays.offsets)
        return None if self._node_ids is None else self._node_ids[nodes.start : nodes.stop]

    def _range_in(self, offsets: Any) -> range:
        """The numbers of these graphs' nodes, or edge ends, according to their `offsets`."""
        first, last = self._span.start, self._span.stop
        return range(int(offsets[first : first + 1][0]), int(offsets[last : last + 1][0]))

    @property
    def n_nodes(self) -> int:
        return len(self._range_in(self._arrays.offsets))

    @property
    def n_edge_ends(self) -> int:
        return len(self._range_in(self._arrays.edge_offsets))

    @property
    def has_edge_labels(self) -> bool:
        return self._arrays.edge_labels is not None

    def __repr__(self) -> str:
        stored = ", stored" if self._lazy else ""
        return f"<Graphs: {len(self):,} with {self.n_nodes:,} nodes{stored}>"

    def __iter__(self) -> Iterator["Graphs"]:
        # Indexing with an array reads a whole block at once, where slices would each read alone.
        for span in self._blocks(BLOCK_SIZE):
            block = self[np.array(span) - self._span.start]
            yield from (block[at] for at in range(len(block)))

    def __getitem__(self, key: Any) -> "Graphs":
        if isinstance(key, tuple) and key[1:] in ((), (...,)):
            key = key[0]  # scikit-learn indexes with `[key, ...]`.
        if isinstance(key, int | np.integer):
            at = range(len(self))[key]
            key = slice(at, at + 1)
        if isinstance(key, slice) and self._span[key].step == 1:
            span = self._span[key]
            view = self._of(self._arrays, self._target, self._node_ids)
            view._span = range(span.start, max(span.start, span.stop))
            return view
        chosen = np.arange(self._span.start, self._span.stop)[key]
        target = self.target
        target = None if target is None else target[key]
        return self._of(self._take(chosen), target, self._take_node_ids(chosen))

    def _take_node_ids(self, chosen: Array) -> Array | None:
        """The ids of the `chosen` graphs' nodes. Each graph came from a file, so they are few."""
        if self._node_ids is None:
            return None
        offsets = self._arrays.offsets[:]
        parts = [self._node_ids[int(offsets[at]) : int(offsets[at + 1])] for at in chosen]
        return np.concatenate([self._node_ids[0:0], *parts])

    def _take(self, chosen: Array) -> GraphArrays:
        """The `chosen` graphs, in memory. Of a store, only the blocks that hold any are read."""
        if not self._lazy:
            return self._arrays.take(chosen)
        order = np.argsort(chosen)
        ascending = chosen[order]
        parts = [self._arrays.span(0, 0)]  # So that there is a part even if nothing is chosen.
        for span in self._blocks(BLOCK_SIZE):
            start, stop = np.searchsorted(ascending, [span.start, span.stop])
            wanted = ascending[start:stop]
            if wanted.size:
                parts.append(self._arrays.span(span.start, span.stop).take(wanted - span.start))
        return GraphArrays.join(parts).take(np.argsort(order))

    def _blocks(self, most: int) -> list[range]:
        """Runs of graphs, numbered as in `_arrays`, with at most `most` nodes and edge ends.

        A larger graph is a run on its own.
        """
        bounds = cut_by_weight(self._arrays.sizes, self._span.start, self._span.stop, most)
        return [range(start, stop) for start, stop in pairwise(bounds)] or [self._span]

    def _source(self, *, edge_labels: bool, whole: bool = False) -> GraphArrays:
        """`_arrays` for all graphs, even those outside `_span`, with or without these fields."""
        if edge_labels and not self.has_edge_labels:
            raise UserError("edge_labels=True, but these graphs have no edge labels.")
        arrays = self._arrays if whole else replace(self._arrays, whole=None)
        return arrays if edge_labels else replace(arrays, edge_labels=None)


def are_graphs(value: Any) -> bool:
    """Whether `value` is meant as graphs, in one of the forms that `as_graphs` takes."""
    first = value[0] if isinstance(value, list | tuple) and value else value
    return isinstance(first, Graphs) or _is_networkx(first)


def as_graphs(graphs: Any) -> Graphs:
    """`Graphs` from `Graphs`, a list of them, or networkx graphs with their labels in "label"."""
    if isinstance(graphs, Graphs):
        return graphs
    is_list = isinstance(graphs, Sequence) and not isinstance(graphs, str)
    if is_list and all(isinstance(part, Graphs) for part in graphs):
        spans = [part._arrays.span(part._span.start, part._span.stop) for part in graphs]
        target = _joined([part.target for part in graphs])
        node_ids = _joined([part.node_ids for part in graphs])
        return Graphs._of(GraphArrays.join(spans), target, node_ids)
    if _is_networkx(graphs) or (is_list and all(map(_is_networkx, graphs))):
        return Graphs.from_networkx(graphs)
    found = "rows" if getattr(graphs, "ndim", 0) == 2 else f"a {type(graphs).__name__}"
    raise UserError(
        f"Expected graphs, but got {found}. They come from read_graphs, "
        "Graphs.from_networkx, Graphs.from_smiles or `dxnv import`."
    )


def _joined(parts: list[Any]) -> Array | None:
    """Concatenate arrays. None if any is None, or if they mix shapes, or text and numbers."""
    if any(part is None for part in parts):
        return None
    forms = {(part.shape[1:], part.dtype.kind in "biuf") for part in parts}
    return np.concatenate(parts) if len(forms) == 1 else None


def _is_networkx(graph: Any) -> bool:
    return hasattr(graph, "adj")


def _checked_integers(values: Any, name: str) -> Array:
    values = np.asarray(values)
    if values.ndim != 1 or (values.size and values.dtype.kind not in "iu"):
        raise UserError(f"{name} must be a 1d array of integers.")
    return values.astype(np.int64)


def _checked_offsets(values: Any, name: str, last: int) -> Array:
    values = _checked_integers(values, name)
    if not values.size or values[0] != 0 or values[-1] != last or (np.diff(values) < 0).any():
        raise UserError(f"{name} must rise from 0 to {last}.")
    return values


def _check_edges_stay_in_their_graphs(ends: Array, offsets: Array) -> None:
    """Refuse an edge between two graphs. `ends` is (n_edges, 2)."""
    graph_of_end = np.searchsorted(offsets, ends, side="right")
    crossing = graph_of_end[:, 0] != graph_of_end[:, 1]
    if crossing.any():
        node, other = ends[crossing.argmax()]
        raise UserError(f"Node {node} has an edge to {other}, which is not in its graph.")


def _hashed_labels(labels: Any, count: int, kind: str) -> Array | None:
    if labels is None:
        return None
    if len(labels) != count:
        raise UserError(f"{kind}_labels has {len(labels)} entries, where {count} are needed.")
    return hashed(labels)


def _hashed_attribute(items: list[_Item], name: str | None, kind: str) -> Array | None:
    if name is None:
        return None
    for graph, key, data in items:
        if name not in data:
            raise UserError(f"{kind} {key!r} of graph {graph} has no attribute {name!r}.")
    return hashed(data[name] for _, _, data in items)
