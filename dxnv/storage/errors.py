"""Failures of disks and object stores, as errors that name the place and the cure."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

_CLIENTS = ("aiobotocore", "aiohttp", "botocore")
_SECRET = re.compile("SECRET|TOKEN|PASSWORD|ACCESS_KEY")
_SHORTEST_SECRET = 8


class StorageError(OSError):
    """A failure whose message already names its place."""


def without_secrets(text: str) -> str:
    """A server may quote the credentials that it refused."""
    for name, value in os.environ.items():
        if _SECRET.search(name) and len(value) >= _SHORTEST_SECRET:
            text = text.replace(value, "[hidden]")
    return text


def is_remote_failure(error: BaseException) -> bool:
    return any(type(one).__module__.startswith(_CLIENTS) for one in (error, error.__cause__))


def failure(action: str, error: BaseException) -> StorageError:
    cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
    hint = ""
    if is_remote_failure(error):
        hint = " Check the address, and the credentials in every machine's environment."
    elif getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        hint = " Free some space, or choose another output, and run again."
    return StorageError(without_secrets(f"Cannot {action}: {cause.rstrip('.')}.{hint}"))


@contextmanager
def attempting(action: str) -> Iterator[None]:
    """Rewords what the system or a storage client raises. dxnv's own errors pass unchanged."""
    try:
        yield
    except (StorageError, FileExistsError):
        raise
    except FileNotFoundError as error:
        if is_remote_failure(error) and action.startswith("write"):
            raise failure(action, error) from error
        raise
    except Exception as error:
        if is_remote_failure(error) or (isinstance(error, OSError) and error.errno):
            raise failure(action, error) from error
        raise
