"""Supervised Nyström: ridge regression on landmarks that the labels help to choose."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar

import numpy as np

from dxnv._messages import UserError
from dxnv.data.related import Relate
from dxnv.engine.memory import DataShape, MemoryEstimate
from dxnv.engine.progress import report
from dxnv.engine.rows import Rows
from dxnv.estimators.base import kernel_attributes
from dxnv.estimators.calibration import calibrated
from dxnv.estimators.fitted import Fitted
from dxnv.estimators.kmeans import ROWS_PER_CLUSTER, cluster_centres
from dxnv.estimators.learners import Classifier, Learner, Regressor
from dxnv.estimators.nystrom.gamma_search import search_gamma
from dxnv.estimators.nystrom.landmark_selection import (
    MOST_GREEDY_LANDMARKS,
    SELECTIONS,
    UNSUPERVISED,
    ChosenBasis,
    LandmarkSelector,
    pooled_per_selection,
)
from dxnv.estimators.nystrom.nystrom_memory import NystromSizes, nystrom_memory
from dxnv.estimators.nystrom.training import TrainedModel, Trainer
from dxnv.estimators.nystrom.variants import VARIANTS
from dxnv.estimators.parameters import RULES, Rule, one_of, unless_auto
from dxnv.estimators.surveying import cleaned, surveyed_shape
from dxnv.inference.coverage import Coverage
from dxnv.inference.predictors import Expansion
from dxnv.inference.uncertainty import HeldOut
from dxnv.numerics.kernels.bases import Landmarks, random_basis, scaled
from dxnv.numerics.kernels.kernels import Kernel
from dxnv.numerics.kernels.warping import Warp, WarpedLandmarks
from dxnv.numerics.matrices import Array, Matrix
from dxnv.numerics.randomness import draw_seed
from dxnv.numerics.solvers.bandwidth import PROBE_ROWS, TUNING_ROWS, tuning_rows
from dxnv.numerics.solvers.metric_learning import learn_metric, metric_sample_rows
from dxnv.numerics.solvers.normal_equations import Examples, weighty
from dxnv.numerics.survey.groups import are_representatives
from dxnv.numerics.survey.sampling import Sample, Survey, SurveyPass
from dxnv.numerics.survey.scaling import Scaling
from dxnv.numerics.survey.splits import Split, has_few_groups, holdout, validation_size
from dxnv.numerics.targets import Coding, RealCoding

_LABELLED_SAMPLE_ROWS = 25_000
"""The most labelled rows that pass 1 samples. If it gets them all, the data is not read again."""
_SAMPLE_VALUES = 2**23
"""Bounds each sample's memory where dense rows are wide: 64 MiB of float64."""
_FEWEST_CLUSTERED = 2
"""The fewest sampled rows per k-means centre, however wide the rows."""
_MOST_CENTRE_VALUES = 2**24
"""For sparse rows, k-means runs only if asked for or its dense centres have at most this size."""
_CLUSTERING = ("auto", "kmeans", "greedy")
"""The selections that use k-means centres."""
_LABELS_PER_LANDMARK = 5
"""Sampled labels per landmark, for the greedy and automatic selections, which fit to the sample."""

_FEWEST_FIRST_LANDMARKS = 500
"""The first model's fewest landmarks, so that its errors show hard rows and not its own size."""
_FEWEST_LABELS_TO_COMPARE = 20
"""With fewer labels, too few can be held out to compare selections, and "auto" is uniform."""

