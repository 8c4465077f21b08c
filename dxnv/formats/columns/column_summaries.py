"""Summaries of columns: their distinct values with counts, which suffice to learn an encoding."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dxnv.formats.columns.arrow_types import kind_of, numbers_of
from dxnv.formats.columns.column_reader import MOST_CATEGORIES
from dxnv.formats.columns.feature_encoding import NUMBER
from dxnv.formats.columns.numbers import as_mask
from dxnv.formats.description import Batch, Place
from dxnv.numerics.matrices import Array


class ColumnSummary(NamedTuple):
    """Distinct `values` in order of appearance, each with its number of rows and its first row."""

    values: pa.Array
    counts: Array
    firsts: Array


def summary_of(array: pa.Array, marks: Sequence[float] | None = None) -> ColumnSummary:
    """The summary of a column's rows, in which any nulls come last.

    Given the `marks` of a column of numbers, one value stands for all the ordinary ones: those that
    are finite, and neither 0 nor a mark.
    """
    is_valid = as_mask(array.is_valid())
    rows, keys = np.flatnonzero(is_valid), array.drop_null()
    if pa.types.is_dictionary(array.type):
        keys = keys.indices
    elif marks is not None and kind_of(array.type) == NUMBER:
        numbers = numbers_of(keys)
        with np.errstate(over="ignore"):
            rounded = [np.array(marks, dtype) for dtype in ("f2", "f4", "f8")]
        is_ordinary = np.isfinite(numbers) & ~np.isin(numbers, np.concatenate([[0], *rounded]))
        keys = pa.array(np.where(is_ordinary, numbers[is_ordinary][:1].sum(), numbers))
    codes = pc.dictionary_encode(keys).indices.to_numpy() if len(keys) else rows
    # Codes count up in order of appearance.
    firsts = rows[np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))]
    counts = np.bincount(codes)
    if array.null_count:
        firsts, counts = np.r_[firsts, is_valid.argmin()], np.r_[counts, array.null_count]
    return ColumnSummary(array.take(firsts), counts, firsts)


def unread_summary(own_type: pa.DataType, n_rows: int, n_nulls: int) -> ColumnSummary:
    """The summary of a column that is taken to hold ordinary numbers, without reading it."""
    counts = np.array([n_rows - n_nulls, n_nulls])
    values = pa.array([1, None]).cast(own_type).filter(counts > 0)
    return ColumnSummary(values, counts[counts > 0], firsts=np.zeros(2, int))


def joined(earlier: ColumnSummary, later: ColumnSummary) -> ColumnSummary:
    """The summary of both runs of rows. One with far too many values for categories stays as is."""
    if len(earlier.values) > 2 * MOST_CATEGORIES:
        return earlier
    values = pa.concat_arrays([earlier.values, later.values])
    counts, firsts = np.r_[earlier.counts, later.counts], np.r_[earlier.firsts, later.firsts]
    keys = values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
    codes = pc.index_in(keys, keys).to_numpy()  # Each value's first position.
    kept = np.flatnonzero(codes == np.arange(len(codes)))
    return ColumnSummary(
        values.take(kept), np.bincount(codes, counts)[kept].astype(int), firsts[kept]
    )


def as_batch(summaries: dict[int, ColumnSummary], place: Place) -> Batch:
    """The summaries of some columns, by their positions, as a `TableEncoder` takes them."""
    values, counts, firsts = ({at: one[part] for at, one in summaries.items()} for part in range(3))
    return Batch(values, 1, place, counts=counts, firsts=firsts)
