"""Randomness keyed by global row number, so that it is the same however rows are chunked."""

import numpy as np
from scipy import sparse

from dxnv.numerics.jit import compiled
from dxnv.numerics.matrices import Array, Matrix, read_only


def draw_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**62))


@compiled
def _hash(number: int, seed: int) -> np.uint64:
    """Output `number` of the SplitMix64 stream `seed` (Steele, Lea and Flood 2014)."""
    z = np.uint64(seed) + (np.uint64(number) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@compiled
def row_keys(numbers: Array, seed: int) -> Array:
    """A uniform value in [0, 1) for each row number."""
    keys = np.empty(numbers.size)
    for i in range(numbers.size):
        keys[i] = np.int64(_hash(numbers[i], seed) >> np.uint64(11)) * 2.0**-53
    return keys


@compiled
def signed_buckets(first: int, count: int, n_buckets: int, seed: int) -> tuple[Array, Array]:
    """A slot below `n_buckets` (a power of two) and a random sign for `count` consecutive rows.

    Each run of `n_buckets` rows takes every slot once, from a random start. Neighbours therefore
    rarely share a slot, and periodic data does not line up with the slots.
    """
    buckets = np.empty(count, np.int64)
    signs = np.empty(count)
    mask = n_buckets - 1
    for i in range(count):
        row = first + i
        buckets[i] = (row + np.int64(_hash(row & ~mask, seed + 1) >> np.uint64(32))) & mask
        signs[i] = 1.0 - 2.0 * np.int64(_hash(row, seed) >> np.uint64(63))
    return buckets, signs


def spread_rows(first: int, stop: int, n_rows: int, n_chosen: int, seed: int) -> Array:
    """Choose a row from each of `n_chosen` equal stretches; return those in [first, stop)."""
    if n_chosen >= n_rows:
        return np.arange(first, stop)
    if n_chosen == 0:
        return np.arange(0)
    length = n_rows / n_chosen
    stretches = np.arange(max(int(first / length) - 1, 0), min(int(stop / length) + 2, n_chosen))
    starts = (stretches * length).astype(np.int64)
    stops = np.where(stretches + 1 == n_chosen, n_rows, ((stretches + 1) * length).astype(np.int64))
    chosen = starts + (row_keys(stretches, seed) * (stops - starts)).astype(np.int64)
    return chosen[(chosen >= first) & (chosen < stop)]


@compiled
def _entry_hashes(bits: Array, columns: Array) -> Array:
    hashes = np.empty(bits.size, np.uint64)
    for i in range(bits.size):
        hashes[i] = _hash(columns[i], bits[i])
    return hashes


def fingerprints(X: Matrix) -> Array:
    """A 64-bit hash of each row's values, the same whether dense or sparse, float32 or float64.

    Models store these, so the function is part of the stored format.
    """
    X = sparse.csr_array(X)
    with np.errstate(over="ignore"):
        values = np.nan_to_num(X.data.astype(np.float32))
    hashes = _entry_hashes(read_only(values.view(np.uint32)), X.indices.astype(np.int64))
    hashes[values == 0] = 0
    running = np.concatenate([np.zeros(1, np.uint64), np.cumsum(hashes)])
    return running[X.indptr[1:]] - running[X.indptr[:-1]]
