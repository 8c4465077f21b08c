"""Whose error it is, repeated options and repeated warnings."""

import json
import warnings
from pathlib import Path
from unittest.mock import MagicMock, Mock

import pytest

from dxnv._messages import UserError, warn
from dxnv.data.synthetic import Synthetic
from dxnv.engine.execution import collect
from dxnv.pipeline import spec, stages, submission
from dxnv.pipeline.resume import ResumePlan
from dxnv.pipeline.run_folder import Run
from dxnv.storage.errors import OWN_FAULT

PIPELINE = """
output = "run"
data.generate = {kind = "spirals", rows = 20}
model.method = "xnv-classifier"
"""
GENERATE = "generate spirals d.zarr --rows 20"


@pytest.fixture(autouse=True)
def _pipeline_file(cli):
    Path("p.toml").write_text(PIPELINE)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("import a.csv o.zarr --id a --id=b", "--id takes one value, but was given 2 times"),
        ("evaluate m d --folds 2 --folds 3", "--folds takes one value"),
        ("suggest m d -o a.csv --output b.csv", "--output/-o takes one value"),
        ("import a.csv o.zarr --header --no-header", "--header and --no-header contradict"),
        ("submit p.toml --scheduler a --scheduler a", "--scheduler takes one value"),
        ("inspect foo://a", "Protocol not known: foo. Give a path"),
        ("inspect ://d.zarr", "Give a path, with no ://"),
        ("inspect http://127.0.0.1:99999/d.zarr", "Port out of range"),
        ("import a/**b.csv o.zarr", "** must stand alone"),
        (f"{GENERATE} --memory-limit 1e999", "must be a size"),
        (f"{GENERATE} --scheduler 127.0.0.1:port", "such as tcp://host:8786"),
    ],
)
def test_a_mistake_in_the_arguments_is_the_users_error(cli, line, message):
    result = cli(line)
    assert (result.code, message in result.err) == (2, True), result.err


def test_flags_and_repeatable_options_may_be_repeated(cli):
    Path("a.csv").write_text("a,b,c\n1,2,3\n4,5,6\n")
    result = cli("import a.csv o.zarr --drop a --drop b --header --header --json --json")
    assert result.json["columns"] == 1


def test_a_number_that_a_run_cannot_record_is_refused(cli):
    Path("p.toml").write_text(PIPELINE + "model.unlabeled_value = nan")
    assert "unlabeled_value cannot be nan" in cli("run p.toml").err


def test_a_command_prints_a_warning_once(cli, monkeypatch):
    def work(*_):
        warn("Mind the gap.")

    for name in "_fit", "_evaluate", "_predict", "_report":
        monkeypatch.setattr(stages.Plan, name, work)
    with warnings.catch_warnings(action="always"):
        for line in "run p.toml", "status run":
            result = cli(line)
            assert (result.out + result.err).count("warning: Mind the gap.") == 1


def test_a_fault_in_a_run_is_raised_and_recorded_as_dxnvs_own(cli, monkeypatch):
    monkeypatch.setattr(stages, "fit", Mock(side_effect=ValueError("a slip")))
    with pytest.raises(ValueError, match="a slip") as raised:
        cli("run p.toml")
    assert raised.value.__notes__ == [OWN_FAULT]
    assert f"ValueError: a slip. {OWN_FAULT}" in cli("status run").out
    monkeypatch.setattr(stages, "fit", Mock(side_effect=UserError("Too few labels.")))
    assert cli("run p.toml").code == 2
    assert cli("status run --json").json["error"] == "Too few labels."

    record = json.loads(Path("run/run.json").read_text())
    del record["stages"]
    Path("run/run.json").write_text(json.dumps(record))
    assert "run.json is damaged" in cli("status run").err


@pytest.mark.parametrize("kind", [ValueError, AssertionError])
def test_a_fault_in_checking_a_pipeline_is_not_blamed_on_the_file(cli, monkeypatch, kind):
    monkeypatch.setattr(spec, "build", Mock(side_effect=kind("a slip")))
    with pytest.raises(kind, match=r"^a slip"):
        cli("run p.toml")


@pytest.mark.parametrize(("kind", "raised"), [(ValueError, ValueError), (UserError, OSError)])
def test_submitting_blames_the_cluster_only_for_a_users_error(monkeypatch, kind, raised):
    plan = ResumePlan.of(spec.read_spec("p.toml"), overwrite=False)
    client = MagicMock(**{"scheduler.address": "tcp://127.0.0.1:1"})
    client.run.return_value = {"a worker": kind("in a check")}
    with pytest.raises(raised, match="in a check"):
        submission.hand_over(plan, client)
    client.run.return_value = {}
    monkeypatch.setattr(submission, "detach", Mock(side_effect=kind("at the start")))
    with pytest.raises(raised, match="at the start"):
        submission.hand_over(plan, client)
    assert (OWN_FAULT in Run("run").status["error"]) == (kind is ValueError)


def test_an_error_on_a_worker_keeps_its_kind(cli, scheduler, monkeypatch):
    def fail_on_workers(kind):
        def task(_):
            from distributed import get_worker

            raise kind(f"On {get_worker().address}.")

        monkeypatch.setattr(Synthetic, "write", lambda *_: collect(task, 2, "Failing"))
        return cli(f"{GENERATE} --scheduler {scheduler}")

    result = fail_on_workers(UserError)
    assert (result.code, "error: On tcp://" in result.err) == (2, True)
    with pytest.raises(ValueError, match="On tcp://") as raised:
        fail_on_workers(ValueError)
    assert raised.value.__notes__[-1] == OWN_FAULT
