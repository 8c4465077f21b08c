import pytest

from dxnv.storage.locations import absolute


@pytest.mark.parametrize(
    "url", ["memory://b/year=202?/month=01/*.parquet", "s3://b/a=?/b=?/c=1", "s3://b/part-?.csv"]
)
def test_a_wildcard_among_hive_folders_is_no_query(url):
    assert absolute(url) == url


@pytest.mark.parametrize(
    "url",
    [
        "s3://key:hunter2@bucket/a",
        "s3://key:hunter2/more@bucket/a",
        "s3://b/year=202?/a.csv?X-Amz-Signature=hunter2",
        "az://b/a.csv?a/b&sig=hunter2",
        "https://localhost/a.csv?a/b=hunter2",
    ],
)
def test_credentials_in_a_url_are_refused_and_not_repeated(url):
    with pytest.raises(ValueError, match=r"^The \w+ URL holds a password(?!.*hunter2)"):
        absolute(url)
