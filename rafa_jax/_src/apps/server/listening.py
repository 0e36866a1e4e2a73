"""Takes the port, compiles, and only then listens."""

import gc
import socket
import sys
from collections.abc import Sequence

import uvicorn
from fastapi import FastAPI

from rafa_jax._src.apps.server.app import make_app
from rafa_jax._src.apps.server.connections import ImpatientProtocol
from rafa_jax._src.apps.server.guards import collecting_notices
from rafa_jax._src.apps.server.service import Service
from rafa_jax._src.apps.server.warming import warm
from rafa_jax._src.support.errors import InputError, notice
from rafa_jax._src.support.files import brief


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
