"""Opening text files, compressed or not, in any common encoding."""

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

from dxnv._messages import UserError
from dxnv.storage.locations import exists, opened

NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
ZIP_MAGIC = b"PK\x03\x04"

LONGEST_LINE = 2**24
"""Bounds the memory that a file without line breaks, or with an unclosed quote, can take."""

_EXCERPT_LENGTH = 60
"""Characters of a user's text that a message quotes: enough to recognise a line by."""

_WINDOWS_FALLBACK = "dxnv-windows-1252"
"""The name of a codec error handler that reads bytes which are not UTF-8 as Windows-1252."""

_DAMAGE_ERRORS = (EOFError, UnicodeError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)


def _as_windows_text(error: Any) -> tuple[str, int]:
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error(_WINDOWS_FALLBACK, _as_windows_text)


class DamagedError(OSError):
    """A file is cut short, or cannot be decompressed or decoded."""


def zip_members(archive: zipfile.ZipFile) -> list[str]:
    """The names of an archive's files, without the hidden twins that macOS adds."""
    names = [name for name in archive.namelist() if not name.endswith("/")]
    return [name for name in names if not name.rpartition("/")[2].startswith(".")]


def _open_only_member(raw: IO[bytes], location: str) -> IO[bytes]:
    archive = zipfile.ZipFile(raw)
    names = zip_members(archive)
    if "[Content_Types].xml" in names or "content.xml" in names:
        raise UserError(f"{location} is a spreadsheet's own format. Save it as CSV.")
    if len(names) != 1:
        raise UserError(f"{location} holds {len(names)} files, where one was expected. Unpack it.")
    return archive.open(names[0])


def _decompressed(raw: IO[bytes], location: str) -> IO[bytes]:
    """`raw` through the decompressor that its magic number calls for, if any."""
    start = raw.read(5)
    raw.seek(0)
    openers: dict[bytes, Callable[[IO[bytes]], Any]] = {
        b"\x1f\x8b": gzip.open,
        b"BZh": bz2.open,
        b"\xfd7zXZ": lzma.open,
        b"\x28\xb5\x2f\xfd": lambda file: pa.CompressedInputStream(file, "zstd"),
        ZIP_MAGIC: lambda file: _open_only_member(file, location),
    }
    for magic, opener in openers.items():
        if start.startswith(magic):
            return opener(raw)
    return raw


@contextmanager
def _reporting_damage(place: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE_ERRORS as error:
        raise DamagedError(f"{place} is cut short or damaged: {error}.") from error


class _RawStream(io.RawIOBase):
    """Any binary file as a raw stream, in which a decompressor's `OSError` becomes `EOFError`.

    Several decompressors report damage by a bare `OSError`. A fault of the file system differs
    from that by having an errno or a cause.
    """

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
    """Open a file for its decompressed bytes."""
    if not exists(location):
        raise FileNotFoundError(f"{location} does not exist.")
    with ExitStack() as stack:
        fs, path = stack.enter_context(opened(location))
        stack.enter_context(_reporting_damage(location))
        raw = stack.enter_context(fs.open(path, "rb"))
        yield io.BufferedReader(_RawStream(_decompressed(raw, location)))


def _utf16_encoding(start: bytes) -> str | None:
    """The form of UTF-16 that a BOM or alternating zero bytes show, if any."""
    if start[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        return "utf-16"
    if re.match(rb"([^\0]\0){2}|(\0[^\0]){2}", start):
        return "utf-16-le" if start[0] else "utf-16-be"
    return None


@contextmanager
def decoded(file: Any, place: str) -> Iterator[IO[str]]:
    """A binary file as text: UTF-16 if it starts so, else UTF-8 with Windows-1252 as fallback."""
    with _reporting_damage(place):
        if not hasattr(file, "peek"):
            file = io.BufferedReader(_RawStream(file))
        if encoding := _utf16_encoding(file.peek(4)):
            yield io.TextIOWrapper(file, encoding)
        else:
            yield io.TextIOWrapper(file, "utf-8-sig", _WINDOWS_FALLBACK)


@contextmanager
def open_text(location: str) -> Iterator[IO[str]]:
    """Open a file for its decompressed and decoded text."""
    with open_bytes(location) as file, decoded(file, location) as text:
        yield text


def read_pieces(location: str, first_size: int, later_size: int) -> Iterator[bytes]:
    """A file's text as pieces of bytes, cut anywhere, in which every line ends in `\\n`.

    Only UTF-16, and lines that end in a bare `\\r`, are transcoded. Other bytes are passed on as
    they are, so decode whole lines with `as_text`.
    """
    size = first_size
    with open_bytes(location) as file:
        start = file.peek(4)
        has_bare_returns = b"\r" in start[:-1] and b"\n" not in start
        if _utf16_encoding(start) or has_bare_returns:
            with decoded(file, location) as text:
                while piece := text.read(size):
                    yield piece.encode()
                    size = later_size
            return
        if start.startswith(codecs.BOM_UTF8):
            file.read(len(codecs.BOM_UTF8))
        while content := file.read(size):
            yield content
            size = later_size


def as_text(lines: bytes) -> str:
    """Decode whole lines as UTF-8, with Windows-1252 as fallback."""
    return lines.decode("utf-8", _WINDOWS_FALLBACK)


def count_lines(text: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))


def excerpt(line: str) -> str:
    """The start of a line, quoted for a message."""
    line = line.strip()
    if len(line) > _EXCERPT_LENGTH:
        line = line[: _EXCERPT_LENGTH - len("...")] + "..."
    return repr(line)
