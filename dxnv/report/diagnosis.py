"""The figures in a run's report: its scores, and diagnostics from samples in memory."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from dxnv._messages import UserError, silenced
from dxnv.data.dataset import Dataset
from dxnv.engine.progress import report
from dxnv.estimators.fitted import FittedModel, features_of, learner_of
from dxnv.estimators.learners import Learner
from dxnv.inference.coverage import Coverage
from dxnv.jobs.cross_validation import (
    Scored,
    fit_fold,
    gather_rows,
    in_memory_clone,
    predict_fold,
)
from dxnv.jobs.evaluation import Evaluation
from dxnv.numerics.kernels.bases import batches
from dxnv.numerics.matrices import Array, as_matrix, stack
from dxnv.numerics.spellings import class_names
from dxnv.numerics.survey.extremes import compressed
from dxnv.numerics.survey.sampling import Gathered, Sample
from dxnv.numerics.survey.splits import holdout
from dxnv.numerics.targets import distinct_classes
from dxnv.report.boosting import boosted, boosted_folds, can_boost
from dxnv.report.error_bars import Jackknife
from dxnv.report.small_map import map_record

_MOST_POINTS = 1000
"""Points in the plot of predicted against true. Each adds to the size of the page."""
_MOST_CLASSES = 30
"""Classes in the confusion matrix, which has to fit on the page."""
_MOST_CORRELATIONS = 200
"""Leading canonical correlations that are plotted, so that their decay stays visible."""

_MOST_RANKED_COLUMNS = 20
"""Columns that the chart of relevance lists, to keep it short."""
_MOST_PERMUTED_COLUMNS = 1000
"""Wider data gets no relevance, whose cost grows with the square of the number of columns."""
_PERMUTED_VALUES = 2**21
"""The values to aim for in all the permuted copies together. This sets their number of rows."""
_FEWEST_PERMUTED_ROWS = 20
"""Keeps the relevance of wide data from resting on a handful of rows."""
_MOST_PERMUTED_ROWS = 300
"""Bounds the time that the relevance of narrow data takes."""

_MOST_CURVE_LABELS = 2000
"""Labels in the learning curve's largest refit, which bounds its time."""
_FEWEST_CURVE_LABELS = 8
"""A refit to fewer labels is left off the curve, since its score would be mostly noise."""
_MOST_CURVE_ROWS = 3000
"""Bounds the unlabelled rows that each refit sees, and the rows that it is scored on."""

_MOST_COMPARED_ROWS = 1500
"""Labelled rows, and as many unlabelled, that the relevance and the novelty are computed on."""


