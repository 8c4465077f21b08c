"""Keeping credentials out of records and messages, by refusing URLs and by masking text."""

import os
import re

from dxnv._messages import UserError

_HIDDEN = "[hidden]"
_WITH_NAMES = "abfs abfss az ftp hdfs hf sftp smb ssh tar webhdfs zip"
"""Protocols whose `name@` is a login, a container or a file. With any other, it may be a token."""
_NOT_A_LOGIN = "".join(rf"(?<!\b{protocol})" for protocol in _WITH_NAMES.split())

_IN_A_LINK = re.compile(
    rf"""
    ://[^/]*:.*@                    # A password, which may have a slash in it.
    | {_NOT_A_LOGIN}://[^/]*@       # A token as the user name.
    | \?(.*&)?[^/]*=                # A query. In `year=202?/month=1`, the ? is a wildcard.
    | https?://.*([?\#]|;\w+=)      # The web has no such wildcard.
    """,
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)
_ACROSS_LINKS = re.compile(r"://[^/:]+:[^/:][^/]*@")
"""A password with the `::` that otherwise joins the links of a chained URL."""

_IN_TEXT = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(://?)[^\s/:]*:(?!:|\d+/)\S*(?=@)",
        rf"({_NOT_A_LOGIN}://?)[^\s/:]+(?=@)",
        r"(\bhttps?:/[^\s?]*\?)[^\s'\"]*[^\s'\".,:)]",
        r"([?&;][\w-]*(?:sig|signature|token|credential|key|keyid|secret|password)=)[^\s&;'\"]+",
        r"(\bBearer )[\w.~+/=-]{16,}",
    )
]
"""A password, a token as the user name, a query, a signed request's parameter, and a header.

The first group of each is what comes before the secret.
"""
_SECRET_VARIABLE = re.compile("SECRET|TOKEN|PASSWORD|CONNECTION_STRING|(ACCESS|ACCOUNT|API|S3)_KEY")
_SHORTEST_SECRET = 8
"""Shorter values are not hidden, as they may occur in a message by chance."""


def refuse_credentials(url: str) -> None:
    """Refuse a URL that may hold a credential, without repeating it."""
    links = [link for link in url.split("::") if "://" in link]
    if _ACROSS_LINKS.search(url) or any(map(_IN_A_LINK.search, links)):
        raise UserError(
            "The URL holds a password, a token or a query, which would end up in logs and run "
            "files. Put credentials in the environment instead, or download the file first."
        )


def without_secrets(text: str) -> str:
    """`text` with credentials hidden. A library may quote a request, or a key that was refused."""
    for name, value in os.environ.items():
        if _SECRET_VARIABLE.search(name) and len(value) >= _SHORTEST_SECRET:
            text = text.replace(value, _HIDDEN)
    for pattern in _IN_TEXT:
        text = pattern.sub(rf"\1{_HIDDEN}", text)
    return text
