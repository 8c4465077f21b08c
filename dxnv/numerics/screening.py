"""Screening the rows given to a fitted model for missing and wild values, to warn of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from scipy import sparse

from dxnv.numerics.blocks import HOW_TO_DECLARE, ColumnNames
from dxnv.numerics.histograms import Bins
from dxnv.numerics.matrices import Matrix
from dxnv.numerics.outliers import Outliers

_LEAST_MAGNITUDE = 999
"""A block with only smaller values is spared the histogram, which costs far more than this test."""


@dataclass(frozen=True)
class Screening:
    """The number of NaN in some rows, and their wild values.

    A model keeps no ranges of its columns, so a value is judged against the rest of its block.
    That decides only a warning, and never a result.
    """

    n_missing: int = 0
    outliers: Outliers = field(default_factory=Outliers)

    @classmethod
    def of(cls, X: Matrix, n_missing: int) -> Self:
        """Screen one block, which holds `n_missing` NaN."""
        if sparse.issparse(X) or not X.size:
            return cls(n_missing)
        largest = max(np.fmax.reduce(X, axis=None), -np.fmin.reduce(X, axis=None))
        if largest < _LEAST_MAGNITUDE:
            return cls(n_missing)
        return cls(n_missing, Outliers.of(Bins.of(X)))

    @classmethod
    def merge(cls, parts: Sequence["Screening"]) -> Self:
        outliers = Outliers.merge([part.outliers for part in parts])
        return cls(sum(part.n_missing for part in parts), outliers)

    def warnings(self, place: str, names: ColumnNames) -> dict[str, str]:
        """The warning for each kind of value that was found. `place` says where they are."""
        found = {}
        if self.n_missing:
            found["missing"] = (
                f"{self.n_missing:,} missing values (NaN) were imputed as in fit, in {place}."
            )
        if self.outliers:
            found["wild"] = (
                f"Wild values in {place} were used as they are, so their rows' results mean "
                f"little: {self.outliers.listed(names)}. {HOW_TO_DECLARE}"
            )
        return found
