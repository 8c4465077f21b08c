"""Each walk-through's commands in order, with the truth filled in wherever a person would label."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasterio

from tests.support import scenes

PAGES = Path(__file__).parents[1] / "docs" / "walkthroughs"

pytestmark = pytest.mark.slow


def blocks(page, language):
    text = (PAGES / f"{page}.md").read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def follow(cli, page, label):
    """Run a page, and return its commands' results. `label(table)` gives suggested rows' labels."""
    results = {}
    for line in "".join(blocks(page, "console")).splitlines():
        words = line.removeprefix("$ dxnv ")
        ending = cli(f"{words} --json")
        assert ending.code == 0, f"{line}\n{ending.err}"
        results.setdefault(words.split()[0], []).append(ending.json)
        if words.startswith("suggest"):
            table = pd.read_csv(ending.json["path"])
            table[table.columns[-1]] = label(table)
            table.to_csv(ending.json["path"], index=False)
    return results


def test_every_walkthrough_has_a_test():
    for page in PAGES.glob("*.md"):
        assert f"test_{page.stem.replace('-', '_')}" in globals()


def test_land_cover(cli):
    scenes.write_raster("scene.tif", names=scenes.NAMES)
    scenes.write_fields("fields.gpkg")

    def visit(table):
        return scenes.COVER[rasterio.transform.rowcol(scenes.TRANSFORM, table["x"], table["y"])]

    results = follow(cli, "land-cover", visit)

    before, after = results["fit"]
    assert after["labels"] == before["labels"] + 30
    assert results["evaluate"][0]["groups"].endswith("polygons")
    with rasterio.open("map.tif") as file:
        assert (file.crs, file.transform) == (scenes.CRS, scenes.TRANSFORM)
        assert file.descriptions[-1] == "novelty"
        assert np.mean(file.read(1) == scenes.COVER) > 0.85
    total = results["estimate"][0]["total"]
    for cover, count in zip(*np.unique(scenes.COVER, return_counts=True), strict=True):
        assert total["estimate"][str(cover)] == pytest.approx(count, rel=0.25)


def test_molecules(cli):
    rings = ["c1ccccc1", "C1CCCCC1", "c1ccncc1", "C1CCOC1", "c1ccsc1", "C1CC1", "C1CCNC1"]
    ends = ["N", "O", "F", "Cl", "S", "Br"]
    molecules = pd.DataFrame(
        [
            (f"{end}{'C' * size}{ring}", -size / 2 - rings.index(ring) - ends.index(end))
            for ring in rings
            for end in ends
            for size in range(1, 16)
        ],
        columns=["smiles", "score"],
    )
    molecules = molecules.set_axis([f"Z{row}" for row in molecules.index]).rename_axis("compound")
    molecules[["smiles"]].to_csv("library.csv")
    measured = molecules.sample(100, random_state=0)
    measured.to_csv("measured.csv")

    results = follow(cli, "molecules", lambda table: molecules["score"][table["id"]].to_numpy())

    assert [fit["steps"]["learner"]["labels"] for fit in results["fit"]] == [100, 150]
    assert not set(pd.read_csv("round1.csv")["id"]) & set(measured.index)
    best = pd.read_csv("best.csv", index_col="id")
    assert best["smiles"].tolist() == molecules["smiles"][best.index].tolist()
    assert molecules["score"][best.index].max() <= molecules["score"].quantile(0.06)


def test_embeddings(cli):
    rng = np.random.default_rng(0)
    kinds = np.array(["cat", "dog", "bird", "fish"])
    codes = rng.choice(4, 2000, p=[0.5, 0.3, 0.18, 0.02])
    vectors = rng.normal(size=(4, 32))[codes] + rng.normal(size=(2000, 32))
    truth = pd.Series(kinds[codes], [f"{row}.jpg" for row in range(2000)])
    table = pd.DataFrame({"file": truth.index, "embedding": list(vectors.astype(np.float32))})
    table.to_parquet("embeddings.parquet")

    results = follow(cli, "embeddings", lambda table: truth[table["id"]].to_numpy())

    assert [fit["labels"] for fit in results["fit"]] == [100, 150, 150]
    assert results["evaluate"][0]["evaluation"] == "cross-validation"
    classes = pd.read_csv("classes.csv", index_col="id")["prediction"]
    assert (classes == truth).mean() > 0.97
    assert (classes[truth == "fish"] == "fish").mean() > 0.7


def test_table(cli):
    rng = np.random.default_rng(0)
    houses = pd.DataFrame(
        {
            "key": range(100, 6100),
            "area": rng.uniform(40, 200, 6000).round(),
            "town": rng.choice(["Ayr", "Bath", "Cork"], 6000),
            "built": pd.Timestamp("1950-01-01")
            + pd.to_timedelta(rng.integers(25e3, size=6000), "D"),
        }
    )
    rate = houses["town"].map({"Ayr": 2000, "Bath": 4000, "Cork": 3000})
    truth = (rate * houses["area"] * rng.lognormal(0, 0.1, 6000)).round()
    is_known = rng.random(6000) < 0.5
    houses.assign(price=truth.where(is_known)).to_csv("houses.csv", index=False)

    results = follow(cli, "table", lambda table: truth[table["row"]].to_numpy())

    assert results["evaluate"][0]["r2"] > 0.9
    prices = pd.read_csv("prices.csv")
    assert prices["id"].tolist() == houses["key"].tolist()
    assert prices["price"].equals(truth.where(is_known))
    assert 0.86 < truth.between(prices["lower"], prices["upper"])[~is_known].mean() < 0.94
    assert [estimate["labels"] for estimate in results["estimate"]] == [is_known.sum(), 200]

    Path("houses.toml").write_text(*blocks("table", "toml"))
    assert cli("run houses.toml").code == 0
    for estimate in *results["estimate"], json.loads(Path("runs/houses/estimate.json").read_text()):
        total = estimate["total"]
        # Twice the interval's margin, since the seeds are the commands' own.
        assert abs(total["estimate"] - truth.sum()) < total["upper"] - total["lower"]
