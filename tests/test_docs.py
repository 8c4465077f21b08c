import re
import shlex
import tomllib
from pathlib import Path

import pytest

from dxnv.cli.main import main
from dxnv.pipeline.spec import read_spec

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language):
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.MULTILINE | re.DOTALL)
    return [
        pytest.param(text, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, text in enumerate(pattern.findall(page.read_text(encoding="utf-8")))
    ]


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("code", blocks("python"))
def test_a_python_example_runs_and_its_assertions_hold(code):
    exec(code, {})


@pytest.mark.parametrize("lines", blocks("console"))
def test_the_commands_of_an_example_succeed(lines):
    for line in lines.splitlines():
        with pytest.raises(SystemExit) as ending:
            main(shlex.split(line.removeprefix("$ dxnv ")))
        assert ending.value.code == 0, line


@pytest.mark.parametrize("text", blocks("toml"))
def test_an_example_pipeline_is_valid(text):
    assert read_spec(tomllib.loads(text)).model.method in text


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
