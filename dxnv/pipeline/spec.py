"""The schema of a pipeline file: its tables and keys, and clear errors for wrong ones."""

import json
import math
import os
import re
import tomllib
import unicodedata
from collections.abc import Mapping
from dataclasses import fields
from functools import partial
from itertools import repeat
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    create_model,
    model_validator,
)
from sklearn.base import is_classifier

from dxnv._messages import UserError, unknown
from dxnv.data.file_formats import check_format
from dxnv.data.sklearn_datasets import SklearnDataset
from dxnv.data.synthetic import Synthetic
from dxnv.estimators.learners import Learner
from dxnv.estimators.registry import build
from dxnv.formats.geo_files import GEOTIFF_SUFFIXES
from dxnv.formats.read_options import (
    INTERNAL_FIELDS,
    OTHER_TABLES,
    ReadOptions,
    listed,
    one_or_several,
)
from dxnv.formats.tables.table_export import TABLE_SUFFIXES
from dxnv.formats.text import decoded
from dxnv.inference.active_learning import MOST_SUGGESTED
from dxnv.inference.block_prediction import RequestedOutputs, check_level
from dxnv.inference.shortlist import LEARN, check_goal
from dxnv.jobs.predicting import Top
from dxnv.jobs.suggesting import RANDOM, check_goal_without_model
from dxnv.pipeline.run_folder import TOP
from dxnv.storage.credentials import without_secrets
from dxnv.storage.limits import check_count, check_nesting, check_size, limited_toml
from dxnv.storage.locations import PathLike, absolute, is_path, writable


def _located(path: Any, info: ValidationInfo) -> Any:
    """Make a path absolute, relative to the folder in pydantic's validation context."""
    if not is_path(path):
        return path
    location = absolute(path, info.context or ".")
    # "C:\temp\new.csv" is valid TOML, for a name with a tab and a line break in it.
    escaped = re.search(r"[\a\b\t\n\v\f\r]", os.fspath(path))
    if escaped and not os.path.exists(location):
        raise UserError(
            f"The path {path!r} holds the control character {escaped[0]!r}. {BACKSLASH_HINT}"
        )
    return location


def _unwrap_single(value: str | list[str] | None) -> str | list[str] | None:
    return one_or_several(value) if isinstance(value, list) else value


def _file_name(suffixes: tuple[str, ...], name: str) -> str:
    if not (re.fullmatch(r"\w[\w .-]*", name) and name.endswith(suffixes)):
        endings = " or ".join(suffixes)
        raise UserError(f"Give a name in the run's folder, ending in {endings}, not {name!r}.")
    return name


TableName = Annotated[str, AfterValidator(partial(_file_name, TABLE_SUFFIXES))]
MapName = Annotated[str, AfterValidator(partial(_file_name, GEOTIFF_SUFFIXES))]
Location = Annotated[str, BeforeValidator(_located)]
Names = Annotated[list[str], BeforeValidator(listed)]


class _Table(BaseModel):
    """A table of the pipeline file. It is strict about types, and refuses unknown keys."""

    model_config = ConfigDict(strict=True, frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: Any) -> Any:
        if isinstance(table, dict) and cls.model_config.get("extra") != "allow":
            for key in table:
                if key not in cls.model_fields:
                    raise UserError(unknown("key", str(key), cls.model_fields))
        return table

    @model_validator(mode="after")
    def _checked(self) -> Self:
        self.check()
        return self

    def check(self) -> None:
        """Raise `UserError` for invalid values. Their types have already been checked."""


class Generate(_Table):
    """`[data.generate]`: synthetic data, and optionally a test set of the same problem."""

    kind: str
    rows: int
    columns: int | None = None
    labels: int | None = None
    noise: float = Synthetic.noise
    seed: int = Synthetic.seed
    test_rows: int = Field(default=0, ge=0)

    def check(self) -> None:
        self.data()

    def data(self) -> Synthetic:
        return Synthetic(**self.model_dump(exclude={"test_rows"}))

    def test_data(self) -> Synthetic:
        """Further rows of the same problem, from another seed and all labelled."""
        return Synthetic(
            self.kind, self.test_rows, columns=self.columns, noise=self.noise, seed=self.seed ^ 1
        )


