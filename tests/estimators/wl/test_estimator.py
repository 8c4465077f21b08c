import doctest
import os
import subprocess
import sys
from unittest import mock

import dask.array as da
import networkx as nx
import numpy as np
import pytest
import zarr
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import dxnv
from dxnv import Graphs, WeisfeilerLehman, wl_distinguishes, wl_kernel
from dxnv.estimators.wl import relabelling
from dxnv.estimators.wl.estimator import relabelling_of
from tests.support import oracles
from tests.support.graphs import labelled, random_graphs, stored
from tests.support.sizes import shrunk

PLAIN = random_graphs(40)
GRAPHS = labelled(PLAIN, target=np.arange(40.0))
KERNELS = ["linear", "cosine", "tanimoto", "minmax"]
seeds = st.integers(0, 2**16)


def plain_kernel(name, A, B):
    if name == "minmax":
        least, most = (pick(A[:, None], B).sum(axis=2) for pick in (np.minimum, np.maximum))
        return least / np.maximum(most, 1)
    return oracles.kernel_matrix(name, A, B)


def same(first, second):
    return first.shape == second.shape and not (first != second).nnz


@given(seeds, st.integers(0, 4), st.booleans())
def test_the_features_are_those_of_a_dictionary(seed, n_iter, edge_labels):
    plain = [*random_graphs(12, seed), PLAIN[0]]
    expected = oracles.wl_counts(plain, n_iter, "bond" if edge_labels else None)
    features = WeisfeilerLehman(n_iter, edge_labels=edge_labels).fit_transform(labelled(plain))
    assert sorted(features.toarray().T.tolist()) == sorted(expected.T.tolist())


@given(seeds, st.sampled_from(KERNELS), st.booleans())
def test_the_kernels_are_those_of_the_counts(seed, kernel, edge_labels):
    plain = [*random_graphs(30, seed), PLAIN[0]]
    counts = oracles.wl_counts(plain, 2, "bond" if edge_labels else None)
    graphs, expected = labelled(plain), plain_kernel(kernel, counts, counts)
    assert_allclose(wl_kernel(graphs, None, 2, kernel, edge_labels), expected, atol=1e-12)
    assert_allclose(wl_kernel(graphs[:7], graphs[7:], 2, kernel, edge_labels), expected[:7, 7:])


def test_counts_too_large_for_float32_stay_exact():
    ring = nx.cycle_graph(5001)
    assert wl_kernel([ring, ring], n_iter=2).tolist() == [[3 * 5001**2] * 2] * 2


@given(seeds)
def test_the_order_of_nodes_and_edges_changes_nothing(seed):
    rng, shuffled = np.random.default_rng(seed), [nx.Graph() for _ in PLAIN]
    for graph, copy in zip(PLAIN, shuffled, strict=True):
        copy.add_nodes_from((node, graph.nodes[node]) for node in rng.permutation(len(graph)))
        copy.add_edges_from((b, a, data) for a, b, data in reversed(list(graph.edges(data=True))))
    model = WeisfeilerLehman(edge_labels=True).fit(GRAPHS)
    assert same(model.transform(labelled(shuffled)), model.transform(GRAPHS))
    assert not any(map(wl_distinguishes, PLAIN[:5], shuffled))


@settings(max_examples=8)
@given(seeds, st.integers(3, 60), st.sampled_from([None, 7]), st.booleans())
@example(0, 10, None, True)
def test_partitions_change_nothing(seed, size, n_features, edge_labels):
    hub = nx.star_graph(12)
    nx.set_node_attributes(hub, "C", "label")
    nx.set_edge_attributes(hub, 1, "bond")
    graphs = labelled([*random_graphs(3, seed), hub])
    whole = WeisfeilerLehman(2, n_features, edge_labels)
    parted = WeisfeilerLehman(2, n_features, edge_labels, partition_size=size)
    with mock.patch.object(relabelling, "next_labels", wraps=relabelling.next_labels) as relabelled:
        assert same(parted.fit_transform(graphs), whole.fit_transform(graphs))
    # Only partitions go through that name. The hub has 13 nodes and 24 edge ends.
    assert relabelled.called or size >= 37
    assert_array_equal(parted.node_labels(graphs), whole.node_labels(graphs))


