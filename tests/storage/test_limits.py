import json
from pathlib import Path

import numpy as np
import pytest
import zarr

import dxnv


def nested(levels):
    return "[" * levels + "]" * levels


def refusal(cli, line):
    result = cli(line)
    assert result.code == 2, result.err
    return result.err


@pytest.mark.parametrize(
    "text",
    [f"a = {nested(150)}", f"a = {nested(5000)}", "a" + ".a" * 10**5 + "=1", "a=" + "{a=" * 5000],
    ids=["deep", "deeper than the stack", "dotted key", "tables"],
)
def test_a_deeply_nested_pipeline_is_refused(cli, text):
    Path("job.toml").write_text(text)
    assert "job.toml is nested more than 100 levels" in refusal(cli, "run job.toml")


@pytest.mark.parametrize("levels", [150, 5000])
def test_deep_settings_records_and_attributes_are_refused(cli, levels):
    Path("run").mkdir()
    Path("run/run.json").write_text(nested(levels))
    for name, node in ("group.zarr", "."), ("array.zarr", "X"):
        zarr.create_group(name).create_array("X", data=np.ones((2, 2)))
        metadata = Path(name, node, "zarr.json")
        text = json.dumps(json.loads(metadata.read_text()) | {"attributes": {"a": "@"}})
        metadata.write_text(text.replace('"@"', nested(levels)))
    setting = f"fit auto-regressor a b --set random_state={nested(levels)}"
    for line in "status run", "inspect group.zarr", "inspect array.zarr", setting:
        assert "is nested more than 100 levels" in refusal(cli, line)


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ({"shape": (10**9, 2), "chunks": (8, 2)}, "125,000,000 chunks"),
        ({"shape": (10**9, 2), "chunks": (1, 2), "shards": (10**6, 2)}, "1,000,000,000 chunks"),
        ({"shape": (10**9, 2), "chunks": (10**9, 2)}, "8,000,000,000 bytes in a chunk"),
        ({"shape": (10**12, 2), "chunks": (10**6, 2)}, "1,000,000,000,000 rows"),
        ({"shape": (2, 10**9), "chunks": (1, 10**6)}, "1,000,000,000 columns"),
    ],
)
def test_a_store_past_a_limit_is_refused(cli, layout, message):
    zarr.create_group("big.zarr").create_array("X", dtype="f4", **layout)
    for place in "big.zarr", "big.zarr/X":
        assert f"big.zarr/X has {message}" in refusal(cli, f"inspect {place}")


def test_ten_billion_rows_are_within_the_limits(tmp_path):
    layout = {"shape": (10**10, 16), "chunks": (2**17, 16), "fill_value": np.nan}
    zarr.create_group(tmp_path).create_array("X", dtype="f4", **layout)
    assert dxnv.open_dataset(tmp_path)[0].shape == (10**10, 16)


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ({"shape": (-4, -2)}, "declares the shape (-4, -2)"),
        ({"shape": (2, 10**9)}, "1,000,000,000 columns"),
        ({"shape": (10**9, 2), "fortran_order": True}, "too small for its shape"),
        ({"descr": "<U100000000"}, "bytes in a row"),
    ],
)
def test_an_impossible_numpy_header_is_refused(cli, header, message):
    with open("rows.npy", "wb") as file:
        usual = {"descr": "<f8", "fortran_order": False, "shape": (4, 2)}
        np.lib.format.write_array_header_1_0(file, usual | header)
        file.write(bytes(64))
    error = refusal(cli, "import rows.npy out.zarr")
    assert ("rows.npy" in error, message in error) == (True, True), error


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"shape": [2, -2]}, "declares the shape"),
        ({"shape": [10**9, 2]}, "do not fit its shape"),
        ({"indptr": [0, 10**12, 2]}, "never fall"),
        ({"indptr": [0, 1, 10**12]}, "entries in a row"),
    ],
)
def test_an_impossible_sparse_matrix_is_refused(cli, change, message):
    parts = {"data": [1.0, 1.0], "indices": [0, 1], "indptr": [0, 1, 2], "shape": [2, 2]}
    np.savez("rows.npz", format=b"csr", **parts | change)
    assert message in refusal(cli, "import rows.npz out.zarr")
