"""Second moments in one pass: exact, or through a sparse sign embedding.

The embedding adds `fold` rows, with random signs, into each sketch row before any product is
taken. It is the streaming counterpart of the transform in Avron et al. (2013). Rows are folded
within fixed ranges of global row numbers, so the result does not depend on chunking: a range that
a block covers only in part stays open until the merge brings the rest.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from dxnv.numerics.bases import BATCH_BYTES
from dxnv.numerics.matrices import Array, Matrix, aligned
from dxnv.numerics.randomness import signed_buckets

BUCKETS = 32
"""Sketch rows in a range."""
ROWS_PER_COLUMN = 4
SMALLEST_SKETCH = 4000

AddToBuckets = Callable[[Matrix, Array, Array, Array], None]
"""Given `X, buckets, signs, out`, adds each row's signed values to the start of `out[bucket]`."""


@dataclass(frozen=True)
class OpenRange:
    n_rows: int
    sketch: Array


@dataclass(frozen=True)
class Moments:
    """Products of the sketch of `[values - origin, 1]`; the constant column serves to centre."""

    n_rows: int
    origin: Array
    products: Array | None
    open_ranges: dict[int, OpenRange]

    def moved_to(self, origin: Array) -> "Moments":
        if np.array_equal(origin, self.origin):
            return self
        shift = np.append(self.origin - origin, 0)
        products = self.products
        if products is not None:
            products = products + np.outer(products[:, -1], shift)
            products += np.outer(shift, products[-1])
        open_ranges = {
            number: OpenRange(part.n_rows, part.sketch + np.outer(part.sketch[:, -1], shift))
            for number, part in self.open_ranges.items()
        }
        return Moments(self.n_rows, origin, products, open_ranges)

    def covariance(self) -> Array:
        sketches = [part.sketch for part in self.open_ranges.values()]
        products = _total([self.products], sketches)
        assert products is not None
        sums = products[-1, :-1]
        covariance = products[:-1, :-1] - np.outer(sums, sums / products[-1, -1])
        covariance /= self.n_rows
        return covariance


def _total(products: Sequence[Array | None], sketches: Sequence[Array]) -> Array | None:
    """The sum of `products` and of each sketch's own. No argument is changed."""
    terms = [term for term in products if term is not None]
    if sketches:
        rows = np.concatenate(sketches) if len(sketches) > 1 else sketches[0]
        total = rows.T @ rows
    elif len(terms) > 1:
        total = terms.pop() + terms.pop()
    else:
        return terms[0] if terms else None
    for term in terms:
        total += term
    return total


@dataclass(frozen=True)
class Sketch:
    """How rows are folded. With a `fold` of 1 the moments are exact."""

    width: int
    rows_per_bucket: int
    seed: int

    @classmethod
    def plan(cls, n_rows: int, width: int, *, exact: bool, seed: int) -> Self:
        size = SMALLEST_SKETCH + ROWS_PER_COLUMN * width
        return cls(width, 1 if exact else max(n_rows // size, 1), seed)

    @staticmethod
    def result_bytes(width: int) -> int:
        return 8 * (width + 1) ** 2

    def moments(
        self, add_to_buckets: AddToBuckets, X: Matrix, first: int, origin: Array | None = None
    ) -> Moments:
        """The moments of the values that `fold` gives for `X`, whose first row is row `first`."""
        length = BUCKETS * self.rows_per_bucket
        # Each product costs a pass over a width x width matrix, so it needs rows enough to pay.
        batch = length * (max(BATCH_BYTES // (8 * self.width), self.width) // BUCKETS + 1)
        stop = first + X.shape[0]
        products, open_ranges = None, {}
        for start in range(first - first % length, stop if stop > first else 0, batch):
            top, bottom = max(start, first), min(start + batch, stop)
            edges = np.clip(np.arange(start, bottom + length, length), top, bottom)
            counts = np.diff(edges)
            buckets, signs = signed_buckets(top, bottom - top, BUCKETS, self.seed)
            buckets += np.repeat(BUCKETS * np.arange(len(counts)), counts)
            # Padding starts every row on a cache line.
            padded = aligned((BUCKETS * len(counts), 8 * (self.width // 8 + 1)), np.float64)
            add_to_buckets(X[top - first : bottom - first], buckets, signs, padded)
            sketch = padded[:, : self.width + 1]
            sketch[:, -1] = np.bincount(buckets, signs, len(sketch))
            ranges = sketch.reshape(len(counts), BUCKETS, -1)
            for at in np.flatnonzero(counts < length).tolist():
                open_ranges[start // length + at] = OpenRange(int(counts[at]), ranges[at].copy())
            if (whole := np.flatnonzero(counts == length)).size:
                products = _total(
                    [products], [sketch[BUCKETS * whole[0] : BUCKETS * (whole[-1] + 1)]]
                )
        origin = np.zeros(self.width) if origin is None else origin
        return Moments(X.shape[0], origin, products, open_ranges)

    def merge(self, parts: Sequence[Moments]) -> Moments:
        origin = max(parts, key=lambda part: part.n_rows).origin
        parts = [part.moved_to(origin) for part in parts]
        ranges: dict[int, OpenRange] = {}
        for part in parts:
            for number, piece in part.open_ranges.items():
                if (other := ranges.get(number)) is not None:
                    piece = OpenRange(other.n_rows + piece.n_rows, other.sketch + piece.sketch)
                ranges[number] = piece
        whole = [
            number
            for number, piece in ranges.items()
            if piece.n_rows == BUCKETS * self.rows_per_bucket
        ]
        sketches = [ranges.pop(number).sketch for number in whole]
        products = _total([part.products for part in parts], sketches)
        return Moments(sum(part.n_rows for part in parts), origin, products, ranges)
