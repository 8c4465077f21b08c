"""Storing a FaLK model's cells: each is one array of bytes, which holds an `.npz` file."""

import io
import secrets
import threading
import zipfile
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dxnv.engine.memory import trim_heap
from dxnv.estimators.falk.routing import Cell, Cells, HeldCells
from dxnv.estimators.falk.svm import LocalSVMs
from dxnv.numerics.matrices import Array
from dxnv.storage.integrity import values_checksum
from dxnv.storage.locations import child, remove
from dxnv.storage.readers import ArrayReader
from dxnv.storage.schema import Stored, require_keys
from dxnv.storage.stores import Store, open_node
from dxnv.storage.writers import StoreWriter, put_array

HELD_MODEL_BYTES = 2**26
"""A saved model of up to this size is loaded whole. A larger one reads its cells as needed."""

_CACHE_BYTES = 2**27
"""Bounds the stored cells that each process keeps in memory between predictions."""

_CACHED_GROUPS = 4
"""A model too large for the cache is split into groups of cells, of which this many fit in it."""

_MOST_MEASURED_CELLS = 64
"""The most cells whose stored size is requested. The other sizes are interpolated."""

# A cell's `.npz` has these 16 keys, and "token".
STORED_SVMS = Stored(
    LocalSVMs,
    origins="origins",
    gammas="gammas",
    n_supports="n_supports",
    supports="supports",
    n_machines="n_machines",
    winners="positive_classes",
    losers="negative_classes",
    biases="biases",
    n_terms="n_terms",
    places="support_indices",
    coefficients="coefficients",
)
CELL_ATTRIBUTES = {
    "centres": "centres",
    "radii": "radii",
    "vectors": "support_vectors",
    "rows": "points",
    "owners": "owners",
}


class _LoadedCell(NamedTuple):
    cell: Cell
    n_bytes: int


_cache: dict[tuple[str, int], _LoadedCell] = {}
"""This process's LRU cache of cells, keyed by model token and cell number, the newest last."""
_cache_lock = threading.Lock()


def _arrays_of(cell: Cell) -> dict[str, Any]:
    own = {key: getattr(cell, name) for key, name in CELL_ATTRIBUTES.items()}
    return STORED_SVMS.record(cell.svms) | own


def _cell_of(arrays: dict[str, Array], place: str) -> Cell:
    own = {name: arrays[key] for key, name in CELL_ATTRIBUTES.items()}
    others = {key: array for key, array in arrays.items() if key not in CELL_ATTRIBUTES}
    return Cell(**own, svms=STORED_SVMS.restore(others, place))


