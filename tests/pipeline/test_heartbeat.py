"""A run's lease on S3, with its faults and its requests; each run's own warnings; and headway."""

import json
import logging
import os
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field

import fsspec
import pytest
import s3fs
from moto.server import create_backend_app
from werkzeug import Request, Response
from werkzeug.serving import make_server

from dxnv._messages import silenced, warn
from dxnv.pipeline.heartbeat import Attempt, Headway
from dxnv.pipeline.run_folder import RunFolder, noting_warnings
from dxnv.storage.leases import Lease, holder_of


@dataclass
class Bucket:
    """moto's S3, which lists its requests, and fails conditional writes as `faults` say."""

    requests: list = field(default_factory=list)
    faults: list = field(default_factory=list)
    moto: object = field(default_factory=lambda: create_backend_app("s3"))

    def __call__(self, environ, start_response):
        request = Request(environ, shallow=True)
        self.requests.append(
            ("LIST" if "list-type" in request.args else request.method, request.path)
        )
        if not (self.faults and "If-None-Match" in request.headers):
            return self.moto(environ, start_response)
        status, code, is_stored = self.faults.pop(0)
        if is_stored:
            Response.from_app(self.moto, environ, buffered=True)
        else:
            Request(environ).get_data()
        return Response(f"<Error><Code>{code}</Code></Error>", status)(environ, start_response)


LOST_ANSWER = 500, "InternalError", True
CONFLICT = 409, "ConditionalRequestConflict", False


@pytest.fixture(scope="module")
def bucket():
    bucket = Bucket()
    server = make_server("127.0.0.1", 0, bucket, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_S3"))]:
            patch.delenv(name)
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("no_proxy", "127.0.0.1")
        for name in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY":
            patch.setenv(name, "testing")
        for name in "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE":
            patch.setenv(name, os.devnull)
        patch.setattr(logging.getLogger("werkzeug"), "disabled", True)
        s3fs.S3FileSystem.clear_instance_cache()
        fsspec.filesystem("s3").mkdir("leases")
        yield bucket
    s3fs.S3FileSystem.clear_instance_cache()
    server.shutdown()


@pytest.fixture
def folder(bucket, tmp_path):
    bucket.faults.clear()
    return f"s3://leases/{tmp_path.name}"


@pytest.mark.slow
@pytest.mark.parametrize(
    "faults", [[LOST_ANSWER], [CONFLICT, CONFLICT], [CONFLICT, LOST_ANSWER]], ids=repr
)
def test_a_lease_survives_repeated_conditional_writes(bucket, folder, faults):
    bucket.faults += faults
    assert Lease.take(folder, "ours", None).holder == holder_of(folder)
    assert not bucket.faults


@pytest.mark.slow
def test_a_conflict_with_the_winner_loses_even_for_the_same_job(bucket, folder):
    winner = Lease.take(folder, "job", None)
    bucket.faults.append(CONFLICT)
    assert Lease.take(folder, "job", None) is None
    assert holder_of(folder) == winner.holder


@pytest.mark.slow
def test_a_write_that_is_always_refused_is_an_error(bucket, folder, shrink):
    shrink(lease_pauses=[0])
    bucket.faults += 2 * [(403, "AccessDenied", False)]
    with pytest.raises(OSError, match=f"Cannot write {folder}/lease-1"):
        Lease.take(folder, "ours", None)


@pytest.mark.slow
def test_renewing_takes_three_requests_and_waiting_reads_only_the_record(
    bucket, folder, monkeypatch
):
    monkeypatch.setenv("DXNV_LEASE_SECONDS", "600")
    run = RunFolder(folder)
    attempt = Attempt(run, Lease.take(folder, "job", None))
    status = {"state": "running", "token": "job", "seed": 0}
    status["pipeline"] = {"model": {"method": "xnv-regressor"}}
    status["stages"] = {"evaluate": {"state": "queued"}}
    attempt.record(status)
    bucket.requests.clear()
    attempt._beat()
    assert [method for method, _ in bucket.requests] == ["LIST", "GET", "PUT"]

    def end_the_run(_):
        run.write(status | {"state": "done"})
        bucket.requests.clear()
        return 0

    monkeypatch.setattr("dxnv.pipeline.run_folder.poll_seconds", end_the_run)
    run.wait()
    assert {path.rpartition("/")[2] for _, path in bucket.requests} == {"run.json"}


def test_a_lease_with_our_number_and_another_token_is_not_ours(tmp_path):
    ours = Lease.take(str(tmp_path), "ours", None)
    (tmp_path / "lease-1").unlink()
    assert Lease.take(str(tmp_path), "theirs", None).is_held()
    assert not ours.is_held()


@pytest.mark.filterwarnings("default")
def test_runs_that_share_a_process_keep_their_own_warnings(recwarn):
    turn = threading.Barrier(2, timeout=60)

    def first():
        with noting_warnings() as noted:
            warn("both")
            with silenced():
                warn("dropped")
                turn.wait()  # The second starts, and warns while this is silenced.
                turn.wait()
            warn("first")
        turn.wait()  # The second goes on after this has ended.
        return noted

    def second():
        turn.wait()
        with noting_warnings() as noted:
            warn("both")
            turn.wait()
            turn.wait()
            warnings.warn("a library's", stacklevel=1)
            warn("not the user's", DeprecationWarning)
        return noted

    with ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(first), pool.submit(second)]
    assert [run.result() for run in runs] == [["both", "first"], ["both", "a library's"]]
    assert "first" in [str(shown.message) for shown in recwarn]


def restarted(headway):
    news = json.loads(json.dumps({"headway": asdict(headway)}))
    later = Headway.after(news)
    later.deaths += 1
    return later


def test_repeating_a_stage_is_no_headway_until_it_gets_further():
    headway = Headway()
    for last_block, deaths in [(5, 0), (5, 1), (3, 2), (6, 0)]:
        headway = restarted(headway)
        headway.begin_stage("fit", 0)
        for title, blocks in [("Surveying", 9), ("Summing", last_block)]:
            for done in range(blocks + 1):
                headway.note_pass(title, done, 9)
        assert headway.deaths == deaths


def test_a_resumed_prediction_makes_headway_by_having_fewer_blocks_left():
    headway = Headway()
    for left in range(100, 0, -2):
        headway = restarted(headway)
        headway.begin_stage("predict", 2)
        headway.note_pass("Predicting", 0, left)
        assert headway.deaths == 0
