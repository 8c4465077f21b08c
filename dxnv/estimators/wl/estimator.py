"""Weisfeiler-Lehman subtree features, as a transformer."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from dxnv._messages import UserError, unknown, warn
from dxnv.data.dataset import Dataset
from dxnv.data.graphs import Graphs, as_graphs
from dxnv.data.opening import as_dataset, graphs_of
from dxnv.engine.arrays import from_reader, from_sparse_blocks
from dxnv.engine.memory import check_this_process
from dxnv.engine.streaming import stream
from dxnv.estimators.base import Estimator
from dxnv.estimators.parameters import RULES, one_of
from dxnv.estimators.wl.hashing import Vectoriser, merge_vocabularies, vocabulary_of
from dxnv.estimators.wl.relabelling import LEGACY, PARENT, WHOLE, Relabelling
from dxnv.estimators.wl.scaffolds import with_scaffolds
from dxnv.numerics.matrices import Array, stack, summed
from dxnv.storage.locations import PathLike, absolute
from dxnv.storage.staging import Destination
from dxnv.storage.stores import Store
from dxnv.storage.writers import Appender, CsrAppender, writing

_WIDE_HASH_FEATURES = 2**24
"""An `n_features` so large that two molecules almost never share a hashed column by chance."""


@dataclass(eq=False, repr=False)
class WeisfeilerLehman(TransformerMixin, Estimator):
    """Weisfeiler-Lehman subtree features: each graph's counts of node labels, over all rounds.

    Each round replaces a node's label by a hash of that label and of its neighbours' labels.
    Dot products of the features are the subtree kernel. `fit` reads the graphs once for the exact
    vocabulary, and not at all for hashed features.

    Parameters
    ----------
    n_iter : int, default=3
        Rounds of relabelling. The original labels count too.
    n_features : int or None, default=None
        Hash the labels into this many columns. None gives a column to each label seen in `fit`,
        and drops all others. For a learner, use a wide hash such as `2**24`: unseen labels then
        still count in a graph's norm.
    edge_labels : bool, default=False
        Pair each neighbour's label with that of the edge to it.
    molecules : {"parent", "whole", "legacy"}, default="parent"
        What a SMILES stands for. "whole" keeps its counter-ions, solvents and charges, for a
        property that depends on them. A model from dxnv 0.2.0 or earlier has "legacy", which is
        "whole" without the bonds that have no order.
    partition_size : int or "auto", default="auto"
        A graph with more nodes and edge ends than this is cut into partitions, which exchange
        labels in each round. "auto" is what a task can relabel in 150 MB, which is a few
        million. The results do not depend on it.
    store : path or URL, optional
        A folder that all workers share, for that exchange. By default, the temporary folder.

    Attributes
    ----------
    vocabulary_ : ndarray of uint64, or None if hashed
        The label of each column, in rising order.
    n_features_out_ : int
        The number of columns.

    References
    ----------
    Shervashidze and Borgwardt, "Fast subtree kernels on graphs", NeurIPS 2009.

    Examples
    --------
    >>> from dxnv import Graphs, WeisfeilerLehman
    >>> path = Graphs([0, 1, 2, 2], [1, 2], node_labels=["C", "O", "C"])
    >>> sorted(WeisfeilerLehman(1).fit_transform(path).data.tolist())
    [1.0, 1.0, 2.0, 2.0]
    """

    _takes_graphs = True
    _rules = RULES | {"molecules": one_of(PARENT, WHOLE, LEGACY)}
    _stored_keys = ("n_features_out_", "vocabulary_")

    n_iter: int = 3
    n_features: int | None = None
    edge_labels: bool = False
    _: KW_ONLY
    molecules: str = PARENT
    partition_size: int | str = "auto"
    store: PathLike | None = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = tags.input_tags.sparse = tags.input_tags.allow_nan = False
        return tags

    def set_output(self, *, transform: str | None = None) -> Self:
        """Accept a `Pipeline`'s output setting. These features always stay a sparse matrix."""
        containers = ("default", "pandas", "polars")
        if transform not in (None, *containers):
            raise UserError(unknown("output", str(transform), containers))
        if transform not in (None, "default"):
            warn(f"WeisfeilerLehman's features stay a sparse matrix, not a {transform} frame.")
        return self

    def fit(self, X: Any, y: Any = None) -> Self:
        """Choose the features' columns. `X` is `Graphs`, and `y` is ignored."""
        relabelling = relabelling_of(self, graphs_of(X))
        if self.n_features is not None:
            # A hash gives each label its column, so there is nothing to learn, and no pass.
            self.vocabulary_ = None
            self.n_features_out_ = int(self.n_features)
            return self

        # Relabel the nodes `n_iter` times, and give a column to each label that any round had.
        vocabulary = relabelling.reduce(  # pass 1
            vocabulary_of,
            merge_partitions=merge_vocabularies,
            merge_blocks=merge_vocabularies,
            title="Collecting labels",
        )
        if not vocabulary.size:
            raise UserError("The graphs have no nodes, and so no labels to make columns of.")
        self.vocabulary_ = vocabulary
        self.n_features_out_ = len(vocabulary)
        return self

    def _vectoriser(self) -> Vectoriser:
        check_is_fitted(self)
        return Vectoriser(self.n_features_out_, self.vocabulary_)

    def transform(self, X: Any) -> Any:
        """Label counts as CSR, (n_graphs, n_features_out_); a dask array for stored graphs."""
        check_is_fitted(self)
        return with_scaffolds(as_dataset(X)).transformed(self._counts).as_array()

    def _counts(self, data: Dataset) -> Any:
        vectoriser = self._vectoriser()
        relabelling = relabelling_of(self, as_graphs(data.X), data.store)
        if relabelling.in_process:
            return relabelling.reduce(
                vectoriser, merge_partitions=summed, merge_blocks=stack, title="Counting labels"
            )
        tasks = relabelling.tasks(vectoriser, merge_partitions=summed)
        block_rows = [len(span) for span in relabelling.spans]
        return from_sparse_blocks(tasks, block_rows, vectoriser.n_features)

    def write_features(self, X: Any, out: PathLike, *, overwrite: bool = False) -> None:
        """Store the features, and any targets, as a dataset that `open_dataset` reads."""
        vectoriser = self._vectoriser()
        graphs = graphs_of(X)
        relabelling = relabelling_of(self, graphs)
        with writing(Destination.claim(out, "dataset", overwrite=overwrite)) as store:
            matrix = CsrAppender(store, "X", vectoriser.n_features)
            tasks = relabelling.tasks(vectoriser, merge_partitions=summed)
            for rows in stream(tasks, "Counting labels", in_process=relabelling.in_process):
                matrix.append(rows)
            matrix.finish()
            if graphs.target is not None:
                values, classes = _storable_target(graphs.target)
                store.put_labels(values, classes)

    def node_labels(self, X: Any, out: PathLike | None = None, *, overwrite: bool = False) -> Any:
        """Every node's label in every round, as uint64 of shape (n_nodes, n_iter + 1).

        With `out`, they are written there as the array `labels` of a zarr group, and returned as a
        dask array. This needs no `fit`.
        """
        graphs = graphs_of(X)
        parts = (part.T for part in relabelling_of(self, graphs).labels_by_round())
        if out is None:
            # A label takes 8 bytes in its part, and 8 more once the parts are joined.
            check_this_process(16 * graphs.n_nodes * (self.n_iter + 1), "pass out=")
            return np.concatenate(list(parts))
        output = Destination.claim(out, "node labels", overwrite=overwrite)
        with writing(output) as store:
            labels = Appender(store, "labels")
            for part in parts:
                labels.append(part)
            labels.finish()
        return from_reader(Store.open(output.location).reader("labels"))


