"""Opening dataset stores as lazy arrays."""

from dataclasses import dataclass
from typing import Any, Self

from dxnv.engine.arrays import from_reader
from dxnv.storage.locations import PathLike, absolute
from dxnv.storage.stores import Dataset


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
    return source.X, source.y


@dataclass(frozen=True)
class Source:
    location: str
    dataset: Dataset
    X: Any
    y: Any

    @classmethod
    def open(cls, path: PathLike) -> Self:
        location = absolute(path)
        dataset = Dataset.open(location)
        X = from_reader(dataset.X)
        return cls(location, dataset, X, None if dataset.y is None else from_reader(dataset.y, X))

    def with_labels(self) -> Self:
        if self.y is None:
            raise ValueError(f"{self.location} has no labels: it holds no array named y.")
        return self

    @property
    def n_bytes(self) -> int:
        return self.dataset.X.shape[0] * self.dataset.X.row_bytes

    def groups(self, name: str | None) -> Any:
        """The array `name`, which gives each row's group."""
        if name is None:
            return None
        reader = self.dataset.beside(name)
        if reader.ndim != 1:
            raise ValueError(f"{reader.place} must give one group a row, not {reader.shape}.")
        return from_reader(reader, self.X)
