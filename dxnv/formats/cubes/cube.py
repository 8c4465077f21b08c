"""Reading an xarray object, or a zarr store of one, in place, with a row for each grid cell."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import zarr

from dxnv._messages import UserError, matches, unknown, warn
from dxnv.formats.columns.feature_encoding import Encoding
from dxnv.formats.cubes import coordinates
from dxnv.formats.cubes.decoding import (
    ValidValues,
    decoded_variable,
    in_memory,
    open_cube,
    open_held,
    with_marks,
)
from dxnv.formats.cubes.xarrays import FEATURE_DIMS, HeldCube, band_names
from dxnv.formats.description import ReferenceSchema, refuse_wide
from dxnv.formats.geo_files import has_geo
from dxnv.formats.grids.copy_folder import CopyFolder
from dxnv.formats.grids.grid import GridIndex, refuse_huge_grid, refuse_long_axis
from dxnv.formats.grids.gridded import (
    GRID_OPTIONS,
    LONGITUDE_NAMES,
    WGS84,
    GriddedSource,
    Region,
    TileReader,
    Transform,
    as_numbers,
)
from dxnv.formats.read_options import ReadOptions, one_or_several, option
from dxnv.numerics.matrices import Array
from dxnv.storage.errors import failure
from dxnv.storage.readers import ArrayReader, declared_marks, dimensions_of
from dxnv.storage.stores import Store
from dxnv.storage.writers import StoreWriter


def is_cube(store: Store) -> bool:
    """Whether xarray wrote the store. One with `X` is a dataset, unless that is a coordinate."""
    X = store.member("X")
    if store.manifest or isinstance(X, zarr.Group) or (X is not None and X.ndim > 1):
        return False
    return any(map(dimensions_of, store.arrays().values()))


@dataclass(frozen=True)
class CubeReader(TileReader):
    """A reader of xarray `variables` as rows, with fill values and packing decoded.

    A variable that lacks some of the grid's `dims` is broadcast along them. The readers in
    `watched` notice if a variable's array changes. `valid` has any variable's valid values.
    """

    location: str
    variables: dict[str, Any]
    dims: tuple[str, ...]
    watched: dict[str, ArrayReader]
    valid: dict[str, ValidValues]

    def _read_tile(self, region: Region, tile: Array) -> None:
        spans = dict(zip(self.dims, region, strict=True))
        first_feature = 0
        for name in self.variables:
            part = self._load(name, spans)
            feature_dims = sorted(dim for dim in part.dims if dim not in spans)
            values = part.set_dims([*self.dims, *feature_dims]).values
            values = values.reshape(*values.shape[: len(self.dims)], -1)
            if name in self.valid:
                values = self.valid[name].applied_to(values)
            n_features = values.shape[-1]
            tile[..., first_feature : first_feature + n_features] = values
            first_feature += n_features

    def _load(self, name: str, spans: dict[str, slice]) -> Any:
        """The part of a variable within these spans of the grid, in memory."""
        variable = self.variables[name]
        region = tuple(spans.get(dim, slice(None)) for dim in variable.dims)
        with self.watched[name].unchanged(region) if self.watched else nullcontext():
            try:
                return in_memory(variable[region])
            except MemoryError:
                raise
            except Exception as error:  # Each codec and store has exceptions of its own.
                place = ", ".join(f"{dim} {at.start} to {at.stop - 1}" for dim, at in spans.items())
                raise failure(f"read {name} of {self.location} at {place}", error) from error


class Cube(GriddedSource):
    """An xarray `dataset` as rows, on a `grid` over `dims`. Any variable may be the target.

    Opening one chooses the variables, the grid and its tiles, and reads no feature yet. Variables
    whose chunks do not align with the tiles are copied into the folder `copies` as they are read.
    """

    X: CubeReader
    package = "xarray"
    options = (*GRID_OPTIONS, "feature_dim")

    def __init__(
        self,
        store: Store | HeldCube,
        reading: ReadOptions,
        reference: ReferenceSchema | None = None,
    ) -> None:
        self.location = store.location
        self._store = store
        self._watched: dict[str, ArrayReader] = {}
        self._valid: dict[str, ValidValues] = {}
        self._raw, dataset = open_cube(store) if isinstance(store, Store) else open_held(store)
        self._reading = reading = _without_absent(reading, dataset)
        self.dataset = dataset
        self.copies = CopyFolder()
        self.beside = sorted(map(str, dataset.variables))
        features = _choose_variables(self, reading)
        feature_dims = _feature_dims(dataset, features, reading, self.location)
        grids = [
            [dim for dim in dataset[name].dims if dim not in feature_dims] for name in features
        ]
        self.dims = tuple(sorted(grids, key=len, reverse=True)[0])
        if not all(dataset[name].size for name in features):
            raise UserError(f"There are no cells in {self.location}.")
        self.map_dims = coordinates.map_dims(dataset, self.dims)
        sizes = [[dataset[name].sizes.get(dim, 1) for dim in feature_dims] for name in features]
        refuse_wide(sum(map(math.prod, sizes)), self.location)
        self.names = [
            one for name in features for one in _feature_names(dataset[name], feature_dims)
        ]
        # A store keeps these names, by which earlier models know it, unless a model has others.
        may_rename = isinstance(store, HeldCube) or (reference and reference.encoding)
        if may_rename and len(features) == len(feature_dims) == 1:
            array, like = dataset[features[0]], reference or ReferenceSchema()
            self.names = band_names(array, feature_dims[0], like, is_bare=False)
        self.encoding = Encoding.of_numbers(self.names)
        chosen = ReadOptions(variables=features, feature_dim=one_or_several(feature_dims))
        self.remembered = chosen.remembered()
        stored = {name: self._marked(name, reading, feature_dims) for name in features}
        variables = {name: decoded_variable(one) for name, one in stored.items()}
        dtype = np.result_type(np.float32, *(one.dtype for one in variables.values()))
        in_c_order = isinstance(store, HeldCube) and store.in_c_order
        row_bytes = dtype.itemsize * len(self.names)
        self.grid = _grid_index(self, features, row_bytes, in_c_order=in_c_order)
        self.X = CubeReader(
            self.grid,
            (math.prod(self.grid.shape), len(self.names)),
            dtype,
            location=self.location,
            variables={name: self._by_tile(name, one) for name, one in stored.items()},
            dims=self.dims,
            watched=self._watched,
            valid=self._valid,
        )

    def reader(self, name: str) -> CubeReader:
        # The user's marks may be classes, unless the values are packed.
        is_packed = self._raw[name].attrs.keys() & {"scale_factor", "add_offset"}
        reading = self._reading if is_packed else replace(self._reading, missing=[])
        variables = {name: self._by_tile(name, self._marked(name, reading))}
        return replace(self.X, variables=variables, shape=self.X.shape[:1], dtype=np.dtype(float))

    def _marked(self, name: str, reading: ReadOptions, feature_dims: Sequence[str] = ()) -> Any:
        """The raw variable `name`, with all its marks as its `missing_value`.

        It is checked to be numeric and on the grid, and is watched for changes.
        """
        variable = self.dataset[name].variable
        is_on_grid = self.dims and set(variable.dims) <= {*self.dims, *feature_dims}
        if variable.dtype.kind not in "biuf" or not is_on_grid:
            raise UserError(
                f"The variable {name!r} of {self.location} has type {variable.dtype} and the "
                f"dimensions {variable.dims}, where numbers over {self.dims} are needed. Choose "
                f"others with {option('variables')}."
            )
        stored = self._raw.variables[name].to_base_variable()
        if isinstance(self._store, HeldCube):
            declared: Sequence[float] = declared_marks(stored.attrs)
            stored.encoding.setdefault("chunks", stored.shape)  # A coordinate has none.
        else:
            if name not in self._watched:
                self._watched[name] = ArrayReader(self._store.array(name), in_cube=True)
            self._watched[name].warn_of_absent_chunks()
            declared = self._watched[name].missing
        if variable.dtype.kind == "b":
            return stored
        if valid := ValidValues.of(stored, reading, f"The variable {name!r} of {self.location}"):
            self._valid[name] = valid
        return with_marks(stored, declared, reading)

    def _by_tile(self, name: str, stored: Any) -> Any:
        """`stored`, decoded. It is read through a rechunked copy if that is faster for tiles."""
        from dxnv.formats.cubes.rechunking import suited_to_tiles  # This needs xarray.

        # A number, since a variable's name may not be a valid file name.
        file_name = str(self.beside.index(name))
        copied = suited_to_tiles(stored, file_name, self.dims, grid=self.grid, folder=self.copies)
        return decoded_variable(stored if copied is None else copied)

    def coordinate(self, dim: str) -> Array:
        """The coordinate values along a dimension. One that has none counts from 0."""
        return coordinates.with_dates(np.asarray(self.dataset[dim].values))

    def cells_holding(self, dim: str, points: Array) -> Array | None:
        """Each point's cell by the CF bounds of `dim`. A point on a border is in the upper cell."""
        name = self.dataset[dim].encoding.get("bounds")
        if name not in self.dataset.variables:
            return None
        bounds = coordinates.with_dates(self.dataset[name].transpose(dim, ...).values)
        if bounds.dtype.kind == "U":
            return None
        lower, upper = np.sort(as_numbers(bounds), axis=1).T
        order = np.argsort(lower, kind="stable")
        cells = order[(np.searchsorted(lower[order], points, side="right") - 1).clip(min=0)]
        return np.where((lower[cells] <= points) & (points <= upper[cells]), cells, -1)

    @cached_property
    def crs(self) -> str | dict[str, Any] | None:
        stated = coordinates.stated_crs(self.dataset, next(iter(self.X.variables)))
        if not stated and self.map_dims:
            return WGS84 if coordinates.is_true_longitude(self.dataset, self.map_dims[1]) else None
        return stated

    @property
    def has_degrees(self) -> bool:
        east = self.map_dims[1] if self.map_dims else ""
        return east.lower() in LONGITUDE_NAMES and coordinates.is_true_longitude(self.dataset, east)

    def is_longitude(self, dim: str) -> bool:
        if coordinates.is_true_longitude(self.dataset, dim):
            return True
        if not (self.map_dims and dim == self.map_dims[1] and self.crs and has_geo()):
            return False
        from dxnv.formats.geo.map_grid import parsed_crs

        crs = parsed_crs(self.crs)
        return bool(crs and crs.is_geographic)

    def map_units(self) -> list[str]:
        for dim in self.map_dims or ():
            if dim not in self.dataset.variables:
                raise UserError(
                    f"{self.location} states a CRS, but no coordinates for {dim!r}, so its cells "
                    "cannot be placed. Add them with xarray's `assign_coords`."
                )
        return [str(self.dataset[dim].attrs.get("units", "")) for dim in self.map_dims or ()]

    @cached_property
    def transform(self) -> Transform | None:
        if not self.map_dims:
            return None
        if not self.crs and coordinates.is_curved(self.dataset, self.map_dims):
            return None
        north, east = (coordinates.edge_and_step(self.coordinate(dim)) for dim in self.map_dims)
        return (east[1], 0, east[0], 0, north[1], north[0]) if north and east else None

    def write_coordinates(self, store: StoreWriter) -> dict[str, Any]:
        return coordinates.write(self.dataset, self.dims, next(iter(self.X.variables)), store)


