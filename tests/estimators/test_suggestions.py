"""Choosing rows to label: the first batch, exploring, and seeking hits."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

import dxnv
from dxnv.inference import active_learning
from dxnv.numerics.kernels.bases import Landmarks
from dxnv.numerics.kernels.kernels import Kernel
from dxnv.numerics.survey.scaling import Scaling
from tests.support.sources import Counted, cut, small_blocks
from tests.support.stores import FAST, problem

X, TRUTH, Y = problem()
CLASSES = np.where(np.isnan(Y), None, np.array(["low", "mid", "high"])[np.digitize(TRUTH, [-1, 1])])
UNLABELLED = np.flatnonzero(np.isnan(Y))
SETTINGS = {
    "XNV": FAST,
    "Nystrom": FAST | {"selection": "uniform"},
    "FaLK": {"C": 1, "gamma": 0.2, "n_neighbors": 40, "random_state": 0},
}
MOLECULES = [f"{'C' * size}{end}" for size in range(1, 16) for end in ("O", "N", "Cl")]


def fitted(method, y):
    kind = "Classifier" if y.dtype == object else "Regressor"
    return getattr(dxnv, method + kind)(**SETTINGS[method]).fit(X, y)


@pytest.mark.parametrize("n_covered", [0, 4])
def test_the_row_with_the_lead_is_the_one_that_lowers_the_squared_distances_most(n_covered, shrink):
    shrink(clear_lead=1)
    rows = np.r_[X[:60], X[:10]]
    covered = Landmarks(Scaling.identity(3), Kernel("rbf"), X[100 : 100 + n_covered])
    chosen = []

    def cost(extra):
        return cdist(rows, np.r_[covered.points, rows[extra]], "sqeuclidean").min(axis=1).sum()

    for _ in range(8):
        chosen.append(min(range(60), key=lambda row: round(cost([*chosen, row]), 7)))
    assert active_learning.spread_rows(rows, covered, 8, seed=0).tolist() == chosen


def test_a_first_batch_reaches_every_cluster_however_small_in_one_pass():
    rng = np.random.default_rng(0)
    clusters = np.repeat(np.arange(5), [9000, 2000, 300, 20, 3])
    rows = Counted(rng.normal(size=(len(clusters), 5)) + 25 * np.eye(5)[clusters], 4000)
    chosen = dxnv.suggest(rows.lazy, 20, random_state=0)
    assert set(clusters[chosen]) == set(range(5))
    assert len(set(chosen)) == 20
    assert rows.passes == 1


def test_a_first_batch_depends_on_the_seed_and_not_on_chunks_units_or_container():
    rows = problem(2500)[0]
    chosen = dxnv.suggest(rows, 10, random_state=0)
    with small_blocks():
        assert_array_equal(dxnv.suggest(cut(rows, [5, 5, 900]), 10, random_state=0), chosen)
    for same in pd.DataFrame(rows * [1, 64, 1 / 64], columns=list("abc")), sparse.csr_array(rows):
        assert_array_equal(dxnv.suggest(same, 10, random_state=0), chosen)
    assert set(dxnv.suggest(rows, 10, random_state=1)) != set(chosen)


def test_a_first_batch_has_no_copies_and_no_rows_without_data():
    rows = np.r_[np.tile(X[:5], (40, 1)), np.full((50, 3), np.nan)]
    chosen = dxnv.suggest(rows, 50)
    assert sorted(chosen % 5) == [0, 1, 2, 3, 4]
    assert chosen.max() < 200
    with pytest.warns(UserWarning, match="could not be parsed"):
        graphs = dxnv.Graphs.from_smiles(["bad", *MOLECULES])
    assert sorted(dxnv.suggest(graphs, 100)) == list(range(1, 46))


@pytest.mark.parametrize("n", [0, 2001, 2.5, True, "5"])
def test_a_wrong_count_is_refused(n):
    with pytest.raises(ValueError, match="n must be a whole number from 1 to 2,000"):
        dxnv.suggest(X, n)


def test_a_class_without_labels_is_found_where_the_model_is_sure_of_another():
    rows = np.random.default_rng(0).normal(size=(3000, 4))
    rows[-30:] = rows[-30:] / 2 + [6, 0, 0, 0]
    y = np.where(np.arange(3000) < 100, rows[:, 0] > 0, np.nan)
    model = dxnv.NystromClassifier(20, "linear", selection="uniform", random_state=0).fit(rows, y)
    assert model.predict_proba(rows[-30:])[:, 1].min() > 0.999
    assert model.suggest(rows, 12, y=y).max() >= 2970


@pytest.mark.parametrize("method", SETTINGS)
def test_hits_are_the_best_predictions_among_the_rows_without_a_label(method):
    model = fitted(method, Y)
    ascending = UNLABELLED[np.argsort(model.predict(X[UNLABELLED]))]
    assert_array_equal(model.suggest(X, 30, goal="min"), ascending[:30])
    with small_blocks():
        rows = Counted(X, 70)
        assert_array_equal(model.suggest(rows.lazy, 3000, goal="max"), ascending[::-1])
    assert rows.passes == 1
    more = np.where(np.isin(np.arange(600), ascending[:5]), 1.0, np.nan)
    assert_array_equal(model.suggest(X, 5, y=da.from_array(more), goal="min"), ascending[5:10])


@pytest.mark.parametrize("method", SETTINGS)
def test_every_classifier_seeks_a_class_and_suggests_rows_to_learn_from(method):
    model = fitted(method, CLASSES)
    chances = model.predict_proba(X)[:, model.classes_.tolist().index("mid")]
    ascending = np.sort(chances[UNLABELLED])
    assert chances[model.suggest(X, 9, label="mid")] == pytest.approx(ascending[:-10:-1])
    assert chances[model.suggest(X, 9, label="mid", goal="min")] == pytest.approx(ascending[:9])
    chosen = model.suggest(X, 30)
    assert len(set(chosen) & set(UNLABELLED)) == 30
    sureness = model.predict_proba(X).max(axis=1)
    assert sureness[chosen[:20]].mean() < sureness.mean()


def test_a_batch_keeps_away_from_rows_that_were_labelled_since_the_fit():
    twins, y = np.r_[X, X + 1e-4], np.r_[CLASSES, [None] * len(X)]
    model = dxnv.NystromClassifier(**SETTINGS["Nystrom"]).fit(twins, y)
    first = model.suggest(twins, 9, y=y)
    y[first] = "mid"
    assert not set(model.suggest(twins, 9, y=y) % len(X)) & set(first % len(X))


def test_a_hit_is_suggested_once_however_many_copies_it_has():
    model = fitted("Nystrom", Y)
    with small_blocks():
        chosen = model.suggest(cut(np.tile(X, (20, 1)), [700, 5000]), 10, goal="max")
    assert_array_equal(chosen % 600, model.suggest(X, 10, goal="max"))


def test_thousands_of_fitted_rows_are_known_and_a_model_with_more_says_so(shrink):
    rows, truth, _ = problem(4000)
    model = dxnv.NystromRegressor(**SETTINGS["Nystrom"]).fit(rows[:3000], truth[:3000])
    assert model.suggest(rows, 500, goal="max").min() >= 3000
    shrink(fingerprinted_rows=100)
    model.fit(rows[:3000], truth[:3000])
    with pytest.warns(UserWarning, match="knows only 100 of its 3,000 labelled rows"):
        model.suggest(rows, goal="max")
    y = np.where(np.arange(4000) < 3000, truth, np.nan)
    assert model.suggest(rows, y=y, goal="max").min() >= 3000


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (Y, {"goal": "maximum"}, "Unknown goal 'maximum'"),
        (Y, {"label": 1}, "needs a classifier"),
        (Y, {"goal": "max", "n": 0}, "whole number from 1 to"),
        (np.c_[Y, Y], {"goal": "max"}, "needs one target, and this model has 2"),
        (CLASSES, {"goal": "max"}, "Name that with --class"),
        (CLASSES, {"label": "hihg"}, "Unknown class 'hihg'. Did you mean 'high'"),
        (CLASSES, {"label": 7}, "Choose from: high, low, mid"),
    ],
)
def test_a_goal_that_does_not_suit_the_model_is_refused(y, options, message):
    with pytest.raises(ValueError, match=message):
        fitted("Nystrom", y).suggest(X, **options)


def test_a_class_may_be_named_as_a_command_line_spells_it():
    for y, spellings in (np.sign(Y), (1, 1.0, "1")), (TRUTH > 0, (True, "true")):
        model = dxnv.NystromClassifier(**SETTINGS["Nystrom"]).fit(X[:300], y[:300])
        best = 300 + model.decision_function(X[300:]).argmax()
        assert {300 + model.suggest(X[300:], 1, label=one)[0] for one in spellings} == {best}


def test_a_loaded_model_for_graphs_has_its_learners_methods(cli):
    sizes = [len(text) for text in MOLECULES]
    pd.DataFrame({"smiles": MOLECULES, "size": sizes})[:30].to_csv("m.csv", index=False)
    cli("fit nystrom-regressor m.csv m.zarr --target size --set random_state=0")
    model = dxnv.load("m.zarr")
    with pytest.warns(UserWarning, match="could not be parsed"):
        graphs = dxnv.Graphs.from_smiles([*MOLECULES, "bad", "c1ccccc1"])
    rows, learner = model[0].transform(graphs), model[-1]
    assert_array_equal(model.novelty(graphs), learner.novelty(rows))
    assert model.novelty(graphs)[-1] > 1
    assert_array_equal(model.predict_interval(graphs, 0.8), learner.predict_interval(rows, 0.8))
    assert_array_equal(model.predict(graphs, return_std=True), learner.predict(rows, True))
    for goal in "learn", "min":
        assert sorted(model.suggest(graphs, goal=goal)) == [*range(30, 45), 46]
    dxnv.save(model, "again.zarr")
    assert_array_equal(dxnv.load("again.zarr").novelty(graphs), model.novelty(graphs))


@pytest.mark.parametrize("goal", ["learn", "max"])
def test_among_few_categories_copies_of_labelled_rows_are_suggested(goal):
    rows = np.tile([[0.0, 0], [0, 1], [1, 0], [1, 1]], (30, 1))
    y = np.where(np.arange(120) < 20, rows @ [1, 2], np.nan)
    model = dxnv.NystromRegressor(4, gamma=1.0, random_state=0).fit(rows, y)
    chosen = model.suggest(rows, 10, y=y, goal=goal)
    assert chosen.min() >= 20
    assert sorted(chosen % 4) == [0, 1, 2, 3]
    with pytest.raises(ValueError, match="same features as a labelled row"):
        model.suggest(rows, 10, goal=goal)
