"""The input contract: what holds for every kind of source."""

import re
from dataclasses import fields

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import dxnv
from dxnv._messages import UserError
from dxnv.formats.read_options import INTERNAL_FIELDS, ReadOptions
from tests.support.containers import CONTAINERS, read

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TABLE = pd.DataFrame(
    {
        "a": [1.5, -9, 2.5, 3.5, 4.5, 0.25],
        "b": [7.5, 6.25, -9, 5.5, 8.5, 9.75],
        "y": [1.0, 2, -9, 1, 2, 1],
        "key": [15, 14, 13, 12, 11, 10],
        "site": [1, 1, 2, 2, 3, 3],
    }
)
FEATURES = TABLE[["a", "b"]].to_numpy()

TABLES = {"table.csv", "table.parquet", "table.xlsx"}
DELIMITED = {"table.csv", "molecules.csv"}
MOLECULES = {"molecules.csv", "molecules.smi"}
CUBES = {"cube.zarr", "bands.zarr"}
GRIDS = CUBES | {"scene.tif"}
GRAPHS = MOLECULES | {"graphs.zarr", "tudataset", "edges.txt"}
STORES = {name for name in CONTAINERS if name.endswith((".zarr", ".tif"))}
TEXT = DELIMITED | {"molecules.smi", "rows.svm", "tudataset", "edges.txt"}
LABELLED = set(CONTAINERS) - {"edges.txt"}
WITH_IDS = LABELLED - GRIDS - {"rows.svm", "tudataset"}


def has_the_target(found, _):
    assert_array_equal(found["y"], TABLE["y"])


def has_the_ids(found, _):
    assert_array_equal(found["id"], TABLE["key"])


def has_the_groups(found, _):
    assert_array_equal(found["groups"], TABLE["site"])


def has_the_kept_column(found, _):
    assert_array_equal(found["site"], TABLE["site"])


def lacks_the_first_column(found, name):
    if name not in GRAPHS:
        assert_array_equal(found["X"][:, 0], TABLE["b"])


def has_classes(found, _):
    assert [float(name) for name in found["y"]] == TABLE["y"].tolist()
    assert isinstance(found["y"][0], str)


def lacks_the_marks(found, name):
    assert_array_equal(found["y"], TABLE["y"].replace(-9, np.nan))
    if name not in GRAPHS:
        assert_array_equal(found["X"][:, :2], np.where(FEATURES == -9, np.nan, FEATURES))


def keeps_the_marks(found, name):
    assert_array_equal(found["y"], TABLE["y"])
    if name not in GRAPHS:
        assert_array_equal(found["X"][:, :2], FEATURES)


def has_the_new_label(found, _):
    assert found["y"][0] == 5


def has_only_b(found, name):
    assert_array_equal(found["X"], TABLE[["b"]] if name != "bands.zarr" else FEATURES)


def has_two_rows(found, _):
    assert len(found["X"]) in (2, 4)


def counts_from_zero(found, _):
    assert_array_equal(found["X"], np.c_[np.zeros(6), FEATURES])


MISREAD = object()
"""For an option whose value is wrong for the file, so that applying it must change the outcome."""

UNCHANGED = object()
"""For an option that finds nothing to change in this table. Other tests give it something."""

OPTIONS = {
    "target": (["y"], LABELLED, has_the_target),
    "id": ("key", WITH_IDS, has_the_ids),
    "groups": ("site", WITH_IDS, has_the_groups),
    "time": ("b", LABELLED - GRAPHS - {"rows.svm"}, UNCHANGED),
    "keep": (["site"], WITH_IDS, has_the_kept_column),
    "drop": (["a"], LABELLED - {"rows.svm", "tudataset", "graphs.zarr"}, lacks_the_first_column),
    "text": (["y"], LABELLED, has_classes),
    "missing": (["-9"], LABELLED, lacks_the_marks),
    "not_missing": (["-9"], LABELLED, keeps_the_marks),
    "labels": (["labels.csv"], set(CONTAINERS), has_the_new_label),
    "smiles": ("b", MOLECULES | TABLES, MISREAD),
    "format": ("numpy", set(CONTAINERS) - STORES, MISREAD),
    "encoding": ("utf-16", TEXT, MISREAD),
    "delimiter": ("|", DELIMITED, MISREAD),
    "decimal": (",", TABLES | MOLECULES, MISREAD),
    "header": (False, MOLECULES | DELIMITED | {"table.xlsx"}, MISREAD),
    "skip_lines": (2, DELIMITED | {"table.xlsx"}, MISREAD),
    "day_first": (True, TABLES, UNCHANGED),
    "first_index": (0, {"rows.svm"}, counts_from_zero),
    "variables": (["b"], GRIDS, has_only_b),
    "feature_dim": ("north", CUBES, MISREAD),
    "by_position": (True, set(), None),
    "tolerance": (0.1, set(), None),
    "crs": ("EPSG:4326", set(), None),
}
"""For each option: a value, the sources that apply it, and the check that they did."""

