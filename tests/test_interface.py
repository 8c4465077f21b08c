"""A program that was written against a release keeps working."""

import json
from pathlib import Path

import pytest

from tests.released.interface import breaks, describe, of_function

RECORDS = sorted(Path(__file__).parent.glob("released/*.json"))


def test_the_first_release_is_on_record():
    assert "0.1.0" in [record.stem for record in RECORDS]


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
