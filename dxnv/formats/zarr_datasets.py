"""Describing a zarr dataset, a bare array, a graph store or AnnData, which are read in place."""

import re
from functools import partial
from typing import Any

import numpy as np

from dxnv._messages import UserError, matches
from dxnv.formats.columns.feature_encoding import Encoding
from dxnv.formats.columns.roles import kept_array
from dxnv.formats.description import StoredSource, default_names
from dxnv.formats.read_options import ReadOptions
from dxnv.storage.graph_store import GRAPH_STORE_KIND, GraphStore
from dxnv.storage.limits import check_shape
from dxnv.storage.readers import ArrayReader, CsrReader, MappedReader, Reader, is_zarr_array
from dxnv.storage.stores import Store, is_store, kind_of, open_node

_ANNDATA_MATRIX = re.compile(r"(.+?)[/\\]((?:layers|obsm)[/\\][^/\\]+|(?:raw[/\\])?X)")
"""A location within AnnData: its store, and then one of its matrices."""

_ANNDATA_PARTS = {"X", "obs", "var", "obsm", "varm", "obsp", "varp", "layers", "raw", "uns"}


class ZarrDataset(StoredSource):
    """A zarr group with `X` or graphs, or a bare array. The group's other arrays are `beside`.

    In AnnData, any matrix may serve as `X`. `var` then gives `names`, and `obs` gives `beside`.
    """

    def __init__(self, location: str, reading: ReadOptions) -> None:
        self.location = location
        self.graphs = GraphStore.open(location) if kind_of(location) == GRAPH_STORE_KIND else None
        self.has_graphs = self.graphs is not None
        self._store, matrix = (self.graphs.store, "") if self.graphs else _find_matrix(location)
        store = self._store
        self.version = store.version if store else None
        self.record = store.attributes if store and store.manifest else {}
        self.remembered = self.record.get("reading", {})
        if self.graphs:
            self._n_rows = len(self.graphs.arrays)
        else:
            node: Any = None if store else open_node(location)
            self.X = _checked_rows(store.reader(matrix) if store else ArrayReader(node))
            self._n_rows, n_columns = self.X.shape
            if "encoding" in self.record:
                self.encoding = Encoding.from_record(self.record["encoding"], location)
            elif store and (names := _var_names(store, matrix, n_columns)):
                self.encoding = Encoding.of_numbers(names)
            self.has_header = self.encoding is not None
            self.names = self.encoding.names if self.encoding else default_names(n_columns)
        self._paths = self._paths_beside(store, reading) if store else {}
        self.beside = list(self._paths)
        # AnnData's `obs` may have a `y` too, but that is a coordinate.
        self.declared = {"id": ["id"]} if "id" in self._paths else {}
        if (groups := self.record.get("groups")) in self._paths:
            self.declared["groups"] = [groups]
        self.declared |= {"target": ["y"]} if self._paths.get("y") == "y" else {}

    def _paths_beside(self, store: Store, reading: ReadOptions) -> dict[str, str]:
        """The paths of the arrays beside `X`, by array name and by any imported column's name."""
        obs: Any = store.member("obs")
        is_group = obs is not None and not is_zarr_array(obs)
        paths = {name: f"obs/{name}" for name in store.names("obs")} if is_group else {}
        if is_group and "_index" in obs.attrs:
            paths["_index"] = f"obs/{obs.attrs['_index']}"
        # Listing a group takes a request for each member, and so is done only if need be.
        named = [
            *reading.target,
            *reading.drop,
            *reading.text,
            *reading.keep,
            reading.id,
            reading.groups,
        ]
        found = store.names() if any(named) else []
        members = set(found) - _ANNDATA_PARTS
        probed = ["y", "id"]
        for name in filter(None, named):
            if "/" in name.strip("./") or (not found and name.strip("./")):
                probed.append(name)
        members |= {path for path in probed if store.member(path) is not None}
        paths |= {path: path for path in sorted(members)}
        aliases = [
            *((name, "y") for name in self.remembered.get("target", [])),
            (self.record.get("groups"), "groups"),
            (self.remembered.get("id"), "id"),
        ]
        kept = [(name, kept_array(at)) for at, name in enumerate(self.record.get("kept", []))]
        arrays = store.manifest.arrays if store.manifest else []
        # A kept column may be a target whose labels were not stored.
        return paths | {name: path for name, path in kept + aliases if name and path in arrays}

    def reader(self, name: str) -> Reader:
        assert self._store is not None
        path = self._paths[name]
        reader = self._store.reader(path)
        if reader.shape[:1] != (self._n_rows,):
            raise UserError(
                f"X and {name} of {self.location} differ in length: X has {self._n_rows} rows, and "
                f"{name} the shape {reader.shape}."
            )
        check_shape(reader.shape, f"{name} of {self.location}")
        if hasattr(reader, "warn_of_absent_chunks"):
            reader.warn_of_absent_chunks()
        targets = self.remembered.get("target", [])
        if path == "y" and len(targets) > 1 and (found := matches([name], targets)[0]):
            return MappedReader(partial(np.take, indices=found[0], axis=1), reader)
        return reader


def _find_matrix(location: str) -> tuple[Store | None, str]:
    """The group that holds the rows at `location`, if any, and their path within it."""
    parts = _ANNDATA_MATRIX.fullmatch(location)
    if parts and is_store(parts[1]) and open_node(parts[1]).attrs.get("encoding-type") == "anndata":
        return Store.open(parts[1]), parts[2].replace("\\", "/")
    if is_zarr_array(open_node(location)):
        return None, ""
    return Store.open(location, "dataset"), "X"


def _var_names(store: Store, matrix: str, n_columns: int) -> list[str] | None:
    """AnnData's names for a matrix's columns, unless they are only its default numbers."""
    path = "raw/var" if matrix == "raw/X" else "var"
    var = None if matrix.startswith("obsm") else store.member(path)
    if var is None or "_index" not in var.attrs:
        return None
    names = [str(name) for name in store.reader(f"{path}/{var.attrs['_index']}")[:]]
    return names if len(names) == n_columns and names != list(map(str, range(n_columns))) else None


def _checked_rows(X: Any) -> Reader:
    if X.ndim != 2 or X.dtype.kind not in "biuf":
        raise UserError(
            f"{X.place} must be rows x columns of real numbers, but has shape {X.shape} and "
            f"type {X.dtype}."
        )
    check_shape(X.shape, X.place, is_sparse=isinstance(X, CsrReader))
    X.warn_of_absent_chunks()
    return X
