"""The fsspec file system for a URL, and the parts of a chained URL.

A chained URL, such as `zip://a.csv::s3://bucket/b.zip`, is *links* joined by `::`. The last link is
where the bytes are. Each earlier one is a cache, or a path within an archive.
"""

import math
import os
import re
import time
from typing import Any
from urllib.parse import urlsplit

import fsspec
from fsspec import AbstractFileSystem

from dxnv._messages import UserError, install_hint
from dxnv.storage.errors import rewording_errors

CHAIN = "::"
_CACHES = ("blockcache", "cached", "filecache", "simplecache")
_S3 = ("s3", "s3a")
_SECONDS_WITHOUT_CREDENTIALS = 30
"""How long a search that has twice found no AWS credentials is trusted. One can take seconds."""

_aws_searches: dict[tuple[tuple[str, str], ...], tuple[bool, float]] = {}
"""By the environment's AWS variables: whether credentials were found, and when that expires."""


def is_url(location: str) -> bool:
    return "://" in location


def is_cache(link: str) -> bool:
    return link.removesuffix("://") in _CACHES


def source_of(location: str) -> str:
    """The last link of a chained URL: the file that is really read, behind caches and archives."""
    return location.rpartition(CHAIN)[2] if is_url(location) else location


def is_on_web(location: str) -> bool:
    """Whether `location` is a path on a web server, which need not have folders or list them."""
    return around_path(location)[1].startswith(("http://", "https://"))


def around_path(url: str) -> tuple[str, str, str]:
    """Split a chained URL into its leading caches, the link with its path, and any archive."""
    links = url.split(CHAIN)
    at = next((at for at, link in enumerate(links) if not is_cache(link)), -1)
    caches = "".join(link + CHAIN for link in links[:at])
    return caches, links[at], url[len(caches) + len(links[at]) :]


def open_url(url: str, *, asynchronous: bool = False) -> tuple[AbstractFileSystem, str]:
    """The file system that holds `url`, and the path within it.

    `asynchronous` is ignored for a chained URL, since caches and archives are synchronous.
    """
    source = source_of(url)
    protocol = source.partition("://")[0] if is_url(source) else "file"
    if re.match(r"(local)?://[^/]", url):
        # fsspec would start this from the working folder, and zarr from the root.
        raise UserError(f"Cannot use the URL {url}. Give a path, with no :// in it.")
    if protocol == "data":
        raise UserError("A data:// URL names no file. Save its content as one, and give the path.")
    try:
        if protocol.startswith("http"):
            _ = urlsplit(source).port  # Raises for a malformed host or port.
        with rewording_errors(f"reach {url}"):
            options = _options(protocol)
            if CHAIN in url:
                options = {protocol: options}
            elif asynchronous and fsspec.get_filesystem_class(protocol).async_impl:
                options["asynchronous"] = True
            return fsspec.url_to_fs(url, **options)
    except ImportError as error:
        hint = install_hint("s3", "s3fs") if protocol in _S3 else str(error)
        raise OSError(f"Cannot reach {url} without installing a package. {hint}") from error
    except OSError:
        raise
    except Exception as error:  # Each file system and archive format has exceptions of its own.
        raise UserError(
            f"Cannot use the URL {url}: {str(error).rstrip('.')}. Give a path, or a URL such as "
            "s3://bucket/name or zip://name::archive.zip."
        ) from error


def _options(protocol: str) -> dict[str, Any]:
    # Other machines write too, so a remembered listing would be wrong.
    options: dict[str, Any] = {"use_listings_cache": False}
    if protocol in _S3:
        configured = fsspec.config.conf.get("s3", {})
        if "max_concurrency" not in configured:
            options["max_concurrency"] = 1  # With more, s3fs asks an object's size before each GET.
        if not configured.keys() & {"anon", "client_kwargs", "key", "profile", "username"}:
            settings = tuple(item for item in os.environ.items() if item[0].startswith("AWS_"))
            options["anon"] = not _has_aws_credentials(settings)
    return options


def _has_aws_credentials(settings: tuple[tuple[str, str], ...]) -> bool:
    """Whether botocore finds any. A failure may be transient, as a role's come over the network."""
    from botocore.session import Session  # type: ignore[import-untyped]

    is_found, expiry = _aws_searches.get(settings, (False, -math.inf))
    if time.monotonic() >= expiry:
        is_found = Session().get_credentials() is not None
        seconds = _SECONDS_WITHOUT_CREDENTIALS if settings in _aws_searches else 0
        _aws_searches[settings] = is_found, math.inf if is_found else time.monotonic() + seconds
    return is_found
