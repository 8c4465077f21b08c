"""An S3 server and a web server, both on loopback."""

import logging
import os
import re
import threading
import uuid
from contextlib import contextmanager
from pathlib import Path

import fsspec
import pytest
import s3fs
from moto.server import create_backend_app
from werkzeug.serving import make_server
from werkzeug.utils import send_file
from werkzeug.wrappers import Request, Response


@contextmanager
def serving(app):
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        yield f"http://127.0.0.1:{server.server_port}"
    server.shutdown()


def _s3_error(status, code):
    return Response(f"<Error><Code>{code}</Code><Message>{code}</Message></Error>", status)


class Bucket:
    """moto behind the permissions of AWS, which are "get", "list", "put" and "delete".

    `requests` has the permission that each request needed. With `loses_replies`, the first try of
    each write takes effect, but is answered with an error.
    """

    def __init__(self):
        self._moto = create_backend_app("s3")
        self.renew()

    def renew(self):
        self.name = uuid.uuid4().hex
        self.url = f"s3://{self.name}"
        self.denied, self.requests, self.signed = set(), [], []
        self.loses_replies, self._tried = False, set()

    @property
    def fs(self):
        return fsspec.filesystem("s3", use_listings_cache=False)

    def stored(self):
        return sorted(key.partition("/")[2] for key in self.fs.find(self.name))

    def __call__(self, environ, start):
        return self._answer(Request(environ))(environ, start)

    def _answer(self, request):
        needs = {"PUT": "put", "DELETE": "delete", "POST": "delete"}.get(request.method, "get")
        needs = "list" if "list-type" in request.args else needs
        self.requests.append(needs)
        self.signed.append("Authorization" in request.headers)
        if request.method == "POST" and self.denied & {"delete", "bulk delete"}:
            keys = re.findall("<Key>.*?</Key>", request.get_data(as_text=True))
            errors = "".join(f"<Error>{key}<Code>AccessDenied</Code></Error>" for key in keys)
            return Response(f"<DeleteResult>{errors}</DeleteResult>")
        if needs in self.denied:
            request.get_data()
            return _s3_error(403, "AccessDenied")
        # moto lets no unsigned request through, and here the permissions decide.
        request.environ.setdefault("HTTP_AUTHORIZATION", "anonymous")
        response = Response.from_app(self._moto, request.environ, buffered=True)
        if response.status_code == 404 and "list" in self.denied:
            return _s3_error(403, "AccessDenied")
        if self.loses_replies and needs in ("put", "delete") and request.path not in self._tried:
            self._tried.add(request.path)
            return _s3_error(500, "InternalError")
        return response


@pytest.fixture(scope="module")
def _s3_server():
    bucket = Bucket()
    with serving(bucket) as address, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        patch.setenv("AWS_ENDPOINT_URL", address)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        for name in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY":
            patch.setenv(name, "testing")
        for name in "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG":
            patch.setenv(name, os.devnull)
        s3fs.S3FileSystem.clear_instance_cache()
        yield bucket
        s3fs.S3FileSystem.clear_instance_cache()


@pytest.fixture
def bucket(_s3_server):
    _s3_server.renew()
    _s3_server.fs.mkdir(_s3_server.name)
    return _s3_server


class Site:
    """A folder's files at `url`, without listings. An absent file gets the status `absent`."""

    def __init__(self, folder):
        self.folder, self.absent, self.sends_ranges = folder, 404, True

    def __call__(self, environ, start):
        path = Path(self.folder, environ["PATH_INFO"].lstrip("/"))
        if not self.sends_ranges:
            environ.pop("HTTP_RANGE", None)
        response = send_file(path, environ) if path.is_file() else Response(status=self.absent)
        return response(environ, start)


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    with serving(site) as site.url:
        yield site
