"""The parts of FaLK: the solver, the neighbour search, the cover and the cells."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.svm import SVC

from dxnv.estimators.falk.cover import CellIndex, SpatialSort
from dxnv.estimators.falk.held_out import train_models
from dxnv.estimators.falk.neighbours import cover, leaves_of, nearest, spatial_order
from dxnv.estimators.falk.partition import SAMPLED_PER_CELL, CellPlan
from dxnv.estimators.falk.routing import best_centres
from dxnv.estimators.falk.smo import Problems, solve
from dxnv.estimators.falk.svm_training import SVMSettings
from dxnv.numerics.blocks import Block, Labels
from dxnv.numerics.survey.scaling import Scaling
from dxnv.numerics.targets import RealCoding


def cloud(n_rows, n_columns, seed=0, decimals=9):
    points = np.random.default_rng(seed).normal(size=(n_rows, n_columns)).round(decimals)
    return points.astype(np.float32)


def test_a_cache_of_three_rows_gives_the_same_machine(shrink):
    points = cloud(300, 2)
    signs = np.sign(points[:, 0] * points[:, 1] + 0.3 * cloud(300, 1, seed=1)[:, 0]).astype(float)
    problem = Problems(
        starts=np.array([0, 300]),
        origins=np.zeros((1, 2), np.float32),
        gammas=np.array([0.5]),
        epsilons=np.zeros(1),
        rows=np.arange(300, dtype=np.int32),
        targets=signs,
        lower=np.minimum(5 * signs, 0),
        upper=np.maximum(5 * signs, 0),
    )
    large = solve(problem, points, None)
    shrink(svm_cache_values=1)
    small = solve(problem, points, None)
    assert_array_equal(small.coefficients, large.coefficients)
    assert_allclose(small.biases, SVC(C=5, gamma=0.5).fit(points, signs).intercept_, atol=5e-3)


@pytest.mark.parametrize("classification", [False, True])
def test_models_are_the_same_whether_trained_together_or_alone(shrink, classification):
    points = cloud(600, 2)
    record = [("targets", "<f8", (2,)), ("weight", "<f4"), ("point", "<f4", (2,))]
    examples = np.ones(600, np.dtype(record, align=True))
    examples["point"] = points
    examples["targets"] = np.digitize(points, [0, 0.3])
    found = cover(points, n_to_cover=600, n_neighbours=40, n_inner=20)
    settings = SVMSettings(classification, 0, 0.0, True, 1.0, True, 4.0, True, 0.1, True)
    places = {"centres": points[found.centres], "neighbourhoods": found.neighbourhoods}
    together = train_models(settings, examples, **places).svms
    shrink(svm_entries_per_run=1)
    alone = train_models(settings, examples, **places).svms
    assert set(together.n_machines) == ({1, 3} if classification else {2})
    for name, values in vars(together).items():
        assert_array_equal(getattr(alone, name), values, strict=True)


shapes = st.integers(1, 900), st.integers(1, 12), st.sampled_from([0, 9]), st.floats(0, 1)


@given(*shapes, st.booleans())
def test_the_search_is_exact_in_any_order(n_rows, n_columns, decimals, share, ordered):
    points, queries = cloud(n_rows, n_columns, decimals=decimals), cloud(5, n_columns, seed=1)
    points = points[spatial_order(points)] if ordered else points
    count, distances = max(int(share * n_rows), 1), cdist(queries, points)
    found = nearest(leaves_of(points), queries, count)
    assert all(len(set(rows)) == count for rows in found)
    assert_allclose(np.take_along_axis(distances, found, 1), np.sort(distances)[:, :count], 1e-5)


@given(*shapes)
def test_every_wanted_row_is_covered_by_its_owner(n_rows, n_columns, decimals, share):
    points = cloud(n_rows, n_columns, decimals=decimals)
    count, wanted = min(n_rows, 60), max(int(share * n_rows), 1)
    inner = max(count // 2, 1)
    found = cover(points, n_to_cover=wanted, n_neighbours=count, n_inner=inner)
    distances = cdist(points[found.centres], points, "sqeuclidean")
    assert_allclose(found.radii, np.sort(distances)[:, count - 1], 1e-5)
    for row, owner in enumerate(found.owners[:wanted]):
        ranks = np.where(found.neighbourhoods[:, :inner] == row, np.arange(inner), np.inf).min(1)
        assert ranks[owner] == ranks.min() < np.inf or distances[owner, row] == 0


def test_each_centre_is_the_uncovered_row_farthest_from_the_earlier_ones():
    points = cloud(2000, 2)
    points = points[spatial_order(points)]
    found = cover(points, n_to_cover=2000, n_neighbours=80, n_inner=40)
    assert len(found.centres) >= 2000 / 40
    for at in range(1, len(found.centres)):
        gaps = cdist(points, points[found.centres[:at]]).min(axis=1)
        gaps[found.neighbourhoods[:at, :40]] = -1
        assert gaps[found.centres[at]] == pytest.approx(gaps.max(), rel=1e-5)


def test_a_cover_is_the_same_when_found_a_few_centres_at_a_time(shrink):
    points = cloud(2000, 2, decimals=1)
    at_once = cover(points, n_to_cover=2000, n_neighbours=10, n_inner=5)
    shrink(neighbour_keys=25)
    in_parts = cover(points, n_to_cover=2000, n_neighbours=10, n_inner=5)
    for found, expected in zip(in_parts, at_once, strict=True):
        assert_array_equal(found, expected)


def test_centres_are_ranked_by_distance_over_radius():
    queries, centres = cloud(50, 3), cloud(300, 3, seed=1)
    radii = np.random.default_rng(0).uniform(0.5, 2, 300).astype(np.float32)
    expected = np.argsort(cdist(queries, centres, "sqeuclidean") / radii)[:, :3]
    assert_array_equal(best_centres(queries, centres, radii, 3)[0], expected)


def cells_of(points, cell_size):
    n_rows, coding = len(points), RealCoding(np.zeros(1), np.ones(1))
    sample = np.random.default_rng(0).permutation(points)[: SAMPLED_PER_CELL * n_rows // cell_size]
    scaling = Scaling.identity(points.shape[1])
    plan = CellPlan.from_sample(
        sample, scaling=scaling, coding=coding, n_rows=n_rows, cell_size=cell_size, seed=0
    )
    labels = Labels(np.arange(n_rows), np.arange(n_rows, dtype=float), np.ones(n_rows))
    examples, counts = plan.sort(Block(0, points, labels))
    return np.split(examples, np.cumsum(counts)[:-1])


SKEWED = {
    "heavy tails": np.exp(3 * cloud(60_000, 3)),
    "a line": cloud(60_000, 1) * np.ones(4, np.float32),
    "a coarse grid": cloud(60_000, 2, decimals=0),
    "mostly one point": np.where(np.arange(60_000)[:, None] % 10, 0, cloud(60_000, 2)),
    "one point": np.ones((60_000, 2), np.float32),
}


@pytest.mark.parametrize("points", SKEWED.values(), ids=SKEWED)
def test_no_cell_is_empty_or_over_its_cap_and_no_distinct_row_is_lost(points):
    cells = cells_of(points, 4000)
    assert all(0 < len(cell) <= 4000 for cell in cells)
    kept = np.concatenate([cell["point"] for cell in cells])
    assert_array_equal(np.unique(kept, axis=0), np.unique(points, axis=0))


@pytest.mark.parametrize("n_columns", [2, 8])
def test_neighbourhoods_reach_across_cells_and_cover_every_row(n_columns):
    points = cloud(8000, n_columns)
    cells, summaries = zip(*map(SpatialSort(0), range(99), cells_of(points, 1000)), strict=False)
    cell_index = CellIndex(cells.__getitem__, np.array(summaries), 1000)
    covered_rows, recalls = set(), []
    for number in range(len(cells)):
        covered = cell_index.covered(number, 100, 0.5)
        rows = covered.examples["targets"][covered.cover.neighbourhoods, 0].astype(int)
        covered_rows.update(rows[:, :50].ravel())
        nearest_rows = np.argsort(cdist(points[rows[:, 0]], points))[:, :100]
        recalls += [np.isin(*pair).mean() for pair in zip(rows, nearest_rows, strict=True)]
    assert len(covered_rows) == 8000
    assert np.mean(recalls) > (0.99 if n_columns == 2 else 0.7)
