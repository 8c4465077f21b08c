"""Graph stores: the arrays of `GraphArrays`, with targets and node ids where there are any."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dxnv._messages import UserError
from dxnv.numerics.graph_arrays import PREFIX_SUM_FIELDS, GraphArrays, no_labels
from dxnv.numerics.matrices import Array
from dxnv.storage.readers import ArrayReader
from dxnv.storage.schema import Stored
from dxnv.storage.stores import Store
from dxnv.storage.writers import Appender, StoreWriter

GRAPH_STORE_KIND = "graphs"
STORED_GRAPHS = Stored(
    GraphArrays,
    offsets="offsets",
    edge_offsets="edge_offsets",
    valid="valid",
    indptr="indptr",
    node_labels="node_labels",
    indices="indices",
    edge_labels="edge_labels",
).adding(whole="whole")
_WHOLE = "whole_"
"""How the names of the arrays of `GraphArrays.whole` start."""
_FILLED_GRAPHS = 2**20
"""Bounds the memory of filling in those arrays for the molecules before the first salt."""
_PREFIX_SUM_KEYS = [
    key for key, name in STORED_GRAPHS.attributes.items() if name in PREFIX_SUM_FIELDS
]


@dataclass(frozen=True)
class GraphStore:
    """An open graph store. `arrays` holds readers, so nothing is in memory yet."""

    store: Store
    arrays: GraphArrays
    y: ArrayReader | None
    node_ids: ArrayReader | None

    @classmethod
    def open(cls, location: str) -> Self:
        """Open the store, and refuse one of any other kind."""
        store = Store.open(location, GRAPH_STORE_KIND)
        if store.manifest is None:
            raise UserError(f"{location} is not a graph store. `dxnv import` writes those.")
        readers = {name: store.reader(name) for name in store.manifest.arrays}

        def restored(prefix: str, whole: GraphArrays | None) -> GraphArrays:
            keys = [key for key in STORED_GRAPHS.attributes if prefix + key in readers]
            found = {key: readers[prefix + key] for key in keys}
            return STORED_GRAPHS.restore({"edge_labels": None, **found, "whole": whole}, location)

        arrays = restored("", restored(_WHOLE, None) if f"{_WHOLE}valid" in readers else None)
        return cls(store, arrays, y=readers.get("y"), node_ids=readers.get("node_ids"))


class GraphWriter:
    """Appends graphs to a store.

    `add` takes whole graphs. A graph that is too large for memory is written with `add_edges`, a
    piece at a time, and then `end_graph`.
    """

    def __init__(self, store: StoreWriter, prefix: str = "") -> None:
        self._store = store
        self._prefix = prefix
        self._n_graphs = 0
        self._whole: GraphWriter | None = None
        self._arrays: dict[str, Appender] = {}
        self._totals = dict.fromkeys(_PREFIX_SUM_KEYS, 0)
        for name in _PREFIX_SUM_KEYS:
            self._append(name, np.zeros(1, np.int64))

    def _append(self, name: str, values: Array) -> None:
        if name not in self._arrays:
            self._arrays[name] = Appender(self._store, self._prefix + name)
        self._arrays[name].append(values)

    def _append_totals(self, name: str, counts: Array) -> None:
        """Extend an array of running totals, such as `indptr`, by these `counts`."""
        self._append(name, self._totals[name] + np.cumsum(counts, dtype=np.int64))
        self._totals[name] += int(counts.sum())

    def add(self, graphs: GraphArrays) -> None:
        """Append graphs that are in memory."""
        for name, values in STORED_GRAPHS.record(graphs).items():
            if name in _PREFIX_SUM_KEYS:
                self._append_totals(name, np.diff(values))
            elif isinstance(values, np.ndarray):
                self._append(name, values)
        if graphs.whole and not self._whole:
            self._whole = GraphWriter(self._store, _WHOLE)
            for start in range(0, self._n_graphs, _FILLED_GRAPHS):
                self._whole.add(GraphArrays.invalid(min(_FILLED_GRAPHS, self._n_graphs - start)))
        if self._whole:
            self._whole.add(graphs.whole or GraphArrays.invalid(len(graphs)))
        self._n_graphs += len(graphs)

    def add_edges(self, indices: Array) -> None:
        """Append the next piece of one graph's CSR `indices`."""
        self._append("indices", indices)

    def end_graph(self, degrees: Array, ids: Array) -> None:
        """Complete the unlabelled graph whose edges have been added. Both arrays are (n_nodes,)."""
        self.add_edges(np.empty(0, np.int32))  # The array must exist even without edges.
        self._append_totals("indptr", degrees)
        self._append_totals("offsets", np.array([len(degrees)]))
        self._append_totals("edge_offsets", degrees.sum(keepdims=True))
        self._append("valid", np.ones(1, bool))
        self._append("node_labels", no_labels(len(degrees)))
        self._append("node_ids", ids)

    def finish(self) -> None:
        """Write what is still buffered, and check that all edges have labels or none has."""
        if self._whole:
            self._whole.finish()
        sizes = {name: array.finish() for name, array in self._arrays.items()}
        n_edge_ends = sizes["indices"]
        if "edge_labels" in sizes and sizes["edge_labels"] != n_edge_ends:
            raise UserError("Some of the graphs have edge labels and some have none.")
