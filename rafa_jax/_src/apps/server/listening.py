"""Takes the port, compiles the step of a case, and listens. The other programs are compiled meanwhile."""

import asyncio
import concurrent.futures
import contextlib
import gc
import socket
import sys
from collections.abc import Callable, Iterator, Sequence

import h11
import uvicorn
from fastapi import FastAPI
from uvicorn.protocols.http.h11_impl import H11Protocol

from rafa_jax._src.apps.server.app import make_app
from rafa_jax._src.apps.server.messages import Turn
from rafa_jax._src.apps.server.middleware import collecting_notices
from rafa_jax._src.apps.server.service import Service
from rafa_jax._src.apps.server.warming import rehearsals
from rafa_jax._src.support.errors import InputError, notice
from rafa_jax._src.support.files import brief

PATIENCE_SECONDS = 15.0
_LEAST_BYTES_A_SECOND = 1000


def serve(service: Service, host: str, port: int, max_bytes: int, root_path: str, allowed_hosts: Sequence[str]) -> None:
    with _bound(host, port) as listener, _in_the_background() as later:
        app = make_app(service, max_bytes, root_path, [host, *allowed_hosts])
        print("Compiling...", file=sys.stderr, flush=True)
        with collecting_notices():
            service.advance(Turn())
        gc.freeze()
        gc.set_threshold(2000)  # The commands collect garbage rarely, which suits a short run only.
        for work in (*rehearsals(service), gc.collect, gc.freeze):
            later.submit(_quietly, work)
        listener.listen()
        address, port = listener.getsockname()[:2]
        if not address.startswith("127.") and address != "::1":
            notice(
                "The server has no log-in and no encryption, and other machines can reach it; put a proxy before it."
            )
        print(f"Serving on http://{f'[{address}]' if ':' in address else address}:{port}/", file=sys.stderr, flush=True)
        server_of(app).run([listener])


@contextlib.contextmanager
def _in_the_background() -> Iterator[concurrent.futures.Executor]:
    pool = concurrent.futures.ThreadPoolExecutor(1)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def _quietly(work: Callable[[], object]) -> None:
    with collecting_notices():
        work()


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
