"""Checking that workers see the same files as the machine that submits a job.

That machine calls `signature` and `signed`, and each worker `check_input` and `check_output`.
"""

import os
import secrets
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from glob import has_magic

from dxnv.storage.listings import content_fingerprint
from dxnv.storage.locations import (
    child,
    exists,
    is_file,
    listed_names,
    make_folder,
    names_in,
    opened,
    remove,
    size_of,
)
from dxnv.storage.small_files import write_atomically
from dxnv.storage.stores import is_store
from dxnv.storage.urls import is_url

_HINT = "Use storage that all workers share, under the same path."
_SIGNATURE_BYTES = 2**12
"""How much of a file's start goes into its signature. Every worker reads this of every input."""


def signature(location: str) -> int | None:
    """A checksum of a file's size and start, or of the names in a folder or matching a pattern.

    It is None if nothing is there.
    """
    if is_url(location) and not listed_names(location) and is_store(location):
        return zlib.crc32(content_fingerprint(location).encode())
    if not exists(location):
        with opened(location) as (fs, path):
            names = sorted(fs.glob(path)) if has_magic(path) else []
        return zlib.crc32(repr(names).encode()) if names else None
    if not is_file(location):
        return zlib.crc32(repr(names_in(location)).encode())
    with opened(location) as (fs, path):
        size = size_of(location)
        head = fs.cat_file(path, start=0, end=min(size, _SIGNATURE_BYTES)) if size else b""
    return zlib.crc32(head, size % 2**32)


def check_input(location: str, expected: int | None) -> None:
    """Refuse an input whose signature on this machine is not the `expected` one."""
    found = signature(location)
    if found != expected:
        fault = "does not exist" if found is None else "is not the one on the submitting machine"
        raise OSError(f"The input {location} {fault}. {_HINT}")


@contextmanager
def signed(folder: str) -> Iterator[str]:
    """Create a temporary probe folder in `folder`, and yield its name for `check_output`.

    Afterwards the probe is removed, and so is `folder` if it did not exist before.
    """
    probe = f"probe-{secrets.token_hex(4)}"
    is_new = not exists(folder)
    make_folder(child(folder, probe))
    try:
        write_atomically(child(folder, f"{probe}/sign"), b"")
        yield probe
    finally:
        with suppress(OSError):
            remove(child(folder, probe))
            if is_new and not is_url(folder):
                os.rmdir(folder)


def check_output(folder: str, probe: str) -> None:
    """Refuse a folder in which this machine cannot see the `probe`, or cannot write."""
    if not exists(child(folder, f"{probe}/sign")):
        raise OSError(f"The output {folder} cannot be seen. {_HINT}")
    write_atomically(child(folder, f"{probe}/{secrets.token_hex(4)}"), b"")
