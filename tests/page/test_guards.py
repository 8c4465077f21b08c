"""What the page's server refuses. One server answers all these requests."""

import json
import os
import sys
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
from PIL import Image

from tests.support.animals import ITEMS
from tests.support.clusters import until
from tests.support.page import Server

pytestmark = pytest.mark.xdist_group("page")
PATHS = ["/", "/static/page.js", "/modes/teach", "/images/0/0", "/other"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Its browser is a script that writes down the address that it is given."""
    folder = tmp_path_factory.mktemp("guards")
    ITEMS.assign(photo="own.png").to_csv(folder / "t.csv", index=False)
    Image.new("RGB", (4, 4)).save(folder / "own.png")
    script = "import sys; print(sys.argv[1], file=open('opened', 'w'))"
    env = os.environ | {"BROWSER": f'{sys.executable} -c "{script}" %s'}
    with Server("t.csv l.csv --id key --show photo", folder, env) as server:
        server.folder = folder
        yield server


def test_it_listens_on_loopback_only(server):
    pids = {server.process.pid, *(child.pid for child in server.children)}
    sockets = [one for one in psutil.net_connections() if one.pid in pids]
    assert {one.laddr for one in sockets if one.status == "LISTEN"} == {("127.0.0.1", server.port)}


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("query", ["", "token=", "token=wrong", "launch=", "token=%C3%A9"])
def test_every_path_needs_the_token(server, path, query):
    response = server.request(path, query=query)
    assert response.status == 403
    assert b"with its token" in response.body


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "example.invalid"},
        {"Host": "127.0.0.1.example.invalid"},
        {"Origin": "http://example.invalid"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
)
def test_another_host_or_origin_can_neither_read_nor_label(server, headers):
    answer = json.dumps({"action": "answer", "row": server.item()["row"], "label": "cat"})
    assert server.request("/modes/teach", headers=headers).status == 403
    assert server.request("/modes/teach", answer, headers=headers).status == 403
    assert server.view()["labels"] == 0


def test_a_forwarded_port_is_answered(server):
    headers = {"Host": "localhost:9000", "Origin": "http://localhost:9000"}
    assert server.request("/modes/teach", headers=headers).status == 200


def test_the_browser_gets_a_code_that_works_once_and_not_the_token(server):
    opened = server.folder / "opened"
    query = urlsplit(until(lambda: opened.exists() and opened.read_text().strip())).query
    assert server.query.removeprefix("token=") not in query
    assert server.request("/", query=query).headers["Location"] == f"/?{server.query}"
    assert server.request("/", query=query).status == 403


def test_only_the_pictures_of_shown_items_are_served(server):
    shown = until(lambda: [one["row"] for one in server.view()["items"]])
    picture = server.request(f"/images/{shown[0]}/0")
    assert picture.body == Path(server.folder, "own.png").read_bytes()

    other = min(set(range(300)) - set(shown))
    paths = [f"/images/{other}/0", f"/images/{shown[0]}/1", "/images/own.png", "/own.png", "/t.csv"]
    paths += ["/static/../server.py", "/static/%2e%2e%2fserver.py", "/static/none.js"]
    assert {server.request(path).status for path in paths} == {404}


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("{", "malformed"),
        ("[]", "malformed"),
        ('{"action": "answer", "row": "x", "label": "cat"}', "malformed"),
        ('{"action": "answer", "row": -1, "label": "cat"}', "never shown"),
        ('{"action": "undo", "step": -1}', "nothing to undo"),
        ('{"action": "choose", "kind": "colours"}', "classes or numbers"),
    ],
)
def test_a_bad_request_gets_a_message_and_no_traceback(server, body, message):
    response = server.request("/modes/teach", body)
    assert response.status == 400
    assert message in response.body.decode()
    assert "Traceback" not in server.errors.read_text()


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (" ", "Type a label"),
        ("NA", "missing value"),
        ("-9999", "missing value"),
        ("1e99", "not a number that can be fitted"),
        ("a\0b", "ordinary characters"),
        ("x" * 201, "up to 200"),
    ],
)
def test_an_entry_that_would_not_be_read_back_is_refused(server, entry, message):
    answer = {"action": "answer", "row": server.item()["row"], "label": entry}
    assert message in server.request("/modes/teach", json.dumps(answer)).body.decode()
    assert not (server.folder / "l.csv").exists()
