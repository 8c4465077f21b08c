"""The error that imputing a row's missing values adds to a model's outputs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from dxnv.inference.coverage import squared_distances
from dxnv.numerics.matrices import Array, Matrix, as_dense
from dxnv.numerics.randomness import row_keys

_MOST_PROBES = 128
"""The rows on which the effect of lacking many columns is measured."""
_MOST_COLUMN_PROBES = 32
"""The rows on which each single column's effect is measured."""
_FEWEST_COLUMN_PROBES = 4
"""The floor on those rows, however many columns there are."""
_BLANKED_ROWS = 768
"""Roughly bounds those rows times the columns, since each costs a prediction."""
_MOST_BANDS = 256
"""More columns are blanked in runs of adjacent ones."""
_MOST_VALUES = 2**21
"""Bounds the memory of the blanked rows, and of their outputs."""
_MOST_RANK = 16
"""The directions that are kept of the columns' joint effects."""
_MOST_OVERLAP = 3.0
"""Bounds `Imputation.overlaps`, which is a ratio of noisy sums."""


def missing_values(X: Matrix) -> tuple[Array, Array] | None:
    """The positions of the rows with NaN, and a mask of their NaN. None if there are none."""
    values = X.data if sparse.issparse(X) else X
    if not (values.size and np.isnan(values.min())):
        return None
    is_missing = np.isnan(as_dense(X))
    rows = np.flatnonzero(is_missing.any(axis=1))
    return rows, is_missing[rows]


