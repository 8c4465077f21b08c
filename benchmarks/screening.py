"""Molecules: the default model's error and hits, beside a random forest on Morgan counts."""

import warnings
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from rdkit import Chem, rdBase
from rdkit.Chem import Descriptors, rdFingerprintGenerator
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.metrics import roc_auc_score

import dxnv
from benchmarks import harness

TARGETS = {
    "ESOL": "measured log solubility in mols per litre",
    "lipophilicity": "exp",
    "Enamine50k": "score",
    "BBBP": "p_np",
    "HIV": "HIV_active",
}
DESCRIPTORS = (
    *("MolWt", "MolLogP", "MolMR", "TPSA", "NumHDonors", "NumHAcceptors"),
    *("NumRotatableBonds", "RingCount", "NumAromaticRings", "FractionCSP3", "HeavyAtomCount"),
)
FIRST_SEED = 50
N_LABELS, MOST_ROWS = 300, 10_000
BATCH, N_BATCHES = 500, 5
N_HIV_LABELS, N_TOP = 1000, 100
OURS, PEER = "dxnv", "Forest"


class Library(NamedTuple):
    """The molecules that can be parsed: as graphs, as the forest's features, and their targets."""

    graphs: dxnv.Graphs
    features: Any
    y: np.ndarray

    def shuffled(self, seed: int) -> "Library":
        order = np.random.default_rng(FIRST_SEED + seed).permutation(len(self.y))
        return Library(*(part[order] for part in self))


@cache
def library(name: str, most_rows: int | None = None, *, descriptors: bool = False) -> Library:
    table = pd.read_csv(harness.public_file(f"molecules/{name}.csv.gz"))
    table = table.sample(frac=1, random_state=0)[:most_rows]
    with rdBase.BlockLogs():
        table["molecule"] = [Chem.MolFromSmiles(text) for text in table["smiles"]]
    table = table.dropna(subset="molecule")
    morgan = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=2048)
    features = np.array([morgan.GetCountFingerprintAsNumPy(one) for one in table["molecule"]], "f4")
    if descriptors:
        functions = [getattr(Descriptors, name) for name in DESCRIPTORS]
        features = np.c_[features, [[each(one) for each in functions] for one in table["molecule"]]]
    graphs = dxnv.Graphs.from_smiles(table["smiles"])
    return Library(graphs, sparse.csr_array(features), table[TARGETS[name]].to_numpy())


def our_model(molecules: Library, rows: np.ndarray, seed: int) -> tuple[Any, np.ndarray]:
    """The default model, given only the labels of `rows`; and those labels, among NaN."""
    warnings.simplefilter("ignore")
    given = np.full(len(molecules.y), np.nan)
    given[rows] = molecules.y[rows]
    cls = dxnv.AutoRegressor if molecules.y.dtype.kind == "f" else dxnv.AutoClassifier
    return cls(random_state=seed).fit(molecules.graphs, given), given


def forest_values(molecules: Library, rows: np.ndarray, seed: int) -> np.ndarray:
    """scikit-learn's default forest's predictions for all the molecules, or its chances of a 1."""
    X, y = molecules.features, molecules.y
    if y.dtype.kind == "f":
        return RandomForestRegressor(random_state=seed).fit(X[rows], y[rows]).predict(X)
    return RandomForestClassifier(random_state=seed).fit(X[rows], y[rows]).predict_proba(X)[:, 1]


def errors(molecules: Library, seed: int, n_labels: int) -> dict[str, float]:
    """The mean squared error at the unlabelled molecules, or for classes 1 less the ROC AUC."""
    molecules, rows = molecules.shuffled(seed), np.arange(n_labels)
    model, _ = our_model(molecules, rows, seed)
    truth, test = molecules.y[n_labels:], molecules.graphs[n_labels:]
    theirs = forest_values(molecules, rows, seed)[n_labels:]
    if truth.dtype.kind == "f":
        found = {OURS: model.predict(test), PEER: theirs}
        return {who: np.mean((values - truth) ** 2) for who, values in found.items()}
    found = {OURS: model.predict_proba(test)[:, 1], PEER: theirs}
    return {who: 1 - roc_auc_score(truth, values) for who, values in found.items()}


def best_found(molecules: Library, seed: int, batch: int) -> dict[str, float]:
    """The share of the `batch` lowest scores found, by a random batch and then greedy ones."""
    molecules = molecules.shuffled(seed)
    ours = theirs = np.arange(batch)
    for _ in range(N_BATCHES):
        model, given = our_model(molecules, ours, seed)
        ours = np.r_[ours, model.suggest(molecules.graphs, batch, y=given, goal="min")]
        values = forest_values(molecules, theirs, seed)
        values[theirs] = np.inf
        theirs = np.r_[theirs, np.argsort(values)[:batch]]
    # Scores tie, so the shuffle decides which of the last are among the best.
    best = np.argsort(molecules.y, kind="stable")[:batch]
    return {OURS: np.isin(best, ours).mean(), PEER: np.isin(best, theirs).mean()}


def actives(molecules: Library, seed: int, n_labels: int) -> dict[str, float]:
    """The actives among the `N_TOP` unlabelled molecules that are ranked highest."""
    molecules, rows = molecules.shuffled(seed), np.arange(n_labels)
    model, given = our_model(molecules, rows, seed)
    ours = model.suggest(molecules.graphs, N_TOP, y=given, label=1)
    theirs = n_labels + np.argsort(-forest_values(molecules, rows, seed)[n_labels:])[:N_TOP]
    return {OURS: molecules.y[ours].sum(), PEER: molecules.y[theirs].sum()}


def compared(
    title: str, function: Any, molecules: Library, size: int, n_seeds: int
) -> dict[str, Any]:
    cases = [(molecules, seed, size) for seed in range(n_seeds)]
    runs = pd.DataFrame(
        harness.on_all_cores(function, cases) if n_seeds > 1 else [function(*cases[0])]
    )
    means = runs.mean()
    return {
        "": title,
        "Seeds": n_seeds,
        **{
            who: f"{means[who]:.3g} ({runs[who].min():.3g} to {runs[who].max():.3g})"
            for who in runs
        },
        "Ratio": f"{means[OURS] / means[PEER]:.2f}",
    }


def main() -> None:
    mode = harness.chosen_mode(__doc__)
    harness.print_machine()
    if mode.quick:
        molecules = library("ESOL", 200, descriptors=True)
        harness.print_table(
            compared(one.__name__, one, molecules, 20, 1) for one in (errors, best_found)
        )
        return
    n_seeds, n_campaigns = (20, 4) if mode.full else (4, 2)
    harness.print_table(
        compared(
            f"Error on {name}",
            errors,
            library(name, MOST_ROWS, descriptors=True),
            N_LABELS,
            n_seeds,
        )
        for name in ("ESOL", "lipophilicity", "Enamine50k", "BBBP")
    )
    harness.print_table(
        [
            compared(
                "Best 500 of Enamine50k found",
                best_found,
                library("Enamine50k"),
                BATCH,
                n_campaigns,
            ),
            compared("Actives in HIV's top 100", actives, library("HIV"), N_HIV_LABELS, n_seeds),
        ]
    )


if __name__ == "__main__":
    main()
