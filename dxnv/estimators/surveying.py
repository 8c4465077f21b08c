"""Checking what the first pass found, and warning of missing values and wild labels."""

from dataclasses import replace

import numpy as np

from dxnv._messages import readable, warn
from dxnv.engine.arrays import row_bytes
from dxnv.engine.memory import DataShape
from dxnv.engine.rows import Rows
from dxnv.numerics.blocks import HOW_TO_DECLARE, ColumnNames, column_name
from dxnv.numerics.survey.extremes import tame_range
from dxnv.numerics.survey.marks import MarkCounts
from dxnv.numerics.survey.sampling import Survey

_MOST_LONE_ROWS = 2
"""So few rows of a sample beyond a column's knees are accidents, and no kind of row to learn."""


def cleaned(survey: Survey, rows: Rows, *, is_whole: bool = True) -> Survey:
    """A `survey` of raw `rows`, as later passes see them through `rows.cleaned(survey)`.

    Values too large to square are refused. Unless the survey `is_whole`, it saw only some of the
    rows, and a later pass must warn of their missing values.
    """
    names = rows.parts[0].names
    survey = _with_lone_extremes_imputed(_with_wild_labels_clipped(survey.compressed()))
    if survey.columns:
        survey.columns.check_squares("X", names)
    if is_whole:
        warn_of_missing(survey.n_missing, survey.marks, names, is_sparse=rows.is_sparse)
    return survey


def _with_wild_labels_clipped(survey: Survey) -> Survey:
    """The survey with any wild real labels clipped to the range of the others, and a warning."""
    if survey.targets is None:
        return survey
    assert survey.labelled.y is not None
    y = survey.labelled.y.reshape(len(survey.labelled), -1)
    ends = np.array([survey.targets.low, survey.targets.high])
    # The sample may lack the least or the greatest of all the labels.
    tame = [
        tame_range(np.r_[one, np.setdiff1d(end, one)]) for one, end in zip(y.T, ends.T, strict=True)
    ]
    low, high = limits = np.transpose(tame)
    if (limits == ends).all():
        return survey
    side, target = np.argwhere(limits != ends)[0]
    warn(
        f"y holds the wild label {ends[side, target]:g}, among others from {readable(low[target])} "
        f"to {readable(high[target])}, so the fit clipped it to that range. If it is a true value, "
        f"fit the logarithm of y. {HOW_TO_DECLARE}"
    )
    return replace(
        survey,
        labelled=replace(survey.labelled, y=np.clip(survey.labelled.y, low, high)),
        targets=survey.targets.clipped(low, high, y),
        label_limits=limits,
    )


def _with_lone_extremes_imputed(survey: Survey) -> Survey:
    """The survey with NaN for a lone extreme in its labelled sample, if its real label is ordinary.

    Such a cell is most likely a typing error. Its leverage would bend a smooth function, and so
    spoil the choice of kernel.
    """
    X, y, extremes = survey.labelled.X, survey.labelled.y, survey.extremes
    if survey.targets is None or survey.columns is None:
        return survey
    assert y is not None
    assert extremes is not None
    is_lone, is_far = (
        (rows < extremes.low) | (rows > extremes.high) for rows in (X, survey.sample.X)
    )
    is_lone &= np.maximum(is_lone.sum(axis=0), is_far.sum(axis=0)) <= _MOST_LONE_ROWS
    is_usual = ~is_lone.any(axis=1)
    if is_usual.all() or not is_usual.any():
        return survey
    y = y.reshape(len(y), -1)
    is_lone[((y < y[is_usual].min(axis=0)) | (y > y[is_usual].max(axis=0))).any(axis=1)] = False
    return replace(survey, labelled=replace(survey.labelled, X=np.where(is_lone, np.nan, X)))


def count_attributes(survey: Survey) -> dict[str, int]:
    """`n_samples_seen_` and `n_imputed_`."""
    return {"n_samples_seen_": survey.n_rows, "n_imputed_": survey.n_missing}


def surveyed_shape(rows: Rows, survey: Survey) -> DataShape:
    """The shape of `rows`, updated with the label counts and row size that `survey` found."""
    shape = rows.shape.with_labels(survey.n_labelled, survey.classes)
    return replace(shape, row_bytes=max(shape.row_bytes, row_bytes(survey.sample.X)))


def warn_of_missing(
    count: int, marks: MarkCounts, names: ColumnNames, *, is_sparse: bool = False
) -> None:
    """Warn of any missing values that a fit imputed. Their `count` includes the `marks`."""
    kinds = "NaN"
    if marks:
        column, mark = min(marks)
        kinds = f"NaN, or marks such as {mark:g} in {column_name(column, names)}"
    if count:
        filler = "0" if is_sparse else "their columns' means"
        warn(f"{count:,} missing values ({kinds}) were imputed with {filler}.")
