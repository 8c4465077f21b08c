"""Exact nearest neighbours by a blocked scan, which skips blocks that are too far away.

In few columns that prunes like a k-d tree. In many it is a plain vectorised scan, which is then
the fastest way to find a thousand neighbours. Distances are squared throughout.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from dxnv.numerics.jit import compiled, use_widest_vectors
from dxnv.numerics.matrices import Array

LEAF = 128
_POSITION = 0xFFFFFFFF


def spatial_order(points: Array) -> Array:
    """An order in which near rows are mostly adjacent."""
    return KDTree(points, leafsize=LEAF // 2, compact_nodes=False).indices


class Leaves(NamedTuple):
    """Rows as leaves x columns x LEAF, padded with infinity, and each leaf's box by column."""

    n_rows: int
    blocks: Array
    lows: Array
    highs: Array


@compiled
def leaves_of(points: Array) -> Leaves:
    """`points` are float32. The search is exact in any order, and fast in `spatial_order`."""
    n_leaves, n_columns = (len(points) + LEAF - 1) // LEAF, points.shape[1]
    blocks = np.full((n_leaves, n_columns, LEAF), np.inf, np.float32)
    lows = np.full((n_columns, n_leaves), np.inf, np.float32)
    highs = -lows
    for i in range(len(points)):
        leaf = i // LEAF
        for k in range(n_columns):
            x = points[i, k]
            blocks[leaf, k, i % LEAF] = x
            lows[k, leaf], highs[k, leaf] = min(lows[k, leaf], x), max(highs[k, leaf], x)
    return Leaves(len(points), blocks, lows, highs)


@compiled
def box_distances(lows: Array, highs: Array, point: Array) -> Array:
    """Lower bounds, kept a little low so that rounding never hides a neighbour."""
    use_widest_vectors()
    bounds = np.zeros(lows.shape[1], np.float32)
    for k in range(point.size):
        x, low, high = point[k], lows[k], highs[k]
        for j in range(bounds.size):
            gap = max(max(low[j] - x, x - high[j]), np.float32(0)) * np.float32(0.9999)
            bounds[j] += gap * gap
    return bounds


@compiled
def _scan(blocks: Array, leaf: int, point: Array, out: Array) -> None:
    use_widest_vectors()
    for j in range(LEAF):
        out[j] = 0
    for k in range(point.size):
        x = point[k]
        for j in range(LEAF):
            out[j] += (x - blocks[leaf, k, j]) * (x - blocks[leaf, k, j])


@compiled
def _count_within(distances: Array, radius: np.float32) -> int:
    use_widest_vectors()
    count = np.int32(0)
    for j in range(LEAF):
        count = np.int32(count + np.int32(distances[j] <= radius))
    return int(count)


@compiled
def _distance_of(entry: np.int64) -> np.float32:
    return np.int32(entry >> 32).view(np.float32)


@compiled
def _settle(entries: Array, first: int, last: int) -> None:
    """Quicksort distinct entries just far enough that places `first` to `last` are right.

    numba's own `partition` and `sort` are slower, and take seconds to compile.
    """
    spans = [(0, len(entries) - 1)]
    while spans:
        low, high = spans.pop()
        if low >= high or high < first or low > last:
            continue
        middle = (low + high) // 2
        pivot, entries[middle], edge = entries[middle], entries[high], low
        for at in range(low, high):
            entry = entries[at]
            entries[at], entries[edge] = entries[edge], entry
            edge += entry < pivot
        entries[high], entries[edge] = entries[edge], pivot
        spans.append((low, edge - 1))
        spans.append((edge + 1, high))


