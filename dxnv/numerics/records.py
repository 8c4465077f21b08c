"""Finding where the records of delimited text end, when quoted cells may hold line breaks."""

import numpy as np

from dxnv.numerics.compiled import compiled
from dxnv.numerics.matrices import Array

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
