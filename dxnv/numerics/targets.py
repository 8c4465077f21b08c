"""Labels as the real-valued targets of a least-squares problem."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from dxnv.numerics.blocks import Labels
from dxnv.numerics.matrices import Array, stack

MOST_CLASSES = 10_000


@dataclass(frozen=True)
class ClassCounts:
    """The sorted distinct labels, and the total weight of each."""

    names: Array
    weights: Array

    @classmethod
    def of(cls, labels: Labels) -> Self:
        return cls._tally(labels.values, labels.weights)

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        if len({part.names.dtype.kind == "U" for part in parts if part.names.size}) > 1:
            raise ValueError("y mixes text and numbers. Give every class in one of the two.")
        return cls._tally(
            stack([part.names for part in parts]), stack([part.weights for part in parts])
        )

    @classmethod
    def _tally(cls, values: Array, weights: Array) -> Self:
        names, codes = np.unique(values, return_inverse=True)
        if len(names) > MOST_CLASSES:
            raise ValueError(
                f"y has more than {MOST_CLASSES:,} distinct classes. "
                "If it holds measurements, use a regressor."
            )
        return cls(names, np.bincount(codes, weights, len(names)))


def class_codes(names: Array, values: Array) -> Array:
    """Each value's position in the sorted `names`, or -1."""
    if len(values) and (names.dtype.kind == "U") != (values.dtype.kind == "U"):
        raise ValueError(
            f"The model's classes are like {names[0].item()!r}, but y holds labels like "
            f"{values[0].item()!r}. Give both as text, or both as numbers."
        )
    values = values if len(values) else names[:0]
    codes = np.minimum(np.searchsorted(names, values), len(names) - 1)
    return np.where(names[codes] == values, codes, -1)


@dataclass(frozen=True)
class Targets:
    """Rows x outputs `values`, and a weight for each row."""

    values: Array
    weights: Array


@dataclass(frozen=True)
class RealCoding:
    """Standardises each target, so that several count alike when penalties are chosen."""

    mean: Array
    scale: Array

    @classmethod
    def of(cls, y: Array) -> Self:
        y = y.reshape(len(y), -1)
        scale = y.std(axis=0)
        return cls(y.mean(axis=0), np.where(scale > 0, scale, 1.0))

    def __len__(self) -> int:
        return len(self.mean)

    def encode(self, y: Array, weights: Array) -> Targets:
        return Targets((y.reshape(len(y), len(self)) - self.mean) / self.scale, weights)


@dataclass(frozen=True)
class ClassCoding:
    """One-versus-rest targets of +1 and -1. Two classes need only the second's column."""

    names: Array
    class_weights: Array

    def __len__(self) -> int:
        return 1 if len(self.names) == 2 else len(self.names)

    def encode(self, y: Array, weights: Array) -> Targets:
        codes = class_codes(self.names, y)
        columns = np.arange(len(self.names))[-len(self) :]
        values = np.where(codes[:, None] == columns, 1.0, -1.0)
        return Targets(values, weights * self.class_weights[codes])


Coding = RealCoding | ClassCoding
