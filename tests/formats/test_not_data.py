"""Rows and columns that are not data are left out, and those that only look like it are kept."""

import gzip
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dxnv
from dxnv._messages import UserError
from tests.support.containers import CONTAINERS, read

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
PLOTS = "region,area,mass\n" + "".join(f"{'AB'[at // 4]},{10 + at},{2 * at}\n" for at in range(8))
MASSES = list(range(0, 16, 2))


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(text, encoding="utf-8"):
    Path("t.csv").write_bytes(text.encode(encoding))
    return "t.csv"


def quick_model():
    return dxnv.NystromRegressor(9, "rbf", 0.2, 0.01, selection="uniform", random_state=0)


# Totals.


@pytest.mark.parametrize(
    "last",
    [
        *("Total,108,56", "GRAND TOTAL:,,56", ",108,56", "Итого,108,56", "All,108,56"),
        *("Total,120,60", "Total,108,56\nAverage,13.5,7", ",Total,56"),
    ],
)
def test_a_row_of_totals_is_left_out(last):
    with pytest.warns(UserWarning, match="totals of other rows: line 10 of"):
        assert read(saved(f"{PLOTS}{last}\n"), target=["mass"])["y"].tolist() == MASSES


def test_totals_may_come_first_or_after_each_part():
    header, *lines = PLOTS.splitlines(keepends=True)
    parts = [*lines[:4], "A Total,46,12\n", *lines[4:], "B Total,62,44\n", "Grand Total,108,56\n"]
    for body in parts, ["Total,108,56\n", *lines]:
        for dropped in [], ["region"]:
            found = read(saved("".join([header, *body])), target=["mass"], drop=dropped)
            assert found["y"].tolist() == MASSES


@pytest.mark.parametrize("name", ["Total", ""])
def test_a_total_is_found_after_many_batches(shrink, name):
    shrink(first_text_bytes=40, text_bytes=14)
    assert read(saved(f"{PLOTS}{name},108,56\n"), target=["mass"])["y"].tolist() == MASSES


@pytest.mark.parametrize("container", ["table.parquet", "table.xlsx"])
def test_other_formats_lose_their_totals_too(container):
    CONTAINERS[container](pd.read_csv(saved(f"{PLOTS}Total,108,56\n")), container)
    assert read(container, target=["mass"])["y"].tolist() == MASSES


def test_a_frames_total_is_not_fitted_but_is_predicted():
    table = pd.read_csv(saved(f"{PLOTS}A,108,56\n"))
    X, y = table[["region", "area"]], table["mass"]
    with pytest.warns(UserWarning, match="total of the others"):
        model = quick_model().fit(X, y)
    assert_allclose(model.predict(X), quick_model().fit(X[:-1], y[:-1]).predict(X))


@pytest.mark.parametrize("seed", range(12))
def test_a_category_named_total_is_data(seed):
    rng = np.random.default_rng(seed)
    n_rows = rng.integers(8, 60)
    table = pd.DataFrame(rng.poisson([0.3, 1, 3], (n_rows, 3)), columns=list("aby"))
    table.insert(0, "knee", rng.choice(["Total", "Partial"], n_rows, p=[0.1, 0.9]))
    table.loc[n_rows - 1, "knee"] = "Total"
    table.to_csv("t.csv", index=False)
    assert_array_equal(read("t.csv", target=["y"])["y"], table["y"])


# Ids.


@pytest.mark.parametrize("name", ["id", "PassengerId", "row_no", "Sample ID", "index", "Nr", "#"])
def test_a_counter_is_no_feature(name):
    table = pd.DataFrame({"a": np.arange(9) / 2, name: [3, 1, 4, 15, 9, 2, 6, 5, 8]})
    table.to_csv("t.csv", index=False)
    with pytest.warns(UserWarning, match=f"'{name}', since it is an id"):
        assert read("t.csv")["names"] == ["a"]


@pytest.mark.parametrize(
    "library", [pd.DataFrame, pl.from_pandas, lambda one: dd.from_pandas(one, 3)]
)
def test_a_frames_counter_is_no_feature(library):
    table = pd.DataFrame({"id": range(9), "a": np.arange(9) % 4, "store_id": np.arange(9) % 3})
    model = quick_model().fit(library(table), table["a"].to_numpy())
    assert model.encoding_.names == ["a", "store_id"]


