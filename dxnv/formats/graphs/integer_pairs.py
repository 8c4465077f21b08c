"""A fast parser for lines that each start with two integers, such as the ends of an edge."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from dxnv._messages import UserError
from dxnv.formats.text import excerpt
from dxnv.formats.text_chunks import TextChunk
from dxnv.numerics.jit import compiled
from dxnv.numerics.matrices import Array

MOST_DIGITS = 18
"""An integer of this many digits always fits in int64."""

# Lookup tables, by byte.
_IS_SEPARATOR = np.isin(np.arange(256), list(b' \t,;"'))
_STARTS_COMMENT = np.isin(np.arange(256), list(b"#%"))

_NEWLINE = ord("\n")
_POINT = ord(".")
_ZERO = ord("0")
_NINE = ord("9")

_SPREADSHEET_ERROR = re.compile(rb'^[ "]*#(N/A|[A-Z/0]+[!?])"?[\t,; ]', re.MULTILINE)
"""Spreadsheet errors such as #REF!, which would otherwise be skipped as comments."""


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


def read_pairs(chunks: Iterable[TextChunk], place: str, *, extras: bool = False) -> Iterator[Pairs]:
    """The pairs of each chunk, without blank lines and comments.

    With `extras`, a line may go on after its pair.
    """
    for chunk in chunks:
        text = chunk.text
        n_lines = text.count(b"\n")
        values = np.empty((n_lines, 2), np.int64)
        lines = np.empty(n_lines, np.int64)
        n_pairs, wrong_line = _parse(np.frombuffer(text, np.uint8), values, lines, extras)
        error_value = b"#" in text and _SPREADSHEET_ERROR.search(text)
        if wrong_line < 0 and error_value:
            wrong_line = text.count(b"\n", 0, error_value.end())
        if wrong_line >= 0:
            found = excerpt(text.split(b"\n", wrong_line + 1)[wrong_line].decode())
            raise UserError(
                f"Line {chunk.first_line + wrong_line} of {place} should be two node numbers, but "
                f"is {found}."
            )
        yield Pairs(values[:n_pairs], chunk.first_line + lines[:n_pairs])
