"""Random labelled graphs, and stores of them."""

import networkx as nx
import numpy as np

from dxnv import Graphs, read_graphs
from dxnv.storage.graph_store import GraphWriter
from dxnv.storage.staging import Destination
from dxnv.storage.writers import writing


def random_graphs(count, seed=0, most_nodes=9):
    """Some have no nodes, and some have isolated nodes or loops."""
    rng, graphs = np.random.default_rng(seed), []
    for size in rng.integers(0, most_nodes + 1, count):
        graph = nx.Graph()
        graph.add_nodes_from(
            (node, {"label": str(rng.choice(list("CCO")))}) for node in range(size)
        )
        for first, second in rng.integers(0, max(size, 1), (size, 2)).tolist():
            graph.add_edge(first, second, bond=int(rng.integers(2)))
        graphs.append(graph)
    return graphs


def labelled(graphs, target=None):
    return Graphs.from_networkx(graphs, edge_label="bond", target=target)


def stored(graphs, path):
    with writing(Destination.claim(path, "graphs", overwrite=False)) as store:
        writer = GraphWriter(store)
        writer.add(graphs._arrays)
        writer.finish()
        if graphs.target is not None:
            store.put("y", graphs.target)
    return read_graphs(path)
