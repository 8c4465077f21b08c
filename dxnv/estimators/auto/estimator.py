"""The estimators that choose methods, by the rules of `choice.py`, and stack them."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from html import escape
from typing import Any, ClassVar

import numpy as np

from dxnv._display import as_html, as_lines
from dxnv._messages import warn
from dxnv.data.dataset import Dataset
from dxnv.data.related import Relate
from dxnv.engine.arrays import dense_rows, is_sparse
from dxnv.engine.memory import DataShape, MemoryEstimate
from dxnv.engine.progress import report
from dxnv.engine.rows import Rows
from dxnv.estimators.auto.choice import FEW_LABELS, Choice, choose, most_xnv_labels
from dxnv.estimators.auto.row_sample import MOST_WHOLE_ROWS, sample_bytes, sampled
from dxnv.estimators.auto.stack_fitting import Stacking, stacking_memory
from dxnv.estimators.auto.student import DISTILLED_COLUMNS, MOST_DISTILLED_CLASSES, student_of
from dxnv.estimators.calibration import classification
from dxnv.estimators.falk.estimator import FaLK, FaLKClassifier, FaLKRegressor
from dxnv.estimators.falk.routing import LocalModels
from dxnv.estimators.fitted import Fitted
from dxnv.estimators.learners import Classifier, Learner, Regressor
from dxnv.estimators.nystrom.estimator import NystromClassifier, NystromRegressor
from dxnv.estimators.xnv.estimator import XNV, XNVClassifier, XNVRegressor
from dxnv.inference.predictors import Classification, router_of
from dxnv.inference.probabilities import Softmax
from dxnv.inference.stacking import Stack
from dxnv.numerics.randomness import draw_seed
from dxnv.numerics.spellings import class_names
from dxnv.numerics.survey.groups import effective_size
from dxnv.numerics.survey.sampling import Survey
from dxnv.numerics.targets import ClassCoding
from dxnv.storage.locations import PathLike

_MOST_DENSIFIED_COLUMNS = 200
"""Sparse rows of no more columns are made dense, so that every method can take them."""

_DOCUMENTATION = """{summary}

    With few labels it uses XNV, which learns from the unlabelled rows too. With many it uses FaLK's
    local ridge regression on a learned metric, or Nyström if the rows are sparse or very wide. From
    400 to 2,000 labels, it fits both XNV and FaLK. Related labels, such as a plot's pixels, count
    for as many independent ones as they are worth.

    The model is a stack of those methods, an additive model and up to two more kernels, weighted by
    their held-out errors. Columns of many categories are target encoded. `fit` counts the labels,
    reads the data as the method does, and may read it once for the encoding: at most five times.
    Of over 100,000 unlabelled rows it uses a sample, and reads only the chunks that this needs.

    Parameters
    ----------
    random_state : int, generator or None, default=None
        As for `XNVRegressor`.
    store : path or URL, optional
        As for `FaLKRegressor`, if that is chosen. Without one, if FaLK would need it,
        the smaller and less accurate Nyström model is used, with a warning.{more}

    Attributes
    ----------
    method_ : str
        The leading method, why it was chosen, and the stack's weights, as a phrase whose first word
        is "xnv", "nystrom" or "falk". The model has that method's fitted attributes too.
    n_samples_seen_ : int
        The rows that it was given, whether or not it read them all.
    n_labeled_, n_imputed_, groups_
        As for `XNVRegressor`.

    Examples
    --------
    >>> import numpy as np
    >>> from dxnv import {name}
    >>> X = np.random.default_rng(0).normal(size=(2000, 2))
    >>> truth = {truth}
    >>> model = {name}(random_state=0).fit(X[:100], truth[:100], X_unlabeled=X[100:])
    >>> model.method_.partition(";")[0]
    'xnv, because 100 labels are few'
    >>> model.score(X[100:], truth[100:]) > 0.9
    True
    """


def narrow_as_dense(data: Dataset) -> Dataset:
    """`data`, with sparse rows of few columns made dense."""
    X = data.X
    is_narrow = is_sparse(X) and X.ndim == 2 and X.shape[1] <= _MOST_DENSIFIED_COLUMNS
    return replace(data, X=dense_rows(X)) if is_narrow else data


def _for_few_groups(survey: Survey) -> Choice:
    return Choice("xnv", f"{survey.n_labelled:,} related labels are worth few independent ones")


def _in_words(weights: dict[str, float]) -> str:
    """The members' shares of a stack, the largest first, to follow a `Choice`."""
    total = sum(weights.values())
    names = sorted(filter(weights.get, weights), key=weights.__getitem__, reverse=True)
    shares = [f"{weights[name] / total:.0%} {name}" for name in names]
    return f"; stacked as {', '.join(shares)}" if shares else ""


