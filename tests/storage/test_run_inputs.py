"""What a run makes of hidden files among its inputs, and of inputs that cannot be listed."""

from pathlib import Path

import pytest

import dxnv
from dxnv.pipeline import input_fingerprints
from dxnv.storage.listings import content_fingerprint
from dxnv.storage.shared_access import signature
from tests.support.stores import problem, snapshot, write_dataset, write_group

X, TRUTH, _ = problem(120)
MODEL = {"method": "nystrom-regressor", "n_components": 8, "gamma": 0.2, "selection": "uniform"}


@pytest.mark.parametrize("is_of_the_release", [False, True])
@pytest.mark.slow
def test_a_run_is_kept_whether_or_not_it_counted_hidden_files(
    tmp_path, monkeypatch, is_of_the_release
):
    monkeypatch.chdir(tmp_path)
    pipeline = {"output": "run", "data": {"path": write_group("d.zarr", X, TRUTH)}, "model": MODEL}
    Path("d.zarr/.DS_Store").write_text("icons")
    with monkeypatch.context() as release:
        if is_of_the_release:
            release.setattr(
                input_fingerprints,
                "content_fingerprint",
                lambda path, **_: content_fingerprint(path, with_hidden=True),
            )
        dxnv.run(pipeline)
    if not is_of_the_release:
        Path("d.zarr/.DS_Store").write_text("other icons")
    model = snapshot(Path("run/model.zarr"))
    assert dxnv.run(pipeline | {"report": {"title": "Again"}}).state == "done"
    assert snapshot(Path("run/model.zarr")) == model


def test_a_run_reads_a_store_on_a_web_server(site):
    write_group(site.folder / "d.zarr", X, TRUTH)
    data = {"path": f"{site.url}/d.zarr"}
    assert dxnv.run({"output": site.folder / "run", "data": data, "model": MODEL}).state == "done"


@pytest.mark.slow
def test_workers_can_compare_a_store_that_cannot_be_listed(bucket):
    urls = [write_dataset(f"{bucket.url}/{name}.zarr", 1, ["X"]) for name in "ab"]
    bucket.denied = {"list"}
    assert signature(urls[0]) == signature(urls[0]) != signature(urls[1])
