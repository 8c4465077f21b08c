"""The public ways to open data: `read`, `open_dataset` and `read_graphs`."""

import weakref
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from dxnv._messages import UserError, unknown
from dxnv.data.dataset import Dataset
from dxnv.data.file_formats import FORMATS, check_format, format_of
from dxnv.data.graph_import import graph_blocks
from dxnv.data.graphs import Graphs, are_graphs, as_graphs
from dxnv.data.importing import Files
from dxnv.data.in_place import open_in_place
from dxnv.data.inputs import Input, checked_options
from dxnv.data.references import reference_of
from dxnv.engine.tags import tag_of
from dxnv.formats.description import ReferenceSchema
from dxnv.formats.discovery import files_of, unchanged
from dxnv.formats.graphs.edge_lists import EdgeList, graph_from_edges
from dxnv.formats.graphs.smiles_tables import is_smi_file
from dxnv.formats.read_options import ReadOptions, listed
from dxnv.formats.zarr_datasets import ZarrDataset
from dxnv.numerics.graph_arrays import GraphArrays
from dxnv.storage.graph_store import GraphStore
from dxnv.storage.listings import Listing, refuse_changes
from dxnv.storage.locations import PathLike, absolute, size_of
from dxnv.storage.stores import is_store


def read(source: Any, *, like: Any = None, **options: Any) -> Dataset:
    """Read data by the rules of the commands, for any estimator or job.

    Stores, cubes and rasters are read in place. Anything else is imported to a temporary store,
    which the workers of any cluster must be able to see.

    Parameters
    ----------
    source
        A path, pattern or URL, as for a command's DATA, or a list of files.
    like : a fitted model or a dataset, optional
        Read the columns as it did, and inherit its options. Without this, a model that needs the
        data read otherwise reads it again.
    **options
        The keys of a pipeline's `[data]`, such as `target`, `id`, `labels` and `unlabeled`; and
        `groups` and `keep`, as for `dxnv import`.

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
        reading = replace(reading, labels=[*map(absolute, listed(labels))])
    reference = None if like is None else reference_of(like)
    return _Origin(Input(source, reading, reference, unlabelled)).read()


class _Origin:
    """The `Origin` of a dataset that `read` gave."""

    def __init__(self, given: Input) -> None:
        self._given = given
        self.paths, self.options = given.paths, given.options
        self.is_copied = bool(given.files)
        self._listings = [*map(Listing.of, given.paths if given.files else given.options.labels)]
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

    `like` is the fitted model that the rows are for, if any. An array is only wrapped.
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
    else:
        return Dataset(X, y, weights=weights)
    given = {"labels": y, "weights": weights}
    return replace(data, **{name: one for name, one in given.items() if one is not None})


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
