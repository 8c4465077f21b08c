"""A pipeline's data sets: stores that it reads in place, and those that its data stage writes."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from dxnv._messages import UserError
from dxnv.data.dataset import Dataset
from dxnv.data.graphs import Graphs
from dxnv.data.importing import Files
from dxnv.data.inputs import Input, checked_options
from dxnv.data.label_join import with_label_files
from dxnv.formats.cubes.cube import Cube
from dxnv.formats.description import Description
from dxnv.formats.grids.gridded import GriddedSource
from dxnv.formats.read_options import NONE, ReadOptions, option
from dxnv.jobs.label_layout import check_blocks
from dxnv.jobs.maps import check_mappable
from dxnv.pipeline.run_folder import FINGERPRINT_KEY, MODEL, RunFolder
from dxnv.pipeline.spec import Map, Spec
from dxnv.storage.graph_store import GRAPH_STORE_KIND
from dxnv.storage.staging import PARTIAL, Destination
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
    folder: RunFolder
    _opened: dict[str, Dataset] = field(default_factory=dict)
    _joined: dict[str, Dataset] = field(default_factory=dict)
    _written: set[str] = field(default_factory=set)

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
        if role == DATA:
            reading = replace(reading, groups=self.spec.groups)
        else:
            reading = reading.for_other_data(is_labelled=role == TEST)
        if not self.spec.model:
            reading = reading.allowing_absent("target")  # It names the column to fill in.
        return replace(reading, keep=self.kept(role))

    def kept(self, role: str) -> list[str]:
        """The columns of a set that any stage copies to its output."""
        spec, names = self.spec, []
        if role == self.predicted:
            names += [*spec.predict.keep, *(spec.suggest.keep if spec.suggest else ())]
        if role == (TEST if TEST in self.paths else DATA):
            names += spec.evaluate.keep
        return list(dict.fromkeys(names))

    def keeping(self, data: Dataset, role: str, names: list[str]) -> Dataset:
        """The opened set with only these of its `kept` columns."""
        if names == self.kept(role):
            return data
        given = self._input(role)
        given = replace(given, options=replace(given.options, keep=names))
        return replace(data, kept=given.open(self._location(role)).kept if names else {})

    @property
    def predicted(self) -> str:
        """The role of the rows to predict: `[predict]`'s, or the unlabelled, or the data."""
        return next((role for role in (PREDICT, UNLABELLED) if role in self.paths), DATA)

    @cached_property
    def inputs(self) -> dict[str, Input]:
        """What each of `paths` names: a store, or files."""
        return {role: Input(path, self._reading(role)) for role, path in self.paths.items()}

    @cached_property
    def label_options(self) -> ReadOptions:
        """The options for label files. Any option that applies to no data set is refused."""
        sources = list(self.descriptions.values())
        return checked_options(self._reading(DATA), sources, has_files=DATA in self.imported)

    @cached_property
    def descriptions(self) -> dict[str, Description]:
        """What is known of the data and of each other path before the data stage, by role."""
        made = Description.of("data that the pipeline makes")
        return {DATA: made} | {role: given.description for role, given in self.inputs.items()}

    @property
    def map_name(self) -> str | None:
        """The name of the GeoTIFF that the run writes, if it writes one."""
        rows = self.descriptions[self.predicted]
        is_raster = isinstance(rows, GriddedSource) and not isinstance(rows, Cube)
        wanted = self.spec.map or (Map() if is_raster and not self.spec.predict.top else None)
        return wanted.output if wanted else None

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

    @property
    def staged(self) -> list[str]:
        """The roles that the data stage writes a store for: the made ones, then the imported."""
        return self.made + self.imported

    def store_name(self, role: str) -> str:
        """The name in the run's folder of a set that is imported or made."""
        return f"{role}.zarr"

    def _location(self, role: str) -> str:
        return self.folder.file(self.store_name(role))

    def _output(self, role: str, kind: str = "dataset") -> Destination:
        return Destination.claim(self._location(role), kind, overwrite=True)

    def _input(self, role: str) -> Input:
        """The `Input` for a role. Once the training data exists, other sets must match it."""
        reference = None
        if role != DATA and self._is_ready(DATA):
            # A test set's target may be known by the label files' name for it.
            reference = (self.open(DATA) if role == TEST else self._unjoined(DATA)).reference
        path = self._location(role) if role in self.made else self.paths[role]
        return Input(path, self._reading(role), reference)

    def _unjoined(self, role: str) -> Dataset:
        """Open a data set, once, without the label files."""
        if role not in self._opened:
            self._opened[role] = self._input(role).open(self._location(role))
        return self._opened[role]

    def open(self, role: str) -> Dataset:
        """Open a data set, once. One that is imported or made must have been written.

        The label files are joined once both the data and any unlabelled set exist.
        """
        source = self._unjoined(role)
        roles = [DATA, UNLABELLED] if UNLABELLED in self.paths else [DATA]
        if role in roles and not self._joined and all(map(self._is_ready, roles)):
            sources = [self._unjoined(one) for one in roles]
            joined = with_label_files(sources, self.label_options, classes=self.spec.has_classes)
            self._joined = dict(zip(roles, joined, strict=True))
        return self._joined.get(role, source)

    @contextmanager
    def copying_cubes(self) -> Iterator[None]:
        """Put the opened cubes' temporary copies in the run's folder.

        They are named like a partial model, so that a later run removes any that are left.
        """
        with ExitStack() as stack:
            for source in self._opened.values():
                if source.gridded:
                    stack.enter_context(source.gridded.copies.at(self.folder.file(MODEL) + PARTIAL))
            yield

    def _is_ready(self, role: str) -> bool:
        """Whether the set is sure to exist: it has been written, or it needs no data stage."""
        return role in self._written or role not in self.staged

    def training(self) -> Dataset:
        """The training data with any unlabelled set. Call it only after the data stage.

        It marks that stage's stores as written, since a resumed run skips the stage.
        """
        self._written.update(self.staged)
        other = self.open(UNLABELLED) if UNLABELLED in self.paths else None
        return replace(self.open(DATA), unlabelled=other)

    @property
    def parsing_cost(self) -> int:
        """The `Files.parsing_cost` of all that is imported."""
        return sum(given.files.parsing_cost for given in self.inputs.values() if given.files)

    def check(self) -> int:
        """Refuse what would otherwise fail in a late stage, and return the data's size in bytes."""
        has_label_files = bool(self.label_options.labels)
        stores = {role: self.open(role) for role in self.paths if role not in self.imported}
        files = {role: given.files for role, given in self.inputs.items() if given.files}
        for role in (DATA, TEST) if self.spec.model else ():
            if role in stores and not (role == DATA and has_label_files):
                stores[role].with_labels()
        if DATA in files and self.spec.model:
            self.inputs[DATA].with_labels()
        for role, given in self.inputs.items():
            checked_options(ReadOptions(keep=self.kept(role)), [given.description], has_files=False)
        self._check_columns(stores, files)
        folds = self.spec.evaluate
        has_groups = folds.groups not in (None, NONE)
        check_blocks(folds.blocks, self.descriptions[DATA], has_groups=has_groups)
        if self.map_name:
            check_mappable(self.descriptions[self.predicted], self.folder.file(self.map_name))
        if self.spec.groups not in (None, NONE) and DATA in self.made:
            raise UserError(f"{option('groups')} needs a data.path that has that array or column.")
        n_bytes = sum(source.n_bytes for source in stores.values())
        n_bytes += sum(to_import.n_bytes for to_import in files.values())
        if generate := self.spec.data.generate:
            n_bytes += generate.data().n_bytes
        return n_bytes

    def _check_columns(self, stores: dict[str, Dataset], files: dict[str, Files]) -> None:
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
        """Whether the role's store exists and was imported with this fingerprint."""
        with suppress(OSError, UserError):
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
        self._written.update(self.made)
        for role in self.imported:
            if not self._is_imported(role, fingerprints[role]):
                files = self._input(role).files
                assert files is not None
                files.write(self._output(role, files.kind), {FINGERPRINT_KEY: fingerprints[role]})
            self._written.add(role)
