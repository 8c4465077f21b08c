"""Which of a table's columns are features, targets, ids or left out."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from dxnv._messages import absent, matches
from dxnv.formats.columns.feature_encoding import Encoding
from dxnv.formats.read_options import ReadOptions, option
from dxnv.formats.tables.table import Table, find_all

_UNNAMED = re.compile(r"|Unnamed: \d+|__index_level_\d+__|__null_dask_index__|\.\.\.1")


@dataclass(frozen=True)
class Roles:
    """Positions in the table. `beside` has the id and the groups; `left_out` has the reasons."""

    names: list[str]
    features: dict[str, int]
    targets: list[int]
    beside: dict[str, int]
    text: set[int]
    left_out: dict[str, str]

    @classmethod
    def of(cls, table: Table, reading: ReadOptions, reference: Encoding | None) -> Self:
        """Given a `reference`, the features are its columns, and all must be there."""
        names, place = _names(table, reference), table.location

        def positions(key: str, wanted: Sequence[str | None]) -> list[int]:
            return find_all(wanted, names, place, required=key not in reading.inherited)

        targets, dropped = positions("target", reading.target), positions("drop", reading.drop)
        beside = {
            key: at for key in ("id", "groups") for at in positions(key, [getattr(reading, key)])
        }
        if set(targets) & {*dropped, *beside.values()}:
            raise ValueError(
                f"The target {names[targets[0]]!r} cannot also be an id or be dropped."
            )
        left_out = {names[at]: "dropped" for at in dropped}
        taken = {*targets, *dropped, *beside.values()}
        if reference:
            features = _like(reference, names, place)
            unused = set(range(len(names))) - taken - set(features.values())
            left_out |= {names[at]: "not among the features wanted" for at in sorted(unused)}
        else:
            rest = [at for at in range(len(names)) if at not in taken]
            indices = [at for at in rest if _is_index(at, table.names[at])]
            left_out |= {names[at]: "it is an unnamed index" for at in indices}
            features = {names[at]: at for at in rest if at not in indices}
            if len(features) < len(rest) - len(indices):
                ((twice, _),) = Counter(names[at] for at in rest).most_common(1)
                raise ValueError(f"{place} has several columns named {twice!r}. Rename one.")
        return cls(names, features, targets, beside, set(positions("text", reading.text)), left_out)

    @property
    def wanted(self) -> list[int]:
        return sorted({*self.features.values(), *self.targets, *self.beside.values()})


def _is_index(at: int, name: str) -> bool:
    return bool(_UNNAMED.fullmatch(name)) and (at == 0 or name.startswith(("_", "Unnamed: 0")))


def _names(table: Table, reference: Encoding | None) -> list[str]:
    """Without a header, a table is taken to have all the first one's columns, or its features."""
    if reference and not table.has_header:
        for names in reference.source, reference.names:
            if len(names) == len(table.names):
                return names
        raise ValueError(
            f"{table.location} has no header and {len(table.names)} columns, where "
            f"{len(reference.names)} features or all {len(reference.source)} columns were "
            f"expected. Add a header, or if it has one, pass {option('header')}."
        )
    return [name or f"column_{at + 1}" for at, name in enumerate(table.names)]


def _like(reference: Encoding, names: list[str], place: str) -> dict[str, int]:
    found = dict(zip(reference.names, matches(reference.names, names), strict=True))
    if lacking := [name for name, positions in found.items() if not positions]:
        others = f" It lacks {len(lacking) - 1} more, such as {lacking[-1]!r}." * (len(lacking) > 1)
        spare = [name for name in names if name not in found] or names
        raise ValueError(absent(place, lacking[0], spare) + others)
    for name, positions in found.items():
        if len(positions) > 1:
            raise ValueError(f"{place} has several columns named {name!r}. Rename one.")
    return {name: positions[0] for name, positions in found.items()}
