import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import dxnv
from dxnv.inference.prediction_powered import margins, sampling_faults
from dxnv.numerics.survey.splits import random_folds
from tests.support.sources import Counted, cut, small_blocks
from tests.support.stores import FAST, problem

X, TRUTH, _ = problem(2000)
TRUTH = TRUTH + np.random.default_rng(1).normal(0, 0.2, 2000)
NAMES = np.array(["low", "mid", "high"])[np.digitize(TRUTH, [-1, 1])]
SETTINGS = FAST | {"selection": "uniform", "alpha": 0.01}
# With every row a landmark and no scaling, a fit does not depend on the rows' order.
EXACT = SETTINGS | {"n_components": 400, "scale": False}


def only(rows, y=TRUTH):
    is_given = np.isin(np.arange(len(y)), rows)
    return np.where(is_given.reshape(-1, *[1] * (y.ndim - 1)), y, None if y is NAMES else np.nan)


def estimated(y, rows=X, **options):
    cls = dxnv.NystromClassifier if y.dtype == object else dxnv.NystromRegressor
    return dxnv.estimate(cls(**SETTINGS).fit(X, y), rows, y, **options)


def test_it_is_the_mean_cross_fitted_prediction_plus_the_mean_error():
    rows, y = X[:150], only(range(50))[:150]
    folds, predictions = random_folds(np.arange(150), 5, seed=1), np.empty(150)
    for fold in range(5):
        kept = np.flatnonzero((folds != fold) | np.isnan(y))
        model = dxnv.NystromRegressor(**EXACT).fit(rows[kept], y[kept])
        predictions[folds == fold] = model.predict(rows[folds == fold])
    weight = min(stats.linregress(predictions[:50], y[:50]).slope, 1)
    expected = weight * predictions.mean() + np.mean(y[:50] - weight * predictions[:50])
    result = dxnv.estimate(dxnv.NystromRegressor(**EXACT).fit(rows, y), rows, y)
    assert result.estimate == pytest.approx(expected, abs=1e-4)
    assert (result.n_rows, result.n_labels) == (150, 50)
    assert "drawn at random" in result.notes[0]


def test_a_good_model_narrows_the_interval_in_two_passes_whatever_the_chunks():
    y, rows = only(range(100)), Counted(X, 700)
    result = estimated(y)
    assert result.lower < TRUTH.mean() < result.upper
    assert result.upper - result.lower < 0.5 * 2 * 1.98 * stats.sem(y[:100])
    with small_blocks():
        again = dxnv.estimate(dxnv.NystromRegressor(**SETTINGS).fit(X, y), rows.lazy, cut(y, [7]))
    assert [again.lower, again.upper] == pytest.approx([result.lower, result.upper])
    assert rows.passes == 2
    narrower = estimated(y, level=0.5)
    assert result.lower < narrower.lower < narrower.upper < result.upper


def test_a_useless_model_gives_about_the_plain_interval_and_targets_are_apart():
    noise = np.random.default_rng(2).normal(5, 1, 2000)
    result = estimated(only(range(200), np.c_[TRUTH, noise]))
    plain = stats.t.interval(0.95, 199, noise[:200].mean(), stats.sem(noise[:200]) * 0.9**0.5)
    assert_allclose([result.lower[1], result.upper[1]], plain, atol=0.02)
    assert result.estimate[0] == pytest.approx(estimated(only(range(200))).estimate)


def test_shares_sum_to_one_and_hold_the_true_ones():
    result = estimated(only(range(150), NAMES), level=0.999)
    true_shares = [np.mean(name == NAMES) for name in result.classes]
    assert result.classes.tolist() == ["high", "low", "mid"]
    assert result.estimate.sum() == pytest.approx(1)
    assert ((result.lower < true_shares) & (true_shares < result.upper)).all()


