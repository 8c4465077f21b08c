"""Choosing a matrix's features by their columns' roles, and applying missing marks to them."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from dxnv._messages import UserError
from dxnv.formats.columns.feature_encoding import NUMBER, Encoding
from dxnv.formats.columns.missing import Marks
from dxnv.formats.columns.roles import Roles
from dxnv.formats.description import Description
from dxnv.formats.read_options import ReadOptions, option
from dxnv.numerics.graph_arrays import GraphArrays
from dxnv.numerics.matrices import Array


@dataclass(frozen=True)
class MatrixFeatures:
    """Turns a block of a source's matrix, dense or CSR, into features. Graphs pass unchanged.

    It keeps the columns at `positions`, or all for None, and `encoding` describes those. Marks
    apply to the ones in the mask `is_number`, and so not to what an import made of categories.
    """

    positions: Array | None
    marks: Marks
    is_number: Array | bool = True
    encoding: Encoding | None = None

    @classmethod
    def of(
        cls,
        source: Description,
        roles: Roles,
        reading: ReadOptions,
        marks: Marks | None = None,
        encoding: Encoding | None = None,
    ) -> Self:
        """The features of `source`, whose columns have this `encoding` if they have names."""
        marks = Marks.of(reading) if marks is None else marks
        taken = {*roles.targets, *roles.ids.values()}
        kept = [
            at
            for at, name in enumerate(source.names)
            if not (at in taken or name in roles.left_out)
        ]
        wrong = [
            at
            for at in kept
            if at in roles.text and not (encoding and encoding.columns[at].categories)
        ]
        if wrong and source.has_block and reading.requires("text"):
            raise UserError(
                f"{option('text')} cannot make categories of {source.names[wrong[0]]!r}, since "
                f"{source.location} holds a matrix. Give it as CSV or Parquet."
            )
        if not encoding:
            return cls(None if len(kept) == len(source.names) else np.array(kept, int), marks)
        spans = list(encoding.spans())
        columns, positions = [], []
        for column, span in (spans[at] for at in kept):
            features = np.arange(span.start, span.stop)
            if column.categories and marks:
                # Without its feature, a category is zero in all, as a missing one is.
                names = np.array(column.categories, object)
                features = features[~marks.found_in(names)]
                column = replace(column, categories=names[features - span.start].tolist())
            columns.append(column)
            positions += features.tolist()
        return cls(
            positions=None if len(positions) == encoding.n_features else np.array(positions, int),
            marks=marks,
            is_number=np.array([one.kind == NUMBER for one in columns for _ in one.features], bool),
            encoding=Encoding(columns, encoding.source),
        )

    @property
    def changes_nothing(self) -> bool:
        return self.positions is None and not self.marks.numbers

    def __call__(self, block: Any) -> Any:
        if self.changes_nothing or block is None or isinstance(block, GraphArrays):
            return block
        block = block if self.positions is None else block[:, self.positions]
        return self.marks.applied_to(block, self.is_number)
