"""The table of file formats is the one place that a new format is declared."""

import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import dxnv
from dxnv.data.file_formats import FORMATS, FileFormat
from dxnv.formats.description import Batch, Table, default_names
from dxnv.formats.tables.table_import import write_columns


class Digits(Table):
    has_header = False

    def __init__(self, file, expected):
        self.location = file.location
        self._rows = [list(line.strip()) for line in file.lines]
        self.names = default_names(len(self._rows[0]))

    def batches(self, wanted, numeric):
        columns = {at: pa.array([row[at] for row in self._rows]) for at in wanted}
        yield Batch(columns, len(self._rows), self.place_from(0))


@pytest.mark.parametrize("arguments", ["rows.digits d.zarr", "rows.txt d.zarr --format digits"])
def test_a_row_in_the_table_adds_a_format(cli, tmp_path, monkeypatch, arguments):
    digits = FileFormat(lambda file: file.location.endswith(".digits"), Digits, write_columns)
    monkeypatch.setitem(FORMATS, "digits", digits)
    (tmp_path / arguments.split()[0]).write_text("123\n456\n")
    assert cli(f"import {arguments} --target -1 --missing 5").code == 0
    X, y = dxnv.open_dataset("d.zarr")
    assert_array_equal(X, [[1, 2], [4, float("nan")]])
    assert_array_equal(y, [3, 6])


def test_an_unknown_format_is_refused_by_commands_and_pipelines(cli):
    assert "Unknown format 'cvs'. Did you mean 'csv'?" in cli("import t.csv d --format cvs").err
    data, model = {"path": "t.csv", "format": "cvs"}, {"method": "xnv-regressor"}
    with pytest.raises(ValueError, match="In data: Unknown format 'cvs'"):
        dxnv.run({"output": "run", "data": data, "model": model})
