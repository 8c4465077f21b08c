from itertools import product

import numpy as np
import pandas as pd
import pyproj
import pytest
import rasterio
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats
from scipy.ndimage import gaussian_filter

import dxnv
from dxnv.formats.grids.cell_areas import CellAreas
from dxnv.inference.prediction_powered import Audit, Sums, interval
from dxnv.inference.sampling_checks import Probe, sampling_faults
from dxnv.numerics.survey.splits import random_folds
from tests.support import scenes
from tests.support.sources import Counted, cut, small_blocks
from tests.support.stores import FAST, problem

X, TRUTH, _ = problem(2000)
TRUTH = TRUTH + np.random.default_rng(1).normal(0, 0.2, 2000)
NAMES = np.array(["low", "mid", "high"])[np.digitize(TRUTH, [-1, 1])]
SETTINGS = FAST | {"selection": "uniform", "alpha": 0.01}
# With every row a landmark and no scaling, a fit does not depend on the rows' order.
EXACT = SETTINGS | {"n_components": 400, "scale": False}


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def only(rows, y=TRUTH):
    is_given = np.isin(np.arange(len(y)), rows)
    return np.where(is_given.reshape(-1, *[1] * (y.ndim - 1)), y, None if y is NAMES else np.nan)


def estimated(y, rows=X, **options):
    cls = dxnv.NystromClassifier if y.dtype == object else dxnv.NystromRegressor
    return dxnv.estimate(cls(**SETTINGS).fit(X, y), rows, y, **options)


def test_it_is_the_mean_cross_fitted_prediction_plus_the_mean_error():
    rows, y = X[:150], only(range(50))[:150]
    folds, predictions = random_folds(np.arange(150), 5, seed=1), np.empty(150)
    for fold in range(5):
        kept = np.flatnonzero((folds != fold) | np.isnan(y))
        model = dxnv.NystromRegressor(**EXACT).fit(rows[kept], y[kept])
        predictions[folds == fold] = model.predict(rows[folds == fold])
    weight = min(stats.linregress(predictions[:50], y[:50]).slope, 1)
    expected = weight * predictions.mean() + np.mean(y[:50] - weight * predictions[:50])
    result = dxnv.estimate(dxnv.NystromRegressor(**EXACT).fit(rows, y), rows, y)
    assert result.estimate == pytest.approx(expected, abs=1e-4)
    assert (result.n_rows, result.n_labels) == (150, 50)
    assert "drawn at random" in result.notes[0]


def test_a_good_model_narrows_the_interval_in_two_passes_whatever_the_chunks():
    y, rows = only(range(100)), Counted(X, 700)
    result = estimated(y)
    assert result.lower < TRUTH.mean() < result.upper
    assert result.upper - result.lower < 0.5 * 2 * 1.98 * stats.sem(y[:100])
    with small_blocks():
        again = dxnv.estimate(dxnv.NystromRegressor(**SETTINGS).fit(X, y), rows.lazy, cut(y, [7]))
    assert [again.lower, again.upper] == pytest.approx([result.lower, result.upper])
    assert rows.passes == 2
    narrower = estimated(y, level=0.5)
    assert result.lower < narrower.lower < narrower.upper < result.upper


def test_a_useless_model_gives_about_the_plain_interval_and_targets_are_apart():
    noise = np.random.default_rng(2).normal(5, 1, 2000)
    result = estimated(only(range(200), np.c_[TRUTH, noise]))
    plain = stats.t.interval(0.95, 199, noise[:200].mean(), stats.sem(noise[:200]) * 0.9**0.5)
    assert_allclose([result.lower[1], result.upper[1]], plain, atol=0.02)
    assert result.estimate[0] == pytest.approx(estimated(only(range(200))).estimate)


def test_shares_sum_to_one_and_hold_the_true_ones():
    result = estimated(only(range(150), NAMES), level=0.999)
    true_shares = [np.mean(name == NAMES) for name in result.classes]
    assert result.classes.tolist() == ["high", "low", "mid"]
    assert result.estimate.sum() == pytest.approx(1)
    assert ((result.lower < true_shares) & (true_shares < result.upper)).all()


def test_labels_beyond_the_sample_count_too(shrink):
    shrink(evaluated_labels=100)
    many, few = (estimated(only(range(count)), level=0.999) for count in (1000, 100))
    assert many.n_labels == 1000
    assert many.upper - many.lower < 0.35 * (few.upper - few.lower)
    assert many.lower < TRUTH.mean() < many.upper


