"""What an episode carries from step to step, and what it leaves behind."""

from flax import struct

from rafa_jax._src.core.types import Array, Belief, Memory, Notes, Observation


class Orders(struct.PyTreeNode):
    """Under rounds: each ordered feature's `place` in its `round`, and how many rounds have been `opened`."""

    place: Array
    round: Array
    opened: Array


class State(struct.PyTreeNode):
    """An episode between two steps. It holds no value that was not asked for."""

    observation: Observation
    offered: Array
    fees_paid: Array
    belief: Belief
    memory: Memory
    order: Array
    stop_reason: Array
    orders: Orders | None = None


class Step(struct.PyTreeNode):
    """One state and the action taken in it.

    Attributes:
      action: The feature asked for, or `STOP`.
      valid: Whether the policy had a say: false once the episode has ended.
      log_prob: Of the action under the policy.
      notes: From `Policy.notes`.
    """

    action: Array
    valid: Array
    log_prob: Array
    log_probs: Array
    spent: Array
    count: Array
    notes: Notes


class Trajectory(struct.PyTreeNode):
    """A finished episode of `T` steps.

    Attributes:
      actions: `(T,)` features asked for, blank ones included; -1 from the stop on.
      valid: `(T,)` bool, the steps at which the policy chose.
      action_log_probs: `(T,)`.
      log_probs: `(T + 1, classes)`, before each step and after the last.
      spent: `(T + 1,)`, in units of `Prices.unit`.
      counts: `(T + 1,)`, cells seen.
      notes: What the policy noted at each step.
      order: `(T,)` features bought, padded with -1.
      stop_reason: A `StopReason`; `OPEN` if the scan was too short for the budget.
      prediction: The answer of least expected cost.
      observation: The last one.
      round: `(T,)`, the round of each purchase in `order`; None for an agent without `rounds`.
    """

    actions: Array
    valid: Array
    action_log_probs: Array
    log_probs: Array
    spent: Array
    counts: Array
    notes: Notes
    order: Array
    stop_reason: Array
    prediction: Array
    observation: Observation
    round: Array | None = None
