"""The Correlated Nyström Views estimators. `XNV._fit_validated` is the algorithm."""

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from dxnv._messages import UserError
from dxnv.engine.blas import blas_threads_for
from dxnv.engine.execution import collect
from dxnv.engine.memory import DataShape, MemoryEstimate
from dxnv.engine.progress import report
from dxnv.engine.rows import Rows
from dxnv.estimators.base import surveyed_shape
from dxnv.estimators.kmeans import ROWS_PER_CLUSTER
from dxnv.estimators.learners import Classifier, Learner, Regressor
from dxnv.estimators.xnv import pruning
from dxnv.estimators.xnv.ensemble import KernelFit, Members, Stacked, place_anchors
from dxnv.estimators.xnv.fences import Fences
from dxnv.estimators.xnv.kernel_learning import FEWEST_LABELS, QUANTILES, Candidates, starting_warps
from dxnv.estimators.xnv.reading import Reading
from dxnv.estimators.xnv.views import (
    CanonicalFeatures,
    KernelPlan,
    MomentPass,
    ViewMoments,
    Views,
    canonical_ridge,
)
from dxnv.estimators.xnv.xnv_memory import XNVSizes, xnv_memory
from dxnv.inference.coverage import Coverage
from dxnv.inference.predictors import Expansion
from dxnv.inference.uncertainty import MOST_KNOWN_ROWS, HeldOut, PosteriorVariance
from dxnv.numerics.kernels.bases import FourierBasis, Landmarks, scaled
from dxnv.numerics.kernels.kernels import Kernel
from dxnv.numerics.kernels.warping import WarpedLandmarks
from dxnv.numerics.matrices import Matrix, stack
from dxnv.numerics.randomness import draw_seed
from dxnv.numerics.solvers.bandwidth import (
    PROBE_ROWS,
    TUNING_ROWS,
    median_heuristic_gamma,
    tuned_kernel,
    tuning_rows,
)
from dxnv.numerics.solvers.normal_equations import Examples, LabelledProducts, weighty
from dxnv.numerics.solvers.ridge import Ridge
from dxnv.numerics.solvers.sketch import Sketch
from dxnv.numerics.survey.sampling import Sample, Survey, SurveyPass
from dxnv.numerics.targets import RealCoding

_MOST_SHARED_LANDMARKS = 1000
"""Bounds the labelled rows that join both views, since the moments grow with their square."""
_MOST_KERNELS = 4
"""Bounds the learned kernels that are kept, since `predict` pays for each."""
_MOMENT_BYTES = 10**8
"""Fewer kernels are kept if their moments would take more, so that they fit a small worker."""
_MOST_WEIGHTS = 10**6
"""Fewer kernels are also kept if landmarks times outputs would be more than this."""
_FEWEST_ROWS_PER_MEMBER = 100_000
"""The moments pass divides the rows among the members only while each keeps this many."""
_ANCHORS_PER_COMPONENT = 2.5
"""Anchors for each of `n_components`, so that the anchor graph grows with the views."""
_MOST_ANCHORS = 1000
"""Bounds the anchors' dense adjacency matrix and its eigendecomposition."""
_WARP_ROWS = 2000
"""Rows to sample for the warps' ranges and quantiles."""
_MOST_SAMPLED_VALUES = 2**22
"""Bounds the memory of the sample for warps and anchors, where rows are wide."""

