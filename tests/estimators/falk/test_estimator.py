import os
import shutil
from unittest import mock

import dask.array as da
import fsspec
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.svm import SVC, SVR

import dxnv
from dxnv import FaLKClassifier, FaLKRegressor
from dxnv.estimators.falk import cell_store, cover
from dxnv.estimators.falk import estimator as falk
from tests.support.sizes import shrunk
from tests.support.sources import cut, small_blocks

RNG = np.random.default_rng(0)
X, TEST = RNG.normal(size=(2, 400, 3))
Y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + RNG.normal(0, 0.3, 400)
CLASSES = np.digitize(Y, [-0.5, 0.5])
WEIGHTS = RNG.uniform(0.5, 3, 400)
BOARD, BOARD_TEST = RNG.uniform(0, 4, size=(2, 8000, 2))
PLAIN = {"scale": False, "random_state": 0}
ROUTINGS = ["blend", "point", "centre"]
KERNELS = {
    "rbf": ({"gamma": 0.4}, {"kernel": "rbf", "gamma": 0.4}),
    "linear": ({"kernel": "linear"}, {"kernel": "linear"}),
    "polynomial": (
        {"kernel": "polynomial", "gamma": 0.3, "degree": 2, "coef0": 0.5},
        {"kernel": "poly", "gamma": 0.3, "degree": 2, "coef0": 0.5},
    ),
}
every_kernel = pytest.mark.parametrize(("ours", "theirs"), KERNELS.values(), ids=KERNELS)


def colour(points):
    return np.floor(points).sum(axis=1) % 2


@every_kernel
@pytest.mark.parametrize("routing", ROUTINGS)
def test_with_all_rows_as_neighbours_it_is_one_svm(ours, theirs, routing):
    shared = {"C": 3.0, "class_weight": {False: 2.0, True: 1.0}}
    model = FaLKClassifier(400, routing=routing, **PLAIN, **shared, **ours)
    model.fit(X, Y > 0, WEIGHTS)
    peer = SVC(**shared, **theirs).fit(X, Y > 0, WEIGHTS)
    assert model.n_models_ == 1
    assert_allclose(model.decision_function(TEST), peer.decision_function(TEST), 0.01, 0.02)


@every_kernel
def test_with_all_rows_as_neighbours_it_is_one_svr_for_each_target(ours, theirs):
    targets = np.c_[Y, 100 + 5 * X[:, 0]]
    model = FaLKRegressor(C=3.0, epsilon=0.2, **PLAIN, **ours).fit(X, targets, WEIGHTS)
    peers = (SVR(C=3, epsilon=0.2, **theirs).fit(X, y, WEIGHTS) for y in targets.T)
    assert_allclose(model.predict(TEST).T, [peer.predict(TEST) for peer in peers], atol=0.05)


def test_a_class_scores_its_worst_against_any_other():
    model = FaLKClassifier(C=3.0, gamma=0.4, **PLAIN).fit(X, CLASSES)
    peer = SVC(C=3, gamma=0.4, decision_function_shape="ovo", tol=1e-6).fit(X, CLASSES)
    ab, ac, bc = peer.decision_function(TEST).T
    expected = np.minimum([ab, -ab, -ac], [ac, bc, -bc]).T
    assert_allclose(model.decision_function(TEST), expected, atol=0.01)
    assert np.mean(model.predict(TEST) == peer.predict(TEST)) > 0.98


@pytest.mark.parametrize("routing", ROUTINGS)
def test_it_agrees_with_one_svm_for_each_query(routing):
    def knn_svm(query):
        rows = np.argsort(cdist([query], BOARD)[0])[:200]
        if np.ptp(labels := colour(BOARD[rows])) == 0:
            return labels[0]
        return SVC(C=10, gamma=5).fit(BOARD[rows], labels).predict([query])[0]

    model = FaLKClassifier(200, 0.25, C=10, gamma=5, routing=routing, **PLAIN)
    predictions = model.fit(BOARD, colour(BOARD)).predict(BOARD_TEST[:300])
    assert np.mean(predictions == [knn_svm(query) for query in BOARD_TEST[:300]]) > 0.97


