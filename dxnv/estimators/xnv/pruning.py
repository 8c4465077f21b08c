"""Pruning: replacing a fitted model by one on a few of its landmarks, which predicts nearly alike.

The model's own scores at sampled rows are the targets. Landmarks are added by forward selection,
and then thinned by backward elimination. Other sampled rows say when to stop.

The *disagreement* is the mean squared difference between the two models, as a share of the held-out
squared error. It is about the share by which pruning raises the error.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import blas, solve_triangular

from dxnv.estimators.xnv.anchor_graph import AnchorGraphModel
from dxnv.inference.predictors import Ensemble, Expansion
from dxnv.inference.uncertainty import PosteriorVariance
from dxnv.numerics.kernels.bases import Landmarks, batches
from dxnv.numerics.kernels.warping import WarpedLandmarks
from dxnv.numerics.matrices import Array, Matrix, stack
from dxnv.numerics.solvers.forward_selection import forward_selection
from dxnv.numerics.solvers.whitening import ridged_whitening

_SAMPLE_ROWS = 2000
"""Sampled rows that pruning uses. More make the fit slower, and no better on the benchmarks."""
FEWEST_SAMPLE_ROWS = 800
"""With fewer sampled rows, validation could not show that pruning is harmless."""
_ROWS_PER_LANDMARK = 4
"""The fewest sampled rows per landmark that is asked for, so that the weights do not overfit."""
_VALIDATION_SHARE = 0.25
_MOST_CANDIDATES = 640
"""Bounds the landmarks to choose among, since their Gram matrix is most of the work."""
_MOST_LANDMARKS = 384
"""A model that needs more is not worth pruning."""
_STEP = 16
"""The landmarks that are added between two validations."""
_PATIENCE = 2
"""Selection ends after this many steps without a gain."""
_MOST_SPARE_LANDMARKS = 128
"""The most extra landmarks that forward selection adds, for backward elimination to remove."""
_MOST_DISAGREEMENT = 0.03
"""The most disagreement that automatic pruning accepts, however much time it would save."""
_PRICE = 0.01 / 64
"""A full-width landmark's price: the disagreement that it must remove to be worth its time."""
_CLASS_PRICE = _PRICE / 2
"""A lower price for classifiers, where a small change of scores can flip a prediction."""
_RIDGE = 1e-11
"""Keeps the weights too small to magnify float32's rounding of the kernel values."""

_KNOWN_COUNTS = (16, 32, 64, 96, 128, 192, 256)
"""The numbers of labelled rows that `pruned_variance` tries keeping."""
_STD_ROWS = 500
"""Sampled rows at which the pruned and the full standard deviations are compared."""
_MOST_STD_DISAGREEMENT = 0.25**2
"""The most mean squared log ratio between them. Intervals worsen by about this share."""
_STD_PRICE = 0.03 / 100**2
"""The price, in that measure, of each pair of rows kept. Time grows with their square."""

# The time that a row takes in the fused loop, in multiplications.
_PROFILE_COST = 20
_COLUMN_COST = 25
_QUANTILE_COST = 45


@dataclass(frozen=True)
class Pruned:
    """A pruned model, and its disagreement for each output, (n_outputs,)."""

    model: Expansion | Ensemble
    disagreement: Array


@dataclass(frozen=True)
class _Choice:
    """A subset of the candidates, by position, with its total price and disagreement by output."""

    columns: Array
    disagreement: Array
    price: float

    @property
    def loss(self) -> float:
        return float(self.disagreement.mean()) + self.price


