"""A `Dataset` in Python: which rows count, how columns are matched, and how long it lasts."""

import gc
import pickle
import tempfile
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dxnv
from tests.support.scenes import BANDS, BIOMASS, COVER, NAMES, write_raster, xy

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(90, 2)).round(3), columns=["a", "b"])
TABLE["soil"] = np.resize(["clay", "sand", "7"], 90)
TABLE["y"] = 3 * TABLE.a - TABLE.b + (TABLE.soil == "7")
IS_LAND = np.broadcast_to(np.arange(50) < 25, COVER.shape)
SMILES = ["C" * size + "O" for size in range(1, 25)]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    TABLE.to_csv("t.csv", index=False)


def linear():
    return dxnv.NystromRegressor(20, "linear", alpha=1e-6, selection="uniform", random_state=0)


def half_a_scene(values=BIOMASS):
    write_raster("scene.tif", np.where(IS_LAND, BANDS, -9999), NAMES, nodata=-9999)
    is_drawn = (np.random.default_rng(1).random(COVER.shape) < 0.08) & IS_LAND
    write_raster("labels.tif", np.where(is_drawn, values, np.nan))
    return dxnv.read("scene.tif", labels="labels.tif")


def test_empty_cells_count_in_no_total_and_get_no_prediction_however_the_rows_are_given():
    data = half_a_scene()
    X, _ = dxnv.open_dataset("scene.tif")
    model = linear().fit(X, data.y)
    assert model.n_samples_seen_ == linear().fit(data).n_samples_seen_ == IS_LAND.sum()
    for given in (data,), (X, data.y), (data.X, data.y.compute()):
        result = dxnv.estimate(model, *given)
        assert result.n_rows == IS_LAND.sum()
        assert result.lower < BIOMASS[IS_LAND].mean() < result.upper
    is_empty = np.isnan(X.compute()).all(axis=1)
    assert is_empty.sum() == IS_LAND.sum()
    for values in model.predict(data), model.novelty(X), *model.predict_interval(X):
        assert_array_equal(np.isnan(values.compute()), is_empty)
    assert_array_equal(np.isnan(model.predict(X[100:900:7]).compute()), is_empty[100:900:7])
    assert not is_empty[np.r_[dxnv.suggest(X, 30), model.suggest(X, 30)]].any()
    steps = make_pipeline(dxnv.NystromFeatures(9, random_state=0), linear()).fit(data)
    assert_array_equal(np.isnan(steps.predict(data).compute()), is_empty)


def test_a_classifier_takes_the_commonest_label_of_a_cell_and_a_regressor_the_mean():
    write_raster("scene.tif", BANDS, NAMES)
    x, y = xy([0.5, 0.5, 0.5, 5.5, 9.5], [0.5, 0.5, 0.5, 5.5, 9.5])
    pd.DataFrame({"x": x, "y": y, "v": [1, 1, 4, 1, 4]}).to_csv("p.csv", index=False)
    data = dxnv.read("scene.tif", labels="p.csv")
    assert np.nansum(data.y.compute()) == 2 + 1 + 4
    assert dxnv.XNVClassifier(4, "rbf").fit(data).classes_.tolist() == [1, 4]


@pytest.mark.parametrize("classes", [[1, 2], ["low", "high"], [True, False], [2**60, 2**60 + 1]])
def test_a_smiles_that_cannot_be_parsed_is_not_fitted_and_has_no_class(classes):
    y = np.repeat(classes, 12)
    graphs = dxnv.Graphs.from_smiles([*SMILES, "C("])
    wl = dxnv.WeisfeilerLehman(n_features=2**24)
    for model in dxnv.XNVClassifier(8, random_state=0), make_pipeline(wl, dxnv.XNVClassifier(8)):
        with pytest.warns(UserWarning, match="have no data were left out: 1"):
            model.fit(graphs, np.r_[y, y[:1]])
        *found, last = model.predict(graphs)
        assert (found, pd.isna(last)) == (model.predict(graphs[:-1]).tolist(), True)
        assert np.isnan(model.predict_proba(graphs)).all(axis=1).tolist() == [False] * 24 + [True]


