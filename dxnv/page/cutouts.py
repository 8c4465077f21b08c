"""A pixel as the page shows it: a cut-out of the scene around it, and its bands among the usual."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from PIL import Image

from dxnv._messages import ignoring
from dxnv.formats.grids.gridded import GriddedSource, TileReader
from dxnv.numerics.matrices import Array
from dxnv.page.item_images import Encoded

REACH = 40
"""The cells on each side of the pixel."""
_USUAL_PERCENTILES = 2, 98
_COLOURS = (("red", "green", "blue"), ("b4", "b3", "b2"))
"""The names of the bands of a true-colour image: in words, or as Sentinel-2 and Landsat 8 count."""
_MOST_SCALE_RATIO = 10
"""Bands share an axis unless together they span this many times a typical band's range."""


@dataclass(frozen=True)
class Bands:
    """The `names` of the features, and the usual range of each, from `low` to `high`."""

    names: list[str]
    low: Array
    high: Array

    @classmethod
    def of(cls, names: Sequence[str], sample: Array) -> Self:
        with ignoring(RuntimeWarning):  # A date may be all clouds.
            low, high = np.nanpercentile(sample.astype(float), _USUAL_PERCENTILES, axis=0)
        return cls(list(names), low, high)

    def scaled(self, values: Array) -> Array:
        """`values` (..., n_bands) with each band's usual range as 0 to 1."""
        return np.asarray(
            (values - self.low) / np.where(self.high > self.low, self.high - self.low, 1)
        )

    def profile(self, values: Array) -> dict[str, Any]:
        """The curves to draw for one row's `values`, as JSON."""
        curves = {"values": values, "curve": values, "low": self.low, "high": self.high}
        with ignoring(RuntimeWarning):
            span = np.nanmax(self.high) - np.nanmin(self.low)
            is_scaled = bool(span > _MOST_SCALE_RATIO * np.nanmedian(self.high - self.low))
        if is_scaled:
            curves |= {name: self.scaled(curves[name]) for name in ("curve", "low", "high")}
        lists = {
            name: [float(f"{one:.6g}") if np.isfinite(one) else None for one in curve]
            for name, curve in curves.items()
        }
        return {"names": self.names, "is_scaled": is_scaled, **lists}

    @property
    def channels(self) -> list[Array]:
        """The bands that red, green and blue are the means of."""
        keys = [re.sub(r"^.*[\W_]|(?<=b)0", "", name.lower().strip("]")) for name in self.names]
        for colours in _COLOURS:
            if set(colours) <= set(keys):
                return [np.array([keys.index(one)]) for one in colours]
        if len(keys) <= 3:
            return [np.array([min(at, len(keys) - 1)]) for at in range(3)]
        return np.array_split(np.arange(len(keys)), 3)[::-1]  # Bands run from blue to infrared.

    @property
    def legend(self) -> str:
        shown = "the last, middle and first third of the bands"
        if all(len(one) == 1 for one in self.channels):
            shown = "{}, {} and {}".format(*(self.names[one[0]] for one in self.channels))
        if shown.lower() == "red, green and blue":
            return "In true colour"
        return f"Red, green and blue show {shown}"


@dataclass(frozen=True)
class Scene:
    """A map's `reader`, and the `steps` along its `map_axes` that put north up and east right."""

    reader: TileReader
    map_axes: list[int]
    steps: tuple[int, int]

    @classmethod
    def of(cls, source: GriddedSource) -> Self:
        y, x = (source.coordinate(dim) for dim in source.map_dims or ())
        # A plain image counts its rows downwards.
        runs_north = y[-1] > y[0] and bool(source.crs or source.has_degrees)
        return cls(source.X, source.map_axes, (-1 if runs_north else 1, -1 if x[-1] < x[0] else 1))

    def cutout(self, row: int, bands: Bands) -> Encoded:
        """The square whose middle cell is `row`. It is transparent where there is no data."""
        grid = self.reader.grid
        cell = grid.indices_of(np.array([row]))[:, 0].tolist()
        region, margins = [slice(at, at + 1) for at in cell], []
        for axis in self.map_axes:
            first, stop = cell[axis] - REACH, cell[axis] + REACH + 1
            region[axis] = slice(max(first, 0), min(stop, grid.shape[axis]))
            margins.append((region[axis].start - first, stop - region[axis].stop))
        window = np.moveaxis(self.reader.window(tuple(region)), self.map_axes, [0, 1])
        scaled = bands.scaled(window.reshape(*window.shape[:2], -1)).clip(0, 1)
        with ignoring(RuntimeWarning):
            colours = np.dstack([np.nanmean(scaled[..., one], axis=-1) for one in bands.channels])
        has_data = ~np.isnan(colours).all(axis=-1)
        pixels = (255 * np.dstack([np.nan_to_num(colours), has_data])).round().astype(np.uint8)
        pixels = np.pad(pixels, [*margins, (0, 0)])[:: self.steps[0], :: self.steps[1]]
        return Encoded.png(Image.fromarray(pixels))
