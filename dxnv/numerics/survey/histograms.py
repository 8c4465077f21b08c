"""Mergeable histograms of columns, with a bin for each sign and power of two.

The bins' edges are fixed, so the histogram does not depend on how rows are chunked. Each bin keeps
its own moments, so an outlier's can be left out. Subtracting them from a total would cancel.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from dxnv.numerics.jit import compiled, subroutine
from dxnv.numerics.matrices import Array, read_only

# Magnitudes below 2 ** this share a bin for each sign. The two limits bound the number of bins.
_LOWEST_POWER = -32
# Magnitudes from 2 ** this on also share a bin for each sign.
_HIGHEST_POWER = 96
_BINS_PER_SIGN = _HIGHEST_POWER - _LOWEST_POWER + 2
_N_BINS = 2 * _BINS_PER_SIGN + 1  # Zero has its own.
# Columns that are binned together, few enough that their bins stay in cache.
_STRIP_COLUMNS = 128
# The bins per column in memory estimates. A billion normal values fill about this many.
_USUAL_BINS = 64

LAST_EDGE = 2.0**_HIGHEST_POWER
"""The magnitude at which the two outermost bins start."""


@subroutine
def _bin_of(value: float) -> np.int64:
    """The number of the bin that holds `value`. Bins ascend with their values."""
    bits = np.float64(value).view(np.int64)
    # A float64 has 11 bits of exponent, with a bias of 1023, above 52 bits of significand.
    power = int((bits >> 52) & 0x7FF) - 1023
    steps = min(max(power - _LOWEST_POWER + 2, 1), _BINS_PER_SIGN)
    # Branch-free, since the signs of centred data are unpredictable.
    return _BINS_PER_SIGN + (np.int64(value > 0) - np.int64(value < 0)) * steps


@compiled
def _fill_bins(X: Array, table: Array, slots: Array, keys: Array, out: Array) -> int:
    """Bin the columns of `X` (rows x columns), leaving out NaN, and return the number of bins.

    Each bin that holds a value gets the next entry of `keys`, and row of `out` (bins x 6). The row
    is its count, origin, sum of deviations from that, sum of their squares, minimum and maximum.
    `table`, which starts as zeros, has such a row for every bin of one strip of columns, and
    `slots` an entry for each of those columns. Both are working space.
    """
    n_filled = 0
    for left in range(0, X.shape[1], _STRIP_COLUMNS):
        width = min(_STRIP_COLUMNS, X.shape[1] - left)
        for i in range(X.shape[0]):
            row = X[i, left : left + width]
            # In a loop of its own, this vectorises.
            for j in range(width):
                slots[j] = j * _N_BINS + _bin_of(row[j])
            for j in range(width):
                value, slot = np.float64(row[j]), slots[j]
                if value != value:
                    continue
                if table[slot, 0] == 0:
                    # Deviations from a value of the bin itself do not cancel under a large offset.
                    table[slot, 1] = table[slot, 4] = table[slot, 5] = value
                deviation = value - table[slot, 1]
                table[slot, 0] += 1
                table[slot, 2] += deviation
                table[slot, 3] += deviation * deviation
                table[slot, 4] = min(table[slot, 4], value)
                table[slot, 5] = max(table[slot, 5], value)
        for at in range(width * _N_BINS):
            if table[at, 0]:
                keys[n_filled] = left * _N_BINS + at
                for field in range(6):
                    out[n_filled, field] = table[at, field]
                    table[at, field] = 0
                n_filled += 1
    return n_filled


@dataclass(frozen=True)
class Bins:
    """The bins that hold values, ordered by column and then by value. Each array is (n_bins,).

    `keys` identify a bin and its column. `squares` are the sums of squared deviations from `mean`,
    and `low` and `high` are each bin's extreme values. Moments that overflow are not finite.
    """

    keys: Array
    count: Array
    mean: Array
    squares: Array
    low: Array
    high: Array

    @classmethod
    def of(cls, X: Array) -> Self:
        """The bins of `X`, a dense array of rows x columns. NaN is left out."""
        most = min(len(X), _N_BINS) * X.shape[1]
        keys, sums = np.empty(most, np.int64), np.empty((most, 6))
        table = np.zeros((min(_STRIP_COLUMNS, X.shape[1]) * _N_BINS, 6))
        # An unsigned index cannot count from the end, and so needs no test in the loop.
        slots = np.empty(_STRIP_COLUMNS, np.uint64)
        n_filled = _fill_bins(read_only(np.ascontiguousarray(X)), table, slots, keys, sums)
        count, origin, total, squares, low, high = (field.copy() for field in sums[:n_filled].T)
        with np.errstate(over="ignore", invalid="ignore"):
            shift = total / count
            squares = np.maximum(squares - total * shift, 0)
            return cls(keys[:n_filled].copy(), count, origin + shift, squares, low, high)

    @classmethod
    def merge(cls, parts: Sequence["Bins"]) -> "Bins":
        """The bins of the rows of all `parts` together."""
        arrays = [[getattr(part, field.name) for part in parts] for field in fields(cls)]
        joined = cls(*map(np.concatenate, arrays))
        ordered = joined.take(np.argsort(joined.keys, kind="stable"))
        return ordered.pooled(ordered.keys)

    @classmethod
    def usual_bytes(cls, n_rows: int, n_columns: int) -> int:
        """The size to expect for the bins of a matrix of this shape."""
        return 8 * len(fields(cls)) * min(n_rows, _USUAL_BINS) * n_columns

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def columns(self) -> Array:
        """The column of each bin."""
        return self.keys // _N_BINS

    def medians(self) -> Array:
        """For each bin, its column's approximate median: the mean of the bin that holds it."""
        columns = self.columns
        sizes = np.bincount(columns, self.count)
        middles = np.cumsum(sizes) - sizes / 2
        return self.mean[np.searchsorted(np.cumsum(self.count), middles[columns])]

    def take(self, positions: Array | slice) -> "Bins":
        return Bins(*(getattr(self, field.name)[positions] for field in fields(self)))

    def pooled(self, groups: Array) -> "Bins":
        """Merge the bins of each group into one. `groups` has an ascending number for each bin."""
        is_first = np.diff(groups, prepend=-1) != 0
        starts = np.flatnonzero(is_first)
        runs = np.cumsum(is_first) - 1
        count = np.add.reduceat(self.count, starts)
        # Averaging about the first mean keeps that of a constant column exact.
        origin = self.mean[starts]
        with np.errstate(over="ignore", invalid="ignore"):
            mean = origin + np.add.reduceat(self.count * (self.mean - origin[runs]), starts) / count
            squares = self.squares + self.count * (self.mean - mean[runs]) ** 2
            return Bins(
                keys=self.keys[starts],
                count=count,
                mean=mean,
                squares=np.add.reduceat(squares, starts),
                low=np.minimum.reduceat(self.low, starts),
                high=np.maximum.reduceat(self.high, starts),
            )
