"""What each stage of a pipeline does, what it writes, and what its result depends on."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from dxnv.engine.arrays import BLOCK_BYTES
from dxnv.engine.memory import MemoryEstimate
from dxnv.engine.rows import Rows
from dxnv.estimators.learners import Learner
from dxnv.io import jobs
from dxnv.io.datasets import Source
from dxnv.io.models import load
from dxnv.pipeline.diagnosis import assess
from dxnv.pipeline.heartbeat import noting_warnings
from dxnv.pipeline.report import write_report
from dxnv.pipeline.sources import DATA, PREDICT, TEST, UNLABELLED, Sources
from dxnv.pipeline.spec import Spec
from dxnv.pipeline.state import DIAGNOSIS, METRICS, MODEL, PREDICTIONS, REPORT, Run
from dxnv.storage.change_detection import content_fingerprint
from dxnv.storage.locations import names_in, remove
from dxnv.storage.small_files import write_record
from dxnv.storage.staging import PARTIAL, Destination

_MANY_ROWS, _MANY_COLUMNS = 10**7, 32


@dataclass(frozen=True)
class Stage:
    """`stamp` is a hash of everything that the `outputs` depend on.

    It runs again whenever a stage that it `follows` does. Only a result needs --overwrite.
    """

    name: str
    work: Callable[[], None]
    outputs: list[str]
    stamp: str
    passes: int
    follows: tuple[str, ...] = ()
    is_result: bool = True


@dataclass(frozen=True)
class Demand:
    """What the fit will ask of memory. Unless it is `exact`, the data's shape was a guess."""

    estimate: MemoryEstimate
    block_bytes: int
    n_blocks: int
    exact: bool


def _stamp(*facts: Any) -> str:
    return hashlib.sha256(json.dumps(facts, default=str, sort_keys=True).encode()).hexdigest()


