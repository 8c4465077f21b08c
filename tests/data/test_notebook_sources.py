"""What a notebook holds is read as its file is: frames, arrays, graphs and xarray's objects."""

import subprocess
import sys
import tracemalloc
import warnings

import dask.array as da
import dask.dataframe as dd
import geopandas as gpd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import rasterio
import shapely
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from pyproj import CRS as ProjCRS
from scipy import sparse

import dxnv
from dxnv._messages import UserError
from tests.support.containers import read
from tests.support.graphs import labelled, random_graphs
from tests.support.scenes import (
    BANDS,
    BIOMASS,
    COVER,
    CRS,
    NAMES,
    SHAPE,
    TRANSFORM,
    as_map,
    plots,
    scattered,
    square,
    write_raster,
    xy,
)
from tests.support.sources import Counted

NAN = np.nan
TABLE = pd.DataFrame(
    {
        "a": [1.5, -9, 2.5, 3.5, 4.5, 0.25],
        "code": [1, 2, 1, 2, 1, 2],
        "town": ["Ely", "Rye", "Ely", "Rye", "Rye", "Ely"],
        "key": list("uvwxyz"),
        "y": [1, NAN, 3, NAN, 5, 6],
    }
)
FEATURES = TABLE[["a", "code"]]
MOLECULES = pd.DataFrame(
    {"SMILES": ["C" * (1 + at % 7) + "O" for at in range(28)], "y": np.arange(28.0) % 7}
)
FRAMES = {
    "pandas": lambda table: table,
    "dask": lambda table: dd.from_pandas(table, 3),
    "polars": pl.from_pandas,
    "lazy polars": lambda table: pl.from_pandas(table).lazy(),
    "arrow": pa.Table.from_pandas,
    "arrow batch": pa.RecordBatch.from_pandas,
    "structured": lambda table: table.to_records(index=False),
}


@pytest.fixture(autouse=True)
def _in_small_tiles(tmp_path, monkeypatch, shrink):
    monkeypatch.chdir(tmp_path)
    shrink(window_cells=300)


