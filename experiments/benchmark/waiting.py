"""How long a user waits on thyroid: for `rafa fit`, a live step and the server. Each runs in a process of its own."""

import concurrent.futures
import contextlib
import http.client
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from experiments.benchmark.serving import Message, listening, posted
from rafa_jax import InputError

_HERE = Path(__file__).parents[2]
_CLIENTS = 16
_LOAD_SECONDS = 4.0
_SETTLING_SECONDS = 15.0  # For what the server compiles after it has begun to listen.
_LIVE_STEP = """
import sys, time, pandas, rafa_jax
model, rows = rafa_jax.load(sys.argv[1]), pandas.read_csv(sys.argv[2]).head(500).to_dict("records")
for _ in range(6):
    began, alarms = time.perf_counter(), []
    for row in rows:
        case = model.start()
        while (feature := case.next_feature) is not None:
            case = case.observe(feature, row[feature])
            alarms.append(case.is_ood)
    print(1000 * (time.perf_counter() - began) / len(alarms))
"""


class _Checkout:
    """A copy of the project, with its own model and kept programs under `scratch`."""

    def __init__(self, root: Path, scratch: Path) -> None:
        self._root = root
        self._scratch = scratch
        self._caches = itertools.count()
        self.model = str(scratch / "model")
        try:
            entry = tomllib.loads((root / "pyproject.toml").read_text(encoding="utf-8"))["project"]["scripts"]["rafa"]
        except (OSError, KeyError) as error:
            raise InputError(f"{root} is no checkout of this project; make one with git worktree add.") from error
        self.rafa = [sys.executable, "-c", "import sys, {0}; sys.exit({0}.{1}())".format(*entry.split(":"))]
        self.forget_programs()

    def forget_programs(self) -> None:
        own = {"PYTHONPATH": str(self._root), "XDG_CACHE_HOME": str(self._scratch / f"cache{next(self._caches)}")}
        kept = {name: value for name, value in os.environ.items() if "CACHE" not in name and name != "XLA_FLAGS"}
        self.options = {"cwd": self._root, "env": kept | own}

    def output(self, *command: object) -> str:
        return subprocess.check_output(list(map(str, command)), text=True, stderr=subprocess.DEVNULL, **self.options)  # type: ignore[call-overload]

    def seconds(self, *command: object) -> float:
        began = time.perf_counter()
        self.output(*command)
        return time.perf_counter() - began


def _case(connection: http.client.HTTPConnection, row: Message) -> Iterator[None]:
    body: Message = {}
    while True:
        reply = posted(connection, "/case", body)
        yield
        if (feature := reply["next_feature"]) is None:
            return
        body = {"case": reply["case"], "feature": feature, "value": row[feature]}


def _prediction(connection: http.client.HTTPConnection, row: Message) -> Iterator[None]:
    posted(connection, "/predict", {"rows": [row]})
    yield


def _requests_per_second(port: int, rows: list[Message], requests: Callable[..., Iterator[None]]) -> float:
    def client(first: int) -> int:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            replies = (reply for row in itertools.cycle(rows[first::_CLIENTS]) for reply in requests(connection, row))
            return sum(1 for _ in itertools.takewhile(lambda _: time.perf_counter() < end, replies))

    end = time.perf_counter() + _LOAD_SECONDS
    with concurrent.futures.ThreadPoolExecutor(_CLIENTS) as pool:
        return sum(pool.map(client, range(_CLIENTS))) / _LOAD_SECONDS


def _waits(checkout: _Checkout, data: Path) -> dict[str, float]:
    options = ["--target=diagnosis", f"--costs={data / 'costs.csv'}", "--budget=70", "--error_cost=1000"]
    fit = [*checkout.rafa, "fit", data / "train.csv", *options, f"--out={checkout.model}"]
    checkout.forget_programs()
    found = {"seconds/fit": checkout.seconds(*fit), "seconds/fit_again": checkout.seconds(*fit)}
    passes = checkout.output(sys.executable, "-c", _LIVE_STEP, checkout.model, data / "test.csv").split()
    found["milliseconds/live_step"] = float(np.median(np.array(passes[1:], float)))
    rows = json.loads(pd.read_csv(data / "test.csv").drop(columns="diagnosis").to_json(orient="records"))
    checkout.forget_programs()
    began = time.perf_counter()
    with listening([*checkout.rafa, "serve", checkout.model], **checkout.options) as (_, port):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            posted(connection, "/case", {})
        found["seconds/first_answer"] = time.perf_counter() - began
        time.sleep(_SETTLING_SECONDS)
        found["requests_per_second/case"] = _requests_per_second(port, rows, _case)
        found["requests_per_second/predict"] = _requests_per_second(port, rows, _prediction)
    return found


def waits(data_dir: Path, against: str, repeats: int) -> dict[str, float]:
    """Medians. `against` is the folder of another checkout, which takes turns with this one."""
    roots = {"": _HERE} | ({"other_": Path(against).resolve()} if against else {})
    with tempfile.TemporaryDirectory() as scratch:
        checkouts = {name: _Checkout(root, Path(scratch, f"{name}work")) for name, root in roots.items()}
        turns = [
            {name + key: value for name, each in checkouts.items() for key, value in _waits(each, data_dir).items()}
            for _ in range(repeats)
        ]
    found = {key: float(np.median([turn[key] for turn in turns])) for key in turns[0]}
    for key in [key for key in found if f"other_{key}" in found]:
        ratio = found[f"other_{key}"] / found[key]
        found[f"times_as_fast/{key.partition('/')[2]}"] = 1 / ratio if "per_second" in key else ratio
    return found
