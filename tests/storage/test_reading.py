import json
import shutil

import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import dxnv
from dxnv.storage.staging import Destination
from dxnv.storage.writers import writing
from tests.support.stores import FAST, problem, snapshot, write_group

X, TRUTH, Y = problem()


@pytest.fixture
def ours(tmp_path):
    path = tmp_path / "ours.zarr"
    with writing(Destination.claim(path, "dataset", overwrite=False)) as store:
        store.add("X", X.shape, X.dtype, 100).write(0, X)
        store.add("y", Y.shape, Y.dtype, 100).write(0, np.where(np.arange(600) < 500, Y, np.nan))
    return path


def read(path):
    return [array.compute() for array in dxnv.open_dataset(path)]


def edit(path, change):
    metadata = json.loads(path.read_text())
    change(metadata)
    path.write_text(json.dumps(metadata))


@pytest.mark.parametrize("form", ["v2", "v3", "sharded", "fortran", "split columns"])
def test_every_form_of_zarr_gives_the_same_model(tmp_path, form):
    options = {
        "sharded": {"chunks": (25, 3), "shards": (200, 3)},
        "fortran": {"chunks": (70, 3), "order": "F"},
        "split columns": {"chunks": (70, 2)},
    }.get(form, {"chunks": (70, 3)})
    group = zarr.open_group(tmp_path, mode="w", zarr_format=2 if form in ("v2", "fortran") else 3)
    group.create_array("X", shape=X.shape, dtype=X.dtype, **options)[:] = X
    group.create_array("y", data=Y, chunks=(111,), fill_value=np.nan)
    stored = dxnv.XNVRegressor(**FAST).fit(*dxnv.open_dataset(tmp_path))
    assert_allclose(stored.predict(X), dxnv.XNVRegressor(**FAST).fit(X, Y).predict(X), atol=1e-6)


def test_a_csr_group_stays_sparse_and_gives_the_same_model(tmp_path):
    rows = sparse.csr_array(np.where(np.abs(X) > 0.5, X, 0))
    lazy, y = dxnv.open_dataset(write_group(tmp_path / "s.zarr", rows, Y))
    assert sparse.issparse(lazy.blocks[0].compute())
    expected = dxnv.XNVRegressor(**FAST).fit(rows, Y).predict(rows)
    assert_allclose(dxnv.XNVRegressor(**FAST).fit(lazy, y).predict(lazy), expected, atol=1e-6)


def test_a_csr_index_beyond_the_columns_is_refused(tmp_path):
    path = write_group(tmp_path / "s.zarr", sparse.csr_array(X), Y)
    zarr.open_array(path / "X/indices", mode="r+")[7] = 99
    with pytest.raises(ValueError, match=r"Rows 0 to 599 of .*s\.zarr/X are not valid CSR"):
        read(path)


def test_a_csc_group_is_refused_not_transposed(tmp_path):
    path = write_group(tmp_path / "s.zarr", sparse.csr_array(X[:3]))
    zarr.open_group(path / "X", mode="r+").attrs["encoding-type"] = "csc_matrix"
    with pytest.raises(ValueError, match="tocsr"):
        dxnv.open_dataset(path)


def test_class_codes_read_as_their_names(tmp_path):
    path = write_group(tmp_path / "d", X[:4], np.array([1, -1, 0, 1]), classes=["cat", "dog"])
    assert read(path)[1].tolist() == ["dog", None, "cat", "dog"]


def test_minus_one_is_a_value_where_no_classes_are_named(tmp_path):
    assert read(write_group(tmp_path / "d", X[:2], np.array([1, -1])))[1].tolist() == [1, -1]


@pytest.mark.filterwarnings("ignore:The data type")
@pytest.mark.parametrize("dtype", [np.dtypes.StringDType(), "U3", "S3"])
def test_text_labels_are_read_from_any_string_type(tmp_path, dtype):
    names = np.where(np.isnan(Y), "", np.where(TRUTH > 0, "yes", "no")).astype(dtype)
    data = dxnv.open_dataset(write_group(tmp_path / "d", X, names))
    model = dxnv.XNVClassifier(**FAST).fit(*data)
    assert (model.classes_.tolist(), model.n_labeled_) == (["no", "yes"], 120)


def test_a_code_without_a_name_is_refused(tmp_path):
    path = write_group(tmp_path / "d", X[:2], np.array([0, 2]), classes=["a", "b"])
    with pytest.raises(ValueError, match=r"holds the code 2.*codes 0 to 1"):
        read(path)


def test_a_bare_array_is_rows_without_labels(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=X)
    rows, y = dxnv.open_dataset(tmp_path / "a.zarr")
    assert y is None
    assert_array_equal(rows, X)


