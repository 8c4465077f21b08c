"""Partitioning space into cells of a bounded number of labelled rows, and sorting rows into them.

A *point* is a row after scaling, in float32. An *example* is a record of a labelled row's point,
targets and weight.
"""

import itertools
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from dxnv.numerics.blocks import Block
from dxnv.numerics.jit import compiled
from dxnv.numerics.kernels.bases import batches
from dxnv.numerics.kernels.warping import Warp
from dxnv.numerics.matrices import Array, read_only
from dxnv.numerics.randomness import row_keys
from dxnv.numerics.solvers.additive import Additive
from dxnv.numerics.survey.scaling import Scaling
from dxnv.numerics.targets import ClassCoding, Coding, RealCoding, class_codes

SAMPLED_PER_CELL = 400
"""Sampled rows per full cell, in the sample on which the partition is planned."""

_PLANNED_FILL = 0.75
"""The planned share of a cell's limit. Overflowing it takes a six-sigma sampling error."""

_CUT_SLACK = 1.02
"""Room is planned for this multiple of the rows, so that cuts may be a little uneven."""

_DUPLICATE_FILL = 0.25
"""The share of a cell that copies of one point may fill, since no cut can separate them."""

_DIRECTION_ROWS = 2000
"""Bounds the rows, and so the time, for estimating a cut's principal direction."""

_PROJECTION_ROUNDING = 1e-12
"""Projections count as equal if they differ by less than this share of the largest."""

_LARGEST_COORDINATE = 1e9
"""Beyond this, a squared distance over a radius could overflow float32."""


def as_points(X: Array, scaling: Scaling | Warp) -> Array:
    """Rows as local models see them: imputed and scaled in float64, then clipped, as float32."""
    if isinstance(scaling, Scaling):
        return _scale(read_only(X), scaling.mean, scaling.centre, scaling.scale)
    points = np.empty(X.shape, np.float32)
    for span in batches(len(X), 4 * X.shape[1]):
        points[span] = scaling(X[span]).clip(-_LARGEST_COORDINATE, _LARGEST_COORDINATE)
    return points


def example_type(n_columns: int, n_targets: int) -> np.dtype[np.void]:
    """The dtype of an example."""
    fields = [("targets", "<f8", (n_targets,)), ("weight", "<f4"), ("point", "<f4", (n_columns,))]
    return np.dtype(fields, align=True)


def points_of(examples: Array) -> Array:
    """The examples' points as one contiguous array, (n_examples, n_columns)."""
    return np.ascontiguousarray(examples["point"])


def take_examples(examples: Array, rows: Array) -> Array:
    """`examples[rows]`, copied as whole records. NumPy would copy them field by field."""
    return np.take(examples.view(f"V{examples.itemsize}"), rows).view(examples.dtype)


@compiled
def _scale(X: Array, mean: Array, centre: Array, scale: Array) -> Array:
    """The points of `X`, (n_rows, n_columns). The other arrays are (n_columns,)."""
    points = np.empty(X.shape, np.float32)
    for i in range(X.shape[0]):
        for k in range(X.shape[1]):
            imputed = X[i, k] if X[i, k] == X[i, k] else mean[k]  # Only NaN differs from itself.
            value = (imputed - centre[k]) / scale[k]
            points[i, k] = min(max(value, -_LARGEST_COORDINATE), _LARGEST_COORDINATE)
    return points


@compiled
def _descend(points: Array, normals: Array, thresholds: Array, children: Array) -> Array:
    """The cell, (n_rows,), of each of `points`. The other arrays are a `Partition`'s."""
    cells = np.empty(len(points), np.int32)
    for i in range(len(points)):
        node = 0
        while node >= 0:
            projection = 0.0
            for k in range(points.shape[1]):
                projection += points[i, k] * normals[node, k]
            node = children[node, np.int64(projection > thresholds[node])]
        cells[i] = ~node
    return cells


