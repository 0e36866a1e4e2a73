"""The default method: tries panels and adaptive policies on a table, and keeps what does best on held-out rows."""

import dataclasses
from collections.abc import Callable
from typing import Any

from rafa_jax._src.core.batch import FEW_ROWS
from rafa_jax._src.methods.auto.fit_protocol import MOST_PATHS, fit_protocol, hindrance
from rafa_jax._src.methods.auto.ppo import fit_table_actor
from rafa_jax._src.methods.auto.rounds.choice import RoundChoice
from rafa_jax._src.methods.auto.selection import Selection
from rafa_jax._src.methods.base import Method, Trained
from rafa_jax._src.methods.names import PolicyName, SurrogateName
from rafa_jax._src.support.errors import notice
from rafa_jax._src.train.driver import Driver
from rafa_jax._src.train.problem import Problem

_FIRST_STEPS = 32
_GROWTH = 4


@dataclasses.dataclass(frozen=True)
class Auto(Method):
    """Tries fixed panels and adaptive policies, predicts with a stack of several models, and keeps what does best.

    Attributes:
      policy: One policy in place of that choice.
      surrogate: One model in place of that stack.
    """

    policy: PolicyName = "auto"
    surrogate: SurrogateName = "auto"

    _cross_fits = True

    def train(self, problem: Problem, driver: Driver) -> Trained:
        selection = self._selection(problem, driver)
        chosen = selection.chosen
        policy, stacking, losses = chosen.candidate.policy, chosen.stacking, selection.losses
        if problem.rounds is not None and self.policy == "auto":
            plan = RoundChoice(problem, driver, selection)
            agent, folds = plan.agent(), plan.folds()
            policy, stacking, losses = plan.chosen.policy, plan.chosen.stacking, plan.losses
        else:
            agent, folds = selection.agent(chosen), selection.folds()
        if self.policy == "ppo":
            agent = agent.replace(policy=fit_table_actor(problem, driver, agent))
            folds = [folds[0]._replace(agent=folds[0].agent.replace(policy=agent.policy))]  # It trained on the others.
        shares = {name: round(share, 3) for name, share in stacking.shares.items()}
        info = {
            "policy": policy if self.policy == "auto" else self.policy,
            "gains": chosen.candidate.source,
            "surrogate": shares,
            "validation_loss": losses,
        }
        weights = ", ".join(f"{member} {share:.2f}" for member, share in shares.items())
        notice(
            f"Using the {info['policy']} policy, predicting with {weights}; "
            f"checked on {selection.held_rows:,} held-out rows."
        )
        baselines = selection.baselines()
        if hindrance(problem) is None:
            with driver.timed("protocol"):
                # Meanwhile another core compiles the episode that the pipeline will play.
                in_use = problem.in_use(problem.in_rounds(agent))
                tasks: list[Callable[[], Any]] = [
                    lambda: fit_protocol(problem, driver, selection.teaching, agent, self._most_paths),
                    lambda: problem.purchases(driver, in_use, problem.train.x[: 2 * FEW_ROWS]),
                ]
                protocol, _ = driver.devices.side_by_side(tasks)
            baselines["protocol"] = agent.replace(policy=protocol)
        return Trained(agent, baselines, info, folds=folds)

    @property
    def _most_paths(self) -> int:
        return MOST_PATHS

    def _selection(self, problem: Problem, driver: Driver) -> Selection:
        """Walks are as long as it takes to judge where cases end.

        With an error cost, most end early, so they grow only while many are cut short. With none, a case ends at
        the budget; but if that pays for everything, all policies end alike, and differ only at first.
        """
        policy = "auto" if self.policy == "ppo" else self.policy
        stops = problem.error_cost is not None
        steps = _FIRST_STEPS if stops or problem.units >= problem.prices.total else problem.steps
        selection = Selection(problem, driver, policy, self.surrogate, steps)
        while stops and selection.is_cut_short:
            steps *= _GROWTH
            selection = Selection(problem, driver.scoped(f"steps_{steps}"), policy, self.surrogate, steps)
        return selection
