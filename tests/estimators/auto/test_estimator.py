"""The estimators that choose a method."""

import json
import re
from dataclasses import replace
from pathlib import Path

import dask.array as da
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.pipeline import make_pipeline

import dxnv
from dxnv.engine.memory import DataShape
from tests.support.sources import Counted, cut, small_blocks

RNG = np.random.default_rng(0)
X = RNG.normal(size=(3000, 4))
Y = np.sin(2 * X[:, 0]) * X[:, 1] + 0.05 * RNG.normal(size=3000)
SHAPE = DataShape(n_rows=10**7, n_columns=16, row_bytes=64)
GRAPHS = [nx.gnm_random_graph(10, 10 + seed % 12, seed) for seed in range(60)]
N_EDGES = 10.0 + np.arange(60) % 12


@pytest.fixture
def many_are_few(shrink):
    """Over 100 labels count as many, which keeps the fits quick."""
    shrink(auto_few_labels=50, auto_most_xnv_labels=100)


@pytest.mark.parametrize(
    ("changes", "has_store", "expected"),
    [
        ({"n_labelled": 200}, False, "xnv, because 200 labels are few"),
        ({"n_labelled": 5000}, False, "falk (metric='learned', local_model='ridge'), because"),
        ({"n_labelled": 10**7}, True, "falk (metric='learned', local_model='ridge', n_neighbors"),
        ({"n_labelled": 10**7}, False, "nystrom (metric='learned'), because 10,000,000 labels"),
        ({"n_labelled": 10**7, "n_columns": 768, "row_bytes": 3072}, True, "nystrom"),
        ({"n_labelled": 400, "is_sparse": True}, False, "xnv"),
        ({"n_labelled": 401, "is_sparse": True}, False, "nystrom, because"),
        ({"n_labelled": 5000, "n_columns": 1001}, False, "nystrom, because"),
        ({"n_labelled": 5000, "n_classes": 100}, False, "falk (metric='learned'), because"),
        ({"n_labelled": 5000, "n_targets": 100}, False, "nystrom (metric='learned'), because"),
    ],
)
def test_the_shape_decides_where_it_can(changes, has_store, expected):
    chosen = dxnv.AutoRegressor(store="folder" if has_store else None)._choice(
        replace(SHAPE, **changes)
    )
    assert str(chosen).startswith(expected)
    assert chosen.partner is None


def test_a_stack_that_keeps_only_xnv_is_xnvs_own_model():
    y = np.where(np.arange(600) < 40, Y[:600], np.nan)
    model, xnv = dxnv.AutoRegressor(0).fit(X[:600], y), dxnv.XNVRegressor(random_state=0)
    assert_array_equal(model.predict_interval(X), xnv.fit(X[:600], y).predict_interval(X))
    assert_array_equal(model.suggest(X, 5), xnv.suggest(X, 5))
    assert model.member_weights_ == xnv.member_weights_


@pytest.mark.usefixtures("many_are_few")
def test_a_stack_that_keeps_only_falk_is_its_own_model_and_a_refit_forgets_the_other_method(
    tmp_path,
):
    model = dxnv.AutoRegressor(0, store=tmp_path).fit(X[:30], Y[:30])
    rows = Counted(X[:300], 100)
    model.fit(rows.lazy, cut(Y[:300], [7]))
    falk = dxnv.FaLKRegressor(metric="learned", local_model="ridge", random_state=0)
    assert_allclose(model.predict(X), falk.fit(X[:300], Y[:300]).predict(X), atol=1e-6)
    assert (rows.passes, hasattr(model, "correlations_"), model.n_models_) == (2, False, 1)
    assert len(list(tmp_path.iterdir())) == 1
    assert_array_equal(model.suggest(X, 5), falk.suggest(X, 5))


@pytest.mark.slow
@pytest.mark.parametrize("cls", [dxnv.AutoRegressor, dxnv.AutoClassifier])
def test_between_few_and_many_the_method_of_most_weight_leads(tmp_path, cls):
    y = np.digitize(Y, [-2, 0]) if cls is dxnv.AutoClassifier else Y
    others = Counted(X[700:], 1000)
    model = cls(0).fit(X[:700], y[:700], X_unlabeled=others.lazy)
    stacked = re.findall(r"(\d+)% (\w+)", model.method_)
    methods = [name for _, name in stacked if name in ("xnv", "falk")]
    assert model.method_.startswith(methods[0])
    assert sum(int(share) for share, _ in stacked) == pytest.approx(100, abs=2)
    assert (model.n_samples_seen_, model.n_labeled_, others.passes) == (3000, 700, 2)
    assert hasattr(model, "n_models_") != hasattr(model, "correlations_")
    assert model.score(X[700:], y[700:]) > 0.85
    dxnv.save(model, tmp_path / "m")
    assert_array_equal(dxnv.load(tmp_path / "m").suggest(X, 5), model.suggest(X, 5))


