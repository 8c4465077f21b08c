"""Reviewing doubtful labels and labelling a random sample, in Chromium."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dxnv
from tests.support.animals import ITEMS, KINDS, label_table

pytestmark = pytest.mark.filterwarnings("ignore:Left out of")


def test_a_review_corrects_or_confirms_each_doubtful_label_once(open_tab, serve):
    ITEMS.assign(a=ITEMS["a"] + 9 * (KINDS == "cat"), b=ITEMS["b"] + 9 * (KINDS == "dog")).to_csv(
        "t.csv", index=False
    )
    labels = label_table(80)
    wrong = np.flatnonzero(KINDS[:80] == "cat")[0], np.flatnonzero(KINDS[:80] == "dog")[0]
    labels.loc[list(wrong), "animal"] = "fish"
    labels.to_csv("l.csv", index=False)
    server = serve("t.csv l.csv --id key --show text")
    tab = open_tab(server)
    tab.shows("#doubts", "2")
    tab.switch("review")
    tab.shows("#question", "This was labelled fish")
    assert tab.text(".likeliest .name") == KINDS[tab.row]

    corrected, confirmed = tab.label(KINDS, 1)[0], tab.press("Enter")
    assert {corrected, confirmed} == set(wrong)
    labels.loc[corrected, "animal"] = KINDS[corrected]
    y = dxnv.read("t.csv", id="key", labels="l.csv").y.compute()
    assert y[:80].tolist() == labels["animal"].tolist()

    server.kill()
    assert serve("t.csv l.csv --id key").scored(80)["doubts"] == 0


@pytest.mark.parametrize("where", ["l.csv", "the data"])
def test_a_random_sample_hides_the_guesses_and_is_kept_apart_for_estimate(
    open_tab, serve, cli, where
):
    # These labels are of cats and dogs alone, so they would bias an estimate.
    own = np.where((KINDS != "fish") & (np.arange(300) < 90), KINDS, "")
    if where == "l.csv":
        pd.DataFrame({"key": ITEMS["key"], "animal": own})[own != ""].to_csv("l.csv", index=False)
    else:
        ITEMS.assign(animal=own).to_csv("t.csv", index=False)
    server = serve("t.csv l.csv --id key --target animal --show text --model m.zarr")
    tab = open_tab(server)
    tab.shows("#score", "Cross-validated")
    before = Path("l.csv").exists() and Path("l.csv").read_bytes()
    tab.switch("sample")

    rows = [tab.press("?"), *tab.label(KINDS, 50)]
    assert "%" not in tab.text("body")
    assert {(one["guess"], one["label"]) for one in server.view("sample")["items"]} == {(None,) * 2}
    assert rows == dxnv.suggest(dxnv.read("t.csv", id="key"), 51, goal="random").tolist()
    assert before == (Path("l.csv").exists() and Path("l.csv").read_bytes())

    estimate = cli(tab.text("#score code").removeprefix("dxnv ") + " --json").json
    assert estimate["labels"] == 50
    assert estimate["lower"]["fish"] < np.mean(KINDS == "fish") < estimate["upper"]["fish"]
    assert "without an answer: 1." in estimate["notes"][-1]
