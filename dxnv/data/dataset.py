"""Opening datasets, graph stores, cubes and rasters as lazy rows, with each column in its role."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from dxnv._messages import UserError, warn
from dxnv.data.graphs import Graphs
from dxnv.engine.arrays import from_reader, is_sparse
from dxnv.engine.empty_rows import drop_empty_rows, has_data
from dxnv.engine.frames import Encoded, realigned
from dxnv.formats.columns.feature_encoding import NUMBER, Encoding
from dxnv.formats.columns.label_marks import LabelMarks
from dxnv.formats.columns.matrix_features import MatrixFeatures
from dxnv.formats.columns.missing import Marks, as_labels, kept_words
from dxnv.formats.columns.roles import Roles
from dxnv.formats.cubes.cube import Cube, is_cube
from dxnv.formats.description import ReferenceSchema
from dxnv.formats.discovery import File, files_of
from dxnv.formats.geo_files import rasters_among, require_geo, stack_of
from dxnv.formats.grids.gridded import GriddedSource
from dxnv.formats.read_options import ReadOptions, option
from dxnv.formats.zarr_datasets import ZarrDataset
from dxnv.numerics.matrices import Array, Matrix, as_dense
from dxnv.storage.locations import PathLike, absolute
from dxnv.storage.readers import MappedReader, Reader, is_zarr_array
from dxnv.storage.stores import Store, is_store, open_node

_GRAPH_ITEM_BYTES = 16
"""The bytes counted for each node or edge end, to compare a graph store's size with rows'."""


def open_dataset(path: PathLike) -> tuple[Any, Any]:
    """Open a zarr dataset, a cube or rasters lazily.

    Parameters
    ----------
    path : path or URL
        A zarr group, v2 or v3, with `X` and optionally `y`; or a bare two-dimensional array; or a
        cube, whose cells are then the rows. Or rasters, as a GeoTIFF, a VRT, or a folder or
        pattern of them on one grid, whose pixels are the rows and whose bands the columns.

    Returns
    -------
    X : dask array of shape (n_rows, n_columns)
        Its chunks are CSR matrices if the store is sparse. Estimators match its columns by
        name, if the store has names.
    y : dask array, or None if the store has no `y`
        Class codes are read as their names. An unlabelled row is NaN, or None among text.
    """
    source = Dataset.open(path)
    if isinstance(source.X, Graphs):
        raise UserError(f"{source.name} is a graph store. Open it with read_graphs.")
    return source.rows.as_array() if source.encoding else source.X, source.y


def cube_store_at(location: str) -> Store | None:
    """The store at `location` if it holds a cube, else None."""
    store = None if is_zarr_array(open_node(location)) else Store.open(location)
    return store if store and is_cube(store) else None


def files_at(location: str, reading: ReadOptions) -> list[File]:
    """The files that `location` names. A store has none."""
    return [] if is_store(location) or location.endswith(".zarr") else files_of(location, reading)


def raster_at(
    location: str, reading: ReadOptions, reference: ReferenceSchema | None = None
) -> GriddedSource | None:
    """The stack of the rasters that `location` names, if it names any."""
    try:
        files = files_at(location, reading)
    except FileNotFoundError:
        return None
    if not rasters_among(files):
        return None
    require_geo(f"Reading the raster {location}")
    from dxnv.formats.geo.rasters import Raster

    return Raster(location, stack_of(files, reading.labels), reading, reference)


@dataclass(frozen=True)
class Dataset:
    """An opened dataset, graph store, cube or raster: lazy rows, with their labels and ids.

    Attributes
    ----------
    name
        What messages call it. For imported files, this is their own location.
    stored
        The description of the store or the rasters, which gives the readers.
    X : dask array of shape (n_rows, n_columns), or Graphs
    labels, ids, groups
        Readers of an entry for each row.
    kept
        By name, readers of the `--keep` columns, which are copied to the predictions.
    encoding
        How named columns became features, if that is known.
    options
        The remembered `ReadOptions`, which a model keeps for reading later files.
    """

    name: str
    stored: ZarrDataset | GriddedSource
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
        """Open a store of any kind, or rasters. Label files are not joined yet."""
        location = absolute(path)
        reading = reading or ReadOptions()
        if raster := raster_at(location, reading, reference):
            return cls._of(raster, location, reading, reference)
        store = cube_store_at(location)
        if not store:
            return cls._of(ZarrDataset(location, reading), location, reading, reference)
        # A cube's coordinates are read now and its cells later, both from the same version.
        with store.unchanged():
            return cls._of(Cube(store, reading), location, reading, reference)

    @classmethod
    def _of(
        cls,
        stored: ZarrDataset | GriddedSource,
        location: str,
        reading: ReadOptions,
        reference: ReferenceSchema | None,
    ) -> Self:
        own = reading.for_own_columns()
        if isinstance(stored, GriddedSource) and reading.labels:
            own = own.allowing_absent("groups")  # The label files may have them.
        roles = Roles.of(stored, own, reference)
        # An import has already applied its missing marks, which might match encoded values.
        applied = stored.remembered.get("missing", ())
        declared = stored.X.missing if stored.X else ()
        features = MatrixFeatures(stored, roles, reading, Marks.of(reading, declared, applied))
        targets = [stored.reader(name) for name in roles.target_names]
        X, encoding = _lazy_rows(stored, features), features.encoding
        dense, sizes = (stored.X, X.chunks[0]) if _is_dense(X) else (None, ())
        marks = [
            LabelMarks.of(name, reading, applied).of_array(
                target, dense, sizes, has_own_mark=bool(target.missing)
            )
            for name, target in zip(roles.target_names, targets, strict=True)
        ]
        to_labels = partial(as_labels, marks, is_text=roles.has_text_target)
        ids = {role: stored.reader(roles.names[at]) for role, at in roles.ids.items()}
        carried = {roles.names[at]: _column_reader(stored, roles, at) for at in roles.kept}
        for role, reader in *ids.items(), *(("keep", one) for one in carried.values()):
            if reader.ndim != 1:
                raise UserError(f"{option(role)} needs one value for each row, not {reader.shape}.")
        resolved = roles.resolved(reading)
        if resolved.target == ["y"] and "target" in stored.declared:
            resolved = replace(resolved, target=[])  # An import knows the column's own name.
        kept = kept_words(targets[0].classes if targets else None)
        if isinstance(stored, GriddedSource) and reference:
            X, encoding = _with_bands_of(reference, X, encoding, location, reading)
        return cls(
            name=location,
            stored=stored,
            X=X,
            labels=MappedReader(to_labels, *targets) if targets else None,
            ids=ids.get("id"),
            groups=ids.get("groups"),
            kept=carried,
            encoding=encoding,
            options=resolved.inheriting(stored.remembered).inheriting(kept).remembered(),
        )

    def __len__(self) -> int:
        return int(self.X.shape[0])

    def __bool__(self) -> bool:
        # Otherwise `__len__` would make a source without rows look like no source.
        return True

    @property
    def gridded(self) -> GriddedSource | None:
        """`stored` if that is a cube or a raster, else None."""
        return self.stored if isinstance(self.stored, GriddedSource) else None

    @property
    def is_dense(self) -> bool:
        """Whether the rows store their zeros, which a missing mark may then apply to."""
        return _is_dense(self.X)

    @property
    def has_text_labels(self) -> bool:
        return bool(self.labels and self.labels.dtype.kind == "O")

    @property
    def n_bytes(self) -> int:
        """The data's size, which decides whether it needs a cluster or shared storage."""
        if self.stored.X is None:
            return int(_GRAPH_ITEM_BYTES * (self.X.n_nodes + self.X.n_edge_ends))
        return len(self) * self.stored.X.row_bytes

    @property
    def valid(self) -> Any:
        """A dask array that is False for each row that can have no prediction, or None."""
        if isinstance(self.stored, GriddedSource):
            return has_data(self.X)
        return from_reader(self.stored.graphs.arrays.valid) if self.stored.graphs else None

    def lazily(self, reader: Reader | None) -> Any:
        """`reader` as a dask array, in blocks that suit those of `X`."""
        if reader is None:
            return None
        if self.gridded:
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
        """The schema that further data must match to give the same features."""
        if isinstance(self.X, Graphs):
            return ReferenceSchema(options=self.options)
        return ReferenceSchema(self.encoding, self.options, self.X.shape[1], is_sparse(self.X))

    @property
    def decisions(self) -> dict[str, str]:
        """How the import treated each column, in words."""
        return dict(self.stored.record.get("columns", []))

    def with_labels(self) -> Self:
        """Return this source, or raise `UserError` if it has no labels."""
        if self.labels is None:
            raise UserError(
                f"{self.name} has no labels: it has no array named y, and no target with a value. "
                f"Name their column with {option('target')}, or their file with {option('labels')}."
            )
        return self

    def without_empty_cells(self) -> tuple[Any, Any]:
        """`rows` and `y` without a grid's empty cells. Counting those costs one pass."""
        if not self.gridded:
            return self.rows, self.y
        X, y, n_lost = drop_empty_rows(self.X, self.y)
        if not X.shape[0]:
            raise UserError(f"No cell of {self.name} has any data.")
        if n_lost:
            warn(f"Labels on cells of {self.name} that have no data were left out: {n_lost:,}.")
        return replace(self, X=X).rows, y

    def identifiers(self, rows: Array) -> dict[str, Array]:
        """The columns that identify these row numbers: a grid's coordinates, or any ids."""
        if self.gridded:
            return self.gridded.coordinates_at(rows)
        return {"id": self.ids.take(rows)} if self.ids else {}


