import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import dxnv
from tests.support.stores import FAST
from tests.support.tables import features_of, shops

pytestmark = pytest.mark.filterwarnings("ignore:.*were imputed")

TABLE = shops(200)
FRAME, Y = TABLE.drop(columns="sales"), TABLE["sales"]
FORMS = {
    "plain": FRAME,
    "categorical": FRAME.astype({"town": "category"}),
    "nullable": FRAME.convert_dtypes(),
    "arrow": FRAME.convert_dtypes(dtype_backend="pyarrow"),
    "all text": FRAME.astype(object).where(FRAME.notna(), "?").astype(str),
    "zoned": FRAME.assign(opened=FRAME["opened"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
}


@pytest.fixture(scope="module")
def model():
    return dxnv.XNVRegressor(**FAST).fit(FRAME, Y)


@pytest.mark.parametrize("lazy", [False, True], ids=["pandas", "dask"])
@pytest.mark.parametrize("frame", FORMS.values(), ids=FORMS)
def test_a_frame_gives_the_model_of_its_features_by_hand(frame, lazy):
    expected = dxnv.XNVRegressor(**FAST).fit(X := features_of(TABLE), Y).predict(X)
    frame = dd.from_pandas(frame, 3) if lazy else frame
    fitted = dxnv.XNVRegressor(**FAST).fit(frame, Y)
    assert_allclose(np.asarray(fitted.predict(frame)), expected, atol=1e-3)
    assert (fitted.n_features_in_, fitted.feature_names_in_.tolist()) == (5, list(FRAME))


@pytest.mark.parametrize(
    "estimator", [dxnv.NystromRegressor(**FAST), dxnv.FaLKRegressor(50), dxnv.FourierFeatures(9)]
)
def test_every_estimator_saves_its_encoding_and_matches_by_name(estimator, tmp_path):
    dxnv.save(estimator.fit(FRAME, Y), tmp_path / "m.zarr")
    method = "predict" if hasattr(estimator, "predict") else "transform"
    other = TABLE[list(TABLE)[::-1]].rename(columns=str.upper)[7:9]
    found = getattr(dxnv.load(tmp_path / "m.zarr"), method)(other)
    assert_allclose(found, getattr(estimator, method)(FRAME)[7:9], atol=1e-6)


def test_an_unseen_category_is_none_of_the_known(model):
    X = features_of(TABLE[:2])
    X[:, 2:7] = [[0, 0, 0, 0, 0], [1, 0, 0, 0, 0]]
    assert_allclose(model.predict(FRAME[:2].assign(town=["Oslo", "KÖLN"])), model.predict(X))


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (FRAME.drop(columns="town"), "X has no column 'town'"),
        (FRAME.rename(columns={"staff": "stafff"}), "no column 'staff'. Did you mean 'stafff'"),
        (FRAME.assign(staff="many"), "'staff'.* index 0 is 'many'"),
        (FRAME.assign(owned="perhaps"), "neither true nor false"),
        (np.zeros((2, 5)), "pass a frame"),
    ],
)
def test_a_frame_that_does_not_fit_is_refused_by_name(model, frame, message):
    with pytest.raises(ValueError, match=message):
        model.predict(frame)


def test_unique_text_is_left_out_and_a_later_array_forgets_the_names():
    frame = pd.DataFrame({"name": [f"n{row}" for row in range(200)], "x": np.arange(200.0)})
    with pytest.warns(UserWarning, match="'name', since its text differs"):
        fitted = dxnv.XNVRegressor(**FAST).fit(frame, Y)
    assert fitted.predict(frame[["x"]]).shape == (200,)
    assert not hasattr(fitted.fit(np.ones((200, 3)), Y), "feature_names_in_")


@pytest.mark.parametrize("form", FORMS)
def test_a_row_alone_is_predicted_as_it_is_among_many(form, model):
    frame = FORMS[form][FORMS[form].columns[::-1]].assign(other="unused")
    alone = [model.predict(frame[at : at + 1])[0] for at in range(12)]
    assert_allclose(alone, model.predict(frame)[:12], atol=1e-6)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "change",
    [{}, {"town": "KÖLN"}, {"town": "Oslo"}, {"town": None}, {"owned": "yes"}, {"staff": "12"}],
)
def test_a_dict_is_predicted_as_a_frame_of_its_copies(change, model):
    row = FRAME.iloc[0].to_dict() | change
    assert_allclose(model.predict(row), model.predict(pd.DataFrame([row] * 40))[:1], atol=1e-6)


@pytest.mark.parametrize("mark", [-1, 0])
@pytest.mark.parametrize("part", [lambda X: X[:1], lambda X: X, lambda X: dd.from_pandas(X, 2)])
def test_a_mark_that_was_declared_in_fit_is_missing_in_a_frame(part, mark):
    model = dxnv.XNVRegressor(**FAST).fit(dxnv.read(TABLE, target="sales", missing=mark))
    found = np.asarray(model.predict(part(FRAME.assign(staff=mark))))
    expected = model.predict(dxnv.read(FRAME.assign(staff=np.nan), like=model))
    assert_allclose(found, expected[: len(found)], atol=1e-4)
