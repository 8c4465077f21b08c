"""The base classes of data sources. Each describes its columns, and `Roles` assigns their uses."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

from dxnv._messages import UserError
from dxnv.formats.columns.feature_encoding import Encoding
from dxnv.formats.read_options import COLUMN_OPTIONS, ReadOptions
from dxnv.numerics.matrices import Array
from dxnv.storage.readers import Reader

MOST_COLUMNS = 100_000
"""The documented limit. Each column costs a reader, and an entry in a store's metadata."""

Place = Callable[[int], str]
"""A function that names a row for a message, given its number: "line 7 of shops.csv"."""


class Description:
    """A source's columns, and what its format declares about them.

    Positions count through `names`, and then through `beside`.

    Attributes
    ----------
    names
        The columns that may be features. A matrix too wide to have names lists none.
    has_header
        Whether `names` are the source's own, and not `column_1` and so on.
    beside
        Columns that are never features, such as a dataset's `y` or AnnData's `obs`.
    declared
        The columns that have the role "target" or "id" unless the user names others.
    left_out
        By position, why a column is not a feature. It is still read if a model needs it.
    has_block
        Whether the features are read as one matrix or as graphs, and not column by column.
    has_graphs
        Whether the rows are graphs, so that `--groups scaffold` may apply.
    encoding
        For a matrix with named columns, the features that each of `names` stands for.
    options
        The fields of `ReadOptions` that apply. A job refuses one that none of its sources lists.
    remembered
        The values that the reader chose for unset options, to be reused for later data.
    """

    location: str
    names: Sequence[str] = ()
    has_header = True
    beside: Sequence[str] = ()
    declared: Mapping[str, list[str]] = {}
    left_out: Mapping[int, str] = {}
    has_block = False
    has_graphs = False
    encoding: Encoding | None = None
    options: Collection[str] = COLUMN_OPTIONS
    remembered: Mapping[str, Any] = {}

    @staticmethod
    def of(name: str) -> "Description":
        """The description of rows of which only a `name` is known."""
        described = Description()
        described.location = name
        return described


class StoredSource(Description):
    """A source that workers read in place: a zarr dataset, AnnData, graphs or a grid.

    `X` is None for graphs. `record` has the group's attributes, if dxnv wrote the store.
    """

    has_block = True
    X: Reader | None = None
    record: Mapping[str, Any] = {}

    def reader(self, name: str) -> Reader:
        """A reader of one of the columns `beside` the features."""
        raise NotImplementedError


@dataclass(frozen=True)
class Batch:
    """Consecutive rows of a table, as Arrow arrays by their columns' positions.

    `block` has the rows' features, if those are a matrix or graphs. With `counts`, the batch is a
    summary instead: each of a column's values stands for that many rows, of which `firsts` may
    have the first.
    """

    columns: dict[int, Any]
    n_rows: int
    place: Place
    block: Any = None
    counts: dict[int, Array] = field(default_factory=dict)
    firsts: dict[int, Array] = field(default_factory=dict)

    def place_in(self, at: int) -> Place:
        """The `Place` of the values of the column at this position."""
        firsts = self.firsts.get(at)
        return self.place if firsts is None else lambda value: self.place(int(firsts[value]))

    def parts(self, size: int) -> Iterator["Batch"]:
        """Split it into batches of at most `size` rows."""
        for start in range(0, self.n_rows, size):
            columns = {at: column[start : start + size] for at, column in self.columns.items()}
            place = partial(lambda first, row: self.place(first + row), start)
            yield Batch(columns, min(size, self.n_rows - start), place)


class Table(Description):
    """A source that is read in order, a batch of rows at a time: a file or a data frame.

    Attributes
    ----------
    is_typed
        Whether it has real nulls, so that a word such as NA is a category like any other.
    is_vague
        Whether its columns are uncertain, as in an empty file, so another file should define them.
    decimal
        The decimal separator that the user named or the first rows show, or None.
    may_group_by_points
        Whether 1.200 might mean 1200, as it does in many files delimited by semicolons.
    may_have_totals
        Whether rows that sum up others are looked for, and left out.
    shapes
        For a vector file, a shapely geometry or None for each row.
    crs, default_crs
        The CRS that the file declares, and the one to assume if neither it nor the user names one.
    """

    is_typed = True
    is_vague = False
    decimal: str | None = None
    may_group_by_points = False
    may_have_totals = False
    shapes: Array | None = None
    crs: str | None = None
    default_crs: str | None = None

    def batches(self, wanted: Sequence[int], numeric: set[int]) -> Iterator[Batch]:
        """The columns at the positions `wanted`, batch by batch.

        A text format may parse the columns in `numeric` straight to numbers. The caller updates
        that set between batches, as it learns the columns' kinds.
        """
        raise NotImplementedError

    def place_from(self, first_row: int) -> Place:
        """The `Place` of a batch that starts at this row, for a format without lines."""
        return lambda row: f"row {first_row + row} of {self.location}"


class SeekableTable(Table):
    """A `Table` whose reading can start within the file, so that workers can read it in place.

    Attributes
    ----------
    is_seekable
        False for a file of this format that cannot, such as an archive.
    span
        The rows that `batches` gives. None means all.
    form
        If it `has_block`, a block without rows.
    """

    is_seekable = True
    span: range | None = None
    form: Array

    def row_groups(self) -> list[range]:
        """The runs of rows that can each be read alone."""
        raise NotImplementedError

    def only(self, span: range) -> Self:
        """The table of one of its `row_groups`."""
        part = copy(self)
        part.span = span
        return part

    def declared_column(self, at: int) -> tuple[Any, int] | None:
        """The Arrow type of a column of plain numbers, and its number of nulls; else None."""
        raise NotImplementedError

    def is_whole_column(self, at: int) -> bool:
        """Whether the column at this position is read alone, unlike an item of a list."""
        return False


@dataclass(frozen=True)
class ReferenceSchema:
    """The features and read options of a model or an earlier dataset, which new data must match.

    `options` is its `ReadOptions.remembered()`. For graphs, that is the only field set.
    """

    encoding: Encoding | None = None
    options: dict[str, Any] = field(default_factory=dict)
    n_features: int | None = None
    is_sparse: bool | None = None

    def is_like(self, other: "ReferenceSchema") -> bool:
        """Whether the data that has this schema would be no different if read like `other`."""
        own = ReadOptions(**self.options)
        if own.inheriting(other.options).remembered() != own.remembered():
            return False
        if self.encoding and other.encoding:
            return self.encoding.columns == other.encoding.columns
        return (
            self.n_features == other.n_features
            and other.is_sparse in (None, self.is_sparse)
            and not other.encoding
        )


def refuse_wide(count: int, place: str) -> None:
    """Raise if `count` columns are more than the limit."""
    if count > MOST_COLUMNS:
        raise UserError(f"{place} has {count:,} columns, and the limit is {MOST_COLUMNS:,}.")


def default_name(position: int) -> str:
    """The name of a column that has none, such as `column_1` for position 0."""
    return f"column_{position + 1}"


def default_names(count: int) -> list[str]:
    """The names of `count` columns that have no header, or none if they are over the limit."""
    return [default_name(at) for at in range(count)] if count <= MOST_COLUMNS else []
