"""What scikit-learn and its users expect of every estimator."""

import copy
import doctest
import pickle

import dask.array as da
import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, KFold, PredefinedSplit, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from dxnv import (
    AutoClassifier,
    AutoRegressor,
    FaLKClassifier,
    FaLKRegressor,
    FourierFeatures,
    NystromClassifier,
    NystromFeatures,
    NystromRegressor,
    StreamingCCA,
    XNVClassifier,
    XNVRegressor,
)
from tests.released.interface import documented_attributes

ENSEMBLES = [XNVRegressor(10), XNVClassifier(10)]
ONE_KERNEL = [XNVRegressor(10, "matern"), XNVClassifier(10, "matern")]
OTHERS = [
    NystromRegressor(30, first_components=10),
    NystromClassifier(10, first_components=10),
    FaLKRegressor(50),
    FaLKClassifier(50),
    NystromFeatures(10),
    FourierFeatures(10),
    StreamingCCA(),
]
LEARNED = [
    AutoRegressor(),
    AutoClassifier(),
    NystromRegressor(30, first_components=10, metric="learned"),
    FaLKRegressor(50, metric="learned", local_model="ridge"),
    FaLKClassifier(50, metric="learned", local_model="ridge"),
]
ESTIMATORS = [*ENSEMBLES, *OTHERS, *LEARNED[:2]]
every_estimator = pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda e: type(e).__name__)

X = np.random.default_rng(0).normal(10, 5, (600, 2))
TRUTH = np.sin(X[:, 0] / 5) + X[:, 1] / 5
Y = np.where(np.arange(600) < 90, TRUTH, np.nan)
GRID = {"gamma": [30.0, 0.3], "alpha": [1e-6, 1e3]}


def expected_failures(estimator):
    reason = "Landmarks and neighbours are counted in rows, so a weight is not a repeated row."
    return {f"check_sample_weight_equivalence_on_{f}_data": reason for f in ("dense", "sparse")}


@pytest.mark.filterwarnings("ignore:.*were imputed")
@parametrize_with_checks([*ONE_KERNEL, *OTHERS], expected_failed_checks=expected_failures)
def test_scikit_learn_check(estimator, check):
    check(estimator)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*were imputed")
@parametrize_with_checks([*ENSEMBLES, *LEARNED], expected_failed_checks=expected_failures)
def test_scikit_learn_check_with_learned_kernels(estimator, check):
    check(estimator)


@every_estimator
def test_docstring_example_runs(estimator):
    cls = type(estimator)
    example = doctest.DocTestParser().get_doctest(cls.__doc__, {}, cls.__name__, None, None)
    outcome = doctest.DocTestRunner().run(example)
    assert outcome.attempted
    assert not outcome.failed


@every_estimator
def test_every_documented_attribute_is_there_after_a_fit(estimator):
    model = clone(estimator).fit(X[:60], TRUTH[:60] > 2)
    documented = documented_attributes(type(model))
    assert documented or isinstance(model, FourierFeatures)
    assert [name for name in documented if not hasattr(model, name)] == []


@every_estimator
def test_every_parameter_is_checked_by_name(estimator):
    for name in estimator.get_params():
        with pytest.raises(ValueError, match=f"The '{name}' parameter"):
            clone(estimator).set_params(**{name: [1]}).fit(X, TRUTH > 2)


def test_a_failed_fit_leaves_the_earlier_model():
    model = XNVRegressor(10).fit(X, Y)
    before = model.predict(X)
    with pytest.raises(ValueError, match="no labels"):
        model.fit(X[:, :1], Y * np.nan)
    assert_array_equal(model.predict(X), before)


def test_clones_and_pickles_predict_alike():
    model = XNVRegressor(10, random_state=0).fit(X, Y)
    assert_array_equal(clone(model).fit(X, Y).predict(X), model.predict(X))
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))
    assert_array_equal(copy.deepcopy(model).predict(X), model.predict(X))