@dataclass
class _FewGroupsError(Exception):
    """Ends a fit after its first pass, which has shown that another `choice` suits the labels."""

    choice: Choice


def _unless_few(relate: Relate, survey: Survey, rows: Rows) -> Survey:
    """`relate`, for a method that needs many independent labels."""
    survey = relate(survey, rows)
    sample = survey.labelled
    size = effective_size(sample, sampled_share=len(sample) / survey.n_labelled)
    if sample.groups is not None and size <= most_xnv_labels(is_sparse=rows.is_sparse):
        raise _FewGroupsError(_for_few_groups(survey))
    return survey


@dataclass(eq=False, repr=False)
class Auto(Learner):
    """The base of `AutoRegressor` and `AutoClassifier`: fits methods, and stacks them."""

    _methods: ClassVar[dict[str, type[Learner]]]
    _stored_keys = (*Learner._stored_keys, "method_")
    _most_passes = 5

    random_state: Any = None
    _: KW_ONLY
    store: PathLike | None = None

    def _as_rows(self, data: Dataset, *, reset: bool) -> Dataset:
        return narrow_as_dense(super()._as_rows(data, reset=reset))

    def _checked_for_method(self, data: Dataset) -> Dataset:
        if not is_sparse(data.X):
            return data
        scorer = self.predictor_.expansion
        members = scorer.members if isinstance(scorer, Stack) else [scorer]
        has_falk = any(isinstance(member, LocalModels) for member in members)
        return replace(data, X=dense_rows(data.X)) if has_falk else data

    def _facts(self) -> dict[str, Any]:
        classes, sizes = getattr(self, "classes_", None), self.fitted_.class_sizes
        names = None if classes is None else class_names(classes)
        if names and sizes is not None:
            names = [f"{name}: {size:,}" for name, size in zip(names, sizes.tolist(), strict=True)]
        columns = self.encoding_.names if hasattr(self, "encoding_") else self.n_features_in_
        return {
            "method": self.method_,
            "target": getattr(self, "reading_", {}).get("target"),
            "labels": f"{self.n_labeled_:,} of {self.n_samples_seen_:,} rows",
            "groups": getattr(self, "groups_", None),
            "classes": names,
            "columns": "graphs" if hasattr(self, "graph_features_") else columns,
            "imputed values": self.n_imputed_ or None,
        }

    def __repr__(self, *args: Any, **kwargs: Any) -> str:
        lines = as_lines(self._facts(), "  ") if hasattr(self, "fitted_") else ()
        return "\n".join([super().__repr__(*args, **kwargs), *lines])

    def _repr_html_(self) -> str:
        facts = as_html(self._facts()) if hasattr(self, "fitted_") else ""
        return f"<strong>{escape(super().__repr__())}</strong>{facts}"

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return {"text/plain": repr(self), "text/html": self._repr_html_()}

    def _fit(self, rows: Rows, relate: Relate, rng: np.random.Generator) -> Fitted:
        rows = rows.with_labels_read() if len(rows) > MOST_WHOLE_ROWS else rows
        shape = rows.counted_shape(may_read_X=True)
        choice = self._choice(shape)
        if is_sampled := shape.n_labelled and sample_bytes(shape):
            rows.check_memory(MemoryEstimate(here=2 * sample_bytes(shape)), shape)
            rows = sampled(rows, shape, draw_seed(rng))
        most = MOST_WHOLE_ROWS if len(rows) - shape.n_labelled > MOST_WHOLE_ROWS else None
        try:
            checking = relate if choice.method == "xnv" else partial(_unless_few, relate)
            fitted = self._learner(choice, most)._fit(rows, checking, rng)
        except _FewGroupsError as few:
            choice = few.choice
            fitted = self._learner(choice, most)._fit(rows, relate, rng)
        if choice.lacks_store:
            warn(
                f"The method is {choice}. For a more accurate model, pass store=, a folder or URL "
                "that all workers share."
            )
        survey, fits = fitted.survey, {choice.method: fitted}
        assert survey
        partner = choice.partner
        if partner and effective_size(survey.labelled) > FEW_LABELS:
            fits[partner.method] = self._fit_to_sample(partner, survey, draw_seed(rng))
        elif partner:
            choice = _for_few_groups(survey)

        method = str(choice)
        if stacking := Stacking.of(fits, survey, self._coding(survey)):
            fitted, weights = stacking.stacked(fits, rows)
            leads = partner and weights.get(partner.method, 0) > weights[choice.method]
            method = f"{partner if leads else choice}{_in_words(weights)}"
        if is_sampled and (small := self._distilled(fitted, rows, survey, draw_seed(rng))):
            fitted, method = small, f"{method}; distilled"
        attributes = {"method_": method, "n_samples_seen_": shape.n_rows}
        return replace(fitted, attributes=fitted.attributes | attributes)

    def _distilled(self, fitted: Fitted, rows: Rows, survey: Survey, seed: int) -> Fitted | None:
        """A classifier of wide `sampled` rows as a small student, if one agrees with it."""
        teacher, coding, X = fitted.predictor, self._coding(survey), rows.parts[-1].X
        if not (isinstance(teacher, Classification) and isinstance(coding, ClassCoding)):
            return None
        suits = X.shape[1] in DISTILLED_COLUMNS and len(coding) <= MOST_DISTILLED_CLASSES
        if not suits or router_of(teacher):
            return None
        report("Distilling", 0, 1)
        student = student_of(teacher, X, survey, seed)
        report("Distilling", 1, 1)
        if not student:
            return None
        predictor = classification(student, Softmax(1.0, None), survey.labelled.X, survey, coding)
        return replace(fitted, predictor=replace(predictor, extremes=survey.extremes))

    def _choice(self, shape: DataShape) -> Choice:
        def driver_bytes(choice: Choice) -> int:
            # Assume a store, so that the preferred method does not depend on having one.
            return self._learner(choice).set_params(store="any")._memory_estimate(shape).here

        return choose(shape, has_store=bool(self.store), driver_bytes=driver_bytes)

    def _learner(self, choice: Choice, most_unlabelled: int | None = None) -> Learner:
        """The chosen method's estimator, with this one's parameters."""
        learner = self._methods[choice.method](**choice.parameters)
        learner._is_in_auto = True
        if isinstance(learner, XNV):  # For the rows that are not `sampled`, such as sparse ones.
            learner.set_params(max_unlabeled=most_unlabelled)
        shared = self.get_params().keys() & learner.get_params().keys()
        return learner.set_params(**{name: getattr(self, name) for name in shared})

    def _fit_to_sample(self, choice: Choice, survey: Survey, seed: int) -> Fitted:
        """Fit FaLK to the labelled sample of another method's `survey`."""
        falk, sample = self._learner(choice).set_params(store=None), survey.labelled
        assert isinstance(falk, FaLK)
        labelled = Rows.of(sample.X, sample.y, self._label_format, sample_weight=sample.weights)
        return falk._fit_surveyed(labelled, survey, seed)

    def _memory_estimate(self, shape: DataShape) -> MemoryEstimate:
        if shape.is_sparse and shape.n_columns <= _MOST_DENSIFIED_COLUMNS:
            shape = replace(shape, is_sparse=False, row_bytes=8 * shape.n_columns)
        choice = self._choice(shape)
        estimate = self._learner(choice)._memory_estimate(shape)
        hint = f"use {choice.method} in place of auto, and {estimate.hint}"
        if choice.partner:
            labelled = replace(shape, n_rows=shape.n_labelled)
            estimate |= self._learner(choice.partner)._memory_estimate(labelled)
        estimate |= stacking_memory(shape)
        n_bytes = sample_bytes(shape)
        return replace(
            estimate, here=estimate.here + n_bytes, held=estimate.held + n_bytes, hint=hint
        )


class AutoRegressor(Regressor, Auto):
    __doc__ = _DOCUMENTATION.format(
        summary="Kernel regression by whichever of dxnv's methods suits the data.",
        more="",
        name="AutoRegressor",
        truth="np.sin(X[:, 0]) * X[:, 1]",
    )
    _methods: ClassVar[dict[str, type[Learner]]] = {
        "xnv": XNVRegressor,
        "nystrom": NystromRegressor,
        "falk": FaLKRegressor,
    }


@dataclass(eq=False, repr=False)
class AutoClassifier(Classifier, Auto):
    __doc__ = _DOCUMENTATION.format(
        summary="Kernel classification by whichever of dxnv's methods suits the data.",
        more="""
    unlabeled_value, class_weight
        As for `XNVClassifier`.""",
        name="AutoClassifier",
        truth="np.hypot(*X.T) > 1",
    )
    _methods: ClassVar[dict[str, type[Learner]]] = {
        "xnv": XNVClassifier,
        "nystrom": NystromClassifier,
        "falk": FaLKClassifier,
    }
