"""Opening a `LabelBook`: a new one, or any table of labels that the commands would read."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dxnv._messages import UserError, silenced
from dxnv.data.dataset import Dataset
from dxnv.data.grid_labels import GridJoin
from dxnv.data.label_join import read_by_key, with_label_files
from dxnv.data.unanswered import rows_named
from dxnv.formats.columns.total_rows import Totals
from dxnv.formats.description import default_name
from dxnv.formats.discovery import File
from dxnv.formats.label_files import CANNOT_TELL, LABEL, ROW, LabelFile, label_table
from dxnv.formats.read_options import ReadOptions
from dxnv.formats.tables.table_export import as_records
from dxnv.jobs.row_tables import identifiers
from dxnv.page.entries import as_text
from dxnv.page.label_book import LabelBook, Line, content_of


def open_book(location: str, data: Dataset, reading: ReadOptions, target: str) -> LabelBook:
    """The book at `location`, whose lines get the columns that `dxnv suggest` would give them."""
    content = content_of(location)
    keys = list(identifiers(data, np.arange(1)))
    book = LabelBook(location, [], LABEL if target in keys else target, content=content)
    if not (content and content.strip()):
        book.columns = [*keys, book.target]
        return book

    reading = replace(reading, labels=[location]).inheriting(data.options)
    with silenced():  # The join below gives the warnings.
        labels = _read(File(location, reading), data)
    if len(labels.targets) > 1:
        raise UserError(f"{location} has several targets, and the page labels one at a time.")
    ids = _confirmed_ids(labels, data)
    if ids:  # The row numbers hold, which spares two searches of all the ids.
        data = replace(data, ids=None)
    if len(labels.values):
        with_label_files([data], reading)
    if labels.targets[0] not in keys:
        book.target = labels.targets[0]
    book.id_name = labels.key_names.get("id", "id")
    book.columns = [*(book.id_name if key == "id" else key for key in keys), book.target]

    found = _entries(labels, data, reading)
    replaced = {labels.targets[0], *labels.key_names.values()} - {book.id_name} | {*book.columns}
    others = _other_cells(labels, replaced)
    named = as_records(identifiers(data, found["row"].to_numpy(np.int64)))
    for (row, line, label), cells in zip(found.itertuples(index=False), named, strict=True):
        confirmed = {"id": ids[row]} if ids else {}
        book.put(row, book.line_for(row, cells | confirmed, label) | others[line])
    return book


def _read(file: File, data: Dataset) -> LabelFile:
    if data.gridded:
        return GridJoin(file.reading, classes=True, groups=None).read(label_table(file), data)
    return read_by_key(file.reading, file, [data])


def _confirmed_ids(labels: LabelFile, data: Dataset) -> dict[int, Any]:
    """The data's ids at the file's row numbers, if each is the id on its line. Else none."""
    if not (data.ids and {"id", ROW} <= labels.keys.keys()):
        return {}
    parts = [labels, labels.unanswered] if labels.unanswered else [labels]
    rows = np.concatenate([part.row_numbers() for part in parts])
    if not ((rows >= 0) & (rows < len(data))).all():
        return {}
    own = data.ids.take(rows).tolist()
    are_same = [*map(as_text, own)] == [text for part in parts for text in part.texts("id")]
    return dict(zip(rows.tolist(), own, strict=True)) if are_same else {}


def _entries(labels: LabelFile, data: Dataset, reading: ReadOptions) -> pd.DataFrame:
    """The `row` of the data, the `line` of the file and the `label`, in the order of the lines."""

    def placed(entries: LabelFile, texts: list[str]) -> pd.DataFrame:
        with silenced():
            rows = rows_named(entries, data, reading) if texts else pd.Series(np.arange(0))
        found = {"line": entries.lines[rows.index], "label": np.array(texts, object)[rows.index]}
        return pd.DataFrame({"row": rows.to_numpy()} | found)

    found = placed(labels, [*map(as_text, labels.values_like(data.labels).tolist())])
    is_placed = np.isin(labels.lines, found["line"])
    clashes = found.drop_duplicates(["row", "label"]).duplicated("row")
    if not is_placed.all() or clashes.any():
        fault = "has several labels for one pixel"
        if not is_placed.all():
            place = labels.place(int(is_placed.argmin()))
            fault = f"has labels that are not of {data.name}, as on {place}"
        raise UserError(
            f"{labels.table.location} {fault}, so the page cannot rewrite it. Give it with "
            "--labels, and name a new file for the page's labels."
        )
    if blank := labels.unanswered:
        texts = np.where(blank.values, CANNOT_TELL, "").tolist()
        found = pd.concat([found, placed(blank, texts)])
    return found.drop_duplicates("row").sort_values("line", kind="stable")


def _other_cells(labels: LabelFile, replaced: set[str]) -> list[Line]:
    """For each line, the cells that dxnv has no use for, such as notes."""
    table, totals = labels.table, Totals(labels.table)
    others = {at: name for at, name in enumerate(table.names) if name not in replaced}
    # Totals are looked for in the same columns as before, so that the lines are the same.
    read = [
        at
        for at, name in enumerate(table.names)
        if name in {*labels.targets, *labels.key_names.values()}
    ]
    lines: list[Line] = []
    for batch in table.batches(range(len(table.names)), set()):
        numbered = {at: batch.columns[at] for at in read}
        kept = totals.without(replace(batch, columns=numbered, place=str))
        texts = {at: batch.columns[at].cast(pa.string()).to_pylist() for at in others}
        for row in map(int, map(kept.place, range(kept.n_rows))):
            lines.append(
                {others[at] or default_name(at): texts[at][row] for at in others if texts[at][row]}
            )
    return lines
