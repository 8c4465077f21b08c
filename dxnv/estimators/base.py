"""The estimators' base classes: parameter checks, seeding, the first pass and the kernel."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from dxnv._messages import UserError, warn
from dxnv.engine.arrays import is_lazy, row_bytes
from dxnv.engine.blas import one_blas_thread
from dxnv.engine.mapping import RowFunction, map_rows
from dxnv.engine.memory import DataShape, MemoryEstimate, check_this_process
from dxnv.engine.rows import Pass, Result, Rows
from dxnv.estimators.parameters import RULES, Rule
from dxnv.estimators.validation import checked_rows
from dxnv.estimators.xnv.fences import FencedPass, Fences, Verdict
from dxnv.inference.predictors import Router
from dxnv.numerics.blocks import HOW_TO_DECLARE, ColumnNames, column_name
from dxnv.numerics.kernels.bases import scaled
from dxnv.numerics.kernels.kernels import KERNELS, Kernel
from dxnv.numerics.solvers.bandwidth import PROBE_ROWS, bandwidth_fault, median_heuristic_gamma
from dxnv.numerics.survey.outliers import Outliers, marked_entries
from dxnv.numerics.survey.sampling import Survey, SurveyPass
from dxnv.numerics.survey.scaling import Scaling


class Estimator(BaseEstimator):
    """The base of all estimators. Fitted attributes end in `_`, and `save` stores them."""

    _rules: ClassVar[Mapping[str, Rule]] = RULES
    _stored_attributes: ClassVar[dict[str, str]] = {
        "n_features_in_": "n_features_in_",
        "n_samples_seen_": "n_samples_seen_",
        "n_imputed_": "n_imputed_",
    }
    """The attributes that every fit sets, as stored key -> attribute. The keys must not change."""
    _optional_attributes: ClassVar[dict[str, str]] = {
        "encoding_": "encoding_",
        "feature_names_in_": "feature_names_in_",
        "reading_": "reading_",
    }
    """Likewise, the attributes that are set only by a fit to named columns or to files."""

    # Commands and pipelines ask these, and `hasattr` and `is_classifier`, but never test a class.
    _takes_graphs = False
    """Whether `X` is a collection of graphs, and not rows of numbers."""

    @property
    def _needs_dense_rows(self) -> bool:
        """Whether sparse rows are refused, so that users' files must be read as dense."""
        return False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = not self._needs_dense_rows
        tags.input_tags.allow_nan = True
        return tags

    def _check_parameters(self) -> None:
        """Raise a ValueError for the first parameter that breaks its rule in `_rules`."""
        for name, value in self.get_params().items():
            self._rules[name].check(name, value, type(self).__name__)

    @contextmanager
    def _fitting(self) -> Iterator[np.random.Generator]:
        """The context of a `fit`: checks the parameters, and yields the random generator.

        A fit that fails leaves the estimator as it was.
        """
        self._check_parameters()
        seed = self.random_state
        if seed is None:
            seed = np.random.randint(2**31)
        elif isinstance(seed, np.random.RandomState):
            seed = seed.randint(2**31)
        before = dict(vars(self))
        try:
            # NumPy and SciPy each have a thread pool, and on small matrices the two fight.
            with one_blas_thread():
                yield np.random.default_rng(seed)
        except BaseException:
            self.__dict__ = before
            raise

    @property
    def _n_columns(self) -> int:
        """The number of columns that the kernel sees, after any encoding."""
        return int(self.encoding_.n_features if hasattr(self, "encoding_") else self.n_features_in_)

    @property
    def _column_names(self) -> ColumnNames:
        """The name of the user's column behind each encoded column, if the columns have names."""
        if not hasattr(self, "encoding_"):
            return None
        return [column.name for column in self.encoding_.columns for _ in column.features]

    @property
    def _seed(self) -> int:
        """The seed for work after a fit: `random_state` if that is an integer, else 0."""
        return int(self.random_state) % 2**62 if isinstance(self.random_state, Integral) else 0

    def _new_rows(self, X: Any) -> Any:
        """`X`, checked against the columns that the estimator was fitted to."""
        check_is_fitted(self)
        X = checked_rows(self, X, reset=False)
        if is_lazy(X) and hasattr(self, "set_output"):
            self._check_lazy_output(X.shape[0])
        return X

    def _check_lazy_output(self, n_rows: float) -> None:
        """Warn if `set_output` will load a lazy result whole, and refuse one that cannot fit."""
        chosen = getattr(self, "_sklearn_output_config", {})
        container = chosen.get("transform", get_config()["transform_output"])
        if container == "default":
            return
        hint = "use set_output(transform='default')"
        if not np.isnan(n_rows):
            check_this_process(8 * int(n_rows) * self._n_features_out, hint)
        warn(f"A {container} frame loads every row into memory. To keep them lazy, {hint}.")

    def _map_rows(
        self,
        X: Any,
        function: RowFunction,
        row_shape: tuple[int, ...],
        dtype: DTypeLike,
        *,
        quiet: bool = False,
    ) -> Any:
        """`map_rows` for checked rows, whose messages use the columns' names."""
        names = self._column_names
        return map_rows(
            X, function, row_shape, dtype, names=names, quiet=quiet, find_router=self._router
        )

    def _router(self) -> Router | None:
        """The router that regroups queries, if the model is too large to load whole."""
        return None

    def _record_rows(
        self, n_rows: int, n_missing: int, n_wild: int, *, is_sparse: bool = False
    ) -> None:
        """Set `n_samples_seen_` and `n_imputed_`, and warn of any NaN."""
        self.n_samples_seen_ = n_rows
        self.n_imputed_ = n_missing + n_wild
        if n_missing:
            filler = "0" if is_sparse else "their columns' means"
            warn(f"{n_missing:,} missing values (NaN) were imputed with {filler}.")


