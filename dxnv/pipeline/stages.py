"""What each stage of a pipeline does, what it writes, and what its result depends on."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from dxnv.estimators.evaluation import Evaluation, TooFewLabelsError
from dxnv.io import jobs
from dxnv.io.datasets import Source
from dxnv.io.models import load
from dxnv.pipeline.spec import Spec
from dxnv.pipeline.state import DATA, METRICS, MODEL, PREDICTIONS, TEST, Run
from dxnv.storage.locations import content_stamp
from dxnv.storage.outputs import Output
from dxnv.storage.records import write_record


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

    def _open(self, location: str, *, labelled: bool = False) -> Source:
        if location not in self._sources:
            self._sources[location] = Source.open(location)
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
        sources = [self._open(path, labelled=path in labelled) for path in spec.inputs]
        widths = {source.location: source.X.shape[1] for source in sources}
        widths |= {"the generated data": generate.data().n_columns} if generate else {}
        if len(set(widths.values())) > 1:
            listed = ", ".join(f"{name} has {width}" for name, width in widths.items())
            raise ValueError(f"The pipeline's data sets differ in their columns: {listed}.")
        if spec.data.path:
            self._open(spec.data.path).groups(spec.evaluate.groups)
        elif spec.evaluate.groups:
            raise ValueError("evaluate.groups needs a data.path whose store holds that array.")
        made = generate.data().n_bytes if generate else 0
        return made + sum(source.n_bytes for source in sources)

    def stages(self) -> list[Stage]:
        spec = self.spec
        contents: dict[str | None, str] = {path: content_stamp(path) for path in spec.inputs}
        made = _stamp(spec.data.model_dump(include={"generate", "sklearn"}, exclude_none=True))
        parameters = sorted(spec.model.model_dump(exclude={"random_state"}).items())
        rows = contents.get(spec.data.path, made), contents.get(spec.data.unlabeled)
        fit = _stamp(rows, parameters, self.seed)
        evaluate = _stamp(
            fit, spec.evaluate.folds, spec.evaluate.groups, contents.get(spec.evaluate.path)
        )
        predict = _stamp(fit, spec.predict.probability, contents.get(spec.predict.path))
        stages = [
            Stage("fit", self._fit, [MODEL], fit),
            Stage("evaluate", self._evaluate, [METRICS], evaluate),
            Stage("predict", self._predict, [PREDICTIONS], predict),
        ]
        if spec.data.path:
            return stages
        outputs = [DATA, TEST] if spec.data.makes_test_set else [DATA]
        return [Stage("data", self._make_data, outputs, made), *stages]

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
        jobs.fit(learner, data, self._unlabelled(), self._output(MODEL, "model"))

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
