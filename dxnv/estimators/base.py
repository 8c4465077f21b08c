"""The estimators' base classes: parameter checks, seeding and the kernel."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from dxnv._messages import UserError, warn
from dxnv.data.dataset import Dataset
from dxnv.data.opening import as_dataset
from dxnv.engine.arrays import is_lazy
from dxnv.engine.blas import one_blas_thread
from dxnv.engine.mapping import transformed
from dxnv.engine.memory import DataShape, MemoryEstimate, check_this_process
from dxnv.engine.rows import Rows
from dxnv.estimators.parameters import RULES, Rule
from dxnv.estimators.surveying import surveyed_shape
from dxnv.estimators.validation import as_records, checked_rows, without_marks
from dxnv.formats.tables.few_rows import features_of_few
from dxnv.numerics.kernels.bases import scaled
from dxnv.numerics.kernels.kernels import KERNELS, Kernel
from dxnv.numerics.solvers.bandwidth import PROBE_ROWS, bandwidth_fault, median_heuristic_gamma
from dxnv.numerics.survey.sampling import Survey
from dxnv.numerics.survey.scaling import Scaling


class Estimator(BaseEstimator):
    """The base of all estimators. Fitted attributes end in `_`, and `save` stores them."""

    _rules: ClassVar[Mapping[str, Rule]] = RULES
    _stored_keys: ClassVar[tuple[str, ...]] = ("n_features_in_", "n_samples_seen_", "n_imputed_")
    """What every fit gives, by the names that it is stored under. These must not change."""

    _has_classes = False
    """`is_classifier`, without the time that scikit-learn takes to find that out."""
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

    def _dataset(
        self, X: Any, y: Any = None, weights: Any = None, *, reset: bool = False, name: str = "X"
    ) -> Dataset:
        """Any `X` as checked rows of numbers, with the columns that the estimator was fitted to.

        With `reset`, as in `fit`, those columns are recorded instead.
        """
        # scikit-learn's check alone takes a tenth of the time of one row's prediction.
        if not (reset or hasattr(self, "n_features_in_")):
            check_is_fitted(self)
        like = None if reset else self
        encoding = getattr(like, "encoding_", None)
        if encoding and y is None and (rows := features_of_few(X, encoding)) is not None:
            return Dataset(without_marks(rows, self), weights=weights, encoding=encoding)
        X = X if isinstance(X, np.ndarray) else as_records(X, like)
        data = as_dataset(X, y, weights, like=like, has_classes=self._has_classes)
        data = self._as_rows(data, reset=reset)
        data = checked_rows(self, data, reset=reset, name=name, is_array=not isinstance(X, Dataset))
        if data.unlabelled:
            return replace(data, unlabelled=self._dataset(data.unlabelled, name="X_unlabeled"))
        return data

    def _as_rows(self, data: Dataset, *, reset: bool) -> Dataset:
        """`data` as the kind of rows that this estimator works on."""
        return data

    def _transformed(self, X: Any, function: Any, *, quiet: bool) -> Any:
        """A transformer's `function` of every row. Its result carries what is known of them."""
        data = self._dataset(X)
        if is_lazy(data.X):
            self._check_lazy_output(data.X.shape[0])

        def features(one: Dataset) -> Any:
            options = {"valid": one.valid, "names": one.column_names, "quiet": quiet}
            return transformed(one.X, function, self._n_features_out, **options)

        return data.transformed(features).as_array()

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


def seed_of(estimator: Estimator) -> int:
    """The seed for work after a fit: `random_state` if that is an integer, else 0."""
    seed = estimator.random_state
    return int(seed) % 2**62 if isinstance(seed, Integral) else 0


def stored_keys(estimator: Estimator) -> tuple[str, ...]:
    """The keys that a stored model of this class must have."""
    return estimator._stored_keys


class KernelEstimator(Estimator, ABC):
    """An estimator with the parameters `kernel`, `gamma` and `scale`."""

    _stored_keys = (*Estimator._stored_keys, "kernel_", "gamma_")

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

    def _scaling(self, survey: Survey, kernel: Kernel) -> Scaling | None:
        """How columns are centred and scaled before the kernel. None for sparse rows."""
        if survey.columns is None:
            return None
        # Centring changes no distance, and keeps large offsets out of float32.
        return survey.columns.scaling(centre=self.scale or kernel.stationary, scale=self.scale)

    def _kernel_for_data(
        self, kernel: Kernel, survey: Survey, scaling: Scaling | None, *, fourier: bool
    ) -> Kernel:
        """`kernel`, with an automatic `gamma` set by the median heuristic.

        Sparse counts, such as graph features, get `_count_kernel` if `kernel` and `gamma` are both
        "auto". A `gamma` that the user gave is kept, with a warning if it is useless here.
        """
        if self.kernel == self.gamma == "auto" and survey.columns is None and not fourier:
            values = survey.sample.X.data
            if values.size and ((values >= 0) & (values == np.floor(values))).all():
                kernel = self._count_kernel(survey)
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

    def _count_kernel(self, survey: Survey) -> Kernel:
        """The default kernel for sparse counts. A transformer has no labels to tune one with."""
        return Kernel("tanimoto")


def kernel_attributes(kernel: Kernel) -> dict[str, Any]:
    """`kernel_` and `gamma_`, which is None for a kernel without a bandwidth."""
    return {"kernel_": kernel.title, "gamma_": kernel.gamma if kernel.has_bandwidth else None}