def _without_absent(reading: ReadOptions, dataset: Any) -> ReadOptions:
    """`reading` without a model's variables or dimensions, if this cube is laid out otherwise."""
    if not reading.requires("variables") and not any(matches(reading.variables, [*dataset])):
        reading = replace(reading, variables=[])
    if not reading.requires("feature_dim") and not any(
        matches(reading.feature_dims, [*dataset.dims])
    ):
        reading = replace(reading, feature_dim=None)
    return reading


def _choose_variables(cube: Cube, reading: ReadOptions) -> list[str]:
    """The variables that are features. Targets and dropped variables do not affect the grid."""
    known = list(cube.beside)
    unwanted = {known[at] for one in matches(reading.target + reading.drop, known) for at in one}
    found = matches(reading.variables, known)
    if [] in found:
        raise UserError(unknown("variable", reading.variables[found.index([])], known))
    features = [known[at] for at, *_ in found if known[at] not in unwanted]
    groups = {known[at] for at in matches([reading.groups or ""], known)[0]}
    return features or _default_features(cube.dataset, unwanted | groups, cube.location)


def _default_features(dataset: Any, unwanted: set[str], location: str) -> list[str]:
    """The numeric variables over the largest one's dimensions, or over two or more of them."""
    numeric = {
        str(name): variable
        for name, variable in dataset.data_vars.items()
        if variable.dtype.kind in "biuf" and variable.ndim and name not in unwanted
    }
    if not numeric:
        raise UserError(f"{location} has no variable of numbers to learn from.")
    dims = set(max(numeric.values(), key=lambda variable: variable.size).dims)
    features = sorted(
        name
        for name, variable in numeric.items()
        if set(variable.dims) <= dims and variable.ndim >= min(len(dims), 2)
    )
    if left_out := sorted(set(numeric) - set(features)):
        warn(
            f"Left out of {location}, for their dimensions: {', '.join(map(repr, left_out))}. To "
            f"choose, pass {option('variables')}."
        )
    return features


