import numpy as np
import pytest

import dxnv
from dxnv.data.graphs import as_graphs

IDS = [[10, 20], [3, 5, 7], [40, 41]]


@pytest.fixture(params=["files", "store"])
def graphs(request, cli, tmp_path):
    for number, ids in enumerate(IDS):
        (tmp_path / f"{number}.edges").write_text("".join(f"{ids[0]} {id}\n" for id in ids[1:]))
    if request.param == "files":
        return dxnv.read_graphs("*.edges")
    assert cli("import *.edges g.zarr --format edges").code == 0
    return dxnv.read_graphs("g.zarr")


def test_node_ids_follow_their_graphs(graphs):
    for key in [2, 0, 2], [False, True, True], slice(None, None, -2), []:
        expected = [id for at in np.arange(3)[key] for id in IDS[at]]
        assert graphs[key].node_ids.tolist() == expected
    assert graphs[1:][[1]].node_ids.tolist() == IDS[2]
    assert [graph.node_ids.tolist() for graph in graphs] == IDS
    assert as_graphs([graphs[2], graphs[:1]]).node_ids.tolist() == IDS[2] + IDS[0]


def test_joined_graphs_keep_their_targets_if_all_have_one():
    labelled = dxnv.Graphs([0, 0, 0], [], [0, 1, 2], target=[3, 4])
    assert as_graphs([labelled[1], labelled]).target.tolist() == [4, 3, 4]
    assert as_graphs([labelled, dxnv.Graphs([0, 0], [])]).target is None


def test_only_hydrogens_that_cannot_be_implicit_are_nodes():
    pytest.importorskip("rdkit")
    sizes = {"[H]C": 1, "[13CH4]": 1, "[2H]C": 2, "[H+].[Cl-]": 2, "[H]/N=C/C": 4}
    assert [graph.n_nodes for graph in dxnv.Graphs.from_smiles(sizes)] == list(sizes.values())
