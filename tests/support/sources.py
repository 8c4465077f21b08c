"""Small data in many blocks, and arrays that count their reads."""

import os
import uuid
from contextlib import contextmanager
from unittest import mock

import dask.array as da
import numpy as np

from dxnv.engine import arrays
from tests.support.sizes import shrunk


@contextmanager
def small_blocks():
    """Without this, the engine joins the chunks of small data into one block."""
    with (
        shrunk(fewest_block_rows=1),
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


class CountedOnDisk(Counted):
    """A `Counted` that also sees the reads of a cluster's workers, by logging each in `folder`.

    A worker reads from its own copy of a plain `Counted`, whose count never comes back.
    """

    def __init__(self, array, chunk_rows, folder):
        self._log = folder / f"reads-{uuid.uuid4().hex}.log"
        self._log.touch()
        super().__init__(array, chunk_rows)

    def __getitem__(self, key):
        values = self._array[key]
        with self._log.open("a") as log:
            log.write(f"{os.getpid()} {len(values)}\n")
        return values

    def _logged(self):
        """The process id and the number of rows of each read."""
        return [tuple(map(int, line.split())) for line in self._log.read_text().splitlines()]

    @property
    def passes(self):
        return sum(n_rows for _, n_rows in self._logged()) / self.shape[0]

    @property
    def readers(self):
        """The ids of the processes that have read rows."""
        return {pid for pid, _ in self._logged()}
