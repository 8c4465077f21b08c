"""The zarr store for a location. A URL's also works without permission to list the bucket."""

import asyncio
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path
from typing import Any, Self

from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from zarr.storage import FsspecStore

from dxnv.storage.errors import is_refusal
from dxnv.storage.listings import ALL_ZARR_METADATA
from dxnv.storage.urls import CHAIN, around_path, is_url, open_url


class UrlStore(FsspecStore):
    """The store at `location`. Only the URL is pickled, so each machine uses its own credentials.

    zarr finds a store's format and members by requesting metadata files that may not exist. Without
    permission to list a bucket, S3 denies such a request, so a denied metadata file counts as
    absent.
    """

    def __init__(self, location: str, *, read_only: bool) -> None:
        fs, path = open_url(location, asynchronous=True)
        if CHAIN in location or not fs.async_impl:
            # An archive's members share one open file, which tar does not guard against threads.
            one_at_a_time = asyncio.Semaphore() if around_path(location)[2] else None
            fs = AsyncFileSystemWrapper(fs, asynchronous=True, semaphore=one_at_a_time)
        super().__init__(fs, read_only=read_only, path=path)
        self.location = location

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(UrlStore, read_only=self.read_only), (self.location,)

    def with_read_only(self, read_only: bool = False) -> Self:
        return type(self)(self.location, read_only=read_only)

    async def get(self, key: str, *args: Any, **kwargs: Any) -> Any:
        try:
            return await super().get(key, *args, **kwargs)
        except Exception as error:
            if is_refusal(error) and key.endswith(ALL_ZARR_METADATA):
                return None
            raise

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        try:
            async for name in super().list_dir(prefix):
                if name := name.rstrip("/"):  # A folder marker has no name.
                    yield name
        except Exception as error:
            if not is_refusal(error):
                raise


def zarr_store(location: str, *, read_only: bool = False) -> Path | UrlStore:
    """`location` as a store for zarr, which would take a string with `::` in it for a URL."""
    return UrlStore(location, read_only=read_only) if is_url(location) else Path(location)
