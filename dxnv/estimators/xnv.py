"""Correlated Nyström Views."""

from typing import Any

import numpy as np

from dxnv.engine.budget import Need
from dxnv.engine.rows import Rows
from dxnv.engine.threads import blas_threads_for
from dxnv.estimators.base import waves_need
from dxnv.estimators.learners import Classifier, Learner, Regressor
from dxnv.numerics.bases import BATCH_BYTES, Waves, scaled
from dxnv.numerics.expansion import Expansion
from dxnv.numerics.kernels import Kernel
from dxnv.numerics.labelled import Examples, LabelledProducts
from dxnv.numerics.randomness import draw_seed
from dxnv.numerics.ridge import Ridge
from dxnv.numerics.sketch import Sketch
from dxnv.numerics.survey import Survey, Surveyor, Thinning
from dxnv.numerics.width import PROBE_ROWS, TUNING_ROWS, tuned_kernel
from dxnv.numerics.xnv import MomentPass, Views, canonical_ridge

_MOST_SHARED_LANDMARKS = 1000

_DOCUMENTATION = """{summary}

    Two random views of the rows are compared by CCA over all rows, labelled or not. Ridge
    regression on the labelled rows then penalises each canonical direction by how little the views
    agree on it. `fit` reads the data twice, and its memory does not grow with the rows.

    Parameters
    ----------
    n_components : int, default=200
        Landmarks, or Fourier features, drawn for each view. Fewer are used if rows are few.
    kernel : str, default="auto"
        "rbf", "matern", "laplacian", "polynomial", "linear", "cosine" or "tanimoto". "auto" is
        Matérn; or Tanimoto for sparse counts, such as graph features; or RBF for Fourier views.
    gamma : float or "auto", default="auto"
        The kernel's inverse width, on the scaled columns. "auto" minimises leave-one-out error.
    alpha : float or "auto", default="auto"
        The ridge penalty on canonical coefficients, against the *mean* squared error.
    views : {{"nystrom", "fourier"}}, default="nystrom"
        "fourier" gives Correlated Kitchen Sinks (XKS).
    selection : {{"auto", "uniform"}}, default="auto"
        "auto" adds up to `min(2 * n_components, 1000)` labelled rows to both views' landmarks.
    cca : {{"randomized", "exact"}}, default="randomized"
        Whether rows are sketched before their products are taken.
    scale : bool, default=True
        Standardise dense columns. Sparse rows are never scaled.
    random_state : int, generator or None, default=None
        With an integer, the model depends on the data alone, not on chunks or workers.
    degree, coef0 : default=3 and 1.0
        Of the polynomial kernel.
    nu : {{0.5, 1.5, 2.5}}, default=1.5
        The Matérn kernel's smoothness.
    cca_ridge : float, default=1e-5
        Regularises the CCA, as a share of each view's total variance. The paper has 0.
    canonical_weight : float or "auto", default="auto"
        Multiplies the canonical penalty `(1 - c) / c`. The paper has 1.
    average_views : bool, default=True
        Regress on the mean of both views' canonical features. The paper uses the first view's.
    max_unlabeled : int or None, default=None
        Use at most this many unlabelled rows, drawn evenly from all rows.{more}

    Attributes
    ----------
    correlations_ : ndarray of shape (n_directions,)
        The canonical correlations, largest first.
    kernel_, gamma_, alpha_, canonical_weight_
        The values used. `gamma_` is None for a kernel without one.
    n_samples_seen_, n_labeled_, n_imputed_ : int
        The rows used, the labelled ones among them, and the NaN that were imputed.

    References
    ----------
    McWilliams, Balduzzi and Buhmann, "Correlated random features for fast semi-supervised
    learning", NeurIPS 2013.

    Examples
    --------
    >>> import numpy as np
    >>> from dxnv import {name}
    >>> X = np.random.default_rng(0).normal(size=(2000, 2))
    >>> truth = {truth}
    >>> y = np.where(np.arange(2000) < 100, truth, np.nan)
    >>> {name}(random_state=0).fit(X, y).score(X[100:], truth[100:]) > 0.9
    True
    """


