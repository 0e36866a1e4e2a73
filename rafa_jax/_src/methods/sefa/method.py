"""SEFA, from "Stochastic Encodings for Active Feature Acquisition" (Norcliffe et al., 2025)."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.types import Array, Batch
from rafa_jax._src.methods.network_based import NetworkMethod, pieces_for, schedule_for
from rafa_jax._src.methods.sefa.model import LatentClassifier
from rafa_jax._src.parts.mlp.masking import Masking, cross_entropy
from rafa_jax._src.parts.policies.greedy import Greedy
from rafa_jax._src.support.settings import FROM_DATA, Count, Weight
from rafa_jax._src.train.descent import Schedule, descend
from rafa_jax._src.train.driver import Driver, Metrics, cached_partial
from rafa_jax._src.train.problem import Problem


@dataclasses.dataclass(frozen=True)
class Sefa(NetworkMethod):
    """Encodes each feature as a random vector, and buys the one whose vector most sways the answer over many samples.

    The samples stand for what is not yet known, so it also values features that matter only together with others.

    Attributes:
      latent_size: Of each column's vector.
      beta: The weight of the latents' divergence from a standard normal.
      training_samples: For each row in training.
      samples: For each prediction and each choice.
      warm_up: A first, cheap training with one sample for each row, on fuller rows.
    """

    latent_size: Count = 6
    beta: Weight = 5e-4
    training_samples: Count = 16
    samples: Count = 64
    warm_up: Schedule = FROM_DATA

    def defaults(self, problem: Problem) -> dict[str, object]:
        # Each column has its own encoder, so finer ramps do not widen the classifier.
        return super().defaults(problem) | {
            "pieces": pieces_for(problem, 48, 1024),
            "warm_up": schedule_for(problem, 600, 3000, 256, 5e-3),
            "schedule": schedule_for(problem, 400, 700, 128, 3e-3),
        }

    def train(self, problem: Problem, driver: Driver) -> Agent:
        outputs = [*self.widths, len(problem.classes)]
        model = LatentClassifier.init(driver.rng("sefa"), self._ramps(problem), self.latent_size, outputs, self.samples)
        masking = self._masking(problem)
        for name, schedule, samples, masks in (
            ("warm_up", self.warm_up, 1, masking.replace(skew=masking.skew / 2)),
            ("sefa", self.schedule, self.training_samples, masking),
        ):
            loss = cached_partial(bottleneck_loss, samples)
            with driver.timed(name):
                model = descend(driver, name, schedule, loss, model, (masks, np.float32(self.beta)), problem.train)
        return problem.agent(model, Greedy())


def bottleneck_loss(
    samples: int, key: Array, model: LatentClassifier, shared: tuple[Masking, Array], batch: Batch
) -> tuple[Array, Metrics]:
    """`-log E_z p(y | z) + β KL(p(z | x_o) ‖ N(0, I))`, under random masks."""
    masking, beta = shared
    x, y = batch
    hide, draw = jax.random.split(key)
    values, _, mask = masking.draw(hide, x)
    mean, spread = model.encode(values, mask)
    # The rows share their draws, each with its own signs: fresh ones would take longer than the network.
    noise, signs = jnp.split(jax.random.normal(draw, (samples + len(x), *mean.shape[1:])), [samples])
    log_probs = model.classify(mean + spread * jnp.sign(signs) * noise[:, None])
    surprise = cross_entropy(jax.nn.logsumexp(log_probs, 0, 1 / samples), y).mean()
    divergence = ((mean**2 + spread**2 - 1) / 2 - jnp.log(spread)).sum((1, 2)).mean()
    return surprise + beta * divergence, {"cross_entropy": surprise, "divergence": divergence}