def test_nodes_share_a_label_exactly_where_their_subtrees_are_equal(tmp_path):
    rounds = [oracles.wl_labels(graph, 2) for graph in PLAIN]
    expected = [labels[step][node] for labels in rounds for node in labels[0] for step in range(3)]
    found = WeisfeilerLehman(2).node_labels(GRAPHS)
    assert len(set(zip(found.flat, expected, strict=True))) == len(set(expected))
    assert len(set(found.flat)) == len(set(expected))
    assert_array_equal(WeisfeilerLehman(2).node_labels(GRAPHS, tmp_path / "labels"), found)


@pytest.mark.usefixtures("client")
def test_enron_in_sixteen_partitions_on_workers_equals_one(public_data, tmp_path):
    graph = dxnv.read_graphs(public_data / "graphs" / "Email-Enron.txt.gz")
    assert (graph.n_nodes, graph.n_edge_ends) == (36_692, 367_662)
    lazy, whole = stored(graph, tmp_path / "enron"), WeisfeilerLehman()
    parted = WeisfeilerLehman(partition_size=25_500, store=tmp_path / "scratch")
    with relabelling_of(parted, lazy)._partitioned(0) as parts:
        assert len(parts) == 16
    assert same(parted.fit_transform(lazy).compute(), whole.fit_transform(graph))
    assert_array_equal(parted.node_labels(lazy), whole.node_labels(graph))
    assert not os.listdir(tmp_path / "scratch")


@pytest.mark.usefixtures("client")
def test_a_store_gives_the_same_features_lazily_and_they_can_be_stored(tmp_path):
    graphs, model = (
        stored(GRAPHS, tmp_path / "g"),
        WeisfeilerLehman(2, None, True, partition_size=99),
    )
    expected = WeisfeilerLehman(2, None, True).fit_transform(GRAPHS)
    features = model.fit_transform(graphs)
    assert isinstance(features, da.Array)
    assert features.numblocks[0] > 3
    assert same(features.compute(), expected)
    for _ in range(2):
        model.write_features(graphs[5:], tmp_path / "features", overwrite=True)
    X, y = dxnv.open_dataset(tmp_path / "features")
    assert same(X.compute(), expected[5:])
    assert_array_equal(y, range(5, 40))


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_kernel_is_written_in_blocks(kernel, tmp_path):
    graphs = stored(GRAPHS, tmp_path / "g")
    with shrunk(gram_block_graphs=16):
        matrix = wl_kernel(graphs[3:], GRAPHS[:20], kernel=kernel, out=tmp_path / "k")
    assert zarr.open_array(tmp_path / "k" / "kernel").nchunks_initialized == 3 * 2
    assert_allclose(matrix.compute(), wl_kernel(GRAPHS, kernel=kernel)[3:, :20])


def molecules(*strings):
    return Graphs.from_smiles(strings)


def test_small_molecules_have_the_kernels_worked_out_by_hand():
    assert wl_kernel(molecules("CO"), molecules("CS"), 2, "cosine") == pytest.approx(1 / 6)
    assert wl_kernel(molecules("C", "CO.[Na]"), n_iter=2).diagonal().tolist() == [3, 9]
    for edge_labels, expected in (True, 1 / 3), (False, 1):
        found = wl_kernel(molecules("CO"), molecules("C=O"), 2, "cosine", edge_labels)
        assert found == pytest.approx(expected)


def test_unseen_labels_are_dropped_from_a_vocabulary_but_count_when_hashed():
    exact, hashed = (WeisfeilerLehman(2, width).fit(molecules("CO")) for width in (None, 2**24))
    assert exact.transform(molecules("CS")).sum() == 1
    assert hashed.transform(molecules("CS")).sum() == 6


