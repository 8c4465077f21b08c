"""Labelling in a spreadsheet: kept columns, and rows that nobody could label."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dxnv
from tests.support import scenes
from tests.support.animals import ITEMS, KINDS, label_table

FIT = "--set n_components=30 --set random_state=0"
READ = {"csv": pd.read_csv, "xlsx": pd.read_excel, "parquet": pd.read_parquet}


def save(table, path):
    writer = {".csv": "to_csv", ".xlsx": "to_excel", ".parquet": "to_parquet"}[Path(path).suffix]
    getattr(table, writer)(path, index=False)


@pytest.fixture
def fitted(cli):
    ITEMS.to_csv("t.csv", index=False)
    save(label_table(40), "l.csv")
    assert cli(f"fit nystrom-classifier t.csv m.zarr --id key --labels l.csv {FIT}").code == 0


@pytest.mark.usefixtures("fitted")
@pytest.mark.parametrize("suffix", READ)
def test_tables_with_kept_columns_are_label_files(cli, suffix):
    cli(f"suggest m.zarr t.csv -n 9 --keep text --keep a -o next.{suffix} --json").json  # noqa: B018
    table = READ[suffix](
        f"next.{suffix}", **({} if suffix == "parquet" else {"dtype": {"id": str}})
    )
    assert list(table) == ["row", "id", "text", "a", "animal"]
    escape = "'" if suffix == "csv" else ""
    assert table["text"].tolist() == (escape + ITEMS["text"][table["row"]]).tolist()
    save(table.assign(animal=KINDS[table["row"]]), f"next.{suffix}")

    labels = f"--labels l.csv --labels next.{suffix}"
    assert cli(f"evaluate m.zarr t.csv {labels} --keep text -o doubts.{suffix}").code == 0
    doubts = READ[suffix](f"doubts.{suffix}")
    assert list(doubts) == ["row", "id", "text", "animal", "prediction", "doubt"]
    assert doubts["text"].tolist() == (escape + ITEMS["text"][doubts["row"]]).tolist()
    y = dxnv.read("t.csv", id="key", labels=f"doubts.{suffix}").y.compute()
    assert y[pd.notna(y)].tolist() == KINDS[sorted([*range(40), *table["row"]])].tolist()


@pytest.mark.usefixtures("fitted")
def test_python_and_a_pipeline_keep_the_columns_that_each_job_names(cli):
    Path("p.toml").write_text(
        'output = "run"\n[data]\npath = "t.csv"\nid = "key"\nlabels = ["l.csv"]\n'
        '[model]\nmethod = "nystrom-classifier"\nn_components = 30\n[suggest]\nkeep = ["text"]\n'
        '[evaluate]\noutput = "doubts.csv"\nkeep = ["b"]\n[predict]\ntop = 3\nclass = "cat"\n'
    )
    assert cli("run p.toml").code == 0
    data = dxnv.read("t.csv", id="key", labels="l.csv")
    dxnv.suggest(data, model="run/model.zarr", output="next.csv", keep="text")
    dxnv.evaluate("run/model.zarr", data, folds=5, output="doubts.csv", keep=["b"])

    assert Path("next.csv").read_text() == Path("run/suggestions.csv").read_text()
    assert Path("doubts.csv").read_text() == Path("run/doubts.csv").read_text()
    doubts = pd.read_csv("doubts.csv")
    assert doubts["b"].tolist() == pytest.approx(ITEMS["b"][doubts["row"]].tolist())
    assert not {"text", "b"} & set(pd.read_csv("run/top.csv"))


@pytest.mark.usefixtures("fitted")
def test_kept_columns_need_a_table_and_must_exist(cli):
    assert "Name its file with --output" in cli("evaluate m.zarr t.csv --keep text").err
    assert "Did you mean 'text'" in cli("suggest t.csv --keep txt").err
    with pytest.raises(ValueError, match="names columns for a table"):
        dxnv.suggest("t.csv", keep="text")


def test_a_kept_column_is_never_read_back_as_the_labels(cli):
    ITEMS.assign(label=KINDS, row=7).to_csv("t.csv", index=False)
    assert cli("suggest t.csv -n 5 --keep label --keep row -o first.csv").code == 0
    table = pd.read_csv("first.csv")
    assert list(table) == ["row", "label_", "row_", "label"]
    assert table["label"].isna().all()


def test_doubts_of_two_sets_keep_the_columns_of_both(cli):
    ITEMS[:100].assign(animal=KINDS[:100]).to_csv("t.csv", index=False)
    ITEMS[100:].to_csv("u.csv", index=False)
    save(pd.DataFrame({"key": ITEMS["key"][200:210], "animal": KINDS[200:210]}), "l.csv")
    both = "--unlabeled u.csv --labels l.csv"
    assert (
        cli(f"fit nystrom-classifier t.csv m.zarr --id key --target animal {both} {FIT}").code == 0
    )
    assert cli(f"evaluate m.zarr t.csv {both} --keep text -o d.parquet").code == 0
    doubts = pd.read_parquet("d.parquet")
    assert len(doubts) == 110
    assert doubts["text"].tolist() == ITEMS["text"][doubts["id"].astype(int)].tolist()


@pytest.mark.usefixtures("fitted")
@pytest.mark.parametrize("suffix", READ)
@pytest.mark.parametrize("model", ["", "m.zarr", "m.zarr --class cat"])
def test_rows_without_an_answer_are_not_suggested_again(cli, suffix, model):
    line = f"suggest {model} t.csv --id key --labels l.csv"
    rows = [one["row"] for one in cli(f"{line} -n 12 --json").json["suggestions"]]
    answers = ["?", " Cannot tell ", None] * 4
    save(pd.DataFrame({"key": ITEMS["key"][rows], "animal": answers}), f"next.{suffix}")

    ending = cli(f"{line} --labels next.{suffix} -n 300 --json")

    assert {one["row"] for one in ending.json["suggestions"]} == {*range(40, 300)} - {*rows}
    assert "no label" not in ending.err


def test_a_model_in_python_skips_them_too():
    labels = pd.DataFrame({"row": range(44), "label": [*ITEMS["a"][:40].astype(str), *"????"]})
    data = dxnv.read(ITEMS[["a", "b"]], labels=labels)
    model = dxnv.NystromRegressor(30, random_state=0).fit(data)
    assert model.n_labeled_ == 40
    assert set(model.suggest(data, 300)) == set(range(44, 300))


def test_the_empty_cells_of_a_file_that_lists_most_rows_are_still_suggested():
    labels = pd.DataFrame({"row": range(300), "label": [*KINDS[:40], "?", *[None] * 259]})
    assert set(dxnv.suggest(dxnv.read(ITEMS[["a", "b"]], labels=labels), 300)) == {*range(41, 300)}


@pytest.mark.parametrize("own", [KINDS, ITEMS["a"].to_numpy(), KINDS == "cat"])
def test_cannot_tell_removes_an_earlier_label_and_an_empty_cell_does_not(own):
    later = pd.DataFrame({"row": [3, 4], "y": ["?", None]})
    y = dxnv.read(ITEMS[["a", "b"]].assign(y=own), target="y", labels=later).y.compute()
    assert np.flatnonzero(pd.isna(y)).tolist() == [3]
    assert np.delete(y, 3).tolist() == np.delete(own, 3).tolist()


def test_a_question_mark_can_be_declared_a_class():
    labels = pd.DataFrame({"row": [3, 4], "label": ["?", "!"]})
    y = dxnv.read(ITEMS[["a", "b"]], labels=labels, not_missing="?").y.compute()
    assert y[3:5].tolist() == ["?", "!"]


def test_pixels_without_an_answer_are_not_suggested_again(cli):
    scenes.write_raster("scene.tif", names=scenes.NAMES)
    assert cli("suggest scene.tif -n 30 -o first.csv").code == 0
    first = pd.read_csv("first.csv")
    first.assign(label=["?", None] * 15).to_csv("first.csv", index=False)
    again = cli("suggest scene.tif -n 2000 --labels first.csv --json").json["suggestions"]
    assert not {(one["x"], one["y"]) for one in again} & {*zip(first["x"], first["y"], strict=True)}
    assert "has no labels" in cli("fit auto-classifier scene.tif m.zarr --labels first.csv").err
