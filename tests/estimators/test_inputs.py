"""The model depends on the values alone: not on their container or chunks."""

from functools import cache

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
import zarr
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

from dxnv import (
    FaLKClassifier,
    FourierFeatures,
    NystromClassifier,
    NystromFeatures,
    NystromRegressor,
    StreamingCCA,
    XNVClassifier,
    XNVRegressor,
)
from dxnv.engine import arrays
from tests.support.sources import Counted, cut, small_blocks

X = np.random.default_rng(0).normal(size=(50, 3))
# Dense rows are centred and sparse ones are not, which would shift the phases of waves.
X -= X.mean(axis=0)
TRUTH = np.sin(X[:, 0]) + X[:, 1]
Y = np.where(np.arange(50) % 2, np.nan, TRUTH)
NAMES = np.where(np.isnan(Y), None, np.where(TRUTH > 0, "high", "low"))
COLUMNS = ["a", "b", "c"]

CASES = {
    "regressor": (XNVRegressor(6, random_state=0), Y, "predict"),
    "classifier": (XNVClassifier(6, random_state=0), np.sign(Y), "predict_proba"),
    "nystrom regressor": (NystromRegressor(6, random_state=0), Y, "predict"),
    "nystrom classifier": (NystromClassifier(6, random_state=0), np.sign(Y), "predict_proba"),
    "falk": (FaLKClassifier(12, random_state=0), np.sign(Y), "predict_proba"),
    "nystrom": (NystromFeatures(6, random_state=0), Y, "transform"),
    "fourier": (FourierFeatures(6, random_state=0), Y, "transform"),
    "cca": (StreamingCCA(), X[:, :2] ** 3, "transform"),
}
every_case = pytest.mark.parametrize(("model", "y", "method"), CASES.values(), ids=CASES)


def frame(values, **options):
    return pd.DataFrame(values, columns=COLUMNS, **options)


def masked_out(values):
    """The same rows, left by a filter, so that the chunks' sizes are unknown."""
    padded = np.concatenate([values[:20], values, values[:7]])
    return da.from_array(padded, chunks=10)[da.arange(77, chunks=10).map_blocks(_is_kept)]


def _is_kept(numbers):
    return (numbers >= 20) & (numbers < 70)


def stored(values, **options):
    return zarr.create_array({}, data=values, chunks=(8, 2)[: values.ndim], **options)


IN_MEMORY = {
    "fortran": np.asfortranarray,
    "list": np.ndarray.tolist,
    "pandas": frame,
    "nullable": lambda X: frame(X, dtype="Float64"),
    "big-endian": lambda X: X.astype(">f8"),
    "csr": sparse.csr_array,
    "coo matrix": sparse.coo_matrix,
}
LAZY = {
    "uneven": lambda X: da.from_array(X, chunks=((5, 0, 1, 44), 2)),
    "unknown": masked_out,
    "dask frame": lambda X: dd.from_pandas(frame(X), npartitions=3),
    "nullable dask frame": lambda X: dd.from_pandas(frame(X, dtype="Float64"), npartitions=3),
    "csr chunks": lambda X: cut(X, [5, 5, 6]).map_blocks(sparse.csr_array),
    "csc matrix chunks": lambda X: da.from_array(X, (20, 2)).map_blocks(sparse.csc_matrix),
    "zarr 2": lambda X: stored(X, zarr_format=2),
    "zarr 3": stored,
    "sharded": lambda X: stored(X, shards=(16, 4)),
}


@pytest.fixture(autouse=True, scope="module")
def _many_blocks():
    with small_blocks():
        yield


def in_one_block(model, X, y):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(arrays, "block_rows", lambda n_rows, _: n_rows)
        return clone(model).fit(X, y)


@cache
def reference(case, is_sparse):
    """A case's model for such rows, and its results from one block of NumPy rows."""
    model, y, method = CASES[case]
    # Sparse rows are never scaled, and their kernel is not learned.
    if is_sparse and "scale" in model.get_params():
        model = clone(model).set_params(scale=False, kernel="rbf")
    return model, getattr(in_one_block(model, X, y), method)(X)


