"""The `dxnv` attribute, by which a group or array says that dxnv wrote it.

Chunks carry their own crc32c. The manifest adds a checksum of the metadata, the format version,
and, on a group, whether the write finished.
"""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import zarr

from dxnv._version import __version__
from dxnv.storage.schema import Stored

KEY = "dxnv"
FORMAT_VERSIONS = {
    "cells": 1,
    "dataset": 1,
    "graphs": 1,
    "kernel": 1,
    "model": 1,
    "node labels": 1,
    "predictions": 1,
    "run": 1,
}
"""The version that each kind of store is written in, which is also the newest that is read."""


@dataclass(frozen=True)
class Manifest:
    """`arrays` and `attributes` name what dxnv wrote; users may add others beside them."""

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


def _checksum(*facts: Any) -> int:
    return zlib.crc32(json.dumps(facts, sort_keys=True).encode())


def _changed(place: str) -> OSError:
    return OSError(
        f"The metadata of {place} is damaged, or was edited after dxnv wrote it. Restore it or "
        f"write it again. To keep an edit to a dataset, delete the attribute {KEY!r} there."
    )


def group_attributes(manifest: Manifest, attributes: Mapping[str, Any]) -> dict[str, Any]:
    fields = STORED_MANIFEST.record(manifest)
    return {**attributes, KEY: {**fields, "checksum": _checksum(fields, dict(attributes))}}


def declared_kind(group: zarr.Group) -> str | None:
    """The kind that the manifest states, unverified: a damaged store of ours is still ours."""
    fields = group.attrs.get(KEY)
    return str(fields["kind"]) if isinstance(fields, dict) and "kind" in fields else None


def refuse_newer(kind: str, format_version: int, location: str) -> None:
    """Refuse a store of a known kind that a later dxnv wrote in a newer format."""
    if kind in FORMAT_VERSIONS and format_version > FORMAT_VERSIONS[kind]:
        raise ValueError(
            f"{location} has format version {format_version}, and this dxnv reads up to "
            f"{FORMAT_VERSIONS[kind]}. Upgrade dxnv to open it."
        )


def read_manifest(group: zarr.Group, location: str) -> Manifest | None:
    """The verified manifest of a finished store, or None for another writer's."""
    attributes: dict[str, Any] = group.attrs.asdict()
    if KEY not in attributes:
        return None
    try:
        fields = dict(attributes[KEY])
        refuse_newer(fields["kind"], fields["format_version"], location)
    except (KeyError, TypeError) as error:
        raise _changed(location) from error
    try:
        checksum = fields.pop("checksum")
        manifest = STORED_MANIFEST.restore(fields, location)
        ours = {name: attributes[name] for name in manifest.attributes}
    except (KeyError, TypeError, ValueError) as error:
        raise _changed(location) from error
    if not manifest.complete:
        raise OSError(f"{location} is incomplete: its write was interrupted. Write it again.")
    if checksum != _checksum(fields, ours):
        raise _changed(location)
    if manifest.kind not in FORMAT_VERSIONS:
        raise ValueError(
            f"{location} is a {manifest.kind} store, which this dxnv does not know. Upgrade dxnv "
            "to open it."
        )
    return manifest


def array_manifest(array: zarr.Array) -> dict[str, int]:
    classes = array.attrs.get("classes")
    kind = "text" if array.dtype.kind in "OT" else array.dtype.name
    return {"checksum": _checksum(array.shape, array.chunks, kind, classes)}


def is_ours(array: zarr.Array, place: str) -> bool:
    """Whether dxnv wrote `array`. If so, its metadata is verified."""
    if KEY not in array.attrs:
        return False
    if array.attrs[KEY] != array_manifest(array):
        raise _changed(place)
    return True
