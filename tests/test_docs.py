import re
import shlex
import tomllib
from pathlib import Path

import pandas as pd
import pytest

from dxnv.cli.main import main
from dxnv.pipeline.spec import read_spec
from tests.support import scenes
from tests.support.stores import problem, write_group

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "dxnv"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
WALKTHROUGHS = sorted(ROOT.glob("docs/walkthroughs/*.md"))
"""test_walkthroughs.py runs their examples, which follow on from one another."""


def blocks(language):
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.MULTILINE | re.DOTALL)
    return [
        pytest.param(text, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, text in enumerate(pattern.findall(page.read_text(encoding="utf-8")))
    ]


@pytest.fixture(autouse=True)
def _in_a_users_folder(tmp_path, monkeypatch):
    """With the files that the examples take a reader to have."""
    monkeypatch.chdir(tmp_path)
    X, _, y = problem(100, 10)
    houses = pd.DataFrame({"key": range(100), "area": X[:, 0], "age": X[:, 1], "price": y})
    houses.to_csv("houses.csv", index=False)
    houses.drop(columns="price").to_csv("new-houses.csv", index=False)
    molecules = pd.DataFrame({"smiles": ["C" * size + end for size in range(9) for end in "NO"]})
    molecules.to_csv("library.csv", index=False)
    molecules.assign(active=[0, 1] * 9).to_csv("measured.csv", index=False)
    write_group("pixels.zarr", X, y)
    scenes.write_raster("scene.tif", names=scenes.NAMES)
    scenes.write_fields("fields.gpkg")


@pytest.mark.parametrize("code", blocks("python"))
@pytest.mark.slow
def test_a_python_example_runs_and_its_assertions_hold(code):
    exec(code, {})


@pytest.mark.parametrize("lines", blocks("console"))
@pytest.mark.slow
def test_the_commands_of_an_example_succeed(lines):
    for line in lines.splitlines():
        with pytest.raises(SystemExit) as ending:
            main(shlex.split(line.removeprefix("$ dxnv ")))
        assert ending.value.code == 0, line


@pytest.mark.parametrize("text", blocks("toml"))
def test_an_example_pipeline_is_valid(text):
    assert read_spec(tomllib.loads(text)).model.method in text


@pytest.mark.parametrize("page", PAGES + WALKTHROUGHS, ids=lambda page: page.stem)
@pytest.mark.slow
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [
                heading.lower().replace("`", "").replace(" ", "-") for heading in headings
            ]


def test_the_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    for page in PAGES[1:] + WALKTHROUGHS:
        assert f"({page.relative_to(ROOT).as_posix()})" in readme


def test_the_source_files_that_the_docs_name_exist():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    paths = set(re.findall(r"`(\w+/[\w/]+\.py)`", text))
    assert "engine/rows.py" in paths
    assert not {path for path in paths if not any((top / path).exists() for top in (ROOT, PACKAGE))}
