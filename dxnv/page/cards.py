"""`Card`: what the page shows of an item, and which of the data's columns that takes."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dxnv._messages import matches
from dxnv.formats.columns.feature_encoding import BOOLEAN, CATEGORY, DATE, NUMBER, Column, Encoding
from dxnv.formats.graphs.smiles_tables import smiles_columns
from dxnv.numerics.matrices import Array
from dxnv.page.entries import as_text
from dxnv.page.item_images import PICTURE_SUFFIXES
from dxnv.page.label_book import Line

TEXT, FACT, PICTURE, MOLECULE, CUTOUT = "text", "fact", "picture", "molecule", "cutout"
"""The kinds of `Field`. A fact is a short value, which is shown in a table."""

MOST_FACTS = 30
"""More columns than this are not listed one by one."""
_LONGEST_FACT = 40
_LONGEST_TEXT = 20_000
"""Bounds the memory of the waiting cards. It is about ten pages."""
_SECONDS_PER_DAY = 86_400


@dataclass(frozen=True)
class Field:
    name: str
    kind: str
    text: str


@dataclass(frozen=True)
class Card:
    """The item in a `row` of the data.

    Attributes
    ----------
    identifiers
        Its cells in a label file.
    profile
        Its features, if they are drawn as a curve.
    guess
        The likeliest classes with their probabilities, or a number with its interval.
    label
        For a review, the label that is in doubt.
    """

    row: int
    identifiers: Line
    fields: list[Field]
    profile: Array | None = field(default=None, compare=False)
    guess: dict[str, Any] | None = None
    label: str | None = None


def field_of(name: str, value: Any, *, smiles: str | None, is_named: bool) -> Field:
    """A column's value. `smiles` is the column of molecules, and `is_named` means by `--show`."""
    text = "" if value is None or value != value else as_text(value)
    if text.lower().endswith(PICTURE_SUFFIXES) and "\n" not in text:
        return Field(name, PICTURE, text)
    if text and (smiles_columns([name]) or (smiles and matches([smiles], [name])[0])):
        return Field(name, MOLECULE, text[:_LONGEST_TEXT])
    if len(text) > _LONGEST_TEXT:
        text = f"{text[:_LONGEST_TEXT]} [and {len(text) - _LONGEST_TEXT:,} more characters]"
    is_text = isinstance(value, str) and (is_named or len(text) > _LONGEST_FACT)
    return Field(name, TEXT if is_text else FACT, text)


def feature_facts(encoding: Encoding, features: Array) -> Iterator[Field]:
    """A row's `features` as the columns that they came from."""
    for column, span in encoding.spans():
        yield Field(column.name, FACT, _decoded(column, features[span]))


def _decoded(column: Column, values: Array) -> str:
    if column.kind == CATEGORY:
        if not values.any():
            return ""
        return column.all_categories[int(values[-1]) - 1 if column.ranked else values.argmax()]
    if np.isnan(values[0]):
        return ""
    if column.kind == NUMBER:
        return str(values[0]).removesuffix(".0")
    if column.kind == BOOLEAN:
        return "yes" if values[0] else "no"
    time = np.datetime64(round(float(values[0]) * _SECONDS_PER_DAY), "s")
    return str(time.astype("datetime64[D]") if column.kind == DATE else time)
