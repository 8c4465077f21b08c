"""Finding the rows that a label file means, from its ids and its row numbers together.

Either may be wrong. A spreadsheet changes ids such as 007, sorting the data changes the row
numbers, and a labelling tool may write ids of its own.
"""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dxnv._messages import UserError, warn
from dxnv.formats import resaved
from dxnv.formats.columns.numbers import as_mask
from dxnv.formats.label_files import ROW, LabelFile, whole_numbers, without_point
from dxnv.numerics.matrices import Array
from dxnv.storage.readers import Reader

_SCANNED_ROWS = 2**20
"""Bounds how many of the data's ids are in memory while the labels are matched to them."""

_TASK_NUMBER = re.compile(r"\d{1,10}")
"""An id that may be a labelling tool's own, and only by chance one of the data's."""

_KEEP_IDS = "Use the ids as the data has them, or keep the column 'row' that dxnv wrote."


@dataclass(frozen=True)
class IdMatch:
    """Where the labels of a file belong in one source.

    `rows` has the source's rows, indexed by the positions of their labels. The other arrays have
    an entry for each label: `own` is the id of the row that its number names, or None, and
    `agrees` is whether that is the label's id, as it is or as a spreadsheet would have changed it.
    """

    rows: pd.Series
    own: Array
    agrees: Array

    @classmethod
    def of(cls, labels: LabelFile, ids: Reader) -> Self:
        """Match the labels to the source's `ids`, reading those once."""
        texts, numbers = np.array(labels.texts("id"), object), labels.row_numbers()
        own = np.full(len(texts), None)
        in_range = (numbers >= 0) & (numbers < ids.shape[0])
        own[in_range] = _as_texts(ids.take(numbers[in_range])).to_pylist()
        is_intact = own == texts
        keys = np.where(is_intact, np.nan, _saved_keys(texts))
        found = _scan(ids, {*texts, *own[in_range]} - {""}, keys[~np.isnan(keys)])

        is_known = pd.Series(texts).isin(found["id"]).to_numpy()
        agrees = is_intact.copy()
        for at in np.flatnonzero(in_range & ~is_intact):
            agrees[at] = _was_changed(own[at], texts[at], is_known=is_known[at])
        if (is_known & ~agrees & (numbers >= 0)).any():
            agrees = is_intact  # Some ids are in other rows now, so a number proves nothing.

        wanted = pd.DataFrame({"id": np.where(agrees, own, texts)}).reset_index(names="label")
        pairs = wanted.merge(found, on="id")
        is_open = ~agrees & ~np.isnan(keys)
        if is_open.any():
            pairs = _with_same_numbers(labels, pairs, found, pd.Series(keys)[is_open])
        named = pd.Series(numbers[agrees], np.flatnonzero(agrees))
        rows = pd.concat([pairs.set_index("label")["row"], named[own[agrees] == ""]])
        return cls(_resolve_shared_ids(rows, numbers), own, agrees)

    def check(self, labels: LabelFile, taken: Array, name: str) -> None:
        """Refuse the labels in the mask `taken` whose id and row number disagree, if in doubt."""
        texts, numbers = labels.texts("id"), labels.row_numbers()
        for at in np.flatnonzero(taken & ~self.agrees & (numbers >= 0)).tolist():
            if labels.key_names["id"].lower() == "id" and _TASK_NUMBER.fullmatch(texts[at]):
                self.refuse(labels, at, name)
        changed = [at for at in np.flatnonzero(taken & self.agrees) if texts[at] != self.own[at]]
        if changed:
            warn(
                f"{len(changed):,} ids of {labels.table.location} have been changed, as a "
                f"spreadsheet does: {self.own[changed[0]]!r} is now {texts[changed[0]]!r}. Their "
                "labels were placed by their row numbers."
            )

    def refuse(self, labels: LabelFile, at: int, name: str) -> None:
        """Raise for the label `at`, whose id and row number disagree."""
        row, column = labels.row_numbers()[at], labels.key_names["id"]
        fact = "there is no such row" if self.own[at] is None else f"that has {self.own[at]!r}"
        raise UserError(
            f"The label on {labels.place(at)} has the id {labels.texts('id')[at]!r} and the row "
            f"{row}, but in {name} {fact}. If the ids are not the data's, delete the column "
            f"{column!r}. If the data's rows have changed, delete the column {ROW!r}."
        )


