"""Novelty: a row's distance to the nearest labelled row, relative to a threshold.

This is the area of applicability of Meyer and Pebesma (Methods in Ecology and Evolution 12, 2021).
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from dxnv.inference.conformal import ranks_of
from dxnv.numerics.kernels.bases import FusedLoops, Landmarks, batches, evaluate_scaled
from dxnv.numerics.kernels.kernels import Kernel
from dxnv.numerics.kernels.warping import Warp, WarpedLandmarks
from dxnv.numerics.matrices import Array, Matrix, rows_holding, squared_norms, stack
from dxnv.numerics.randomness import first_copies
from dxnv.numerics.solvers.bandwidth import PROBE_ROWS, median_heuristic_gamma
from dxnv.numerics.survey.extremes import Extremes, compressed
from dxnv.numerics.survey.scaling import ColumnStats
from dxnv.numerics.targets import group_shares

FALSE_ALARMS = 0.05
"""The share of new rows, drawn like the labelled ones, whose novelty is above 1."""
_MOST_ROWS = 2000
"""Bounds the labelled rows that a model keeps, and the rows that give the columns' ranges."""
_MOST_VALUES = 2**19
"""Bounds those rows times their columns, so that fewer wide rows are kept."""
_FEWEST_ROWS = 200
"""The floor on that bound, however wide the rows are."""
_HELD_OUT_ROWS = 500
"""Labelled rows whose distances to the others set the threshold."""
_SMALLEST_RADIUS = 1e-9
"""The threshold when all the labelled rows are identical."""
_FEWEST_FUSED_ROWS = 2000
"""Fewer rows are not worth setting up the fused loop."""
_LEAST_FUSED_SHARE = 1e-3
"""A squared distance of this share of a squared norm has about four digits in float32."""
_LOG2_E = math.log2(math.e)
_TANIMOTO = Kernel("tanimoto")


def _most_rows(X: Matrix) -> int:
    return int(np.clip(rows_holding(X, _MOST_VALUES), _FEWEST_ROWS, _MOST_ROWS))


def neutral_space(sample: Matrix, learned: Warp | None = None) -> Landmarks:
    """A general-purpose metric space for rows like `sample`, as a basis without landmarks.

    A dense column is mapped to its rank plus its value over its range. Sparse rows use the Tanimoto
    kernel. With a `learned` metric, half of the columns' weight follows their importance in it, and
    the other half stays equal, so that no column is ignored.
    """
    if sparse.issparse(sample):
        return Landmarks(None, _TANIMOTO, sample[:0])
    sample = sample[: _most_rows(sample)].astype(np.float64)
    mean = ColumnStats.of(sample).mean
    sample = np.where(np.isnan(sample), mean, sample)
    warp = Warp.to_ranks_and_ranges(sample, mean)
    # A column that is constant here must still show a row that differs in it.
    warp = replace(warp, slopes=np.where(warp.slopes > 0, warp.slopes, 1.0))
    if learned:
        importances = learned.column_importances(sample)
        warp = warp.stretched(np.sqrt((1 + len(mean) * importances) / 2))
    gamma = median_heuristic_gamma(Kernel("matern"), warp(sample[:PROBE_ROWS]))
    return WarpedLandmarks.through(warp, Kernel("matern", gamma))


def squared_distances(points: Matrix, others: Matrix) -> Array:
    """Pairwise squared distances between points of a `neutral_space`, (n_points, n_others).

    They are Euclidean for dense points, and 1 minus the Tanimoto kernel for sparse ones.
    """
    if sparse.issparse(points):
        distances = 1 - evaluate_scaled(points, _TANIMOTO.kernel_parameters(others))
    else:
        distances = points @ (-2 * others.T)
        distances += squared_norms(points)[:, None]
        distances += squared_norms(others)
    return np.maximum(distances, 0, out=distances)


