import threading

import pytest

from dxnv.engine import memory as heap


@pytest.mark.parametrize(("limit", "is_trimmed"), [(10**6, True), (10**15, False), (None, False)])
def test_the_heap_is_trimmed_only_near_the_limit(monkeypatch, limit, is_trimmed):
    trimmed = threading.Event()
    monkeypatch.setattr(heap, "trim_heap", trimmed.set)
    with heap.trimming_heap_near(limit):
        assert trimmed.wait(30 if is_trimmed else 0.1) == is_trimmed
    assert "dxnv-heap" not in [thread.name for thread in threading.enumerate()]