_DOCUMENTATION = """{summary}

    Correlated Nyström Views (XNV). Two random sets of kernel features, the views, are compared by
    canonical correlation analysis (CCA) over all rows, labelled or not. Ridge regression on the
    labelled rows then penalises each canonical direction by how little the views agree on it.

    `fit` first reads the chunks that hold labels and a sample of the others, and then every row
    once. The first read covers all rows if they are few, in few chunks or in memory. Memory does
    not grow with the rows.

    Parameters
    ----------
    n_components : int, default=200
        Landmarks, or Fourier features, drawn for each view. Fewer are used if rows are few.
    kernel : str, default="auto"
        "rbf", "matern", "laplacian", "polynomial", "linear", "cosine" or "tanimoto". "auto" is an
        ensemble of learned kernels if the rows are dense, there are 20 labels or more, and `gamma`
        is "auto". Otherwise it is Matérn, or RBF for Fourier views. For sparse counts such as graph
        features, it is a mixture of min-max and Matérn, whose weights are learned.
    gamma : float or "auto", default="auto"
        The kernel's inverse bandwidth, on the scaled columns. "auto" minimises leave-one-out error.
    alpha : float or "auto", default="auto"
        The ridge penalty on canonical coefficients, against the *mean* squared error.
    views : {{"nystrom", "fourier"}}, default="nystrom"
        "fourier" gives Correlated Kitchen Sinks (XKS).
    selection : {{"auto", "uniform"}}, default="auto"
        "auto" adds up to `min(2 * n_components, 1000)` labelled rows to both views' landmarks.
    cca : {{"randomized", "exact"}}, default="randomized"
        "randomized" estimates the views' covariance from a random sketch of the rows.
    scale : bool, default=True
        Standardise dense columns. Sparse rows are never scaled. Either way, a few wild values in
        dense columns are treated as missing, with a warning.
    random_state : int, generator or None, default=None
        With an integer, the model does not depend on workers. If the first read samples chunks,
        another chunking acts like another seed. Otherwise the chunking does not matter.
    degree, coef0 : default=3 and 1.0
        The polynomial kernel's degree and constant term.
    nu : {{0.5, 1.5, 2.5}}, default=1.5
        The Matérn kernel's smoothness.
    cca_ridge : float, default=1e-5
        Regularises the CCA, as a share of each view's total variance. The paper has 0.
    canonical_weight : float or "auto", default="auto"
        Multiplies the canonical penalty `(1 - c) / c`. The paper has 1.
    average_views : bool, default=True
        Regress on the mean of both views' canonical features. The paper uses the first view's.
    max_unlabeled : int or None, default=None
        Use at most this many unlabelled rows, drawn from all over the data. If there are many
        chunks, only those with labels and a sample of the others are then read.
    prune : "auto", False or int, default="auto"
        Refit the model on a few of its landmarks, so that it predicts faster. "auto" prunes an
        ensemble, as far as that costs almost no accuracy. An int is the most to keep.{more}

    Attributes
    ----------
    member_weights_ : dict
        The weight of each kernel in the model, by name. They sum to 1.
    correlations_ : ndarray of shape (n_directions,)
        The canonical correlations of the kernel with most weight, largest first.
    kernel_, gamma_, alpha_, canonical_weight_
        The values used for that kernel. `gamma_` is None for an ensemble.
    n_samples_seen_, n_labeled_, n_imputed_ : int
        The rows used, the labelled ones among them, and the NaN and wild values that were replaced.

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
    """The fit that `XNVRegressor` and `XNVClassifier` share."""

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
        prune: int | str = "auto",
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
        self.prune = prune

    def _fit(self, rows: Rows, rng: np.random.Generator) -> None:
        self._fit_validated(rows, rng)

    def _fit_validated(self, rows: Rows, rng: np.random.Generator) -> tuple[Survey, HeldOut]:
        """Fit the model. Returns the survey, and held-out predictions for its last labels."""
        kernel = self._kernel("rbf" if self._is_fourier else "matern", fourier=self._is_fourier)
        if self._is_fourier and self._n_kept:
            raise UserError(f"prune={self.prune} needs landmarks, and Fourier views have none.")
        self._check_memory(rows)

        # 1. Sample the rows and the labels. If there are many chunks, only some are read.
        seed = draw_seed(rng)
        reading = Reading.plan(
            rows,
            sample_size=self._sample_size(rows.shape),
            n_anchors=self._n_anchors,
            max_unlabeled=self.max_unlabeled,
            seed=seed,
        )
        survey_pass = self._survey_pass(reading, seed)
        survey, fences = self._first_look(reading, survey_pass)
        self._check_memory(reading.rows, survey)
        sizes = self._sizes(surveyed_shape(rows, survey))
        survey = replace(survey, labelled=survey.labelled.take(slice(sizes.n_examples)))
        labelled = self._rare_classes_first(survey, survey_pass.stratified_size)
        examples = Examples.of(labelled, self._coding(survey))

        # 2. Choose the kernels, and draw two views for each.
        is_dense = survey.columns is not None
        if self._may_learn_kernels and is_dense and len(examples.X) >= FEWEST_LABELS:
            members = self._learned_kernels(kernel, survey, examples, sizes.n_kernels)
        else:
            members = self._one_kernel(kernel, survey, examples, seed=draw_seed(rng))

        # 3. Sum the views' second moments over all rows, labelled or not.
        moment_pass = self._moment_pass(
            members, survey, examples, rows=rows, survey_pass=survey_pass, seed=draw_seed(rng)
        )
        moments = self._moments(reading, moment_pass, survey, fences)  # the one full pass

        # 4. For each kernel, CCA between its views, and then canonical ridge on the labels.
        correlate = partial(self._canonical_features, moment_pass, moments)
        features = collect(correlate, len(members.views), "Solving CCA", in_process=True)
        adjacency = moments.adjacency
        del correlate, moments  # With many classes, the next step needs their memory.
        regress = partial(self._canonical_ridge, features, examples)
        kernel_fits = collect(regress, len(features), "Solving", in_process=True)
        self._record_leading_kernel(kernel_fits[0])
        del regress, features

        # 5. Stack the members, prune them, and calibrate the model on held-out predictions.
        stacked = members.stacked(kernel_fits, adjacency, examples)
        if self._prunes(survey):
            stacked = stacked.pruned(examples, survey.sample.X, self._coding(survey), self._n_kept)
        self._calibrate(stacked, survey, examples, variance_kernel=members.variance_kernel)
        return replace(survey, labelled=labelled), stacked.validated(examples)

    def _sample_size(self, shape: DataShape) -> int:
        """The rows to sample: enough for the landmarks, warps, anchors and pruning."""
        sample_size = max(2 * self.n_components, PROBE_ROWS)
        if self._may_learn_kernels and not shape.is_sparse:
            wanted = max(_WARP_ROWS, pruning.sample_rows(None), ROWS_PER_CLUSTER * self._n_anchors)
            sample_size = max(sample_size, min(wanted, _MOST_SAMPLED_VALUES // shape.n_columns))
        n_functions = 2 * self.n_components + self._n_shared_landmarks
        n_landmarks = self._most_kernels(n_functions, n_outputs=1) * n_functions
        if self._n_kept and self._n_kept < n_landmarks:
            sample_size = max(sample_size, pruning.sample_rows(self._n_kept))
        return sample_size

    def _survey_pass(self, reading: Reading, seed: int) -> SurveyPass:
        return SurveyPass(
            n_rows=len(reading.first_look),
            sample_size=self._sample_size(reading.rows.shape),
            labelled_size=TUNING_ROWS,
            count_classes=self._label_format.classes,
            thinning=reading.thinning,
            seed=seed,
            stratified_size=self._n_shared_landmarks // 2 if self._label_format.classes else 0,
            n_labelled=reading.first_look.n_labelled_for_sample(TUNING_ROWS),
        )

    def _first_look(
        self, reading: Reading, survey_pass: SurveyPass
    ) -> tuple[Survey, Fences | None]:
        """Run the survey. If it reads only some of the dense rows, return fences for the rest."""
        if reading.looks_at_all:
            return self._survey(reading.rows, survey_pass), None
        survey, fences = self._survey_sample(reading.first_look, survey_pass)
        return reading.standing_for_all(survey), fences

    def _rare_classes_first(self, survey: Survey, n_stratified: int) -> Sample:
        """The labelled sample, with rare classes near its start, where kernels are learned."""
        coding = self._coding(survey)
        stratified = weighty(survey.stratified, coding).take(slice(n_stratified))
        return weighty(survey.labelled, coding).starting_with(stratified, 2 * n_stratified)

    def _moments(
        self, reading: Reading, moment_pass: MomentPass, survey: Survey, fences: Fences | None
    ) -> ViewMoments:
        rows, title = reading.moment_rows(survey), "Correlating views"
        if reading.looks_at_all:
            return rows.reduce(moment_pass, title, moment_pass.result_bytes)
        return self._fenced_pass(rows, moment_pass, title, fences, moment_pass.result_bytes)

    def _learned_kernels(
        self, kernel: Kernel, survey: Survey, examples: Examples, most: int
    ) -> Members:
        """The best few learned kernels, and an anchor graph where one can help."""
        scaling = self._scaling(survey, kernel)
        assert scaling is not None
        warps = starting_warps(scaling, stack([survey.sample.X, examples.X]), scale=self.scale)
        progress = partial(report, "Learning kernels")
        learned = Candidates.learn(warps, examples, nu=kernel.nu, progress=progress)
        kept = learned.best(examples, most)
        shared = self._shared_landmarks(survey)
        views = {
            name: self._nystrom_views(basis, survey, shared) for name, basis in kept.bases.items()
        }
        self.kernel_ = "ensemble"
        self.gamma_ = None
        heaviest = next(iter(kept.bases.values()))
        anchors = place_anchors(warps[QUANTILES], survey, self._n_anchors)
        return Members(views, variance_kernel=heaviest, candidates=kept, anchors=anchors)

    def _one_kernel(self, kernel: Kernel, survey: Survey, examples: Examples, seed: int) -> Members:
        """A single member, whose bandwidth is tuned unless `gamma` is given."""
        fourier = self._is_fourier
        n_drawn = 2 * self.n_components
        kernel = self._kernel_for_data(kernel, survey, fourier=fourier)
        scaling = self._scaling(survey, kernel)
        kernel = self._with_typical_bandwidth(kernel, survey, scaling)
        if kernel.has_bandwidth and self.gamma == "auto":
            kernel = tuned_kernel(
                kernel, scaling, examples, count=n_drawn, fourier=fourier, seed=seed
            )
        self._record_kernel(kernel)

        probe = Landmarks(scaling, kernel, scaled(survey.sample.X[:PROBE_ROWS], scaling))
        if fourier:
            basis = FourierBasis.draw(
                scaling, kernel, count=n_drawn, n_columns=self._n_columns, seed=seed
            )
            views = Views.fourier(basis)
        else:
            views = self._nystrom_views(probe, survey, self._shared_landmarks(survey))
        return Members({kernel.title: views}, variance_kernel=_with_unit_diagonal(probe))

    def _nystrom_views(self, kernel: Landmarks, survey: Survey, shared: Matrix) -> Views:
        drawn = survey.sample.X[: 2 * self.n_components]
        return Views.nystrom(kernel, drawn, shared=shared)

    def _shared_landmarks(self, survey: Survey) -> Matrix:
        """The labelled rows that join both views: a uniform sample, and some of every class."""
        coding = self._coding(survey)
        labelled, stratified = weighty(survey.labelled, coding), weighty(survey.stratified, coding)
        count = max(self._n_shared_landmarks, len(stratified))
        return labelled.starting_with(stratified, count).X[:count]

    def _moment_pass(
        self,
        members: Members,
        survey: Survey,
        examples: Examples,
        *,
        rows: Rows,
        survey_pass: SurveyPass,
        seed: int,
    ) -> MomentPass:
        """The moments pass. It sums the normal equations too, if the survey missed some labels."""
        stride = max(min(len(members), survey.n_rows // _FEWEST_ROWS_PER_MEMBER), 1)
        exact = self.cca == "exact"
        plans = []
        for views in members.views.values():
            labelled = None
            if not survey.has_all_labels:
                values = views.basis.values(examples.X)
                labelled = LabelledProducts.about(
                    views.basis, self._coding(survey), values, dtype=rows.tile_type
                )
            sketch = Sketch.plan(survey.n_rows // stride, len(views.basis), exact=exact, seed=seed)
            plans.append(KernelPlan(views, sketch, labelled))
        return MomentPass(
            kernels=plans,
            anchors=members.anchors,
            stride=stride,
            thinned_rows=survey_pass.thinned_rows(survey),
            dtype=rows.tile_type,
            seed=seed + 2,  # Independent of the sketch's.
        )

    def _canonical_features(
        self, moment_pass: MomentPass, moments: ViewMoments, member: int
    ) -> CanonicalFeatures:
        """CCA between the views of one kernel."""
        plan = moment_pass.kernels[member]
        with blas_threads_for(len(plan.views.basis)):
            canonical = plan.views.canonical_basis(moments.views[member], self.cca_ridge)
        projection = plan.views.projection(canonical, average=self.average_views)
        equations = None
        if plan.labelled:
            products = moments.labelled_products[member]
            equations = plan.labelled.normal_equations(products).projected(projection)
        return CanonicalFeatures(plan.views, projection, canonical.correlations, equations)

    def _canonical_ridge(
        self, features: list[CanonicalFeatures], examples: Examples, member: int
    ) -> KernelFit:
        """Ridge on one kernel's canonical features, as a weight for each basis function."""
        views, projection, correlations, equations = features[member]
        values = views.basis.values(examples.X)
        targets = examples.targets
        fit = canonical_ridge(
            Ridge(values @ projection, targets.values, targets.weights, equations=equations),
            correlations,
            cca_ridge=self.cca_ridge,
            canonical_weight=_unless_auto(self.canonical_weight),
            alpha=_unless_auto(self.alpha),
        )
        used = slice(None) if self.average_views else views.first
        expansion = Expansion.of(
            views.basis.take(used),
            weights=projection[used] @ fit.ridge_fit.coefficients,
            intercept=fit.ridge_fit.intercept,
            values=values[:, used],
        )
        return KernelFit(expansion, correlations, fit)

    def _record_leading_kernel(self, fit: KernelFit) -> None:
        self.correlations_ = fit.correlations
        self.alpha_ = fit.canonical_fit.alpha
        self.canonical_weight_ = fit.canonical_fit.canonical_weight

    def _calibrate(
        self, stacked: Stacked, survey: Survey, examples: Examples, variance_kernel: Landmarks
    ) -> None:
        """Set `predictor_`, with calibrated probabilities or an error model, and `coverage_`."""
        self.member_weights_ = stacked.weights
        learned = variance_kernel.warp if isinstance(variance_kernel, WarpedLandmarks) else None
        self.coverage_ = Coverage.of(examples.X, survey.sample.X, learned)
        known = variance_kernel.with_landmarks(examples.X[:MOST_KNOWN_ROWS])
        self.novelty_ = variance = PosteriorVariance.of(known, examples.targets)
        coding = self._coding(survey)
        error_model = None
        if isinstance(coding, RealCoding):
            if self._prunes(survey):
                std = partial(stacked.plain_std, examples=examples)
                variance = pruning.pruned_variance(variance, std, survey.sample.X)
            error_model = stacked.error_model(variance, examples, coding)
        scorer = self._decoded(stacked.model, survey)
        self.predictor_ = self._predictor(scorer, survey, stacked.validated(examples), error_model)

    def _prunes(self, survey: Survey) -> bool:
        """Whether to prune. "auto" prunes only ensembles, so a single kernel stays the paper's."""
        if self.prune != "auto":
            return bool(self.prune)
        return self.kernel_ == "ensemble" and len(survey.sample) >= pruning.FEWEST_SAMPLE_ROWS

    @property
    def _n_kept(self) -> int | None:
        """The number of landmarks to prune to, or None if `prune` is "auto" or False."""
        return None if self.prune == "auto" else int(self.prune) or None

    @property
    def _is_fourier(self) -> bool:
        return self.views == "fourier"

    @property
    def _may_learn_kernels(self) -> bool:
        """Whether the parameters allow learned kernels. Those also need dense rows and labels."""
        return self.kernel == "auto" and self.gamma == "auto" and self.views == "nystrom"

    @property
    def _n_shared_landmarks(self) -> int:
        """The most labelled rows that become landmarks of both views."""
        if self.selection == "auto" and self.views == "nystrom":
            return min(2 * self.n_components, _MOST_SHARED_LANDMARKS)
        return 0

    @property
    def _n_anchors(self) -> int:
        """The most anchors. A regressor has none, since they gain nothing on the benchmark data."""
        if self._may_learn_kernels and self._label_format.classes:
            return min(int(_ANCHORS_PER_COMPONENT * self.n_components), _MOST_ANCHORS)
        return 0

    def _most_kernels(self, n_functions: int, n_outputs: int) -> int:
        """The most kernels in the model, which is fewer for many landmarks or outputs."""
        if not self._may_learn_kernels:
            return 1
        by_moments = _MOMENT_BYTES // Sketch.result_bytes(n_functions)
        by_weights = _MOST_WEIGHTS // (n_functions * n_outputs)
        return max(min(by_moments, by_weights, _MOST_KERNELS), 1)

    def _sizes(self, shape: DataShape) -> XNVSizes:
        """The sizes of the samples, bases and members for data of this shape."""
        n_drawn = 2 * self.n_components
        n_shared = self._n_shared_landmarks and max(self._n_shared_landmarks, shape.n_classes)
        learns_kernels = self._may_learn_kernels and not shape.is_sparse
        n_kernels = self._most_kernels(n_drawn + n_shared, shape.n_outputs) if learns_kernels else 1
        return XNVSizes(
            n_sampled=self._sample_size(shape),
            n_examples=tuning_rows(shape.n_outputs),
            n_drawn=n_drawn,
            n_shared=n_shared,
            n_kernels=n_kernels,
            n_anchors=self._n_anchors if learns_kernels else 0,
            n_kept=self._n_kept,
            learns_kernels=learns_kernels,
            is_fourier=self._is_fourier,
        )

    def _memory_estimate(self, shape: DataShape) -> MemoryEstimate:
        return xnv_memory(shape, self._sizes(shape))


