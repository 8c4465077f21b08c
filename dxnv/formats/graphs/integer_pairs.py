"""Lines that each start with two whole numbers, such as the ends of an edge."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

import numpy as np

from dxnv.formats.text import excerpt
from dxnv.numerics.jit import compiled
from dxnv.numerics.matrices import Array

_CHUNK_CHARACTERS = 2**25
_MOST_DIGITS = 18
_LONGEST_LINE = 2**16
_SEPARATORS = np.isin(np.arange(256), list(b' \t,;"'))
_COMMENTS = np.isin(np.arange(256), list(b"#%"))
# These would otherwise pass for comments, and their edges be lost.
_SPREADSHEET_ERROR = re.compile(r'^[ "]*#(N/A|[A-Z/0]+[!?])"?[\t,; ]', re.MULTILINE)


@dataclass(frozen=True)
class Pairs:
    """`lines` has each pair's line number, counted from 1."""

    values: Array
    lines: Array


@compiled
def _parse(text: Array, values: Array, lines: Array, extras: bool) -> tuple[int, int]:
    """The number of pairs found, and the first line that is malformed, or -1."""
    at, line, count = 0, 0, 0
    while at < len(text):
        fields = 0
        while True:
            while _SEPARATORS[text[at]]:
                at += 1
            if text[at] == 10 or _COMMENTS[text[at]] or (extras and fields == 2):
                break
            value, start = 0, at
            while 48 <= text[at] <= 57:
                value, at = 10 * value + text[at] - 48, at + 1
            digits = at - start
            if text[at] == 46 and text[at + 1] == 48:  # A whole number that was saved as 12.0.
                at += 2
            ended = text[at] == 10 or _SEPARATORS[text[at]]
            if fields == 2 or not (ended and 0 < digits <= _MOST_DIGITS):
                return count, line
            values[count, fields], fields = value, fields + 1
        if fields == 1:
            return count, line
        lines[count] = line
        count += fields == 2
        while text[at] != 10:
            at += 1
        at, line = at + 1, line + 1
    return count, -1


def read_pairs(
    file: IO[str], place: str, *, extras: bool = False, skip: int = 0
) -> Iterator[Pairs]:
    """Blank lines and comments are passed over, as are the first `skip` lines.

    With `extras`, a line may go on after its pair.
    """
    for _ in range(skip):
        file.readline()
    first = skip + 1
    while text := file.read(_CHUNK_CHARACTERS):
        text += (rest := file.readline(_LONGEST_LINE))
        n_lines = text.count("\n")
        if len(rest) == _LONGEST_LINE:
            raise ValueError(f"Line {first + n_lines} of {place} is too long to be an edge.")
        values, lines = np.empty((n_lines + 2, 2), np.int64), np.empty(n_lines + 2, np.int64)
        count, wrong = _parse(np.frombuffer(f"{text}\n".encode(), np.uint8), values, lines, extras)
        if wrong < 0 and "#" in text and (cell := _SPREADSHEET_ERROR.search(text)):
            wrong = text.count("\n", 0, cell.end())
        if wrong >= 0:
            found = excerpt(text.split("\n", wrong + 1)[wrong])
            raise ValueError(
                f"Line {first + wrong} of {place} should be two node numbers, but is {found}."
            )
        yield Pairs(values[:count], first + lines[:count])
        first += n_lines
