"""Labels in groups: finding them, and holding them out together in every method."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.datasets import make_blobs

import dxnv


def quick():
    return dxnv.NystromRegressor(10, selection="uniform", random_state=0)


def visits(n_subjects, n_visits, seed=0, noise=0.02):
    """Each subject's rows are near copies, and most of its label is its own. Then new subjects."""
    rng = np.random.default_rng(seed)
    subjects = rng.normal(size=(n_subjects + 1500, 5))
    truth = subjects[:, 0] + rng.normal(size=len(subjects))
    who = rng.permutation(np.repeat(np.arange(n_subjects), n_visits))
    X = subjects[who] + noise * rng.normal(size=(len(who), 5))
    y = truth[who] + 0.05 * rng.normal(size=len(who))
    return who, X, y, subjects[n_subjects:], truth[n_subjects:]


METHODS = [
    dxnv.XNVRegressor(50),
    dxnv.XNVRegressor(50, kernel="rbf"),
    dxnv.NystromRegressor(200),
    dxnv.NystromRegressor(200, metric="learned"),
    dxnv.FaLKRegressor(200),
    dxnv.FaLKRegressor(200, metric="learned", local_model="ridge"),
]


@pytest.mark.parametrize(
    "shape", [(90, 4), pytest.param((200, 15), marks=pytest.mark.slow)], ids=["few", "sampled"]
)
@pytest.mark.parametrize("model", METHODS, ids=repr)
def test_every_method_holds_for_new_subjects(model, shape):
    _, X, y, X_new, y_new = visits(*shape)
    model.set_params(random_state=0).fit(X, y)
    lower, upper = model.predict_interval(X_new)
    assert "near copies" in model.groups_
    assert 0.8 < np.mean((lower < y_new) & (y_new < upper)) < 0.99
    assert model.score(X_new, y_new) > 0.25  # 0.5 is the best possible.


@pytest.mark.parametrize(
    "model",
    [dxnv.AutoClassifier(), dxnv.NystromClassifier(200), dxnv.FaLKClassifier(200)],
    ids=repr,
)
def test_probabilities_hold_for_new_subjects(model):
    _, X, y, X_new, y_new = visits(100, 4)
    model.set_params(random_state=0).fit(X, y > 0)
    confidence = model.predict_proba(X_new).max(axis=1).mean()
    assert abs(confidence - model.score(X_new, y_new > 0)) < 0.1


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, lambda X: da.from_array(X, 70)])
@pytest.mark.parametrize("noise", [0, 0.02])
def test_near_copies_give_the_subjects(form, noise):
    who, X, y, _, _ = visits(50, 4, noise=noise)
    found = quick().fit(form(np.abs(X)), y)
    assert found.groups_ == "50 sets of near copies"
    assert_allclose(found.alpha_, quick().fit(form(np.abs(X)), y, groups=who).alpha_)


def test_subjects_that_lie_close_together_are_not_split():
    who, X, y, _, _ = visits(200, 5, noise=0.03)
    X = X[:, :3] * np.where(who % 3, 1, 0.3)[:, None]  # A third of them are crowded.
    X += np.random.default_rng(1).normal(0, 0.02, X.shape)
    assert 170 <= int(quick().fit(X, y).groups_.split()[0]) <= 210


def independent_rows():
    rng = np.random.default_rng(0)
    codes = rng.integers(4, size=(600, 3))
    yield "few categories", codes, codes.sum(axis=1)
    yield "one-hot", np.eye(60)[codes[:, 0] * 15 + np.arange(600) % 15], codes[:, 0]
    districts = rng.integers(80, size=600)
    yield "a category and numbers", np.c_[np.eye(80)[districts], rng.random((600, 2))], districts
    ages = rng.integers(90, size=(600, 1))
    yield "whole numbers", ages, np.sin(ages[:, 0])
    line = rng.random((600, 1))
    yield "one column", line, line[:, 0]
    yield "a few clusters", *make_blobs(600, centers=8, cluster_std=0.05, random_state=0)
    yield "unlike labels", visits(50, 4)[1], rng.normal(size=200)


@pytest.mark.parametrize(
    ("X", "y"), [pytest.param(*case, id=name) for name, *case in independent_rows()]
)
def test_independent_rows_have_no_groups(X, y):
    assert quick().fit(X, y).groups_ is None


def test_clusters_are_no_subjects_if_they_are_the_classes_or_hold_the_unlabelled_rows():
    who, X, y, _, _ = visits(40, 15)
    classifier = dxnv.NystromClassifier(10, gamma=0.1, selection="uniform", random_state=0)
    assert classifier.fit(X, who).groups_ is None
    assert quick().fit(X[:150], y[:150]).groups_ is not None
    assert quick().fit(X[:150], y[:150], X_unlabeled=X[150:]).groups_ is None


def test_a_repeated_id_or_a_named_column_gives_the_groups(tmp_path):
    who, X, y, _, _ = visits(30, 4, noise=1)
    table = pd.DataFrame(X).add_prefix("x").assign(y=y, patient=[f"p{at}" for at in who])
    expected = quick().fit(X, y, groups=table["patient"])
    with dxnv.read(table, target="y", id="patient") as data:
        assert quick().fit(data).groups_ == "30 ids"
        assert quick().fit(data, groups="none").groups_ is None
    with dxnv.read(table, target="y") as data:
        named = quick().fit(data, groups="patient")
    assert named.groups_ == expected.groups_ == "30 groups"
    assert_allclose(named.predict(table), expected.predict(X), rtol=1e-4)
    dxnv.save(named, tmp_path / "model.zarr")
    assert dxnv.load(tmp_path / "model.zarr").groups_ == "30 groups"


