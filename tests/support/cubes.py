"""A small satellite image as xarray stores it, and plots measured within it."""

import warnings

import numpy as np
import xarray as xr

BANDS = ["nir", "red"]


def landscape():
    """Its north-west corner is sea, without data."""
    values = np.random.default_rng(0).normal(size=(2, 30, 40))
    values[:, :12, :15] = np.nan
    bands = {
        name: (("y", "x"), one, {"grid_mapping": "spatial_ref"})
        for name, one in zip(BANDS, values, strict=True)
    }
    crs = {"spatial_ref": ((), 0, {"crs_wkt": 'PROJCRS["WGS 84 / UTM zone 32N"]'})}
    return xr.Dataset(
        bands | crs, {"y": 5e6 - 30.0 * np.arange(30), "x": 4e5 + 30.0 * np.arange(40)}
    )


def write_cube(data, path, zarr_format=3):
    """Packed into 16 bits. Returns it as xarray reads it back."""
    packing = {"dtype": "int16", "scale_factor": 1e-3, "add_offset": 0.5, "_FillValue": -9999}
    encoding = {
        name: packing | {"chunks": (12,) * one.ndim} for name, one in data.items() if one.ndim
    }
    with warnings.catch_warnings(action="ignore"):
        data.to_zarr(path, zarr_format=zarr_format, encoding=encoding, write_empty_chunks=True)
    return xr.open_zarr(path).load()


def plots(cube):
    rng, cells = np.random.default_rng(1), cube[BANDS].to_dataframe().dropna().reset_index()
    cells = cells.sample(80, random_state=0).reset_index(drop=True)
    positions = cells[["y", "x"]] + rng.uniform(-12, 12, (80, 2))
    return positions.assign(biomass=cells["nir"] - np.sin(cells["red"]))
