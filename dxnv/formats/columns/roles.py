"""The role of each column of any source: feature, target, id, groups, or left out."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from dxnv._messages import UserError, matches, missing_column_message
from dxnv.formats.columns.feature_encoding import find_features
from dxnv.formats.description import Description, ReferenceSchema, StoredSource
from dxnv.formats.read_options import ReadOptions, option

DROPPED = "dropped"
UNWANTED = "not among the features wanted"
"""The two reasons in `Roles.left_out` that are no news to the user."""

_INDEX_NAME = re.compile(r"|Unnamed: \d+|__index_level_\d+__|__null_dask_index__|\.\.\.1")
"""What pandas, Arrow, dask and R call an index that has no name."""


@dataclass(frozen=True)
class Roles:
    """The role of each of a source's columns. Columns are given by their positions.

    Attributes
    ----------
    names
        The names of all the columns, with those beside the features last.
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
    def of(
        cls, source: Description, reading: ReadOptions, reference: ReferenceSchema | None = None
    ) -> Self:
        """Assign the roles. The columns of a `reference` are the features, and must exist."""
        reference = reference or ReferenceSchema()
        encoding = None if source.has_block else reference.encoding
        names = _column_names(source, encoding.source, encoding.names) if encoding else source.names
        names = [name or f"column_{at + 1}" for at, name in enumerate(names)]
        # Nameless columns that are just as many as the features wanted are those features.
        n_wanted = len(encoding.names) if encoding else reference.n_features
        is_bare = not source.has_header and len(names) == n_wanted

        def positions(role: str) -> list[int]:
            among = [] if is_bare and not reading.requires(role) else names
            return _positions(role, source, among, reading)

        targets = positions("target")
        dropped = positions("drop")
        ids = {role: at for role in ("id", "groups") for at in positions(role)[:1]}
        everything = [*names, *source.beside]
        if not reading.is_labelled:
            targets, dropped = [], dropped + targets
        if both := set(targets) & {*dropped, *ids.values()}:
            raise UserError(f"The target {everything[min(both)]!r} cannot be an id or be dropped.")

        taken = {*targets, *dropped, *ids.values()}
        rest = [at for at in range(len(names)) if at not in taken]
        if encoding:
            if any(matches(reading.given().get("drop", []), encoding.names)):
                raise UserError(f"{option('drop')} names a column that the model needs.")
            found = find_features(encoding.names, names, source.location)
            features = dict(zip(encoding.names, found, strict=True))
            reasons = dict.fromkeys(set(rest) - set(found), UNWANTED)
        else:
            reasons = {at: "it is an unnamed index" for at in rest if _is_index(source, at)}
            reasons |= {at: source.left_out[at] for at in rest if at in source.left_out}
            kept = [at for at in rest if at not in reasons]
            features = {names[at]: at for at in kept}
            if len(features) < len(kept) and not source.has_block:
                ((repeated, _),) = Counter(names[at] for at in kept).most_common(1)
                raise UserError(_repeated_message(source.location, repeated))
        reasons |= dict.fromkeys(dropped, DROPPED)
        left_out = {everything[at]: reasons[at] for at in sorted(reasons)}
        text = set(positions("text"))
        return cls(everything, features, targets=targets, ids=ids, text=text, left_out=left_out)

    @property
    def target_names(self) -> list[str]:
        return [self.names[at] for at in self.targets]

    @property
    def has_text_target(self) -> bool:
        return bool(self.text & set(self.targets))

    def resolved(self, reading: ReadOptions) -> ReadOptions:
        """`reading` with the columns' own names, however the user pointed at them."""
        named: dict[str, Any] = {role: self.names[at] for role, at in self.ids.items()}
        named |= {"target": self.target_names or reading.target}
        named |= {"text": sorted(self.names[at] for at in self.text)}
        named = {role: value for role, value in named.items() if getattr(reading, role)}
        return replace(reading, **named)


def _positions(role: str, source: Description, names: list[str], reading: ReadOptions) -> list[int]:
    """The columns that the option `role` names, or failing that those declared for it."""
    value = getattr(reading, role)
    required = reading.requires(role)
    if isinstance(source, StoredSource) and role not in ("drop", "text"):
        names = []  # In a store, the features are fixed.
    positions = []
    for name in [value] if isinstance(value, str) else value or []:
        by_number = required or not source.has_header
        own = find_column(name, names, source.location, by_number=by_number)
        beside = find_column(name, source.beside, source.location)
        beside = [len(source.names) + at for at in beside]
        # A store may have both a feature `y` and an array `y`.
        found = own or beside if role == "drop" else beside or own
        if required and not found:
            message = missing_column_message(source.location, name, [*names, *source.beside])
            raise UserError(f"{message} It was named by {option(role)}.")
        positions += found
    declared = source.declared.get(role, [])
    return positions or [len(source.names) + source.beside.index(name) for name in declared]


def find_column(
    name: str, names: Sequence[str], place: str, *, by_number: bool = False
) -> list[int]:
    """The position of the column `name`, those of its items if it holds lists, or none.

    -1 is the last column. With `by_number`, 1 is the first; but otherwise a name that may be
    absent, such as 2024, must not be taken for a position.
    """
    (found,) = matches([name], names)
    if len(found) > 1:
        raise UserError(_repeated_message(place, name))
    found = found or [at for at, one in enumerate(names) if one.startswith(f"{name}[")]
    if not found and re.fullmatch(r"-?\d+" if by_number else r"-\d+", name):
        number = int(name)
        if 0 < abs(number) <= len(names):
            return [number - 1 if number > 0 else len(names) + number]
    return found


def _repeated_message(place: str, name: str) -> str:
    return f"{place} has several columns named {name!r}. Rename one."


def _is_index(source: Description, at: int) -> bool:
    """Whether a table's column is a saved index. Past the first, a blank name is not enough."""
    name = source.names[at]
    is_like_index = at == 0 or name.startswith(("_", "Unnamed: 0"))
    return is_like_index and not source.has_block and bool(_INDEX_NAME.fullmatch(name))


def _column_names(source: Description, all_names: list[str], features: list[str]) -> list[str]:
    """A table's names. Without a header, it has all of an earlier one's, or just its features."""
    if source.has_header:
        return source.names
    for names in all_names, features:
        if len(names) == len(source.names):
            return names
    raise UserError(
        f"{source.location} has no header and {len(source.names)} columns, where "
        f"{len(features)} features or all {len(all_names)} columns were "
        f"expected. Add a header, or if it has one, pass {option('header')}."
    )
