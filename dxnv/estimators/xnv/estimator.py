"""The Correlated Nyström Views estimators. `XNV._fit` is the algorithm."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dxnv._messages import UserError
from dxnv.data.related import Relate
from dxnv.engine.execution import collect
from dxnv.engine.memory import DataShape, MemoryEstimate
from dxnv.engine.progress import report
from dxnv.engine.rows import Rows
from dxnv.estimators.base import kernel_attributes
from dxnv.estimators.fitted import Fitted
from dxnv.estimators.kmeans import ROWS_PER_CLUSTER
from dxnv.estimators.learners import Classifier, Learner, Regressor
from dxnv.estimators.parameters import unless_auto
from dxnv.estimators.surveying import surveyed_shape
from dxnv.estimators.xnv import pruning
from dxnv.estimators.xnv.ensemble import Members, place_anchors
from dxnv.estimators.xnv.kernel_learning import FEWEST_LABELS, QUANTILES, Candidates, starting_warps
from dxnv.estimators.xnv.rows_to_read import RowsToRead
from dxnv.estimators.xnv.views import (
    KernelPlan,
    MomentPass,
    Views,
    canonical_features,
    canonical_ridge,
)
from dxnv.estimators.xnv.xnv_memory import XNVSizes, xnv_memory
from dxnv.inference.coverage import Coverage
from dxnv.inference.uncertainty import MOST_KNOWN_ROWS, PosteriorVariance
from dxnv.numerics.kernels.bases import FourierBasis, Landmarks, scaled
from dxnv.numerics.kernels.kernels import Kernel
from dxnv.numerics.kernels.warping import WarpedLandmarks
from dxnv.numerics.matrices import stack
from dxnv.numerics.randomness import draw_seed
from dxnv.numerics.solvers.bandwidth import (
    PROBE_ROWS,
    TUNING_ROWS,
    median_heuristic_gamma,
    tuned_kernel,
    tuning_rows,
)
from dxnv.numerics.solvers.normal_equations import Examples, LabelledProducts, weighty
from dxnv.numerics.solvers.sketch import Sketch
from dxnv.numerics.survey.groups import ranks_in_groups
from dxnv.numerics.survey.sampling import Sample, Survey, SurveyPass, ThinnedRows
from dxnv.numerics.targets import Coding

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
_AUTO_ROWS_PER_KERNEL = 4000
"""Auto gives each kernel at least this many dense rows. More change its model too little."""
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
        Standardise dense columns. Sparse rows are never scaled. Either way, extreme values are
        compressed, and marks such as -9999 are missing.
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
        The rows used, the labelled ones among them, and the missing values that were imputed.
    groups_ : str or None
        The groups of related labels that were held out together, such as "70 plots".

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


@dataclass(eq=False, repr=False)
class XNV(Learner):
    """The fit that `XNVRegressor` and `XNVClassifier` share."""

    _stored_keys = (
        *Learner._stored_keys,
        *("alpha_", "canonical_weight_", "correlations_", "member_weights_", "novelty_"),
    )

    n_components: int = 200
    kernel: str = "auto"
    gamma: float | str = "auto"
    alpha: float | str = "auto"
    views: str = "nystrom"
    selection: str = "auto"
    cca: str = "randomized"
    scale: bool = True
    random_state: Any = None
    _: KW_ONLY
    degree: int = 3
    coef0: float = 1.0
    nu: float = 1.5
    cca_ridge: float = 1e-5
    canonical_weight: float | str = "auto"
    average_views: bool = True
    max_unlabeled: int | None = None
    prune: int | str = "auto"

    def _fit(self, rows: Rows, relate: Relate, rng: np.random.Generator) -> Fitted:
        sizes = self._sizes(rows.shape)
        kernel = self._kernel("rbf" if sizes.is_fourier else "matern", fourier=sizes.is_fourier)
        if sizes.is_fourier and sizes.n_kept:
            raise UserError(f"prune={self.prune} needs landmarks, and Fourier views have none.")
        self._check_memory(rows)

        # 1. Sample the rows and the labels. If there are many chunks, only some are read.
        seed = draw_seed(rng)
        to_read = RowsToRead.plan(
            rows,
            sample_size=sizes.n_sampled,
            n_anchors=sizes.n_anchors,
            max_unlabeled=self.max_unlabeled,
            seed=seed,
        )
        survey_pass = _survey_pass(to_read, sizes, seed, has_classes=self._label_format.classes)
        survey = to_read.cleaned(self._survey(to_read.first_look, survey_pass, relate))
        survey = self._flagged(survey)
        self._check_memory(to_read.rows, survey)
        sizes = self._sizes(surveyed_shape(rows, survey))
        survey = replace(survey, labelled=survey.labelled.take(slice(sizes.n_examples)))
        coding = self._coding(survey)
        labelled = _rare_classes_first(survey, coding, survey_pass.stratified_size)
        examples = Examples.of(labelled, coding)

        # 2. Choose the kernels, and draw two views for each.
        if sizes.learns_kernels and len(labelled) >= FEWEST_LABELS:
            members = self._learned_kernels(kernel, survey, labelled, sizes)
        else:
            members = self._one_kernel(kernel, survey, examples, sizes, seed=draw_seed(rng))

        # 3. Sum the views' second moments over all rows, labelled or not.
        moment_pass = _moment_pass(
            members,
            survey,
            examples,
            coding=coding,
            thinned_rows=survey_pass.thinned_rows(survey),
            dtype=rows.tile_type,
            exact=self.cca == "exact",
            samples_rows=self._is_in_auto,
            seed=draw_seed(rng),
        )
        moments, survey = to_read.moments(moment_pass, survey)  # the one full pass

        # 4. For each kernel, CCA between its views, and then canonical ridge on the labels.
        correlate = partial(
            canonical_features,
            moment_pass.kernels,
            moments,
            ridge=self.cca_ridge,
            average=self.average_views,
        )
        features = collect(correlate, len(members.views), "Solving CCA", in_process=True)
        adjacency = moments.adjacency
        del correlate, moments  # With many classes, the next step needs their memory.
        regress = partial(
            canonical_ridge,
            features,
            examples,
            cca_ridge=self.cca_ridge,
            canonical_weight=unless_auto(self.canonical_weight),
            alpha=unless_auto(self.alpha),
        )
        fits = collect(regress, len(features), "Solving", in_process=True)
        del regress, features

        # 5. Stack the members, prune them, and calibrate the model on held-out predictions.
        stacked = members.stacked(fits, adjacency, examples)
        prunes = bool(self.prune)
        if self.prune == "auto":  # It prunes only ensembles, so a single kernel stays the paper's.
            prunes = bool(members.candidates) and len(survey.sample) >= pruning.FEWEST_SAMPLE_ROWS
        if prunes:
            stacked = stacked.pruned(survey.sample.X, coding, sizes.n_kept)
        known = members.variance_kernel.with_landmarks(examples.X[:MOST_KNOWN_ROWS])
        warp = known.warp if isinstance(known, WarpedLandmarks) else None
        novelty = Coverage.of(examples.X, survey.sample.X, warp, groups=labelled.groups)
        variance = PosteriorVariance.of(known, examples.targets)
        predictor = stacked.calibrated(variance, survey, coding, prunes=prunes)

        attributes = members.attributes | {
            "correlations_": fits[0].correlations,
            "alpha_": fits[0].alpha,
            "canonical_weight_": fits[0].canonical_weight,
            "member_weights_": stacked.weights,
        }
        fitted = self._fitted(
            survey,
            predictor,
            attributes,
            novelty=novelty,
            held_out=stacked.held_out,
            variance=variance,
        )
        return replace(fitted, survey=replace(survey, labelled=labelled))

    def _learned_kernels(
        self, kernel: Kernel, survey: Survey, labelled: Sample, sizes: XNVSizes
    ) -> Members:
        """The best few learned kernels, and an anchor graph where one can help."""
        scaling, coding = self._scaling(survey, kernel), self._coding(survey)
        assert scaling is not None
        warps = starting_warps(scaling, stack([survey.sample.X, labelled.X]), scale=self.scale)
        progress = partial(report, "Learning kernels")
        learned = Candidates.learn(warps, labelled, coding, nu=kernel.nu, progress=progress)
        kept = learned.best(Examples.of(labelled, coding), sizes.n_kernels)
        bases = kept.bases
        return Members(
            views={name: _nystrom_views(bases[name], survey, coding, sizes) for name in bases},
            variance_kernel=next(iter(bases.values())),
            attributes={"kernel_": "ensemble", "gamma_": None},
            candidates=kept,
            anchors=place_anchors(warps[QUANTILES], survey, sizes.n_anchors),
        )

    def _one_kernel(
        self, kernel: Kernel, survey: Survey, examples: Examples, sizes: XNVSizes, seed: int
    ) -> Members:
        """A single member, whose bandwidth is tuned unless `gamma` is given."""
        fourier, count = sizes.is_fourier, sizes.n_drawn
        scaling = self._scaling(survey, kernel)
        kernel = self._kernel_for_data(kernel, survey, scaling, fourier=fourier)
        if kernel.has_bandwidth and self.gamma == "auto":
            kernel = tuned_kernel(kernel, scaling, examples, count, fourier=fourier, seed=seed)

        probe = Landmarks(scaling, kernel, scaled(survey.sample.X[:PROBE_ROWS], scaling))
        if fourier:
            n_columns = examples.X.shape[1]
            basis = FourierBasis.draw(scaling, kernel, count=count, n_columns=n_columns, seed=seed)
            views = Views.fourier(basis)
        else:
            views = _nystrom_views(probe, survey, self._coding(survey), sizes)
        return Members({kernel.title: views}, _with_unit_diagonal(probe), kernel_attributes(kernel))

    def _sizes(self, shape: DataShape) -> XNVSizes:
        """The sizes of the samples, bases and members for data of this shape."""
        has_landmarks = self.views == "nystrom"
        may_learn = self.kernel == self.gamma == "auto" and has_landmarks
        learns_kernels = may_learn and not shape.is_sparse
        n_drawn = 2 * self.n_components
        n_kept = None if self.prune == "auto" else int(self.prune) or None
        n_shared = most_shared = n_anchors = 0
        if self.selection == "auto" and has_landmarks:
            n_shared = min(n_drawn, _MOST_SHARED_LANDMARKS)
            most_shared = max(n_shared, shape.n_classes)
        # A regressor has no anchors, since they gain nothing on the benchmark data.
        if learns_kernels and self._label_format.classes:
            n_anchors = min(int(_ANCHORS_PER_COMPONENT * self.n_components), _MOST_ANCHORS)

        # The sample must be enough for the landmarks, warps, anchors and pruning.
        n_sampled = max(n_drawn, PROBE_ROWS)
        n_kernels = 1
        if learns_kernels:
            wanted = max(_WARP_ROWS, pruning.sample_rows(None), ROWS_PER_CLUSTER * n_anchors)
            n_sampled = max(n_sampled, min(wanted, _MOST_SAMPLED_VALUES // shape.n_columns))
            n_kernels = _most_kernels(n_drawn + most_shared, shape.n_outputs)
        n_functions = n_drawn + n_shared
        n_landmarks = n_functions * (_most_kernels(n_functions, n_outputs=1) if may_learn else 1)
        if n_kept and n_kept < n_landmarks:
            n_sampled = max(n_sampled, pruning.sample_rows(n_kept))
        return XNVSizes(
            n_sampled=n_sampled,
            n_examples=tuning_rows(shape.n_outputs),
            n_drawn=n_drawn,
            n_shared=n_shared,
            most_shared=most_shared,
            n_kernels=n_kernels,
            n_anchors=n_anchors,
            n_kept=n_kept,
            learns_kernels=learns_kernels,
            is_fourier=not has_landmarks,
        )

    def _memory_estimate(self, shape: DataShape) -> MemoryEstimate:
        return xnv_memory(shape, self._sizes(shape))


def _most_kernels(n_functions: int, n_outputs: int) -> int:
    """The most learned kernels in the model, which is fewer for many landmarks or outputs."""
    by_moments = _MOMENT_BYTES // Sketch.result_bytes(n_functions)
    by_weights = _MOST_WEIGHTS // (n_functions * n_outputs)
    return max(min(by_moments, by_weights, _MOST_KERNELS), 1)


def _survey_pass(
    to_read: RowsToRead, sizes: XNVSizes, seed: int, *, has_classes: bool
) -> SurveyPass:
    return SurveyPass(
        n_rows=len(to_read.first_look),
        sample_size=sizes.n_sampled,
        labelled_size=TUNING_ROWS,
        count_classes=has_classes,
        thinning=to_read.thinning,
        seed=seed,
        stratified_size=sizes.n_shared // 2 if has_classes else 0,
        n_labelled=to_read.first_look.n_labelled_for_sample(TUNING_ROWS),
    )


def _rare_classes_first(survey: Survey, coding: Coding, n_stratified: int) -> Sample:
    """The labelled sample, with rare classes near its start, where kernels are learned."""
    if survey.labelled.groups is not None:
        return weighty(survey.labelled, coding)
    stratified = weighty(survey.stratified, coding).take(slice(n_stratified))
    return weighty(survey.labelled, coding).starting_with(stratified, 2 * n_stratified)


def _nystrom_views(kernel: Landmarks, survey: Survey, coding: Coding, sizes: XNVSizes) -> Views:
    """Views that share labelled landmarks: a uniform sample, and some of every class or group."""
    labelled, stratified = weighty(survey.labelled, coding), weighty(survey.stratified, coding)
    count = max(sizes.n_shared, len(stratified))
    if labelled.groups is None:
        shared = labelled.starting_with(stratified, count).X[:count]
    else:
        shared = labelled.X[np.argsort(ranks_in_groups(labelled.groups), kind="stable")[:count]]
    return Views.nystrom(kernel, survey.sample.X[: sizes.n_drawn], shared=shared)


def _moment_pass(
    members: Members,
    survey: Survey,
    examples: Examples,
    *,
    coding: Coding,
    thinned_rows: ThinnedRows,
    dtype: DTypeLike,
    exact: bool,
    samples_rows: bool,
    seed: int,
) -> MomentPass:
    """The moments pass. It sums the normal equations too, if the survey missed some labels."""
    stride = max(min(len(members), survey.n_rows // _FEWEST_ROWS_PER_MEMBER), 1)
    anchor_stride = stride
    if samples_rows and survey.columns:
        stride = max(survey.n_rows // _AUTO_ROWS_PER_KERNEL, 1)
    plans = []
    for views in members.views.values():
        labelled = None
        if not survey.has_all_labels:
            origin = views.basis.values(examples.X).mean(axis=0)
            labelled = LabelledProducts(views.basis, coding, origin, dtype)
        sketch = Sketch.plan(survey.n_rows // stride, len(views.basis), exact=exact, seed=seed)
        plans.append(KernelPlan(views, sketch, labelled))
    return MomentPass(
        kernels=plans,
        anchors=members.anchors,
        stride=stride,
        anchor_stride=anchor_stride,
        thinned_rows=thinned_rows,
        dtype=dtype,
        seed=seed + 2,  # Independent of the sketch's.
    )


def _with_unit_diagonal(basis: Landmarks) -> Landmarks:
    """`basis` if its kernel has `k(x, x) = 1`, or else its landmarks with a Matérn kernel."""
    if basis.kernel.family.normalised:
        return basis
    gamma = median_heuristic_gamma(Kernel("matern"), basis.points)
    return replace(basis, kernel=Kernel("matern", gamma))


class XNVRegressor(Regressor, XNV):
    __doc__ = _DOCUMENTATION.format(
        summary="Semi-supervised kernel regression, for one target or several.",
        more="",
        name="XNVRegressor",
        truth="np.sin(X[:, 0]) * X[:, 1]",
    )


@dataclass(eq=False, repr=False)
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
