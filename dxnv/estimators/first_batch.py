"""The first rows to label, when there is no model yet."""

from dataclasses import dataclass
from typing import Any

from dxnv.data.dataset import Dataset
from dxnv.engine.labels import LabelFormat
from dxnv.estimators.auto.estimator import narrow_as_dense
from dxnv.estimators.base import Estimator
from dxnv.estimators.suggestions import first_batch, random_batch
from dxnv.estimators.wl.estimator import with_graph_features
from dxnv.numerics.randomness import draw_seed
from dxnv.numerics.survey.sampling import Sample


@dataclass(eq=False, repr=False)
class FirstBatch(Estimator):
    """A minimal estimator, so that `suggest` checks its input and seed as `fit` does."""

    random_state: Any = None

    def _as_rows(self, data: Dataset, *, reset: bool) -> Dataset:
        return narrow_as_dense(with_graph_features(self, data, reset=reset))

    def rows_of(self, data: Dataset, n: int, *, is_random: bool) -> Sample:
        """`n` valid rows, which are spread out and away from any labels.

        With `is_random`, they are a uniform random sample, which may include labelled rows.
        """
        with self._fitting() as rng:
            data = self._dataset(data, reset=True)
            label_format = (
                None if data.labels is None else LabelFormat(classes=data.has_text_labels)
            )
            batch = random_batch if is_random else first_batch
            return batch(data.rows(label_format), n, draw_seed(rng))
