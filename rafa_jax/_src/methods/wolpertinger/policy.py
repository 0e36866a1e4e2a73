"""The Wolpertinger policy: propose a point, and buy the critic's favourite among the features nearest to it."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp

from rafa_jax._src.core.masks import first_max, mask_logits
from rafa_jax._src.core.policy import Policy, View
from rafa_jax._src.core.types import Array, Cells, Layout, Memory, Params, Tree, static
from rafa_jax._src.parts.mlp.network import SetNetwork, initial_params

_FREQUENCIES = (1.0, 2.0, 3.0)


def _action_context(count: Array, point: Array) -> Array:
    """Waves of the point let a small critic tell near pixels apart."""
    angles = jnp.pi * jnp.outer(jnp.array(_FREQUENCIES), point).ravel()
    return jnp.concatenate([jnp.log1p(count)[None], point, jnp.sin(angles), jnp.cos(angles)])


@dataclasses.dataclass(frozen=True)
class _Proposal:
    """Deterministic, but for the noise that exploration adds."""

    point: Array
    refine: Callable[[Array], Array]
    legal: Array
    noise: Array
    epsilon: Array

    def mode(self) -> Array:
        return self.refine(self.point)

    def sample(self, key: Array) -> Array:
        shake, gate, anywhere = jax.random.split(key, 3)
        random = first_max(mask_logits(jax.random.uniform(anywhere, self.legal.shape), self.legal))
        nearby = self.refine(jnp.clip(self.point + self.noise * jax.random.normal(shake, self.point.shape), -1, 1))
        return jnp.where(jax.random.uniform(gate) < self.epsilon, random, nearby)

    def log_prob(self, action: Array) -> Array:
        return jnp.zeros(())


class Wolpertinger(Policy):
    """`params` and the memory each hold the actor's and the critic's.

    Attributes:
      points: `(features, dimensions)`, each feature's embedding, from -1 to 1.
      noise: The standard deviation added to a proposal in training.
      epsilon: The share of random purchases in training.
    """

    params: Params
    points: Array
    noise: Array
    epsilon: Array
    actor: SetNetwork = static()
    critic: SetNetwork = static()
    neighbours: int = static()

    @classmethod
    def init(
        cls, key: Array, layout: Layout, points: Array, widths: tuple[int, ...], neighbours: int
    ) -> "Wolpertinger":
        actor = SetNetwork(layout, widths, points.shape[1])
        critic = SetNetwork(layout, widths, 1)
        contexts = jnp.zeros(1), _action_context(jnp.zeros(()), points[0])
        params = {
            name: initial_params(network, jax.random.fold_in(key, i), Cells.empty(1), contexts[i])
            for i, (name, network) in enumerate({"actor": actor, "critic": critic}.items())
        }
        return cls(params, points, jnp.zeros(()), jnp.zeros(()), actor, critic, min(neighbours, len(points)))

    @property
    def anytime(self) -> bool:
        return True

    def start(self) -> Memory:
        return {"actor": jnp.zeros(self.actor.memory), "critic": jnp.zeros(self.critic.memory)}

    def totals(self, method: str, *inputs: Tree) -> Tree:
        return {name: getattr(self, name).apply(self.params[name], *inputs, method=method) for name in self.params}

    def update(self, memory: Memory, cells: Cells) -> Memory:
        return jax.tree.map(jnp.add, memory, self.totals("total", cells))

    def notes(self, view: View) -> Array:
        return view.observation.legal

    def propose(self, memory: Memory, count: Array) -> Array:
        return jnp.tanh(
            self.actor.apply(self.params["actor"], memory["actor"], jnp.log1p(count)[None], method="decode")[0]
        )

    def value(self, memory: Memory, count: Array, point: Array) -> Array:
        context = _action_context(count, point)
        return self.critic.apply(self.params["critic"], memory["critic"], context, method="decode")[0][0]

    def refine(self, memory: Memory, count: Array, legal: Array, point: Array) -> Array:
        """The best of the legal features nearest to `point`."""
        nearest = jax.lax.top_k(mask_logits(-((self.points - point) ** 2).sum(-1), legal), self.neighbours)[1]
        values = jax.vmap(self.value, (None, None, 0))(memory, count, self.points[nearest])
        return nearest[first_max(mask_logits(values, legal[nearest]))]

    def choose(self, memory: Memory, view: View) -> _Proposal:
        count = view.observation.count
        legal = view.observation.legal
        refine = jax.tree_util.Partial(self.refine, memory, count, legal)
        return _Proposal(self.propose(memory, count), refine, legal, self.noise, self.epsilon)
