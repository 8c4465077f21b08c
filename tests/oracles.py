"""Slow and obvious versions of the mathematics. Nothing here imports dxnv."""

import numpy as np
from sklearn.gaussian_process.kernels import Matern
from sklearn.metrics.pairwise import pairwise_kernels


def kernel_matrix(name, A, B, gamma=1.0, degree=3, coef0=1.0, nu=1.5):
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
