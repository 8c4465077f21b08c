"""Type inference: whether a column of text holds numbers, dates or categories."""

from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from dxnv.formats.columns.dates import Dates
from dxnv.formats.columns.feature_encoding import CATEGORY, DATE, NUMBER
from dxnv.formats.columns.missing import MISSING_AMONG_NUMBERS
from dxnv.formats.columns.numbers import Numbers, as_mask, is_among
from dxnv.formats.columns.text_columns import Texts
from dxnv.numerics.matrices import Array

_MOST_NUMBERED_CATEGORIES = 20
"""Up to this many distinct integers may be categories along with words, as in 1, 2 and "3+"."""

_MOST_NUMBERS_AMONG_WORDS = 5
"""A column that is mostly words needs more distinct numbers than this to count as numeric."""

_VOTING_TEXTS = 20
"""Enough to tell a column of vectors by."""

_BOUND = r"^[<>≤≥~]"
"""The start of a censored or approximate measurement, such as <0.01."""

_NUMBER = r"(np\.\w+\()?[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\)?"
_FRACTION = r"(np\.\w+\()?[-+]?\d*\.\d+([eE][-+]?\d+)?\)?"
_VECTOR = (
    rf"^(\w+\()?[\[{{]+\s*{_FRACTION}([,;\s]+{_NUMBER}){{2}}"
    rf"|^(\w+\()?[\[{{(]*\s*{_NUMBER}([,;|\s]+({_NUMBER}|\.\.\.)){{7,}}[\s,]*([\]}})]|$)"
)
"""A printed list of numbers. It takes more numbers to tell one if it has no square brackets."""


def are_vectors(texts: Texts) -> bool:
    """Whether most of a column's distinct texts are lists of numbers, such as embeddings."""
    values = texts.values.drop_null()[:_VOTING_TEXTS]
    return bool(2 * as_mask(pc.match_substring_regex(values, _VECTOR)).sum() > len(values))


def infer_kind(
    texts: Texts, not_missing: Sequence[str], *, is_target: bool, counts: Array | None = None
) -> str | None:
    """NUMBER, DATE or CATEGORY, as most rows suggest; or None if all rows might be missing.

    A target is never a DATE, and for it the words in `not_missing` count as values. With
    `counts`, each text stands for that many rows.
    """
    kept = not_missing if is_target else []
    is_blank = is_among(texts.values, MISSING_AMONG_NUMBERS) & ~is_among(texts.values, kept)
    filled = texts.present & ~is_blank
    if not filled.any():
        # A word such as "none" is then a category, though a dash is not.
        return CATEGORY if as_mask(pc.utf8_is_alpha(texts.values)).any() else None
    counts = np.bincount(texts.indices, counts, len(filled))
    if _is_numeric(texts, filled, counts, is_target=is_target):
        return NUMBER
    n_dates = 0 if is_target else counts[Dates.of(texts.values).found].sum()
    return DATE if 2 * n_dates > counts[filled].sum() else CATEGORY


def _is_numeric(texts: Texts, filled: Array, counts: Array, *, is_target: bool) -> bool:
    """Whether the column holds numbers, so that any word in it is an error and not a category.

    `filled` masks the distinct values that are not missing, and `counts` has the rows of each.
    """
    numbers = Numbers.of(texts.values)
    is_number = numbers.found & filled
    n_numbers = is_number.sum()
    n_words = (filled & ~is_number).sum()
    if not n_words:
        return True
    needs_comma = np.isnan(numbers.usual) & is_number
    has_fractions = ((np.floor(numbers.usual) < numbers.usual) | needs_comma).any()
    are_measurements = (
        n_numbers > _MOST_NUMBERED_CATEGORIES
        or has_fractions
        or (is_target and n_numbers > 2 * n_words)
    )
    # Error messages, such as #DIV/0!, may fill most rows, but there are few distinct ones.
    n_messages = n_words - as_mask(pc.match_substring_regex(texts.values, _BOUND)).sum()
    words_are_messages = n_numbers > max(_MOST_NUMBERS_AMONG_WORDS, 2 * n_messages)
    is_mostly_numbers = 2 * counts[is_number].sum() >= counts[filled].sum()
    return bool(are_measurements and (words_are_messages or is_mostly_numbers))
