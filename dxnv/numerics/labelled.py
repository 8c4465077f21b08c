"""The least-squares problem of the labelled rows, however many there are."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from dxnv.numerics.bases import Basis, batches
from dxnv.numerics.blocks import Block
from dxnv.numerics.matrices import Array, Matrix
from dxnv.numerics.ridge import Totals
from dxnv.numerics.survey import Sample
from dxnv.numerics.targets import Coding, Targets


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
    """Sums the weighted products of `[basis values, targets, 1]` over labelled rows.

    The products are taken in float64 and about `origin`, a rough mean, because whitening later
    magnifies their rounding.
    """

    basis: Basis
    coding: Coding
    origin: Array

    @classmethod
    def about(cls, basis: Basis, coding: Coding, values: Array) -> Self:
        return cls(basis, coding, np.append(values.mean(axis=0), np.zeros(len(coding))))

    def block(self, block: Block, dtype: Any) -> Array | None:
        labels, width = block.labels, len(self.origin) + 1
        products = None
        for span in batches(len(labels), width):
            targets = self.coding.encode(labels.values[span], labels.weights[span])
            roots = np.sqrt(targets.weights)
            design = np.outer(roots, np.append(-self.origin, 1))
            design[:, len(self.basis) : -1] += roots[:, None] * targets.values
            X = block.X[labels.positions[span]]
            self.basis.fold(X, np.arange(len(roots)), roots, design, dtype)
            if products is None:
                products = design.T @ design
            else:
                products += design.T @ design
        return products

    def totals(self, products: Array) -> Totals:
        return Totals.from_products(products, self.origin, len(self.coding))
