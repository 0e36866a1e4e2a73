import collections
import dataclasses
import enum
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.core import FrozenDict
from hypothesis import given
from hypothesis import strategies as st

import rafa_jax as rafa
from rafa_jax._src.model import storage
from tests.model.test_rules import ROWS, build


class Pair(NamedTuple):
    left: Any
    right: Any


class Side(enum.IntEnum):
    LEFT = 1


class Holding(rafa.Policy):
    held: Any


class Doubling(rafa.Policy):
    held: int

    def __post_init__(self):
        object.__setattr__(self, "held", 2 * self.held)


class Asking(rafa.Policy):
    unkept: dataclasses.InitVar[int]


def reopened(value):
    return storage.from_bytes(storage.to_bytes({"policy": Holding(value)}))[0]["policy"].held


PLAIN = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3) | st.just(Side.LEFT)
KEYS = PLAIN | st.tuples(PLAIN, PLAIN) | st.sampled_from(["type", "dict", "array", "key", "dtype"])


def containers(inner):
    dicts = st.dictionaries(KEYS, inner, max_size=3)
    lists = st.lists(inner, max_size=3)
    return lists | lists.map(tuple) | st.builds(Pair, inner, inner) | dicts | dicts.map(collections.OrderedDict)


@given(st.recursive(PLAIN, containers, max_leaves=8))
def test_plain_values_come_back_with_their_types_and_order(value):
    assert repr(reopened(value)) == repr(value)


@pytest.mark.parametrize("value", [{2: "a", 10: "b"}, {1, "a"}, frozenset({(1, 2)}), FrozenDict({"a": {"b": 1}})])
def test_other_containers_come_back(value):
    assert reopened(value) == value and type(reopened(value)) is type(value)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float8_e4m3fn, jnp.float8_e5m2, jnp.int4, jnp.complex64, bool])
def test_arrays_keep_their_dtypes(dtype):
    host = np.arange(6).reshape(2, 3).astype(dtype)
    for value in (host, host.T, host[:0], jax.device_put(host), jax.device_put(host[1, 1]), host[1, 1]):
        found = reopened(value)
        assert np.asarray(found).dtype == value.dtype and np.array_equal(found, value)
        assert isinstance(found, jax.Array) == isinstance(value, jax.Array)


@pytest.mark.parametrize("generator", ["threefry2x32", "rbg"])
def test_a_key_draws_what_it_drew(generator):
    key = jax.random.key(3, impl=generator)
    assert jax.random.uniform(reopened(key)) == jax.random.uniform(key)


def endless():
    (items := []).append(items)
    return items


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.array([{}], object),
        lambda: np.ma.masked_equal([1, 2], 1),
        lambda: functools.partial(print),
        lambda: collections.defaultdict(list),
        lambda: Doubling(1),
        lambda: Asking(1),
        endless,
    ],
)
def test_what_would_not_come_back_is_refused_and_nothing_is_written(make, tmp_path):
    with pytest.raises(rafa.InputError, match="saved"):
        storage.save(tmp_path / "model", {"policy": Holding(make())})
    assert not list(tmp_path.iterdir())


def test_editing_info_keeps_saved_cases(tmp_path):
    model = build("own_own")
    saved = model.start().observe("age", ROWS.age.mean()).to_json()
    model.info["wards"] = {3: ["east"]}
    model.save(tmp_path)
    loaded = rafa.load(tmp_path)
    assert loaded.info["wards"] == {3: ["east"]} and len(loaded.resume(saved).history) == 1
    with pytest.raises(rafa.InputError, match="another model"):
        build("fixed_mlp").resume(saved)
