"""The manifest: the attribute `dxnv` of every zarr group and array that dxnv writes.

Chunks carry their own crc32c. The manifest adds a checksum of the metadata and, on a group, the
format version and whether the write finished. A group's checksum also covers an attribute that
identifies the write: `CHECKSUMS` for a model, and `WRITE_ID` for any other store.
"""

import hashlib
import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr

from dxnv._messages import UserError
from dxnv._version import __version__
from dxnv.numerics.matrices import Array
from dxnv.storage.schema import Stored

KEY = "dxnv"
CHECKSUMS = "dxnv_checksums"
"""The attribute with the `values_checksum` of each array, by name. Earlier models lack it."""
WRITE_ID = "dxnv_write"
"""The attribute with a random id, unique to one write of a store. Earlier stores lack it."""
FORMAT_VERSIONS = {
    "cells": 1,
    "dataset": 1,
    "graphs": 1,
    "kernel": 1,
    "model": 4,
    "node labels": 1,
    "predictions": 1,
    "run": 1,
}
"""The format version written for each kind of store. It is also the newest that can be read."""


@dataclass(frozen=True)
class Manifest:
    """A group's manifest: the kind of store, whether its write finished, and what it holds.

    `arrays` and `attributes` name what dxnv wrote; users may add others beside them.
    """

    kind: str
    complete: bool
    arrays: list[str]
    attributes: list[str]
    format_version: int
    written_by: str = __version__


STORED_MANIFEST = Stored(
    Manifest,
    kind="kind",
    complete="complete",
    arrays="arrays",
    attributes="attributes",
    format_version="format_version",
    written_by="written_by",
)


def _checksum(*values: Any) -> int:
    return zlib.crc32(json.dumps(values, sort_keys=True).encode())


def values_checksum(values: Array) -> str:
    """A checksum of an array's shape, type and values: the first 64 bits of their SHA-256."""
    if values.dtype.kind in "OS":  # Bytes are read back as text.
        texts = np.char.decode(values) if values.dtype.kind == "S" else values
        values = np.array(texts.tolist(), str)
    values = np.ascontiguousarray(values, values.dtype.newbyteorder("<"))
    digest = hashlib.sha256(f"{values.dtype.str} {values.shape}".encode())
    digest.update(values.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()[:16]


def _damaged_metadata_error(place: str) -> OSError:
    return OSError(
        f"The metadata of {place} is damaged, or was edited after dxnv wrote it. Restore it or "
        f"write it again. To keep an edit to a dataset, delete the attribute {KEY!r} there."
    )


def group_attributes(manifest: Manifest, attributes: Mapping[str, Any]) -> dict[str, Any]:
    """A group's full attributes: `attributes`, and the manifest with a checksum of both."""
    fields = STORED_MANIFEST.record(manifest)
    return {**attributes, KEY: {**fields, "checksum": _checksum(fields, dict(attributes))}}


def declared_kind(group: zarr.Group) -> str | None:
    """The kind in the group's manifest, or None. It is not verified, so a damaged store has one."""
    fields = group.attrs.get(KEY)
    return str(fields["kind"]) if isinstance(fields, dict) and "kind" in fields else None


def refuse_newer(kind: str, format_version: int, location: str) -> None:
    """Refuse a store of a known kind that a later dxnv wrote in a newer format."""
    if kind in FORMAT_VERSIONS and format_version > FORMAT_VERSIONS[kind]:
        raise UserError(
            f"{location} has format version {format_version}, and this dxnv reads up to "
            f"{FORMAT_VERSIONS[kind]}. Upgrade dxnv to open it."
        )


def read_manifest(group: zarr.Group, location: str) -> Manifest | None:
    """The group's verified manifest, or None if dxnv did not write the group.

    A store that is too new, unfinished or damaged is refused. The version is checked first, as a
    newer manifest may have other fields.
    """
    attributes: dict[str, Any] = group.attrs.asdict()
    if KEY not in attributes:
        return None
    try:
        fields = {**attributes[KEY]}
        refuse_newer(fields["kind"], fields["format_version"], location)
    except (KeyError, TypeError) as error:
        raise _damaged_metadata_error(location) from error
    try:
        checksum = fields.pop("checksum")
        manifest = STORED_MANIFEST.restore(fields, location)
        our_attributes = {name: attributes[name] for name in manifest.attributes}
    except (KeyError, TypeError, ValueError) as error:
        raise _damaged_metadata_error(location) from error
    if not manifest.complete:
        raise OSError(f"{location} is incomplete: its write was interrupted. Write it again.")
    if checksum != _checksum(fields, our_attributes):
        raise _damaged_metadata_error(location)
    if manifest.kind not in FORMAT_VERSIONS:
        raise UserError(
            f"{location} is a {manifest.kind} store, which this dxnv does not know. Upgrade dxnv "
            "to open it."
        )
    return manifest


def array_manifest(array: zarr.Array) -> dict[str, int]:
    """An array's manifest: a checksum of its shape, chunks, type and class names."""
    classes = array.attrs.get("classes")
    kind = "text" if array.dtype.kind in "OT" else array.dtype.name
    return {"checksum": _checksum(array.shape, array.chunks, kind, classes)}


def is_ours(array: zarr.Array, place: str) -> bool:
    """Whether dxnv wrote `array`. If so, its metadata is verified."""
    if KEY not in array.attrs:
        return False
    if array.attrs[KEY] != array_manifest(array):
        raise _damaged_metadata_error(place)
    return True
