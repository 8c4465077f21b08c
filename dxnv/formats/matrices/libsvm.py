"""LIBSVM text: a label, then `index:value` for each column that is not zero."""

import io
import re
from collections.abc import Iterator
from functools import partial

from dxnv._messages import UserError
from dxnv.formats.text import excerpt
from dxnv.formats.text_chunks import TextChunk, read_chunks
from dxnv.numerics.matrices import Array, Matrix

LARGEST_INDEX = 2**28
"""The documented limit. It bounds the width of `X`, and so any array with an entry per column."""

_SNIFFED_LINES = 20
"""Lines that vote on whether a file is LIBSVM, so that one faulty line does not decide."""

_LINE = re.compile(r"[+-]?[\d.]+\S*(\s+qid:\d+)?(\s+\d+:[^\s:,;]+)+\s*(#.*)?\s*")


def is_libsvm(lines: list[str]) -> bool:
    """Whether most of a file's first lines are LIBSVM. A row of zeros has no pair, and no vote."""
    data = [line for line in lines if line.strip() and not line.startswith("#")][:_SNIFFED_LINES]
    voters = [line.strip() for line in data if len(line.split()) > 1]
    matching = [line for line in voters if _LINE.fullmatch(line)]
    return 2 * len(matching) > len(voters)


def _parse(text: bytes) -> tuple[Matrix, Array]:
    from sklearn.datasets import load_svmlight_file

    X, y = load_svmlight_file(io.BytesIO(text), zero_based=True)
    if X.shape[1] > LARGEST_INDEX + 1:
        raise OverflowError
    return X, y


def _parse_chunk(location: str, chunk: TextChunk) -> tuple[Matrix, Array]:
    """A chunk's rows and labels, or an error that names the faulty line."""
    try:
        return _parse(chunk.text)
    except (ValueError, OverflowError) as error:
        lines = chunk.text.splitlines(keepends=True)
        if len(lines) > 1:
            # The parser does not say where, so bisect: the half with the fault raises.
            half = len(lines) // 2
            _parse_chunk(location, TextChunk(b"".join(lines[:half]), chunk.first_line))
            _parse_chunk(location, TextChunk(b"".join(lines[half:]), chunk.first_line + half))
        if isinstance(error, ValueError):
            fault = "should be one label and then index:value pairs in rising order"
        else:
            fault = f"has an index above the limit of {LARGEST_INDEX:,}"
        raise UserError(
            f"Line {chunk.first_line} of {location} {fault}: "
            f"{excerpt(chunk.text.decode(errors='replace'))}."
        ) from None


def read_libsvm(location: str) -> Iterator[tuple[Matrix, Array]]:
    """Blocks of CSR rows, whose columns are numbered as in the file, with their labels."""
    return map(partial(_parse_chunk, location), read_chunks(location))
