"""Correlated Nyström Views."""

from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, ClassVar

import numpy as np

from dxnv.engine.blas import blas_threads_for
from dxnv.engine.execution import collect
from dxnv.engine.mapping import map_rows
from dxnv.engine.memory import MemoryEstimate
from dxnv.engine.progress import report
from dxnv.engine.rows import Rows
from dxnv.estimators.base import fourier_memory
from dxnv.estimators.kmeans import ROWS_PER_CLUSTER
from dxnv.estimators.learners import Classifier, Learner, Regressor
from dxnv.estimators.xnv.active_learning import (
    MOST_SUGGESTED,
    PoolPass,
    greedy_variance_reduction,
    pool_size,
)
from dxnv.estimators.xnv.ensemble import Members, Solved, Stacked, place_anchors
from dxnv.estimators.xnv.kernel_learning import FEWEST_LABELS, RANKED, Candidates, starting_warps
from dxnv.estimators.xnv.uncertainty import MOST_KNOWN, PosteriorVariance
from dxnv.estimators.xnv.views import Member, MomentPass, Views, canonical_ridge
from dxnv.numerics.bandwidth import PROBE_ROWS, TUNING_ROWS, tuned_kernel, typical_gamma
from dxnv.numerics.bases import BATCH_BYTES, FourierBasis, Landmarks, scaled
from dxnv.numerics.kernels import Kernel
from dxnv.numerics.matrices import Array, stack
from dxnv.numerics.normal_equations import Examples, LabelledProducts
from dxnv.numerics.predictors import Expansion, Regression, check_level
from dxnv.numerics.randomness import draw_seed
from dxnv.numerics.ridge import Ridge
from dxnv.numerics.sampling import Survey, SurveyPass, Thinning
from dxnv.numerics.sketch import Moments, Sketch
from dxnv.numerics.targets import RealCoding

_MOST_SHARED_LANDMARKS = 1000
_MOST_MEMBERS, _MOMENT_BYTES = 4, 10**8
_ANCHORS_PER_COMPONENT, _MOST_ANCHORS = 2.5, 1000
_WARP_ROWS, _SAMPLE_VALUES = 2000, 2**22
_ROWS_EACH = 100_000
"""Members share out the rows only as far as each keeps this many."""