@dataclass(frozen=True)
class Partition:
    """A binary space partition: a tree of hyperplanes, whose leaves are the cells.

    A child is another node's number, or the bitwise complement of a cell's. A point goes to the
    second child if its projection on the node's normal is above the threshold.
    """

    normals: Array  # (n_nodes, n_columns)
    thresholds: Array  # (n_nodes,)
    children: Array  # (n_nodes, 2)

    def __len__(self) -> int:
        """The number of cells."""
        return len(self.thresholds) + 1

    def cells_of(self, points: Array) -> Array:
        """The number of the cell that holds each point."""
        if len(self) == 1:
            return np.zeros(len(points), np.int32)
        return _descend(points, self.normals, self.thresholds, self.children)

    @classmethod
    def plan(cls, points: Array, masses: Array, most_mass: float) -> Self:
        """Split along principal directions until no cell's mass is over `most_mass`.

        `points` is a sample, and a point's mass is the number of rows that it stands for.
        """
        normals: list[Array] = []
        thresholds: list[float] = []
        children: list[list[int]] = []
        cell_numbers = itertools.count()

        def split(rows: Array, n_cells: int) -> int:
            """Cut `rows` into `n_cells`, or more if needed. Returns the subtree as a child."""
            mass = masses[rows].sum()
            if mass > most_mass * n_cells:
                n_cells = int(np.ceil(_CUT_SLACK * mass / most_mass))
            cut = _principal_cut(points[rows], masses[rows], n_cells) if n_cells > 1 else None
            if cut is None:
                return ~next(cell_numbers)
            node = len(thresholds)
            normals.append(cut.normal)
            thresholds.append(cut.threshold)
            children.append([])
            above = points[rows] @ cut.normal > cut.threshold
            n_below = n_cells // 2
            children[node] = [split(rows[~above], n_below), split(rows[above], n_cells - n_below)]
            return node

        split(np.arange(len(points)), 1)
        return cls(
            normals=np.array(normals).reshape(len(thresholds), points.shape[1]),
            thresholds=np.array(thresholds, dtype=float),
            children=np.array(children, dtype=np.int32).reshape(len(thresholds), 2),
        )


class _Hyperplane(NamedTuple):
    normal: Array
    threshold: float


