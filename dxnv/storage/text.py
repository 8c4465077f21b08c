"""Text files as people save them: compressed or not, and in any common encoding."""

import codecs
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import fsspec

from dxnv.storage.locations import exists, filesystem

NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")

_COMPRESSED = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ": "xz"}
_FALLBACK = "dxnv-windows-1252"


def _as_windows_text(error: Any) -> tuple[str, int]:
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error(_FALLBACK, _as_windows_text)


@contextmanager
def decoded(file: Any, place: str) -> Iterator[IO[str]]:
    """UTF-16 if it starts with that mark; else UTF-8, and Windows-1252 for bytes that are not."""
    try:
        start = file.read(2)
        file.seek(0)
        if start in (b"\xff\xfe", b"\xfe\xff"):
            yield io.TextIOWrapper(file, "utf-16")
        else:
            yield io.TextIOWrapper(file, "utf-8-sig", _FALLBACK)
    except (EOFError, UnicodeError, lzma.LZMAError, zipfile.BadZipFile, zlib.error) as error:
        raise OSError(f"{place} is cut short or damaged: {error}.") from error


@contextmanager
def open_text(location: str) -> Iterator[IO[str]]:
    if not exists(location):
        raise FileNotFoundError(f"{location} does not exist.")
    fs, path = filesystem(location)
    start = fs.cat_file(path, start=0, end=5)
    compression = next((name for sign, name in _COMPRESSED.items() if start.startswith(sign)), None)
    with fs.open(path, "rb") as raw:
        file = fsspec.compression.compr[compression](raw, mode="rb")
        with decoded(file, location) as text:
            yield text


def excerpt(line: str) -> str:
    line = line.strip()
    return repr(line if len(line) <= 60 else f"{line[:57]}...")
