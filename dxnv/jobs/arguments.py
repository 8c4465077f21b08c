"""A job's model, data and output, each of which may be given in several ways.

A command gives paths and an unopened `Input`, so that a job's checks precede a slow import. Python
and a pipeline give a fitted model and a `Dataset`.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from dxnv._messages import UserError
from dxnv.data.dataset import Dataset
from dxnv.data.inputs import Input
from dxnv.data.opening import as_dataset
from dxnv.data.references import reference_of, steps_of
from dxnv.engine.tags import tag_of
from dxnv.formats.description import Description
from dxnv.formats.read_options import ReadOptions
from dxnv.storage.locations import is_path
from dxnv.storage.staging import PARTIAL, Destination


def loaded(model: Any) -> Any:
    """A model, or the one that is saved at a path."""
    if not is_path(model):
        return model
    from dxnv.jobs.models import load

    return load(model)


def _has_classes(model: Any) -> bool:
    return any(getattr(step, "_has_classes", False) for step in steps_of(model))


def as_source(data: Any) -> Input | Dataset:
    """A job's data, which may be anything that `read` takes."""
    if isinstance(data, Input | Dataset):
        return data
    return as_dataset(data) if tag_of(data) else Input(data, ReadOptions())


def as_rows(X: Any, y: Any, model: Any) -> Dataset:
    """An estimator's `X` and `y` as a job's data. Unlike `as_source`, this copies nothing."""
    model = loaded(model)
    return as_dataset(X, y, like=model, has_classes=_has_classes(model))


def claimed(
    claim: Callable[..., Destination], out: Any, model: Any, data: Input | Dataset, overwrite: bool
) -> Destination:
    """The destination `out`, which may replace neither the model nor the data."""
    if isinstance(out, Destination):
        return out
    origin = data if isinstance(data, Input) else data.origin
    inputs = origin.paths if origin else []
    if isinstance(data, Dataset) and data.stored:
        inputs = [*inputs, data.stored.location]
    return claim(out, overwrite=overwrite, inputs=[*filter(is_path, [model]), *inputs])


@contextmanager
def opened(
    data: Input | Dataset,
    model: Any,
    *,
    is_fitted: bool = True,
    needs_labels: bool = False,
    beside: Destination | None = None,
    check: Callable[[Description], Any] = lambda _: None,
    **options: Any,
) -> Iterator[Dataset]:
    """The data as `model` needs it read, with these further reading `options`.

    `check` may refuse it by its description. Temporary folders lie `beside` any such output.
    """
    like = reference_of(model) if is_fitted and model is not None else None
    has_classes = _has_classes(model)
    options = {name: value for name, value in options.items() if value}
    if isinstance(data, Dataset):
        if options and not data.stored:
            raise UserError(f"{min(options)}= names columns, so it needs a dataset from dxnv.read.")
        data = data.suited(like, has_classes=has_classes, **options)
        check(data.stored or Description.of(data.name))
        yield data.with_labels() if needs_labels else data
        return
    given = replace(
        data,
        options=replace(data.options, **options),
        reference=like,
        has_classes=has_classes,
        scratch=beside.location + PARTIAL if beside else data.scratch,
    )
    given.check_options()
    check((given.with_labels() if needs_labels else given).description)
    with given.opened() as dataset:
        yield dataset.with_labels() if needs_labels else dataset
