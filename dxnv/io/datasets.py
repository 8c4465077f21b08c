"""Opening datasets, graph stores and cubes as lazy rows, with each column in its role."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa

from dxnv._messages import UserError, warn
from dxnv.engine.arrays import from_reader, is_sparse
from dxnv.engine.empty_rows import drop_empty_rows, has_data
from dxnv.engine.frames import Encoded
from dxnv.engine.graphs import Graphs
from dxnv.formats.columns.feature_encoding import NUMBER, Encoding
from dxnv.formats.columns.matrix_features import MatrixFeatures
from dxnv.formats.columns.missing import Marks, kept_words
from dxnv.formats.columns.roles import Roles
from dxnv.formats.cubes.cube import Cube, is_cube
from dxnv.formats.description import ReferenceSchema
from dxnv.formats.read_options import ReadOptions, option
from dxnv.formats.zarr_datasets import ZarrDataset
from dxnv.numerics.matrices import Array, Matrix, as_dense
from dxnv.storage.locations import PathLike, absolute
from dxnv.storage.readers import MappedReader, Reader, is_zarr_array
from dxnv.storage.stores import Store, open_node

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
        Its chunks are CSR matrices if the store is sparse. Estimators match its columns by
        name, if the store has names.
    y : dask array, or None if the store has no `y`
        Class codes are read as their names. An unlabelled row is NaN, or None among text.
    """
    source = Source.open(path)
    if isinstance(source.X, Graphs):
        raise UserError(f"{source.name} is a graph store. Open it with read_graphs.")
    return source.rows.as_array() if source.encoding else source.X, source.y


def cube_store_at(location: str) -> Store | None:
    """The store at `location` if it holds a cube, else None."""
    store = None if is_zarr_array(open_node(location)) else Store.open(location)
    return store if store and is_cube(store) else None


