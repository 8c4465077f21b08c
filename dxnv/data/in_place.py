"""Opening what is read in place: stores, cubes and rasters, with each column in its role."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dxnv._messages import UserError, warn
from dxnv.data.dataset import Dataset
from dxnv.data.graphs import Graphs
from dxnv.engine.arrays import from_reader
from dxnv.engine.empty_rows import has_data
from dxnv.engine.frames import realigned
from dxnv.formats.columns.feature_encoding import NUMBER, Encoding
from dxnv.formats.columns.label_marks import LabelMarks
from dxnv.formats.columns.matrix_features import MatrixFeatures
from dxnv.formats.columns.missing import Marks, as_labels, kept_words
from dxnv.formats.columns.roles import Roles
from dxnv.formats.cubes.cube import Cube, is_cube
from dxnv.formats.cubes.xarrays import HeldCube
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


def open_in_place(
    path: PathLike | HeldCube,
    reading: ReadOptions | None = None,
    reference: ReferenceSchema | None = None,
) -> Dataset:
    """Open a store of any kind, rasters or an xarray grid. Label files are not joined yet."""
    reading = reading or ReadOptions()
    if isinstance(path, HeldCube):
        return _dataset_of(Cube(path, reading, reference), path.location, reading, reference)
    location = absolute(path)
    if raster := raster_at(location, reading, reference):
        return _dataset_of(raster, location, reading, reference)
    store = cube_store_at(location)
    if not store:
        return _dataset_of(ZarrDataset(location, reading), location, reading, reference)
    # A cube's coordinates are read now and its cells later, both from the same version.
    with store.unchanged():
        return _dataset_of(Cube(store, reading, reference), location, reading, reference)


def _dataset_of(
    stored: ZarrDataset | GriddedSource,
    location: str,
    reading: ReadOptions,
    reference: ReferenceSchema | None,
) -> Dataset:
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
    dense, sizes = (stored.X, X.chunks[0]) if Dataset(X).is_dense else (None, ())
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
    return Dataset(
        name=location,
        stored=stored,
        X=X,
        valid=_valid(stored, X),
        labels=MappedReader(to_labels, *targets) if targets else None,
        ids=ids.get("id"),
        groups=ids.get("groups"),
        kept=carried,
        encoding=encoding,
        options=resolved.inheriting(stored.remembered).inheriting(kept).remembered(),
    )


def _valid(stored: ZarrDataset | GriddedSource, X: Any) -> Any:
    if isinstance(stored, GriddedSource):
        return has_data(X)
    return from_reader(stored.graphs.arrays.valid) if stored.graphs else None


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
