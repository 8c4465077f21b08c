"""xarray's objects as grids or as tables, without importing xarray."""

import sys
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from dxnv._messages import UserError, unknown
from dxnv.formats.cubes.coordinates import are_map_axes, with_dates
from dxnv.formats.description import MOST_COLUMNS, ReferenceSchema
from dxnv.formats.grids.gridded import GriddedSource
from dxnv.formats.read_options import ReadOptions

FEATURE_DIMS = ("band", "bands", "channel", "feature", "features", "variable", "wavelength")
"""A dimension with one of these names holds the features, unless the user names another."""

UNNAMED = "__xarray_dataarray_variable__"
"""The name under which xarray saves a `DataArray` that has none."""

_SAME_PLACE = 0.01
"""Coordinates that differ by less than this share of a cell are one, rounded in two ways."""


def is_xarray(value: Any) -> bool:
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(value, xarray.DataArray | xarray.Dataset)


def is_grid(value: Any) -> bool:
    """Whether an xarray object is a grid. A `DataArray` with two dimensions is a table or a map."""
    if hasattr(type(value), "data_vars") or value.ndim != 2:
        return True
    dims = value.dims
    return set(dims) <= set(value.coords) and are_map_axes(value.coords, dims)


def is_stacked(value: Any) -> bool:
    """Whether `value` was stacked from a grid, so that a row of NaN is a cell without data."""
    indexes = value.indexes.values() if is_xarray(value) else ()
    return any(isinstance(index, pd.MultiIndex) for index in indexes)


@dataclass(frozen=True, eq=False)
class HeldCube:
    """An xarray `dataset` in place of a cube's store. `location` is what messages call it.

    With `in_c_order` its rows are in C order, though its chunks may then have to be copied.
    """

    dataset: Any
    location: str
    in_c_order: bool = False

    @classmethod
    def of(cls, value: Any, name: str) -> Self:
        if not hasattr(type(value), "data_vars"):
            is_named = value.name is not None and value.name not in value.coords
            value = value.to_dataset(name=value.name if is_named else UNNAMED)
        stacked = [dim for dim in value.dims if isinstance(value.indexes.get(dim), pd.MultiIndex)]
        dataset = value.reset_index(stacked).copy()
        names = {*dataset.variables, *dataset.dims}
        dataset = dataset.rename({one: str(one) for one in names if not isinstance(one, str)})
        return cls(dataset, name)


def band_names(array: Any, dim: str, reference: ReferenceSchema, *, is_bare: bool) -> list[str]:
    """The names of an array's features along `dim`, spelt as the `reference` has them if possible.

    By default they are like `image[red]`. They are like `red`, as a GeoTIFF's are, with `is_bare`,
    or where the array has no name or rioxarray has listed them in `long_name`.
    """
    steps = array[dim].values
    labels = [_joined(step) if isinstance(step, tuple) else f"{step}" for step in steps]
    is_unnamed = array.name in (None, UNNAMED)
    listed = array.attrs.get("long_name", ())
    listed = [listed] if isinstance(listed, str) and is_unnamed else listed
    described = []
    if isinstance(listed, list | tuple) and all(listed) and steps.dtype.kind in "iu":
        # The attribute still lists every band after some were selected, so go by their numbers.
        positions = steps - 1 if steps.all() else steps
        is_known = steps.all() or len(steps) == len(listed)
        if is_known and positions.min() >= 0 and positions.max() < len(set(listed)) == len(listed):
            described = [str(listed[at]) for at in positions]
    wanted = reference.encoding.names if reference.encoding else []
    if is_unnamed and not described and dim not in array.coords and len(wanted) == len(steps):
        return wanted  # It has no names, so its bands are matched by position.
    stem = wanted[0].partition("[")[0] if wanted and is_unnamed else array.name
    full = [f"{stem}[{label}]" for label in labels]
    usual = described or (labels if is_bare or is_unnamed else full)
    return next((one for one in (usual, labels, full) if set(wanted) <= set(one)), usual)


def _joined(levels: tuple[Any, ...]) -> str:
    """A stacked coordinate as a cube names it: `image[red]`. NaN is a level that does not apply."""
    return f"{levels[0]}" + "".join(f"[{one}]" for one in levels[1:] if not pd.isna(one))


@dataclass(frozen=True)
class NamedColumns:
    """A two-dimensional `DataArray` as (sample, feature), and any names of its features."""

    array: Any
    names: list[str] | None

    @classmethod
    def of(cls, array: Any, reading: ReadOptions, reference: ReferenceSchema) -> Self:
        dims = array.dims[::-1]  # The last holds the features, unless something shows otherwise.
        given = reading.feature_dims if reading.requires("feature_dim") else []
        if given and given not in ([dims[0]], [dims[1]]):
            raise UserError(unknown("dimension", ", ".join(given), [*map(str, dims)]))
        wanted = set(reference.encoding.names if reference.encoding else ())
        levels = {dim: getattr(array.indexes.get(dim), "names", [dim]) for dim in dims}

        def names_along(dim: str) -> list[str]:
            is_possible = dim in array.coords and array.sizes[dim] <= MOST_COLUMNS
            return band_names(array, dim, reference, is_bare=True) if is_possible else []

        def evidence(dim: str) -> tuple[bool, ...]:
            is_usual = any(str(one).lower() in FEATURE_DIMS for one in (dim, *levels[dim]))
            is_of_rows = dim in ("sample", "samples") or are_map_axes(array.coords, levels[dim])
            has_wanted = bool(wanted) and wanted <= set(names_along(dim))
            return [dim] == given, has_wanted, is_usual, not is_of_rows

        dim = max(dims, key=evidence)
        names = names_along(dim)
        # Numbers and dates are names only where they would be as a frame's headers.
        steps = array[dim].values
        if steps.dtype.kind in "iufmM" and names == [f"{step}" for step in steps]:
            is_counted = names == [*map(str, range(len(names)))]
            names = names if (wanted <= set(names) if wanted else not is_counted) else []
        return cls(array.transpose(..., dim), names or None)


def on_grid(values: Any, source: GriddedSource, name: str) -> Any:
    """A `DataArray` over the dimensions of `source`, in their order, with NaN where it has no cell.

    Any further dimension comes last. `name` is what messages call it.
    """
    sizes = dict(zip(source.dims, source.grid.shape, strict=True))
    values = values.squeeze([dim for dim in values.dims if values.sizes[dim] == 1], drop=True)
    values = values.expand_dims([dim for dim in sizes if sizes[dim] == 1])
    for dim, size in sizes.items():
        if dim in values.indexes:
            own, given = source.coordinate(dim), with_dates(values[dim].values)
            if np.array_equal(own, given):
                continue
            cells = pd.Index(own).get_indexer(given)
            if own.dtype.kind == "f" and given.dtype.kind in "iuf":
                slack = _SAME_PLACE * np.abs(np.diff(own)).min()
                cells = pd.Index(own).get_indexer(given, "nearest", tolerance=slack)
            if cells.min() >= 0:
                values = values.assign_coords({dim: cells}).reindex({dim: np.arange(size)})
                continue
        elif values.sizes.get(dim) == size:
            continue
        raise UserError(
            f"The cells of {name} are not those of {source.location} along {dim!r}. Put them on "
            "its grid first, as with xarray's `reindex_like` or rioxarray's `reproject_match`."
        )
    return values.transpose(*sizes, ...)
