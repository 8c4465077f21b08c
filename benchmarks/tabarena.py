"""Auto beside CatBoost on 38 tables of TabArena, with all their labels and with 300."""

import json
import time
import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.metrics import roc_auc_score

import dxnv
from benchmarks import harness

FEW_LABELS = 300
UNKNOWN_CLASS = 1e-4
"""The probability that either model is given for a class that its labels lacked."""
OURS, PEER = "Auto", "CatBoost"


def published() -> pd.DataFrame:
    """TabArena's errors, by set. Auto's constants were tuned on every other one, from the first."""
    table = pd.read_csv(harness.public_file("tabarena/published.csv"), index_col="dataset")
    table = table.sort_index(key=lambda names: names.str.lower())
    return table.assign(half=np.resize(["tuned on", "unseen"], len(table)))


@dataclass(frozen=True)
class Task:
    """One set's frames as they are, split as in TabArena's first fold."""

    X: pd.DataFrame
    y: np.ndarray
    test: pd.DataFrame
    truth: np.ndarray
    metric: str

    @classmethod
    def named(cls, name: str) -> Self:
        X = pd.read_parquet(harness.public_file(f"tabarena/{name}.parquet"))
        y = X.pop("target").to_numpy()
        test_rows = json.loads(harness.public_file("tabarena/fold0_test_rows.json").read_text())
        is_test = np.isin(np.arange(len(X)), test_rows[name])
        return cls(X[~is_test], y[~is_test], X[is_test], y[is_test], published().metric[name])

    def auto(self, seed: int) -> Any:
        return (dxnv.AutoRegressor if self.metric == "rmse" else dxnv.AutoClassifier)(seed)

    def error(self, model: Any, test: pd.DataFrame) -> float:
        """RMSE, 1 - ROC AUC or log loss."""
        if self.metric == "rmse":
            return float(np.sqrt(np.mean((model.predict(test) - self.truth) ** 2)))
        probabilities, is_true = model.predict_proba(test), self.truth[:, None] == model.classes_
        if self.metric == "roc_auc":
            return 1 - float(roc_auc_score(is_true[:, 1], probabilities[:, 1]))
        given = np.where(is_true.any(axis=1), (probabilities * is_true).sum(axis=1), UNKNOWN_CLASS)
        return float(-np.log(given.clip(min=1e-15)).mean())


def with_all_labels(name: str) -> dict[str, Any]:
    task = Task.named(name)
    start = time.perf_counter()
    model = task.auto(seed=0).fit(task.X, task.y)
    seconds = time.perf_counter() - start
    return {"set": name, OURS: task.error(model, task.test), "seconds": seconds}


def with_few_labels(name: str, seed: int, method: str) -> dict[str, Any]:
    """Auto gets the other training rows too, without their labels."""
    warnings.simplefilter("ignore")
    task = Task.named(name)
    labelled, others = np.split(np.random.default_rng(seed).permutation(len(task.y)), [FEW_LABELS])
    X, y, test = task.X.iloc[labelled], task.y[labelled], task.test
    if method == OURS:
        model = task.auto(seed).fit(X, y, X_unlabeled=task.X.iloc[others])
    else:
        import catboost  # It is slow to load, and only this part needs it.

        text = list(X.select_dtypes(exclude=["number", "bool"]))
        X, test = (frame.fillna(dict.fromkeys(text, "nan")) for frame in (X, test))
        cls = catboost.CatBoostRegressor if task.metric == "rmse" else catboost.CatBoostClassifier
        model = cls(cat_features=text, thread_count=1, verbose=0, allow_writing_files=False)
        model.fit(X, y)
    return {"set": name, "method": method, "error": task.error(model, test)}


def summary(title: str, ratios: pd.Series) -> dict[str, str]:
    """Geometric means of the `ratios` to CatBoost's errors, and the worst."""
    halves = ratios.groupby(published().half).agg(gmean)
    means = {"All sets": gmean(ratios), **halves.rename("Half {}".format), "Worst": ratios.max()}
    return {"": title} | {name: f"{value:.3f}" for name, value in means.items()}


def main() -> None:
    mode = harness.chosen_mode(__doc__)
    harness.print_machine()
    warnings.simplefilter("ignore")
    table = published()
    names = ["diabetes"] if mode.quick else list(table.index)
    if not mode.quick:  # Loading the compiled loops happens once in a process's life.
        with_all_labels("diabetes"), with_all_labels("QSAR_fish_toxicity")
    runs = pd.DataFrame(map(with_all_labels, names)).set_index("set")
    table = table.join(runs, how="inner")
    ratios = table.drop(columns=["metric", "half", "seconds"]).div(table[PEER], axis=0)
    harness.print_table(
        {"Set": name, "Half": one.half, "Over CatBoost": f"{ratios[OURS][name]:.3f}"}
        | {"Fit": f"{one.seconds:.1f} s"}
        for name, one in table.iterrows()
    )
    harness.print_table(
        summary(method, ratios[method]) for method in ratios.apply(gmean).sort_values().index
    )
    print(f"A fit takes {table.seconds.mean():.1f} s on average\n", flush=True)
    if mode.full:
        cases = [(name, seed, one) for name in names for seed in range(3) for one in (OURS, PEER)]
        runs = pd.DataFrame(harness.on_all_cores(with_few_labels, cases))
        errors = runs.pivot_table("error", "set", "method")
        harness.print_table([summary(f"{FEW_LABELS} labels", errors[OURS] / errors[PEER])])


if __name__ == "__main__":
    main()
