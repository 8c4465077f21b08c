"""Python, the commands and a pipeline give the same result for every job."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasterio
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import dxnv
from tests.support.scenes import BANDS, BIOMASS, COVER, NAMES, write_raster, xy

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]


def table(rng):
    """Returns the data's path, its options, and the mask of its rows that have data."""
    a, soil = rng.normal(size=300).round(3), rng.choice(["clay", "sand", "peat"], 300)
    y = np.where(rng.random(300) < 0.25, np.sin(a) + (soil == "clay"), np.nan)
    keys = [f"{row:04}" for row in range(300)]
    pd.DataFrame({"key": keys, "a": a, "soil": soil, "y": y}).to_csv("t.csv", index=False)
    return "t.csv", {"target": "y", "id": "key"}, np.ones(300, bool)


def molecules(rng):
    sizes = [(first, second) for first in range(1, 11) for second in range(10)]
    smiles = [f"{'C' * first}N{'C' * second}O" for first, second in sizes]
    y = np.where(rng.random(100) < 0.5, np.sum(sizes, axis=1), np.nan)
    smiles[3], smiles[60], y[3], y[60] = "C(", "not a molecule", 1000, np.nan
    pd.DataFrame({"smiles": smiles, "y": y}).to_csv("m.csv", index=False)
    return "m.csv", {"target": "y"}, ~np.isin(np.arange(100), [3, 60])


def scene(rng, values=BIOMASS):
    is_land = np.broadcast_to(np.arange(50) < 25, BIOMASS.shape)
    write_raster("scene.tif", np.where(is_land, BANDS, -9999), NAMES, nodata=-9999)
    rows, columns = np.divmod(rng.choice(40 * 25, 80, replace=False), 25)
    x, y = xy(rows + 0.5, columns + 0.5)
    pd.DataFrame({"x": x, "y": y, "value": values[rows, columns]}).to_csv("p.csv", index=False)
    return "scene.tif", {"labels": "p.csv", "target": "value"}, is_land


def land_cover(rng):
    return scene(rng, COVER)


@pytest.mark.parametrize("source", [table, molecules, scene, land_cover])
def test_every_job_agrees_between_python_the_commands_and_a_pipeline(cli, source):
    path, options, has_data = source(np.random.default_rng(0))
    has_classes, is_map = source is land_cover, has_data.ndim == 2
    method = "auto-classifier" if has_classes else "auto-regressor"
    outputs = {"novelty": True} | ({"probability": True} if has_classes else {"interval": 0.9})
    flags = " ".join(f"--{name} {value}" for name, value in options.items())
    output_flags = "--novelty " + ("--probability" if has_classes else "--interval 0.9")
    for folder in "python", "commands":
        Path(folder).mkdir()

    with dxnv.read(path, **options) as data:
        learner = dxnv.AutoClassifier if has_classes else dxnv.AutoRegressor
        model = learner(random_state=0).fit(data)
        predicted = np.asarray(model.predict(data))
        dxnv.predict(model, data, "python/predictions.zarr", **outputs)
        evaluation = dxnv.evaluate(model, data, folds=3, output="python/doubts.csv")
        dxnv.suggest(data, 5, model=model, output="python/suggestions.csv")
        estimate = dxnv.estimate(model, data)
        if is_map:
            dxnv.predict(model, data, "python/map.tif", **outputs)

    given = f"commands/model.zarr {path}"
    assert cli(f"fit {method} {path} commands/model.zarr {flags} --set random_state=0").code == 0
    assert cli(f"predict {given} commands/predictions.zarr {output_flags}").code == 0
    scores = cli(f"evaluate {given} {flags} --folds 3 -o commands/doubts.csv --json").json
    assert cli(f"suggest {given} {flags} -n 5 -o commands/suggestions.csv").code == 0
    totals = cli(f"estimate {given} {flags} --json").json
    if is_map:
        assert cli(f"predict {given} commands/map.tif {output_flags}").code == 0

    tables = {"data": {"path": path, **options}, "model": {"method": method, "random_state": 0}}
    tables |= {"evaluate": {"folds": 3, "output": "doubts.csv"}, "predict": outputs}
    run = dxnv.run(tables | {"output": "run", "suggest": {"n": 5}, "estimate": {}})

    expected = zarr.open_group("python/predictions.zarr", mode="r")
    stored = expected["prediction"][:]
    assert_array_equal(stored != -1 if has_classes else ~np.isnan(stored), has_data)
    if has_classes:
        stored = np.array([*model.classes_, np.nan])[stored]
    assert_allclose(np.sort(predicted), np.sort(stored.ravel()), atol=1e-6)
    assert estimate.n_rows == has_data.sum()
    assert model.n_labeled_ == estimate.n_labels == evaluation.n_rows

    others = {
        "commands": (scores, totals),
        "run": (run.metrics, json.loads(Path("run/estimate.json").read_text())),
    }
    for folder, (scores, totals) in others.items():
        assert {name: scores[name] for name in evaluation.scores} == pytest.approx(
            evaluation.scores
        )
        for bound in "estimate", "lower", "upper":
            found = list(totals[bound].values()) if has_classes else totals[bound]
            assert_allclose(found, getattr(estimate, bound), rtol=1e-6)
        for name, array in zarr.open_group(f"{folder}/predictions.zarr", mode="r").arrays():
            if array.dtype.kind in "if":
                assert_allclose(array[...], expected[name][...], atol=1e-6, err_msg=name)
            else:
                assert_array_equal(array[...], expected[name][...])
        for name in "doubts.csv", "suggestions.csv":
            assert_frame_equal(pd.read_csv(f"{folder}/{name}"), pd.read_csv(f"python/{name}"))
        if is_map:
            with (
                rasterio.open(f"{folder}/map.tif") as found,
                rasterio.open("python/map.tif") as own,
            ):
                assert_allclose(found.read(), own.read(), atol=1e-6)


@pytest.mark.parametrize("source", [table, molecules, scene])
def test_a_first_batch_and_an_import_agree_too(cli, source):
    path, options, _ = source(np.random.default_rng(0))
    flags = " ".join(f"--{name} {value}" for name, value in options.items())
    with dxnv.read(path, **options) as data:
        for goal in "learn", "random":
            dxnv.suggest(data, 6, goal=goal, output=f"python-{goal}.csv")
            assert cli(f"suggest {path} {flags} -n 6 --goal {goal} -o {goal}.csv").code == 0
            assert Path(f"python-{goal}.csv").read_text() == Path(f"{goal}.csv").read_text()
        if source is not scene:
            data.save("python.zarr")
            imported = cli(f"import {path} command.zarr {flags} --json").json
            assert cli("inspect python.zarr --json").json | {"path": ""} == imported | {"path": ""}
