from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_svmlight_file

import dxnv
from tests.support.stores import FAST, problem, snapshot, write_group
from tests.support.tables import Form, features_of, shops

pytestmark = pytest.mark.filterwarnings("ignore:.*were imputed")

SET = "--set n_components=20 --set gamma=0.2 --set random_state=0"
TABLE = shops(200).assign(key=[f"{row:04}" for row in range(200)])


@pytest.fixture
def expected(cli):
    Form().write(TABLE, Path("shops.csv"))
    return dxnv.XNVRegressor(**FAST).fit(X := features_of(TABLE), TABLE["sales"]).predict(X)


def read(name="p.csv"):
    return pd.read_csv(name, dtype={"id": str})


@pytest.mark.slow
def test_a_new_file_in_another_form_and_order_is_predicted_with_its_ids(cli, expected):
    fitted = cli(f"fit xnv-regressor shops.csv m.zarr --target Sales --id key {SET} --json").json
    assert fitted["decisions"] == {
        "area": "number, 22 missing",
        "staff": "number",
        "town": "category, 5 values",
        "opened": "date",
        "owned": "boolean",
        "sales": "target: number, 150 labels",
        "key": "id",
    }
    some = TABLE[TABLE["town"] != "Köln"][["key", "owned", "opened", "town", "staff", "area"]]
    Form(";", ",", encoding="utf-16", dates="%d.%m.%Y", upper=True).write(some, Path("new.csv"))
    assert cli("predict m.zarr new.csv p.csv").code == 0
    assert read()["id"].tolist() == some["key"].tolist()
    assert_allclose(read()["prediction"], expected[some.index], atol=1e-9)
    # A store that was imported on its own has other categories, and is matched by name too.
    assert "category, 4 values" in cli("import new.csv new.zarr --id key").out
    cli("predict m.zarr new.zarr p.zarr")
    assert zarr.open_array("p.zarr/id", mode="r")[:].tolist() == some["key"].tolist()
    assert_allclose(zarr.open_array("p.zarr/prediction", mode="r"), expected[some.index], atol=1e-9)
    cli("import new.csv like.zarr --like m.zarr")
    assert_allclose(dxnv.open_dataset("like.zarr")[0], features_of(some), atol=1e-9)
    assert_allclose(dxnv.load("m.zarr").predict(some), expected[some.index], atol=1e-9)
    assert cli("evaluate m.zarr shops.csv --json").json["scored_rows"] == 150
    assert cli("evaluate m.zarr shops.csv --groups town --json").json["folds"] == 5
    assert not list(Path().glob("*partial*"))


@pytest.mark.parametrize("key", ["key", "row"])
@pytest.mark.parametrize("route", ["file", "store", "import"])
def test_labels_apart_give_the_same_model(cli, expected, key, route):
    labels = TABLE.assign(row=range(200))[[key, "sales"]].sample(frac=1, random_state=0)
    Form(";", ",").write(labels, Path("labels.csv"))
    TABLE.drop(columns="sales").to_parquet("rows.parquet")
    cli(f"import rows.parquet d.zarr --id key {'--labels labels.csv' * (route == 'import')}")
    data = {"file": "rows.parquet --id key", "store": "d.zarr"}.get(route)
    data = f"{data} --labels labels.csv" if data else "d.zarr"
    assert cli(f"fit xnv-regressor {data} m.zarr {SET} --json").json["labels"] == 150
    cli("predict m.zarr rows.parquet p.parquet")
    assert_allclose(pd.read_parquet("p.parquet")["prediction"], expected, atol=1e-9)


def test_more_labels_add_to_the_datas_own_and_misses_are_reported(cli, expected):
    Path("more.csv").write_text("id,sales\n0001,4\n0000,9\nnobody,1\n0005,\n")
    result = cli("import shops.csv d.zarr --target sales --id key --labels more.csv")
    assert "1 of 3 labels have an id that is not in the data, such as line 4 of" in result.err
    assert_array_equal(dxnv.open_dataset("d.zarr")[1], np.r_[9, 4, TABLE["sales"][2:]])


