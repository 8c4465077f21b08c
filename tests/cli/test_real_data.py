"""The main job on public data: from a store with 500 labels to a prediction for every row."""

from pathlib import Path

import numpy as np
import zarr
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tests.support.stores import write_group


def split(table):
    X = table.drop(columns="target").select_dtypes("number").to_numpy(np.float32)
    return X, np.random.default_rng(0).permutation(len(X)) < 500


def fit_and_predict(cli, scheduler, method, flags=""):
    cluster = f"--scheduler {scheduler} --json"
    assert cli(f"fit {method} d.zarr m.zarr --set random_state=0 {cluster}").json["labels"] == 500
    assert cli(f"predict m.zarr d.zarr p.zarr {flags} {cluster}").code == 0
    return zarr.open_group("p.zarr", mode="r")


def test_house_prices_beat_a_linear_model(cli, scheduler, public_table):
    table = public_table("cal_housing")
    (X, known), y = split(table), table["target"].to_numpy(float)
    write_group(Path("d.zarr"), X, np.where(known, y, np.nan), chunk_rows=3000)
    predictions = fit_and_predict(cli, scheduler, "xnv-regressor")["prediction"][:]
    linear = make_pipeline(StandardScaler(), RidgeCV()).fit(X[known], y[known])
    assert r2_score(y[~known], predictions[~known]) > linear.score(X[~known], y[~known]) + 0.02


def test_incomes_are_ranked_as_well_as_by_logistic_regression(cli, scheduler, public_table):
    table = public_table("adult")
    (X, known), (names, y) = split(table), np.unique(table["target"], return_inverse=True)
    write_group(Path("d.zarr"), X, np.where(known, y, -1), classes=names.tolist(), chunk_rows=5000)
    stored = fit_and_predict(cli, scheduler, "xnv-classifier", "--probability")
    logistic = make_pipeline(StandardScaler(), LogisticRegression()).fit(X[known], y[known])
    peer = roc_auc_score(y[~known], logistic.decision_function(X[~known]))
    assert stored.attrs["classes"] == names.tolist()
    assert roc_auc_score(y[~known], stored["probability"][:][~known, 1]) > peer - 0.01
    assert (stored["prediction"][:] == y)[~known].mean() > 0.79
