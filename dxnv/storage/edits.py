"""Noticing that a person has edited a table which dxnv wrote, whatever the table's format.

The table's SHA-256 is kept in a hidden file beside it, `.NAME.dxnv`.
"""

import hashlib
import os
from contextlib import suppress

from dxnv.storage.errors import RefusedError
from dxnv.storage.locations import child, exists, opened, parent, remove
from dxnv.storage.small_files import read_bytes, write_atomically


def _checksum_file(table: str) -> str:
    return child(parent(table), f".{os.path.basename(table)}.dxnv")


def _checksum(table: str) -> bytes:
    with opened(table) as (fs, path), fs.open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest().encode()


def _recorded(table: str) -> list[bytes]:
    # Rights in a bucket may cover only the names that start with the table's.
    with suppress(FileNotFoundError, RefusedError):
        return read_bytes(_checksum_file(table)).split()
    return []


def is_recorded(table: str) -> bool:
    """Whether `table` has a checksum, without which an edit cannot be noticed."""
    return bool(_recorded(table))


def is_edited(table: str) -> bool:
    """Whether `table` has a checksum, and no longer matches it."""
    recorded = _recorded(table)
    return bool(recorded) and _checksum(table) not in recorded


def is_same(table: str, other: str) -> bool:
    return _checksum(table) == _checksum(other)


def record(table: str, staging: str) -> None:
    """Record that `staging` is about to become `table`.

    The checksum of an earlier table stays valid too, in case the move fails.
    """
    checksums = [_checksum(staging)]
    if is_recorded(table) and exists(table):
        checksums.append(_checksum(table))
    write_atomically(_checksum_file(table), b"\n".join(checksums))


def _typed_checksum(content: bytes) -> bytes:
    return b"typed:" + hashlib.sha256(content).hexdigest().encode()


def protect(table: str, content: bytes) -> None:
    """Record that dxnv wrote `table` from what a person typed. It then always counts as edited."""
    write_atomically(_checksum_file(table), _typed_checksum(content))


def is_protected(table: str, content: bytes) -> bool:
    """Whether `content` is what `protect` last recorded."""
    return _typed_checksum(content) in _recorded(table)


def forget(table: str) -> None:
    if is_recorded(table):
        remove(_checksum_file(table))
