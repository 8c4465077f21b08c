"""Labels reach the rows that were meant, whatever a spreadsheet or another tool did to the file."""

import csv
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import dxnv
from dxnv._messages import UserError
from tests.support.containers import read

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
LONG = 9_120_000_000_000_000


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def joined(ids, lines, header="row,id,label"):
    """The labels by row, of a table with these ids."""
    pd.DataFrame({"key": ids, "a": np.arange(len(ids)) / 2}).to_csv("t.csv", index=False)
    with open("l.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header.split(","), *lines])
    y = read("t.csv", id="key", labels=["l.csv"])["y"]
    return {row: label for row, label in enumerate(y) if label is not None}


@pytest.mark.parametrize(
    ("original", "saved", "other"),
    [
        ("3.20", "3.2", "3.2"),
        ("0042", "42", "42"),
        (LONG + 17, LONG + 10, LONG + 10),
        (LONG + 17, "9.12E+15", LONG),
        (310_455_000_019, "3,10455E+11", 310_455_000_000),
        (LONG * 100 + 17, "9.12e+17", 5),
        ("12E3", "1.20E+04", "x"),
        ("(12)", "-12", "x"),
        ("7.100", "7100", "x"),
        ("7.100", "7.1", "x"),
        (4500, "4,500", 7),
        ("64-11-3", "11/3/1964", "x"),
        ("64-11-3", "03.11.1964", "x"),
        ("2021-07-04", "44381", "x"),
        ("4-10", "04. Okt", "x"),
        ("MARCH5", "5-Mar", "x"),
        ("+A1x", "#NAME?", "x"),
        ("участок-7", "???????-7", "x"),
        ("prés 2", "prÃ©s 2", "x"),
        ("k5", "", "x"),
    ],
)
def test_a_changed_id_neither_moves_nor_loses_its_label(original, saved, other):
    with pytest.warns(UserWarning, match="placed by their row numbers"):
        found = joined([other, original, 99], [(1, saved, "oak"), (2, 99, "ash")])
    assert found == {1: "oak", 2: "ash"}


def test_a_changed_id_labels_every_row_of_its_subject():
    assert joined(["07", "08", "07"], [(0, 7, "oak")]) == {0: "oak", 2: "oak"}


def test_ids_find_their_rows_after_the_data_was_sorted():
    lines = [(0, "p", "oak"), (1, "q", "ash"), (2, "gone", "elm")]
    assert joined(list("rqp"), lines) == {2: "oak", 1: "ash"}
    long_ids = [LONG + 12, LONG + 13, LONG + 14]
    assert joined(long_ids, [(0, LONG + 13, "oak")]) == {1: "oak"}
    assert joined([30, 20, 10], [(0, 10, "oak")], "row,key,label") == {2: "oak"}


@pytest.mark.parametrize("task", [1, 5001])
def test_a_tools_own_ids_are_refused_until_they_are_deleted(task):
    lines = [(3, task, "oak"), (4, task + 1, "ash")]
    with pytest.raises(UserError, match=rf"line 2 .* id '{task}' and the row 3.*delete the column"):
        joined(range(1, 7), lines)
    assert joined(range(1, 7), [one[::2] for one in lines], "row,label") == {3: "oak", 4: "ash"}


def test_an_unknown_id_among_true_row_numbers_is_refused():
    with pytest.raises(UserError, match=r"line 3 .* id 'z' and the row 1.* has 'q'"):
        joined(list("pqr"), [(0, "p", "oak"), (1, "z", "ash")])


def test_without_row_numbers_a_changed_id_is_found_or_refused():
    assert joined(["007", "010", "x"], [(10, "oak"), ("x", "ash")], "id,label") == {
        1: "oak",
        2: "ash",
    }
    plots = ["1.1", "1.10", "2.10"]
    assert joined(plots, [("1.1", "oak"), ("2.10", "ash")], "id,label") == {0: "oak", 2: "ash"}
    for ids, saved in (plots, "1.1"), ([LONG, LONG + 1], LONG):
        with pytest.raises(UserError, match="saves both alike"):
            joined(ids, [(saved, "oak")], "id,label")
    for ids, saved in (["64-11-3", "x"], "11/3/1964"), ([310_455_000_000, "x"], "3.10455E+11"):
        with pytest.raises(UserError, match="a spreadsheet may have changed it"):
            joined(ids, [(saved, "oak"), ("x", "ash")], "id,label")


@pytest.mark.parametrize(
    "rows", ["7 1200", "7.0 1200.0", "7 1,200", "7 1.200", "7e0 1.200E+03", "7.000 1200.000"]
)
def test_row_numbers_may_have_any_format(rows):
    lines = zip(rows.split(), ["oak", "ash"], strict=True)
    assert joined(range(1300), lines, "row,label") == {7: "oak", 1200: "ash"}


@pytest.mark.parametrize("header", ['row,"id","label"', '"row","id","label"', "row,id,label"])
def test_labels_may_be_typed_beside_lines_that_were_not_split(header):
    pd.DataFrame({"key": list("pqr"), "a": [1, 2, 3]}).to_csv("t.csv", index=False)
    with open("l.csv", "w", newline="") as file:
        cells = [(header, ""), ('2,"r",', "2,5"), ('1,"q",', ""), ('0,"p",7', "")]
        csv.writer(file, delimiter=";").writerows(cells)
    found = read("t.csv", id="key", labels=["l.csv"])["y"]
    np.testing.assert_array_equal(found, [7, np.nan, 2.5])


def items():
    x = np.random.default_rng(0).normal(size=60)
    kinds = np.where(x > 0, "01", "=oak, red")
    ids = [f"{at:04}" for at in range(60)]
    table = pd.DataFrame({"key": ids, "x": x, "kind": np.where(np.arange(60) < 30, kinds, None)})
    table.to_parquet("t.parquet")
    return table, kinds


def offered(book):
    (rule,) = book.active.data_validations.dataValidation
    assert not rule.showErrorMessage  # A new class may be typed.
    name, cells = rule.formula1.split("!")
    return str(rule.sqref), [row[0].value for row in book[name][cells.replace("$", "")]]


@pytest.mark.slow
def test_a_workbook_of_suggestions_is_filled_in_and_read_back(cli):
    table, kinds = items()
    cli("fit nystrom-classifier t.parquet m.zarr --target kind --id key --set kernel=rbf")
    assert cli("suggest m.zarr t.parquet -n 5 -o next.xlsx").code == 0
    book = openpyxl.load_workbook("next.xlsx")
    assert offered(book) == ("C2:C6", ["01", "=oak, red"])
    expected = table["kind"].tolist()
    for row, key, kind in book.active.iter_rows(min_row=2):
        assert (key.value, key.data_type) == (f"{row.value:04}", "s")
        kind.value = expected[row.value] = str(kinds[row.value])
        kind.data_type = "s"
    book.save("next.xlsx")
    found = read("t.parquet", id="key", target=["kind"], labels=["next.xlsx"])["y"]
    assert found.tolist() == [one if isinstance(one, str) else None for one in expected]

    assert cli("evaluate m.zarr t.parquet -o doubts.xlsx").code == 0
    book = openpyxl.load_workbook("doubts.xlsx")
    assert offered(book) == ("C2:C31", ["01", "=oak, red"])
    assert {cell.data_type for cell in book.active["C"]} == {"s"}
    again = read("t.parquet", id="key", target=["kind"], labels=["doubts.xlsx"])["y"]
    assert again[:30].tolist() == kinds[:30].tolist()

    assert cli("predict m.zarr t.parquet p.xlsx").code == 0
    predicted = pd.read_excel("p.xlsx", dtype=str)
    assert predicted["id"].tolist() == table["key"].tolist()
    assert predicted["prediction"].tolist() == dxnv.load("m.zarr").predict(table).tolist()


@pytest.mark.slow
def test_a_pipeline_writes_its_suggestions_as_a_workbook():
    items()
    data = {"path": "t.parquet", "target": "kind", "id": "key"}
    dxnv.run({"output": "run", "data": data, "suggest": {"n": 3, "output": "next.xlsx"}})
    assert offered(openpyxl.load_workbook(Path("run/next.xlsx")))[1] == ["01", "=oak, red"]
