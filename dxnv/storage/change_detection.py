"""Detecting changed files from their listings, without reading their data."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from dxnv.storage.errors import ChangedError
from dxnv.storage.listings import ZARR_METADATA, Listing
from dxnv.storage.locations import opened
from dxnv.storage.urls import is_url


def content_fingerprint(location: str, *, with_hidden: bool = False) -> str:
    """A hash of each file's name, size and modification time or ETag, and of local zarr metadata.

    `location` is a file, a folder or a glob pattern. `with_hidden` includes hidden files, which is
    needed to compare with the fingerprints in a run from dxnv 0.1.0.
    """
    listing = Listing.of(location)
    digest = hashlib.sha256()
    with opened(location) as (fs, path):
        for entry in sorted(listing.entries if with_hidden else listing.visible()):
            facts = entry.path.removeprefix(path), entry.size, str(entry.version)
            digest.update(repr(facts).encode())
            if not is_url(location) and entry.path.endswith(ZARR_METADATA):
                digest.update(fs.cat_file(entry.path))
    return digest.hexdigest()


@contextmanager
def checked_afterwards(check: Callable[[], None]) -> Iterator[None]:
    """Call `check` after the body, even if that raises.

    If the input has changed, that is the likely cause of the body's error, and is reported instead.
    """
    try:
        yield
    except Exception:
        check()
        raise
    check()


def refuse_changes(listings: Iterable[Listing]) -> None:
    """Raise if a listed file has since been changed or removed. New files make no difference."""
    for listing in listings:
        now = set(Listing.of(listing.location).entries)
        for entry in listing.visible():
            # SQLite's readers write to this index, of a GeoPackage that is open elsewhere.
            if entry not in now and not entry.path.endswith("-shm"):
                raise ChangedError(
                    f"{listing.location_of(entry)} changed while it was being read, so old and new "
                    "rows may be mixed. Read it again once it is complete."
                )
