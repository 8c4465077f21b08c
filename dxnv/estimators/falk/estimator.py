"""Fast Local Kernel Support Vector Machines."""

import secrets
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from dxnv._messages import warn
from dxnv.engine.arrays import is_sparse
from dxnv.engine.execution import in_batches
from dxnv.engine.memory import MemoryEstimate
from dxnv.engine.rows import Rows
from dxnv.engine.shuffle import shuffle
from dxnv.estimators.falk.cell_store import StoredCells
from dxnv.estimators.falk.cover import Arranging, CellIndex
from dxnv.estimators.falk.model_selection import ChosenSettings, SettingsSearch
from dxnv.estimators.falk.partition import SAMPLED_PER_CELL, CellPlan
from dxnv.estimators.falk.routing import ROUTINGS, Cells, HeldCells, LocalModels
from dxnv.estimators.falk.svm import SVMSettings
from dxnv.estimators.falk.tasks import Outcome, Training
from dxnv.estimators.learners import Classifier, Learner, Regressor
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
from dxnv.numerics.bandwidth import PROBE_ROWS, bandwidth_fault, typical_gamma
from dxnv.numerics.kernels import Kernel
from dxnv.numerics.normal_equations import Examples
from dxnv.numerics.predictors import Classification, Predictor, Regression
from dxnv.numerics.randomness import draw_seed
from dxnv.numerics.sampling import Survey, SurveyPass
from dxnv.numerics.scaling import Scaling
from dxnv.storage.locations import PathLike, absolute, child
from dxnv.storage.scratch import Scratch
from dxnv.storage.staging import Destination
from dxnv.storage.writers import writing

MOST_COLUMNS = 1000
HELD_BYTES = 2**27
"""Labelled rows beyond this size need a `store`."""

_CELL_ROWS, _CELL_VALUES = 2**18, 2**23
_FEWEST_SAMPLED = 2000
_CLUSTER_ROWS = 5000
_FIRST_C, _FIRST_NEIGHBOURS, _EPSILON = 10.0, 1000, 0.1