SPECIAL_VALUES = {
    ("drop", "arrays.npz"): ["1"],
    ("drop", "dataset.zarr"): ["1"],
    ("drop", "bands.zarr"): ["image[a]"],
    ("variables", "bands.zarr"): ["image"],
    ("format", "arrays.npz"): "parquet",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("containers")
    for name, save in CONTAINERS.items():
        save(TABLE, str(folder / name))
    (folder / "labels.csv").write_text("row,north,east,label\n0,0,0,5\n")
    return folder


def test_every_option_is_in_the_table():
    assert set(OPTIONS) == {one.name for one in fields(ReadOptions)} - set(INTERNAL_FIELDS)


@pytest.mark.parametrize("name", CONTAINERS)
@pytest.mark.slow
def test_every_option_is_applied_or_refused(folder, name, monkeypatch):
    monkeypatch.chdir(folder)
    usual = {"target": ["y"]} if name in LABELLED else {"format": "edges"}
    for option, (value, applying, check) in OPTIONS.items():
        options = usual | {option: SPECIAL_VALUES.get((option, name), value)}
        if (option, name) == ("drop", "cube.zarr"):
            options["variables"] = ["a", "b"]
        if option == "not_missing" and name in applying:
            options["like"] = dxnv.read(name, missing=-9, **usual)
        if name not in applying:
            with pytest.raises(UserError, match=re.escape(f"--{option.replace('_', '-')} (")):
                read(name, **options)
        elif check is UNCHANGED or (option == "decimal" and name in TABLES - DELIMITED):
            has_the_target(read(name, **options), name)
        elif check is MISREAD:
            with pytest.raises((UserError, OSError)):
                read(name, **options)
        else:
            check(read(name, **options), name)


@pytest.mark.parametrize("option", ["--labels l.csv", "--delimiter ,", "--tolerance 1"])
def test_predict_refuses_what_it_cannot_use(cli, option):
    TABLE.to_parquet("t.parquet")
    dxnv.save(dxnv.NystromRegressor(3, "rbf").fit(TABLE[["a", "b"]], TABLE["y"]), "m.zarr")
    assert f"{option.split()[0]} (data." in cli(f"predict m.zarr t.parquet p.csv {option}").err
    assert "the model needs" in cli("predict m.zarr t.parquet p.csv --drop a").err


def test_an_option_may_be_meant_for_the_unlabelled_rows_or_the_labels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_parquet("t.parquet")
    TABLE.to_csv("t.csv", sep="~", index=False)
    _, unlabelled = read("t.parquet", "t.csv", target=["y"], delimiter="~")
    assert_array_equal(unlabelled["X"][:, :2], FEATURES)
    assert_array_equal(
        read("t.parquet", id="key", target=["y"], labels=["t.csv"], delimiter="~")["y"], TABLE["y"]
    )


FRAMES = {
    "pandas": lambda table: table,
    "nullable": lambda table: table.convert_dtypes(),
    "dask": lambda table: dd.from_pandas(table, 3),
    "polars": pl.from_pandas,
    "lazy polars": lambda table: pl.from_pandas(table).lazy(),
    "arrow": pa.Table.from_pandas,
    "arrow batch": pa.RecordBatch.from_pandas,
    "xarray": xr.DataArray,
}
NAMED = [
    "table.csv",
    "table.xlsx",
    "table.parquet",
    "imported.zarr",
    "anndata.zarr",
    "cube.zarr",
    "scene.tif",
]


def fitted(container, table, path):
    learner = dxnv.NystromRegressor(20, "rbf", 0.2, 1e-3, selection="uniform", random_state=0)
    if container in FRAMES:
        return learner.fit(FRAMES[container](table.drop(columns=["y", "key", "site"])), table["y"])
    CONTAINERS[container](table, path)
    ids = {} if container in GRIDS else {"id": "key", "groups": "site"}
    with dxnv.read(path, target="y", **ids) as data:
        return learner.fit(data)


def predictions(model, container, table, path):
    if container in FRAMES:
        return np.asarray(model.predict(FRAMES[container](table)))
    CONTAINERS[container](table, path)
    dxnv.predict(model, path, f"{path}-out.parquet")
    return pd.read_parquet(f"{path}-out.parquet")["prediction"]


def random_table(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(40, 4)) * [1, 10, 0.1, 3], columns=list("abcd"))
    table = table.assign(y=table["a"] - table["b"] / 5 + table["c"] * table["d"])
    return table.assign(a=table["a"].mask(rng.random(40) < 0.1), key=range(40), site=1)