_DOCUMENTATION = """{summary}

    Supervised Nyström. A first model is fitted on uniformly sampled landmarks, and its errors guide
    the choice of the final landmarks. The final model holds only those and their weights. `fit`
    reads the data at most twice for the selections "uniform" and "kmeans", and at most four times
    otherwise. Its memory does not grow with the rows.

    Parameters
    ----------
    n_components : int, default=1000
        The number of landmarks. Fewer are used if the rows cannot supply that many.
    kernel : str, default="auto"
        As for `XNVRegressor`. "auto" is RBF, or for sparse counts a mixture of min-max and Matérn.
    gamma : float or "auto", default="auto"
        The kernel's inverse bandwidth, on the scaled columns. "auto" minimises leave-one-out error.
    alpha : float or "auto", default="auto"
        As in scikit-learn's `Ridge`, on the Nyström features: a penalty against the *summed*
        squared error. "auto" minimises leave-one-out error.
    variant : {{"standard", "ensemble", "randomized", "fourier"}}, default="standard"
        "ensemble" averages five smaller approximations. "randomized" keeps the leading
        `n_components / 2` directions, by randomized SVD. "fourier" has random Fourier features and
        no landmarks.
    selection : str, default="auto"
        "uniform" draws from all rows, labelled or not, and "kmeans" clusters a sample of them.
        "margin" takes the rows of highest negative margin, or residual, and "margin-sampled"
        draws rows in proportion to their loss. "greedy" is forward selection from a pool of all of
        those. "auto" compares the selections on held-out rows.
    scale, random_state, degree, coef0, nu
        As for `XNVRegressor`.
    metric : {{"euclidean", "learned"}}, default="euclidean"
        "learned" first learns, from a sample of the labels, how to weigh and mix dense columns.
    first_components : int or "auto", default="auto"
        The first model's landmarks. "auto" is `n_components`, and at least 500.{more}

    Attributes
    ----------
    components_ : array of shape (n_landmarks, n_columns)
        The landmarks, in the units of `X`. A model on a learned metric has none.
    selection_ : str
        The selection used.
    selection_losses_ : dict
        The held-out loss of each selection that "auto" tried.
    kernel_, gamma_, alpha_, n_samples_seen_, n_labeled_, n_imputed_, groups_
        As for `XNVRegressor`.

    References
    ----------
    "Supervising Nyström methods via negative margin support vector selection", arXiv:1805.04018.

    Examples
    --------
    >>> import numpy as np
    >>> from dxnv import {name}
    >>> X = np.random.default_rng(0).normal(size=(2000, 2))
    >>> y = {truth}
    >>> {name}(30, random_state=0).fit(X[:1000], y[:1000]).score(X[1000:], y[1000:]) > 0.95
    True
    """