def _feature_dims(
    dataset: Any, features: list[str], reading: ReadOptions, location: str
) -> list[str]:
    """The dimensions, such as `band`, along which each index is a separate feature.

    They are sorted, so that the features' order depends on neither the options' nor the store's.
    """
    dims = list(dict.fromkeys(str(dim) for name in features for dim in dataset[name].dims))
    if wanted := reading.feature_dims:
        found = matches(wanted, dims)
        if [] in found:
            raise UserError(unknown("dimension", wanted[found.index([])], dims))
        return sorted({dims[at] for at, *_ in found})
    if usual := [dim for dim in dims if dim.lower() in FEATURE_DIMS]:
        return usual[:1]
    is_map = coordinates.are_map_axes(dataset, dims) and set(dims) <= set(dataset.coords)
    if len(features) == 1 and len(dims) > 1 and not (reading.variables or is_map):
        raise UserError(
            f"{location} has one variable, {features[0]!r}, over {', '.join(dims)}. Name the "
            f"dimension that holds the features with {option('feature_dim')}; or if it is the "
            f"only feature, name it with {option('variables')}."
        )
    return []


def _feature_names(variable: Any, feature_dims: list[str]) -> list[str]:
    """A variable's features, such as `image[red]`, or `image[red][2024-05-01]` with two dims."""
    steps = [variable[dim].values for dim in feature_dims if dim in variable.dims]
    if len(feature_dims) > 1:
        # This shortens dates. With one dimension they stay in full, as stored models have them.
        steps = [pd.Index(values).astype(str) for values in steps]
    indices = ("".join(f"[{step}]" for step in combination) for combination in product(*steps))
    return [f"{variable.name}{index}" for index in indices]


def _grid_index(cube: Cube, features: list[str], row_bytes: int, *, in_c_order: bool) -> GridIndex:
    """The grid's tiling, aligned with the chunks of the largest variable unless `in_c_order`."""
    largest = max((cube.dataset[name] for name in features), key=lambda variable: variable.size)
    chunk_sides = dict(zip(largest.dims, largest.encoding["chunks"], strict=True))
    chunks = tuple(1 if in_c_order else chunk_sides.get(dim, 1) for dim in cube.dims)
    shape = tuple(int(cube.dataset.sizes[dim]) for dim in cube.dims)
    refuse_huge_grid(shape, cube.location, row_bytes)
    for dim in cube.map_dims or ():
        refuse_long_axis(cube.dataset.sizes[dim], f"The dimension {dim!r} of {cube.location}")
    return GridIndex.for_tasks(shape, chunks, row_bytes)
