"""Stores that xarray wrote, read in place: each cell of the grid is a row."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import zarr

from dxnv._messages import install, matches, unknown, warn
from dxnv.formats.cubes.grid import GridIndex
from dxnv.formats.read_options import ReadOptions, option
from dxnv.formats.tables.table import refuse_wide
from dxnv.numerics.matrices import Array
from dxnv.storage.errors import failure
from dxnv.storage.locations import zarr_store
from dxnv.storage.readers import ArrayReader, SpanReader
from dxnv.storage.stores import Store

_FEATURE_DIMS = ("band", "bands", "channel", "feature", "features", "variable", "wavelength")
_TILE_BYTES, _MOST_CELLS, _FEWEST_CELLS = 2**25, 2**19, 2**14
_OPTIONS = (
    "variables",
    "feature_dim",
    "tolerance",
    "target",
    "drop",
    "text",
    "missing",
    "day_first",
)


def dimensions_of(array: zarr.Array) -> Any:
    return getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")


def is_cube(store: Store) -> bool:
    """A group with `X` is a dataset, unless that is only a coordinate."""
    X = store.member("X")
    if store.manifest or isinstance(X, zarr.Group) or (X is not None and X.ndim > 1):
        return False
    return any(map(dimensions_of, store.group.array_values()))


def _open(location: str) -> Any:
    try:
        import xarray
    except ImportError as error:
        hint = install("cubes", "xarray")
        raise OSError(f"{location} is a cube, which needs xarray. {hint}") from error
    options: dict[str, Any] = {
        "consolidated": False,
        "decode_coords": "all",
        "decode_timedelta": False,
    }
    return xarray.open_dataset(
        zarr_store(location, read_only=True), engine="zarr", cache=False, **options
    )


@dataclass(frozen=True)
class CubeReader(SpanReader):
    """Decoded variables as rows x features; or, if it is `flat`, one variable as a vector."""

    location: str
    variables: dict[str, Any]
    dims: tuple[str, ...]
    grid: GridIndex
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunk_rows = 1

    def _tile(self, region: tuple[slice, ...], out: Array) -> None:
        spans, left = dict(zip(self.dims, region, strict=True)), 0
        grid = out.reshape(*(span.stop - span.start for span in region), -1)
        for name, variable in self.variables.items():
            part = variable[{dim: span for dim, span in spans.items() if dim in variable.dims}]
            try:
                part = part.load()
            except MemoryError:
                raise
            except Exception as error:  # Each codec and store has exceptions of its own.
                place = ", ".join(
                    f"{dim} {span.start} to {span.stop - 1}" for dim, span in spans.items()
                )
                raise failure(f"read {name} of {self.location} at {place}", error) from error
            values = part.set_dims(
                [*self.dims, *(dim for dim in part.dims if dim not in spans)]
            ).values
            values = values if values.ndim == grid.ndim else values[..., None]
            grid[..., left : (left := left + values.shape[-1])] = values

    def _rows(self, start: int, stop: int) -> Array:
        if not (tiles := list(self.grid.covering(start, stop)) if stop > start else []):
            return np.empty((0, *self.shape[1:]), self.dtype)
        first = tiles[0][0].start
        out = np.empty((tiles[-1][0].stop - first, *self.shape[1:]), self.dtype)
        for span, region in tiles:
            self._tile(region, out[span.start - first : span.stop - first])
        return out[start - first : stop - first]


@dataclass(frozen=True)
class Cube:
    """`names` are those of the features, and `options` how to choose the same ones again."""

    location: str
    dataset: Any
    X: CubeReader
    y: CubeReader | None
    names: list[str]
    options: dict[str, Any]

    @classmethod
    def open(cls, store: Store, reading: ReadOptions) -> Self:
        location, dataset = store.location, _open(store.location)
        reading.refuse_others(location, *_OPTIONS)
        chosen, targets = _roles(dataset, reading, location)
        feature_dim = _feature_dim(dataset, chosen, reading, location)
        grids = [tuple(dim for dim in dataset[name].dims if dim != feature_dim) for name in chosen]
        dims = max(grids, key=len)
        for name in chosen + targets:
            variable, allowed = dataset[name], {*dims, feature_dim} if name in chosen else set(dims)
            if variable.dtype.kind not in "biuf" or not set(variable.dims) <= allowed or not dims:
                raise ValueError(
                    f"The variable {name!r} of {location} has type {variable.dtype} and the "
                    f"dimensions {variable.dims}, where numbers over {dims} are needed. Choose "
                    f"others with {option('variables')}."
                )
            ArrayReader(store.array(name), packed=True).warn_of_absent_chunks()
        names = [one for name in chosen for one in _feature_names(dataset, name, feature_dim)]
        refuse_wide(len(names), location)
        dtype = np.result_type(np.float32, *(dataset[name].dtype for name in chosen))
        grid = _grid_index(dataset, chosen, dims, dtype.itemsize * len(names))

        def reader(wanted: list[str], row_shape: tuple[int, ...], dtype: Any) -> CubeReader:
            variables = {name: dataset[name].variable for name in wanted}
            shape = math.prod(grid.shape), *row_shape
            return CubeReader(location, variables, dims, grid, shape, np.dtype(dtype))

        y = reader(targets, (len(targets),) * (len(targets) > 1), float) if targets else None
        options = replace(reading, variables=chosen, feature_dim=feature_dim).remembered()
        return cls(location, dataset, reader(chosen, (len(names),), dtype), y, names, options)

    @property
    def dims(self) -> tuple[str, ...]:
        return self.X.dims

    @property
    def grid(self) -> GridIndex:
        return self.X.grid

    @property
    def shape(self) -> tuple[int, ...]:
        return self.grid.shape

    def coordinate(self, dim: str) -> Array:
        """A dimension without one counts from 0."""
        return np.asarray(self.dataset[dim].values)

    def coordinates_at(self, rows: Array) -> dict[str, Array]:
        cells = zip(self.dims, self.grid.cells_of(rows), strict=True)
        found = {dim: self.coordinate(dim)[at] for dim, at in cells}
        return {
            dim: one.astype(str) if one.dtype.kind in "OST" else one for dim, one in found.items()
        }


def _roles(dataset: Any, reading: ReadOptions, location: str) -> tuple[list[str], list[str]]:
    """The variables that are features, and those that are targets."""
    known = [str(name) for name in dataset.variables]
    required = not reading.labels and "target" not in reading.inherited
    targets = _named(reading.target, known, required=required)
    if chosen := _named(reading.variables, known, required=True):
        return chosen, targets
    dropped = _named(reading.drop, known, required="drop" not in reading.inherited)
    return _usual_variables(dataset, {*targets, *dropped}, location), targets


def _feature_names(dataset: Any, name: str, feature_dim: str | None) -> list[str]:
    if feature_dim not in dataset[name].dims:
        return [name]
    return [f"{name}[{step}]" for step in dataset[feature_dim].values]


def _named(wanted: Sequence[str], known: list[str], *, required: bool) -> list[str]:
    found = matches(wanted, known)
    if required and [] in found:
        raise ValueError(unknown("variable", wanted[found.index([])], known))
    return [known[positions[0]] for positions in found if positions]


def _usual_variables(dataset: Any, unwanted: set[str], location: str) -> list[str]:
    """Those of numbers over the largest one's dimensions, or over two or more of them."""
    numeric = {
        str(name): one
        for name, one in dataset.data_vars.items()
        if one.dtype.kind in "biuf" and one.ndim and name not in unwanted
    }
    if not numeric:
        raise ValueError(f"{location} has no variable of numbers to learn from.")
    dims = set(max(numeric.values(), key=lambda one: one.size).dims)
    chosen = sorted(
        name
        for name, one in numeric.items()
        if set(one.dims) <= dims and one.ndim >= min(len(dims), 2)
    )
    if left := sorted(set(numeric) - set(chosen)):
        warn(
            f"Left out of {location}, for their dimensions: {', '.join(map(repr, left))}. To "
            f"choose, pass {option('variables')}."
        )
    return chosen