def test_a_measurement_is_a_feature_even_if_it_counts_or_is_named_like_an_id():
    columns = {"year": range(2000, 2009), "lipid": range(9), "index": 1 + np.arange(9) / 16}
    pd.DataFrame(columns).to_csv("t.csv", index=False)
    assert read("t.csv")["names"] == list(columns)


# Vectors.

VECTORS = np.random.default_rng(0).normal(size=(12, 9)).round(3)


@pytest.mark.parametrize(
    "printed",
    [lambda v: v.tolist(), str, repr, lambda v: str(list(v)), lambda v: " ".join(map(str, v))],
)
def test_vectors_as_text_are_refused(printed):
    table = pd.DataFrame({"v": [str(printed(one)) for one in VECTORS], "a": range(12)})
    table.to_csv("t.csv", index=False)
    for attempt in lambda: read("t.csv"), lambda: quick_model().fit(table, table["a"]):
        with pytest.raises(UserError, match="'v' holds lists of numbers as text"):
            attempt()
    assert read("t.csv", drop=["v"])["names"] == ["a"]


@pytest.mark.parametrize("vectors", [VECTORS.tolist(), list(VECTORS)])
def test_the_advice_for_vectors_as_text_works(vectors):
    pd.DataFrame({"v": vectors, "a": 1}).to_csv("t.csv", index=False)
    with pytest.raises(UserError) as refusal:
        read("t.csv")
    frame = pd.read_csv("t.csv")
    frame.assign(v=eval(str(refusal.value).split("`")[1])).to_parquet("t.parquet")
    assert_array_equal(read("t.parquet")["X"][:, :-1], VECTORS)


@pytest.mark.parametrize(
    "series",
    [pd.Series(list(VECTORS), name="v"), pd.Series(VECTORS.tolist()), pl.Series("v", VECTORS)],
)
def test_a_series_of_vectors_is_a_matrix(series):
    y = VECTORS[:, 0]
    plain = quick_model().fit(VECTORS, y)
    expected = plain.predict(VECTORS)
    assert_allclose(quick_model().fit(series, y).predict(series), expected)
    assert_allclose(plain.predict(series), expected)
    assert_allclose(plain.predict(series.to_numpy()), expected)


@pytest.mark.parametrize(
    "dtype", ["float64[pyarrow]", "float32[pyarrow]", "int64[pyarrow]", "Float32"]
)
def test_a_gap_among_arrow_numbers_is_missing(dtype):
    plain = pd.DataFrame({"a": [1.0, np.nan, 3, 5], "b": [2.0, 1, 4, 8]})
    models = [quick_model().fit(one, [1, 2, 3, 4]) for one in (plain, plain.astype(dtype))]
    assert_allclose(models[1].predict(plain.astype(dtype)), models[0].predict(plain), rtol=1e-4)


# Text.


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1251", ["берёзовая роща", "болото"]),
        ("cp1253", ["δάσος", "λιβάδι"]),
        ("cp1255", ["יער", "שדה"]),
        ("cp932", ["針葉樹の森", "水田と畑"]),
        ("gb18030", ["耕地", "水体"]),
        ("cp949", ["산림", "농지"]),
        ("cp1252", ["Grünland", "Gewässer"]),
    ],
)
def test_a_windows_code_page_is_detected(encoding, words):
    path = saved("a,y\n" + "".join(f"{at},{words[at % 2]}\n" for at in range(8)), encoding)
    assert read(path, target=["y"])["y"].tolist() == words * 4


@pytest.mark.parametrize(("encoding", "word"), [("cp1250", "łąka"), ("cp1250", "řeka Plzeň")])
def test_another_latin_code_page_must_be_named(encoding, word):
    path = saved("a,y\n" + f"1,{word}\n" * 8, encoding)
    with pytest.raises(UserError, match="--encoding"):
        read(path, target=["y"])
    assert read(path, target=["y"], encoding=encoding)["y"][0] == word


