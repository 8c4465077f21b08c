import os
from contextlib import ExitStack

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

import dxnv
from dxnv.formats.matrices.npy import ArrayStream
from dxnv.numerics.matrices import as_dense
from tests.support.tables import imported

X = np.random.default_rng(0).normal(size=(50, 4)).astype(np.float32)
Y = np.arange(50.0)


@pytest.fixture(autouse=True)
def _small_blocks(shrink):
    shrink(chunk_bytes=300)


@pytest.mark.parametrize("form", [X, np.asfortranarray(X), X.astype(">f4")], ids=["C", "F", "big"])
@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_numpy_files_keep_their_values_and_type(tmp_path, form, save):
    with (tmp_path / "rows").open("wb") as file:
        save(file, form, **({} if save is np.save else {"y": Y}))
    found, y = imported(tmp_path / "rows")
    assert_array_equal(found, X, strict=True)
    assert y is None if save is np.save else y.tolist() == Y.tolist()


@pytest.mark.parametrize("order", "CF")
def test_an_array_of_three_dimensions_is_streamed_in_either_order(tmp_path, order):
    values = np.arange(60).reshape(5, 4, 3)
    np.save(tmp_path / "cube.npy", np.asarray(values, order=order))
    with (tmp_path / "cube.npy").open("rb") as file, ExitStack() as stack:
        stream = ArrayStream(file, os.fstat(file.fileno()).st_size, "cube.npy", stack)
        assert_array_equal(np.concatenate([stream.take(2), stream.take(9)]), values)


def test_a_target_is_a_column_or_an_array_of_names(tmp_path):
    np.save(tmp_path / "t.npy", X)
    found, y = imported(tmp_path / "t.npy", target=["-1"], drop=["1"])
    assert_array_equal(np.c_[found, y], X[:, 1:])
    np.savez(tmp_path / "t.npz", X=X, kind=np.resize(["b", "", "a"], 50))
    assert imported(tmp_path / "t.npz", target=["kind"])[1][:3].tolist() == ["b", None, "a"]


def test_a_sparse_npz_stays_sparse(tmp_path):
    sparse.save_npz(tmp_path / "t.npz", sparse.csr_array(X * (X > 1)))
    assert_array_equal(imported(tmp_path / "t.npz")[0].toarray(), X * (X > 1))


def test_bad_numpy_files_are_refused(tmp_path):
    np.save(path := tmp_path / "t.npy", X)
    path.write_bytes(path.read_bytes()[:-7])
    with pytest.raises(OSError, match="cut short"):
        imported(path)
    for values, message in (np.array([[{}]]), "holds object"), (Y, "rows x columns"):
        np.save(path, values)
        with pytest.raises(ValueError, match=message):
            imported(path)


@given(st.integers(0, 99), st.sampled_from([0.05, 0.9]), st.booleans())
@pytest.mark.slow
def test_libsvm_is_sparse_only_when_its_rows_are(tmp_path_factory, seed, density, from_zero):
    rows = np.random.default_rng(seed).random((50, 30))
    rows *= rows < density
    rows[0, [0, -1]] = 1
    path = tmp_path_factory.mktemp("libsvm") / "rows"
    dump_svmlight_file(rows, Y, str(path), zero_based=from_zero, comment="made for a test")
    found, y = imported(path)
    assert sparse.issparse(found) == (density < 0.5)
    assert_allclose(np.c_[as_dense(found), y], np.c_[rows, Y])


def test_libsvm_takes_the_width_and_first_index_of_what_it_is_like(tmp_path):
    (tmp_path / "t").write_text("1 1:5\n2 2:6 9:1\n")
    (tmp_path / "earlier").write_text("1 0:1 1:1 2:1 3:1\n")
    earlier = dxnv.read(tmp_path / "earlier")
    with pytest.warns(UserWarning, match="indices up to 9. Those above 3"):
        found, _ = imported(tmp_path / "t", earlier)
    assert found.tolist() == [[0, 5, 0, 0], [0, 0, 6, 0]]


@pytest.mark.parametrize("line", ["1 3:1 2:1", "1 2:x", "1 2", "1,2 1:1", "1 2:"])
def test_a_bad_libsvm_line_is_named(tmp_path, line):
    (tmp_path / "t").write_text("1 1:1\n" * 30 + f"{line}\n1 1:1\n")
    with pytest.raises(ValueError, match="Line 31 of"):
        imported(tmp_path / "t")
