"""The small real data sets that scikit-learn ships, with most of their labels hidden."""

from dataclasses import dataclass

import numpy as np
from sklearn import datasets

from dxnv._messages import UserError, unknown
from dxnv.numerics.matrices import Array
from dxnv.storage.staging import Destination
from dxnv.storage.writers import writing

NAMES = ("breast_cancer", "diabetes", "digits", "iris", "wine")


@dataclass(frozen=True)
class SklearnDataset:
    """One of scikit-learn's data sets, in which only `labels` random rows keep their label."""

    name: str
    labels: int
    seed: int = 0

    def __post_init__(self) -> None:
        if self.name not in NAMES:
            raise UserError(unknown("scikit-learn data set", self.name, NAMES))

    def write(self, output: Destination, test: Destination | None) -> None:
        """Write every row to `output`, and the rows whose labels were hidden to `test`."""
        bunch = getattr(datasets, f"load_{self.name}")()
        X, y = bunch.data, bunch.target
        if not 2 <= self.labels < len(y):
            raise UserError(f"labels must be from 2 to {len(y) - 1:,}, not {self.labels:,}.")
        classes = bunch.target_names.tolist() if "target_names" in bunch else None
        hidden = np.random.default_rng(self.seed).permutation(len(y)) >= self.labels
        no_label = -1 if classes else np.nan
        _write(output, X, np.where(hidden, no_label, y), classes)
        if test:
            _write(test, X[hidden], y[hidden], classes)


def _write(output: Destination, X: Array, y: Array, classes: list[str] | None) -> None:
    with writing(output) as store:
        store.put("X", X)
        store.put_labels(y, classes)