@pytest.mark.parametrize(
    ("line", "labels", "message"),
    [
        ("fit xnv-regressor shops.csv n.zarr", "", "Name the column of labels"),
        ("fit xnv-regressor shops.csv n.zarr --target sale", "", "Did you mean 'sales'"),
        ("fit xnv-regressor shops.csv n.zarr --target town", "", "Use a classifier"),
        ("import shops.csv n.zarr --drop twon", "", "Did you mean 'town'"),
        ("import shops.csv n.zarr --decimal x", "", "must be '.' or ','"),
        ("import shops.csv shops.csv --overwrite", "", "is the input"),
        ("import *.tsv n.zarr", "", "no files in, or like"),
        ("import shops.csv n.zarr --labels l.csv", "row,y\n200,1\n", "line 2 of"),
        ("import shops.csv n.zarr --labels l.csv", "row,y\n3,1\n3,2\n", "two different labels"),
        ("import shops.csv n.zarr --labels l.csv", "key,y\n3,1\n", "name the data's with --id"),
        ("import shops.csv n.zarr --labels l.csv", "row,y,z\n3,1,2\n", "Name it with --target"),
        ("predict m.zarr l.csv p.csv", "area,staff,town,owned\n1,2,x,no\n", "no column 'opened'"),
        ("predict m.zarr l.csv p.csv", "1.5,2\n2.5,3\n", "has no header and 2 columns"),
    ],
)
def test_a_users_error_is_named_and_changes_nothing(cli, expected, line, labels, message):
    dxnv.save(dxnv.XNVRegressor(**FAST).fit(TABLE.iloc[:, :5], TABLE["sales"]), "m.zarr")
    Path("l.csv").write_text(labels)
    before, result = snapshot(Path()), cli(line)
    assert (result.code, message in result.err.splitlines()[-1]) == (2, True), result.err
    assert snapshot(Path()) == before


def test_users_text_stays_text(cli):
    ids = ["=cmd()", "@x", "+1+1", "-7", "\x1b[2J", "plain"]
    table = pd.DataFrame({"id": ids, "[red]\x1b[1m": range(6), "y": ["=a", "b"] * 3})
    table.to_csv("t.csv", index=False)
    fitted = cli("fit xnv-classifier t.csv m.zarr --target y --id id")
    assert "[red]\\x1b[1m" in fitted.out
    assert "\x1b" not in fitted.out + fitted.err
    cli("predict m.zarr t.csv p.csv")
    assert read()["id"].tolist() == ["'=cmd()", "'@x", "'+1+1", *ids[3:]]
    Path("back.csv").write_text("id,y\n'=cmd(),c\n")
    cli("import t.csv d.zarr --target y --id id --labels back.csv")
    assert dxnv.open_dataset("d.zarr")[1][:2].compute().tolist() == ["c", "b"]


def test_a_pipeline_reads_files_and_imports_again_only_what_has_changed(cli, expected, scheduler):
    TABLE[:50].drop(columns="sales").to_parquet("more.parquet")
    Path("extra.csv").write_text("key,sales\n0001,4\n")
    Path("p.toml").write_text(
        'output = "run"\nmodel = {method = "xnv-regressor", n_components = 20, gamma = 0.2}\n'
        '[data]\npath = "shop*.csv"\ntarget = "sales"\nid = "key"\ndrop = "area"\n'
        'labels = "extra.csv"\nunlabeled = "more.parquet"\n[evaluate]\ngroups = "town"\n'
    )
    cli(f"submit p.toml --scheduler {scheduler}")
    assert cli("status run --watch --json").json["metrics"]["scored_rows"] == 151
    assert (
        zarr.open_array("run/predictions.zarr/id", mode="r")[:].tolist()
        == TABLE["key"][:50].tolist()
    )
    assert dxnv.load("run/model.zarr").feature_names_in_.tolist() == ["staff", "opened", "owned"]
    imported = snapshot(Path("run/data.zarr")), Path("run/data.zarr").stat().st_mtime_ns
    Path("extra.csv").write_text("key,sales\n0001,4\n0005,3\n")
    TABLE[:9].to_parquet("more.parquet")
    assert cli("run p.toml --overwrite --json").json["metrics"]["scored_rows"] == 152
    ids = zarr.open_array("run/predictions.zarr/id", mode="r")[:]
    assert ids.tolist() == TABLE["key"][:9].tolist()
    assert imported == (snapshot(Path("run/data.zarr")), Path("run/data.zarr").stat().st_mtime_ns)


