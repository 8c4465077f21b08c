"""Labels from a file reach the right rows, of the data or of the unlabelled set."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import dxnv
from dxnv._messages import UserError
from tests.support.containers import CONTAINERS, read

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
NAN = np.nan
SET = "--set n_components=15 --set gamma=0.2 --set random_state=0"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def join(labels, *, y=(1, 2, 3), keys=None, library_keys=None):
    """The labels of three measured rows and of a library of five, after the file `labels`."""
    for name, table, ids in [
        ("measured.csv", pd.DataFrame({"a": range(3), "y": y}), keys),
        ("library.csv", pd.DataFrame({"a": range(5, 10)}), library_keys),
    ]:
        (table.assign(key=ids) if ids else table).to_csv(name, index=False)
    Path("labels.csv").write_text(labels)
    options = {"target": ["y"], "labels": ["labels.csv"], "id": "key" if keys else None}
    found = read("measured.csv", "library.csv", **options)
    return [None if one["y"] is None else np.nan_to_num(one["y"]).tolist() for one in found]


def test_each_label_goes_to_the_set_that_has_its_id():
    found = join("id,y\nq,7\nb,8\n", keys=list("abc"), library_keys=list("pqrst"))
    assert found == [[1, 8, 3], [0, 7, 0, 0, 0]]


def test_ids_that_both_sets_use_go_to_the_one_that_fits_the_whole_file():
    counters = {"keys": [0, 1, 2], "library_keys": [0, 1, 2, 3, 4]}
    assert join("id,y\n1,7\n4,8\n", **counters) == [[1, 2, 3], [0, 7, 0, 0, 8]]
    found = join("row,id,y\n0,c,7\n", keys=list("abc"), library_keys=list("cbaxy"))
    assert found == [[1, 2, 3], [7, 0, 0, 0, 0]]
    for either in "id,y\n1,7\n", "row,id,y\n1,1,7\n":
        with pytest.raises(UserError, match=r"not certain whether .*other ids"):
            join(either, **counters)


def test_a_row_number_is_used_only_if_it_is_clear_what_it_counts():
    with pytest.warns(UserWarning, match=r"rows beyond .*measured.csv, so it labels .*library.csv"):
        assert join("row,y\n1,7\n4,8\n") == [[1, 2, 3], [0, 7, 0, 0, 8]]
    for y in [1, 2, 3], [1, NAN, 3]:
        with pytest.raises(UserError, match=r"not certain whether.*--id"):
            join("row,y\n1,7\n", y=y)
    assert join("row,y\n1,7\n", y=[NAN] * 3) == [[0, 7, 0], None]


def test_low_row_numbers_are_the_datas_beside_a_far_larger_set():
    Path("t.csv").write_text("a,y\n1,5\n2,\n3,\n")
    pd.DataFrame({"a": range(500)}).to_csv("library.csv", index=False)
    Path("l.csv").write_text("row,y\n1,6\n2,7\n")
    data, library = read("t.csv", "library.csv", target=["y"], labels=["l.csv"])
    assert (data["y"].tolist(), library["y"]) == ([5, 6, 7], None)


def test_suggestions_for_another_set_never_replace_labels_by_their_row_numbers():
    Path("t.csv").write_text("a,y\n1,5\n2,6\n")
    Path("next.csv").write_text("row,id,y\n1,Z7,9\n")
    with pytest.raises(UserError, match=r"It has ids, but the data has none"):
        read("t.csv", target=["y"], labels=["next.csv"])


def test_text_labels_join_boolean_classes():
    pd.DataFrame({"a": [1, 2, 3], "y": [True, None, None]}).to_parquet("t.parquet")
    Path("l.csv").write_text("row,y\n1,FALSE\n")
    assert read("t.parquet", target=["y"], labels=["l.csv"])["y"].tolist() == [True, False, None]


@pytest.mark.parametrize("kind", ["table.csv", "sparse-anndata.zarr", "molecules.csv"])
@pytest.mark.slow
def test_suggestions_on_a_library_are_filled_in_and_learned_from(cli, kind):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 2)), columns=["a", "b"])
    table = table.assign(key=[f"K{at}" for at in range(80)], y=table["a"] - table["b"])
    CONTAINERS[kind](table[:20], f"measured-{kind}")
    CONTAINERS[kind](table[20:][["key", "b", "a"]], f"library-{kind}")
    data = f"measured-{kind} --target y --id key --unlabeled library-{kind}"
    cli(f"fit xnv-regressor {data} m.zarr {SET}")
    if kind == "molecules.csv":  # Its few distinct molecules are all fitted, and never suggested.
        table[25:30].assign(row=range(5, 10)).rename(columns={"key": "id"})[["row", "id"]].to_csv(
            "next.csv", index=False
        )
    else:
        cli(f"suggest m.zarr library-{kind} -n 5 -o next.csv")
    chosen = pd.read_csv("next.csv")
    chosen.assign(y=table["y"].to_numpy()[20 + chosen["row"]]).to_csv("next.csv", index=False)
    assert cli(f"fit xnv-regressor {data} n.zarr --labels next.csv {SET} --json").code == 0

    is_labelled = (table.index < 20) | table.index.isin(20 + chosen["row"])
    together = table.assign(y=table["y"].where(is_labelled))
    if kind == "molecules.csv":  # The molecules follow each file's own row numbers.
        sizes = np.r_[np.arange(20), np.arange(60)] % 7 + 1
        together.assign(smiles=["C" * size + "O" for size in sizes]).to_csv(
            f"all-{kind}", index=False
        )
    else:
        CONTAINERS[kind](together, f"all-{kind}")
    cli(f"fit xnv-regressor all-{kind} expected.zarr --target y --id key {SET}")
    for model in "n", "expected":
        cli(f"predict {model}.zarr all-{kind} {model}.csv")
    assert_allclose(
        *(pd.read_csv(f"{one}.csv")["prediction"] for one in ("n", "expected")), atol=1e-6
    )


def test_a_pipeline_joins_labels_to_its_unlabelled_rows():
    join("id,y\nq,7\nr,8\n", keys=list("abc"), library_keys=list("pqrst"))
    data = {"path": "measured.csv", "unlabeled": "library.csv", "labels": "labels.csv"}
    model = {"method": "nystrom-regressor", "kernel": "rbf", "selection": "uniform"}
    run = dxnv.run({"output": "run", "data": data | {"target": "y", "id": "key"}, "model": model})
    assert (dxnv.load("run/model.zarr").n_labeled_, run.metrics["scored_rows"]) == (5, 5)


def test_a_point_goes_to_the_cell_whose_bounds_hold_it():
    edges = pd.date_range("2020-01-01", periods=5, freq="MS").to_numpy()
    cube = xr.Dataset({name: ("time", np.ones(4)) for name in "ab"}, {"time": edges[:-1]})
    cube["time_bnds"] = ("time", "side"), np.c_[edges[:-1], edges[1:]]
    cube["time"].attrs["bounds"] = "time_bnds"
    cube["time"].encoding["units"] = "days since 2020-01-01"
    cube.to_zarr("cube.zarr", consolidated=False)
    Path("l.csv").write_text("time,v\n2020-01-20,1\n2020-03-01,3\n2020-04-29,4\n2019-12-30,9\n")
    assert_array_equal(read("cube.zarr", labels=["l.csv"])["y"], [1, NAN, 3, 4])
