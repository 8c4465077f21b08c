"""Parquet and .npy files are read where they are, and give what an import of them gives."""

import tempfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dxnv
from tests.support.tables import features_of, shops

N_ROWS = 240
RNG = np.random.default_rng(0)
EVERY_FIFTH = np.arange(N_ROWS) % 5 == 0
LATE = np.arange(N_ROWS) >= 200
MATRIX = RNG.normal(size=(N_ROWS, 4)).astype("f4")

COLUMNS = {
    "floats": pa.array(RNG.normal(size=N_ROWS), mask=EVERY_FIFTH),
    "narrow floats": pa.array(RNG.normal(size=N_ROWS).astype("f4")),
    "NaN": pa.array(np.where(LATE, np.nan, 1.5 * np.arange(N_ROWS))),
    "whole numbers": pa.array(RNG.integers(-9, 9, N_ROWS), mask=LATE),
    "a mark": pa.array(np.where(EVERY_FIFTH, -9999.0, RNG.normal(size=N_ROWS))),
    "truths": pa.array(EVERY_FIFTH, mask=LATE),
    "a late category": pa.array(np.where(LATE, "new", RNG.choice(["a", "b"], N_ROWS))),
    "late values": pa.array(RNG.choice(["a", "b"], N_ROWS), mask=~LATE),
    "a dictionary": pa.array(RNG.choice([*"abc"], N_ROWS), mask=EVERY_FIFTH).dictionary_encode(),
    "words for missing": pa.array(RNG.choice(["a", "b", "NA", ""], N_ROWS)),
    "numbers as text": pa.array(RNG.normal(size=N_ROWS).round(3).astype(str)),
    "dates as text": pa.array(np.datetime_as_string(RNG.integers(0, 999, N_ROWS).astype("M8[D]"))),
    "times": pa.array(RNG.integers(0, 10**9, N_ROWS).astype("M8[s]"), mask=EVERY_FIFTH),
    "lists": pa.array(list(MATRIX)),
    "fixed lists": pa.FixedSizeListArray.from_arrays(MATRIX.ravel(), 4),
    "nothing": pa.nulls(N_ROWS),
    "no numbers": pa.nulls(N_ROWS, pa.float64()),
    "free text": pa.array([f"note {at}" for at in range(N_ROWS)]),
}
TARGETS = {
    "numbers": pa.array(MATRIX[:, 0], mask=~EVERY_FIFTH),
    "whole numbers": pa.array(RNG.integers(0, 3, N_ROWS), mask=~EVERY_FIFTH),
    "truths": pa.array(MATRIX[:, 0] > 0, mask=~EVERY_FIFTH),
    "text": pa.array(np.where(LATE, "late", RNG.choice(["cat", "dog", ""], N_ROWS))),
    "a dictionary": pa.array(RNG.choice([*"ba"], N_ROWS), mask=~LATE).dictionary_encode(),
    "numbers as text": pa.array(np.where(EVERY_FIFTH, MATRIX[:, 0].round(2).astype(str), "NA")),
}


@pytest.fixture(params=["small", "large"], autouse=True)
def size(request, shrink):
    """A large file is scanned by tasks, and only where its footer does not settle a column."""
    if request.param == "large":
        shrink(scanned_values=0, totals_rows=0, parquet_joined_bytes=1, chunk_rows=32)
        shrink(fewest_block_rows=1, most_block_rows=20)
    return request.param


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def written(table, path):
    table = pa.Table.from_pandas(table) if isinstance(table, pd.DataFrame) else pa.table(table)
    pa.parquet.write_table(table, path, row_group_size=50)
    return path


def assert_as_imported(path, temporary, **options):
    """Returns X and y."""
    data, store = dxnv.read(path, **options), temporary.parent / "imported.zarr"
    X, y = data.X.compute(), None if data.y is None else data.y.compute()
    assert not list(temporary.iterdir())
    data.save(store)
    copy = dxnv.read(store)
    assert data.feature_names == copy.feature_names
    assert_array_equal(X, copy.X.compute(), strict=True)
    assert_array_equal(y, None if copy.y is None else copy.y.compute())
    assert data.decisions == copy.decisions
    return X, y


def test_a_table_gives_its_features_and_labels(tmp_path, temporary):
    table = shops(N_ROWS)
    X, y = assert_as_imported(written(table, tmp_path / "a.parquet"), temporary, target="sales")
    assert_allclose(X, features_of(table), atol=1e-9)
    assert_array_equal(y, table["sales"])


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", COLUMNS)
def test_each_kind_of_column_is_read_as_an_import_reads_it(kind, tmp_path, temporary):
    table = {"a": MATRIX[:, 1], "column": COLUMNS[kind], "y": TARGETS["numbers"]}
    path, marks = written(table, tmp_path / "a.parquet"), ["-9999"] * (kind == "a mark")
    assert_as_imported(path, temporary, target="y", **({"missing": marks} if marks else {}))


@pytest.mark.parametrize("kind", TARGETS)
def test_each_kind_of_target_is_read_as_an_import_reads_it(kind, tmp_path, temporary):
    path = written({"a": MATRIX[:, 1], "y": TARGETS[kind]}, tmp_path / "a.parquet")
    assert_as_imported(path, temporary, target="y")