@dataclass(frozen=True)
class Probing:
    """A model's outputs for some probe rows, whole and with columns blanked.

    Arrays of outputs end in (n_probes, n_outputs). Columns are blanked in bands, which begin at
    `starts`, and are single columns unless there are very many.

    Attributes
    ----------
    changes
        For each band, what blanking it alone does to the first probes' outputs.
    blanked
        The outputs without the columns that are true in `masks`, (n_probes, n_columns).
    empty
        The outputs, (n_outputs,), of a row that is all NaN.
    """

    starts: Array
    whole: Array
    changes: Array
    masks: Array
    blanked: Array
    empty: Array

    @classmethod
    def of(cls, model: Callable[[Array], Array], X: Array, n_outputs: int) -> Self:
        """Probe `model`, in a single call, near its labelled rows `X`."""
        n_columns = X.shape[1]
        most_rows = max(_MOST_VALUES // max(n_columns, n_outputs), 4 * _FEWEST_COLUMN_PROBES)
        probes, mean = _probes(X[: min(2 * _MOST_PROBES, most_rows // 2)])
        n_bands = min(n_columns, _MOST_BANDS, most_rows // _FEWEST_COLUMN_PROBES)
        starts = np.arange(n_bands) * n_columns // n_bands
        count = np.clip(_BLANKED_ROWS // n_bands, _FEWEST_COLUMN_PROBES, _MOST_COLUMN_PROBES)
        few = probes[: min(count, most_rows // n_bands)]

        bands = np.searchsorted(starts, np.arange(n_columns), side="right") - 1
        in_band = np.arange(n_bands)[:, None] == bands
        singly = np.where(in_band[:, None], np.nan, few).reshape(-1, n_columns)
        keys = row_keys(np.arange(probes.size), seed=0).reshape(probes.shape)
        masks = keys < np.linspace(0, 1, len(probes))[:, None]
        parts = [probes, singly, np.where(masks, np.nan, probes), np.full((1, n_columns), np.nan)]
        ends = np.cumsum([len(part) for part in parts[:-1]])
        whole, without_band, blanked, empty = np.split(model(np.vstack(parts)), ends)

        # A few rows may be unusually near a column's mean, or far from it.
        usual, found = (in_band @ ((rows - mean) ** 2).mean(axis=0) for rows in (probes, few))
        corrections = np.sqrt(usual / np.where(found > 0, found, np.inf))[:, None, None]
        changes = without_band.reshape(n_bands, len(few), -1) - whole[: len(few)]
        return cls(starts, whole, changes * corrections, masks, blanked, empty[0])


def _probes(X: Array) -> tuple[Array, Array]:
    """Complete rows like those of `X`, and the columns' means.

    Each lies between a row and its nearest neighbour. At a labelled row itself, any change would
    also undo the model's fit to that label's noise.
    """
    is_known = ~np.isnan(X)
    mean = np.where(is_known, X, 0).sum(axis=0, dtype=float) / np.maximum(is_known.sum(axis=0), 1)
    centred = np.where(is_known, X - mean, 0)
    std = np.sqrt((centred**2).sum(axis=0) / np.maximum(is_known.sum(axis=0), 1))
    points = centred / np.where(std > 0, std, 1)
    distances = squared_distances(points[:_MOST_PROBES], points).round(6)
    neighbours = np.where(distances > 0, distances, np.inf).argmin(axis=1)
    between = (2 * points[:_MOST_PROBES] + points[neighbours]) / 3
    # Averaging has shrunk the columns.
    sizes = np.sqrt((between**2).mean(axis=0))
    return mean + between * std / np.where(sizes > 0, sizes, 1), mean


@dataclass(frozen=True)
class Imputation:
    """The mean squared change that imputing any set of columns makes to each of some outputs.

    It is the sum of each band's own `effects`, (n_bands, n_outputs), and of a term for each pair of
    bands, since correlated columns move the outputs together. That term is the product of the two
    bands' `directions`, (n_outputs, n_bands, rank), times `overlaps`, (n_outputs,), which make the
    sum right for a row that lacks every column. The bands begin at the columns `starts`.
    """

    starts: Array
    effects: Array
    directions: Array
    overlaps: Array

    @classmethod
    def of(cls, starts: Array, changes: Array, totals: Array) -> Self:
        """The model for `changes`, (n_bands, n_probes, n_outputs), from blanking single bands.

        `totals`, (n_outputs,), are the mean squared changes from blanking them all.
        """
        by_output = changes.transpose(2, 0, 1) / np.sqrt(changes.shape[1])
        vectors, values, _ = np.linalg.svd(by_output, full_matrices=False)
        directions = (vectors * values[:, None])[..., :_MOST_RANK]
        effects = (changes**2).mean(axis=1)
        pairs = _pair_terms(np.ones((1, len(starts))), directions)[0]
        overlaps = (totals - effects.sum(axis=0)) / np.where(np.abs(pairs) > 1e-12, pairs, np.inf)
        return cls(starts, effects, directions, overlaps.clip(0, _MOST_OVERLAP))

    def variances_without(self, is_missing: Array) -> Array:
        """The mean squared changes, (n_rows, n_outputs), for a mask of (n_rows, n_columns)."""
        shares = is_missing.astype(float)
        if len(self.starts) < shares.shape[1]:
            widths = np.diff(self.starts, append=shares.shape[1])
            shares = np.add.reduceat(shares, self.starts, axis=1) / widths
        singles = shares @ self.effects
        # Opposite effects cancel only in a linear model. This floor is about the largest of them.
        floors = shares**2 @ self.effects**2 / np.where(singles > 0, singles, 1)
        return np.maximum(singles + self.overlaps * _pair_terms(shares, self.directions), floors)

    def variances(self, X: Matrix) -> Array | None:
        """The mean squared changes for the rows `X`, or None if they have no NaN."""
        if not (missing := missing_values(X)):
            return None
        rows, is_missing = missing
        variances = np.zeros((X.shape[0], len(self.overlaps)))
        variances[rows] = self.variances_without(is_missing)
        return variances


def _pair_terms(shares: Array, directions: Array) -> Array:
    """For each row and output, the sum over pairs of missing bands of their directions' product."""
    return np.column_stack(
        [((shares @ one) ** 2).sum(axis=1) - shares**2 @ (one**2).sum(axis=1) for one in directions]
    )
