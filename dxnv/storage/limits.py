"""Limits on what a file may declare. They are checked before anything of that size is made."""

import math
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Integral
from typing import Any

from dxnv._messages import UserError

MOST_LEVELS = 100
"""Of nested lists and tables. Copying or pickling a few hundred would exhaust Python's stack."""
MOST_ROWS = 10**11
"""This many make at least 200,000 blocks, which is about as many as a scheduler can hold."""
MOST_ROW_VALUES = 10**7
"""A task holds at least one whole row."""
MOST_SPARSE_COLUMNS = 2**32
"""As many as a 32-bit hash gives."""
MOST_CHUNK_BYTES = 2**31
"""A chunk is decoded whole. Blosc has the same limit."""
MOST_CHUNK_FILES = 10**7
"""Of one array's chunks, or of its shards if it has those. At 8 MB each, they hold 80 TB."""
MOST_CHUNKS = 10**8
"""Of the chunks within all of an array's shards."""

_DEEP_KEY = re.compile(
    rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{MOST_LEVELS}}}"""
)
"""A dotted key with too many parts, on which tomllib would spend quadratic time and memory."""


def _nesting_error(place: str) -> UserError:
    return UserError(f"{place} is nested more than {MOST_LEVELS} levels deep, which is the limit.")


@contextmanager
def refusing_deep_nesting(place: str) -> Iterator[None]:
    """A context for a parser that recurses. Call `check_nesting` on its result."""
    try:
        yield
    except RecursionError:
        raise _nesting_error(place) from None


def check_nesting(value: Any, place: str) -> None:
    """Refuse lists and mappings that are nested too deeply."""
    level = [value]
    for _ in range(MOST_LEVELS + 1):
        level = [one for one in level if isinstance(one, list | tuple | dict)]
        if not level:
            return
        level = [
            item for one in level for item in (one.values() if isinstance(one, Mapping) else one)
        ]
    raise _nesting_error(place)


def limited_toml(text: str, place: str) -> dict[str, Any]:
    """`tomllib.loads(text)`, for text that is not nested too deeply."""
    if _DEEP_KEY.search(text):
        raise _nesting_error(place)
    with refusing_deep_nesting(place):
        tables = tomllib.loads(text)
    check_nesting(tables, place)
    return tables


def check_size(place: str, count: int, what: str, most: int, advice: str) -> None:
    """Refuse a `count` of `what`, such as "rows", that is above `most`."""
    if count > most:
        amount = f"{count:,}" if count < 2**64 else "over 10^19"
        raise UserError(f"{place} has {amount} {what}, and the limit is {most:,}. {advice}")


def check_shape(shape: Sequence[Any], place: str, *, is_sparse: bool = False) -> None:
    """Refuse the declared shape of an array of rows, if it is impossible or too large."""
    if not all(type(size) is int and size >= 0 for size in shape):
        raise UserError(f"{place} is damaged: it declares the shape {tuple(shape)}.")
    check_size(
        place, math.prod(shape[:1]), "rows", MOST_ROWS, "Split it, if that is its true size."
    )
    most = MOST_SPARSE_COLUMNS if is_sparse else MOST_ROW_VALUES
    check_size(place, math.prod(shape[1:]), "columns", most, "Keep fewer, or transpose it.")


def check_chunks(array: Any, place: str) -> None:
    """Refuse a zarr array whose chunks are too large or too many."""
    if 0 in array.chunks and 0 not in array.shape:
        raise UserError(f"{place} is damaged: it declares chunks of the shape {array.chunks}.")
    advice = "Write it again in chunks of about 8 MB."
    n_bytes = math.prod(array.chunks) * array.dtype.itemsize
    check_size(place, n_bytes, "bytes in a chunk", MOST_CHUNK_BYTES, advice)
    files = "shards" if array.shards else "chunks"
    check_size(place, n_tiles(array, array.shards or array.chunks), files, MOST_CHUNK_FILES, advice)
    check_size(place, n_tiles(array, array.chunks), "chunks", MOST_CHUNKS, advice)


def n_tiles(array: Any, sides: Sequence[int]) -> int:
    """How many chunks or shards with these `sides` cover a zarr array."""
    if 0 in array.shape:
        return 0
    return math.prod(-(-size // side) for size, side in zip(array.shape, sides, strict=True))


def check_count(count: Any, name: str = "n", most: int | None = None) -> int:
    """`count` as an int. It must be a whole number from 1 to `most`; errors call it `name`."""
    is_whole = isinstance(count, Integral) and not isinstance(count, bool)
    if not is_whole or not 1 <= count <= (most or MOST_ROWS):
        limits = f"from 1 to {most or MOST_ROWS:,}"
        raise UserError(f"{name} must be a whole number {limits}, not {count!r}.")
    return int(count)