def test_files_may_differ_in_order_and_types_and_be_empty(tmp_path, temporary):
    table = shops(N_ROWS)
    for number, part in enumerate([table[:70], table[:0], table[70:].astype({"staff": float})]):
        (folder := tmp_path / "shops" / f"part={number}").mkdir(parents=True)
        written(part[part.columns[:: -1 if number else 1]], folder / "a.parquet")
    X, _ = assert_as_imported(tmp_path / "shops", temporary, target="sales", drop="part")
    assert_allclose(X, features_of(table), atol=1e-9)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f4", ">f8", "i2"])
def test_a_matrix_is_read_in_place(order, dtype, tmp_path, temporary):
    matrix = np.array(100 * MATRIX, dtype, order=order)
    np.save(path := tmp_path / "a.npy", matrix)
    X, y = assert_as_imported(path, temporary, target="column_4")
    assert_array_equal(np.c_[X, y], matrix)


def test_rows_can_be_read_in_any_order(tmp_path):
    data = dxnv.read(written(dict(zip("abcd", MATRIX.T, strict=True)), tmp_path / "a.parquet"))
    for start in RNG.permutation(N_ROWS)[:20]:
        assert_array_equal(data.X[start : start + 70].compute(), MATRIX[start : start + 70])


@pytest.mark.parametrize("out", ["out.parquet", "out.csv"])
@pytest.mark.parametrize("key", [np.arange(N_ROWS) * 7, [f"00{at}" for at in range(N_ROWS)]])
def test_a_model_and_its_predictions_are_those_of_the_frame(key, out, tmp_path, temporary):
    table = shops(N_ROWS).assign(key=key)
    path = written(table, tmp_path / "a.parquet")
    model = dxnv.NystromRegressor(20, random_state=0).fit(dxnv.read(path, target="sales", id="key"))
    dxnv.predict(model, path, tmp_path / out, keep=["town", "area"])
    assert not list(temporary.iterdir())
    frame = table.drop(columns=["sales", "key"])
    expected = dxnv.NystromRegressor(20, random_state=0).fit(frame, table["sales"]).predict(frame)
    if out.endswith("csv"):
        found = pd.read_csv(tmp_path / out, dtype={"id": table["key"].dtype})
    else:
        found = pd.read_parquet(tmp_path / out)
    assert_allclose(found["prediction"], expected, atol=1e-4)
    carried = table[["key", "town", "area"]].rename(columns={"key": "id"})
    pd.testing.assert_frame_equal(found[carried.columns], carried)


def test_columns_that_are_not_needed_are_not_read(tmp_path):
    path = written({"a": MATRIX[:, 0], "b": MATRIX[:, 1]}, tmp_path / "a.parquet")
    metadata, content = pa.parquet.read_metadata(path), bytearray(path.read_bytes())
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        start, size = group.column(1).dictionary_page_offset, group.column(1).total_compressed_size
        content[start : start + size] = b"\xff" * size
    path.write_bytes(content)
    assert_array_equal(dxnv.read(path, drop="b").X.compute(), MATRIX[:, :1])
    with pytest.raises(OSError, match=r"a\.parquet is cut short or damaged"):
        dxnv.read(path).X.compute()


@pytest.mark.parametrize(("column", "value"), [("a", np.inf), ("y", np.inf), ("text", "many")])
def test_a_bad_value_is_refused_with_its_row(column, value, tmp_path):
    table = pd.DataFrame({"a": MATRIX[:, 0], "text": "1.5", "y": MATRIX[:, 1]})
    model = dxnv.NystromRegressor(5).fit(dxnv.read(table, target="y"))
    table.loc[172, column] = value
    path = written(table, tmp_path / "a.parquet")
    with pytest.raises(ValueError, match=r"row 172\b"):
        dxnv.evaluate(model, dxnv.read(path, like=model))


def test_a_file_that_changes_after_it_is_opened_is_refused(tmp_path):
    data = dxnv.read(path := written({"a": MATRIX[:, 0]}, tmp_path / "a.parquet"))
    written({"a": MATRIX[:, 0], "b": MATRIX[:, 1]}, path)
    with pytest.raises(OSError, match="changed"):
        data.X.compute()
    path.unlink()
    with pytest.raises(OSError, match="removed"):
        data.X.compute()


def test_numbers_with_a_decimal_comma_are_imported_instead(tmp_path):
    texts = [f"{at}" if at < 200 else f"{at},5" for at in range(N_ROWS)]
    with dxnv.read(written({"a": texts}, tmp_path / "a.parquet")) as data:
        assert_array_equal(data.X.compute()[:, 0], np.arange(N_ROWS) + LATE / 2)


def test_workers_read_the_file_themselves(client, tmp_path, temporary):
    table = shops(N_ROWS)
    data = dxnv.read(written(table, tmp_path / "a.parquet"), target="sales")
    model = dxnv.NystromRegressor(20, random_state=0).fit(data)
    dxnv.predict(model, data, tmp_path / "out.parquet")
    assert not list(temporary.glob("dxnv-*"))
    found = pd.read_parquet(tmp_path / "out.parquet")["prediction"]
    assert_allclose(found, model.predict(table.drop(columns="sales")), atol=1e-4)
