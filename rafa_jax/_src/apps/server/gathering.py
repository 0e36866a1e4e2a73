"""Small requests that arrive together are answered together, since a thread or a batch costs more than one of them."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

from rafa_jax._src.apps.server.messages import Batch, Predictions
from rafa_jax._src.core.batch import FEW_ROWS

Body = TypeVar("Body")
Reply = TypeVar("Reply")
PATIENCE_SECONDS = 0.25


class Gatherer(Generic[Body, Reply]):
    """No request waits for company: those that arrive while one group is answered make up the next.

    A request is answered `alone` if it has waited too long for its turn, or if `together` fails or has no reply for it.
    """

    def __init__(
        self,
        alone: Callable[[Body], Awaitable[Reply]],
        together: Callable[[Sequence[Body]], Awaitable[Sequence[Reply | None]]],
        belong_together: Callable[[Sequence[Body]], bool],
    ) -> None:
        self._alone = alone
        self._together = together
        self._belong_together = belong_together
        self._waiting: dict[asyncio.Future[Reply | None], Body] = {}
        self._worker: asyncio.Task[None] | None = None

    async def __call__(self, body: Body) -> Reply:
        share: asyncio.Future[Reply | None] = asyncio.get_running_loop().create_future()
        self._waiting[share] = body
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        await asyncio.wait([share], timeout=PATIENCE_SECONDS)
        reply = await share if self._waiting.pop(share, None) is None else None
        return await self._alone(body) if reply is None else reply

    async def _work(self) -> None:
        while self._waiting:
            group: dict[asyncio.Future[Reply | None], Body] = {}
            for share, body in list(self._waiting.items()):
                if not group or self._belong_together([*group.values(), body]):
                    group[share] = self._waiting.pop(share)
            replies: Sequence[Reply | None] = [None] * len(group)
            with contextlib.suppress(Exception):  # Alone, the request that caused it fails again, and only that one.
                replies = await self._together(list(group.values()))
            for share, reply in zip(group, replies, strict=True):
                if not share.cancelled():
                    share.set_result(reply)


def make_one_batch(batches: Sequence[Batch]) -> bool:
    """Whether they have the same options, and fit the program that would serve each alone."""
    first, last = ((batch.known, batch.probabilities, batch.causes) for batch in (batches[0], batches[-1]))
    return first == last and sum(len(batch.rows) for batch in batches) <= FEW_ROWS


async def as_one_batch(
    predict: Callable[[Batch], Awaitable[Predictions]], batches: Sequence[Batch]
) -> Sequence[Predictions | None]:
    found = await predict(batches[0].model_copy(update={"rows": [row for batch in batches for row in batch.rows]}))
    if len(batches) == 1:
        return [found]
    if found.notices:  # A notice may quote any row, which only its own client may see.
        return [None] * len(batches)
    rows = iter(found.rows)
    return [Predictions(rows=[next(rows) for _ in batch.rows]) for batch in batches]
