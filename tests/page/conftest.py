from contextlib import ExitStack

import pytest

from tests.support.animals import ITEMS
from tests.support.page import CHROMIUM, Server, Tab, chromium


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """`serve(arguments)` starts `dxnv label` in a folder that has the animals as t.csv."""
    monkeypatch.chdir(tmp_path)
    ITEMS.to_csv("t.csv", index=False)
    with ExitStack() as stack:
        yield lambda line: stack.enter_context(Server(f"{line} --no-browser", tmp_path))


@pytest.fixture
def open_tab(tmp_path):
    """`open_tab(server)` shows its page. Each tab leaves a screenshot in the test's folder."""
    if not CHROMIUM:
        pytest.skip("chromium is not installed")
    tabs = []
    # Playwright runs an event loop in this thread, so it must not outlast the test.
    with chromium() as browser:

        def opened(server, width=1200):
            page = browser.new_page(viewport={"width": width, "height": 720})
            tabs.append(Tab(page, server.address))
            return tabs[-1]

        yield opened
        for number, tab in enumerate(tabs):
            tab.page.screenshot(path=tmp_path / f"tab-{number}.png", full_page=True)
            assert not tab.faults