@compiled
def _search(leaves: Leaves, point: Array, bounds: Array, count: int) -> Array:
    """The nearest rows in order, each as its distance's bits above its position."""
    n_leaves = len(bounds)
    found, filled = np.empty(2 * count + LEAF, np.int64), 0
    distances, radius = np.empty(LEAF, np.float32), np.float32(np.inf)
    bits = distances.view(np.int32)
    # Starting around the nearest leaf shrinks the radius early.
    start = max(int(bounds.argmin()) - count // LEAF, 0)
    for turn in range(start, start + n_leaves):
        leaf = turn - n_leaves if turn >= n_leaves else turn
        if bounds[leaf] > radius:
            continue
        _scan(leaves.blocks, leaf, point, distances)
        if not _count_within(distances, radius):
            continue
        for j in range(min(LEAF, leaves.n_rows - leaf * LEAF)):
            found[filled] = np.int64(bits[j]) << 32 | (leaf * LEAF + j)
            filled += distances[j] <= radius
        if filled >= 2 * count:
            _settle(found[:filled], count - 1, count - 1)
            filled, radius = count, _distance_of(found[count - 1])
    _settle(found[:filled], np.int64(0), count - 1)
    return found[:count].copy()


@compiled
def nearest(leaves: Leaves, queries: Array, count: int) -> Array:
    """The positions of each query's `count` nearest rows, nearest first."""
    positions = np.empty((len(queries), count), np.int32)
    for i in range(len(queries)):
        bounds = box_distances(leaves.lows, leaves.highs, queries[i])
        for rank, entry in enumerate(_search(leaves, queries[i], bounds, count)):
            positions[i, rank] = entry & _POSITION
    return positions


class Cover(NamedTuple):
    """Centres' positions, neighbourhoods and radii; and each row's owner.

    That is the centre which ranks the row best. It holds for the rows that were to be covered.
    """

    centres: Array
    neighbourhoods: Array
    radii: Array
    owners: Array


def cover(points: Array, n_wanted: int, count: int, inner: int) -> Cover:
    """Centres, farthest first, until each of the first rows is among the `inner` nearest of one.

    Copies of a centre count as covered, since another centre there would have the same rows.
    """
    leaves, owners = leaves_of(points), np.zeros(len(points), np.int32)
    gaps = np.full((len(leaves.blocks), LEAF), -1, np.float32)
    gaps.reshape(-1)[:n_wanted] = np.inf
    ranks = np.full(len(points), count)
    centres, searches = _cover(points, leaves, gaps, gaps.max(axis=1), ranks, owners, count, inner)
    halves = np.array(searches, "<i8").view("<i4")
    radii = np.ascontiguousarray(halves[:, -1]).view("<f4")
    return Cover(np.array(centres), np.ascontiguousarray(halves[:, ::2]), radii, owners)


@compiled
def _cover(
    points: Array,
    leaves: Leaves,
    gaps: Array,
    widest: Array,
    ranks: Array,
    owners: Array,
    count: int,
    inner: int,
) -> tuple[list[int], list[Array]]:
    """A row's gap is its distance to the nearest centre, or -1 once it is covered."""
    distances = np.empty(LEAF, np.float32)
    centres, searches = [0][:0], [np.empty(0, np.int64)][:0]
    while widest.max() >= 0:
        home = widest.argmax()
        centre = home * LEAF + gaps[home].argmax()
        bounds = box_distances(leaves.lows, leaves.highs, points[centre])
        found = _search(leaves, points[centre], bounds, count)
        for rank in range(inner):
            row = found[rank] & _POSITION
            gaps[row // LEAF, row % LEAF], bounds[row // LEAF] = -1, 0
            if rank < ranks[row]:
                ranks[row], owners[row] = rank, len(centres)
        for leaf in range(len(bounds)):
            if bounds[leaf] <= widest[leaf]:
                _scan(leaves.blocks, leaf, points[centre], distances)
                for j in range(LEAF if _count_within(distances, np.float32(0)) else 0):
                    if distances[j] == 0 and gaps[leaf, j] >= 0:
                        gaps[leaf, j], owners[leaf * LEAF + j] = -1, len(centres)
                widest[leaf] = _narrow(gaps[leaf], distances)
        centres.append(centre)
        searches.append(found)
    return centres, searches


@compiled
def _narrow(gaps: Array, distances: Array) -> np.float32:
    """Lower each gap to its distance, and return the widest. As bits, the maximum vectorises."""
    use_widest_vectors()
    widest = np.float32(-1).view(np.int32)
    for j in range(LEAF):
        gaps[j] = min(gaps[j], distances[j])
        widest = max(widest, np.float32(gaps[j]).view(np.int32))
    return np.int32(widest).view(np.float32)


@compiled
def remoteness(points: Array, centres: Array, radii: Array, limit: float) -> Array:
    """Each row's least distance over radius among the centres; exact wherever under `limit`."""
    use_widest_vectors()
    leaves = leaves_of(points)
    ratios = np.full((len(leaves.blocks), LEAF), np.inf, np.float32)
    distances = np.empty(LEAF, np.float32)
    for at in range(len(centres)):
        bounds = box_distances(leaves.lows, leaves.highs, centres[at])
        inverse, reach = np.float32(1 / radii[at]), limit * radii[at]
        for leaf in range(len(bounds)):
            if bounds[leaf] < reach:
                _scan(leaves.blocks, leaf, centres[at], distances)
                for j in range(LEAF):
                    ratios[leaf, j] = min(ratios[leaf, j], distances[j] * inverse)
    return ratios.reshape(-1)[: len(points)]


@compiled
def best_centres(queries: Array, centres: Array, radii: Array, count: int) -> tuple[Array, Array]:
    """For each query, the `count` centres of least distance over radius, and those ratios."""
    use_widest_vectors()
    blocks = leaves_of(centres).blocks
    inverses = np.ones((len(blocks), LEAF), np.float32)
    for at in range(len(radii)):
        inverses[at // LEAF, at % LEAF] = 1 / radii[at]
    chosen = np.zeros((len(queries), count), np.int32)
    ratios = np.full((len(queries), count), np.inf, np.float32)
    distances = np.empty(LEAF, np.float32)
    for i in range(len(queries)):
        for leaf in range(len(blocks)):
            _scan(blocks, leaf, queries[i], distances)
            for j in range(LEAF):
                distances[j] *= inverses[leaf, j]
            if not _count_within(distances, ratios[i, count - 1]):
                continue
            for j in range(LEAF):
                place = count
                while place and distances[j] < ratios[i, place - 1]:
                    place -= 1
                if place < count:
                    for later in range(count - 1, place, -1):
                        ratios[i, later] = ratios[i, later - 1]
                        chosen[i, later] = chosen[i, later - 1]
                    ratios[i, place], chosen[i, place] = distances[j], leaf * LEAF + j
    return chosen, ratios