_DOCUMENTATION = """{summary}

    Two random views of the rows are compared by CCA over all rows, labelled or not. Ridge
    regression on the labelled rows then penalises each canonical direction by how little the views
    agree on it. `fit` reads the data twice, and its memory does not grow with the rows.

    Parameters
    ----------
    n_components : int, default=200
        Landmarks, or Fourier features, drawn for each view. Fewer are used if rows are few.
    kernel : str, default="auto"
        "rbf", "matern", "laplacian", "polynomial", "linear", "cosine" or "tanimoto". "auto" is an
        ensemble of learned kernels, given dense rows, 20 labels and an automatic `gamma`.
        Otherwise it is Matérn; or Tanimoto for sparse counts; or RBF for Fourier views.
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
    member_weights_ : dict
        The weight of each kernel in the model, by name. They sum to 1.
    correlations_ : ndarray of shape (n_directions,)
        The canonical correlations of the leading kernel, largest first.
    kernel_, gamma_, alpha_, canonical_weight_
        The values used, for the leading kernel. `gamma_` is None for an ensemble.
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


class XNV(Learner):
    _stored_attributes: ClassVar[dict[str, str]] = Learner._stored_attributes | {
        "alpha_": "alpha_",
        "canonical_weight_": "canonical_weight_",
        "correlations_": "correlations_",
        "member_weights_": "member_weights_",
        "novelty_": "novelty_",
    }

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
        rows.check(self._memory_estimate(len(rows), self._n_columns))

        survey_pass = self._survey_pass(rows, rng)
        survey = self._survey(rows, survey_pass)  # pass 1
        self._record_labels(survey)
        coding = self._coding(survey)
        examples = Examples.of(survey.labelled, coding)
        if self._may_learn and survey.columns is not None and len(examples.X) >= FEWEST_LABELS:
            members = self._learned_kernels(kernel, survey, examples)
        else:
            kernel = self._suited(kernel, survey, fourier=fourier)
            members = self._one_kernel(kernel, survey, examples, draw_seed(rng))

        steps = self._second_pass(members, rows, survey_pass, survey, examples, draw_seed(rng))
        if not survey_pass.thinning:  # Thinned rows are numbered by the survey's blocks and labels.
            rows = (rows.without_labels() if survey.has_all_labels else rows).one_block_a_core()
        moments = rows.reduce(steps, "Correlating views")  # pass 2

        parts = list(zip(steps.members, moments.views, moments.labelled, strict=True))
        solved = collect(
            lambda at: self._solve(*parts[at], examples), len(parts), "Solving", local=True
        )
        self.correlations_, first = solved[0].correlations, solved[0].solution
        self.alpha_, self.canonical_weight_ = first.alpha, first.canonical_weight
        self._finish(members, members.stacked(solved, moments.links, examples), survey, examples)

    def _second_pass(
        self,
        members: Members,
        rows: Rows,
        survey_pass: SurveyPass,
        survey: Survey,
        examples: Examples,
        seed: int,
    ) -> MomentPass:
        n_turns = len(members.views) + bool(members.anchors)
        stride, exact = max(min(n_turns, survey.n_rows // _ROWS_EACH), 1), self.cca == "exact"
        parts = []
        for views in members.views.values():
            products = None
            if not survey.has_all_labels:
                values, coding = views.basis.values(examples.X), self._coding(survey)
                products = LabelledProducts.about(views.basis, coding, values, rows.tile_type)
            sketch = Sketch.plan(survey.n_rows // stride, len(views.basis), exact=exact, seed=seed)
            parts.append(Member(views, sketch, products))
        thinned_rows = survey_pass.thinned_rows(survey)
        return MomentPass(parts, members.anchors, stride, thinned_rows, rows.tile_type, seed + 2)

    def _solve(
        self, member: Member, moments: Moments, products: Array | None, examples: Examples
    ) -> Solved:
        """CCA between a member's views, and then the canonical ridge."""
        views, targets = member.views, examples.targets
        values = views.basis.values(examples.X)
        with blas_threads_for(len(views.basis)):
            canonical = views.canonical_basis(moments, self.cca_ridge)
        projection = views.projection(canonical, average=self.average_views)
        normal_equations = (
            member.labelled.normal_equations(products).projected(projection)
            if member.labelled
            else None
        )
        solution = canonical_ridge(
            Ridge(values @ projection, targets.values, targets.weights, normal_equations),
            canonical.correlations,
            self.cca_ridge,
            None if self.canonical_weight == "auto" else float(self.canonical_weight),
            None if self.alpha == "auto" else float(self.alpha),
        )
        used = slice(None) if self.average_views else views.first
        weights, intercept = projection[used] @ solution.fit.coefficients, solution.fit.intercept
        expansion = Expansion.of(views.basis.take(used), weights, intercept, values[:, used])
        return Solved(expansion, canonical.correlations, solution)

    def _finish(
        self, members: Members, stacked: Stacked, survey: Survey, examples: Examples
    ) -> None:
        self.member_weights_, coding = stacked.weights, self._coding(survey)
        self.predictor_ = self._predictor(stacked.model, survey, stacked.held_out, stacked.targets)
        known = members.similarity.placed(examples.X[:MOST_KNOWN])
        self.novelty_ = PosteriorVariance.of(known, examples.targets)
        if isinstance(self.predictor_, Regression) and isinstance(coding, RealCoding):
            error_model = stacked.error_model(self.novelty_, examples, coding)
            self.predictor_ = replace(self.predictor_, error_model=error_model)

    @property
    def _may_learn(self) -> bool:
        return (self.kernel, self.gamma, self.views) == ("auto", "auto", "nystrom")

    @property
    def _n_shared(self) -> int:
        shares = self.selection == "auto" and self.views == "nystrom"
        return min(2 * self.n_components, _MOST_SHARED_LANDMARKS) if shares else 0

    @property
    def _n_anchors(self) -> int:
        """A local member does nothing for regression on the public sets."""
        wanted = self._may_learn and self._label_format.classes
        return min(int(_ANCHORS_PER_COMPONENT * self.n_components), _MOST_ANCHORS) * wanted

    @property
    def _most_members(self) -> int:
        """With many landmarks there are fewer, so that their moments still fit a small worker."""
        fitting = _MOMENT_BYTES // Sketch.result_bytes(2 * self.n_components + self._n_shared)
        return min(max(fitting, 1), _MOST_MEMBERS) if self._may_learn else 1

    def _memory_estimate(self, n_rows: int, n_columns: int) -> MemoryEstimate:
        width, waves = 2 * self.n_components, MemoryEstimate()
        if self.views == "fourier":
            waves = fourier_memory(width, n_columns)
        else:
            width = min(width, n_rows) + min(self._n_shared, n_rows)
        one = Sketch.result_bytes(width)
        result = self._most_members * one + 8 * self._n_anchors**2
        return waves | MemoryEstimate(
            2 * max(BATCH_BYTES, one), result, "lower n_components", 6 * result
        )

    def _survey_pass(self, rows: Rows, rng: np.random.Generator) -> SurveyPass:
        thinning, seed = None, draw_seed(rng)
        if self.max_unlabeled is not None and self.max_unlabeled < len(rows):
            thinning = Thinning(len(rows), int(self.max_unlabeled), seed + 2)
        sample_size = max(2 * self.n_components, PROBE_ROWS)
        if self._may_learn and not rows.is_sparse:
            wanted = max(_WARP_ROWS, ROWS_PER_CLUSTER * self._n_anchors)
            sample_size = max(sample_size, min(wanted, _SAMPLE_VALUES // self._n_columns))
        classes = self._label_format.classes
        return SurveyPass(len(rows), sample_size, TUNING_ROWS, classes, thinning, seed)

    def _nystrom_views(self, kernel: Landmarks, survey: Survey, examples: Examples) -> Views:
        drawn = survey.sample.X[: 2 * self.n_components]
        return Views.nystrom(kernel, drawn, examples.X[: self._n_shared])

    def _one_kernel(self, kernel: Kernel, survey: Survey, examples: Examples, seed: int) -> Members:
        scaling = self._scaling(survey, kernel)
        count, fourier = 2 * self.n_components, self.views == "fourier"
        if kernel.has_bandwidth:
            kernel = self._with_typical_bandwidth(kernel, survey, scaling)
        if kernel.has_bandwidth and self.gamma == "auto":
            kernel = tuned_kernel(kernel, scaling, examples, count, fourier=fourier, seed=seed)
        self._record_kernel(kernel)
        similarity = Landmarks(scaling, kernel, scaled(survey.sample.X[:PROBE_ROWS], scaling))
        if fourier:
            views = Views.fourier(FourierBasis.draw(scaling, kernel, count, self._n_columns, seed))
        else:
            views = self._nystrom_views(similarity, survey, examples)
        if not kernel.family.normalised:
            gamma = typical_gamma(Kernel("matern"), similarity.points)
            similarity = replace(similarity, kernel=Kernel("matern", gamma))
        return Members({kernel.name: views}, similarity)

    def _learned_kernels(self, kernel: Kernel, survey: Survey, examples: Examples) -> Members:
        scaling = self._scaling(survey, kernel)
        assert scaling is not None
        starts = starting_warps(scaling, stack([survey.sample.X, examples.X]), scale=self.scale)
        learned = Candidates.learn(starts, examples, kernel.nu, partial(report, "Learning kernels"))
        candidates = learned.best(examples, self._most_members)
        bases = candidates.bases
        views = {name: self._nystrom_views(bases[name], survey, examples) for name in bases}
        self.kernel_, self.gamma_ = "ensemble", None
        anchors = place_anchors(starts[RANKED], survey, self._n_anchors)
        return Members(views, next(iter(bases.values())), candidates, anchors)

    def suggest(self, X: Any, n: int = 50, *, y: Any = None) -> Array:
        """The rows to label next: informative, and unlike each other. It reads `X` once.

        Parameters
        ----------
        X : rows, of any kind that `fit` takes
        n : int, default=50
            At most 2,000. There are fewer if `X` has fewer distinct rows to offer.
        y : array-like, optional
            Rows that have a label here are passed over. So are, in any case, up to 512 of those
            that the model was fitted to, which it knows by their values.

        Returns
        -------
        rows : ndarray of int
            Positions in `X`, the most useful first.
        """
        return self._suggest(self._new_rows(X), n, y, None)

    def _suggest(self, X: Any, n: int, y: Any, valid: Any) -> Array:
        if isinstance(n, bool) or not isinstance(n, Integral) or not 1 <= int(n) <= MOST_SUGGESTED:
            raise ValueError(f"n must be a whole number from 1 to {MOST_SUGGESTED:,}, not {n!r}.")
        rows = Rows.of(X, valid=valid) if y is None else self._rows(X, y, valid=valid)
        size = pool_size(n)
        rows.check(
            MemoryEstimate(result=size * rows.row_bytes, hint="lower n", here=4 * 8 * size**2)
        )
        pooling = PoolPass(self.predictor_, size, self.fingerprints_, rows.tile_type, self._seed)
        pool = rows.reduce(pooling, "Looking for doubtful rows")
        if not len(pool):
            raise ValueError("Every row already has a label, so there is none to suggest.")
        return greedy_variance_reduction(pool, self.novelty_, n)


class XNVRegressor(Regressor, XNV):
    __doc__ = _DOCUMENTATION.format(
        summary="Semi-supervised kernel regression, for one target or several.",
        more="",
        name="XNVRegressor",
        truth="np.sin(X[:, 0]) * X[:, 1]",
    )

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Predictions of shape (n_rows,) or (n_rows, n_targets); a dask array for lazy `X`.

        With `return_std`, also the standard deviation of each one's error, noise included.
        """
        values, predictor = super().predict(X), self.predictor_
        if not return_std:
            return values
        return values, map_rows(self._new_rows(X), predictor.std, predictor.row_shape, np.float64)

    def predict_interval(self, X: Any, level: float = 0.9) -> tuple[Any, Any]:
        """Lower and upper bounds, which hold about this share of rows like the labelled ones."""
        level, (values, std) = check_level(level), self.predict(X, return_std=True)
        margins = std * self.predictor_.conformal_quantile(level)
        return values - margins, values + margins


class XNVClassifier(Classifier, XNV):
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
