"""Showing that another machine sees the same files as this one."""

import os
import secrets
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from glob import has_magic

from dxnv.storage.locations import (
    child,
    exists,
    is_file,
    is_url,
    make_folder,
    names_in,
    opened,
    remove,
    size_of,
)
from dxnv.storage.small_files import write_whole

_HINT = "Use storage that all workers share, under the same path."
_SIGNED_BYTES = 2**12


def signature(location: str) -> int | None:
    """A checksum of a file's size and start, or of a folder's names; None if there is nothing."""
    if not exists(location):
        with opened(location) as (fs, path):
            names = sorted(fs.glob(path)) if has_magic(path) else []
        return zlib.crc32(repr(names).encode()) if names else None
    if not is_file(location):
        return zlib.crc32(repr(names_in(location)).encode())
    with opened(location) as (fs, path):
        size = size_of(location)
        start = fs.cat_file(path, start=0, end=min(size, _SIGNED_BYTES)) if size else b""
    return zlib.crc32(start, size % 2**32)


def check_input(location: str, expected: int | None) -> None:
    if (found := signature(location)) != expected:
        fault = "does not exist" if found is None else "is not the one on the submitting machine"
        raise OSError(f"The input {location} {fault}. {_HINT}")


@contextmanager
def signed(folder: str) -> Iterator[str]:
    """Puts a sign in `folder` for `check_output` to find, and leaves all as it was."""
    sign, is_new = f"probe-{secrets.token_hex(4)}", not exists(folder)
    make_folder(child(folder, sign))
    try:
        write_whole(child(folder, f"{sign}/sign"), b"")
        yield sign
    finally:
        with suppress(OSError):
            remove(child(folder, sign))
            if is_new and not is_url(folder):
                os.rmdir(folder)


def check_output(folder: str, sign: str) -> None:
    if not exists(child(folder, f"{sign}/sign")):
        raise OSError(f"The output {folder} cannot be seen. {_HINT}")
    write_whole(child(folder, f"{sign}/{secrets.token_hex(4)}"), b"")