def test_a_model_of_plain_arrays_takes_a_table_by_position(cli):
    X, _, y = problem()
    write_group(Path("d.zarr"), X, y)
    cli(f"fit xnv-regressor d.zarr m.zarr {SET}")
    np.savetxt("rows.txt", X)
    cli("predict m.zarr rows.txt p.csv")
    assert_allclose(read()["prediction"], dxnv.load("m.zarr").predict(X))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix], ids=["dense", "sparse"])
@pytest.mark.slow
def test_anndata_opens_as_it_is(cli, form):
    X = problem()[0].astype(np.float32)
    kinds = pd.Categorical(np.where(np.arange(600) < 100, np.where(X[:, 0] > 0, "T", "B"), None))
    obs = pd.DataFrame(
        {"kind": kinds}, index=pd.Index([f"c{row}" for row in range(600)], dtype=object)
    )
    anndata.AnnData(form(X), obs=obs).write_zarr("cells.zarr")
    assert_array_equal(sparse.csr_array(dxnv.open_dataset("cells.zarr")[0].compute()).toarray(), X)
    fitted = cli(f"fit xnv-classifier cells.zarr m.zarr --target kind --id _index {SET} --json")
    assert (fitted.json["labels"], fitted.json["classes"]) == (100, ["B", "T"])
    cli("predict m.zarr cells.zarr p.csv")
    assert read()["id"].tolist() == obs.index.tolist()
    assert (read()["prediction"] == np.where(X[:, 0] > 0, "T", "B")).mean() > 0.9


def by_pandas(**options):
    def load(path):
        table = pd.read_csv(path, float_precision="round_trip", **options)
        y = table.pop("median_house_value" if "latitude" in table else table.columns[-1])
        parts = [pd.get_dummies(one) if one.dtype.kind == "O" else one for _, one in table.items()]
        return pd.concat(parts, axis=1).to_numpy(float), y.to_numpy()

    return load


def by_scikit_learn(path):
    X, y = load_svmlight_file(str(path))
    return X.toarray(), y


PUBLISHED = {
    "adult.data.gz": (
        "--target -1",
        by_pandas(header=None, skipinitialspace=True, na_values="?"),
        0.8,
    ),
    "housing.csv": ("--target median_house_value", by_pandas(), 0.55),
    "winequality-red.csv": ("--target quality", by_pandas(sep=";"), 0.3),
    "heart_scale": ("", by_scikit_learn, 0.8),
    "heart_scale.bz2": ("", by_scikit_learn, 0.8),
    "pendigits.t": ("", by_scikit_learn, 0.9),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_file_is_imported_fitted_and_predicted(cli, public_data, name):
    (flags, load, least), path = PUBLISHED[name], public_data / "formats" / name
    X, y = load(path)
    assert cli(f"import {path} d.zarr {flags}").code == 0
    for found, values in zip(dxnv.open_dataset("d.zarr"), (X, y), strict=True):
        assert_array_equal(found.compute(), values)
    kind = "regressor" if name.endswith(".csv") else "classifier"
    cli(
        f"fit nystrom-{kind} d.zarr m.zarr {SET} --set n_components=60 --set gamma=0.01 "
        "--set selection=uniform"
    )
    assert cli(f"predict m.zarr {path} p.parquet").code == 0
    predictions = pd.read_parquet("p.parquet")["prediction"]
    score = (
        (predictions == y).mean()
        if kind == "classifier"
        else 1 - np.var(predictions - y) / np.var(y)
    )
    assert score > least
