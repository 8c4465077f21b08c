"""Which labelled rows a model has seen: themselves, a near copy, or another row of their group."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from dxnv._messages import UserError
from dxnv.data.dataset import Dataset
from dxnv.data.group_keys import group_keys
from dxnv.data.related import Groups
from dxnv.estimators.fitted import Fitted
from dxnv.formats.read_options import NONE, option
from dxnv.inference.recognition import are_equal_by_chance, near_copies
from dxnv.jobs.cross_validation import Samples
from dxnv.numerics.matrices import Array
from dxnv.numerics.randomness import fingerprints
from dxnv.numerics.survey.extremes import compressed
from dxnv.numerics.survey.trace import CELLS, Trace

_MOST_MISSED_SHARE = 0.01
"""Rows count as unseen unless more than this share may be seen ones that were not recognised."""
_SURE_MATCHES = 3
"""Where fewer matches than this are expected of training rows, having none proves little."""


@dataclass(frozen=True)
class Seen:
    """A `mask` of the sampled labelled rows that a model is known to have seen, or related ones.

    A model with many labels keeps only a sample of them, so the `missed_share` of the rows, an
    estimate, were seen too. If rows equal its own `by_chance`, as new ones of a few categories do,
    they are not in the mask.
    """

    mask: Array
    missed_share: float
    by_chance: bool
    notes: list[str]

    @property
    def leaves_unseen(self) -> bool:
        """Whether there are other rows, and those can be trusted to be unseen."""
        return not self.mask.all() and self.missed_share <= _MOST_MISSED_SHARE


def seen_rows(fitted: Fitted, data: Dataset, samples: Samples) -> Seen:
    """Compare the labelled sample of `data` with what a model keeps of its training rows."""
    sample, known = samples.labelled, fitted.fingerprints
    trace = fitted.trace or Trace(np.arange(0))
    if data.options.get("groups") == NONE:
        trace = Trace(trace.numbers)
    kept_share = len(known) / fitted.n_labelled

    hashes = fingerprints(sample.X)
    is_equal = np.isin(hashes, known)
    is_near, n_missed = np.zeros(len(sample), bool), 0.0
    if fitted.novelty and not is_equal.all():
        others, landmarks = np.flatnonzero(~is_equal), fitted.novelty.known
        X = compressed(sample.X[others], fitted.novelty.extremes)
        is_near[others] = near_copies(X, landmarks, trace.reach)
        n_missed = is_near.sum() * (len(np.unique(known)) / len(landmarks) / kept_share - 1)
        if is_near.mean() > 1 / 2:
            n_missed = len(sample)  # The rest are likely to be the least exact copies.
    by_chance = bool(is_equal.any() and not is_near.any()) and are_equal_by_chance(
        known, trace, hashes, sample.numbers
    )
    mask = is_near if by_chance else is_near | is_equal
    if (
        trace.keys is not None
        and (keys := group_keys(data, sample.numbers, trace.kind)) is not None
    ):
        mask = mask | np.isin(keys, trace.keys[trace.keys != 0]).any(axis=1)
    n_missed += mask.sum() * (1 / kept_share - 1)
    if sample.groups is not None and not samples.covers_map:
        mask = np.isin(sample.groups, sample.groups[mask])

    notes = []
    if kept_share < 1 and kept_share * samples.n_labelled < _SURE_MATCHES:
        notes.append(
            f"The model recognises only {len(known):,} of its {fitted.n_labelled:,} training rows, "
            "which is too few to check that these are new."
        )
    return Seen(mask, n_missed / len(sample), by_chance, notes)


def with_fitted_groups(fitted: Fitted, data: Dataset, samples: Samples) -> Samples:
    """The samples with the groups that `fit` was given, if they are its rows but lack those."""
    trace, sample = fitted.trace, samples.labelled
    if not trace or trace.keys is None or trace.kind == CELLS or data.options.get("groups") == NONE:
        return samples
    if group_keys(data, sample.numbers[:1], trace.kind) is not None:
        return samples
    hashes = fingerprints(sample.X)
    places = pd.Index(trace.numbers).get_indexer(sample.numbers)
    if ((places >= 0) & (fitted.fingerprints[places] == hashes)).all():
        keys = trace.keys[places]
        keys = np.where(keys == 0, np.arange(len(keys), dtype=np.uint64), keys)
        return samples.grouped(Groups(str(trace.kind), pd.factorize(keys)[0]))
    if not samples.groups and np.isin(hashes, fitted.fingerprints).any():
        raise UserError(
            f"The model was fitted with {trace.kind}, which {data.name} lacks, so its folds would "
            f"split them. Give them with {option('groups')}, or set that to {NONE!r}."
        )
    return samples