class Sklearn(_Table):
    """`[data.sklearn]`: a data set that scikit-learn ships, with all but `labels` labels hidden."""

    name: str
    labels: int
    seed: int = Field(default=0, ge=0)

    def check(self) -> None:
        self.data()

    def data(self) -> SklearnDataset:
        return SklearnDataset(**self.model_dump())


def _reading_table() -> type[_Table]:
    """A table with a key for each field of `ReadOptions`, except those that other tables have."""
    keys: dict[str, Any] = {}
    for option in fields(ReadOptions):
        if option.name not in (*OTHER_TABLES, *INTERNAL_FIELDS):
            # pydantic takes a key's type and its default.
            keys[option.name] = (Names, []) if option.type == list[str] else (option.type, None)
    return create_model("ReadOptions", __base__=_Table, **keys)


class Data(_reading_table()):  # type: ignore[misc]
    """`[data]`: where the training data comes from, and how files are read."""

    path: Location | None = None
    generate: Generate | None = None
    sklearn: Sklearn | None = None
    unlabeled: Location | None = None
    groups: str | None = None
    feature_dim: Annotated[str | list[str] | None, AfterValidator(_unwrap_single)] = None
    labels: Annotated[list[Location], BeforeValidator(listed)] = Field(default=[])

    def check(self) -> None:
        origins = [one for one in (self.path, self.generate, self.sklearn) if one is not None]
        if len(origins) != 1:
            raise UserError("Give exactly one of path, [data.generate] and [data.sklearn].")
        check_format(self.format)
        self.reading()

    def reading(self) -> ReadOptions:
        """The keys that say how to read files."""
        return ReadOptions(**self.model_dump(exclude={"path", "generate", "sklearn", "unlabeled"}))

    @property
    def makes_test_set(self) -> bool:
        return bool(self.sklearn or (self.generate and self.generate.test_rows))


class Features(_Table):
    """`[features]`: the Weisfeiler-Lehman parameters, for graphs."""

    n_iter: int | None = Field(default=None, ge=0)
    n_features: int | None = Field(default=None, ge=1)
    edge_labels: bool | None = None
    molecules: Literal["parent", "whole", "legacy"] | None = None


class Model(_Table):
    """`[model]`: the method. Every other key is a parameter of its estimator."""

    model_config = ConfigDict(extra="allow")
    method: str
    store: Location | None = None

    def check(self) -> None:
        self.learner()
        if not isinstance(self.seed, int | None):
            raise UserError("random_state must be an integer, so that the run can record it.")

    @property
    def seed(self) -> Any:
        """The `random_state` that the pipeline gives, or None."""
        return (self.model_extra or {}).get("random_state")

    def learner(self) -> Learner:
        """A new, unfitted estimator with these parameters."""
        parameters = dict(self.model_extra or {})
        if self.store:
            parameters["store"] = self.store
        return build(self.method, parameters)


class Evaluate(_Table):
    """`[evaluate]`: a test set or cross-validation settings, and any table of label doubts."""

    folds: int | None = Field(default=None, ge=2)
    groups: str | None = None
    blocks: float | None = None
    time: str | None = None
    path: Location | None = None
    output: TableName | None = None
    keep: Names = Field(default=[])

    def check(self) -> None:
        if self.keep and not self.output:
            raise UserError("keep names columns for a table. Name its file with output.")
        if self.path and self.asks_for_folds:
            raise UserError("Give either a test set's path, or folds and blocks.")

    @property
    def asks_for_folds(self) -> bool:
        return bool(self.folds or self.blocks)


def _table_with_class() -> type[_Table]:
    """A base table with the key `class`, which is a reserved word in Python."""
    keys: dict[str, Any] = {"class": (str | int | bool | None, None)}
    return create_model("Class", __base__=_Table, **keys)


