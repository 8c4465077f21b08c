import sys
from pathlib import Path

import pytest

from dxnv.storage.credentials import without_secrets
from dxnv.storage.locations import absolute


@pytest.mark.parametrize(
    "url",
    [
        "http://hunter2@localhost/a.csv",
        "HTTPS://hunter2:@localhost/a.csv",
        "s3://hunter2@bucket/a",
        "sftp://me:hunter2@localhost/a",
        "sftp://me:x::hunter2@localhost/a",
        "https://localhost/a.csv?hunter2",
        "https://localhost/a.csv#access_token=hunter2",
        "https://localhost/a.csv;jsessionid=hunter2",
        "zip://a.csv::simplecache::https://hunter2@localhost/a.zip",
        "/vsicurl/https://hunter2@localhost/a.tif",
    ],
)
def test_a_url_with_a_credential_is_refused_without_repeating_it(url):
    with pytest.raises(ValueError, match=r"^The URL holds(?!.*hunter2)"):
        absolute(url)


@pytest.mark.parametrize(
    "url",
    [
        "sftp://me@localhost/a.csv",
        "abfs://container@account.dfs.core.windows.net/a",
        "s3://bucket/me@work/a.csv",
        "zip://me@work.csv::s3://bucket/a.zip",
        "zip://d::simplecache::sftp://me@localhost/a.zip",
        "s3://bucket/year=202?/key=1/a.csv",
        "http://localhost:8000/a.csv",
    ],
)
def test_a_login_or_a_name_is_no_credential(url):
    assert absolute(url) == url
    assert without_secrets(f"Cannot read {url}: no.") == f"Cannot read {url}: no."


@pytest.mark.parametrize(
    "text",
    [
        "403, message='Forbidden', url='https://cdn.example/a?X-Amz-Expires=9&sig=hunter2'",
        "Max retries exceeded with url: /c/a?sv=1&sig=hunter2 (Caused by a timeout)",
        'Failed to connect to proxy URL: "http://me:hunter2@proxy:3128"',
        "/home/me/https:/hunter2@host/a.toml does not exist",
        "AccountName=me;AccountKey=hunter2==;EndpointSuffix=x",
        "Authorization: Bearer hunter2.0123456789abcdef",
        "The key key-hunter2 was refused",
    ],
)
def test_a_librarys_text_is_masked(text, monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_KEY", "key-hunter2")
    assert "hunter2" not in without_secrets(text)


@pytest.mark.parametrize(
    "line", ["run {}", "run job.toml", "inspect a {}", "suggest a -o {}", "status {}"]
)
def test_no_message_repeats_a_credential(cli, line):
    url = "https://me:hunter2@localhost/a"
    Path("job.toml").write_text(f'output = "run"\ndata = "{url}"\n')
    result = cli(line.format(url))
    assert (result.code, "hunter2" in result.out + result.err) == (2, False)


def test_a_traceback_is_masked(cli, capsys):
    cli("--version")
    url = "https://hunter2@localhost"
    sys.excepthook(KeyError, KeyError(url), None)
    assert capsys.readouterr().err == "KeyError: 'https://[hidden]@localhost'\n"
