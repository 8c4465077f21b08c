"""Opening Parquet and `.npy` files in place, after a scan that settles how their columns are read.

The scan gives the same encoding and labels as an import. Workers summarise the columns of large
files, and columns of plain numbers are not read at all.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from dxnv._messages import silenced
from dxnv.data.dataset import Dataset
from dxnv.data.importing import Files
from dxnv.engine.arrays import from_reader
from dxnv.engine.clusters.cluster import active_client
from dxnv.engine.clusters.requirements import run_on_workers
from dxnv.engine.execution import delayed_calls
from dxnv.engine.streaming import stream
from dxnv.formats import row_groups
from dxnv.formats.columns.column_reader import ColumnReader
from dxnv.formats.columns.column_summaries import (
    ColumnSummary,
    as_batch,
    joined,
    summary_of,
    unread_summary,
)
from dxnv.formats.columns.feature_encoding import Encoding
from dxnv.formats.columns.matrix_features import MatrixFeatures
from dxnv.formats.columns.missing import Marks, kept_words
from dxnv.formats.columns.table_encoder import TableEncoder
from dxnv.formats.columns.total_rows import MOST_SHEET_ROWS, compared_columns
from dxnv.formats.description import Batch, SeekableTable, StoredSource, default_names
from dxnv.formats.discovery import unchanged
from dxnv.formats.read_options import ReadOptions
from dxnv.formats.row_groups import GroupedFile, RowGroupReader
from dxnv.storage.listings import refuse_changes
from dxnv.storage.readers import Reader
from dxnv.storage.urls import CHAIN, is_on_web

_MOST_SCANNED_VALUES = 2**23
"""Up to this many values are all read in the scan, which then finds any infinity at once."""

Wanted = dict[int, Sequence[float] | None]
"""The columns to summarise, by position, each with the `marks` that `summary_of` takes."""


class GroupedSource(StoredSource):
    """Files that are read in place, described as the store that an import of them would be."""

    def __init__(self, X: Reader, encoding: Encoding | None, encoder: TableEncoder) -> None:
        self.location, self.X, self.encoding = encoder.first.location, X, encoding
        self.names = encoding.names if encoding else default_names(X.shape[1])
        self.record = encoder.record()
        self.beside = [*encoder.roles.target_names, *encoder.roles.kept_names]
        self.declared = {"target": encoder.roles.target_names}


def open_row_groups(files: Files, name: str) -> Dataset | None:
    """The `files` as a dataset that is read in place, or None if they need an import.

    They do if a worker cannot see them, or if a row group cannot be read alone as an import would
    read it: where rows of totals are left out, or numbers are text with a decimal comma.
    """
    is_remote = any(is_on_web(file.location) or CHAIN in file.location for file in files.files)
    if is_remote or not (isinstance(files.first, SeekableTable) and files.first.is_seekable):
        return None
    with unchanged(files.files):
        tables: list[Any] = list(files)
        if not all(table.is_seekable for table in tables):
            return None
        encoder = files.encoder()
        grouped = _grouped_files(files, tables, encoder)
        if not any(file.groups for file in grouped) or not _are_seen_by_workers(grouped):
            return None
        if not _scan(encoder, tables, grouped) or not (X := _features(encoder, tables, grouped)):
            return None
        encoder.conclude()
    return _dataset(name, X, encoder, tables, grouped)


def _grouped_files(
    files: Files, tables: list[SeekableTable], encoder: TableEncoder
) -> list[GroupedFile]:
    listings = {file.listing.location: file.listing for file in files.files if file.listing}
    by_file = {place: one for each in listings.values() for place, one in each.by_file().items()}
    reading, names = replace(files.reading, held_labels={}), files.first.names
    return [
        GroupedFile(
            open=partial(files.format.open, replace(file, reading=reading, listing=None), names),
            groups=table.row_groups(),
            roles=encoder.roles_in(table),
            listing=by_file[file.location],
        )
        for file, table in zip(files.files, tables, strict=True)
    ]


def _are_seen_by_workers(files: list[GroupedFile]) -> bool:
    client, ends = active_client(), [files[0].listing, files[-1].listing]
    return not (client and any(run_on_workers(client, refuse_changes, ends).values()))


def _scan(encoder: TableEncoder, tables: list[SeekableTable], files: list[GroupedFile]) -> bool:
    """Show the `encoder` what it needs of every table, and return whether they suit row groups."""
    sizes = [sum(map(len, file.groups)) for file in files]
    is_small = sum(sizes) * len(encoder.first.names) <= _MOST_SCANNED_VALUES
    may_have_totals = sum(sizes) <= MOST_SHEET_ROWS
    if encoder.first.has_block and encoder.roles.targets and 0 in Marks.of(encoder.reading).numbers:
        return False  # Whether labels of 0 are missing depends on all the features.

    unread: list[dict[int, ColumnSummary]] = []
    wanted: list[Wanted] = []
    for table, file, size in zip(tables, files, sizes, strict=True):
        readers = encoder.readers_by_position(file.roles)
        needed = {*file.roles.targets}
        if may_have_totals:
            compared = compared_columns([*readers, *file.roles.carried.values()])
            needed.update(readers if is_small else filter(table.is_whole_column, compared))
        plain = {at: _if_plain(table, at, readers[at], size) for at in readers.keys() - needed}
        unread.append({at: one for at, one in plain.items() if one})
        wanted.append({at: _marks(one) for at, one in readers.items() if at not in unread[-1]})

    groups = [(at, span) for at, file in enumerate(files) if wanted[at] for span in file.groups]
    n_tasks = 0 if may_have_totals else len(groups)
    tasks = delayed_calls(partial(_summarised, files, wanted, groups), n_tasks)
    summaries = stream(tasks, "Scanning columns")

    def batches(at: int, positions: Sequence[int], numeric: set[int]) -> Iterator[Batch]:
        table = tables[at]
        if unread[at]:
            yield as_batch(unread[at], table.place_from(0))
        if may_have_totals and (wanted[at] or encoder.readers):
            yield from table.batches([one for one in positions if one not in unread[at]], numeric)
        elif wanted[at]:
            yield from (as_batch(next(summaries), table.place_from(0)) for _ in files[at].groups)

    scanned: list[Any] = [copy(table) for table in tables]
    for at, table in enumerate(scanned):
        table.batches, table.may_have_totals = partial(batches, at), may_have_totals
    encoder.tables, encoder.collects = scanned, False
    every = [*encoder.readers.values(), *encoder.targets.readers]
    with closing(summaries), silenced():  # An import would give the warning of totals again.
        if any(one.has_decimal_comma for _ in encoder.batches() for one in every):
            return False
        if tasks:
            next(summaries, None)  # This reports the end.
    return not encoder.has_totals


def _if_plain(
    table: SeekableTable, at: int, reader: ColumnReader, size: int
) -> ColumnSummary | None:
    """The summary of a column that need not be read, since it holds plain numbers."""
    if reader.needs_distinct_values or reader.marked_numbers:
        return None
    declared = table.declared_column(at)
    return unread_summary(declared[0], size, n_nulls=declared[1]) if declared else None


def _marks(reader: ColumnReader) -> Sequence[float] | None:
    return None if reader.needs_distinct_values else reader.marked_numbers


def _summarised(
    files: list[GroupedFile], wanted: list[Wanted], groups: list[tuple[int, range]], number: int
) -> dict[int, ColumnSummary]:
    """The task that summarises the wanted columns of one row group."""
    file, span = groups[number]
    found: dict[int, ColumnSummary] = {}
    first_row = span.start
    for batch in files[file].table.only(span).batches(sorted(wanted[file]), set()):
        for at, marks in wanted[file].items():
            summary = summary_of(batch.columns[at], marks)
            summary = summary._replace(firsts=first_row + summary.firsts)
            found[at] = joined(found[at], summary) if at in found else summary
        first_row += batch.n_rows
    return found


def _features(
    encoder: TableEncoder, tables: list[SeekableTable], files: list[GroupedFile]
) -> Reader | None:
    """The reader of `X`. None for matrices that an import refuses: unlike, or empty."""
    if not encoder.first.has_block:
        schema = encoder.schema()
        form = np.empty((0, schema.encoding.n_features), schema.dtype)
        readers = {name: encoder.readers[name].settled() for name in schema.encoding.names}
        parse = partial(row_groups.table_features, schema.encoding, readers, form)
        return RowGroupReader(files, parse, form)
    marks = Marks.of(encoder.reading)
    features = MatrixFeatures(encoder.first, encoder.roles, encoder.reading, marks)
    forms = [table.form for table in tables]
    if len({(form.shape, form.dtype) for form in forms}) > 1 or not features(forms[0]).shape[1]:
        return None
    return RowGroupReader(files, partial(row_groups.matrix_features, features), features(forms[0]))


def _carried(role: str, tables: list[SeekableTable], files: list[GroupedFile]) -> Reader:
    """The reader of an id or a kept column: whole numbers, floats if it is kept, or else text."""
    pairs = zip(tables, files, strict=True)
    found = [one.declared_column(file.roles.carried[role]) for one, file in pairs if file.groups]
    declared = [one or (pa.string(), 0) for one in found]
    dtype: np.dtype[Any] = np.dtype(object)
    if all(pa.types.is_integer(own) and own != pa.uint64() and not n for own, n in declared):
        dtype = np.dtype(np.int64)
    elif role not in files[0].roles.ids and all(pa.types.is_floating(own) for own, _ in declared):
        dtype = np.dtype(float)
    return RowGroupReader(files, partial(row_groups.carried, role, dtype), np.empty(0, dtype))


def _dataset(
    name: str,
    X: Reader,
    encoder: TableEncoder,
    tables: list[SeekableTable],
    files: list[GroupedFile],
) -> Dataset:
    roles, targets = encoder.roles, encoder.targets
    encoding = None if encoder.first.has_block else encoder.schema().encoding
    stored = GroupedSource(X, encoding, encoder)
    labels = None
    if targets.has_labels:
        shape = (0, len(roles.targets)) if roles.targets[1:] else (0,)
        form = np.empty(shape, float if targets.classes is None else object)
        labels = RowGroupReader(files, partial(row_groups.labels, targets.parser()), form)
        labels.classes = targets.classes
    carried = {role: _carried(role, tables, files) for role in roles.carried}
    options = ReadOptions().inheriting(stored.record["reading"])
    return Dataset(
        name=name,
        stored=stored,
        X=from_reader(X),
        labels=labels,
        ids=carried.pop("id", None),
        groups=carried.pop("groups", None),
        kept=dict(zip(roles.kept_names, carried.values(), strict=True)),
        encoding=encoding,
        options=options.inheriting(kept_words(targets.classes)).remembered(),
    )
