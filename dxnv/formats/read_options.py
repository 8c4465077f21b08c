"""The options for reading a user's data. Commands and pipeline files use the same names."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

from dxnv._messages import UserError, unknown

INTERNAL_FIELDS = ("inherited", "optional", "is_labelled", "held_labels")
"""The fields of `ReadOptions` that dxnv sets, and a user cannot."""

COLUMN_OPTIONS = (
    *("target", "id", "groups", "time", "keep"),
    *("drop", "text", "missing", "not_missing"),
)
"""The options that apply to the columns of any source."""

DIALECT_OPTIONS = ("delimiter", "decimal", "header", "skip_lines")
"""The options that say how a delimited file was written."""

SCAFFOLD = "scaffold"
"""`--groups scaffold` groups molecules by Bemis-Murcko scaffold, unless a column has that name."""

POLYGON = "polygon"
"""`--groups polygon` groups labelled cells by their polygon, unless a column has that name."""

NONE = "none"
"""`--groups none` says that rows are independent, and `--time none` that no column dates them."""

OTHER_TABLES = {"groups": "evaluate", "keep": "predict"}
"""The pipeline file's table for each option that is not in `[data]`. Others have `keep` too."""

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
_REMEMBERED = (
    *("target", "id", "groups", "time", "smiles", "text", "missing", "not_missing"),
    *("variables", "feature_dim", "first_index", "encoding"),
)


def option(name: str) -> str:
    """How a message names an option, for the command line and for a pipeline."""
    key = name if name == "keep" else f"{OTHER_TABLES.get(name, 'data')}.{name}"
    return f"--{name.replace('_', '-')} ({key})"


def listed(value: Any) -> list[Any]:
    """A value as a list of names, so that one name needs no brackets and a number no quotes."""
    values = value if isinstance(value, list | tuple) else [value]
    return [str(one) if type(one) in (int, float) else one for one in values]


def one_or_several(names: list[str] | None) -> str | list[str] | None:
    """The value of `feature_dim` for these names: a string for one, as stored models have it."""
    return names[0] if names and len(names) == 1 else names or None


@dataclass(frozen=True)
class ReadOptions:
    """How to read a data set: its columns' roles, and what its files do not show themselves.

    docs/data.md describes each option. Four fields are not options:

    Attributes
    ----------
    inherited
        The options that came from a model or from another data set, and are never refused.
    optional
        The options, besides inherited ones, that may name columns which do not exist.
    is_labelled
        False for rows whose labels are not to be read.
    held_labels
        The Python objects that some of `labels` name, in place of files.
    """

    target: list[str] = field(default_factory=list)
    id: str | None = None
    drop: list[str] = field(default_factory=list)
    text: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    not_missing: list[str] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    groups: str | None = None
    time: str | None = None
    keep: list[str] = field(default_factory=list)
    smiles: str | None = None
    format: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_lines: int | None = None
    day_first: bool | None = None
    first_index: int | None = None
    variables: list[str] = field(default_factory=list)
    feature_dim: str | list[str] | None = None
    by_position: bool | None = None
    tolerance: float | dict[str, float] | None = None
    crs: str | None = None
    inherited: frozenset[str] = frozenset()
    optional: frozenset[str] = frozenset()
    is_labelled: bool = True
    held_labels: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        """The options that a Python caller named, with their types checked."""
        from pydantic import TypeAdapter, ValidationError

        types: Any = {one.name: one.type for one in fields(cls) if one.name not in INTERNAL_FIELDS}
        checked: dict[str, Any] = {}
        for name, value in options.items():
            if name not in types:
                raise UserError(unknown("option", name, [*types, "like", "unlabeled"]))
            if value is not None:
                checked[name] = listed(value) if types[name] == list[str] else value
                try:
                    TypeAdapter(types[name]).validate_python(checked[name], strict=True)
                except ValidationError as error:
                    raise UserError(f"{name}={value!r}: {error.errors()[0]['msg']}.") from None
        return cls(**checked)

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
        distances = self.tolerance if isinstance(self.tolerance, dict) else {"": self.tolerance}
        if not all((distance or 0) >= 0 for distance in distances.values()):
            raise UserError(f"{option('tolerance')} cannot be negative.")
        if both := set(self.missing) & set(self.not_missing):
            raise UserError(f"{min(both)!r} is both {option('missing')} and --not-missing.")
        try:
            "".encode("utf-8" if self.encoding is None else self.encoding)
        except LookupError:
            raise UserError(
                f"{option('encoding')} must be a name such as cp1251 or shift_jis, not "
                f"{self.encoding!r}."
            ) from None

    @property
    def delimiter_character(self) -> str | None:
        """`delimiter`, with a name such as "tab" replaced by its character."""
        return _DELIMITER_NAMES.get(self.delimiter or "", self.delimiter)

    @property
    def feature_dims(self) -> list[str]:
        """`feature_dim` as a list."""
        given = self.feature_dim or []
        return [given] if isinstance(given, str) else given

    def requires(self, name: str) -> bool:
        """Whether the columns that this option names must exist."""
        return name not in self.inherited and name not in self.optional

    def given(self) -> dict[str, Any]:
        """The options that the user set."""
        excluded = {*INTERNAL_FIELDS, *self.inherited}
        return self._values_if_set(one.name for one in fields(self) if one.name not in excluded)

    def remembered(self) -> dict[str, Any]:
        """The options that a store or a model keeps, so that later files need not repeat them."""
        return self._values_if_set(_REMEMBERED)

    def _values_if_set(self, names: Iterable[str]) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in names}
        return {name: value for name, value in values.items() if value not in (None, [])}

    def inheriting(self, remembered: Mapping[str, Any]) -> Self:
        """A copy whose unset options take their `remembered` values. Missing marks add up."""
        new = {key: value for key, value in remembered.items() if getattr(self, key) in (None, [])}
        inherited = self.inherited | set(new)
        own_marks = {*self.missing, *self.not_missing}
        for key in "missing", "not_missing":
            earlier = [mark for mark in remembered.get(key, []) if mark not in own_marks]
            new[key] = [*getattr(self, key), *earlier]
        return replace(self, **new, inherited=inherited)

    def allowing_absent(self, *names: str) -> Self:
        """A copy in which the columns of these options may be absent."""
        return replace(self, optional=self.optional | set(names))

    def for_own_columns(self) -> Self:
        """A copy in which the target may be absent from the data, if there are label files."""
        return self.allowing_absent("target", "text") if self.labels else self

    def without_labels(self) -> Self:
        """A copy for rows that are only predicted, whose target is neither read nor a feature."""
        return replace(self, is_labelled=False).allowing_absent("target", "drop", "text")

    def for_other_data(self, *, is_labelled: bool = False) -> Self:
        """A copy for a second data set. Its options are inherited, so none is refused there."""
        shared = replace(self, labels=[], format=None, groups=None, is_labelled=is_labelled)
        return replace(shared, inherited=shared.inherited | set(shared.given()))