def test_a_model_of_other_labels_serves_as_it_is_but_never_one_of_these():
    y = only(range(20))
    of_others = dxnv.NystromRegressor(**SETTINGS).fit(X[1000:], TRUTH[1000:])
    predictions, result = of_others.predict(X), dxnv.estimate(of_others, X, y)
    weight = min(stats.linregress(predictions[:20], y[:20]).slope, 1)
    expected = weight * predictions.mean() + np.mean(y[:20] - weight * predictions[:20])
    assert result.estimate == pytest.approx(expected)
    interpolating = dxnv.NystromRegressor(**SETTINGS | {"alpha": 1e-9})
    honest = dxnv.estimate(interpolating.fit(X[:20], y[:20]), X, y)
    rounded = dxnv.estimate(interpolating.fit(X[:20].round(3), y[:20]), X, y)
    assert rounded.upper == pytest.approx(honest.upper)


def plain_bounds(values):
    """The interval for each column of `values`, from a model of no use, among countless rows."""
    n_labels, n_outputs = values.shape
    are_shares = np.isin(values, (0, 1)).all(axis=0)
    audit = Audit(
        labels=values,
        predictions=np.zeros(values.shape),
        areas=np.ones(n_labels),
        units=np.arange(n_labels),
        model_variance=np.zeros(n_outputs),
        are_shares=are_shares,
    )
    others = Sums.of(np.ones(1), np.zeros((1, n_outputs)), None, weights=1e9)
    return interval(audit, audit.sums(), others, level=0.95, are_classes=False)[1:]


@pytest.mark.parametrize("n_labels", [50, 300])
@pytest.mark.parametrize(
    "law",
    [stats.lognorm(1), stats.lognorm(2), stats.pareto(1.7), stats.bernoulli(0.01)],
    ids=["lognormal 1", "lognormal 2", "Pareto", "rare"],
)
def test_intervals_hold_their_level_for_heavy_tails_on_either_side(law, n_labels):
    values = law.rvs((n_labels, 1000), random_state=0).astype(float)
    for sign in (1,) if values.max() == 1 else (1, -1):
        lower, upper = plain_bounds(sign * values)
        assert np.mean((lower <= sign * law.mean()) & (sign * law.mean() <= upper)) > 0.94


def test_light_tails_get_hardly_more_than_students_interval():
    values = np.random.default_rng(0).normal(size=(50, 1000))
    lower, upper = plain_bounds(values)
    assert 1 < np.mean((upper - lower) / (2 * stats.t.ppf(0.975, 49) * stats.sem(values))) < 1.03


def test_a_target_of_one_sign_gets_bounds_of_that_sign():
    values = np.exp(np.random.default_rng(3).normal(size=2000))
    values[0] = 500
    result = estimated(only(range(40), np.c_[values, -values]))
    assert (result.lower[0], result.upper[1]) == (0, 0)
    assert result.upper[0] > result.estimate[0] > 0


@pytest.mark.parametrize(("usual", "n_others"), [(0.0, 0), (7.0, 0), (0.0, 4)])
def test_labels_of_nearly_one_value_are_refused(usual, n_others):
    values = np.where(np.arange(2000) < n_others, TRUTH, usual)
    with pytest.raises(ValueError, match=f"Only {n_others} of the 60 labels differ from {usual:g}"):
        estimated(only(range(60), values))


def test_a_class_that_the_sample_lacks_keeps_the_rule_of_three():
    model = dxnv.NystromClassifier(**SETTINGS).fit(X[1000:], NAMES[1000:])
    result = dxnv.estimate(model, X, np.where(np.arange(2000) < 50, "low", None))
    assert_allclose(result.estimate, [0, 1, 0], atol=1e-9)
    assert result.upper[0] == pytest.approx(3 / 50, rel=0.03)


@pytest.mark.parametrize("way", ["first batch", "hits", "doubtful", "one region"])
def test_labels_that_are_no_random_sample_are_refused(way):
    y = NAMES if way == "doubtful" else TRUTH
    cls = dxnv.NystromClassifier if way == "doubtful" else dxnv.NystromRegressor
    earlier = cls(**SETTINGS).fit(X[:200], y[:200])
    rows = {
        "first batch": lambda: dxnv.suggest(X, 80, random_state=0),
        "hits": lambda: earlier.suggest(X, 80, goal="max"),
        "doubtful": lambda: earlier.suggest(X, 80),
        "one region": lambda: np.flatnonzero(X[:, 2] > 0)[:80],
    }[way]()
    with pytest.raises(ValueError, match=r"plainly no random sample.*--goal random"):
        estimated(only(rows, y))


def test_random_samples_of_heavy_tails_and_copies_are_not():
    rng = np.random.default_rng(0)
    for n_labelled in 20, 60, 150:
        for rows in rng.standard_cauchy((400, 3)), rng.integers(0, 2, (400, 3)).astype(float):
            parts = np.split(rows, [n_labelled])
            assert sampling_faults(*(Probe(part, part[:, :1]) for part in parts)) == []


