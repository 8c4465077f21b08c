"""Supervised Nyström: ridge regression on landmarks that the labels help to choose."""

from typing import Any, ClassVar

import numpy as np

from dxnv.engine.memory import MemoryEstimate
from dxnv.engine.rows import Rows
from dxnv.estimators.base import fourier_memory
from dxnv.estimators.kmeans import ROWS_PER_CLUSTER
from dxnv.estimators.learners import Classifier, Learner, Regressor
from dxnv.estimators.nystrom.landmark_selection import (
    MOST_GREEDY,
    SELECTIONS,
    LandmarkSelector,
    pool_share,
)
from dxnv.estimators.nystrom.training import Trained, Trainer
from dxnv.estimators.nystrom.variants import VARIANTS
from dxnv.estimators.parameters import RULES, Rule, one_of
from dxnv.numerics.bandwidth import PROBE_ROWS, TUNING_ROWS, tuned_kernel
from dxnv.numerics.bases import Basis, FourierBasis, Landmarks, scaled
from dxnv.numerics.kernels import Kernel
from dxnv.numerics.matrices import Matrix
from dxnv.numerics.normal_equations import Examples, LabelledProducts
from dxnv.numerics.predictors import Expansion
from dxnv.numerics.randomness import draw_seed
from dxnv.numerics.ridge import descend
from dxnv.numerics.sampling import Survey, SurveyPass
from dxnv.numerics.scaling import Scaling

_SAMPLE_ROWS, _SAMPLE_VALUES, _ROWS_PER_LANDMARK = 25_000, 2**23, 5
_FEWEST_FIRST = 500
_COARSE_FUNCTIONS = 200
_REFINING_FUNCTIONS, _REFINING_ROWS = 2000, 10_000
_FEWEST_TO_COMPARE = 20

