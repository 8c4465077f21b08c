"""What each stage of a pipeline does, what it writes, and what its result depends on."""

import hashlib
import json
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from dxnv._messages import UserError
from dxnv.estimators.learners import Learner
from dxnv.estimators.registry import METHODS
from dxnv.formats.tables.table_export import write_table
from dxnv.io import jobs
from dxnv.io.datasets import Source
from dxnv.io.maps import map_from_store
from dxnv.io.models import final_class_name, load
from dxnv.io.row_tables import RANDOM, first_suggestions, suggestions
from dxnv.pipeline.demand import MemoryDemand
from dxnv.pipeline.diagnosis import assess
from dxnv.pipeline.heartbeat import noting_warnings
from dxnv.pipeline.report import write_report
from dxnv.pipeline.sources import DATA, PREDICT, TEST, Sources
from dxnv.pipeline.spec import Spec, as_json_values
from dxnv.pipeline.state import (
    DIAGNOSIS,
    ESTIMATE,
    FINGERPRINT_KEY,
    METRICS,
    MODEL,
    PREDICTIONS,
    REPORT,
    TOP,
    Run,
    method_of,
)
from dxnv.storage.change_detection import content_fingerprint
from dxnv.storage.errors import StorageError
from dxnv.storage.locations import exists, names_in, remove
from dxnv.storage.small_files import write_record
from dxnv.storage.staging import PARTIAL, TABLE, Destination
from dxnv.storage.stores import open_node

