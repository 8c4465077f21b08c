"""A pass that brings uniform samples of the labelled and of the unlabelled rows into memory."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dxnv.numerics.blocks import Block
from dxnv.numerics.randomness import row_keys
from dxnv.numerics.survey import Sample, lowest


@dataclass(frozen=True)
class Gathered:
    n_labelled: int
    labelled: Sample
    unlabelled: Sample


@dataclass(frozen=True)
class Gatherer:
    labelled_size: int
    unlabelled_size: int
    seed: int

    def block(self, block: Block) -> Gathered:
        positions = np.delete(np.arange(len(block)), block.labels.positions)
        keys = row_keys(block.first + positions, self.seed)
        chosen = lowest(keys, self.unlabelled_size)
        return Gathered(
            len(block.labels),
            Sample.of_labelled(block, self.labelled_size, self.seed),
            Sample(keys[chosen], block.X[positions[chosen]]),
        )

    def merge(self, parts: Sequence[Gathered]) -> Gathered:
        return Gathered(
            sum(part.n_labelled for part in parts),
            Sample.merge([part.labelled for part in parts], self.labelled_size),
            Sample.merge([part.unlabelled for part in parts], self.unlabelled_size),
        )