@dataclass(frozen=True)
class _Candidates:
    """The candidate landmarks: those of all `bases`, in order. `owners` gives each one's basis.

    `values`, (n_rows, n_candidates), are their kernel values. The first `n_fitted` rows give
    `gram`, and the others validate. Prices are prediction time, in units of disagreement. `prices`
    has each candidate's, and `opening_prices` each basis's for transforming a row.
    """

    bases: list[Landmarks]
    owners: Array
    values: Array
    n_fitted: int
    gram: Array
    prices: Array
    opening_prices: Array

    @classmethod
    def of(cls, bases: list[Landmarks], X: Matrix, n_fitted: int, price: float = _PRICE) -> Self:
        values = np.hstack([basis.values(X) for basis in bases])
        owners = np.repeat(np.arange(len(bases)), [len(basis) for basis in bases])
        price /= X.shape[1] + _PROFILE_COST
        widths = np.array([basis.points.shape[1] for basis in bases])
        return cls(
            bases=bases,
            owners=owners,
            values=values,
            n_fitted=n_fitted,
            gram=_ridged_gram(values[:n_fitted]),
            prices=price * (widths[owners] + _PROFILE_COST),
            opening_prices=price * X.shape[1] * np.array([_transform_cost(one) for one in bases]),
        )

    def selections(self, targets: Array, sizes: Sequence[int], n_bases: int) -> Iterator[_Choice]:
        """Forward selection among the first `n_bases` bases, as it reaches each of `sizes`.

        `targets` is (n_rows, n_outputs).
        """
        count = int(np.searchsorted(self.owners, n_bases))
        sizes = [min(size, count) for size in sizes]
        cross = targets[: self.n_fitted].T @ self.values[: self.n_fitted, :count] / self.n_fitted
        gram, prices = self.gram[:count, :count], self.prices[:count]
        steps = forward_selection(gram, cross.T, max(sizes), prices=prices)
        for columns, factor, coefficients in steps:
            if len(columns) in sizes:
                weights = solve_triangular(factor[:, columns], coefficients)
                yield self._judged(columns, weights, targets)

    def eliminations(self, targets: Array, sizes: Sequence[int], n_bases: int) -> Iterator[_Choice]:
        """Backward elimination from a larger forward selection, as it reaches each of `sizes`.

        Later landmarks make some early ones redundant, so the same accuracy takes a third fewer.
        """
        n_spare = min(max(sizes), _MOST_SPARE_LANDMARKS)
        (start,) = self.selections(targets, [max(sizes) + n_spare], n_bases)
        columns = start.columns
        # The inverse Gram matrix of those kept is `root @ root.T`. It is too ill-conditioned to be
        # updated itself, while dropping a candidate only projects the other rows of its root.
        root = np.ascontiguousarray(ridged_whitening(self.gram[np.ix_(columns, columns)], 0))
        fitted = slice(self.n_fitted)
        coefficients = root.T @ (self.values[fitted, columns].T @ targets[fitted] / self.n_fitted)
        for size in sorted(sizes, reverse=True):
            while len(columns) > size:
                losses = ((root @ coefficients) ** 2).sum(axis=1) / np.einsum(
                    "ij,ij->i", root, root
                )
                worst = (losses / self.prices[columns]).argmin()
                direction = root[worst] / np.linalg.norm(root[worst])
                root[worst], columns[worst] = root[-1], columns[-1]
                root, columns = root[:-1], columns[:-1]
                root = blas.dger(-1.0, direction, root @ direction, a=root.T, overwrite_a=True).T
            yield self._judged(columns, root @ coefficients, targets)

    def _judged(self, columns: Array, weights: Array, targets: Array) -> _Choice:
        """The price of the candidates at `columns`, and their validation error with `weights`."""
        validation = slice(self.n_fitted, None)
        errors = self.values[validation, columns] @ weights - targets[validation]
        price = (
            self.prices[columns].sum() + self.opening_prices[np.unique(self.owners[columns])].sum()
        )
        return _Choice(np.sort(columns), (errors**2).mean(axis=0), price=float(price))

    def expansions(self, columns: Array, targets: Array, intercept: Array) -> list[Expansion]:
        """The least-squares fit of these candidates to `targets`, plus `intercept`, by basis."""
        values = self.values[:, columns]
        weights = np.linalg.solve(_ridged_gram(values), values.T @ targets / len(values))
        owners = self.owners[columns]
        expansions = []
        for owner in np.unique(owners):
            own = owners == owner
            basis = self.bases[owner].take(columns[own] - np.searchsorted(self.owners, owner))
            expansions.append(Expansion.of(basis, weights[own], intercept, values[:, own]))
            intercept = np.zeros_like(intercept)
        return expansions


