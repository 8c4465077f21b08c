"""The sizes of groups of related rows, and how many independent rows they are worth."""

from collections.abc import Iterator

import numpy as np

from dxnv.numerics.matrices import Array, squared_norms
from dxnv.numerics.survey.sampling import Sample

_FEWEST_REPRESENTATIVES = 40
"""About the fewest rows that a kernel can be learned from."""
_MOST_PAIRS = 1000
"""The pairs of rows that show how much a group's rows differ."""


def count_groups(sample: Sample) -> int:
    """The number of independent units in a sample: its groups, or else its rows."""
    return len(sample if sample.groups is None else np.unique(sample.groups))


def group_size(groups: Array, sampled_share: float = 1.0) -> float:
    """The size of the average row's group, estimated from a uniform sample of the rows."""
    return float(1 + (np.bincount(groups)[groups].mean() - 1) / sampled_share)


def by_size(groups: Array) -> Iterator[Array]:
    """For each size of group, the positions of the rows of those groups, (n_groups, size)."""
    sizes = np.bincount(groups)[groups]
    order = np.lexsort((groups, sizes))
    for size in np.unique(sizes).tolist():
        yield order[sizes[order] == size].reshape(-1, size)


def ranks_in_groups(groups: Array) -> Array:
    """For each row, the number of earlier rows of its group."""
    order = np.argsort(groups, kind="stable")
    ranks = np.empty(len(groups), np.intp)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks


def effective_size(sample: Sample, sampled_share: float = 1.0) -> float:
    """A rough number of independent rows that all the rows behind a uniform `sample` are worth."""
    if sample.groups is None:
        return len(sample) / sampled_share
    return float(_worths(sample, sampled_share).sum())


def are_representatives(sample: Sample) -> Array:
    """A mask of the first few rows of each group, for learning that takes rows as independent."""
    if sample.groups is None:
        return np.ones(len(sample), bool)
    counts = np.maximum(_worths(sample).round(), _FEWEST_REPRESENTATIVES / count_groups(sample))
    return ranks_in_groups(sample.groups) < counts[sample.groups]


@np.errstate(over="ignore", invalid="ignore")
def _worths(sample: Sample, sampled_share: float = 1.0) -> Array:
    """The independent rows that each group is worth: its size to the power of the rows' variety.

    The variety is the share of a column's variance that lies within groups. It is near 0 for
    copies, which are worth one row, and near 1 for a hospital's patients, who are each worth one.
    """
    assert sample.groups is not None
    order = np.argsort(sample.groups, kind="stable")
    pairs = np.flatnonzero(np.diff(sample.groups[order]) == 0)
    pairs = pairs[:: len(pairs) // _MOST_PAIRS + 1]
    rows = np.arange(min(len(sample) - 1, _MOST_PAIRS))
    X = sample.X
    within, overall = X[order[pairs]] - X[order[pairs + 1]], X[rows] - X[rows + 1]
    if not pairs.size:
        variety = 1.0
    elif isinstance(X, np.ndarray):
        within, overall = (np.ma.masked_invalid(one).var(axis=0) for one in (within, overall))
        variety = float(np.ma.filled((within / overall).clip(max=1).mean(), 1.0))
    else:
        variety = min(squared_norms(within).mean() / (squared_norms(overall).mean() or 1.0), 1)
    sizes = np.bincount(sample.groups)
    return np.where(sizes > 0, (sizes / sampled_share) ** variety, 0)
