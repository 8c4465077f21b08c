"""Importing wide tables that come as many small files."""

from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import dxnv
from dxnv._messages import UserError
from dxnv.formats.columns.column_reader import ColumnReader
from dxnv.formats.columns.missing import MISSING_AMONG_NUMBERS
from dxnv.formats.columns.numbers import plain_numbers
from dxnv.formats.description import Table
from dxnv.formats.read_options import ReadOptions

RNG = np.random.default_rng(0)
WHOLE = pd.DataFrame(RNG.integers(-99, 99, (40, 30))).add_prefix("c")
FRACTIONS = (WHOLE / 4).mask(RNG.random(WHOLE.shape) < 0.1)


def imported(folder, **options):
    with dxnv.read(folder, **options) as data:
        return data.X.compute()


def in_files(table, folder, **form):
    folder.mkdir()
    for number in range(4):
        table[10 * number : 10 * number + 10].to_csv(folder / f"{number}.csv", index=False, **form)
    return folder


@pytest.mark.parametrize(
    ("table", "form"),
    [
        (FRACTIONS, {}),
        (FRACTIONS, {"sep": ";", "decimal": ",", "na_rep": "-"}),
        (WHOLE, {"sep": ";"}),
    ],
    ids=["points", "commas and dashes", "whole numbers"],
)
def test_more_columns_of_numbers_take_no_more_pattern_searches(tmp_path, table, form):
    counts = []
    for width in 5, 30:
        folder = in_files(table.iloc[:, :width], tmp_path / str(width), **form)
        with mock.patch.object(
            pc, "match_substring_regex", wraps=pc.match_substring_regex
        ) as search:
            assert_array_equal(imported(folder), table.iloc[:, :width])
        counts.append(search.call_count)
    assert counts[0] == counts[1]


def test_categories_that_recur_are_cleaned_once(tmp_path):
    table = pd.DataFrame({"a": ["oak", "NA", "ash", "x", "ash"] * 8, "b": WHOLE["c0"]})
    with mock.patch.object(pc, "utf8_normalize", wraps=pc.utf8_normalize) as clean:
        X = imported(in_files(table, tmp_path / "t"), missing=["X"])
    assert_array_equal(X, np.c_[table["a"] == "ash", table["a"] == "oak", table["b"]])
    assert clean.call_count <= 2


def test_each_file_and_column_keeps_its_own_decimal_mark(tmp_path, shrink):
    shrink(first_text_bytes=40)
    (folder := tmp_path / "t").mkdir()
    (folder / "0.csv").write_text("a\tb\n0.5\t1.25\n")
    (folder / "1.csv").write_text("a\tb\n0,5\t1.25\n")
    (folder / "2.csv").write_text("a\tb\n" + "3\t0.5\n" * 10 + "1,5\t2\n")
    assert imported(folder).tolist() == [[0.5, 1.25]] * 2 + [[3, 0.5]] * 10 + [[1.5, 2]]


def test_a_word_in_a_later_file_is_named(tmp_path):
    table = FRACTIONS.astype(object)
    table.loc[32, "c7"] = "broken"
    with pytest.raises(UserError, match=r"'c7', the value on line 4 of .*3\.csv is 'broken'"):
        imported(in_files(table, tmp_path / "t"))


TEXTS = st.sampled_from(
    [
        *("1", "-0", "007", " 2 ", "1e3", "1e999", "-999", "1.234", "1,234", "0.5", "0,5"),
        "",
        "NA",
        "-",
        "x",
        None,
    ]
)


@settings(max_examples=100)
@given(
    st.lists(st.lists(TEXTS, min_size=1, max_size=3), min_size=1, max_size=3),
    st.sampled_from([None, ".", ","]),
    st.booleans(),
)
def test_columns_parsed_together_equal_those_parsed_alone(batches, decimal, has_semicolons):
    table, reading = Table(), ReadOptions(missing=["-999"])
    table.is_typed, table.decimal, table.may_group_by_points = False, decimal, has_semicolons

    def outcome(*, together):
        reader, found = ColumnReader("a", reading), []
        reader.begin(table)
        try:
            for texts in batches:
                array = pa.array(texts, pa.string())
                is_tried = together and reader.kind in (None, "number")
                missing = [*MISSING_AMONG_NUMBERS, "-999"]
                plain = plain_numbers({0: array} if is_tried else {}, decimal or ".", missing)
                values = reader.read(array, str, plain=plain.get(0))
                found.append(
                    values + 0 if isinstance(values, np.ndarray) else values.values.tolist()
                )
        except UserError as error:
            return str(error)
        return found, reader.describe()

    np.testing.assert_equal(outcome(together=True), outcome(together=False))