@pytest.mark.slow
def test_the_method_that_wins_on_held_out_rows_is_better_on_new_ones():
    y = np.sin(4 * X[:, 0]) * np.cos(4 * X[:, 1])
    model = dxnv.AutoRegressor(0).fit(X[:1800], y[:1800])
    xnv = dxnv.XNVRegressor(random_state=0).fit(X[:1800], y[:1800])
    assert model.method_.startswith("falk")
    assert model.score(X[1800:], y[1800:]) > xnv.score(X[1800:], y[1800:])


@pytest.mark.usefixtures("many_are_few")
def test_without_a_store_too_many_rows_get_nystrom_and_a_warning(shrink):
    shrink(auto_held_bytes=1000)
    with pytest.warns(UserWarning, match="The method is nystrom.* pass store="):
        assert dxnv.AutoRegressor(0).fit(X[:300], Y[:300]).score(X, Y) > 0.8


@pytest.mark.usefixtures("many_are_few")
def test_sparse_rows_of_few_columns_give_the_dense_model():
    rows = np.where(abs(X[:300]) > 0.3, X[:300], 0)
    expected = dxnv.AutoRegressor(0).fit(rows, Y[:300]).predict(rows)
    with small_blocks():
        for source in sparse.csr_array(rows), cut(rows, [5, 5, 99]).map_blocks(sparse.csr_array):
            found = dxnv.AutoRegressor(0).fit(source, Y[:300]).predict(source)
            assert isinstance(found, da.Array) == isinstance(source, da.Array)
            assert_allclose(found, expected, atol=1e-6)


@pytest.mark.usefixtures("many_are_few")
def test_labels_are_counted_as_the_methods_read_them():
    table = cut(np.column_stack([X, np.where(np.arange(3000) < 30, Y > 0, -1)])[:500], [200])
    table = table.map_blocks(np.copy)
    model = dxnv.AutoClassifier(0, unlabeled_value=-1).fit(table[:, :4], table[:, 4])
    assert model.method_.startswith("xnv, because 30 labels are few")
    assert model.classes_.tolist() == [0, 1]


@pytest.mark.usefixtures("many_are_few")
def test_class_weights_reach_the_method():
    y = X[:300, 0] + X[300:600, 1] > 0
    plain, weighted = (
        dxnv.AutoClassifier(0, class_weight=weights).fit(X[:300], y).predict(X).mean()
        for weights in (None, {True: 10})
    )
    assert weighted > plain + 0.1


def test_graphs_are_taken_directly_and_the_saved_model_takes_them_too(cli):
    model = dxnv.AutoRegressor(0).fit(GRAPHS[:40], N_EDGES[:40], X_unlabeled=GRAPHS[40:])
    steps = make_pipeline(dxnv.WeisfeilerLehman(n_features=2**24), dxnv.AutoRegressor(0))
    steps.fit(GRAPHS, np.where(np.arange(60) < 40, N_EDGES, np.nan))
    assert_allclose(model.predict(GRAPHS), steps.predict(GRAPHS), atol=1e-6)
    assert model.score(GRAPHS[40:], N_EDGES[40:]) > 0.5
    assert not hasattr(model.fit(X[:10], Y[:10]), "graph_features_")

    smiles = ["C" * size + "O" for size in range(1, 9)]
    molecules = dxnv.Graphs.from_smiles(smiles)
    dxnv.save(model.fit(molecules, np.arange(8.0)), "m.zarr")
    Path("m.smi").write_text("\n".join(smiles))
    assert cli("predict m.zarr m.smi p.csv").code == 0
    assert_allclose(pd.read_csv("p.csv")["prediction"], model.predict(molecules), atol=1e-6)


@pytest.mark.usefixtures("many_are_few")
@pytest.mark.slow
def test_commands_and_pipelines_say_what_was_chosen_and_why(cli):
    table = pd.DataFrame(X[:300], columns=list("abcd"))
    table.assign(kind=np.where(X[:300, 3] > 0, "p", "q"), y=Y[:300]).to_csv("t.csv", index=False)
    why = "because 300 labels in dense rows are many"
    assert why in cli("fit auto-regressor t.csv m.zarr --target y").out
    assert f"{why}; stacked as " in json.loads(cli("inspect m.zarr --json").out)["method"]
    pipeline = {
        "output": "run",
        "data": {"path": "t.csv", "target": "y"},
        "model": {"method": "auto-regressor"},
        "evaluate": {"folds": 2},
        "predict": {"interval": 0.9},
    }
    assert dxnv.run(pipeline).metrics["r2"] > 0.7
    assert why in Path("run/report.html").read_text("utf-8")
    written = Path("run/model.zarr/zarr.json").stat().st_mtime_ns
    dxnv.run(pipeline)
    assert Path("run/model.zarr/zarr.json").stat().st_mtime_ns == written
