"""What each stage of a pipeline does, what it writes, and what its result depends on."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from dxnv.engine.arrays import BLOCK_BYTES
from dxnv.engine.budget import Need
from dxnv.engine.rows import Rows
from dxnv.estimators.evaluation import Evaluation, TooFewLabelsError
from dxnv.estimators.falk import FaLK
from dxnv.estimators.learners import Learner
from dxnv.io import jobs
from dxnv.io.datasets import Source
from dxnv.io.graph_files import GraphFiles
from dxnv.io.models import load
from dxnv.pipeline.spec import Spec
from dxnv.pipeline.state import DATA, METRICS, MODEL, PREDICTIONS, TEST, Run
from dxnv.storage.locations import names_in, remove
from dxnv.storage.outputs import PARTIAL, Output
from dxnv.storage.records import write_record
from dxnv.storage.stamps import content_stamp
from dxnv.storage.stores import is_store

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

    need: Need
    block_bytes: int
    n_blocks: int
    exact: bool


def _stamp(*facts: Any) -> str:
    return hashlib.sha256(json.dumps(facts, default=str).encode()).hexdigest()


@dataclass
class Plan:
    spec: Spec
    run: Run
    seed: int
    n_bytes: int = 0
    _sources: dict[str, Source] = field(default_factory=dict)

    @property
    def _data_path(self) -> str:
        return self.spec.data.path or self.run._file(DATA)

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
            self._sources[location] = Source.open(
                self.run._file(imported) if imported else location
            )
        return self._sources[location].with_labels() if labelled else self._sources[location]

    def _unlabelled(self) -> Source | None:
        return self._open(self.spec.data.unlabeled) if self.spec.data.unlabeled else None

    def _output(self, name: str, kind: str) -> Output:
        # The runner has already refused to replace a finished result without --overwrite.
        return Output.claim(self.run._file(name), kind, overwrite=True)

    def check_inputs(self) -> None:
        """Refuse what would otherwise fail in a late stage, and measure the data."""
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
        self.n_bytes = (
            made + sum(source.n_bytes for source in sources) + sum(one.n_bytes for one in files)
        )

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
            return Demand(learner._need(made.rows, made.n_columns), BLOCK_BYTES, 1, exact=False)
        paths = [path for path in (data.path, data.unlabeled) if path]
        known = [self._open(path).X for path in paths if path not in self._imports]
        if not known or len(known) < len(paths) or known[0].shape[1:] == ():
            return Demand(learner._need(_MANY_ROWS, _MANY_COLUMNS), BLOCK_BYTES, 1, exact=False)
        rows = Rows.of(known[0], X_unlabeled=known[1] if known[1:] else None)
        need, n_blocks = learner._need(len(rows), known[0].shape[1]), len(rows) // rows.block_rows
        # FaLK's need follows the number of labels, which only a pass will tell.
        exact = not isinstance(learner, FaLK)
        return Demand(need, rows.block_rows * rows.row_bytes, n_blocks, exact)

    @cached_property
    def _contents(self) -> dict[str | None, str]:
        return {path: content_stamp(path) for path in self.spec.inputs}

    def refuse_changed_inputs(self) -> None:
        for path in self.spec.inputs:
            if content_stamp(path) != self._contents[path]:
                raise OSError(
                    f"{path} changed while the run was reading it, so the results may mix old "
                    "and new rows. Run again with --overwrite (overwrite=True)."
                )

    def stages(self) -> list[Stage]:
        spec, contents = self.spec, self._contents
        made = _stamp(spec.data.model_dump(include={"generate", "sklearn"}, exclude_none=True))
        # Leaving defaults out lets a later version add parameters, and still resume this run.
        defaults = type(self._learner())().get_params()
        parameters = sorted(
            item for item in self.parameters.items() if item[1] != defaults[item[0]]
        )
        rows = contents.get(spec.data.path, made), contents.get(spec.data.unlabeled)
        columns = spec.data.target, spec.data.smiles
        fit = _stamp(rows, columns, spec.features.model_dump(), parameters)
        evaluate = _stamp(
            fit, spec.evaluate.folds, spec.evaluate.groups, contents.get(spec.evaluate.path)
        )
        predict = _stamp(fit, spec.predict.probability, contents.get(spec.predict.path))
        stages = [
            Stage("fit", self._fit, [MODEL], fit, self._learner()._most_passes),
            Stage("evaluate", self._evaluate, [METRICS], evaluate, 1, ("fit",)),
            Stage("predict", partial(self._predict, predict), [PREDICTIONS], predict, 1, ("fit",)),
        ]
        if self._imports:
            stamp = _stamp([contents[path] for path in self._imports], columns)
            return [
                Stage(
                    "data", self._import, list(self._imports.values()), stamp, 1, is_result=False
                ),
                *stages,
            ]
        if spec.data.path:
            return stages
        outputs = [DATA, TEST] if spec.data.makes_test_set else [DATA]
        return [Stage("data", self._make_data, outputs, made, 1, is_result=False), *stages]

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
        learner = self._learner()
        data = self._open(self._data_path, labelled=True)
        features = self.spec.features.model_dump(exclude_none=True)
        jobs.fit(learner, data, self._unlabelled(), self._output(MODEL, "model"), features)

    def _evaluate(self) -> None:
        model, options = load(self.run._file(MODEL)), self.spec.evaluate
        made = self.spec.data.makes_test_set and not options.asks_for_folds
        if test := options.path or (made and self.run._file(TEST)):
            evaluation = jobs.score(model, self._open(test, labelled=True))
        else:
            data, folds = self._open(self._data_path), options.folds
            try:
                evaluation = jobs.validate(model, data, self._unlabelled(), folds, options.groups)
            except TooFewLabelsError as error:
                evaluation = Evaluation("none", 0, {}, [str(error)])
        write_record(self.run._file(METRICS), evaluation.record())

    def _predict(self, stamp: str) -> None:
        options, model = self.spec.predict, load(self.run._file(MODEL))
        data = self._open(options.path or self.spec.data.unlabeled or self._data_path)
        key = _stamp(stamp, content_stamp(self.run._file(MODEL)))[:16]
        for name in names_in(self.run.path):
            if name.startswith(PREDICTIONS + PARTIAL) and not name.endswith(key):
                remove(self.run._file(name))
        output = replace(self._output(PREDICTIONS, "predictions"), resume=key)
        jobs.predict(model, data, output, probability=options.probability)
