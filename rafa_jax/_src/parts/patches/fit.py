"""Trains the patch network on its own episodes: cross-entropy for its prediction, and regression for its gains."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp

from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.masks import entropy, first_max, mask_logits, masked_mean
from rafa_jax._src.core.types import Array, Batch, as_values
from rafa_jax._src.parts.patches.model import PatchClassifier, PatchNetwork
from rafa_jax._src.parts.policies.orders import RandomOrder
from rafa_jax._src.parts.settings import Dtype
from rafa_jax._src.support.errors import InputError
from rafa_jax._src.support.settings import Count, Settings, Share
from rafa_jax._src.train.descent import Schedule, descend
from rafa_jax._src.train.driver import Driver, Metrics, cached_partial
from rafa_jax._src.train.problem import Problem
from rafa_jax._src.train.sources import Augment, Episodes, stratified

_STATES = 2  # Of each episode, in which other patches are tried.
_TRIALS = 4


@dataclasses.dataclass(frozen=True)
class PatchSettings(Settings):
    """A masked convolutional network for images that are bought in patches. It estimates the gains too, as in DIME.

    Attributes:
      draft: Its first training, on random patches. That network is the teacher, in place of the mixture.
      schedule: Its training on what the policy then buys.
      channels: Of the first convolution.
      widths: Of the second, and of the layers above the sum over the patches.
      borrowed_masks: The share of its training rows that show the patches bought for another row.
      dtype: Of the hidden layers' products.
    """

    kind: ClassVar = "patches"
    _for_images = ("kind",)

    draft: Schedule = Schedule(2000, 128, 4e-3, 0.05)
    schedule: Schedule = Schedule(6000, 128, 3e-3, 0.05)
    channels: Count = 128
    widths: tuple[Count, ...] = (256, 256)
    borrowed_masks: Share = 0.1
    dtype: Dtype = "float32"

    def check(self) -> None:
        if not self.widths:
            raise InputError("A network needs at least one width.")


def default_patch_network(problem: Problem) -> PatchSettings:
    steps = round(problem.scaled(600, 5000, (1000, 40_000)))
    width = 32 * round(problem.scaled(3, 8, (1000, 40_000)))
    return PatchSettings(
        Schedule(steps // 3, 128, 4e-3, 0.05), Schedule(steps, 128, 3e-3, 0.05), width // 2, (width,) * 2
    )


def _loss(
    borrowed: float, key: Array, model: PatchClassifier, episodes: Episodes, batch: Batch
) -> tuple[Array, Metrics]:
    play, borrow, pick, race = jax.random.split(key, 4)
    frozen = jax.lax.stop_gradient(model)
    agent = episodes.agent.replace(surrogate=frozen)
    x, trajectories = episodes.replace(agent=agent).play(play, batch[0])
    order = trajectories.actions
    order = jnp.where(jax.random.uniform(borrow, (len(x), 1)) < borrowed, jnp.roll(order, 1, 0), order)
    rows, steps = order.shape
    columns = jnp.asarray(model.network.columns)
    numbers = jnp.arange(rows)

    def read(patches: Array) -> tuple[Array, Array]:
        values = as_values(x[numbers[:, None, None], columns[patches]])
        return jnp.nan_to_num(values, nan=0.5), jnp.isfinite(values).any(-1) & (patches >= 0)

    # The states are those before each purchase, and after the last.
    values, shown = read(order)
    earlier = jnp.tri(steps + 1, steps, -1) * shown[:, None]
    totals = earlier @ model.call("encode", order, values)
    log_probs, hidden = model.call("decode", totals, earlier.sum(-1))
    surprise = -(log_probs * jax.nn.one_hot(batch[1], log_probs.shape[-1])[:, None]).sum(-1)
    prediction = masked_mean(surprise, jnp.pad(shown, ((0, 0), (1, 0)), constant_values=True))

    states = stratified(jax.random.uniform(pick, (rows, _STATES)), jnp.maximum((order >= 0).sum(1, keepdims=True), 1))
    totals, earlier, before, hidden = jax.lax.stop_gradient(
        [part[numbers[:, None], states] for part in (totals, earlier, log_probs, hidden)]
    )
    glances = jnp.einsum(
        "rst,rtp,rtc->rspc", earlier, jax.nn.one_hot(order, len(columns)), model.call("glance", values)
    )
    logits = model.call("share_logits", hidden, before, glances)
    # The first trial is of any patch, and the others favour those that look good.
    appeal = 2 * jnp.arange(_TRIALS)[:, None] * jax.lax.stop_gradient(logits)[:, :, None]
    tried = first_max(mask_logits(appeal + jax.random.gumbel(race, appeal.shape), glances[:, :, None, :, 0] == 0))
    more, real = read(tried.reshape(rows, -1))
    totals = totals[:, :, None] + frozen.call("encode", tried, more.reshape(*tried.shape, -1))
    after = frozen.call("decode", totals, jnp.broadcast_to(earlier.sum(-1)[..., None] + 1, tried.shape))[0]
    # The divergence has the same mean as the fall in the label's loss, and far less noise.
    told = (jnp.exp(after) * (after - before[:, :, None])).sum(-1) / (entropy(before)[..., None] + 1e-3)
    guessed = jnp.take_along_axis(logits, tried, -1)
    gains = masked_mean(jax.nn.softplus(guessed) - jnp.minimum(told, 1.0) * guessed, real.reshape(tried.shape))
    return prediction + gains, {"cross_entropy": prediction, "gains": gains}


def _trained(
    problem: Problem, driver: Driver, name: str, schedule: Schedule, borrowed: float, agent: Agent, augment: Augment
) -> PatchClassifier:
    """Episodes run to the budget, so that the network serves any stopping rule."""
    assert isinstance(agent.surrogate, PatchClassifier)
    player = agent.replace(surrogate=None, error_cost=None, confidence=None)
    episodes = problem.episodes(player, augment).replace(sample=True)
    return descend(driver, name, schedule, cached_partial(_loss, borrowed), agent.surrogate, episodes, problem.train)


def fit_draft(problem: Problem, driver: Driver, settings: PatchSettings, augment: Augment) -> PatchClassifier:
    sizes = settings.channels, settings.widths, len(problem.classes), settings.dtype
    model = PatchClassifier.init(driver.key("surrogate"), PatchNetwork(problem.image_shape, problem.patch, *sizes))
    return _trained(problem, driver, "patch_draft", settings.draft, 0.0, problem.agent(model, RandomOrder()), augment)


def fit_on_policy(
    problem: Problem, driver: Driver, settings: PatchSettings, explorer: Agent, augment: Augment
) -> PatchClassifier:
    """Goes on from the `explorer`'s network. A greedy policy follows the gains as they are learnt."""
    return _trained(problem, driver, "patches", settings.schedule, settings.borrowed_masks, explorer, augment)
