import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import metrics
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dxnv
from tests.support.stores import FAST, problem

X, TRUTH, Y = problem()
HIDDEN = np.isnan(Y)
LINEAR = {"kernel": "linear", "cca_ridge": 0, "alpha": 0, "random_state": 0}


def cross_validate(learner, X, y, *, folds=5, groups=None):
    return dxnv.evaluate(learner, dxnv.Dataset(X, y, groups=groups), folds=folds)


def score_rows(learner, X, y):
    return dxnv.evaluate(learner, dxnv.Dataset(X, y))


def test_regression_scores_equal_scikit_learns():
    model = dxnv.XNVRegressor(**FAST).fit(X, Y)
    result = score_rows(model, da.from_array(X, 70), np.where(HIDDEN, TRUTH, np.nan))
    pair = TRUTH[HIDDEN], model.predict(X[HIDDEN])
    assert (result.kind, result.n_rows, result.notes) == ("held-out", 480, [])
    assert result.scores == pytest.approx(
        {
            "r2": metrics.r2_score(*pair),
            "rmse": metrics.root_mean_squared_error(*pair),
            "mae": metrics.mean_absolute_error(*pair),
        }
    )


@pytest.mark.parametrize("copy", [X, X.astype(np.float32), X.round(2), X[::-1]])
def test_training_rows_and_their_near_copies_are_cross_validated(copy):
    model = dxnv.XNVRegressor(**FAST).fit(X, TRUTH)
    result = score_rows(model, copy, TRUTH)
    assert (result.kind, result.scores) == (
        "cross-validation",
        cross_validate(model, copy, TRUTH).scores,
    )


@pytest.mark.parametrize("rows", [X, X.round(4), sparse.csr_array(X)], ids=["same", "near", "csr"])
def test_where_few_rows_were_fitted_the_others_are_scored(rows):
    model = dxnv.XNVRegressor(**FAST).fit(rows if sparse.issparse(rows) else X, Y)
    result = score_rows(model, rows, TRUTH)
    assert (result.kind, result.n_rows) == ("held-out", 480)
    assert result.notes[0].startswith("120 of 600 labelled rows were left out")
    expected = metrics.r2_score(TRUTH[HIDDEN], model.predict(rows[HIDDEN]))
    assert result.scores["r2"] == pytest.approx(expected)


def test_a_table_of_doubts_lists_the_fitted_rows_too(tmp_path):
    model = dxnv.XNVRegressor(**FAST).fit(X, Y)
    result = dxnv.evaluate(model, dxnv.Dataset(X, TRUTH), output=tmp_path / "d.csv")
    assert (result.kind, len(pd.read_csv(result.path))) == ("cross-validation", 600)


def test_a_model_that_recognises_only_some_of_its_rows_scores_none_of_them():
    rows, truth, _ = problem(12_000)
    model = dxnv.XNVRegressor(**FAST).fit(rows[:10_000], truth[:10_000])
    assert len(model.fitted_.fingerprints) < 10_000
    assert score_rows(model, rows[9800:], truth[9800:]).kind == "cross-validation"
    assert score_rows(model, rows[10_000:], truth[10_000:]).kind == "held-out"


def test_fitted_rows_outside_the_sample_are_not_scored(shrink):
    model = dxnv.XNVRegressor(**FAST).fit(X[100:103], TRUTH[100:103])
    shrink(evaluated_labels=20)
    assert score_rows(model, X, TRUTH).n_rows == 597


@pytest.mark.parametrize(("n_columns", "n_values"), [(2, 2), (3, 4), (8, 2)])
def test_new_rows_of_few_categories_are_held_out_and_fitted_ones_are_not(n_columns, n_values):
    rng = np.random.default_rng(0)
    rows = rng.integers(n_values, size=(600, n_columns)).astype(float)
    y = rows[:, 0] + rng.normal(size=600)
    model = dxnv.XNVRegressor(**FAST).fit(rows[:300], y[:300])
    result = score_rows(model, rows[300:], y[300:])
    assert (result.kind, result.n_rows) == ("held-out", 300)
    assert result.scores["r2"] == pytest.approx(model.score(rows[300:], y[300:]))
    for fitted in slice(300), slice(299, None, -1), slice(None):
        assert score_rows(model, rows[fitted], y[fitted]).kind == "cross-validation"


def test_fitted_rows_are_refused_where_they_cannot_be_cross_validated():
    steps = make_pipeline(StandardScaler(), dxnv.XNVRegressor(**FAST)).fit(X[:500], TRUTH[:500])
    with pytest.raises(ValueError, match=r"cannot score them.*Pipeline"):
        score_rows(steps, X[:500], TRUTH[:500])
    assert score_rows(steps, X, TRUTH).n_rows == 100
    with pytest.raises(ValueError, match=r"cannot score them.*4 labels"):
        score_rows(dxnv.XNVRegressor(**FAST).fit(X, TRUTH), X[:3], TRUTH[:3])


