"""A fast path that parses many text columns at once, if they hold only simple numbers.

Type inference takes dozens of calls to Arrow for each column, however few its rows are. That would
dominate the import of a wide table that comes as many small files.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dxnv.formats.columns.missing import MISSING_AMONG_NUMBERS
from dxnv.formats.columns.numbers import as_floats, as_mask, is_among
from dxnv.numerics.matrices import Array


@dataclass(frozen=True)
class PlainNumbers:
    """A column's `values` (n_rows,), NaN where missing, and whether any has a decimal separator."""

    values: Array
    has_mark: bool


def plain_numbers(
    columns: Mapping[int, pa.Array], decimal: str, missing: Iterable[str]
) -> dict[int, PlainNumbers]:
    """Parse those of the equally long `columns` that hold only missing values and simple numbers.

    A simple number is like -1.5e3. `missing` has further words that mean missing.
    """
    if not columns:
        return {}
    texts = pc.utf8_trim_whitespace(pa.concat_arrays(list(columns.values())).fill_null(""))
    is_missing = is_among(texts, [*MISSING_AMONG_NUMBERS, *missing])
    pattern = rf"^-?\d+([{decimal}]\d+)?([eE][+-]?\d+)?$"
    is_number = as_mask(pc.match_substring_regex(texts, pattern)) & ~is_missing
    has_mark = as_mask(pc.match_substring(texts, decimal)) & is_number
    numbers = texts.filter(is_number)
    values = np.full(len(texts), np.nan)
    values[is_number] = as_floats(pc.replace_substring(numbers, decimal, "."))

    shape = len(columns), len(texts) // len(columns)
    is_plain = is_number | is_missing
    by_column = (one.reshape(shape) for one in (values, is_plain, has_mark))
    return {
        at: PlainNumbers(parsed, has_mark=bool(marked.any()))
        for at, parsed, plain, marked in zip(columns, *by_column, strict=True)
        if plain.all()
    }
