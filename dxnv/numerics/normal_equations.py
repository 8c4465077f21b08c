"""The pass that sums the normal equations of all labelled rows, and samples of those rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from dxnv.numerics.bases import BATCH_BYTES, Basis, batches
from dxnv.numerics.blocks import Block
from dxnv.numerics.matrices import Array, Matrix, summed
from dxnv.numerics.ridge import NormalEquations
from dxnv.numerics.sampling import Sample
from dxnv.numerics.targets import Coding, Targets

# Each batch's product costs sweeps over a square matrix, which only enough rows repay. A batch so
# has as many rows as columns, even beyond `BATCH_BYTES`, up to this bound on its memory.
_MOST_ROWS_OVER_BUDGET = 4096


@dataclass(frozen=True)
class Examples:
    """A sample of labelled rows with non-zero weight: raw rows `X`, and their coded `targets`."""

    X: Matrix
    targets: Targets

    @classmethod
    def of(cls, sample: Sample, coding: Coding) -> "Examples":
        """Code the labels of `sample`, and drop the rows whose weight is then zero."""
        assert sample.y is not None
        assert sample.weights is not None
        everything = cls(sample.X, coding.encode(sample.y, sample.weights))
        return everything.take(np.flatnonzero(everything.targets.weights))

    def take(self, rows: Array | slice) -> "Examples":
        targets = Targets(self.targets.values[rows], self.targets.weights[rows])
        return Examples(self.X[rows], targets)


@dataclass(frozen=True)
class LabelledProducts:
    """The pass that sums the normal equations: `D.T @ diag(weights) @ D` over the labelled rows.

    `D` is `[basis values, targets, 1] - [origin, 0]`, where `origin` (functions + outputs) is a
    rough mean. The products are taken about it, and in float64 whatever the tiles' `dtype`, because
    whitening later magnifies their rounding.
    """

    basis: Basis
    coding: Coding
    origin: Array
    dtype: DTypeLike

    @classmethod
    def about(cls, basis: Basis, coding: Coding, values: Array, dtype: DTypeLike) -> Self:
        """The pass whose origin is the mean of `values`, the basis values at some typical rows."""
        origin = np.append(values.mean(axis=0), np.zeros(len(coding)))
        return cls(basis=basis, coding=coding, origin=origin, dtype=dtype)

    @staticmethod
    def working_bytes(n_columns: int) -> int:
        """The memory that `block` needs besides its result, if `D` has `n_columns` columns."""
        design_bytes = max(BATCH_BYTES, 8 * n_columns * min(n_columns, _MOST_ROWS_OVER_BUDGET))
        return design_bytes + 8 * n_columns**2

    def block(self, block: Block) -> Array | None:
        """The products over one block, as a square matrix; None if it has no labelled row."""
        labels = block.labels
        n_columns = len(self.origin) + 1
        products = None
        # Both buffers are allocated once, and used again by later batches.
        design_buffer = None
        product_buffer = None
        for span in batches(len(labels), n_columns, fewest=min(n_columns, _MOST_ROWS_OVER_BUDGET)):
            targets = self.coding.encode(labels.values[span], labels.weights[span])
            root_weights = np.sqrt(targets.weights)
            n_rows = len(root_weights)
            if design_buffer is None:
                design_buffer = np.empty((n_rows, n_columns))
            # design = root_weights * ([basis values, targets, 1] - [origin, 0]), built in place.
            design = np.outer(root_weights, np.append(-self.origin, 1), out=design_buffer[:n_rows])
            design[:, len(self.basis) : -1] += root_weights[:, None] * targets.values
            X = block.X[labels.positions[span]]
            self.basis.add_to_buckets(
                X, buckets=np.arange(n_rows), signs=root_weights, out=design, dtype=self.dtype
            )
            if products is None:
                products = design.T @ design
            else:
                product_buffer = np.matmul(design.T, design, out=product_buffer)
                products += product_buffer
        return products

    def merge(self, parts: Sequence[Array | None]) -> Array | None:
        terms = [part for part in parts if part is not None]
        return summed(terms) if terms else None

    def normal_equations(self, products: Array | None) -> NormalEquations:
        """The centred normal equations, from the merged result of the pass."""
        assert products is not None
        return NormalEquations.from_products(products, self.origin, len(self.coding))
