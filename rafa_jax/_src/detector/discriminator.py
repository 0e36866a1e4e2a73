"""A network that tells spoilt images from usual ones. Its log odds estimate the background's likelihood ratio."""

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.episode import Agent
from rafa_jax._src.detector.background import spoilt_copies
from rafa_jax._src.parts.mixture.teacher import default_augment
from rafa_jax._src.parts.mlp.classifier import MaskedClassifier
from rafa_jax._src.parts.mlp.fit import MlpSettings, fit_classifier
from rafa_jax._src.parts.mlp.network import SetNetwork
from rafa_jax._src.parts.mlp.smoothing import smoothed
from rafa_jax._src.parts.predictor import default_mlp
from rafa_jax._src.train.descent import Schedule
from rafa_jax._src.train.driver import Driver
from rafa_jax._src.train.problem import Problem
from rafa_jax._src.train.recording import warped_rows

_MOST_ROWS = 150_000
_BORROWED_MASK_SHARE = 0.25


def fit_discriminator(
    problem: Problem, driver: Driver, schedule: Schedule, explorer: Agent, agent: Agent
) -> MaskedClassifier:
    """On the `explorer`'s purchases. The spoilt images are its last class. It starts from any MLP that `agent` has."""
    count = min(schedule.steps * schedule.batch // 2, _MOST_ROWS)
    usual = warped_rows(problem, driver, default_augment(problem), count)
    spoilt = spoilt_copies(problem, driver, driver.rng("discriminator"), problem.train.x, count)[0]
    classes = len(problem.classes)
    y = np.append(np.resize(problem.train.y, len(usual)), np.full(count, classes)).astype(np.int32)
    mlp = default_mlp(problem)
    settings = MlpSettings(smoothed(schedule, problem, mlp.knots), prefixes=4, noise=mlp.noise)
    episodes = problem.episodes(explorer.replace(detector=None)).replace(borrowed_share=_BORROWED_MASK_SHARE)
    first = _with_one_more_class(agent) or MaskedClassifier.init(
        driver.key("discriminator"), SetNetwork(problem.layout, mlp.widths, classes + 1, greys=mlp.greys)
    )
    return fit_classifier(driver, "discriminator", settings, first, episodes, (np.concatenate([usual, spoilt]), y))


def _with_one_more_class(agent: Agent) -> MaskedClassifier | None:
    for part in jax.tree.leaves(agent.surrogate, lambda node: isinstance(node, MaskedClassifier)):
        if isinstance(part, MaskedClassifier) and isinstance(part.network, SetNetwork):
            layers = part.params["params"]
            output = jax.tree.map(lambda leaf: jnp.append(leaf, 0 * leaf[..., :1], -1), layers["output"])
            network = part.network.clone(outputs=part.network.outputs + 1)
            return MaskedClassifier({"params": layers | {"output": output}}, network)
    return None
