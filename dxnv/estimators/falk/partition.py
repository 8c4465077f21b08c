"""Cutting space into cells of a bounded number of labelled rows, and sorting rows into them."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from dxnv.numerics.blocks import Block
from dxnv.numerics.jit import compiled
from dxnv.numerics.matrices import Array, read_only
from dxnv.numerics.randomness import row_keys
from dxnv.numerics.scaling import Scaling
from dxnv.numerics.targets import ClassCoding, Coding, class_codes

SAMPLED_PER_CELL = 400
"""Cells are planned on a sample with this many rows for each full cell."""
# A planned cell of this share exceeds the cap only by a sampling error of six deviations.
_FULLEST = 0.75
# Beyond this, a squared distance over a radius could overflow float32.
_FURTHEST = 1e9
_DIRECTION_ROWS = 2000


def as_points(X: Array, scaling: Scaling) -> Array:
    """Rows as local models see them: scaled in float64, and then float32."""
    return _scale(read_only(X), scaling.mean, scaling.centre, scaling.scale)


@compiled
def _scale(X: Array, mean: Array, centre: Array, scale: Array) -> Array:
    points = np.empty(X.shape, np.float32)
    for i in range(X.shape[0]):
        for k in range(X.shape[1]):
            value = ((X[i, k] if X[i, k] == X[i, k] else mean[k]) - centre[k]) / scale[k]
            points[i, k] = min(max(value, -_FURTHEST), _FURTHEST)
    return points


@compiled
def _height(point: Array, normal: Array) -> float:
    height = 0.0
    for k in range(point.size):
        height += point[k] * normal[k]
    return height


@compiled
def _descend(points: Array, normals: Array, thresholds: Array, children: Array) -> Array:
    cells = np.zeros(len(points), np.int32)
    for i in range(len(points) if len(thresholds) else 0):
        node = 0
        while node >= 0:
            node = children[node, np.int64(_height(points[i], normals[node]) > thresholds[node])]
        cells[i] = ~node
    return cells


@dataclass(frozen=True)
class Partition:
    """A tree of hyperplanes. A child is another node's number, or the complement of a cell's."""

    normals: Array
    thresholds: Array
    children: Array

    def __len__(self) -> int:
        return len(self.thresholds) + 1

    def cells_of(self, points: Array) -> Array:
        return _descend(points, self.normals, self.thresholds, self.children)

    @classmethod
    def plan(cls, points: Array, masses: Array, most: float) -> Self:
        """Splits along principal directions until no cell's mass is over `most`."""
        normals: list[Array] = []
        thresholds: list[float] = []
        children: list[list[int]] = []
        cells = iter(range(len(points) + 1))

        def split(rows: Array, pieces: int) -> int:
            if (mass := masses[rows].sum()) > most * pieces:
                # The slack lets cuts be a little uneven.
                pieces = int(np.ceil(1.02 * mass / most))
            cut = _cut(points[rows], masses[rows], pieces) if pieces > 1 else None
            if cut is None:
                return ~next(cells)
            node = len(thresholds)
            normals.append(cut[0])
            thresholds.append(cut[1])
            children.append([])
            above = points[rows] @ cut[0] > cut[1]
            children[node] = [split(rows[~above], pieces // 2), split(rows[above], -(-pieces // 2))]
            return node

        split(np.arange(len(points)), 1)
        return cls(
            np.array(normals).reshape(len(thresholds), points.shape[1]),
            np.array(thresholds, dtype=float),
            np.array(children, dtype=np.int32).reshape(len(thresholds), 2),
        )


def _cut(points: Array, masses: Array, pieces: int) -> tuple[Array, float] | None:
    """A plane that leaves each side a whole number of even pieces; None if all rows are alike."""
    sample = points[:_DIRECTION_ROWS].astype(np.float64)
    normal = np.linalg.eigh(np.atleast_2d(np.cov(sample.T, ddof=0)))[1][:, -1]
    normal *= np.sign(normal[np.abs(normal).argmax()])
    heights = points @ normal
    order = np.argsort(heights)
    heights, below = heights[order], np.cumsum(masses[order])
    # Copies of a row cannot be parted, and their heights may differ by rounding.
    gaps = np.flatnonzero(np.diff(heights) > 1e-12 * np.abs(heights).max())
    if not gaps.size:
        return None
    at = gaps[np.abs(below[gaps] - below[-1] * (pieces // 2) / pieces).argmin()]
    return normal, float(heights[at] + heights[at + 1]) / 2


def _as_bytes(points: Array) -> Array:
    return np.ascontiguousarray(points + np.float32(0)).view(f"V{4 * points.shape[1]}")[:, 0]


@dataclass(frozen=True)
class Duplicates:
    """Points with so many copies that they could overfill a cell, and the share of each to keep.

    A neighbourhood takes a random few of the copies anyway, so no model misses the rest.
    """

    points: Array
    shares: Array

    def share_of(self, points: Array) -> Array:
        shares = np.ones(len(points))
        suspects = np.flatnonzero(np.isin(points[:, 0], self.points[:, 0]))
        if suspects.size:
            known, asked = _as_bytes(self.points), _as_bytes(points[suspects])
            at = np.minimum(np.searchsorted(known, asked), len(known) - 1)
            shares[suspects] = np.where(known[at] == asked, self.shares[at], 1)
        return shares


@dataclass(frozen=True)
class CellPlan:
    """How labelled rows become examples in cells."""

    scaling: Scaling
    coding: Coding
    partition: Partition
    crowds: Duplicates
    seed: int

    @classmethod
    def plan(
        cls, scaling: Scaling, coding: Coding, sample: Array, n_rows: int, cell_size: int, seed: int
    ) -> Self:
        """From a uniform `sample` of the `n_rows` labelled rows."""
        points = as_points(sample if n_rows > cell_size else sample[:0], scaling)
        mass = n_rows / len(sample)
        _, firsts, counts = np.unique(_as_bytes(points), return_index=True, return_counts=True)
        shares = cell_size / 4 / (mass * counts)
        crowded = (shares < 1) & (counts > 1)
        crowds = Duplicates(points[firsts[crowded]], shares[crowded])
        most = cell_size * (_FULLEST if mass > 1 or crowded.any() else 1)
        partition = Partition.plan(points, mass * crowds.share_of(points), most)
        return cls(scaling, coding, partition, crowds, seed)

    @property
    def n_scores(self) -> int:
        return len(self.coding.names if isinstance(self.coding, ClassCoding) else self.coding)

    @property
    def record(self) -> np.dtype[Any]:
        """An example: a point, its targets or its class's code, and its weight."""
        n_targets = 1 if isinstance(self.coding, ClassCoding) else len(self.coding)
        point = ("point", "<f4", self.scaling.mean.shape)
        return np.dtype([("targets", "<f8", (n_targets,)), ("weight", "<f4"), point], align=True)

    def sort(self, block: Block) -> tuple[Array, Array]:
        """The block's examples in the order of their cells, and the number in each cell."""
        labels = block.labels
        examples = np.zeros(len(labels), self.record)
        X = block.X if len(labels) == len(block) else block.X[labels.positions]
        examples["point"] = points = as_points(X, self.scaling)
        if isinstance(self.coding, ClassCoding):
            codes = class_codes(self.coding.names, labels.values)
            examples["targets"][:, 0] = codes
            examples["weight"] = labels.weights * self.coding.class_weights[codes]
        else:
            examples["targets"] = labels.values.reshape(examples["targets"].shape)
            examples["weight"] = labels.weights
        kept = examples["weight"] > 0
        if self.crowds.shares.size:
            keys = row_keys(block.first + labels.positions, self.seed)
            kept &= keys < self.crowds.share_of(points)
        n_cells = len(self.partition)
        cells = np.where(kept, self.partition.cells_of(points), n_cells)
        order = np.argsort(cells.astype(np.min_scalar_type(n_cells)), kind="stable")
        return pick(examples, order[: kept.sum()]), np.bincount(cells, minlength=n_cells)[:n_cells]


def pick(examples: Array, rows: Array) -> Array:
    """`examples[rows]`, which NumPy would copy field by field."""
    return np.take(examples.view(f"V{examples.itemsize}"), rows).view(examples.dtype)
