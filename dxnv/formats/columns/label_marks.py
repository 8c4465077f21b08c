"""Which missing marks apply to labels. A mark that was meant for the features removes none.

`--missing price=0` or `--not-missing price=0` settles a mark for the target `price` alone.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Self

import numpy as np

from dxnv._messages import UserError, matches, warn
from dxnv.formats.columns.missing import Marks
from dxnv.formats.read_options import ReadOptions, option
from dxnv.storage.readers import Reader

_SAMPLED_BLOCKS = 16
"""Features are searched for a fill of 0 in this many blocks. A fill is never rare."""


def _for_target(words: Sequence[str], names: Sequence[str]) -> list[str]:
    """The values of those `words` that are like `price=0`, and name one of these columns."""
    pairs = (word.rpartition("=") for word in words)
    return [value for name, _, value in pairs if name and matches([name], names)[0]]


@dataclass(frozen=True)
class LabelMarks:
    """The marks of the target `name`.

    `reading` has those that certainly apply. `zeros` are the user's spellings of a mark 0, which
    may not: it is the usual fill of features, and also a usual class or count. `own` are
    the marks that were given for this target alone.
    """

    name: str
    reading: ReadOptions
    zeros: list[str]
    own: list[str]

    @classmethod
    def of(cls, name: str, reading: ReadOptions, applied: Collection[str] = ()) -> Self:
        """The user's marks, less those that an import has `applied`."""
        names = [name, *reading.target] if len(reading.target) == 1 else [name]
        words = [word for word in reading.missing if word not in applied]
        own, kept = _for_target(words, names), _for_target(reading.not_missing, names)
        general = [word for word in words if word not in (*own, *kept)]
        zeros = [word for word in general if Marks.of(ReadOptions(missing=[word])).numbers == [0]]
        missing = [word for word in (*general, *own) if word not in zeros]
        not_missing = [word for word in (*reading.not_missing, *kept) if word not in missing]
        certain = replace(reading, missing=missing, not_missing=not_missing)
        return cls(name, certain, zeros=zeros, own=own)

    def removes_zero(self, *, is_for_features: bool, has_other_mark: bool) -> bool:
        """Whether labels of 0 are missing, in a table that has some.

        `is_for_features` is whether the features may have the mark. `has_other_mark` is whether
        unlabelled rows are shown in another way, such as by empty cells.
        """
        if not is_for_features:
            return True
        if not has_other_mark:
            raise UserError(
                f"Both the features and the target {self.name!r} have zeros, so "
                f"{option('missing')} 0 could remove real labels. If a label of 0 is real, add "
                f"--not-missing {self.name}=0. If it is not, add --missing {self.name}=0."
            )
        warn(
            f"Labels of 0 in {self.name!r} were kept, since {option('missing')} 0 was taken for "
            f"the features. If they are missing too, add --missing {self.name}=0."
        )
        return False

    def of_array(
        self, labels: Reader, features: Reader | None, sizes: Sequence[int], *, has_own_mark: bool
    ) -> Marks:
        """The marks for `labels` in a stored array or a band, beside any dense `features`.

        Only a mark of 0 makes this read them, in blocks of these `sizes`. `has_own_mark` is whether
        the labels declare a no-data value or have a mask.
        """
        zeros = self.zeros
        if zeros and features:
            spans = [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]
            sample = [*spans[:: math.ceil(len(spans) / _SAMPLED_BLOCKS) or 1], *spans[-1:]]
            is_zero = Marks.of(ReadOptions(missing=zeros)).found_in
            # A grid's reader has already made NaN of its marks.
            blocks = (np.nan_to_num(features[at]) for at in sample)
            if has_own_mark or any(is_zero(block).any() for block in blocks):
                if any(is_zero(labels[at]).any() for at in spans):
                    self.removes_zero(is_for_features=True, has_other_mark=has_own_mark)
                zeros = []
        missing = [*self.reading.missing, *zeros]
        return Marks.of(replace(self.reading, missing=missing), labels.missing)
