"""Making a predictor from a method's scores, with probabilities or intervals."""

from dataclasses import replace

from dxnv.inference.predictors import Classification, Predictor, Regression, Scorer
from dxnv.inference.uncertainty import ErrorModel, HeldOut, PosteriorVariance
from dxnv.numerics.kernels.bases import Landmarks, scaled
from dxnv.numerics.kernels.kernels import COUNT_MIXTURE, Kernel
from dxnv.numerics.solvers.bandwidth import median_heuristic_gamma
from dxnv.numerics.survey.sampling import Survey
from dxnv.numerics.targets import ClassCoding, Coding

_KNOWN_ROWS = 100
"""The labelled rows that an error model keeps, to measure a query's distance from the labels."""


def calibrated(
    scorer: Scorer, held_out: HeldOut, survey: Survey, coding: Coding, *, kernel_name: str
) -> Predictor:
    """The model, with its probabilities or its intervals calibrated on `held_out`.

    A regressor's `scorer` predicts in the units of `y`. Its error's variance grows with the
    distance from labelled rows.
    """
    if isinstance(coding, ClassCoding):
        return Classification.calibrated(scorer, coding.names, held_out.outputs, held_out.targets)
    scaling = survey.columns.scaling(centre=True, scale=True) if survey.columns else None
    points = scaled(held_out.X[:_KNOWN_ROWS], scaling)
    kernel = Kernel("tanimoto" if kernel_name in ("tanimoto", COUNT_MIXTURE) else "matern")
    if kernel.has_bandwidth:
        kernel = replace(kernel, gamma=median_heuristic_gamma(kernel, points))
    variance = PosteriorVariance.of(Landmarks(scaling, kernel, points), held_out.targets)
    error_model = ErrorModel.calibrated(variance, variance.held_out(held_out.X), held_out, coding)
    return Regression(scorer, flat=survey.has_flat_labels, error_model=error_model)
