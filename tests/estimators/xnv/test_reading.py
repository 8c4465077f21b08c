"""What `fit` reads of data in many chunks, and the model that it makes of a sample of them."""

from collections import Counter

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import zarr
from distributed import Client
from numpy.testing import assert_allclose
from scipy import sparse
from zarr.storage import LocalStore

import dxnv
from dxnv import XNVClassifier, XNVRegressor
from dxnv.pipeline import stages
from tests.estimators.test_extremes import heard
from tests.support.sources import Counted
from tests.support.stores import write_group

N_CHUNKS, CHUNK_ROWS, N_LABELS = 400, 300, 24
N_ROWS = N_CHUNKS * CHUNK_ROWS
N_DRAWN = 64

X = np.random.default_rng(0).normal(size=(N_ROWS, 3))
TRUTH = np.sin(X[:, 0]) + X[:, 1]
LABELLED = np.arange(N_LABELS) * 4999 + 7
Y = np.where(np.isin(np.arange(N_ROWS), LABELLED), TRUTH, np.nan)


def regressor(**parameters):
    return XNVRegressor(10, random_state=0, **{"kernel": "rbf"} | parameters)


def steady(**parameters):
    """Labels without noise would choose penalties so small that they magnify rounding."""
    return regressor(gamma=0.3, alpha=1e-4, canonical_weight=1, **parameters)


def lazy(values):
    return da.from_array(values, (CHUNK_ROWS, *values.shape[1:]), name=False)


