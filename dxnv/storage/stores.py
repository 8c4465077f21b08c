"""Opening zarr stores for reading. Nothing here creates or changes anything."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr
from zarr.errors import NodeNotFoundError

from dxnv._messages import UserError
from dxnv.numerics.matrices import Array
from dxnv.storage.errors import rewording_errors
from dxnv.storage.integrity import Manifest, declared_kind, read_manifest
from dxnv.storage.locations import child, exists, zarr_store
from dxnv.storage.readers import ArrayReader, ClassReader, CsrReader, MappedReader

_METADATA_ERRORS = (ValueError, TypeError, KeyError, AssertionError, AttributeError)
"""What zarr raises for metadata that it cannot make sense of."""


def _metadata_error(place: str, error: Exception) -> OSError:
    if "codec" in f"{type(error).__name__} {error}".lower():
        return OSError(f"{place} needs a codec that is not installed, or not registered: {error}")
    return OSError(f"The metadata of {place} is damaged: {error}")


def is_store(location: str) -> bool:
    """Whether `location` holds a zarr group or array, of format 2 or 3."""
    return any(exists(child(location, name)) for name in ("zarr.json", ".zgroup", ".zarray"))


def open_node(location: str) -> zarr.Group | zarr.Array:
    """Open the zarr group or array at `location`, read-only."""
    if not exists(location):
        raise FileNotFoundError(f"{location} does not exist.")
    if not is_store(location):
        raise UserError(
            f"{location} is not a zarr store: it has no zarr.json, .zgroup or .zarray. "
            "For other files, run `dxnv import` first."
        )
    store = zarr_store(location, read_only=True)
    try:
        with rewording_errors(f"read {location}"):
            if exists(child(location, ".zarray")):
                return zarr.open_array(store, mode="r")
            try:
                # Consolidated metadata can be stale.
                return zarr.open_group(store, mode="r", use_consolidated=False)
            except (NodeNotFoundError, zarr.errors.ContainsArrayError):
                return zarr.open_array(store, mode="r")
    except _METADATA_ERRORS as error:
        raise _metadata_error(location, error) from error


def kind_of(location: str) -> str | None:
    """The kind in the store's manifest, such as "model", or None if dxnv did not write it."""
    node = open_node(location)
    return declared_kind(node) if isinstance(node, zarr.Group) else None


@dataclass(frozen=True)
class Store:
    """A zarr group that is open for reading. `manifest` is None if dxnv did not write it."""

    location: str
    group: zarr.Group
    manifest: Manifest | None

    @classmethod
    def open(cls, location: str, kind: str | None = None) -> "Store":
        """Open a group. One that dxnv wrote must be whole, and of this `kind` if one is given."""
        node = open_node(location)
        if not isinstance(node, zarr.Group):
            raise UserError(f"{location} is a zarr array, where a group was expected.")
        manifest = read_manifest(node, location)
        store = cls(location, node, manifest)
        if manifest is None:
            return store
        if kind and manifest.kind != kind:
            raise UserError(f"{location} is a {manifest.kind} store, not a {kind} store.")
        for name in manifest.arrays:
            if store.member(name) is None:
                raise OSError(f"The array {child(location, name)} is missing. Restore the store.")
        return store

    @property
    def attributes(self) -> dict[str, Any]:
        return self.group.attrs.asdict()

    def member(self, name: str) -> zarr.Group | zarr.Array | None:
        """The array or subgroup `name`, or None if there is none."""
        try:
            with rewording_errors(f"read {self.location}"):
                return self.group.get(name)
        except _METADATA_ERRORS as error:
            raise _metadata_error(child(self.location, name), error) from error

    def array(self, name: str) -> zarr.Array:
        """The array `name`, which must exist."""
        member = self.member(name)
        if not isinstance(member, zarr.Array):
            found = ", ".join(sorted(self.group.keys())) or "nothing"
            raise UserError(f"{self.location} has no array {name!r}; it holds {found}.")
        return member

    def classes(self, name: str) -> Any:
        """The class names for the codes in array `name`, from it or from the group; else None."""
        return self.array(name).attrs.get("classes", self.attributes.get("classes"))

    def reader(self, name: str) -> Any:
        """A `Reader` of an array, or of AnnData's group for CSR, categories or nullable values."""
        member = self.member(name)
        if not isinstance(member, zarr.Group):
            array = self.array(name)
            # Class names on the group are those of `y`.
            classes = self.classes(name) if name == "y" else array.attrs.get("classes")
            return ArrayReader(array) if classes is None else ClassReader(array, classes)
        match member.attrs.get("encoding-type"):
            case "categorical":
                names = self.reader(f"{name}/categories")[:].tolist()
                return ClassReader(self.array(f"{name}/codes"), names)
            case "nullable-string-array" | "nullable-integer" | "nullable-boolean":
                parts = self.reader(f"{name}/values"), self.reader(f"{name}/mask")
                return MappedReader(_nullable, *parts)
        return CsrReader(member, child(self.location, name))


def _nullable(values: Array, is_null: Array) -> Array:
    """AnnData's values and mask as one array, with NaN or None for a null."""
    if values.dtype.kind in "iuf":
        return np.where(is_null, np.nan, values)
    return np.where(is_null, np.array(None), values.astype(object))
