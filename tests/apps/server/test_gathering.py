import asyncio
import concurrent.futures
import functools

import pytest

from rafa_jax._src.apps.server import gathering
from rafa_jax._src.apps.server.gathering import Gatherer, as_one_batch, make_one_batch
from rafa_jax._src.apps.server.messages import Batch, Predictions
from rafa_jax._src.apps.server.service import Service
from tests.apps.server.serving import connected
from tests.apps.server.test_routes import ROWS


def gathered(batches):
    """The replies to requests that arrive at once, and the sizes of the batches that were predicted."""
    sizes = []

    async def predict(batch):
        sizes.append(len(batch.rows))
        if any("bad" in row for row in batch.rows):
            raise KeyError
        return Predictions(rows=batch.rows, notices=[row["odd"] for row in batch.rows if "odd" in row])

    async def main():
        gatherer = Gatherer(predict, functools.partial(as_one_batch, predict), make_one_batch)
        return await asyncio.gather(*map(gatherer, batches), return_exceptions=True)

    return asyncio.run(main()), sizes


def test_requests_with_the_same_options_share_a_batch_and_get_their_own_rows():
    batches = [Batch(rows=[{"a": i}] * (1 + i % 2), causes=i == 2) for i in range(8)]
    replies, sizes = gathered(batches)
    assert [reply.rows for reply in replies] == [batch.rows for batch in batches] and sizes == [8, 1, 3]


def test_a_notice_or_an_error_reaches_only_the_client_that_caused_it():
    replies, _ = gathered([Batch(rows=[{"a": 1}]), Batch(rows=[{"odd": "secret"}])])
    assert [reply.notices for reply in replies] == [[], ["secret"]]
    replies, _ = gathered([Batch(rows=[{"bad": 1}]), Batch(rows=[{"a": 1}])])
    assert isinstance(replies[0], KeyError) and replies[1].rows == [{"a": 1}]


def test_a_request_passes_a_group_that_takes_long(monkeypatch):
    monkeypatch.setattr(gathering, "PATIENCE_SECONDS", 0.0)

    async def main():
        released = asyncio.Event()

        async def alone(body):
            released.set()
            return body

        async def together(bodies):
            await released.wait()
            return [-body for body in bodies]

        gatherer = Gatherer(alone, together, lambda bodies: False)
        return await asyncio.wait_for(asyncio.gather(gatherer(1), gatherer(2)), 60)

    assert asyncio.run(main()) == [-1, 2]


@pytest.mark.parametrize(("cell", "shares"), [(1.2, True), (None, True), ("1,200", False), (True, False)])
def test_a_cell_that_other_rows_help_to_read_is_never_gathered(model, cell, shares):
    assert Service(model, model._schema, {}).may_share(Batch(rows=[ROWS[0] | {"age": cell}])) == shares


def test_clients_at_once_get_the_replies_that_they_get_in_turn(address):
    def reply(request):
        with connected(address) as client:
            response = client.post(request[0], json=request[1])
            return response.status_code, response.json()

    requests = [("/predict", {"rows": [row], "probabilities": True}) for row in [*ROWS, ROWS[0] | {"age": "old"}]]
    requests += [("/case", {"known": {"age": age}}) for age in (30, "<40", "old", 70)]
    expected = list(map(reply, requests))
    with concurrent.futures.ThreadPoolExecutor(len(requests)) as pool:
        assert list(pool.map(reply, requests)) == expected
