"""Nyström features and random Fourier features, as scikit-learn transformers."""

from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from dxnv.engine.blas import blas_threads_for
from dxnv.engine.memory import DataShape, MemoryEstimate
from dxnv.estimators.base import KernelEstimator, kernel_attributes
from dxnv.estimators.kmeans import ROWS_PER_CLUSTER, cluster_centres
from dxnv.estimators.nystrom.variants import VARIANTS, WeightSpace
from dxnv.estimators.parameters import RULES, Rule, one_of
from dxnv.estimators.projections import fourier_memory, sample_bytes, survey_memory
from dxnv.estimators.surveying import cleaned, count_attributes
from dxnv.inference.predictors import FeatureMap
from dxnv.numerics.kernels.bases import FourierBasis, Landmarks, scaled
from dxnv.numerics.kernels.kernels import Kernel
from dxnv.numerics.matrices import Matrix
from dxnv.numerics.randomness import draw_seed
from dxnv.numerics.solvers.bandwidth import PROBE_ROWS
from dxnv.numerics.survey.sampling import SurveyPass
from dxnv.numerics.survey.scaling import Scaling

_WHITENING_MATRICES = 5
"""Landmarks x landmarks matrices that the memory estimate allows for whitening."""


class _Features(ClassNamePrefixFeaturesOutMixin, TransformerMixin, KernelEstimator):
    """The base of the transformers whose features approximate a kernel."""

    _is_fourier = False
    features_: FeatureMap
    _stored_keys = (*KernelEstimator._stored_keys, "features_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Read `X` once, for its columns' scales and a sample of its rows. `y` is ignored."""
        with self._fitting() as rng:
            kernel = self._kernel("rbf", fourier=self._is_fourier)
            rows = self._dataset(X, reset=True).without_labels().without_invalid_rows().rows()
            self._check_memory(rows)

            survey_pass = SurveyPass(
                n_rows=len(rows),
                sample_size=max(self._sample_size, PROBE_ROWS),
                labelled_size=0,
                count_classes=False,
                seed=draw_seed(rng),
            )
            survey = cleaned(rows.reduce(survey_pass, "Sampling rows"), rows)  # the one pass

            scaling = self._scaling(survey, kernel)
            kernel = self._kernel_for_data(kernel, survey, scaling, fourier=self._is_fourier)
            self.__dict__.update(count_attributes(survey) | kernel_attributes(kernel))
            features = self._feature_map(kernel, scaling, survey.sample.X, seed=draw_seed(rng))
            self.features_ = replace(features, extremes=survey.extremes)
        return self

    @property
    def _sample_size(self) -> int:
        """The number of sampled rows that `_feature_map` uses."""
        return 0

    def _survey_memory(self, shape: DataShape) -> MemoryEstimate:
        n_sampled = max(self._sample_size, PROBE_ROWS)
        return survey_memory(shape, sample_bytes(shape, n_sampled=n_sampled, n_labelled=0))

    @abstractmethod
    def _feature_map(
        self, kernel: Kernel, scaling: Scaling | None, sample: Matrix, seed: int
    ) -> FeatureMap:
        """Draw the map from rows to features. `sample` holds uniformly sampled, unscaled rows."""

    def transform(self, X: Any) -> Any:
        """Features whose dot products approximate the kernel; a dask array for lazy `X`."""
        check_is_fitted(self)
        return self._transformed(X, self.features_, quiet=False)

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """`fit` and then `transform`, which does not repeat the warnings about `X`."""
        return self.fit(X)._transformed(X, self.features_, quiet=True)

    @property
    def _n_features_out(self) -> int:
        return self.features_.n_features


@dataclass(eq=False, repr=False)
class NystromFeatures(_Features):
    """Nyström features of a kernel (Williams and Seeger 2001).

    Parameters
    ----------
    n_components : int, default=200
        The number of landmarks and of features; at most the number of rows.
    kernel : str, default="auto"
        As for `XNVRegressor`. "auto" is RBF, or Tanimoto for sparse counts.
    gamma : float or "auto", default="auto"
        "auto" is one over the median distance between rows (squared, except for "laplacian").
    variant : {"standard", "ensemble", "randomized"}, default="standard"
        As for `NystromRegressor`. "randomized" gives half as many features as landmarks.
    selection : {"uniform", "kmeans"}, default="uniform"
        Draw the landmarks from the rows, or cluster a sample of those.
    scale, random_state, degree, coef0, nu
        As for `XNVRegressor`.

    Attributes
    ----------
    components_ : array of shape (n_landmarks, n_columns)
        The landmarks, in the units of `X`.
    kernel_, gamma_, n_samples_seen_, n_imputed_
        As for `XNVRegressor`.

    Examples
    --------
    >>> import numpy as np
    >>> from dxnv import NystromFeatures
    >>> NystromFeatures(20).fit_transform(np.random.default_rng(0).random((100, 3))).shape
    (100, 20)
    """

    _rules: ClassVar[dict[str, Rule]] = RULES | {
        "selection": one_of("uniform", "kmeans"),
        "variant": one_of(*VARIANTS),
    }

    n_components: int = 200
    kernel: str = "auto"
    gamma: float | str = "auto"
    _: KW_ONLY
    variant: str = "standard"
    selection: str = "uniform"
    scale: bool = True
    random_state: Any = None
    degree: int = 3
    coef0: float = 1.0
    nu: float = 1.5

    @property
    def _sample_size(self) -> int:
        return self.n_components * (ROWS_PER_CLUSTER if self.selection == "kmeans" else 1)

    def _memory_estimate(self, shape: DataShape) -> MemoryEstimate:
        matrix_bytes = 8 * min(self.n_components, shape.n_rows) ** 2
        point_bytes = min(self._sample_size, shape.n_rows) * (shape.row_bytes + shape.point_bytes)
        here = _WHITENING_MATRICES * matrix_bytes + point_bytes
        return self._survey_memory(shape) | MemoryEstimate(here=here, hint="lower n_components")

    def _feature_map(
        self, kernel: Kernel, scaling: Scaling | None, sample: Matrix, seed: int
    ) -> FeatureMap:
        points = scaled(sample[: self._sample_size], scaling)
        if self.selection == "kmeans":
            points = cluster_centres(points, self.n_components)
        landmarks = Landmarks(scaling, kernel, points)
        with blas_threads_for(len(landmarks)):
            space = WeightSpace.of(landmarks, self.variant, seed=seed)
            return FeatureMap(landmarks, space.mixing())

    @property
    def components_(self) -> Matrix:
        """The landmarks, (n_landmarks, n_columns), in the units of `X`."""
        assert isinstance(self.features_.basis, Landmarks)
        return self.features_.basis.in_raw_units()


@dataclass(eq=False, repr=False)
class FourierFeatures(_Features):
    """Random Fourier features of a stationary kernel (Rahimi and Recht 2007).

    Parameters
    ----------
    n_components : int, default=200
        The number of features.
    kernel : {"auto", "rbf", "matern", "laplacian"}, default="auto"
        "auto" is RBF.
    gamma, scale, random_state, nu
        As for `NystromFeatures`.

    Examples
    --------
    >>> import numpy as np
    >>> from dxnv import FourierFeatures
    >>> FourierFeatures(500).fit_transform(np.random.default_rng(0).random((100, 3))).shape
    (100, 500)
    """

    _is_fourier = True

    n_components: int = 200
    kernel: str = "auto"
    gamma: float | str = "auto"
    _: KW_ONLY
    scale: bool = True
    random_state: Any = None
    nu: float = 1.5

    def _memory_estimate(self, shape: DataShape) -> MemoryEstimate:
        return self._survey_memory(shape) | fourier_memory(self.n_components, shape.n_columns)

    def _feature_map(
        self, kernel: Kernel, scaling: Scaling | None, sample: Matrix, seed: int
    ) -> FeatureMap:
        basis = FourierBasis.draw(
            scaling, kernel, count=self.n_components, n_columns=sample.shape[1], seed=seed
        )
        return FeatureMap(basis, float(np.sqrt(2 / len(basis))))
