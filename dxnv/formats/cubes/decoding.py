"""Opening a cube with xarray, and the values that CF makes missing beyond what xarray masks."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from dxnv._messages import UserError, ignoring, require_extra
from dxnv.formats.columns.missing import Marks
from dxnv.formats.cubes.xarrays import HeldCube
from dxnv.formats.grids.grid import refuse_long_axis
from dxnv.formats.read_options import ReadOptions
from dxnv.numerics.matrices import Array
from dxnv.storage.readers import dimensions_of
from dxnv.storage.stores import Store
from dxnv.storage.url_store import zarr_store

_PACKING = ("scale_factor", "add_offset", "_Unsigned")
"""The attributes that turn a variable's stored numbers into its values."""


def open_cube(store: Store) -> tuple[Any, Any]:
    """Two lazy xarray datasets of the store: the raw one, and the CF-decoded one."""
    require_extra(f"Reading the cube {store.location}", "cubes", ["xarray", "cftime"])
    import xarray

    for name, array in store.arrays().items():
        if list(dimensions_of(array) or ()) == [name]:  # xarray loads these.
            refuse_long_axis(array.shape[0], f"The coordinate {name!r} of {store.location}")
    place = zarr_store(store.location, read_only=True)
    consolidated = store.group.metadata.consolidated_metadata is not None
    try:
        raw = xarray.open_zarr(place, chunks=None, consolidated=consolidated, decode_cf=False)
        for variable in raw.data_vars.values():
            if "_Unsigned" in variable.attrs:
                variable.attrs.pop("_FillValue", None)  # `with_marks` converts it.
        return raw, _decoded(raw)
    except (KeyError, ValueError) as error:
        cause = str(error).partition(" Try opening")[0]  # That advice is for xarray's own callers.
        raise UserError(f"xarray cannot open the cube {store.location}: {cause}") from error


def open_held(held: HeldCube) -> tuple[Any, Any]:
    """Like `open_cube`, for an xarray object. Its chunks are dask's, or else single values."""
    raw = held.dataset.copy()
    for variable in raw.data_vars.values():
        chunks = variable.data.chunksize if variable.chunks else (1,) * variable.ndim
        variable.encoding["chunks"] = chunks
        for key in variable.attrs:  # xarray decodes no attribute that is in the encoding too.
            variable.encoding.pop(key, None)
    try:
        return raw, _decoded(raw)
    except (KeyError, ValueError) as error:
        raise UserError(f"xarray cannot decode {held.location}: {error}") from error


def in_memory(variable: Any) -> Any:
    """An xarray variable in memory. A task reads it, so any dask array is computed right there."""
    try:
        return variable.compute(scheduler="synchronous")
    except ValueError:
        if not variable.chunks:
            raise
        return variable.compute()  # Only a cluster's own scheduler can fetch persisted chunks.


def _decoded(raw: Any) -> Any:
    """A dataset, decoded lazily. xarray masks the missing marks before it unpacks the values."""
    import xarray

    # A month or a year has no fixed length, so times in those units stay numbers.
    has_dates = {
        name: not re.match(r"\s*(month|year)s? since", str(one.attrs.get("units")), re.IGNORECASE)
        for name, one in raw.variables.items()
    }
    with ignoring(Warning):  # xarray warns of a variable with several missing marks.
        return xarray.decode_cf(
            raw, decode_coords="all", decode_times=has_dates, decode_timedelta=False
        )


def decoded_variable(stored: Any) -> Any:
    """A raw xarray variable, decoded lazily."""
    import xarray

    return _decoded(xarray.Dataset({"one variable": stored})).variables["one variable"]


def _packing(variable: Any) -> dict[str, Any]:
    return {key: variable.attrs[key] for key in _PACKING if key in variable.attrs}


def _kept(variable: Any, reading: ReadOptions) -> Array:
    """The packed values that the user says are not missing."""
    numbers = Marks.of(ReadOptions(missing=reading.not_missing)).numbers_as(variable.dtype)
    return _as_meant(numbers, variable)


def with_marks(variable: Any, declared: Sequence[float], reading: ReadOptions) -> Any:
    """A copy of a raw variable, which xarray masks at its `declared` marks and the user's."""
    marks = _as_meant(Marks.of(reading, declared).numbers_as(variable.dtype), variable)
    marked = variable.copy(deep=False)
    marks = marks[~np.isin(marks, _kept(variable, reading))]
    marked.attrs = _packing(variable) | {"missing_value": marks}
    return marked