@pytest.mark.parametrize(
    "case",
    [pytest.param(case, marks=[pytest.mark.slow] * ("classifier" in case)) for case in CASES],
)
@pytest.mark.parametrize("kind", IN_MEMORY | LAZY)
def test_every_kind_of_rows_gives_the_same_model(kind, case):
    source, (model, y, method) = (IN_MEMORY | LAZY)[kind](X), CASES[case]
    if arrays.is_sparse(source) and isinstance(model, FaLKClassifier):
        with pytest.raises(ValueError, match=r"has sparse rows\. Use NystromClassifier"):
            clone(model).fit(source, y)
        return
    model, expected = reference(case, arrays.is_sparse(source))
    result = getattr(clone(model).fit(source, y), method)(source)
    assert isinstance(result, da.Array if kind in LAZY else np.ndarray)
    values = np.asarray(result)
    assert values.dtype == result.dtype
    # Rows of unknown number go through float32 tiles.
    assert_allclose(values, expected, atol=1e-3 if np.isnan(result.shape[0]) else 1e-6)


@pytest.mark.parametrize("rows", [X, cut(X, [7, 30]), masked_out(X)], ids=["X", "dask", "unknown"])
@pytest.mark.parametrize(
    "y",
    [
        cut(NAMES, [1, 2, 2, 33]),
        masked_out(NAMES),
        dd.from_pandas(pd.Series(NAMES, dtype="string"), npartitions=3),
        dd.from_pandas(pd.Series(NAMES, dtype="category"), npartitions=3),
        da.ma.masked_equal(cut(np.array([name or "?" for name in NAMES]), [9]), "?"),
        stored(np.array([name or "" for name in NAMES], dtype=np.dtypes.StringDType())),
    ],
    ids=["dask", "unknown", "series", "category", "masked", "zarr"],
)
def test_every_kind_of_lazy_labels_gives_the_same_model(rows, y):
    model = XNVClassifier(6, gamma=0.3, random_state=0)
    expected = in_one_block(model, X, NAMES)
    assert_allclose(model.fit(rows, y).predict_proba(X), expected.predict_proba(X), atol=1e-6)
    assert_array_equal(np.asarray(model.predict(rows)), expected.predict(X))
    assert model.score(rows, y) == expected.score(X, NAMES)


@pytest.mark.parametrize("dtype", ["Int64", "boolean", "category"])
def test_lazy_nullable_classes_keep_their_names(dtype):
    names = np.where(TRUTH > 0, 2**60 + 1, 2**60) if dtype != "boolean" else TRUTH > 0
    y = pd.Series(names).astype(dtype).mask(np.isnan(Y))
    model = XNVClassifier(6).fit(cut(X, [20]), dd.from_pandas(y, npartitions=2))
    assert model.classes_.dtype == names.dtype
    assert_array_equal(model.classes_, np.unique(names))


def test_masked_labels_stay_masked_beside_lazy_weights():
    y = np.ma.array(TRUTH, mask=np.isnan(Y))
    assert XNVRegressor(6).fit(cut(X, [20]), y, da.ones(50)).n_labeled_ == 25


cuts = st.lists(st.integers(0, 50), max_size=5)


@settings(max_examples=8)
@given(cuts, cuts, st.integers(1, 3), st.sampled_from([None, 0, 10]))
@example([5, 5, 6], [30], 2, None)
@example([0, 1, 1, 2, 50], [0, 50], 1, 10)
@pytest.mark.slow
def test_chunks_change_nothing(row_cuts, label_cuts, columns, max_unlabeled):
    y = np.column_stack([Y, Y**2])
    model = XNVRegressor(6, max_unlabeled=max_unlabeled, random_state=0)
    expected = in_one_block(model, X, y).predict(X)
    lazy = cut(X, row_cuts).rechunk({1: columns})
    result = model.fit(lazy, cut(y, label_cuts)).predict(lazy)
    assert_allclose(result.compute(), expected, atol=1e-6)


