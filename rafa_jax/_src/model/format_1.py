"""All that reads format 1: its classes under today's names, and how calibration takes the user's rows out of it."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.distributions import Ranked
from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.policy import View
from rafa_jax._src.core.types import Array, Belief, Evidence, Layout, Memory
from rafa_jax._src.data.sample import Sample
from rafa_jax._src.detector.summaries import Summaries
from rafa_jax._src.model.calibration import Calibration
from rafa_jax._src.model.promises import Coverage, RecallFloor
from rafa_jax._src.model.records import layout_of
from rafa_jax._src.parts.mlp.network import Mlp
from rafa_jax._src.parts.policies.greedy import SHARPNESS, Greedy
from rafa_jax._src.parts.stack.model import Members
from rafa_jax._src.parts.stack.product import SOFT_FLOOR

HOLDS_ROWS = (
    "This model is from an earlier release, and holds rows of its training table; share it as you would the table, "
    "or fit it again."
)


_CLASS_NAMES = {
    "MaskedMlp": "MaskedClassifier",
    "Pooled": "ProductOfExperts",
    "Senses": "SideInformation",
    "Wary": "EntropyPenalised",
}
_ACTOR_FIELDS = {"senses": "side_information", "pooled": "adds_best"}


def upgraded(name: str, fields: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """A stored class and its fields, as they are today. Fields that need no change come back as the same object."""
    if name == "Actor" and "senses" in fields:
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


def without_rows(content: dict[str, Any], summaries: Summaries) -> dict[str, Any]:
    """The parts of a model that change when `summaries` take the place of its rows. It has no anchors yet."""
    layout = layout_of(content["schema"], content["agent"].prices.column_count)
    promise = content.get("promise")
    if isinstance(promise, RecallFloor):
        promise = dataclasses.replace(promise, x=None, y=None)
    return {
        "agent": _summarised(content["agent"], layout),
        "baselines": {name: _summarised(agent, layout) for name, agent in content["baselines"].items()},
        "calibration": Calibration(summaries),
        "promise": Coverage() if isinstance(promise, Coverage) else promise,
    }


def _summarised(agent: Agent, layout: Layout) -> Agent:
    if agent.detector is None or (old := agent.detector.neighbours) is None:
        return agent
    labels = None if old.labels is None else np.asarray(old.labels)
    summaries = Summaries.of(layout, Sample.of(np.asarray(old.rows).T, labels))
    return agent.replace(detector=agent.detector.replace(neighbours=summaries.neighbours(labels is not None)))
