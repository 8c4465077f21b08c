"""The page's web server. It has a process of its own, so that no fit ever delays a key."""

import asyncio
import json
import secrets
import signal
import socket
import threading
import webbrowser
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError
from tornado.httpserver import HTTPServer
from tornado.web import Application, HTTPError, RequestHandler

from dxnv._messages import UserError
from dxnv.page.cards import CUTOUT, MOLECULE, PICTURE
from dxnv.page.desk import Desk
from dxnv.page.exchange import MODES
from dxnv.page.item_images import Encoded, molecule, picture

_STATIC = Path(__file__).with_name("static")
_MEDIA_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_LOOPBACK_NAMES = ("127.0.0.1", "localhost")
_MOST_REQUEST_BYTES = 2**16
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; "
        "connect-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


@dataclass
class Keys:
    """The `token` of every request, and a `launch` code that is exchanged for it once.

    Other users can see a browser's command line, so that gets only the code. The token is in no
    cookie, since a browser would send that to every other server on this machine.
    """

    token: str
    launch: str | None


def _is_secret(given: str, secret: str | None) -> bool:
    return secret is not None and secrets.compare_digest(given.encode(), secret.encode())


class _Handler(RequestHandler):
    """Refuses any request that is not from the page itself."""

    def initialize(self, desk: Desk, keys: Keys) -> None:
        self.desk, self.keys = desk, keys

    def set_default_headers(self) -> None:
        for name, value in _HEADERS.items():
            self.set_header(name, value)

    def prepare(self) -> None:
        # Any port will do, since SSH may forward this one. Another name means DNS rebinding.
        if self.request.host_name not in _LOOPBACK_NAMES:
            raise HTTPError(403, reason="The page answers only at 127.0.0.1.")
        if self.request.headers.get("Origin") not in (None, f"http://{self.request.host}"):
            raise HTTPError(403, reason="The page answers no other site.")
        if _is_secret(self.get_query_argument("launch", ""), self.keys.launch):
            self.keys.launch = None
            self.redirect(f"/?token={self.keys.token}")
        elif not _is_secret(self.get_query_argument("token", ""), self.keys.token):
            raise HTTPError(403, reason="Open the address that dxnv label printed, with its token.")

    def log_exception(self, kind: Any, error: Any, traceback: Any) -> None:
        if not isinstance(error, HTTPError | UserError | OSError | ValidationError):
            super().log_exception(kind, error, traceback)

    def write_error(self, status_code: int, **details: Any) -> None:
        error = details["exc_info"][1]
        message = getattr(error, "reason", None) or self._reason
        if isinstance(error, UserError | OSError | ValidationError):
            self.set_status(400)
            message = "The request is malformed." if isinstance(error, ValidationError) else error
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        self.finish(str(message).encode(errors="replace"))


class _Index(_Handler):
    def get(self) -> None:
        self.render(str(_STATIC / "index.html"), token=self.keys.token)


class _Static(_Handler):
    def get(self, name: str, suffix: str) -> None:
        if not (_STATIC / name).is_file():
            raise HTTPError(404)
        self.set_header("Content-Type", f"{_MEDIA_TYPES[suffix]}; charset=utf-8")
        self.finish((_STATIC / name).read_bytes())


class _Answer(BaseModel):
    action: Literal["answer"]
    row: int
    label: str


class _Undo(BaseModel):
    action: Literal["undo"]
    step: int


class _Choose(BaseModel):
    action: Literal["choose"]
    kind: str


class _Request(BaseModel):
    do: Annotated[_Answer | _Undo | _Choose, Field(discriminator="action")]


class _Mode(_Handler):
    """A mode's view, after any action. Requests take turns, as nothing here is awaited."""

    def get(self, mode: str) -> None:
        self.finish(self.desk.view(mode))

    def post(self, mode: str) -> None:
        saved = None
        try:
            request = _Request(do=json.loads(self.request.body)).do
        except ValueError:
            raise UserError("The request is malformed.") from None
        if isinstance(request, _Answer):
            saved = self.desk.answer(mode, request.row, request.label)
        elif isinstance(request, _Undo):
            mode = self.desk.undo(request.step)
        else:
            self.desk.choose(request.kind)
        self.finish(self.desk.view(mode) | {"saved": saved})


class _Image(_Handler):
    """The image of a field of an item that has been shown. No request can name a file."""

    async def get(self, row: str, number: str) -> None:
        image = await asyncio.to_thread(self._maker(int(row), int(number)))
        self.set_header("Content-Type", image.media_type)
        await self.finish(image.content)

    def _maker(self, row: int, number: int) -> Callable[[], Encoded]:
        card, setup, bands = self.desk.shown_card(row), self.desk.setup, self.desk.offer.bands
        for field in card.fields[number : number + 1] if card else ():
            if field.kind == PICTURE:
                return partial(picture, field.text, setup.folders)
            if field.kind == MOLECULE:
                return partial(molecule, field.text)
            if field.kind == CUTOUT and setup.scene and bands:
                return partial(setup.scene.cutout, row, bands)
        raise HTTPError(404)


class _Unknown(_Handler):
    def get(self) -> None:
        raise HTTPError(404)


def address_of(listener: socket.socket) -> str:
    return f"http://127.0.0.1:{listener.getsockname()[1]}/"


def serve(listener: socket.socket, keys: Keys, news: Connection, changes: Connection) -> None:
    """Serve the page until the trainer closes `news`, or dies. Its first message is the `Setup`."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # A terminal sends Ctrl-C to both processes.
    # A busy trainer may leave the pipe full, so a thread writes to it.
    with changes, ThreadPoolExecutor(1) as sender, suppress(EOFError, BrokenPipeError):
        desk = Desk(news.recv(), lambda change: sender.submit(changes.send, change))
        desk.receive(news.recv())
        asyncio.run(_run(listener, keys, desk, news))


async def _run(listener: socket.socket, keys: Keys, desk: Desk, news: Connection) -> None:
    loop, ended = asyncio.get_running_loop(), asyncio.Event()

    def relay() -> None:
        with suppress(EOFError, OSError):
            while True:
                loop.call_soon_threadsafe(desk.receive, news.recv())
        loop.call_soon_threadsafe(ended.set)

    state = {"desk": desk, "keys": keys}
    routes = {
        "/": _Index,
        r"/static/([a-z]+\.(css|js|svg))": _Static,
        f"/modes/({'|'.join(MODES)})": _Mode,
        r"/images/(\d{1,18})/(\d{1,4})": _Image,
        ".*": _Unknown,
    }
    application = Application(
        [(path, handler, state) for path, handler in routes.items()],
        log_function=lambda _: None,  # Each address holds the token.
    )
    server = HTTPServer(application, max_body_size=_MOST_REQUEST_BYTES)
    listener.setblocking(False)
    server.add_socket(listener)
    threading.Thread(target=relay, daemon=True).start()
    if keys.launch:  # In a thread, since a browser within the terminal would not return.
        address = f"{address_of(listener)}?launch={keys.launch}"
        threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
    await ended.wait()
    server.stop()
