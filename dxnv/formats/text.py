"""Reading text files, compressed or not, as UTF-8 whose lines end in `\\n`."""

import bz2
import codecs
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any

import chardet
import pyarrow as pa

from dxnv._messages import UserError, warn
from dxnv.formats.read_options import ReadOptions, option
from dxnv.storage.locations import opened

ZIP_MAGIC = b"PK\x03\x04"

LONGEST_LINE = 2**24
"""Bounds the memory that a file without line breaks, or with an unclosed quote, can take."""

_EXCERPT_LENGTH = 60
"""Characters of a user's text that a message quotes: enough to recognise a line by."""

_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_LATIN_PAGES = ("cp1250", "cp1252", "cp1254")
_OTHER_PAGES = ("cp932", "cp949", "cp1251", "cp1253", "cp1255", "gb18030")
"""What chardet chooses from. Given more, it garbles short Western and Japanese tables."""

_DAMAGE_ERRORS = (EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)


class DamagedError(OSError):
    """A file is cut short, or cannot be decompressed or decoded."""


def zip_members(archive: zipfile.ZipFile) -> list[str]:
    """The names of an archive's files, without hidden ones such as macOS's `._name`."""
    names = [name for name in archive.namelist() if not name.endswith("/")]
    return [name for name in names if not name.rpartition("/")[2].startswith(".")]


def _open_only_member(raw: IO[bytes], location: str) -> IO[bytes]:
    archive = zipfile.ZipFile(raw)
    names = zip_members(archive)
    if len(names) != 1:
        raise UserError(f"{location} holds {len(names)} files, where one was expected. Unpack it.")
    return archive.open(names[0])


@contextmanager
def reporting_damage(place: str) -> Iterator[None]:
    """Reword what decompressors and Arrow raise for a damaged file, often a bare `OSError`."""
    try:
        yield
    except (*_DAMAGE_ERRORS, pa.ArrowInvalid, OSError) as error:
        # A fault of the file system has an errno, a cause or a class of its own.
        if isinstance(error, OSError) and type(error) not in (OSError, gzip.BadGzipFile):
            raise
        if getattr(error, "errno", None) or error.__cause__:
            raise
        raise DamagedError(f"{place} is cut short or damaged: {str(error).rstrip('.')}.") from error


@contextmanager
def open_bytes(location: str) -> Iterator[IO[bytes]]:
    """Open a file through the decompressor that its magic number calls for, if any."""
    openers: dict[bytes, Callable[[IO[bytes]], Any]] = {
        b"\x1f\x8b": gzip.open,
        b"BZh": bz2.open,
        b"\xfd7zXZ": lzma.open,
        b"\x28\xb5\x2f\xfd": lambda file: io.BufferedReader(pa.CompressedInputStream(file, "zstd")),
        ZIP_MAGIC: lambda file: _open_only_member(file, location),
    }
    with opened(location) as (fs, path), fs.open(path, "rb") as file, reporting_damage(location):
        raw = io.BufferedReader(file)  # A web server may send a stream, which cannot seek back.
        start = raw.peek()
        opener = next((one for magic, one in openers.items() if start.startswith(magic)), None)
        yield opener(raw) if opener else raw


def _encoding_of(sample: bytes, place: str, reading: ReadOptions) -> str:
    """The encoding that chardet finds. Unless that is Unicode, `reading.encoding` comes first."""
    candidates = [*_UNICODE, *_LATIN_PAGES, *_OTHER_PAGES]
    found = chardet.detect(sample, max_bytes=len(sample), include_encodings=candidates)["encoding"]
    if found is None:
        raise UserError(
            f"{place} is not text, or else name its encoding with {option('encoding')}. dxnv reads "
            "CSV, TSV, Excel, Parquet, LIBSVM, NumPy and zarr."
        )
    found = codecs.lookup(found).name
    if found.startswith("utf"):
        return found
    if reading.encoding:
        return reading.encoding
    if found in _LATIN_PAGES:
        for byte in sorted(set(sample)):
            own, western = (bytes([byte]).decode(one, "replace") for one in (found, "cp1252"))
            if own != western:
                raise UserError(
                    f"{place} has a letter that is {own!r} in {found}, and {western!r} in cp1252, "
                    "the code page of Western Europe. Name its encoding with "
                    f"{option('encoding')}, or save it as UTF-8."
                )
    lines = sample.decode(found, "replace").splitlines()
    example = excerpt(next((line for line in lines if not line.isascii()), ""))
    warn(f"{place} was read as {found}, as in {example}. If wrongly, pass {option('encoding')}.")
    return found


def decoded(
    file: IO[bytes], place: str, reading: ReadOptions, sizes: Iterable[int]
) -> Iterator[bytes]:
    """A file's text as UTF-8, in pieces of about these `sizes`, which may end within a line.

    Unless the user named this file's encoding, it is detected from the first non-ASCII piece.
    """
    decoder = None
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    is_plain = True
    named = reading.encoding if reading.requires("encoding") else None
    for size in sizes:
        piece = file.read(size)
        if decoder is None and (named or not piece.isascii() or b"\0" in piece):
            piece += file.read(4)  # So that at least one such character is whole.
            encoding = named or _encoding_of(piece, place, reading)
            decoder = codecs.getincrementaldecoder(encoding)()
            piece = piece.removeprefix(codecs.BOM_UTF8)
        is_plain = is_plain and not decoder and b"\r" not in piece
        if is_plain:
            yield piece
        else:
            try:
                text = decoder.decode(piece, not piece) if decoder else piece.decode()
            except UnicodeError as error:
                raise DamagedError(
                    f"{place} is not {encoding} throughout: {error}. Name its encoding with "
                    f"{option('encoding')}; or if it mixes several, save it again as UTF-8."
                ) from None
            yield newlines.decode(text, not piece).encode()
        if not piece:
            return


def excerpt(line: str) -> str:
    """The start of a line, quoted for a message."""
    line = line.strip()
    if len(line) > _EXCERPT_LENGTH:
        line = line[: _EXCERPT_LENGTH - len("...")] + "..."
    return repr(line)
