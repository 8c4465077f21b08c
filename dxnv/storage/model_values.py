"""Reading the plain values in a model's JSON: numbers, dicts and arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from dxnv._version import __version__
from dxnv.numerics.matrices import Array
from dxnv.storage.integrity import FORMAT_VERSIONS
from dxnv.storage.locations import child
from dxnv.storage.stores import Store, read_whole

CSR_PARTS = ("data", "indices", "indptr")

Restore = Callable[[str, dict[str, Any], Store], Any]
"""Gives the value that has a type tag, from its decoded parts."""


def is_current_learner(store: Store) -> bool:
    """Whether this version wrote the model, as one learner, so that it needs no conversion."""
    manifest = store.manifest
    written = manifest and (manifest.written_by, manifest.format_version)
    is_learner = "predictor_" in store.attributes.get("fitted", {})
    return is_learner and written == (__version__, FORMAT_VERSIONS["model"])


def read_array(store: Store, name: str) -> Array:
    return read_whole(child(store.location, name), store.checksums.get(name))


def decode_plain(record: Any, store: Store, restore: Restore = lambda *_: None) -> Any:
    """The value that this JSON stands for. One of any other type is left to `restore`."""
    if isinstance(record, list):
        return [decode_plain(item, store, restore) for item in record]
    if not isinstance(record, dict):
        return record
    parts = {key: decode_plain(one, store, restore) for key, one in record.items() if key != "type"}
    match record["type"]:
        case "float":
            return float(parts["value"])
        case "dict":
            return dict(parts["items"])
        case "text":
            return np.array(parts["values"], dtype=object if parts["objects"] else str)
        case "array":
            return read_array(store, parts["name"])
        case "csr":
            arrays = tuple(parts[part] for part in CSR_PARTS)
            matrix = sparse.csr_array(arrays, shape=tuple(parts["shape"]))
            matrix.check_format(full_check=True)
            return matrix
    return restore(record["type"], parts, store)
