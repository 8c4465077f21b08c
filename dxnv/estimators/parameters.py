"""Rules for the values of estimators' parameters.

Most names allow the same values in every estimator, so there is one table, `RULES`. An estimator
adds to it, or overrides an entry, in its own `_rules`. A name's meaning may still differ: XNV sets
`alpha` against the mean squared error, and Nyström against the sum.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from dxnv._messages import UserError
from dxnv.numerics.kernels.kernels import KERNELS
from dxnv.storage.locations import is_path

_LARGEST_COUNT = 2**32
"""Above any count that a job could use, and far enough below 2**63 for products of counts."""


@dataclass(frozen=True)
class Rule:
    """A constraint on a parameter's value. `a | b` allows whatever either allows.

    `description` completes the sentence "The parameter must be ...".
    """

    description: str
    allows: Callable[[Any], bool]

    def check(self, name: str, value: Any, owner: str) -> None:
        """Raise a ValueError unless `value` is allowed. `owner` names the estimator's class."""
        if not self.allows(value):
            raise UserError(
                f"The {name!r} parameter of {owner} must be {self.description}. "
                f"Got {value!r} instead."
            )

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(
            f"{self.description} or {other.description}",
            lambda value: self.allows(value) or other.allows(value),
        )


def one_of(*options: str | float | None) -> Rule:
    """The rule that a value equals one of `options`."""
    return Rule(
        " or ".join(map(repr, options)),
        lambda value: isinstance(value, str | Real | None) and value in options,
    )


def integer(least: int, most: float = _LARGEST_COUNT) -> Rule:
    """The rule that a value is an integer from `least` to `most`. Booleans are refused."""
    bound = f" and at most {most:,}" if most < math.inf else ""

    def allows(value: Any) -> bool:
        return isinstance(value, Integral) and _is_number(value) and least <= int(value) <= most

    return Rule(f"an integer of at least {least}{bound}", allows)


def unless_auto(value: float | str) -> float | None:
    """A parameter's number, or None for "auto"."""
    return None if value == "auto" else float(value)


def _is_number(value: Any) -> bool:
    """Whether `value` is a real number that a float can hold, and not a boolean."""
    try:
        return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    except OverflowError:  # An integer of hundreds of digits.
        return False


AUTO = one_of("auto")
NONE = one_of(None)
POSITIVE = Rule("a positive number", lambda value: _is_number(value) and value > 0)
NOT_NEGATIVE = Rule("a number of at least 0", lambda value: _is_number(value) and value >= 0)
SHARE = Rule("above 0 and at most 1", lambda value: _is_number(value) and 0 < value <= 1)
_FLAG = Rule("True or False", lambda value: isinstance(value, bool | np.bool_))
_OFF = Rule("False", lambda value: isinstance(value, bool | np.bool_) and not value)
_WEIGHTS = Rule(
    "a dict from classes to weights of at least 0",
    lambda value: isinstance(value, Mapping) and all(map(NOT_NEGATIVE.allows, value.values())),
)
_GENERATOR = Rule(
    "a NumPy random generator",
    lambda value: isinstance(value, np.random.RandomState | np.random.Generator),
)

RULES = {
    "alpha": AUTO | NOT_NEGATIVE,
    "average_views": _FLAG,
    "canonical_weight": AUTO | NOT_NEGATIVE,
    "cca": one_of("randomized", "exact"),
    "cca_ridge": NOT_NEGATIVE,
    "class_weight": NONE | one_of("balanced") | _WEIGHTS,
    "coef0": NOT_NEGATIVE,
    "degree": integer(1, 1000),
    "edge_labels": _FLAG,
    "first_components": AUTO | integer(1),
    "gamma": AUTO | POSITIVE,
    "kernel": one_of("auto", *KERNELS),
    "max_unlabeled": NONE | integer(0, 2**62),
    "metric": one_of("euclidean", "learned"),
    "n_components": integer(1),
    "n_features": NONE | integer(1),
    "n_iter": integer(0, 1000),
    "nu": one_of(0.5, 1.5, 2.5),
    "partition_size": AUTO | integer(1, 2**62),
    "prune": AUTO | _OFF | integer(1),
    "random_state": NONE | integer(0, math.inf) | _GENERATOR,
    "scale": _FLAG,
    "selection": one_of("auto", "uniform"),
    "store": NONE | Rule("a path or URL", is_path),
    "unlabeled_value": NONE | Rule("a label", lambda value: isinstance(value, str | Real)),
    "views": one_of("nystrom", "fourier"),
}
