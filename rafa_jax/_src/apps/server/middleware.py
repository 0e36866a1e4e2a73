"""What stands between a request and the routes: its host name, its size, its root path, and a log free of values."""

import contextlib
import contextvars
import fnmatch
import ipaddress
import json
import logging
import traceback
import urllib.parse
from collections.abc import Collection, Iterable, Iterator

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rafa_jax._src.support.errors import logger

_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff", "Referrer-Policy": "no-referrer"}
_UNKNOWN_HOST = "The server does not answer to this host name; start it with --allowed_hosts and that name."
_notices: contextvars.ContextVar[list[str] | None] = contextvars.ContextVar("notices", default=None)


def refused(status: int, problems: Iterable[tuple[Iterable[str | int], str, str]]) -> Response:
    """FastAPI's shape for errors, from each problem's place, message and type."""
    detail = [{"loc": list(place), "msg": message, "type": kind} for place, message, kind in problems]
    return Response(json.dumps({"detail": detail}), status, media_type="application/json")


class Guard:
    """Refuses a body of more than `max_bytes` as soon as that is known, and logs a failure without its message."""

    def __init__(self, app: ASGIApp, max_bytes: int) -> None:
        self._app = app
        self._max_bytes = max_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        body = await self._body(scope, receive)
        if body is None:
            message = f"The body is above the limit of {self._max_bytes:,} bytes; send fewer rows at a time."
            return await refused(413, [(["body"], message, "too_large")])(scope, receive, send)
        if body[-1]["type"] == "http.disconnect":
            return None

        async def replay() -> Message:
            return body.pop(0) if body else await receive()

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        try:
            await self._app(scope, replay, with_headers)
        except Exception as error:
            frames = "".join(traceback.format_tb(error.__traceback__))
            logger.error("A request failed with %s:\n%s", type(error).__name__, frames)
            await refused(500, [([], "The server failed; its log says where.", "server_error")])(scope, receive, send)

    async def _body(self, scope: Scope, receive: Receive) -> list[Message] | None:
        """None if it is too long."""
        if int(Headers(scope=scope).get("content-length", 0)) > self._max_bytes:
            return None
        parts = [await receive()]
        size = len(parts[0].get("body", b""))
        while size <= self._max_bytes and parts[-1].get("more_body"):
            parts.append(await receive())
            size += len(parts[-1].get("body", b""))
        return parts if size <= self._max_bytes else None


def _divert(record: logging.LogRecord) -> bool:
    notices = _notices.get()
    if notices is not None:
        notices.append(record.getMessage())
    return notices is None


@contextlib.contextmanager
def collecting_notices() -> Iterator[list[str]]:
    """A notice may quote a value, so it goes to the client and not to the log."""
    logger.addFilter(_divert)
    notices: list[str] = []
    token = _notices.set(notices)
    try:
        yield notices
    finally:
        _notices.reset(token)


def host_name(text: str) -> str:
    """Without its port. Empty if the text is not just a host and a port."""
    with contextlib.suppress(ValueError):
        parts = urllib.parse.urlsplit(f"//{text}")
        if parts.netloc == text and "@" not in text:
            return (parts.hostname or "").removesuffix(".")
    return ""


class KnownHosts:
    """Another site can point its own name at this machine, and its pages could then read the replies. It cannot do
    that with `localhost` or a numeric address, so those always pass.
    """

    def __init__(self, app: ASGIApp, allowed: Iterable[str]) -> None:
        self._app = app
        self._patterns = ["localhost", *map(host_name, allowed)]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Only programs leave the header out.
        if scope["type"] != "http" or self._knows(host_name(Headers(scope=scope).get("host", "localhost"))):
            return await self._app(scope, receive, send)
        await refused(400, [(["header", "host"], _UNKNOWN_HOST, "unknown_host")])(scope, receive, send)

    def _knows(self, name: str) -> bool:
        try:
            ipaddress.ip_address(name)
        except ValueError:
            return bool(name) and any(fnmatch.fnmatchcase(name, pattern) for pattern in self._patterns)
        return True


class UnderRoot:
    """Some proxies take the root off a path and some do not. Starlette finds its mounts only with the root on.

    `entries` are the first parts of the routes, which tell the two apart even for a root such as `/model`.
    """

    def __init__(self, app: ASGIApp, root: str, entries: Collection[str]) -> None:
        self._app = app
        self._root = root
        self._entries = entries

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            scope = {**scope, "root_path": self._root, "path": self._root + self._route(scope["path"])}
        await self._app(scope, receive, send)

    def _route(self, path: str) -> str:
        if path == self._root and path[1:] not in self._entries:
            return "/"
        rest = path.removeprefix(f"{self._root}/")
        return f"/{rest}" if rest != path and rest.partition("/")[0] in self._entries else path