class Predict(_table_with_class()):  # type: ignore[misc]
    """`[predict]`: the rows to predict, and what to store besides the prediction."""

    path: Location | None = None
    probability: bool = False
    std: bool = False
    interval: float | None = None
    novelty: bool = False
    keep: Names = Field(default=[])
    top: int | None = None
    goal: str | None = None

    def check(self) -> None:
        self.best()

    def requested(self) -> RequestedOutputs:
        return RequestedOutputs(self.probability, self.std, self.interval, novelty=self.novelty)

    def best(self) -> Top | None:
        """The request for only the top rows, or None for all of them."""
        return Top.of(self.top, self.goal, getattr(self, "class"))


class Map(_Table):
    """`[map]`: also write the predictions as a GeoTIFF. For a raster, that is the default."""

    output: MapName = "map.tif"


class Suggest(_table_with_class()):  # type: ignore[misc]
    """`[suggest]`: the rows to label next, among those that `[predict]` would take."""

    n: int = 50
    goal: str = LEARN
    output: TableName = "suggestions.csv"
    keep: Names = Field(default=[])

    def check(self) -> None:
        if self.goal == RANDOM:
            check_goal_without_model(self.goal, self.label, has_model=False)
        is_to_learn = self.goal == LEARN and self.label is None
        check_count(self.n, most=MOST_SUGGESTED if is_to_learn else None)

    @property
    def label(self) -> Any:
        return getattr(self, "class")


class Estimate(_Table):
    """`[estimate]`: the mean over all the rows, or each class's share."""

    level: float = 0.95

    def check(self) -> None:
        check_level(self.level)


class Report(_Table):
    """`[report]`: the report's heading."""

    title: str | None = None


class Spec(_Table):
    """A checked pipeline, whose paths are all absolute."""

    output: Annotated[Location, AfterValidator(writable)]
    data: Data
    model: Model | None = None
    features: Features = Features()
    evaluate: Evaluate = Evaluate()
    predict: Predict = Predict()
    map: Map | None = None
    suggest: Suggest | None = None
    estimate: Estimate | None = None
    report: Report = Report()

    def check(self) -> None:
        _refuse_non_finite(self.as_tables())
        if self.evaluate.groups not in (None, self.groups):
            raise UserError("data.groups and evaluate.groups differ. Give only one of them.")
        if not self.model:
            self._check_first_batch()
            return
        self.predict.requested().check(is_classifier=self.has_classes)
        best = self.predict.best()
        if best and self.map:
            raise UserError("A map needs every row's prediction. Leave out [map] or predict.top.")
        for request in filter(None, [best, self.suggest]):
            if request.goal != RANDOM:
                check_goal(request.goal, request.label, is_classifier=self.has_classes)
        names = [TOP, self.evaluate.output, self.suggest and self.suggest.output]
        tables = [name.lower() for name in names if name]
        if len(set(tables)) < len(tables):
            raise UserError(f"The name {max(tables, key=tables.count)} is another output's.")

    def _check_first_batch(self) -> None:
        """Without a model, a pipeline can only suggest the first rows to label."""
        if not self.suggest or self.model_fields_set - {"output", "data", "model", "suggest"}:
            raise UserError("model is missing. Only [data] and [suggest] can do without one.")
        check_goal_without_model(self.suggest.goal, self.suggest.label, has_model=False)

    @property
    def groups(self) -> str | None:
        """The groups of related labels, which either table may name, for every stage."""
        return self.data.groups or self.evaluate.groups

    @property
    def has_classes(self) -> bool:
        """Whether the model is a classifier."""
        return bool(self.model and is_classifier(self.model.learner()))

    def as_tables(self) -> dict[str, Any]:
        """The pipeline as JSON values, which `Spec.model_validate` reads back."""
        return as_json_values(self.model_dump(exclude_unset=True))

    @property
    def inputs(self) -> list[str]:
        """Every path that the pipeline reads, each once."""
        paths = self.data.path, self.data.unlabeled, self.evaluate.path, self.predict.path
        return list(dict.fromkeys(path for path in [*paths, *self.data.labels] if path))


