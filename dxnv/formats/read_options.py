"""What a user may say about their data. Commands and pipeline files use the same names."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

UNSPOKEN = ("inherited", "is_labelled")
"""The fields that are no options."""
_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " "}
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
    """Options that are `inherited` came from a model, and so their columns may be absent."""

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
            raise ValueError(f"{option('decimal')} must be '.' or ',', not {self.decimal!r}.")
        if (mark := self.separator) is not None and (len(mark.encode()) != 1 or mark in '"\r\n'):
            raise ValueError(f"{option('delimiter')} must be one character, 'tab' or 'space'.")
        if self.first_index not in (None, 0, 1):
            raise ValueError(f"{option('first_index')} must be 0 or 1.")
        if (self.skip_lines or 0) < 0:
            raise ValueError(f"{option('skip_lines')} cannot be negative.")
        each = self.tolerance if isinstance(self.tolerance, dict) else {"": self.tolerance or 0}
        if not all(distance >= 0 for distance in each.values()):
            raise ValueError(f"{option('tolerance')} cannot be negative.")

    @property
    def separator(self) -> str | None:
        return _DELIMITERS.get(self.delimiter or "", self.delimiter)

    def given(self) -> dict[str, Any]:
        """The options that the user set."""
        values = {one.name: getattr(self, one.name) for one in fields(self)}
        unset = {*UNSPOKEN, *self.inherited}
        return {key: value for key, value in values.items() if key not in unset and _is_set(value)}

    def remembered(self) -> dict[str, Any]:
        """What a store or a model keeps, so that later files need not be told again."""
        return {name: value for name in _REMEMBERED if _is_set(value := getattr(self, name))}

    def inheriting(self, remembered: Mapping[str, Any]) -> Self:
        new = {key: value for key, value in remembered.items() if not _is_set(getattr(self, key))}
        if not self.is_labelled:
            new.pop("target", None)
        return replace(self, **new, inherited=self.inherited | set(new))

    def optional(self, *names: str) -> Self:
        return replace(self, inherited=self.inherited | set(names))

    def without_labels(self) -> Self:
        """For rows that are only predicted, whose target is neither read nor a feature."""
        drop = [*self.drop, *self.target]
        changed = replace(self, target=[], labels=[], groups=None, drop=drop, is_labelled=False)
        return changed.optional("drop", "text")

    def for_others(self, *, is_labelled: bool = False) -> Self:
        """For a further data set, which may be of a form that some options do not apply to."""
        shared = replace(self if is_labelled else self.without_labels(), labels=[], format=None)
        return shared.optional(*shared.given())

    def refuse_others(self, place: str, *usable: str) -> None:
        for name in self.given():
            if name not in (*usable, "format", "labels"):
                raise ValueError(f"{option(name)} does not apply to {place}.")


def _is_set(value: Any) -> bool:
    return value is not None and value != []