@dataclass(eq=False, repr=False)
class _Nystrom(Learner):
    """The parameters and the fit that the Nyström regressor and classifier share."""

    _rules: ClassVar[dict[str, Rule]] = RULES | {
        "selection": one_of("auto", *SELECTIONS),
        "variant": one_of(*VARIANTS, "fourier"),
    }
    _stored_keys = (*Learner._stored_keys, "alpha_", "selection_", "selection_losses_")

    n_components: int = 1000
    kernel: str = "auto"
    gamma: float | str = "auto"
    alpha: float | str = "auto"
    variant: str = "standard"
    selection: str = "auto"
    scale: bool = True
    random_state: Any = None
    _: KW_ONLY
    metric: str = "euclidean"
    first_components: int | str = "auto"
    degree: int = 3
    coef0: float = 1.0
    nu: float = 1.5

    @property
    def _needs_dense_rows(self) -> bool:
        return self.metric == "learned"

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self._is_fourier and self.selection not in ("auto", "uniform"):
            raise UserError(
                f"variant='fourier' has no landmarks for selection={self.selection!r} to choose. "
                "Leave selection as 'auto'."
            )
        if self._is_fourier and self.metric == "learned":
            raise UserError("metric='learned' needs landmarks, and variant='fourier' has none.")

    def _fit(self, rows: Rows, relate: Relate, rng: np.random.Generator) -> Fitted:
        """Survey the rows, fit a first model, select landmarks by its errors, and refit.

        If pass 1's sample holds every labelled row, the other passes read only that sample.
        """
        kernel = self._kernel("rbf", fourier=self._is_fourier)
        if rows.is_sparse and self.metric == "learned":
            raise UserError("metric='learned' needs dense rows, but X is sparse.")
        self._check_memory(rows)

        # Sample the rows, and choose the kernel on the samples.
        sizes = self._sizes(rows.shape)
        survey_pass = SurveyPass(
            n_rows=len(rows),
            sample_size=sizes.n_sampled,
            labelled_size=sizes.n_labelled,
            count_classes=self._label_format.classes,
            seed=draw_seed(rng),
            n_labelled=rows.n_labelled_for_sample(sizes.n_labelled),
        )
        survey = self._flagged(cleaned(self._survey(rows, survey_pass, relate), rows))  # pass 1
        self._check_memory(rows, survey)
        rows = rows.cleaned(survey)
        coding = self._coding(survey)
        as_given = weighty(survey.labelled, coding)
        split = holdout(as_given, validation_size(as_given))
        scaling, warp = self._scaling(survey, kernel), None
        if self.metric == "learned":
            n_columns = as_given.X.shape[1]
            tuning = as_given.take(slice(metric_sample_rows(n_columns, len(coding))))
            split = holdout(tuning, validation_size(tuning))
            warp = _learned_warp(tuning, coding, split, survey, scale=self.scale)
            scaling = Scaling.identity(n_columns)
        novelty = Coverage.of(as_given.X, survey.sample.X, warp, groups=as_given.groups)
        if warp:
            rows, survey = rows.warped(warp), _warped(survey, warp)
        trainer = self._trainer(rows, survey, coding, draw_seed(rng))
        kernel = self._kernel_for_data(kernel, survey, scaling, fourier=self._is_fourier)
        alpha_guess = trainer.alpha
        if kernel.has_bandwidth and self.gamma == "auto":
            kernel, alpha_guess = search_gamma(
                kernel,
                scaling,
                survey,
                trainer=trainer,
                n_components=self.n_components,
                fourier=self._is_fourier,
            )

        # Choose the basis. A supervised selection ranks the rows by a first model's errors.
        selection = self._feasible_selection(survey.n_labelled, trainer)
        centres = _centres(kernel, scaling, survey.sample.X, selection, count=self.n_components)
        n_pooled = self._sizes(surveyed_shape(rows, survey)).n_pooled
        n_sampled = self.n_components
        if selection not in UNSUPERVISED:
            n_sampled = max(n_sampled, self._n_first_landmarks, n_pooled)
        sampled = random_basis(
            kernel,
            scaling,
            survey.sample.X,
            count=n_sampled,
            fourier=self._is_fourier,
            seed=trainer.seed,
        )
        survey = replace(survey, sample=survey.sample.take(np.arange(0)))  # It is large if wide.
        selector = None
        if selection in UNSUPERVISED:
            chosen = ChosenBasis(centres or sampled, selection)
        else:
            assert isinstance(sampled, Landmarks)
            first_landmarks = sampled.take(slice(self._n_first_landmarks))
            selector = LandmarkSelector(
                trainer=trainer,
                first_stage=trainer.fit(first_landmarks, "First stage", alpha_guess),  # pass 2
                sampled=sampled,
                centres=centres,
                labelled=survey.labelled,
                # Only in the sample can held-out groups be kept from being ranked.
                has_all_labels=survey.has_all_labels or as_given.groups is not None,
                key_seed=survey_pass.labelled_seed,
                count=self.n_components,
                n_pooled=n_pooled,
            )
            chosen = selector.choose(selection)  # pass 3

        # Fit the final model to every label, and calibrate it on leave-one-out predictions.
        model = trainer.fit(chosen.basis, "Fitting", alpha_guess)  # pass 4
        expansion = model.expansion
        if warp:
            basis = WarpedLandmarks(**vars(expansion.basis), warp=warp)
            expansion = replace(expansion, basis=basis)
        if isinstance(coding, RealCoding):
            expansion = expansion.decoded(coding)
        # Leave-one-out errors are optimistic at rows that helped to choose the metric or the
        # landmarks. The latter matters only for intervals, and not if every row is a landmark.
        outputs, test = model.held_out, split.test[split.test < len(model.held_out)]
        is_selective = isinstance(coding, RealCoding) and survey.n_labelled > self.n_components
        # A few held-out groups would calibrate worse than all of them do, however optimistic.
        if selector and is_selective and not has_few_groups(as_given.take(test)):
            outputs = _unseen_outputs(model, chosen, selector, split)
        elif not warp:
            test = np.arange(len(outputs))
        held_out = HeldOut.of(Examples.of(as_given.take(test), coding), outputs[test])
        predictor = calibrated(expansion, held_out, survey, coding, kernel_name=kernel.title)

        attributes = kernel_attributes(kernel) | {
            "selection_": chosen.selection,
            "selection_losses_": chosen.losses,
            "alpha_": model.alpha,
        }
        survey = replace(survey, labelled=as_given)  # Any warp is now part of the model.
        return self._fitted(survey, predictor, attributes, novelty=novelty, held_out=held_out)

    @property
    def components_(self) -> Matrix:
        """The landmarks, (n_landmarks, n_columns), in the units of `X`."""
        assert isinstance(self.predictor_.expansion, Expansion)
        basis = self.predictor_.expansion.basis
        if not isinstance(basis, Landmarks):
            raise AttributeError("A model on Fourier features has no components_.")
        if isinstance(basis, WarpedLandmarks):
            raise AttributeError("A model on a learned metric has no components_ in X's units.")
        extremes, landmarks = self.predictor_.extremes, basis.in_raw_units()
        has_indicators = extremes and extremes.flagged is not None
        return landmarks[:, : len(extremes.low)] if has_indicators else landmarks

    @property
    def _is_fourier(self) -> bool:
        return self.variant == "fourier"

    @property
    def _is_supervised(self) -> bool:
        """Whether the labels may help to choose landmarks."""
        return not self._is_fourier and self.selection not in UNSUPERVISED

    @property
    def _n_first_landmarks(self) -> int:
        if self.first_components == "auto":
            return max(self.n_components, _FEWEST_FIRST_LANDMARKS)
        return int(self.first_components)

    @property
    def _most_passes(self) -> int:
        return 4 if self._is_supervised else 2

    def _sizes(self, shape: DataShape) -> NystromSizes:
        """The sizes of the samples and bases. They depend on the data's shape, not its chunks."""
        n_dense_columns = 1 if shape.is_sparse else shape.n_columns
        n_functions = self.n_components
        n_sampled = max(self.n_components, PROBE_ROWS)
        if self._is_supervised:
            n_functions = max(n_functions, self._n_first_landmarks)
            n_sampled = max(n_sampled, n_functions, pooled_per_selection(self.n_components, 0))
        if not self._is_fourier and self.selection in _CLUSTERING:
            affordable = max(
                _SAMPLE_VALUES // n_dense_columns, _FEWEST_CLUSTERED * self.n_components
            )
            n_sampled = max(n_sampled, min(ROWS_PER_CLUSTER * self.n_components, affordable))

        n_labelled = min(_LABELLED_SAMPLE_ROWS, _SAMPLE_VALUES // n_dense_columns)
        if self._is_supervised and self.selection in ("auto", "greedy"):
            n_labelled = max(n_labelled, _LABELS_PER_LANDMARK * self.n_components)

        n_pooled = 0
        tries_greedy = self.selection == "auto" and self.n_components <= MOST_GREEDY_LANDMARKS
        if self._is_supervised and (tries_greedy or self.selection == "greedy"):
            n_pooled = pooled_per_selection(self.n_components, n_dense_columns + shape.n_outputs)
        return NystromSizes(
            n_sampled=n_sampled,
            n_labelled=max(n_labelled, TUNING_ROWS),
            n_functions=n_functions,
            n_pooled=n_pooled,
            is_fourier=self._is_fourier,
            learns_metric=self.metric == "learned",
        )

    def _memory_estimate(self, shape: DataShape) -> MemoryEstimate:
        return nystrom_memory(shape, self._sizes(shape))

    def _trainer(self, rows: Rows, survey: Survey, coding: Coding, seed: int) -> Trainer:
        """The ridge trainer for all labelled rows, which works in memory if the sample has them."""
        trainer = Trainer(
            rows=rows.without_X_unlabeled(),
            examples=Examples.of(survey.labelled, coding, tuning_rows(len(coding))),
            coding=coding,
            dtype=rows.tile_type,
            variant="standard" if self._is_fourier else self.variant,
            least_rank=max(self.n_components // 2, 1),
            alpha=unless_auto(self.alpha),
            seed=seed,
        )
        return trainer.on_sample(survey.labelled) if survey.has_all_labels else trainer

    def _feasible_selection(self, n_labelled: int, trainer: Trainer) -> str:
        """The selection to run. It stays "auto" only if comparing them is possible and can help."""
        if self._is_fourier:
            return "uniform"
        if self.selection != "auto":
            return self.selection
        if n_labelled <= self.n_components:
            # Every labelled row is then a landmark, which is exact kernel ridge regression.
            return "margin"
        n_examples = len(trainer.examples.targets.weights)
        return "auto" if n_examples >= _FEWEST_LABELS_TO_COMPARE else "uniform"


def _learned_warp(
    sample: Sample, coding: Coding, split: Split, survey: Survey, *, scale: bool
) -> Warp:
    assert survey.columns is not None
    report("Learning the metric", 0, 1)
    is_used = are_representatives(sample)
    training, validation = (Examples.of(sample.take(rows[is_used[rows]]), coding) for rows in split)
    metric = learn_metric(training, validation, survey.columns.mean, scale=scale, local=False)
    report("Learning the metric", 1, 1)
    return metric.warp


def _centres(
    kernel: Kernel, scaling: Scaling | None, sample: Matrix, selection: str, *, count: int
) -> Landmarks | None:
    """`count` k-means centres of the sample, or None if `selection` does not use them."""
    too_wide = scaling is None and count * sample.shape[1] > _MOST_CENTRE_VALUES
    if selection not in _CLUSTERING or (too_wide and selection != "kmeans"):
        return None
    return Landmarks(scaling, kernel, cluster_centres(scaled(sample, scaling), count))


def _unseen_outputs(
    model: TrainedModel, chosen: ChosenBasis, selector: LandmarkSelector, split: Split
) -> Array:
    """Leave-one-out predictions, by landmarks that the held-out rows did not choose."""
    if selector.has_all_labels and not chosen.losses:
        # Only "auto" holds rows back, so the selection is repeated without them.
        others = selector.labelled.take(split.training)
        landmarks = selector.chosen_among(others, chosen.selection)
        model = replace(selector.trainer, alpha=model.alpha).fit(landmarks, "Validating")
    return model.held_out


def _warped(survey: Survey, warp: Warp) -> Survey:
    """`survey` with its samples as `Rows.warped` gives them."""
    sample, labelled = (
        replace(one, X=warp(one.X, one.X.dtype)) for one in (survey.sample, survey.labelled)
    )
    return replace(survey, sample=sample, labelled=labelled)


class NystromRegressor(Regressor, _Nystrom):
    __doc__ = _DOCUMENTATION.format(
        summary="Kernel ridge regression on a few landmarks, for any number of rows and targets.",
        more="",
        name="NystromRegressor",
        truth="np.sin(X[:, 0]) * X[:, 1]",
    )


@dataclass(eq=False, repr=False)
class NystromClassifier(Classifier, _Nystrom):
    __doc__ = _DOCUMENTATION.format(
        summary="Kernel classification on a few landmarks, by ridge on one-versus-rest codes.",
        more="""
    unlabeled_value, class_weight
        As for `XNVClassifier`.""",
        name="NystromClassifier",
        truth="np.hypot(*X.T) > 1",
    )
