import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.cross_decomposition import CCA

import dxnv
from dxnv import StreamingCCA
from tests.support import oracles
from tests.support.sources import cut, small_blocks


def views(n_rows=500):
    rng = np.random.default_rng(0)
    shared = rng.normal(size=(n_rows, 3)) * [3, 1, 0.3]
    return [shared @ rng.normal(size=(3, n)) + rng.normal(size=(n_rows, n)) for n in (5, 3)]


@pytest.mark.parametrize(
    "form",
    [np.asarray, sparse.csr_array, lambda X: X * [1e-6, 1, 1e6, 1, 1] + [0, 1e6, 0, 0, 0]],
    ids=["dense", "sparse", "units"],
)
def test_correlations_and_scores_match_qr_and_svd(form):
    A, B = views()
    *expected, correlations = oracles.cca(A, B)
    model = StreamingCCA().fit(form(A), B)
    scores = model.transform(form(A), B)
    signs = np.sign((scores[0] * expected[0]).sum(axis=0))
    assert_allclose(model.correlations_, correlations)
    assert_allclose(np.array(scores) * signs, expected, atol=1e-7)


def test_correlations_match_scikit_learn():
    A, B = views()
    first, second = CCA(2, tol=1e-12, max_iter=5000).fit_transform(A, B)
    expected = np.corrcoef(first.T, second.T).diagonal(2)
    assert_allclose(StreamingCCA(2).fit(A, B).correlations_, expected, atol=1e-6)


def test_randomized_is_close_to_exact():
    A, B = views(60_000)
    sketched = StreamingCCA(cca="randomized", random_state=0).fit(A, B).correlations_
    assert 1e-6 < np.abs(sketched - oracles.cca(A, B)[2]).max() < 3 / np.sqrt(4000)


def test_a_ridge_is_added_to_the_standardised_variances():
    A, B = views()
    joint = np.corrcoef(A.T, B.T)
    first, second = joint[:5, :5] + 0.5 * np.eye(5), joint[5:, 5:] + 0.3 * np.eye(3)
    product = np.linalg.solve(second, joint[5:, :5]) @ np.linalg.solve(first, joint[:5, 5:])
    expected = np.sqrt(np.sort(np.linalg.eigvals(product).real)[::-1])
    assert_allclose(StreamingCCA(cca_ridge=0.1).fit(A, B).correlations_, expected)


def test_identical_views_correlate_fully_up_to_their_rank():
    A = np.column_stack([views()[1], views()[1][:, 0], np.ones(500)])
    correlations = StreamingCCA().fit(A, A).correlations_
    assert_allclose(correlations, [1, 1, 1, 0, 0], atol=1e-9)
    assert correlations.max() <= 1


def test_a_constant_view_correlates_with_nothing():
    assert_allclose(StreamingCCA().fit(views()[0], np.ones(500)).correlations_, [0])


@pytest.mark.parametrize(
    "hide",
    [np.ma.masked_invalid, np.asarray, lambda B: pd.DataFrame(B, dtype="Float64")],
    ids=["masked", "nan", "nullable"],
)
def test_missing_values_count_as_their_columns_mean(hide):
    A, B = views()
    A[::10, 0] = B[:30, 1] = np.nan
    filled = [np.where(np.isnan(view), np.nanmean(view, axis=0), view) for view in (A, B)]
    with small_blocks(), pytest.warns(UserWarning, match="80 missing values"):
        model = StreamingCCA().fit(cut(A, [20, 20]), hide(B))
    assert_allclose(model.correlations_, oracles.cca(*filled)[2])
    assert_allclose(model.transform(A, hide(B)), model.transform(*filled), atol=1e-12)


def test_lazy_views_chunked_differently_give_lazy_scores():
    A, B = views()
    with small_blocks():
        lazy = cut(A, [5, 5, 6]), da.from_array(B, chunks=(70, 2))
        first, second = StreamingCCA().fit(*lazy).transform(*lazy)
        assert isinstance(first, da.Array)
        assert isinstance(second, da.Array)
        scores = da.compute(first, second)
    assert_allclose(scores, StreamingCCA().fit(A, B).transform(A, B), atol=1e-9)


@pytest.mark.parametrize("as_frame", [pd.DataFrame, pl.from_pandas, dd.from_pandas])
def test_the_second_view_is_matched_by_name_also_after_saving(tmp_path, as_frame):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 2))
    y = pd.DataFrame(X * [1, 5] + rng.normal(size=(200, 2)), columns=["a", "b"])
    model = StreamingCCA().fit(X, y)
    expected = model.transform(X, y.to_numpy())[1]
    dxnv.save(model, tmp_path / "model")
    loaded = dxnv.load(tmp_path / "model")
    assert_allclose(loaded.transform(X, as_frame(y[["b", "a"]]))[1], expected)
    with pytest.raises(ValueError, match="y has no column 'b'"):
        loaded.transform(X, as_frame(y.rename(columns={"b": "z"})))


def test_numeric_headers_of_the_second_view_are_names_as_those_of_the_first_are():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 2))
    y = pd.DataFrame(X * [1, 5] + rng.normal(size=(200, 2)), columns=[450, 550])
    model = StreamingCCA().fit(X, y)
    assert_allclose(model.transform(X, y[[550, 450]])[1], model.transform(X, y.to_numpy())[1])
