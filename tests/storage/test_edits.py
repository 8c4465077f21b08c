import shutil
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pytest

import dxnv
from dxnv.storage.staging import TABLE, Destination


def write(location, content, *, is_editable=True):
    output = Destination.claim(location, TABLE, overwrite=True, is_editable=is_editable)
    with output.staged() as staging:
        put(staging, content)


def put(location, content):
    fs, path = fsspec.url_to_fs(location)
    fs.pipe_file(path, content)


def get(location):
    with fsspec.open(location) as file:
        return file.read()


@pytest.fixture(params=["", "memory://"])
def folder(request, tmp_path):
    return f"{request.param}{tmp_path}"


@pytest.mark.filterwarnings("error")
def test_a_table_is_replaced_until_it_is_edited(folder):
    table = f"{folder}/batch.xlsx"
    for content in b"first", b"second":
        write(table, content)
        assert get(table) == content
    put(table, b"typed!")
    for is_editable in True, False:
        with pytest.raises(FileExistsError, match=r"batch\.xlsx has been edited"):
            write(table, b"third", is_editable=is_editable)
    assert get(table) == b"typed!"


def test_an_edit_during_the_work_is_kept(folder):
    write(table := f"{folder}/batch.csv", b"first")
    output = Destination.claim(table, TABLE, overwrite=True, is_editable=True)
    put(table, b"typed")
    with pytest.raises(FileExistsError, match="edited"), output.staged() as staging:
        put(staging, b"second")
    assert get(table) == b"typed"


def test_a_table_without_a_checksum_is_kept_under_a_free_name(folder):
    put(f"{folder}/batch.kept-1.csv", b"older")
    put(table := f"{folder}/batch.csv", b"typed")
    with pytest.warns(UserWarning, match=r"kept as .*batch\.kept-2\.csv"):
        write(table, b"new")
    names = "batch.kept-1.csv", "batch.kept-2.csv", "batch.csv"
    assert [get(f"{folder}/{name}") for name in names] == [b"older", b"typed", b"new"]


@pytest.fixture
def pipeline(tmp_path):
    return {
        "output": tmp_path / "run",
        "data": {"generate": {"kind": "regression", "rows": 80, "columns": 2, "labels": 20}},
        "model": {"method": "nystrom-regressor", "n_components": 5, "gamma": 1.0},
        "evaluate": {"output": "doubts.csv", "folds": 2},
        "predict": {"top": 3},
        "suggest": {"n": 3},
    }


@pytest.mark.slow
@pytest.mark.parametrize("name", ["suggestions.csv", "doubts.csv", "top.csv"])
def test_a_run_keeps_an_edited_table_and_goes_on_once_it_is_moved(pipeline, name):
    table = Path(dxnv.run(pipeline).path, name)
    pd.read_csv(table).assign(label=7.25).to_csv(table, index=False)
    assert dxnv.run(pipeline).state == "done"
    shutil.rmtree(table.with_name("model.zarr"))
    del pipeline["predict"]
    with pytest.raises(FileExistsError, match=f"{name} has been edited"):
        dxnv.run(pipeline, overwrite=True)
    assert (pd.read_csv(table).label == 7.25).all()
    table.rename(table.parent.with_name(name))
    assert dxnv.run(pipeline, overwrite=True).state == "done"
    assert not list(table.parent.glob("*kept*"))


@pytest.mark.slow
def test_a_run_without_checksums_keeps_what_may_have_been_typed(pipeline):
    run = Path(dxnv.run(pipeline).path)
    for checksum in run.glob(".*.dxnv"):
        checksum.unlink()
    typed = (run / "suggestions.csv").read_text().replace(",\n", ",7.25\n")
    (run / "suggestions.csv").write_text(typed)
    shutil.rmtree(run / "model.zarr")
    with pytest.warns(UserWarning, match="may have been edited"):
        dxnv.run(pipeline)
    assert {path.name: path.read_text() for path in run.glob("*kept*")} == {
        "suggestions.kept-1.csv": typed
    }


@pytest.mark.parametrize("name", ["batch.csv", "batch.parquet"])
def test_overwrite_spares_a_batch_that_has_been_filled_in(cli, name):
    np.save("rows.npy", np.arange(40.0).reshape(20, 2))
    line = f"suggest rows.npy --goal random -o {name} --overwrite -n"
    assert [cli(f"{line} {n}").code for n in (3, 4)] == [0, 0]
    read, save = (pd.read_csv, "to_csv") if "csv" in name else (pd.read_parquet, "to_parquet")
    getattr(read(name).assign(label=1.0), save)(name, index=False)
    result = cli(f"{line} 5")
    assert (result.code, "has been edited" in result.err) == (2, True)
    assert read(name).label.tolist() == [1] * 4
