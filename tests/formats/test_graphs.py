import gzip
import os
import shutil
import warnings
from unittest import mock

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import dxnv
from dxnv import Graphs, read_graphs
from tests.support.graphs import labelled, random_graphs, stored
from tests.support.sizes import shrunk


def assert_same(found, expected):
    spans = [one._arrays.span(one._span.start, one._span.stop) for one in (found, expected)]
    for name, values in vars(spans[0]).items():
        assert_array_equal(values, getattr(spans[1], name), err_msg=name)


@pytest.fixture(params=["memory", "store"])
def read(request, tmp_path):
    def imported(path, **options):
        with dxnv.read(path, **options) as data, warnings.catch_warnings(action="ignore"):
            data.save(tmp_path / "imported.zarr", overwrite=True)
        return read_graphs(tmp_path / "imported.zarr")

    with shrunk(
        chunk_rows=16,
        molecule_batch_rows=2,
        first_text_bytes=50,
        text_bytes=50,
        edge_chunk_bytes=50,
        edge_group_keys=20,
        edge_sampling_step=2,
    ):
        yield read_graphs if request.param == "memory" else imported
    assert not list(tmp_path.glob("*partial*"))


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    "key",
    [3, -1, slice(2, 9), slice(9, 2), slice(None, None, -3), [7, 0, 7], np.arange(12) % 2 > 0],
)
def test_indexing_picks_graphs_and_their_targets(key, lazy, tmp_path):
    plain = random_graphs(13)
    graphs = labelled(plain, target=np.arange(13.0))
    graphs = stored(graphs, tmp_path / "g") if lazy else graphs
    numbers = np.atleast_1d(np.arange(1, 13)[key])
    assert_same(graphs[1:][key], labelled([plain[number] for number in numbers]))
    assert_array_equal(graphs[1:][key].target, numbers)
    assert [one.n_nodes for one in graphs[1:]] == [len(graph) for graph in plain[1:]]


def test_an_edge_listed_once_both_ways_or_twice_is_one_edge():
    once = Graphs([0, 1, 1], [1], edge_labels=["x"])
    assert_same(Graphs([0, 1, 2], [1, 0], edge_labels="xx"), once)
    assert_same(Graphs([0, 2, 2], [1, 1], edge_labels="xx"), once)
    directed = nx.MultiDiGraph(
        [(0, 1, {"kind": "x"}), (0, 1, {"kind": "x"}), (1, 0, {"kind": "x"})]
    )
    assert_same(Graphs.from_networkx(directed, edge_label="kind"), once)
    assert once.n_edge_ends == 2


def test_labels_are_compared_by_their_text():
    assert_same(
        Graphs([0, 0, 0], [], node_labels=[6, 7.0]), Graphs([0, 0, 0], [], node_labels="67")
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Graphs([0, 1], [1]), "Node 0 has an edge to 1, which is not in its graph"),
        (lambda: Graphs([0, 1], [-1]), "not in its graph"),
        (lambda: Graphs([0, 1, 1], [1], [0, 1, 2]), "not in its graph"),
        (lambda: Graphs([0, 2, 1], [1]), "indptr must rise"),
        (lambda: Graphs([0, 0], [], node_labels="ab"), "2 entries, where 1"),
        (lambda: Graphs([0, 0], [], node_labels=[{1}]), "A label must be"),
        (lambda: Graphs([0, 0], [], target=[1, 2]), "for 1 graphs"),
        (lambda: Graphs.from_networkx([nx.path_graph(2)], "atom"), "Node 0 of graph 0 has no"),
    ],
)
def test_malformed_arrays_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


TU = {
    "A": "1, 3\n3, 1\n2, 4\n",
    "graph_indicator": "1\n2\n1\n2\n2\n",
    "graph_labels": "-1\n1\n1\n",
    "node_labels": "C\nN\nO\nN\nS\n",
    "edge_labels": "1\n1\n2\n",
}


def tudataset(folder, **changes):
    folder.mkdir()
    for part, text in (TU | changes).items():
        if text is not None:
            (folder / f"T_{part}.txt").write_text(text, newline="\r\n")
    return folder


