"""The role of each column of any source: feature, target, id, groups, or left out."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from dxnv._messages import UserError, matches, missing_column_message
from dxnv.formats.columns.feature_encoding import Encoding, find_features, refuse_repeated
from dxnv.formats.description import Description, ReferenceSchema, StoredSource, default_name
from dxnv.formats.read_options import NONE, SCAFFOLD, ReadOptions, option

DROPPED = "dropped"
UNWANTED = "not among the features wanted"
"""The two reasons in `Roles.left_out` that the user expects, and so is not warned of."""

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
        The columns that may become features, keyed by their names in the encoding.
    ids
        The columns of ids and of groups, if any, under "id" and "groups".
    kept
        The columns to carry to the predictions, whatever other role they have.
    text
        The columns that the user said are categories.
    left_out
        For each column that is not read, by name, the reason.
    """

    names: list[str]
    features: dict[str, int]
    targets: list[int]
    ids: dict[str, int]
    kept: list[int]
    text: set[int]
    left_out: dict[str, str]

    @classmethod
    def of(
        cls, source: Description, reading: ReadOptions, reference: ReferenceSchema | None = None
    ) -> Self:
        """Assign the roles. The columns of a `reference` are the features, and must exist."""
        reference = reference or ReferenceSchema()
        encoding = None if source.has_block else reference.encoding
        names = _column_names(source, encoding) if encoding else source.names
        names = [name or default_name(at) for at, name in enumerate(names)]
        # Without a header, a table with as many columns as the model's features has only those.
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
        if both := set(targets) & {*dropped, *(at for at in ids.values() if at < len(names))}:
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
            if not source.has_block:  # This refuses a name that is repeated.
                find_features(list(features), [names[at] for at in kept], source.location)
        reasons |= dict.fromkeys(dropped, DROPPED)
        left_out = {everything[at]: reasons[at] for at in sorted(reasons)}
        text = set(positions("text"))
        carried = list(dict.fromkeys(positions("keep")))
        return cls(
            everything, features, targets, ids=ids, kept=carried, text=text, left_out=left_out
        )

    @property
    def target_names(self) -> list[str]:
        return [self.names[at] for at in self.targets]

    @property
    def kept_names(self) -> list[str]:
        return [self.names[at] for at in self.kept]

    @property
    def carried(self) -> dict[str, int]:
        """The columns that an import stores as they are, by the names of their arrays."""
        return self.ids | {kept_array(number): at for number, at in enumerate(self.kept)}

    @property
    def has_text_target(self) -> bool:
        return bool(self.text & set(self.targets))

    def resolved(self, reading: ReadOptions) -> ReadOptions:
        """`reading` with exact column names, in place of column numbers or loose spellings."""
        named: dict[str, Any] = {role: self.names[at] for role, at in self.ids.items()}
        named |= {"target": self.target_names or reading.target}
        named |= {"keep": self.kept_names}
        named |= {"text": sorted(self.names[at] for at in self.text)}
        named = {role: value for role, value in named.items() if getattr(reading, role)}
        return replace(reading, **named)


def kept_array(number: int) -> str:
    """The array name for the kept column with this number. Its own name may not be a valid path."""
    return f"kept_{number}"


def _positions(role: str, source: Description, names: list[str], reading: ReadOptions) -> list[int]:
    """The columns that the option `role` names, or failing that those declared for it."""
    value = getattr(reading, role)
    if (role, value) == ("groups", NONE):
        return []
    is_scaffold = source.has_graphs and (role, value) == ("groups", SCAFFOLD)
    required = reading.requires(role) and not is_scaffold
    if isinstance(source, StoredSource) and role not in ("drop", "text", "keep"):
        names = []  # In a store, the features are fixed.
    n_own = len(source.names)
    positions = []
    for name in [value] if isinstance(value, str) else value or []:
        own = find_column(name, names, source.location)
        beside = [n_own + at for at in find_column(name, source.beside, source.location)]
        # A store may have both a feature `y` and an array `y`.
        found = own or beside if role == "drop" else beside or own
        found = found or numbered(name, len(names), from_start=required or not source.has_header)
        if required and not found:
            message = missing_column_message(source.location, name, [*names, *source.beside])
            message += f" It was named by {option(role)}."
            if role == "keep" and isinstance(source, StoredSource) and source.record:
                message += " A store has only the columns that `dxnv import --keep` named."
            raise UserError(message)
        positions += found
    declared = source.declared.get(role, [])
    return positions or [n_own + source.beside.index(name) for name in declared]


def find_column(name: str, names: Sequence[str], place: str) -> list[int]:
    """The position of the column `name`, or those of its items `name[0]` and so on, or none."""
    (found,) = matches([name], names)
    refuse_repeated(name, found, place)
    return found or [at for at, one in enumerate(names) if one.startswith(f"{name}[")]


def numbered(name: str, n_columns: int, *, from_start: bool) -> list[int]:
    """The position for a `name` that is a column number, if any: 1 is the first, and -1 the last.

    Positive numbers count only with `from_start`. Turn that off if the column may be absent, so
    that a name such as 2024 is not taken for a number.
    """
    number = int(name) if re.fullmatch(r"-?\d+" if from_start else r"-\d+", name) else 0
    if not 0 < abs(number) <= n_columns:
        return []
    return [number - 1 if number > 0 else n_columns + number]


def _is_index(source: Description, at: int) -> bool:
    """Whether a column is a data frame's saved index. A blank name counts only in column 0."""
    name = source.names[at]
    is_like_index = at == 0 or name.startswith(("_", "Unnamed: 0"))
    return is_like_index and not source.has_block and bool(_INDEX_NAME.fullmatch(name))


def _column_names(source: Description, encoding: Encoding) -> Sequence[str]:
    """A table's column names. Without a header, they come from the `encoding`, by their count."""
    if source.has_header:
        return source.names
    for names in encoding.source, encoding.names:
        if len(names) == len(source.names):
            return names
    raise UserError(
        f"{source.location} has no header and {len(source.names)} columns, where "
        f"{len(encoding.names)} features or all {len(encoding.source)} columns were "
        f"expected. Add a header, or if it has one, pass {option('header')}."
    )
