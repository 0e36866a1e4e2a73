"""Drops a connection whose request stalls. uvicorn by itself waits for headers and bodies for ever."""

import asyncio

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

PATIENCE_SECONDS = 15.0
_LEAST_BYTES_A_SECOND = 1000


class ImpatientProtocol(H11Protocol):
    """Each byte earns a little more time, so a slow upload arrives and a trickle does not hold the connection."""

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
