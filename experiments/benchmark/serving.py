"""Many clients walk cases through `rafa serve` at once. Their answers must be those of `Model.acquire`."""

import concurrent.futures
import contextlib
import dataclasses
import http.client
import itertools
import json
import subprocess
import sys
import tempfile
import time
import urllib.parse
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import rafa_jax as rafa
from rafa_jax.training import Count, Settings

_TRAINING_ROWS = 1000
_CASES = 1000
_ROUNDS = 10
_PATIENCE = 120
Message = dict[str, Any]  # A JSON object.


@dataclasses.dataclass(frozen=True)
class ServingConfig(Settings):
    """`clients` each keep one connection, and together send at least `requests`."""

    clients: Count = 32
    requests: Count = 10_000


@dataclasses.dataclass
class _Tally:
    seconds: list[float] = dataclasses.field(default_factory=list)
    errors: list[str] = dataclasses.field(default_factory=list)
    agreements: list[bool] = dataclasses.field(default_factory=list)


def _problem(seed: int) -> tuple[rafa.Model, pd.DataFrame]:
    """A priced table with blanks and a category, on which cases stop after different numbers of tests."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(_TRAINING_ROWS + _CASES, 11)).round(3)).add_prefix("test")
    y = np.digitize(table.iloc[:, :5] @ [3, 2, 1, 1, 1], [-2, 2])
    table["ward"] = np.where(table.test0 + rng.normal(size=len(y)) > 0, "north", "south")
    table = table.mask(rng.random(table.shape) < 0.05)
    costs = dict(zip(table, itertools.cycle([3, 1, 2])))
    model = rafa.fit(table[:_TRAINING_ROWS], y[:_TRAINING_ROWS], costs=costs, budget=12, error_cost=60, seed=seed)
    return model, table[_TRAINING_ROWS:]


@contextlib.contextmanager
def listening(command: Sequence[str], **options: Any) -> Iterator[tuple[int, int]]:
    """The process and the loopback port of a `rafa serve` command. The `options` are those of `Popen`."""
    with subprocess.Popen([*command, "--port=0"], stderr=subprocess.PIPE, text=True, **options) as server:
        try:
            assert server.stderr is not None
            said = ""
            while not said.startswith("Serving"):
                if not (line := server.stderr.readline()):
                    raise rafa.InputError(f"rafa serve did not start. It said: {said}")
                said = line
            # A full pipe would block the server.
            concurrent.futures.ThreadPoolExecutor(1).submit(sys.stderr.writelines, server.stderr)
            yield server.pid, urllib.parse.urlsplit(said.split()[-1]).port or 0
        finally:
            server.terminate()
            server.wait()


@contextlib.contextmanager
def _server(model: rafa.Model) -> Iterator[tuple[int, int]]:
    with tempfile.TemporaryDirectory() as scratch:
        model.save(Path(scratch, "model"))
        with listening([str(Path(sys.executable).with_name("rafa")), "serve", f"{scratch}/model"]) as server:
            yield server


def posted(connection: http.client.HTTPConnection, route: str, body: Message) -> Message:
    connection.request("POST", route, json.dumps(body).encode(), {"Content-Type": "application/json"})
    response = connection.getresponse()
    text = response.read()
    if response.status != 200:
        raise http.client.HTTPException(f"status {response.status}")
    return json.loads(text)


def _resident_megabytes(process: int) -> float:
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(process)])) / 1024


def _walk(connection: http.client.HTTPConnection, row: Message, tally: _Tally) -> Message:
    body: Message = {}
    bought: list[str] = []
    while True:
        began = time.perf_counter()
        try:
            reply = posted(connection, "/case", body)
        finally:
            tally.seconds.append(time.perf_counter() - began)
        if (feature := reply["next_feature"]) is None:
            return reply | {"bought": bought}
        bought += [feature] * (row[feature] is not None)
        body = {"case": reply["case"], "feature": feature, "value": row[feature]}


def _agrees(reply: Message, model: rafa.Model, result: rafa.Result, row: int) -> bool:
    return (
        reply["bought"] == [model.features[i] for i in result.order[row] if i >= 0]
        and all(reply[key] == getattr(result, key)[row] for key in ("prediction", "spent", "stop_reason", "is_ood"))
        and np.allclose(reply["probabilities"], result.probabilities[row], atol=1e-3)
    )


def under_load(config: ServingConfig, seed: int) -> dict[str, float]:
    """The server's memory is read after each tenth of the requests."""
    model, table = _problem(seed)
    result = model.acquire(table)
    rows = json.loads(table.to_json(orient="records"))
    numbers = itertools.count()
    tally = _Tally()

    def client(port: int, requests: float) -> None:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=_PATIENCE)) as connection:
            while len(tally.seconds) < requests:
                row = next(numbers) % len(rows)
                try:
                    tally.agreements.append(_agrees(_walk(connection, rows[row], tally), model, result, row))
                except (OSError, http.client.HTTPException) as error:
                    tally.errors.append(repr(error))
                    return

    with _server(model) as (process, port), concurrent.futures.ThreadPoolExecutor(config.clients) as pool:
        megabytes = [_resident_megabytes(process)]
        began = time.perf_counter()
        for requests in np.linspace(0, config.requests, _ROUNDS + 1)[1:]:
            list(pool.map(client, [port] * config.clients, [requests] * config.clients))
            megabytes.append(_resident_megabytes(process))
        seconds = time.perf_counter() - began
    median, slow = 1000 * np.quantile(tally.seconds, [0.5, 0.99])
    return {
        "serving/clients": config.clients,
        "serving/requests": len(tally.seconds),
        "serving/errors": len(tally.errors),
        "serving/cases": len(tally.agreements),
        "serving/cases_unlike_the_batch": tally.agreements.count(False),
        "serving/requests_per_second": len(tally.seconds) / seconds,
        "milliseconds/request_median": median,
        "milliseconds/request_99th_percentile": slow,
    } | {f"megabytes/server_at_{tenth}0_percent": megabytes[tenth] for tenth in (1, 5, 10)}
