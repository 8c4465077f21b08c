"""A cube's coordinates and CRS: reading them, and copying them into an output of its shape."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from dxnv._messages import silenced
from dxnv.formats.grids.gridded import EAST_NAMES, LATITUDE_NAMES, LONGITUDE_NAMES, NORTH_NAMES
from dxnv.numerics.matrices import Array
from dxnv.storage.url_store import zarr_store
from dxnv.storage.writers import StoreWriter, compressors

_CRS_NAMES = ("crs", "spatial_ref", "proj", "grid_mapping")
"""The usual names of a variable that holds the coordinate reference system."""

_CRS_WORDS = ("crs", "proj", "spatial", "epsg", "transform")
"""An attribute with one of these in its name is taken to describe the CRS."""

_KEPT_ENCODING = ("units", "calendar", "dtype", "_FillValue", "scale_factor", "add_offset")
"""The keys of xarray's encoding that are needed to decode the stored numbers."""

_CRS_KEYS = ("crs_wkt", "spatial_ref", "crs", "proj:wkt2", "proj:code", "proj:epsg", "epsg")
"""The attributes in which rioxarray, CF, stackstac and GeoZarr write a whole CRS."""

_EVEN_SLACK = 0.01
"""The most that evenly spaced coordinates may deviate from a regular grid, in steps."""

_LONGITUDE = re.compile(r"longitude|degrees?_?e(ast)?")
_AXES = {
    "X": rf"x|projection_x_\w+|grid_longitude|{_LONGITUDE.pattern}",
    "Y": r"y|projection_y_\w+|grid_latitude|latitude|degrees?_?n(orth)?",
    "other": r"z|t|up|down|time|\w+ since .*",
}
"""For each axis, the values of a coordinate's CF attributes that tell it."""

_AXIS_NAMES = {
    "X": "|".join([*EAST_NAMES, *LONGITUDE_NAMES, r"rlon|xc|x_\w+"]),
    "Y": "|".join([*NORTH_NAMES, *LATITUDE_NAMES, r"rlat|yc|y_\w+"]),
}
"""The usual names of each axis, for a coordinate without such attributes."""


def _told(dataset: Any, dim: str, *keys: str) -> list[str]:
    """The values that the coordinate of `dim` has for these attributes, in lower case."""
    attributes = dataset.variables[dim].attrs if dim in dataset.variables else {}
    return [str(attributes[key]).strip().lower() for key in keys if key in attributes]


def _axis_of(dataset: Any, dim: str) -> str | None:
    told = _told(dataset, dim, "axis", "standard_name", "units", "positive")
    for patterns, texts in (_AXES, told), (_AXIS_NAMES, [dim.lower()]):
        for text in texts:
            for axis, pattern in patterns.items():
                if re.fullmatch(pattern, text):
                    return axis
    return None


def map_dims(dataset: Any, dims: Sequence[str]) -> tuple[str, str] | None:
    """The y and x among `dims`: by CF attributes, or by name, or else the last two with numbers."""
    axes = {
        dim: _axis_of(dataset, dim)
        for dim in dims
        if dim not in dataset.variables or dataset.variables[dim].dtype.kind in "iuf"
    }
    unknown = [dim for dim, axis in axes.items() if axis is None]
    east, north = ([dim for dim in axes if axes[dim] == axis] for axis in "XY")
    east = east or unknown[-1:]
    north = north or [dim for dim in unknown if dim not in east][-1:]
    return (north[0], east[0]) if north and east else None


def are_map_axes(dataset: Any, dims: Sequence[Any]) -> bool:
    """Whether `dims` are a y and an x, by their CF attributes or their names."""
    return sorted(_axis_of(dataset, str(dim)) or "" for dim in dims) == ["X", "Y"]


def is_true_longitude(dataset: Any, dim: str) -> bool:
    """Whether `dim` is the Earth's longitude, and not that of a rotated pole or a distance."""
    told = _told(dataset, dim, "standard_name", "units")
    if any(re.match(r"grid_|projection_|k?m$", text) for text in told):
        return False
    return dim.lower() in LONGITUDE_NAMES or any(map(_LONGITUDE.fullmatch, told))


def is_curved(dataset: Any, map_dims: Sequence[str]) -> bool:
    """Whether a longitude is given for each cell, as for a swath or an ocean model's grid."""
    names = [name for name, one in dataset.coords.items() if set(map_dims) <= set(one.dims)]
    return any(is_true_longitude(dataset, name) for name in names)


def with_dates(values: Array) -> Array:
    """Coordinates with the dates of a model's calendar, such as `noleap`, as ordinary ones.

    If any has none, as 30 February has not, they are all text such as 2000-02-30.
    """
    if values.dtype.kind != "O" or not hasattr(next(values.flat, None), "calendar"):
        return values
    texts = np.array([date.isoformat() for date in values.flat]).reshape(values.shape)
    with suppress(ValueError):
        return texts.astype("datetime64[us]")
    return texts.astype("U10") if np.char.endswith(texts, "T00:00:00").all() else texts


