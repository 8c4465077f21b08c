"""The loss by which candidate models are compared on held-out rows."""

import numpy as np
from scipy.special import expit

from dxnv.numerics.expansion import per_class
from dxnv.numerics.matrices import Array
from dxnv.numerics.targets import ClassCoding, Coding, Targets

_SOFTNESS = 0.05


def row_losses(outputs: Array, targets: Targets, coding: Coding) -> Array:
    """Squared errors; or mistakes, smoothed so that near misses add less noise."""
    if not isinstance(coding, ClassCoding):
        return ((outputs - targets.values) ** 2).mean(axis=1)
    scores, own = per_class(outputs), per_class(targets.values) > 0
    leads = scores[own] - np.where(own, -np.inf, scores).max(axis=1)
    return expit(-leads / (_SOFTNESS * np.abs(leads).mean() or 1.0))
