"""Copying a cube's coordinates and CRS into an output of its shape."""

import warnings
from typing import Any

from zarr.codecs import BloscCodec, Crc32cCodec

from dxnv.formats.cubes.cube import Cube
from dxnv.storage.locations import zarr_store
from dxnv.storage.writers import StoreWriter

_CRS_NAMES = ("crs", "spatial_ref", "proj", "grid_mapping")
_CRS_WORDS = ("crs", "proj", "spatial", "epsg", "transform")
_KEPT_ENCODING = ("units", "calendar", "dtype", "_FillValue", "scale_factor", "add_offset")


def write_frame(cube: Cube, store: StoreWriter) -> dict[str, Any]:
    """Returns the attributes by which an array points to what was copied."""
    dataset, first = cube.dataset, cube.dataset[next(iter(cube.X.variables))]
    on_grid = {name for name, one in dataset.variables.items() if set(one.dims) <= set(cube.dims)}
    bounds = {dataset[name].encoding.get("bounds") for name in on_grid & set(dataset.coords)}
    wanted = bounds | (on_grid & {*dataset.coords, *_CRS_NAMES})
    kept = {
        str(name): _for_writing(variable, cube)
        for name, variable in dataset.variables.items()
        if name in wanted
    }
    for name in kept:
        store.discard(name)
    options = {"mode": "a", "zarr_format": 3, "consolidated": False, "write_empty_chunks": True}
    with warnings.catch_warnings(action="ignore"):
        type(dataset)(kept).to_zarr(zarr_store(store.location), **options)
    store.expect(kept)
    store.write_manifest(complete=False)  # xarray has replaced the group's attributes.
    store.is_consolidated = True
    store.attributes |= _crs_in(dataset.attrs)

    usual = next((name for name in _CRS_NAMES if name in kept), None)
    pointers = {
        "grid_mapping": first.encoding.get("grid_mapping") or usual,
        "coordinates": " ".join(name for name in kept if name not in {*cube.dims, *bounds}),
    }
    return _crs_in(first.attrs) | {key: value for key, value in pointers.items() if value}


def _for_writing(variable: Any, cube: Cube) -> Any:
    encoding, variable = variable.encoding, variable.copy()
    if variable.ndim > 1:
        sides = dict(zip(cube.dims, cube.grid.tile, strict=True))
        variable = variable.chunk({dim: sides.get(dim, -1) for dim in variable.dims})
    if "bounds" in encoding:
        variable.attrs["bounds"] = encoding["bounds"]
    keys = () if variable.dtype.kind in "OSTU" else _KEPT_ENCODING
    variable.encoding = {key: encoding[key] for key in keys if key in encoding}
    variable.encoding["compressors"] = [BloscCodec(cname="lz4"), Crc32cCodec()]
    return variable


def _crs_in(attributes: dict[str, Any]) -> dict[str, Any]:
    return {
        key: value.tolist() if hasattr(value, "tolist") else value
        for key, value in attributes.items()
        if any(word in key.lower() for word in _CRS_WORDS)
    }
