"""Labels that are Python objects: frames, arrays with an entry for each row, and `DataArray`s."""

from dataclasses import dataclass, replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from dxnv._messages import UserError
from dxnv.data.dataset import Dataset
from dxnv.data.objects import Held, HeldFile, copied_frame, parts_of
from dxnv.engine.arrays import as_dask, is_dask_frame, is_lazy
from dxnv.formats.cubes.cube import CubeReader
from dxnv.formats.cubes.decoding import decoded_variable, with_marks
from dxnv.formats.cubes.xarrays import is_xarray, on_grid
from dxnv.formats.geo_files import require_geo
from dxnv.formats.grids.gridded import GriddedSource
from dxnv.formats.label_files import LABEL, ROW
from dxnv.formats.read_options import ReadOptions, option
from dxnv.storage.locations import absolute, exists, is_path
from dxnv.storage.readers import Reader, declared_marks


@dataclass(frozen=True, eq=False)
class HeldLabels:
    """A pandas frame, an array or a `DataArray`. `data_index` is the data's, if that has one."""

    value: Any
    name: str
    data_index: pd.Index | None

    def as_file(self, reading: ReadOptions, frame: pd.DataFrame | None = None) -> HeldFile:
        """A frame as a label file: this one, unless another is given."""
        frame = self.value if frame is None else frame
        shapes = frame.geometry if getattr(frame, "active_geometry_name", None) else None
        if shapes is not None:
            require_geo(f"Reading {self.name}")
            frame = pd.DataFrame(frame).drop(columns=shapes.name)
        return HeldFile(self.name, reading, held=Held(frame, self.name), shapes=shapes)

    @property
    def is_frame(self) -> bool:
        return isinstance(self.value, pd.DataFrame)

    def as_band(self, source: GriddedSource) -> Reader | None:
        """A reader of a `DataArray` with a number for each cell of `source`. None for any other."""
        if not (is_xarray(self.value) and self.value.dtype.kind in "iuf"):
            return None
        band = on_grid(self.value, source, self.name).variable
        if band.ndim > len(source.dims):
            return None
        return CubeReader(
            source.grid,
            source.X.shape[:1],
            np.dtype(float),
            location=self.name,
            variables={"the values": band},
            dims=source.dims,
            watched={},
            valid={},
        )

    def by_index(self, sources: list[Dataset]) -> pd.DataFrame:
        """The frame with a column of rows or of ids, from an index that can mean only one."""
        n_rows, index = len(sources[0]), self.value.index
        own = pd.RangeIndex(n_rows) if self.data_index is None else self.data_index
        has_ids = any(one.ids for one in sources)
        is_default = index.equals(pd.RangeIndex(len(index)))
        rows = None
        if len(own) == n_rows and index.equals(own):
            rows = np.arange(n_rows)
        elif has_ids and index.dtype.kind not in "iuf" and index.nlevels == 1:
            return self.value.rename_axis("id")
        elif not (has_ids or is_default or sources[1:]) and len(own) == n_rows and own.is_unique:
            rows = own.get_indexer(index)
        if rows is None or (rows < 0).any():
            raise UserError(
                f"It is not certain which rows {self.name} are for. Give them a column or an index "
                f"that is named {ROW!r}, with row numbers from 0, or as the data's {option('id')}. "
                "Or give an array, with an entry for each row."
            )
        return self.value.reset_index(drop=True).assign(**{ROW: rows})

    def by_row(self, data: Dataset, targets: list[str]) -> pd.DataFrame:
        """An array's labelled rows, with their numbers. Its columns may be the `targets`."""
        values, grid = self.value, data.gridded and data.gridded.grid
        if is_xarray(values):
            values = (on_grid(values, data.gridded, self.name) if data.gridded else values).data
        if grid and values.shape[: len(grid.shape)] == grid.shape:
            values = values.reshape(len(data), *values.shape[len(grid.shape) :])
        elif grid and not grid.is_in_c_order:
            raise UserError(f"Give {self.name} the shape of the grid of {data.name}, {grid.shape}.")
        if values.shape[:1] != (len(data),) or values.ndim > 2:
            raise UserError(
                f"The shape of {self.name} is {values.shape}, but {data.name} has {len(data):,} "
                "rows. Give an entry for each, with NaN or None for no label."
            )
        parts, first_row = [], 0
        for part in map(pd.DataFrame, parts_of(values)):
            parts.append(part.set_axis(part.index + first_row).dropna(how="all"))
            first_row += len(part)
        frame = pd.concat(parts).infer_objects()
        if len(targets) != frame.shape[1]:
            targets = [f"{LABEL}[{at}]" for at in frame] if frame.shape[1] > 1 else [LABEL]
        rows = frame.index.to_numpy()
        rows = grid.rows_of(np.array(np.unravel_index(rows, grid.shape))) if grid else rows
        return frame.set_axis(targets, axis=1).assign(**{ROW: rows})


def with_labels(reading: ReadOptions, labels: Any, source: Any) -> ReadOptions:
    """`reading` with the `labels` that `read` was given for this `source`."""
    items = list(labels) if _are_several(labels) else [labels]
    data_index = source.index if isinstance(source, pd.DataFrame | pd.Series) else None
    if is_dask_frame(source):
        data_index = pd.Index([])  # It is unknown, so nothing is matched to it.
    names, held = [], {}
    for number, item in enumerate(items, 1):
        name = "the labels" if len(items) == 1 else f"item {number} of the labels"
        names.append(absolute(item) if is_path(item) else name)
        if not is_path(item):
            held[name] = HeldLabels(_copied(item), name, data_index)
    return replace(reading, labels=names, held_labels=held)


def _are_several(labels: Any) -> bool:
    """Whether `labels` lists files or objects, and not each row's label. Only classes repeat."""
    if not isinstance(labels, list | tuple):
        return False
    if labels and all(isinstance(one, str) for one in labels):
        return len(set(labels)) == len(labels) or bool(labels[0] and exists(absolute(labels[0])))
    return all(is_path(one) or getattr(one, "ndim", hasattr(one, "columns")) for one in labels)


def _copied(value: Any) -> Any:
    """Labels as a pandas frame or as an array, which later changes cannot reach."""
    if is_xarray(value) and hasattr(type(value), "to_dataset"):
        variable = value.variable.to_base_variable().copy()
        if value.dtype.kind in "iuf":
            variable.encoding = {}
            variable = decoded_variable(
                with_marks(variable, declared_marks(value.attrs), ReadOptions())
            )
        return type(value)(variable, value.coords, name=value.name)
    if is_dask_frame(value):
        value = pd.concat(parts_of(value))
    if isinstance(value, pd.Series):
        return value.to_frame(LABEL if value.name is None else value.name).copy()
    if not hasattr(type(value), "to_frame") and (frame := copied_frame(value)) is not None:
        return frame if isinstance(frame, pd.DataFrame) else nw.from_native(frame).to_pandas()
    if is_lazy(value):
        return as_dask(value)
    if isinstance(value, list | tuple):
        return np.array(value, object)
    if hasattr(type(value), "__array__") and not is_xarray(value):
        return np.asanyarray(value).copy()
    raise UserError(
        f"The labels cannot be of the type {type(value).__name__}. Give a path, a data frame, a "
        "series, an xarray DataArray, or an array with an entry for each row."
    )
