import threading
from dataclasses import replace

import dask.array as da
import numpy as np
import pytest

from dxnv import (
    FaLKClassifier,
    FourierFeatures,
    Graphs,
    NystromClassifier,
    NystromFeatures,
    StreamingCCA,
    WeisfeilerLehman,
    XNVClassifier,
    XNVRegressor,
)
from dxnv.engine import memory
from dxnv.engine.arrays import block_rows
from dxnv.engine.memory import BlockSizes, DataShape, Host, driver_limit, hosted_by
from dxnv.jobs.cross_validation import cross_validation_memory

LEARNERS = pytest.mark.parametrize(
    "learner",
    [XNVClassifier(), NystromClassifier(), FaLKClassifier(store="cells")],
    ids=lambda learner: type(learner).__name__,
)


def unreadable(shape, chunks):
    return da.zeros(shape, chunks=chunks).map_blocks(lambda _: 1 / 0, dtype=float)


@pytest.mark.parametrize(
    "model",
    [XNVRegressor(10**6), NystromFeatures(10**6), FourierFeatures(10**8), StreamingCCA()],
    ids=lambda model: type(model).__name__,
)
def test_a_job_too_large_for_this_machine_is_refused_before_any_read(model):
    X = unreadable((10**6, 10**6), (10**4, -1))
    with pytest.raises(ValueError, match=r"needs about [\d.]+ \w+B .* has [\d.]+ \w+B"):
        model.fit(X, X[:, 0])


@pytest.mark.usefixtures("client")
@pytest.mark.parametrize(
    ("n_components", "chunk_rows", "hint"),
    [(5000, 10**5, "lower n_components"), (10, 10**7, "use smaller chunks")],
)
def test_a_job_too_large_for_a_worker_is_refused_with_both_sizes(n_components, chunk_rows, hint):
    X = unreadable((10**7, 10), (chunk_rows, -1))
    with pytest.raises(ValueError, match=rf"needs about [\d.]+ GiB .* to 0.93 GiB.*{hint}"):
        XNVRegressor(n_components).fit(X, X[:, 0])


def needed(learner, n_rows, n_columns, **labels):
    """The limit of a worker that fits and cross-validates alone, with every row labelled."""
    shape = replace(DataShape(n_rows, n_columns, 4 * n_columns, n_labelled=n_rows), **labels)
    size = block_rows(n_rows, shape.row_bytes)
    blocks = BlockSizes(shape.block_bytes(size), -(-n_rows // size))
    estimate = learner._memory_estimate(shape) | cross_validation_memory(learner, shape)
    return driver_limit(estimate.driver_bytes(blocks, n_threads=1))


@LEARNERS
@pytest.mark.parametrize("n_rows", [10**4, 10**6])
@pytest.mark.parametrize(("n_columns", "n_classes"), [(4, 2), (768, 2), (32, 1000)])
def test_the_defaults_are_accepted_by_a_worker_of_1_gb(
    learner, n_rows, n_columns, n_classes, request
):
    if isinstance(learner, FaLKClassifier) and (n_rows, n_columns) == (10**6, 768):
        reason = "FaLK's projection for a million rows of 768 columns is above the limit."
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True))
    assert needed(learner, n_rows, n_columns, n_classes=n_classes) <= 1e9


@LEARNERS
@pytest.mark.parametrize("more", [{"n_classes": 4000}, {"n_targets": 4000}])
def test_projections_count_columns_classes_and_targets(learner, more):
    narrow = needed(learner, 8000, 16, n_classes=2)
    assert needed(learner, 8000, 16, **more) > narrow + 5e7
    assert needed(learner, 8000, 1000, n_classes=2) > narrow + 2e7


def test_classes_that_only_the_survey_finds_are_refused_before_the_next_pass():
    X = da.random.default_rng(0).random((9000, 2), chunks=3000)
    y = da.arange(9000, chunks=3000)
    with hosted_by(Host("the driver", n_threads=1, memory_limit=10**9)):
        XNVClassifier(20, kernel="rbf").fit(X, y % 2)
        with pytest.raises(ValueError, match=r"needs about [\d.]+ GiB .* the driver has 0.93 GiB"):
            XNVClassifier(20, kernel="rbf").fit(X, y % 4000)


def test_a_job_is_refused_where_dask_would_pause_its_driver():
    X = np.random.default_rng(0).random((50, 2))
    small = Host("the driver", n_threads=1, memory_limit=550 * 10**6)
    with hosted_by(small), pytest.raises(ValueError, match="Raise the memory limit"):
        XNVRegressor(5).fit(X, X[:, 0])


def test_partitions_too_large_for_the_driver_are_refused_and_automatic_ones_are_not():
    nodes = np.zeros(200_001, int)
    graph = Graphs(nodes, nodes[:0])
    with hosted_by(Host("the driver", n_threads=1, memory_limit=10**9)):
        assert WeisfeilerLehman(40, n_features=8).fit_transform(graph).sum() == 41 * 200_000
        with pytest.raises(ValueError, match="lower partition_size"):
            WeisfeilerLehman(40, n_features=8, partition_size=10**6).fit_transform(graph)


@pytest.mark.parametrize(("limit", "is_trimmed"), [(10**6, True), (10**15, False), (None, False)])
def test_the_heap_is_trimmed_only_near_the_limit(monkeypatch, limit, is_trimmed):
    trimmed = threading.Event()
    monkeypatch.setattr(memory, "trim_heap", trimmed.set)
    with memory.trimming_heap_near(limit):
        assert trimmed.wait(30 if is_trimmed else 0.1) == is_trimmed
    assert "dxnv-heap" not in [thread.name for thread in threading.enumerate()]