@pytest.mark.parametrize("zipped", [False, True])
def test_a_tudataset_is_read_whatever_the_order_of_its_nodes(read, zipped, tmp_path):
    path = tudataset(tmp_path / "T")
    graphs = read(shutil.make_archive(path, "zip", tmp_path, "T") if zipped else path)
    labels = {"node_labels": "CONNS", "edge_labels": [1, 2]}
    assert_same(graphs, Graphs([0, 1, 1, 2, 2, 2], [1, 3], [0, 2, 5, 5], **labels))
    assert graphs.target.tolist() == [-1, 1, 1]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"A": "1, 3\n3; x\n"}, "Line 2 of T_A.txt .* but is '3; x'"),
        ({"A": "1, 3\n3, 1\n2"}, "Line 3 of T_A.txt"),
        ({"A": "1, 3\n\n3, 6\n2, 4\n"}, "line 3 of T_A.txt .* outside 1 to 5"),
        ({"A": "1, 3\n3, 1\n1, 2\n"}, "line 3 of T_A.txt .* two different graphs"),
        ({"graph_indicator": "1\n0\n1\n2\n2\n"}, "Line 2 of T_graph_indicator.txt"),
        ({"graph_indicator": None}, "There is no T_graph_indicator.txt"),
        ({"node_labels": "C\nN\n"}, "ends at line 2, but there are 5 nodes"),
        ({"node_labels": "C\n\nO\nN\nS\n"}, "Line 2 of T_node_labels.txt .* is empty"),
        ({"graph_labels": "1\n"}, "ends at line 1, but there are 2 graphs"),
    ],
)
def test_a_malformed_tudataset_is_refused_with_its_line(read, changes, message, tmp_path):
    with pytest.raises((ValueError, OSError), match=message):
        read(tudataset(tmp_path / "T", **changes))


@pytest.mark.parametrize(
    ("name", "n_graphs", "n_nodes", "n_edges"),
    [("MUTAG", 188, 3371, 3721), ("IMDB-BINARY", 1000, 19_773, 96_531)],
)
def test_published_sets_have_their_published_sizes(public_data, name, n_graphs, n_nodes, n_edges):
    graphs = read_graphs(public_data / "graphs" / f"{name}.zip")
    assert (len(graphs), graphs.n_nodes, graphs.n_edge_ends) == (n_graphs, n_nodes, 2 * n_edges)


ENDS = np.r_[np.random.default_rng(0).integers(0, 40, (90, 2)), np.c_[[7] * 60, range(60)]]


@pytest.mark.parametrize("spread", [1, 10**12])
@pytest.mark.parametrize(
    ("head", "line"),
    [("# Nodes: 60\n", "{}\t{}\r\n"), ("from,to\n", "{}.0,{}\n"), ("% x\n\n", " {} {} -0.5 t\n")],
)
def test_an_edge_list_is_one_graph_of_the_ids_that_appear(read, head, line, spread, tmp_path):
    text = head + "".join(line.format(*pair) for pair in spread * ENDS)
    (tmp_path / "edges.gz").write_bytes(gzip.compress(text.rstrip().encode()))
    graph, expected = read(tmp_path / "edges.gz"), nx.empty_graph(60)
    expected.add_edges_from(ENDS.tolist())
    assert_same(graph, Graphs.from_networkx([expected]))
    assert_array_equal(graph.node_ids, spread * np.arange(60))


@pytest.mark.parametrize(
    "line", ["3", "3 x", "3 4.5", "3 4.000", "#REF! 4", "-3 4", "3 4 5 6", "3 " + "9" * 19]
)
def test_a_malformed_edge_is_refused_with_its_line(read, line, tmp_path):
    (tmp_path / "edges.txt").write_text("# c\n" + "1 2\n" * 40 + f"{line}\n1 2\n")
    with pytest.raises(ValueError, match="Line 42 of"):
        read(tmp_path / "edges.txt")


def test_a_cut_archive_is_refused(read, tmp_path):
    (tmp_path / "edges.gz").write_bytes(gzip.compress(os.urandom(900).hex().encode())[:-99])
    with pytest.raises(OSError, match="cut short"):
        read(tmp_path / "edges.gz")


def test_a_plain_table_is_not_taken_for_graphs(tmp_path):
    (tmp_path / "rows.csv").write_text("a,b,c\n1,2,3\n")
    with pytest.raises(ValueError, match="no column named SMILES"):
        read_graphs(tmp_path / "rows.csv")


