"""Making a predictor from a method's scores, with probabilities or intervals."""

from dataclasses import replace
from functools import partial

import numpy as np

from dxnv.inference.drift import FEWEST_DATED_ROWS, Drift
from dxnv.inference.imputation import Imputation, Probing
from dxnv.inference.predictors import Classification, Predictor, Regression, Scorer, scored_once
from dxnv.inference.probabilities import Softening, Softmax
from dxnv.inference.target_limits import target_limits, without_passing_limits
from dxnv.inference.uncertainty import ErrorModel, HeldOut, PosteriorVariance
from dxnv.numerics.kernels.bases import Landmarks, scaled
from dxnv.numerics.kernels.kernels import COUNT_MIXTURE, Kernel
from dxnv.numerics.matrices import Array, Matrix
from dxnv.numerics.solvers.bandwidth import median_heuristic_gamma
from dxnv.numerics.survey.sampling import Sample, Survey
from dxnv.numerics.targets import ClassCoding, Coding, RealCoding, Targets, group_shares

_KNOWN_ROWS = 100
"""The labelled rows that an error model keeps, to measure a query's distance from the labels."""
_RARE_SHARE = 0.6
"""Scores stay as the method gave them, unless a class has under this share of the mean size."""
_LEAST_OWN_ERROR = 0.05
"""At least this share of the held-out squared error is put down to causes other than imputing."""
_N_TUNED_PARAMETERS = 3
"""About how many held-out errors choose: a kernel's width and penalties, or a stack's weights."""
_UNSAMPLED_GAPS = 5
"""The last label may be this many usual gaps between dates later than the last of a sample."""


def calibrated(
    scorer: Scorer, held_out: HeldOut, survey: Survey, coding: Coding, *, kernel_name: str
) -> Predictor:
    """The model, with its probabilities or its intervals calibrated on `held_out`.

    A regressor's `scorer` predicts in the units of `y`. Its error's variance grows with the
    distance from labelled rows.
    """
    if isinstance(coding, ClassCoding):
        softmax = class_softmax(held_out.outputs, held_out.targets, survey, coding)
        return classification(scorer, softmax, held_out.X, survey, coding)
    scaling = survey.columns.scaling(centre=True, scale=True) if survey.columns else None
    points = scaled(held_out.X[:_KNOWN_ROWS], scaling)
    kernel = Kernel("tanimoto" if kernel_name in ("tanimoto", COUNT_MIXTURE) else "matern")
    if kernel.has_bandwidth:
        kernel = replace(kernel, gamma=median_heuristic_gamma(kernel, points))
    variance = PosteriorVariance.of(Landmarks(scaling, kernel, points), held_out.targets)
    variances = variance.held_out(held_out.X, held_out.targets.groups)
    return regression(scorer, held_out, survey, coding, variance=variance, variances=variances)


def akaike_optimism(targets: Targets) -> float:
    """Akaike's correction of a mean squared error, for the parameters that were tuned on it."""
    n_groups = float(group_shares(targets.groups, len(targets.weights)).sum())
    return (n_groups + _N_TUNED_PARAMETERS) / max(n_groups - _N_TUNED_PARAMETERS, 1)


def class_softmax(
    scores: Array, targets: Targets, survey: Survey, coding: ClassCoding, *, are_local: bool = False
) -> Softmax:
    """The calibration of the held-out `scores` of rows with these `targets`.

    The rows `are_local` if they lie in a few neighbourhoods, whose classes' shares rightly differ
    from those of all the labels.
    """
    assert survey.classes is not None
    sizes, is_sample = survey.classes.sizes, targets.groups is None and not are_local
    return Softmax.of(
        scores,
        targets,
        survey.classes.weights * coding.class_weights if is_sample else None,
        rescales=sizes.min() < _RARE_SHARE * sizes.mean(),
    )


def classification(
    scorer: Scorer, softmax: Softmax, X: Matrix, survey: Survey, coding: ClassCoding
) -> Classification:
    """A classifier with this calibration. `X` has any labelled rows, as the `scorer` takes them."""
    assert survey.classes is not None
    class_weights = survey.classes.weights * coding.class_weights
    softening = None
    if isinstance(X, np.ndarray):
        probing = Probing.of(partial(scored_once, scorer), X, len(coding))
        if survey.extremes and survey.extremes.flagged is not None:
            # The model has learned what these gaps mean, so they give no cause for doubt.
            probing.changes[np.isin(probing.starts, survey.extremes.flagged)] = 0
        softening = Softening.of(probing, softmax, class_weights, X)
    return Classification(scorer, coding.names, *softmax, softening)


def regression(
    scorer: Scorer,
    held_out: HeldOut,
    survey: Survey,
    coding: RealCoding,
    *,
    variance: PosteriorVariance,
    variances: Array,
    optimism: Array | float = 1.0,
) -> Regression:
    """A regressor with limits, and with an error model. See `ErrorModel.calibrated`."""
    labelled = survey.labelled
    assert labelled.y is not None
    assert survey.targets is not None
    limits = target_limits(labelled.y.reshape(len(labelled), -1), labelled.groups, survey.targets)
    outputs = held_out.outputs.clip(*(limits - coding.mean) / coding.scale)
    imputation = None
    if isinstance(held_out.X, np.ndarray):
        probing = Probing.of(partial(scored_once, scorer), held_out.X, len(coding))
        empty = (probing.empty - coding.mean) / coding.scale
        totals = ((held_out.outputs - empty) ** 2).mean(axis=0)
        imputation = Imputation.of(probing.starts, probing.changes / coding.scale, totals)
        # The error that imputing gave to held-out rows must not be counted twice.
        if (added := imputation.variances(held_out.X)) is not None:
            squares = ((held_out.targets.values - outputs) ** 2).mean(axis=0) + 1e-24
            own = np.maximum(squares - added.mean(axis=0), _LEAST_OWN_ERROR * squares)
            optimism = optimism * own / (own + added)
    held_out = replace(held_out, outputs=outputs)
    error_model = ErrorModel.calibrated(variance, variances, held_out, coding, optimism)
    error_model = replace(error_model, imputation=imputation)
    label_range = np.array([survey.targets.low, survey.targets.high])
    return Regression(scorer, survey.has_flat_labels, error_model, limits, label_range=label_range)


def dated(predictor: Predictor, labelled: Sample, *, column: int, n_labelled: int) -> Predictor:
    """`predictor`, allowing for dates after its last label. The feature `column` has the dates.

    `labelled` is a uniform sample of the `n_labelled` labelled rows.
    """
    if not isinstance(predictor, Regression) or not isinstance(labelled.X, np.ndarray):
        return predictor
    labelled = labelled.take(np.flatnonzero(~np.isnan(labelled.X[:, column])))
    if len(labelled) < FEWEST_DATED_ROWS:
        return predictor
    errors = predictor.error_model
    assert errors is not None
    assert predictor.limits is not None
    assert labelled.y is not None
    times, y = labelled.X[:, column].astype(float), labelled.y.reshape(len(labelled), -1)
    unsampled = 1 - len(labelled) / n_labelled
    last = times.max() + _UNSAMPLED_GAPS * unsampled * np.ptp(times) / len(times)
    values = (y - y.mean(axis=0)) / errors.scales
    drift = Drift.of(labelled.X, values, labelled.groups, column=column, last=float(last))
    if drift:
        scorer, scales = predictor.expansion, errors.scales
        drift = drift.with_reversion(lambda X: scored_once(scorer, X) / scales, labelled.X)
    limits = without_passing_limits(predictor.limits, y, times)
    return replace(predictor, error_model=replace(errors, drift=drift), limits=limits)
