"""Randomness keyed by global row number, so that it is the same however rows are chunked."""

import numpy as np
from scipy import sparse

from dxnv.numerics.jit import compiled, subroutine
from dxnv.numerics.matrices import Array, Matrix, read_only, rows_holding

_HASHED_VALUES = 2**18
"""The values that are hashed in one batch. It bounds memory, since hashing makes several copies."""


def draw_seed(rng: np.random.Generator) -> int:
    """Draw a seed for the functions here. It leaves room in an int64 for adding small offsets."""
    return int(rng.integers(2**62))


@subroutine
def _hash(number: int, seed: int) -> np.uint64:
    """Output `number` of the SplitMix64 stream `seed` (Steele, Lea and Flood 2014)."""
    z = np.uint64(seed) + (np.uint64(number) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@compiled
def row_keys(numbers: Array, seed: int) -> Array:
    """A uniform random key in [0, 1) for each of the global row `numbers`, a vector."""
    keys = np.empty(numbers.size)
    for i in range(numbers.size):
        # The top 53 bits fill a float64's significand.
        keys[i] = np.int64(_hash(numbers[i], seed) >> np.uint64(11)) * 2.0**-53
    return keys


@compiled
def signed_buckets(first: int, count: int, n_buckets: int, seed: int) -> tuple[Array, Array]:
    """CountSketch buckets and signs, each of shape (count,), for the rows from `first` on.

    `n_buckets` must be a power of two. Each run of that many rows takes every bucket once, from a
    random start. Neighbours therefore rarely share a bucket, and periodic data does not line up
    with the buckets.
    """
    buckets = np.empty(count, np.int64)
    signs = np.empty(count)
    mask = n_buckets - 1
    for i in range(count):
        row = first + i
        # `row & ~mask` is the first row of the run.
        rotation = np.int64(_hash(row & ~mask, seed + 1) >> np.uint64(32))
        buckets[i] = (row + rotation) & mask
        # The top bit gives the sign, without a branch.
        signs[i] = 1.0 - 2.0 * np.int64(_hash(row, seed) >> np.uint64(63))
    return buckets, signs


def stratified_rows(first: int, stop: int, n_rows: int, n_chosen: int, seed: int) -> Array:
    """The row numbers in [first, stop) of a stratified sample of `n_chosen` out of `n_rows` rows.

    The strata are equal runs of consecutive rows, and each gives one row at random.
    """
    if n_chosen >= n_rows:
        return np.arange(first, stop)
    if n_chosen == 0:
        return np.arange(0)
    length = n_rows / n_chosen
    # A spare stratum at each end allows for rounding.
    strata = np.arange(max(int(first / length) - 1, 0), min(int(stop / length) + 2, n_chosen))
    starts = (strata * length).astype(np.int64)
    stops = np.where(strata + 1 == n_chosen, n_rows, ((strata + 1) * length).astype(np.int64))
    chosen = starts + (row_keys(strata, seed) * (stops - starts)).astype(np.int64)
    return chosen[(chosen >= first) & (chosen < stop)]


@compiled
def _row_hashes(bits: Array) -> Array:
    """For each row of dense float32 `bits`, the sum of the hashes of its entries other than 0."""
    hashes = np.zeros(len(bits), np.uint64)
    for i in range(len(bits)):
        for k in range(bits.shape[1]):
            if bits[i, k] & 0x7FFFFFFF:  # The sign makes no difference to 0.
                hashes[i] += _hash(k, np.int64(bits[i, k]))
    return hashes


def _float32_bits(values: Array) -> Array:
    with np.errstate(over="ignore"):
        values = values.astype(np.float32, order="C")
    if not np.isfinite(values).all():
        values = np.nan_to_num(values)
    return read_only(values.view(np.uint32))


@compiled
def _entry_hashes(bits: Array, columns: Array) -> Array:
    """A hash of each matrix entry, from its float32 `bits` and its column. All are (entries,)."""
    hashes = np.empty(bits.size, np.uint64)
    for i in range(bits.size):
        hashes[i] = _hash(columns[i], np.int64(bits[i]))
    return hashes


def fingerprints(X: Matrix) -> Array:
    """A 64-bit hash of each row's values, the same whether dense or sparse, float32 or float64.

    Models store these, so the function is part of the stored format.
    """
    n_rows, step = X.shape[0], rows_holding(X, _HASHED_VALUES)
    if n_rows > step:
        return np.concatenate([fingerprints(X[top : top + step]) for top in range(0, n_rows, step)])
    if not sparse.issparse(X):
        return np.asarray(_row_hashes(_float32_bits(X)))
    X = sparse.csr_array(X)
    bits = _float32_bits(X.data)
    hashes = _entry_hashes(bits, X.indices.astype(np.int64))
    hashes[bits.view(np.float32) == 0] = 0
    # A row's hash is the sum of its entries', modulo 2**64.
    prefix_sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(hashes)])
    return prefix_sums[X.indptr[1:]] - prefix_sums[X.indptr[:-1]]


def first_copies(X: Matrix) -> Array:
    """The ascending positions of the first occurrence of each distinct row."""
    return np.sort(np.unique(fingerprints(X), return_index=True)[1])
