"""Refusing classes whose meaning is uncertain: -1, and codes that differ only in letter case."""

from collections import defaultdict

import numpy as np

from dxnv._messages import UserError, plain_spelling
from dxnv.numerics.kernels.bases import scaled
from dxnv.numerics.survey.sampling import Survey
from dxnv.numerics.targets import class_codes

_FEWEST_ALPHABET_PAIRS = 10
"""With this many letters in both cases, the classes are an alphabet's and not slips of typing."""

_COMPARED_ROWS = 1000
_NEIGHBOURS = 5
_LEAST_AGREEMENT = 0.15
"""The kappa between rows of -1 and their neighbours that shows a class. By chance it is near 0."""


def refuse_alike_codes(names: list[str]) -> None:
    """Refuse short classes such as "M" and "m", which may be one class or two."""
    spellings = defaultdict(list)
    for name in filter(str.isalnum, map(str.strip, names)):
        spellings[plain_spelling(name)].append(name)
    alike = [group for group in spellings.values() if len(group) > 1]
    if len(spellings) > 1 and 0 < len(alike) < _FEWEST_ALPHABET_PAIRS:
        raise UserError(
            f"The classes {alike[0][0]!r} and {alike[0][1]!r} differ only in letter case. If they "
            "are one class, spell them alike. If they are two, rename one."
        )


def refuse_uncertain_minus_one(survey: Survey) -> None:
    """Refuse a class -1 that may be scikit-learn's mark for unlabelled rows."""
    assert survey.classes is not None
    names = [str(name).removesuffix(".0") for name in survey.classes.names.tolist()]
    if len(names) < 3 or [name for name in names if name.startswith("-")] != ["-1"]:
        return
    code = names.index("-1")
    count = survey.classes.sizes[code]
    if survey.n_rows - survey.n_labelled > count:
        return  # Unlabelled rows are marked in another way.
    is_scale = set(names) == {"-1", "0", "1"} and 2 * count < survey.n_labelled
    if is_scale and _lies_apart(survey, code):
        return
    raise UserError(
        f"{count:,} of the {survey.n_labelled:,} labels are -1, which could be a class or mark "
        "unlabelled rows. If it marks them, pass unlabeled_value=-1. If it is a class, pass "
        "unlabeled_value=''. On the command line, put --set before either."
    )


def _lies_apart(survey: Survey, code: int) -> bool:
    """Whether a class's rows lie near each other, as rows that merely lack a label would not."""
    sample = survey.labelled.take(slice(_COMPARED_ROWS))
    assert survey.classes is not None
    assert sample.y is not None
    is_member = class_codes(survey.classes.names, sample.y) == code
    if not is_member.any():
        return False
    from sklearn.neighbors import NearestNeighbors  # Few fits need it, and it is slow to import.

    scaling = survey.columns.scaling(centre=True, scale=True) if survey.columns else None
    search = NearestNeighbors(n_neighbors=min(_NEIGHBOURS, len(sample) - 1))
    neighbours = search.fit(scaled(sample.X, scaling)).kneighbors(return_distance=False)
    chance = is_member.mean()
    return bool(
        np.mean(is_member[neighbours[is_member]]) - chance > _LEAST_AGREEMENT * (1 - chance)
    )