_DOCUMENTATION = """{summary}

    A first model on uniform landmarks shows which rows are hard. The final model is fitted on
    landmarks chosen with that knowledge, and holds only those and their weights. `fit` reads the
    data at most twice for "uniform" and "kmeans", and at most four times otherwise. Its memory
    does not grow with the rows.

    Parameters
    ----------
    n_components : int, default=1000
        The number of landmarks. Fewer are used if the rows cannot supply that many.
    kernel : str, default="auto"
        As for `XNVRegressor`. "auto" is RBF, or Tanimoto for sparse counts.
    gamma : float or "auto", default="auto"
        The kernel's inverse width, on the scaled columns. "auto" minimises leave-one-out error.
    alpha : float or "auto", default="auto"
        As in scikit-learn's `Ridge`, on the Nyström features: a penalty against the *summed*
        squared error. "auto" minimises leave-one-out error.
    variant : {{"standard", "ensemble", "randomized", "fourier"}}, default="standard"
        "ensemble" averages five smaller approximations. "randomized" keeps the leading half of the
        directions, by randomized SVD. "fourier" has random Fourier features and no landmarks.
    selection : str, default="auto"
        "uniform" draws from all rows, labelled or not, and "kmeans" clusters a sample of them.
        "margin" takes the rows of highest negative margin, or residual, and "margin-sampled"
        draws rows in proportion to their loss. "greedy" picks among all of those, one at a time.
        "auto" tries each on held-out rows.
    scale, random_state, degree, coef0, nu
        As for `XNVRegressor`.
    first_components : int or "auto", default="auto"
        The first model's landmarks. "auto" is `n_components`, and at least 500.{more}

    Attributes
    ----------
    components_ : array of shape (n_landmarks, n_columns)
        The landmarks, in the units of `X`.
    selection_ : str
        The selection used.
    selection_losses_ : dict
        The held-out loss of each selection that "auto" tried.
    kernel_, gamma_, alpha_, n_samples_seen_, n_labeled_, n_imputed_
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


class _Nystrom(Learner):
    selection_losses_: dict[str, float]
    _rules: ClassVar[dict[str, Rule]] = RULES | {
        "selection": one_of("auto", *SELECTIONS),
        "variant": one_of(*VARIANTS, "fourier"),
    }
    _stored_attributes: ClassVar[dict[str, str]] = Learner._stored_attributes | {
        "alpha_": "alpha_",
        "selection_": "selection_",
        "selection_losses_": "selection_losses_",
    }

    def __init__(
        self,
        n_components: int = 1000,
        kernel: str = "auto",
        gamma: float | str = "auto",
        alpha: float | str = "auto",
        variant: str = "standard",
        selection: str = "auto",
        scale: bool = True,
        random_state: Any = None,
        *,
        first_components: int | str = "auto",
        degree: int = 3,
        coef0: float = 1.0,
        nu: float = 1.5,
    ) -> None:
        self.n_components = n_components
        self.kernel = kernel
        self.gamma = gamma
        self.alpha = alpha
        self.variant = variant
        self.selection = selection
        self.scale = scale
        self.random_state = random_state
        self.first_components = first_components
        self.degree = degree
        self.coef0 = coef0
        self.nu = nu

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.variant == "fourier" and self.selection not in ("auto", "uniform"):
            raise ValueError(
                f"variant='fourier' has no landmarks for selection={self.selection!r} to choose. "
                "Leave selection as 'auto'."
            )

    def _fit(self, rows: Rows, rng: np.random.Generator) -> None:
        fourier = self.variant == "fourier"
        kernel = self._kernel("rbf", fourier=fourier)
        rows.with_labels().check(self._memory_estimate(len(rows), self._n_columns))

        survey_pass = self._survey_pass(rows, draw_seed(rng))
        survey = self._survey(rows, survey_pass)  # pass 1
        self._record_labels(survey)
        trainer = self._trainer(rows, survey, draw_seed(rng))
        kernel = self._suited(kernel, survey, fourier=fourier)
        scaling = self._scaling(survey, kernel)
        kernel, alpha = self._tune(kernel, scaling, survey, trainer)
        self._record_kernel(kernel)

        count = self.n_components if fourier else len(survey.sample)
        basis = self._drawn(kernel, scaling, survey, count, trainer.seed)
        self.selection_, self.selection_losses_ = "uniform", {}
        if isinstance(basis, Landmarks):
            selector = LandmarkSelector(
                trainer,
                basis,
                survey.labelled,
                survey.has_all_labels,
                survey_pass.labelled_seed,
                self.n_components,
                self._first_count,
                alpha,
            )
            basis = self._select(selector)  # passes 2 and 3

        trained = trainer.fit(basis, "Fitting", alpha)  # pass 4
        targets = trainer.examples.targets
        self.predictor_ = self._predictor(trained.expansion, survey, trained.held_out, targets)
        self.alpha_ = trained.alpha

    @property
    def components_(self) -> Matrix:
        assert isinstance(self.predictor_.expansion, Expansion)
        basis = self.predictor_.expansion.basis
        if not isinstance(basis, Landmarks):
            raise AttributeError("A model on Fourier features has no components_.")
        return basis.in_raw_units()

    @property
    def _supervised(self) -> bool:
        return self.variant != "fourier" and self.selection not in ("uniform", "kmeans")

    @property
    def _pooled(self) -> bool:
        affordable = self.selection == "auto" and self.n_components <= MOST_GREEDY
        return self._supervised and (self.selection == "greedy" or affordable)

    @property
    def _first_count(self) -> int:
        if self.first_components == "auto":
            return max(self.n_components, _FEWEST_FIRST)
        return int(self.first_components)

    @property
    def _most_passes(self) -> int:
        return 4 if self._supervised else 2

    def _memory_estimate(self, n_rows: int, n_columns: int) -> MemoryEstimate:
        width, waves = (
            max(self.n_components, self._first_count * self._supervised),
            MemoryEstimate(),
        )
        if self.variant == "fourier":
            waves = fourier_memory(width, n_columns)
        else:
            width = min(width, n_rows)
        products, working = 8 * width**2, LabelledProducts.working_bytes(width)
        pooled = 8 * (4 * min(pool_share(self.n_components), n_rows)) ** 2
        here = 6 * max(products, pooled * self._pooled)
        return waves | MemoryEstimate(working, products, "lower n_components", here)

    def _survey_pass(self, rows: Rows, seed: int) -> SurveyPass:
        """Sizes depend on the data's shape alone, so that the model does too."""
        drawn = max(self.n_components, PROBE_ROWS)
        if self._supervised:
            drawn = max(drawn, self._first_count, pool_share(self.n_components))
        if self.variant != "fourier" and self.selection in ("auto", "kmeans", "greedy"):
            drawn = max(drawn, ROWS_PER_CLUSTER * self.n_components)
        labelled = _SAMPLE_ROWS if rows.is_sparse else _SAMPLE_VALUES // self._n_columns
        labelled = min(labelled, _SAMPLE_ROWS)
        if self._supervised and self.selection in ("auto", "greedy"):
            labelled = max(labelled, _ROWS_PER_LANDMARK * self.n_components)
        classes = self._label_format.classes
        return SurveyPass(len(rows), drawn, max(labelled, TUNING_ROWS), classes, None, seed)

    def _trainer(self, rows: Rows, survey: Survey, seed: int) -> Trainer:
        coding = self._coding(survey)
        examples = Examples.of(survey.labelled, coding).take(slice(TUNING_ROWS))
        variant = "standard" if self.variant == "fourier" else self.variant
        alpha = None if self.alpha == "auto" else float(self.alpha)
        trainer = Trainer(
            rows.with_labels(), examples, coding, rows.tile_type, variant, alpha, seed
        )
        return trainer.on(survey.labelled) if survey.has_all_labels else trainer

    def _drawn(
        self, kernel: Kernel, scaling: Scaling | None, survey: Survey, count: int, seed: int
    ) -> Basis:
        if self.variant == "fourier":
            return FourierBasis.draw(scaling, kernel, count, self._n_columns, seed)
        return Landmarks(scaling, kernel, scaled(survey.sample.X[:count], scaling))

    def _tune(
        self, kernel: Kernel, scaling: Scaling | None, survey: Survey, trainer: Trainer
    ) -> tuple[Kernel, float | None]:
        """The width, and a good alpha if that is known by then, from the sample alone."""
        if kernel.has_bandwidth:
            kernel = self._with_typical_bandwidth(kernel, survey, scaling)
        if not kernel.has_bandwidth or self.gamma != "auto":
            return kernel, trainer.alpha
        # A wide search with a small model finds the region. More landmarks can resolve a narrower
        # kernel, so a larger model then walks from there.
        coarse, fourier = min(self.n_components, _COARSE_FUNCTIONS), self.variant == "fourier"
        start = tuned_kernel(
            kernel, scaling, trainer.examples, coarse, fourier=fourier, seed=trainer.seed
        )
        trainer = trainer.on(survey.labelled.take(slice(_REFINING_ROWS)))
        count = min(self.n_components, _REFINING_FUNCTIONS)
        trials: dict[float, Trained] = {}

        def loss(power: float) -> float:
            basis = self._drawn(start.narrowed(2**power), scaling, survey, count, trainer.seed)
            guess = min(trials.values(), key=lambda trial: trial.loss).alpha if trials else None
            trials[power] = trainer.fit(basis, "Choosing gamma", guess)
            return trials[power].loss

        best = descend(loss, start=0, step=1, reach=6, halvings=0)
        return start.narrowed(2**best), trials[best].alpha

    def _select(self, selector: LandmarkSelector) -> Landmarks:
        n_labelled = len(selector.trainer.examples.targets.weights)
        if self.selection != "auto":
            self.selection_ = self.selection
        elif self.n_labeled_ <= self.n_components:
            # Every labelled row is then a landmark, which is exact kernel ridge regression.
            self.selection_ = "margin"
        elif n_labelled >= _FEWEST_TO_COMPARE:
            candidates, self.selection_losses_ = selector.compare()
            self.selection_ = min(candidates, key=self.selection_losses_.__getitem__)
            return candidates[self.selection_]
        return selector.choose(self.selection_)