@pytest.mark.parametrize("routing", ROUTINGS)
def test_each_routing_asks_the_models_that_it_names(routing):
    model = FaLKRegressor(60, C=3.0, gamma=0.4, epsilon=0.1, routing=routing, **PLAIN)
    centres = model.fit(X, Y).predictor_.expansion.cells[0].centres + X.mean(axis=0)
    distances = cdist(centres, X)
    neighbourhoods = np.argsort(distances)[:, :60]
    svms = (SVR(C=3, gamma=0.4, tol=1e-6).fit(X[rows], Y[rows]) for rows in neighbourhoods)
    answers = np.array([machine.predict(TEST) for machine in svms]).T
    shares = np.eye(len(centres))[cdist(TEST, centres).argmin(axis=1)]
    if routing == "point":
        owners = np.argsort(np.argsort(distances)).argmin(axis=0)
        shares = np.eye(len(centres))[owners[cdist(TEST, X).argmin(axis=1)]]
    if routing == "blend":
        shares = (cdist(TEST, centres) / np.sort(distances)[:, 59]) ** -4
        shares *= shares >= np.sort(shares)[:, [-3]]
    assert_allclose(model.predict(TEST), np.average(answers, 1, shares), atol=0.01)


@pytest.mark.parametrize("routing", ROUTINGS)
@pytest.mark.slow
def test_many_cells_are_as_accurate_as_one(routing):
    one, many = (
        FaLKClassifier(200, routing=routing, cell_size=size, random_state=0) for size in (8000, 700)
    )
    scores = [
        m.fit(BOARD, colour(BOARD)).score(BOARD_TEST, colour(BOARD_TEST)) for m in (one, many)
    ]
    assert (one.n_cells_, many.n_cells_) == (1, 16)
    assert scores[1] > scores[0] - 0.005 > 0.97


def test_cells_smaller_than_a_neighbourhood_borrow_the_rest():
    model = FaLKClassifier(400, C=3.0, gamma=0.4, cell_size=100, **PLAIN).fit(X, Y > 0)
    peer = SVC(C=3, gamma=0.4).fit(X, Y > 0)
    assert model.n_cells_ > 3
    assert_allclose(model.decision_function(TEST), peer.decision_function(TEST), atol=0.02)


@pytest.mark.slow
def test_local_model_selection_narrows_the_kernel_for_a_fine_pattern_and_widens_it_for_noise():
    fine = FaLKClassifier(random_state=0).fit(BOARD, colour(4 * BOARD))
    fixed = FaLKClassifier(C=10, gamma=6.0, random_state=0).fit(BOARD, colour(4 * BOARD))
    assert fine.gamma_factor_ > 1
    assert fine.score(BOARD_TEST, colour(4 * BOARD_TEST)) > 0.9
    assert (fixed.C_, fixed.gamma_, fixed.gamma_factor_) == (10, 6, None)
    noisy = FaLKRegressor(random_state=0).fit(BOARD, BOARD[:, 0] + BOARD_TEST[:, 0])
    assert noisy.C_ * noisy.gamma_factor_ < 10
    assert noisy.gamma_factor_ < 1


@pytest.mark.slow
def test_the_neighbourhood_is_chosen_on_request():
    rows = np.random.default_rng(1).normal(size=(5000, 12))
    y = np.sin(rows[:, 0]) + rows[:, 1] * rows[:, 2] + np.random.default_rng(0).normal(size=5000)
    model = FaLKRegressor("auto", C=1.0, gamma=0.02, random_state=0).fit(rows, y)
    assert (model.n_neighbors, model.n_neighbors_) == ("auto", 4000)


@settings(max_examples=12)
@given(
    st.sampled_from([2, 3, 7, 300, 700, 1201]),
    st.sampled_from([2, 5, 1000, "auto"]),
    st.sampled_from([0.01, 1.0]),
    st.sampled_from([100, "auto"]),
)
@example(1201, "auto", 0.5, "auto")
@pytest.mark.slow
def test_any_sizes_give_a_model_that_fits_a_line(n_rows, n_neighbors, coverage, cell_size):
    coverage = max(coverage, 0.2) if n_rows > 300 else coverage
    rows = np.linspace(0, 1, n_rows)[:, None]
    model = FaLKRegressor(n_neighbors, coverage, cell_size=cell_size, random_state=0)
    assert model.fit(rows, rows[:, 0]).score(rows, rows[:, 0]) > 0.9


def test_a_store_may_be_a_url():
    model = FaLKClassifier(100, cell_size=200, random_state=0)
    expected = clone(model).fit(X, CLASSES).predict(TEST)
    model.set_params(store="memory://falk-store").fit(X, CLASSES)
    assert fsspec.filesystem("memory").glob("/falk-store/cells-*.zarr")
    assert_array_equal(model.predict(TEST), expected)


def test_probabilities_are_close_to_the_true_ones():
    def chance(points):
        return 1 / (1 + np.exp(-4 * np.sin(2 * points[:, 0])))

    rng = np.random.default_rng(1)
    y, truth = (rng.random(8000) < chance(points) for points in (BOARD, BOARD_TEST))
    probabilities = FaLKClassifier(random_state=0).fit(BOARD, y).predict_proba(BOARD_TEST)
    assert log_loss(truth, probabilities) < 1.2 * log_loss(truth, chance(BOARD_TEST))


