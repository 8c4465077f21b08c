import gc
import os
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from zarr.storage import LocalStore

import dxnv
from dxnv.formats.grids.grid import GridIndex
from dxnv.storage.scratch import Scratch


@given(
    st.lists(st.tuples(st.integers(1, 9), st.integers(1, 9)), min_size=1, max_size=3),
    st.integers(1, 60),
)
def test_tiles_number_every_cell_once(sides, most):
    shape, chunks = zip(*sides, strict=True)
    index, grid = GridIndex.of(shape, chunks, most, most), np.full(shape, -1)
    for rows, region in index.covering(0, grid.size):
        grid[region] = np.arange(rows.start, rows.stop).reshape(grid[region].shape)
    cells = np.indices(shape).reshape(len(shape), -1)
    assert sorted(grid.ravel()) == list(range(grid.size))
    assert_array_equal(index.rows_of(cells), grid.ravel())
    assert_array_equal(index.indices_of(grid.ravel()), cells)


VALUES = np.random.default_rng(0).integers(0, 200, (6, 40, 30)).astype("i2")
PACKING = {"scale_factor": 0.5, "add_offset": 3.0, "_FillValue": 7}
DECODED = np.where(VALUES == 7, np.nan, VALUES * 0.5 + 3)


@pytest.fixture
def chunk_reads(monkeypatch, shrink, tmp_path):
    """How often each chunk of a variable is read, from a cube that is cut into many tiles."""

    def counting(store, key, *args, **kwargs):
        # After an earlier test's failed compute, dask's threads may still be reading its cube.
        if "/c/" in key and store.root.resolve().is_relative_to(tmp_path.resolve()):
            reads[key] += 1
        return get(store, key, *args, **kwargs)

    reads, get = Counter(), LocalStore.get
    monkeypatch.setattr(LocalStore, "get", counting)
    shrink(window_cells=60, cube_slab_bytes=5000)
    return reads


def write(path, **chunks):
    """A cube with a packed variable for each name, which is stored in those `chunks`."""
    data = xr.Dataset(dict.fromkeys(chunks, (("time", "y", "x"), VALUES, PACKING)))
    encoding = {name: {"chunks": sides} for name, sides in chunks.items()}
    data.to_zarr(path, consolidated=False, encoding=encoding)
    return dxnv.read(path, feature_dim="time")


def rot(chunk):
    """Damage a chunk as a disk would, with no change to its time."""
    before = chunk.stat()
    chunk.write_bytes(b"not a chunk")
    os.utime(chunk, ns=(before.st_atime_ns, before.st_mtime_ns))


def expected_rows(source):
    y, x = source.gridded.grid.indices_of(np.arange(len(source)))
    return np.tile(DECODED[:, y, x].T, len(source.gridded.X.variables))


@pytest.mark.parametrize(
    "chunks",
    [
        {"a": (1, 40, 30)},
        {"a": (4, 23, 17)},
        {"a": (6, 40, 30)},
        {"a": (6, 2, 30), "b": (1, 40, 1)},
    ],
    ids=["by time", "uneven", "one chunk", "variables that differ"],
)
def test_a_pass_decodes_each_chunk_once_however_it_lies(tmp_path, chunk_reads, chunks):
    source = write(tmp_path / "c.zarr", **chunks)
    assert source.X.numblocks[0] >= 10
    assert_array_equal(source.X.compute(), expected_rows(source))
    assert max(chunk_reads.values()) == 1


def test_a_copy_lasts_as_long_as_its_rows_and_only_where_it_is_needed(
    tmp_path, chunk_reads, monkeypatch
):
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(temporary))
    suited = write(tmp_path / "suited.zarr", a=(1, 2, 30))
    assert_array_equal(suited.X.compute(), expected_rows(suited))
    assert not list(temporary.iterdir())

    X = write(tmp_path / "c.zarr", a=(1, 40, 30)).X
    first = X.compute()
    gc.collect()
    chunk_reads.clear()
    assert_array_equal(X.compute(), first)
    assert not chunk_reads
    del X
    gc.collect()
    assert not list(temporary.iterdir())


def test_without_its_copy_a_cube_is_read_directly_with_a_warning(tmp_path, chunk_reads):
    source = write(tmp_path / "c.zarr", a=(1, 40, 30))
    shutil.rmtree(source.gridded.copies.scratch.location)
    with pytest.warns(UserWarning, match="decoded again .* cannot see .* TMPDIR"):
        assert_array_equal(source.X.compute(), expected_rows(source))


def test_a_damaged_chunk_is_named_while_it_is_copied(tmp_path, chunk_reads):
    source = write(tmp_path / "c.zarr", a=(1, 40, 30))
    rot(tmp_path / "c.zarr/a/c/3/0/0")
    with pytest.raises(OSError, match=r"Cannot read a of .*c\.zarr"):
        source.X.compute()


def test_workers_share_one_copy(tmp_path, chunk_reads, client):
    source = write(tmp_path / "c.zarr", a=(1, 40, 30))
    assert_array_equal(source.X.compute(), expected_rows(source))
    for chunk in tmp_path.glob("c.zarr/a/c/*/0/0"):
        rot(chunk)
    assert_array_equal(source.X.compute(), expected_rows(source))


def test_commands_decode_features_targets_and_coordinates_once(cli, chunk_reads):
    plane = ("y", "x")
    data = xr.Dataset(
        {"a": (("time", *plane), VALUES), "height": (plane, 1.0 * VALUES[0])},
        {"lat": (plane, 0.5 * VALUES[1])},
    )
    data["height"][1::2] = np.nan
    chunks = {"a": (1, 40, 30), "height": (40, 30), "lat": (40, 30)}
    encoding = {name: {"chunks": sides} for name, sides in chunks.items()}
    data.to_zarr("c.zarr", consolidated=False, encoding=encoding)
    settings = "--set n_components=10 --set gamma=0.1 --variables a --feature-dim time"
    for command in (
        f"fit xnv-regressor c.zarr m.zarr --target height {settings}",
        "predict m.zarr c.zarr p.zarr",
        "suggest m.zarr c.zarr -n 2",
    ):
        chunk_reads.clear()
        result = cli(command)
        assert result.code == 0, result.err
        assert {count for key, count in chunk_reads.items() if key[:2] in ("a/", "he", "la")} == {1}
    predicted = xr.open_zarr("p.zarr")["prediction"]
    expected = dxnv.load("m.zarr").predict(VALUES.reshape(6, -1).T.astype("f4"))
    assert_allclose(predicted.values.ravel(), expected, rtol=1e-4)
    assert_array_equal(predicted["lat"], data["lat"])


def test_commands_and_pipelines_keep_their_copies_beside_the_output(cli, chunk_reads, monkeypatch):
    def noting(scratch, *arguments):
        folders.add(Path(scratch.location).relative_to(Path.cwd()))
        put(scratch, *arguments)

    folders, put = set(), Scratch.write
    monkeypatch.setattr(Scratch, "write", noting)
    write("c.zarr", a=(1, 40, 30))
    Path("plots.csv").write_text("y,x,v\n" + "".join(f"{at},{at},{at}\n" for at in range(20)))
    data = {"path": "c.zarr", "labels": "plots.csv", "feature_dim": "time"}
    model = {"method": "nystrom-regressor", "n_components": 5}
    dxnv.run({"output": "run", "data": data, "model": model})
    assert {count for key, count in chunk_reads.items() if key.startswith("a/")} == {1}
    assert cli("predict run/model.zarr c.zarr p.csv").code == 0
    assert sorted(str(folder.parent) for folder in folders) == [".", "run"]
    assert not any(folder.exists() for folder in folders)