def visits(who, spread=0.01):
    """A row for each visit by one of 100 patients, whose features say nothing of their labels."""
    patients = np.random.default_rng(0).normal(size=(100, 6))
    noise = spread * np.random.default_rng(len(who)).normal(size=(len(who), 6))
    table = pd.DataFrame(patients[who] + noise, columns=[*"abcdey"])
    return table.assign(patient=[f"p{at}" for at in who])


@pytest.mark.parametrize(
    ("options", "spread"),
    [({"id": "patient"}, 1), ({"groups": "patient"}, 1), ({"drop": "patient"}, 0.01)],
    ids=["ids", "groups", "repeats"],
)
def test_new_visits_by_fitted_patients_are_not_scored(tmp_path, options, spread):
    data = dxnv.read(visits(np.arange(200) % 40, spread), target="y", **options)
    dxnv.save(dxnv.XNVRegressor(**FAST).fit(data), tmp_path / "m.zarr")
    test = visits(np.arange(30, 100), spread)
    result = dxnv.evaluate(tmp_path / "m.zarr", test)
    assert (result.kind, result.n_rows) == ("held-out", 60)
    expected = dxnv.load(tmp_path / "m.zarr").score(test[10:], test["y"][10:])
    assert result.scores["r2"] == pytest.approx(expected)
    if spread == 1:
        assert dxnv.evaluate(tmp_path / "m.zarr", test, groups="none").n_rows == 70


def test_folds_use_the_groups_that_fit_was_given_or_ask_for_them():
    site = np.arange(600) // 30
    model = dxnv.XNVRegressor(**FAST).fit(X, TRUTH, groups=site)
    result = score_rows(model, X, TRUTH)
    assert result.groups == "20 groups"
    assert result.scores == cross_validate(model, X, TRUTH, groups=site).scores
    with pytest.raises(ValueError, match="fitted with groups"):
        score_rows(model, X[::-1], TRUTH[::-1])


def least_squares(rows, y, queries, weights=None):
    return LinearRegression().fit(rows, y, weights).predict(queries)


def test_each_group_counts_once_and_each_fold_gets_the_sample_weights():
    site = np.repeat(np.arange(5), [40, 5, 5, 20, 10])
    rows, y, weights = X[:80], TRUTH[:80], np.random.default_rng(0).uniform(0.1, 5, 80)
    expected = np.concatenate(
        [
            least_squares(rows[site != at], y[site != at], rows[site == at], weights[site != at])
            for at in range(5)
        ]
    )
    data = dxnv.Dataset(rows, y, weights=weights)
    result = dxnv.evaluate(dxnv.XNVRegressor(**LINEAR).fit(data), data, groups=site)
    counted = weights / np.bincount(site)[site]
    assert result.scores["mae"] == pytest.approx(
        metrics.mean_absolute_error(y, expected, sample_weight=counted), rel=1e-3
    )


def test_labels_that_are_unlike_the_rest_count_for_the_rows_that_they_stand_for():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(3000, 2))
    is_hard = np.abs(rows[:, 0]) < 0.2
    truth = np.where(is_hard, rng.random(3000) < 0.5, rows[:, 0] > 0)
    y = np.where(rng.random(3000) < np.where(is_hard, 0.4, 0.04), truth, np.nan)
    model = dxnv.XNVClassifier(**FAST).fit(rows, y)
    is_labelled = ~np.isnan(y)
    assert score_rows(model, rows[is_labelled], y[is_labelled]).scores["accuracy"] < 0.78
    result = score_rows(model, rows, y)
    assert result.scores["accuracy"] == pytest.approx(model.score(rows, truth), abs=0.03)
    assert "each counts for the rows that are nearest" in result.notes[-1]


def test_random_labels_all_count_alike():
    result = cross_validate(dxnv.XNVRegressor(**FAST).fit(X, Y), X, Y)
    assert (result.notes, set(result.scored.sample.weights)) == ([], {1})


DAYS = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(200), "D")
DATED = pd.DataFrame({"day": DAYS, "step": np.arange(200.0), "a": X[:200, 0]})
DATED["y"] = DATED["a"] + (DATED["step"] / 100) ** 4


def test_later_rows_are_scored_by_a_model_of_the_earlier_ones():
    table = DATED.drop(columns="day")
    model = dxnv.XNVRegressor(**LINEAR).fit(dxnv.read(table, target="y"))
    assert dxnv.evaluate(model, table).later is None
    rows, y = table[["step", "a"]], table["y"]
    expected = metrics.root_mean_squared_error(
        y[150:], least_squares(rows[:150], y[:150], rows[150:])
    )
    later = dxnv.evaluate(model, table, time="step").record()["later"]
    assert (later["from"], later["scored_rows"]) == (150, 50)
    assert later["rmse"] == pytest.approx(expected, rel=1e-3)
    with pytest.raises(ValueError, match="must name a feature"):
        dxnv.evaluate(model, table, time="hour")


def test_a_test_sets_later_rows_are_those_after_the_last_label():
    table = DATED.drop(columns="step")
    model = dxnv.XNVRegressor(**FAST).fit(dxnv.read(table[:120:2], target="y"))
    result = dxnv.evaluate(model, table[1::2])
    assert (result.kind, result.later["from"]) == ("held-out", "2020-04-29")
    assert result.later["r2"] == pytest.approx(model.score(table[119::2], table["y"][119::2]))
    assert dxnv.evaluate(model, table[1::2], time="none").later is None


