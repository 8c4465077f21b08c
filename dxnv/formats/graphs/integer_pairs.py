"""A fast parser for lines that each start with two integers, such as the ends of an edge."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

import numpy as np

from dxnv._messages import UserError
from dxnv.formats.text import excerpt
from dxnv.numerics.jit import compiled
from dxnv.numerics.matrices import Array

_CHUNK_CHARACTERS = 2**25
"""Text that is parsed at once, which trades memory against the number of chunks to merge."""

MOST_DIGITS = 18
"""So many digits always fit in int64."""

LONGEST_EDGE_LINE = 2**16
"""Bounds what is read in search of a line's end. No edge takes so many characters."""

# Lookup tables, by byte.
_IS_SEPARATOR = np.isin(np.arange(256), list(b' \t,;"'))
_STARTS_COMMENT = np.isin(np.arange(256), list(b"#%"))

_NEWLINE = ord("\n")
_POINT = ord(".")
_ZERO = ord("0")
_NINE = ord("9")

_SPREADSHEET_ERROR = re.compile(r'^[ "]*#(N/A|[A-Z/0]+[!?])"?[\t,; ]', re.MULTILINE)
"""Values such as #REF!, which would otherwise pass for comments, and their edges be lost."""


@dataclass(frozen=True)
class Pairs:
    """A chunk of pairs: `values` is (n_pairs, 2), and `lines` has their line numbers from 1."""

    values: Array
    lines: Array


@compiled
def _parse(text: Array, values: Array, lines: Array, extras: bool) -> tuple[int, int]:
    """Parse pairs, and return their number and the first line that is malformed, or -1.

    `text` (n_bytes,) must end in a line break. `values` (at least n_lines, 2) is written with the
    pairs, and `lines` (at least n_lines,) with their lines, counted from 0.
    """
    at = 0
    line = 0
    n_pairs = 0
    while at < len(text):
        n_fields = 0
        while True:
            while _IS_SEPARATOR[text[at]]:
                at += 1
            if text[at] == _NEWLINE or _STARTS_COMMENT[text[at]] or (extras and n_fields == 2):
                break
            start = at
            value = 0
            while _ZERO <= text[at] <= _NINE:
                value = 10 * value + text[at] - _ZERO
                at += 1
            n_digits = at - start
            if text[at] == _POINT and text[at + 1] == _ZERO:  # An integer that was saved as 12.0.
                at += 2
            ended = text[at] == _NEWLINE or _IS_SEPARATOR[text[at]]
            if n_fields == 2 or not (ended and 0 < n_digits <= MOST_DIGITS):
                return n_pairs, line
            values[n_pairs, n_fields] = value
            n_fields += 1
        if n_fields == 1:
            return n_pairs, line
        lines[n_pairs] = line
        n_pairs += n_fields == 2  # Branch-free. A blank line or a comment has no fields.
        while text[at] != _NEWLINE:
            at += 1
        at += 1
        line += 1
    return n_pairs, -1


def read_pairs(
    file: IO[str], place: str, *, extras: bool = False, skip_lines: int = 0
) -> Iterator[Pairs]:
    """The pairs after the first `skip_lines` lines, a chunk at a time.

    Blank lines and comments are passed over. With `extras`, a line may go on after its pair.
    """
    for _ in range(skip_lines):
        file.readline()
    first_line = skip_lines + 1
    while text := file.read(_CHUNK_CHARACTERS):
        rest_of_line = file.readline(LONGEST_EDGE_LINE)
        text += rest_of_line
        n_lines = text.count("\n")
        if len(rest_of_line) == LONGEST_EDGE_LINE:
            raise UserError(f"Line {first_line + n_lines} of {place} is too long to be an edge.")
        values = np.empty((n_lines + 2, 2), np.int64)
        lines = np.empty(n_lines + 2, np.int64)
        n_pairs, wrong_line = _parse(
            np.frombuffer(f"{text}\n".encode(), np.uint8), values, lines, extras
        )
        if wrong_line < 0 and "#" in text:
            error_value = _SPREADSHEET_ERROR.search(text)
            if error_value:
                wrong_line = text.count("\n", 0, error_value.end())
        if wrong_line >= 0:
            found = excerpt(text.split("\n", wrong_line + 1)[wrong_line])
            raise UserError(
                f"Line {first_line + wrong_line} of {place} should be two node numbers, but is "
                f"{found}."
            )
        yield Pairs(values[:n_pairs], first_line + lines[:n_pairs])
        first_line += n_lines