def _with_unit_diagonal(basis: Landmarks) -> Landmarks:
    """`basis` if its kernel has `k(x, x) = 1`, or else its landmarks with a Matérn kernel."""
    if basis.kernel.family.normalised:
        return basis
    gamma = median_heuristic_gamma(Kernel("matern"), basis.points)
    return replace(basis, kernel=Kernel("matern", gamma))


def _unless_auto(value: float | str) -> float | None:
    return None if value == "auto" else float(value)


class XNVRegressor(Regressor, XNV):
    __doc__ = _DOCUMENTATION.format(
        summary="Semi-supervised kernel regression, for one target or several.",
        more="",
        name="XNVRegressor",
        truth="np.sin(X[:, 0]) * X[:, 1]",
    )


class XNVClassifier(Classifier, XNV):
    __doc__ = _DOCUMENTATION.format(
        summary="Semi-supervised kernel classification, by least squares on one-versus-rest codes.",
        more="""
    unlabeled_value : label, optional
        A label that marks unlabelled rows, as NaN and None do. -1 also matches the text "-1".
        Give "" to say that -1 is a class, where it could be either.
    class_weight : dict or "balanced", optional
        A weight for each class, which multiplies the sample weights. "balanced" gives every class
        the same total weight.""",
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
        prune: int | str = "auto",
    ) -> None:
        super().__init__(
            n_components=n_components,
            kernel=kernel,
            gamma=gamma,
            alpha=alpha,
            views=views,
            selection=selection,
            cca=cca,
            scale=scale,
            random_state=random_state,
            degree=degree,
            coef0=coef0,
            nu=nu,
            cca_ridge=cca_ridge,
            canonical_weight=canonical_weight,
            average_views=average_views,
            max_unlabeled=max_unlabeled,
            prune=prune,
        )
        self.unlabeled_value = unlabeled_value
        self.class_weight = class_weight
