"""The base classes of regressors and classifiers: reading labels, predicting and scoring."""

from abc import abstractmethod
from collections.abc import Mapping
from copy import copy
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from dxnv._messages import UserError
from dxnv.data.dataset import Dataset
from dxnv.data.opening import as_dataset
from dxnv.data.related import Relate, with_groups
from dxnv.data.unanswered import skipped_as_labelled
from dxnv.engine.labels import LabelFormat
from dxnv.engine.mapping import map_rows, warn_of_imputed
from dxnv.engine.memory import DataShape, MemoryEstimate
from dxnv.engine.rows import Rows, tile_type
from dxnv.estimators.base import KernelEstimator, seed_of
from dxnv.estimators.class_checks import refuse_alike_codes, refuse_uncertain_minus_one
from dxnv.estimators.fitted import Fitted
from dxnv.estimators.metrics import accuracy, r2
from dxnv.estimators.suggestions import suggested
from dxnv.estimators.surveying import count_attributes
from dxnv.estimators.validation import checked_column, without_total
from dxnv.estimators.wl.estimator import with_graph_features
from dxnv.inference.block_prediction import check_level
from dxnv.inference.coverage import Coverage
from dxnv.inference.predictors import Predictor
from dxnv.inference.recognition import with_reach
from dxnv.inference.scoring import Errors, Hits
from dxnv.inference.shortlist import LEARN, Goal
from dxnv.inference.uncertainty import HeldOut, PosteriorVariance
from dxnv.numerics.kernels.kernels import Kernel
from dxnv.numerics.matrices import Array, rows_holding, stack
from dxnv.numerics.randomness import fingerprints
from dxnv.numerics.solvers.bandwidth import MINMAX_SHARES
from dxnv.numerics.solvers.normal_equations import Examples, weighty
from dxnv.numerics.spellings import spelling_key, warn_of_spellings
from dxnv.numerics.survey.groups import count_groups
from dxnv.numerics.survey.relevance import informative_gaps
from dxnv.numerics.survey.sampling import Sample, Survey, SurveyPass
from dxnv.numerics.targets import ClassCoding, ClassCounts, Coding, RealCoding
from dxnv.storage.readers import Reader

_FINGERPRINTED_ROWS = 25_000
"""The most labelled rows whose hashes a model keeps, at 8 bytes each."""
_WEIGHING_ROWS = 500
"""The most rows from each sample that set the column weights of the kernel for sparse counts."""
_WEIGHING_VALUES = 2**16
"""The most non-zero counts in those rows, since the model stores a weight for each column."""
_MOST_TESTED_VALUES = 2**21
"""Bounds the rows times outputs in which gaps are tested for what they tell of the labels."""
_LEAST_TARGET_RANGE = 1e-150
"""The variance of a target with a smaller range would underflow float64."""


