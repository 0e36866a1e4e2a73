"""What is chosen for an accelerator, tried on the CPU."""

import re
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct

from experiments.benchmark import scaling
from rafa_jax._src.core import platform, sharding
from rafa_jax._src.core.precision import full_precision
from rafa_jax._src.core.sharding import Devices
from rafa_jax._src.support.errors import kept_notices, notice
from rafa_jax.methods import Schedule
from rafa_jax.training import Driver, descend

X = np.random.default_rng(0).normal(size=(700, 3)).astype(np.float32)


class Line(struct.PyTreeNode):
    params: jax.Array


@pytest.fixture
def accelerator(monkeypatch):
    return lambda: monkeypatch.setattr(platform, "tuning", lambda: platform.ACCELERATOR)


def noisy_loss(key, line, shared, batch):
    exact = full_precision(jnp.matmul)(batch[0], shared)
    return ((batch[0] @ line.params - exact + jax.random.normal(key)) ** 2).mean(), {}


def test_several_updates_in_a_call_give_the_weights_of_one_at_a_time(accelerator, monkeypatch):
    calls = []
    feed = Driver.feed
    monkeypatch.setattr(Driver, "feed", lambda *given: calls.append(given[2]) or feed(*given))

    def trained():
        return descend(Driver(0), "line", Schedule(203, 8, 0.1), noisy_loss, Line(np.zeros(3, "f")), X[0], (X,)).params

    expected = trained()
    calls.clear()
    accelerator()
    np.testing.assert_allclose(trained(), expected, atol=1e-5)
    assert len(calls) == 21 and calls[-1] == range(200, 203)


def test_only_a_networks_own_products_give_up_precision_and_nothing_returns_to_the_host(accelerator):
    accelerator()
    recorder = scaling.Recorder()
    descend(recorder, "line", Schedule(200, 8), noisy_loss, Line(np.zeros(3, "f")), X[0], (X,))
    stage, state, shared, data = recorder.stages["line"]
    key, steps, batch = recorder.feed(stage, range(10), data)
    traced = recorder.compile(stage).trace(key, steps, state, shared, batch)
    for device in ("cuda", "tpu"):
        program = traced.lower(lowering_platforms=(device,)).as_text()
        assert sorted(re.findall(r"dot_general.*precision = \[(\w+)", program)) == ["HIGH", "HIGH", "HIGHEST"]
        assert not re.search("callback|infeed|outfeed|stablehlo.(send|recv)", program)


@pytest.mark.parametrize(("rows", "size"), [(30, 4), (700, 64)])
def test_many_rows_go_in_larger_chunks(accelerator, rows, size):
    accelerator()
    found, sizes = Devices.local().map_rows(lambda a, x: (a * x, jnp.full(len(x), len(x))), np.float32(2), X[:rows], 4)
    assert (found == 2 * X[:rows]).all() and set(sizes) == {size}


def test_tasks_side_by_side_keep_their_order_their_notices_and_their_errors(monkeypatch):
    monkeypatch.setattr(sharding, "cores", lambda: 2)
    both = threading.Barrier(2, timeout=60)

    def task(name):
        both.wait()
        notice(name)
        return name, threading.current_thread()

    with kept_notices() as notices:
        first, second = Devices.local().side_by_side([lambda: task("a"), lambda: task("b")])
    assert first == ("a", threading.current_thread()) and second[0] == "b" and sorted(notices) == ["a", "b"]
    with pytest.raises(ZeroDivisionError):
        Devices.local().side_by_side([both.wait, lambda: both.wait() / 0])
