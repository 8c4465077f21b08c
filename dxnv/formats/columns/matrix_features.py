"""Choosing a matrix's features by their columns' roles, and applying missing marks to them."""

from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from dxnv._messages import UserError
from dxnv.formats.columns.feature_encoding import NUMBER, Alignment, Column, Encoding
from dxnv.formats.columns.missing import Marks
from dxnv.formats.columns.roles import Roles
from dxnv.formats.description import Description
from dxnv.formats.read_options import ReadOptions, option
from dxnv.numerics.graph_arrays import GraphArrays
from dxnv.numerics.matrices import Array


class MatrixFeatures:
    """Selects the feature columns of a dense or CSR block, and sets missing marks to NaN.

    Graphs pass unchanged. `encoding` describes the result, if the source has an encoding. Marks
    apply to numeric columns and to category names, and never to one-hot features.
    """

    def __init__(
        self, source: Description, roles: Roles, reading: ReadOptions, marks: Marks
    ) -> None:
        given = source.encoding or Encoding.of_numbers(list(source.names))
        others = {*roles.targets, *roles.ids.values()}
        kept = [one for at, one in enumerate(given.columns) if at not in others]
        kept = [_without(marks, one) for one in kept if one.name not in roles.left_out]
        text = {roles.names[at] for at in roles.text - others}
        numbers = [one.name for one in kept if one.categories is None]
        wrong = [name for name in numbers if {name, name.partition("[")[0]} & text]
        if wrong and reading.requires("text"):
            raise UserError(
                f"{option('text')} cannot make categories of {wrong[0]!r}, since "
                f"{source.location} is read as numbers. Give each category a column or a band of "
                f"its own, with 0 and 1, or leave it out with {option('drop')}."
            )
        wanted = Encoding(kept, given.source)
        self.encoding = source.encoding and wanted
        self._marks = marks
        self._alignment = None if wanted == given else Alignment.of(given, wanted, "", warns=False)
        is_number = [one.kind == NUMBER for one in given.columns for _ in one.features]
        self._is_number: Array | bool = np.array(is_number) if source.encoding else True
        self.changes_nothing = not (self._alignment or marks.numbers)

    def __call__(self, block: Any) -> Any:
        if self.changes_nothing or isinstance(block, GraphArrays):
            return block
        block = self._marks.applied_to(block, self._is_number)
        return self._alignment(block) if self._alignment else block


def _without(marks: Marks, column: Column) -> Column:
    """`column` without the categories that are missing marks. Their rows become all zeros."""

    def kept(names: list[str] | None) -> list[str] | None:
        return names and list(compress(names, ~marks.found_in(np.array(names, object))))

    return replace(column, categories=kept(column.categories), ranked=kept(column.ranked))
