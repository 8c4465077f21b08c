"""A workbook is read as the same table would be from CSV."""

import datetime
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dxnv._messages import UserError
from dxnv.formats.tables.table_export import encoded, write_encoded, write_table
from dxnv.storage.staging import TABLE, Destination
from tests.support.containers import read
from tests.support.tables import features_of, shops

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ROWS = [["a", "y"], [1.5, "oak"], [2, "ash"]]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def book_of(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save("t.xlsx")
    return book


@pytest.mark.parametrize("corner", [(0, 0), (3, 2)])
@pytest.mark.parametrize("batch_cells", [100, 2**18])
def test_every_kind_of_column_is_read(corner, batch_cells, shrink):
    shrink(workbook_batch_cells=batch_cells)
    table = shops()
    table.to_excel("t.xlsx", index=False, startrow=corner[0], startcol=corner[1])
    found = read("t.xlsx", target=["sales"])
    assert_allclose(found["X"], features_of(table), atol=1e-9)
    assert_array_equal(found["y"], table["sales"])


def test_the_sheet_with_the_named_columns_is_read_and_the_others_are_named():
    book_of(notes=[["more", "words"]] * 9, trees=ROWS)
    with pytest.warns(UserWarning, match="'trees' of .* was read, not 'notes'"):
        assert read("t.xlsx", target=["y"])["y"].tolist() == ["oak", "ash"]


def test_two_sheets_of_one_table_are_refused_until_one_is_hidden():
    book = book_of(june=ROWS, july=ROWS[:2])
    with pytest.raises(UserError, match=r"'june' and 'july' .* have the same columns"):
        read("t.xlsx", target=["y"])
    book["july"].sheet_state = "hidden"
    book.save("t.xlsx")
    assert read("t.xlsx", target=["y"])["y"].tolist() == ["oak", "ash"]


def test_a_merged_cell_counts_for_each_of_its_rows():
    book = book_of(trees=[*ROWS, [3], [4]])
    book["trees"].merge_cells("B3:B4")
    book.save("t.xlsx")
    assert read("t.xlsx", target=["y"])["y"].tolist() == ["oak", "ash", "ash", None]


def test_numbers_as_text_errors_and_durations_keep_their_meaning():
    hours = datetime.timedelta(hours=36)
    book_of(t=[["a", "b", "c"], ["1.234,5", 1.234, hours], ["7,5", "#N/A", hours]])
    assert_array_equal(read("t.xlsx")["X"], [[1234.5, 1.234, 1.5], [7.5, np.nan, 1.5]])


def test_an_error_names_the_sheets_own_row():
    book_of(t=[["Trees"], [], ["a", "y"], *[[at + 0.5, "oak"] for at in range(9)], ["tall", "ash"]])
    with pytest.raises(UserError, match=r"line 13 of .*'tall'"):
        read("t.xlsx", target=["y"])


def test_a_damaged_or_huge_workbook_is_refused_by_its_name(shrink):
    book_of(t=ROWS)
    content = Path("t.xlsx").read_bytes()
    Path("cut.xlsx").write_bytes(content[:-50])
    with zipfile.ZipFile("hollow.xlsx", "w") as archive:
        archive.writestr("xl/workbook.xml", "<")
    for name in "cut", "hollow":
        with pytest.raises(OSError, match=f"{name}.xlsx"):
            read(f"{name}.xlsx")
    shrink(workbook_bytes=1000)
    with pytest.raises(UserError, match=r"t.xlsx has .* once unpacked"):
        read("t.xlsx")


def test_a_far_cell_is_refused_if_it_has_a_value_and_ignored_if_only_a_style():
    book = book_of(t=ROWS)
    book["t"]["AB1048576"].number_format = "0.0"
    book.save("t.xlsx")
    assert read("t.xlsx", target=["y"])["y"].tolist() == ["oak", "ash"]
    book["t"]["AB1048576"] = " "
    book.save("t.xlsx")
    with pytest.raises(UserError, match="reaches column AB and row 1,048,576"):
        read("t.xlsx")


def test_what_is_written_reads_back_and_what_cannot_fit_is_refused(shrink):
    columns = {
        "id": np.array([5, 2**62]),
        "a": np.array([np.nan, 0.25]),
        "y": np.array(["=1", "'-"]),
    }
    write_table(Destination.claim("t.xlsx", TABLE, overwrite=False), columns)
    shrink(sheet_rows=4)
    parts = iter([encoded("t.xlsx", columns, is_first=True)] * 2)
    with pytest.raises(UserError, match="at most 3 rows"):
        write_encoded(Destination.claim("t.xlsx", TABLE, overwrite=True), parts)
    found = read("t.xlsx", id="id", target=["y"])
    for name, values in zip(["id", "X", "y"], columns.values(), strict=True):
        assert_array_equal(found[name].ravel(), values)
