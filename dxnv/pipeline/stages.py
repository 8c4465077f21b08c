"""What each stage of a pipeline does, what it writes, and what its result depends on."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from dxnv.estimators.evaluation import Evaluation, TooFewLabelsError
from dxnv.io import jobs
from dxnv.io.datasets import Source
from dxnv.io.graph_files import GraphFiles
from dxnv.io.models import load
from dxnv.pipeline.spec import Spec
from dxnv.pipeline.state import DATA, METRICS, MODEL, PREDICTIONS, TEST, Run
from dxnv.storage.locations import content_stamp
from dxnv.storage.outputs import Output
from dxnv.storage.records import write_record
from dxnv.storage.stores import is_store


@dataclass(frozen=True)
class Stage:
    """`stamp` is a hash of everything that the `outputs` depend on."""

    name: str
    work: Callable[[], None]
    outputs: list[str]
    stamp: str


def _stamp(*facts: Any) -> str:
    return hashlib.sha256(json.dumps(facts, default=str).encode()).hexdigest()


@dataclass
class Plan:
    spec: Spec
    run: Run
    seed: int
    _sources: dict[str, Source] = field(default_factory=dict)

    @property
    def _data_path(self) -> str:
        return self.spec.data.path or self.run.file(DATA)

    @cached_property
    def _imports(self) -> dict[str, str]:
        """The inputs that are users' files, and the stores in the run that they become."""
        spec = self.spec
        roles = {
            spec.predict.path: "predict.zarr",
            spec.data.unlabeled: "unlabeled.zarr",
            spec.evaluate.path: TEST,
            spec.data.path: DATA,
        }
        return {path: name for path, name in roles.items() if path and not is_store(path)}

    def _files(self, path: str) -> GraphFiles:
        data = self.spec.data
        labelled = path in (data.path, self.spec.evaluate.path)
        files = GraphFiles([path], data.target if labelled else None, data.smiles)
        if labelled and files.format == "smiles" and not data.target:
            raise ValueError(f"Name the column of labels in {path}, as data.target.")
        return files

    def _open(self, location: str, *, labelled: bool = False) -> Source:
        if location not in self._sources:
            imported = self._imports.get(location)
            self._sources[location] = Source.open(self.run.file(imported) if imported else location)
        return self._sources[location].with_labels() if labelled else self._sources[location]

    def _unlabelled(self) -> Source | None:
        return self._open(self.spec.data.unlabeled) if self.spec.data.unlabeled else None

    def _output(self, name: str, kind: str) -> Output:
        # The runner has already refused to replace a finished result without --overwrite.
        return Output.claim(self.run.file(name), kind, overwrite=True)

    def check_inputs(self) -> int:
        """Refuse what would otherwise fail in a late stage, and return the data's size in bytes."""
        spec, generate = self.spec, self.spec.data.generate
        labelled = spec.data.path, spec.evaluate.path
        stores = [path for path in spec.inputs if path not in self._imports]
        sources = [self._open(path, labelled=path in labelled) for path in stores]
        files = [self._files(path) for path in self._imports]
        if (spec.data.target or spec.data.smiles) and not files:
            raise ValueError("data.target and data.smiles name columns of a table, not of a store.")
        widths = {source.location: (*source.X.shape, "graphs")[1] for source in sources}
        widths |= dict.fromkeys(self._imports, "graphs")
        widths |= {"the generated data": generate.data().n_columns} if generate else {}
        if len(set(widths.values())) > 1:
            listed = ", ".join(f"{name} has {width}" for name, width in widths.items())
            raise ValueError(f"The pipeline's data sets differ in their columns: {listed}.")
        if spec.data.path and spec.data.path in stores:
            self._open(spec.data.path).groups(spec.evaluate.groups)
        elif spec.evaluate.groups:
            raise ValueError("evaluate.groups needs a data.path whose store holds that array.")
        made = generate.data().n_bytes if generate else 0
        return made + sum(source.n_bytes for source in sources) + sum(one.n_bytes for one in files)

    def stages(self) -> list[Stage]:
        spec = self.spec
        contents: dict[str | None, str] = {path: content_stamp(path) for path in spec.inputs}
        made = _stamp(spec.data.model_dump(include={"generate", "sklearn"}, exclude_none=True))
        parameters = sorted(spec.model.model_dump(exclude={"random_state"}).items())
        rows = contents.get(spec.data.path, made), contents.get(spec.data.unlabeled)
        columns = spec.data.target, spec.data.smiles
        fit = _stamp(rows, columns, spec.features.model_dump(), parameters, self.seed)
        evaluate = _stamp(
            fit, spec.evaluate.folds, spec.evaluate.groups, contents.get(spec.evaluate.path)
        )
        predict = _stamp(fit, spec.predict.probability, contents.get(spec.predict.path))
        stages = [
            Stage("fit", self._fit, [MODEL], fit),
            Stage("evaluate", self._evaluate, [METRICS], evaluate),
            Stage("predict", self._predict, [PREDICTIONS], predict),
        ]
        if self._imports:
            stamp = _stamp([contents[path] for path in self._imports], columns)
            return [Stage("data", self._import, list(self._imports.values()), stamp), *stages]
        if spec.data.path:
            return stages
        outputs = [DATA, TEST] if spec.data.makes_test_set else [DATA]
        return [Stage("data", self._make_data, outputs, made), *stages]

    def _import(self) -> None:
        for path, name in self._imports.items():
            self._files(path).write(self._output(name, "graphs"))

    def _make_data(self) -> None:
        data, output = self.spec.data, self._output(DATA, "dataset")
        if data.sklearn:
            data.sklearn.data().write(output, self._output(TEST, "dataset"))
        elif data.generate:
            data.generate.data().write(output)
            if data.makes_test_set:
                data.generate.test_data().write(self._output(TEST, "dataset"))

    def _fit(self) -> None:
        learner = self.spec.model.learner().set_params(random_state=self.seed)
        data = self._open(self._data_path, labelled=True)
        features = self.spec.features.model_dump(exclude_none=True)
        jobs.fit(learner, data, self._unlabelled(), self._output(MODEL, "model"), features)

    def _evaluate(self) -> None:
        model, options = load(self.run.file(MODEL)), self.spec.evaluate
        made = self.spec.data.makes_test_set and not options.asks_for_folds
        if test := options.path or (made and self.run.file(TEST)):
            evaluation = jobs.score(model, self._open(test, labelled=True))
        else:
            data, folds = self._open(self._data_path), options.folds
            try:
                evaluation = jobs.validate(model, data, self._unlabelled(), folds, options.groups)
            except TooFewLabelsError as error:
                evaluation = Evaluation("none", 0, {}, [str(error)])
        write_record(self.run.file(METRICS), evaluation.record())

    def _predict(self) -> None:
        options, model = self.spec.predict, load(self.run.file(MODEL))
        data = self._open(options.path or self.spec.data.unlabeled or self._data_path)
        output = self._output(PREDICTIONS, "predictions")
        jobs.predict(model, data, output, probability=options.probability)
