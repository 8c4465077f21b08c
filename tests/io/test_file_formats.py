"""The table of file formats is the one place that a new format is declared."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dxnv
from dxnv.io.file_formats import FORMATS, FileFormat


def write_digits(store, files, reading, reference, tick):
    (file,) = files
    with open(file.location) as lines:
        store.put("X", np.array([list(line.strip()) for line in lines], float))


@pytest.mark.parametrize("arguments", ["rows.digits d.zarr", "rows.txt d.zarr --format digits"])
def test_a_row_in_the_table_adds_a_format(cli, tmp_path, monkeypatch, arguments):
    digits = FileFormat(lambda file, _: file.location.endswith(".digits"), write_rows=write_digits)
    monkeypatch.setitem(FORMATS, "digits", digits)
    (tmp_path / arguments.split()[0]).write_text("123\n456\n")
    assert cli(f"import {arguments}").code == 0
    assert_array_equal(dxnv.open_dataset("d.zarr")[0], [[1, 2, 3], [4, 5, 6]])


def test_an_unknown_format_is_refused_by_commands_and_pipelines(cli):
    assert "Unknown format 'cvs'. Did you mean 'csv'?" in cli("import t.csv d --format cvs").err
    data, model = {"path": "t.csv", "format": "cvs"}, {"method": "xnv-regressor"}
    with pytest.raises(ValueError, match="In data: Unknown format 'cvs'"):
        dxnv.run({"output": "run", "data": data, "model": model})
