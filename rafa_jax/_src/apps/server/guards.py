"""What stands between a request and the routes: a limit on its size, and a log that never holds a user's value."""

import contextlib
import contextvars
import json
import logging
import traceback
from collections.abc import Iterable, Iterator
from typing import Any

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rafa_jax._src.support.errors import logger

_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff", "Referrer-Policy": "no-referrer"}
_notices: contextvars.ContextVar[list[str] | None] = contextvars.ContextVar("notices", default=None)


def refused(status: int, problems: Iterable[tuple[Iterable[Any], str, str]]) -> Response:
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
