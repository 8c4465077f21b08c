"""The public ways to open data: `read`, `open_dataset` and `read_graphs`."""

import weakref
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dxnv._messages import UserError, unknown
from dxnv.data.dataset import Dataset
from dxnv.data.file_formats import FORMATS, check_format, format_of
from dxnv.data.graph_import import graph_blocks
from dxnv.data.graphs import Graphs, are_graphs, as_graphs
from dxnv.data.importing import Files
from dxnv.data.in_place import open_in_place
from dxnv.data.inputs import Input, checked_options
from dxnv.data.label_objects import with_labels
from dxnv.data.objects import path_or_held
from dxnv.data.references import reference_of
from dxnv.engine.arrays import empty_like, is_dask_frame
from dxnv.engine.empty_rows import has_data
from dxnv.engine.tags import tag_of
from dxnv.formats.columns.feature_encoding import Encoding
from dxnv.formats.cubes.xarrays import NamedColumns, is_grid, is_stacked, is_xarray, on_grid
from dxnv.formats.description import ReferenceSchema
from dxnv.formats.discovery import files_of, unchanged
from dxnv.formats.graphs.edge_lists import EdgeList, graph_from_edges
from dxnv.formats.graphs.smiles_tables import is_smi_file, smiles_columns
from dxnv.formats.read_options import ReadOptions
from dxnv.formats.tables.dataframes import Frame, as_frame, is_numeric
from dxnv.formats.zarr_datasets import ZarrDataset
from dxnv.numerics.graph_arrays import GraphArrays
from dxnv.storage.graph_store import GraphStore
from dxnv.storage.listings import Listing, refuse_changes
from dxnv.storage.locations import PathLike, absolute, is_path, size_of
from dxnv.storage.stores import is_store


def read(source: Any, *, like: Any = None, **options: Any) -> Dataset:
    """Read data by the rules of the commands, for any estimator or job.

    Stores, Parquet and `.npy` files, cubes, rasters and xarray's grids are read in place. Anything
    else is imported to a temporary store, which the workers of any cluster must be able to see.

    Parameters
    ----------
    source
        A path, pattern or URL, as for a command's DATA, or a list of files. Or a data frame, an
        array, an xarray `DataArray` or `Dataset`, or `Graphs`, each read as its file would be.
    like : a fitted model or a dataset, optional
        Read the columns as it did, and inherit its options. Without this, a model that needs the
        data read otherwise reads it again.
    **options
        The keys of a pipeline's `[data]`, such as `target`, `id`, `labels` and `unlabeled`; and
        `groups` and `keep`, as for `dxnv import`. `labels` may also be a frame, a `GeoDataFrame`, a
        series, a `DataArray`, or an array with an entry for each row.

    Examples
    --------
    >>> import dxnv
    >>> with dxnv.read("scene.tif", labels="plots.gpkg", target="height") as data:  # doctest: +SKIP
    ...     model = dxnv.AutoRegressor().fit(data)
    ...     dxnv.predict(model, data, "map.tif", interval=0.9)
    """
    unlabelled, labels = options.pop("unlabeled", None), options.pop("labels", None)
    reading = ReadOptions.of(options)
    check_format(reading.format)
    if labels is not None:
        reading = with_labels(reading, labels, source)
    reference = None if like is None else reference_of(like)
    return _Origin(Input(source, reading, reference, unlabelled)).read()


class _Origin:
    """The `Origin` of a dataset that `read` gave."""

    def __init__(self, given: Input) -> None:
        self._given = given
        self.paths, self.options = given.paths, given.options
        self.is_copied = bool(given.files)
        self._listings = [*map(Listing.of, given.paths if given.files else given.label_paths)]
        self._stack = ExitStack()
        self._rereads: list[tuple[Any, Dataset]] = []
        self._is_closed = False

    def read(self) -> Dataset:
        with ExitStack() as stack:
            data = self._given.read(stack)
            self._stack.push(stack.pop_all())
        # Lazy results may outlive the dataset. Their readers all hold their store's version.
        stored = [one.stored for one in (data, data.unlabelled) if one]
        versions = [one.version for one in stored if isinstance(one, ZarrDataset) and one.version]
        weakref.finalize(versions[0] if versions else self, self._stack.close)
        X = replace(data, labels=None, unlabelled=None).as_array()
        return replace(data, X=X, origin=self, is_temporary=self.is_copied)

    def suited(
        self, data: Dataset, like: ReferenceSchema | None, *, has_classes: bool, **options: Any
    ) -> Dataset:
        given = self._given
        if self._is_closed and self.is_copied:
            raise UserError(f"{data.name} has been closed. Read it again, or use it within `with`.")
        reading = replace(given.options, **{name: one for name, one in options.items() if one})
        like = given.reference if like is None or data.reference.is_like(like) else like
        has_classes = given.has_classes or (has_classes and bool(data.gridded and reading.labels))
        needs = reading, like, has_classes
        if needs == (given.options, given.reference, given.has_classes):
            return data
        for earlier, found in self._rereads:
            if earlier == needs:
                return found
        refuse_changes(self._listings)
        again = replace(given, options=reading, reference=like, has_classes=has_classes)
        self._rereads.append((needs, _Origin(again).read()))
        return self._rereads[-1][1]

    def save(self, path: PathLike, *, overwrite: bool) -> None:
        refuse_changes(self._listings)
        self._given.save(path, overwrite=overwrite)

    def close(self) -> None:
        self._is_closed = True
        self._stack.close()
        for _, data in self._rereads:
            data.close()