@pytest.mark.parametrize(
    ("line", "fields"),
    [("0.5,Action|Comedy,3", 3), ("7,a;b", 2), ("a;b;1,5", 3), ("1,5|2,5", 2), ("x\t1,2,3", 2)],
)
def test_a_mark_within_cells_is_not_the_delimiter(cli, line, fields):
    facts = cli(f"import {saved(f'{line}{chr(10)}' * 4)} d.zarr --json").json
    assert len(facts["decisions"]) == fields


def test_two_delimiters_that_fit_alike_are_named():
    with pytest.raises(UserError, match=r"'\|' or by ','.*--delimiter"):
        read(saved("Heat,Action|Crime,long\nBig,Drama|Comedy,short\n"))


def test_a_copied_table_may_keep_its_code_fence_and_full_width_digits():
    wide = "12.5".translate({at: at + 0xFEE0 for at in range(33, 127)})
    assert read(saved(f"```csv\na,b\n{wide},1\n3,2\n```\n"))["X"].tolist() == [[12.5, 1], [3, 2]]


def days(*dates):
    return (np.array(dates, "M8[D]") - np.datetime64("1970-01-01")).astype(float)


@pytest.mark.parametrize("form", ["25.03.{}", "3/25/{}", "25 March {} 00:00", "{}/3/25"])
def test_dates_may_be_centuries_away(form):
    years = ["1066", "2024", "9999"]
    path = saved("day,a\n" + "".join(f"{form.format(year)},1\n" for year in years))
    assert_array_equal(read(path)["X"][:, 0], days(*(f"{year}-03-25" for year in years)))


@pytest.mark.parametrize("form", ["3/25/{}", "25.03.{}", "25-Mar-{}"])
def test_a_year_of_two_digits_is_read_only_if_its_century_is_plain(form):
    text = f"day,a\n{form.format(75)},1\n{form.format(24)},2\n"
    assert_array_equal(read(saved(text))["X"][:, 0], days("1975-03-25", "2024-03-25"))
    with pytest.raises(UserError, match=r"line 4 .* this century or the last"):
        read(saved(f"{text}{form.format(52)},3\n"))


# Limits.


@pytest.mark.parametrize("delimiter", [b",", b";", b"\t", b" "])
def test_too_many_columns_are_refused_before_parsing(monkeypatch, delimiter):
    monkeypatch.setattr("dxnv.formats.tables.dialects.parse_records", None)
    Path("t.gz").write_bytes(gzip.compress(delimiter.join([b"1.5"] * 100_001) + b"\n", 1))
    with pytest.raises(UserError, match=r"t\.gz has 100,001 columns"):
        read("t.gz")


def test_commas_in_a_long_quoted_cell_are_no_columns():
    found = read(saved(f'a,note\n1,"{"so," * 150_000}"\n2,x\n'), drop=["note"])
    assert found["X"].tolist() == [[1], [2]]


def test_parquet_may_hold_a_long_text_but_not_repeat_it_endlessly(shrink):
    shrink(parquet_repeated_bytes=2**20)
    for name, n_long in ("once", 1), ("often", 20):
        texts = ["x" * 10**5] * n_long + ["short"] * (300 - n_long)
        pq.write_table(pa.table({"a": np.ones(300), "t": texts}), f"{name}.parquet")
    assert read("once.parquet")["X"][:, 2].sum() == 1
    with pytest.raises(UserError, match=r"'t' repeats long texts.*often.parquet.*--drop"):
        read("often.parquet")
    assert read("often.parquet", drop=["t"])["names"] == ["a"]


# Options.


@pytest.mark.parametrize("container", ["scene.tif", "cube.zarr", "bands.zarr"])
def test_text_for_a_grids_feature_or_for_no_column_is_refused(container):
    table = pd.DataFrame({"a": [1.0, 2, 3, 4], "b": [1.0, 1, 2, 2], "y": [1.0, 2, 1, 2]})
    CONTAINERS[container](table, container)
    labels = [saved("north,east,x,y,kind\n0,0,0,0,7\n")]
    name = "image" if container == "bands.zarr" else "b"
    with pytest.raises(UserError, match="cannot make categories"):
        read(container, target=["kind"], labels=labels, text=[name])
    with pytest.raises(UserError, match=r"no column 'soil'.*--text"):
        read(container, target=["kind"], labels=labels, text=["soil"])
    assert read(container, target=["kind"], labels=labels, text=["kind"])["y"][0] == "7"