class Watched(Counted):
    """A `Counted` that also counts the reads of each chunk."""

    def __init__(self, array):
        self.chunks = Counter()
        super().__init__(array, CHUNK_ROWS)

    def __getitem__(self, key):
        self.chunks[key[0].start // CHUNK_ROWS] += 1
        return super().__getitem__(key)


@pytest.fixture(scope="module")
def unseen():
    """The rows of the chunks that the survey leaves out, as (n_chunks, CHUNK_ROWS)."""
    rows = Watched(X)
    regressor().fit(rows.lazy, Y)
    once = sorted(chunk for chunk, count in rows.chunks.items() if count == 1)
    return np.arange(N_ROWS).reshape(N_CHUNKS, -1)[once]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return write_group(tmp_path_factory.mktemp("data") / "d.zarr", X, Y, chunk_rows=CHUNK_ROWS)


@pytest.fixture
def chunk_reads(monkeypatch):
    """The number of chunks that zarr has read from each array, by the array's name."""
    names = []

    def counting(get):
        def counted(self, key, *arguments, **options):
            if "/c/" in key:
                names.append(key.partition("/")[0])
            return get(self, key, *arguments, **options)

        return counted

    for method in {"get", "get_sync"} & set(vars(LocalStore)):
        monkeypatch.setattr(LocalStore, method, counting(getattr(LocalStore, method)))
    return names.count


OPENERS = {
    "open_dataset": dxnv.open_dataset,
    "zarr": lambda path: [zarr.open_group(path, mode="r")[name] for name in "Xy"],
    "from_zarr": lambda path: [da.from_zarr(zarr.open_group(path, mode="r")[n]) for n in "Xy"],
    "y in memory": lambda path: (zarr.open_group(path, mode="r")["X"], Y),
}


@pytest.mark.parametrize("opener", OPENERS)
@pytest.mark.slow
def test_a_store_is_read_once_besides_its_labelled_chunks_and_a_sample(opener, store, chunk_reads):
    model = steady().fit(*OPENERS[opener](store))
    assert chunk_reads("X") == N_CHUNKS + N_LABELS + N_DRAWN
    assert chunk_reads("y") == (0 if opener == "y in memory" else N_CHUNKS)
    assert (model.n_samples_seen_, model.n_labeled_, model.n_imputed_) == (N_ROWS, N_LABELS, 0)
    assert_allclose(model.predict(X[:99]), steady().fit(lazy(X), Y).predict(X[:99]), atol=1e-4)


def test_the_command_reads_as_little(store, chunk_reads, cli):
    fitted = cli(f"fit xnv-regressor {store} m.zarr --set n_components=10 --json")
    assert fitted.json["rows"] == N_ROWS
    assert chunk_reads("X") == N_CHUNKS + N_LABELS + N_DRAWN
    for title in "Finding labels", "Sampling rows", "Correlating views":
        assert fitted.err.count(f"{title}: 100%") == 1


@pytest.mark.slow
def test_a_pipelines_fit_reads_as_little(store, chunk_reads, tmp_path, monkeypatch):
    fit, reads = stages.fit, []

    def counted_fit(*arguments, **options):
        before = chunk_reads("X")
        model = fit(*arguments, **options)
        reads.append(chunk_reads("X") - before)
        return model

    monkeypatch.setattr(stages, "fit", counted_fit)
    model = {"method": "xnv-regressor", "n_components": 10, "kernel": "rbf"}
    dxnv.run({"data": {"path": str(store)}, "model": model, "output": tmp_path / "run"})
    assert reads == [N_CHUNKS + N_LABELS + N_DRAWN]


@pytest.mark.slow
def test_a_sparse_store_is_sampled_in_runs_of_a_full_block(tmp_path, chunk_reads, shrink):
    path = write_group(tmp_path / "d.zarr", sparse.csr_array(X), chunk_rows=3 * 600)
    shrink(block_bytes=(8 + 16 * 3) * 600)
    rows, _ = dxnv.open_dataset(path)
    rows.compute()
    one_read = chunk_reads("X")
    regressor().fit(rows, Y)
    assert chunk_reads("X") - one_read == pytest.approx(one_read * (200 + 24 + 64) / 200, rel=0.03)


@pytest.mark.parametrize(("n_components", "n_drawn"), [(48, 120), (80, 1200 // 8)])
def test_an_anchor_graph_gets_a_chunk_for_each_anchor_up_to_one_in_eight(n_components, n_drawn):
    rows = Counted(X, 100)
    XNVClassifier(n_components, random_state=0).fit(rows.lazy, np.sign(Y))
    assert rows.passes == pytest.approx(1 + (N_LABELS + n_drawn) / 1200)


def test_unlabelled_rows_that_come_apart_are_sampled(store, chunk_reads):
    rest, _ = dxnv.open_dataset(store)
    model = regressor().fit(X[:100], TRUTH[:100], X_unlabeled=rest)
    assert chunk_reads("X") == N_CHUNKS + N_DRAWN
    assert model.n_samples_seen_ == N_ROWS + 100
    assert model.score(X[:999], TRUTH[:999]) > 0.95


@pytest.mark.parametrize(
    ("cap", "most_reads"),
    [(0, 2 * N_LABELS), (5, 2 * (N_LABELS + 5)), (9000, 176), (60_000, 200 + 88)],
)
def test_max_unlabeled_reads_only_the_chunks_that_it_needs(cap, most_reads):
    rows, labels = Watched(X), Counted(Y, CHUNK_ROWS)
    model = regressor(max_unlabeled=cap).fit(rows.lazy, labels.lazy)
    assert rows.chunks.total() <= most_reads
    assert labels.passes == 1
    assert model.n_labeled_ == N_LABELS
    assert 0.95 * cap <= model.n_samples_seen_ <= cap + N_LABELS
    assert model.score(X[:999], TRUTH[:999]) > 0.8


@pytest.mark.parametrize("cap", [None, 9000, 60_000])
def test_blocks_and_schedulers_change_nothing(cap, shrink):
    rows = X.copy()
    rows[::9973, 0], rows[5::20_011, 1] = 40, 1e9
    with heard() as messages:
        expected = steady(max_unlabeled=cap).fit(lazy(rows), Y)
    shrink(block_bytes=24 * 5 * CHUNK_ROWS)
    with heard() as other_messages, dask.config.set(scheduler="sync"):
        found = steady(max_unlabeled=cap).fit(lazy(rows), lazy(Y))
    assert_allclose(found.predict(X[:99]), expected.predict(X[:99]), atol=1e-4)
    assert (other_messages, found.n_imputed_) == (messages, expected.n_imputed_)


def test_workers_fit_the_model_that_threads_fit(store, scheduler):
    expected = steady().fit(lazy(X), Y)
    with Client(scheduler):
        found = steady().fit(*dxnv.open_dataset(store))
    assert_allclose(found.predict(X[:99]), expected.predict(X[:99]), atol=1e-4)


@pytest.mark.parametrize(
    ("n_rows", "chunk_rows", "step"),
    [(100_000, 300, 4999), (N_ROWS, 1500, 4999), (N_ROWS, 300, 400)],
    ids=["few rows", "few chunks", "labels in most chunks"],
)
def test_where_a_sample_saves_little_the_model_is_that_of_rows_in_memory(n_rows, chunk_rows, step):
    y = np.where(np.arange(N_ROWS) % step, np.nan, TRUTH)[:n_rows]
    rows, labels = Counted(X[:n_rows], chunk_rows), Counted(y, chunk_rows)
    found = steady().fit(rows.lazy, labels.lazy)
    assert (rows.passes, labels.passes) == (2, 1)
    assert_allclose(found.predict(X[:99]), steady().fit(X[:n_rows], y).predict(X[:99]), atol=1e-4)


def test_labels_from_the_same_chunks_cost_no_third_read():
    table = Counted(np.column_stack([X, Y]), CHUNK_ROWS)
    whole = table.lazy.map_blocks(np.copy)
    regressor().fit(whole[:, :3], whole[:, 3])
    assert table.passes == 2


def test_labels_from_the_same_frame_cost_no_further_read():
    table = Counted(np.column_stack([X, Y]), 1000)
    partitions = [dask.delayed(pd.DataFrame)(chunk) for chunk in table.lazy.to_delayed().flat]
    frame = dd.from_delayed(partitions, meta=pd.DataFrame(np.empty((0, 4))))
    regressor().fit(frame[[0, 1, 2]], frame[3])
    assert table.passes == 3  # One counts the partitions' rows.


def test_the_search_for_labels_stops_early_if_they_are_too_many_to_hold(shrink):
    shrink(held_labels=3000, block_bytes=24 * 5 * CHUNK_ROWS)
    rows, labels = Counted(X, CHUNK_ROWS), Counted(TRUTH, CHUNK_ROWS)
    assert regressor().fit(rows.lazy, labels.lazy).n_labeled_ == N_ROWS
    assert (rows.passes, labels.passes) == (2, 2 + 1 / 16)


def test_labels_beyond_the_surveys_sample_all_count():
    y = np.where(np.arange(N_ROWS) // 3000 == 5, TRUTH, np.nan)
    weights = np.where(np.arange(N_ROWS) % 6, 1.0, 0.0)
    rows = Watched(X)
    model = regressor().fit(rows.lazy, lazy(y), lazy(weights))
    assert (model.n_labeled_, rows.chunks.total()) == (2500, N_CHUNKS + 10 + N_DRAWN)
    assert model.score(X[:999], TRUTH[:999]) > 0.99


def test_sparse_rows_are_sampled_and_their_nan_counted(unseen):
    holed = X.copy()
    holed[unseen[:5, 0], 1] = np.nan
    rows = Watched(holed)
    with pytest.warns(UserWarning, match=r"5 missing values \(NaN\) were imputed with 0"):
        model = regressor().fit(rows.lazy.map_blocks(sparse.csr_array), Y)
    assert rows.chunks.total() == N_CHUNKS + N_LABELS + N_DRAWN
    assert model.score(sparse.csr_array(X[:999]), TRUTH[:999]) > 0.8


@pytest.mark.parametrize("cap", [None, 9000])
def test_no_labels_get_the_usual_error(cap):
    with pytest.raises(ValueError, match="y has no labels"):
        regressor(max_unlabeled=cap).fit(lazy(X), lazy(Y * np.nan))


@pytest.mark.parametrize("cap", [None, 60_000])
def test_infinity_is_named_by_its_own_row_in_the_sample_or_outside(cap, unseen):
    for row in [LABELLED[-1] + 1] + [unseen[-1, 5]] * (cap is None):
        broken = X.copy()
        broken[row, 2] = np.inf
        with pytest.raises(ValueError, match=f"infinity at row {row}, column 2"):
            regressor(max_unlabeled=cap).fit(lazy(broken), Y)


MODELS = {
    "learned": regressor(kernel="auto"),
    "polynomial": regressor(kernel="polynomial"),
    "linear": regressor(kernel="linear", scale=False),
    "fourier": regressor(views="fourier"),
    "anchor graph": XNVClassifier(10, random_state=0),
}


def results(model, rows):
    is_classifier = isinstance(model, XNVClassifier)
    with heard() as messages:
        model.fit(lazy(rows), np.sign(Y) if is_classifier else Y)
    return (model.decision_function if is_classifier else model.predict)(X[:999]), messages


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_marks_outside_the_sample_give_the_model_that_nan_would(model, unseen):
    def holding(mark, other):
        rows = X.copy()
        rows[unseen[3], 0], rows[unseen[-1, 2], 1] = mark, other
        return rows

    expected, _ = results(model, holding(np.nan, np.nan))
    found, (message,) = results(model, holding(-9999, np.finfo(float).min))
    assert_allclose(found, expected, atol=1e-9)
    assert model.n_imputed_ == 301
    assert message.startswith("301 missing values")


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_a_huge_value_outside_the_sample_does_no_harm(model, unseen):
    rows = X.copy()
    rows[unseen[7, 7], 1] = 1e30
    expected, _ = results(model, X)
    found, messages = results(model, rows)
    assert np.corrcoef(found, expected)[0, 1] > 0.995
    assert not messages


@pytest.mark.parametrize("kernel", ["auto", "polynomial"])
@pytest.mark.parametrize("kind", ["heavy tail", "far cluster", "constant", "empty"])
def test_true_values_that_the_sample_lacks_do_no_harm(kind, kernel, unseen):
    rows, hidden = X.copy(), unseen[40:43].ravel()
    if kind == "heavy tail":
        rows[:, 2] = np.exp(2 * X[:, 2])
        rows[hidden[0], 2] = 50 * rows[:, 2].max()
    elif kind == "far cluster":
        rows[hidden, 2] += 1000
    else:
        rows[:, 2] = 0.1 if kind == "constant" else np.nan
        rows[hidden, 2] = 1e7 * (5 + X[hidden, 2])
    model = regressor(kernel=kernel)
    with heard():
        model.fit(lazy(rows), Y)
    assert model.n_imputed_ == np.isnan(rows).sum()
    with heard():
        assert model.score(rows[:999], TRUTH[:999]) > 0.7


def test_rows_sorted_by_a_heavy_tail_keep_the_end_that_the_sample_lacks(unseen):
    rows = X.copy()
    # The quantiles of a Pareto tail without a mean, which ends in a chunk outside the sample.
    tail = np.linspace(1, 1 / N_ROWS, N_ROWS) ** -1.7
    rows[:, 2] = np.roll(tail, unseen[-1, -1] + 1)
    with heard() as messages:
        model = regressor(kernel="auto").fit(lazy(rows), Y)
    assert (model.n_imputed_, messages) == (0, [])


def test_a_small_cluster_with_a_few_labels_is_learned_from_sorted_rows():
    sizes = [70_000, 300, 49_700]
    truth = np.repeat([0, 1, 2], sizes)
    rows = X + np.array([[0, 0, 0], [0, 9, 0], [9, 0, 0]])[truth]
    y = np.where(np.isnan(Y), np.nan, truth)
    y[70_100:70_103] = 1
    predictions = XNVClassifier(20, random_state=0).fit(lazy(rows), y).predict(rows)
    assert pd.Series(predictions == truth).groupby(truth).mean().min() > 0.95


def test_sorted_rows_are_sampled_from_end_to_end_though_the_labels_are_at_one():
    rows = np.column_stack([np.linspace(0, 1, N_ROWS), X[:, 1]])
    y = np.where(np.arange(N_ROWS) < 50, X[:, 1], np.nan)
    basis = XNVRegressor(100, "rbf", random_state=0).fit(lazy(rows), y).predictor_.expansion.basis
    assert basis.scaling.mean[0] == pytest.approx(0.5, abs=0.02)
    assert basis.scaling.scale[0] == pytest.approx(12**-0.5, rel=0.03)
    assert np.histogram(basis.in_raw_units()[:, 0], 5, (0, 1))[0].min() > 25