SMILES = ["CCO", "c1ccccc1", "[Na+].[Cl-]"]
TABLE = 'name,smiles,y\n"é, x",CCO,0.5\nb,c1ccccc1,\nc,[Na+].[Cl-],-2\n'
SAVED = {
    "plain": TABLE.encode(),
    "marked": TABLE.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": TABLE.encode("utf-16"),
    "windows": TABLE.encode("cp1252"),
    "semicolons": TABLE.replace(",", ";").replace("0.5", "0,5").encode(),
    "minus sign": TABLE.replace("-2", "\N{MINUS SIGN}2").encode(),
    "titled": f"My SMILES list\n\n{TABLE}\n,,\n".encode(),
    "padded": TABLE.replace("smiles,y", " Canonical_SMILES , Y").replace(",\n", " , NA\n").encode(),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_table_reads_the_same_however_it_was_saved(read, content, tmp_path):
    (tmp_path / "t.csv").write_bytes(content)
    graphs = read(tmp_path / "t.csv", target="y")
    assert_same(graphs, Graphs.from_smiles(SMILES))
    assert_array_equal(graphs.target, [0.5, np.nan, -2])


def test_parquet_and_bare_smiles_are_read(read, tmp_path):
    pd.DataFrame({"mol": SMILES, "y": ["b", None, "a"]}).to_parquet(tmp_path / "t.parquet")
    graphs = read(tmp_path / "t.parquet", smiles="mol", target="y")
    assert graphs.target.tolist() == ["b", None, "a"]
    (tmp_path / "t.smi").write_text("".join(f"{text} name\n" for text in SMILES))
    assert_same(read(tmp_path / "t.smi"), Graphs.from_smiles(SMILES))


def test_atoms_and_bonds_have_the_documented_labels():
    atoms, bonds = ["N+1", "O", "O-1", "c", "c", "c", "c", "o"], [2, 1, 1, 1.5, 1.5, 1.5, 1.5, 1.5]
    indptr, indices = [0, 3, 3, 3, 5, 6, 7, 8, 8], [1, 2, 3, 4, 7, 5, 6, 7]
    expected = Graphs(indptr, indices, node_labels=atoms, edge_labels=bonds)
    assert_same(Graphs.from_smiles(["[N+](=O)([O-])c1ccco1"]), expected)


def test_a_bad_smiles_is_reported_and_keeps_its_row_without_a_target(read, tmp_path):
    (tmp_path / "t.csv").write_text("smiles,y\nCC,1\nC(,2\n,3\nC C,4\nCO,5\n")
    with pytest.warns(UserWarning, match=r"3 of 5 SMILES .* row 1 \(line 3, 'C\('\)"):
        graphs = read(tmp_path / "t.csv", target="y")
    assert graphs.valid.tolist() == [True, False, False, False, True]
    assert_array_equal(graphs.target, [1, np.nan, np.nan, np.nan, 5])
    with pytest.warns(UserWarning, match=r"row 1 \(None\)"):
        assert Graphs.from_smiles(["C", None]).valid.tolist() == [True, False]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("smiles,y\nC,1\nC\n", "Line 3 .* 1 field,"),
        ("smiles,y\nC,1\nC,1,5\n", "Line 3 .* 3 fields"),
        ('smiles,y\nC,1\n"C,2\n', "Line 3 .* malformed"),
        ("smiles,y\nC,1\nC,2\nC,3\nC,>10\n", "line 5 .* is '>10'"),
        ("smiles;y\nC;1,200\nC;7\n", "decimals or thousands"),
        ("smiles,z\nC,1\n", "column 'y'"),
        ("smiles,y,y\nC,1,2\n", "several columns named 'y'"),
        ("a_smiles,b_smiles,y\nC,C,1\n", "several columns of SMILES"),
        ("smiles,y\nxyz,1\n", "no SMILES that can be parsed"),
    ],
)
def test_a_malformed_table_is_refused(read, text, message, tmp_path):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        read(tmp_path / "t.csv", target="y")


def test_missing_rdkit_gives_the_install_command():
    with mock.patch.dict("sys.modules", {"rdkit": None}), pytest.raises(OSError, match=r"\[chem\]"):
        Graphs.from_smiles(["C"])
