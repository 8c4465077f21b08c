"""A pipeline's data sets: stores that it reads in place, and those that its data stage writes."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from sklearn.base import is_classifier

from dxnv._messages import UserError
from dxnv.engine.graphs import Graphs
from dxnv.formats.read_options import ReadOptions
from dxnv.io.datasets import Source
from dxnv.io.importing import Files
from dxnv.io.inputs import Input
from dxnv.pipeline.spec import Spec
from dxnv.pipeline.state import FINGERPRINT_KEY, Run
from dxnv.storage.graph_store import GRAPH_STORE_KIND
from dxnv.storage.staging import Destination
from dxnv.storage.stores import Store

# The roles that a data set can have. Each also names that set's store in the run's folder.
DATA = "data"
UNLABELLED = "unlabeled"
TEST = "test"
PREDICT = "predict"


@dataclass
class Sources:
    """A pipeline's data sets, by role.

    Each is a store that is read in place, files that are `imported`, or a set that is `made` by
    generating it or taking it from scikit-learn. The training data has the role `DATA`. The others
    are read in the same way as it is, and must have its columns.
    """

    spec: Spec
    run: Run
    _opened: dict[str, Source] = field(default_factory=dict)

    @cached_property
    def paths(self) -> dict[str, str]:
        """The paths that the pipeline gives, by role."""
        paths = {
            DATA: self.spec.data.path,
            UNLABELLED: self.spec.data.unlabeled,
            TEST: self.spec.evaluate.path,
            PREDICT: self.spec.predict.path,
        }
        return {role: path for role, path in paths.items() if path}

    def _reading(self, role: str) -> ReadOptions:
        reading = self.spec.data.reading()
        return reading if role == DATA else reading.for_other_data(is_labelled=role == TEST)

    @cached_property
    def inputs(self) -> dict[str, Input]:
        """What each of `paths` names: a store, or files."""
        inputs = {role: Input.of(path, self._reading(role)) for role, path in self.paths.items()}
        data = inputs.get(DATA)
        groups = self.spec.evaluate.groups
        if data and data.files and groups:
            # The import must keep the groups' column apart from the features.
            inputs[DATA] = Input.of(data.location, replace(data.reading, groups=groups))
        return inputs

    @property
    def imported(self) -> list[str]:
        """The roles whose files the data stage imports."""
        return [role for role, given in self.inputs.items() if given.files]

    @property
    def made(self) -> list[str]:
        """The roles whose data the data stage generates, or takes from scikit-learn."""
        if self.spec.data.path:
            return []
        return [DATA, TEST] if self.spec.data.makes_test_set and TEST not in self.paths else [DATA]

    def store_name(self, role: str) -> str:
        """The name in the run's folder of a set that is imported or made."""
        return f"{role}.zarr"

    def _location(self, role: str) -> str:
        return self.run._file(self.store_name(role))

    def _output(self, role: str, kind: str = "dataset") -> Destination:
        return Destination.claim(self._location(role), kind, overwrite=True)

    def open(self, role: str) -> Source:
        """Open a data set, once. One that is imported or made must have been written."""
        if role not in self._opened:
            location = self._location(role)
            classes = is_classifier(self.spec.model.learner())
            if role in self.made:
                given = Input(location, self._reading(role), files=None)
            else:
                given = self.inputs[role]
            reference = self.open(DATA).reference if role != DATA and self._is_ready(DATA) else None
            self._opened[role] = given.open(location, reference, classes=classes)
        return self._opened[role]

    def _is_ready(self, role: str) -> bool:
        """Whether the set is sure to exist: it is open already, or it needs no data stage."""
        return role in self._opened or role not in (*self.made, *self.imported)

    def check(self) -> int:
        """Refuse what would otherwise fail in a late stage, and return the data's size in bytes."""
        stores = {role: self.open(role) for role in self.paths if role not in self.imported}
        files = {role: given.files for role, given in self.inputs.items() if given.files}
        for role in DATA, TEST:
            if role in stores:
                stores[role].with_labels()
        if DATA in files:
            self.inputs[DATA].with_labels()
        self._check_columns(stores, files)
        groups = self.spec.evaluate.groups
        if DATA in stores:
            stores[DATA].groups(groups)  # Raises if there is no such array.
        elif groups and DATA not in files:
            raise UserError("evaluate.groups needs a data.path that has that array or column.")
        n_bytes = sum(source.n_bytes for source in stores.values())
        n_bytes += sum(to_import.n_bytes for to_import in files.values())
        if generate := self.spec.data.generate:
            n_bytes += generate.data().n_bytes
        return n_bytes

    def _check_columns(self, stores: dict[str, Source], files: dict[str, Files]) -> None:
        """Refuse sets that differ in their number of columns, or of which only some are graphs.

        Columns that have names are matched by those later, so their number does not count.
        """
        columns: dict[str, int | str] = {}
        for source in stores.values():
            if not source.encoding:
                is_graphs = isinstance(source.X, Graphs)
                columns[source.name] = "graphs" if is_graphs else source.X.shape[1]
        for role, to_import in files.items():
            if to_import.kind == GRAPH_STORE_KIND:
                columns[self.paths[role]] = "graphs"
        if generate := self.spec.data.generate:
            columns["the generated data"] = generate.data().n_columns
        if len(set(columns.values())) > 1:
            listed = ", ".join(f"{name} has {found}" for name, found in columns.items())
            raise UserError(f"The pipeline's data sets differ in their columns: {listed}.")

    def _is_imported(self, role: str, fingerprint: str) -> bool:
        with suppress(OSError, ValueError):
            return Store.open(self._location(role)).attributes.get(FINGERPRINT_KEY) == fingerprint
        return False

    def write(self, fingerprints: dict[str, str]) -> None:
        """Run the data stage. An earlier import that has its role's fingerprint is kept."""
        data = self.spec.data
        if data.sklearn:
            output = self._output(DATA)
            test_output = self._output(TEST) if TEST in self.made else None
            data.sklearn.data().write(output, test_output)
        elif data.generate:
            data.generate.data().write(self._output(DATA))
            if TEST in self.made:
                data.generate.test_data().write(self._output(TEST))
        for role, given in self.inputs.items():
            if given.files and not self._is_imported(role, fingerprints[role]):
                reference = None if role == DATA else self.open(DATA).reference
                output = self._output(role, given.files.kind)
                given.files.write(output, reference, {FINGERPRINT_KEY: fingerprints[role]})
