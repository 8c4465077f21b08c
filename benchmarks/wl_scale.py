"""Weisfeiler-Lehman on two workers of 1 GB: a library of molecules, and one very large graph."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import dask
import numpy as np
import pandas as pd
from rdkit import Chem
from rdkit.Chem import rdFingerprintGenerator
from sklearn.ensemble import RandomForestRegressor
from sklearn.metrics import root_mean_squared_error
from sklearn.pipeline import make_pipeline

import dxnv
from benchmarks import harness
from dxnv.data.importing import Files
from dxnv.engine.execution import constant
from dxnv.formats.graphs.edge_lists import write_graph
from dxnv.formats.read_options import ReadOptions
from dxnv.storage.graph_store import GraphWriter
from dxnv.storage.scratch import Scratch
from dxnv.storage.staging import Destination
from dxnv.storage.writers import writing

CHUNK_EDGES, BATCH_MOLECULES = 4_000_000, 5000


def morgan(strings: list[str]) -> np.ndarray:
    generator = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=2048)
    counts = [generator.GetCountFingerprintAsNumPy(Chem.MolFromSmiles(text)) for text in strings]
    return np.array(counts, np.float32)


def forest_scores(forest: Any, strings: str) -> np.ndarray:
    return forest.value.predict(morgan(strings.split()))


def non_zeros(block: Any) -> np.ndarray:
    return np.array([[block.nnz]])


def molecules(folder: Path, most: int | None) -> list[dict[str, Any]]:
    table = pd.read_csv(harness.public_file("molecules/lipophilicity.csv.gz"))
    strings, y = table["smiles"].to_numpy()[:most], table["exp"].to_numpy()[:most]
    known, y, test, truth = harness.split(strings, y, 4 * len(y) // 5, seed=0)
    library = pd.read_csv(harness.public_file("molecules/MOSES_train.csv.gz"), nrows=most)
    library.to_csv(folder / "library.csv", index=False)
    step = dxnv.WeisfeilerLehman(n_features=2**24, edge_labels=True)
    model = make_pipeline(step, dxnv.NystromRegressor(random_state=0))
    forest = RandomForestRegressor(max_features=0.3, n_jobs=-1, random_state=0)
    ours = {"fit": harness.seconds(lambda: model.fit(dxnv.Graphs.from_smiles(known), y))}
    peer = harness.seconds(lambda: forest.fit(morgan(known), y))
    predictions = model.predict(dxnv.Graphs.from_smiles(test)), forest.predict(morgan(test))
    errors = [f"{root_mean_squared_error(truth, values):.3f}" for values in predictions]

    with harness.small_workers() as peaks:
        output = Destination.claim(folder / "graphs", "graphs", overwrite=False)
        files = Files.find([str(folder / "library.csv")], ReadOptions())
        ours["import"] = harness.seconds(partial(files.write, output))
        source = dxnv.read(output.location)
        ours["score"] = harness.seconds(
            partial(dxnv.predict, model, source, folder / "scores.zarr")
        )
        ours["import and score"] = ours["import"] + ours["score"]
        counted = step.transform(source.X).map_blocks(
            non_zeros, chunks=(1, 1), meta=np.empty((0, 0))
        )
        rate = len(library) / harness.seconds(counted.compute)
    with harness.small_workers():
        shared, strings = constant(forest.set_params(n_jobs=1)), library["SMILES"].tolist()
        tops = range(0, len(strings), BATCH_MOLECULES)
        batches = [" ".join(strings[top : top + BATCH_MOLECULES]) for top in tops]
        tasks = [dask.delayed(forest_scores)(shared, batch) for batch in batches]
        scoring = harness.seconds(lambda: dask.compute(*tasks))
    print(f"WL step: {rate:,.0f} graphs a second. Worker peak: {peaks['worker'] / 1e6:.0f} MB.\n")
    return [
        {f"{len(library):,} molecules": "WL and NystromRegressor", "RMSE": errors[0]}
        | {name: f"{seconds:.0f} s" for name, seconds in ours.items()},
        {"": "Morgan counts and a forest", "RMSE": errors[1], "fit": f"{peer:.0f} s"}
        | {"import": "", "score": "", "import and score": f"{scoring:.0f} s"},
    ]


def edges_with_hubs(n_edges: int) -> Iterator[np.ndarray]:
    """One end of each edge is uniform, and the other crowds towards the first nodes."""
    for top in range(0, n_edges, CHUNK_EDGES):
        ends = np.random.default_rng(top).random((min(CHUNK_EDGES, n_edges - top), 2)) ** [1, 4]
        yield (ends * (n_edges // 10)).astype(np.int64)


def large_graph(folder: Path, n_edges: int) -> dict[str, Any]:
    def write() -> None:
        output = Destination.claim(folder / "graph", "graphs", overwrite=False)
        with writing(output) as store, Scratch.at(f"{folder}/scratch-") as scratch:
            write_graph(edges_with_hubs(n_edges), writer := GraphWriter(store), scratch)
            writer.finish()

    times = {"import": harness.seconds(write)}
    graph = dxnv.read_graphs(folder / "graph")
    step = dxnv.WeisfeilerLehman(n_features=2**20, store=folder).fit(graph)
    with harness.small_workers() as peaks:
        times["node_labels"] = harness.seconds(lambda: step.node_labels(graph, folder / "labels"))
        totals = []
        times["transform"] = harness.seconds(
            lambda: totals.append(step.transform(graph).compute().sum())
        )
    assert totals == [4 * graph.n_nodes]
    return (
        {"Nodes": f"{graph.n_nodes:,}", "Edges": f"{graph.n_edge_ends // 2:,}"}
        | {"Largest degree": f"{np.diff(graph._arrays.indptr[:]).max():,}"}
        | {name: f"{seconds:.0f} s" for name, seconds in times.items()}
        | {f"{name.title()} peak": f"{peak / 1e6:.0f} MB" for name, peak in peaks.items()}
    )


def main() -> None:
    mode = harness.chosen_mode(__doc__)
    n_edges = mode.pick(quick=200_000, usual=10_000_000, full=101_000_000)
    most_molecules = mode.pick(quick=300, usual=200_000, full=None)
    harness.print_machine()
    with tempfile.TemporaryDirectory() as name:
        harness.print_table([harness.in_fresh_process(large_graph, Path(name), n_edges)])
        harness.print_table(molecules(Path(name), most_molecules))


if __name__ == "__main__":
    main()