class NystromRegressor(Regressor, _Nystrom):
    __doc__ = _DOCUMENTATION.format(
        summary="A small kernel ridge regression, for any number of rows and targets.",
        more="",
        name="NystromRegressor",
        truth="np.sin(X[:, 0]) * X[:, 1]",
    )


class NystromClassifier(Classifier, _Nystrom):
    __doc__ = _DOCUMENTATION.format(
        summary="A small kernel classifier, by ridge regression on one-versus-rest codes.",
        more="""
    unlabeled_value, class_weight
        As for `XNVClassifier`.""",
        name="NystromClassifier",
        truth="np.hypot(*X.T) > 1",
    )

    def __init__(
        self,
        n_components: int = 1000,
        kernel: str = "auto",
        gamma: float | str = "auto",
        alpha: float | str = "auto",
        variant: str = "standard",
        selection: str = "auto",
        scale: bool = True,
        random_state: Any = None,
        *,
        unlabeled_value: Any = None,
        class_weight: dict[Any, float] | str | None = None,
        first_components: int | str = "auto",
        degree: int = 3,
        coef0: float = 1.0,
        nu: float = 1.5,
    ) -> None:
        super().__init__(
            n_components,
            kernel,
            gamma,
            alpha,
            variant,
            selection,
            scale,
            random_state,
            first_components=first_components,
            degree=degree,
            coef0=coef0,
            nu=nu,
        )
        self.unlabeled_value = unlabeled_value
        self.class_weight = class_weight
