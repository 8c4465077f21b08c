"""The files that `dxnv label` reads and writes, and those that it refuses."""

import json
import socket
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr

import dxnv
from tests.support.animals import ITEMS, KINDS, label_table
from tests.support.clusters import until

pytestmark = pytest.mark.filterwarnings("ignore:Left out of")


def labels_in(path):
    y = dxnv.read("t.csv", id="key", labels=path).y.compute()
    return {int(row): y[row] for row in np.flatnonzero(pd.notna(y))}


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_a_begun_file_keeps_its_labels_and_notes_and_its_original(serve, suffix):
    path, table = Path(f"l.{suffix}"), label_table(6).assign(note=["ask again", *[None] * 5])
    if suffix == "csv":
        table.to_csv(path, index=False, sep=";", encoding="utf-16")
    else:
        getattr(table, "to_excel" if suffix == "xlsx" else "to_parquet")(path, index=False)
    original = path.read_bytes()
    server = serve(f"t.csv {path} --id key --target animal")
    rows = [*range(6), *server.label(KINDS, 3)]

    y = dxnv.read("t.csv", id="key", target="animal", labels=path).y.compute()
    assert (y[rows].tolist(), pd.notna(y).sum()) == (KINDS[rows].tolist(), 9)
    read = {"csv": pd.read_csv, "xlsx": pd.read_excel, "parquet": pd.read_parquet}[suffix]
    assert read(path).set_index("row")["note"].dropna().to_dict() == {0: "ask again"}
    assert Path(server.view()["original"]).read_bytes() == original


def test_a_batch_from_suggest_can_be_finished_in_the_page(serve):
    dxnv.suggest(dxnv.read("t.csv", id="key"), 10, output="l.csv")
    rows = serve("t.csv l.csv --id key").label(KINDS, 12)
    assert labels_in("l.csv") == {row: KINDS[row] for row in rows}


def test_labels_follow_their_ids_after_the_data_is_sorted(serve):
    items = ITEMS.assign(key="K" + ITEMS["key"])
    items.to_csv("t.csv", index=False)
    with serve("t.csv l.csv --id key") as server:
        rows = server.label(KINDS, 6)
    items[::-1].to_csv("t.csv", index=False)
    rows = [299 - row for row in rows] + serve("t.csv l.csv --id key").label(KINDS[::-1], 3)
    assert labels_in("l.csv") == {row: KINDS[299 - row] for row in rows}


def test_another_programs_change_is_never_overwritten(serve):
    server = serve("t.csv l.csv --id key")
    server.label(KINDS, 2)
    label_table(5).to_csv("l.csv", index=False)
    answer = {"action": "answer", "row": server.item()["row"], "label": "cat"}
    assert b"Another program has changed" in server.request("/modes/teach", json.dumps(answer)).body
    assert labels_in("l.csv") == dict(enumerate(KINDS[:5]))
    assert server.view()["labels"] == 2


def test_the_server_ends_when_the_command_is_killed(serve):
    server = serve("t.csv l.csv --id key")
    server.process.kill()
    until(lambda: not any(one.is_running() and one.status() != "zombie" for one in server.children))
    with pytest.raises(ConnectionRefusedError):
        server.view()


def test_every_row_can_be_labelled(serve):
    ITEMS[:25].to_csv("t.csv", index=False)
    server = serve("t.csv l.csv --id key")
    server.label(KINDS, 25)
    view = server.scored(25)
    assert (view["items"], view["problem"]) == ([], "")
    assert labels_in("l.csv") == dict(enumerate(KINDS[:25]))


def test_a_large_store_is_labelled_at_the_rows_that_are_shown(serve):
    X = np.c_[np.arange(150_000), np.random.default_rng(0).normal(size=150_000)].astype("f4")
    zarr.create_group("big.zarr").create_array("X", data=X, chunks=(9000, 2))
    server = serve("big.zarr l.csv")
    truth = np.where(X[:, 1] > 0, "high", "low")
    for _ in range(2):  # The first items are from a few places, and later ones from all the rows.
        item = server.item()
        assert item["fields"][0]["text"] == str(item["row"])
        server.label(truth, 55)
        score = server.scored(server.view()["labels"])["scores"][-1]
    assert score["value"] > 0.75


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("t.csv l.json", "writes its labels to a .csv, .xlsx or .parquet"),
        ("t.csv t.csv", "t.csv"),
        ("t.csv l.csv --show txet", "--show"),
        ("two.csv l.csv --target a --target b", "one target at a time"),
        ("t.csv other.csv --id key", "labels that are not of"),
        ("t.csv l.csv --model t.csv", "t.csv"),
        ("t.csv l.csv --model m.zarr", "--overwrite"),
        ("t.csv l.csv --port {port}", "Choose another --port"),
    ],
)
@pytest.mark.slow
def test_bad_arguments_are_refused_and_no_file_changes(cli, line, message):
    ITEMS.to_csv("t.csv", index=False)
    ITEMS.assign(c=ITEMS["a"] ** 2).to_csv("two.csv", index=False)
    label_table(20).replace("003", "lost").to_csv("other.csv", index=False)
    dxnv.save(dxnv.NystromClassifier(n_components=5).fit(ITEMS[["a"]], KINDS), "m.zarr")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = cli(f"label {line.format(port=taken.getsockname()[1])} --no-browser")
    assert result.code
    assert message in " ".join(result.err.split())
    assert before == {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