def as_dataset(
    X: Any, y: Any = None, weights: Any = None, *, like: Any = None, has_classes: bool = False
) -> Dataset:
    """Any `X` that an estimator takes, as a `Dataset`. A given `y` replaces its own labels.

    `like` is the fitted model that the rows are for, if any. An array is only wrapped. A frame
    of molecules and an xarray object are read as `read` reads them.
    """
    if isinstance(X, Dataset):
        reference = reference_of(like) if like is not None and X.origin else None
        data = X.suited(reference, has_classes=has_classes)
    elif tag := tag_of(X):
        data = replace(tag, X=X)
    elif are_graphs(X):
        graphs = as_graphs(X)
        valid = graphs.valid
        data = Dataset(graphs, valid=None if valid.all() else valid)
    elif is_path(X):
        raise UserError(f"X is the text {str(X)!r}. If it is a path, pass dxnv.read(X).")
    elif is_xarray(X):
        return _of_xarray(X, y, weights, like)
    elif _has_smiles(X, like) and (like is None or reference_of(like).n_features is None):
        data = read(X, like=like)
        data = data if is_dask_frame(X) else _loaded(data)
    else:
        return Dataset(X, y, weights=weights)
    given = {"labels": y, "weights": weights}
    return replace(data, **{name: one for name, one in given.items() if one is not None})


def graphs_of(X: Any) -> Graphs:
    """The graphs of a `Dataset` or of a frame with SMILES, or any that `as_graphs` takes."""
    return as_graphs(X if are_graphs(X) else as_dataset(X).X)


def _column_names(X: Any) -> Any:
    """The names in a frame or a series of any library, far sooner than narwhals finds them."""
    kind = type(X)
    if hasattr(kind, "column_names"):  # Arrow's `columns` are arrays.
        return X.column_names
    if hasattr(kind, "collect") and hasattr(kind, "collect_schema"):  # polars warns of `columns`.
        return X.collect_schema().names()
    if hasattr(kind, "columns"):
        return X.columns.tolist() if isinstance(X.columns, pd.Index) else X.columns
    return [getattr(X, "name", "")] if hasattr(kind, "to_frame") else []


def _has_smiles(X: Any, like: Any) -> bool:
    """Whether `X` is a frame or a series with text that is named as SMILES are, or as `like`'s."""
    names = _column_names(X)
    if names and "smiles" in getattr(like, "reading_", ()):
        return True
    if "smiles" not in str(names).lower():
        return False
    form = empty_like(X) if is_dask_frame(X) else X
    frame: Frame = as_frame(form if hasattr(type(form), "columns") else form.to_frame())
    dtypes = frame.schema.dtypes()
    return any(not is_numeric(dtypes[at]) for at in smiles_columns([*map(str, frame.columns)]))


def _of_xarray(X: Any, y: Any, weights: Any, like: Any) -> Dataset:
    """An xarray object, with its rows in C order. They are lazy only if it is."""
    if is_grid(X):
        data = read(replace(path_or_held(X), in_c_order=True), like=like)
        y, weights = _flattened(y, data, "y"), _flattened(weights, data, "sample_weight")
        data = data if X.chunks else _loaded(data)
        return replace(data, labels=data.labels if y is None else y, weights=weights)
    reference = ReferenceSchema() if like is None else reference_of(like)
    columns = NamedColumns.of(X, ReadOptions(), reference)
    y, weights = (one.data if is_xarray(one) else one for one in (y, weights))
    rows, names = columns.array.data, columns.names
    valid = has_data(rows) if is_stacked(X) else None
    if X.chunks:
        encoding = Encoding.of_numbers(names) if names else None
        return Dataset(rows, y, weights=weights, valid=valid, encoding=encoding)
    valid = None if valid is None or valid.all() else valid
    return Dataset(pd.DataFrame(rows, columns=names, copy=False), y, weights=weights, valid=valid)


