"""Opening datasets, graph stores and cubes as lazy rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from dxnv._messages import UserError, matches, warn
from dxnv.engine.arrays import from_reader, is_sparse
from dxnv.engine.empty_rows import drop_empty_rows, has_data
from dxnv.engine.frames import Encoded
from dxnv.engine.graphs import Graphs
from dxnv.formats.columns.feature_encoding import Encoding
from dxnv.formats.cubes.cube import Cube, is_cube
from dxnv.formats.label_join import with_label_files
from dxnv.formats.read_options import ReadOptions, option
from dxnv.formats.tables.table_import import ReferenceSchema
from dxnv.io.graph_files import stored_graphs
from dxnv.numerics.matrices import Array
from dxnv.storage.graph_store import GRAPH_STORE_KIND, GraphStore
from dxnv.storage.locations import PathLike, absolute
from dxnv.storage.readers import Reader
from dxnv.storage.stores import Dataset, Store, is_group, kind_of

_GRAPH_ITEM_BYTES = 16
"""What a node or an edge end counts for, where the size of graphs is compared with that of rows."""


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
        raise UserError(f"{source.location} is a graph store. Open it with read_graphs.")
    return source.X, source.y


def cube_store_at(location: str) -> Store | None:
    """The store at `location` if it holds a cube, else None."""
    if not is_group(location):
        return None
    store = Store.open(location)
    return store if is_cube(store) else None


@dataclass(frozen=True)
class Source:
    """An opened dataset, graph store or cube: lazy rows, with their labels, ids and encoding.

    Attributes
    ----------
    name
        What messages call it. For imported files, this is their own location.
    X : dask array of shape (n_rows, n_columns), or Graphs
    labels
        The reader of `y`, with any label files joined in.
    n_bytes
        The data's size, which decides whether it needs a cluster or shared storage.
    store
        The zarr group, in which further arrays are looked up. None for a bare array or a cube.
    encoding
        How named columns became features, if that is known.
    options
        The remembered `ReadOptions`, which a model keeps for reading later files.
    valid : dask array of shape (n_rows,), or None
        False for each row that can have no prediction. None if there is no such row.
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
        """Open a store of any of the three kinds, and join the label files in `reading`.

        `classes` says whether the labels are classes. It decides how labels that fall on one grid
        cell of a cube are merged.
        """
        location = absolute(path)
        reading = reading or ReadOptions()
        if kind_of(location) == GRAPH_STORE_KIND:
            source = cls._of_graphs(location)._with_options(reading)
        elif store := cube_store_at(location):
            source = cls._of_cube(Cube.open(store, reading))
        else:
            source = cls._of_dataset(location)._with_options(reading)
        return source._with_label_files(reading, classes=classes)

    @classmethod
    def _of_dataset(cls, location: str) -> Self:
        dataset = Dataset.open(location)
        return cls(
            location=location,
            name=location,
            X=from_reader(dataset.X),
            labels=dataset.y,
            n_bytes=dataset.X.shape[0] * dataset.X.row_bytes,
            store=dataset.store,
        )

    @classmethod
    def _of_graphs(cls, location: str) -> Self:
        graph_store = GraphStore.open(location)
        graphs = stored_graphs(graph_store)
        return cls(
            location=location,
            name=location,
            X=graphs,
            labels=graph_store.y,
            n_bytes=_GRAPH_ITEM_BYTES * (graphs.n_nodes + graphs.n_edge_ends),
            store=graph_store.store,
            valid=from_reader(graph_store.arrays.valid),
        )

    @classmethod
    def _of_cube(cls, cube: Cube) -> Self:
        X = from_reader(cube.X, sizes=np.diff(cube.grid.starts).tolist())
        return cls(
            location=cube.location,
            name=cube.location,
            X=X,
            labels=cube.y,
            n_bytes=X.nbytes,
            store=None,
            encoding=Encoding.of_numbers(cube.names),
            options=cube.options,
            valid=has_data(X),
            cube=cube,
        )

    @property
    def _import_record(self) -> Mapping[str, Any]:
        """The store's attributes if dxnv wrote it. Those of other programs are not read."""
        return self.store.attributes if self.store and self.store.manifest else {}

    def _with_options(self, reading: ReadOptions) -> Self:
        """Add what an import recorded, and the arrays that the user names as target and id."""
        usable = ("target", "id", "groups", "text", "missing")
        reading.refuse_unusable(f"the store {self.location}", *usable)
        record = self._import_record
        source = replace(self, options=dict(record.get("reading", {})))
        if "encoding" in record:
            source = replace(source, encoding=Encoding.from_record(record["encoding"], self.name))
        return source._with_target(reading)._with_ids(reading)

    def _with_target(self, reading: ReadOptions) -> Self:
        """Take the labels from the array that the user names, unless that name means `y`."""
        names_of_y = [*self.options.get("target", []), "y"]
        if not reading.target or all(matches(reading.target, names_of_y)):
            return self
        required = not reading.labels and "target" not in reading.inherited
        if len(reading.target) > 1 and required:
            raise UserError(f"In the store {self.location}, several targets must be one array.")
        if labels := self._beside(reading.target[0], required=required):
            return replace(self, labels=labels, options=self.options | {"target": reading.target})
        return self

    def _with_ids(self, reading: ReadOptions) -> Self:
        """Take the ids from the array that the user names, or else from the array `id`."""
        required = "id" in reading.given()
        if reading.id and not _is_same_name(reading.id, self.options.get("id", "id")):
            ids = self._beside(reading.id, required=required)
            if ids:
                return replace(self, ids=ids, options=self.options | {"id": reading.id})
        return replace(self, ids=self._beside("id", required=required))

    def _beside(self, name: str, *, required: bool = True) -> Reader | None:
        """The array `name` beside `X`, with a value for each row. None if absent and optional."""
        if self.store is None:
            if required:
                raise UserError(
                    f"{self.name} is a bare array or a cube, with no {name!r} beside it."
                )
            return None
        return self.store.beside(name, len(self), required=required)

    def _with_label_files(self, reading: ReadOptions, *, classes: bool) -> Self:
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
        # Otherwise `__len__` would make a source without rows look like no source.
        return True

    def _lazily(self, reader: Reader) -> Any:
        """`reader` as a dask array, in blocks that suit those of `X`."""
        if self.cube:
            return from_reader(reader, sizes=self.X.chunks[0])
        return from_reader(reader, None if isinstance(self.X, Graphs) else self.X)

    @property
    def y(self) -> Any:
        """The labels as a dask array, or None."""
        return None if self.labels is None else self._lazily(self.labels)

    @property
    def rows(self) -> Any:
        """`X` as an estimator takes it: with its encoding, so that columns are matched by name."""
        return Encoded(self.X, self.encoding, self.name) if self.encoding else self.X

    @property
    def reference(self) -> ReferenceSchema:
        """How further files must be read to give the same features."""
        if isinstance(self.X, Graphs):
            return ReferenceSchema(options=self.options)
        return ReferenceSchema(self.encoding, self.options, self.X.shape[1], is_sparse(self.X))

    @property
    def decisions(self) -> dict[str, str]:
        """What an import made of each column, in words."""
        return dict(self._import_record.get("columns", []))

    def with_labels(self) -> Self:
        """This source, which is refused if it has no labels."""
        if self.labels is None:
            raise UserError(
                f"{self.name} has no labels: it has no array named y, and no target with a value. "
                f"Name their column with {option('target')}, or their file with {option('labels')}."
            )
        return self

    def without_empty_cells(self) -> tuple[Any, Any]:
        """`rows` and `y` without a cube's empty grid cells. Counting those costs one pass."""
        if not self.cube or not self.encoding:
            return self.rows, self.y
        X, y, n_lost = drop_empty_rows(self.X, self.y)
        if not X.shape[0]:
            raise UserError(f"No cell of {self.name} has any data.")
        if n_lost:
            warn(
                f"{n_lost:,} labels are on cells of {self.name} that have no data. They were "
                "left out."
            )
        return Encoded(X, self.encoding, self.name), y

    def groups(self, name: str | None) -> Any:
        """Each row's group as a dask array, from the array or the imported column `name`."""
        if name is None:
            return None
        reader = self._beside(self._array_name(name))
        assert reader is not None
        if reader.ndim != 1:
            raise UserError(f"{name} of {self.name} must give one group a row, not {reader.shape}.")
        return self._lazily(reader)

    def _array_name(self, name: str) -> str:
        """The array that holds the column `name`. An import renames those of groups and ids."""
        renamed = {self._import_record.get("groups"): "groups", self.options.get("id"): "id"}
        for column, array in renamed.items():
            if column and _is_same_name(name, column):
                return array
        return name

    def identifiers(self, rows: Array) -> dict[str, Array]:
        """The columns that identify these row numbers: a cube's coordinates, or any ids."""
        if self.cube:
            return self.cube.coordinates_at(rows)
        if self.ids is None:
            return {}
        ids = np.empty(len(rows), self.ids.dtype)
        # One read for each stored chunk that holds any of the rows.
        for _, in_chunk in pd.Series(rows).groupby(rows // self.ids.chunk_rows):
            first = int(in_chunk.min())
            stop = int(in_chunk.max()) + 1
            ids[in_chunk.index] = self.ids[first:stop][in_chunk.to_numpy() - first]
        return {"id": ids}


def _is_same_name(name: str, other: str) -> bool:
    return bool(matches([name], [other])[0])