def sample_rows(count: int | None) -> int:
    """The number of sampled rows for pruning to `count` landmarks, or automatically for None."""
    return max(_SAMPLE_ROWS, _ROWS_PER_LANDMARK * (count or 0))


def _n_candidates(count: int | None) -> int:
    return max(_MOST_CANDIDATES, 2 * (count or 0))


def working_bytes(
    count: int | None, *, n_landmarks: int, n_labelled: int, n_outputs: int, point_bytes: int
) -> int:
    """The memory that pruning a model of `n_landmarks` to `count` takes."""
    if (count or 0) >= n_landmarks:
        return 0
    n_candidates = min(_n_candidates(count), n_landmarks)
    n_rows = sample_rows(count) + n_labelled
    # The candidates' values and Gram matrices; the scores; and the rows, raw and warped.
    by_row = 8 * (3 * n_candidates + 3 * n_outputs) + 3 * point_bytes
    return n_rows * by_row + 3 * 8 * n_candidates**2


def _ridged_gram(values: Array) -> Array:
    gram = values.T @ values / len(values)
    gram[np.diag_indices_from(gram)] += _RIDGE * np.diag(gram).max() + 1e-300
    return gram


def _transform_cost(basis: Landmarks) -> int:
    """The cost of transforming a row for `basis`, in multiplications per column."""
    cost = _COLUMN_COST
    if isinstance(basis, WarpedLandmarks):
        cost += _QUANTILE_COST if basis.warp.quantiles else 0
        cost += 0 if basis.warp.mixing is None else basis.points.shape[1]
    return cost


def _scores(kernels: list[Expansion], X: Matrix) -> Array:
    """The kernels' summed scores at `X`, less their intercepts."""
    scores = np.zeros((X.shape[0], kernels[0].n_outputs))
    for kernel in kernels:
        for span in batches(X.shape[0], len(kernel.basis)):
            scores[span] += kernel.basis.values(X[span]) @ kernel.weights
    return scores


