"""What counts as a class: its spellings, NA, 0 and -1, from Python and from files."""

from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import dxnv
from dxnv._messages import UserError
from tests.support.containers import read
from tests.support.scenes import write_raster

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
NAN = np.nan
RNG = np.random.default_rng(0)
X = RNG.normal(size=(120, 2))
CLEAN = np.where(X[:, 0] > 0, "wood", "grass").astype(object)
TYPED = np.where(X[:, 0] > 0, np.resize(["wood", "Wood", "wood ", "wood", "WOOD."], 120), CLEAN)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def quick_model(**parameters):
    return dxnv.NystromClassifier(15, "rbf", 0.2, 0.01, random_state=0, **parameters)


def saved(text, name="t.csv"):
    Path(name).write_text(text.replace(" / ", "\n") + "\n")
    return name


@pytest.mark.parametrize(
    "model",
    [
        quick_model(class_weight={"Wood": 2}),
        pytest.param(dxnv.XNVClassifier(20, random_state=0), marks=pytest.mark.slow),
        pytest.param(dxnv.FaLKClassifier(random_state=0), marks=pytest.mark.slow),
    ],
)
def test_spellings_give_the_model_that_clean_labels_do(model):
    expected = model.fit(X, CLEAN).predict_proba(X)
    with pytest.warns(UserWarning, match="'WOOD.' and 'Wood' and 'wood ' as 'wood'"):
        model.fit(da.from_array(X, (7, 2)), da.from_array(TYPED, 7))
    assert model.classes_.tolist() == ["grass", "wood"]
    assert_allclose(model.predict_proba(X), expected, atol=0.02)
    assert model.score(X, TYPED) == model.score(X, CLEAN)


@pytest.mark.slow
def test_scores_and_shares_count_spellings_as_one(cli):
    model = quick_model().fit(X, np.char.capitalize(CLEAN.astype(str)))
    dxnv.save(model, "m.zarr")
    shares = [dxnv.estimate(model, X, y).estimate for y in (CLEAN, TYPED)]
    assert_allclose(*shares)
    for name, y in ("clean", CLEAN), ("typed", TYPED):
        group = zarr.create_group(f"{name}.zarr")
        group.create_array("X", data=X)
        group.create_array("y", shape=y.shape, dtype=str)[:] = y
    scores = [
        cli(f"evaluate m.zarr {one}.zarr --folds 3 --json").json for one in ("clean", "typed")
    ]
    assert scores[0] == scores[1]


def test_short_codes_that_differ_in_case_are_refused_unless_they_must_be_classes():
    with pytest.raises(UserError, match="'M' and 'm' differ only in letter case"):
        quick_model().fit(X, np.resize(["M", "m", "F"], 120))
    for classes in ["AA", "Aa", "aa"], list("ABCDEFGHIJabcdefghij"), ["''", ".", "1.1", "1.10"]:
        assert quick_model().fit(X, np.resize(classes, 120)).classes_.tolist() == classes
    assert len(quick_model().fit(X, np.resize(["no", "No", "yes", " "], 120)).classes_) == 2


def two_batches(first, second, **options):
    saved("a / 1 / 2 / 3 / 4 / 5")
    for name, start, labels in ("1.csv", 0, first), ("2.csv", 2, second):
        pd.DataFrame({"row": start + np.arange(len(labels)), "y": labels}).to_csv(name, index=False)
    y = read("t.csv", labels=["1.csv", "2.csv"], target=["y"], **options)["y"]
    return quick_model().fit(np.eye(5), y).classes_.tolist()


@pytest.mark.parametrize(
    ("first", "second", "classes"),
    [
        (["True", "False"], ["TRUE", "FALSE"], ["False", "True"]),
        (["yes", "no"], ["TRUE", "FALSE"], ["no", "yes"]),
        ([1, 0], ["TRUE", "FALSE"], [0, 1]),
        ([1, 2], [1, 2, "other"], ["1", "2", "other"]),
        (["01", "x"], [1, 1], ["1", "x"]),
        (["1-5", "6-10"], ["5-Jan", "10-Jun"], ["1-5", "6-10"]),
    ],
)
def test_a_second_batch_has_the_classes_of_the_first(first, second, classes):
    assert two_batches(first, second) == classes


def test_a_word_may_join_true_and_false():
    pd.DataFrame({"a": [1, 2, 3], "y": [True, False, None]}).to_parquet("t.parquet")
    found = read("t.parquet", target=["y"], labels=[saved("row,y / 2,unsure")])
    assert found["y"].tolist() == ["True", "False", "unsure"]


def test_na_is_a_class_where_empty_cells_mark_unlabelled_rows():
    def labels(*values, **options):
        text = " / ".join(["a,y", *(f"1,{value}" for value in values)])
        return read(saved(text), target=["y"], **options)["y"].tolist()

    assert labels("Asia", "NA", "", "N/A") == ["Asia", "NA", None, None]
    assert labels("oak", "NA", "ash") == ["oak", None, "ash"]
    assert labels("TRUE", "NA", "") == ["TRUE", None, None]
    assert_array_equal(labels(1, "NA", ""), [1, NAN, NAN])
    with pytest.raises(UserError, match="'NA' could be a class or mean no label"):
        labels("EU", "NA")
    assert labels("EU", "NA", not_missing=["NA"]) == ["EU", "NA"]
    assert labels("EU", "NA", missing=["NA"]) == ["EU", None]