class Learner(KernelEstimator):
    """The base of the supervised and semi-supervised estimators.

    A method supplies `_fit`. `Regressor` and `Classifier` supply all that depends on the kind of
    label.
    """

    fitted_: Fitted
    _is_in_auto = False
    """Whether Auto fits it, which stacks it by held-out scores and lets it take short cuts."""
    _stored_keys = (*KernelEstimator._stored_keys, "n_labeled_", "fingerprints_", "predictor_")

    @property
    def predictor_(self) -> Any:
        """The fitted function: a regressor's `Regression`, or a classifier's `Classification`."""
        return self.fitted_.predictor

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        X_unlabeled: Any = None,
        groups: Any = None,
    ) -> Self:
        """Fit the model to partly or fully labelled rows.

        Parameters
        ----------
        X : a `Dataset`, graphs, or NumPy, SciPy sparse, a data frame, dask or zarr rows
            NaN and marks such as -9999 are imputed with their column's mean, or with 0 in sparse
            rows, with a warning. A dense column whose gaps tell of the labels also gets a missing
            indicator. Values far outside the rest of their column are compressed.
        y : array-like of shape (n_rows,), or (n_rows, n_targets) for a regressor
            NaN, None, empty text or a masked entry marks an unlabelled row. A `Dataset` needs none.
        sample_weight : array-like of shape (n_rows,), optional
            Weights of the labelled rows. A row of weight 0 counts as unlabelled.
        X_unlabeled : like X, optional
            More rows, all unlabelled.
        groups : array-like of shape (n_rows,), a column of a `Dataset`, or "none", optional
            Related rows, such as one patient's, which are held out together in all tuning and
            calibration. By default they are found: repeated ids, a map's plots, or near copies.
            "none" says that the rows are independent. `groups_` then says what was used.
        """
        with self._fitting() as rng:
            is_named = isinstance(groups, str)
            if is_named:
                X = as_dataset(X, y, sample_weight, has_classes=self._has_classes).grouped(groups)
            data = self._dataset(X, y, sample_weight, reset=True)
            if not (is_named or groups is None):
                data = data.grouped(checked_column(groups, "groups"))
            data = self._labelled(self._trainable(data))
            if X_unlabeled is not None:
                if data.unlabelled:
                    raise UserError(
                        "The dataset has unlabelled rows already. Leave out X_unlabeled."
                    )
                other = self._dataset(X_unlabeled, name="X_unlabeled").alone.without_labels()
                data = replace(data, unlabelled=other)
            rows = data.without_invalid_rows().rows(self._label_format)
            lacks_store = data.store and getattr(self, "store", "") is None
            method = copy(self).set_params(store=data.store) if lacks_store else self
            fitted = method._fit(rows, partial(with_groups, data, len(rows)), rng)
            publish(self, fitted.with_dates(data.time_feature))
        return self

    def _as_rows(self, data: Dataset, *, reset: bool) -> Dataset:
        return with_graph_features(self, data, reset=reset)

    def _trainable(self, data: Dataset) -> Dataset:
        """`data`, less any row that is not to be fitted, and unless its labels do not suit."""
        return data

    def _labelled(self, data: Dataset) -> Dataset:
        """`data`, with its labels and any weights checked."""
        if data.labels is None and not data.stored:
            raise UserError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        y = checked_column(data.with_labels().y, "y", most_dimensions=1 if self._has_classes else 2)
        weights = None if data.weights is None else checked_column(data.weights, "sample_weight")
        return replace(data, labels=y, weights=weights)

    def _queries(self, X: Any, y: Any = None, weights: Any = None) -> Dataset:
        """Any `X`, as the rows that the fitted method takes."""
        data = self._checked_for_method(self._dataset(X, y, weights))
        other = data.unlabelled
        return replace(data, unlabelled=self._checked_for_method(other)) if other else data

    def _checked_for_method(self, data: Dataset) -> Dataset:
        return data

    def _outputs(self, X: Any, *names: str, level: float | None = None) -> Any:
        """The outputs with these `names` for every row of `X`: one array, or a tuple of several."""
        data = self._queries(X)
        outputs = self.fitted_.outputs(names, tile_type(data.X.shape[0], data.X.dtype), level)
        if data.valid is not None and "class" in names:
            outputs = replace(outputs, predictor=self.predictor_.allowing_no_class())
        options = {"valid": data.valid, "names": data.column_names, "eager": data.is_temporary}
        arrays = tuple(map_rows(data.X, outputs, outputs.row_types, **options).values())
        return arrays if len(names) > 1 else arrays[0]

    def novelty(self, X: Any) -> Any:
        """Each row's distance from the labelled data, (n_rows,); a dask array for lazy `X`.

        It is the distance to the nearest labelled row, divided by the largest such distance that is
        usual among the labelled rows themselves. Above 1, a row is outside what the labels cover,
        and the model's scores say little about its accuracy there.
        """
        return self._outputs(X, "novelty")

    def suggest(
        self, X: Any, n: int = 50, *, y: Any = None, goal: str = LEARN, label: Any = None
    ) -> Array:
        """Choose the next rows to label, by active learning or by prediction. It reads `X` once.

        Parameters
        ----------
        X : rows, of any kind that `fit` takes
        n : int, default=50
            At most 2,000 for the goal "learn". Fewer are returned if `X` has too few distinct rows.
        y : array-like, optional
            Rows that have a label here are skipped. The labelled training rows are skipped anyway,
            by hashes of their values. With over 2,000 labels only some may be kept, so give `y`.
        goal : {"learn", "max", "min"}, default="learn"
            "learn" picks a diverse batch of informative rows. "max" and "min" pick the highest or
            the lowest predictions.
        label : class, optional
            For a classifier: pick the rows likeliest to be of this class, or with "min" least so.

        Returns
        -------
        rows : ndarray of int
            Positions in `X`, the most useful first.
        """
        data = skipped_as_labelled(self._queries(X, y).alone)
        data = data if data.labels is None else self._labelled(data)
        sought = Goal.of(self.predictor_, goal, label)
        return np.asarray(suggested(self.fitted_, data, n, sought).numbers)

    @abstractmethod
    def _fit(self, rows: Rows, relate: Relate, rng: np.random.Generator) -> Fitted:
        """Run the method's algorithm on checked rows. It sets nothing on the estimator."""

    @property
    def _most_passes(self) -> int:
        return 2

    def _count_kernel(self, survey: Survey) -> Kernel:
        """A mixture of min-max and Matérn. Its mixing share and `gamma` are tuned later."""
        count = min(rows_holding(survey.sample.X, _WEIGHING_VALUES), _WEIGHING_ROWS)
        sample = stack([one.X[:count] for one in (survey.sample, survey.labelled)])
        return Kernel.for_counts(sample, float(self.nu), float(np.median(MINMAX_SHARES)))

    @property
    @abstractmethod
    def _label_format(self) -> LabelFormat:
        """How `y` is read: as classes or real values, and what marks an unlabelled row."""

    @abstractmethod
    def _coding(self, survey: Survey) -> Coding:
        """The map from labels to the real targets of a least-squares problem."""

    @abstractmethod
    def _check_labels(self, survey: Survey) -> None:
        """Refuse labels that cannot be fitted, and warn of doubtful ones."""

    def _survey(self, rows: Rows, survey_pass: SurveyPass, relate: Relate) -> Survey:
        """Run the first pass, check the labels, and find those that are related."""
        survey = rows.reduce(survey_pass, "Sampling rows")
        if survey.n_labelled == 0:
            raise UserError(
                "y has no labels: every entry is missing, or has a sample weight of zero. "
                "Label at least two rows."
            )
        if survey.n_labelled == 1:
            raise UserError("y has only 1 sample with a label. Label at least two rows.")
        self._check_labels(survey)
        survey = relate(survey, rows)
        return replace(survey, fingerprints=fingerprints(survey.labelled.X[:_FINGERPRINTED_ROWS]))

    def _flagged(self, survey: Survey) -> Survey:
        """A cleaned `survey`, with an indicator for each column whose gaps tell of the labels."""
        if survey.columns is None or not survey.n_missing:
            return survey
        coding = self._coding(survey)
        sample = weighty(survey.labelled, coding).take(slice(_MOST_TESTED_VALUES // len(coding)))
        targets = Examples.of(sample, coding).targets
        columns = informative_gaps(sample.X, targets, count_groups(sample))
        return survey.flagging(columns) if columns.size else survey

    def _fitted(
        self,
        survey: Survey,
        predictor: Predictor,
        attributes: dict[str, Any],
        *,
        novelty: Coverage,
        held_out: HeldOut | None,
        variance: PosteriorVariance | None = None,
    ) -> Fitted:
        """What a method has fitted, together with what the `survey` found of its data."""
        assert survey.fingerprints is not None
        counts = {"n_labeled_": survey.n_labelled, "groups_": survey.groups}
        return Fitted(
            predictor=replace(predictor, extremes=survey.extremes),
            novelty=replace(novelty, extremes=survey.extremes),
            variance=variance,
            fingerprints=survey.fingerprints,
            trace=survey.trace and with_reach(survey.trace, survey.labelled, novelty.known),
            n_labelled=survey.n_labelled,
            class_sizes=survey.classes.sizes if survey.classes else None,
            held_out=held_out,
            survey=survey,
            attributes=count_attributes(survey) | counts | attributes,
            label_format=self._label_format,
            seed=seed_of(self),
        )

    def _outcome(self, X: Any, y: Any, sample_weight: Any) -> Errors | Hits | None:
        """The sums that `score` needs, with a warning of any NaN in the labelled rows."""
        data = self._labelled(self._queries(X, y, sample_weight).alone)
        tally = self.fitted_.tally(data)
        warn_of_imputed(tally.n_missing, "X")
        return tally.outcome


def publish(learner: Learner, fitted: Fitted) -> None:
    """Set `fitted_` and the public attributes, in place of those of any earlier fit."""
    if hasattr(learner, "fitted_"):
        for name in learner.fitted_.attributes:
            learner.__dict__.pop(name, None)
    learner.__dict__.update(fitted.attributes, fitted_=replace(fitted, held_out=None, survey=None))


def memory_estimate(learner: Learner, shape: DataShape) -> MemoryEstimate:
    """The memory that `fit` takes for data of this shape."""
    return learner._memory_estimate(shape)


def most_passes(learner: Learner) -> int:
    """The most times that `fit` reads the data."""
    return learner._most_passes


def label_format(learner: Learner) -> LabelFormat:
    """How `y` is read: as classes or real values, and what marks an unlabelled row."""
    return learner._label_format


class Regressor(RegressorMixin, Learner):
    """A learner of one or more real targets."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @property
    def _label_format(self) -> LabelFormat:
        return LabelFormat(classes=False)

    def _trainable(self, data: Dataset) -> Dataset:
        y = data.labels
        if data.stored and isinstance(y, Reader):
            if data.has_text_labels or (y.classes and "target" in data.stored.declared):
                example = f", such as {y.classes[-1]!r}" if y.classes else ""
                raise UserError(
                    f"The labels of {data.name} are classes{example}. Use a classifier."
                )
        elif data.encoding:
            X, y, weights = without_total(data.X, y, data.weights)
            return replace(data, X=X, labels=y, weights=weights)
        return data

    def _coding(self, survey: Survey) -> RealCoding:
        assert survey.labelled.y is not None
        return RealCoding.of(survey.labelled.y)

    def _check_labels(self, survey: Survey) -> None:
        check_target_range(survey.labelled, _LEAST_TARGET_RANGE)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Predictions of shape (n_rows,) or (n_rows, n_targets); a dask array for lazy `X`.

        With `return_std`, also each prediction's error standard deviation, noise included.
        """
        return (
            self._outputs(X, "prediction", "std") if return_std else self._outputs(X, "prediction")
        )

    def predict_interval(self, X: Any, level: float = 0.9) -> tuple[Any, Any]:
        """Conformal prediction intervals, as `(lower, upper)`, each shaped like `predict(X)`.

        They cover the true value for about `level` of rows drawn like the labelled ones.
        """
        return self._outputs(X, "lower", "upper", level=check_level(level))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """R² over the labelled rows, averaged over targets."""
        outcome = self._outcome(X, y, sample_weight)
        assert isinstance(outcome, Errors)
        return r2(outcome)


@dataclass(eq=False, repr=False)
class Classifier(ClassifierMixin, Learner):
    """A learner of classes."""

    _: KW_ONLY
    unlabeled_value: Any = None
    class_weight: dict[Any, float] | str | None = None

    _has_classes = True

    @property
    def classes_(self) -> Array:
        """The sorted classes, in the order of `predict_proba`'s columns."""
        return self.predictor_.classes

    @property
    def _label_format(self) -> LabelFormat:
        return LabelFormat(classes=True, unlabelled=self.unlabeled_value)

    def _coding(self, survey: Survey) -> ClassCoding:
        assert survey.classes is not None
        return ClassCoding(survey.classes.names, self._class_weights(survey.classes))

    def _check_labels(self, survey: Survey) -> None:
        counts = survey.classes
        assert counts is not None
        if len(counts.names) < 2:
            raise UserError(
                f"y has only one class, {counts.names[0].item()!r}. Label rows of two or more."
            )
        if self.unlabeled_value is None:
            refuse_uncertain_minus_one(survey)
        if counts.names.dtype.kind == "U":
            refuse_alike_codes(counts.names.tolist())
            warn_of_spellings(counts.usual, "y")

    def _class_weights(self, counts: ClassCounts) -> Array:
        """The weight of each class, in the order of `counts.names`."""
        if self.class_weight == "balanced":
            return counts.weights.mean() / counts.weights
        given = self.class_weight if isinstance(self.class_weight, Mapping) else {}
        weights = np.ones(len(counts.names))
        by_key = {spelling_key(key): key for key in given if isinstance(key, str)}
        unused = set(given)
        n_named = 0
        for code, name in enumerate(counts.names.tolist()):
            # The keys of JSON and TOML tables are always text.
            as_text = str(name).removesuffix(".0") if isinstance(name, float) else str(name)
            as_text = as_text if as_text in given else by_key.get(spelling_key(as_text), as_text)
            weights[code] = given.get(name, given.get(as_text, 1.0))
            if name in given or as_text in given:
                n_named += 1
            unused -= {name, as_text}
        # A fold may lack a class, so an unused key is wrong only if some class has no key.
        if unused and n_named < len(weights):
            raise UserError(
                f"class_weight names {sorted(unused, key=str)}, but the classes in y are "
                f"{counts.names.tolist()}."
            )
        if np.count_nonzero(weights) < 2:
            raise UserError("class_weight must leave at least two classes a weight above zero.")
        return weights

    def predict(self, X: Any) -> Any:
        """The class of each row; a dask array for lazy `X`. A row without data gets NaN or None."""
        return self._outputs(X, "class")

    def decision_function(self, X: Any) -> Any:
        """One-versus-rest scores, (n_rows, n_classes); for two classes, the second's, (n_rows,)."""
        return self._outputs(X, "score")

    def predict_proba(self, X: Any) -> Any:
        """Class probabilities, (n_rows, n_classes), from a softmax fitted to held-out scores."""
        return self._outputs(X, "probability")

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Accuracy over the labelled rows."""
        outcome = self._outcome(X, y, sample_weight)
        assert isinstance(outcome, Hits)
        return accuracy(outcome)


def check_target_range(labelled: Sample, least: float) -> None:
    """Refuse a regression target that varies, but whose range is below `least`."""
    assert labelled.y is not None
    for spread in np.atleast_1d(np.ptp(labelled.y, axis=0)).tolist():
        if 0 < spread < least:
            raise UserError(f"y varies by only {spread:.2g}, which is too small to fit. Rescale y.")
