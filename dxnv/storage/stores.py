"""Opening zarr stores for reading. Nothing here creates or changes anything."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.storage import LocalStore

from dxnv._messages import UserError
from dxnv.numerics.matrices import Array
from dxnv.storage import integrity
from dxnv.storage.errors import RefusedError, rewording_errors
from dxnv.storage.integrity import Manifest, declared_kind, read_manifest
from dxnv.storage.limits import check_chunks, check_nesting, refusing_deep_nesting
from dxnv.storage.listings import ZARR_NODE_FILES, checked_afterwards
from dxnv.storage.locations import child, exists, is_file, listed_names
from dxnv.storage.readers import ArrayReader, ClassReader, CsrReader, MappedReader
from dxnv.storage.url_store import zarr_store
from dxnv.storage.urls import CHAIN
from dxnv.storage.versions import StoreVersion

_METADATA_ERRORS = (
    ValueError,
    TypeError,
    KeyError,
    AssertionError,
    AttributeError,
    ArithmeticError,
)
"""What zarr raises for metadata that it cannot make sense of."""


def _resaved_hint(manifest: Manifest | None) -> str:
    """Advice for a cube that xarray saved from predictions, along with their manifest."""
    if manifest is None or manifest.kind != "predictions":
        return ""
    return (
        " If it is a cube that xarray saved from dxnv's predictions, save it again without the "
        f"attribute {integrity.KEY!r}: `del dataset.attrs[{integrity.KEY!r}]`."
    )


@contextmanager
def _reading_metadata(place: str) -> Iterator[None]:
    """A context in which zarr's errors for the metadata at `place` become the user's."""
    try:
        with refusing_deep_nesting(f"The metadata of {place}"), rewording_errors(f"read {place}"):
            yield
    except UserError:
        raise
    except _METADATA_ERRORS as error:
        if "codec" in f"{type(error).__name__} {error}".lower():
            raise OSError(
                f"{place} needs a codec that is not installed, or not registered: {error}"
            ) from error
        raise OSError(f"The metadata of {place} is damaged: {error}") from error


def _check_limits(node: zarr.Group | zarr.Array, place: str) -> None:
    check_nesting(node.metadata.attributes, f"The metadata of {place}")
    if isinstance(node, zarr.Array):
        check_chunks(node, place)


def _holds_store(folder: str) -> bool:
    for name in ZARR_NODE_FILES:
        with suppress(RefusedError):
            if exists(child(folder, name)):
                return True
    return False


def _unzipped(location: str) -> str:
    """The `zip://` URL of a zipped store, or else `location` unchanged.

    The store may be at the archive's root, or in a folder named like the archive.
    """
    if (
        location.lower().endswith(".zip")
        and not location.startswith("zip://")
        and is_file(location)
    ):
        for folder in "", Path(location).stem:
            # A damaged archive is reported later, when it is read as an ordinary file.
            with suppress(UserError):
                if _holds_store(url := f"zip://{folder}{CHAIN}{location}"):
                    return url
    return location


def is_store(location: str) -> bool:
    """Whether `location` holds a zarr group or array, of format 2 or 3, zipped or not."""
    return _holds_store(_unzipped(location))


def _zarr_store_at(location: str) -> Any:
    store = zarr_store(location, read_only=True)
    return LocalStore(store, read_only=True) if isinstance(store, Path) else store


def _version_of(location: str, key: str) -> StoreVersion | None:
    """The version of a store's metadata file, or None if unreadable. `open_node` reports why."""
    with suppress(RefusedError, FileNotFoundError), rewording_errors(f"read {location}"):
        return StoreVersion.of(_zarr_store_at(location), key, location)
    return None


def open_node(location: str, *, consolidated: bool | None = False) -> zarr.Group | zarr.Array:
    """Open the zarr group or array at `location`, read-only.

    Consolidated metadata can be stale, and so is used only with `consolidated=None`.
    """
    location = _unzipped(location)
    with _reading_metadata(location):
        # Asking for one format at a time saves the requests for the other's files.
        for zarr_format in 3, 2:
            with suppress(FileNotFoundError, NotADirectoryError):
                node = zarr.open(
                    _zarr_store_at(location),
                    mode="r",
                    zarr_format=zarr_format,
                    use_consolidated=consolidated,
                )
                _check_limits(node, location)
                return node
    if not exists(location):
        raise FileNotFoundError(f"{location} does not exist.")
    if _holds_store(location):
        raise OSError(f"{location} was replaced while it was being opened. Open it again.")
    raise UserError(
        f"{location} is not a zarr store: it has no zarr.json, .zgroup or .zarray. "
        "For other files, run `dxnv import` first."
    )


def read_whole(place: str, checksum: str | None) -> Array:
    """Read all of a model's array, and verify its manifest and any `checksum` of its values."""
    array = open_node(place)
    if isinstance(array, zarr.Array) and integrity.is_ours(array, place):
        values = ArrayReader(array, is_watched=False)[:]
        if checksum is None and "big" not in str(array.metadata.to_dict().get("codecs")):
            return values  # Older models have no checksum, and the manifest omits byte order.
        if checksum == integrity.values_checksum(values):
            return values
    raise OSError(
        f"{place} is not the array that was saved with this model: it was altered, or is "
        "another model's. Load the model again if it was being replaced, or else restore it."
    )


def kind_of(location: str) -> str | None:
    """The kind in the store's manifest, such as "model", or None if dxnv did not write it."""
    node = open_node(location)
    return declared_kind(node) if isinstance(node, zarr.Group) else None