def _is_dense(X: Any) -> bool:
    return not (isinstance(X, Graphs) or is_sparse(X))


def _lazy_rows(stored: ZarrDataset | GriddedSource, features: MatrixFeatures) -> Any:
    if isinstance(stored, ZarrDataset) and stored.graphs:
        return Graphs._of(stored.graphs.arrays, stored.graphs.y, stored.graphs.node_ids)
    assert stored.X is not None
    X = stored.X if features.changes_nothing else MappedReader(features, stored.X)
    sizes = np.diff(stored.grid.starts).tolist() if isinstance(stored, GriddedSource) else None
    return from_reader(X, sizes=sizes)


def _with_bands_of(
    reference: ReferenceSchema, X: Any, encoding: Encoding | None, name: str, reading: ReadOptions
) -> tuple[Any, Encoding | None]:
    """A grid's features and their encoding, matched to the `reference` by name or by position.

    This is done on opening, so that only the bands in use decide whether a cell is empty.
    """
    wanted, n_wanted = reference.encoding, reference.n_features
    n_wanted = wanted.n_features if wanted else n_wanted
    counts = f"{name} has {X.shape[1]:,} features, where {n_wanted or 0:,} are needed."
    if encoding and wanted and not reading.by_position:
        try:
            return realigned(X, encoding, wanted, name), wanted
        except UserError as error:
            need = "" if X.shape[1] == n_wanted else f" That needs as many, and {counts}"
            raise UserError(
                f"{error} If it has the same bands under other names or dates, as another year's "
                f"scene does, match them in order with {option('by_position')}.{need}"
            ) from None
    if n_wanted not in (None, X.shape[1]):
        raise UserError(
            f"{counts} They are matched by position, so choose them with {option('variables')} or "
            f"{option('drop')}."
        )
    if encoding and wanted:
        known = set(wanted.names)
        pairs = zip(encoding.features, wanted.features, strict=True)
        if moved := [(own, other) for own, other in pairs if own != other and own in known]:
            warn(
                f"By position, {moved[0][0]!r} of {name} is taken for {moved[0][1]!r}, though both "
                f"were features before. Check its order, and set it with {option('variables')}."
            )
    return X, wanted or encoding


def _column_reader(stored: ZarrDataset | GriddedSource, roles: Roles, at: int) -> Reader:
    """A reader of one stored column: an array beside the features, or a numeric feature."""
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