_RESUME_KEY_LENGTH = 16
"""Hex digits of a fingerprint that name partial predictions. 64 bits make a clash unlikely."""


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
        The stages after which it must run again, whenever one of them does.
    is_result
        Whether replacing its stale outputs needs --overwrite.
    is_stale
        Whether the run's folder shows a change that the fingerprint misses. Earlier runs hold
        fingerprints, so nothing can be added to those.
    """

    name: str
    work: Callable[[], None]
    outputs: list[str]
    fingerprint: str
    passes: int
    follows: tuple[str, ...] = ()
    is_result: bool = True
    is_stale: bool = False


def _fingerprint(*facts: Any) -> str:
    """The SHA-256 of `facts` as JSON.

    Runs store these. Any change in what a stage hashes makes every earlier run look stale.
    """
    return hashlib.sha256(json.dumps(facts, default=str, sort_keys=True).encode()).hexdigest()


@dataclass
class Plan:
    """A pipeline bound to a run's folder and a seed. It lists the stages, and does their work.

    `check_inputs` must be called first, and fills in the other attributes.

    Attributes
    ----------
    n_bytes
        The size of all the data sets.
    warnings
        Those that opening the inputs gave.
    input_fingerprints
        The fingerprint of each input's content, by its path.
    part_fingerprints
        Likewise, those of the further files that it is read from, such as a VRT's sources.
    counts_hidden_files
        Whether those cover hidden files, as they did in dxnv 0.1.0.
    """

    spec: Spec
    run: Run
    seed: int
    n_bytes: int = 0
    warnings: list[str] = field(default_factory=list)
    input_fingerprints: dict[str, str] = field(default_factory=dict)
    part_fingerprints: dict[str, dict[str, str]] = field(default_factory=dict)
    counts_hidden_files: bool = False

    @cached_property
    def _sources(self) -> Sources:
        return Sources(self.spec, self.run)

    def _learner(self) -> Learner:
        assert self.spec.model
        return self.spec.model.learner().set_params(random_state=self.seed)

    @property
    def parameters(self) -> dict[str, Any]:
        """All the estimator's parameters as JSON values, with the defaults."""
        return as_json_values(self._learner().get_params()) if self.spec.model else {}

    def check_inputs(self) -> None:
        """Fingerprint the inputs, and refuse those that would make a late stage fail."""
        # This comes before the first read, so that any change from then on is noticed.
        self.input_fingerprints = {path: content_fingerprint(path) for path in self.spec.inputs}
        with noting_warnings() as noted:
            self.n_bytes = self._sources.check()
        self.warnings = noted
        self.part_fingerprints = {
            path: {part: content_fingerprint(part) for part in self._sources.parts_of(path)}
            for path in self.spec.inputs
        }

    def _content(self, path: str) -> str:
        """The fingerprint of an input, and of any further files that it is read from."""
        own, parts = self.input_fingerprints[path], self.part_fingerprints[path]
        return _fingerprint(own, *parts.values()) if parts else own

    def refuse_changed_inputs(self) -> None:
        """Raise if an input has changed since `check_inputs`."""
        for path, fingerprint in self.input_fingerprints.items():
            if content_fingerprint(path, with_hidden=self.counts_hidden_files) != fingerprint:
                raise OSError(
                    f"{path} changed while the run was reading it, so the results may mix old "
                    "and new rows. Run again with --overwrite (overwrite=True)."
                )

    def copying_cubes(self) -> AbstractContextManager[None]:
        """A context in which cubes' copies are in the run's folder, named as leftovers are."""
        return self._sources.copying_cubes(self.run._file(MODEL) + PARTIAL)

    def memory_demand(self) -> MemoryDemand:
        """The run's projected memory, from as much as is known before any stage has run."""
        return MemoryDemand.of(self._learner(), self.spec, self._sources)

    # The stages, and what each depends on.

    def stages(self) -> list[Stage]:
        """The stages in order. There is a data stage only if a set must be imported or made."""
        stale_imports = self._stale_imports()
        stages = self._model_stages(stale_imports) if self.spec.model else self._suggest_stages()
        if self._sources.made or self._sources.imported:
            stages.insert(0, self._data_stage(is_stale=bool(stale_imports)))
        return stages

    def _model_stages(self, stale_imports: list[str]) -> list[Stage]:
        fit_fingerprint = self._fit_fingerprint()
        predict_fingerprint = _fingerprint(fit_fingerprint, self._settings("predict"))
        # Leaving out a grid's empty cells takes a pass to count them.
        counting_passes = 1 if self._fits_a_grid() else 0
        title = self.spec.report.title
        has_other_method = self._has_other_method()
        doubts = [self.spec.evaluate.output] if self.spec.evaluate.output else []
        predictions = self._prediction_names()
        estimates = self._estimate_stages()
        return [
            Stage(
                name="fit",
                work=self._fit,
                outputs=[MODEL],
                fingerprint=fit_fingerprint,
                passes=self._learner()._most_passes + counting_passes,
                is_stale=has_other_method,
            ),
            Stage(
                name="evaluate",
                work=self._evaluate,
                outputs=[METRICS, DIAGNOSIS, *doubts],
                fingerprint=_fingerprint(fit_fingerprint, self._settings("evaluate")),
                passes=1 + counting_passes + len(doubts),
                follows=("fit",),
                is_stale=has_other_method or TEST in stale_imports,
            ),
            Stage(
                name="predict",
                work=partial(self._predict, predict_fingerprint, predictions[1:]),
                outputs=predictions,
                fingerprint=predict_fingerprint,
                passes=1,
                follows=("fit",),
                is_stale=has_other_method or PREDICT in stale_imports,
            ),
            *self._map_stages(predict_fingerprint),
            *self._suggest_stages(),
            *estimates,
            Stage(
                name="report",
                work=partial(write_report, self.run, title),
                outputs=[REPORT],
                fingerprint=_fingerprint(title, *(stage.name for stage in estimates)),
                passes=0,
                follows=("evaluate", "predict", *(stage.name for stage in estimates)),
                is_result=False,
            ),
        ]

    def _prediction_names(self) -> list[str]:
        """The predict stage's output; and then its other kind, if an earlier one is to go."""
        wanted, other = (TOP, PREDICTIONS) if self.spec.predict.top else (PREDICTIONS, TOP)
        return [wanted, other] if exists(self.run._file(other)) else [wanted]

    def _map_stages(self, predict_fingerprint: str) -> list[Stage]:
        if not (name := self._sources.map_name):
            return []
        stage = Stage(
            name="map",
            work=partial(self._map, name),
            outputs=[name],
            fingerprint=predict_fingerprint,
            passes=0,
            follows=("predict",),
            is_stale=self._has_other_method(),
        )
        return [stage]

    def _suggest_stages(self) -> list[Stage]:
        if not self.spec.suggest:
            return []
        rows = self.spec.predict.path and self._content(self.spec.predict.path)
        stage = Stage(
            name="suggest",
            work=self._suggest,
            outputs=[self.spec.suggest.output],
            fingerprint=_fingerprint(self._fit_fingerprint(), rows, self._settings("suggest")),
            passes=1,
            follows=("fit",) if self.spec.model else (),
            is_stale=self._has_other_method(),
        )
        return [stage]

    def _estimate_stages(self) -> list[Stage]:
        if not self.spec.estimate:
            return []
        stage = Stage(
            name="estimate",
            work=self._estimate,
            outputs=[ESTIMATE],
            fingerprint=_fingerprint(self._fit_fingerprint(), self._settings("estimate")),
            passes=2,
            follows=("fit",),
            is_stale=self._has_other_method(),
        )
        return [stage]

    def _stored_attributes(self, name: str) -> dict[str, Any]:
        """The attributes of a store in the run's folder. Empty if it is absent or damaged."""
        try:
            return open_node(self.run._file(name)).attrs.asdict()
        except StorageError:
            raise
        except (OSError, UserError):
            return {}

    def _has_other_method(self) -> bool:
        """Whether the results in the run's folder come from another method than the pipeline's.

        The model is asked first, since dxnv 0.1.0 could record a method that it had not fitted.
        """
        method = self.spec.model.method if self.spec.model else None
        if method and (fitted := final_class_name(self._stored_attributes(MODEL))):
            return fitted != METHODS[method].__name__
        return self.run._started and method_of(self.run._record()["pipeline"]) != method

    def _stale_imports(self) -> list[str]:
        """The roles whose stores were imported from other files, or with other settings."""
        stale = []
        for role, fingerprint in self._import_fingerprints().items():
            attributes = self._stored_attributes(self._sources.store_name(role))
            if attributes.get(FINGERPRINT_KEY, fingerprint) != fingerprint:
                stale.append(role)
        return stale

    def _fits_a_grid(self) -> bool:
        sources = self._sources
        if DATA in sources.made or DATA in sources.imported:
            return False
        return sources.open(DATA).gridded is not None

    def _import_fingerprints(self) -> dict[str, str]:
        """By role. An import depends on its own files and on the data's, and on no other set's."""
        settings = self._data_settings()
        settings.pop("unlabeled", None)
        has_label_files = bool(self.spec.data.labels)
        paths = self._sources.paths
        return {
            role: _fingerprint(
                settings, has_label_files, self.input_fingerprints[paths[role]], *self._kept(role)
            )
            for role in self._sources.imported
        }

    def _kept(self, role: str) -> list[str]:
        """The columns that the import of this set keeps for the predictions."""
        is_kept = role == self._sources.predicted and role in self._sources.imported
        return self.spec.predict.keep if is_kept else []

    def _data_stage(self, *, is_stale: bool) -> Stage:
        sources = self._sources
        roles = sources.made + sources.imported
        settings = self._data_settings()
        has_label_files = bool(self.spec.data.labels)
        contents = {role: self.input_fingerprints[path] for role, path in sources.paths.items()}
        contents_read = [contents.get(role) for role in roles]  # None for a set that is made.
        return Stage(
            name="data",
            work=partial(sources.write, self._import_fingerprints()),
            outputs=[sources.store_name(role) for role in roles],
            fingerprint=_fingerprint(
                settings, has_label_files, contents_read, *self._kept(sources.predicted)
            ),
            passes=2 if sources.imported else 1,
            is_result=False,
            is_stale=is_stale,
        )

    def _fit_fingerprint(self) -> str:
        label_files = [self._content(path) for path in self.spec.data.labels]
        # As in `_settings`, what has its default value is left out.
        defaults = type(self._learner())().get_params() if self.spec.model else {}
        parameters = {
            key: value for key, value in self.parameters.items() if value != defaults[key]
        }
        features = self._settings("features")
        return _fingerprint(self._data_settings(), label_files, features, parameters)

    def _settings(self, table: str) -> dict[str, Any] | None:
        """A table of the pipeline as it is hashed, or None if it has only default values.

        Each path is replaced by the fingerprint of its content. Defaults are left out, so that a
        later version can add keys and parameters and still resume this run.
        """
        settings = getattr(self.spec, table).model_dump(exclude_defaults=True)
        for key in "path", "unlabeled":
            if key in settings:
                settings[key] = self._content(settings[key])
        return settings or None

    def _data_settings(self) -> dict[str, Any]:
        """`[data]` as it is hashed. Label files are not imported, so only the fit hashes them."""
        settings = self._settings("data") or {}
        settings.pop("labels", None)
        if DATA in self._sources.imported:
            # Imported groups are a column that would otherwise be a feature.
            settings["groups"] = self.spec.evaluate.groups
        return settings

    # The stages' work.

    def _output(self, name: str, kind: str) -> Destination:
        # The runner has already refused to replace a finished result without --overwrite.
        return Destination.claim(self.run._file(name), kind, overwrite=True)

    def _fit(self) -> None:
        features = self.spec.features.model_dump(exclude_none=True)
        data, unlabelled = self._sources.training()
        output = self._output(MODEL, "model")
        jobs.fit(self._learner(), data, unlabelled, output=output, features=features)

    def _evaluate(self) -> None:
        model = load(self.run._file(MODEL))
        options = self.spec.evaluate
        sources = self._sources
        has_test = options.path or (TEST in sources.made and not options.asks_for_folds)
        evaluation, diagnosis = assess(
            model,
            *sources.training(),
            test=self._test_set() if has_test else None,
            folds=options.folds,
            groups=options.groups,
            blocks=options.blocks,
            output=self._output(options.output, TABLE) if options.output else None,
        )
        write_record(self.run._file(DIAGNOSIS), diagnosis)
        write_record(self.run._file(METRICS), evaluation.record())

    def _test_set(self) -> Source:
        """The test set. It is imported again if the label files now name another target."""
        sources = self._sources
        if TEST in sources.imported and self.spec.data.labels and not self.spec.data.target:
            name = sources.store_name(TEST)
            imported_target = self._stored_attributes(name).get("reading", {}).get("target")
            if imported_target != sources.open(DATA).options.get("target"):
                remove(self.run._file(name))
                sources.write(self._import_fingerprints())
        return sources.open(TEST)

    def _predict(self, fingerprint: str, earlier: list[str]) -> None:
        """Write the predictions or the best rows, in place of `earlier` ones of the other kind."""
        model = load(self.run._file(MODEL))
        data = self._rows_to_predict()
        requested = self.spec.predict.requested()
        if best := self.spec.predict.best():
            jobs.predict(model, data, self._output(TOP, TABLE), requested, best)
        else:
            jobs.predict(model, data, self._resumed_output(fingerprint), requested)
        for name in earlier:
            remove(self.run._file(name))

    def _resumed_output(self, fingerprint: str) -> Destination:
        """The store of predictions, going on with any partial one of the same model and rows."""
        model_fingerprint = content_fingerprint(self.run._file(MODEL))
        resume_key = _fingerprint(fingerprint, model_fingerprint)[:_RESUME_KEY_LENGTH]
        for name in names_in(self.run.path):
            if name.startswith(PREDICTIONS + PARTIAL) and not name.endswith(resume_key):
                remove(self.run._file(name))
        return replace(self._output(PREDICTIONS, "predictions"), resume=resume_key)

    def _map(self, name: str) -> None:
        predictions = self.run._file(PREDICTIONS)
        map_from_store(predictions, self._rows_to_predict().stored, self._output(name, TABLE))

    def _suggest(self) -> None:
        options, data = self.spec.suggest, self._rows_to_predict()
        assert options
        if self.spec.model and options.goal != RANDOM:
            model = load(self.run._file(MODEL))
            columns = suggestions(model, data, options.n, options.goal, options.label)
        else:
            columns = first_suggestions(data, options.n, options.goal, self.seed)
        write_table(self._output(options.output, TABLE), [columns])

    def _estimate(self) -> None:
        assert self.spec.estimate
        model = load(self.run._file(MODEL))
        result = jobs.estimate(model, *self._sources.training(), self.spec.estimate.level)
        write_record(self.run._file(ESTIMATE), result._record())

    def _rows_to_predict(self) -> Source:
        self._sources.training()  # The data is opened first, so that another set is read like it.
        return self._sources.open(self._sources.predicted)
