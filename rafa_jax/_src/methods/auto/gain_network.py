"""One network for a partly seen table row: it predicts the class, and what each further column would tell."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from rafa_jax._src.core.masks import entropy
from rafa_jax._src.core.policy import View
from rafa_jax._src.core.surrogate import Surrogate
from rafa_jax._src.core.types import Array, Belief, Evidence, Params, static
from rafa_jax._src.parts.mlp.network import Mlp
from rafa_jax._src.parts.mlp.ramps import Ramps
from rafa_jax._src.parts.policies.planner import Planner, Plans, room_ahead

DISCOUNT = 0.75
MOST_SHARE = 4.0  # A surprise can move the belief by more than its entropy.
ORDERED_OUTPUTS = 6
_NOISE = 0.03  # Of the estimates of later shares. It grows as the entropy falls, since surprises get rarer.


def share(logits: Array) -> Array:
    return MOST_SHARE * jax.nn.sigmoid(logits)


class Forecast(NamedTuple):
    """`log p(y | x_o)`, and for each column the logits of two shares of its entropy, out of `MOST_SHARE`.

    `now` is what the column tells. `later` is what the best purchases after it tell, each discounted once more.
    """

    log_probs: Array
    now: Array
    later: Array

    @property
    def promise(self) -> Array:
        """For each column, the discounted share that the best plan starting with it tells."""
        return share(self.now) + DISCOUNT * share(self.later)

    def best(self, seen: Array) -> Array:
        return jnp.minimum(jnp.where(seen, 0.0, self.promise).max(-1), 1)


class GainNetwork(Surrogate):
    """A residual MLP.

    Attributes:
      log_prior: `(classes,)`.
      opening: `(columns,)`, 1 at a column that trials have shown to be the best start of a long case.
      scores: For ordered classes, their normal scores, over which it predicts a mixture of two Gaussians.
    """

    params: Params
    ramps: Ramps
    log_prior: Array
    opening: Array
    network: Mlp = static()
    scores: Array | None = None

    def forecast(self, values: Array, seen: Array) -> Forecast:
        """For one row, or any batch of them."""
        inputs = self.ramps(values, seen) * jax.lax.rsqrt(1.0 + seen.sum(-1, keepdims=True) / 4)
        columns = values.shape[-1]
        outputs = jnp.asarray(self.network.apply(self.params, inputs))
        now, later, outputs = jnp.split(outputs, [columns + 1, 2 * columns + 2], -1)
        # As in a duelling network, each trial of one column also teaches a level that all share.
        now, later = (part[..., 1:] + part[..., :1] for part in (now, later))
        return Forecast(jax.nn.log_softmax(self.log_prior + self._log_ratios(outputs)), now - 4.5, later - 3.5)

    def _log_ratios(self, outputs: Array) -> Array:
        if self.scores is None:
            return outputs
        weight, mean, sharpness = jnp.split(outputs[..., None], 3, -2)
        sharpness = 4 * jnp.tanh(sharpness / 4)
        parts = weight + sharpness - ((self.scores - mean) * jnp.exp(sharpness)) ** 2 / 2
        return jnp.logaddexp(parts[..., 0, :], parts[..., 1, :] - 1) + self.scores**2 / 2

    def log_probs(self, belief: Belief, evidence: Evidence) -> Array:
        return self.forecast(evidence.values, evidence.seen).log_probs

    def gains(self, belief: Belief, evidence: Evidence) -> Array:
        return self.gains_ahead(evidence, 0.0)

    def gains_ahead(self, evidence: Evidence, foresight: Array | float) -> Array:
        """With a `foresight` of 1, a column also gets credit for how much more the purchases after it can then tell."""
        forecast = self.forecast(evidence.values, evidence.seen)
        now = share(forecast.now)
        unlocked = DISCOUNT * (share(forecast.later) - forecast.best(evidence.seen))
        doubt = entropy(forecast.log_probs)
        noise = _NOISE * jnp.sqrt(jnp.maximum(entropy(self.log_prior) / (doubt + 1e-9), 1))
        unlocked -= jnp.clip(unlocked, -noise, noise)
        shares = jnp.maximum(now + foresight * unlocked, now / 20) + (foresight > 0.9) * self.opening
        return jnp.where(evidence.seen, 0.0, shares * doubt)


class Lookahead(Planner):
    """Takes its gains from a `network` that has learnt which features make others useful, as a key does a lock.

    The credit for that fades as the budget runs out.
    """

    network: GainNetwork = dataclasses.field(kw_only=True)

    @property
    def anytime(self) -> bool:
        return False

    def survey(self, view: View) -> tuple[Array, Plans]:
        view = view.replace(surrogate=self.network, belief=())
        gains = self.network.gains_ahead(view.observation, room_ahead(view.observation))
        return self._surveyed(view, view._by_feature(gains))
