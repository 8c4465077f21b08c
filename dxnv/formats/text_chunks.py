"""A text file as runs of whole records, each of which can be parsed on its own."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pyarrow as pa

from dxnv._messages import warn
from dxnv.formats.text import LONGEST_LINE, DamagedError, count_lines, pieces
from dxnv.numerics.jit import compiled
from dxnv.numerics.matrices import Array

Result = TypeVar("Result")

FIRST_BYTES, PASSAGE_BYTES = 2**20, 2**22
_MOST_THREADS = 8


@dataclass(frozen=True)
class TextChunk:
    """`text` starts on line `line`. It is `flush` unless a quote has padding or text beside it."""

    text: bytes
    line: int
    flush: bool = True


def _whole(text: bytes, delimiter: str | None) -> tuple[int, bool]:
    if delimiter is None or b'"' not in text:
        return text.rfind(b"\n") + 1, True
    return whole_records(text, delimiter)


def passages(
    location: str, delimiter: str | None = None, skip: int = 0, width: int = 1
) -> Iterator[TextChunk]:
    """All after the first `skip` lines. Cells may be quoted only if there is a `delimiter`."""
    line, rest = 1, b""
    size = min(max(PASSAGE_BYTES, 2000 * width), 8 * PASSAGE_BYTES)
    try:
        for piece in pieces(location, FIRST_BYTES, size):
            text = rest + piece
            while line <= skip and b"\n" in text:
                text, line = text.partition(b"\n")[2], line + 1
            length, flush = _whole(text, delimiter)
            first_end = text.find(b"\n") if length else len(text)
            if first_end > LONGEST_LINE:
                raise ValueError(
                    f"Line {line} of {location} is longer than {LONGEST_LINE // 2**20} MB, which "
                    "is the limit, or has a quote that is never closed."
                )
            text, rest = text[:length], text[length:]
            if text:
                yield TextChunk(text, line, flush)
                line += count_lines(text)
    except DamagedError as error:
        raise DamagedError(f"{error} It is sound before line {line}.") from error
    if rest.strip(b" \t\r\x1a") and line > skip:
        yield TextChunk(rest + b"\n", line, flush=False)
        warn(
            f"The last line of {location}, line {line}, has no line break. If the file was cut "
            "short, its last value may be too."
        )


def in_parallel(
    parse: Callable[[TextChunk], Result], texts: Iterable[TextChunk]
) -> Iterator[Result]:
    """In order. The first is parsed alone, so that the others gain from what it shows."""
    texts, n_threads = iter(texts), min(pa.cpu_count(), _MOST_THREADS)
    if (first := next(texts, None)) is None:
        return
    yield parse(first)
    with ThreadPoolExecutor(n_threads) as pool:
        waiting: deque[Future[Result]] = deque()
        for text in texts:
            waiting.append(pool.submit(parse, text))
            if len(waiting) > n_threads:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)


_QUOTE, _SPACE, _NEWLINE, _RETURN = b'" \n\r'


@compiled
def _is_edge(text: Array, at: int, delimiter: int) -> bool:
    if at < 0 or at >= text.size:
        return True
    return (text[at] == delimiter) | (text[at] == _NEWLINE) | (text[at] == _RETURN)


@compiled
def _mark_cells(text: Array, quotes: Array, delimiter: int, is_open: Array) -> bool:
    """Sets whether a cell is open after each quote, and returns whether all cells are flush."""
    inside, doubled, flush = False, False, True
    for number in range(quotes.size):
        at = quotes[number]
        if doubled:
            doubled = False
        elif inside:
            inside = doubled = at + 1 < text.size and text[at + 1] == _QUOTE
            flush &= doubled or _is_edge(text, at + 1, delimiter)
        else:
            before = at - 1
            while not _is_edge(text, before, delimiter) and text[before] == _SPACE:
                before -= 1
            inside = _is_edge(text, before, delimiter)
            flush &= not inside or before == at - 1
        is_open[number] = inside
    return flush


def whole_records(text: bytes, delimiter: str) -> tuple[int, bool]:
    """The length of the whole records, and whether every quote is flush with its delimiters.

    A quote within a cell, as in 5'10", is an ordinary character.
    """
    codes = np.frombuffer(text, np.uint8)
    quotes = np.flatnonzero(codes == _QUOTE)
    flush = _mark_cells(codes, quotes, ord(delimiter), is_open := np.empty(len(quotes), bool))
    end = text.rfind(b"\n")
    while (last := int(np.searchsorted(quotes, end)) - 1) >= 0 and is_open[last]:
        end = text.rfind(b"\n", 0, quotes[last])
    return end + 1, flush
