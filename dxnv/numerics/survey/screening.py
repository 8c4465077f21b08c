"""Screening the rows given to a fitted model for missing and wild values, to warn of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy import sparse

from dxnv.numerics.blocks import HOW_TO_DECLARE, ColumnNames, count_beyond, count_missing
from dxnv.numerics.jit import compiled
from dxnv.numerics.matrices import Array, Matrix, read_only
from dxnv.numerics.survey.histograms import Bins
from dxnv.numerics.survey.outliers import NO_DATA_MARKS, Outliers

_LEAST_MAGNITUDE = 999
"""A block whose values are all smaller than this skips the other tests, which cost far more."""
_PROBED_ROWS = 200
"""The number of evenly spaced rows from which each column's quartiles are estimated."""
_SUSPECT_RATIO = 10
"""A column is suspect if a value lies this many interquartile ranges outside its quartiles."""


@compiled
def _widen_ranges(X: Array, low: Array, high: Array) -> None:
    """Widen `low` and `high`, (n_columns,), to take in the values of `X` other than NaN."""
    for i in range(X.shape[0]):
        for k in range(X.shape[1]):
            value, least, most = X[i, k], low[k], high[k]
            low[k] = value if value < least else least
            high[k] = value if value > most else most


@np.errstate(over="ignore", invalid="ignore")
def _suspect_columns(X: Array) -> Array:
    """The columns of dense `X` that may hold wild values. Only these are worth a histogram."""
    low, high = np.full((2, X.shape[1]), [[np.inf], [-np.inf]], X.dtype)
    _widen_ranges(read_only(X), low, high)
    probe = np.sort(X[:: max(len(X) // _PROBED_ROWS, 1)], axis=0)  # NaN sorts last.
    n_values = np.count_nonzero(probe == probe, axis=0)
    lower, upper = np.take_along_axis(probe, (n_values - 1) * np.c_[[1, 3]] // 4, axis=0)
    margin = _SUSPECT_RATIO * (upper - lower)
    is_ordinary = (
        (low >= lower - margin) & (high <= upper + margin) & (n_values >= _PROBED_ROWS / 4)
    )
    return np.flatnonzero(~is_ordinary | np.isin(low, NO_DATA_MARKS))


@dataclass(frozen=True)
class Screening:
    """The number of NaN in some rows, and their wild values.

    A model keeps no ranges of its columns, so a value is judged against the rest of its block.
    That decides only a warning, and never a result.
    """

    n_missing: int = 0
    outliers: Outliers = field(default_factory=Outliers)

    @classmethod
    def of(
        cls, X: Matrix, name: str = "X", first: int | None = None, names: ColumnNames = None
    ) -> Self:
        """Screen one block, and refuse infinity. The other arguments are `count_missing`'s."""
        n_doubtful = count_beyond(X, _LEAST_MAGNITUDE)
        n_missing = count_missing(X, name, first, names) if n_doubtful else 0
        if n_doubtful == n_missing or sparse.issparse(X) or len(X) == 1:
            return cls(n_missing)
        suspects = _suspect_columns(X)
        found = Outliers.of(Bins.of(X[:, suspects])).columns if suspects.size else ()
        wild = (replace(one, column=int(suspects[one.column])) for one in found)
        return cls(n_missing, Outliers(tuple(wild)))

    @classmethod
    def merge(cls, parts: Sequence["Screening"]) -> Self:
        outliers = Outliers.merge([part.outliers for part in parts])
        return cls(sum(part.n_missing for part in parts), outliers)

    def warnings(self, place: str, names: ColumnNames) -> dict[str, str]:
        """The warning for each kind of value that was found. `place` says where they are."""
        found = {}
        if self.n_missing:
            found["missing"] = (
                f"{self.n_missing:,} missing values (NaN) in {place} were imputed, as in the fit."
            )
        if self.outliers:
            found["wild"] = (
                f"Wild values in {place} were used as they are, so their rows' results mean "
                f"little: {self.outliers.listed(names)}. {HOW_TO_DECLARE}"
            )
        return found
