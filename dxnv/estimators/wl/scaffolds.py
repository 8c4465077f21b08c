"""Bemis-Murcko scaffolds of molecules, found from their graphs (J. Med. Chem. 39, 1996)."""

from dataclasses import replace

import numpy as np

from dxnv.data.dataset import Dataset
from dxnv.data.graphs import Graphs
from dxnv.estimators.wl.hashing import labels_by_round
from dxnv.formats.read_options import SCAFFOLD
from dxnv.numerics.graph_arrays import GraphArrays, hashed, prefix_sums
from dxnv.numerics.matrices import Array
from dxnv.storage.readers import Reader

_ROUNDS = 8
"""Rounds of relabelling in a scaffold's hash. Scaffolds that still collide only share a fold."""
_DOUBLE_BOND = hashed([2])[0]


def scaffold_hashes(graphs: GraphArrays) -> Array:
    """An int64 hash of each graph's scaffold. It is 0 for a graph without a ring.

    A scaffold is the rings and the chains between them, with any atoms on a double bond to those.
    """
    n_nodes = len(graphs.node_labels)
    owners = np.repeat(np.arange(len(graphs)), np.diff(graphs.offsets))
    sources = np.repeat(np.arange(n_nodes), np.diff(graphs.indptr))
    targets = graphs.indices + graphs.offsets[owners[sources]]

    # Remove side chains, one end atom at a time, which leaves the graph's 2-core.
    edges = np.arange(len(sources))
    while True:
        is_kept = np.bincount(sources[edges], minlength=n_nodes) > 1
        remaining = edges[is_kept[sources[edges]] & is_kept[targets[edges]]]
        if len(remaining) == len(edges):
            break
        edges = remaining
    if graphs.edge_labels is not None:
        is_kept[targets[is_kept[sources] & (graphs.edge_labels == _DOUBLE_BOND)]] = True

    # The other atoms stay as lone nodes, whose labels are left out of the sums.
    scaffolds = graphs.with_edges(is_kept[sources] & is_kept[targets])
    labels = np.where(is_kept, labels_by_round(scaffolds, _ROUNDS)[-1], np.uint64(0))
    return np.diff(prefix_sums(labels.view(np.int64))[graphs.offsets])


class ScaffoldReader(Reader):
    """A `Reader` of the `scaffold_hashes` of stored graphs."""

    dtype = np.dtype(np.int64)

    def __init__(self, graphs: Graphs) -> None:
        self._graphs = graphs._arrays
        self.shape = (len(graphs),)

    def _rows(self, start: int, stop: int) -> Array:
        if start == stop:
            return np.empty(0, self.dtype)
        return scaffold_hashes(self._graphs.span(start, stop))


def with_scaffolds(data: Dataset) -> Dataset:
    """Both sets of graphs with their scaffolds as groups, if the option `groups` asks for those."""
    is_wanted = data.options.get("groups") == SCAFFOLD and data.groups is None
    if not (is_wanted and isinstance(data.X, Graphs)):
        return data
    other = data.unlabelled and replace(data.unlabelled, groups=ScaffoldReader(data.unlabelled.X))
    return replace(data, groups=ScaffoldReader(data.X), unlabelled=other)