def check_round(folder, seed, first, second, order, later_order):
    table = random_table(seed)
    X = table[list("abcd")].to_numpy()
    expected = fitted("pandas", table, None).predict(X)
    model = fitted(first, table[[*order, "y", "key", "site"]], f"{folder}/1-{first}")
    later = table.assign(extra=7.5)[[*later_order, "y", "key", "site"]]
    assert_allclose(predictions(model, second, later, f"{folder}/2-{second}"), expected, atol=1e-4)


@settings(max_examples=25)
@given(
    seed=st.integers(0, 999),
    first=st.sampled_from([*FRAMES, *NAMED]),
    second=st.sampled_from([*FRAMES, *NAMED, "sparse-anndata.zarr"]),
    order=st.permutations("abcd"),
    later_order=st.permutations([*"abcd", "extra"]),
)
@pytest.mark.slow
def test_any_container_and_order_of_columns_gives_the_same_predictions(
    tmp_path_factory, seed, first, second, order, later_order
):
    check_round(tmp_path_factory.mktemp("round"), seed, first, second, order, later_order)


@pytest.mark.parametrize("container", [*FRAMES, *NAMED, "bands.zarr"])
def test_each_container_matches_by_name_and_names_what_it_lacks(tmp_path, container):
    check_round(tmp_path, 0, container, container, "badc", ["extra", *"dcba"])
    model = fitted(container, random_table(0), f"{tmp_path}/3-{container}")
    lacking = random_table(0).drop(columns="c")
    with pytest.raises(UserError, match=r"(no column|Unknown variable) '(image\[)?c\]?'"):
        predictions(model, container, lacking, f"{tmp_path}/4-{container}")


@pytest.mark.parametrize("container", ["arrays.npz", "rows.svm", "dataset.zarr"])
def test_a_source_without_names_is_matched_by_position(tmp_path, container):
    table = random_table(0)
    model = fitted("pandas", table, None)
    found = predictions(model, container, table, f"{tmp_path}/{container}")
    assert_allclose(found, model.predict(table), atol=1e-9)


@pytest.mark.parametrize("container", ["sparse-anndata.zarr", "bands.zarr", "imported.zarr"])
def test_the_array_of_an_opened_dataset_is_matched_by_name(tmp_path, container):
    table = random_table(0)
    CONTAINERS[container](table, f"{tmp_path}/1.zarr")
    CONTAINERS[container](table[list(table)[::-1]], f"{tmp_path}/2.zarr")
    X, reversed_X = (dxnv.open_dataset(tmp_path / f"{number}.zarr")[0] for number in (1, 2))
    model = dxnv.NystromRegressor(20, "rbf", 0.2, selection="uniform").fit(X, table["y"])
    assert_allclose(model.predict(reversed_X), model.predict(X.compute()), atol=1e-9)
    assert model.n_features_in_ == X.shape[1]