@dataclass(frozen=True)
class StoredCells(Cells):
    """Cells that are read on demand, from the arrays `prefix.0`, `prefix.1`... in `location`.

    Every cell stores `token`, which identifies the fit, so that a model notices if its store is
    replaced. A saved model also has the arrays' `checksums`, unless it is from dxnv 0.1.0.
    """

    location: str
    prefix: str
    count: int
    token: str
    checksums: tuple[str, ...] = ()
    is_cached: bool = True

    def __len__(self) -> int:
        return self.count

    @property
    def names(self) -> list[str]:
        """The names of the cells' arrays in the store."""
        return [f"{self.prefix}.{number}" for number in range(self.count)]

    def content(self, cell: Cell) -> Array:
        """The bytes that a cell is stored as."""
        file = io.BytesIO()
        np.savez(file, token=self.token, **_arrays_of(cell))
        return np.frombuffer(file.getbuffer(), "u1")

    def write(self, number: int, cell: Cell) -> int:
        """Store one cell, and return its size in bytes."""
        content = self.content(cell)
        put_array(self.location, f"{self.prefix}.{number}", content)
        return len(content)

    def _reader(self, number: int) -> ArrayReader:
        place = child(self.location, f"{self.prefix}.{number}")
        try:
            array: Any = open_node(place)
        except FileNotFoundError:
            raise FileNotFoundError(
                f"{place} is missing. This model reads its cells from there, so the store must "
                "stay in place, and be shared by all workers."
            ) from None
        return ArrayReader(array, is_watched=False)

    @cached_property
    def groups(self) -> Array | None:
        """Each cell's group: a run of adjacent cells. None if the cache can hold all the cells."""
        n_measured = min(self.count, _MOST_MEASURED_CELLS)
        measured = np.linspace(0, self.count - 1, n_measured).round().astype(int)
        measured_bytes = [self._reader(number).shape[0] for number in measured]
        n_bytes = np.interp(np.arange(self.count), measured, measured_bytes)
        if n_bytes.sum() <= _CACHE_BYTES:
            return None
        starts = np.cumsum(n_bytes) - n_bytes
        return np.unique(starts // (_CACHE_BYTES / _CACHED_GROUPS), return_inverse=True)[1]

    def release(self, group: int) -> None:
        with _cache_lock:
            for number in np.flatnonzero(self.groups == group).tolist():
                _cache.pop((self.token, number), None)

    def discard(self) -> None:
        remove(self.location)

    def uncached(self) -> Cells:
        return replace(self, is_cached=False)

    def read(self, number: int) -> _LoadedCell:
        """Read one cell from the store, whether or not it is cached."""
        reader = self._reader(number)
        place, content = reader.place, reader[:]
        if self.checksums and values_checksum(content) != self.checksums[number]:
            raise OSError(
                f"{self.location} now holds another model, or {place} was altered. Load it again, "
                "or restore it."
            )
        try:
            with io.BytesIO(content.data) as file:
                del content  # The file is a copy, and the arrays will be another.
                arrays = dict(np.load(file, allow_pickle=False))
        except (EOFError, ValueError, zipfile.BadZipFile) as error:
            raise OSError(f"{place} is damaged. Restore the store.") from error
        arrays.pop("allow_pickle", None)  # Before 2.2, NumPy stored this option as an array.
        require_keys(arrays, ["token", *STORED_SVMS.attributes, *CELL_ATTRIBUTES], place)
        if arrays.pop("token") != self.token:
            raise OSError(f"{self.location} now holds another model. Load it again.")
        return _LoadedCell(_cell_of(arrays, place), reader.shape[0])

    def __getitem__(self, number: int) -> Cell:
        """One cell, through the cache, which holds the cells of only one model at a time."""
        if not self.is_cached:
            trim_heap()  # Each of zarr's threads would keep the last cells' buffers.
            return self.read(number).cell
        key = self.token, number
        loaded = _cache.get(key) or self.read(number)
        with _cache_lock:
            if _cache and next(iter(_cache))[0] != self.token:
                _cache.clear()
            is_new = _cache.pop(key, None) is None
            _cache[key] = loaded
            n_bytes = sum(entry.n_bytes for entry in _cache.values()) if is_new else 0
            while n_bytes > _CACHE_BYTES:
                n_bytes -= _cache.pop(next(iter(_cache))).n_bytes
        return loaded.cell


def save_cells(cells: Cells, prefix: str, store: StoreWriter) -> dict[str, Any]:
    """Copy `cells` into `store`, one at a time, and return the record that `open_cells` needs."""
    token = cells.token if isinstance(cells, StoredCells) else secrets.token_hex(8)
    copy = StoredCells(store.location, prefix, len(cells), token)
    n_bytes = 0
    for number, name in enumerate(copy.names):
        # Each cell is needed once, so none is left in the cache.
        cell = cells.read(number).cell if isinstance(cells, StoredCells) else cells[number]
        content = copy.content(cell)
        store.put(name, content)
        n_bytes += len(content)
    return {"prefix": prefix, "count": len(cells), "token": token, "n_bytes": n_bytes}


def open_cells(store: Store, record: dict[str, Any]) -> Cells:
    """The cells that `save_cells` stored. A small model's are read whole, and outlive the store."""
    require_keys(
        record, ["prefix", "count", "token", "n_bytes"], f"The cells' record in {store.location}"
    )
    cells = StoredCells(store.location, record["prefix"], record["count"], record["token"])
    checksums = [store.checksums[name] for name in cells.names if name in store.checksums]
    if len(checksums) == len(cells):
        cells = replace(cells, checksums=tuple(checksums))
    if record["n_bytes"] > HELD_MODEL_BYTES:
        return cells
    return HeldCells(tuple(cells.read(number).cell for number in range(len(cells))))