def _principal_cut(points: Array, masses: Array, n_cells: int) -> _Hyperplane | None:
    """A hyperplane across the first principal component, or None if all the points are equal.

    The mass below it is as near as possible to that of `n_cells // 2` equal cells.
    """
    sample = points[:_DIRECTION_ROWS].astype(np.float64)
    _, directions = np.linalg.eigh(np.atleast_2d(np.cov(sample.T, ddof=0)))
    normal = directions[:, -1]
    normal *= np.sign(normal[np.abs(normal).argmax()])  # An eigenvector's sign is arbitrary.
    projections = points @ normal
    order = np.argsort(projections)
    projections = projections[order]
    mass_below = np.cumsum(masses[order])
    # Copies of a row cannot be parted, and their projections may differ by rounding.
    gaps = np.flatnonzero(np.diff(projections) > _PROJECTION_ROUNDING * np.abs(projections).max())
    if not gaps.size:
        return None
    wanted_mass = mass_below[-1] * (n_cells // 2) / n_cells
    at = gaps[np.abs(mass_below[gaps] - wanted_mass).argmin()]
    return _Hyperplane(normal, float(projections[at] + projections[at + 1]) / 2)


def as_bytes(points: Array) -> Array:
    """Each point as one value that can be sorted and compared. Adding 0 turns -0.0 into 0.0."""
    return np.ascontiguousarray(points + np.float32(0)).view(f"V{4 * points.shape[1]}")[:, 0]


@dataclass(frozen=True)
class Duplicates:
    """Points with so many copies that they could overfill a cell, and the share of each to keep.

    A neighbourhood takes a random few of the copies anyway, so no model misses the rest.
    """

    points: Array  # (n, n_columns), sorted by their bytes
    shares: Array  # (n,)

    @classmethod
    def of(cls, sample: Array, rows_per_point: float, cell_size: int) -> Self:
        """Find them in a sample of points, each of which stands for `rows_per_point` rows."""
        _, firsts, counts = np.unique(as_bytes(sample), return_index=True, return_counts=True)
        shares = cell_size * _DUPLICATE_FILL / (rows_per_point * counts)
        too_common = (shares < 1) & (counts > 1)
        return cls(sample[firsts[too_common]], shares[too_common])

    def share_of(self, points: Array) -> Array:
        """The chance of keeping each of `points`, which is 1 unless it is listed here."""
        shares = np.ones(len(points))
        suspects = np.flatnonzero(np.isin(points[:, 0], self.points[:, 0]))
        if suspects.size:
            known, asked = as_bytes(self.points), as_bytes(points[suspects])
            at = np.minimum(np.searchsorted(known, asked), len(known) - 1)
            shares[suspects] = np.where(known[at] == asked, self.shares[at], 1)
        return shares


@dataclass(frozen=True)
class CellPlan:
    """The plan for turning about `n_rows` labelled rows into examples, and assigning their cells.

    With an `additive` stage, the examples' targets are its residuals.
    """

    scaling: Scaling | Warp
    coding: Coding
    partition: Partition
    duplicates: Duplicates
    n_rows: int
    seed: int
    additive: Additive | None = None

    @classmethod
    def from_sample(
        cls,
        sample: Array,
        *,
        scaling: Scaling | Warp,
        coding: Coding,
        n_rows: int,
        cell_size: int,
        seed: int,
    ) -> Self:
        """Plan cells of at most `cell_size` rows, from a uniform `sample` of the `n_rows`."""
        # Rows that all fit in one cell need no cuts and no thinning.
        points = as_points(sample if n_rows > cell_size else sample[:0], scaling)
        rows_per_point = n_rows / len(sample)
        duplicates = Duplicates.of(points, rows_per_point, cell_size)
        sizes_are_estimates = rows_per_point > 1 or duplicates.shares.size > 0
        partition = Partition.plan(
            points,
            masses=rows_per_point * duplicates.share_of(points),
            most_mass=cell_size * _PLANNED_FILL if sizes_are_estimates else cell_size,
        )
        return cls(scaling, coding, partition, duplicates=duplicates, n_rows=n_rows, seed=seed)

    @property
    def local_coding(self) -> Coding:
        """The coding of the examples' targets. The residuals of two classes are real values."""
        if self.additive and isinstance(self.coding, ClassCoding):
            return RealCoding(mean=np.zeros(1), scale=np.ones(1))
        return self.coding

    @property
    def n_scores(self) -> int:
        """The number of scores that a local model gives a query: one for each class or target."""
        coding = self.local_coding
        return len(coding.names) if isinstance(coding, ClassCoding) else len(coding)

    @property
    def record(self) -> np.dtype[np.void]:
        """The dtype of an example: its targets or its class's code, its weight and its point."""
        n_targets = 1 if isinstance(self.coding, ClassCoding) else len(self.coding)
        return example_type(len(self.scaling.mean), n_targets)

    def examples(self, X: Array, y: Array, weights: Array) -> Array:
        """The examples of labelled rows."""
        examples = np.zeros(len(X), self.record)
        examples["point"] = as_points(X, self.scaling)
        if isinstance(self.coding, ClassCoding):
            codes = class_codes(self.coding.names, y)
            examples["targets"][:, 0] = 2 * codes - 1 if self.additive else codes
            examples["weight"] = weights * self.coding.class_weights[codes]
        else:
            examples["targets"] = y.reshape(examples["targets"].shape)
            examples["weight"] = weights
        if self.additive:
            examples["targets"] -= self.additive(X)
        return examples

    def sort(self, block: Block) -> tuple[Array, Array]:
        """The block's examples in the order of their cells, and the number in each cell.

        Rows without weight are dropped, and so are the surplus copies of `duplicates`.
        """
        labels = block.labels
        X = block.X if len(labels) == len(block) else block.X[labels.positions]
        examples = self.examples(X, labels.values, labels.weights)
        points = points_of(examples)

        kept = examples["weight"] > 0
        if self.duplicates.shares.size:
            keys = row_keys(block.first + labels.positions, self.seed)
            kept &= keys < self.duplicates.share_of(points)

        # Dropped rows go to one cell past the last, and so to the end of the order.
        n_cells = len(self.partition)
        cells = np.where(kept, self.partition.cells_of(points), n_cells)
        order = order_by_cell(cells, n_cells)
        counts = np.bincount(cells, minlength=n_cells)[:n_cells]
        return take_examples(examples, order[: kept.sum()]), counts


def order_by_cell(cells: Array, n_cells: int) -> Array:
    """A stable argsort of cell numbers up to `n_cells`. NumPy sorts narrow integers by radix."""
    return np.argsort(cells.astype(np.min_scalar_type(n_cells)), kind="stable")
