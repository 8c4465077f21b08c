"""Small files, which a reader finds either whole or not at all."""

import json
import secrets
from contextlib import suppress
from typing import Any

from dxnv.storage.locations import is_url, make_folder, opened, parent


def read_record(location: str) -> Any:
    with opened(location) as (fs, path):
        content = fs.cat_file(path)
    try:
        return json.loads(content)
    except ValueError as error:
        raise OSError(f"{location} is damaged: {error}") from error


def write_record(location: str, record: Any) -> None:
    make_folder(parent(location))
    write_whole(location, json.dumps(record, indent=2, allow_nan=False).encode() + b"\n")


def write_whole(location: str, *parts: Any) -> None:
    """Write these buffers end to end. An object store replaces an object in one step anyway."""
    with opened(location, "write") as (fs, path):
        if is_url(location):
            fs.pipe_file(path, b"".join(parts))
            return
        staging = f"{path}.partial-{secrets.token_hex(4)}"
        try:
            with open(staging, "wb") as file:
                file.writelines(parts)
            fs.mv(staging, path)
        except BaseException:
            with suppress(OSError):
                fs.rm_file(staging)
            raise