@pytest.mark.parametrize(
    "derived",
    [
        lambda X: X[:40],
        lambda X: X[np.arange(40), :],
        lambda X: X[:60][:40].rechunk({0: 7}).astype(np.float32).persist(),
        lambda X: X[da.arange(90) < 40],
    ],
)
def test_rows_of_an_opened_store_are_still_matched_by_name(derived):
    dxnv.read("t.csv", target="y").save("d.zarr")
    model = linear().fit(TABLE[["soil", "b", "a"]], TABLE.y)
    X, _ = dxnv.open_dataset("d.zarr")
    assert_allclose(model.predict(derived(X)).compute(), TABLE.y[:40], atol=1e-3)


def test_new_data_is_read_as_the_model_needs_it_without_being_told():
    with dxnv.read("t.csv", target="y", missing=-999) as data:
        model = linear().fit(data)
    new = TABLE[TABLE.soil == "7"][["y", "soil", "b", "a"]]  # Alone, `soil` looks like a number.
    new.assign(b=new.b.where(new.a > 0, -999)).to_csv("new.csv", index=False)
    expected = model.predict(new.assign(b=new.b.where(new.a > 0)))
    for data in dxnv.read("new.csv"), dxnv.read("new.csv", like=model):
        assert_allclose(model.predict(data), expected, atol=1e-6)
        assert dxnv.evaluate(model, data).n_rows == np.sum(new.a <= 0)  # The others were fitted.
        dxnv.predict(model, data, "p.csv", keep="soil", overwrite=True)
        assert_allclose(pd.read_csv("p.csv"), np.c_[np.full(30, 7), expected], atol=1e-6)


def test_a_file_that_has_changed_is_not_read_again_unnoticed():
    model, data = linear().fit(TABLE[["b", "a"]], TABLE.y), dxnv.read("t.csv")
    TABLE[:5].to_csv("t.csv", index=False)
    with pytest.raises(OSError, match=r"t\.csv changed"):
        model.predict(data)


def test_one_row_may_be_a_dict_or_a_series():
    model = linear().fit(TABLE.drop(columns="y"), TABLE.y)
    row = TABLE.iloc[2]
    for given in row, row[::-1].to_dict(), [row.to_dict()], TABLE[2:3].to_dict("list"):
        assert_allclose(model.predict(given), [row.y], atol=1e-3)
    with pytest.raises(ValueError, match="soil"):
        model.predict({"a": 1, "b": 2})
    unnamed = linear().fit(TABLE[["a", "b"]].to_numpy(), TABLE.a)
    assert_allclose(unnamed.predict(pd.Series([0.5, 2])), [0.5], atol=1e-3)


def test_a_model_for_molecules_takes_smiles_in_any_container():
    model = dxnv.XNVRegressor(8, random_state=0).fit(pd.DataFrame({"SMILES": SMILES}), range(24))
    expected = model.predict(dxnv.Graphs.from_smiles(["CCN"]))
    for given in ["CCN"], {"smiles": "CCN"}, pd.Series({"SMILES": "CCN", "note": "new"}):
        assert_allclose(model.predict(given), expected)
    molecules = dxnv.read(pd.DataFrame({"smiles": SMILES}))
    assert_array_equal(dxnv.wl_kernel(molecules), dxnv.wl_kernel(dxnv.Graphs.from_smiles(SMILES)))


def test_the_empty_cells_of_a_stacked_grid_count_in_no_total():
    bands = {"band": list(NAMES)}
    grid = xr.DataArray(np.where(IS_LAND, BANDS, np.nan), bands, ("band", "y", "x"))
    stacked = grid.stack(cell=("y", "x"))
    y = np.where(np.arange(BIOMASS.size) % 23 == 0, BIOMASS.ravel(), np.nan)
    model = linear().fit(stacked, y)
    for given in stacked, stacked.T.chunk(cell=700), dxnv.read(stacked):
        assert_array_equal(np.isnan(model.predict(given)), ~IS_LAND.ravel())
        assert dxnv.estimate(model, given, y).n_rows == IS_LAND.sum()


