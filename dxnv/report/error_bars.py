"""Error bars on scores, by the jackknife: each twentieth of the scored rows is left out in turn.

They cover the sampling of the scored rows, and not that of the training rows.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from dxnv.estimators.metrics import all_scores
from dxnv.inference.scoring import Hits
from dxnv.jobs.cross_validation import Scored
from dxnv.numerics.matrices import Array
from dxnv.numerics.survey.splits import dealt_folds

_N_PARTS = 20
"""More parts would give steadier bars, and each costs one more scoring."""
_MOST_RANKED_CLASSES = 30
"""With more classes, ROC AUC and average precision get no bars, as they would take minutes."""
_MOST_RANKED_VALUES = 250_000
"""Likewise, with more rows times classes."""


@dataclass(frozen=True)
class Jackknife:
    """Jackknife replicates: by name, each score with one part of the rows left out at a time.

    A replicate is NaN where the score is undefined.
    """

    scores: dict[str, Array]

    @classmethod
    def of(cls, scored: Scored) -> Self:
        """The replicates for the `scored` rows. No group is split among parts."""
        rows = scored.sample
        units = np.arange(len(rows)) if rows.groups is None else pd.factorize(rows.groups)[0]
        parts = dealt_folds(rows, _N_PARTS)[units]
        if not parts.any():
            return cls({})
        scored = replace(scored, sample=replace(rows, X=np.empty((len(rows), 0))))
        records = []
        for part in range(parts.max() + 1):
            outcome = scored.take(np.flatnonzero(parts != part)).outcome()
            if isinstance(outcome, Hits) and _is_slow_to_rank(scored.predictions):
                outcome = replace(outcome, ranked=outcome.ranked.take(slice(0)))
            records.append(all_scores(outcome, scored.rare_code))
        return cls({name: np.array([one[name] for one in records], float) for name in records[0]})

    def minus(self, other: Self) -> Self:
        """The replicates of the paired differences from `other`'s scores on the same rows."""
        return type(self)({name: one - other.scores[name] for name, one in self.scores.items()})

    def margins(self) -> dict[str, float]:
        """Half the width of each score's 95% interval, where it has one."""
        margins = {}
        for name, scores in self.scores.items():
            if np.isfinite(scores).all():
                freedom = len(scores) - 1
                standard_error = scores.std() * np.sqrt(freedom)
                margins[name] = float(stdtrit(freedom, 0.975) * standard_error)
        return margins


def _is_slow_to_rank(probabilities: Array) -> bool:
    return probabilities.shape[1] > _MOST_RANKED_CLASSES or probabilities.size > _MOST_RANKED_VALUES
