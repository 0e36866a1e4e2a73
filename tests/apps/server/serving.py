"""A real server on a loopback port, in a thread so that it shares the tests' compiled programs."""

import contextlib
import socket
import threading

import httpx

from rafa_jax._src.apps.server.app import make_app
from rafa_jax._src.apps.server.listening import server_of
from rafa_jax._src.apps.server.service import Service

MAX_BYTES = 50_000


@contextlib.contextmanager
def serving(model, root_path="", allowed_hosts=(), **rules):
    server = server_of(make_app(Service(model, model._schema, rules), MAX_BYTES, root_path, allowed_hosts))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


def connected(address):
    return httpx.Client(base_url=address, trust_env=False, timeout=120)
