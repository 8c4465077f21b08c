import gc
import time

import dask
import pytest

from dxnv.engine.clusters.cluster import active_client
from dxnv.engine.execution import collect, delayed_calls, tree_reduce
from dxnv.engine.progress import reporting
from dxnv.engine.streaming import ordered_map, stream
from tests.support.clusters import forgets_every_task, until


@pytest.fixture(params=["threads", "cluster"])
def _anywhere(request):
    if request.param == "cluster":
        request.getfixturevalue("client")


pytestmark = pytest.mark.usefixtures("_anywhere")


def letters(text):
    return [dask.delayed(str)(letter) for letter in text]


@pytest.mark.parametrize("text", ["a", "abcde", "abcdefghijklmnopq"])
def test_reduction_keeps_the_order_and_reports_progress(text):
    heard = []
    with reporting(lambda *event: heard.append(event)):
        assert tree_reduce(letters(text), "".join, "Joining") == text
    assert heard == sorted(set(heard))
    assert (heard[0], heard[-1]) == (("Joining", 0, len(text)), ("Joining", len(text), len(text)))


def test_stream_keeps_the_order_and_reports_its_end():
    heard = []
    with reporting(lambda *event: heard.append(event)):
        assert "".join(stream(letters("abcdefghi"), "Reading")) == "abcdefghi"
    assert (heard[0], heard[-1]) == (("Reading", 0, 9), ("Reading", 9, 9))


@pytest.mark.parametrize("count", [0, 1, 6])
def test_collect_calls_every_number_once(count, tmp_path):
    collect(lambda number: (tmp_path / str(number)).mkdir(), count, "Writing")
    assert sorted(int(path.name) for path in tmp_path.iterdir()) == list(range(count))


@pytest.mark.parametrize("listener", [None, lambda *event: None], ids=["silent", "reporting"])
def test_an_error_in_a_task_reaches_the_caller(listener):
    with reporting(listener), pytest.raises(ZeroDivisionError):
        collect(lambda number: 1 / (number - 3), 6, "Dividing")


def fail_once_the_other_has_started(folder):
    until((folder / "started").exists, seconds=60)
    (folder / "failing").touch()
    raise ValueError("the first task failed")


def write_after_the_failure(folder):
    (folder / "started").touch()
    until((folder / "failing").exists, seconds=60)
    time.sleep(0.5)
    (folder / "written").touch()


def test_no_task_is_still_running_when_a_failure_is_raised(tmp_path):
    # The two tasks must overlap, so each gets a thread or a worker of its own.
    client = active_client()
    workers = list(client.nthreads()) if client else ["unused", "unused"]
    steps = fail_once_the_other_has_started, write_after_the_failure
    tasks = []
    for step, worker in zip(steps, workers, strict=True):
        with dask.annotate(workers=worker):
            tasks.append(dask.delayed(step)(tmp_path))
    with dask.config.set(num_workers=2), pytest.raises(ValueError, match="the first task failed"):
        tree_reduce(tasks, list, "Writing")
    assert (tmp_path / "written").exists()


def slow_inverse(number):
    time.sleep(0.25)
    return 1 / (8 - number)


WAYS = {
    "collect": lambda count: collect(slow_inverse, count, "Dividing"),
    "ordered_map": lambda count: list(ordered_map(slow_inverse, range(count), "Dividing")),
    "stream": lambda count: list(stream(delayed_calls(slow_inverse, count), "Dividing")),
}


@pytest.mark.parametrize("_anywhere", ["threads"], indirect=True)
@pytest.mark.parametrize("way", WAYS)
def test_the_cluster_is_freed_without_the_garbage_collector(way, client, request):
    request.addfinalizer(gc.enable)
    gc.disable()
    with reporting(lambda *event: None):
        assert WAYS[way](8) == [1 / (8 - number) for number in range(8)]
        forgets_every_task(client)
        with pytest.raises(ZeroDivisionError) as _kept_with_its_frames:
            WAYS[way](10)
        forgets_every_task(client)
