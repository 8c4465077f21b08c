"""The Weisfeiler-Lehman subtree kernel, and the isomorphism test that it comes from."""

from typing import Any

from dxnv._messages import UserError
from dxnv.data.graphs import Graphs
from dxnv.data.opening import graphs_of
from dxnv.engine.memory import check_this_process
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
        The kernel between label counts. It is 0 if either graph has no nodes.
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
    rows = graphs_of(graphs)
    columns = rows if other is None else graphs_of(other)
    if out is not None:
        output = Destination.claim(out, "kernel", overwrite=overwrite)
        return gram_in_store(
            rows, columns, output, kernel=kernel, n_iter=n_iter, edge_labels=edge_labels
        )
    check_this_process(8 * len(rows) * len(columns), "pass out=")  # The matrix is float64.
    # The counts are not named, so that they are freed before the matrix is filled.
    gram = Gram.of(
        counts_of(rows, n_iter, edge_labels=edge_labels),
        None if other is None else counts_of(columns, n_iter, edge_labels=edge_labels),
        kernel,
    )
    return gram_in_memory(gram)


def wl_distinguishes(a: Any, b: Any) -> bool:
    """The Weisfeiler-Lehman test. True means that two graphs are not isomorphic.

    False proves nothing: all regular graphs of one size and degree look alike to it. Each of `a`
    and `b` is one graph, as `Graphs` or from networkx. Edge labels count if both have them.
    """
    first, second = graphs_of(a), graphs_of(b)
    if len(first) != 1 or len(second) != 1:
        raise UserError(f"a and b must be one graph each, but hold {len(first)} and {len(second)}.")
    edge_labels = first.has_edge_labels and second.has_edge_labels
    pair = GraphArrays.join([_arrays_of(graph, edge_labels) for graph in (first, second)])
    return distinguishes(pair)


def _arrays_of(graphs: Graphs, edge_labels: bool) -> GraphArrays:
    """These graphs alone, in memory."""
    return graphs._source(edge_labels=edge_labels).span(graphs._span.start, graphs._span.stop)
