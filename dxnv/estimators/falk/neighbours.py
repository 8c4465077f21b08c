"""Exact nearest neighbours by a scan of leaves, which skips those whose box is too far away.

In few columns that prunes like a k-d tree. In many it is a plain vectorised scan, which is then
the fastest way to find a thousand neighbours. Points are float32, of shape (n_rows, n_columns).
Distances and radii are squared throughout.

A *key* is an int64 with a distance's bits in its high half and a row's position in its low half.
Keys sort by distance, and then by position.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from dxnv.numerics.jit import compiled, use_widest_vectors
from dxnv.numerics.matrices import Array

LEAF = 128
"""The rows in a leaf. Larger leaves give longer vector loops, and smaller ones prune more."""

_BOUND_SLACK = 0.9999
"""Keeps lower bounds a little low, so that rounding never hides a neighbour."""

_POSITION_MASK = 0xFFFFFFFF


def spatial_order(points: Array) -> Array:
    """A permutation in which near rows are mostly adjacent: that of a k-d tree's leaves."""
    return KDTree(points, leafsize=LEAF // 2, compact_nodes=False).indices


class Leaves(NamedTuple):
    """The search index: runs of `LEAF` consecutive rows, each with its bounding box."""

    n_rows: int
    blocks: Array  # (n_leaves, n_columns, LEAF), padded with infinity
    lows: Array  # (n_columns, n_leaves)
    highs: Array  # (n_columns, n_leaves)


@compiled
def leaves_of(points: Array) -> Leaves:
    """The search index of `points`. It is exact in any order, and fast in `spatial_order`."""
    n_leaves = (len(points) + LEAF - 1) // LEAF
    n_columns = points.shape[1]
    blocks = np.full((n_leaves, n_columns, LEAF), np.inf, np.float32)
    lows = np.full((n_columns, n_leaves), np.inf, np.float32)
    highs = -lows
    for i in range(len(points)):
        leaf = i // LEAF
        for k in range(n_columns):
            x = points[i, k]
            blocks[leaf, k, i % LEAF] = x
            lows[k, leaf] = min(lows[k, leaf], x)
            highs[k, leaf] = max(highs[k, leaf], x)
    return Leaves(len(points), blocks, lows, highs)


@compiled
def box_distances(lows: Array, highs: Array, point: Array) -> Array:
    """Lower bounds, (n_boxes,), on the distance from `point` to anything in each box.

    `lows` and `highs` are (n_columns, n_boxes), and `point` is (n_columns,).
    """
    use_widest_vectors()
    bounds = np.zeros(lows.shape[1], np.float32)
    for k in range(point.size):
        x, low, high = point[k], lows[k], highs[k]
        for j in range(bounds.size):
            gap = max(max(low[j] - x, x - high[j]), np.float32(0)) * np.float32(_BOUND_SLACK)
            bounds[j] += gap * gap
    return bounds


@compiled
def _leaf_distances(blocks: Array, leaf: int, point: Array, out: Array) -> None:
    """Write into `out`, (LEAF,), the distances from `point` to a leaf of `Leaves.blocks`."""
    use_widest_vectors()
    for j in range(LEAF):
        out[j] = 0
    for k in range(point.size):
        x = point[k]
        for j in range(LEAF):
            out[j] += (x - blocks[leaf, k, j]) * (x - blocks[leaf, k, j])


@compiled
def _count_within(distances: Array, radius: np.float32) -> int:
    """How many of `distances`, (LEAF,), are at most `radius`."""
    use_widest_vectors()
    count = np.int32(0)
    for j in range(LEAF):
        count = np.int32(count + np.int32(distances[j] <= radius))
    return int(count)


@compiled
def _distance_of(key: np.int64) -> np.float32:
    return np.int32(key >> 32).view(np.float32)


@compiled
def _partial_sort(keys: Array, first: int, last: int) -> None:
    """Quicksort distinct `keys`, (n,), in place, until positions `first` to `last` are right.

    numba's own `partition` and `sort` are slower, and take seconds to compile.
    """
    spans = [(0, len(keys) - 1)]
    while spans:
        low, high = spans.pop()
        if low >= high or high < first or low > last:
            continue
        middle = (low + high) // 2
        pivot = keys[middle]
        keys[middle] = keys[high]
        boundary = low
        for at in range(low, high):
            # Without a branch: every key is swapped, and only a smaller one moves the boundary.
            key = keys[at]
            keys[at], keys[boundary] = keys[boundary], key
            boundary += key < pivot
        keys[high], keys[boundary] = keys[boundary], pivot
        spans.append((low, boundary - 1))
        spans.append((boundary + 1, high))


@compiled
def _nearest_keys(leaves: Leaves, point: Array, bounds: Array, count: int) -> Array:
    """The keys, (count,), of the rows nearest to `point`, in order.

    `point` is (n_columns,), and `bounds`, (n_leaves,), are its `box_distances`.
    """
    n_leaves = len(bounds)
    keys = np.empty(2 * count + LEAF, np.int64)
    filled = 0
    radius = np.float32(np.inf)
    distances = np.empty(LEAF, np.float32)
    bits = distances.view(np.int32)
    # Starting around the nearest leaf shrinks the radius early.
    start = max(int(bounds.argmin()) - count // LEAF, 0)
    for turn in range(start, start + n_leaves):
        leaf = turn - n_leaves if turn >= n_leaves else turn
        if bounds[leaf] > radius:
            continue
        _leaf_distances(leaves.blocks, leaf, point, distances)
        if not _count_within(distances, radius):
            continue
        for j in range(min(LEAF, leaves.n_rows - leaf * LEAF)):
            # Without a branch: every key is written, and those beyond the radius overwritten.
            keys[filled] = np.int64(bits[j]) << 32 | (leaf * LEAF + j)
            filled += distances[j] <= radius
        if filled >= 2 * count:
            _partial_sort(keys[:filled], count - 1, count - 1)
            filled = count
            radius = _distance_of(keys[count - 1])
    _partial_sort(keys[:filled], np.int64(0), count - 1)
    return keys[:count].copy()


@compiled
def nearest(leaves: Leaves, queries: Array, count: int) -> Array:
    """The positions, (n_queries, count), of each query's nearest rows, nearest first."""
    positions = np.empty((len(queries), count), np.int32)
    for i in range(len(queries)):
        bounds = box_distances(leaves.lows, leaves.highs, queries[i])
        for rank, key in enumerate(_nearest_keys(leaves, queries[i], bounds, count)):
            positions[i, rank] = key & _POSITION_MASK
    return positions


class Cover(NamedTuple):
    """Neighbourhoods that cover a set of rows.

    A row's owner is the centre among whose neighbours it ranks best. Only the rows that were to be
    covered have a valid owner.
    """

    centres: Array  # (n_centres,): positions among the rows
    neighbourhoods: Array  # (n_centres, n_neighbours): positions, nearest first
    radii: Array  # (n_centres,): the distance to the last neighbour
    owners: Array  # (n_rows,): positions in `centres`


def cover(points: Array, *, n_to_cover: int, n_neighbours: int, n_inner: int) -> Cover:
    """Cover the first `n_to_cover` of `points` by a farthest-first traversal.

    Centres are added until each of those rows is among the `n_inner` nearest of one. Copies of a
    centre count as covered, since another centre there would have the same rows.
    """
    leaves = leaves_of(points)
    gaps = np.full((len(leaves.blocks), LEAF), -1, np.float32)
    gaps.reshape(-1)[:n_to_cover] = np.inf
    owners = np.zeros(len(points), np.int32)
    centres, keys = _farthest_first(
        points,
        leaves,
        gaps=gaps,
        widest_gaps=gaps.max(axis=1),
        best_ranks=np.full(len(points), n_neighbours),
        owners=owners,
        n_neighbours=n_neighbours,
        n_inner=n_inner,
    )
    # Little-endian keys alternate a position with a distance.
    halves = np.array(keys, "<i8").view("<i4")
    return Cover(
        centres=np.array(centres),
        neighbourhoods=np.ascontiguousarray(halves[:, ::2]),
        radii=np.ascontiguousarray(halves[:, -1]).view("<f4"),
        owners=owners,
    )


@compiled
def _farthest_first(
    points: Array,
    leaves: Leaves,
    gaps: Array,
    widest_gaps: Array,
    best_ranks: Array,
    owners: Array,
    n_neighbours: int,
    n_inner: int,
) -> tuple[list[int], list[Array]]:
    """The centres' positions, and for each the keys of its neighbours, (n_neighbours,).

    Four arrays are written to. `gaps`, (n_leaves, LEAF), has each row's distance to the nearest
    centre, or -1 once it is covered, and `widest_gaps`, (n_leaves,), has each leaf's greatest.
    `best_ranks`, (n_rows,), has each row's best rank so far, and `owners` the centre that gave it.
    """
    distances = np.empty(LEAF, np.float32)
    # numba infers a list's type from an element, so one is sliced away.
    centres = [0][:0]
    neighbourhoods = [np.empty(0, np.int64)][:0]
    while widest_gaps.max() >= 0:
        centre_leaf = widest_gaps.argmax()
        centre = centre_leaf * LEAF + gaps[centre_leaf].argmax()
        bounds = box_distances(leaves.lows, leaves.highs, points[centre])
        keys = _nearest_keys(leaves, points[centre], bounds, n_neighbours)
        for rank in range(n_inner):
            row = keys[rank] & _POSITION_MASK
            gaps[row // LEAF, row % LEAF] = -1
            bounds[row // LEAF] = 0  # so that the loop below renews this leaf's widest gap
            if rank < best_ranks[row]:
                best_ranks[row] = rank
                owners[row] = len(centres)
        for leaf in range(len(bounds)):
            if bounds[leaf] <= widest_gaps[leaf]:
                _leaf_distances(leaves.blocks, leaf, points[centre], distances)
                if _count_within(distances, np.float32(0)):
                    for j in range(LEAF):
                        if distances[j] == 0 and gaps[leaf, j] >= 0:
                            gaps[leaf, j] = -1
                            owners[leaf * LEAF + j] = len(centres)
                widest_gaps[leaf] = _narrow_gaps(gaps[leaf], distances)
        centres.append(centre)
        neighbourhoods.append(keys)
    return centres, neighbourhoods


@compiled
def _narrow_gaps(gaps: Array, distances: Array) -> np.float32:
    """Lower `gaps` in place to at most `distances`, and return the widest. Both are (LEAF,)."""
    use_widest_vectors()
    # Taken over the bits as integers, the maximum vectorises.
    widest = np.float32(-1).view(np.int32)
    for j in range(LEAF):
        gaps[j] = min(gaps[j], distances[j])
        widest = max(widest, np.float32(gaps[j]).view(np.int32))
    return np.int32(widest).view(np.float32)


@compiled
def relative_distances(points: Array, centres: Array, radii: Array, limit: float) -> Array:
    """Each row's least ratio, (n_rows,), of its distance from a centre to that centre's radius.

    `centres` is (n_centres, n_columns), and `radii` is (n_centres,). Only ratios under `limit` are
    exact; the others may be too high.
    """
    use_widest_vectors()
    leaves = leaves_of(points)
    ratios = np.full((len(leaves.blocks), LEAF), np.inf, np.float32)
    distances = np.empty(LEAF, np.float32)
    for at in range(len(centres)):
        bounds = box_distances(leaves.lows, leaves.highs, centres[at])
        inverse_radius = np.float32(1 / radii[at])
        reach = limit * radii[at]
        for leaf in range(len(bounds)):
            if bounds[leaf] < reach:
                _leaf_distances(leaves.blocks, leaf, centres[at], distances)
                for j in range(LEAF):
                    ratios[leaf, j] = min(ratios[leaf, j], distances[j] * inverse_radius)
    return ratios.reshape(-1)[: len(points)]


@compiled
def best_centres(queries: Array, centres: Array, radii: Array, count: int) -> tuple[Array, Array]:
    """For each query, the `count` centres of least distance over radius, and those ratios.

    `queries` is (n_queries, n_columns), `centres` (n_centres, n_columns) and `radii` (n_centres,).
    Both results are (n_queries, count), best first.
    """
    use_widest_vectors()
    blocks = leaves_of(centres).blocks
    inverse_radii = np.ones((len(blocks), LEAF), np.float32)
    for at in range(len(radii)):
        inverse_radii[at // LEAF, at % LEAF] = 1 / radii[at]
    chosen = np.zeros((len(queries), count), np.int32)
    ratios = np.full((len(queries), count), np.inf, np.float32)
    leaf_ratios = np.empty(LEAF, np.float32)
    for i in range(len(queries)):
        for leaf in range(len(blocks)):
            _leaf_distances(blocks, leaf, queries[i], leaf_ratios)
            for j in range(LEAF):
                leaf_ratios[j] *= inverse_radii[leaf, j]
            if not _count_within(leaf_ratios, ratios[i, count - 1]):
                continue
            # An insertion sort into the best so far.
            for j in range(LEAF):
                rank = count
                while rank and leaf_ratios[j] < ratios[i, rank - 1]:
                    rank -= 1
                if rank < count:
                    for later in range(count - 1, rank, -1):
                        ratios[i, later] = ratios[i, later - 1]
                        chosen[i, later] = chosen[i, later - 1]
                    ratios[i, rank] = leaf_ratios[j]
                    chosen[i, rank] = leaf * LEAF + j
    return chosen, ratios
