"""Choosing a method by rules on the data's shape."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from dxnv.engine.memory import DataShape
from dxnv.estimators.falk.falk_memory import HELD_BYTES, MOST_COLUMNS, held_bytes
from dxnv.numerics.solvers.bandwidth import TUNING_ROWS

FEW_LABELS = 400
"""Up to this many labels, XNV uses them all as landmarks, and is nearly always the best."""
_MOST_XNV_LABELS = TUNING_ROWS
"""XNV learns its kernels from no more labels than this, and so gains little from further ones."""
_MOST_RIDGE_OUTPUTS = 32
"""A local ridge model has a coefficient for each row and output, so more make it too large."""
_MOST_FINELY_COVERED = 100_000
"""With more labels, neighbourhoods are smaller and overlap less, which halves the time."""
_COARSE_COVER = {"n_neighbors": 500, "coverage": 0.8}
_MOST_PLANNING_BYTES = 200 * 10**6
"""The most driver memory allowed for FaLK. Its sample grows with the data; Nyström's does not."""

_LEARNED = {"metric": "learned"}
_LOCAL_RIDGE = _LEARNED | {"local_model": "ridge"}


@dataclass(frozen=True)
class Choice:
    """A `method` with its `parameters`, and the `reason` for it, worded to follow "because".

    If there is a `partner`, both are fitted and stacked. `lacks_store` means that a better method
    was ruled out because no `store` was given.
    """

    method: str
    reason: str
    parameters: dict[str, Any] = field(default_factory=dict)
    partner: "Choice | None" = None
    lacks_store: bool = False

    def __str__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self.parameters.items())
        return f"{self.method}{f' ({settings})' if settings else ''}, because {self.reason}"


def most_xnv_labels(*, is_sparse: bool) -> int:
    """The most independent labels for which XNV is chosen."""
    return FEW_LABELS if is_sparse else _MOST_XNV_LABELS


def choose(shape: DataShape, *, has_store: bool, driver_bytes: Callable[[Choice], int]) -> Choice:
    """The method for data of this shape, whose labels have been counted.

    `driver_bytes` estimates the memory that a choice needs in the driver.
    """
    labels = f"{shape.n_labelled:,} labels"
    is_narrow = not shape.is_sparse and shape.n_columns <= MOST_COLUMNS
    suits_ridge = is_narrow and shape.n_outputs <= _MOST_RIDGE_OUTPUTS

    if shape.n_labelled <= most_xnv_labels(is_sparse=shape.is_sparse):
        has_partner = suits_ridge and shape.n_labelled > FEW_LABELS
        partner = Choice("falk", f"{labels} are enough", _LOCAL_RIDGE) if has_partner else None
        return Choice("xnv", f"{labels} are few", partner=partner)
    if not is_narrow:
        rows = "sparse rows" if shape.is_sparse else f"{shape.n_columns:,} columns"
        return Choice("nystrom", f"{labels} are too many for xnv, and falk does not take {rows}")

    if suits_ridge:
        cover = _COARSE_COVER if shape.n_labelled > _MOST_FINELY_COVERED else {}
        local = Choice("falk", f"{labels} in dense rows are many", _LOCAL_RIDGE | cover)
    elif shape.n_classes:
        reason = f"{labels} are many, and local SVMs stay small with {shape.n_classes:,} classes"
        local = Choice("falk", reason, _LEARNED)
    else:
        reason = f"{labels} are many, and its landmarks serve all {shape.n_targets:,} targets"
        return Choice("nystrom", reason, _LEARNED)

    if driver_bytes(local) > _MOST_PLANNING_BYTES:
        reason = f"{labels} in {shape.n_columns:,} columns are too much data for local models"
        return Choice("nystrom", reason, _LEARNED)
    if held_bytes(shape) > HELD_BYTES and not has_store:
        reason = f"{labels} are too many for local models without a store"
        return Choice("nystrom", reason, _LEARNED, lacks_store=True)
    return local