def refuse_changed_ids(labels: LabelFile, missed: Array) -> None:
    """Raise if the id of a label in the mask `missed` looks like a spreadsheet's work."""
    texts = np.array(labels.texts("id"), object)
    for pattern in resaved.ROUNDED, resaved.DATED:
        is_like = np.array([bool(pattern.fullmatch(text)) for text in texts])
        if is_like.any() and missed[is_like].all():
            at = int(is_like.argmax())
            raise UserError(
                f"The id {texts[at]!r} on {labels.place(at)} is not in the data, and a spreadsheet "
                f"may have changed it. {_KEEP_IDS}"
            )


def _as_texts(ids: Array) -> pa.Array:
    return without_point(pa.array(ids.astype(str) if ids.dtype.kind in "fTU" else ids))


def _was_changed(original: str, saved: str, *, is_known: bool) -> bool:
    """Whether a spreadsheet made `saved` of `original`. A number may become another row's id."""
    if not saved or resaved.is_same_number(original, saved):
        return True
    is_same = resaved.is_same_date(original, saved) or resaved.is_same_text(original, saved)
    return is_same and not is_known


def _saved_keys(texts: Array) -> Array:
    """The `numeric_keys` of those of a file's ids that a spreadsheet may have written."""
    array = pa.array(texts, pa.string())
    keys = resaved.numeric_keys(array)
    keys = np.where(np.isnan(keys), whole_numbers(array), keys)  # As in 1,234.
    patterns = resaved.ROUNDED.pattern, rf"\d{{{resaved.DIGITS}}}0*[1-9]\d*"
    return np.where(
        as_mask(pc.match_substring_regex(array, f"^({'|'.join(patterns)})$")), np.nan, keys
    )


def _scan(ids: Reader, texts: set[str], keys: Array) -> pd.DataFrame:
    """The `row`, `id` and numeric `key` of each of `ids` that is among these `texts` or `keys`."""
    wanted = pa.array(list(texts), pa.string())
    integers = [int(text) for text in texts if re.fullmatch(r"-?\d{1,18}", text)]
    parts = []
    for start in range(0, ids.shape[0], _SCANNED_ROWS):
        block = ids[start : start + _SCANNED_ROWS]
        if block.dtype.kind in "iu" and np.abs(block).max() < 10**resaved.DIGITS:
            is_wanted = pd.Series(block).isin([*integers, *keys]).to_numpy()
        else:
            own = _as_texts(block)
            is_wanted = as_mask(pc.is_in(own, wanted))
            if keys.size:
                is_wanted = is_wanted | pd.Series(resaved.numeric_keys(own)).isin(keys).to_numpy()
        own = _as_texts(block[is_wanted])
        rows = start + np.flatnonzero(is_wanted)
        columns = {"row": rows, "id": pd.Series(own.to_pylist(), dtype=object)}
        parts.append(pd.DataFrame(columns | {"key": resaved.numeric_keys(own)}))
    return pd.concat(parts)


def _with_same_numbers(
    labels: LabelFile, exact: pd.DataFrame, found: pd.DataFrame, keys: pd.Series
) -> pd.DataFrame:
    """The `exact` pairs of label and row, and those whose ids are one number, such as 007 and 7.

    `keys` are those of the labels that no row number settles. One that fits two ids is refused.
    """
    texts = labels.texts("id")
    others = keys.rename("key").rename_axis("label").reset_index().merge(found, on="key")
    pairs = zip(others["id"], others["label"], strict=True)
    others = others.loc[
        [one != texts[at] and resaved.is_same_number(one, texts[at]) for one, at in pairs]
    ]
    if labels.table.is_typed or any(map(resaved.FRAGILE.fullmatch, exact["id"])):
        others = others[~others["label"].isin(exact["label"])]  # The file's ids are as written.
    both = pd.concat([exact, others]) if len(others) else exact
    distinct = both.drop_duplicates(["label", "id"]).sort_values("label", kind="stable")
    if len(clash := distinct[distinct.duplicated("label", keep=False)]):
        at, (first, second) = clash["label"].iloc[0], clash["id"].iloc[:2]
        raise UserError(
            f"The id {texts[at]!r} on {labels.place(at)} could be {first!r} or {second!r}, since a "
            f"spreadsheet saves both alike. Add a column {ROW!r} with row numbers from 0, or "
            "give the labels as Parquet."
        )
    return both


def _resolve_shared_ids(match: pd.Series, rows: Array) -> pd.Series:
    """Match labels that share an id, such as repeated measurements, by row number too.

    `rows` has the row number that the file gives each label. A number is ignored if that row has
    another id.
    """
    is_own = pd.Series(rows[match.index] == match.to_numpy(), match.index)
    has_own = is_own.groupby(level=0).transform("any")
    return match[(is_own | ~(has_own & match.duplicated(keep=False))).to_numpy(bool)]