def nearest(points: Matrix, others: Matrix) -> tuple[Array, Array]:
    """For each point, the position of the nearest of `others`, and the squared distance to it."""
    positions = np.empty(points.shape[0], np.intp)
    distances = np.empty(points.shape[0])
    is_sparse = sparse.issparse(points)
    # For a point x, `[x, 1] @ factors` is its squared distances minus x.x, with the same argmin.
    factors = None if is_sparse else np.vstack([-2 * others.T, squared_norms(others)])
    for span in batches(points.shape[0], others.shape[0]):
        batch = points[span]
        if is_sparse:
            to_all = squared_distances(batch, others)
            positions[span], distances[span] = to_all.argmin(axis=1), to_all.min(axis=1)
        else:
            positions[span] = (np.c_[batch, np.ones(len(batch))] @ factors).argmin(axis=1)
            distances[span] = squared_norms(batch - others[positions[span]])
    return positions, distances


@dataclass(frozen=True)
class Coverage:
    """The area of applicability: all points within `radius` of a landmark of `known`."""

    known: Landmarks
    radius: float
    extremes: Extremes | None = None

    @classmethod
    def of(
        cls,
        labelled: Matrix,
        sample: Matrix,
        learned: Warp | None = None,
        *,
        groups: Array | None = None,
    ) -> Self:
        """The coverage of the first `labelled` rows, in a `neutral_space` of them and `sample`.

        The radius is a conformal quantile of the labelled rows' distances to the nearest row of
        another of their `groups`. Copies of a row count as one.
        """
        labelled = labelled[: _most_rows(labelled)]
        half = _most_rows(labelled) // 2
        space = neutral_space(stack([sample[:half], labelled[:half]]), learned)
        distinct = first_copies(labelled)
        known = space.with_landmarks(labelled[distinct])
        if len(known) < 2:
            return cls(known, _SMALLEST_RADIUS)
        distances = squared_distances(known.points[:_HELD_OUT_ROWS], known.points)
        codes = distinct if groups is None or not np.ptp(groups[distinct]) else groups[distinct]
        distances[codes[:_HELD_OUT_ROWS, None] == codes] = np.inf
        held_out = np.sqrt(distances.min(axis=1))
        order = np.argsort(held_out)
        weights = group_shares(codes[:_HELD_OUT_ROWS], len(order))[order]
        radius = np.interp(1 - FALSE_ALARMS, ranks_of(weights), held_out[order])
        return cls(known, max(float(radius), _SMALLEST_RADIUS))

    def __call__(self, X: Matrix, dtype: DTypeLike = np.float64) -> Array:
        """Each raw row's novelty, (n_rows,): its distance over the radius.

        Many dense rows are compared in float32 if `dtype` is that, and if it is precise enough.
        """
        may_fuse = np.dtype(dtype) == np.float32 and isinstance(X, np.ndarray)
        if not (may_fuse and len(X) >= _FEWEST_FUSED_ROWS and (fused := self._fused[np.float32])):
            return self._exact(X)
        squares = fused(compressed(X, self.extremes), least=True)[:, 0]
        novelty = np.sqrt(np.abs(squares) / _LOG2_E) / self.radius
        # Rounding is a share of the points' squared norms, and would swamp a short distance.
        near = np.flatnonzero(squares < _LEAST_FUSED_SHARE * squared_norms(self.known.points).max())
        novelty[near] = self._exact(X[near])
        return novelty

    @cached_property
    def _fused(self) -> FusedLoops:
        """The loop whose profile's argument is the squared distance, times `_LOG2_E`."""
        return FusedLoops(replace(self.known, kernel=Kernel("rbf")), np.ones((len(self.known), 1)))

    def _exact(self, X: Matrix) -> Array:
        distances = np.empty(X.shape[0])
        width = 1 if self.known.scaling is None else X.shape[1]
        for span in batches(X.shape[0], 4 * width):
            points = self.known.with_landmarks(compressed(X[span], self.extremes)).points
            distances[span] = nearest(points, self.known.points)[1]
        return np.sqrt(distances) / self.radius
