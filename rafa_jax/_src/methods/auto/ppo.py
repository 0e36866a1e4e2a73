"""`auto`'s policy `ppo`: an actor that imitates a simpler policy, and is then trained on the user's own objective."""

import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.episode import Agent
from rafa_jax._src.parts.ppo.actor import Actor, SideInformation
from rafa_jax._src.parts.ppo.distillation import DistillationSettings, distil
from rafa_jax._src.parts.ppo.update import PpoSettings, fit_ppo
from rafa_jax._src.parts.rewards import Reward
from rafa_jax._src.train.descent import Schedule
from rafa_jax._src.train.driver import Driver
from rafa_jax._src.train.problem import Problem
from rafa_jax._src.train.sources import Episodes


def fit_table_actor(problem: Problem, driver: Driver, teacher: Agent) -> Actor:
    prices = teacher.prices
    actor = Actor.init(
        driver.key("actor"),
        problem.layout,
        np.arange(prices.features, dtype=np.int32)[None],
        len(problem.classes),
        widths=(96, 96),
        side_information=SideInformation(posterior=True, account=True),
        stops=teacher.error_cost is not None,
    )
    whole = min(problem.units, prices.total)
    steps = problem.steps
    if actor.stops:
        longest = (problem.purchases(driver, teacher, problem.sample) >= 0).sum(1).max()
        steps = min(steps, int(1.5 * longest) + 4)
    # Most episodes get the full budget; the others keep the policy sound when a user lowers it.
    episodes = Episodes(teacher, jnp.asarray([whole] * 6 + [whole // 2, whole * 3 // 4]), steps)
    warm_start = DistillationSettings(Schedule(500, 64, 5e-3), states=4)
    actor = distil(driver, "distillation", warm_start, actor, episodes, teacher, problem.train)
    episodes = episodes.replace(agent=teacher.replace(policy=actor))
    reward = Reward(information=0.0 if actor.stops else 1.0)
    settings = PpoSettings(Schedule(80, 256, 1e-3))
    return fit_ppo(driver, "ppo", settings, reward, episodes, problem.train, problem.validation)
