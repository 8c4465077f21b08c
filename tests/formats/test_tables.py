import gzip
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import dxnv
from dxnv.formats import text
from dxnv.formats.description import MOST_COLUMNS
from tests.support.sizes import shrunk
from tests.support.tables import COMPRESSORS, DATE_FORMS, Form, features_of, imported, shops

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

FORMS = st.builds(
    Form,
    delimiter=st.sampled_from(",;\t|"),
    decimal=st.sampled_from(".,"),
    thousands=st.booleans(),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]),
    newline=st.sampled_from(["\n", "\r\n"]),
    title=st.booleans(),
    blank_rows=st.booleans(),
    padding=st.sampled_from(["", " "]),
    header=st.booleans(),
    upper=st.booleans(),
    missing=st.sampled_from(["", "NA", "?", "N/A", "null", "nan", "-"]),
    dates=st.sampled_from(DATE_FORMS),
    truths=st.sampled_from([("False", "True"), ("no", "YES"), ("FALSE", "TRUE")]),
    quote_all=st.booleans(),
    index=st.booleans(),
    compression=st.sampled_from(list(COMPRESSORS)),
)


@pytest.fixture
def small_chunks(shrink):
    shrink(first_text_bytes=1500, text_bytes=100, table_head_values=10)


@pytest.fixture
def read(tmp_path):
    def call(content, **options):
        (tmp_path / "t.csv").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        return imported(tmp_path / "t.csv", **options)

    return call


@settings(max_examples=40)
@given(form=FORMS, seed=st.integers(0, 99), chunk_bytes=st.sampled_from([50, 2**22]))
@pytest.mark.slow
def test_a_table_reads_the_same_however_it_was_saved(tmp_path_factory, form, seed, chunk_bytes):
    table = shops(seed=seed)
    path = form.write(table, tmp_path_factory.mktemp("form") / "shops.csv")
    with shrunk(first_text_bytes=25 * chunk_bytes, text_bytes=chunk_bytes):
        X, y = imported(path, target=["sales" if form.header else "-1"])
    assert_allclose(X, features_of(table), rtol=1e-12, atol=1e-9)
    assert_array_equal(y, table["sales"])


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=2, max_size=30))
def test_every_float_comes_back_exactly(tmp_path_factory, values):
    path = tmp_path_factory.mktemp("floats") / "t.csv"
    path.write_text("a,b\n" + "".join(f"{value!r},{value:.17e}\n" for value in values))
    assert_array_equal(imported(path)[0], np.c_[values, values])


@pytest.mark.parametrize("layout", ["file", "folder", "pattern", "partitions"])
def test_parquet_gives_the_same_features(tmp_path, layout):
    table = shops(120).sort_values("owned", kind="stable").reset_index(drop=True)
    if layout == "file":
        table.set_index(table.index * 3 + table["staff"].to_numpy()).to_parquet(
            path := tmp_path / "t.parquet"
        )
    elif layout == "partitions":
        table.to_parquet(path := tmp_path / "parts", partition_cols=["owned"], index=False)
    else:
        (path := tmp_path / "parts").mkdir()
        (path / "_SUCCESS").touch()
        (path / "~$open.xlsx").write_bytes(b"\x04user")
        for number in range(12):
            part = table[10 * number : 10 * number + 10]
            part[list(table)[:: 1 - 2 * (number % 2)]].to_parquet(
                path / f"part.{number}.parquet", index=False
            )
    X, y = imported(tmp_path / "p*/*.parquet" if layout == "pattern" else path, target=["sales"])
    assert_allclose(X, features_of(table), atol=1e-9)
    assert_array_equal(y, table["sales"])