class _XNV(Learner):
    def __init__(
        self,
        n_components: int = 200,
        kernel: str = "auto",
        gamma: float | str = "auto",
        alpha: float | str = "auto",
        views: str = "nystrom",
        selection: str = "auto",
        cca: str = "randomized",
        scale: bool = True,
        random_state: Any = None,
        *,
        degree: int = 3,
        coef0: float = 1.0,
        nu: float = 1.5,
        cca_ridge: float = 1e-5,
        canonical_weight: float | str = "auto",
        average_views: bool = True,
        max_unlabeled: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.kernel = kernel
        self.gamma = gamma
        self.alpha = alpha
        self.views = views
        self.selection = selection
        self.cca = cca
        self.scale = scale
        self.random_state = random_state
        self.degree = degree
        self.coef0 = coef0
        self.nu = nu
        self.cca_ridge = cca_ridge
        self.canonical_weight = canonical_weight
        self.average_views = average_views
        self.max_unlabeled = max_unlabeled

    def _fit(self, rows: Rows, rng: np.random.Generator) -> None:
        fourier = self.views == "fourier"
        kernel = self._kernel("rbf" if fourier else "matern", fourier=fourier)
        rows.check(self._need(len(rows), self._n_columns))

        surveyor = self._surveyor(rows, rng)
        survey = self._survey(rows, surveyor)  # pass 1
        self._record_labels(survey)
        coding = self._coding(survey)
        examples = Examples.of(survey.labelled, coding)
        kernel = self._suited(kernel, survey, fourier=fourier)
        views = self._draw_views(kernel, survey, examples, draw_seed(rng))
        values = views.basis.values(examples.X)

        products = None
        if not survey.has_all_labels:
            products = LabelledProducts.about(views.basis, coding, values, rows.tile_type)
        exact = self.cca == "exact"
        sketch = Sketch.plan(survey.n_rows, len(views.basis), exact=exact, seed=draw_seed(rng))
        steps = MomentPass(views, sketch, surveyor.selection(survey), products, rows.tile_type)
        rows = rows if products or surveyor.thinning else rows.without_labels()
        moments = rows.reduce(steps, "Correlating views")  # pass 2

        with blas_threads_for(len(views.basis)):
            canonical = views.canonical_basis(moments.views, self.cca_ridge)
        projection = views.projection(canonical, average=self.average_views)
        totals = products.totals(moments.labelled).projected(projection) if products else None
        targets = examples.targets
        solution = canonical_ridge(
            Ridge(values @ projection, targets.values, targets.weights, totals),
            canonical.correlations,
            self.cca_ridge,
            None if self.canonical_weight == "auto" else float(self.canonical_weight),
            None if self.alpha == "auto" else float(self.alpha),
        )

        used = slice(None) if self.average_views else views.first
        weights = projection[used] @ solution.fit.coefficients
        intercept = solution.fit.intercept
        expansion = Expansion.of(views.basis.take(used), weights, intercept, values[:, used])
        self.predictor_ = self._predictor(expansion, survey, solution.fit.held_out, targets)
        self.correlations_ = canonical.correlations
        self.alpha_, self.canonical_weight_ = solution.alpha, solution.canonical_weight

    @property
    def _n_shared(self) -> int:
        shares = self.selection == "auto" and self.views == "nystrom"
        return min(2 * self.n_components, _MOST_SHARED_LANDMARKS) if shares else 0

    def _need(self, n_rows: int, n_columns: int) -> Need:
        width, waves = 2 * self.n_components, Need()
        if self.views == "fourier":
            waves = waves_need(width, n_columns)
        else:
            width = min(width, n_rows) + min(self._n_shared, n_rows)
        moments = Sketch.result_bytes(width)
        return waves | Need(
            2 * max(BATCH_BYTES, moments), moments, "lower n_components", 6 * moments
        )

    def _surveyor(self, rows: Rows, rng: np.random.Generator) -> Surveyor:
        thinning, seed = None, draw_seed(rng)
        if self.max_unlabeled is not None and self.max_unlabeled < len(rows):
            thinning = Thinning(len(rows), int(self.max_unlabeled), seed + 2)
        sample_size = max(2 * self.n_components, PROBE_ROWS)
        classes = self._label_format.classes
        return Surveyor(len(rows), sample_size, TUNING_ROWS, classes, thinning, seed)

    def _draw_views(self, kernel: Kernel, survey: Survey, examples: Examples, seed: int) -> Views:
        scaling = self._scaling(survey, kernel)
        if kernel.has_width:
            kernel = self._with_typical_width(kernel, survey, scaling)
        if kernel.has_width and self.gamma == "auto":
            count, fourier = 2 * self.n_components, self.views == "fourier"
            kernel = tuned_kernel(kernel, scaling, examples, count, fourier=fourier, seed=seed)
        self._record_kernel(kernel)
        count = 2 * self.n_components
        if self.views == "fourier":
            return Views.fourier(Waves.draw(scaling, kernel, count, self._n_columns, seed))
        drawn = scaled(survey.sample.X[:count], scaling)
        return Views.nystrom(scaling, kernel, drawn, scaled(examples.X[: self._n_shared], scaling))


class XNVRegressor(Regressor, _XNV):
    __doc__ = _DOCUMENTATION.format(
        summary="Semi-supervised kernel regression, for one target or several.",
        more="",
        name="XNVRegressor",
        truth="np.sin(X[:, 0]) * X[:, 1]",
    )


class XNVClassifier(Classifier, _XNV):
    __doc__ = _DOCUMENTATION.format(
        summary="Semi-supervised kernel classification, by least squares on one-versus-rest codes.",
        more="""
    unlabeled_value : label, optional
        A further marker of unlabelled rows, such as -1.
    class_weight : dict or "balanced", optional
        Weights of the classes' labelled rows.""",
        name="XNVClassifier",
        truth="np.hypot(*X.T) > 1",
    )

    def __init__(
        self,
        n_components: int = 200,
        kernel: str = "auto",
        gamma: float | str = "auto",
        alpha: float | str = "auto",
        views: str = "nystrom",
        selection: str = "auto",
        cca: str = "randomized",
        scale: bool = True,
        random_state: Any = None,
        *,
        unlabeled_value: Any = None,
        class_weight: dict[Any, float] | str | None = None,
        degree: int = 3,
        coef0: float = 1.0,
        nu: float = 1.5,
        cca_ridge: float = 1e-5,
        canonical_weight: float | str = "auto",
        average_views: bool = True,
        max_unlabeled: int | None = None,
    ) -> None:
        super().__init__(
            n_components,
            kernel,
            gamma,
            alpha,
            views,
            selection,
            cca,
            scale,
            random_state,
            degree=degree,
            coef0=coef0,
            nu=nu,
            cca_ridge=cca_ridge,
            canonical_weight=canonical_weight,
            average_views=average_views,
            max_unlabeled=max_unlabeled,
        )
        self.unlabeled_value = unlabeled_value
        self.class_weight = class_weight