def _grid_mapping(variable: Any, dims: Sequence[str]) -> str | None:
    """The name of a variable's grid mapping. CF's long form, "utm: x y", may list several."""
    stated = variable.encoding.get("grid_mapping") or variable.attrs.get("grid_mapping") or ""
    pairs = re.findall(r"(\S+?)\s*:((?:\s+[^\s:]+(?=\s|$))*)", stated)
    over_dims = [name for name, coordinates in pairs if set(coordinates.split()) & set(dims)]
    return next(iter(over_dims), None) if pairs else stated or None


def stated_crs(dataset: Any, feature: str) -> str | dict[str, Any] | None:
    """The CRS of the variable `feature`, as text or as the CF attributes of its grid mapping."""
    names = [_grid_mapping(dataset[feature], dataset[feature].dims), *_CRS_NAMES]
    mappings = [dataset[name].attrs for name in names if name in dataset.variables]
    for attributes in *mappings, dataset[feature].attrs, dataset.attrs:
        if isinstance(by_gdal := attributes.get("_CRS"), dict):
            return by_gdal.get("wkt")
        if found := [attributes[key] for key in _CRS_KEYS if attributes.get(key)]:
            return f"EPSG:{found[0]}" if str(found[0]).isdigit() else str(found[0])
        if "grid_mapping_name" in attributes:
            return dict(attributes)
    return None


def edge_and_step(centres: Array) -> tuple[float, float] | None:
    """The first cell's outer edge and the cell size, or None if `centres` are unevenly spaced."""
    even, step = np.linspace(float(centres[0]), float(centres[-1]), len(centres), retstep=True)
    slack = max(_EVEN_SLACK * abs(step), np.spacing(np.abs(centres).max()))
    is_even = len(centres) > 1 and step and np.abs(centres - even).max() <= slack
    return (float(even[0] - step / 2), float(step)) if is_even else None


def write(dataset: Any, dims: tuple[str, ...], feature: str, store: StoreWriter) -> dict[str, Any]:
    """Copy the coordinates along `dims`, their bounds and the CRS of `feature` into `store`.

    Returns the CF attributes by which an array in that store points to them.
    """
    on_grid = {name for name, one in dataset.variables.items() if set(one.dims) <= set(dims)}
    bounds = {dataset[name].encoding.get("bounds") for name in on_grid & set(dataset.coords)}
    wanted = bounds | (on_grid & {*dataset.coords, *_CRS_NAMES})
    kept = {
        str(name): _for_writing(variable)
        for name, variable in dataset.variables.items()
        if name in wanted
    }
    for name in kept:
        store.discard(name)
    # Not `ignoring`: this waits for dask tasks, whose threads may be waiting for its lock.
    with silenced():
        # This is `xarray.Dataset`, without importing the optional xarray here.
        type(dataset)(kept).to_zarr(
            zarr_store(store.location),
            mode="a",
            zarr_format=3,
            consolidated=False,
            write_empty_chunks=True,
        )
    store.expect(kept)
    store.write_manifest(complete=False)  # xarray has replaced the group's attributes.
    store.is_consolidated = True
    store.attributes |= _crs_attributes(dataset.attrs)

    first_feature = dataset[feature]
    usual_crs = next((name for name in _CRS_NAMES if name in kept), None)
    attributes = _crs_attributes(first_feature.attrs)
    if grid_mapping := first_feature.encoding.get("grid_mapping") or usual_crs:
        attributes["grid_mapping"] = grid_mapping
    if auxiliary := " ".join(name for name in kept if name not in {*dims, *bounds}):
        attributes["coordinates"] = auxiliary
    return attributes


def _for_writing(original: Any) -> Any:
    """A copy of an xarray variable, with checksums. It keeps its chunks, so each is read once."""
    encoding = original.encoding
    variable = original.copy()
    if variable.ndim > 1 and "chunks" in encoding:
        variable = variable.chunk(dict(zip(variable.dims, encoding["chunks"], strict=False)))
    if "bounds" in encoding:
        variable.attrs["bounds"] = encoding["bounds"]
    is_text = variable.dtype.kind in "OSTU"
    keys = () if is_text else _KEPT_ENCODING
    variable.encoding = {key: encoding[key] for key in keys if key in encoding}
    variable.encoding["compressors"] = compressors()
    return variable


def _crs_attributes(attributes: dict[str, Any]) -> dict[str, Any]:
    """The attributes that describe the CRS, as values that JSON can hold."""
    return {
        key: value.tolist() if hasattr(value, "tolist") else value
        for key, value in attributes.items()
        if any(word in key.lower() for word in _CRS_WORDS)
    }