@given(st.lists(st.integers(0, 13_000), max_size=5), st.sampled_from([None, 9000]))
@pytest.mark.slow
def test_chunks_change_nothing_when_rows_are_sketched_and_labels_sampled(row_cuts, max_unlabeled):
    rows = np.random.default_rng(0).normal(size=(13_000, 2))
    y = np.where(np.arange(13_000) % 5, np.nan, np.digitize(rows[:, 0], [-1, 1]))
    fixed = {"gamma": 1.0, "alpha": 1e-3, "canonical_weight": 1, "max_unlabeled": max_unlabeled}
    model = XNVClassifier(4, random_state=0, **fixed)
    expected = in_one_block(model, rows, y).predict_proba(rows[:50])
    assert_allclose(model.fit(cut(rows, row_cuts), y).predict_proba(rows[:50]), expected, atol=1e-6)


def test_rows_sorted_by_class_are_as_good_as_shuffled():
    rng = np.random.default_rng(0)
    truth = np.repeat([0, 1, 2, 3], 1000)
    rows = rng.normal(size=(4000, 2)) + 4 * np.column_stack([truth % 2, truth // 2])
    labelled, order = np.arange(4000) % 40 == 0, rng.permutation(4000)
    y, first = np.where(labelled, truth, np.nan), np.argsort(~labelled, kind="stable")
    model = XNVClassifier(20, selection="uniform", random_state=0)
    shuffled, by_class, in_one_chunk = (
        model.fit(cut(rows[at], [1000, 2000, 3000]), y[at]).score(rows, truth)
        for at in (order, slice(None), first)
    )
    assert min(by_class, in_one_chunk) > shuffled - 0.02 > 0.85


@every_case
def test_fit_reads_as_often_as_stated_and_results_read_nothing_until_computed(model, y, method):
    rows, labels = Counted(X, 10), Counted(y, 10)
    model = clone(model).fit(rows.lazy, labels.lazy)
    passes = 2 if isinstance(model, XNVRegressor | XNVClassifier | FaLKClassifier) else 1
    assert rows.passes == passes
    assert labels.passes <= (2 if isinstance(model, FaLKClassifier) else 1)
    result = getattr(model, method)(rows.lazy)
    assert rows.passes == passes
    result.compute()
    assert rows.passes == passes + 1


def test_labels_cut_from_the_same_chunks_cost_no_further_read():
    table = Counted(np.column_stack([X, Y]), 10)
    # Without a step between, dask would turn each slice into a read of its own.
    whole = table.lazy.map_blocks(np.copy)
    model = XNVRegressor(6).fit(whole[:, :3], whole[:, 3])
    assert table.passes == 2
    model.score(whole[:, :3], whole[:, 3])
    assert table.passes == 3


def test_unknown_chunk_sizes_cost_fit_one_more_pass_and_predict_none():
    rows = Counted(X, 10)
    filtered = rows.lazy[da.ones(50, dtype=bool, chunks=10)]
    XNVRegressor(6).fit(filtered, Y).predict(filtered)
    assert rows.passes == 3


def test_chunks_that_misstate_their_sizes_are_refused():
    shortened = cut(X, [20]).map_blocks(lambda chunk: chunk[:20])
    with pytest.raises(ValueError, match="X from row 20 on hold 20 rows, but declare 30"):
        XNVRegressor(6).fit(shortened, Y)
    assert XNVRegressor(6).fit(shortened.compute_chunk_sizes(), Y[:40]).n_labeled_ == 20


@pytest.mark.parametrize(
    ("y", "message"),
    [(cut(X, [20]).map_blocks(sparse.csr_array), "y is sparse"), (zarr.ones(()), "has shape")],
)
def test_lazy_labels_of_the_wrong_form_are_refused(y, message):
    with pytest.raises(ValueError, match=message):
        XNVRegressor(6).fit(X, y)


def test_fit_starts_no_process():
    def children():
        return set(psutil.Process().children(recursive=True))

    def watched(chunk):
        during.append(children())
        return chunk

    # A process that `fit` started and ended again would be there only while the rows are read.
    before, during = children(), []
    XNVRegressor(6).fit(cut(X, [20]).map_blocks(watched, meta=X[:0]), Y)
    assert during, "The rows were read in another process."
    assert children().union(*during) <= before


def test_wide_results_are_split_into_smaller_chunks(shrink):
    model = NystromFeatures(6).fit(X)
    shrink(block_bytes=8 * 6 * 5)
    features = model.transform(cut(X, [5, 5, 6]))
    assert max(features.chunks[0]) == 10
    assert_allclose(features.compute(), model.transform(X), atol=1e-12)


@every_case
def test_no_lazy_rows_give_no_results(model, y, method):
    result = getattr(clone(model).fit(X, y), method)(cut(X, [20])[:0])
    assert len(result.compute()) == 0


eager_and_lazy = pytest.mark.parametrize(
    "form", [np.asarray, lambda values: cut(values, [20, 30])], ids=["numpy", "dask"]
)


@eager_and_lazy
@pytest.mark.parametrize("learner", [XNVRegressor, NystromRegressor])
@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.filterwarnings("ignore:.*were imputed, as in the fit")
def test_nan_is_imputed_and_counted(form, is_sparse, learner):
    holed = X.copy()
    holed[::10, 1] = np.nan
    filled = np.where(np.isnan(holed), 0 if is_sparse else np.nanmean(holed, axis=0), holed)
    rows = form(holed)
    if is_sparse:
        rows = rows.map_blocks(sparse.csr_array) if arrays.is_lazy(rows) else sparse.csr_array(rows)
    model = learner(6, "rbf" if is_sparse else "auto", scale=False, random_state=0)
    expected = clone(model).fit(filled, Y).predict(filled)
    with pytest.warns(UserWarning, match="5 missing values"):
        model.fit(rows, Y)
    assert model.n_imputed_ == 5
    assert_allclose(np.asarray(model.predict(rows)), expected, atol=1e-6)


@every_case
@eager_and_lazy
def test_infinity_is_refused_by_row_and_column(form, model, y, method):
    broken = X.copy()
    broken[33, 2] = -np.inf
    with pytest.raises(ValueError, match="infinity at row 33, column 2"):
        clone(model).fit(form(broken), y)
    with pytest.raises(ValueError, match="infinity at row 33, column 2"):
        np.asarray(getattr(clone(model).fit(X, y), method)(form(broken)))


@eager_and_lazy
@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (XNVRegressor(), Y * np.nan, "no labels"),
        (XNVClassifier(), np.full(50, None), "no labels"),
        (XNVClassifier(), Y * 0 + 3, "only one class, 3"),
        (XNVRegressor(), Y[:40], "X has 50 rows and y has 40"),
        (NystromRegressor(), Y * np.nan, "no labels"),
        (NystromClassifier(), Y * 0 + 3, "only one class, 3"),
        (FaLKClassifier(), Y * np.nan, "no labels"),
        (FaLKClassifier(), Y * 0 + 3, "only one class, 3"),
        (StreamingCCA(), X[:40], "X has 50 rows and y has 40"),
        (XNVRegressor(), np.column_stack([Y, TRUTH]), "of y has some targets but not all"),
    ],
)
def test_unusable_labels_get_an_error_that_says_why(form, model, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(form(X), form(y))


@every_case
@eager_and_lazy
def test_another_number_of_columns_is_refused_at_once(form, model, y, method):
    with pytest.raises(ValueError, match=r"has 2 features, but \w+ is expecting 3"):
        getattr(clone(model).fit(X, y), method)(form(X[:, :2]))


@pytest.mark.parametrize(
    ("unlabelled", "message"),
    [
        (cut(X[:, :2], [20]), "X_unlabeled has 2 features"),
        (sparse.csr_array(X), "both dense or both sparse"),
        (da.ones(50), "X_unlabeled must be rows x columns"),
        (cut(np.where(X > 1.9, np.inf, X), [20]), "X_unlabeled holds infinity at row"),
    ],
)
def test_faults_in_the_unlabelled_rows_name_them(unlabelled, message):
    with pytest.raises(ValueError, match=message):
        XNVRegressor(6).fit(X, Y, X_unlabeled=unlabelled)
