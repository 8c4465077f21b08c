"""Rewording failures of disks and object stores, as errors that name the place and give a hint."""

import errno
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from dxnv._messages import UserError
from dxnv.storage.credentials import without_secrets

USER_ERRORS = (UserError, OSError, MemoryError)
"""The errors that a user can correct. Any other exception is a fault in dxnv."""
OWN_FAULT = "This is a fault in dxnv, and not in your input. Please report it, with the traceback."

_REMOTE_CLIENT_MODULES = (
    *("aiobotocore", "aiohttp", "botocore", "fsspec.exceptions"),
    *("adlfs", "azure", "gcsfs", "google.api_core", "google.auth"),
)
_WITH_BUILTIN_ERRORS = ("adlfs", "gcsfs")
"""These also report a server's answer as a plain `OSError`, `ValueError` or `RuntimeError`."""
_NO_RANGES = re.compile(
    "The HTTP server doesn't appear to support range|Cannot seek streaming HTTP"
)
"""fsspec's messages for a seek on an HTTP server that does not support range requests."""


class StorageError(OSError):
    """A failure to read or write, whose message already names the place."""


class RefusedError(StorageError):
    """A server denied access. Without permission to list, S3 answers so for absent files too."""


class ChangedError(StorageError):
    """An input was replaced or changed after it was opened."""


def is_remote_failure(error: BaseException) -> bool:
    """Whether `error`, or its cause, comes from the client library of an object store."""
    modules = type(error).__module__, type(error.__cause__).__module__
    if any(module.startswith(_REMOTE_CLIENT_MODULES) for module in modules):
        return True
    frames = traceback.walk_tb(error.__traceback__)
    packages = (frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in frames)
    return any(package in _WITH_BUILTIN_ERRORS for package in packages)


def is_refusal(error: BaseException) -> bool:
    """Whether `error` is an object store's or a web server's denial of a request."""
    codes = [vars(error).get(name) for name in ("status", "status_code", "code")]
    is_denied = isinstance(error, PermissionError) or 401 in codes or 403 in codes
    # gcsfs has only this word for a 403.
    return (is_denied or str(error).startswith("Forbidden: ")) and is_remote_failure(error)


def failure(action: str, error: BaseException) -> StorageError:
    """`error` reworded as "Cannot <action>: <cause>.", with a hint if one is known."""
    cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
    hint = ""
    if is_refusal(error):
        needs = (
            "Without s3:ListBucket, a bucket also refuses to read what is absent."
            if action.startswith("read")
            else "In a bucket, writing needs s3:PutObject and s3:DeleteObject."
        )
        hint = " Check the address, and every machine's credentials and permissions."
        if type(error.__cause__).__module__.startswith("botocore"):
            hint += f" {needs}"
    elif is_remote_failure(error):
        hint = " Check the address, and the credentials in every machine's environment."
    elif getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        hint = " Free some space, or choose another output, and run again."
    elif isinstance(error, PermissionError) and action.startswith("write"):
        hint = " Choose an output that you may write to."
    kind = RefusedError if is_refusal(error) else StorageError
    return kind(without_secrets(f"Cannot {action}: {cause.rstrip('.')}.{hint}"))


@contextmanager
def rewording_errors(action: str) -> Iterator[None]:
    """Convert errors of the system or a storage client to `StorageError`s that name the `action`.

    `action` is a verb and a location. dxnv's own errors pass unchanged. So do `FileExistsError` and
    `FileNotFoundError`, which callers handle, except for a write to a bucket that does not exist.
    """
    try:
        yield
    except (StorageError, FileExistsError, UserError):
        raise
    except FileNotFoundError as error:
        if is_remote_failure(error) and action.startswith("write"):
            raise failure(action, error) from error
        raise
    except Exception as error:
        if is_remote_failure(error) or (isinstance(error, OSError) and error.errno):
            raise failure(action, error) from error
        if type(error) is ValueError and str(error).startswith("Invalid pattern: '**'"):
            raise UserError(
                f"Cannot {action}: ** must stand alone between slashes, as in data/**/*.csv."
            ) from error
        if type(error) is ValueError and _NO_RANGES.match(str(error)):
            raise StorageError(
                f"Cannot {action}: its server does not send parts of a file. To have it "
                "downloaded whole, put simplecache:: before the URL."
            ) from error
        raise
