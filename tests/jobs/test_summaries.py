import numpy as np

import dxnv
from dxnv.jobs.model_summaries import model_summary


def test_a_fitted_classifier_has_class_counts_and_a_loaded_one_has_none(tmp_path):
    X = np.random.default_rng(0).normal(size=(30, 2))
    y = np.repeat([7, 3, np.nan], [12, 5, 13])
    model = dxnv.NystromClassifier(5, gamma=1.0).fit(X, y, sample_weight=np.full(30, 2))
    summary = model_summary(model)
    assert summary.pop("class_counts") == {3: 5, 7: 12}
    dxnv.save(model, tmp_path / "model.zarr")
    assert model_summary(dxnv.load(tmp_path / "model.zarr")) == summary
