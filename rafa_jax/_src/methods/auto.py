"""The default method: tries panels and adaptive policies on a table, and keeps what does best on held-out rows."""

import dataclasses

from rafa_jax._src.driver.driver import Driver
from rafa_jax._src.methods.base import Method, Trained
from rafa_jax._src.methods.names import PolicyName, SurrogateName
from rafa_jax._src.stages.problem import Problem
from rafa_jax._src.stages.table_ppo import fit_table_actor
from rafa_jax._src.stages.table_selection import Selection
from rafa_jax._src.support.errors import notice


@dataclasses.dataclass(frozen=True)
class Auto(Method):
    """Tries fixed panels and adaptive policies, predicts with a stack of several models, and keeps what does best.

    Attributes:
      policy: One policy in place of that choice.
      surrogate: One model in place of that stack.
    """

    policy: PolicyName = "auto"
    surrogate: SurrogateName = "auto"

    def train(self, problem: Problem, driver: Driver) -> Trained:
        selection = Selection(problem, driver, "auto" if self.policy == "ppo" else self.policy, self.surrogate)
        chosen = selection.chosen
        agent = selection.agent(chosen)
        if self.policy == "ppo":
            agent = agent.replace(policy=fit_table_actor(problem, driver, agent))
        shares = {name: round(share, 3) for name, share in chosen.stacking.shares.items()}
        info = {
            "policy": chosen.route.policy if self.policy == "auto" else self.policy,
            "gains": chosen.route.source,
            "surrogate": shares,
            "validation_loss": selection.losses,
        }
        weights = ", ".join(f"{member} {share:.2f}" for member, share in shares.items())
        notice(
            f"Using the {info['policy']} policy, predicting with {weights}; "
            f"checked on {selection.held_rows:,} held-out rows."
        )
        return Trained(agent, selection.baselines(), info)
