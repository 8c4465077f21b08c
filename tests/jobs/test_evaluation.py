import dask.array as da
import numpy as np
import pytest
from scipy import sparse
from sklearn import metrics

import dxnv
from tests.support.stores import FAST, problem

X, TRUTH, Y = problem()
HIDDEN = np.isnan(Y)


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


def test_rows_that_were_fitted_are_called_in_sample():
    model = dxnv.XNVRegressor(**FAST).fit(X, Y)
    assert score_rows(model, X.astype(np.float32), Y).kind == "in-sample"
    assert score_rows(model, X, TRUTH).notes[0].startswith("About 20% of these rows")


def test_in_sample_rows_are_noticed_among_many_labels():
    rows, truth, _ = problem(20_000)
    assert score_rows(dxnv.XNVRegressor(**FAST).fit(rows, truth), rows, truth).kind == "in-sample"


def test_a_class_unseen_in_fit_counts_as_an_error_and_is_named():
    model = dxnv.XNVClassifier(**FAST).fit(X[:300], np.where(TRUTH[:300] > 0, "up", "down"))
    y = np.r_[model.predict(X[300:390]), ["flat"] * 10]
    result = score_rows(model, X[300:400], y)
    assert result.scores["accuracy"] == pytest.approx(0.9)
    assert "'flat'" in result.notes[0]


def test_leave_one_out_folds_equal_a_plain_loop():
    rows, y = X[:12], TRUTH[:12]
    model = dxnv.XNVRegressor(kernel="linear", cca_ridge=0, alpha=0, random_state=0).fit(rows, y)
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
    assert cross_validate(model, rows, y).scores["r2"] < 0.2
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
