"""Opening datasets, graph stores and cubes as lazy rows."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from dxnv._messages import matches, warn
from dxnv.engine.arrays import from_reader, is_sparse
from dxnv.engine.empty_rows import has_data, without_gaps
from dxnv.engine.frames import Encoded
from dxnv.engine.graphs import Graphs
from dxnv.formats.columns.feature_encoding import Encoding
from dxnv.formats.cubes.cube import Cube, is_cube
from dxnv.formats.label_join import with_label_files
from dxnv.formats.read_options import ReadOptions, option
from dxnv.formats.tables.table_import import ReferenceSchema
from dxnv.io.graph_files import stored_graphs
from dxnv.numerics.matrices import Array
from dxnv.storage.graph_store import KIND, GraphStore
from dxnv.storage.locations import PathLike, absolute
from dxnv.storage.readers import Reader
from dxnv.storage.stores import Dataset, Store, is_group, kind_of


def open_dataset(path: PathLike) -> tuple[Any, Any]:
    """Open a zarr dataset lazily.

    Parameters
    ----------
    path : path or URL
        A zarr group, v2 or v3, with `X` and optionally `y`; or a bare two-dimensional array; or a
        cube, whose cells are then the rows.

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
    """Rows, or `Graphs`, with all that runs beside them. `name` is how messages call it.

    `valid` is False for each row that can have no prediction, or None if there is no such row.
    """

    location: str
    name: str
    X: Any
    labels: Reader | None
    n_bytes: int
    store: Store | None
    encoding: Encoding | None = None
    options: dict[str, Any] = field(default_factory=dict)
    ids: Reader | None = None
    valid: Any = None
    cube: Cube | None = None

    @classmethod
    def open(
        cls, path: PathLike, reading: ReadOptions | None = None, *, classes: bool = False
    ) -> Self:
        """`classes` says how to merge labels that fall on one cell of a cube."""
        location, reading = absolute(path), reading or ReadOptions()
        if kind_of(location) == KIND:
            graphs = GraphStore.open(location)
            X, valid = stored_graphs(graphs), from_reader(graphs.arrays.valid)
            n_bytes = 16 * (X.n_nodes + X.n_edge_ends)
            source = cls(location, location, X, graphs.y, n_bytes, graphs.store, valid=valid)
        elif is_group(location) and is_cube(store := Store.open(location)):
            return cls._of_cube(Cube.open(store, reading))._joined(reading, classes=classes)
        else:
            dataset = Dataset.open(location)
            n_bytes = dataset.X.shape[0] * dataset.X.row_bytes
            source = cls(
                location, location, from_reader(dataset.X), dataset.y, n_bytes, dataset.store
            )
        return source._described(reading)._joined(reading, classes=classes)

    @classmethod
    def _of_cube(cls, cube: Cube) -> Self:
        X = from_reader(cube.X, sizes=np.diff(cube.grid.starts).tolist())
        encoding = Encoding.of_numbers(cube.names)
        return cls(
            cube.location,
            cube.location,
            X,
            cube.y,
            X.nbytes,
            None,
            encoding,
            cube.options,
            valid=has_data(X),
            cube=cube,
        )

    def _described(self, reading: ReadOptions) -> Self:
        """With what an import recorded, and the arrays that the user has named."""
        reading.refuse_others(
            f"the store {self.location}", "target", "id", "groups", "text", "missing"
        )
        attributes = self.store.attributes if self.store and self.store.manifest else {}
        options, source = dict(attributes.get("reading", {})), self
        if "encoding" in attributes:
            encoding = Encoding.from_record(attributes["encoding"], self.name)
            source = replace(source, encoding=encoding)
        if reading.target and not all(matches(reading.target, [*options.get("target", []), "y"])):
            required = not reading.labels and "target" not in reading.inherited
            if len(reading.target) > 1 and required:
                raise ValueError(
                    f"In the store {self.location}, several targets must be one array."
                )
            if labels := self._beside(reading.target[0], required=required):
                source, options["target"] = replace(source, labels=labels), reading.target
        is_other = reading.id and not matches([reading.id], [options.get("id", "id")])[0]
        required = "id" in reading.given()
        if ids := self._beside(reading.id, required=required) if reading.id and is_other else None:
            options["id"] = reading.id
        ids = ids or self._beside("id", required=required)
        return replace(source, options=options, ids=ids)

    def _beside(self, name: str, *, required: bool = True) -> Reader | None:
        if self.store is None:
            if required:
                raise ValueError(
                    f"{self.name} is a bare array or a cube, with no {name!r} beside it."
                )
            return None
        return self.store.beside(name, len(self), required=required)

    def _joined(self, reading: ReadOptions, *, classes: bool) -> Self:
        if not reading.labels:
            return self
        reading = reading.inheriting(self.options)
        y, names = with_label_files(
            self.labels, reading, len(self), ids=self.ids, cube=self.cube, classes=classes
        )
        return replace(self, labels=y, options=self.options | {"target": names})

    def __len__(self) -> int:
        return int(self.X.shape[0])

    def __bool__(self) -> bool:
        return True

    def _lazily(self, reader: Reader) -> Any:
        if self.cube:
            return from_reader(reader, sizes=self.X.chunks[0])
        return from_reader(reader, None if isinstance(self.X, Graphs) else self.X)

    @property
    def y(self) -> Any:
        return None if self.labels is None else self._lazily(self.labels)

    @property
    def rows(self) -> Any:
        """`X` for an estimator, which keeps or matches the columns' names."""
        return Encoded(self.X, self.encoding, self.name) if self.encoding else self.X

    @property
    def reference(self) -> ReferenceSchema:
        if isinstance(self.X, Graphs):
            return ReferenceSchema(options=self.options)
        return ReferenceSchema(self.encoding, self.options, self.X.shape[1], is_sparse(self.X))

    @property
    def decisions(self) -> dict[str, str]:
        """What an import made of each column."""
        return (
            dict(self.store.attributes.get("columns", []))
            if self.store and self.store.manifest
            else {}
        )

    def with_labels(self) -> Self:
        if self.labels is None:
            raise ValueError(
                f"{self.name} has no labels: it has no array named y, and no target with a value. "
                f"Name their column with {option('target')}, or their file with {option('labels')}."
            )
        return self

    def compacted(self) -> tuple[Any, Any]:
        """`rows` and `y` without a cube's empty cells, which costs one pass to count those."""
        if not self.cube or not self.encoding:
            return self.rows, self.y
        X, y, n_lost = without_gaps(self.X, self.y)
        if not X.shape[0]:
            raise ValueError(f"No cell of {self.name} has any data.")
        if n_lost:
            warn(
                f"{n_lost:,} labels are on cells of {self.name} that have no data. They were "
                "left out."
            )
        return Encoded(X, self.encoding, self.name), y

    def groups(self, name: str | None) -> Any:
        """The array or imported column `name`, which gives each row's group."""
        if name is None:
            return None
        imported = (
            self.store.attributes.get("groups") if self.store and self.store.manifest else None
        )
        known = {imported: "groups", self.options.get("id"): "id"}
        found = [
            array for column, array in known.items() if column and matches([name], [column])[0]
        ]
        reader = self._beside(found[0] if found else name)
        assert reader is not None
        if reader.ndim != 1:
            raise ValueError(
                f"{name} of {self.name} must give one group a row, not {reader.shape}."
            )
        return self._lazily(reader)

    def keys(self, rows: Array) -> dict[str, Array]:
        """What tells these rows apart in a table: their ids, or their cells' coordinates."""
        if self.cube:
            return self.cube.coordinates_at(rows)
        if self.ids is None:
            return {}
        pieces = pd.Series(rows).groupby(rows // self.ids.chunk_rows)
        found = np.empty(len(rows), self.ids.dtype)
        for _, some in pieces:
            first = int(some.min())
            found[some.index] = self.ids[first : int(some.max()) + 1][some.to_numpy() - first]
        return {"id": found}
