"""Prediction-powered inference for a mean, and a check of the random sample that it needs.

The estimate is the mean prediction over all rows, plus the mean error over the labelled ones
(Angelopoulos et al., Science 382, 2023). The predictions are cross-fitted (Zrnic and Candès, PNAS
121, 2024), and have the weight that gives the least variance (Angelopoulos, Duchi and Zrnic 2023).
"""

import numpy as np
from scipy.special import stdtrit
from scipy.stats import rankdata

from dxnv.numerics.coverage import neutral_space, squared_distances
from dxnv.numerics.matrices import Array, Matrix, stack

_IMAGINED_ERRORS = 2
"""Wrong predictions that a share's variance allows for, as in Agresti and Coull (1998)."""
_MOST_COMPARED_LABELS = 500
_MOST_COMPARED_OTHERS = 1000
"""Bound the rows of each kind in the check, which holds the distances between them all."""
_FEWEST_COMPARED_OTHERS = 20
"""With fewer unlabelled rows, there is nothing to compare the labelled ones with."""
_MOST_COMPARED_OUTPUTS = 10
"""Bounds the classes or targets that are tested, since each may raise a false alarm."""
_N_PERMUTATIONS = 200
_PLAIN_DEVIATIONS = 5
"""A statistic this many standard deviations from its usual value is no matter of chance."""
_EVEN_DEVIATIONS = 4
"""Fewer do for an even spread, since chance bunches rows far more readily than it spaces them."""
_ROUNDING = 1e-6
"""A statistic that varies less than this is constant."""


def prediction_weight(labels: Array, predictions: Array) -> float:
    """The weight on `predictions`, from 0 to 1, that leaves the least variance in the errors.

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
    """How far the interval reaches below the estimate and above it, each (n_outputs,).

    `errors`, (n_sampled, n_outputs), are those at a sample of the `n_labelled` among `n_rows` rows.
    Each fold's labels shape the other folds' errors too, which `model_variance` allows for.
    """
    centred = errors - errors.mean(axis=0)
    variance = errors.var(axis=0, ddof=1)
    variance += np.minimum(model_variance, variance)  # The errors hold it once, so it is no more.
    if are_shares:
        variance += _IMAGINED_ERRORS / n_labelled
    unlabelled_share = 1 - n_labelled / n_rows
    standard_error = np.sqrt(variance / n_labelled * unlabelled_share)
    quantile = stdtrit(len(errors) - 2, (1 + level) / 2)
    # A sample usually has too few of a long tail, so that side is widened (Johnson 1978).
    skewness = (centred**3).mean(axis=0) / np.where(variance > 0, variance, 1) ** 1.5
    shift = skewness * (2 * quantile**2 + 1) / (6 * np.sqrt(n_labelled))
    below, above = quantile + np.maximum([-shift, shift], 0)
    return below * standard_error, above * standard_error


def sampling_faults(
    labelled: Matrix, others: Matrix, predictions: Array, other_predictions: Array
) -> list[str]:
    """The ways in which `labelled` rows plainly differ from a random sample, as phrases.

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
    # Distances end at a usual one, and predictions are ranks, so that no wild row decides a test.
    distances = np.sqrt(distances.clip(max=np.median(distances)))
    np.fill_diagonal(distances, np.inf)
    outputs = stack([predictions[first], other_predictions[second]])
    by_row = rankdata(np.c_[outputs[:, :_MOST_COMPARED_OUTPUTS], outputs.max(axis=1)], axis=0)

    def statistics(order: Array) -> Array:
        """How far the first rows are from each other, and from the rest; and their mean ranks."""
        chosen, rest = order[:n_labelled], order[n_labelled:]
        to_chosen = distances[chosen].min(axis=0)
        return np.r_[to_chosen[chosen].mean(), to_chosen[rest].mean(), by_row[chosen].mean(axis=0)]

    rng = np.random.default_rng(0)
    usual = np.array([statistics(rng.permutation(len(outputs))) for _ in range(_N_PERMUTATIONS)])
    found = statistics(np.arange(len(outputs)))
    all_scores = (np.vstack([found, usual]) - usual.mean(axis=0)) / (usual.std(axis=0) + _ROUNDING)
    is_plain = np.abs(all_scores[0]) > _PLAIN_DEVIATIONS
    # A first batch's rows are far from each other and near the rest, and the two signs add up.
    spacings, gaps = all_scores[:, :2].T
    evenness = spacings - gaps
    is_even = max(-gaps[0], evenness[0] / (evenness[1:].std() + _ROUNDING)) > _EVEN_DEVIATIONS
    faults = []
    if is_even or is_plain[:2].any():
        faults.append("they are spread more evenly, or less so, than chance allows")
    if is_plain[2:].any():
        faults.append("their predictions are unlike those of the other rows")
    return faults
