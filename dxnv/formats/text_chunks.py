"""Cutting a text file into chunks of whole records, which can be parsed in parallel."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from io import StringIO
from itertools import chain, islice, repeat
from typing import IO, Any, TypeVar

import numpy as np
import pyarrow as pa

from dxnv._messages import UserError, warn
from dxnv.formats.read_options import ReadOptions
from dxnv.formats.text import LONGEST_LINE, DamagedError, decoded, open_bytes
from dxnv.numerics.jit import compiled
from dxnv.numerics.matrices import Array

Result = TypeVar("Result")

FIRST_CHUNK_BYTES = 2**20
"""The first chunk decides each column's kind. It is small, since it is parsed alone, as text."""

CHUNK_BYTES = 2**22
"""The usual size of later chunks, which trades the overhead of each against memory."""

_MOST_CHUNK_GROWTH = 8
"""Bounds the chunks of a wide table or an edge list, as a multiple of `CHUNK_BYTES`."""

_MOST_THREADS = 8
"""Bounds memory, since each thread holds a chunk and its parsed columns."""

_SAMPLE_LINES = 1000
"""Bounds the time that sniffing takes, since Python parses the sample for each delimiter."""

_SAMPLE_CHARACTERS = 2**18
"""Ends the sample sooner if its lines are long."""

_FEWEST_SAMPLE_LINES = 12
"""The sample has this many lines even if they are long, to hold titles, a header and some rows."""

_MOST_SAMPLE_CHARACTERS = 2**23
"""Ends the sample in any case. It is several lines of the widest table."""

_QUOTE = ord('"')
_SPACE = ord(" ")
_NEWLINE = ord("\n")


@dataclass(frozen=True)
class TextChunk:
    """Whole records of a text file, in UTF-8, which start on line `first_line`, counted from 1.

    It has `tidy_quotes` if no quoted field has padding or other text outside its quotes.
    """

    text: bytes
    first_line: int
    tidy_quotes: bool = True


def read_chunks(
    place: str,
    reading: ReadOptions,
    *,
    file: IO[bytes] | None = None,
    delimiter: str | None = None,
    skip_lines: int = 0,
    size: int = 0,
    may_be_cut: bool = True,
) -> Iterator[TextChunk]:
    """The chunks of the file at `place`, or of an open `file`, after `skip_lines` lines.

    Without a `delimiter`, each line is a record. With one, a quoted field may span lines. `size`
    asks for larger chunks. With `may_be_cut`, a missing final line break gets a warning that the
    file may be truncated.
    """
    size = min(max(CHUNK_BYTES, size), _MOST_CHUNK_GROWTH * CHUNK_BYTES)
    line = 1
    rest = b""
    try:
        with file or open_bytes(place) as stream:
            for piece in decoded(stream, place, reading, chain([FIRST_CHUNK_BYTES], repeat(size))):
                text = rest + piece
                while line <= skip_lines and b"\n" in text:
                    text = text.partition(b"\n")[2]
                    line += 1
                length, tidy_quotes = _whole_records(text, delimiter)
                if (text.find(b"\n") if length else len(text)) > LONGEST_LINE:
                    raise UserError(
                        f"Line {line} of {place} is longer than {LONGEST_LINE // 2**20} MB, which "
                        "is the limit, or has a quote that is never closed."
                    )
                text, rest = text[:length], text[length:]
                if text:
                    yield TextChunk(text, line, tidy_quotes)
                    line += int(np.count_nonzero(np.frombuffer(text, np.uint8) == _NEWLINE))
    except DamagedError as error:
        raise DamagedError(f"{error} It is intact before line {line}.") from error
    # 0x1A is the end-of-file character of DOS.
    if rest.strip(b" \t\x1a") and line > skip_lines:
        yield TextChunk(rest + b"\n", line, tidy_quotes=False)
        if may_be_cut and not rest.endswith(b"\n"):
            warn(
                f"The last line of {place}, line {line}, has no line break. If the file was cut "
                "short, its last value may be too."
            )


def first_lines(location: str, reading: ReadOptions, skip_lines: int = 0) -> list[str]:
    """A file's first lines, from which its format and dialect are detected."""
    lines: list[str] = []
    n_characters = 0
    for chunk in read_chunks(location, reading, skip_lines=skip_lines, may_be_cut=False):
        for line in StringIO(chunk.text.decode()):
            lines.append(line)
            n_characters += len(line)
            is_large = n_characters >= _SAMPLE_CHARACTERS and len(lines) >= _FEWEST_SAMPLE_LINES
            if is_large or len(lines) >= _SAMPLE_LINES or n_characters >= _MOST_SAMPLE_CHARACTERS:
                return lines
    return lines


def map_on_threads(function: Callable[[Any], Result], chunks: Iterable[Any]) -> Iterator[Result]:
    """`map(function, chunks)` on threads, in order.

    The first chunk is taken alone, so that the others can use the column types inferred from it.
    """
    n_threads = min(pa.cpu_count(), _MOST_THREADS)
    chunks = iter(chunks)
    yield from map(function, islice(chunks, 1))
    with ThreadPoolExecutor(n_threads) as pool:
        waiting: deque[Future[Result]] = deque()
        for chunk in chunks:
            waiting.append(pool.submit(function, chunk))
            if len(waiting) > n_threads:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)


def _whole_records(text: bytes, delimiter: str | None) -> tuple[int, bool]:
    """The length of the whole records that `text` starts with, and whether its quotes are tidy."""
    end = text.rfind(b"\n")
    if delimiter is None or b'"' not in text:
        return end + 1, True
    characters = np.frombuffer(text, np.uint8)
    quotes = np.flatnonzero(characters == _QUOTE)
    is_open = np.empty(len(quotes), bool)
    tidy_quotes = _scan_quotes(characters, quotes, ord(delimiter), is_open)
    # Step back to a line break that is not within a quoted field.
    while (last := int(np.searchsorted(quotes, end)) - 1) >= 0 and is_open[last]:
        end = text.rfind(b"\n", 0, quotes[last])
    return end + 1, tidy_quotes


@compiled
def _is_field_boundary(text: Array, at: int, delimiter: int) -> bool:
    """Whether `at` is outside the bytes `text` (n_bytes,), or on a delimiter or a line break."""
    if at < 0 or at >= text.size:
        return True
    return (text[at] == delimiter) | (text[at] == _NEWLINE)


@compiled
def _scan_quotes(text: Array, quotes: Array, delimiter: int, is_open: Array) -> bool:
    """Find which quotes leave a quoted field open, and return whether all quotes are tidy.

    `text` is (n_bytes,), and `quotes` (n_quotes,) has the positions of its quotes. `is_open`
    (n_quotes,) is written. A quote within an unquoted field, as in 5'10", is an ordinary character.
    """
    inside = False
    doubled = False
    tidy = True
    for number in range(quotes.size):
        at = quotes[number]
        if doubled:  # The second of two quotes that stand for one.
            doubled = False
        elif inside:
            doubled = at + 1 < text.size and text[at + 1] == _QUOTE
            inside = doubled
            tidy &= doubled or _is_field_boundary(text, at + 1, delimiter)
        else:
            before = at - 1
            while not _is_field_boundary(text, before, delimiter) and text[before] == _SPACE:
                before -= 1
            inside = _is_field_boundary(text, before, delimiter)
            tidy &= not inside or before == at - 1
        is_open[number] = inside
    return tidy