def test_with_every_row_labelled_the_mean_is_exact_and_it_says_so():
    with pytest.warns(UserWarning, match="Every row has a label"):
        result = estimated(TRUTH)
    assert [result.lower, result.estimate, result.upper] == pytest.approx([TRUTH.mean()] * 3)


def test_too_few_labels_and_a_wrong_level_are_refused():
    with pytest.raises(ValueError, match=r"needs 20 labels or more.*there are 19"):
        estimated(only(range(19)))
    with pytest.raises(ValueError, match="level must be between 0 and 1"):
        estimated(only(range(30)), level=95)


def subjects(sizes, n_labelled):
    """Each row's subject and value, and labels for the first subjects. The features are noise."""
    rng = np.random.default_rng(4)
    who = np.repeat(np.arange(len(sizes)), sizes)
    values = (rng.normal(size=len(sizes)) + sizes)[who]
    return who, rng.normal(size=(len(who), 2)), values, np.where(who < n_labelled, values, np.nan)


def of_subjects(rows, y, groups):
    return dxnv.estimate(dxnv.NystromRegressor(**SETTINGS).fit(rows, y), rows, y, groups=groups)


def test_groups_give_the_interval_of_their_means():
    who, rows, _, y = subjects(np.full(400, 10), 30)
    means = y[:300:10]
    result = of_subjects(rows, y, who)
    plain = stats.t.interval(0.95, 29, means.mean(), stats.sem(means) * (370 / 400) ** 0.5)
    assert_allclose([result.lower, result.upper], plain, atol=0.2 * np.ptp(plain))
    assert "30 groups" in result.notes[1]
    model = dxnv.NystromRegressor(**SETTINGS).fit(rows, y, groups=who)
    assert dxnv.estimate(model, rows, y).upper == pytest.approx(result.upper)
    by_row = of_subjects(rows, y, "none")
    assert by_row.upper - by_row.lower < 0.45 * np.ptp(plain)


def test_no_model_sees_the_group_that_it_predicts():
    who, _, _, y = subjects(np.full(400, 10), 30)
    rows = np.random.default_rng(5).normal(size=(400, 4))[who]
    model = dxnv.NystromRegressor(**EXACT | {"gamma": 2, "alpha": 1e-6}).fit(rows, y)
    result = dxnv.estimate(model, rows, y)
    assert result.upper - result.lower > 3.5 * stats.sem(y[:300:10])


@pytest.mark.parametrize("power", [0, 1])
def test_groups_of_unequal_size_may_be_drawn_from_a_list_or_by_their_size(power):
    rng = np.random.default_rng(6)
    sizes = rng.choice([1, 9], 1500)
    drawn = rng.choice(1500, 80, replace=False, p=sizes**power / np.sum(sizes**power))
    who, rows, values, y = subjects(np.r_[sizes[drawn], np.delete(sizes, drawn)], 80)
    result = of_subjects(rows, y, who)
    assert result.lower < values.mean() < result.upper


def test_too_few_groups_are_refused():
    who, rows, _, y = subjects(np.full(100, 10), 14)
    with pytest.raises(ValueError, match=r"needs 15 groups or more.*there are 14.*'none'"):
        of_subjects(rows, y, who)


def of_scene(values, cells, bands, **grid):
    """An estimate from the `cells` of a mask on a raster."""
    scenes.write_raster("scene.tif", bands, **grid)
    x, y = rasterio.transform.xy(grid.get("transform", scenes.TRANSFORM), *np.nonzero(cells))
    labels = pd.DataFrame({"x": x, "y": y, "value": values[cells]})
    with dxnv.read("scene.tif", labels=labels) as data:
        return dxnv.estimate(dxnv.NystromRegressor(**SETTINGS).fit(data), data)


@pytest.mark.parametrize("is_by_area", [False, True])
@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:3857"])
def test_cells_count_by_their_area_however_the_labels_were_drawn(crs, is_by_area):
    rng, top = np.random.default_rng(7), 80 if crs == "EPSG:4326" else 1.5e7
    north = top * (1 - (np.indices((100, 80))[0] + 0.5) / 100)
    areas = np.cos(np.radians(north)) if top == 80 else np.cosh(north / 6_378_137) ** -2
    values = rng.normal(north / top, 0.1)
    chances = areas.ravel() / areas.sum() if is_by_area else None
    cells = np.isin(np.arange(8000), rng.choice(8000, 300, False, chances)).reshape(100, 80)
    transform = rasterio.Affine(top / 100, 0, 0, 0, -top / 100, top)
    result = of_scene(values, cells, rng.normal(values, 0.5), crs=crs, transform=transform)
    assert result.lower < np.average(values, weights=areas) < result.upper < result.lower + 0.08
    assert "by their area" in result.notes[-1]