def test_copies_of_a_row_with_mixed_labels_end_with_few_models_and_their_majority():
    rows = np.repeat(X[:3], 5000, axis=0)
    y = np.concatenate([np.sort(np.arange(5000) % 4 > 0) ^ flip for flip in (True, False, True)])
    for cell_size in "auto", 1000:
        model = FaLKClassifier(100, cell_size=cell_size, random_state=0).fit(rows, y)
        assert model.n_models_ == 3
        assert_array_equal(model.predict(X[:3]), [False, True, False])


def test_more_neighbours_than_rows_are_clamped_and_the_parameter_is_kept():
    model = FaLKRegressor().fit(X[:15], Y[:15])
    assert (model.n_neighbors, model.n_models_) == (1000, 1)
    assert_allclose(FaLKRegressor().fit(X, np.full(400, 7.0)).predict(TEST), 7)


def test_units_change_nothing_and_columns_of_0_and_1_stay_unscaled():
    flag = np.arange(400) % 50 == 0
    model = FaLKRegressor(100, random_state=0)
    expected = model.fit(np.c_[X, flag], Y).predict(np.c_[TEST, flag])
    assert_allclose(model.predictor_.expansion.scaling.scale, [*X.std(axis=0), 1])
    model.fit(np.c_[1e3 * X + 1e6, flag], 1e-6 * Y)
    assert_allclose(1e6 * model.predict(np.c_[1e3 * TEST + 1e6, flag]), expected, atol=0.02)


def test_unlabelled_rows_and_rows_without_weight_are_not_trained_on():
    model = FaLKClassifier(C=3.0, gamma=0.4, **PLAIN)
    expected = clone(model).fit(X[CLASSES > 0], CLASSES[CLASSES > 0]).predict(TEST)
    assert_array_equal(model.fit(X, np.where(CLASSES, CLASSES, np.nan)).predict(TEST), expected)
    assert_array_equal(
        model.set_params(class_weight={0: 0}).fit(X, CLASSES).predict(TEST), expected
    )


def test_nan_is_imputed_and_far_queries_get_finite_answers():
    holed = np.where(np.arange(400)[:, None] % 40, X, np.nan)
    with pytest.warns(UserWarning, match="30 missing values"):
        model = FaLKRegressor(100, random_state=0).fit(holed, Y)
    assert_allclose(model.predict(holed[:1]), model.predict([np.nanmean(holed, axis=0)]))
    assert np.isfinite(model.predict([[1e30, -1e30, 0]])).all()


def test_bad_settings_get_a_warning_or_an_error_that_names_them():
    with pytest.warns(UserWarning, match=r"gamma=1e\+06 is so large"):
        FaLKClassifier(C=1, gamma=1e6).fit(X, Y > 0)
    with pytest.warns(ConvergenceWarning, match="Lower C"):
        FaLKClassifier(C=1e8, kernel="linear").fit(X[:100], Y[:100] > 0)
    with pytest.raises(ValueError, match="overflow"):
        FaLKClassifier(C=1, gamma=1e9, kernel="polynomial", degree=9).fit(X, Y > 0)
    with pytest.raises(ValueError, match=r"1,001 columns\. Use Nystrom"):
        FaLKClassifier().fit(np.ones((4, 1001)), [0, 1, 0, 1])


@settings(max_examples=6)
@given(st.lists(st.integers(0, 400), max_size=5), st.integers(1, 7))
def test_chunks_and_batches_change_nothing(cuts, threads):
    model = FaLKClassifier(50, cell_size=150, random_state=0)
    expected = clone(model).fit(X, CLASSES).predict_proba(TEST)
    with small_blocks(), shrunk(cores=threads):
        model.fit(cut(X, cuts), cut(CLASSES, [17]))
    assert_allclose(model.predict_proba(TEST), expected, atol=1e-6)


@pytest.fixture
def stored(tmp_path):
    model = FaLKClassifier(200, cell_size=1000, store=tmp_path / "store", random_state=0)
    cell_store._cache.clear()
    return model.fit(BOARD, colour(BOARD))


def test_a_store_holds_the_same_model_and_no_scratch(stored):
    expected = clone(stored).set_params(store=None).fit(BOARD, colour(BOARD))
    assert_array_equal(stored.predict_proba(BOARD_TEST), expected.predict_proba(BOARD_TEST))
    assert [name[:6] for name in os.listdir(stored.store)] == ["cells-"]


