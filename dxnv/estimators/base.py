"""What every estimator shares: checks, randomness, the survey pass and the kernel."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from dxnv._messages import warn
from dxnv.engine.blas import one_blas_thread
from dxnv.engine.memory import MemoryEstimate
from dxnv.engine.rows import Rows
from dxnv.estimators.parameters import RULES, Rule
from dxnv.estimators.validation import checked_rows
from dxnv.numerics.bandwidth import PROBE_ROWS, typical_gamma, width_fault
from dxnv.numerics.bases import scaled
from dxnv.numerics.kernels import STATIONARY, Kernel
from dxnv.numerics.sampling import Survey, SurveyPass
from dxnv.numerics.scaling import Scaling


class Estimator(BaseEstimator):
    """The base of all estimators. Fitted attributes end in `_`, and `save` stores exactly those."""

    _rules: ClassVar[Mapping[str, Rule]] = RULES

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = True
        return tags

    def _check_parameters(self) -> None:
        for name, value in self.get_params().items():
            self._rules[name].check(name, value, type(self).__name__)

    @contextmanager
    def _fitting(self) -> Iterator[np.random.Generator]:
        """Checks the parameters and gives the randomness. A fit that fails changes nothing."""
        self._check_parameters()
        seed = self.random_state
        if seed is None or isinstance(seed, np.random.RandomState):
            seed = (seed or np.random).randint(2**31)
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
        """Those that the kernel sees, after any encoding."""
        return int(self.encoding_.width if hasattr(self, "encoding_") else self.n_features_in_)

    @property
    def _seed(self) -> int:
        """For the randomness of what follows a fit."""
        return int(self.random_state) % 2**62 if isinstance(self.random_state, Integral) else 0

    def _new_rows(self, X: Any) -> Any:
        check_is_fitted(self)
        return checked_rows(self, X, reset=False)

    def _record_rows(self, n_rows: int, n_missing: int, filler: str) -> None:
        self.n_samples_seen_, self.n_imputed_ = n_rows, n_missing
        if n_missing:
            warn(f"{n_missing:,} missing values (NaN) were imputed with {filler}.")


class KernelEstimator(Estimator, ABC):
    """An estimator with the parameters `kernel`, `gamma` and `scale`."""

    @abstractmethod
    def _need(self, n_rows: int, n_columns: int) -> MemoryEstimate:
        """The memory that `fit` takes for data of this shape."""

    def _kernel(self, auto: str, *, fourier: bool = False) -> Kernel:
        """The kernel, with a stand-in for a `gamma` that is still to be chosen."""
        name = auto if self.kernel == "auto" else self.kernel
        if fourier and name not in STATIONARY:
            raise ValueError(
                f"Fourier features exist only for the kernels {', '.join(STATIONARY)}, "
                f"not {name!r}. Use Nyström features."
            )
        kernel = Kernel(name, nu=float(self.nu))
        if name == "polynomial":
            kernel = replace(kernel, degree=int(self.degree), coef0=float(self.coef0))
        return kernel if self.gamma == "auto" else replace(kernel, gamma=float(self.gamma))

    def _suited(self, kernel: Kernel, survey: Survey, *, fourier: bool) -> Kernel:
        """Left to choose, it takes Tanimoto for sparse counts, which is what graph features are."""
        if fourier or (self.kernel, self.gamma) != ("auto", "auto") or survey.columns is not None:
            return kernel
        values = survey.sample.X.data
        counts = values.size and ((values >= 0) & (values == np.floor(values))).all()
        return Kernel("tanimoto") if counts else kernel

    def _survey(self, rows: Rows, surveyor: SurveyPass) -> Survey:
        sampled = min(surveyor.sample_size + surveyor.labelled_size, len(rows))
        rows.check(MemoryEstimate(result=sampled * rows.row_bytes, remedy="lower n_components"))
        survey = rows.reduce(surveyor, "Sampling rows")
        filler = "0" if survey.columns is None else "their columns' means"
        self._record_rows(survey.n_rows, survey.n_missing, filler)
        return survey

    def _scaling(self, survey: Survey, kernel: Kernel) -> Scaling | None:
        if survey.columns is None:
            return None
        # Centring changes no distance, and keeps large offsets out of float32.
        return survey.columns.scaling(centre=self.scale or kernel.stationary, scale=self.scale)

    def _with_typical_width(
        self, kernel: Kernel, survey: Survey, scaling: Scaling | None
    ) -> Kernel:
        """Fills in an automatic `gamma` from the rows alone, or warns about a useless given one."""
        points = scaled(survey.sample.X[:PROBE_ROWS], scaling)
        if self.gamma == "auto":
            return replace(kernel, gamma=typical_gamma(kernel, points))
        if fault := width_fault(kernel, points):
            warn(
                f"gamma={self.gamma:g} is {fault}. Use gamma='auto', or a value near "
                f"{typical_gamma(kernel, points):.2g}."
            )
        return kernel

    def _record_kernel(self, kernel: Kernel) -> None:
        self.kernel_ = kernel.name
        self.gamma_ = kernel.gamma if kernel.has_width else None


def waves_need(count: int, n_columns: int) -> MemoryEstimate:
    """Frequencies are dense even where the rows are sparse, and a task holds a few copies."""
    size = 4 * 8 * count * n_columns
    return MemoryEstimate(working=size, remedy="use Nyström features", here=size)
