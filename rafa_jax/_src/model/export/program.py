"""The whole episode as one `jax.export` program, with a description beside it."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core import batch
from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.outcome import Outcome
from rafa_jax._src.core.precision import full_precision
from rafa_jax._src.core.types import Array, StopReason
from rafa_jax._src.data.rules import Rules
from rafa_jax._src.data.schema import Label
from rafa_jax._src.model.export import files as export_files
from rafa_jax._src.model.export.inputs import inputs_of
from rafa_jax._src.model.fitted import FittedAgent
from rafa_jax._src.support import files

_CHUNK = 32


def write(path: files.PathLike, fitted: FittedAgent, rules: Rules, detect: bool) -> None:
    export_files.check(path)
    rules.check_mandatory(fitted.agent.prices)
    agent = fitted.agent_for(rules)
    classes = rules.labels(fitted.classes)
    (thresholds,) = fitted.alarm.of_finished([rules], fitted.devices) if detect and agent.detector else (None,)
    fitted.notice_rows()
    inputs = inputs_of(fitted.schema, fitted.usual_rows)
    prices = agent.prices
    units = prices.units(rules.budget)
    purchases = prices.most_purchases(units)
    agent = agent if detect else agent.replace(detector=None)

    @full_precision
    def acquire(rows: Array) -> dict[str, Array]:
        outcome = _in_chunks(agent, units, inputs.encode(rows))
        fields = _answers(agent, classes, outcome) | {
            "order": outcome.order[:, :purchases],
            "spent": jnp.minimum(outcome.spent * prices.unit, rules.budget),
            "stop_reason": outcome.stop_reason,
        }
        if outcome.round is not None:
            fields["round"] = outcome.round[:, :purchases]
        if thresholds is not None:
            fields |= {"ood_score": outcome.ood_score, "is_ood": outcome.is_ood(jnp.asarray(thresholds, jnp.float32))}
        if outcome.unreadable is not None:
            fields["unreadable"] = outcome.unreadable >= 0
        if agent.reconstructs:
            fields["reconstruction"] = inputs.decode(outcome.reconstruction)
        return fields

    any_rows = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("rows"), *inputs.shape), inputs.dtype)
    program = jax.export.export(jax.jit(acquire))(any_rows)
    description = {
        "input": {"shape": inputs.shape, "dtype": np.dtype(inputs.dtype).name, "columns": inputs.columns},
        "features": fitted.features,
        "classes": classes,
        "stop_reasons": [reason.name.lower() for reason in StopReason],
        "rules": rules.as_dict(),
    }
    export_files.write(path, program, description)


def _in_chunks(agent: Agent, units: int, x: Array) -> Outcome:
    """Only the number of chunks is symbolic, so any component can be exported, and scratch memory is bounded."""
    rows = x.shape[0]
    chunks = (rows + _CHUNK - 1) // _CHUNK
    room = batch.room_for(agent, agent.prices.most_purchases(units))
    # XLA would spend seconds on folding the weights as constants.
    agent = jax.lax.optimization_barrier(jax.tree.map(jnp.asarray, agent))

    def run(chunk: Array) -> Outcome:
        numbers = jnp.minimum(chunk * _CHUNK + jnp.arange(_CHUNK), rows - 1)
        episodes = batch.Episodes(jax.jit, agent, (x[numbers], numbers), 0, room, batch.padded_moves(agent, ()))
        return episodes.finish(np.int32(units), np.uint32(0))

    chunk, place = jnp.divmod(jnp.arange(rows), _CHUNK)
    return jax.tree.map(lambda leaf: leaf[chunk, place], jax.lax.map(run, jnp.arange(chunks)))


def _answers(agent: Agent, classes: Sequence[Label], outcome: Outcome) -> dict[str, Array]:
    if agent.reconstructs:
        return {}
    fields = {"probabilities": jnp.exp(outcome.log_probs)}
    if agent.bins is not None:
        estimate = outcome.estimate + agent.bins.origin
        return fields | {"prediction": estimate[:, 0], "interval": estimate[:, 1:]}
    if all(isinstance(label, int) and abs(label) < 2**31 for label in classes):
        fields["prediction"] = jnp.array(classes)[outcome.prediction]
    return fields | {"class_index": outcome.prediction}
