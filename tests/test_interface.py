"""A program that was written against a release keeps working."""

import json
import re
from pathlib import Path

import pytest
from typer.main import get_command

from dxnv import __version__
from dxnv.cli.main import app
from dxnv.data.file_formats import FORMATS
from dxnv.estimators.registry import METHODS
from tests.released.interface import breaks, describe, of_function

RECORDS = sorted(Path(__file__).parent.glob("released/*.json"))


@pytest.mark.parametrize("version", ["0.1.0", __version__])
def test_a_release_has_its_interface_and_its_stores_on_record(version):
    assert version in [record.stem for record in RECORDS]
    assert Path(__file__).with_name("stored").joinpath(f"{version}.zip").exists()


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.stem)
def test_all_that_a_release_offered_is_still_there(record):
    assert breaks(json.loads(record.read_text()), describe()) == []


@pytest.mark.parametrize(
    ("changed", "expected"),
    [
        (lambda X, n=1, *, seed=0: None, []),
        (lambda X, n=1, more=2, *, seed=0, other=3: None, []),
        (lambda X=None, n=1, seed=0: None, []),
        (lambda X, n=1: None, ["f lost seed"]),
        (lambda X, more=2, n=1, *, seed=0: None, ["f no longer starts with X, n"]),
        (lambda X, *, n=1, seed=0: None, ["f no longer starts with X, n"]),
        (lambda X, /, n=1, *, seed=0: None, ["f lost X"]),
        (lambda X, n=1, *, seed=0, other: None, ["f now requires other"]),
        (None, ["f is gone"]),
    ],
)
def test_adding_is_no_break_and_removing_or_moving_is(changed, expected):
    released = {"f": of_function(lambda X, n=1, *, seed=0: None)}
    assert breaks(released, {"f": of_function(changed)} if changed else {}) == expected


def test_the_help_names_every_method_and_format():
    """`--help` must start quickly, so it cannot read the tables."""
    fit = {one.name: one for one in get_command(app).commands["fit"].params}
    families, tasks = (words.split(",") for words in re.findall(r"{(.*?)}", fit["method"].help))
    assert [f"{family}-{task}" for family in families for task in tasks] == list(METHODS)
    assert re.split(r", | or ", fit["format"].help.rstrip(".")) == list(FORMATS)
