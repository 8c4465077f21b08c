"""Teaching the model in Chromium, by the keyboard alone."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dxnv
from tests.support.animals import ITEMS, KINDS, label_table

pytestmark = pytest.mark.filterwarnings("ignore:Left out of")


def saved(path="l.csv", column="label"):
    table = pd.read_csv(path, dtype=str)
    return dict(zip(table["row"].astype(int), table[column], strict=True))


def test_labels_from_none_to_a_scored_model_that_the_commands_can_use(open_tab, serve, cli):
    server = serve("t.csv l.csv --id key --show text --model m.zarr")
    tab = open_tab(server)
    first = tab.row
    assert tab.text("#item .text p") == ITEMS["text"][first]
    assert f"{first:03}" in tab.text(".identifiers")

    rows = tab.label(KINDS, 12)
    keys = dict(zip(tab.texts(".choice .name"), tab.texts(".choice kbd"), strict=True))
    assert sorted(keys) == ["cat", "dog", "fish"]
    while len(rows) < 60:
        rows.append(tab.press(keys[KINDS[tab.row]]))
        assert saved() == {row: KINDS[row] for row in rows}

    tab.shows("#score", "Cross-validated on 60 labels")
    score = server.view()["scores"][-1]
    assert tab.text("#score strong") == f"{score['value']:.0%}"
    assert f"{score['lower']:.0%} to {score['upper']:.0%}" in tab.text("#score")
    counts = [line.split() for line in tab.texts("#counts li")]
    assert {name: int(n) for name, n in counts} == pd.Series(KINDS[rows]).value_counts().to_dict()

    rows.append(tab.press(keys[KINDS[tab.row]]))
    assert "61, in" in server.stop()
    assert cli("inspect m.zarr --json").json["labels"] == 61
    hits = dxnv.load("m.zarr").predict(dxnv.read("t.csv", id="key")) == KINDS
    assert np.mean(hits) > 0.8
    assert cli("fit auto-classifier t.csv again.zarr --id key --labels l.csv").code == 0


def test_among_many_classes_the_likeliest_have_keys_and_typing_finds_the_others(open_tab, serve):
    names = np.array([f"{kind}_of_type_{one}" for kind in ("loan", "card") for one in "ABCDEFG"])
    codes = np.arange(700) % 14
    X = 9 * np.eye(14)[codes] + np.random.default_rng(0).normal(size=(700, 14))
    table = pd.DataFrame(X).add_prefix("x")
    table.assign(kind=np.where(np.arange(700) < 70, names[codes], "")).to_csv("m.csv", index=False)
    server = serve("m.csv l.csv --target kind")
    server.scored(70)
    tab = open_tab(server)

    likeliest = tab.press("1")
    assert tab.texts(".choice kbd") == list("123456789")
    by_words = tab.press("Enter", typed="CARD f")
    tab.page.keyboard.type("loan")
    second = tab.texts(".choice .name")[1]
    by_arrow = tab.press("ArrowDown", "Enter")
    new = tab.press("Enter", typed="mortgage")
    like_another = tab.press("Shift+Enter", typed="card")

    assert saved(column="kind") == {
        likeliest: names[codes[likeliest]],
        by_words: "card_of_type_F",
        by_arrow: second,
        new: "mortgage",
        like_another: "card",
    }


def test_undo_and_cannot_tell(open_tab, serve):
    tab = open_tab(serve("t.csv l.csv --id key"))
    first, unsure, mistaken = tab.label(KINDS, 1)[0], tab.press("?"), tab.press("Enter", typed="x")
    tab.press("ArrowLeft")
    assert tab.row == mistaken
    assert saved() == {first: KINDS[first], unsure: "?"}
    assert tab.texts(".choice .name") == [KINDS[first]]
    tab.shows("#counts", "1 label, 1 cannot tell")

    others = dxnv.suggest(dxnv.read("t.csv", id="key", labels="l.csv"), 300)
    assert set(others) == set(range(300)) - {first, unsure}
    tab.press("Control+z")
    assert (tab.row, saved()) == (unsure, {first: KINDS[first]})


def test_whole_numbers_are_asked_about_and_digits_then_have_their_own_keys(open_tab, serve):
    tab = open_tab(serve("t.csv l.csv --id key"))
    seven = tab.press("Enter", typed="7")
    tab.shows("#question", "What do they stand for?")
    tab.page.keyboard.press("c")
    tab.shows("#question", "Which class")
    one, again = tab.press("Enter", typed="1"), tab.press("7")
    assert saved() == {seven: "7", one: "1", again: "7"}


def test_users_text_stays_text(open_tab, serve):
    markup = '<img src="x" onerror="window.ran=1"><b>{{ 1 }}</b> &amp;'
    ITEMS.assign(text=markup).rename(columns={"text": "<i>"}).to_csv("t.csv", index=False)
    tab = open_tab(serve("t.csv l.csv --id key --show <i>"))
    rows = [tab.press("Shift+Enter", typed=f"/{one}") for one in (markup, "=1+1")]

    assert (tab.text("#item h2"), tab.text("#item .text p")) == ("<i>", markup)
    assert tab.texts(".choice .name") == tab.texts("#counts .name") == [markup, "=1+1"]
    assert not tab.page.locator("main :is(img, b, i), aside :is(img, b, i)").count()
    assert "'=1+1" in Path("l.csv").read_text()
    labels = dxnv.read("t.csv", id="key", labels="l.csv").y.compute()
    assert labels[rows].tolist() == [markup, "=1+1"]


def test_a_reload_a_second_tab_and_a_kill_lose_nothing(open_tab, serve):
    label_table(30).to_csv("l.csv", index=False)
    line = "t.csv l.csv --id key --model m.zarr"
    server = serve(line)
    tab = open_tab(server)
    rows = tab.label(KINDS, 3)
    tab.page.reload()
    tab.press("ArrowLeft")
    assert tab.row == rows.pop()

    second = open_tab(server)
    assert second.row == tab.row
    rows += tab.label(KINDS, 1)
    second.press("Enter", typed="bird")
    second.shows("#message", f"Another tab had already given that item {KINDS[rows[-1]]}")
    rows += second.label(KINDS, 2)
    unsure = second.press("?")
    server.scored(35)
    server.kill()
    second.page.keyboard.press("1")
    second.shows("#message", "dxnv label has stopped")

    server = serve(line)
    restarted = open_tab(server)
    restarted.shows("#counts", "35 labels, 1 cannot tell")
    rows += restarted.label(KINDS, 5)
    expected = {row: KINDS[row] for row in [*range(30), *rows]}
    assert len(expected) == 40
    assert saved(column="animal") == expected | {unsure: "?"}


def test_a_narrow_window_needs_no_sideways_scrolling_and_tab_reaches_the_modes(open_tab, serve):
    label_table(30).replace("cat", "long_" * 30).to_csv("l.csv", index=False)
    tab = open_tab(serve("t.csv l.csv --id key --show text"), width=360)
    tab.shows("#score", "30 labels")
    assert tab.page.evaluate("document.documentElement.scrollWidth") == 360

    for _ in range(20):
        if tab.page.evaluate("document.activeElement.dataset.mode") == "sample":
            break
        tab.page.keyboard.press("Shift+Tab")
    tab.page.keyboard.press("Enter")
    tab.shows("#purpose", "drawn at random")
