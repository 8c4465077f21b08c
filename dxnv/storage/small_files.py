"""Atomic writes of small files, such as JSON records. A reader never finds half a file."""

import json
import os
import secrets
from contextlib import suppress
from typing import Any

from dxnv.storage.locations import make_folder, opened, parent
from dxnv.storage.urls import is_url


def read_record(location: str) -> Any:
    """The content of a JSON file."""
    with opened(location) as (fs, path):
        content = fs.cat_file(path)
    try:
        return json.loads(content)
    except ValueError as error:
        raise OSError(f"{location} is damaged: {error}") from error


def write_record(location: str, record: Any) -> None:
    """Write `record` as a JSON file, atomically, making its folder if need be."""
    make_folder(parent(location))
    write_atomically(location, json.dumps(record, indent=2, allow_nan=False).encode() + b"\n")


def write_atomically(location: str, *parts: bytes | memoryview) -> None:
    """Write `parts` end to end as one file, atomically.

    On a disk, a temporary file is renamed. An object store replaces an object in one step anyway.
    """
    with opened(location, "write") as (fs, path):
        if is_url(location):
            fs.pipe_file(path, b"".join(parts))
            return
        staging = f"{path}.partial-{secrets.token_hex(4)}"
        try:
            with open(staging, "wb") as file:
                file.writelines(parts)
            os.replace(staging, path)  # On Windows, fsspec's `mv` would copy over the file.
        except BaseException:
            with suppress(OSError):
                fs.rm_file(staging)
            raise
