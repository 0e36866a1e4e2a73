"""Wolpertinger DDPG (Dulac-Arnold et al., 2015), which the first paper sets against its groups of features."""

import dataclasses

import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.episode import Agent
from rafa_jax._src.methods.mixture_based import MixtureMethod
from rafa_jax._src.methods.wolpertinger import policy as wolpertinger
from rafa_jax._src.methods.wolpertinger.ddpg import DdpgSettings, fit_ddpg
from rafa_jax._src.parts.policies.orders import RandomOrder
from rafa_jax._src.parts.rewards import Reward
from rafa_jax._src.support.errors import InputError
from rafa_jax._src.support.settings import Count, Weight
from rafa_jax._src.train.driver import Driver
from rafa_jax._src.train.problem import Problem


@dataclasses.dataclass(frozen=True)
class Wolpertinger(MixtureMethod):
    """For classifying images: an actor proposes a point, and a critic picks among the pixels nearest to it.

    Attributes:
      widths: Of the hidden layers of both.
      ddpg: The reinforcement learning.
      information: The weight of each step's information gain in the reward.
      alpha: The penalty for a purchase of average price.
    """

    widths: tuple[Count, ...] = (96, 96)
    ddpg: DdpgSettings = DdpgSettings()
    information: Weight = 1.0
    alpha: Weight = 0.0

    def train(self, problem: Problem, driver: Driver) -> Agent:
        if problem.reconstructs or not problem.layout.pixels or not self.widths:
            raise InputError("Wolpertinger needs labelled images and at least one width; choose another method.")
        explorer = self._with_network(problem, driver, self._teacher(problem, driver).replace(policy=RandomOrder()))
        sides = [side // problem.patch for side in problem.image_shape[:2]]
        points = jnp.asarray(2 * np.indices(sides).reshape(2, -1).T / np.maximum(np.array(sides) - 1, 1) - 1, "float32")
        key = driver.key(self.name)
        policy = wolpertinger.Wolpertinger.init(key, problem.layout, points, self.widths, self.ddpg.neighbours)
        episodes = problem.episodes(explorer.replace(policy=policy), self.augment)
        reward = Reward(self.information, self.alpha, 0.0, problem.answer_steps(policy))
        policy = fit_ddpg(driver, self.name, self.ddpg, reward, episodes, problem.train, problem.validation)
        return explorer.replace(policy=policy)
