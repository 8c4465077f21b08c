"""`Dataset`: rows, with all that is known of them. Every estimator and job works on one."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

import numpy as np
import pandas as pd

from dxnv._display import Shown, first_items, joining_long_runs
from dxnv._messages import UserError, matches, missing_column_message, warn
from dxnv.data.graphs import Graphs
from dxnv.engine.arrays import block_rows, from_reader, is_lazy, is_sparse, joined, with_known_sizes
from dxnv.engine.empty_rows import all_valid, row_numbers, valid_rows_of
from dxnv.engine.labels import LabelFormat
from dxnv.engine.parts import check_lengths
from dxnv.engine.rows import Rows
from dxnv.engine.streaming import computed
from dxnv.engine.tags import tagged
from dxnv.formats.columns.feature_encoding import DATE, NUMBER, TIME, Encoding
from dxnv.formats.description import ReferenceSchema, StoredSource
from dxnv.formats.grids.gridded import GriddedSource
from dxnv.formats.read_options import NONE, SCAFFOLD, ReadOptions, option
from dxnv.numerics.blocks import ColumnNames
from dxnv.numerics.matrices import Array
from dxnv.numerics.spellings import spelling_key
from dxnv.storage.locations import PathLike
from dxnv.storage.readers import Reader

_MOST_COUNTED = 10**7
"""A larger dataset is shown without its number of labels, which would take long to count."""
_GRAPH_ITEM_BYTES = 16
"""The bytes counted for each node or edge end, to compare a graph store's size with rows'."""


class Origin(Protocol):
    """What `read` was given. It owns any temporary store, and can read the data again."""

    @property
    def paths(self) -> list[str]:
        """The files and stores that the data comes from, which no output may replace."""

    @property
    def options(self) -> ReadOptions: ...

    def suited(
        self, data: "Dataset", like: ReferenceSchema | None, *, has_classes: bool, **options: Any
    ) -> "Dataset": ...

    def save(self, path: PathLike, *, overwrite: bool) -> None: ...

    def close(self) -> None: ...


@dataclass(frozen=True, eq=False, repr=False)
class Dataset(Shown):
    """Rows, with their labels, ids, column names and any grid. `read` gives one.

    Every estimator and job takes it in place of `X` and `y`. Rows without data, such as a raster's
    nodata cells and SMILES that cannot be parsed, keep their places, and are neither fitted,
    predicted nor counted. As a context manager, it closes on leaving.

    Attributes
    ----------
    X : dask array of shape (n_rows, n_features), or Graphs
    y : dask array, or None if there are no labels
        An unlabelled row is NaN, or None among text.
    feature_names : list of str, or None if the columns have no names
    """

    X: Any
    labels: Any = None  # Like `groups`, a `Reader` or any array, with an entry for each row.
    name: str = "X"  # What messages call it.
    weights: Any = None
    valid: Any = None  # A mask of the rows that have data. None means all.
    groups: Any = None
    polygons: Reader | None = None  # On a map, a code for the polygon that labels each cell.
    numbers: Any = None  # Each row's number before invalid rows were dropped, if any were.
    ids: Reader | None = None
    kept: dict[str, Reader] = field(default_factory=dict)  # Columns to copy to an output.
    skipped: Array = field(default_factory=lambda: np.arange(0))  # Rows not to suggest again.
    encoding: Encoding | None = None
    options: dict[str, Any] = field(default_factory=dict)  # Those that a model remembers.
    unlabelled: "Dataset | None" = None  # A second set, of which label files may label some rows.
    stored: StoredSource | None = None
    origin: Origin | None = None
    is_temporary: bool = False  # Whether the rows end with `close`, so results cannot be lazy.
    store: str | None = None  # A temporary folder, for an estimator that has no `store`.

    @property
    def y(self) -> Any:
        return self._lazily(self.labels)

    @property
    def feature_names(self) -> list[str] | None:
        return list(self.encoding.features) if self.encoding else None

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the rows and their labels as a store, as `dxnv import` does."""
        assert self.origin
        self.origin.save(path, overwrite=overwrite)

    def close(self) -> None:
        """Remove any temporary store. Otherwise that happens once nothing uses it."""
        if self.origin:
            self.origin.close()

    def facts(self) -> dict[str, Any]:
        grid, are_graphs = self.gridded, isinstance(self.X, Graphs)
        facts: dict[str, Any] = {"source": self.name, "graphs" if are_graphs else "rows": len(self)}
        if grid:
            sides = zip(grid.dims, grid.grid.shape, strict=True)
            facts["grid"] = [f"{dim}={size}" for dim, size in sides]
        if not are_graphs:
            facts["features"] = self.X.shape[1]
        facts["target"] = self.options.get("target")
        if self.labels is None:
            facts["labels"] = 0
        elif isinstance(self.labels, Reader):
            facts["classes"] = self.labels.classes
            # Counting takes a read, which is no longer possible after `close`.
            with suppress(OSError):
                facts["labels"] = count_labels(self.labels) if len(self) < _MOST_COUNTED else None
        columns = first_items(joining_long_runs(self.decisions))
        facts["columns"] = columns or (self.encoding.names if self.encoding else None)
        other = self.unlabelled
        return facts | {"unlabelled": other and f"{len(other):,} rows of {other.name}"}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        return int(self.X.shape[0])

    def __array__(self, *_: Any, **__: Any) -> Array:
        raise UserError("A Dataset is no array. Use its X and y, or to score it, dxnv.evaluate.")

    def __bool__(self) -> bool:
        return True  # Even without rows.

    @property
    def gridded(self) -> GriddedSource | None:
        """`stored` if that is a cube or a raster, else None."""
        return self.stored if isinstance(self.stored, GriddedSource) else None

    @property
    def is_dense(self) -> bool:
        """Whether the rows store their zeros, which a missing mark may then apply to."""
        return not (isinstance(self.X, Graphs) or is_sparse(self.X))

    @property
    def has_text_labels(self) -> bool:
        return self.labels is not None and self.labels.dtype.kind == "O"

    @property
    def n_bytes(self) -> int:
        """A stored set's size, which decides whether it needs a cluster or shared storage."""
        assert self.stored
        if self.stored.X is None:
            return int(_GRAPH_ITEM_BYTES * (self.X.n_nodes + self.X.n_edge_ends))
        return len(self) * self.stored.X.row_bytes

    @property
    def column_names(self) -> ColumnNames:
        """For messages: the user's column behind each feature, if the columns have names."""
        return self.encoding.columns_of_features if self.encoding else None

    @property
    def reference(self) -> ReferenceSchema:
        """The schema that further data must match to give the same features."""
        if isinstance(self.X, Graphs):
            return ReferenceSchema(options=self.options)
        return ReferenceSchema(self.encoding, self.options, self.X.shape[1], is_sparse(self.X))

    @property
    def decisions(self) -> dict[str, str]:
        """How an import treated each column, in words."""
        return dict(self.stored.record.get("columns", [])) if self.stored else {}

    @property
    def alone(self) -> Self:
        """This set, without any second one."""
        return replace(self, unlabelled=None) if self.unlabelled else self

    @property
    def labelled_sets(self) -> list["Dataset"]:
        """This set, and the second one if that has labels. Row numbers run on through them."""
        other = self.unlabelled
        return [self, other] if other and other.labels is not None else [self]

    def identifiers(self, rows: Array) -> dict[str, Array]:
        """The columns that identify these row numbers: a grid's coordinates, or any ids."""
        if self.gridded:
            return self.gridded.coordinates_at(rows)
        return {"id": self.ids.take(rows)} if self.ids else {}

    def grouped(self, groups: Any) -> "Dataset":
        """The data with these `groups`: a column's name, "none", or an entry for each row."""
        if not isinstance(groups, str):
            X, groups = with_known_sizes({"X": self.X, "groups": groups}).values()
            check_lengths(self.name, X.shape[0], {"groups": groups})
            options = {key: value for key, value in self.options.items() if key != "groups"}
            return replace(self, groups=groups, options=options, origin=None)
        if groups == NONE or (groups == SCAFFOLD and not self.origin):
            options = self.options | {"groups": groups}
            return replace(self, groups=None, options=options, origin=None)
        if not self.origin:
            raise UserError(
                f"groups={groups!r} names a column, so it needs a dataset from dxnv.read. Or give "
                "the column itself."
            )
        return self.suited(None, groups=groups)

    def column_at(self, name: str, numbers: Array) -> Array | None:
        """The "groups", "ids" or "polygons" of these rows of the `labelled_sets`, if it has any.

        All the spellings of a group give the same text, and an empty one gives None.
        """
        if all(getattr(one, name) is None for one in self.labelled_sets):
            return None
        values, first = np.full(len(numbers), np.nan, float if name == "polygons" else object), 0
        for one in self.labelled_sets:
            column = one._lazily(getattr(one, name))
            stop = first + (one.X if column is None else column).shape[0]
            own = np.flatnonzero((numbers >= first) & (numbers < stop))
            own = own[np.argsort(numbers[own])]
            if own.size and column is not None:
                taken = column[numbers[own] - first]
                values[own] = computed(taken) if is_lazy(taken) else taken
            first = stop
        if name == "groups":
            values[:] = [spelling_key(v) or None if isinstance(v, str) else v for v in values]
        return values

    @property
    def time_feature(self) -> int | None:
        """The feature that dates the rows: that of the option `time`, or of the first date."""
        name = self.options.get("time")
        spans = list(self.encoding.spans()) if self.encoding and name != NONE else []
        if name in (None, NONE):
            return next((span.start for one, span in spans if one.kind in (DATE, TIME)), None)
        spans = [(column, span) for column, span in spans if column.kind in (DATE, TIME, NUMBER)]
        names = [column.name for column, _ in spans]
        if not (found := matches([name], names)[0]):
            message = missing_column_message(self.name, name, names)
            raise UserError(f"{message} {option('time')} must name a feature: a date or a number.")
        return int(spans[found[0]][1].start)

    def suited(
        self, like: ReferenceSchema | None, *, has_classes: bool = False, **options: Any
    ) -> "Dataset":
        """The data as a command would read it for a model: `like` it, and with these `options`.

        It is read again only if that could make a difference.
        """
        if not self.origin:
            return self
        return self.origin.suited(self, like, has_classes=has_classes, **options)

    def with_labels(self) -> Self:
        """Return this dataset, or raise `UserError` if it has no labels."""
        if self.labels is None:
            raise UserError(
                f"{self.name} has no labels: it has no array named y, and no target with a value. "
                f"Name their column with {option('target')}, or their file with {option('labels')}."
            )
        return self

    def without_labels(self) -> Self:
        other = self.unlabelled and self.unlabelled.without_labels()
        return replace(self, labels=None, unlabelled=other)

    def without_invalid_rows(self) -> Self:
        """Both sets without the rows that have no data, as a fit takes them. That costs a pass."""
        other = self.unlabelled
        if self.valid is None and (not other or other.valid is None):
            return self
        kept = replace(self._valid_rows(0), unlabelled=other and other._valid_rows(len(self)))
        # Without `numbers`, a pass can skip chunks.
        is_whole = [*map(len, kept.labelled_sets)] == [*map(len, self.labelled_sets)]
        return replace(kept, numbers=None) if is_whole else kept

    def _valid_rows(self, first: int) -> Self:
        """This set's rows that have data. Any with labels get their `numbers`, from `first` on."""
        numbers = None if self.labels is None else row_numbers(self.X, first)
        if self.valid is None:
            return replace(self, numbers=numbers)
        given = {"y": self.y, "sample_weight": self.weights, "numbers": numbers}
        X, arrays, n_lost = valid_rows_of(self.X, given, self.valid)
        row = "cell" if self.gridded else "row"
        if not X.shape[0]:
            raise UserError(f"No {row} of {self.name} has any data.")
        if n_lost:
            warn(f"Labels on {row}s of {self.name} that have no data were left out: {n_lost:,}.")
        y, weights, numbers = map(arrays.get, given)
        return replace(self, X=X, labels=y, weights=weights, numbers=numbers, valid=None)

    def rows(self, label_format: LabelFormat | None = None) -> Rows:
        """Both sets as blocks, for a pass. Labels are read only if there is a `label_format`."""
        sets = self.labelled_sets if label_format else [self]
        other = self.unlabelled if len(sets) == 1 else None
        masks = [one.valid for one in sets]
        if any(mask is not None for mask in masks):
            masks = [all_valid(one.X) if one.valid is None else one.valid for one in sets]
        return Rows.of(
            joined([one.X for one in sets]),
            joined([one.y for one in sets]) if label_format else None,
            label_format,
            sample_weight=self.weights,
            numbers=joined([one.numbers for one in sets]) if label_format else None,
            valid=joined(masks),
            X_unlabeled=other.X if other else None,
            valid_unlabeled=other.valid if other else None,
            names=self.column_names,
        )

    def transformed(self, features: Callable[["Dataset"], Any]) -> Self:
        """Both sets, with the `features` of each in place of its `X`."""
        other = self.unlabelled and self.unlabelled.transformed(features)
        return replace(self, X=features(self.alone), encoding=None, unlabelled=other, origin=None)

    def as_array(self) -> Any:
        """`X`, tagged with all else that is known, so that an estimator can find that again."""
        if self.labels is None and self.valid is None and not (self.stored or self.encoding):
            return self.X
        return tagged(self.X, replace(self, X=None, origin=None))

    def of_rows(self, key: Any) -> "Dataset":
        """The tag for some rows of a tagged array."""
        valid = None if self.valid is None else self.valid[key]
        return Dataset(None, name=self.name, valid=valid, encoding=self.encoding)

    def _lazily(self, values: Any) -> Any:
        """A reader as a dask array, in blocks that suit those of `X`. An array stays as it is."""
        if not isinstance(values, Reader):
            return values
        if self.gridded:
            return from_reader(values, sizes=self.X.chunks[0])
        return from_reader(values, self.X if hasattr(self.X, "chunks") else None)


def count_labels(y: Reader) -> int:
    """The number of rows with a value for any target. `y` is read in blocks of whole chunks."""
    step = max(block_rows(y.shape[0], y.row_bytes) // y.chunk_rows, 1) * y.chunk_rows
    count = 0
    for first in range(0, y.shape[0], step):
        values = y[first : first + step]
        missing = pd.isna(values)
        if values.dtype.kind == "O":
            missing |= values == ""
        is_unlabelled = missing.reshape(len(values), -1).all(axis=1)
        count += int((~is_unlabelled).sum())
    return count