@dataclass(frozen=True)
class ValidValues:
    """A variable's decoded values from `low` to `high`, and those that the user has `kept`."""

    low: Any
    high: Any
    kept: Array

    @classmethod
    def of(cls, variable: Any, reading: ReadOptions, place: str) -> Self | None:
        """Those of a raw variable, if it has a `valid_range`, a `valid_min` or a `valid_max`."""
        if not variable.attrs.keys() & {"valid_range", "valid_min", "valid_max"}:
            return None
        if packing := {key: variable.encoding[key] for key in _PACKING if key in variable.encoding}:
            # xarray has unpacked the values, but the attribute still bounds the packed ones.
            packed = np.empty(0, variable.encoding.get("dtype", variable.dtype))
            variable = type(variable)("n", packed, variable.attrs | packing)
        kept = _kept(variable, reading)
        kept = kept.astype(np.int64) if variable.dtype.kind in "iu" else kept
        numbers = np.r_[_valid_range(variable, place), kept.astype(variable.dtype)]
        # Decoded as the values are, the bounds are rounded as they are.
        values = decoded_variable(type(variable)("n", numbers, _packing(variable))).values
        return cls(values[:2].min(), values[:2].max(), values[2:])

    def applied_to(self, values: Array) -> Array:
        is_valid = ((self.low <= values) & (values <= self.high)) | np.isin(values, self.kept)
        return np.where(is_valid, values, np.nan)


def _meant_type(dtype: np.dtype[Any], attributes: Mapping[str, Any]) -> np.dtype[Any]:
    """The type of the packed values. NetCDF 3 has no unsigned ones, so `_Unsigned` names those."""
    kind = {"true": "u", "false": "i"}.get(attributes.get("_Unsigned", ""))
    return np.dtype(f"{kind}{dtype.itemsize}") if kind and dtype.kind in "iu" else dtype


def _as_meant(numbers: Array, variable: Any) -> Array:
    """`numbers` in an xarray variable's stored type, as the type that `_Unsigned` names."""
    meant = _meant_type(variable.dtype, variable.attrs)
    if meant == variable.dtype:
        return numbers
    stored, limits = np.iinfo(variable.dtype), np.iinfo(meant)
    is_stored = (stored.min <= numbers) & (numbers <= stored.max)
    wraps = is_stored & ((numbers < limits.min) | (numbers > limits.max))
    return np.where(wraps, numbers - np.sign(numbers) * 2.0**limits.bits, numbers)


def _valid_range(variable: Any, place: str) -> Array:
    """The least and the greatest valid value of a raw variable, as it stores them."""
    attributes = variable.attrs
    ends = attributes.get("valid_min"), attributes.get("valid_max")
    try:
        low, high = attributes.get("valid_range", ends)
        pair = -np.inf if low is None else low, np.inf if high is None else high
        bounds = np.array(pair, float).reshape(2)
    except (TypeError, ValueError):
        raise UserError(
            f"{place} has a valid_range that is not two numbers, or a valid_min or valid_max that "
            "is not one. Correct that attribute, or remove it."
        ) from None
    if variable.dtype.kind == "f":
        with np.errstate(over="ignore"):
            return bounds.astype(variable.dtype)
    meant = _meant_type(variable.dtype, attributes)
    limits = np.iinfo(meant)
    if isinstance(low, float) or isinstance(high, float):
        # CF wants the packed type here. By an older convention, floats are unpacked values.
        scale, offset = attributes.get("scale_factor", 1), attributes.get("add_offset", 0)
        packed = np.sort((bounds - offset) / scale).round(2)
        finite = packed[np.isfinite(packed)]
        is_whole = not (bounds[np.isfinite(bounds)] % 1).any()
        if not is_whole or ((limits.min - 1 <= finite) & (finite <= limits.max + 1)).all():
            return _whole(packed, meant).view(variable.dtype)
    return _whole(_as_meant(bounds, variable), meant).view(variable.dtype)


def _whole(bounds: Array, dtype: np.dtype[Any]) -> Array:
    """The least and the greatest integer of this type within `bounds`."""
    limits = np.iinfo(dtype)
    ends = np.ceil(bounds[0]).item(), np.floor(bounds[1]).item()
    return np.array([int(min(max(end, limits.min), limits.max)) for end in ends], dtype)
