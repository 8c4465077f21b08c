"""`dxnv label` in Chromium: its waits and memory, its model beside the commands', and its score."""

import os
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import zarr
from playwright.sync_api import Browser

import dxnv
from benchmarks import harness
from benchmarks.embeddings import SETS
from tests.support.page import CHROMIUM, Server, Tab, chromium

N_FIRST, N_NEXT = 100, 50
SECONDS_PER_LABEL = 0.3
"""A person is several times slower, which gives the model more time to keep up."""

STOPWATCH = """() => {
  const item = document.getElementById("item");
  let pressed = null;
  window.waits = [];
  addEventListener("keydown", (event) => (pressed = event.timeStamp), true);
  new MutationObserver(() => {
    if (pressed === null || !item.dataset.row) return;
    const start = pressed;
    pressed = null;
    requestAnimationFrame(() => setTimeout(() => waits.push(performance.now() - start)));
  }).observe(item, { attributeFilter: ["data-row"] });
}"""
"""Times each wait from a key's press until the frame with the next item has been drawn."""


def label_in(tab: Tab, truth: Any, count: int) -> None:
    """Type each item's `truth(row)`, at a steady pace."""
    for _ in range(count):
        due, row = time.monotonic() + SECONDS_PER_LABEL, tab.row
        tab.page.fill("#entry", truth(row))
        tab.page.keyboard.press("Shift+Enter")
        time.sleep(max(due - time.monotonic(), 0))  # First, since Playwright's polls slow the page.
        tab.leaves(row)


def speed(browser: Browser, n_rows: int, n_labels: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        X = zarr.open_array(harness.write_dataset(Path(folder, "rows.zarr"), n_rows, 0) / "X")
        os.sync()  # Or each label would wait for the store to reach the disk.
        page, start = browser.new_page(), time.perf_counter()
        with Server("rows.zarr labels.csv --model model.zarr --no-browser", folder) as server:
            tab = Tab(page, server.address)
            assert tab.row >= 0
            first = time.perf_counter() - start
            page.evaluate(STOPWATCH)
            label_in(tab, lambda row: "abcd"[X[row, :4].argmax()], n_labels)
            score = server.scored(n_labels)["scores"][-1]
            waits = page.evaluate("waits")
            peak = sum(harness.peak_bytes_of(one.pid) for one in (server.process, *server.children))
        page.close()
    assert len(waits) == n_labels
    return {
        "Rows": f"{n_rows:,}",
        "First item": f"{first:.1f} s",
        "Next item, median": f"{np.median(waits):.0f} ms",
        "Slowest": f"{max(waits):.0f} ms",
        "Peaks, summed": f"{peak / 1e9:.2f} GB",
        "Accuracy": f"{score['value']:.1%}",
    }


def commands_loop(folder: Path, truth: np.ndarray, n_labels: int) -> Path:
    """The model from a first batch and then smaller ones, each suggested by the last model."""
    data, model, labels = folder / "items.parquet", folder / "loop.zarr", []
    for number, count in enumerate([N_FIRST, *[N_NEXT] * ((n_labels - N_FIRST) // N_NEXT)]):
        batch, models = folder / f"batch-{number}.csv", [model] if number else []
        harness.command("suggest", *models, data, "--id", "key", *labels, "-n", count, "-o", batch)
        table = pd.read_csv(batch)
        table.assign(label=truth[table["row"]]).to_csv(batch, index=False)
        labels += ["--labels", batch]
        harness.command(
            "fit", "auto-classifier", data, model, "--id", "key", *labels, "--overwrite"
        )
    return model


def accuracy(browser: Browser, name: str, seed: int, n_labels: int) -> dict[str, Any]:
    """Half of the rows can be labelled, and the others are the test."""
    table = pd.read_parquet(harness.public_file(f"embeddings/{name}.parquet"))
    table = table.sample(frac=1, random_state=seed).astype({"target": str})
    items, test = table[: len(table) // 2], table[len(table) // 2 :]
    truth = items["target"].to_numpy()
    with tempfile.TemporaryDirectory() as location:
        folder = Path(location)
        items.drop(columns="target").to_parquet(folder / "items.parquet", index=False)
        line = "items.parquet labels.csv --id key --show text --model page.zarr --no-browser"
        with Server(line, folder) as server, browser.new_page() as page:
            label_in(Tab(page, server.address), truth.__getitem__, n_labels)
            shown = server.scored(n_labels)["scores"][-1]
            server.stop()
        models = {"Page": folder / "page.zarr", "Loop": commands_loop(folder, truth, n_labels)}
        X, y = np.stack(test["embedding"]), test["target"].to_numpy()
        scores = {way: dxnv.load(model).score(X, y) for way, model in models.items()}
    bounds = {"Score shown": shown["value"], "From": shown["lower"], "To": shown["upper"]}
    return {"Set": name, **scores, "Difference": scores["Page"] - scores["Loop"], **bounds}


def main() -> None:
    mode = harness.chosen_mode(__doc__)
    if not CHROMIUM:
        harness.skip("Install Debian's package chromium.")
    harness.print_machine()
    warnings.simplefilter("ignore")
    with chromium() as browser:
        sizes = mode.pick(quick=[2000], usual=[10**7], full=[10**4, 10**7])
        harness.print_table(speed(browser, size, 20 if mode.quick else 300) for size in sizes)
        if mode.quick:
            return
        seeds = range(5 if mode.full else 1)
        runs = pd.DataFrame(accuracy(browser, name, seed, 300) for name in SETS for seed in seeds)
    harness.print_table(runs.round(3).to_dict("records"))
    means = runs.groupby("Set").mean()
    means["Standard error of the difference"] = runs.groupby("Set")["Difference"].sem()
    harness.print_table(means.round(3).reset_index().to_dict("records"))


if __name__ == "__main__":
    main()
