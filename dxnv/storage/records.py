"""Small JSON files, which a reader finds either whole or not at all."""

import json
import secrets
from typing import Any

from dxnv.storage.locations import filesystem


def read_record(location: str) -> Any:
    fs, path = filesystem(location)
    try:
        return json.loads(fs.cat_file(path))
    except ValueError as error:
        raise OSError(f"{location} is damaged: {error}") from error


def write_record(location: str, record: Any) -> None:
    fs, path = filesystem(location)
    fs.makedirs(path.rsplit("/", 1)[0], exist_ok=True)
    staging = f"{path}.partial-{secrets.token_hex(4)}"
    fs.pipe_file(staging, json.dumps(record, indent=2, allow_nan=False).encode() + b"\n")
    fs.mv(staging, path)