def _candidate_bases(
    kernels: list[Expansion], X: Matrix, n_labelled: int, count: int
) -> list[Landmarks]:
    """For each kernel, its share of `count` landmarks: the labelled rows of `X`, and then others.

    The fitted weights play no part, since rounding changes them far more than it does the scores.
    """
    share = -(-count // len(kernels))
    bases = []
    for number, kernel in enumerate(kernels):
        assert isinstance(kernel.basis, Landmarks)
        # Each kernel starts at another labelled row, so that together they use as many as possible.
        labelled = np.roll(np.arange(n_labelled), -number * share)
        rows = np.r_[labelled, n_labelled : X.shape[0]][: min(share, len(kernel.basis))]
        bases.append(kernel.basis.with_landmarks(X[rows]))
    return bases


def _cheapest(candidates: _Candidates, targets: Array, *, pooled: bool) -> _Choice | None:
    """The subset of least disagreement plus price, or None if all disagree too much.

    Each kernel costs a transform of the row, so the lightest are dropped for as long as that helps.
    """
    best: _Choice | None = None

    def improves(choice: _Choice) -> bool:
        disagreement = choice.disagreement.mean() if pooled else choice.disagreement.max()
        return disagreement <= _MOST_DISAGREEMENT and (best is None or choice.loss < best.loss)

    sizes = range(_STEP, _MOST_LANDMARKS + 1, _STEP)
    for n_bases in range(len(candidates.bases), 0, -1):
        before, n_idle = best, 0
        for choice in candidates.selections(targets, sizes, n_bases):
            if improves(choice):
                best, n_idle = choice, 0
            elif best is not before:
                n_idle += 1
            if n_idle >= _PATIENCE or (best and choice.price >= best.loss):
                break
        if best is before:
            break
    if best:
        n_bases = int(candidates.owners[best.columns].max()) + 1
        smaller = [size for size in sizes if size <= len(best.columns)] or [len(best.columns)]
        for choice in candidates.eliminations(targets, smaller, n_bases):
            best = choice if improves(choice) else best
    return best


def pruned(
    model: Expansion | Ensemble,
    *,
    labelled: Matrix,
    sample: Matrix,
    errors: Array,
    pooled: bool,
    count: int | None,
) -> Pruned:
    """Prune `model` to `count` landmarks, or for None to as few as agree with it, perhaps all.

    `labelled` and `sample` are raw rows, in random order. `errors`, (n_outputs,), are the held-out
    mean squared errors. With `pooled`, which is for classes, only their mean counts.
    """
    members = model.members if isinstance(model, Ensemble) else [model]
    kernels = [member for member in members if isinstance(member, Expansion)]
    graphs = [member for member in members if isinstance(member, AnchorGraphModel)]
    whole = Pruned(model, disagreement=np.zeros(len(errors)))
    n_landmarks = sum(len(kernel.basis) for kernel in kernels)
    if not kernels or (count or 0) >= n_landmarks:
        return whole

    sample = sample[: sample_rows(count)]
    X = stack([labelled, sample])
    n_fitted = X.shape[0] - max(int(_VALIDATION_SHARE * sample.shape[0]), 1)
    bases = _candidate_bases(kernels, X, labelled.shape[0], _n_candidates(count))
    kernel_scores = _scores(kernels, X)
    scores = kernel_scores + sum(graph(X, np.float64) for graph in graphs)
    # The intercept is kept, so that both models predict the same far from all rows.
    intercept = np.sum([kernel.intercept for kernel in kernels], axis=0)
    spreads = np.sqrt(np.maximum(errors.mean() if pooled else errors, 1e-24))

    if count:
        candidates = _Candidates.of(bases, X, n_fitted)
        (exact,) = candidates.eliminations(scores / spreads, [count], len(bases))
        expansions = candidates.expansions(exact.columns, scores, intercept)
        return Pruned(Ensemble(expansions), exact.disagreement)

    # First try to replace the anchor graph too. It stays if kernels cannot fit its sharp borders.
    aims = [(scores, []), (kernel_scores, graphs)] if graphs else [(scores, [])]
    narrow = [
        basis.projected(X) if isinstance(basis, WarpedLandmarks) else basis for basis in bases
    ]
    is_narrower = any(one is not other for one, other in zip(narrow, bases, strict=True))
    for tried in [narrow, bases] if is_narrower else [bases]:
        candidates = _Candidates.of(tried, X, n_fitted, _CLASS_PRICE if pooled else _PRICE)
        for aim, kept in aims:
            if choice := _cheapest(candidates, aim / spreads, pooled=pooled):
                expansions = candidates.expansions(choice.columns, aim, intercept)
                return Pruned(Ensemble([*expansions, *kept]), choice.disagreement)
    return whole


def pruned_variance(
    variance: PosteriorVariance, std: Callable[[PosteriorVariance, Matrix], Array], sample: Matrix
) -> PosteriorVariance:
    """Prune `variance` to the fewest labelled rows that leave `std` about the same on `sample`.

    The first rows are kept, and these are random. With selected rows, the errors at the others
    would not be typical of new rows.
    """
    X = sample[:_STD_ROWS]
    best = variance
    whole_std = std(variance, X)
    least_loss = _STD_PRICE * len(variance.known) ** 2
    for count in _KNOWN_COUNTS:
        price = _STD_PRICE * count**2
        if price >= least_loss:
            break
        trial = variance.given_only(count)
        disagreement = (np.log(std(trial, X) / whole_std) ** 2).mean(axis=0).max()
        if disagreement <= _MOST_STD_DISAGREEMENT and disagreement + price < least_loss:
            best, least_loss = trial, disagreement + price
    return best
