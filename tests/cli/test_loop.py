"""From no labels to a shortlist, clean labels and a total, on the command line."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles

import dxnv
from tests.support.cubes import landscape, plots, write_cube
from tests.support.stores import problem, write_group

SET = "--set n_components=30 --set selection=uniform --set random_state=0"
SEED = "--set random_state=0"
X, TRUTH, Y = problem()
TABLE = pd.DataFrame(X, columns=["a", "b", "c"]).assign(
    key=[f"{row:03}" for row in range(600)], note=[f"={row}+1" for row in range(600)], y=Y
)
KINDS = np.array(["low", "mid", "high"])[np.digitize(TRUTH, [-1, 1])]
RINGS = ["c1ccccc1", "C1CCCCC1", "c1ccncc1", "C1CCOC1", "c1ccsc1", "C1CC1"]
LIBRARY = pd.DataFrame(
    [
        (f"{end}{'C' * size}{ring}", size + 3 * number + "NOF".index(end) / 2)
        for number, ring in enumerate(RINGS)
        for size in range(1, 13)
        for end in "NOF"
    ],
    columns=["smiles", "score"],
)


def fit(cli, table=TABLE, method="nystrom-regressor"):
    table.to_csv("t.csv", index=False)
    line = f"fit {method} t.csv m.zarr --target y --id key --drop note {SET} --overwrite"
    assert cli(line).code == 0
    return dxnv.load("m.zarr")


def fill_in(path, truth, column):
    table = pd.read_csv(path)
    assert table[column].isna().all()
    table.assign(**{column: np.asarray(truth)[table["row"]]}).to_csv(path, index=False)
    return table["row"]


@pytest.mark.slow
@pytest.mark.parametrize("where", ["threads", "cluster"])
def test_the_whole_loop_from_a_file_without_labels_to_a_shortlist_and_a_total(cli, request, where):
    place = f"--scheduler {request.getfixturevalue('scheduler')}" if where == "cluster" else ""
    scores = LIBRARY["score"]
    LIBRARY[["smiles"]].assign(name=[f"m{row}" for row in LIBRARY.index]).to_csv(
        "l.csv", index=False
    )

    def run(line):
        result = cli(f"{line} {place} --json")
        assert "random sample" not in result.err
        return result.json

    run("suggest l.csv -n 60 --id name --target score -o first.csv")
    measured = fill_in("first.csv", scores, "score")
    first = pd.read_csv("first.csv")
    first.loc[0, "score"] += 40  # A slip of the hand.
    first.to_csv("first.csv", index=False)
    run("fit auto-regressor l.csv m.zarr --id name --labels first.csv --set random_state=0")

    run("evaluate m.zarr l.csv --labels first.csv --output checked.csv")
    checked = pd.read_csv("checked.csv")
    assert checked["row"][0] == measured[0]
    checked.loc[0, "score"] -= 40
    checked.to_csv("checked.csv", index=False)
    run(f"fit auto-regressor l.csv m.zarr --id name --labels checked.csv {SEED} --overwrite")

    run("suggest m.zarr l.csv -n 20 --goal max -o hits.csv")
    hits = fill_in("hits.csv", scores, "score")
    assert not set(hits) & set(measured)
    labels = "--labels checked.csv --labels hits.csv"
    assert (
        run(f"fit auto-regressor l.csv m.zarr --id name {labels} {SEED} --overwrite")["steps"][
            "learner"
        ]["labels"]
        == 80
    )

    run("predict m.zarr l.csv best.csv --top 10 --keep smiles --novelty")
    best = pd.read_csv("best.csv")
    assert list(best) == ["row", "id", "smiles", "prediction", "novelty"]
    assert len(set(best["smiles"]) & set(LIBRARY.nlargest(10, "score")["smiles"])) >= 8

    run("suggest l.csv -n 40 --id name --goal random -o random.csv")
    fill_in("random.csv", scores, "label")
    result = run("estimate m.zarr l.csv --labels random.csv --level 0.99")
    assert result["total"]["lower"] < scores.sum() < result["total"]["upper"]
    assert result["upper"] - result["lower"] < 0.6 * 2 * 2.7 * scores.std() / 40**0.5
    refused = cli("estimate m.zarr l.csv --labels hits.csv")
    assert (refused.code, "no random sample" in refused.err) == (2, True)


@pytest.mark.parametrize("data", ["t.csv", "t.zarr"])
@pytest.mark.parametrize("method", ["nystrom-regressor", "nystrom-classifier"])
def test_the_target_can_be_kept_beside_its_predictions(cli, method, data):
    labels = Y if method == "nystrom-regressor" else np.where(np.isnan(Y), None, KINDS)
    fit(cli, TABLE.assign(y=labels), method)
    cli("import t.csv t.zarr --like m.zarr")
    assert cli(f"predict m.zarr {data} p.csv --keep y").code == 0
    pd.testing.assert_series_equal(pd.read_csv("p.csv")["y"], pd.read_csv("t.csv")["y"])


@pytest.mark.parametrize("digits", [400, 5000])
def test_a_parameter_too_large_for_a_float_is_refused(cli, digits):
    TABLE.to_csv("t.csv", index=False)
    ending = cli(f"fit nystrom-regressor t.csv m.zarr --target y --set gamma={'9' * digits}")
    assert ending.code == 2
    assert "'gamma' parameter of NystromRegressor must be" in ending.err


def test_a_long_run_of_columns_that_are_read_alike_is_printed_in_one_line(cli):
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 25))).add_prefix("v")
    wide.assign(town=["Ayr", "Bath"] * 15).to_csv("wide.csv", index=False)
    lines = [" ".join(line.split()) for line in cli("import wide.csv w.zarr").out.splitlines()]
    start = lines.index("decisions") + 1
    assert lines[start : start + 2] == ["v0 to v24 number (25 columns)", "town category, 2 values"]
    assert len(cli("inspect w.zarr --json").json["decisions"]) == 26


def test_a_first_batch_is_that_of_python_and_keeps_away_from_any_labels(cli):
    TABLE.drop(columns=["note", "y"]).to_csv("t.csv", index=False)
    table = pd.read_csv(io.StringIO(cli("suggest t.csv -n 10 --id key").out), dtype={"id": str})
    assert list(table) == ["row", "id", "label"]
    assert_array_equal(table["row"], dxnv.suggest(X, 10, random_state=0))
    table.assign(label="oak").to_csv("first.csv", index=False)
    more = cli("suggest t.csv -n 600 --id key --labels first.csv --json").json["suggestions"]
    assert sorted([*table["row"], *(one["row"] for one in more)]) == list(range(600))


def test_a_random_batch_is_uniform_over_all_rows_and_can_be_extended(cli):
    write_group("d.zarr", X, np.where(np.arange(600) < 300, TRUTH, np.nan))
    few, many = (
        [
            one["row"]
            for one in cli(f"suggest d.zarr -n {n} --goal random --json").json["suggestions"]
        ]
        for n in (20, 300)
    )
    assert many[:20] == few
    assert len(set(many)) == 300
    assert 120 < np.sum(np.array(many) < 300) < 180


def test_a_random_batch_shares_rows_with_the_first_batch_only_by_chance(cli):
    write_group("d.zarr", problem(20_000)[0], chunk_rows=20_000)
    first, drawn = (
        set(pd.read_csv(io.StringIO(cli(f"suggest d.zarr {options}").out))["row"])
        for options in ("-n 50", "-n 1000 --goal random")
    )
    assert len(first & drawn) < 10


def test_the_top_rows_come_in_order_with_their_columns(cli):
    predictions = fit(cli).predict(X)
    line = "predict m.zarr t.csv best.csv --top 7 --goal min --keep note --keep b --std --json"
    assert cli(line).json["rows"] == 7
    best, rows = pd.read_csv("best.csv", dtype={"id": str}), np.argsort(predictions)[:7]
    assert list(best) == ["row", "id", "note", "b", "prediction", "std"]
    assert_array_equal(
        best[["row", "id", "note"]],
        np.c_[rows.astype(object), TABLE["key"][rows], "'" + TABLE["note"][rows]],
    )
    assert_allclose(best[["b", "prediction"]], np.c_[X[rows, 1], predictions[rows]])
    assert cli("predict m.zarr t.csv all.parquet --top 9999 --json").json["rows"] == 600


def test_the_top_rows_and_hits_of_a_class_have_its_probability(cli):
    model = fit(cli, TABLE.assign(y=np.where(np.isnan(Y), None, KINDS)), "nystrom-classifier")
    chances = model.predict_proba(X)[:, 2]
    cli("predict m.zarr t.csv best.csv --top 5 --class mid --novelty")
    best = pd.read_csv("best.csv")
    assert_allclose(best["probability_mid"], np.sort(chances)[:-6:-1])
    assert_allclose(best["novelty"], model.novelty(X[best["row"]]), atol=1e-9)
    assert set(best["prediction"]) == {"mid"}
    cli("suggest m.zarr t.csv -n 5 --class mid -o hits.csv")
    rows = fill_in("hits.csv", KINDS, "y")
    assert_allclose(pd.read_csv("hits.csv")["probability_mid"], chances[rows])
    assert_array_equal(rows, model.suggest(X, 5, label="mid"))


@pytest.mark.parametrize("data", ["t.parquet", "t.zarr"])
@pytest.mark.parametrize("out", ["p.parquet", "p.zarr"])
def test_kept_columns_and_novelty_run_row_for_row(cli, data, out):
    model = fit(cli)
    TABLE.to_parquet("t.parquet")
    cli("import t.parquet t.zarr --like m.zarr --keep note")
    assert cli(f"predict m.zarr {data} {out} --keep note --keep a --novelty").code == 0
    found = zarr.open_group(out, mode="r") if out == "p.zarr" else pd.read_parquet(out)
    assert found["note"][:].tolist() == TABLE["note"].tolist()
    assert_array_equal(found["a"][:], X[:, 0])
    assert_allclose(found["novelty"][:], model.novelty(X), atol=1e-9)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("predict m.zarr t.csv p.zarr --top 5", "must end in .csv, .xlsx or .parquet"),
        ("predict m.zarr t.csv p.csv --top 0", "whole number from 1 to"),
        ("predict m.zarr t.csv p.csv --goal min", "ranks the rows for --top"),
        ("predict m.zarr t.csv p.csv --top 5 --goal learn", "is 'max' or 'min'"),
        ("predict m.zarr t.csv p.csv --top 5 --class oak", "needs a classifier"),
        ("predict m.zarr t.csv p.csv --keep nite", "Did you mean 'note'"),
        ("predict m.zarr odd.csv p.csv --keep prediction", "has a column of that name"),
        ("predict m.zarr odd.csv p.zarr --keep ../up", "no array may have that name"),
        ("predict m.zarr t.zarr p.csv --keep note", "`dxnv import --keep`"),
        ("suggest t.csv --goal max", "Without a model"),
        ("suggest m.zarr", "is a model. Name the DATA"),
        ("suggest m.zarr t.csv --goal random", "take no model"),
        ("evaluate m.zarr t.csv --output t.csv --overwrite", "input"),
        ("evaluate m.zarr t.csv --groups scaffold", "no column 'scaffold'"),
        ("estimate m.zarr t.csv --level 95", "between 0 and 1"),
        ("estimate m.zarr few.csv", "needs 20 labels"),
    ],
)
def test_what_cannot_be_done_is_refused(cli, line, message):
    fit(cli)
    TABLE.assign(prediction=1, **{"../up": 2}).to_csv("odd.csv", index=False)
    TABLE[:50].to_csv("few.csv", index=False)
    if "t.zarr" in line:
        cli("import t.csv t.zarr --like m.zarr")
    result = cli(line)
    assert (result.code, message in result.err) == (2, True), result.err
    assert not list(Path().glob("p.*"))


@pytest.mark.parametrize("names", [["low", "=mid", "high"], [3, 1, 2]], ids=["text", "numbers"])
def test_flipped_labels_come_first_and_the_corrected_file_is_a_label_file(cli, names):
    codes = np.digitize(TRUTH, [-1, 1])
    flipped = np.argsort(TRUTH[:200])[[10, 15, -10]]
    given = np.where(np.isin(np.arange(600), flipped), 2 - codes, codes)
    table = TABLE.assign(y=pd.Series(np.array(names, object)[given[:200]]))
    table["key"] = table["key"].str[:2]  # Ten rows share each id, as repeated measurements do.
    fit(cli, table, "nystrom-classifier")
    result = cli("evaluate m.zarr t.csv --output doubts.csv --json").json
    assert (result["evaluation"], result["scored_rows"]) == ("cross-validation", 200)
    doubts = pd.read_csv("doubts.csv", dtype=str)
    assert list(doubts) == ["row", "id", "y", "prediction", "doubt"]
    is_flipped = doubts["row"].astype(int).isin(flipped)
    assert is_flipped[:4].sum() == 3
    assert doubts["doubt"].astype(float).is_monotonic_decreasing
    assert np.mean(doubts["y"] == doubts["prediction"]) == pytest.approx(result["accuracy"])

    doubts.loc[is_flipped, "y"] = [str(names[codes[int(row)]]) for row in doubts["row"][is_flipped]]
    doubts.to_csv("doubts.csv", index=False)
    cli("import t.csv fixed.zarr --like m.zarr --labels doubts.csv")
    y = dxnv.open_dataset("fixed.zarr")[1].compute()
    assert y[:200].tolist() == np.array(names, object)[codes[:200]].tolist()
    assert pd.isna(y[200:]).all()


def test_rows_that_are_new_to_the_model_get_its_own_predictions_however_many(cli, shrink):
    model = fit(cli)
    new = TABLE.assign(y=TRUTH)[np.isnan(Y)]
    new.to_csv("new.csv", index=False)
    shrink(evaluated_labels=100)
    assert cli("evaluate m.zarr new.csv -o d.parquet --json").json["evaluation"] == "held-out"
    doubts = pd.read_parquet("d.parquet")
    assert doubts["doubt"].is_monotonic_decreasing
    doubts = doubts.sort_values("row")
    assert doubts["id"].tolist() == new["key"].tolist()
    assert_allclose(doubts["prediction"], model.predict(new))
    ratios = doubts["doubt"] / (doubts["y"] - doubts["prediction"]).abs()
    assert_allclose(ratios, ratios.mean())


def test_doubts_of_two_labelled_sets_name_each_row_by_its_own_id(cli):
    fit(cli, TABLE[:300])
    TABLE[300:].drop(columns="y").to_csv("more.csv", index=False)
    TABLE[300:][["key", "y"]].to_csv("labels.csv", index=False)
    cli("evaluate m.zarr t.csv --unlabeled more.csv --labels labels.csv -o d.csv")
    doubts = pd.read_csv("d.csv")
    assert sorted(doubts["id"]) == np.flatnonzero(~np.isnan(Y)).tolist()
    assert_allclose(doubts["y"], Y[doubts["id"]])
    assert_array_equal(doubts["row"], doubts["id"] % 300)


def test_a_cubes_doubts_top_rows_and_estimate_are_of_its_cells_with_data(cli):
    cube = write_cube(landscape(), "c.zarr")
    plots(cube).to_csv("plots.csv", index=False)
    truth = cube["nir"] - np.sin(cube["red"])
    cli(f"fit nystrom-regressor c.zarr m.zarr --labels plots.csv {SET}")

    def at(table):
        return truth.sel(y=xr.DataArray(table["y"]), x=xr.DataArray(table["x"]))

    cli("evaluate m.zarr c.zarr --labels plots.csv -o d.csv")
    doubts = pd.read_csv("d.csv")
    assert list(doubts) == ["y", "x", "biomass", "prediction", "doubt"]
    assert_allclose(doubts["biomass"], at(doubts))
    cli("predict m.zarr c.zarr best.csv --top 20")
    assert at(pd.read_csv("best.csv")).min() > truth.quantile(0.9)
    cli("suggest c.zarr -o first.csv")
    assert at(pd.read_csv("first.csv")).notnull().all()
    result = cli("estimate m.zarr c.zarr --labels d.csv --level 0.999 --json").json
    assert result["rows"] == truth.count()
    assert result["lower"] < truth.mean() < result["upper"]


@pytest.mark.parametrize("data", ["l.csv", "l.zarr"])
@pytest.mark.slow
def test_each_scaffold_stays_in_one_fold(cli, data):
    # As text, benzene and cyclohexane differ only in case, and would be spellings of one group.
    rings = pd.factorize(LIBRARY["smiles"].map(MurckoScaffoldSmiles))[0]
    LIBRARY.assign(ring=rings).to_csv("l.csv", index=False)
    cli("import l.csv l.zarr --target score")
    cli(f"fit nystrom-regressor l.zarr m.zarr {SET} --set gamma=0.01")
    ours = cli(f"evaluate m.zarr {data} --groups scaffold --folds 6 --output a.csv --json").json
    assert ours["groups"] == "6 scaffolds"
    cli("evaluate m.zarr l.csv --groups ring --folds 6 --output b.csv")
    by_scaffold, by_ring = (pd.read_csv(name).sort_values("row") for name in ("a.csv", "b.csv"))
    assert by_scaffold["prediction"].tolist() == pytest.approx(by_ring["prediction"].tolist())
    assert ours["rmse"] > 2 * cli(f"evaluate m.zarr {data} --folds 6 --json").json["rmse"]

    line = f"fit nystrom-regressor {data} s.zarr --groups scaffold {SET} --json"
    line += " --target score" if data == "l.csv" else ""
    assert cli(line).json["steps"]["learner"]["groups"] == "6 scaffolds"
    assert cli(f"evaluate s.zarr {data} --json").json["groups"] == "6 scaffolds"


def test_shares_are_by_class_and_over_both_sets(cli):
    model = fit(cli, TABLE.assign(y=KINDS)[:100], "nystrom-classifier")
    TABLE[100:].to_csv("more.csv", index=False)
    result = cli("estimate m.zarr t.csv --unlabeled more.csv --json").json
    expected = dxnv.estimate(model, X, np.where(np.arange(600) < 100, KINDS, None))
    for key in "estimate", "lower", "upper":
        assert result[key] == pytest.approx(
            dict(zip(model.classes_, getattr(expected, key), strict=True))
        )
    assert sum(result["total"]["estimate"].values()) == pytest.approx(600)
    assert "drawn at random" in cli("estimate m.zarr t.csv --unlabeled more.csv").out