@dataclass(frozen=True)
class Diagnosis:
    """A fitted learner with samples of its data, from which the report's figures are computed.

    `training` samples the rows that the learner was fitted to. The `scored` rows were predicted
    without having been fitted to: those of a test set, or the training rows under cross-validation.
    """

    learner: Learner
    evaluation: Evaluation
    training: Gathered
    scored: Scored

    def record(self) -> dict[str, Any]:
        """All the figures, as JSON values. One that does not apply is None."""
        correlations = getattr(self.learner, "correlations_", np.empty(0))[:_MOST_CORRELATIONS]
        classes = self.scored.classes
        with silenced():
            return {
                "baseline": self._baseline(),
                **self._comparison(),
                **(self._points() if classes is None else self._confusion(classes)),
                "correlations": correlations.round(5).tolist(),
                "curve": self._learning_curve(),
                "unlike": self._unlike_rows(),
                # This comes last, since it may leave parts of a large model in memory.
                "relevance": self._relevance(),
            }

    def _scores(self, rows: Sample, predictions: Array) -> dict[str, float | None]:
        return replace(self.scored, sample=rows, predictions=predictions).scores()

    def _baseline(self) -> dict[str, float | None]:
        """The scores of always predicting the training labels' mean, or their classes' shares."""
        rows = self.scored.sample if self.evaluation.folds else self.training.labelled
        assert rows.y is not None
        targets = rows.y if self.scored.classes is None else rows.y[:, None] == self.scored.classes
        guess = np.average(targets, axis=0, weights=rows.weights)
        guesses = np.broadcast_to(guess, self.scored.predictions.shape)
        return self._scores(self.scored.sample, guesses)

    def _comparison(self) -> dict[str, Any]:
        """The scores' error bars, and gradient boosting's scores on the same rows.

        "lead" is boosting's advantage in accuracy or RMSE. It is negative if the model wins.
        """
        rows, classes = self.scored.sample, self.scored.classes
        own = Jackknife.of(self.scored)
        train, seed = self.training.labelled, self.learner.fitted_.seed
        if not can_boost(train.X, n_outputs=self.scored.predictions[0].size):
            return {"margins": own.margins(), "boosting": None}
        if self.scored.test_sets:
            predictions = boosted_folds(train, self.scored.test_sets, classes, seed)
        else:
            predictions = boosted(train, rows.X, classes, seed)
        other = Jackknife.of(replace(self.scored, predictions=predictions))
        scores = self._scores(rows, predictions)
        name, sign = ("rmse", -1) if classes is None else ("accuracy", 1)
        theirs, ours = scores[name], self._scores(rows, self.scored.predictions)[name]
        assert theirs is not None
        assert ours is not None
        boosting = {
            "scores": scores,
            "margins": other.margins(),
            "score": name,
            "lead": sign * (theirs - ours),
            "lead_margin": other.minus(own).margins().get(name),
            "labels": len(train),
            "scored_rows": len(rows),
        }
        return {"margins": own.margins(), "boosting": boosting}

    def _points(self) -> dict[str, Any]:
        """Pairs of true and predicted values, for the first target."""
        y, predictions = self.scored.sample.y, self.scored.predictions
        assert y is not None
        truth = y.reshape(len(y), -1)[:_MOST_POINTS, 0]
        predicted = predictions.reshape(len(y), -1)[:_MOST_POINTS, 0]
        return {"points": np.column_stack([truth, predicted]).tolist()}

    def _confusion(self, classes: Array) -> dict[str, Any]:
        """The confusion matrix of the commonest classes, with a row for each true class."""
        truth = self.scored.sample.y
        assert truth is not None
        predicted = classes[self.scored.predictions.argmax(axis=1)]
        present, codes = distinct_classes(np.r_[truth, predicted.astype(truth.dtype)])
        counts = np.bincount(codes)
        shown = np.sort(present[np.argsort(-counts, kind="stable")[:_MOST_CLASSES]])
        table = (truth[:, None] == shown).T.astype(int) @ (predicted[:, None] == shown)
        names = [str(name) for name in class_names(shown)]
        confusion = {"classes": names, "counts": table.tolist(), "n_classes": len(present)}
        return {"confusion": confusion}

    def _relevance(self) -> list[tuple[str, float]] | None:
        """Permutation importance: the names and relevances of the columns that matter most.

        A column's relevance is how far the outputs move when it is shuffled, as a share of how
        far they move when whole rows are. The features of one encoded column move together.
        """
        samples = self.training.labelled, self.training.unlabelled
        X = stack([sample.X[:_MOST_COMPARED_ROWS] for sample in samples])
        n_features = X.shape[1]
        if sparse.issparse(X) or n_features > _MOST_PERMUTED_COLUMNS:
            return None
        if hasattr(self.learner, "encoding_"):
            spans = [(column.name, span) for column, span in self.learner.encoding_.spans()]
        else:
            spans = [(f"column {at}", slice(at, at + 1)) for at in range(n_features)]
        affordable_rows = _PERMUTED_VALUES // (len(spans) * n_features)
        n_rows = int(np.clip(affordable_rows, _FEWEST_PERMUTED_ROWS, _MOST_PERMUTED_ROWS))
        X, predictor = as_matrix(X)[:n_rows], self.learner.predictor_

        def model(rows: Array) -> Array:
            return np.asarray(predictor.expansion(compressed(rows, predictor.extremes), np.float32))

        outputs = model(X)
        squared_moves = np.empty(len(spans))
        values_per_copy = len(X) * (n_features + outputs.shape[1])
        for batch in batches(len(spans), values_per_copy, fewest=1):
            # Each copy has one column shuffled.
            copies = np.tile(X, (len(spans[batch]), 1, 1))
            for copy, (_, span) in zip(copies, spans[batch], strict=True):
                copy[:, span] = np.roll(X[:, span], 1, axis=0)  # A sample is in random order.
            moved = model(copies.reshape(-1, n_features)).reshape(len(copies), *outputs.shape)
            squared_moves[batch] = ((moved - outputs) ** 2).mean(axis=(1, 2))

        # Two independent rows' outputs differ by twice their variance, in the mean square.
        between_rows = 2 * outputs.var(axis=0).mean()
        shares = squared_moves / (between_rows or 1)
        ranked = np.argsort(-shares)[:_MOST_RANKED_COLUMNS]
        return [(spans[at][0], float(np.sqrt(shares[at]))) for at in ranked]

    def _learning_curve(self) -> dict[str, Any]:
        """The score against the number of labels: of three smaller refits, and of the model."""
        n_sampled = len(self.training.labelled)
        score = "r2" if self.scored.classes is None else "accuracy"
        learner = in_memory_clone(self.learner)
        unlabelled = self.training.unlabelled.X[:_MOST_CURVE_ROWS]
        largest = min(n_sampled // 2, _MOST_CURVE_LABELS)
        sizes = [largest // 4, largest // 2, largest]
        sizes = [size for size in sizes if size >= _FEWEST_CURVE_LABELS]
        points = []
        for number, size in enumerate(sizes):
            report("Tracing the learning curve", number, len(sizes))
            train, test = self._split(size)
            test = test.take(slice(_MOST_CURVE_ROWS))
            if len(test) > 1 and len(train) >= _FEWEST_CURVE_LABELS:
                # So few labels may not suit the settings, such as the classes' weights.
                with suppress(UserError):
                    model = fit_fold(learner, train, unlabelled, self.scored.classes)
                    predictions = predict_fold(model, test.X)
                    points.append((len(train), self._scores(test, predictions)[score]))
        report("Tracing the learning curve", len(sizes), len(sizes))
        folds = self.evaluation.folds
        n_fitted = n_sampled * (folds - 1) // folds if folds else self.learner.n_labeled_
        points.append((n_fitted, self.evaluation.scores[score]))
        return {"score": score, "points": sorted(points)}

    def _split(self, size: int) -> tuple[Sample, Sample]:
        """A training sample of up to `size` rows and a test sample, for the learning curve.

        The test sample is the test set, or under cross-validation the other labelled rows, groups
        or squares.
        """
        labelled = self.training.labelled
        rows = self.scored.sample if self.evaluation.folds else labelled
        training, test = holdout(rows, len(rows) - size, last=True)
        test_rows = rows.take(test) if self.evaluation.folds else self.scored.sample
        return labelled.take(training[:size]), test_rows

    def _unlike_rows(self) -> dict[str, Any] | None:
        """The share of unlabelled rows whose novelty is above 1."""
        unlabelled = self.training.unlabelled.X[:_MOST_COMPARED_ROWS]
        if not unlabelled.shape[0]:
            return None
        coverage = self.learner.fitted_.novelty or Coverage.of(self.training.labelled.X, unlabelled)
        return {"share": float(np.mean(coverage(unlabelled) > 1)), "rows": unlabelled.shape[0]}


def diagnose(
    model: FittedModel, evaluation: Evaluation, training: Dataset, test: Dataset | None
) -> dict[str, Any]:
    """The report's figures for an `evaluation` of the model: on `test`, or else on `training`."""
    learner = learner_of(model)

    scored = evaluation.scored
    assert scored
    # After cross-validation, the figures use the same rows, and the same groups or squares.
    data = (test or training) if evaluation.folds else training
    samples = (
        scored.gathered if evaluation.folds else gather_rows(learner, features_of(model, data))
    )
    small_map = {"map": map_record(learner, samples, data.gridded)} if data.gridded else {}
    return small_map | Diagnosis(learner, evaluation, samples, scored).record()