def outcome(source, name, **options):
    """What is read, and the warnings, with a word in place of the source's `name`."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        found = read(source, **options)
    return found, [str(one.message).replace(str(name), "DATA") for one in caught]


def learner():
    return dxnv.NystromRegressor(20, "rbf", 0.2, 1e-3, selection="uniform", random_state=0)


@pytest.mark.parametrize("kind", FRAMES)
def test_a_frame_is_read_as_its_parquet_file(kind, tmp_path):
    table = TABLE.assign(blank=NAN)
    table.to_parquet(path := tmp_path / "t.parquet")
    options = {"target": "y", "id": "key", "text": "code", "missing": -9}
    options |= {"groups": "town", "keep": "a"}
    found, warned = outcome(FRAMES[kind](table), "the frame", **options)
    np.testing.assert_equal((found, warned), outcome(path, path, **options))
    assert_array_equal(found["X"][:2], [[1.5, 1, 0], [NAN, 0, 1]])
    assert "Left out of DATA: 'blank'" in warned[0]


@pytest.mark.parametrize("kind", FRAMES)
def test_the_smiles_of_a_frame_are_molecules(kind):
    found = read(FRAMES[kind](MOLECULES[:3]), target="y")
    assert (found["X"].tolist(), found["y"].tolist()) == ([0, 2, 5, 9], [0, 1, 2])


def test_a_named_index_is_no_feature_but_may_be_the_id():
    frame = TABLE.set_index("key")
    with pytest.warns(UserWarning, match="'key', since it is the data frame's index"):
        assert read(frame, target="y")["names"] == ["a", "code", "town"]
    assert read(frame, target="y", id="key")["id"].tolist() == list("uvwxyz")


def test_a_frame_is_saved_as_it_was_when_it_was_read():
    frame = TABLE.copy()
    data = dxnv.read(frame, target="y", id="key")
    frame.loc[0, "a"] = 99
    data.save("t.zarr")
    assert read("t.zarr")["X"][0].tolist() == [1.5, 1, 1, 0]


def test_an_array_that_has_changed_is_not_read_again():
    data = dxnv.read(X := np.ones((3, 2)))
    X[1, 1] = 2
    with pytest.raises(OSError, match="the array have changed"):
        data.save("t.zarr")


def test_an_unlabelled_frame_is_matched_by_name():
    _, other = read(
        TABLE, TABLE[::-1].head(1).iloc[:, ::-1].pipe(pl.from_pandas), target="y", id="key"
    )
    assert other["X"].tolist() == [[0.25, 2, 1, 0]]


@pytest.mark.parametrize(
    "form",
    [
        np.asarray,
        np.asfortranarray,
        lambda X: X.astype(">f8"),
        lambda X: da.from_array(X, 1),
        lambda X: zarr.create_array({}, data=X),
        lambda X: zarr.create_array("X.zarr", data=X),
    ],
)
def test_an_array_is_read_as_its_file(form):
    np.save("X.npy", X := np.array([[1.0, -9, 7], [3, 4, 8]]))
    found = read(form(X), drop=3, missing=-9)
    np.testing.assert_equal(found, read("X.npy", drop=3, missing=-9))
    assert_array_equal(found["X"], [[1, NAN], [3, 4]])


def test_masked_entries_are_missing_and_sparse_rows_stay_sparse():
    masked = np.ma.masked_equal([[1, 0, 5], [3, 4, 0]], 0)
    found = read(masked, target=3)
    np.testing.assert_equal([found["X"], found["y"]], [[[1, NAN], [3, 4]], [5, NAN]])
    X = dxnv.read(sparse.coo_matrix(masked.data)).X.compute()
    assert X.toarray().tolist() == [[1, 0, 5], [3, 4, 0]]


def test_graphs_are_read_with_their_targets():
    graphs = labelled(random_graphs(6), target=[1, 2, NAN, 4, 5, 6])[1:4]
    dxnv.read(graphs).save("g.zarr")
    saved = dxnv.read_graphs("g.zarr")
    assert [one.n_nodes for one in saved] == [one.n_nodes for one in graphs]
    assert_array_equal(saved.target, [2, NAN, 4])


@pytest.mark.slow
@pytest.mark.parametrize("form", [lambda X: X, dd.from_dask_array, xr.DataArray])
def test_lazy_rows_are_never_in_memory_whole(form):
    def peak(n_rows):
        X = form(da.ones((n_rows, 20), chunks=(50_000, 20)).cumsum(axis=1))
        tracemalloc.start()
        try:
            assert len(dxnv.read(X)) == n_rows
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(3_000_000) < peak(1_000_000) + 100e6  # The further rows take 320 MB.


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ({"a": [1]}, {}, "cannot read the dict"),
        ([[1, 2], [3, 4]], {}, "cannot read the list"),
        ([], {}, "cannot read the list"),
        (None, {}, "cannot read the NoneType"),
        (pa.array([1]), {}, "cannot read the Int64Array"),
        (TABLE, {"unlabeled": 3}, "cannot read the unlabelled int"),
        (TABLE[:0], {}, "no rows in the frame"),
        (TABLE, {"target": "price"}, "the frame has no column 'price'"),
        (TABLE, {"delimiter": ";"}, "delimiter.* does not apply to the frame"),
        (TABLE, {"format": "csv"}, "format.* does not apply to the frame"),
        (TABLE, {"feature_dim": "a"}, "does not apply to the frame"),
        (np.ones(3), {}, "rows x columns of numbers"),
        (np.array([["a"]]), {}, "rows x columns of numbers"),
        (np.ones((2, 2)), {"smiles": "a"}, "does not apply to the array"),
        (xr.DataArray(np.ones((2, 2, 2))), {}, "feature-dim"),
        (xr.Dataset({"a": ("n", np.ones(0))}), {}, "no cells"),
        (FEATURES, {"like": FEATURES}, "A fitted model or a dataset is needed"),
        (xr.DataArray(np.ones((2, 2))), {"feature_dim": "band"}, "Unknown dimension"),
        (xr.Dataset({"a": ("n", [1, 2])}), {"id": "a"}, "does not apply to the xarray Dataset"),
        (FEATURES, {"labels": {0: 1}}, "labels cannot be of the type dict"),
        (FEATURES, {"labels": [1, 2]}, r"is \(2,\), but the frame has 6 rows"),
        (FEATURES, {"labels": np.ones(6), "crs": CRS}, "crs.* does not apply"),
        (FEATURES, {"labels": pd.Series([1, 2])}, "not certain which rows"),
        (FEATURES[::-1], {"labels": TABLE["y"]}, "not certain which rows"),
        (FEATURES, {"labels": pd.Series([1], [6])}, "not certain which rows"),
        (FEATURES, {"labels": pd.Series([1], [2]), "id": "code"}, "not certain which rows"),
    ],
)
def test_anything_else_is_refused(source, options, message):
    with pytest.raises(UserError, match=message):
        dxnv.read(source, **options)


@pytest.mark.parametrize(
    "labels",
    [
        [NAN, 7, None, None, 9, None],
        np.ma.masked_equal([0, 7, 0, 0, 9, 0], 0),
        da.from_array(np.array([NAN, 7, NAN, NAN, 9, NAN]), 2),
        pd.Series([NAN, 7, NAN, NAN, 9, NAN]),
        pl.Series([None, 7, None, None, 9, None]),
        pd.DataFrame({"row": [4, 1], "price": [9, 7]}),
        dd.from_pandas(pd.DataFrame({"row": [4, 1], "price": [9, 7]}), 2),
        pl.DataFrame({"key": ["y", "v"], "price": [9, 7]}),
        pd.Series([9, 7], ["y", "v"]),
        pd.Series([9, 7], pd.Index([4, 1], name="row")),
        [pd.Series([9, 1], ["y", "v"]), pd.DataFrame({"row": [1], "label": [7]})],
    ],
)
def test_labels_reach_their_rows(labels):
    found = read(TABLE.drop(columns="y"), id="key", labels=labels)
    assert_array_equal(found["y"], [NAN, 7, NAN, NAN, 9, NAN])


def test_an_index_of_labels_is_that_of_the_frame_or_else_counts_rows():
    labels = pd.Series([7, 9], [4, 1])
    assert_array_equal(read(FEATURES[::-1], labels=labels)["y"], [NAN, 7, NAN, NAN, 9, NAN])
    assert_array_equal(read(FEATURES.to_numpy(), labels=labels)["y"], [NAN, 9, NAN, NAN, 7, NAN])


def test_a_list_may_hold_classes_and_an_array_several_targets():
    classes = ["oak", "ash", "oak", "ash", "oak", "oak"]
    assert read(FEATURES, labels=classes)["y"].tolist() == classes
    assert_array_equal(read(FEATURES, labels=FEATURES.to_numpy())["y"], FEATURES)


def scene(values=BANDS, **attributes):
    """As rioxarray opens a GeoTIFF."""
    x, y = (
        xy(np.zeros(SHAPE[1]), np.arange(SHAPE[1]) + 0.5)[0],
        TRANSFORM.f - 10 * np.arange(SHAPE[0]) - 5,
    )
    crs = ((), 0, {"crs_wkt": ProjCRS(CRS).to_wkt()})
    coordinates = {"band": [1, 2, 3], "y": y, "x": x, "spatial_ref": crs}
    attributes = {"long_name": NAMES, "scale_factor": 1.0, "add_offset": 0.0} | attributes
    return xr.DataArray(values, coordinates, ("band", "y", "x"), attrs=attributes)


def layer(values):
    return scene()[0].drop_attrs(deep=False).drop_vars("band").copy(data=values)


HOLED = np.where(COVER == 10, -9999, BANDS)
NAMED = scene(np.where(COVER == 10, NAN, BANDS)).drop_attrs(deep=False).assign_coords(band=[*NAMES])
GRIDS = {
    "rioxarray": scene(HOLED, _FillValue=-9999),
    "chunked": scene(HOLED, nodata=-9999).chunk(y=16, x=16),
    "named bands": NAMED,
    "bands last": NAMED.transpose("y", "x", "band"),
    "dataset": NAMED.to_dataset("band"),
    "chunked dataset": NAMED.to_dataset("band").chunk(y=40, x=5),
}


@pytest.mark.parametrize("kind", GRIDS)
def test_a_grid_is_read_as_its_cube(kind):
    GRIDS[kind].to_zarr("c.zarr", consolidated=False, write_empty_chunks=True)
    labels = plots(cells := scattered())
    held = dxnv.read(GRIDS[kind], labels=labels)
    for data in held, dxnv.read("c.zarr", like=held, labels=labels):
        order = [data.feature_names.index(name) for name in NAMES]
        assert_array_equal(as_map(data, data.X.compute())[..., order], NAMED.transpose(..., "band"))
        y = as_map(data, data.y.compute())
        assert (y[cells].tolist(), np.isfinite(y).sum()) == (COVER[cells].tolist(), 80)


def test_a_stored_cube_keeps_the_names_that_earlier_models_know():
    scene().rename("image").to_zarr("c.zarr", consolidated=False)
    assert dxnv.read("c.zarr").feature_names == ["image[1]", "image[2]", "image[3]"]


def test_selected_bands_keep_their_names_and_a_map_is_one_feature():
    assert dxnv.read(scene().sel(band=[3, 1])).feature_names == ["swir", "red"]
    assert dxnv.read(NAMED.rename("image")).feature_names[0] == "image[red]"
    bare = scene().drop_attrs().drop_vars("band")
    assert dxnv.read(bare, like=dxnv.read(NAMED)).feature_names == list(NAMES)
    assert dxnv.read(layer(BIOMASS).rename("height")).feature_names == ["height"]


def test_the_valid_range_of_unpacked_values_is_that_of_the_packed_ones():
    attributes = {"scale_factor": 0.5, "valid_range": [0, 100]}
    packed = xr.Dataset({"a": ("n", np.array([10, 100, 150], "u1"), attributes)})
    for source in packed, xr.decode_cf(packed):
        assert_array_equal(read(source)["X"][:, 0], [5, 50, NAN])


@pytest.mark.parametrize("kind", GRIDS)
def test_a_model_of_a_geotiff_maps_a_grid_and_the_reverse(kind):
    write_raster("s.tif", HOLED, NAMES, nodata=-9999)
    labels = plots(np.nonzero(COVER == 20), BIOMASS)
    for at, (first, second) in enumerate([("s.tif", GRIDS[kind]), (GRIDS[kind], "s.tif")]):
        model = learner().fit(data := dxnv.read(first, labels=labels))
        dxnv.predict(model, dxnv.read(second), f"{at}.tif")
        rows = NAMED.sel(band=data.feature_names).values[:, COVER != 10].T
        with rasterio.open(f"{at}.tif") as file:
            assert (file.crs, file.transform) == (CRS, TRANSFORM)
            found = file.read(1, masked=True)
        assert_array_equal(found.mask, COVER == 10)
        assert_allclose(found.compressed(), model.predict(rows), atol=1e-4)


@pytest.mark.parametrize("source", ["s.tif", GRIDS["chunked"]])
def test_a_geodataframe_labels_the_cells_of_its_shapes(source):
    write_raster("s.tif")
    shapes = [square(1, 1, 3, 4), square(20, 30, 21, 32), shapely.Point(xy(7.5, 8.5))]
    fields = gpd.GeoDataFrame({"cover": [5, 5, 6]}, geometry=shapes, crs=CRS).to_crs(4326)
    data = dxnv.read(source, labels=fields, groups="polygon")
    groups = np.full(SHAPE, NAN)
    groups[1:3, 1:4], groups[20, 30:32], groups[7, 8] = 0, 1, 2
    assert_array_equal(as_map(data, data.groups[:]), groups)
    assert_array_equal(as_map(data, data.y.compute()), groups // 2 + 5)


def test_an_array_labels_the_grid_that_it_lies_on():
    expected = np.full(SHAPE, NAN)
    expected[5:9, 20:] = COVER[5:9, 20:]
    window = layer(COVER)[8:4:-1, 20:].T
    filled = layer(np.nan_to_num(expected / 2, nan=255).astype(np.uint8))
    filled = filled.assign_attrs(_FillValue=255, scale_factor=2.0)
    for labels in expected, window, window.assign_coords(x=window.x + 1e-6), filled.chunk(x=7):
        data = dxnv.read(GRIDS["chunked"], labels=labels)
        assert_array_equal(as_map(data, data.y.compute()), expected)
    data = dxnv.read(GRIDS["chunked"], labels=layer(np.where(COVER == 10, "oak", "ash")))
    assert_array_equal(as_map(data, data.y.compute()) == "oak", COVER == 10)
    assert_array_equal(dxnv.read(NAMED, labels=expected.ravel()).y, expected.ravel())
    with pytest.raises(UserError, match="the shape of the grid"):
        dxnv.read(GRIDS["chunked"], labels=expected.ravel())
    with pytest.raises(UserError, match="are not those of the xarray DataArray along 'x'"):
        dxnv.read(NAMED, labels=window.assign_coords(x=window.x + 5))
    with pytest.raises(UserError, match="no column 'plot'"):
        dxnv.read(NAMED, labels=window, groups="plot")


PLAIN = scene().drop_attrs(deep=False).assign_coords(band=[*NAMES])
ROWS = pd.DataFrame(BANDS.reshape(3, -1).T, columns=NAMES)
TABLES = {
    "stacked": PLAIN[::-1].stack(z=("y", "x")),
    "rows first": PLAIN[::-1].stack(z=("y", "x")).T,
    "lazy": scene().sel(band=[3, 1, 2]).stack(z=("y", "x")).chunk(z=700),
    "of variables": PLAIN[::-1]
    .to_dataset("band")
    .to_stacked_array("f", ["y", "x"])
    .stack(z=("y", "x")),
    "told by the model": xr.DataArray(ROWS.T[::-1]),
}


@pytest.mark.parametrize("kind", TABLES)
def test_a_two_dimensional_array_is_a_table_with_named_columns(kind):
    model = learner().fit(ROWS, BIOMASS.ravel())
    found = model.predict(TABLES[kind])
    assert isinstance(found, da.Array if kind == "lazy" else np.ndarray)
    assert_allclose(found, model.predict(ROWS), atol=1e-5)
    assert_array_equal(dxnv.read(TABLES[kind], like=model).X, ROWS)


def test_an_array_without_names_is_matched_by_position():
    model = learner().fit(
        xr.DataArray(ROWS.to_numpy(), dims=("x", "y")), xr.DataArray(BIOMASS.ravel())
    )
    assert not hasattr(model, "feature_names_in_")
    assert_array_equal(model.predict(xr.DataArray(ROWS.to_numpy())), model.predict(ROWS.to_numpy()))


@pytest.mark.parametrize("kind", GRIDS)
def test_an_estimator_takes_a_grid_in_c_order(kind):
    grid, has_data = GRIDS[kind], COVER != 10
    model = learner().fit(grid, layer(np.where(has_data, BIOMASS, NAN)).T[::-1])
    expected = learner().fit(ROWS[has_data.ravel()], BIOMASS[has_data]).predict(ROWS)
    found = model.predict(grid)
    assert isinstance(found, da.Array if "chunked" in kind else np.ndarray)
    assert_allclose(found, np.where(has_data.ravel(), expected, NAN), atol=1e-3)


def test_a_lazy_grid_is_not_read_until_its_predictions_are_computed():
    counted = Counted(BANDS, 3)
    predictions = learner().fit(ROWS, BIOMASS.ravel()).predict(scene(counted.lazy))
    assert counted.passes == 0
    predictions.compute()
    assert counted.passes == 1


@pytest.mark.parametrize("is_persisted", [False, True])
def test_a_cluster_reads_a_lazy_grid(scheduler, is_persisted):
    model = learner().fit(ROWS, BIOMASS.ravel())
    grid = scene().chunk(y=16, x=16)
    found = model.predict(grid.persist() if is_persisted else grid)
    assert_allclose(found.compute(), model.predict(ROWS), atol=1e-5)


@pytest.mark.parametrize(
    "form", [lambda one: one, lambda one: one["SMILES"], pl.from_pandas, FRAMES["dask"]]
)
def test_an_estimator_takes_a_frame_of_molecules(form):
    graphs = dxnv.Graphs.from_smiles(MOLECULES["SMILES"])
    expected = dxnv.WeisfeilerLehman(n_features=64).fit_transform(graphs).toarray()
    frame = form(MOLECULES[["SMILES"]])
    found = dxnv.WeisfeilerLehman(n_features=64).fit(frame).transform(frame)
    assert_array_equal((found.compute() if hasattr(frame, "dask") else found).toarray(), expected)


def test_a_model_finds_its_own_column_of_molecules_in_a_frame():
    frame = MOLECULES.rename(columns={"SMILES": "structure"})
    data = dxnv.read(frame, smiles="structure", target="y")
    model = dxnv.NystromRegressor(7).fit(data)
    assert_allclose(model.predict(frame), model.predict(data))


def test_a_model_of_rows_reads_a_frame_with_smiles_as_rows():
    frame = MOLECULES.rename(columns={"y": "smiles_length"})
    model = learner().fit(frame[["smiles_length"]], MOLECULES["y"])
    assert_array_equal(model.predict(frame), model.predict(frame[["smiles_length"]]))


@pytest.mark.slow
def test_plain_rows_need_neither_xarray_nor_rdkit():
    code = (
        "import sys; sys.modules.update(xarray=None, rdkit=None); import dxnv, pandas;"
        "X = pandas.DataFrame({'a': range(30)}); dxnv.NystromRegressor(5).fit(X, X.a).predict(X)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
