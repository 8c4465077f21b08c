"""A pipeline's data sets: stores that it reads in place, and those that its data stage writes."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from sklearn.base import is_classifier

from dxnv.engine.graphs import Graphs
from dxnv.formats.read_options import ReadOptions
from dxnv.io.datasets import Source
from dxnv.io.inputs import Input
from dxnv.pipeline.spec import Spec
from dxnv.pipeline.state import Run
from dxnv.storage.graph_store import KIND
from dxnv.storage.staging import Destination
from dxnv.storage.stores import Store

DATA, UNLABELLED, TEST, PREDICT = "data", "unlabeled", "test", "predict"
STAMP = "stamp"


@dataclass
class Sources:
    """Each has a role. The others are read as the data is, and must have its columns."""

    spec: Spec
    run: Run
    _opened: dict[str, Source] = field(default_factory=dict)

    @cached_property
    def paths(self) -> dict[str, str]:
        spec = self.spec
        paths = spec.data.path, spec.data.unlabeled, spec.evaluate.path, spec.predict.path
        roles = zip((DATA, UNLABELLED, TEST, PREDICT), paths, strict=True)
        return {role: path for role, path in roles if path}

    def _reading(self, role: str) -> ReadOptions:
        reading = self.spec.data.reading()
        return reading if role == DATA else reading.for_others(is_labelled=role == TEST)

    @cached_property
    def inputs(self) -> dict[str, Input]:
        inputs = {role: Input.of(path, self._reading(role)) for role, path in self.paths.items()}
        if (data := inputs.get(DATA)) and data.files and (groups := self.spec.evaluate.groups):
            inputs[DATA] = Input.of(data.location, replace(data.reading, groups=groups))
        return inputs

    @property
    def imported(self) -> list[str]:
        return [role for role, one in self.inputs.items() if one.files]

    @property
    def made(self) -> list[str]:
        if self.spec.data.path:
            return []
        return [DATA, TEST] if self.spec.data.makes_test_set and TEST not in self.paths else [DATA]

    def store(self, role: str) -> str:
        return f"{role}.zarr"

    def output(self, role: str, kind: str = "dataset") -> Destination:
        return Destination.claim(self.run._file(self.store(role)), kind, overwrite=True)

    def open(self, role: str) -> Source:
        if role not in self._opened:
            own = self.run._file(self.store(role))
            classes = is_classifier(self.spec.model.learner())
            one = Input(own, self._reading(role), None) if role in self.made else self.inputs[role]
            reference = self.open(DATA).reference if role != DATA and self._is_ready(DATA) else None
            self._opened[role] = one.open(own, reference, classes=classes)
        return self._opened[role]

    def _is_ready(self, role: str) -> bool:
        return role in self._opened or role not in (*self.made, *self.imported)

    def check(self) -> int:
        """Refuse what would otherwise fail in a late stage, and return the data's size in bytes."""
        spec, generate = self.spec, self.spec.data.generate
        stores = {role: self.open(role) for role in self.paths if role not in self.imported}
        files = {role: one.files for role, one in self.inputs.items() if one.files}
        for role in {DATA, TEST} & set(stores):
            stores[role].with_labels()
        if DATA in files:
            self.inputs[DATA].with_labels()
        forms = {
            one.name: "graphs" if isinstance(one.X, Graphs) else one.X.shape[1]
            for one in stores.values()
            if not one.encoding
        }
        forms |= {self.paths[role]: "graphs" for role, one in files.items() if one.kind == KIND}
        forms |= {"the generated data": generate.data().n_columns} if generate else {}
        if len(set(forms.values())) > 1:
            listed = ", ".join(f"{name} has {form}" for name, form in forms.items())
            raise ValueError(f"The pipeline's data sets differ in their columns: {listed}.")
        if DATA in stores:
            stores[DATA].groups(spec.evaluate.groups)
        elif spec.evaluate.groups and DATA not in files:
            raise ValueError("evaluate.groups needs a data.path that has that array or column.")
        sizes = [one.n_bytes for one in stores.values()] + [one.n_bytes for one in files.values()]
        return sum(sizes) + (generate.data().n_bytes if generate else 0)

    def _is_imported(self, role: str, stamp: str) -> bool:
        with suppress(OSError, ValueError):
            return Store.open(self.run._file(self.store(role))).attributes.get(STAMP) == stamp
        return False

    def write(self, stamps: dict[str, str]) -> None:
        """An import that already bears its role's stamp is kept."""
        data = self.spec.data
        if data.sklearn:
            data.sklearn.data().write(
                self.output(DATA), self.output(TEST) if TEST in self.made else None
            )
        elif data.generate:
            data.generate.data().write(self.output(DATA))
            if TEST in self.made:
                data.generate.test_data().write(self.output(TEST))
        for role, one in self.inputs.items():
            if one.files and not self._is_imported(role, stamps[role]):
                reference = None if role == DATA else self.open(DATA).reference
                one.files.write(self.output(role, one.files.kind), reference, {STAMP: stamps[role]})