@pytest.mark.parametrize(
    ("crs", "corner", "side"),
    [
        ("EPSG:4326", (170, 90), 0.25),
        ("EPSG:3857", (0, 1.2e7), 2e4),
        ("EPSG:3413", (-3e6, 3e6), 2e4),
        ("EPSG:2263", (1e6, 2e5), 100),
    ],
)
def test_the_areas_of_cells_are_those_of_their_outlines_on_the_ellipsoid(crs, corner, side):
    transform = rasterio.Affine(side, 0, corner[0], 0, -side, corner[1])
    scenes.write_raster("scene.tif", np.ones((300, 400), "f4"), crs=crs, transform=transform)
    cells = np.random.default_rng(0).integers((300, 400), size=(20, 2))
    with dxnv.read("scene.tif") as data:
        found = CellAreas.of(data.gridded)(data.gridded.grid.rows_of(cells.T))
    to_degrees, expected = pyproj.Transformer.from_crs(crs, 4326, always_xy=True), []
    for row, column in cells:
        steps = np.array([[0, 0, 1, 1], [0, 1, 1, 0]]) + np.c_[[column, row]]
        outline = np.c_[list(corner)] + side * steps * [[1], [-1]]
        area, _ = pyproj.Geod(ellps="WGS84").polygon_area_perimeter(*to_degrees.transform(*outline))
        expected.append(abs(area))
    assert_allclose(found, expected, rtol=0.005)


def landscape(corners, side):
    """Smooth values and bands, and a mask of square plots."""
    fields = gaussian_filter(np.random.default_rng(8).normal(size=(3, 150, 150)), (0, 3, 3)) * 10
    cells = np.zeros((150, 150), bool)
    for row, column in corners:
        cells[row : row + side, column : column + side] = True
    return fields[0] + fields[2], cells, fields[:2]


def test_random_plots_count_as_plots():
    values, cells, bands = landscape(np.random.default_rng(9).integers(147, size=(30, 2)), 4)
    result = of_scene(values, cells, bands)
    assert result.lower < values.mean() < result.upper
    assert result.upper - result.lower > 3 * (values - bands[0]).std() / 30**0.5
    assert "plots" in result.notes[1]


def test_a_regular_grid_of_points_is_a_fair_sample():
    values, cells, _ = landscape(product(range(7, 150, 15), repeat=2), 1)
    result = of_scene(values, cells, np.indices(cells.shape).astype(float))
    assert result.lower < values.mean() < result.upper


@pytest.mark.parametrize(
    ("corners", "side"), [(list(product(range(0, 48, 12), range(0, 150, 15))), 3), ([(0, 0)], 70)]
)
def test_plots_in_one_part_of_a_map_are_refused(corners, side):
    with pytest.raises(ValueError, match="crowded into parts of the map"):
        of_scene(*landscape(corners, side))


@pytest.mark.parametrize("sides", [(3, 3), (2, 6)])
def test_polygons_of_unequal_size_must_be_said_to_be_random(cli, sides):
    values, _, bands = landscape([], 0)
    corners = 6 * np.argwhere(np.random.default_rng(10).random((25, 25)) < 0.05)
    boxes = np.c_[corners, corners + np.resize(sides, len(corners))[:, None]]
    scenes.write_raster("scene.tif", bands)
    means = [values[top:bottom, left:right].mean() for top, left, bottom, right in boxes]
    scenes.write_vector("plots.gpkg", [scenes.square(*box) for box in boxes], value=np.array(means))
    given = "--labels plots.gpkg"
    cli(
        f"fit nystrom-regressor scene.tif m.zarr {given} --set n_components=20 --set random_state=0"
    )
    done = cli(f"estimate m.zarr scene.tif {given}")
    assert (done.code, "by hand" in done.err) == ((0, False) if sides == (3, 3) else (2, True))
    result = cli(f"estimate m.zarr scene.tif {given} --groups polygon --json").json
    assert result["lower"] < values.mean() < result["upper"]


def test_the_cells_of_a_global_cube_cover_the_earth_at_each_date():
    coordinates = {"time": [1, 2], "lat": np.arange(90, -91, -2.0), "lon": np.roll(range(360), 90)}
    cube = xr.DataArray(np.ones((2, 91, 360)), coordinates, name="height")
    with dxnv.read(cube.to_dataset(), variables="height") as data:
        areas = CellAreas.of(data.gridded)(np.arange(len(data)))
    assert areas.sum() == pytest.approx(2 * 510.07e12, rel=1e-3)
