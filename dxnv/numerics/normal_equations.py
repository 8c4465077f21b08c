"""The least-squares problem of the labelled rows, however many there are."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from dxnv.numerics.bases import BATCH_BYTES, Basis, batches
from dxnv.numerics.blocks import Block
from dxnv.numerics.matrices import Array, Matrix, summed
from dxnv.numerics.ridge import NormalEquations
from dxnv.numerics.sampling import Sample
from dxnv.numerics.targets import Coding, Targets

_PAYING_ROWS = 4096


@dataclass(frozen=True)
class Examples:
    """Sampled labelled rows that carry weight, with their coded targets."""

    X: Matrix
    targets: Targets

    @classmethod
    def of(cls, sample: Sample, coding: Coding) -> "Examples":
        assert sample.y is not None
        assert sample.weights is not None
        everything = cls(sample.X, coding.encode(sample.y, sample.weights))
        return everything.take(np.flatnonzero(everything.targets.weights))

    def take(self, rows: Array | slice) -> "Examples":
        targets = Targets(self.targets.values[rows], self.targets.weights[rows])
        return Examples(self.X[rows], targets)


@dataclass(frozen=True)
class LabelledProducts:
    """A pass that sums weighted products of `[basis values, targets, 1]` over labelled rows.

    The products are taken in float64 and about `origin`, a rough mean, because whitening later
    magnifies their rounding.
    """

    basis: Basis
    coding: Coding
    origin: Array
    dtype: Any

    @classmethod
    def about(cls, basis: Basis, coding: Coding, values: Array, dtype: Any) -> Self:
        return cls(basis, coding, np.append(values.mean(axis=0), np.zeros(len(coding))), dtype)

    @staticmethod
    def working_bytes(width: int) -> int:
        return max(BATCH_BYTES, 8 * width * min(width, _PAYING_ROWS)) + 8 * width**2

    def block(self, block: Block) -> Array | None:
        labels, width = block.labels, len(self.origin) + 1
        products = latest = space = None
        # Each product costs passes over a width x width matrix, so it needs rows enough to pay.
        for span in batches(len(labels), width, fewest=min(width, _PAYING_ROWS)):
            targets = self.coding.encode(labels.values[span], labels.weights[span])
            roots = np.sqrt(targets.weights)
            space = np.empty((len(roots), width)) if space is None else space
            design = np.outer(roots, np.append(-self.origin, 1), out=space[: len(roots)])
            design[:, len(self.basis) : -1] += roots[:, None] * targets.values
            X = block.X[labels.positions[span]]
            self.basis.add_to_buckets(X, np.arange(len(roots)), roots, design, self.dtype)
            if products is None:
                products = design.T @ design
            else:
                latest = np.matmul(design.T, design, out=latest)
                products += latest
        return products

    def merge(self, parts: Sequence[Array | None]) -> Array | None:
        terms = [part for part in parts if part is not None]
        return summed(terms) if terms else None

    def normal_equations(self, products: Array | None) -> NormalEquations:
        assert products is not None
        return NormalEquations.from_products(products, self.origin, len(self.coding))