def default_graph_features(graphs: Graphs) -> dict[str, Any]:
    """The parameters of the `WeisfeilerLehman` features that a learner takes by default."""
    return {"n_features": _WIDE_HASH_FEATURES, "edge_labels": graphs.has_edge_labels}


def with_graph_features(estimator: Estimator, data: Dataset, *, reset: bool) -> Dataset:
    """`data`, with any graphs made rows. With `reset`, the `estimator` records how."""
    has_graphs = isinstance(data.X, Graphs)
    if reset:
        estimator.__dict__.pop("graph_features_", None)
        if has_graphs:
            estimator.graph_features_ = default_graph_features(data.X)
    if not (has_graphs and hasattr(estimator, "graph_features_")):
        return data
    step = WeisfeilerLehman(store=getattr(estimator, "store", None), **estimator.graph_features_)
    return with_scaffolds(data).transformed(step.fit(data.X)._counts)


def relabelling_of(step: WeisfeilerLehman, graphs: Graphs, store: str | None = None) -> Relabelling:
    """Check the step's parameters, and plan its relabelling of `graphs` without running it.

    `store` serves if the step has none of its own.
    """
    step._check_parameters()
    return Relabelling(
        graphs,
        int(step.n_iter),
        edge_labels=step.edge_labels,
        molecules=step.molecules,
        partition_size=None if step.partition_size == "auto" else int(step.partition_size),
        store=absolute(step.store) if step.store else store,
    )


def _storable_target(target: Array) -> tuple[Array, list[Any] | None]:
    """The target's values and classes for a store: numbers and None, or codes and their names."""
    if target.dtype.kind in "biuf":
        return target, None
    codes, classes = pd.factorize(target, sort=True)
    return codes, classes.tolist()
