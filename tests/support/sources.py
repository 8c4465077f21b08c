"""Small data in many blocks, and arrays that count their reads."""

from contextlib import contextmanager
from unittest import mock

import dask.array as da
import numpy as np

from dxnv.engine import arrays


@contextmanager
def small_blocks():
    """Without this, the engine joins the chunks of small data into one block."""
    with (
        mock.patch.object(arrays, "_FEWEST_BLOCK_ROWS", 1),
        mock.patch.object(arrays, "coalesced", lambda X: X),
    ):
        yield


def cut(array, cuts):
    """A dask array whose row chunks end at `cuts`. A repeated cut makes an empty chunk."""
    sizes = tuple(np.diff([0, *sorted(cuts), len(array)]).tolist())
    return da.from_array(array, chunks=(sizes, *array.shape[1:]))


class Counted:
    """`lazy` is `array` as a dask array, and `passes` says how often its rows were read."""

    def __init__(self, array, chunk_rows):
        self._array, self._reads = array, []
        self.shape, self.dtype, self.ndim = array.shape, array.dtype, array.ndim
        chunks = (chunk_rows, *array.shape[1:])
        self.lazy = da.from_array(self, chunks, name=False, meta=array[:0])

    def __getitem__(self, key):
        values = self._array[key]
        self._reads.append(len(values))
        return values

    @property
    def passes(self):
        return sum(self._reads) / self.shape[0]