def test_a_graph_without_nodes_is_a_row_of_zeros():
    graphs = Graphs.from_networkx([nx.Graph(), nx.path_graph(2), nx.Graph()])
    assert WeisfeilerLehman(1).fit_transform(graphs).toarray().tolist() == [[0, 0], [2, 2], [0, 0]]
    for kernel in KERNELS[1:]:
        assert_array_equal(wl_kernel(graphs, kernel=kernel), np.diag([0, 1, 0]))
    assert wl_kernel(graphs[:1]).tolist() == [[0]]
    assert wl_kernel(graphs[:0], graphs).shape == (0, 3)


@pytest.mark.slow
def test_the_hash_is_the_stored_formats_in_any_process():
    code = (
        "import dxnv; graphs = dxnv.Graphs([0, 1, 1], [1], node_labels='CO', edge_labels=[2]);"
        "print(dxnv.WeisfeilerLehman(1, edge_labels=True).node_labels(graphs)[0].tolist())"
    )
    environment = os.environ | {"PYTHONHASHSEED": "123"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert printed.strip() == str(oracles.wl_hashes("C", "O", "2"))


def test_the_isomorphism_test_runs_until_the_labels_settle():
    paths = [nx.disjoint_union(nx.path_graph(size), nx.path_graph(60 - size)) for size in (29, 30)]
    assert wl_distinguishes(*paths)
    assert not wl_distinguishes(nx.cycle_graph(6), nx.disjoint_union(*[nx.cycle_graph(3)] * 2))
    assert wl_distinguishes(nx.Graph(), nx.path_graph(1))
    assert wl_distinguishes(molecules("CO"), molecules("C=O"))
    assert not wl_distinguishes(molecules("OCC"), molecules("CCO"))


@pytest.mark.parametrize("learner", [dxnv.XNVRegressor, dxnv.NystromRegressor])
@pytest.mark.parametrize("lazy", [False, True])
def test_learners_take_the_features_with_a_mixture_and_are_saved_with_them(learner, lazy, tmp_path):
    plain = random_graphs(300, seed=1, most_nodes=15)
    y = np.array([sum(label == "O" for _, label in graph.nodes("label")) for graph in plain], float)
    graphs = stored(labelled(plain), tmp_path / "g") if lazy else labelled(plain)
    features = WeisfeilerLehman(1, 2**24, partition_size=2000)
    model = make_pipeline(features, learner(50, random_state=0)).fit(graphs[:200], y[:200])
    assert model[-1].kernel_ == "minmax+matern"
    assert sparse.issparse(model[-1].predictor_.expansion.basis.points)
    assert model.score(graphs[200:], y[200:]) > 0.8
    dxnv.save(model, tmp_path / "m")
    assert_array_equal(dxnv.load(tmp_path / "m").predict(graphs), model.predict(graphs))


def test_scikit_learn_cross_validates_a_pipeline_on_mutag(public_data):
    graphs = dxnv.read_graphs(public_data / "graphs" / "MUTAG.zip")
    model = make_pipeline(WeisfeilerLehman(), SVC(kernel="linear", C=0.01))
    assert cross_val_score(model, graphs, graphs.target, error_score="raise").mean() > 0.8


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: WeisfeilerLehman().fit(np.ones((3, 2))), "Expected graphs, but got rows"),
        (lambda: WeisfeilerLehman(-1).fit(GRAPHS), "'n_iter' parameter"),
        (lambda: WeisfeilerLehman(edge_labels=True).fit(PLAIN), "have no edge labels"),
        (lambda: WeisfeilerLehman().fit([nx.Graph()]), "no nodes"),
        (lambda: wl_kernel(GRAPHS, kernel="rbf"), "'kernel' parameter of wl_kernel"),
        (lambda: wl_distinguishes(GRAPHS, GRAPHS[0]), "hold 40 and 1"),
        (lambda: dxnv.NystromFeatures().fit(GRAPHS), "WeisfeilerLehman.* makes rows of graphs"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("public", [WeisfeilerLehman, wl_kernel])
def test_docstring_example_runs(public):
    example = doctest.DocTestParser().get_doctest(public.__doc__, {}, public.__name__, None, None)
    assert doctest.DocTestRunner().run(example)[:2] == (0, 3)