def test_a_temporary_store_lasts_until_it_is_closed_or_unused():
    with dxnv.read("t.csv", target="y") as data:
        model = linear().fit(data)
        predictions = model.predict(data)
    assert not any(Path("temporary").iterdir())
    assert_allclose(predictions, TABLE.y, atol=1e-3)
    assert_allclose(pickle.loads(pickle.dumps(model)).predict(TABLE), predictions)
    with pytest.raises(ValueError, match=r"t\.csv has been closed"):
        model.predict(data)
    assert "rows" in repr(data)

    lazy = dxnv.read("t.csv", target="y").X[:, 0]
    gc.collect()
    assert_allclose(lazy.compute(), TABLE.a, atol=1e-6)
    del lazy
    gc.collect()
    assert not any(Path("temporary").iterdir())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: dxnv.read("t.csv", targt="y"), "Did you mean 'target'"),
        (lambda m: dxnv.read("t.csv", skip_lines="2"), "skip_lines='2'.*integer"),
        (lambda m: dxnv.read("t.csv", crs="EPSG:4326"), "does not apply"),
        (lambda m: dxnv.read("t.csv", like=linear()), "A fitted model or a dataset"),
        (lambda m: linear().fit(dxnv.read("t.csv")), "has no labels"),
        (lambda m: linear().fit(dxnv.read("t.csv", target="soil")), "Use a classifier"),
        (lambda m: m.predict("t.csv"), r"pass dxnv\.read"),
        (lambda m: np.asarray(dxnv.read("t.csv")), "Use its X and y"),
        (lambda m: dxnv.evaluate(m, "t.csv", folds=1), "at least 2"),
        (lambda m: dxnv.evaluate(m, dxnv.read("t.csv"), blocks=5), "needs a raster"),
        (lambda m: dxnv.evaluate(linear(), dxnv.read("t.csv")), "not fitted"),
        (lambda m: dxnv.predict(m, dxnv.read("t.csv"), "t.csv", overwrite=True), "input"),
        (lambda m: dxnv.predict(m, dxnv.read("t.csv"), "p.tif"), "needs a raster"),
        (lambda m: dxnv.suggest(dxnv.read("t.csv"), model=m, random_state=1), "own seed"),
    ],
)
def test_misuse_is_named(call, message):
    model = linear().fit(dxnv.read("t.csv", target="y"))
    with pytest.raises((ValueError, OSError), match=message):
        call(model)


def test_another_librarys_step_is_not_given_columns_by_position():
    steps = make_pipeline(StandardScaler(), linear()).fit(TABLE[["b", "a"]], TABLE.y)
    with pytest.raises(ValueError, match="cannot match the columns"):
        dxnv.predict(steps, dxnv.read("t.csv", drop=["soil", "y"]), "p.csv")


def test_groups_that_were_read_are_held_out_whole():
    model = linear().fit(dxnv.read("t.csv", target="y", drop="soil"))
    found = dxnv.evaluate(model, dxnv.read("t.csv", target="y", groups="soil"))
    assert found == dxnv.evaluate(model, "t.csv", groups="soil")
    assert found == dxnv.evaluate(model, "t.csv", groups=TABLE.soil)
    assert (found.kind, found.folds) == ("cross-validation", 3)


def test_results_show_what_a_user_wants_to_know_and_their_text_stays_text():
    names = np.where(TABLE.a > 0, "<b>up</b>", "down\x1b[2J")
    labels = np.where(np.arange(90) < 60, names, "")
    TABLE.assign(y=labels).to_csv("t.csv", index=False)
    data = dxnv.read("t.csv", target="y")
    model = dxnv.AutoClassifier(random_state=0)
    assert repr(model) == "AutoClassifier(random_state=0)"
    wanted = [
        (data, ["rows 90", "labels 60", "soil category, 3 values", "<b>up</b>"]),
        (model.fit(data), ["xnv, because", "labels 60 of 90 rows", "a, b, soil", "<b>up</b>"]),
        (dxnv.evaluate(model, data, folds=2), ["cross-validation", "accuracy", "scored_rows 60"]),
        (dxnv.estimate(model, data), ["total", "(from ", "level 0.95", "<b>up</b>"]),
    ]
    for value, phrases in wanted:
        text, page = " ".join(repr(value).split()), value._repr_html_()
        assert [phrase for phrase in phrases if phrase not in text] == []
        assert not any(word in text + page for word in ("array(", "dask", "\x1b", "None"))
        assert ("<table" in page, "<b>" in page) == (True, False)
