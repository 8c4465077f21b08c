"""The Weisfeiler-Lehman kernel beside GraKeL: equality, speed, and the paper's experiment."""

from functools import partial
from typing import Any

import grakel
import numpy as np
from sklearn.model_selection import StratifiedKFold, train_test_split
from sklearn.svm import SVC

import dxnv
from benchmarks import harness

SETS = ("MUTAG", "NCI1", "NCI109", "DD", "PROTEINS", "IMDB-BINARY")
ROUNDS, PILOT_GRAPHS, MOST_SECONDS = 5, 12, 300
# Each with the power of the number of graphs that its time grows by.
PEERS = {
    "Shortest path": (grakel.ShortestPath, 1),
    "Graphlet": (
        partial(grakel.GraphletSampling, k=4, sampling={"n_samples": 200}, random_state=0),
        1,
    ),
    "Random walk": (partial(grakel.RandomWalkLabeled, lamda=0.01, p=4), 2),
}


def read(name: str) -> dxnv.Graphs:
    return dxnv.read_graphs(harness.public_file(f"graphs/{name}.zip"))


def for_grakel(graphs: dxnv.Graphs) -> list[Any]:
    arrays, converted = graphs._arrays, []
    labels = np.unique(arrays.node_labels, return_inverse=True)[1]
    for number in range(len(graphs)):
        one = arrays.span(number, number + 1)
        edges = dict(enumerate(part.tolist() for part in np.split(one.indices, one.indptr[1:-1])))
        own = labels[slice(*arrays.offsets[number : number + 2])]
        converted.append([edges, dict(enumerate(own.tolist()))])
    return converted


def with_matrix(edges: dict[int, list[int]], labels: dict[int, int]) -> list[Any]:
    """GraKeL's search for shortest paths fails on isolated nodes in a dictionary."""
    matrix = np.zeros((len(labels), len(labels)))
    for node, neighbours in edges.items():
        matrix[node, neighbours] = 1
    return [matrix, labels]


def beside_grakel(name: str, repeats: int) -> dict[str, Any]:
    graphs, matrices = read(name), {}
    converted, peer = for_grakel(graphs), grakel.WeisfeilerLehman(n_iter=ROUNDS)
    works = {
        "dxnv": lambda: matrices.update(ours=dxnv.wl_kernel(graphs, n_iter=ROUNDS)),
        "GraKeL": lambda: matrices.update(theirs=peer.fit_transform(converted)),
    }
    times = harness.median_seconds(works, repeats)
    return (
        {"Set": name, "Equal": "yes" if np.array_equal(*matrices.values()) else "NO"}
        | {key: f"{seconds:.3f} s" for key, seconds in times.items()}
        | {"Faster": f"{times['GraKeL'] / times['dxnv']:.0f}x"}
    )


def ramon_gaertner(graphs: dxnv.Graphs, height: int = 2) -> np.ndarray:
    """Two nodes of one label score the sum, over all matchings of neighbours, of their products."""
    arrays, n_nodes = graphs._arrays, graphs.n_nodes
    indices = arrays.indices + np.repeat(arrays.offsets[:-1], np.diff(arrays.edge_offsets))
    degrees = np.diff(arrays.indptr)
    neighbours = np.full((n_nodes, degrees.max()), n_nodes)
    neighbours[np.arange(degrees.max()) < degrees[:, None]] = indices
    scores = alike = (arrays.node_labels[:, None] == arrays.node_labels).astype(float)
    for _ in range(height - 1):
        padded, sums = np.pad(scores, (0, 1)), {frozenset[int](): 1.0}
        for ours in neighbours.T:
            for used, total in sorted(sums.items(), key=lambda item: -len(item[0])):
                for at in set(range(degrees.max())) - used:
                    term = total * padded[np.ix_(ours, neighbours[:, at])]
                    sums[used | {at}] = sums.get(used | {at}, 0) + term
        scores = alike * sum(sums.values())
    starts = arrays.offsets[:-1]
    return np.add.reduceat(np.add.reduceat(scores, starts, axis=0), starts, axis=1)


