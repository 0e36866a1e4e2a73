"""Items that are numbers, and functions that look their values up and note every call."""

import functools

import numpy as np
import pandas as pd

import rafa_jax as rafa
from tests.helpers import Teacher

COUNT = 300
_rng = np.random.default_rng(0)
_y = _rng.integers(3, size=COUNT)
LABELS = np.array(["cat", "dog", "owl"])[_y]
ITEMS = list(range(COUNT))
_embeddings = (_rng.normal(size=(COUNT, 40)) + 0.45 * _rng.normal(size=(3, 40))[_y]).astype("f")
_guesses = np.where(_rng.random(COUNT) < 0.8, LABELS, _rng.choice(LABELS, COUNT)).tolist()
VALUES = {
    "size": [None if i % 7 == 0 else float(size) for i, size in enumerate(_y + _rng.normal(size=COUNT))],
    "colour": list(_rng.normal(size=(COUNT, 3)) + np.eye(3)[_y]),
    "embedding": [None if i % 5 == 0 else vector for i, vector in enumerate(_embeddings)],
    "expert": [
        None if i % 5 == 0 else {"answer": guess, "sure": float(_rng.random())} for i, guess in enumerate(_guesses)
    ],
}
TABLE = pd.DataFrame({name: pd.Series(values) for name, values in VALUES.items()})
PRICES = pd.DataFrame(
    {
        "feature": list(VALUES),
        "cost": [0.5, 1, 3, 2],
        "requires": [None, None, None, "embedding"],
        "fee_name": [None, "load", "load", None],
        "fee": [None, 1, None, None],
    }
)


class Functions(dict):
    """`calls` holds the name and the items of each call."""

    def __init__(self, **options):
        self.calls = []
        super().__init__({name: rafa.Feature(functools.partial(self.look_up, name), **options) for name in VALUES})

    def look_up(self, name, items):
        self.calls.append((name, list(items)))
        return [VALUES[name][item] for item in items]

    @property
    def computed(self):
        return sorted((name, item) for name, items in self.calls for item in items)


@functools.cache
def model():
    return rafa.fit(ITEMS, LABELS, features=Functions(), costs=PRICES, error_cost=60, method=Teacher())


def assert_same(result, other):
    for field in ("order", "prediction", "spent", "stop_reason", "is_ood"):
        np.testing.assert_array_equal(getattr(result, field), getattr(other, field), field)
    np.testing.assert_allclose(result.probabilities, other.probabilities, atol=1e-4)
