"""`dxnv label` in a process of its own, and its page as a person or a program uses it."""

import json
import shlex
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import psutil
from playwright.sync_api import expect, sync_playwright

from tests.support.clusters import until

CHROMIUM = shutil.which("chromium")
OFFLINE = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]
PATIENCE = 300_000
"""Milliseconds to wait for a model, which allow for a first compilation."""


@contextmanager
def chromium():
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)


class Server:
    def __init__(self, line, folder, env=None):
        self.errors = Path(folder, "stderr.log")
        with self.errors.open("w") as errors:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "dxnv", "label", *shlex.split(line)],
                cwd=folder,
                env=env,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
            )
        self.address = self.process.stdout.readline().strip()
        assert self.address, self.errors.read_text()
        self.port, self.query = urlsplit(self.address).port, urlsplit(self.address).query
        self.children = psutil.Process(self.process.pid).children(recursive=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def request(self, path, body=None, *, headers=None, query=None):
        """The response, with its `body` read."""
        connection = HTTPConnection("127.0.0.1", self.port)
        target = f"{path}?{self.query if query is None else query}"
        connection.request("GET" if body is None else "POST", target, body, headers or {})
        response = connection.getresponse()
        response.body = response.read()
        connection.close()
        return response

    def view(self, mode="teach", **action):
        response = self.request(f"/modes/{mode}", json.dumps(action) if action else None)
        assert response.status == 200, response.body
        return json.loads(response.body)

    def item(self, mode="teach"):
        return until(lambda: self.view(mode)["items"])[0]

    def label(self, truth, count, mode="teach"):
        """Give the next `count` items their `truth`. Returns their rows."""
        rows = []
        for _ in range(count):
            rows.append(self.item(mode)["row"])
            self.view(mode, action="answer", row=rows[-1], label=str(truth[rows[-1]]))
        return rows

    def scored(self, n_labels):
        """The view, once its score is of so many labels."""
        until(lambda: [one["labels"] for one in self.view()["scores"][-1:]] == [n_labels])
        return self.view()

    def stop(self):
        """End it as Ctrl-C would, which a background job ignores. Returns what it prints."""
        self.process.terminate()
        out, _ = self.process.communicate()
        assert self.process.returncode == 0, self.errors.read_text()
        return out

    def kill(self):
        """End its processes as a power cut would."""
        for process in [self.process, *self.children]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()
        self.process.stdout.close()


class Tab:
    """A browser's tab. `faults` has its scripts' errors, and any requests to another server."""

    def __init__(self, page, address):
        self.page, self.faults = page, []
        own = (address.partition("?")[0], "blob:")
        page.on("pageerror", lambda error: self.faults.append(error))
        page.on("request", lambda one: one.url.startswith(own) or self.faults.append(one.url))
        page.set_default_timeout(PATIENCE)
        page.goto(address)

    @property
    def row(self):
        """That of the item on show, once there is one."""
        item = self.page.locator('#item[data-row]:not([data-row=""])')
        return int(item.get_attribute("data-row"))

    def text(self, selector):
        return self.page.locator(selector).inner_text()

    def texts(self, selector):
        return self.page.locator(selector).all_inner_texts()

    def shows(self, selector, text):
        expect(self.page.locator(selector)).to_contain_text(text, timeout=PATIENCE)

    def press(self, *keys, typed=""):
        """Type, press the keys, and wait for another item. Returns the row that was on show."""
        row = self.row
        self.page.keyboard.type(typed)
        for key in keys:
            self.page.keyboard.press(key)
        self.leaves(row)
        return row

    def leaves(self, row):
        self.page.locator(f'#item:not([data-row="{row}"])').wait_for()

    def label(self, truth, count):
        """Type the `truth` of the next `count` items. Returns their rows."""
        return [self.press("Shift+Enter", typed=f"/{truth[self.row]}") for _ in range(count)]

    def switch(self, mode):
        self.page.locator(f"nav [data-mode={mode}]").click()
        self.page.locator(f"nav [data-mode={mode}][aria-current=true]").wait_for()
