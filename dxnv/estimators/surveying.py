"""Checking what the first pass found, and warning of missing and wild values."""

from dataclasses import replace

from dxnv._messages import warn
from dxnv.engine.arrays import row_bytes
from dxnv.engine.memory import DataShape
from dxnv.engine.rows import Rows
from dxnv.numerics.blocks import HOW_TO_DECLARE, ColumnNames, column_name
from dxnv.numerics.survey.outliers import Outliers, marked_entries
from dxnv.numerics.survey.sampling import Survey


def cleaned(survey: Survey, rows: Rows, *, is_whole: bool = True) -> Survey:
    """A `survey` of `rows`, with NaN for its wild values. Values too large to square are refused.

    Later passes must read `rows.without_outliers`. Unless the survey `is_whole`, it saw only some
    of the rows, and a later pass must warn of their missing and wild values.
    """
    names = rows.parts[0].names
    survey = survey.without_outliers()
    if survey.columns is None:
        _warn_of_sparse_marks(survey, names)
    else:
        survey.columns.check_squares("X", names)
    if is_whole:
        warn_of_outliers(survey.outliers, "X", names)
        warn_of_missing(survey.n_missing, is_sparse=rows.is_sparse)
    return survey


def count_attributes(survey: Survey) -> dict[str, int]:
    """`n_samples_seen_` and `n_imputed_`."""
    return {"n_samples_seen_": survey.n_rows, "n_imputed_": survey.n_missing + len(survey.outliers)}


def surveyed_shape(rows: Rows, survey: Survey) -> DataShape:
    """The shape of `rows`, updated with the label counts and row size that `survey` found."""
    shape = rows.shape.with_labels(survey.n_labelled, survey.classes)
    return replace(shape, row_bytes=max(shape.row_bytes, row_bytes(survey.sample.X)))


def warn_of_missing(count: int, *, is_sparse: bool = False) -> None:
    if count:
        filler = "0" if is_sparse else "their columns' means"
        warn(f"{count:,} missing values (NaN) were imputed with {filler}.")


def warn_of_outliers(outliers: Outliers, name: str, names: ColumnNames) -> None:
    """Warn of any wild values in the matrix `name` that the fit treated as missing."""
    if outliers:
        warn(
            f"The fit treated wild values in {name} as missing: {outliers.listed(names)}. "
            f"{HOW_TO_DECLARE} If they are true values, take the column's logarithm."
        )


def _warn_of_sparse_marks(survey: Survey, names: ColumnNames) -> None:
    """Warn if the sampled sparse rows hold a missing-value mark, such as -9999."""
    for X in survey.labelled.X, survey.sample.X:
        entries = marked_entries(X)
        if entries.size:
            column = column_name(int(X.indices[entries[0]]), names)
            warn(
                f"X holds the wild value {X.data[entries[0]]:g} in {column}. Sparse rows are used "
                f"as they are, so it may ruin the model. {HOW_TO_DECLARE}"
            )
            return
