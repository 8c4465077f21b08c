"""Atomic writes of small files, such as JSON records. A reader never finds half a file."""

import json
import os
import secrets
from contextlib import suppress
from functools import partial
from typing import Any

from fsspec.implementations.local import LocalFileSystem

from dxnv.storage.limits import check_nesting, refusing_deep_nesting
from dxnv.storage.locations import filesystem, make_folder, opened, parent, when_free
from dxnv.storage.permissions import copy_permissions


def read_bytes(location: str, **span: int) -> bytes:
    """The content of a small file, or its bytes from `start` to `end`."""
    with opened(location) as (fs, path):
        read = partial(fs.cat_file, path, **span)
        return bytes(when_free(read) if isinstance(fs, LocalFileSystem) else read())


def read_record(location: str) -> Any:
    """The content of a JSON file."""
    content = read_bytes(location)
    with refusing_deep_nesting(location):
        try:
            record = json.loads(content)
        except ValueError as error:
            raise OSError(f"{location} is damaged: {error}") from error
    check_nesting(record, location)
    return record


def write_record(location: str, record: Any) -> None:
    """Write `record` as a JSON file, atomically, making its folder if need be."""
    make_folder(parent(location))
    write_atomically(location, json.dumps(record, indent=2, allow_nan=False).encode() + b"\n")


def write_atomically(
    location: str, *parts: bytes | memoryview, like: str | None = None, is_durable: bool = False
) -> None:
    """Write `parts` end to end as one file, atomically.

    On a disk, a temporary file is renamed. An object store replaces an object in one step anyway.
    The file gets the permissions of an earlier one, or of the one that it is to be `like`. With
    `is_durable` it is on the disk when this returns, and so outlasts a power cut.
    """
    with opened(location, "write") as (fs, path):
        if not isinstance(fs, LocalFileSystem):
            fs.pipe_file(path, b"".join(parts))
            return
        staging = f"{path}.partial-{secrets.token_hex(4)}"
        model = filesystem(like)[1] if like else path
        is_new = not os.path.exists(model)
        opener = partial(os.open, mode=0o666 if is_new else 0o600)
        try:
            with open(staging, "xb", opener=opener) as file:
                file.writelines(parts)
                if is_durable:
                    file.flush()
                    os.fsync(file.fileno())
            if not is_new:
                with suppress(FileNotFoundError):
                    copy_permissions(model, staging)
            # On Windows, fsspec's `mv` would copy over the file.
            when_free(partial(os.replace, staging, path))
            if is_durable:
                _sync_folder(os.path.dirname(path))
        except BaseException:
            with suppress(OSError):
                fs.rm_file(staging)
            raise


def _sync_folder(path: str) -> None:
    with suppress(OSError):  # Windows cannot open a folder, and some file systems cannot sync one.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
