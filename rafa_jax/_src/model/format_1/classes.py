"""The classes of format 1 under today's names, and those that only it has."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.distributions import Ranked
from rafa_jax._src.core.policy import View
from rafa_jax._src.core.types import Array, Belief, Evidence, Memory
from rafa_jax._src.data.sample import Sample
from rafa_jax._src.model.calibration.promises import Coverage, RecallFloor
from rafa_jax._src.parts.mlp.network import Mlp
from rafa_jax._src.parts.policies.greedy import SHARPNESS, Greedy
from rafa_jax._src.parts.stack.model import Members
from rafa_jax._src.parts.stack.product import SOFT_FLOOR

Fields = dict[str, Any]  # Of a stored class, by name.

_CLASS_NAMES = {
    "MaskedMlp": "MaskedClassifier",
    "Pooled": "ProductOfExperts",
    "Senses": "SideInformation",
    "Wary": "EntropyPenalised",
}
_ACTOR_FIELDS = {"senses": "side_information", "pooled": "adds_best"}


def upgraded(name: str, fields: Fields) -> tuple[str, Fields]:
    """A stored class and its fields, as they are today. Fields that need no change come back as the same object."""
    if name in ("Coverage", "RecallFloor") and "x" in fields:
        if fields["x"] is not None:
            return f"{name}WithRows", fields
        fields = {key: value for key, value in fields.items() if value is not None}
    elif name == "Actor" and "senses" in fields:
        fields = {_ACTOR_FIELDS.get(key, key): value for key, value in fields.items()}
    elif name in ("Pooled", "Probed") and "mixture" in fields:
        fields = dict(fields)
        members = fields.pop("mixture"), fields.pop("network")
        offsets = np.zeros((0, len(members[0].log_weights)))
        numbers = {"offsets": offsets, "counts": range(len(fields["weights"])), "floor": SOFT_FLOOR}
        fields |= {key: jax.device_put(np.array(value, np.float32)) for key, value in numbers.items()}
        fields |= {"members": members, "soft": True}
    elif name in ("DenseClassifier", "ScoringClassifier") and "network" not in fields:
        fields = fields | _mlp([(layer["kernel"], layer["bias"]) for layer in fields["params"]])
    elif name == "GainNetwork" and "network" not in fields:
        fields = fields | _mlp(list(zip(fields["params"]["weights"], fields["params"]["biases"], strict=True)), True)
    elif name == "LatentClassifier" and "network" not in fields:
        mlp = _mlp([(layer["kernel"], layer["bias"]) for layer in fields["params"]["layers"]])
        fields = fields | mlp | {"params": fields["params"] | {"layers": mlp["params"]}}
    return _CLASS_NAMES.get(name, name), fields


def _mlp(layers: list[tuple[Array, Array]], residual: bool = False) -> dict[str, object]:
    return {"network": Mlp(tuple(len(bias) for _, bias in layers), residual), "params": Mlp.params_of(layers)}


class Ensemble(Members):
    """Averages its members' probabilities by `weights`, then raises them to the power `sharpness`."""

    weights: Array
    sharpness: Array

    def log_probs(self, belief: Belief, evidence: Evidence) -> Array:
        mean = self.weights @ jnp.exp(self.opinions(belief, evidence))
        return jax.nn.log_softmax(self.sharpness * jnp.log(mean + 1e-9))


class Anchored(Greedy):
    """Greedy, but it leaves its `panel`, `(features,)` bool, only for a clearly better feature."""

    panel: Array

    def choose(self, memory: Memory, view: View) -> Ranked:
        ranked = super().choose(memory, view)
        return ranked.replace(scores=ranked.scores + SHARPNESS * jnp.log(jnp.where(self.panel, 1.0, 0.7)))


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class CoverageWithRows(Coverage):
    """The rows that calibrate the interval, and their targets."""

    x: np.ndarray
    values: np.ndarray

    stored_as = "Coverage"

    @property
    def sample(self) -> Sample:
        return Sample.of(self.x, self.values)

    def without_rows(self) -> Coverage:
        return Coverage()


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class RecallFloorWithRows(RecallFloor):
    """The rows that calibrate the floors, and their classes."""

    x: np.ndarray
    y: np.ndarray

    stored_as = "RecallFloor"

    @property
    def sample(self) -> Sample:
        return Sample.of(self.x, self.y)

    def without_rows(self) -> RecallFloor:
        return RecallFloor(self.floors, self.confidence, self.stakes)
