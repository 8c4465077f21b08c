"""A pipeline's stages: what each does, what it writes, and when its output is stale."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

from dxnv._messages import UserError
from dxnv.data.dataset import Dataset
from dxnv.estimators.learners import Learner, most_passes
from dxnv.estimators.registry import METHODS
from dxnv.formats.tables.table_export import TABLE_SUFFIXES
from dxnv.jobs.cross_validation import DEFAULT_FOLDS, TooFewLabelsError
from dxnv.jobs.estimating import estimate
from dxnv.jobs.evaluating import evaluate
from dxnv.jobs.evaluation import Evaluation
from dxnv.jobs.fitting import fit
from dxnv.jobs.maps import map_from_store
from dxnv.jobs.model_summaries import model_summary
from dxnv.jobs.models import final_class_name, load
from dxnv.jobs.predicting import predict
from dxnv.jobs.suggesting import RANDOM, suggest
from dxnv.pipeline.demand import MemoryDemand
from dxnv.pipeline.fingerprints import Fingerprints
from dxnv.pipeline.input_fingerprints import InputFingerprints, fingerprint_of
from dxnv.pipeline.run_folder import (
    DIAGNOSIS,
    ESTIMATE,
    FINGERPRINT_KEY,
    METRICS,
    MODEL,
    PREDICTIONS,
    REPORT,
    TOP,
    RunFolder,
    method_of,
    noting_warnings,
)
from dxnv.pipeline.sources import DATA, PREDICT, TEST, Sources
from dxnv.pipeline.spec import Spec, as_json_values
from dxnv.report.diagnosis import diagnose
from dxnv.report.report import render_report
from dxnv.storage.errors import StorageError
from dxnv.storage.listings import content_fingerprint
from dxnv.storage.locations import exists, names_in, remove
from dxnv.storage.small_files import read_record, write_atomically, write_record
from dxnv.storage.staging import PARTIAL, TABLE, Destination
from dxnv.storage.stores import open_node

_RESUME_KEY_LENGTH = 16
"""Hex digits of a fingerprint that name partial predictions. 64 bits make a clash unlikely."""
_STORE_KINDS = {MODEL: "model", PREDICTIONS: "predictions"}
"""The kind of each output that is a zarr store. The other outputs are plain files."""


@dataclass(frozen=True)
class Stage:
    """One step of a run, which is kept or redone as a whole.

    Attributes
    ----------
    outputs
        The names that `work` writes in the run's folder.
    fingerprint
        A hash of the settings and inputs that the outputs depend on.
    passes
        The most passes that it makes over the data.
    follows
        The stages that it depends on. It runs again whenever one of them does.
    is_result
        Whether replacing its stale outputs needs --overwrite.
    is_stale
        Whether the run's folder shows a change that the fingerprint misses. A fingerprint cannot
        be extended to cover one, since that would invalidate every stored run.
    """

    name: str
    work: Callable[[], None]
    outputs: list[str]
    fingerprint: str
    passes: int
    follows: tuple[str, ...] = ()
    is_result: bool = True
    is_stale: bool = False


@dataclass(frozen=True)
class Plan:
    """A pipeline bound to a run's folder and a seed. It lists the stages, and does their work.

    Attributes
    ----------
    n_bytes
        The size of all the data sets.
    warnings
        The warnings from opening the inputs.
    input_fingerprints
        The fingerprints of the inputs' content.
    """

    spec: Spec
    folder: RunFolder
    seed: int
    sources: Sources
    n_bytes: int
    warnings: list[str]
    input_fingerprints: InputFingerprints

    @classmethod
    def of(cls, spec: Spec, seed: int) -> Self:
        """Fingerprint the inputs, and refuse those that would make a late stage fail."""
        folder = RunFolder(spec.output)
        sources = Sources(spec, folder)
        with noting_warnings() as noted:
            # This comes before the first read, so that any change from then on is noticed.
            inputs = InputFingerprints.of(sources)
            n_bytes = sources.check()
        return cls(
            spec, folder, seed, sources, n_bytes=n_bytes, warnings=noted, input_fingerprints=inputs
        )

    def _learner(self) -> Learner:
        assert self.spec.model
        return self.spec.model.learner().set_params(random_state=self.seed)

    @property
    def parameters(self) -> dict[str, Any]:
        """All the estimator's parameters as JSON values, with the defaults."""
        return as_json_values(self._learner().get_params()) if self.spec.model else {}

    @cached_property
    def _fingerprints(self) -> Fingerprints:
        return Fingerprints(self.spec, self.sources, self.parameters, self.input_fingerprints)

    def memory_demand(self) -> MemoryDemand:
        """The run's projected memory, from as much as is known before any stage has run."""
        return MemoryDemand.of(self._learner(), self.spec, self.sources)

    def output(self, name: str) -> Destination:
        """The destination of an output in the run's folder, for any stage but the data stage."""
        # `ResumePlan` has already refused to replace a finished result without --overwrite.
        kind = _STORE_KINDS.get(name, TABLE)
        is_editable = name.endswith(TABLE_SUFFIXES)
        return Destination.claim(
            self.folder.file(name), kind, overwrite=True, is_editable=is_editable
        )

    # The list of stages.

    def stages(self) -> list[Stage]:
        """The stages in order. There is a data stage only if a set must be imported or made."""
        stale_imports = self._stale_imports()
        stages = self._model_stages(stale_imports) if self.spec.model else [self._suggest_stage()]
        if self._has_other_method() or self._has_other_groups():
            stages = [replace(one, is_stale=True) if one.is_result else one for one in stages]
        if self.sources.staged:
            stages.insert(0, self._data_stage(is_stale=bool(stale_imports)))
        return stages

    def _data_stage(self, *, is_stale: bool) -> Stage:
        sources = self.sources
        return Stage(
            name="data",
            work=partial(sources.write, self._fingerprints.imports()),
            outputs=[sources.store_name(role) for role in sources.staged],
            fingerprint=self._fingerprints.data(),
            passes=2 if sources.imported else 1,
            is_result=False,
            is_stale=is_stale,
        )

    def _model_stages(self, stale_imports: list[str]) -> list[Stage]:
        fingerprints = self._fingerprints
        predict_fingerprint = fingerprints.after_fit("predict")
        # Leaving out a grid's empty cells takes a pass to count them.
        counting_passes = 1 if self._fits_a_grid() else 0
        doubts = [self.spec.evaluate.output] if self.spec.evaluate.output else []
        # The predict stage replaces an earlier output of its other kind too.
        wanted, other = (TOP, PREDICTIONS) if self.spec.predict.top else (PREDICTIONS, TOP)
        obsolete = [other] if exists(self.folder.file(other)) else []
        stages = [
            Stage(
                name="fit",
                work=self._fit,
                outputs=[MODEL],
                fingerprint=fingerprints.fit(),
                passes=most_passes(self._learner()) + counting_passes,
            ),
            Stage(
                name="evaluate",
                work=self._evaluate,
                outputs=[METRICS, DIAGNOSIS, *doubts],
                fingerprint=fingerprints.after_fit("evaluate"),
                passes=1 + counting_passes + len(doubts),
                follows=("fit",),
                is_stale=TEST in stale_imports,
            ),
            Stage(
                name="predict",
                work=partial(self._predict, predict_fingerprint, obsolete),
                outputs=[wanted, *obsolete],
                fingerprint=predict_fingerprint,
                passes=1,
                follows=("fit",),
                is_stale=PREDICT in stale_imports,
            ),
        ]
        if map_name := self.sources.map_name:
            stage = Stage(
                name="map",
                work=partial(self._map, map_name),
                outputs=[map_name],
                fingerprint=predict_fingerprint,
                passes=0,
                follows=("predict",),
            )
            stages.append(stage)
        if self.spec.suggest:
            stages.append(self._suggest_stage())
        if self.spec.estimate:
            stage = Stage(
                name="estimate",
                work=self._estimate,
                outputs=[ESTIMATE],
                fingerprint=self._fingerprints.after_fit("estimate"),
                passes=2,
                follows=("fit",),
            )
            stages.append(stage)
        return [*stages, self._report_stage()]

    def _suggest_stage(self) -> Stage:
        assert self.spec.suggest
        return Stage(
            name="suggest",
            work=self._suggest,
            outputs=[self.spec.suggest.output],
            fingerprint=self._fingerprints.suggest(),
            passes=1,
            follows=("fit",) if self.spec.model else (),
        )

    def _report_stage(self) -> Stage:
        optional = ["estimate"] if self.spec.estimate else []
        return Stage(
            name="report",
            work=self._report,
            outputs=[REPORT],
            fingerprint=fingerprint_of(self.spec.report.title, *optional),
            passes=0,
            follows=("evaluate", "predict", *optional),
            is_result=False,
        )

    def _stored_attributes(self, name: str) -> dict[str, Any]:
        """The attributes of a store in the run's folder. Empty if it is absent or damaged."""
        try:
            return open_node(self.folder.file(name)).attrs.asdict()
        except StorageError:
            raise
        except (OSError, UserError):
            return {}

    def _has_other_method(self) -> bool:
        """Whether the results in the run's folder come from another method than the pipeline's.

        The stored model is trusted over the run's record, since a record from dxnv 0.1.0 may name a
        method that was never fitted.
        """
        method = self.spec.model.method if self.spec.model else None
        if method and (fitted := final_class_name(self._stored_attributes(MODEL))):
            return fitted != METHODS[method].__name__
        return self.folder.has_record() and method_of(self.folder.record()["pipeline"]) != method

    def _has_other_groups(self) -> bool:
        """Whether `evaluate.groups` has changed since the fit, which its fingerprint may miss."""
        folder = self.folder
        if not (folder.has_record() and self._stored_attributes(MODEL)):
            return False
        tables = folder.record()["pipeline"]
        recorded = tables["data"].get("groups") or tables.get("evaluate", {}).get("groups")
        return bool(recorded != self.spec.groups)

    def _stale_imports(self) -> list[str]:
        """The roles whose stores were imported from other files, or with other settings."""
        stale = []
        for role, fingerprint in self._fingerprints.imports().items():
            attributes = self._stored_attributes(self.sources.store_name(role))
            if attributes.get(FINGERPRINT_KEY, fingerprint) != fingerprint:
                stale.append(role)
        return stale

    def _fits_a_grid(self) -> bool:
        return DATA not in self.sources.staged and self.sources.open(DATA).gridded is not None

    # The stages' work.

    def _fit(self) -> None:
        features = self.spec.features.model_dump(exclude_none=True)
        fit(self._learner(), self.sources.training(), self.output(MODEL), features=features)

    def _evaluate(self) -> None:
        model, options = load(self.folder.file(MODEL)), self.spec.evaluate
        training = self.sources.training()
        has_test = options.path or (TEST in self.sources.made and not options.asks_for_folds)
        test = self._test_set() if has_test else None
        try:
            evaluation = evaluate(
                model,
                self.sources.keeping(test or training, TEST if test else DATA, options.keep),
                folds=None if test else options.folds or DEFAULT_FOLDS,
                time=options.time,
                blocks=options.blocks,
                output=options.output and self.output(options.output),
            )
            diagnosis = diagnose(model, evaluation, training, test)
        except TooFewLabelsError as error:
            if options.output:
                raise
            evaluation, diagnosis = Evaluation("none", 0, scores={}, notes=[str(error)]), {}
        write_record(self.folder.file(DIAGNOSIS), diagnosis)
        write_record(self.folder.file(METRICS), evaluation.record())

    def _test_set(self) -> Dataset:
        """The test set. It is imported again if the label files now name another target."""
        sources = self.sources
        if TEST in sources.imported and self.spec.data.labels and not self.spec.data.target:
            name = sources.store_name(TEST)
            imported_target = self._stored_attributes(name).get("reading", {}).get("target")
            if imported_target != sources.open(DATA).options.get("target"):
                remove(self.folder.file(name))
                sources.write(self._fingerprints.imports())
        return sources.open(TEST)

    def _predict(self, fingerprint: str, obsolete: list[str]) -> None:
        """Write all the predictions or only the top rows, and remove the `obsolete` outputs."""
        data = self._rows_to_predict(self.spec.predict.keep)
        options = self.spec.predict.model_dump(exclude={"path", "keep"})
        output = self.output(TOP) if options["top"] else self._resumed_output(fingerprint)
        predict(self.folder.file(MODEL), data, output, label=options.pop("class"), **options)
        for name in obsolete:
            self.output(name).discard()

    def _resumed_output(self, fingerprint: str) -> Destination:
        """The predictions' destination, which resumes a partial store of this model and rows."""
        model_fingerprint = content_fingerprint(self.folder.file(MODEL))
        resume_key = fingerprint_of(fingerprint, model_fingerprint)[:_RESUME_KEY_LENGTH]
        for name in names_in(self.folder.path):
            if name.startswith(PREDICTIONS + PARTIAL) and not name.endswith(resume_key):
                remove(self.folder.file(name))
        return replace(self.output(PREDICTIONS), resume=resume_key)

    def _map(self, name: str) -> None:
        predictions = self.folder.file(PREDICTIONS)
        grid = self._rows_to_predict([]).gridded
        assert grid
        map_from_store(predictions, grid, self.output(name))

    def _suggest(self) -> None:
        options = self.spec.suggest
        assert options
        has_model = self.spec.model and options.goal != RANDOM
        suggest(
            self._rows_to_predict(options.keep),
            options.n,
            model=self.folder.file(MODEL) if has_model else None,
            goal=options.goal,
            label=options.label,
            output=self.output(options.output),
            random_state=None if has_model else self.seed,
        )

    def _estimate(self) -> None:
        assert self.spec.estimate
        level = self.spec.estimate.level
        result = estimate(self.folder.file(MODEL), self.sources.training(), level=level)
        write_record(self.folder.file(ESTIMATE), result.record())

    def _report(self) -> None:
        folder = self.folder
        page = render_report(
            self.spec.report.title or folder.path.rpartition("/")[2],
            model=model_summary(load(folder.file(MODEL))),
            diagnosis=read_record(folder.file(DIAGNOSIS)),
            status=folder.record(),
            estimate=read_record(folder.file(ESTIMATE)) if self.spec.estimate else None,
            metrics=read_record(folder.file(METRICS)),
        )
        write_atomically(folder.file(REPORT), page.encode(errors="replace"))

    def _rows_to_predict(self, kept: list[str]) -> Dataset:
        sources = self.sources
        sources.training()  # The data is opened first, so that another set is read like it.
        return sources.keeping(sources.open(sources.predicted), sources.predicted, kept)