def test_a_mark_of_0_for_features_removes_no_real_label(cli):
    def y_of(text, **options):
        return read(saved(text), target=["y"], **{"missing": ["0"]} | options)["y"]

    assert_array_equal(y_of("a,y / 5,0 / 2,1"), [NAN, 1])
    assert_array_equal(y_of("a,y / 0,0 / 2,1 / 3,"), [0, 1, NAN])
    assert_array_equal(y_of("a / 0 / 2", labels=[saved("row,y / 0,1 / 1,0", "l.csv")]), [1, 0])
    either = "a,y / 0,0 / 2,1"
    with pytest.raises(UserError, match=r"--not-missing y=0.*--missing y=0"):
        y_of(either)
    assert_array_equal(y_of(either, missing=["0", "y=0"]), [NAN, 1])
    assert_array_equal(y_of(either, not_missing=["y=0"]), [0, 1])

    cli(f"import {saved('a,y / 0,0 / 2,1 / 3,')} d.zarr --target y --missing 0")
    assert_array_equal(read(saved("a,y / 5,0 / 2,1"), like="d.zarr")["y"], [0, 1])


def test_another_mark_that_removes_labels_says_so():
    with pytest.warns(UserWarning, match="'255' was read as no label.*--not-missing.* y=255"):
        read(saved("a,y / 255,255 / 2,1"), target=["y"], missing=["255"])
    found = read("t.csv", target=["y"], missing=["255"], not_missing=["y=255"])
    assert_array_equal(np.c_[found["X"], found["y"]], [[NAN, 255], [2, 1]])


def test_a_raster_of_labels_keeps_class_0_if_it_has_a_mark_of_its_own():
    write_raster("scene.tif", np.array([[[3, 4, 0]]], "u1"))
    write_raster("labels.tif", np.array([[[0, 1, 9]]], "u1"), nodata=9)
    assert_array_equal(read("scene.tif", labels=["labels.tif"], missing=["0"])["y"], [0, 1, NAN])


@pytest.mark.parametrize("kind", ["label raster", "band", "cube", "array"])
def test_a_mark_of_0_must_be_settled_if_stored_features_and_labels_both_have_it(kind):
    def y_of(features, labels, **options):
        values = np.array([[features], [labels]], "u1")
        options = {"missing": ["0"], "target": ["label"]} | options
        if kind == "label raster":
            write_raster("scene.tif", values[:1])
            write_raster("labels.tif", values[1:])
            return read("scene.tif", labels=["labels.tif"], **options)["y"]
        if kind == "band":
            write_raster("scene.tif", values, names=["a", "label"])
            return read("scene.tif", **options)["y"]
        if kind == "cube":
            bands = {"a": values[0], "b": values[0], "label": values[1]}
            cube = xr.Dataset({name: (("y", "x"), band) for name, band in bands.items()})
            cube.to_zarr("d.zarr", mode="w")
        else:
            group = zarr.open_group("d.zarr", mode="w")
            group["X"], group["label"] = values[0].T, values[1, 0]
        return read("d.zarr", **options)["y"]

    assert_array_equal(y_of([3, 4, 5], [0, 1, 2]), [NAN, 1, 2])
    assert_array_equal(y_of([3, 4, 0], [3, 1, 2]), [3, 1, 2])
    both = [3, 4, 0], [0, 1, 2]
    with pytest.raises(UserError, match=r"--not-missing label=0.*--missing label=0"):
        y_of(*both)
    assert_array_equal(y_of(*both, not_missing=["label=0"]), [0, 1, 2])
    assert_array_equal(y_of(*both, missing=["0", "label=0"]), [NAN, 1, 2])


@pytest.mark.parametrize("share", [0.3, 0.9])
@pytest.mark.parametrize("edges", [[0], [-0.5, 0.5]])
def test_minus_one_is_refused_where_it_may_mark_unlabelled_rows(share, edges):
    is_hidden = np.arange(120) < 120 * share
    y = np.where(is_hidden, -1, np.digitize(X[:, 0], edges))
    with pytest.raises(UserError, match=r"unlabeled_value=-1.*unlabeled_value=''"):
        quick_model().fit(X, y)
    assert quick_model(unlabeled_value=-1).fit(X, y).n_labeled_ == np.sum(~is_hidden)
    assert quick_model(unlabeled_value="").fit(X, y).classes_[0] == -1


def test_minus_one_is_a_class_where_it_can_be_nothing_else():
    scale = np.digitize(X[:, 0], [-0.5, 0.5]) - 1
    few = np.where(np.arange(120) < 30, np.arange(120) % 4 - 1, NAN)
    for y in scale, few, np.sign(X[:, 0]), np.arange(120) % 5 - 2:
        assert -1 in quick_model().fit(X, y).classes_


@pytest.mark.slow
def test_a_class_of_minus_one_is_declared_saved_and_cross_validated(cli):
    pd.DataFrame({"a": X[:, 0], "y": np.arange(120) % 4 - 1}).to_csv("t.csv", index=False)
    line = "fit nystrom-classifier t.csv m.zarr --target y --set kernel=rbf"
    assert "could be a class" in cli(line).err
    assert "-1" in cli(f"{line} --set unlabeled_value='' --json").json["class_counts"]
    model = dxnv.load("m.zarr").set_params(unlabeled_value=None)  # As 0.2.0 stored it.
    dxnv.save(model, "old.zarr")
    assert cli("evaluate old.zarr t.csv --folds 2 --json").json["scored_rows"] == 120