def test_the_spellings_of_a_group_are_one_group():
    who, X, y, _, _ = visits(30, 4, noise=1)
    names = [["Site {}", "site {} ", "SITE {}"][row % 3].format(at) for row, at in enumerate(who)]
    assert quick().fit(X, y, groups=names).groups_ == "30 groups"
    with pytest.raises(ValueError, match="no group"):
        quick().fit(X, y, groups=[" ", *names[1:]])


def test_a_dask_frame_gives_its_groups_and_labels():
    who, X, y, _, _ = visits(30, 4, noise=1)
    table = dd.from_pandas(pd.DataFrame(X).add_prefix("x").assign(y=y, site=who), npartitions=3)
    model = quick().fit(table.drop(columns=["y", "site"]), table["y"], groups=table["site"])
    assert_allclose(model.predict(X), quick().fit(X, y, groups=who).predict(X), rtol=1e-4)


def test_a_store_keeps_the_groups_that_it_was_imported_with(tmp_path):
    who, X, y, _, _ = visits(30, 4, noise=1)
    with dxnv.read(pd.DataFrame(X).assign(y=y, site=who), target="y", groups="site") as data:
        data.save(tmp_path / "data.zarr")
    assert quick().fit(dxnv.read(tmp_path / "data.zarr")).groups_ == "30 groups"


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (np.arange(7), "120 rows and groups has 7"),
        (np.where(np.arange(120) > 0, 1.0, np.nan), "Some labelled rows have no group"),
        ("site", "names a column"),
    ],
)
def test_unusable_groups_are_refused(groups, message):
    _, X, y, _, _ = visits(30, 4)
    with pytest.raises(ValueError, match=message):
        quick().fit(X, y, groups=groups)


def test_groups_follow_their_rows_when_only_some_chunks_are_read():
    X = da.random.default_rng(0).normal(size=(120_000, 2), chunks=(500, 2))
    y = np.full(120_000, np.nan)
    labelled = (np.arange(20)[:, None] * 6000 + 777 + np.arange(3)).ravel()
    y[labelled] = np.arange(60) // 3
    model = dxnv.XNVRegressor(10, gamma=1, random_state=0)
    assert model.fit(X, y, groups=np.nan_to_num(y, nan=-1)).groups_ == "20 groups"


def scene(is_labelled, *, has_hole=False):
    """A cube with labels where `is_labelled`. Cells without data renumber the rows after them."""
    values = np.random.default_rng(0).normal(size=(2, *is_labelled.shape))
    if has_hole:
        values[:, :3, 7:] = np.nan
    coords = {"band": ["a", "b"]} | {
        name: np.arange(size) for name, size in zip("yx", is_labelled.shape, strict=True)
    }
    cube = xr.DataArray(values, coords, dims=("band", "y", "x"))
    return cube, np.where(is_labelled, values[0], np.nan)


@pytest.mark.parametrize("has_hole", [False, True])
@pytest.mark.parametrize("chunks", [None, 25])
def test_labelled_cells_that_touch_are_a_plot(has_hole, chunks):
    is_labelled = np.zeros((60, 60), bool)
    for top in range(5, 60, 10):
        is_labelled[top : top + 3, top - 4 : top] = True
    is_labelled[40, [2, 12, 22]] = True
    cube, y = scene(is_labelled, has_hole=has_hole)
    assert quick().fit(cube.chunk(chunks) if chunks else cube, y).groups_ == "9 plots"


@pytest.mark.parametrize("share", [0.01, 0.1, 0.5])
def test_scattered_cells_are_no_plots(share):
    cube, y = scene(np.random.default_rng(0).random((60, 60)) < share)
    assert quick().fit(cube, y).groups_ is None


def test_polygons_of_one_cell_that_touch_are_a_plot():
    geopandas, shapely = (pytest.importorskip(name) for name in ("geopandas", "shapely"))
    cube, _ = scene(np.ones((60, 60), bool))
    cells = [(x, y) for x in range(60) for y in range(3) if x % 10 < 3]
    boxes = [shapely.box(x - 0.4, y - 0.4, x + 0.4, y + 0.4) for x, y in cells]
    fields = geopandas.GeoDataFrame({"height": np.arange(54.0)}, geometry=boxes)
    with pytest.warns(UserWarning, match="no CRS"), dxnv.read(cube, labels=fields) as data:
        assert quick().fit(data).groups_ == "6 plots"


@pytest.mark.parametrize("width", [30, 60])
def test_one_labelled_region_is_cut_up(width):
    cube, y = scene(np.broadcast_to(np.arange(60) < width, (32, 60)))
    assert quick().fit(cube, y).groups_ == "16 plots"


def test_polygons_that_touch_stay_apart():
    geopandas, shapely = (pytest.importorskip(name) for name in ("geopandas", "shapely"))
    cube, _ = scene(np.ones((60, 60), bool))
    boxes = [shapely.box(left + 0.5, 10.5, left + 4.5, 14.5) for left in range(0, 32, 4)]
    fields = geopandas.GeoDataFrame({"height": np.arange(8.0)}, geometry=boxes)
    with pytest.warns(UserWarning, match="no CRS"), dxnv.read(cube, labels=fields) as data:
        assert quick().fit(data).groups_ == "8 polygons"


@pytest.mark.slow
def test_auto_counts_copies_once():
    _, X, y, _, _ = visits(30, 70)
    assert dxnv.AutoRegressor(random_state=0).fit(X, y).method_.startswith("xnv, because 2,100 rel")
