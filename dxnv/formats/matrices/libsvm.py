"""LIBSVM text: usually a label, and then `index:value` for each column that is not zero."""

import io
import re
from collections.abc import Iterator, Sequence

import pyarrow as pa

from dxnv._messages import UserError
from dxnv.formats.description import Batch, Table
from dxnv.formats.discovery import File
from dxnv.formats.text import excerpt
from dxnv.formats.text_chunks import TextChunk, read_chunks
from dxnv.numerics.matrices import Array, Matrix

LARGEST_INDEX = 2**28
"""The documented limit. It bounds the width of `X`, and so any array with an entry per column."""

_SNIFFED_LINES = 20
"""Lines that vote on whether a file is LIBSVM, so that one faulty line does not decide."""

_LINE = re.compile(
    r"(?:[+-]?[\d.]\S*+|(?i:nan))(?:\s+qid:\d+)?(?:\s++\d++:[^\s:,;#]++)++\s*+(?:#.*)?"
)
"""Possessive, so that a long line takes linear time, and no memory for backtracking."""
_NO_LABEL = re.compile(rb"\n[ \t]*(?=\d+:)")


def is_libsvm(file: File) -> bool:
    """Whether most of a file's first lines are LIBSVM. Lines with only a label are not counted."""
    data = [line for line in file.lines if line.strip() and not line.startswith("#")]
    voters = [line.strip() for line in data[:_SNIFFED_LINES] if len(line.split()) > 1]
    return 2 * sum(bool(_LINE.fullmatch(line)) for line in voters) > len(voters)


def _parse(location: str, chunk: TextChunk) -> tuple[Matrix, Array]:
    """A chunk's rows and labels, or an error that names the faulty line."""
    from sklearn.datasets import load_svmlight_file

    text, n_unlabelled = _NO_LABEL.subn(b"\nnan ", b"\n" + chunk.text)
    if n_unlabelled and b"\n\n" in text.rstrip():
        raise UserError(
            f"{location} has blank lines among rows without labels. Delete them; or if they are "
            "rows of zeros, write nan on each."
        )
    try:
        X, y = load_svmlight_file(io.BytesIO(text), zero_based=True)
        if X.shape[1] > LARGEST_INDEX + 1:
            raise OverflowError
        return X, y
    except (ValueError, OverflowError) as error:
        lines = chunk.text.splitlines(keepends=True)
        if len(lines) > 1:
            # The parser does not say where, so bisect: the half with the fault raises.
            half = len(lines) // 2
            _parse(location, TextChunk(b"".join(lines[:half]), chunk.first_line))
            _parse(location, TextChunk(b"".join(lines[half:]), chunk.first_line + half))
        if isinstance(error, ValueError):
            fault = "should be one label and then index:value pairs in rising order"
        else:
            fault = f"has an index above the limit of {LARGEST_INDEX:,}"
        raise UserError(
            f"Line {chunk.first_line} of {location} {fault}: {excerpt(chunk.text.decode())}."
        ) from None


class LibsvmTable(Table):
    """A LIBSVM file as a `Table`, whose CSR blocks have their columns numbered as in the file."""

    has_block = True
    beside = ("y",)
    options = ("target", "text", "missing", "not_missing", "first_index", "encoding")

    def __init__(self, file: File, expected: object = None) -> None:
        self.location = file.location
        self.declared = {"target": ["y"]}
        self._reading = file.reading

    def batches(self, wanted: Sequence[int], numeric: set[int]) -> Iterator[Batch]:
        first_row = 0
        for chunk in read_chunks(self.location, self._reading):
            rows, y = _parse(self.location, chunk)
            if len(y):
                yield Batch({0: pa.array(y)}, len(y), self.place_from(first_row), block=rows)
            first_row += len(y)
