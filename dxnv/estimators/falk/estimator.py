"""Fast Local Kernel Support Vector Machines (FaLK-SVM): the estimators, and their `_fit`.

Space is partitioned into *cells*, each small enough for one task. A cell is covered with
*neighbourhoods*, each of which is the nearest rows of a centre, and has one *local model*.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from dxnv._messages import UserError, warn
from dxnv.data.dataset import Dataset
from dxnv.data.related import Relate
from dxnv.engine.arrays import is_sparse
from dxnv.engine.memory import DataShape, MemoryEstimate, is_hosted
from dxnv.engine.progress import report
from dxnv.engine.rows import Rows
from dxnv.engine.shuffle import shuffle
from dxnv.estimators.calibration import calibrated, class_softmax, classification
from dxnv.estimators.falk.cell_training import CellTraining, TrainedCell
from dxnv.estimators.falk.compaction import (
    COMPACT_COVERAGE,
    COMPACT_NEIGHBOURS,
    COMPACTED_ROWS,
    is_as_accurate,
)
from dxnv.estimators.falk.cover import CellIndex, SpatialSort
from dxnv.estimators.falk.falk_memory import (
    FEWEST_CELL_ROWS,
    HELD_BYTES,
    MOST_COLUMNS,
    FaLKSizes,
    automatic_cell_rows,
    falk_memory,
    held_bytes,
    ridge_cell_rows,
)
from dxnv.estimators.falk.groundwork import Groundwork
from dxnv.estimators.falk.held_out import ValidationRows
from dxnv.estimators.falk.model_selection import ChosenSettings, SettingsSearch
from dxnv.estimators.falk.partition import SAMPLED_PER_CELL, CellPlan, as_points
from dxnv.estimators.falk.rehearsal import Rehearsal
from dxnv.estimators.falk.routing import ROUTINGS
from dxnv.estimators.falk.svm_training import SVMSettings
from dxnv.estimators.fitted import Fitted
from dxnv.estimators.learners import Classifier, Learner, Regressor, check_target_range
from dxnv.estimators.parameters import (
    AUTO,
    NOT_NEGATIVE,
    POSITIVE,
    RULES,
    SHARE,
    Rule,
    integer,
    one_of,
)
from dxnv.estimators.surveying import cleaned, surveyed_shape
from dxnv.inference.coverage import Coverage
from dxnv.inference.predictors import Predictor
from dxnv.numerics.kernels.kernels import Kernel
from dxnv.numerics.kernels.warping import Warp
from dxnv.numerics.randomness import draw_seed
from dxnv.numerics.solvers.bandwidth import PROBE_ROWS, bandwidth_fault, median_heuristic_gamma
from dxnv.numerics.solvers.metric_learning import metric_sample_rows
from dxnv.numerics.solvers.normal_equations import Examples, weighty
from dxnv.numerics.survey.groups import group_size
from dxnv.numerics.survey.sampling import Sample, Survey, SurveyPass
from dxnv.numerics.survey.scaling import Scaling
from dxnv.numerics.targets import ClassCoding, Coding
from dxnv.storage.locations import PathLike, absolute, child
from dxnv.storage.scratch import Scratch
from dxnv.storage.staging import check_writable

_FEWEST_SAMPLED = 2000
"""The smallest labelled sample. It also standardises the targets, and gives the trials' centres."""

_CLUSTER_ROWS = 5000
"""With fewer labelled rows, training stays in this process, to avoid a cluster's overhead."""

_FIRST_C = 10.0
"""Where the search for an automatic C starts, for rows of mean weight 1."""

_FIRST_NEIGHBOURS = 1000
"""The default `n_neighbors`, where the search for an automatic one starts."""

_RELATIVE_EPSILON = 0.1
"""An automatic epsilon, as a share of the target's standard deviation in each neighbourhood."""

_FLOAT32_LIMIT = 1e35
"""Weights and coefficients are held in float32, which is safe from `1 / limit` up to this limit."""