def test_lists_are_columns_and_float32_stays(tmp_path):
    X = np.random.default_rng(0).random((9, 4), np.float32)
    pd.DataFrame({"vector": list(X), "y": X[:, 0] > 0.5}).to_parquet(tmp_path / "t.parquet")
    found, y = imported(tmp_path / "t.parquet", target=["y"])
    assert_array_equal(found, X, strict=True)
    assert y.tolist() == (X[:, 0] > 0.5).tolist()
    pd.DataFrame({"vector": [[1, 2], [3]]}).to_parquet(tmp_path / "t.parquet")
    with pytest.raises(ValueError, match=r"row 1 of .* does not have 2 values"):
        imported(tmp_path / "t.parquet")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a,b,\n1,2,\n3,4,\n", [[1, 2], [3, 4]]),
        ("a,b\n1,2,\n3,4,\n", [[1, 2], [3, 4]]),
        ('"a","b"\n"r1",1,2\n"r2",3,4\n"r3",5,6\n', [[1, 2], [3, 4], [5, 6]]),
        ("sep=;\na;b\n1;2\n3;4\n", [[1, 2], [3, 4]]),
        ("Report,,\nMade on:,2024-01-05,\n,,\na,b,c\n1,2,3\n4,5,6\n", [[1, 2, 3], [4, 5, 6]]),
        ("Sales, by year\na,b,c\n1,2,3\n4,5,6\n", [[1, 2, 3], [4, 5, 6]]),
        ("# a b\n 1.5   2\n3  4.5 \n", [[1.5, 2], [3, 4.5]]),
        ("a,b\r1,2\r3,4\r", [[1, 2], [3, 4]]),
        ("0,1,2\n0.5,1.5,2.5\n", [[0.5, 1.5, 2.5]]),
        ("0,1,2\n3,4,5\n", [[0, 1, 2], [3, 4, 5]]),
        ("1.5,,\n2,3,4\n5,6,7\n", [[1.5, np.nan, np.nan], [2, 3, 4], [5, 6, 7]]),
        ("a\n1\n2\n", [[1], [2]]),
        ("a,b\n-,-\n1,2\n3,4\n", [[1, 2], [3, 4]]),
        ("a;b\n1,5;1.200\n2;7\n", [[1.5, 1200], [2, 7]]),
        ("a,b,c\n$1 200,12%,(3.5)\n\N{MINUS SIGN}2,+5,1e3\n", [[1200, 0.12, -3.5], [-2, 5, 1000]]),
        ("a,b\n1,5'10\"\n2,5'10\"\n3,6'\n", [[1, 1, 0], [2, 1, 0], [3, 0, 1]]),
        ("a,b\nx,u\ny,u\nx,v\n", [[1, 0, 1, 0], [0, 1, 1, 0], [1, 0, 0, 1]]),
        ("a\n1\n2\n3+\n1\n", [[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 0, 0]]),
    ],
)
def test_odd_but_plain_tables(read, content, expected):
    assert_array_equal(read(content)[0], expected)


def test_zstandard_and_zip_are_decompressed(read, tmp_path):
    assert read(pa.compress(b"a,b\n1,2\n", "zstd", asbytes=True))[0].tolist() == [[1, 2]]
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("inner.csv", "a,b\n3,4\n")
    assert imported(tmp_path / "t.zip")[0].tolist() == [[3, 4]]


def test_times_count_their_zone_and_give_the_hour(read):
    X = read("at,n\n2024-01-01 06:00:00+00:00,1\n2024-01-01T08:00+02:00,2\n1/1/2024 6:00 AM,3\n")[0]
    assert_allclose(X[:, [0, 5, 6]], [[19723.25, 1, 0]] * 3, atol=1e-9)


MANY = "".join(f"{row},{'ab'[row % 2]},,,{row}\n" for row in range(400))


@pytest.mark.usefixtures("small_chunks")
def test_what_shows_only_in_the_last_row_is_read(read, tmp_path):
    X, y = read(f"n,kind,late,y,key\n{MANY}0.5,c,7,oak,007\n", target=["y"], id="key")
    assert_array_equal(X[-2:], [[399, 0, 1, 0, np.nan], [0.5, 0, 0, 1, 7]])
    assert (len(X), y[-2:].tolist()) == (401, [None, "oak"])
    dxnv.read(tmp_path / "t.csv", target="y", id="key").save(tmp_path / "t.zarr")
    assert zarr.open_array(tmp_path / "t.zarr/id", mode="r")[-2:].tolist() == ["399", "007"]


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("many,a,,,1\n", "column 'n', the value on line 404 of .* is 'many'.*--missing.*--text"),
        ("inf,a,,,1\n", "line 404 of .* is infinity"),
        ("1,a,,\n", "Line 404 of .* has 4 fields, where the table has 5"),
        ("1,a,,,1,9\n", "Line 404 of .* has 6 fields"),
        ("1,a", "Line 404 of .* has 2 fields"),
        ('1,"a,,,1\n2,b,,,3\n', "Line 404 of .* never closed"),
        ('1,"a,,,1\n2,"b,,,3\n', "Line 404 of .* malformed"),
    ],
)
def test_a_late_fault_is_reported_with_its_line(read, last, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read(f'n,kind,late,y,key\n1,"two\nlines",,,1\n{MANY}{last}')
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]