def warn_of_outliers(outliers: Outliers, name: str, names: ColumnNames) -> None:
    """Warn of any wild values in the matrix `name` that the fit treated as missing."""
    if outliers:
        warn(
            f"The fit treated wild values in {name} as missing: {outliers.listed(names)}. "
            f"{HOW_TO_DECLARE} If they are true values, take the column's logarithm."
        )


def _warn_of_verdict(verdict: Verdict, names: ColumnNames) -> None:
    """Warn of the wild values that a fenced pass treated as missing, clipped or used."""
    warn_of_outliers(verdict.blanked, "X", names)
    if verdict.cut_back:
        warn(
            "The fit cut wild values in X back to near the others: "
            f"{verdict.cut_back.listed(names)}. {HOW_TO_DECLARE}"
        )
    if verdict.used:
        warn(
            "The fit took wild values in X for true ones, as the chunks that it sampled hold many, "
            f"and they may ruin the model: {verdict.used.listed(names)}. {HOW_TO_DECLARE}"
        )


def _warn_of_sparse_marks(survey: Survey, names: ColumnNames) -> None:
    """Warn if the sampled sparse rows hold a missing-value mark, such as -9999."""
    for X in survey.labelled.X, survey.sample.X:
        entries = marked_entries(X)
        if entries.size:
            column = column_name(int(X.indices[entries[0]]), names)
            warn(
                f"X holds the wild value {X.data[entries[0]]:g} in {column}. Sparse rows are used "
                f"as they are, so it may ruin the model. {HOW_TO_DECLARE}"
            )
            return


