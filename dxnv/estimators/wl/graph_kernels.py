"""The Weisfeiler-Lehman subtree kernel, and the isomorphism test that it comes from."""

from functools import partial
from typing import Any

from dxnv.engine.graphs import as_graphs
from dxnv.engine.memory import check_here
from dxnv.estimators.parameters import RULES, one_of
from dxnv.estimators.wl.gram import GRAPH_KERNELS, Gram, counts_of, gram_in_memory, gram_in_store
from dxnv.estimators.wl.hashing import distinguishes
from dxnv.numerics.graph_arrays import GraphArrays
from dxnv.storage.locations import PathLike
from dxnv.storage.staging import Destination

_RULES = RULES | {"kernel": one_of(*GRAPH_KERNELS)}


def wl_kernel(
    graphs: Any,
    other: Any = None,
    n_iter: int = 3,
    kernel: str = "linear",
    edge_labels: bool = False,
    *,
    out: PathLike | None = None,
    overwrite: bool = False,
) -> Any:
    """The Weisfeiler-Lehman subtree kernel between each of `graphs` and each of `other`.

    Parameters
    ----------
    graphs, other : Graphs
        Without `other`, the matrix is square. Every label counts in a graph's norm, whether or not
        the other side has it.
    n_iter, edge_labels
        As for `WeisfeilerLehman`.
    kernel : {"linear", "cosine", "tanimoto", "minmax"}, default="linear"
        Of the label counts. A graph without nodes has 0 with every graph.
    out : path or URL, optional
        Compute the matrix in blocks, into the array `kernel` of a zarr group there.
    overwrite : bool, default=False
        Replace a matrix that is already at `out`.

    Returns
    -------
    ndarray of shape (len(graphs), len(other)); with `out`, a dask array

    Examples
    --------
    >>> from dxnv import Graphs, wl_kernel
    >>> pairs = Graphs([0, 1, 1, 2, 2], [1, 3], [0, 2, 4], node_labels=list("COCS"))
    >>> wl_kernel(pairs, n_iter=2).tolist()
    [[6.0, 1.0], [1.0, 6.0]]
    """
    for name, value in {"n_iter": n_iter, "kernel": kernel, "edge_labels": edge_labels}.items():
        _RULES[name].check(name, value, "wl_kernel")
    rows, columns = as_graphs(graphs), None if other is None else as_graphs(other)
    if out is not None:
        output = Destination.claim(out, "kernel", overwrite=overwrite)
        columns = rows if columns is None else columns
        return gram_in_store(rows, columns, output, kernel, n_iter, edge_labels=edge_labels)
    check_here(8 * len(rows) * len(rows if columns is None else columns), "pass out=")
    count = partial(counts_of, n_iter=n_iter, edge_labels=edge_labels)
    return gram_in_memory(Gram.of(count(rows), None if columns is None else count(columns), kernel))


def wl_distinguishes(a: Any, b: Any) -> bool:
    """The Weisfeiler-Lehman test. True means that two graphs are not isomorphic.

    False proves nothing: all regular graphs of one size and degree look alike to it. Each of `a`
    and `b` is one graph, as `Graphs` or from networkx. Edge labels count if both have them.
    """
    pair = as_graphs(a), as_graphs(b)
    if (sizes := [len(one) for one in pair]) != [1, 1]:
        raise ValueError(f"a and b must be one graph each, but hold {sizes[0]} and {sizes[1]}.")
    labelled = all(one.has_edge_labels for one in pair)
    sources = [(one._source(edge_labels=labelled), one._span.start) for one in pair]
    return distinguishes(GraphArrays.join([source.span(at, at + 1) for source, at in sources]))