@pytest.mark.usefixtures("small_chunks")
def test_a_cut_file_is_noticed(read):
    noise = "".join(f"{value},1\n" for value in np.random.default_rng(0).random(40_000))
    with pytest.raises(OSError, match=r"cut short or damaged.* intact before line \d\d\d\d"):
        read(gzip.compress(f"a,b\n{noise}".encode())[:-3000])
    with pytest.warns(UserWarning, match="line 3, has no line break"):
        read("a,b\n1,2.25\n3,4.")
    with pytest.raises(OSError, match=r"Parquet file .* is cut short"):
        read(shops().to_parquet()[:-50])


@pytest.mark.parametrize(
    ("content", "message", "option", "first_row"),
    [
        (
            "d\n01/02/1970\n03/04/1970\n",
            "'01/02/1970' on line 2.*--day-first",
            {"day_first": True},
            31,
        ),
        ('a,b\n"1,200",1\n7,2\n', "'1,200' on line 2.*--decimal", {"decimal": "."}, 1200),
        ("a;b\n1.200;1\n7;2\n", "'1.200' on line 2.*--decimal", {"decimal": ","}, 1200),
        (
            "a,b\n1.5,1\nabsent,2\n2.5,3\n",
            "line 3.*'absent'.*--missing",
            {"missing": ["Absent"]},
            1.5,
        ),
        ("a,b\n1.5,1\n1.5b,2\n1.5,3\n", "line 3.*--text", {"text": ["A"]}, 1),
        (
            "400,410\n" + "0.1,0.2\n0.3,0.1\n" * 3,
            "could be names or data.*--header",
            {"header": True},
            0.1,
        ),
        ("a,b\nm,kg\n1.5,2\n2.5,3\n", "line 2.* is 'm'", {"skip_lines": 1}, 1.5),
        ("a,a,b\n1,2,3\n", "several columns named 'a'", {"drop": ["1"]}, 2),
        ("d\n25/12/1970\n12/25/1970\n26/12/1970\n", "line 3.* not a date", {"text": ["d"]}, 0),
    ],
)
def test_a_doubt_names_the_option_that_settles_it(read, content, message, option, first_row):
    with pytest.raises(ValueError, match=message):
        read(content)
    assert read(content, **option)[0][0, 0] == first_row


def test_a_number_that_means_missing(read):
    assert_array_equal(read("a\n-999\n-999.0\n2\n", missing=["-999"])[0], [[np.nan], [np.nan], [2]])


def test_an_index_unique_text_and_an_empty_column_are_left_out_with_a_notice(read):
    content = ",name,none,x\n" + "".join(f"{row},n{row},,{row / 2}\n" for row in range(9))
    notice = (
        "unnamed index; 'name', since its text differs from row to row; 'none', since it is empty"
    )
    with pytest.warns(UserWarning, match=notice):
        assert read(content)[0].T.tolist() == [[row / 2 for row in range(9)]]


def test_only_the_commonest_categories_get_a_feature_and_all_get_a_rank(read, shrink):
    shrink(kept_categories=2)
    b, c, a = [1, 0, 1], [0, 1, 2], [0, 0, 3]
    assert read("k\n" + "c\nb\nc\nb\na\n")[0].tolist() == [c, b, c, b, a]


def test_each_limit_is_a_refusal(read, shrink):
    with pytest.raises(ValueError, match="100,001 columns, and the limit is 100,000"):
        read(",".join("1" * (MOST_COLUMNS + 1)) + "\n")
    with pytest.raises(ValueError, match=r"Line 2 of .* longer than 16 MB"):
        read(b"a,b\n" + b"1" * (text.LONGEST_LINE + 9))
    with pytest.raises(ValueError, match=r"Line 2 of .* above the limit of 268,435,456"):
        read("1 1:1\n1 99999999999:1\n")
    # This line is past those that are sniffed, so another check must refuse it.
    with pytest.raises(ValueError, match=r"Line 2002 of .* longer than 16 MB"):
        read(b"a,b\n" + b"1,2\n" * 2000 + b"1" * (text.LONGEST_LINE + 9))
    shrink(most_classes=50)
    with pytest.raises(ValueError, match="'k' has over 50 classes"):
        read("k,n\n" + "".join(f"k{row % 60},1\n" for row in range(200)), target=["k"])
    shrink(most_categories=50)
    with pytest.raises(ValueError, match=r"'k' has over 50 categories.*--drop"):
        read("k,n\n" + "".join(f"k{row % 60},1\n" for row in range(200)))


@pytest.mark.parametrize(
    ("content", "message"),
    [("", "has no rows"), ("a,b\n", "has no rows"), (b"\x89PNG\0\0", "is not text")],
)
def test_what_is_no_table_is_refused(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)