class KernelEstimator(Estimator, ABC):
    """An estimator with the parameters `kernel`, `gamma` and `scale`."""

    _stored_attributes: ClassVar[dict[str, str]] = Estimator._stored_attributes | {
        "kernel_": "kernel_",
        "gamma_": "gamma_",
    }

    @abstractmethod
    def _memory_estimate(self, shape: DataShape) -> MemoryEstimate:
        """The memory that `fit` takes for data of this shape."""

    def _check_memory(self, rows: Rows, survey: Survey | None = None) -> None:
        """Refuse a fit that needs too much memory. A `survey` makes the estimate more exact."""
        shape = surveyed_shape(rows, survey) if survey else rows.shape
        rows.check_memory(self._memory_estimate(shape), shape)

    def _kernel(self, auto: str, *, fourier: bool = False) -> Kernel:
        """The kernel that the parameters describe. `auto` names the one that "auto" stands for.

        An automatic `gamma` is left at a placeholder, to be chosen from the data. With `fourier`,
        a kernel that has no random Fourier features is refused.
        """
        name = auto if self.kernel == "auto" else self.kernel
        if fourier and not KERNELS[name].stationary:
            stationary = [other for other, family in KERNELS.items() if family.stationary]
            raise UserError(
                f"Fourier features exist only for the kernels {', '.join(stationary)}, "
                f"not {name!r}. Use Nyström features."
            )
        kernel = Kernel(name, nu=float(self.nu))
        if "degree" in kernel.family.takes:
            kernel = replace(kernel, degree=int(self.degree), coef0=float(self.coef0))
        return kernel if self.gamma == "auto" else replace(kernel, gamma=float(self.gamma))

    def _kernel_for_data(self, kernel: Kernel, survey: Survey, *, fourier: bool) -> Kernel:
        """The kernel to use: `_count_kernel` for sparse counts such as graph features, or `kernel`.

        The first is taken only if the parameters `kernel` and `gamma` are both "auto".
        """
        is_automatic = self.kernel == "auto" and self.gamma == "auto"
        is_sparse = survey.columns is None
        if fourier or not is_automatic or not is_sparse:
            return kernel
        values = survey.sample.X.data
        are_counts = values.size > 0 and ((values >= 0) & (values == np.floor(values))).all()
        return self._count_kernel(survey) if are_counts else kernel

    def _count_kernel(self, survey: Survey) -> Kernel:
        """The default kernel for sparse counts. A transformer has no labels to tune one with."""
        return Kernel("tanimoto")

    def _survey(self, rows: Rows, survey_pass: SurveyPass) -> Survey:
        """Run the first pass, for column statistics and samples of rows, and record its counts.

        Wild values are NaN in the result. Later passes must read `rows.without_outliers`.
        """
        survey = self._checked(self._raw_survey(rows, survey_pass))
        warn_of_outliers(survey.outliers, "X", self._column_names)
        self._record_rows(
            survey.n_rows, survey.n_missing, len(survey.outliers), is_sparse=rows.is_sparse
        )
        return survey

    def _survey_sample(self, sample: Rows, survey_pass: SurveyPass) -> tuple[Survey, Fences | None]:
        """Survey only a `sample` of the rows. For dense rows, also return fences for the rest.

        `_fenced_pass` later records the counts and warns of missing and wild values.
        """
        survey = self._raw_survey(sample, survey_pass)
        return self._checked(survey), Fences.of(survey.columns) if survey.columns else None

    def _fenced_pass(
        self, rows: Rows, steps: Pass[Result], title: str, fences: Fences | None, result_bytes: int
    ) -> Result:
        """Run a pass that `fences` guard against wild values, and record its counts.

        It is for rows of which the survey saw only a sample.
        """
        fenced = rows.reduce(FencedPass(steps.block, steps.merge, fences), title, result_bytes)
        n_wild = 0
        if fences:
            verdict = fences.verdict(fenced.census)
            _warn_of_verdict(verdict, self._column_names)
            n_wild = len(verdict.blanked) + len(verdict.cut_back)
        self._record_rows(len(rows), fenced.census.n_missing, n_wild, is_sparse=rows.is_sparse)
        return fenced.result

    def _raw_survey(self, rows: Rows, survey_pass: SurveyPass) -> Survey:
        """Run the survey pass and record the labels, with any wild values still in place."""
        survey = rows.reduce(survey_pass, "Sampling rows")
        self._record_labels(survey)
        return survey

    def _checked(self, survey: Survey) -> Survey:
        """`survey` with its wild values set to NaN. Values too large to square are refused."""
        survey = survey.without_outliers()
        if survey.columns is None:
            _warn_of_sparse_marks(survey, self._column_names)
        else:
            survey.columns.check_squares("X", self._column_names)
        return survey

    def _record_labels(self, survey: Survey) -> None:
        """Check and record the labelled rows, as they were given. A transformer has none."""

    def _scaling(self, survey: Survey, kernel: Kernel) -> Scaling | None:
        """How columns are centred and scaled before the kernel. None for sparse rows."""
        if survey.columns is None:
            return None
        # Centring changes no distance, and keeps large offsets out of float32.
        return survey.columns.scaling(centre=self.scale or kernel.stationary, scale=self.scale)

    def _with_typical_bandwidth(
        self, kernel: Kernel, survey: Survey, scaling: Scaling | None
    ) -> Kernel:
        """`kernel`, with an automatic `gamma` set by the median heuristic.

        A `gamma` that the user gave is kept, with a warning if it is useless for these rows.
        """
        if not kernel.has_bandwidth:
            return kernel
        points = scaled(survey.sample.X[:PROBE_ROWS], scaling)
        if self.gamma == "auto":
            return replace(kernel, gamma=median_heuristic_gamma(kernel, points))
        if fault := bandwidth_fault(kernel, points):
            warn(
                f"gamma={self.gamma:g} is {fault}. Use gamma='auto', or a value near "
                f"{median_heuristic_gamma(kernel, points):.2g}."
            )
        return kernel

    def _record_kernel(self, kernel: Kernel) -> None:
        """Set `kernel_` and `gamma_`, which is None for a kernel without a bandwidth."""
        self.kernel_ = kernel.title
        self.gamma_ = kernel.gamma if kernel.has_bandwidth else None


def surveyed_shape(rows: Rows, survey: Survey) -> DataShape:
    """The shape of `rows`, updated with the label counts and row size that `survey` found."""
    shape = rows.shape.with_labels(survey.n_labelled, survey.classes)
    return replace(shape, row_bytes=max(shape.row_bytes, row_bytes(survey.sample.X)))