def gram(name: str, kernel: str) -> np.ndarray | None:
    """None where a pilot projects more than a few minutes."""
    graphs = read(name)
    if kernel == "Ramon-Gärtner":
        return ramon_gaertner(graphs) if name == "MUTAG" else None
    if kernel not in PEERS:
        return dxnv.wl_kernel(graphs, n_iter=ROUNDS, kernel=kernel.removeprefix("WL "))
    # A random walk's product graph is a dense matrix of the nodes to the fourth power.
    if kernel == "Random walk" and graphs.n_nodes > 100 * len(graphs):
        return None
    (peer, power), converted = PEERS[kernel], [with_matrix(*one) for one in for_grakel(graphs)]
    pilot = sorted(converted, key=lambda graph: len(graph[1]))[len(graphs) // 2 :][:PILOT_GRAPHS]
    seconds = harness.seconds(lambda: peer().fit_transform(pilot))
    share = len(graphs) / PILOT_GRAPHS
    sizes = np.diff(graphs._arrays.offsets).astype(float)
    # All-pairs shortest paths are cubic in the nodes.
    skew = np.mean(sizes**3) / np.median(sizes) ** 3 if kernel == "Shortest path" else 1
    return peer().fit_transform(converted) if seconds * skew * share**power < MOST_SECONDS else None


def accuracy(name: str, kernel: str) -> str:
    """Ten folds. Each chooses C on a fifth of its own training graphs."""
    if (matrix := gram(name, kernel)) is None:
        return ""
    matrix, y = matrix / matrix.diagonal().mean(), read(name).target

    def score(train: np.ndarray, test: np.ndarray, C: float) -> float:
        machine = SVC(C=C, kernel="precomputed").fit(matrix[np.ix_(train, train)], y[train])
        return machine.score(matrix[np.ix_(test, train)], y[test])

    scores = []
    for train, test in StratifiedKFold(10, shuffle=True, random_state=0).split(y, y):
        inner = train_test_split(train, test_size=0.2, stratify=y[train], random_state=0)
        scores.append(score(train, test, max((1, 10, 100, 1000), key=partial(score, *inner))))
    return f"{100 * np.mean(scores):.1f}"


def growth(n_graphs: int) -> None:
    def seconds(count: int, degree: int, rounds: int) -> float:
        rng, size = np.random.default_rng(0), 50
        nodes = np.repeat(np.arange(count * size), degree // 2)
        graphs = dxnv.Graphs(
            np.arange(count * size + 1) * (degree // 2),
            nodes - nodes % size + rng.integers(size, size=len(nodes)),
            np.arange(count + 1) * size,
            node_labels=rng.integers(size, size=count * size).tolist(),
        )
        step = dxnv.WeisfeilerLehman(rounds, 2**24).fit(graphs)
        return harness.median_seconds({"": partial(step.transform, graphs)}, 3)[""]

    first = seconds(n_graphs, 4, 3)
    cases = {
        "Graphs": (4 * n_graphs, 4, 3),
        "Edges": (n_graphs, 16, 3),
        "Rounds": (n_graphs, 4, 12),
    }
    times = {
        f"4x the {key.lower()}": f"{seconds(*case) / first:.1f}x" for key, case in cases.items()
    }
    harness.print_table([{f"{n_graphs:,} graphs": f"{first:.2f} s", **times}])


def main() -> None:
    mode = harness.chosen_mode(__doc__)
    sets = SETS[:1] if mode.quick else SETS
    harness.print_machine()
    for name in "MUTAG", "IMDB-BINARY":  # These load the compiled loops.
        dxnv.wl_kernel(read(name), n_iter=ROUNDS)
    harness.print_table(beside_grakel(name, 3 if name in ("NCI1", "DD") else 1) for name in sets)
    growth(100 if mode.quick else 30_000)
    kernels = ["WL linear", "WL tanimoto", *PEERS, "Ramon-Gärtner"][: 3 if mode.quick else None]
    sets = SETS[: mode.pick(quick=1, usual=2, full=4)]
    cases = [(name, kernel) for name in sets for kernel in kernels]
    scores = dict(zip(cases, harness.on_all_cores(accuracy, cases), strict=True))
    harness.print_table({"Set": name} | {k: scores[name, k] for k in kernels} for name in sets)


if __name__ == "__main__":
    main()
