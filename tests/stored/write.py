"""Archives a store of each kind, from synthetic data: `python -m tests.stored.write`.

Run it once for each release. It never replaces an archive.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.datasets import dump_svmlight_file
from sklearn.pipeline import make_pipeline

import dxnv
from tests.stored.results import RUN, results_of


def table_of(n_rows, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(n_rows, 3)).round(3), columns=["a", "b", "c"])
    table.loc[3, "c"] = np.nan
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(365, size=n_rows), "D")
    return table.assign(soil=rng.choice(["clay", "sand"], n_rows), day=days, wet=table.b > 0)


def models(X, counts, table, graphs):
    y = np.sin(2 * X[:, 0]) + (X[:, 1] > 0)
    classes = np.array(["low", "mid", "high"])[np.digitize(y, [0, 1])]
    few, seed = np.where(np.arange(len(y)) < 40, y, np.nan), {"random_state": 0}
    named = np.where(np.isnan(few), None, classes)
    features = dxnv.NystromFeatures(8, **seed), dxnv.FourierFeatures(8, **seed)
    many = np.random.default_rng(2).normal(size=(2100, 3))
    ridge = {"metric": "learned", "local_model": "ridge"}
    return {
        "rows-xnv-regressor": dxnv.XNVRegressor(8, **seed).fit(X, few),
        "table-xnv-classifier": dxnv.XNVClassifier(8, **seed).fit(table, named),
        "rows-xks-classifier": dxnv.XNVClassifier(8, views="fourier", **seed).fit(X, y > 0),
        "rows-nystrom-regressor": dxnv.NystromRegressor(8, **seed).fit(X, np.c_[y, -y]),
        "counts-nystrom-classifier": dxnv.NystromClassifier(8, **seed).fit(counts, classes),
        "rows-falk-classifier": dxnv.FaLKClassifier(60, cell_size=150, **seed).fit(X, classes),
        "rows-falk-regressor": dxnv.FaLKRegressor(60, routing="point", **seed).fit(X, y),
        "rows-features": make_pipeline(*features).fit(X),
        "rows-cca": dxnv.StreamingCCA().fit(X, X**3),
        "graphs-vocabulary": dxnv.WeisfeilerLehman(1).fit(graphs),
        "graphs-learner": make_pipeline(
            dxnv.WeisfeilerLehman(n_features=2**24, edge_labels=True), dxnv.XNVRegressor(4, **seed)
        ).fit(graphs, graphs.target),
        "rows-auto-regressor": dxnv.AutoRegressor(**seed).fit(X, few),
        "table-auto-classifier": dxnv.AutoClassifier(**seed).fit(table, named),
        "rows-auto-ridge": dxnv.AutoRegressor(**seed).fit(many, np.sin(2 * many[:, 0])),
        "graphs-auto": dxnv.AutoRegressor(**seed).fit(graphs[:8], graphs.target[:8]),
        "rows-xnv-pruned": dxnv.XNVRegressor(8, prune=5, **seed).fit(X, few),
        "rows-nystrom-learned": dxnv.NystromRegressor(8, metric="learned", **seed).fit(X, y),
        "rows-falk-ridge": dxnv.FaLKClassifier(60, **ridge, **seed).fit(X, y > 0),
    }


def write(folder, inputs):
    table, probe = table_of(200, seed=0), table_of(12, seed=1)
    X = table[["a", "b", "c"]].to_numpy()
    counts = np.floor(np.abs(3 * np.nan_to_num(X)))
    probe.to_csv(folder / "probe.csv", index=False)
    probe.assign(y=probe.soil.where(probe.a > -1)).to_csv(inputs / "table.csv", index_label="key")
    dump_svmlight_file(np.eye(9), np.arange(9) / 2, str(inputs / "sparse.svm"))
    chains = [f"{'C' * (at % 5)}N{'C' * (at % 3)}{'=O' * (at % 2)},{at}" for at in range(12)]
    (inputs / "molecules.csv").write_text("\n".join(["smiles,y", *chains, "C(,1", ""]))
    for words in (
        ["generate", "regression", "dataset-generated.zarr", "--rows", "12", "--labels", "5"],
        ["import", inputs / "table.csv", "dataset-table.zarr", "--target", "y", "--id", "key"],
        ["import", inputs / "table.csv", "dataset-kept.zarr", "--target", "y", "--keep", "soil"],
        ["import", inputs / "sparse.svm", "dataset-sparse.zarr"],
        ["import", inputs / "molecules.csv", "graphs.zarr", "--target", "y"],
    ):
        subprocess.run([sys.executable, "-m", "dxnv", *words], cwd=folder, check=True)
    graphs = dxnv.read_graphs(folder / "graphs.zarr")
    for name, model in models(X, sparse.csr_array(counts), table, graphs).items():
        dxnv.save(model, folder / f"{name}.zarr")

    data = {"generate": {"kind": "regression", "rows": 100, "columns": 3, "labels": 25}}
    runs = {
        "run": {
            "model": {"method": "xnv-regressor", "n_components": 5},
            "predict": {"interval": 0.9},
        },
        "run-auto": {
            "model": {"method": "auto-regressor"},
            "evaluate": {"output": "doubts.csv"},
            "predict": {"novelty": True},
            "suggest": {"n": 3},
            "estimate": {},
        },
    }
    for name, tables in runs.items():
        dxnv.run({"output": RUN, "data": data, **tables})
        fsspec.filesystem("memory").get(RUN, str(folder / name), recursive=True)
        fsspec.filesystem("memory").rm(RUN, recursive=True)

    names = sorted(path.name for path in folder.iterdir() if path.is_dir())
    expected = {name: results_of(folder, name) for name in names}
    (folder / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    archive = Path(__file__).with_name(dxnv.__version__)
    if Path(f"{archive}.zip").exists():
        sys.exit(f"{archive}.zip exists, and must stay as it is.")
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as inputs:
        write(Path(folder), Path(inputs))
        shutil.make_archive(str(archive), "zip", folder)
