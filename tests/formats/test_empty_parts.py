"""Folders in which one part has no rows."""

from pathlib import Path

import pytest

import dxnv


@pytest.mark.filterwarnings("ignore:1 of 1 SMILES")
@pytest.mark.parametrize("odd", ["part-0", "part-2"])
@pytest.mark.parametrize(
    ("suffix", "content", "n_rows"),
    [("csv", "smiles\n", 0), ("csv", "smiles\nxx\n", 1), ("csv", "", 0), ("smi", "", 0)],
)
def test_a_part_without_molecules_does_not_stop_a_folder(cli, odd, suffix, content, n_rows):
    Path("parts").mkdir()
    Path(f"parts/part-1.{suffix}").write_text("smiles\nCCO\nCCN\n")
    Path(f"parts/{odd}.{suffix}").write_text(content)
    imported = cli("import parts m.zarr")
    assert imported.code == 0, imported.err
    for graphs in dxnv.read_graphs("m.zarr"), dxnv.read_graphs("parts"):
        assert (len(graphs), graphs.valid.sum()) == (2 + n_rows, 2)


@pytest.mark.parametrize("odd", ["0.txt", "2.txt"])
@pytest.mark.parametrize("content", ["", "# Nodes: 0 Edges: 0\n", "from,to\n"])
def test_an_empty_edge_list_does_not_stop_a_folder(cli, odd, content):
    Path("parts").mkdir()
    Path("parts/1.txt").write_text("from,to\n" + "1,2\n2,3\n" * 5)
    Path("parts", odd).write_text(content)
    imported = cli("import parts g.zarr")
    assert imported.code == 0, imported.err
    for graphs in dxnv.read_graphs("g.zarr"), dxnv.read_graphs("parts"):
        assert (len(graphs), graphs.n_nodes) == (2, 3)


def test_a_file_of_no_bytes_does_not_stop_a_folder_of_tables(cli):
    Path("parts").mkdir()
    Path("parts/part-0.csv").touch()
    Path("parts/part-1.csv").write_text("a,b\n1.5,2\n3,4\n")
    assert cli("import parts t.zarr").code == 0
    assert dxnv.open_dataset("t.zarr")[0].shape == (2, 2)
