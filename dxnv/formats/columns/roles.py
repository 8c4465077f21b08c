"""Which of a table's columns are features, targets, ids or left out."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from dxnv._messages import UserError, matches, missing_column_message
from dxnv.formats.columns.feature_encoding import Encoding
from dxnv.formats.read_options import ReadOptions, option
from dxnv.formats.tables.table import Table, find_columns

UNNAMED_INDEX = "it is an unnamed index"
"""The one reason in `Roles.left_out` that the user did not ask for, and so is told of."""

_INDEX_NAME = re.compile(r"|Unnamed: \d+|__index_level_\d+__|__null_dask_index__|\.\.\.1")
"""What pandas, Arrow, dask and R call an index that has no name."""


@dataclass(frozen=True)
class Roles:
    """The role of each of a table's columns. Columns are given by their positions.

    Attributes
    ----------
    names
        The names of all the columns.
    features
        The columns that may become features, by their names in the encoding.
    ids
        The columns of ids and of groups, if any, under "id" and "groups".
    text
        The columns that the user said are categories.
    left_out
        For each column that is not read, by name, the reason.
    """

    names: list[str]
    features: dict[str, int]
    targets: list[int]
    ids: dict[str, int]
    text: set[int]
    left_out: dict[str, str]

    @classmethod
    def of(cls, table: Table, reading: ReadOptions, reference: Encoding | None) -> Self:
        """Assign the roles. Given a `reference`, its columns are the features, and must exist."""
        names = _column_names(table, reference)
        place = table.location

        def positions(role: str, wanted: Sequence[str | None]) -> list[int]:
            return find_columns(wanted, names, place, required=role not in reading.inherited)

        targets = positions("target", reading.target)
        dropped = positions("drop", reading.drop)
        id_names = {"id": reading.id, "groups": reading.groups}
        ids = {role: at for role, name in id_names.items() for at in positions(role, [name])}
        if set(targets) & {*dropped, *ids.values()}:
            raise UserError(f"The target {names[targets[0]]!r} cannot also be an id or be dropped.")
        taken = {*targets, *dropped, *ids.values()}
        rest = [at for at in range(len(names)) if at not in taken]
        left_out = {names[at]: "dropped" for at in dropped}
        if reference:
            features = _find_features(reference, names, place)
            unused = sorted(set(rest) - set(features.values()))
            left_out |= {names[at]: "not among the features wanted" for at in unused}
        else:
            indices = [at for at in rest if _is_index(at, table.names[at])]
            left_out |= {names[at]: UNNAMED_INDEX for at in indices}
            features = {names[at]: at for at in rest if at not in indices}
            if len(features) < len(rest) - len(indices):
                ((repeated, _),) = Counter(names[at] for at in rest).most_common(1)
                raise UserError(f"{place} has several columns named {repeated!r}. Rename one.")
        text = set(positions("text", reading.text))
        return cls(
            names=names, features=features, targets=targets, ids=ids, text=text, left_out=left_out
        )

    @property
    def wanted(self) -> list[int]:
        """The columns that must be read."""
        return sorted({*self.features.values(), *self.targets, *self.ids.values()})


def _is_index(at: int, name: str) -> bool:
    """Whether a column is a saved index. Past the first, a blank name is not enough."""
    return bool(_INDEX_NAME.fullmatch(name)) and (at == 0 or name.startswith(("_", "Unnamed: 0")))


def _column_names(table: Table, reference: Encoding | None) -> list[str]:
    """A name for every column.

    A table without a header is taken to have all the columns of the `reference`'s first table, or
    else just its features.
    """
    if reference and not table.has_header:
        for names in reference.source, reference.names:
            if len(names) == len(table.names):
                return names
        raise UserError(
            f"{table.location} has no header and {len(table.names)} columns, where "
            f"{len(reference.names)} features or all {len(reference.source)} columns were "
            f"expected. Add a header, or if it has one, pass {option('header')}."
        )
    return [name or f"column_{at + 1}" for at, name in enumerate(table.names)]


def _find_features(reference: Encoding, names: list[str], place: str) -> dict[str, int]:
    """The position among `names` of each of the `reference`'s columns."""
    found = dict(zip(reference.names, matches(reference.names, names), strict=True))
    if lacking := [name for name, positions in found.items() if not positions]:
        spare = [name for name in names if name not in found] or names
        message = missing_column_message(place, lacking[0], spare)
        if len(lacking) > 1:
            message += f" It lacks {len(lacking) - 1} more, such as {lacking[-1]!r}."
        raise UserError(message)
    for name, positions in found.items():
        if len(positions) > 1:
            raise UserError(f"{place} has several columns named {name!r}. Rename one.")
    return {name: positions[0] for name, positions in found.items()}
