"""The pass that sums the normal equations of all labelled rows, and samples of those rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dxnv.numerics.blocks import Block
from dxnv.numerics.kernels.bases import BATCH_BYTES, Basis, batches
from dxnv.numerics.matrices import Array, Matrix, summed
from dxnv.numerics.solvers.ridge import NormalEquations
from dxnv.numerics.survey.sampling import Sample
from dxnv.numerics.targets import ClassCoding, Coding, Targets, class_codes

_FEWEST_BATCH_ROWS = 1024
"""The smallest batch. Each batch updates the whole product matrix, which few rows do not repay."""
_PANEL_COLUMNS = 512
"""Products are added this many rows of the result at a time, so that it is never held twice."""


def weighty(sample: Sample, coding: Coding) -> Sample:
    """`sample` without the rows whose class has a weight of zero."""
    if not isinstance(coding, ClassCoding) or coding.class_weights.all():
        return sample
    assert sample.y is not None
    return sample.take(np.flatnonzero(coding.class_weights[class_codes(coding.names, sample.y)]))


@dataclass(frozen=True)
class Examples:
    """A sample of labelled rows with non-zero weight: raw rows `X`, and their coded `targets`.

    `numbers` are as in a `Sample`.
    """

    X: Matrix
    targets: Targets
    numbers: Any = None

    @classmethod
    def of(cls, sample: Sample, coding: Coding, most: int | None = None) -> "Examples":
        """The first `most` rows of `sample` that have any weight, with their labels coded."""
        sample = weighty(sample, coding).take(slice(most))
        assert sample.y is not None
        assert sample.weights is not None
        targets = replace(coding.encode(sample.y, sample.weights), groups=sample.groups)
        return cls(sample.X, targets, sample.numbers)

    def take(self, rows: Array | slice) -> "Examples":
        numbers = None if self.numbers is None else self.numbers[rows]
        return Examples(self.X[rows], self.targets.take(rows), numbers)


@dataclass(frozen=True)
class LabelledProducts:
    """The pass that sums the normal equations: `D.T @ diag(weights) @ [D, targets]`.

    `D` is `[basis values - origin, 1]` at the labelled rows, where `origin` is a rough mean. The
    products are taken about it, and in float64 whatever the tiles' `dtype`, because whitening later
    magnifies their rounding. Of `D.T @ D`, only the upper triangle is sure to be filled.
    """

    basis: Basis
    coding: Coding
    origin: Array
    dtype: DTypeLike

    @staticmethod
    def result_bytes(n_functions: int, n_outputs: int) -> int:
        """The size of the products."""
        return 8 * (n_functions + 1) * (n_functions + 1 + n_outputs)

    @staticmethod
    def working_bytes(n_functions: int, n_outputs: int) -> int:
        """The memory that `block` needs besides its result: a batch, its targets and a panel."""
        batch_bytes = max(BATCH_BYTES, 8 * _FEWEST_BATCH_ROWS * (n_functions + 2 * n_outputs))
        return batch_bytes + 8 * _PANEL_COLUMNS * max(n_functions, n_outputs)

    def block(self, block: Block) -> Array | None:
        """The products over one block; None if it has no labelled row."""
        labels = block.labels
        if not len(labels):
            return None
        width = len(self.basis) + 1
        products = np.zeros((width, width + len(self.coding)))
        gram, cross = products[:, :width], products[:, width:]
        buffer = None  # It is allocated once, and used again by later batches.
        for span in batches(len(labels), width + 2 * len(self.coding), fewest=_FEWEST_BATCH_ROWS):
            targets = self.coding.encode(labels.values[span], labels.weights[span])
            root_weights = np.sqrt(targets.weights)
            n_rows = len(root_weights)
            if buffer is None:
                buffer = np.empty((n_rows, width))
            # design = root_weights * [basis values - origin, 1], built in place.
            design = np.outer(root_weights, np.append(-self.origin, 1), out=buffer[:n_rows])
            X = block.X[labels.positions[span]]
            self.basis.add_to_buckets(
                X, buckets=np.arange(n_rows), signs=root_weights, out=design, dtype=self.dtype
            )
            weighted_targets = root_weights[:, None] * targets.values
            for start in range(0, width, _PANEL_COLUMNS):
                panel, beyond = slice(start, start + _PANEL_COLUMNS), start + _PANEL_COLUMNS
                columns = design[:, panel]
                gram[panel, panel] += columns.T @ columns
                gram[panel, beyond:] += columns.T @ design[:, beyond:]
                cross[panel] += columns.T @ weighted_targets
        return products

    def merge(self, parts: Sequence[Array | None]) -> Array | None:
        terms = [part for part in parts if part is not None]
        return summed(terms) if terms else None

    def normal_equations(self, products: Array | None) -> NormalEquations:
        """The centred normal equations from the pass's result, which is overwritten."""
        assert products is not None
        # A result that has come from a worker may be read-only.
        return NormalEquations.from_products(np.require(products, requirements="W"), self.origin)
