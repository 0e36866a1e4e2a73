"""Takes the port, compiles, and only then listens."""

import asyncio
import gc
import socket
import sys
from collections.abc import Sequence

import h11
import uvicorn
from fastapi import FastAPI
from uvicorn.protocols.http.h11_impl import H11Protocol

from rafa_jax._src.apps.server.app import make_app
from rafa_jax._src.apps.server.middleware import collecting_notices
from rafa_jax._src.apps.server.service import Service
from rafa_jax._src.apps.server.warming import warm
from rafa_jax._src.support.errors import InputError, notice
from rafa_jax._src.support.files import brief

PATIENCE_SECONDS = 15.0
_LEAST_BYTES_A_SECOND = 1000


def serve(service: Service, host: str, port: int, max_bytes: int, root_path: str, allowed_hosts: Sequence[str]) -> None:
    with _bound(host, port) as listener:
        app = make_app(service, max_bytes, root_path, [host, *allowed_hosts])
        print("Compiling...", file=sys.stderr, flush=True)
        with collecting_notices():
            warm(service)
        # The commands collect garbage rarely, which suits a short run only.
        gc.collect()
        gc.freeze()
        gc.set_threshold(2000)
        listener.listen()
        address, port = listener.getsockname()[:2]
        if not address.startswith("127.") and address != "::1":
            notice(
                "The server has no log-in and no encryption, and other machines can reach it; put a proxy before it."
            )
        print(f"Serving on http://{f'[{address}]' if ':' in address else address}:{port}/", file=sys.stderr, flush=True)
        server_of(app).run([listener])


def server_of(app: FastAPI) -> uvicorn.Server:
    """An access log would hold whatever a client puts in an address."""
    return uvicorn.Server(uvicorn.Config(app, http=ImpatientProtocol, ws="none", log_level="warning", access_log=False))


def _bound(host: str, port: int) -> socket.socket:
    """A port that is taken is reported before the wait for the compiler."""
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, sys.platform != "win32")
        listener.bind(address)
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"Cannot listen on {host}:{port} ({brief(error)}); choose another --port or --host."
        ) from error
    return listener


class ImpatientProtocol(H11Protocol):
    """Drops a connection whose request stalls. uvicorn by itself waits for headers and bodies for ever.

    Each byte earns a little more time, so a slow upload arrives and a trickle does not hold the connection.
    """

    _drop: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._watch()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self._watch(len(data))

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._watch()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._stop_watching()

    def _watch(self, received: int = 0) -> None:
        deadline = self.loop.time() + PATIENCE_SECONDS
        if self._drop is not None:
            deadline = min(deadline, self._drop.when() + received / _LEAST_BYTES_A_SECOND)
        self._stop_watching()
        if self.conn.their_state in (h11.IDLE, h11.SEND_BODY):  # Otherwise the client is the one who waits.
            self._drop = self.loop.call_at(deadline, self.transport.close)

    def _stop_watching(self) -> None:
        if self._drop is not None:
            self._drop.cancel()
        self._drop = None
