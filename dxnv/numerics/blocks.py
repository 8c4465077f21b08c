"""What a task sees: a run of consecutive rows, with the labels that some of them have."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from dxnv.numerics.jit import compiled
from dxnv.numerics.matrices import Array, Matrix, read_only


@dataclass(frozen=True)
class Labels:
    """The labelled rows alone: their ascending positions, labels and positive weights."""

    positions: Array
    values: Array
    weights: Array

    @classmethod
    def none(cls) -> Self:
        return cls(np.arange(0), np.empty(0), np.empty(0))

    def __len__(self) -> int:
        return len(self.positions)

    def between(self, start: int, stop: int) -> "Labels":
        """The labels of rows [start, stop), with positions counted from `start`."""
        span = slice(*np.searchsorted(self.positions, [start, stop]))
        return Labels(self.positions[span] - start, self.values[span], self.weights[span])


@dataclass(frozen=True)
class Block:
    """Rows from global row number `first` on. `X` may hold NaN, but no infinity.

    Three optional arrays run row for row with `X`: CCA's `second_view`, the `groups` of a
    cross-validation, and `valid`, which is False for rows that cannot be predicted.
    """

    first: int
    X: Matrix
    labels: Labels
    n_missing: int = 0
    second_view: Array | None = None
    groups: Array | None = None
    valid: Array | None = None

    def __len__(self) -> int:
        return int(self.X.shape[0])


@compiled
def _count_not_finite(values: Array) -> int:
    count = 0
    for i in range(values.size):
        count += not np.abs(values[i]) < np.inf
    return count


def count_missing(X: Matrix, name: str, first: int | None) -> int:
    """Count the NaN in `X`, and refuse infinity. `first` numbers the first row, if known."""
    values = X.data if sparse.issparse(X) else X.reshape(-1)
    count = _count_not_finite(read_only(np.ascontiguousarray(values)))
    if count and (infinite := np.isinf(values)).any():
        at = int(infinite.argmax())
        if sparse.issparse(X):
            row, column = int(np.searchsorted(X.indptr, at, side="right")) - 1, X.indices[at]
        else:
            row, column = divmod(at, X.shape[1])
        place = f"row {row} of a chunk" if first is None else f"row {first + row}"
        raise ValueError(
            f"{name} holds infinity at {place}, column {column}. "
            "Replace it with a finite value, or with NaN to have it imputed."
        )
    return int(count)
