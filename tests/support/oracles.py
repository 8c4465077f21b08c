"""Slow and obvious versions of the mathematics. Nothing here imports dxnv."""

from collections import Counter
from hashlib import blake2b

import numpy as np
from sklearn.gaussian_process.kernels import Matern
from sklearn.metrics.pairwise import pairwise_kernels


def kernel_matrix(
    name, A, B, gamma=1.0, degree=3, coef0=1.0, nu=1.5, minmax_share=0.0, column_weights=None
):
    if minmax_share:
        weights = column_weights.toarray()
        matern = kernel_matrix(name, A * weights, B * weights, gamma, nu=nu)
        smaller, larger = (each(A[:, None], B).sum(axis=2) for each in (np.minimum, np.maximum))
        minmax = np.divide(smaller, larger, out=np.ones_like(smaller), where=larger > 0)
        return minmax_share * minmax + (1 - minmax_share) * matern
    if name == "matern":
        return Matern(length_scale=1 / np.sqrt(2 * gamma), nu=nu)(A, B)
    if name == "tanimoto":
        shared = A @ B.T
        union = (A**2).sum(axis=1)[:, None] + (B**2).sum(axis=1) - shared
        return np.divide(shared, union, out=np.zeros_like(shared), where=union > 0)
    return pairwise_kernels(A, B, name, filter_params=True, gamma=gamma, degree=degree, coef0=coef0)


def standardised(X):
    return (X - X.mean(axis=0)) / X.std(axis=0)


def nystrom_features(X, landmarks, gamma):
    eigenvalues, eigenvectors = np.linalg.eigh(kernel_matrix("rbf", landmarks, landmarks, gamma))
    return kernel_matrix("rbf", X, landmarks, gamma) @ eigenvectors / np.sqrt(eigenvalues)


def cca(A, B):
    """Each view's scores, of unit variance, and their correlations (Björck and Golub 1973)."""
    first, second = (np.linalg.qr(view - view.mean(axis=0))[0] for view in (A, B))
    left, correlations, right = np.linalg.svd(first.T @ second, full_matrices=False)
    return first @ left * np.sqrt(len(A)), second @ right.T * np.sqrt(len(A)), correlations


def ridge(features, targets, weights, penalties):
    """Coefficients and intercept for the weighted mean squared error, with a free intercept."""
    design = np.column_stack([features, np.ones(len(features))])
    weighted = design.T * weights / weights.sum()
    penalty = np.diag(np.append(np.broadcast_to(penalties, features.shape[1]), 0))
    solution = np.linalg.solve(weighted @ design + penalty, weighted @ targets)
    return solution[:-1], solution[-1]


def leave_one_out(features, targets, weights, penalties):
    """Each row's prediction from a refit without it, under the same penalty on the summed error."""
    predictions = np.empty_like(targets)
    for row in range(len(features)):
        rest = np.arange(len(features)) != row
        rescaled = penalties * weights.sum() / weights[rest].sum()
        coefficients, intercept = ridge(features[rest], targets[rest], weights[rest], rescaled)
        predictions[row] = features[row] @ coefficients + intercept
    return predictions


def xnv(first_view, second_view, y, alpha, weights=None):
    """Steps 2 and 3 of the paper's algorithm: every row's prediction, and the correlations."""
    features, _, correlations = cca(first_view, second_view)
    labelled = ~np.isnan(y)
    weights = np.ones(len(y)) if weights is None else weights
    penalties = (1 - correlations) / correlations + alpha
    coefficients, intercept = ridge(features[labelled], y[labelled], weights[labelled], penalties)
    return features @ coefficients + intercept, correlations


def wl_labels(graph, n_iter, edge_label=None):
    """For each round, each networkx node's label: a nested tuple that spells out its subtree."""
    rounds = [{node: (0, data.get("label")) for node, data in graph.nodes(data=True)}]
    for step in range(1, n_iter + 1):
        last = rounds[-1]
        around = {
            node: Counter((last[other], data.get(edge_label)) for other, data in edges.items())
            for node, edges in graph.adj.items()
        }
        rounds.append({node: (step, last[node], frozenset(around[node].items())) for node in graph})
    return rounds


def wl_counts(graphs, n_iter, edge_label=None):
    """Graphs x distinct labels."""
    counters = [
        Counter(
            label for labels in wl_labels(graph, n_iter, edge_label) for label in labels.values()
        )
        for graph in graphs
    ]
    names = list({label for counter in counters for label in counter})
    return np.array([[counter[name] for name in names] for counter in counters], dtype=float)


def wl_hashes(own, neighbour, edge):
    """The stored format's labels, in rounds 0 and 1, of a node with one neighbour."""

    def mix(z):
        for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
            z = (z % 2**64 ^ z % 2**64 >> shift) * factor % 2**64
        return z

    own, neighbour, edge = (
        int.from_bytes(blake2b(text.encode(), digest_size=8).digest(), "little")
        for text in (own, neighbour, edge)
    )
    return [own, mix(mix(own + 0x9E3779B97F4A7C15) + mix(neighbour + edge * 0xD1342543DE82EF95))]