@dataclass(frozen=True)
class Source:
    """An opened dataset, graph store or cube: lazy rows, with their labels, ids and encoding.

    Attributes
    ----------
    name
        What messages call it. For imported files, this is their own location.
    stored
        What its reader says about it.
    X : dask array of shape (n_rows, n_columns), or Graphs
    labels, ids, groups
        Readers of an entry for each row.
    kept
        Likewise by name, the columns to carry to the predictions.
    encoding
        How named columns became features, if that is known.
    options
        The remembered `ReadOptions`, which a model keeps for reading later files.
    """

    name: str
    stored: ZarrDataset | Cube
    X: Any
    labels: Reader | None
    ids: Reader | None
    groups: Reader | None
    kept: dict[str, Reader]
    encoding: Encoding | None
    options: dict[str, Any]

    @classmethod
    def open(
        cls,
        path: PathLike,
        reading: ReadOptions | None = None,
        reference: ReferenceSchema | None = None,
    ) -> Self:
        """Open a store of any kind. Label files are not joined yet."""
        location = absolute(path)
        reading = reading or ReadOptions()
        store = cube_store_at(location)
        if not store:
            return cls._of(ZarrDataset(location, reading), location, reading, reference)
        # A cube's coordinates are read at once, and must be of the version that its readers watch.
        with store.unchanged():
            return cls._of(Cube(store, reading), location, reading, reference)

    @classmethod
    def _of(
        cls,
        stored: ZarrDataset | Cube,
        location: str,
        reading: ReadOptions,
        reference: ReferenceSchema | None,
    ) -> Self:
        roles = Roles.of(stored, reading.for_own_columns(), reference)
        # The marks that an import applied are not applied again, to what it made of the values.
        marks_of = partial(Marks.of, reading, applied=stored.remembered.get("missing", ()))
        declared = stored.X.missing if stored.X else ()
        features = MatrixFeatures(stored, roles, reading, marks_of(declared))
        targets = [stored.reader(name) for name in roles.target_names]
        marks = [marks_of(target.missing) for target in targets]
        as_labels = partial(_as_labels, marks, is_text=roles.has_text_target)
        ids = {role: stored.reader(roles.names[at]) for role, at in roles.ids.items()}
        carried = {roles.names[at]: _column_reader(stored, roles, at) for at in roles.kept}
        for role, reader in *ids.items(), *(("keep", one) for one in carried.values()):
            if reader.ndim != 1:
                raise UserError(f"{option(role)} needs one value for each row, not {reader.shape}.")
        resolved = roles.resolved(reading)
        if resolved.target == ["y"] and "target" in stored.declared:
            resolved = replace(resolved, target=[])  # An import knows the column's own name.
        kept = kept_words(targets[0].classes if targets else None)
        return cls(
            name=location,
            stored=stored,
            X=_lazy_rows(stored, features),
            labels=MappedReader(as_labels, *targets) if targets else None,
            ids=ids.get("id"),
            groups=ids.get("groups"),
            kept=carried,
            encoding=features.encoding,
            options=resolved.inheriting(stored.remembered).inheriting(kept).remembered(),
        )

    def __len__(self) -> int:
        return int(self.X.shape[0])

    def __bool__(self) -> bool:
        # Otherwise `__len__` would make a source without rows look like no source.
        return True

    @property
    def cube(self) -> Cube | None:
        return self.stored if isinstance(self.stored, Cube) else None

    @property
    def n_bytes(self) -> int:
        """The data's size, which decides whether it needs a cluster or shared storage."""
        if self.stored.X is None:
            return int(_GRAPH_ITEM_BYTES * (self.X.n_nodes + self.X.n_edge_ends))
        return len(self) * self.stored.X.row_bytes

    @property
    def valid(self) -> Any:
        """A dask array that is False for each row that can have no prediction, or None."""
        if isinstance(self.stored, Cube):
            return has_data(self.X)
        return from_reader(self.stored.graphs.arrays.valid) if self.stored.graphs else None

    def lazily(self, reader: Reader | None) -> Any:
        """`reader` as a dask array, in blocks that suit those of `X`."""
        if reader is None:
            return None
        if self.cube:
            return from_reader(reader, sizes=self.X.chunks[0])
        return from_reader(reader, None if isinstance(self.X, Graphs) else self.X)

    @property
    def y(self) -> Any:
        """The labels as a dask array, or None."""
        return self.lazily(self.labels)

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
        return dict(self.stored.record.get("columns", []))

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
            warn(f"Labels on cells of {self.name} that have no data were left out: {n_lost:,}.")
        return Encoded(X, self.encoding, self.name), y

    def identifiers(self, rows: Array) -> dict[str, Array]:
        """The columns that identify these row numbers: a cube's coordinates, or any ids."""
        if self.cube:
            return self.cube.coordinates_at(rows)
        return {"id": self.ids.take(rows)} if self.ids else {}


def _lazy_rows(stored: ZarrDataset | Cube, features: MatrixFeatures) -> Any:
    if isinstance(stored, ZarrDataset) and stored.graphs:
        return Graphs._of(stored.graphs.arrays, stored.graphs.y, stored.graphs.node_ids)
    assert stored.X is not None
    X = stored.X if features.changes_nothing else MappedReader(features, stored.X)
    sizes = np.diff(stored.grid.starts).tolist() if isinstance(stored, Cube) else None
    return from_reader(X, sizes=sizes)


def _column_reader(stored: ZarrDataset | Cube, roles: Roles, at: int) -> Reader:
    """A reader of one of a store's columns: one beside the features, or a feature of numbers."""
    name = roles.names[at]
    if at >= len(stored.names):
        return stored.reader(name)
    assert stored.X is not None
    column, span = list((stored.encoding or Encoding.of_numbers(list(stored.names))).spans())[at]
    if column.kind != NUMBER:
        raise UserError(
            f"{stored.location} has {name!r} only as encoded features. To carry it, name it with "
            "`dxnv import --keep`."
        )
    return MappedReader(partial(_column_of, span), stored.X)


def _column_of(span: slice, X: Matrix) -> Array:
    return as_dense(X[:, span])[:, 0].copy()


def _as_labels(marks: list[Marks], *columns: Array, is_text: bool) -> Array:
    """The targets' columns as one `y`, without their marks. With `is_text`, numbers are classes."""
    parts = [one.applied_to(column) for one, column in zip(marks, columns, strict=True)]
    y = parts[0] if len(parts) == 1 else np.column_stack(parts)
    if is_text and y.ndim == 1 and y.dtype.kind in "iuf":
        return np.asarray(pa.array(y, from_pandas=True).cast(pa.string()), object)
    return y
