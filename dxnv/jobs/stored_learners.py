"""What predicting needs of a saved learner, read without scikit-learn, which is slow to import."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dxnv.data.dataset import Dataset
from dxnv.formats.columns.missing import kept_words
from dxnv.formats.description import ReferenceSchema
from dxnv.inference.coverage import Coverage
from dxnv.inference.predictors import Predictor
from dxnv.jobs.model_format import decode
from dxnv.storage.locations import PathLike, absolute
from dxnv.storage.model_values import is_current_learner
from dxnv.storage.stores import Store


@dataclass(frozen=True)
class StoredLearner:
    """A learner's `predictor` and `novelty`, and the `reference` that its rows must match."""

    predictor: Predictor
    novelty: Coverage
    reference: ReferenceSchema

    @classmethod
    def at(cls, path: PathLike) -> Self | None:
        """The model at `path`, or None unless it is a learner of rows that needs no conversion."""
        store = Store.open(absolute(path), "model")
        record = store.attributes.get("fitted", {})
        if (
            not is_current_learner(store)
            or "graph_features_" in record
            or "coverage_" not in record
        ):
            return None
        with store.unchanged():
            values = {key: decode(value, store) for key, value in record.items()}
        predictor = values["predictor_"]
        options = kept_words(list(getattr(predictor, "classes", ()))) | values.get("reading_", {})
        reference = ReferenceSchema(values.get("encoding_"), options, values["n_features_in_"])
        return cls(predictor, values["coverage_"], reference)

    def takes(self, data: Dataset) -> bool:
        """Whether the rows of `data` are the learner's features as they are."""
        own, wanted = data.encoding, self.reference.encoding
        if not data.is_dense or np.dtype(data.X.dtype).kind != "f":
            return False
        if own and wanted:
            return own.has_features_of(wanted)
        return not (own or wanted) and data.X.shape[1] == self.reference.n_features