_DOCUMENTATION = """{summary}

    Far-apart centres are chosen until every labelled row is near one. Each centre gets a support
    vector machine on its nearest rows, and a query is answered by the machines around it. `fit`
    reads the data twice. Rows must be dense, and unlabelled ones serve only to scale the columns.

    Parameters
    ----------
    n_neighbors : int or "auto", default=1000
        The rows that each local model is trained on. "auto" chooses among 500, 1000, 2000 and 4000.
    coverage : float, default=0.5
        Every row is within this share of some centre's nearest rows. Less gives more models.
    C : float or "auto", default="auto"
        As in scikit-learn's SVMs. "auto" cross-validates a few neighbourhoods.
    gamma : float or "auto", default="auto"
        As in scikit-learn's SVMs, on the scaled columns. "auto" is a cross-validated factor over
        each neighbourhood's own total variance.
    routing : {{"blend", "point", "centre"}}, default="blend"
        "blend" mixes the three models whose centres are nearest, relative to their radii. "point"
        asks the model that ranks the query's nearest training row best (FaLK-SVM), and so keeps
        all rows. "centre" asks that of the nearest centre (FaLK-SVMc).
    cell_size : int or "auto", default="auto"
        The most rows in a cell. A task loads one cell, and a halo of rows from those around it.
        "auto" is 262,144, or fewer for more than 32 columns.
    store : path or URL, optional
        A folder that all workers share, for scratch data and for the model's cells. Required if
        the labelled rows take more than 134 MB. Each fit adds a folder that its model reads from.
    kernel : {{"auto", "rbf", "linear", "polynomial"}}, default="auto"
        "auto" is RBF.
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
        The given `gamma`; or else the factor that "auto" chose.
    n_samples_seen_, n_labeled_, n_imputed_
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


class FaLK(Learner):
    _needs_dense_rows = True
    _memory_depends_on_labels = True
    _rules: ClassVar[dict[str, Rule]] = RULES | {
        "C": AUTO | POSITIVE,
        "cell_size": AUTO | integer(100),
        "coverage": SHARE,
        "epsilon": AUTO | NOT_NEGATIVE,
        "kernel": one_of("auto", "rbf", "linear", "polynomial"),
        "n_neighbors": AUTO | integer(2),
        "routing": one_of(*ROUTINGS),
    }
    _stored_attributes: ClassVar[dict[str, str]] = Learner._stored_attributes | {
        "C_": "C_",
        "gamma_factor_": "gamma_factor_",
        "n_cells_": "n_cells_",
        "n_models_": "n_models_",
        "n_neighbors_": "n_neighbors_",
    }

    def __init__(
        self,
        n_neighbors: int | str = 1000,
        coverage: float = 0.5,
        C: float | str = "auto",
        gamma: float | str = "auto",
        routing: str = "blend",
        cell_size: int | str = "auto",
        store: PathLike | None = None,
        *,
        kernel: str = "auto",
        scale: bool = True,
        random_state: Any = None,
        degree: int = 3,
        coef0: float = 1.0,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.coverage = coverage
        self.C = C
        self.gamma = gamma
        self.routing = routing
        self.cell_size = cell_size
        self.store = store
        self.kernel = kernel
        self.scale = scale
        self.random_state = random_state
        self.degree = degree
        self.coef0 = coef0

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        return tags

    def _new_rows(self, X: Any) -> Any:
        X = super()._new_rows(X)
        self._refuse_unsuitable(is_sparse(X))
        return X

    def _refuse_unsuitable(self, sparse: bool) -> None:
        if sparse or self._n_columns > MOST_COLUMNS:
            found = "sparse rows" if sparse else f"{self._n_columns:,} columns"
            raise ValueError(
                f"{type(self).__name__} needs dense rows of at most {MOST_COLUMNS:,} columns, but "
                f"X has {found}. Use NystromClassifier or NystromRegressor."
            )

    def _fit(self, rows: Rows, rng: np.random.Generator) -> None:
        self._refuse_unsuitable(rows.is_sparse)
        seed, classes = draw_seed(rng), self._label_format.classes
        sampled = max(SAMPLED_PER_CELL * len(rows) // self._cell_size, _FEWEST_SAMPLED)
        survey = self._survey(rows, SurveyPass(len(rows), PROBE_ROWS, sampled, classes, None, seed))
        self._record_labels(survey)  # pass 1 is done

        coding = self._coding(survey)
        sample = Examples.of(survey.labelled, coding)
        n_rows = survey.n_labelled * len(sample.X) // len(survey.labelled)
        scaling = self._local_scaling(survey)
        layout = CellPlan.plan(scaling, coding, sample.X, n_rows, self._cell_size, seed + 2)
        self._check_memory(rows, layout, n_rows)
        self._warn_of_bandwidth(survey, scaling)

        with ExitStack() as stack:
            folder = absolute(self.store) if self.store else None
            scratch = stack.enter_context(Scratch.at(child(folder, "scratch-"))) if folder else None
            n_cells, local = len(layout.partition), n_rows < _CLUSTER_ROWS
            arrange = Arranging(seed)
            groups = shuffle(  # pass 2
                rows.with_labels(), layout.sort, arrange, layout.record, n_cells, scratch
            )
            cell_index = CellIndex(groups, np.array(groups.summaries), self._cell_size)
            selected = SettingsSearch(cell_index, layout, sample.X, n_rows, local).select(
                self._first_settings(sample), self._first_neighbours, self.coverage, self._free
            )
            cells = self._train(cell_index, selected, folder, local=local)

        settings = selected.settings
        models = LocalModels(
            scaling,
            layout.partition,
            cells,
            self.routing,
            settings.degree,
            settings.coef0,
            layout.n_scores,
            len(coding),
        )
        self.predictor_ = self._local_predictor(models, survey, selected)
        self._record_settings(selected)

    @property
    def _cell_size(self) -> int:
        return self._cell_rows(self._n_columns)

    def _cell_rows(self, n_columns: int) -> int:
        if self.cell_size == "auto":
            return min(_CELL_ROWS, _CELL_VALUES // n_columns)
        return int(self.cell_size)

    @property
    def _first_neighbours(self) -> int:
        return _FIRST_NEIGHBOURS if self.n_neighbors == "auto" else int(self.n_neighbors)

    @property
    def _free(self) -> set[str]:
        gamma = None if self.kernel == "linear" else self.gamma
        given = {"C": self.C, "gamma": gamma, "n_neighbours": self.n_neighbors}
        return {name for name, value in given.items() if value == "auto"}

    @property
    def _translation_invariant(self) -> bool:
        """A polynomial kernel of a given gamma is the only one that is tied to the origin."""
        return self.kernel != "polynomial" or self.gamma == "auto"

    def _local_scaling(self, survey: Survey) -> Scaling:
        assert survey.columns is not None
        centre = self.scale or self._translation_invariant
        scaling = survey.columns.scaling(centre=centre, scale=self.scale)
        # Standardising would let a rare category outweigh every other column.
        binary = survey.columns.could_be_binary() & np.isin(survey.sample.X, (0, 1)).all(axis=0)
        return Scaling(scaling.mean, scaling.centre, np.where(binary, 1.0, scaling.scale))

    def _warn_of_bandwidth(self, survey: Survey, scaling: Scaling) -> None:
        """Neighbours are far closer than sampled rows, so the sample allows a far larger gamma."""
        if self.gamma != "auto" and self.kernel in ("auto", "rbf"):
            denser = (survey.n_labelled / len(survey.sample)) ** (2 / self._n_columns)
            kernel = Kernel("rbf", float(self.gamma) / max(denser, 1))
            points = scaling.apply(survey.sample.X)
            if kernel.gamma > typical_gamma(kernel, points) and (
                fault := bandwidth_fault(kernel, points)
            ):
                warn(f"gamma={self.gamma:g} is {fault}. Use gamma='auto'.")

    def _first_settings(self, sample: Examples) -> SVMSettings:
        linear, local_C = self.kernel == "linear", self.C == "auto"
        degree = 1 if linear else int(self.degree) * (self.kernel == "polynomial")
        epsilon = getattr(self, "epsilon", 0.0)
        return SVMSettings(
            classes=self._label_format.classes,
            degree=degree,
            coef0=0.0 if linear else float(self.coef0),
            centred=self._translation_invariant,
            gamma=1.0 if linear or self.gamma == "auto" else float(self.gamma),
            local_gamma=local_C if linear else self.gamma == "auto",
            C=_FIRST_C / float(sample.targets.weights.mean()) if local_C else float(self.C),
            local_C=local_C,
            epsilon=_EPSILON if epsilon == "auto" else float(epsilon),
            local_epsilon=epsilon == "auto",
        )

    def _check_memory(self, rows: Rows, layout: CellPlan, n_rows: int) -> None:
        size = n_rows * layout.record.itemsize
        if size > HELD_BYTES and not self.store:
            raise ValueError(
                f"The labelled rows take {size / 1e6:,.0f} MB, and a model may be several times "
                f"that. Above {HELD_BYTES / 1e6:.0f} MB, pass store=, a folder or URL that all "
                "workers share."
            )
        rows.with_labels().check(self._memory_estimate(n_rows, self._n_columns))

    def _memory_estimate(self, n_rows: int, n_columns: int) -> MemoryEstimate:
        # A cell and its halo, in a few forms; and some ten models' rows and terms for each row.
        per_row = 6 * (4 * n_columns + 24) + 10 * 16 / self.coverage
        return MemoryEstimate(
            int(min(n_rows, self._cell_rows(n_columns)) * per_row), hint="lower cell_size"
        )

    def _train(
        self, cell_index: CellIndex, selected: ChosenSettings, folder: str | None, *, local: bool
    ) -> Cells:
        n_cells, stored = len(cell_index.outlines), None
        with ExitStack() as stack:
            if folder:
                token = secrets.token_hex(8)
                output = Destination.claim(
                    child(folder, f"cells-{token}.zarr"), "cells", overwrite=False
                )
                writer = stack.enter_context(writing(output))
                stored = StoredCells(writer.location, "cell", n_cells, token)
                writer.expect(stored.names)
            training = Training(
                cell_index,
                selected.settings,
                selected.n_neighbours,
                float(self.coverage),
                self.routing,
                stored.write if stored else None,
            )
            outcomes = in_batches(training, n_cells, "Training local models", local=local)
        self._record_outcomes(outcomes)
        if stored:
            return replace(stored, location=output.location)
        return HeldCells(tuple(outcome.cell for outcome in outcomes))

    def _record_outcomes(self, outcomes: Sequence[Outcome]) -> None:
        self.n_cells_, self.n_models_ = len(outcomes), sum(one.n_models for one in outcomes)
        if unfinished := sum(outcome.unfinished for outcome in outcomes):
            warn(
                f"{unfinished:,} machines of the {self.n_models_:,} local models stopped short of "
                "their optimum. Lower C, or scale the columns (scale=True).",
                ConvergenceWarning,
            )

    def _record_settings(self, selected: ChosenSettings) -> None:
        settings, linear = selected.settings, self.kernel == "linear"
        self.kernel_ = "rbf" if self.kernel == "auto" else self.kernel
        self.n_neighbors_, self.C_ = selected.n_neighbours, settings.C
        self.gamma_ = None if linear or settings.local_gamma else settings.gamma
        self.gamma_factor_ = settings.gamma if settings.local_gamma and not linear else None

    def _local_predictor(
        self, models: LocalModels, survey: Survey, selected: ChosenSettings
    ) -> Predictor:
        assert survey.labelled.y is not None
        if survey.classes is None:
            return Regression(models, flat=survey.labelled.y.ndim == 1)
        names = survey.classes.names
        return Classification.calibrated(models, names, selected.held_out, selected.targets)


class FaLKRegressor(Regressor, FaLK):
    __doc__ = _DOCUMENTATION.format(
        summary="Local support vector regression, for many rows of few columns.",
        more="""
    epsilon : float or "auto", default="auto"
        Errors within it cost nothing. "auto" is a tenth of the target's spread in each
        neighbourhood, and an automatic `C` is in units of that spread too.""",
        name="FaLKRegressor",
        truth="np.sin(3 * X[:, 0]) * X[:, 1]",
    )

    def __init__(
        self,
        n_neighbors: int | str = 1000,
        coverage: float = 0.5,
        C: float | str = "auto",
        gamma: float | str = "auto",
        routing: str = "blend",
        cell_size: int | str = "auto",
        store: PathLike | None = None,
        *,
        epsilon: float | str = "auto",
        kernel: str = "auto",
        scale: bool = True,
        random_state: Any = None,
        degree: int = 3,
        coef0: float = 1.0,
    ) -> None:
        super().__init__(
            n_neighbors,
            coverage,
            C,
            gamma,
            routing,
            cell_size,
            store,
            kernel=kernel,
            scale=scale,
            random_state=random_state,
            degree=degree,
            coef0=coef0,
        )
        self.epsilon = epsilon


class FaLKClassifier(Classifier, FaLK):
    __doc__ = _DOCUMENTATION.format(
        summary="Local support vector classification, for many rows of few columns.",
        more="""
    unlabeled_value, class_weight
        As for `XNVClassifier`.""",
        name="FaLKClassifier",
        truth="np.floor(X).sum(axis=1) % 2",
    )

    def __init__(
        self,
        n_neighbors: int | str = 1000,
        coverage: float = 0.5,
        C: float | str = "auto",
        gamma: float | str = "auto",
        routing: str = "blend",
        cell_size: int | str = "auto",
        store: PathLike | None = None,
        *,
        unlabeled_value: Any = None,
        class_weight: dict[Any, float] | str | None = None,
        kernel: str = "auto",
        scale: bool = True,
        random_state: Any = None,
        degree: int = 3,
        coef0: float = 1.0,
    ) -> None:
        super().__init__(
            n_neighbors,
            coverage,
            C,
            gamma,
            routing,
            cell_size,
            store,
            kernel=kernel,
            scale=scale,
            random_state=random_state,
            degree=degree,
            coef0=coef0,
        )
        self.unlabeled_value = unlabeled_value
        self.class_weight = class_weight
