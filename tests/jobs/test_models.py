import json
from unittest.mock import Mock

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

import dxnv
from dxnv.data.references import steps_of
from dxnv.estimators.base import stored_keys
from dxnv.estimators.fitted import features_of
from dxnv.jobs import models
from dxnv.storage.staging import Destination
from dxnv.storage.writers import writing
from tests.support.stores import FAST, problem, write_group

X, TRUTH, Y = problem(300, 100)
CODES = np.digitize(TRUTH, [-0.5, 0.5])
SPARSE = sparse.csr_array(np.where(np.abs(X) > 0.5, X, 0))
FRAME = pd.DataFrame(X, columns=["höhe", "b", "c"])

CASES = {
    "regressor": (dxnv.XNVRegressor(**FAST), X, Y),
    "several targets": (dxnv.XNVRegressor(**FAST), X, np.c_[Y, -Y]),
    "constant rows": (dxnv.XNVRegressor(**FAST), np.ones_like(X), Y),
    "fourier": (dxnv.XNVRegressor(views="fourier", **FAST), X, Y),
    "sparse": (dxnv.XNVRegressor(kernel="tanimoto", **FAST), SPARSE, Y),
    "frame": (dxnv.XNVRegressor(**FAST), FRAME, Y),
    "integers": (dxnv.XNVClassifier(class_weight={0: 2.0, np.int64(1): 1}, **FAST), X, CODES),
    "large integers": (dxnv.XNVClassifier(**FAST), X, CODES + 2**60),
    "booleans": (dxnv.XNVClassifier(unlabeled_value=np.nan, **FAST), X, CODES > 0),
    "text": (dxnv.XNVClassifier(**FAST), X, np.array(["a", "é", "=1"])[CODES]),
    "nystrom": (dxnv.NystromRegressor(variant="randomized", **FAST), X, Y),
    "sparse nystrom": (dxnv.NystromClassifier(selection="kmeans", **FAST), SPARSE, CODES),
    "falk": (dxnv.FaLKClassifier(40, cell_size=100, routing="point"), X, CODES),
    "falk targets": (dxnv.FaLKRegressor(40), X, np.c_[Y, -Y]),
    "nystrom features": (dxnv.NystromFeatures(**FAST), X, None),
    "fourier features": (dxnv.FourierFeatures(**FAST), X, None),
    "cca": (dxnv.StreamingCCA(), X, np.c_[TRUTH, X[:, 2]]),
    "pipeline": (
        make_pipeline(dxnv.NystromFeatures(**FAST), "passthrough", dxnv.XNVRegressor(**FAST)),
        X,
        Y,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_loaded_model_answers_exactly_as_the_saved_one(tmp_path, case):
    model, rows, y = CASES[case]
    model = clone(model).fit(rows, y)
    dxnv.save(model, tmp_path / "m")
    loaded = dxnv.load(tmp_path / "m")
    for method in "predict", "predict_proba", "transform":
        if hasattr(model, method):
            expected = getattr(model, method)(rows)
            assert_array_equal(getattr(loaded, method)(rows), expected, strict=True)
    if not isinstance(model, Pipeline):
        assert vars(loaded).keys() == vars(model).keys()
        np.testing.assert_equal(loaded.get_params(), model.get_params())
        stored = json.loads((tmp_path / "m" / "zarr.json").read_text())["attributes"]["fitted"]
        optional = {"coverage_", "encoding_", "feature_names_in_", "groups_", "trace_"}
        optional |= {"x_extremes_", "y_extremes_"}
        assert stored.keys() - optional == set(stored_keys(model))


def test_a_refit_forgets_what_a_loaded_model_had(tmp_path):
    dxnv.save(dxnv.AutoRegressor(0).fit(FRAME, Y), tmp_path / "m")
    model = dxnv.load(tmp_path / "m")
    counts = sparse.csr_array(np.tile(CODES[:, None], (2, 201)))
    model.fit(counts, np.tile(TRUTH, 2))
    assert model.method_.startswith("nystrom")
    assert (model.n_features_in_, hasattr(model, "correlations_")) == (201, False)
    assert not hasattr(model, "feature_names_in_")


def test_nested_pipelines_are_unwrapped_without_their_empty_steps():
    first, last = dxnv.NystromFeatures(), dxnv.XNVRegressor()
    nested = make_pipeline("passthrough", make_pipeline(first, None), make_pipeline(last))
    assert (steps_of(nested), steps_of(last)) == ([first, last], [last])


def test_a_loaded_model_still_checks_column_names(tmp_path):
    dxnv.save(dxnv.XNVRegressor(**FAST).fit(FRAME, Y), tmp_path / "m")
    with pytest.raises(ValueError, match="no column 'höhe'"):
        dxnv.load(tmp_path / "m").predict(FRAME[["b", "c"]])


def test_set_output_and_metadata_requests_are_saved(tmp_path):
    with config_context(enable_metadata_routing=True):
        last = dxnv.NystromRegressor(**FAST).set_fit_request(X_unlabeled=True)
        last.set_score_request(sample_weight="weights")
    model = make_pipeline(dxnv.NystromFeatures(5), last).set_output(transform="pandas").fit(X, Y)
    dxnv.save(model, tmp_path / "m")
    loaded = dxnv.load(tmp_path / "m")
    assert isinstance(loaded[0].transform(X), pd.DataFrame)
    routing = loaded[1].get_metadata_routing()
    assert routing.fit.requests["X_unlabeled"] is True
    assert routing.score.requests == {"sample_weight": "weights"}
    # Commands keep the rows lazy all the same, and leave the model as it is.
    learner, rows = loaded[-1], features_of(loaded, da.from_array(X)).X
    assert isinstance(rows, da.Array)
    assert_allclose(learner.predict(rows).compute(), model.predict(X), atol=1e-5)
    assert isinstance(loaded[0].transform(X), pd.DataFrame)


def test_set_output_passes_over_the_sparse_features_of_graphs():
    graphs = dxnv.Graphs([0, 0, 0, 0], [], [0, 1, 2, 3], node_labels=list("CON"))
    model = make_pipeline(dxnv.WeisfeilerLehman(), dxnv.NystromFeatures(2))
    assert isinstance(model.set_output(transform="default").fit_transform(graphs), np.ndarray)
    with pytest.warns(UserWarning, match="stay a sparse matrix"):
        model.set_output(transform="pandas")
    assert isinstance(model.fit_transform(graphs), pd.DataFrame)


@pytest.mark.parametrize("error", [KeyError("scale"), TypeError("a slip")])
def test_a_fault_in_loading_is_not_blamed_on_the_model(tmp_path, monkeypatch, error):
    dxnv.save(dxnv.NystromFeatures(5).fit(X), tmp_path / "m")
    monkeypatch.setattr(models, "decode", Mock(side_effect=error))
    with pytest.raises(type(error)):
        dxnv.load(tmp_path / "m")


@pytest.mark.parametrize("parameters", [{"novel": 1}, {"gamma": {"type": "novel"}}])
def test_a_parameter_or_type_from_a_later_version_is_named(tmp_path, parameters):
    with writing(Destination.claim(tmp_path / "m", "model", overwrite=False)) as store:
        store.attributes.update({"class": "XNVRegressor", "parameters": parameters, "fitted": {}})
    with pytest.raises(ValueError, match=r"does not know \('novel'\)"):
        dxnv.load(tmp_path / "m")


def test_a_generator_is_stored_as_no_seed(tmp_path):
    model = dxnv.NystromFeatures(5, random_state=np.random.default_rng(0)).fit(X)
    dxnv.save(model, tmp_path / "m")
    assert dxnv.load(tmp_path / "m").random_state is None


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (dxnv.XNVRegressor(), "not fitted"),
        (make_pipeline(StandardScaler(), dxnv.XNVRegressor()), "got a StandardScaler"),
        ("m.zarr", "got a str"),
    ],
)
def test_what_cannot_be_saved_is_refused_and_leaves_nothing(tmp_path, model, message):
    with pytest.raises(ValueError, match=message):
        dxnv.save(model, tmp_path / "m")
    assert not list(tmp_path.iterdir())