def _flattened(values: Any, data: Dataset, name: str) -> Any:
    """`values` with an entry for each row of `data`, if they have the shape of its grid."""
    assert data.gridded
    shape = data.gridded.grid.shape
    if is_xarray(values) and (values.ndim > 1 or values.dims == data.gridded.dims):
        values = on_grid(values, data.gridded, name).data
    if getattr(values, "shape", ())[: len(shape)] != shape or len(shape) == 1:
        return values
    return values.reshape(len(data), *values.shape[len(shape) :])


def _loaded(data: Dataset) -> Dataset:
    """`data` in memory, so that what was given in memory has its results there too."""
    with data:
        y = data.labels[:] if data.labels else None
        if isinstance(data.X, Graphs):
            X, valid = data.X[np.arange(len(data))], data.X.valid
        else:
            X = data.X.compute(scheduler="synchronous")  # A cluster would only send it back.
            valid = has_data(X)
    known = replace(data, ids=None, stored=data.gridded, origin=None, is_temporary=False)
    return replace(known, X=X, labels=y, valid=None if valid.all() else valid)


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
        name and skip a grid's empty cells, also for a slice of its rows.
    y : dask array, or None if the store has no `y`
        Class codes are read as their names. An unlabelled row is NaN, or None among text.
    """
    data = open_in_place(path)
    if isinstance(data.X, Graphs):
        raise UserError(f"{data.name} is a graph store. Open it with read_graphs.")
    return replace(data, labels=None).as_array(), data.y


def read_graphs(
    path: PathLike,
    *,
    target: str | None = None,
    smiles: str | None = None,
    format: str | None = None,
) -> Graphs:
    """Open a graph store lazily, or read a file of graphs into memory.

    Parameters
    ----------
    path : path or URL
        A store from `dxnv import`, a TUDataset folder or zip, a table with a column of SMILES, or
        an edge list.
    target, smiles : str, optional
        A table's columns of labels and of SMILES. By default, the SMILES are in the column that
        has "smiles" in its name.
    format : {"edges", "smiles", "tudataset"}, optional
        Needed only if the format cannot be detected.
    """
    location = absolute(path)
    if is_store(location):
        if target or smiles or format:
            raise UserError(f"{location} is a store, so target, smiles and format do not apply.")
        store = GraphStore.open(location)
        return Graphs._of(store.arrays, store.y, store.node_ids)
    names = sorted(name for name, one in FORMATS.items() if one.has_graphs)
    if format not in (None, *names):
        raise UserError(unknown("format", str(format), names))
    reading = ReadOptions(target=[target] if target else [], smiles=smiles)
    found = files_of(location, reading)
    largest = max(found, key=lambda file: size_of(file.location))  # A part may be empty.
    # A file that is known to hold graphs need only start like an edge list.
    if not (format or target or smiles or is_smi_file(largest)) and EdgeList(largest).is_possible:
        format = "edges"
    format = format or format_of(largest)
    if format not in names:
        raise UserError(
            f"{location} has no column named SMILES, and does not start like an edge list. Name "
            "the column with smiles=, or pass format='edges'."
        )
    files = Files.of(found, replace(reading, format=format), ReferenceSchema())
    with unchanged(found):
        checked_options(reading, [files.first], has_files=True)
        return _in_memory(files, format)


def _in_memory(files: Files, format: str) -> Graphs:
    if format == "edges":
        graphs = [graph_from_edges(EdgeList(file).edges()) for file in files.files]
        ids = np.concatenate([ids for _, ids in graphs])
        return Graphs._of(GraphArrays.join([arrays for arrays, _ in graphs]), None, ids)
    encoder = files.encoder()
    arrays = GraphArrays.join(list(graph_blocks(encoder)))
    encoder.conclude()
    y = encoder.targets.values()
    if format == "tudataset" and y is not None and y.dtype.kind == "f" and (y % 1 == 0).all():
        y = y.astype(np.int64)  # They are classes.
    return Graphs._of(arrays, y)