def test_published_stores_read_as_zarr_reads_them(public_data):
    stores = [path.parent for path in (public_data / "formats/zarr").rglob("zarr.json")]
    stores += [path.parent for path in (public_data / "formats/zarr").rglob(".zarray")]
    arrays = [path for path in stores if isinstance(zarr.open(path, mode="r"), zarr.Array)]
    assert len(arrays) >= 3
    for path in arrays:
        assert_array_equal(dxnv.open_dataset(path)[0], zarr.open_array(path, mode="r")[:])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"X": None, "data": X}, "has no array 'X'; it holds data"),
        ({"X": X[:, 0]}, r"rows x columns.*\(600,\)"),
        ({"X": X.astype(complex)}, "real numbers"),
        ({"X": X, "y": Y[:-1]}, r"differ in length.*600 rows, and y the shape \(599,\)"),
    ],
)
def test_a_group_that_is_no_dataset_is_refused(tmp_path, arrays, message):
    with pytest.raises(ValueError, match=message):
        dxnv.open_dataset(write_group(tmp_path / "d", **arrays))


def test_packed_numbers_are_refused_not_misread(tmp_path):
    path = write_group(tmp_path / "d", X.astype(np.int16))
    zarr.open_array(path / "X", mode="r+").attrs["scale_factor"] = 0.1
    with pytest.raises(ValueError, match="scale_factor"):
        dxnv.open_dataset(path)


def test_a_mistyped_path_is_named_and_not_created(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"typo\.zarr does not exist"):
        dxnv.open_dataset(tmp_path / "typo.zarr")
    with pytest.raises(ValueError, match="is not a zarr store"):
        dxnv.open_dataset(tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_relative_path_survives_a_change_of_folder(ours, monkeypatch):
    monkeypatch.chdir(ours.parent)
    rows, _ = dxnv.open_dataset("ours.zarr")
    monkeypatch.chdir(ours)
    assert_array_equal(rows, X)


def test_absent_chunks_of_another_writer_are_counted_in_a_warning(tmp_path):
    path = write_group(tmp_path / "d", X, Y)
    shutil.rmtree(path / "X/c/2")
    with pytest.warns(UserWarning, match=r"1 of 6 chunks of .*d/X are absent, and read as 0"):
        dxnv.open_dataset(path)


def test_our_stores_hold_every_chunk_and_open_in_plain_zarr(ours):
    before = snapshot(ours)
    assert (ours / "y/c/5").is_file()
    assert_array_equal(zarr.open_group(ours, mode="r")["X"][:], read(ours)[0])
    assert snapshot(ours) == before


@pytest.mark.parametrize(("chunk", "rows"), [("X/c/3/0", "300 to 399"), ("y/c/5", "500 to 599")])
@pytest.mark.parametrize("damage", ["deleted", "flipped", "truncated", "emptied"])
def test_a_damaged_chunk_of_ours_is_an_error_that_names_the_place(ours, chunk, rows, damage):
    content = bytearray((ours / chunk).read_bytes())
    content[len(content) // 2] ^= damage == "flipped"
    kept = {"truncated": len(content) // 2, "emptied": 0}.get(damage)
    (ours / chunk).write_bytes(content[:kept])
    if damage == "deleted":
        (ours / chunk).unlink()
    with pytest.raises(OSError, match=rf"rows {rows} of .*ours\.zarr/{chunk[0]}: "):
        dxnv.XNVRegressor(**FAST).fit(*dxnv.open_dataset(ours))


def test_our_array_is_read_strictly_when_it_is_passed_directly(ours):
    (ours / "X/c/3/0").unlink()
    with pytest.raises(OSError, match="c/3/0 is missing"):
        dxnv.XNVRegressor(**FAST).fit(zarr.open_array(ours / "X", mode="r"), Y)


def test_a_deleted_array_of_ours_is_named(ours):
    shutil.rmtree(ours / "y")
    with pytest.raises(OSError, match=r"ours\.zarr/y is missing"):
        dxnv.open_dataset(ours)


def test_changed_metadata_of_ours_is_noticed(ours):
    edit(ours / "X/zarr.json", lambda metadata: metadata.update(shape=[500, 3]))
    with pytest.raises(OSError, match=r"metadata of .*ours\.zarr/X is damaged"):
        dxnv.open_dataset(ours)


@pytest.mark.parametrize("name", ["zarr.json", "X/zarr.json"])
def test_truncated_metadata_is_named(ours, name):
    (ours / name).write_text((ours / name).read_text()[:40])
    with pytest.raises(OSError, match=r"metadata of .*ours\.zarr.* is damaged"):
        dxnv.open_dataset(ours)


def test_a_newer_format_is_refused(ours):
    edit(ours / "zarr.json", lambda m: m["attributes"]["dxnv"].update(format_version=99))
    with pytest.raises(ValueError, match=r"format version 99.*Upgrade dxnv"):
        dxnv.open_dataset(ours)


def test_users_may_add_attributes_and_arrays_to_our_stores(ours):
    group = zarr.open_group(ours, mode="r+")
    group.attrs["source"] = "survey"
    group.create_array("site", data=np.arange(600))
    assert_array_equal(read(ours)[0], X)
