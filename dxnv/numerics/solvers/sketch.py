"""Second moments in one pass: exact, or through a CountSketch (a sparse sign embedding).

The sketch adds several rows, with random signs, into each bucket before any product is taken. It is
the streaming counterpart of the transform in Avron et al. (2013). Each fixed range of global row
numbers has buckets of its own, so the result does not depend on chunking: a range that a block
covers only in part stays open until the merge brings the rest.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from dxnv.numerics.kernels.bases import BATCH_BYTES
from dxnv.numerics.matrices import Array, Matrix, aligned
from dxnv.numerics.randomness import signed_buckets

BUCKETS = 32
"""The buckets of each range, a power of two. Few keep an open range small."""
ROWS_PER_COLUMN = 4
"""The sketch's rows for each of its columns. More take longer, and give less error."""
SMALLEST_SKETCH = 4000
"""Rows added to every sketch, which bound its error when there are few columns."""

_FLOATS_PER_CACHE_LINE = 8

AddToBuckets = Callable[[Matrix, Array, Array, Array], None]
"""Given `X, buckets, signs, out`, adds each row's signed values to the start of `out[bucket]`."""


@dataclass(frozen=True)
class OpenRange:
    """The buckets of a range that has only `n_rows` rows so far, (BUCKETS, n_columns + 1)."""

    n_rows: int
    sketch: Array


@dataclass(frozen=True)
class Moments:
    """The second moments of `n_rows` rows: `S.T @ S`, for the sketch `S` of `[values - origin, 1]`.

    `products` is (n_columns + 1) x (n_columns + 1) and covers the whole ranges; it is None if
    there are none. `open_ranges` holds the others, by their numbers. The constant column serves to
    centre.
    """

    n_rows: int
    origin: Array
    products: Array | None
    open_ranges: dict[int, OpenRange]

    def moved_to(self, origin: Array) -> "Moments":
        """The same moments, taken about another origin."""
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
        return Moments(self.n_rows, origin, products=products, open_ranges=open_ranges)

    def covariance(self) -> Array:
        """The values' covariance (n_columns x n_columns), over whole and open ranges alike."""
        sketches = [part.sketch for part in self.open_ranges.values()]
        products = _sum_products([self.products], sketches)
        assert products is not None
        sums = products[-1, :-1]
        covariance = products[:-1, :-1] - np.outer(sums, sums / products[-1, -1])
        covariance /= self.n_rows
        return covariance


def _sum_products(products: Sequence[Array | None], sketches: Sequence[Array]) -> Array | None:
    """The sum of `products` and of each sketch's `S.T @ S`. No argument is changed."""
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
class _Batch:
    """Global rows [top, bottom), and how many of them are in each range from `first_range` on."""

    top: int
    bottom: int
    first_range: int
    counts: Array


@dataclass(frozen=True)
class Sketch:
    """A CountSketch of rows of `n_columns` values. With one row in each bucket, it is exact."""

    n_columns: int
    rows_per_bucket: int
    seed: int

    @classmethod
    def plan(cls, n_rows: int, n_columns: int, *, exact: bool, seed: int) -> Self:
        """The sketch for `n_rows` rows, whose size stops growing once they are many."""
        n_sketch_rows = SMALLEST_SKETCH + ROWS_PER_COLUMN * n_columns
        rows_per_bucket = 1 if exact else max(n_rows // n_sketch_rows, 1)
        return cls(n_columns, rows_per_bucket, seed)

    @staticmethod
    def result_bytes(n_columns: int) -> int:
        """The size of the products in one `Moments`."""
        return 8 * (n_columns + 1) ** 2

    @property
    def _range_rows(self) -> int:
        return BUCKETS * self.rows_per_bucket

    def moments(
        self, add_to_buckets: AddToBuckets, X: Matrix, first: int, origin: Array | None = None
    ) -> Moments:
        """The moments of the values that `add_to_buckets` gives for the rows `X`.

        `first` is the global number of the first row. `origin` (n_columns,) is what the caller has
        already subtracted from the values, if anything.
        """
        products = None
        open_ranges = {}
        for batch in self._batches(first, first + X.shape[0]):
            rows = slice(batch.top - first, batch.bottom - first)
            sketch = self._sketch(add_to_buckets, X[rows], batch)
            by_range = sketch.reshape(len(batch.counts), BUCKETS, -1)
            for at in np.flatnonzero(batch.counts < self._range_rows).tolist():
                n_rows = int(batch.counts[at])
                open_ranges[batch.first_range + at] = OpenRange(n_rows, by_range[at].copy())
            # Only the first and last range can be open, so the whole ones are consecutive.
            whole = np.flatnonzero(batch.counts == self._range_rows)
            if whole.size:
                span = slice(BUCKETS * whole[0], BUCKETS * (whole[-1] + 1))
                products = _sum_products([products], [sketch[span]])
        origin = np.zeros(self.n_columns) if origin is None else origin
        return Moments(X.shape[0], origin, products=products, open_ranges=open_ranges)

    def _batches(self, first: int, stop: int) -> Iterator[_Batch]:
        """Cut global rows [first, stop) into batches, at the boundaries of ranges."""
        if stop == first:
            return
        # Each batch updates the whole product matrix, so it has at least as many rows as that.
        n_sketch_rows = max(BATCH_BYTES // (8 * self.n_columns), self.n_columns)
        range_rows = self._range_rows
        batch_rows = range_rows * (n_sketch_rows // BUCKETS + 1)
        for start in range(first - first % range_rows, stop, batch_rows):
            top = max(start, first)
            bottom = min(start + batch_rows, stop)
            boundaries = np.clip(np.arange(start, bottom + range_rows, range_rows), top, bottom)
            yield _Batch(top, bottom, first_range=start // range_rows, counts=np.diff(boundaries))

    def _sketch(self, add_to_buckets: AddToBuckets, rows: Matrix, batch: _Batch) -> Array:
        """The CountSketch of a batch's `[values, 1]`, with `BUCKETS` rows for each range."""
        n_ranges = len(batch.counts)
        buckets, signs = signed_buckets(
            batch.top, batch.bottom - batch.top, n_buckets=BUCKETS, seed=self.seed
        )
        buckets += np.repeat(BUCKETS * np.arange(n_ranges), batch.counts)
        # Padding starts every row on a cache line, and leaves room for the constant column.
        padded_width = _FLOATS_PER_CACHE_LINE * (self.n_columns // _FLOATS_PER_CACHE_LINE + 1)
        padded = aligned((BUCKETS * n_ranges, padded_width), np.float64)
        add_to_buckets(rows, buckets, signs, padded)
        sketch = padded[:, : self.n_columns + 1]
        sketch[:, -1] = np.bincount(buckets, signs, len(sketch))
        return sketch

    def merge(self, parts: Sequence[Moments]) -> Moments:
        """The moments of all `parts`, about the largest one's origin. Completed ranges close."""
        origin = max(parts, key=lambda part: part.n_rows).origin
        parts = [part.moved_to(origin) for part in parts]
        ranges: dict[int, OpenRange] = {}
        for part in parts:
            for number, piece in part.open_ranges.items():
                if number in ranges:
                    other = ranges[number]
                    piece = OpenRange(other.n_rows + piece.n_rows, other.sketch + piece.sketch)
                ranges[number] = piece
        whole = [number for number, piece in ranges.items() if piece.n_rows == self._range_rows]
        sketches = [ranges.pop(number).sketch for number in whole]
        products = _sum_products([part.products for part in parts], sketches)
        n_rows = sum(part.n_rows for part in parts)
        return Moments(n_rows, origin, products=products, open_ranges=ranges)