def test_labels_beyond_the_sample_count_too(shrink):
    shrink(evaluated_labels=100)
    many, few = (estimated(only(range(count)), level=0.999) for count in (1000, 100))
    assert many.n_labels == 1000
    assert many.upper - many.lower < 0.35 * (few.upper - few.lower)
    assert many.lower < TRUTH.mean() < many.upper


def test_a_model_of_other_labels_serves_as_it_is_but_never_one_of_these():
    y = only(range(20))
    of_others = dxnv.NystromRegressor(**SETTINGS).fit(X[1000:], TRUTH[1000:])
    predictions, result = of_others.predict(X), dxnv.estimate(of_others, X, y)
    weight = min(stats.linregress(predictions[:20], y[:20]).slope, 1)
    expected = weight * predictions.mean() + np.mean(y[:20] - weight * predictions[:20])
    assert result.estimate == pytest.approx(expected)
    interpolating = dxnv.NystromRegressor(**SETTINGS | {"alpha": 1e-9})
    honest = dxnv.estimate(interpolating.fit(X[:20], y[:20]), X, y)
    rounded = dxnv.estimate(interpolating.fit(X[:20].round(3), y[:20]), X, y)
    assert rounded.upper == pytest.approx(honest.upper)


@pytest.mark.parametrize("kind", ["normal", "lognormal", "rare"])
def test_intervals_hold_their_level_for_skewed_and_rare_errors(kind):
    rng = np.random.default_rng(0)
    errors = {
        "normal": rng.normal(size=(100, 4000)),
        "lognormal": rng.lognormal(size=(100, 4000)) - np.exp(0.5),
        "rare": (rng.random((100, 4000)) < 0.01) - 0.01,
    }[kind]
    below, above = margins(
        errors, np.zeros(4000), n_labelled=100, n_rows=10**9, level=0.95, are_shares=kind == "rare"
    )
    means = errors.mean(axis=0)
    assert (
        0.935
        < np.mean((means - below <= 0) & (means + above >= 0))
        <= (1 if kind == "rare" else 0.97)
    )


@pytest.mark.parametrize("way", ["first batch", "hits", "doubtful", "one region"])
def test_labels_that_are_no_random_sample_get_a_warning(way):
    y = NAMES if way == "doubtful" else TRUTH
    cls = dxnv.NystromClassifier if way == "doubtful" else dxnv.NystromRegressor
    earlier = cls(**SETTINGS).fit(X[:200], y[:200])
    rows = {
        "first batch": lambda: dxnv.suggest(X, 80, random_state=0),
        "hits": lambda: earlier.suggest(X, 80, goal="max"),
        "doubtful": lambda: earlier.suggest(X, 80),
        "one region": lambda: np.flatnonzero(X[:, 2] > 0)[:80],
    }[way]()
    with pytest.warns(UserWarning, match="plainly no random sample") as heard:
        result = estimated(only(rows, y))
    assert result.notes[1] == str(heard[0].message)


def test_random_samples_of_heavy_tails_and_copies_get_none():
    rng = np.random.default_rng(0)
    for n_labelled in 20, 60, 150:
        for rows in rng.standard_cauchy((400, 3)), rng.integers(0, 2, (400, 3)).astype(float):
            parts = np.split(rows, [n_labelled])
            assert sampling_faults(*parts, *(part[:, :1] for part in parts)) == []


def test_with_every_row_labelled_the_mean_is_exact_and_it_says_so():
    with pytest.warns(UserWarning, match="Every row has a label"):
        result = estimated(TRUTH)
    assert [result.lower, result.estimate, result.upper] == pytest.approx([TRUTH.mean()] * 3)


def test_too_few_labels_and_a_wrong_level_are_refused():
    with pytest.raises(ValueError, match=r"needs 20 labels or more.*there are 19"):
        estimated(only(range(19)))
    with pytest.raises(ValueError, match="level must be between 0 and 1"):
        estimated(only(range(30)), level=95)