@dataclass(frozen=True)
class Store:
    """A zarr group that is open for reading.

    `manifest` is None if dxnv did not write it. Its readers then check only their own arrays for
    changes, and not the group's `version`, since other writers rewrite a group's metadata when they
    add to it.
    """

    location: str
    group: zarr.Group
    manifest: Manifest | None
    version: StoreVersion | None = None

    @classmethod
    def open(cls, location: str, kind: str | None = None) -> "Store":
        """Open a group. One that dxnv wrote must be complete, and of this `kind` if given."""
        location = _unzipped(location)
        # This comes before the first read, so that any change from then on is noticed.
        version = _version_of(location, "zarr.json")
        node = open_node(location)
        if not isinstance(node, zarr.Group):
            raise UserError(f"{location} is a zarr array, where a group was expected.")
        manifest = read_manifest(node, location)
        if manifest is None:
            group: Any = node if listed_names(location) else open_node(location, consolidated=None)
            if node.metadata.zarr_format == 2:
                version = _version_of(location, ".zgroup")
            return cls(location, group, None, version)
        if kind and manifest.kind != kind:
            hint = _resaved_hint(manifest) if kind == "dataset" else ""
            raise UserError(f"{location} is a {manifest.kind} store, not a {kind} store.{hint}")
        # Through a cache or an archive, the manifest would never be seen to change.
        if version and integrity.WRITE_ID in manifest.attributes and CHAIN not in location:
            record: Any = node.attrs[integrity.KEY]
            version = replace(version, manifest=record)
        store = cls(location, node, manifest, version)
        with store.unchanged():
            store._require_members(manifest)
        return store

    def _require_members(self, manifest: Manifest) -> None:
        """Raise if a listing lacks one of the manifest's arrays. Without one, `member` checks."""
        if found := set(listed_names(self.location)):
            for name in manifest.arrays:
                if name.partition("/")[0] not in found:
                    raise self._missing_error(name)

    def _missing_error(self, name: str) -> OSError:
        return OSError(
            f"The array {child(self.location, name)} is missing. Restore the store."
            + _resaved_hint(self.manifest)
        )

    def unchanged(self) -> AbstractContextManager[None]:
        """A context for reading, which fails if the store has been replaced since it was opened."""
        return checked_afterwards(self.version.check) if self.version else nullcontext()

    @cached_property
    def checksums(self) -> dict[str, str]:
        """The checksums of a model's arrays, by name. Older models have none."""
        return dict(self.attributes.get(integrity.CHECKSUMS, {}))

    def names(self, path: str = "") -> list[str]:
        """The names in the group at `path`, from a listing and from the metadata."""
        group: Any = self.member(path) if path else self.group
        with _reading_metadata(self.location):
            names = {*group.keys(), *group.attrs.get("column-order", [])}  # From AnnData.
        if self.manifest and not path:
            names |= {name.partition("/")[0] for name in self.manifest.arrays}
        return sorted(names)

    def arrays(self) -> dict[str, zarr.Array]:
        """The group's own arrays, by name."""
        with _reading_metadata(self.location):
            arrays = dict(self.group.arrays())
        for name, array in arrays.items():
            _check_limits(array, child(self.location, name))
        return arrays

    @property
    def attributes(self) -> dict[str, Any]:
        return self.group.attrs.asdict()

    def member(self, name: str) -> zarr.Group | zarr.Array | None:
        """The array or subgroup `name`, or None if there is none."""
        place = child(self.location, name)
        with _reading_metadata(place):
            if (member := self.group.get(name)) is not None:
                _check_limits(member, place)
        if member is None and self.manifest and name in self.manifest.arrays:
            with self.unchanged():
                raise self._missing_error(name)
        return member

    def array(self, name: str) -> zarr.Array:
        """The array `name`, which must exist."""
        member = self.member(name)
        if not isinstance(member, zarr.Array):
            found = ", ".join(self.names())
            if not found and not listed_names(self.location):
                raise UserError(
                    f"{self.location} has no array {name!r}, and its others cannot be listed. If "
                    "it is a cube, have its owner run zarr.consolidate_metadata on it."
                )
            raise UserError(
                f"{self.location} has no array {name!r}; it holds {found or 'nothing'}."
            )
        return member

    def classes(self, name: str) -> Any:
        """The class names for the codes in array `name`, from it or from the group; else None."""
        return self.array(name).attrs.get("classes", self.attributes.get("classes"))

    def reader(self, name: str) -> Any:
        """A `Reader` of an array, or of AnnData's group for CSR, categories or nullable values."""
        with _reading_metadata(child(self.location, name)):
            return self._reader(name)

    def _reader(self, name: str) -> Any:
        member = self.member(name)
        version = self.version if self.manifest else None
        if not isinstance(member, zarr.Group):
            array = member if member is not None else self.array(name)
            # Class names on the group are those of `y`.
            inherited = self.attributes.get("classes") if name == "y" else None
            classes = array.attrs.get("classes", inherited)
            if classes is None:
                return ArrayReader(array, version)
            return ClassReader(array, classes, version)
        match member.attrs.get("encoding-type"):
            case "categorical":
                names = self.reader(f"{name}/categories")[:].tolist()
                return ClassReader(self.array(f"{name}/codes"), names, version)
            case "nullable-string-array" | "nullable-integer" | "nullable-boolean":
                parts = self.reader(f"{name}/values"), self.reader(f"{name}/mask")
                return MappedReader(_nullable, *parts)
        return CsrReader(member, child(self.location, name), version)


def _nullable(values: Array, is_null: Array) -> Array:
    """AnnData's values and mask as one array, with NaN or None for a null."""
    if values.dtype.kind in "iuf":
        return np.where(is_null, np.nan, values)
    return np.where(is_null, np.array(None), values.astype(object))
