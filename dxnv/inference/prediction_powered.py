"""Prediction-powered inference for a mean, and a check of the random sample that it needs.

The estimate is the mean prediction over all rows, plus the mean error over the labelled ones
(Angelopoulos et al., Science 382, 2023). The predictions are cross-fitted (Zrnic and Candès, PNAS
121, 2024), and have the weight that gives the least variance (Angelopoulos, Duchi and Zrnic 2023).
"""

import numpy as np
from scipy.special import stdtrit
from scipy.stats import rankdata

from dxnv.inference.coverage import neutral_space, squared_distances
from dxnv.numerics.matrices import Array, Matrix, stack

_IMAGINED_ERRORS = 2
"""Pseudo-counts of errors added to a class share's variance, as in Agresti and Coull (1998)."""
_MOST_COMPARED_LABELS = 500
_MOST_COMPARED_OTHERS = 1000
"""The most labelled and unlabelled rows in the test, which holds all their pairwise distances."""
_FEWEST_COMPARED_OTHERS = 20
"""With fewer unlabelled rows, there is nothing to compare the labelled ones with."""
_MOST_COMPARED_OUTPUTS = 10
"""Bounds the classes or targets that are tested, since each may raise a false alarm."""
_N_PERMUTATIONS = 200
_PLAIN_DEVIATIONS = 5
"""A statistic is significant at this many standard deviations from its permutation mean."""
_EVEN_DEVIATIONS = 4
"""The threshold for an even spread is lower, as chance rarely spaces rows evenly."""
_ROUNDING = 1e-6
"""A statistic that varies less than this is constant."""


def prediction_weight(labels: Array, predictions: Array) -> float:
    """The power-tuning weight on `predictions`, from 0 to 1, that minimises the errors' variance.

    Both are (n_labels, n_outputs). A poor model gets a low weight, and so does no harm.
    """
    centred = predictions - predictions.mean(axis=0)
    covariance = ((labels - labels.mean(axis=0)) * centred).sum()
    return float(np.clip(covariance / ((centred**2).sum() or 1.0), 0, 1))


def margins(
    errors: Array,
    model_variance: Array,
    *,
    n_labelled: int,
    n_rows: int,
    level: float,
    are_shares: bool,
) -> tuple[Array, Array]:
    """The confidence interval's margins below and above the estimate, each (n_outputs,).

    `errors`, (n_sampled, n_outputs), come from a sample of the `n_labelled` labelled rows among
    `n_rows`. `model_variance` allows for the dependence between folds: each fold's labels train the
    models that predict the others.
    """
    centred = errors - errors.mean(axis=0)
    variance = errors.var(axis=0, ddof=1)
    variance += np.minimum(model_variance, variance)  # It is a part of the errors' variance.
    if are_shares:
        variance += _IMAGINED_ERRORS / n_labelled
    unlabelled_share = 1 - n_labelled / n_rows
    standard_error = np.sqrt(variance / n_labelled * unlabelled_share)
    quantile = stdtrit(len(errors) - 2, (1 + level) / 2)
    # Samples usually under-represent a long tail, so that side is widened (Johnson 1978).
    skewness = (centred**3).mean(axis=0) / np.where(variance > 0, variance, 1) ** 1.5
    shift = skewness * (2 * quantile**2 + 1) / (6 * np.sqrt(n_labelled))
    below, above = quantile + np.maximum([-shift, shift], 0)
    return below * standard_error, above * standard_error


def sampling_faults(
    labelled: Matrix, others: Matrix, predictions: Array, other_predictions: Array
) -> list[str]:
    """Test whether the `labelled` rows are a random sample. Returns a phrase for each failure.

    It is a permutation test against `others`, a sample of the rest. Both are in random order, and
    have predictions, (n_rows, n_outputs), by models that were not fitted to them.
    """
    if others.shape[0] < _FEWEST_COMPARED_OTHERS:
        return []
    first, second = slice(_MOST_COMPARED_LABELS), slice(_MOST_COMPARED_OTHERS)
    X = stack([labelled[first], others[second]])
    n_labelled = labelled[first].shape[0]
    points = neutral_space(X).with_landmarks(X).points
    distances = squared_distances(points, points).astype(np.float32)
    # Distances are capped at their median and predictions ranked, so no outlier decides a test.
    distances = np.sqrt(distances.clip(max=np.median(distances)))
    np.fill_diagonal(distances, np.inf)
    outputs = stack([predictions[first], other_predictions[second]])
    by_row = rankdata(np.c_[outputs[:, :_MOST_COMPARED_OUTPUTS], outputs.max(axis=1)], axis=0)

    def statistics(order: Array) -> Array:
        """For the rows that `order` puts first: their spacing, gap to the rest, and mean ranks."""
        chosen, rest = order[:n_labelled], order[n_labelled:]
        to_chosen = distances[chosen].min(axis=0)
        return np.r_[to_chosen[chosen].mean(), to_chosen[rest].mean(), by_row[chosen].mean(axis=0)]

    rng = np.random.default_rng(0)
    usual = np.array([statistics(rng.permutation(len(outputs))) for _ in range(_N_PERMUTATIONS)])
    found = statistics(np.arange(len(outputs)))
    all_scores = (np.vstack([found, usual]) - usual.mean(axis=0)) / (usual.std(axis=0) + _ROUNDING)
    is_plain = np.abs(all_scores[0]) > _PLAIN_DEVIATIONS
    # Rows from `suggest` are far from each other and near the rest. This combines both effects.
    spacings, gaps = all_scores[:, :2].T
    evenness = spacings - gaps
    is_even = max(-gaps[0], evenness[0] / (evenness[1:].std() + _ROUNDING)) > _EVEN_DEVIATIONS
    faults = []
    if is_even or is_plain[:2].any():
        faults.append("they are spread more evenly, or less so, than chance allows")
    if is_plain[2:].any():
        faults.append("their predictions are unlike those of the other rows")
    return faults