def test_pipeline_passes_nan_labels_through():
    pipeline = make_pipeline(
        StandardScaler(), XNVRegressor(20, "matern", scale=False, random_state=0)
    )
    expected = XNVRegressor(20, "matern", random_state=0).fit(X, Y).predict(X)
    assert_allclose(pipeline.fit(X, Y).predict(X), expected, atol=1e-5)


def test_pipeline_transforms_unlabelled_rows_when_told_to():
    scaler, model = StandardScaler().fit(X[:90]), XNVRegressor(20, random_state=0)
    expected = clone(model).fit(scaler.transform(X), Y).predict(scaler.transform(X))
    with sklearn.config_context(enable_metadata_routing=True):
        model.set_fit_request(X_unlabeled=True)
        pipeline = make_pipeline(StandardScaler(), model, transform_input=["X_unlabeled"])
        pipeline.fit(X[:90], Y[:90], X_unlabeled=X[90:])
    # Labels without noise make the fit ill-conditioned, which magnifies rounding.
    assert_allclose(pipeline.predict(X), expected, atol=3e-3)


def test_features_feed_a_linear_model():
    pipeline = make_pipeline(NystromFeatures(50, random_state=0), Ridge(1e-3))
    assert pipeline.fit(X[:300], TRUTH[:300]).score(X[300:], TRUTH[300:]) > 0.95


def test_a_pipeline_of_dxnv_steps_stays_lazy():
    lazy = da.from_array(X, chunks=(200, 2))
    steps = FourierFeatures(30, random_state=0), XNVRegressor(20, random_state=0)
    expected = clone(make_pipeline(*steps)).fit(X, Y).predict(X)
    assert_allclose(make_pipeline(*steps).fit(lazy, Y).predict(lazy).compute(), expected, atol=1e-5)


def test_grid_search_takes_nan_labels_with_shuffled_folds_and_the_default_score():
    folds = KFold(3, shuffle=True, random_state=0)
    search = GridSearchCV(XNVRegressor(10, random_state=0), GRID, cv=folds, error_score="raise")
    assert search.fit(X, Y).best_params_ == {"gamma": 0.3, "alpha": 1e-6}


def test_grid_search_takes_any_scorer_when_only_labelled_rows_are_tested():
    folds = PredefinedSplit(np.where(np.isnan(Y), -1, np.arange(600) % 3))
    model, scoring = XNVRegressor(10, random_state=0), "neg_mean_absolute_error"
    search = GridSearchCV(model, GRID, cv=folds, scoring=scoring, error_score="raise")
    assert search.fit(X, Y).best_params_ == {"gamma": 0.3, "alpha": 1e-6}


@pytest.mark.parametrize("form", [np.asarray, da.from_array])
def test_grid_search_hands_every_fold_the_unlabelled_rows(form):
    def rows_seen(model, X, y):
        return model.n_samples_seen_

    scoring = {"auc": "roc_auc", "rows": rows_seen}
    model = XNVClassifier(10, random_state=0)
    search = GridSearchCV(model, GRID, cv=3, scoring=scoring, refit="auc", error_score="raise")
    search.fit(X[:90], TRUTH[:90] > 2, X_unlabeled=form(X[90:]))
    assert_array_equal(search.cv_results_["mean_test_rows"], 570)
    assert search.best_score_ > 0.95


def test_grid_search_stratifies_over_a_marker_for_unlabelled_rows():
    model = XNVClassifier(10, unlabeled_value=-1, random_state=0)
    search = GridSearchCV(model, GRID, cv=StratifiedKFold(3), error_score="raise")
    search.fit(X, np.where(np.isnan(Y), -1, TRUTH > 2))
    assert search.classes_.tolist() == [0, 1]
    assert search.best_score_ > 0.9


def test_a_warning_points_at_the_callers_line():
    with pytest.warns(UserWarning, match="were imputed") as caught:
        XNVRegressor(5, gamma=1.0).fit(np.where(X > 22, np.nan, X), Y)
    assert [one.filename for one in caught] == [__file__]
