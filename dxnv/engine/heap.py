"""Handing the heap's free pages back to the system.

glibc keeps them for later arrays, and dask counts them towards a worker's memory limit.
"""

import ctypes
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

_CROWDED_SHARE = 0.65
"""Below this share of the memory limit, free pages are kept, which saves page faults."""
_GROWTH_BYTES = 2**23
"""Above that share, the heap is trimmed each time that the process has grown by this much."""
_POLL_SECONDS = 0.02


def trim_heap() -> None:
    """Release the free pages now."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@contextmanager
def trimming_heap_near(memory_limit: int | None) -> Iterator[None]:
    """Release the free pages, from a thread, whenever this process nears `memory_limit`."""
    ended = threading.Event()

    def watch() -> None:
        process, lowest = psutil.Process(), 0
        while memory_limit and not ended.wait(_POLL_SECONDS):
            resident = process.memory_info().rss
            lowest = min(lowest, resident)
            if resident > max(_CROWDED_SHARE * memory_limit, lowest + _GROWTH_BYTES):
                trim_heap()
                lowest = process.memory_info().rss

    watcher = threading.Thread(target=watch, name="dxnv-heap", daemon=True)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()
