import re

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import cdist

import dxnv
from dxnv.inference.coverage import Coverage
from tests.support import oracles
from tests.support.stores import FAST, problem

X, TRUTH, Y = problem(1000, 200)
IS_LABELLED = ~np.isnan(Y)
LEARNERS = {
    "xnv": dxnv.XNVRegressor(**FAST),
    "xnv, learned": dxnv.XNVClassifier(20, random_state=0),
    "nystrom": dxnv.NystromClassifier(**FAST, selection="uniform"),
    "nystrom, learned": dxnv.NystromRegressor(**FAST, selection="uniform", metric="learned"),
    "falk": dxnv.FaLKClassifier(40, C=1, gamma=0.2, random_state=0),
}


def threshold(distances):
    np.fill_diagonal(distances, np.inf)
    return np.quantile(distances.min(axis=1), 0.95, method="weibull")


def test_it_is_the_distance_to_the_nearest_label_over_a_quantile_of_the_labels_own():
    coverage = Coverage.of(np.tile(X[:80], (3, 1)), X)
    points = coverage.known.warp(X)
    expected = cdist(points, points[:80]).min(axis=1) / threshold(cdist(points[:80], points[:80]))
    assert_allclose(coverage(X), expected, atol=1e-6)


def test_sparse_rows_are_compared_by_tanimoto():
    counts = np.random.default_rng(0).poisson(1.0, (200, 12)).astype(float)
    distances = np.sqrt(1 - oracles.kernel_matrix("tanimoto", counts, counts[:50]))
    rows = sparse.csr_array(counts)
    expected = distances.min(axis=1) / threshold(distances[:50].copy())
    assert_allclose(Coverage.of(rows[:50], rows)(rows), expected, atol=1e-6)


@pytest.mark.parametrize("name", LEARNERS)
def test_every_learner_tells_rows_like_its_labels_from_others(name, tmp_path):
    learner = LEARNERS[name]
    model = learner.fit(X, np.sign(Y) if hasattr(learner, "predict_proba") else Y)
    novelty = model.novelty(X)
    assert novelty[IS_LABELLED].max() < 1e-6
    assert 0 < np.mean(novelty[~IS_LABELLED] > 1) < 0.1
    # The last column has no bearing on the labels, and still counts.
    for column in 0, 2:
        assert model.novelty(X + 12 * np.eye(3)[column]).min() > 1
    dxnv.save(model, tmp_path / "m")
    lazy = dxnv.load(tmp_path / "m").novelty(da.from_array(X, (300, 3)))
    assert_allclose(lazy.compute(), novelty)


def test_a_column_that_matters_to_a_learned_metric_counts_for_more():
    model = dxnv.XNVRegressor(20, random_state=0).fit(X[:100], np.sin(3 * X[:100, 0]))
    far = 6 * np.eye(3)[[0, 2]]
    along, across = model.novelty(far) / Coverage.of(X[:100], X[:100])(far)
    assert along > 1.3 * across


def test_constant_columns_and_copies_give_finite_values():
    rows = np.c_[X[:100], np.ones(100)]
    model = dxnv.NystromRegressor(**FAST).fit(rows, TRUTH[:100])
    assert model.novelty(rows + 9 * np.eye(4)[3]).min() > 1
    same = dxnv.NystromRegressor(**FAST).fit(np.ones((10, 2)), np.arange(10))
    assert same.novelty([[1, 1]]) == 0
    assert 1 < same.novelty([[1, 2]]) < np.inf


def test_about_one_new_row_in_twenty_is_novel():
    rows = np.random.default_rng(0).normal(size=(6000, 5))
    shares = [
        np.mean(Coverage.of(part, part)(rows[3000:]) > 1) for part in np.split(rows[:3000], 10)
    ]
    assert np.mean(shares) == pytest.approx(0.05, abs=0.012)


def test_a_large_group_counts_once_in_the_threshold():
    rng = np.random.default_rng(0)
    groups = np.r_[np.zeros(300, int), np.arange(1, 101)]
    rows = rng.normal(size=(101, 3))[groups] + 0.01 * rng.normal(size=(400, 3))
    rows[:300] += 30
    coverage = Coverage.of(rows, rows, groups=groups)
    assert 0.01 < np.mean(coverage(rng.normal(size=(2000, 3))) > 1) < 0.12


@pytest.mark.parametrize("out", ["p.csv", "p.zarr"])
def test_predict_says_when_most_rows_are_novel(cli, out):
    dxnv.save(dxnv.NystromRegressor(**FAST).fit(X, Y), "m.zarr")
    np.save("usual.npy", X)
    np.save("shifted.npy", X + 12 * (np.arange(1000) >= 300)[:, None])
    assert "novel" not in cli(f"predict m.zarr usual.npy {out}").err
    said = " ".join(cli(f"predict m.zarr shifted.npy {out} --overwrite").err.split())
    assert 70 <= int(re.search(r"(\d+)% of a sample are novel", said)[1]) <= 75


@pytest.mark.parametrize("n_columns", [3, 200])
def test_float32_gives_the_same_novelty_for_many_rows_and_zero_for_the_labelled(n_columns):
    rows = np.random.default_rng(0).lognormal(size=(3000, n_columns)).astype("f4")
    rows[2000:2100, 0], rows[2100:2200, 1] = np.nan, 1e6
    coverage = Coverage.of(rows[:100], rows[:2000])
    found = coverage(rows, np.float32)
    assert_allclose(found, coverage(rows), rtol=1e-3)
    assert not found[:100].any()
