"""The pipeline file: its keys, and clear errors for wrong ones."""

import json
import os
import tomllib
from collections.abc import Mapping
from dataclasses import fields
from typing import Annotated, Any, Self

from pydantic import (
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

from dxnv._messages import unknown
from dxnv.estimators.learners import Learner
from dxnv.estimators.registry import build
from dxnv.formats.read_options import UNSPOKEN, ReadOptions
from dxnv.io.file_formats import check_format
from dxnv.io.sklearn_datasets import Bundled
from dxnv.io.synthetic import Synthetic
from dxnv.numerics.predictors import RequestedOutputs
from dxnv.storage.locations import PathLike, absolute


def _located(path: Any, info: ValidationInfo) -> Any:
    return absolute(path, info.context or ".") if isinstance(path, str | os.PathLike) else path


def _listed(value: Any) -> Any:
    """One name needs no brackets, and a column's number no quotes."""
    values = value if isinstance(value, list | tuple) else [value]
    return [str(one) if type(one) in (int, float) else one for one in values]


Location = Annotated[str, BeforeValidator(_located)]
Names = Annotated[list[str], BeforeValidator(_listed)]


class _Table(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: Any) -> Any:
        if isinstance(table, dict) and cls.model_config.get("extra") != "allow":
            for key in table:
                if key not in cls.model_fields:
                    raise ValueError(unknown("key", str(key), cls.model_fields))
        return table

    @model_validator(mode="after")
    def _checked(self) -> Self:
        self.check()
        return self

    def check(self) -> None:
        """Refuse values that are each of the right type, but wrong."""


class Generate(_Table):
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
        return Synthetic(self.kind, self.test_rows, self.columns, None, self.noise, self.seed ^ 1)


class Sklearn(_Table):
    name: str
    labels: int
    seed: int = Field(default=0, ge=0)

    def check(self) -> None:
        self.data()

    def data(self) -> Bundled:
        return Bundled(**self.model_dump())


def _reading_table() -> Any:
    """Every option for reading has a key of its name. Groups belong to the evaluation."""
    keys: dict[str, Any] = {
        one.name: (Names, []) if one.type == list[str] else (one.type, None)
        for one in fields(ReadOptions)
        if one.name not in ("groups", *UNSPOKEN)
    }
    return create_model("ReadOptions", __base__=_Table, **keys)


class Data(_reading_table()):  # type: ignore[misc]
    path: Location | None = None
    generate: Generate | None = None
    sklearn: Sklearn | None = None
    unlabeled: Location | None = None
    labels: Annotated[list[Location], BeforeValidator(_listed)] = Field(default=[])

    def check(self) -> None:
        if [self.path, self.generate, self.sklearn].count(None) != 2:
            raise ValueError("Give exactly one of path, [data.generate] and [data.sklearn].")
        check_format(self.format)
        self.reading()

    def reading(self) -> ReadOptions:
        return ReadOptions(**self.model_dump(exclude={"path", "generate", "sklearn", "unlabeled"}))

    @property
    def makes_test_set(self) -> bool:
        return bool(self.sklearn or (self.generate and self.generate.test_rows))


class Features(_Table):
    n_iter: int | None = Field(default=None, ge=0)
    n_features: int | None = Field(default=None, ge=1)
    edge_labels: bool | None = None


class Model(_Table):
    """Every key but `method` is a parameter of the estimator."""

    model_config = ConfigDict(extra="allow")
    method: str
    store: Location | None = None

    def check(self) -> None:
        self.learner()
        if not isinstance(self.seed, int | None):
            raise ValueError("random_state must be an integer, so that the run can record it.")

    @property
    def seed(self) -> Any:
        return (self.model_extra or {}).get("random_state")

    def learner(self) -> Learner:
        return build(
            self.method, (self.model_extra or {}) | ({"store": self.store} if self.store else {})
        )


class Evaluate(_Table):
    folds: int | None = Field(default=None, ge=2)
    groups: str | None = None
    path: Location | None = None

    def check(self) -> None:
        if self.path and self.asks_for_folds:
            raise ValueError("Give either a test set's path, or folds and groups.")

    @property
    def asks_for_folds(self) -> bool:
        return bool(self.folds or self.groups)


class Predict(_Table):
    path: Location | None = None
    probability: bool = False
    std: bool = False
    interval: float | None = None

    def requested(self) -> RequestedOutputs:
        return RequestedOutputs(self.probability, self.std, self.interval)


class Report(_Table):
    title: str | None = None


class Spec(_Table):
    """A checked pipeline, whose paths are all absolute."""

    output: Location
    data: Data
    model: Model
    features: Features = Features()
    evaluate: Evaluate = Evaluate()
    predict: Predict = Predict()
    report: Report = Report()

    def check(self) -> None:
        learner = self.model.learner()
        self.predict.requested().check(
            is_classifier=is_classifier(learner),
            has_error_model=hasattr(learner, "predict_interval"),
        )

    def as_tables(self) -> dict[str, Any]:
        """Plain JSON values, from which the same pipeline can be read."""
        tables = self.model_dump(exclude_unset=True)
        return dict(json.loads(json.dumps(tables, default=lambda number: number.item())))

    @property
    def inputs(self) -> list[str]:
        paths = self.data.path, self.data.unlabeled, self.evaluate.path, self.predict.path
        return list(dict.fromkeys(path for path in [*paths, *self.data.labels] if path))


def read_spec(pipeline: PathLike | Mapping[str, Any]) -> Spec:
    """Paths are relative to the file, or for a dict to the working folder."""
    if isinstance(pipeline, Mapping):
        name, folder, tables = "The pipeline", ".", dict(pipeline)
    else:
        name = os.path.abspath(os.path.expanduser(pipeline))
        folder, tables = os.path.dirname(name), _read_toml(name)
    try:
        return Spec.model_validate(tables, context=folder)
    except ValidationError as error:
        faults = " ".join(_describe(fault) for fault in error.errors())
        raise ValueError(f"{name} is not valid. {faults}") from None


def _read_toml(path: str) -> dict[str, Any]:
    if not os.path.isfile(path):
        raise FileNotFoundError(f"There is no pipeline file at {path}.")
    with open(path, "rb") as file:
        content = file.read()
    # Windows editors and shells put a byte order mark in front, which TOML does not allow.
    encoding = "utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    try:
        return tomllib.loads(content.decode(encoding))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ValueError(f"Line {line} of {path} is not UTF-8. Save the file as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"{path} is not valid TOML: {error}.") from None


def _describe(fault: Any) -> str:
    place = ".".join(map(str, fault["loc"]))
    if fault["type"] == "missing":
        return f"{place} is missing."
    if fault["type"] == "value_error":
        return f"In {place}: {fault['ctx']['error']}" if place else str(fault["ctx"]["error"])
    expected = "should be a table" if fault["type"] == "model_type" else fault["msg"]
    return f"{place} {expected.removeprefix('Input ')}, not {fault['input']!r}."
