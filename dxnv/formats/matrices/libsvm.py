"""LIBSVM text: a label, then `index:value` for each column that is not zero."""

import io
import re
from collections.abc import Iterator
from functools import partial

from dxnv.formats.text import excerpt
from dxnv.formats.text_chunks import TextChunk, passages
from dxnv.numerics.matrices import Array, Matrix

LARGEST_INDEX = 2**28
_LINE = re.compile(r"[+-]?[\d.]+\S*(\s+qid:\d+)?(\s+\d+:[^\s:,;]+)+\s*(#.*)?\s*")


def is_libsvm(lines: list[str]) -> bool:
    """Among the first lines of data, some must have a pair. A row of zeros has none."""
    lines = [line for line in lines if line.strip() and not line.startswith("#")][:20]
    paired = [line for line in lines if len(line.split()) > 1]
    return 2 * sum(bool(_LINE.fullmatch(line.strip())) for line in paired) > len(paired)


def _parse(text: bytes) -> tuple[Matrix, Array]:
    from sklearn.datasets import load_svmlight_file

    X, y = load_svmlight_file(io.BytesIO(text), zero_based=True)
    if X.shape[1] > LARGEST_INDEX + 1:
        raise OverflowError
    return X, y


def _checked(location: str, passage: TextChunk) -> tuple[Matrix, Array]:
    try:
        return _parse(passage.text)
    except (ValueError, OverflowError) as error:
        lines = passage.text.splitlines(keepends=True)
        if len(lines) > 1:
            # The parser does not say where, so halve the text until the line is found.
            for top, stop in (0, len(lines) // 2), (len(lines) // 2, len(lines)):
                _checked(location, TextChunk(b"".join(lines[top:stop]), passage.line + top))
        fault = f"has an index above the limit of {LARGEST_INDEX:,}"
        if isinstance(error, ValueError):
            fault = "should be one label and then index:value pairs in rising order"
        raise ValueError(
            f"Line {passage.line} of {location} {fault}: "
            f"{excerpt(passage.text.decode(errors='replace'))}."
        ) from None


def read_libsvm(location: str) -> Iterator[tuple[Matrix, Array]]:
    """Rows whose columns are numbered as in the file, with their labels."""
    return map(partial(_checked, location), passages(location))