@dataclass
class Plan:
    spec: Spec
    run: Run
    seed: int
    n_bytes: int = 0
    warnings: list[str] = field(default_factory=list)

    @cached_property
    def _sources(self) -> Sources:
        return Sources(self.spec, self.run)

    def _unlabelled(self) -> Source | None:
        return self._sources.open(UNLABELLED) if self.spec.data.unlabeled else None

    def _output(self, name: str, kind: str) -> Destination:
        # The runner has already refused to replace a finished result without --overwrite.
        return Destination.claim(self.run._file(name), kind, overwrite=True)

    def check_inputs(self) -> None:
        self._contents  # noqa: B018  The stamps must be no younger than the first read.
        with noting_warnings() as self.warnings:
            self.n_bytes = self._sources.check()

    @property
    def parameters(self) -> dict[str, Any]:
        """All of the estimator's, defaults too."""
        parameters = self._learner().get_params()
        return dict(json.loads(json.dumps(parameters, default=lambda number: number.item())))

    def _learner(self) -> Learner:
        return self.spec.model.learner().set_params(random_state=self.seed)

    def demand(self) -> Demand:
        data, learner = self.spec.data, self._learner()
        if data.generate:
            made = data.generate.data()
            return Demand(
                learner._memory_estimate(made.rows, made.n_columns), BLOCK_BYTES, 1, exact=False
            )
        roles = [role for role in (DATA, UNLABELLED) if role in self._sources.paths]
        known = [self._sources.open(role).X for role in roles if role not in self._sources.imported]
        if not data.path or len(known) < len(roles) or known[0].shape[1:] == ():
            return Demand(
                learner._memory_estimate(_MANY_ROWS, _MANY_COLUMNS), BLOCK_BYTES, 1, exact=False
            )
        rows = Rows.of(known[0], X_unlabeled=known[1] if known[1:] else None)
        estimate, n_blocks = (
            learner._memory_estimate(len(rows), known[0].shape[1]),
            len(rows) // rows.block_rows,
        )
        exact = not learner._memory_depends_on_labels
        return Demand(estimate, rows.block_rows * rows.row_bytes, n_blocks, exact)

    @cached_property
    def _contents(self) -> dict[str | None, str]:
        return {path: content_fingerprint(path) for path in self.spec.inputs}

    def refuse_changed_inputs(self) -> None:
        for path in self.spec.inputs:
            if content_fingerprint(path) != self._contents[path]:
                raise OSError(
                    f"{path} changed while the run was reading it, so the results may mix old "
                    "and new rows. Run again with --overwrite (overwrite=True)."
                )

    def stages(self) -> list[Stage]:
        spec, sources, contents = self.spec, self._sources, self._contents
        # Leaving defaults out lets a later version add keys and parameters, and resume this run.
        defaults = type(self._learner())().get_params()
        parameters = {
            key: value for key, value in self.parameters.items() if value != defaults[key]
        }
        tables = spec.model_dump(exclude_defaults=True, exclude={"output", "model"})
        for table in tables.values():
            table |= {key: contents[table[key]] for key in {"path", "unlabeled"} & set(table)}
        labels = [contents[path] for path in spec.data.labels]
        data = {key: value for key, value in tables["data"].items() if key != "labels"}
        # Imported groups are a column that would otherwise be a feature.
        data |= {"groups": spec.evaluate.groups} if DATA in sources.imported else {}
        fit = _stamp(data, labels, tables.get("features") or None, parameters)
        evaluate, predict = (
            _stamp(fit, tables.get(name) or None) for name in ("evaluate", "predict")
        )
        counting = int(
            DATA not in sources.imported and bool(spec.data.path and sources.open(DATA).cube)
        )
        report = partial(write_report, self.run, spec.report.title)
        stages = [
            Stage("fit", self._fit, [MODEL], fit, self._learner()._most_passes + counting),
            Stage(
                "evaluate", self._evaluate, [METRICS, DIAGNOSIS], evaluate, 1 + counting, ("fit",)
            ),
            Stage("predict", partial(self._predict, predict), [PREDICTIONS], predict, 1, ("fit",)),
            Stage(
                "report",
                report,
                [REPORT],
                _stamp(spec.report.title),
                0,
                ("evaluate", "predict"),
                is_result=False,
            ),
        ]
        if not (roles := sources.made + sources.imported):
            return stages
        stamp = _stamp(
            data, bool(labels), [contents.get(sources.paths.get(role)) for role in roles]
        )
        outputs, passes = list(map(sources.store, roles)), 2 if sources.imported else 1
        return [
            Stage(
                "data",
                partial(sources.write, self._import_stamps(data)),
                outputs,
                stamp,
                passes,
                is_result=False,
            ),
            *stages,
        ]

    def _import_stamps(self, data: dict[str, Any]) -> dict[str, str]:
        """Each import depends on its own files and on the data's, and on no other set's."""
        shared = {key: value for key, value in data.items() if key != "unlabeled"}
        paths, has_labels = self._sources.paths, bool(self.spec.data.labels)
        return {role: _stamp(shared, has_labels, self._contents[paths[role]]) for role in paths}

    def _fit(self) -> None:
        features = self.spec.features.model_dump(exclude_none=True)
        data, output = self._sources.open(DATA), self._output(MODEL, "model")
        jobs.fit(self._learner(), data, self._unlabelled(), output, features)

    def _evaluate(self) -> None:
        model, options, sources = load(self.run._file(MODEL)), self.spec.evaluate, self._sources
        has_test = options.path or (TEST in sources.made and not options.asks_for_folds)
        evaluation, diagnosis = assess(
            model,
            sources.open(DATA),
            self._unlabelled(),
            test=sources.open(TEST) if has_test else None,
            folds=options.folds,
            groups=options.groups,
        )
        write_record(self.run._file(DIAGNOSIS), diagnosis)
        write_record(self.run._file(METRICS), evaluation.record())

    def _predict(self, stamp: str) -> None:
        model, sources = load(self.run._file(MODEL)), self._sources
        sources.open(DATA)
        data = sources.open(
            next((role for role in (PREDICT, UNLABELLED) if role in sources.paths), DATA)
        )
        key = _stamp(stamp, content_fingerprint(self.run._file(MODEL)))[:16]
        for name in names_in(self.run.path):
            if name.startswith(PREDICTIONS + PARTIAL) and not name.endswith(key):
                remove(self.run._file(name))
        output = replace(self._output(PREDICTIONS, "predictions"), resume=key)
        jobs.predict(model, data, output, self.spec.predict.requested())
