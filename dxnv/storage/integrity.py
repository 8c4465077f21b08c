"""The `dxnv` attribute, by which a group or array says that dxnv wrote it.

Chunks carry their own crc32c. The mark adds a checksum of the metadata, the format version, and,
on a group, whether the write finished.
"""

import json
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import zarr

from dxnv._version import __version__

KEY = "dxnv"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Manifest:
    """`arrays` and `attributes` name what dxnv wrote; users may add others beside them."""

    kind: str
    complete: bool
    arrays: list[str]
    attributes: list[str]
    format_version: int = FORMAT_VERSION
    written_by: str = __version__


def _checksum(*facts: Any) -> int:
    return zlib.crc32(json.dumps(facts, sort_keys=True).encode())


def _changed(place: str) -> OSError:
    return OSError(
        f"The metadata of {place} is damaged, or was edited after dxnv wrote it. Restore it or "
        f"write it again. To keep an edit to a dataset, delete the attribute {KEY!r} there."
    )


def group_attributes(mark: Manifest, attributes: Mapping[str, Any]) -> dict[str, Any]:
    fields = asdict(mark)
    return {**attributes, KEY: {**fields, "checksum": _checksum(fields, dict(attributes))}}


def declared_kind(group: zarr.Group) -> str | None:
    """The kind that the mark states, unverified: a damaged store of ours is still ours."""
    fields = group.attrs.get(KEY)
    return str(fields["kind"]) if isinstance(fields, dict) and "kind" in fields else None


def refuse_newer(format_version: int, location: str) -> None:
    if format_version > FORMAT_VERSION:
        raise ValueError(
            f"{location} has format version {format_version}, and this dxnv reads up to "
            f"{FORMAT_VERSION}. Upgrade dxnv to open it."
        )


def read_mark(group: zarr.Group, location: str) -> Manifest | None:
    """The verified mark of a finished store, or None for another writer's."""
    attributes: dict[str, Any] = group.attrs.asdict()
    if KEY not in attributes:
        return None
    try:
        fields = dict(attributes[KEY])
        refuse_newer(fields["format_version"], location)
        checksum = fields.pop("checksum")
        mark = Manifest(**fields)
        ours = {name: attributes[name] for name in mark.attributes}
    except (KeyError, TypeError) as error:
        raise _changed(location) from error
    if not mark.complete:
        raise OSError(f"{location} is incomplete: its write was interrupted. Write it again.")
    if checksum != _checksum(fields, ours):
        raise _changed(location)
    return mark


def array_mark(array: zarr.Array) -> dict[str, int]:
    classes = array.attrs.get("classes")
    kind = "text" if array.dtype.kind in "OT" else array.dtype.name
    return {"checksum": _checksum(array.shape, array.chunks, kind, classes)}


def is_ours(array: zarr.Array, place: str) -> bool:
    """Whether dxnv wrote `array`. If so, its metadata is verified."""
    if KEY not in array.attrs:
        return False
    if array.attrs[KEY] != array_mark(array):
        raise _changed(place)
    return True