def test_another_store_is_not_taken_for_a_model(tmp_path):
    with pytest.raises(ValueError, match="not a model that dxnv saved"):
        dxnv.load(write_group(tmp_path / "d", X))
    dxnv.save(dxnv.NystromFeatures(5).fit(X), tmp_path / "m")
    with pytest.raises(ValueError, match="is a model store, not a dataset"):
        dxnv.open_dataset(tmp_path / "m")


def test_a_stored_class_name_is_never_imported(tmp_path):
    with writing(Destination.claim(tmp_path / "m", "model", overwrite=False)) as store:
        store.attributes.update({"class": "pathlib.Path", "parameters": {}, "fitted": {}})
    with pytest.raises(ValueError, match=r"does not know \('pathlib\.Path'\)"):
        dxnv.load(tmp_path / "m")


def test_damage_to_any_part_of_a_model_is_an_error(tmp_path):
    path = tmp_path / "m"
    dxnv.save(dxnv.XNVRegressor(**FAST).fit(X, Y), path)
    chunks = [file for file in path.rglob("*") if file.is_file() and file.name != "zarr.json"]
    assert len(chunks) > 5
    for chunk in chunks:
        content = chunk.read_bytes()
        chunk.write_bytes(content[:-5] + bytes([content[-5] ^ 1]) + content[-4:])
        with pytest.raises(OSError, match=chunk.relative_to(path).parts[0]):
            dxnv.load(path)
        chunk.write_bytes(content)
    metadata = json.loads((path / "zarr.json").read_text())
    metadata["attributes"]["fitted"]["predictor_"]["expansion"]["basis"]["kernel"]["gamma"] = 0.3
    (path / "zarr.json").write_text(json.dumps(metadata))
    with pytest.raises(OSError, match="damaged"):
        dxnv.load(path)


@pytest.mark.parametrize("model", [dxnv.NystromFeatures(5), dxnv.StreamingCCA()])
def test_lazy_rows_are_not_loaded_into_a_frame_in_silence(model):
    model = clone(model).set_output(transform="pandas").fit(X, X**3)
    with pytest.warns(UserWarning, match="loads every row into memory"):
        assert isinstance(model.transform(da.from_array(X)), pd.DataFrame)
    with pytest.raises((ValueError, MemoryError), match="transform='default'"):
        model.transform(da.zeros((10**12, 3), chunks=(10**10, 3)))
