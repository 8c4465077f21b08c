"""What a model keeps of its labelled rows, so that `evaluate` can tell which rows are related."""

from dataclasses import dataclass

from dxnv.numerics.matrices import Array

CELLS = "cells"
"""The kind of a trace of plots on a map, whose keys are those of their cells."""
REPEATS = "repeats"


@dataclass(frozen=True)
class Trace:
    """Facts about the rows that a model has fingerprints of, in the same order.

    Attributes
    ----------
    numbers
        Their row numbers. Without `keys`, only the first few.
    kind
        The kind of their groups, or "none" if the user said that they are independent.
    keys
        A hash of each one's id, named group or cell, or 0 where it has none.
    reach
        The distance between repeats, in the space of the model's novelty.
    highest
        The highest value of each feature, which tells what dates are later. For named columns only.
    """

    numbers: Array
    kind: str | None = None
    keys: Array | None = None
    reach: float = 0.0
    highest: Array | None = None