@pytest.mark.parametrize("rare", ["a", "z"])
def test_the_class_of_average_precision_is_named(rare):
    y = np.where(TRUTH > 1, rare, "m")
    record = score_rows(dxnv.XNVClassifier(**FAST).fit(X[:300], y[:300]), X[300:], y[300:]).record()
    assert record["average_precision_class"] == rare


def test_a_wrong_label_is_doubted_more_than_a_classs_only_label_or_group(tmp_path):
    y, site = np.where(X[:200, 0] > 0, "up", "down").astype(object), np.arange(200) // 4
    wrong = 20 + np.linalg.norm(X[20:200] - [1.5, 0, 0], axis=1).argmin()
    y[wrong], y[:3], y[4:8] = "down", ["a", "b", "c"], "lake"
    model = dxnv.NystromClassifier(**FAST).fit(X[:200], y)
    dxnv.evaluate(model, dxnv.Dataset(X[:200], y), groups=site, output=tmp_path / "d.csv")
    doubts = pd.read_csv(tmp_path / "d.csv")
    assert doubts["row"][0] == wrong
    assert not doubts["doubt"][doubts["row"].isin([0, 1, 2, 4, 5, 6, 7])].any()


def test_a_class_unseen_in_fit_counts_as_an_error_and_is_named():
    model = dxnv.XNVClassifier(**FAST).fit(X[:300], np.where(TRUTH[:300] > 0, "up", "down"))
    y = np.r_[model.predict(X[300:390]), ["flat"] * 10]
    result = score_rows(model, X[300:400], y)
    assert result.scores["accuracy"] == pytest.approx(0.9)
    assert "'flat'" in result.notes[0]


def test_leave_one_out_folds_equal_a_plain_loop():
    rows, y = X[:12], TRUTH[:12]
    model = dxnv.XNVRegressor(**LINEAR).fit(rows, y)
    design = np.c_[rows, np.ones(12)]
    expected = [
        design[at] @ np.linalg.lstsq(np.delete(design, at, 0), np.delete(y, at))[0]
        for at in range(12)
    ]
    result = cross_validate(model, rows, y, folds=100)
    assert result.folds == 12
    assert result.scores["r2"] == pytest.approx(metrics.r2_score(y, expected), abs=1e-4)


def test_cross_validation_finds_no_signal_in_noise():
    noise = np.where(HIDDEN, np.nan, np.random.default_rng(1).normal(size=600))
    model = dxnv.XNVRegressor(60, gamma=3, alpha=0, canonical_weight=0, random_state=0).fit(
        X, noise
    )
    assert model.score(X, noise) > 0.9
    assert cross_validate(model, X, noise).scores["r2"] < 0


@pytest.mark.parametrize("names", [np.arange(30), np.array([f"s{n}" for n in range(30)], object)])
def test_groups_keep_near_copies_out_of_each_others_folds(names):
    rng, site = np.random.default_rng(0), np.arange(300) // 10
    rows, y = X[site] + 1e-3 * rng.normal(size=(300, 3)), rng.normal(size=30)[site]
    model = dxnv.XNVRegressor(60, gamma=3, random_state=0).fit(rows, y)
    found = cross_validate(model, rows, y)
    assert ("sets of near copies" in found.groups, found.scores["r2"] < 0.2) == (True, True)
    assert dxnv.evaluate(model, dxnv.Dataset(rows, y), groups="none").scores["r2"] > 0.9
    assert cross_validate(model, da.from_array(rows, 70), y, groups=names[site]).scores["r2"] < 0.2


def test_all_folds_together_read_the_rows_once():
    reads = []
    lazy = da.from_array(X, (100, 3)).map_blocks(lambda b: reads.append(1) or b, meta=X[:0])
    model = dxnv.XNVRegressor(**FAST).fit(X, Y)
    result = cross_validate(model, lazy, Y)
    assert len(reads) == 6
    assert result.scores == pytest.approx(cross_validate(model, X, Y).scores)


def test_a_class_with_one_label_is_missed_once_and_breaks_nothing():
    y = np.r_[np.zeros(19), 1]
    rows = sparse.csr_array(X[:20])
    result = cross_validate(dxnv.XNVClassifier(**FAST).fit(rows, y), rows, y)
    assert result.scores["balanced_accuracy"] <= 0.5 < result.scores["accuracy"]


def test_sampled_labels_are_declared(shrink):
    shrink(evaluated_labels=50)
    result = cross_validate(dxnv.XNVRegressor(**FAST).fit(X, Y), X, Y)
    assert result.n_rows == 50
    assert "50 of the 120 labelled" in result.notes[0]


@pytest.mark.parametrize(("groups", "message"), [(Y * 0, "one group"), (Y * np.nan, "no group")])
def test_unusable_groups_are_refused(groups, message):
    with pytest.raises(ValueError, match=message):
        cross_validate(dxnv.XNVRegressor(**FAST).fit(X, Y), X, Y, groups=groups)
