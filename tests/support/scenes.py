"""A small scene as GeoTIFFs, and labels on it as tables and vector files."""

import re
import shlex
import shutil
import subprocess
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyogrio.raw
import pytest
import rasterio
import shapely
from pyproj import Transformer
from rasterio.enums import ColorInterp
from scipy.ndimage import gaussian_filter

import dxnv

CRS = "EPSG:32633"
TRANSFORM = rasterio.Affine(10, 0, 465_000, 0, -10, 5_080_000)
SHAPE = (40, 50)


def _fields():
    noise = np.random.default_rng(0).normal(size=(3, *SHAPE))
    smooth = gaussian_filter(noise, (0, 3, 3))
    return (smooth / smooth.std()).astype(np.float32)


BANDS = _fields()
NAMES = ("red", "nir", "swir")
COVER = np.array([10, 20, 40])[BANDS.argmax(axis=0)]
BIOMASS = BANDS[1] - np.sin(BANDS[0])


def write_raster(path, values=BANDS, names=None, *, scales=None, mask=None, alpha=None, **profile):
    values = values.reshape(-1, *values.shape[-2:])
    count, height, width = values.shape
    profile = {"crs": CRS, "transform": TRANSFORM, "dtype": values.dtype} | profile
    with (
        warnings.catch_warnings(action="ignore"),
        rasterio.open(path, "w", count=count, height=height, width=width, **profile) as file,
    ):
        if alpha:
            colours = [ColorInterp.gray, *[ColorInterp.undefined] * (count - 1)]
            colours[alpha - 1] = ColorInterp.alpha
            file.colorinterp = colours
        file.write(values)
        if names:
            file.descriptions = names
        if scales:
            file.scales, file.offsets = scales
        if mask is not None:
            file.write_mask(mask)
    return str(path)


def write_tile(path, top, left, bottom, right, values=BANDS, names=None, **profile):
    """These rows and columns of the scene, in their place."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    transform = rasterio.Affine(10, 0, TRANSFORM.c + 10 * left, 0, -10, TRANSFORM.f - 10 * top)
    part = values[..., top:bottom, left:right]
    return write_raster(path, part, names, transform=transform, **profile)


def follow_advice(error, program, number=-1):
    """Run a command of GDAL's that a message advises. The test is skipped without it."""
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    words = shlex.split(re.findall(f"`({program} [^`]*)`", str(error))[number])
    subprocess.run(words, check=True, capture_output=True)
    return words


def write_vrt(path, sources):
    """Stack the first bands of these files, which are given as (name, GDAL's type)."""
    bands = "".join(
        f'<VRTRasterBand dataType="{kind}" band="{number}"><Description>{name[:-4]}</Description>'
        f'<SimpleSource><SourceFilename relativeToVRT="1">{name}</SourceFilename>'
        "<SourceBand>1</SourceBand></SimpleSource></VRTRasterBand>"
        for number, (name, kind) in enumerate(sources, 1)
    )
    place = f"<SRS>{CRS}</SRS><GeoTransform>{str(TRANSFORM.to_gdal())[1:-1]}</GeoTransform>"
    size = f'rasterXSize="{SHAPE[1]}" rasterYSize="{SHAPE[0]}"'
    with open(path, "w") as file:
        file.write(f"<VRTDataset {size}>{place}{bands}</VRTDataset>")


def xy(rows, columns, crs=CRS):
    """The coordinates of fractional rows and columns."""
    x = TRANSFORM.c + TRANSFORM.a * np.asarray(columns, float)
    y = TRANSFORM.f + TRANSFORM.e * np.asarray(rows, float)
    return Transformer.from_crs(CRS, crs, always_xy=True).transform(x, y)


def scattered(count=80, seed=0):
    """The rows and the columns of pixels drawn at random."""
    cells = np.random.default_rng(seed).choice(COVER.size, count, replace=False)
    return np.unravel_index(cells, SHAPE)


def clustered(count=9, seed=0):
    """Those of 3 x 3 pixels around each of `count` others."""
    is_chosen = np.zeros(SHAPE, bool)
    for row, column in zip(*scattered(count, seed), strict=True):
        is_chosen[max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2] = True
    return np.nonzero(is_chosen)


def plots(cells, values=COVER, crs="EPSG:4326", names=("lon", "lat")):
    coordinates = xy(cells[0] + 0.5, cells[1] + 0.5, crs)
    return pd.DataFrame(dict(zip(names, coordinates, strict=True)) | {"truth": values[cells]})


def square(top, left, bottom, right, crs=CRS):
    return shapely.Polygon(np.c_[xy([top, top, bottom, bottom], [left, right, right, left], crs)])


def write_vector(path, shapes, crs=CRS, layer=None, encoding=None, **columns):
    kinds = {shape.geom_type for shape in shapes if shape}
    with warnings.catch_warnings(action="ignore"):
        pyogrio.raw.write(
            str(path),
            shapely.to_wkb(np.array(shapes, object)),
            [
                np.array(one, object if isinstance(one[0], str) else None)
                for one in columns.values()
            ],
            list(columns),
            geometry_type=kinds.pop() if len(kinds) == 1 else "Unknown",
            crs=crs,
            layer=layer,
            encoding=encoding,
        )
    return str(path)


def write_fields(path, crs=CRS):
    """Squares of 2 x 2 pixels that have one class each."""
    corners = [
        (row, column)
        for row in range(1, 38, 4)
        for column in range(1, 48, 4)
        if np.ptp(COVER[row : row + 2, column : column + 2]) == 0
    ]
    shapes = [square(row, column, row + 2, column + 2, crs) for row, column in corners]
    return write_vector(path, shapes, crs, cover=[COVER[corner] for corner in corners])


def bands_of(path, reference=None, **options):
    source = dxnv.read(path, like=reference, **options)
    return as_map(source, source.X.compute()).transpose(2, 0, 1)


def labels_of(labels, data="scene.tif"):
    with dxnv.read(data, labels=labels) as source:
        return as_map(source, source.labels[:])


def as_map(source, values):
    """An array with an entry for each of a source's rows, on the source's grid."""
    out = np.empty((*source.gridded.grid.shape, *values.shape[1:]), values.dtype)
    out[tuple(source.gridded.grid.indices_of(np.arange(len(values))))] = values
    return out
