"""Labels as the real-valued targets of a least-squares problem."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from dxnv._messages import UserError
from dxnv.numerics.blocks import Labels
from dxnv.numerics.matrices import Array, stack
from dxnv.numerics.spellings import spelling_key, usual_spellings

MOST_CLASSES = 10_000
"""More distinct labels are taken to be measurements. Each class costs a column of targets."""


def distinct_classes(values: Array) -> tuple[Array, Array]:
    """The sorted distinct `values`, as numbers or fixed-width text, and each value's position."""
    if values.dtype.kind != "O":
        return np.unique(values, return_inverse=True)
    # Hashing the strings is far quicker than sorting them.
    texts = values.tolist()
    positions = {name: at for at, name in enumerate(sorted(set(texts)))}
    codes = np.fromiter(map(positions.__getitem__, texts), np.intp, len(texts))
    return np.array(list(positions), str), codes


def respelled(values: Array, known: Sequence[Any] = ()) -> Array:
    """Labels with one spelling for each class: one of the `known`, or else its commonest."""
    if values.dtype.kind != "O":
        return values
    texts, codes = distinct_classes(values)
    counts = dict(zip(texts.tolist(), np.bincount(codes).tolist(), strict=True))
    usual = usual_spellings(counts, [name for name in known if isinstance(name, str)])
    return np.array(list(usual.values()), object)[codes]


@dataclass(frozen=True)
class ClassCounts:
    """The sorted classes' `names`, with the `sizes` and total sample `weights` of each.

    The fields count each distinct spelling, since the commonest is known only after the last merge.
    """

    spellings: Array
    spelling_sizes: Array
    spelling_weights: Array

    @cached_property
    def usual(self) -> dict[Any, Any]:
        """The class that each spelling stands for."""
        counts = dict(zip(self.spellings.tolist(), self.spelling_sizes.tolist(), strict=True))
        is_text = self.spellings.dtype.kind == "U"
        return usual_spellings(counts) if is_text else {name: name for name in counts}

    @cached_property
    def _classes(self) -> tuple[Array, Array]:
        return distinct_classes(np.array(list(self.usual.values()), self.spellings.dtype))

    @property
    def names(self) -> Array:
        return self._classes[0]

    @property
    def sizes(self) -> Array:
        return np.bincount(self._classes[1], self.spelling_sizes).astype(np.int64)

    @property
    def weights(self) -> Array:
        return np.bincount(self._classes[1], self.spelling_weights)

    @classmethod
    def of(cls, labels: Labels) -> Self:
        return cls._tally(labels.values, np.ones(len(labels)), labels.weights)

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        is_text = [part.spellings.dtype.kind == "U" for part in parts if part.spellings.size]
        if any(is_text) and not all(is_text):
            raise UserError("y mixes text and numbers. Give every class in one of the two.")
        return cls._tally(
            stack([part.spellings for part in parts]),
            stack([part.spelling_sizes for part in parts]),
            stack([part.spelling_weights for part in parts]),
        )

    @classmethod
    def _tally(cls, values: Array, sizes: Array, weights: Array) -> Self:
        names, codes = distinct_classes(values)
        if len(names) > MOST_CLASSES:
            raise UserError(
                f"y has more than {MOST_CLASSES:,} distinct classes. "
                "If it holds measurements, use a regressor."
            )
        sizes = np.bincount(codes, sizes, len(names)).astype(np.int64)
        return cls(names, sizes, np.bincount(codes, weights, len(names)))


def class_codes(names: Array, values: Array) -> Array:
    """Each value's class code: its position in the sorted `names`, or -1 if it is not there.

    A text that is not among them may be another spelling of one.
    """
    if values.dtype.kind == "O":
        distinct, positions = distinct_classes(values)
        return class_codes(names, distinct)[positions]
    if len(values) and (names.dtype.kind == "U") != (values.dtype.kind == "U"):
        raise UserError(
            f"The model's classes are like {names[0].item()!r}, but y holds labels like "
            f"{values[0].item()!r}. Give both as text, or both as numbers."
        )
    if not len(values):
        # An empty array may have a dtype that cannot be compared with the names'.
        values = names[:0]
    codes = np.minimum(np.searchsorted(names, values), len(names) - 1)
    codes = np.where(names[codes] == values, codes, -1)
    if names.dtype.kind == "U" and (is_new := codes < 0).any():
        by_key = {spelling_key(name): code for code, name in enumerate(names.tolist())}
        texts, positions = np.unique(values[is_new], return_inverse=True)
        codes[is_new] = np.take([by_key.get(spelling_key(one), -1) for one in texts], positions)
    return codes


def group_shares(groups: Array | None, n_rows: int) -> Array:
    """Each row's share of its group: one over the group's size."""
    return np.ones(n_rows) if groups is None else 1 / np.bincount(groups)[groups]


@dataclass(frozen=True)
class Targets:
    """Least-squares targets: `values` of rows x outputs, and a weight for each row.

    `groups` has the same code for related rows, which are held out together, or is None.
    """

    values: Array
    weights: Array
    groups: Array | None = None

    def take(self, rows: Array | slice) -> "Targets":
        groups = None if self.groups is None else self.groups[rows]
        return Targets(self.values[rows], self.weights[rows], groups)

    @property
    def validation_weights(self) -> Array:
        """The weights of held-out errors. A group counts as one row, however many it has."""
        return self.weights * group_shares(self.groups, len(self.weights))


@dataclass(frozen=True)
class RealCoding:
    """The standardisation of regression targets, by a `mean` and `scale` for each.

    Several targets then count alike when penalties are chosen. Its length is their number.
    """

    mean: Array
    scale: Array

    @classmethod
    def of(cls, y: Array) -> Self:
        """The coding that standardises `y`. A constant target keeps a scale of 1."""
        y = y.reshape(len(y), -1)
        scale = y.std(axis=0)
        return cls(y.mean(axis=0), np.where(scale > 0, scale, 1.0))

    def __len__(self) -> int:
        return len(self.mean)

    def encode(self, y: Array, weights: Array) -> Targets:
        """The standardised targets for `y`, with the sample `weights` as they are."""
        return Targets((y.reshape(len(y), len(self)) - self.mean) / self.scale, weights)

    def decode(self, values: Array) -> Array:
        """Standardised `values`, (n_rows, n_targets), in the units of `y`."""
        return values * self.scale + self.mean


@dataclass(frozen=True)
class ClassCoding:
    """The one-versus-rest coding of classes, as targets of +1 and -1.

    `names` are the sorted classes, and `class_weights` has a weight for each. Its length is the
    number of target columns: two classes need only the second's.
    """

    names: Array
    class_weights: Array

    def __len__(self) -> int:
        return 1 if len(self.names) == 2 else len(self.names)

    def encode(self, y: Array, weights: Array) -> Targets:
        """The targets for `y`, with each sample weight multiplied by its class's weight."""
        codes = class_codes(self.names, y)
        column_codes = np.arange(len(self.names))[-len(self) :]
        values = np.where(codes[:, None] == column_codes, 1.0, -1.0)
        return Targets(values, weights * self.class_weights[codes])


Coding = RealCoding | ClassCoding
