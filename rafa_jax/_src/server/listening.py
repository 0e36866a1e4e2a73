"""Takes the port, compiles, and only then listens."""

import gc
import socket
import sys

import uvicorn

from rafa_jax._src.server.app import make_app
from rafa_jax._src.server.guards import collecting_notices
from rafa_jax._src.server.service import Service
from rafa_jax._src.server.warming import warm
from rafa_jax._src.support.errors import InputError, notice
from rafa_jax._src.support.files import brief


def serve(service: Service, host: str, port: int, max_bytes: int, root_path: str) -> None:
    with _bound(host, port) as listener:
        app = make_app(service, max_bytes, root_path)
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
        # An access log would hold whatever a client puts in an address.
        uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False)).run([listener])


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