_DOCUMENTATION = """{summary}

    Fast Local Kernel Support Vector Machines (FaLK-SVM). Far-apart centres are chosen until every
    labelled row is near one. A local model is trained on each centre's nearest rows, and a query is
    predicted by the models around it. `fit` reads the data twice. Rows must be dense, and
    unlabelled ones are used only to scale the columns.

    Parameters
    ----------
    n_neighbors : int or "auto", default=1000
        The rows that each local model is trained on. "auto" chooses among 500, 1000, 2000 and 4000.
        Both the default and "auto" are halved, with a warning, until a neighbourhood holds at most
        64 classes on average. "point" routing then replaces "blend".
    coverage : float, default=0.5
        Every row is among the `coverage * n_neighbors` nearest rows of some centre. A lower value
        gives more local models.
    C : float or "auto", default="auto"
        As in scikit-learn's SVMs. "auto" cross-validates a few neighbourhoods.
    gamma : float or "auto", default="auto"
        As in scikit-learn's SVMs, on the scaled columns. "auto" is a cross-validated factor divided
        by each neighbourhood's own total variance.
    routing : {{"blend", "point", "centre"}}, default="blend"
        "blend" mixes the three models whose centres are nearest, relative to their radii. "point"
        finds the query's nearest training row, and uses the model in which that row is most central
        (FaLK-SVM), so it keeps all rows. "centre" uses the nearest centre's model (FaLK-SVMc).
    cell_size : int or "auto", default="auto"
        The most rows in a cell, which is the region of space that one task trains. The task also
        loads a halo of rows from the cells around it.
        "auto" is 262,144, or fewer for more than 32 columns or 16 classes, and for ridge.
    store : path or URL, optional
        A folder that all workers share, for scratch data and for the model's cells. Required if
        the labelled rows are too many to hold. Each fit adds a folder that its model reads from.
    metric : {{"euclidean", "learned"}}, default="euclidean"
        "learned" first learns, from a sample of the labels, how to weigh and mix the columns.
    local_model : {{"svm", "ridge"}}, default="svm"
        "ridge" is exact kernel ridge regression, with a penalty of `1 / C`. Unless there are over
        two classes, it fits the residuals of a global additive model.
    kernel : {{"auto", "rbf", "linear", "polynomial"}}, default="auto"
        "auto" is RBF for SVMs. For ridge it is `(1 + s * r) * exp(-r)`, where `r` is the distance
        times the root of `gamma`, and `s` is learned: between the Matérn kernels 1/2 and 3/2.
    scale : bool, default=True
        Standardise the columns, except those that hold only 0 and 1.
    random_state, degree, coef0
        As for `XNVRegressor`.{more}

    Attributes
    ----------
    n_models_, n_cells_ : int
        The number of local models, and of cells.
    n_neighbors_, C_, kernel_
        The values used.
    gamma_, gamma_factor_ : float or None
        `gamma_` is the given `gamma`, and `gamma_factor_` the factor that "auto" chose. The one
        that does not apply is None.
    n_samples_seen_, n_labeled_, n_imputed_, groups_
        As for `XNVRegressor`.

    References
    ----------
    Segata and Blanzieri, "Fast and scalable local kernel machines", JMLR 11, 2010.

    Examples
    --------
    >>> import numpy as np
    >>> from dxnv import {name}
    >>> X = np.random.default_rng(0).uniform(0, 8, size=(10_000, 2))
    >>> y = {truth}
    >>> {name}(random_state=0).fit(X[:8000], y[:8000]).score(X[8000:], y[8000:]) > 0.9
    True
    """