def _refuse_non_finite(table: dict[str, Any]) -> None:
    """Refuse nan and inf, which TOML has, but the JSON of a run's record does not."""
    for key, value in table.items():
        if isinstance(value, dict):
            _refuse_non_finite(value)
        elif isinstance(value, float) and not math.isfinite(value):
            raise UserError(f"{key} cannot be {value}. Give a finite number, or leave it out.")


def as_json_values(values: dict[str, Any]) -> dict[str, Any]:
    """`values` as they would come back from JSON, with NumPy's numbers as Python's."""
    return dict(json.loads(json.dumps(values, default=lambda number: number.item())))


def read_spec(pipeline: PathLike | Mapping[str, Any]) -> Spec:
    """Read and check a pipeline, from a TOML file or from its tables.

    Paths are relative to the file, or for a dict to the working folder.
    """
    if isinstance(pipeline, Mapping):
        name = "The pipeline"
        folder = "."
        tables = dict(pipeline)
    else:
        name = os.path.abspath(os.path.expanduser(pipeline))
        folder = os.path.dirname(name)
        tables = read_toml(name)
    check_nesting(tables, name)
    try:
        return Spec.model_validate(tables, context=folder)
    except ValidationError as error:
        for fault in error.errors():
            # pydantic catches any ValueError or AssertionError that a check raises.
            cause = fault.get("ctx", {}).get("error")
            if isinstance(cause, Exception) and not isinstance(cause, UserError):
                raise cause from None
        faults = " ".join(_describe(fault) for fault in error.errors())
        raise UserError(without_secrets(f"{name} is not valid. {faults}")) from None


def _describe(fault: Mapping[str, Any]) -> str:
    """One of pydantic's errors as a sentence."""
    place = ".".join(map(str, fault["loc"]))
    if fault["type"] == "missing":
        return f"{place} is missing."
    if fault["type"] == "value_error":
        return f"In {place}: {fault['ctx']['error']}" if place else str(fault["ctx"]["error"])
    expected = "should be a table" if fault["type"] == "model_type" else fault["msg"]
    return f"{place} {expected.removeprefix('Input ')}, not {fault['input']!r}."


BACKSLASH_HINT = (
    "In double quotes, a backslash starts an escape. Write a path in single quotes, or with "
    "forward slashes."
)
_MOST_BYTES = 2**22
"""Room to name every column of the widest table."""


def read_toml(path: str) -> dict[str, Any]:
    """The tables of the TOML file at `path`."""
    if not os.path.isfile(path):
        raise FileNotFoundError(without_secrets(f"There is no pipeline file at {path}."))
    check_size(path, os.path.getsize(path), "bytes", _MOST_BYTES, "Is it a pipeline?")
    with open(path, "rb") as file:
        text = b"".join(decoded(file, path, ReadOptions(), sizes=repeat(-1)))
    return _parse_toml(text.decode(), path)


def _parse_toml(text: str, path: str) -> dict[str, Any]:
    try:
        return limited_toml(text, path)
    except tomllib.TOMLDecodeError as error:
        # Before Python 3.14, only the message has the line. It has none at the end of the text.
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1 if place else -1]
        sentences = [f"{path} is not valid TOML: {error}.", *_typing_hints(line)]
        raise UserError(" ".join(sentences)) from None
    except UserError:
        raise
    except ValueError:  # tomllib lets Python's limit on an integer's digits escape.
        raise UserError(f"{path} is not valid TOML: an integer has too many digits.") from None


def _typing_hints(line: str) -> list[str]:
    """Hints for a line of invalid TOML: a Windows path, or text pasted from a word processor."""
    hints = []
    if re.search(r'"[^"]*\\', line):
        hints.append(BACKSLASH_HINT)
    if re.search("[\u2018-\u201f]", line):
        hints.append("The line has curly quotes. Use straight ones, \" or '.")
    for character in dict.fromkeys(line):
        if character != " " and unicodedata.category(character) in ("Zs", "Cf"):
            name = unicodedata.name(character).lower()
            hints.append(
                f"The line has an invisible character, U+{ord(character):04X} ({name}). Delete "
                "it, or type a plain space."
            )
    return hints
