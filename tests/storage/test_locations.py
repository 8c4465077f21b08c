import os
from pathlib import Path

import pytest

from dxnv.formats.discovery import files_of
from dxnv.formats.read_options import ReadOptions
from dxnv.storage.locations import absolute


@pytest.mark.parametrize(
    "url", ["memory://b/year=202?/month=01/*.parquet", "s3://b/a=?/b=?/c=1", "s3://b/part-?.csv"]
)
def test_a_wildcard_among_hive_folders_is_no_query(url):
    assert absolute(url) == url


@pytest.mark.parametrize("cache", ["simplecache::", "filecache::simplecache::", "simplecache://::"])
def test_a_local_file_behind_a_cache_is_found(tmp_path, cache):
    (path := tmp_path / "a.tif").touch()
    (file,) = files_of(absolute(f"{cache}file://{path}"), ReadOptions())
    assert file.location == absolute(path)


@pytest.mark.parametrize(
    "url",
    [
        "s3://key:hunter2@bucket/a",
        "s3://key:hunter2/more@bucket/a",
        "s3://b/year=202?/a.csv?X-Amz-Signature=hunter2",
        "az://b/a.csv?a/b&sig=hunter2",
        "https://localhost/a.csv?a/b=hunter2",
        "zip://a.csv::s3://key:hunter2@bucket/a.zip",
    ],
)
def test_credentials_in_a_url_are_refused_and_not_repeated(url):
    with pytest.raises(ValueError, match=r"^The URL holds a password(?!.*hunter2)"):
        absolute(url)


def test_partitions_and_hidden_files_are_found_between_backslashes(tmp_path, monkeypatch):
    walk = [(f"{tmp_path}\\year=2024", [], ["a.csv", "_SUCCESS"])]
    with monkeypatch.context() as windows:
        windows.setattr(os, "sep", "\\")
        windows.setattr(os, "walk", lambda *_, **__: walk)
        (file,) = files_of(str(tmp_path), ReadOptions())
    assert (file.folders, Path(file.location).name) == (("year=2024",), "a.csv")
