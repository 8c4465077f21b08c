"""The options for reading a user's data. Commands and pipeline files use the same names."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

from dxnv._messages import UserError

INTERNAL_FIELDS = ("inherited", "is_labelled")
"""The fields of `ReadOptions` that dxnv sets, and a user cannot."""

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
_REMEMBERED = (
    "target",
    "id",
    "smiles",
    "text",
    "missing",
    "variables",
    "feature_dim",
    "first_index",
)


def option(name: str) -> str:
    """How a message names an option, for the command line and for a pipeline."""
    return f"--{name.replace('_', '-')} (data.{name})"


@dataclass(frozen=True)
class ReadOptions:
    """How to read a data set: its columns' roles, and what its files do not show themselves.

    docs/data.md describes each option. Two fields are not options:

    Attributes
    ----------
    inherited
        The options that came from a model or from another data set. Their columns may be absent,
        and they are not refused by a format that has no use for them.
    is_labelled
        False for rows whose labels are not to be read.
    """

    target: list[str] = field(default_factory=list)
    id: str | None = None
    drop: list[str] = field(default_factory=list)
    text: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    groups: str | None = None
    smiles: str | None = None
    format: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_lines: int | None = None
    day_first: bool | None = None
    first_index: int | None = None
    variables: list[str] = field(default_factory=list)
    feature_dim: str | None = None
    tolerance: float | dict[str, float] | None = None
    inherited: frozenset[str] = frozenset()
    is_labelled: bool = True

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise UserError(f"{option('decimal')} must be '.' or ',', not {self.decimal!r}.")
        delimiter = self.delimiter_character
        if delimiter is not None and (len(delimiter.encode()) != 1 or delimiter in '"\r\n'):
            raise UserError(f"{option('delimiter')} must be one character, 'tab' or 'space'.")
        if self.first_index not in (None, 0, 1):
            raise UserError(f"{option('first_index')} must be 0 or 1.")
        if (self.skip_lines or 0) < 0:
            raise UserError(f"{option('skip_lines')} cannot be negative.")
        if isinstance(self.tolerance, dict):
            distances = list(self.tolerance.values())
        else:
            distances = [self.tolerance or 0]
        if not all(distance >= 0 for distance in distances):
            raise UserError(f"{option('tolerance')} cannot be negative.")

    @property
    def delimiter_character(self) -> str | None:
        """`delimiter`, with a name such as "tab" replaced by its character."""
        return _DELIMITER_NAMES.get(self.delimiter or "", self.delimiter)

    def given(self) -> dict[str, Any]:
        """The options that the user set."""
        excluded = {*INTERNAL_FIELDS, *self.inherited}
        return self._values_if_set(one.name for one in fields(self) if one.name not in excluded)

    def remembered(self) -> dict[str, Any]:
        """The options that a store or a model keeps, so that later files need not repeat them."""
        return self._values_if_set(_REMEMBERED)

    def _values_if_set(self, names: Iterable[str]) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in names}
        return {name: value for name, value in values.items() if _is_set(value)}

    def inheriting(self, remembered: Mapping[str, Any]) -> Self:
        """A copy whose unset options take their `remembered` values, and count as inherited."""
        new = {key: value for key, value in remembered.items() if not _is_set(getattr(self, key))}
        if not self.is_labelled:
            new.pop("target", None)
        return replace(self, **new, inherited=self.inherited | set(new))

    def optional(self, *names: str) -> Self:
        """A copy in which these options count as inherited, so that their columns may be absent."""
        return replace(self, inherited=self.inherited | set(names))

    def without_labels(self) -> Self:
        """A copy for rows that are only predicted, whose target is neither read nor a feature."""
        drop = [*self.drop, *self.target]
        changed = replace(self, target=[], labels=[], groups=None, drop=drop, is_labelled=False)
        return changed.optional("drop", "text")

    def for_other_data(self, *, is_labelled: bool = False) -> Self:
        """A copy for a further data set, which may be of a format that some options do not suit."""
        shared = replace(self if is_labelled else self.without_labels(), labels=[], format=None)
        return shared.optional(*shared.given())

    def refuse_unusable(self, place: str, *usable: str) -> None:
        """Raise if the user set an option that is not `usable` for the data at `place`."""
        for name in self.given():
            if name not in (*usable, "format", "labels"):
                raise UserError(f"{option(name)} does not apply to {place}.")


def _is_set(value: object) -> bool:
    return value is not None and value != []
