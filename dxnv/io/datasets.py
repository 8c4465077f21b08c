"""Opening dataset stores as lazy arrays."""

from dataclasses import dataclass
from typing import Any, Self

from dxnv.engine.arrays import from_reader
from dxnv.engine.graphs import Graphs
from dxnv.io.graph_files import stored_graphs
from dxnv.storage.graphs import KIND, GraphStore
from dxnv.storage.locations import PathLike, absolute
from dxnv.storage.readers import ArrayReader
from dxnv.storage.stores import Dataset, kind_of


def open_dataset(path: PathLike) -> tuple[Any, Any]:
    """Open a zarr dataset lazily.

    Parameters
    ----------
    path : path or URL
        A zarr group, v2 or v3, with `X` and optionally `y`; or a bare two-dimensional array.

    Returns
    -------
    X : dask array of shape (n_rows, n_columns)
        Its chunks are CSR matrices if the store is sparse.
    y : dask array, or None if the store has no `y`
        Class codes are read as their names. An unlabelled row is NaN, or None among text.
    """
    source = Source.open(path)
    if isinstance(source.X, Graphs):
        raise ValueError(f"{source.location} is a graph store. Open it with read_graphs.")
    return source.X, source.y


@dataclass(frozen=True)
class Source:
    """A dataset, or a graph store, whose `X` is then `Graphs`."""

    location: str
    dataset: Dataset | GraphStore
    X: Any
    y: Any

    @classmethod
    def open(cls, path: PathLike) -> Self:
        location = absolute(path)
        if kind_of(location) == KIND:
            graphs = GraphStore.open(location)
            y = None if graphs.y is None else from_reader(graphs.y)
            return cls(location, graphs, stored_graphs(graphs), y)
        dataset = Dataset.open(location)
        X = from_reader(dataset.X)
        return cls(location, dataset, X, None if dataset.y is None else from_reader(dataset.y, X))

    def with_labels(self) -> Self:
        if self.y is None:
            raise ValueError(f"{self.location} has no labels: it holds no array named y.")
        return self

    @property
    def n_bytes(self) -> int:
        if isinstance(self.dataset, GraphStore):
            return int(16 * (self.X.n_nodes + self.X.n_edge_ends))
        return self.dataset.X.shape[0] * self.dataset.X.row_bytes

    @property
    def valid(self) -> Any:
        """False for each row that could not be imported; None if there can be no such row."""
        graphs = self.dataset
        return from_reader(graphs.arrays.valid) if isinstance(graphs, GraphStore) else None

    def groups(self, name: str | None) -> Any:
        """The array `name`, which gives each row's group."""
        if name is None:
            return None
        if isinstance(self.dataset, GraphStore):
            reader = ArrayReader(self.dataset.store.array(name))
        else:
            reader = self.dataset.beside(name)
        if reader.shape != self.X.shape[:1]:
            raise ValueError(f"{reader.place} must give one group a row, not {reader.shape}.")
        return from_reader(reader, None if isinstance(self.X, Graphs) else self.X)
