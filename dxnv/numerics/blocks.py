"""Blocks, the unit of work of a pass: consecutive rows, with the labels that some of them have."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np
from scipy import sparse

from dxnv._messages import UserError
from dxnv.numerics.jit import compiled
from dxnv.numerics.matrices import Array, Matrix, read_only

ColumnNames: TypeAlias = Sequence[str] | None
"""The user's name for each column of a matrix, or None if they have none."""

HOW_TO_DECLARE = "To declare a value missing, replace it with NaN, or name it with --missing."


@dataclass(frozen=True)
class Labels:
    """The labels of the rows that have one.

    Each array has an entry for each labelled row: its position (these ascend), its value of `y`,
    and its sample weight, which is positive. Text values are objects that share one string for
    each class, so that long names cost no memory for each row.
    """

    positions: Array
    values: Array
    weights: Array

    @classmethod
    def none(cls) -> Self:
        return cls(np.arange(0), np.empty(0), np.empty(0))

    def __len__(self) -> int:
        return len(self.positions)

    def take(self, chosen: Array | slice) -> "Labels":
        return Labels(self.positions[chosen], self.values[chosen], self.weights[chosen])

    def between(self, start: int, stop: int) -> "Labels":
        """The labels of rows [start, stop), with positions counted from `start`."""
        span = slice(*np.searchsorted(self.positions, [start, stop]))
        return Labels(self.positions[span] - start, self.values[span], self.weights[span])


@dataclass(frozen=True)
class Block:
    """Consecutive rows of the data, from global row number `first` on.

    `X` is rows x columns. It may hold NaN, which `n_missing` counts, but no infinity. Three
    optional arrays run row for row with it: CCA's `second_view`; `valid`, which is False for rows
    that cannot be predicted; and the `numbers` that rows had before the invalid ones were dropped.
    """

    first: int
    X: Matrix
    labels: Labels
    n_missing: int = 0
    second_view: Array | None = None
    numbers: Array | None = None
    valid: Array | None = None

    def __len__(self) -> int:
        return int(self.X.shape[0])

    def valid_positions(self) -> Array | None:
        """The positions of the valid rows, or None if the block has no mask."""
        return None if self.valid is None else np.flatnonzero(self.valid)

    def unlabelled_positions(self) -> Array:
        """The positions of the valid rows that have no label."""
        is_wanted = np.ones(len(self), bool) if self.valid is None else self.valid.copy()
        is_wanted[self.labels.positions] = False
        return np.flatnonzero(is_wanted)

    def with_valid_labels(self) -> Self:
        """The block without the labels of its invalid rows."""
        if self.valid is None:
            return self
        return replace(self, labels=self.labels.take(self.valid[self.labels.positions]))


@compiled
def _count_beyond(values: Array, limit: float) -> int:
    count = 0
    bound = values.dtype.type(limit)
    for i in range(values.size):
        # Branch-free, so that the loop vectorises. NaN fails the comparison too.
        count += not np.abs(values[i]) < bound
    return count


def count_beyond(X: Matrix, limit: float) -> int:
    """The number of values in `X` that are NaN, or at least `limit` in magnitude."""
    values = X.data if sparse.issparse(X) else X.reshape(-1)
    return int(_count_beyond(read_only(np.ascontiguousarray(values)), float(limit)))


def column_name(column: int, names: ColumnNames) -> str:
    """A column's name in messages. An index states its base, since options count from 1."""
    return f"column {names[column]!r}" if names else f"column {column} (counting from 0)"


def count_missing(X: Matrix, name: str, first: int | None, names: ColumnNames = None) -> int:
    """Count the NaN in `X`, and raise a UserError if it holds infinity.

    The message calls the matrix `name`, and numbers its rows from `first`, if that is known.
    """
    count = count_beyond(X, np.inf)
    if not count:
        return 0
    values = X.data if sparse.issparse(X) else X.reshape(-1)
    infinite = np.isinf(values)
    if infinite.any():
        entry = int(infinite.argmax())
        if sparse.issparse(X):
            row = int(np.searchsorted(X.indptr, entry, side="right")) - 1
            column = X.indices[entry]
        else:
            row, column = divmod(entry, X.shape[1])
        place = f"row {row} of a chunk" if first is None else f"row {first + row}"
        raise UserError(
            f"{name} holds infinity at {place}, {column_name(column, names)}. "
            "Replace it with a finite value, or with NaN to have it imputed."
        )
    return count
