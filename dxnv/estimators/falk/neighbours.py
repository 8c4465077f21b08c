"""Exact nearest-neighbour search, and the farthest-first cover that is built on it.

The search scans *leaves* of rows, and skips those whose bounding box is too far away. In few
columns that prunes like a k-d tree. In many it is a plain vectorised scan, which is then the
fastest way to find a thousand neighbours. Both share their compiled loops, and numba's cache
misses changes in other files, so they stay in one module.

Points are float32, of shape (n_rows, n_columns). Distances and radii are squared throughout. A
*key* is an int64 with a distance's bits in its high half and a row's position in its low half. Keys
sort by distance, and then by position.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from dxnv.numerics.jit import compiled, subroutine, use_widest_vectors
from dxnv.numerics.matrices import Array, aligned

LEAF = 128
"""The rows in a leaf. Larger leaves give longer vector loops, and smaller ones prune more."""

_BOUND_SLACK = 0.9999
"""Keeps lower bounds a little low, so that rounding never hides a neighbour."""

_POSITION_MASK = 0xFFFFFFFF

_KEYS_PER_CALL = 2**17
"""The keys in each batch of a cover's neighbours, whose total is not known in advance."""


def spatial_order(points: Array) -> Array:
    """A permutation in which near rows are mostly adjacent: that of a k-d tree's leaves."""
    return KDTree(points, leafsize=LEAF // 2, compact_nodes=False).indices


class Leaves(NamedTuple):
    """The search index: runs of `LEAF` consecutive rows, each with its bounding box."""

    n_rows: int
    blocks: Array  # (n_leaves, n_columns, LEAF), padded with infinity
    lows: Array  # (n_columns, n_leaves)
    highs: Array  # (n_columns, n_leaves)


def _in_leaves(points: Array) -> Array:
    """`points` in the layout of `Leaves.blocks`."""
    n_full, n_left = divmod(len(points), LEAF)
    blocks = aligned((n_full + (n_left > 0), points.shape[1], LEAF), np.float32)
    by_row = blocks.transpose(0, 2, 1)
    by_row[:n_full] = points[: n_full * LEAF].reshape(n_full, LEAF, points.shape[1])
    by_row[n_full:, :n_left] = points[n_full * LEAF :]
    by_row[n_full:, n_left:] = np.inf
    return blocks


def leaves_of(points: Array) -> Leaves:
    """The search index of `points`. It is exact in any order, and fast in `spatial_order`."""
    blocks = _in_leaves(points)
    lows, highs = blocks.min(axis=2), blocks.max(axis=2)
    highs[-1] = points[(len(blocks) - 1) * LEAF :].max(axis=0)  # Without the padding.
    return Leaves(len(points), blocks, lows=lows.T.copy(), highs=highs.T.copy())


@subroutine
def _box_distances(lows: Array, highs: Array, point: Array, out: Array) -> None:
    """Write into `out`, (n_boxes,), the `box_distances` of one `point`, (n_columns,)."""
    use_widest_vectors()
    for j in range(len(out)):
        out[j] = 0
    for k in range(len(point)):
        x = point[k]
        for j in range(len(out)):
            gap = max(max(lows[k, j] - x, x - highs[k, j]), np.float32(0))
            gap *= np.float32(_BOUND_SLACK)
            out[j] += gap * gap


@compiled
def box_distances(lows: Array, highs: Array, points: Array) -> Array:
    """Lower bounds, (n_points, n_boxes), on the distance from each point to anything in each box.

    `lows` and `highs` are (n_columns, n_boxes).
    """
    bounds = np.empty((len(points), lows.shape[1]), np.float32)
    for i in range(len(points)):
        _box_distances(lows, highs, points[i], bounds[i])
    return bounds


@subroutine
def _leaf_distances(blocks: Array, leaf: int, point: Array, out: Array) -> None:
    """Write into `out`, (LEAF,), the distances from `point` to a leaf of `Leaves.blocks`."""
    use_widest_vectors()
    for j in range(LEAF):
        out[j] = 0
    for k in range(point.size):
        x = point[k]
        for j in range(LEAF):
            out[j] += (x - blocks[leaf, k, j]) * (x - blocks[leaf, k, j])


@subroutine
def _count_within(distances: Array, radius: np.float32) -> np.int32:
    """How many of `distances`, (LEAF,), are at most `radius`."""
    use_widest_vectors()
    count = np.int32(0)
    for j in range(LEAF):
        count = np.int32(count + np.int32(distances[j] <= radius))
    return count


@subroutine
def _select(keys: Array, n_keys: int, count: int) -> None:
    """Quickselect: move the `count` least of the first `n_keys` distinct `keys` to the front.

    The greatest of them comes last. numba's own `partition` is slower, and slow to compile.
    """
    low, high = 0, n_keys - 1
    while low < high:
        middle = (low + high) >> 1
        pivot = keys[middle]
        keys[middle] = keys[high]
        boundary = low
        for at in range(low, high):
            # Without a branch: every key is swapped, and only a smaller one moves the boundary.
            key = keys[at]
            keys[at], keys[boundary] = keys[boundary], key
            boundary += key < pivot
        keys[high], keys[boundary] = keys[boundary], pivot
        if boundary >= count - 1:
            high = boundary - 1
        if boundary <= count - 1:
            low = boundary + 1


@subroutine
def _first_extreme(values: Array, sign: float) -> int:
    """The position of the greatest of `sign * values`, (n,): `argmax`, but quicker to compile."""
    best, greatest = 0, sign * values[0]
    for at in range(len(values)):
        if sign * values[at] > greatest:
            best, greatest = at, sign * values[at]
    return best


class _Search(NamedTuple):
    """A search for the `n_wanted` nearest rows, with its working space."""

    n_rows: int
    blocks: Array  # as in `Leaves`
    n_wanted: int
    bounds: Array  # (n_leaves,): the query's `box_distances`
    distances: Array  # (LEAF,)
    keys: Array  # (2 * n_wanted + LEAF,)

    @classmethod
    def of(cls, leaves: Leaves, count: int) -> "_Search":
        return cls(
            n_rows=leaves.n_rows,
            blocks=leaves.blocks,
            n_wanted=count,
            bounds=np.empty(len(leaves.blocks), np.float32),
            distances=aligned((LEAF,), np.float32),
            keys=np.empty(2 * count + LEAF, np.int64),
        )


@subroutine
def _find_nearest(search: _Search, point: Array, nearest_leaf: int) -> None:
    """Put the keys of the rows nearest to `point`, (n_columns,), at the front of `search.keys`.

    They are in no order. `search.bounds` must be those of `point`.
    """
    n_rows, blocks, count, bounds, distances, keys = search
    n_leaves = len(bounds)
    filled = 0
    radius = np.float32(np.inf)
    # Starting around the nearest leaf shrinks the radius early.
    start = max(nearest_leaf - count // LEAF, 0)
    for turn in range(start, start + n_leaves):
        leaf = turn - n_leaves if turn >= n_leaves else turn
        if bounds[leaf] > radius:
            continue
        _leaf_distances(blocks, leaf, point, distances)
        if not _count_within(distances, radius):
            continue
        for j in range(min(LEAF, n_rows - leaf * LEAF)):
            # Without a branch: every key is written, and those beyond the radius overwritten.
            bits = np.float32(distances[j]).view(np.int32)
            keys[filled] = np.int64(bits) << 32 | (leaf * LEAF + j)
            filled += distances[j] <= radius
        if filled >= 2 * count:
            _select(keys, filled, count)
            filled = count
            radius = np.int32(keys[count - 1] >> 32).view(np.float32)
    _select(keys, filled, count)


@compiled
def _nearest_keys(search: _Search, lows: Array, highs: Array, queries: Array, out: Array) -> None:
    """Write into `out`, (n_queries, count), the keys of each query's nearest rows, in any order."""
    for i in range(len(queries)):
        query = queries[i]
        _box_distances(lows, highs, query, search.bounds)
        _find_nearest(search, query, _first_extreme(search.bounds, -1.0))
        for at in range(search.n_wanted):
            out[i, at] = search.keys[at]


def nearest(leaves: Leaves, queries: Array, count: int) -> Array:
    """The positions, (n_queries, count), of each query's nearest rows, nearest first."""
    keys = np.empty((len(queries), count), np.int64)
    _nearest_keys(_Search.of(leaves, count), leaves.lows, leaves.highs, queries, keys)
    keys.sort()
    return keys.astype(np.int32)  # Their low halves.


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
    gaps = aligned((len(leaves.blocks), LEAF), np.float32)
    gaps.reshape(-1)[:n_to_cover] = np.inf
    gaps.reshape(-1)[n_to_cover:] = -1
    copied = np.zeros(len(points), np.int32)
    traversal = _Traversal(n_inner, gaps=gaps, widest_gaps=gaps.max(axis=1), copied=copied)
    search = _Search.of(leaves, n_neighbours)
    most_added = _KEYS_PER_CALL // n_neighbours + 1
    batches, neighbourhoods, farthest = [], [], []
    while traversal.widest_gaps.max() >= 0:
        added = np.empty(most_added, np.int64)
        keys = np.empty((most_added, n_neighbours), np.int64)
        n_added = _farthest_first(traversal, search, leaves.lows, leaves.highs, points, added, keys)
        keys = keys[:n_added]
        keys.sort()
        batches.append(added[:n_added])
        neighbourhoods.append(keys.astype(np.int32))  # Their low halves.
        farthest.append(keys[:, -1] >> 32)

    centres = np.concatenate(batches)
    joined = np.concatenate(neighbourhoods)
    # A row that is inner to no centre is a copy of one, or was not to be covered.
    numbers = np.zeros(len(points), np.int32)
    numbers[centres] = np.arange(len(centres))
    owners = numbers[copied]
    _assign_owners(joined, n_inner, np.full(len(points), n_inner), owners)
    radii = np.concatenate(farthest).astype(np.int32).view(np.float32)
    return Cover(centres=centres, neighbourhoods=joined, radii=radii, owners=owners)


class _Traversal(NamedTuple):
    """The state of a farthest-first traversal, in which a centre covers its `n_inner` nearest."""

    n_inner: int
    gaps: Array  # (n_leaves, LEAF): each row's distance to the nearest centre, or -1 once covered
    widest_gaps: Array  # (n_leaves,): each leaf's greatest
    copied: Array  # (n_rows,): for a row that is covered only as a copy of a centre, that centre


@compiled
def _farthest_first(
    traversal: _Traversal,
    search: _Search,
    lows: Array,
    highs: Array,
    points: Array,
    centres: Array,
    out: Array,
) -> int:
    """Add centres until all rows are covered or `out` is full, and return how many were added.

    Each gets an entry of `centres`, its position, and a row of `out`, (n, n_neighbours): the keys
    of its neighbours, in any order.
    """
    n_inner, gaps, widest_gaps, copied = traversal
    _, blocks, n_neighbours, bounds, distances, keys = search
    for added in range(len(out)):
        centre_leaf = _first_extreme(widest_gaps, 1.0)
        if widest_gaps[centre_leaf] < 0:
            return added
        centre = centre_leaf * LEAF + _first_extreme(gaps[centre_leaf], 1.0)
        centres[added] = centre
        point = points[centre]
        _box_distances(lows, highs, point, bounds)
        _find_nearest(search, point, centre_leaf)
        _select(keys, n_neighbours, n_inner)
        for at in range(n_neighbours):
            out[added, at] = keys[at]
        for at in range(n_inner):
            row = keys[at] & _POSITION_MASK
            gaps[row // LEAF, row % LEAF] = -1
            bounds[row // LEAF] = 0  # so that the loop below renews this leaf's widest gap
        for leaf in range(len(bounds)):
            if bounds[leaf] <= widest_gaps[leaf]:
                _leaf_distances(blocks, leaf, point, distances)
                if _count_within(distances, np.float32(0)):
                    for j in range(LEAF):
                        if distances[j] == 0 and gaps[leaf, j] >= 0:
                            gaps[leaf, j] = -1
                            copied[leaf * LEAF + j] = centre
                widest_gaps[leaf] = _narrow_gaps(gaps[leaf], distances)
    return len(out)


@subroutine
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
def _assign_owners(neighbourhoods: Array, n_inner: int, best_ranks: Array, owners: Array) -> None:
    """Give each inner row to the first of the `neighbourhoods` in which it ranks best.

    `best_ranks`, which starts at `n_inner`, and `owners` are (n_rows,). Both are written to.
    """
    for centre in range(len(neighbourhoods)):
        for rank in range(n_inner):
            row = neighbourhoods[centre, rank]
            if rank < best_ranks[row]:
                best_ranks[row] = rank
                owners[row] = centre


def relative_distances(points: Array, centres: Array, radii: Array, limit: float) -> Array:
    """Each row's least ratio, (n_rows,), of its distance from a centre to that centre's radius.

    `centres` is (n_centres, n_columns), and `radii` is (n_centres,). Only ratios under `limit` are
    exact; the others may be too high.
    """
    leaves = leaves_of(points)
    ratios = np.full((len(leaves.blocks), LEAF), np.inf, np.float32)
    _lower_ratios(ratios, leaves, centres, radii, float(limit))
    return ratios.reshape(-1)[: len(points)]


@compiled
def _lower_ratios(
    ratios: Array, leaves: Leaves, centres: Array, radii: Array, limit: float
) -> None:
    """Lower `ratios`, (n_leaves, LEAF), to the `relative_distances` of the rows of `leaves`."""
    use_widest_vectors()
    bounds = np.empty(len(ratios), np.float32)
    distances = np.empty(LEAF, np.float32)
    for at in range(len(centres)):
        _box_distances(leaves.lows, leaves.highs, centres[at], bounds)
        inverse_radius = np.float32(1 / radii[at])
        reach = limit * radii[at]
        for leaf in range(len(bounds)):
            if bounds[leaf] < reach:
                _leaf_distances(leaves.blocks, leaf, centres[at], distances)
                for j in range(LEAF):
                    ratios[leaf, j] = min(ratios[leaf, j], distances[j] * inverse_radius)
