"""Text files as people save them: compressed or not, and in any common encoding."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

import numpy as np
import pyarrow as pa

from dxnv.storage.locations import exists, opened

NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
LONGEST_LINE = 2**24

_FALLBACK = "dxnv-windows-1252"
_DAMAGE = (EOFError, UnicodeError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)


def _as_windows_text(error: Any) -> tuple[str, int]:
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error(_FALLBACK, _as_windows_text)


class DamagedError(OSError):
    pass


def members(archive: zipfile.ZipFile) -> list[str]:
    """macOS adds a hidden twin of each file to an archive."""
    names = [name for name in archive.namelist() if not name.endswith("/")]
    return [name for name in names if not name.rpartition("/")[2].startswith(".")]


def _unzipped(raw: Any, location: str) -> IO[bytes]:
    names = members(archive := zipfile.ZipFile(raw))
    if "[Content_Types].xml" in names or "content.xml" in names:
        raise ValueError(f"{location} is a spreadsheet's own format. Save it as CSV.")
    if len(names) != 1:
        raise ValueError(f"{location} holds {len(names)} files, where one was expected. Unpack it.")
    return archive.open(names[0])


def _decompressed(raw: Any, location: str) -> Any:
    start = raw.read(5)
    raw.seek(0)
    openers: dict[bytes, Callable[[Any], Any]] = {
        b"\x1f\x8b": gzip.open,
        b"BZh": bz2.open,
        b"\xfd7zXZ": lzma.open,
        b"\x28\xb5\x2f\xfd": lambda file: pa.CompressedInputStream(file, "zstd"),
        b"PK\x03\x04": lambda file: _unzipped(file, location),
    }
    for sign, opener in openers.items():
        if start.startswith(sign):
            return opener(raw)
    return raw


@contextmanager
def _damage_named(place: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise DamagedError(f"{place} is cut short or damaged: {error}.") from error


class _Reader(io.RawIOBase):
    """Each decompressor has its own way to complain."""

    def __init__(self, file: Any) -> None:
        self._file = file

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return int(self._file.readinto(buffer))
        except OSError as error:
            if error.errno or error.__cause__:
                raise
            raise EOFError(str(error)) from error


@contextmanager
def open_bytes(location: str) -> Iterator[io.BufferedReader]:
    if not exists(location):
        raise FileNotFoundError(f"{location} does not exist.")
    with ExitStack() as stack:
        fs, path = stack.enter_context(opened(location))
        stack.enter_context(_damage_named(location))
        raw = stack.enter_context(fs.open(path, "rb"))
        yield io.BufferedReader(_Reader(_decompressed(raw, location)))


def _wide_encoding(start: bytes) -> str | None:
    if start[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        return "utf-16"
    if re.match(rb"([^\0]\0){2}|(\0[^\0]){2}", start):
        return "utf-16-le" if start[0] else "utf-16-be"
    return None


@contextmanager
def decoded(file: Any, place: str) -> Iterator[IO[str]]:
    """UTF-16 if it starts so; else UTF-8, and Windows-1252 for bytes that are not."""
    with _damage_named(place):
        file = file if hasattr(file, "peek") else io.BufferedReader(_Reader(file))
        if wide := _wide_encoding(file.peek(4)):
            yield io.TextIOWrapper(file, wide)
        else:
            yield io.TextIOWrapper(file, "utf-8-sig", _FALLBACK)


@contextmanager
def open_text(location: str) -> Iterator[IO[str]]:
    with open_bytes(location) as file, decoded(file, location) as text:
        yield text


def pieces(location: str, first: int, size: int) -> Iterator[bytes]:
    """The text, cut anywhere, with `\\n` at each line's end. Pass whole lines to `as_text`."""
    with open_bytes(location) as file:
        start = file.peek(4)
        if _wide_encoding(start) or (b"\r" in start[:-1] and b"\n" not in start):
            with decoded(file, location) as text:
                while piece := text.read(first):
                    yield piece.encode()
                    first = size
            return
        if start.startswith(codecs.BOM_UTF8):
            file.read(len(codecs.BOM_UTF8))
        while content := file.read(first):
            yield content
            first = size


def as_text(lines: bytes) -> str:
    return lines.decode("utf-8", _FALLBACK)


def count_lines(text: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))


def excerpt(line: str) -> str:
    line = line.strip()
    return repr(line if len(line) <= 60 else f"{line[:57]}...")