@dataclass(eq=False, repr=False)
class FaLK(Learner):
    """FaLK-SVM's parameters and fit, which the regressor and the classifier share."""

    _rules: ClassVar[dict[str, Rule]] = RULES | {
        "C": AUTO | POSITIVE,
        "cell_size": AUTO | integer(100),
        "coverage": SHARE,
        "epsilon": AUTO | NOT_NEGATIVE,
        "kernel": one_of("auto", "rbf", "linear", "polynomial"),
        "local_model": one_of("svm", "ridge"),
        "n_neighbors": AUTO | integer(2),
        "routing": one_of(*ROUTINGS),
    }
    _stored_keys = (
        *Learner._stored_keys,
        *("C_", "gamma_factor_", "n_cells_", "n_models_", "n_neighbors_"),
    )
    _needs_dense_rows = True

    n_neighbors: int | str = 1000
    coverage: float = 0.5
    C: float | str = "auto"
    gamma: float | str = "auto"
    routing: str = "blend"
    cell_size: int | str = "auto"
    store: PathLike | None = None
    _: KW_ONLY
    metric: str = "euclidean"
    local_model: str = "svm"
    kernel: str = "auto"
    scale: bool = True
    random_state: Any = None
    degree: int = 3
    coef0: float = 1.0

    def _checked_for_method(self, data: Dataset) -> Dataset:
        self._refuse_unsuitable(is_sparse(data.X), data.X.shape[1])
        return data

    def _refuse_unsuitable(self, sparse: bool, n_columns: int) -> None:
        if sparse or n_columns > MOST_COLUMNS:
            found = "sparse rows" if sparse else f"{n_columns:,} columns"
            raise UserError(
                f"{type(self).__name__} needs dense rows of at most {MOST_COLUMNS:,} columns, but "
                f"X has {found}. Use NystromClassifier or NystromRegressor."
            )

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self._is_ridge and getattr(self, "epsilon", "auto") != "auto":
            raise UserError("epsilon is for SVMs. Leave it as 'auto' with local_model='ridge'.")

    @property
    def _is_ridge(self) -> bool:
        return self.local_model == "ridge"

    @property
    def _translation_invariant(self) -> bool:
        """Whether points may be centred: always, except for a polynomial with a given gamma."""
        return self.kernel != "polynomial" or self.gamma == "auto"

    def _fit(self, rows: Rows, relate: Relate, rng: np.random.Generator) -> Fitted:
        shape = rows.shape
        self._refuse_unsuitable(shape.is_sparse, shape.n_columns)
        self._check_memory(rows)
        if self.store:
            check_writable(child(absolute(self.store), "cells"))
        if len(rows) > FEWEST_CELL_ROWS:
            shape = rows.counted_shape()  # Many classes make the cells smaller.
        survey_pass = SurveyPass(
            n_rows=shape.n_rows,
            sample_size=PROBE_ROWS,
            labelled_size=self._sizes(shape).n_sampled,
            count_classes=self._label_format.classes,
            seed=draw_seed(rng),
            n_labelled=shape.n_labelled,
        )
        survey = self._flagged(cleaned(self._survey(rows, survey_pass, relate), rows))  # pass 1
        return self._fit_surveyed(rows.cleaned(survey), survey, survey_pass.seed)

    def _fit_surveyed(self, rows: Rows, survey: Survey, seed: int) -> Fitted:
        """The rest of the fit, after pass 1."""
        shape = surveyed_shape(rows, survey)
        sizes = self._sizes(shape)
        coding = self._coding(survey)
        # `sample` lacks the rows without weight, and so will the cells.
        sample = weighty(survey.labelled, coding)
        _check_magnitudes(sample, coding)
        n_rows = survey.n_labelled * len(sample) // len(survey.labelled)
        folder = absolute(self.store) if self.store else None
        if not folder:
            _check_held_size(replace(shape, n_labelled=n_rows))
        self._check_memory(rows, survey)

        # On a sample of the labelled rows, learn any metric, and partition space into cells.
        groundwork = self._groundwork(survey, coding, sizes)
        learned = groundwork.scaling if isinstance(groundwork.scaling, Warp) else None
        novelty = Coverage.of(sample.X, survey.sample.X, learned, groups=sample.groups)
        plan = CellPlan.from_sample(
            sample.X,
            scaling=groundwork.scaling,
            coding=coding,
            n_rows=n_rows,
            cell_size=sizes.cell_size,
            seed=seed + 2,  # The survey's two samples took `seed` and `seed + 1`.
        )
        plan = replace(plan, additive=groundwork.additive)
        kernel_name = self.kernel
        if kernel_name == "auto":
            kernel_name = "matern" if self._is_ridge else "rbf"
        if self.gamma != "auto" and kernel_name in ("matern", "rbf"):
            _warn_of_bandwidth(kernel_name, float(self.gamma), survey, plan.scaling)
        is_related = sample.groups is not None
        validation = held_out = None  # SVM classifiers calibrate on the trials instead.
        if (self._is_ridge or self._is_in_auto or not self._has_classes) and not is_related:
            validation = ValidationRows.of(groundwork.validation, plan)

        # Sort the rows into their cells, choose the settings, and cover each cell with models.
        # Without a store, every worker would get all the rows. A worker that also drives the fit
        # has no room for that copy.
        in_process = plan.n_rows < _CLUSTER_ROWS or (is_hosted() and not folder)
        with Scratch.at(child(folder, "scratch-")) if folder else nullcontext() as scratch:
            cell_index = _sort_into_cells(rows, plan, scratch, sizes.cell_size, seed)  # pass 2
            first = self._first_settings(sample, plan, groundwork)
            select = partial(
                SettingsSearch(cell_index, plan, sample.X, in_process=in_process).select,
                first,
                routing=self.routing,
                tuned=set() if is_related else self._tuned,
                may_shrink=first.classification and sizes.n_neighbours == _FIRST_NEIGHBOURS,
            )
            chosen = select(n_neighbours=sizes.n_neighbours, coverage=self.coverage)
            if is_related:
                rehearsal = Rehearsal.of(sample, groundwork.validation, plan)
                chosen, held_out = rehearsal.select(chosen, sizes.coverage, self._tuned)
            # The trials have shown how large the local models are.
            sizes = replace(sizes, n_neighbours=chosen.n_neighbours, model_bytes=chosen.model_bytes)
            rows.check_memory(falk_memory(shape, sizes), shape)
            training = CellTraining(
                cell_index,
                chosen.settings,
                n_neighbours=chosen.n_neighbours,
                coverage=sizes.coverage,
                routing=chosen.routing,
                validation=validation,
            )
            cells, trained = training.run(folder, in_process=in_process)
            if validation and self._is_in_auto and self._is_ridge and n_rows in COMPACTED_ROWS:
                small = select(n_neighbours=COMPACT_NEIGHBOURS, coverage=COMPACT_COVERAGE)
                compact = replace(
                    training,
                    settings=small.settings,
                    n_neighbours=COMPACT_NEIGHBOURS,
                    coverage=COMPACT_COVERAGE,
                )
                scored = compact.held_out(in_process=in_process), [one.held_out for one in trained]
                if is_as_accurate(*scored, validation, groundwork, coding):
                    cells.discard()
                    del cells, trained
                    chosen, (cells, trained) = small, compact.run(folder, in_process=in_process)
        _warn_of_convergence(trained)

        # Calibrate the probabilities or the intervals.
        models = chosen.models(cells, plan)
        predictor: Predictor
        if validation:
            scores = validation.in_order([cell.held_out for cell in trained])
            held_out = groundwork.held_out(scores, coding)
        if held_out:
            predictor = calibrated(models, held_out, survey, coding, kernel_name=kernel_name)
        else:
            assert isinstance(coding, ClassCoding)
            softmax = class_softmax(chosen.held_out, chosen.targets, survey, coding, are_local=True)
            predictor = classification(models, softmax, sample.X, survey, coding)
        attributes = _attributes(kernel_name, chosen, trained)
        return self._fitted(survey, predictor, attributes, novelty=novelty, held_out=held_out)

    def _groundwork(self, survey: Survey, coding: Coding, sizes: FaLKSizes) -> Groundwork:
        assert survey.columns is not None
        centre = self.scale or self._translation_invariant
        scaling = survey.columns.scaling(centre=centre, scale=self.scale)
        # Standardising would let a rare category outweigh every other column.
        scaling = replace(scaling, scale=np.where(survey.columns.are_binary(), 1.0, scaling.scale))
        if not sizes.n_learned:
            return Groundwork.euclidean(survey.labelled, scaling)
        report("Learning from a sample", 0, 1)
        groundwork = Groundwork.learn(
            survey.labelled,
            coding,
            scaling,
            learns_metric=self.metric == "learned",
            is_ridge=self._is_ridge,
            scale=self.scale,
        )
        report("Learning from a sample", 1, 1)
        return groundwork

    def _sizes(self, shape: DataShape) -> FaLKSizes:
        """The sizes of the sample, cells and neighbourhoods for data of this shape."""
        n_neighbours = _FIRST_NEIGHBOURS if self.n_neighbors == "auto" else int(self.n_neighbors)
        cell_size = automatic_cell_rows(shape) if self.cell_size == "auto" else int(self.cell_size)
        if self.cell_size == "auto" and self._is_ridge:
            cell_size = min(cell_size, ridge_cell_rows(shape, n_neighbours, self.coverage))
        n_learned = 0
        if self._is_ridge or self.metric == "learned":
            n_learned = metric_sample_rows(shape.n_columns, shape.n_outputs)
        return FaLKSizes(
            n_sampled=max(SAMPLED_PER_CELL * shape.n_rows // cell_size, _FEWEST_SAMPLED, n_learned),
            cell_size=cell_size,
            n_neighbours=n_neighbours,
            coverage=float(self.coverage),
            is_stored=bool(self.store),
            is_ridge=self._is_ridge,
            n_learned=n_learned,
        )

    def _memory_estimate(self, shape: DataShape) -> MemoryEstimate:
        return falk_memory(shape, self._sizes(shape))

    @property
    def _tuned(self) -> set[str]:
        """The settings to cross-validate: those of `C`, `gamma` and the size that are "auto"."""
        given = {"C": self.C, "n_neighbours": self.n_neighbors}
        if self.kernel != "linear":
            given["gamma"] = self.gamma
        return {name for name, value in given.items() if value == "auto"}

    def _first_settings(
        self, sample: Sample, plan: CellPlan, groundwork: Groundwork
    ) -> SVMSettings:
        """The settings that the search starts from: the given values, and guesses for "auto"."""
        learned = groundwork.kernel
        is_matern = learned is not None and self.kernel == "auto"
        relative_C = self.C == "auto"
        if self.kernel == "linear":
            # This is the polynomial of degree 1. Its gamma only rescales C, so it is relative if
            # C is, and the columns' units then do not matter.
            degree, coef0, gamma = 1, 0.0, 1.0
            relative_gamma = relative_C
        else:
            degree = int(self.degree) if self.kernel == "polynomial" else 0
            coef0 = float(self.coef0)
            relative_gamma = self.gamma == "auto"
            first_gamma = learned.gamma if learned and is_matern else 1.0
            gamma = first_gamma if relative_gamma else float(self.gamma)
        first_C = 1 / learned.noise if learned else _FIRST_C
        mean_weight = float(Examples.of(sample, plan.coding).targets.weights.mean())
        if sample.groups is not None:  # A group then weighs as much as one independent row.
            mean_weight *= group_size(sample.groups, sampled_share=len(sample) / plan.n_rows)
        epsilon = getattr(self, "epsilon", 0.0)  # A classifier has none.
        return SVMSettings(
            classification=isinstance(plan.local_coding, ClassCoding),
            degree=degree,
            coef0=coef0,
            centred=self._translation_invariant,
            gamma=gamma,
            relative_gamma=relative_gamma,
            C=first_C / mean_weight if relative_C else float(self.C),
            relative_C=relative_C,
            epsilon=_RELATIVE_EPSILON if epsilon == "auto" else float(epsilon),
            relative_epsilon=epsilon == "auto",
            is_ridge=self._is_ridge,
            smoothness=learned.smoothness if learned and is_matern else None,
        )


def _check_held_size(shape: DataShape) -> None:
    n_bytes = held_bytes(shape)
    if n_bytes > HELD_BYTES:
        raise UserError(
            f"The labelled rows take {n_bytes / 1e6:,.0f} MB, and a model may be several times "
            f"that. Above {HELD_BYTES / 1e6:.0f} MB, pass store=, a folder or URL that all "
            "workers share."
        )


def _warn_of_bandwidth(name: str, gamma: float, survey: Survey, scaling: Scaling | Warp) -> None:
    """Warn if a given gamma is too large even for the distances between neighbours.

    Neighbours are far closer than sampled rows, so gamma is first lowered to match the sample.
    """
    sample = survey.sample.X
    squared_distance_ratio = (survey.n_labelled / len(sample)) ** (2 / sample.shape[1])
    kernel = Kernel("rbf", gamma / max(squared_distance_ratio, 1))
    if name == "matern":
        kernel = Kernel("matern", kernel.gamma / 2, nu=0.5)
    points = as_points(sample, scaling).astype(np.float64)
    if kernel.gamma > median_heuristic_gamma(kernel, points):
        fault = bandwidth_fault(kernel, points)
        if fault:
            warn(f"gamma={gamma:g} is {fault}. Use gamma='auto'.")


def _sort_into_cells(
    rows: Rows, plan: CellPlan, scratch: Scratch | None, cell_size: int, seed: int
) -> CellIndex:
    groups = shuffle(
        rows.without_X_unlabeled(),
        sort=plan.sort,
        arrange=SpatialSort(seed),
        record=plan.record,
        n_groups=len(plan.partition),
        scratch=scratch,
    )
    return CellIndex(groups, np.array(groups.summaries), cell_size)


def _warn_of_convergence(trained: Sequence[TrainedCell]) -> None:
    if n_unconverged := sum(cell.n_unconverged for cell in trained):
        n_models = sum(cell.n_models for cell in trained)
        warn(
            f"{n_unconverged:,} machines of the {n_models:,} local models stopped short "
            "of their optimum. Lower C, or scale the columns (scale=True).",
            ConvergenceWarning,
        )


def _attributes(
    kernel_name: str, chosen: ChosenSettings, trained: Sequence[TrainedCell]
) -> dict[str, Any]:
    settings = chosen.settings
    gamma = None if kernel_name == "linear" else settings.gamma
    return {
        "n_cells_": len(trained),
        "n_models_": sum(cell.n_models for cell in trained),
        "kernel_": kernel_name,
        "n_neighbors_": chosen.n_neighbours,
        "C_": settings.C,
        "gamma_": None if settings.relative_gamma else gamma,
        "gamma_factor_": gamma if settings.relative_gamma else None,
    }


def _check_magnitudes(sample: Sample, coding: Coding) -> None:
    """Refuse targets and weights that the local models would lose in float32."""
    if not isinstance(coding, ClassCoding):
        check_target_range(sample, least=1 / _FLOAT32_LIMIT)
    heaviest = Examples.of(sample, coding).targets.weights.max()
    if not 1 / _FLOAT32_LIMIT <= heaviest <= _FLOAT32_LIMIT:
        raise UserError(
            f"The largest weight of a row is {heaviest:.2g}, which is too "
            f"{'small' if heaviest < 1 else 'large'} to fit. Rescale the weights."
        )


@dataclass(eq=False, repr=False)
class FaLKRegressor(Regressor, FaLK):
    __doc__ = _DOCUMENTATION.format(
        summary="Local support vector regression, for many rows of few columns.",
        more="""
    epsilon : float or "auto", default="auto"
        As in scikit-learn's `SVR`. "auto" is a tenth of the target's standard deviation in each
        neighbourhood, and an automatic `C` is in units of that deviation too.""",
        name="FaLKRegressor",
        truth="np.sin(3 * X[:, 0]) * X[:, 1]",
    )

    _: KW_ONLY
    epsilon: float | str = "auto"


@dataclass(eq=False, repr=False)
class FaLKClassifier(Classifier, FaLK):
    __doc__ = _DOCUMENTATION.format(
        summary="Local support vector classification, for many rows of few columns.",
        more="""
    unlabeled_value, class_weight
        As for `XNVClassifier`.""",
        name="FaLKClassifier",
        truth="np.floor(X).sum(axis=1) % 2",
    )