@pytest.mark.usefixtures("client")
@pytest.mark.parametrize("with_store", [False, True])
def test_workers_fit_the_model_that_threads_fit(with_store, tmp_path):
    model = FaLKClassifier(200, cell_size=3000, random_state=0)
    with shrunk(falk_cluster_rows=10**9):
        expected = model.fit(BOARD, colour(BOARD)).predict_proba(BOARD_TEST)
    model.set_params(store=tmp_path if with_store else None)
    # The workers are other processes, which this patch does not reach.
    with mock.patch.object(cover, "train_models", side_effect=AssertionError("In the client.")):
        model.fit(da.from_array(BOARD, (5000, 2)), da.from_array(colour(BOARD), 5000))
    assert_allclose(model.predict_proba(da.from_array(BOARD_TEST)).compute(), expected, atol=1e-6)


def test_prediction_loads_only_the_cells_that_it_needs(stored):
    with mock.patch.object(cell_store, "open_node", wraps=cell_store.open_node) as opened:
        stored.predict(np.full((5, 2), 0.1))
    assert stored.n_cells_ > 8
    assert opened.call_count == 1


def test_a_second_fit_leaves_the_first_models_cells(stored):
    other = clone(stored).fit(BOARD, 1 - colour(BOARD))
    assert np.mean(stored.predict(BOARD_TEST) != other.predict(BOARD_TEST)) > 0.99


def test_a_saved_model_outlives_the_store_and_notices_its_own_replacement(stored, tmp_path):
    expected = stored.predict(BOARD_TEST)
    dxnv.save(stored, tmp_path / "model")
    shutil.rmtree(stored.store)
    cell_store._cache.clear()
    with pytest.raises(FileNotFoundError, match="must stay in place"):
        stored.predict(BOARD_TEST)
    with shrunk(falk_held_model_bytes=0):
        loaded = dxnv.load(tmp_path / "model")
    assert_array_equal(loaded.predict(BOARD_TEST), expected)
    dxnv.save(clone(stored).fit(BOARD, 1 - colour(BOARD)), tmp_path / "model", overwrite=True)
    assert_array_equal(loaded.predict(BOARD_TEST), expected)  # Its own cells are still cached.
    cell_store._cache.clear()
    with pytest.raises(OSError, match="now holds another model"):
        loaded.predict(BOARD_TEST)


def test_a_damaged_cell_is_named(stored):
    (chunk,) = stored.store.glob("*/cell.0/c/0")
    chunk.write_bytes(chunk.read_bytes()[:-9])
    with pytest.raises(OSError, match=r"Cannot read .*cell\.0"):
        stored.predict(BOARD_TEST)


def test_a_failed_fit_leaves_nothing_in_the_store(tmp_path):
    model = FaLKRegressor(C=1, gamma=1e9, kernel="polynomial", degree=9, store=tmp_path)
    with pytest.raises(ValueError, match="overflow"):
        model.fit(X, Y)
    assert not os.listdir(tmp_path)
    # That fit failed in model selection. This one fails once the cells' store has been made.
    full_disk = mock.patch.object(cell_store, "put_array", side_effect=OSError("The disk is full"))
    with full_disk, pytest.raises(OSError, match="The disk is full"):
        FaLKRegressor(C=1, gamma=0.4, store=tmp_path).fit(X, Y)
    assert not os.listdir(tmp_path)


def test_large_data_needs_a_store():
    with shrunk(falk_held_bytes=1000), pytest.raises(ValueError, match="store="):
        FaLKClassifier().fit(X, Y > 0)


def test_skin_stays_within_its_cells(public_table):
    table = public_table("skin").sample(frac=1, random_state=0).to_numpy()
    train, test = np.split(table, [200_000])
    with mock.patch.object(falk, "CellIndex", wraps=cover.CellIndex) as indexed:
        model = FaLKClassifier(cell_size=20_000, random_state=0).fit(train[:, :-1], train[:, -1])
    read_cell = indexed.call_args.args[0]
    assert max(len(read_cell(number)) for number in range(model.n_cells_)) <= 20_000
    assert model.n_models_ < 1500
    assert model.score(test[:, :-1], test[:, -1]) > 0.999


@pytest.mark.parametrize("local_model", ["svm", "ridge"])
def test_a_target_too_small_for_float32_is_refused(local_model):
    model = FaLKRegressor(local_model=local_model, random_state=0)
    expected = model.fit(X, Y).predict(TEST)
    assert_allclose(1e30 * model.fit(X, 1e-30 * Y).predict(TEST), expected, atol=0.02)
    with pytest.raises(ValueError, match=r"y varies by only .* too small to fit"):
        model.fit(X, np.c_[Y, 1e-50 * Y])


@pytest.mark.parametrize("weight", [1e-50, 1e40])
def test_weights_beyond_float32_are_refused(weight):
    with pytest.raises(ValueError, match="Rescale the weights"):
        FaLKRegressor().fit(X, Y, sample_weight=np.full(len(X), weight))
