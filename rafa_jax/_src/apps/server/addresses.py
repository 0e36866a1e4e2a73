"""The names and the path under which the server answers."""

import contextlib
import fnmatch
import ipaddress
import urllib.parse
from collections.abc import Collection, Iterable

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from rafa_jax._src.apps.server.guards import refused

_UNKNOWN_HOST = "The server does not answer to this host name; start it with --allowed_hosts and that name."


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