def _feature_dim(
    dataset: Any, chosen: list[str], reading: ReadOptions, location: str
) -> str | None:
    dims = list(dict.fromkeys(str(dim) for name in chosen for dim in dataset[name].dims))
    if reading.feature_dim:
        if not (found := matches([reading.feature_dim], dims)[0]):
            raise ValueError(unknown("dimension", reading.feature_dim, dims))
        return dims[found[0]]
    if usual := [dim for dim in dims if dim.lower() in _FEATURE_DIMS]:
        return usual[0]
    if len(chosen) == 1 and len(dims) > 1 and not reading.variables:
        raise ValueError(
            f"{location} has one variable, {chosen[0]!r}, over {', '.join(dims)}. Name the "
            f"dimension that holds the features with {option('feature_dim')}; or if it is the "
            f"only feature, name it with {option('variables')}."
        )
    return None


def _grid_index(
    dataset: Any, chosen: list[str], dims: tuple[str, ...], row_bytes: int
) -> GridIndex:
    largest = max((dataset[name] for name in chosen), key=lambda one: one.size)
    chunks = dict(zip(largest.dims, largest.encoding["chunks"], strict=True))
    shape = tuple(int(dataset.sizes[dim]) for dim in dims)
    most = max(min(_TILE_BYTES // row_bytes, _MOST_CELLS), 1)
    wanted = min(most, max(math.prod(shape) // 8, _FEWEST_CELLS))
    return GridIndex.of(shape, tuple(chunks.get(dim, 1) for dim in dims), wanted, most)
