"""The default method: trains several policies for a table, and picks among them on validation rows."""

import dataclasses
import functools
from typing import Any

import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.batch import run_episodes
from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.policy import Policy
from rafa_jax._src.core.surrogate import Surrogate
from rafa_jax._src.core.types import Rows
from rafa_jax._src.detector.fit import DetectorSettings
from rafa_jax._src.driver.descent import Schedule
from rafa_jax._src.driver.driver import Driver
from rafa_jax._src.driver.sources import Episodes
from rafa_jax._src.methods.base import Method, Trained
from rafa_jax._src.methods.names import SURROGATES, PolicyName, SurrogateName
from rafa_jax._src.policies.actor import Actor, SideInformation
from rafa_jax._src.policies.baselines import FixedOrder, RandomOrder
from rafa_jax._src.policies.fit_order import select_order
from rafa_jax._src.policies.fit_tree import fit_tree
from rafa_jax._src.policies.greedy import Anchored, Greedy
from rafa_jax._src.policies.tree import FollowTree
from rafa_jax._src.stages.problem import Problem
from rafa_jax._src.stages.table_predictors import Predictors, hidden_except
from rafa_jax._src.support.errors import notice
from rafa_jax._src.surrogates.ensemble import Ensemble
from rafa_jax._src.surrogates.fit_weights import calibrate
from rafa_jax._src.surrogates.guided import Guided
from rafa_jax._src.training.distillation import DistillationSettings, distil
from rafa_jax._src.training.ppo import PpoSettings, fit_ppo
from rafa_jax._src.training.rewards import Reward

_MOST_BOOSTED_CLASSES = 40
_LEAST_PPO_ROWS = 2000
_LONGEST_PPO_EPISODE = 32
_LONGEST_PANEL = 64
_PANEL_SPARES = 8  # Stand-ins for features that turn out blank.


@dataclasses.dataclass(frozen=True)
class Auto(Method):
    """Tries a few policies, predicts with a weighted average of several models, and keeps what does best.

    Attributes:
      policy: One policy in place of that choice.
      surrogate: One model in place of that average.
    """

    policy: PolicyName = "auto"
    surrogate: SurrogateName = "auto"

    def train(self, problem: Problem, driver: Driver) -> Trained:
        selection = Selection(problem, driver, self.surrogate)
        agent, info = selection.choose(self.policy)
        weights = ", ".join(f"{member} {weight:.2f}" for member, weight in info["surrogate"].items())
        notice(
            f"Using the {info['policy']} policy, predicting with {weights}; "
            f"checked on {len(problem.validation.y):,} validation rows."
        )
        return Trained(agent, selection.baselines(agent), info)

    def defaults(self, problem: Problem) -> dict[str, Any]:
        return {"detector": DetectorSettings(Schedule(0), Schedule(0), weights=(0.0, 1.0, 0.0))}


@dataclasses.dataclass(frozen=True)
class Candidate:
    """An agent, the names of its ensemble's members, and its loss on each validation row."""

    agent: Agent
    members: tuple[str, ...]
    losses: np.ndarray


class Selection:
    """Every candidate takes its gains from a forest, and its likelihoods from a mixture."""

    def __init__(self, problem: Problem, driver: Driver, surrogate: str) -> None:
        self._problem = problem
        self._driver = driver
        self._surrogate = surrogate
        self._units = problem.units
        self._train = problem.train
        self._validation = problem.validation
        self._predictors = predictors = Predictors(driver, problem.layout, len(problem.classes))
        self._guide = Guided(
            predictors.forest(*problem.train), predictors.mixture(*problem.train), likelihood_only=True
        )
        self._base = problem.agent(self._guide, Greedy())
        self._candidates: dict[str, Candidate] = {}
        self._bought: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    def choose(self, policy: str) -> tuple[Agent, dict[str, Any]]:
        """The chosen agent, with its predictors fitted again on all rows, and a record of the choice."""
        stops = self._base.error_cost is not None
        names = ["greedy", "static", "tree" if stops else "anchored"] if policy in ("auto", "ppo") else [policy]
        for name in names:
            self._record(name, self._simple(name))
        self._shared_mlp = self._mlp_for(names)
        for name in names:
            self._candidates[name] = self._assess(name, self._simple(name))
        short = self._base.prices.most_purchases(self._units) <= _LONGEST_PPO_EPISODE
        if policy == "ppo" or (policy == "auto" and stops and short and len(self._train.y) >= _LEAST_PPO_ROWS):
            teacher = self._candidates[self._best()]
            agent = teacher.agent.replace(policy=self._learned(teacher.agent))
            self._candidates["ppo"] = Candidate(agent, teacher.members, self._losses(agent))
        chosen = self._best() if policy == "auto" else policy
        candidate = self._candidates[chosen]
        weights = dict(
            zip(candidate.members, np.round(_ensemble(candidate.agent).weights.tolist(), 3).tolist(), strict=True)
        )
        losses = {name: round(float(other.losses.mean()), 4) for name, other in self._candidates.items()}
        return self._refitted(chosen), {"policy": chosen, "surrogate": weights, "validation_loss": losses}

    def baselines(self, chosen: Agent) -> dict[str, Agent]:
        """What `rafa evaluate` compares the model with. None of them stops early, except the tree at its leaves."""
        plain = self._base.replace(error_cost=None, confidence=None, surrogate=chosen.surrogate)
        panel = everything = plain
        if self._boosts:
            x, y = self._all_rows
            order = np.argsort(np.asarray(self._panel.rank))[None, : int(self._panel.length)]
            columns = np.repeat(plain.prices.columns_of(np.pad(order, ((0, 0), (0, 1)), constant_values=-1)), len(y), 0)
            panel = plain.replace(surrogate=self._predictors.boosting(x, y, columns))
            everything = plain.replace(surrogate=self._predictors.plain_boosting(x, y))
        return {
            "fixed_panel": panel.replace(policy=self._panel),
            "decision_tree": self._base.replace(policy=self._tree, surrogate=self._tree.tree, confidence=None),
            "random": plain.replace(policy=RandomOrder()),
            "everything": everything.replace(policy=RandomOrder()),
        }

    @property
    def _boosts(self) -> bool:
        return self._predictors.classes <= _MOST_BOOSTED_CLASSES

    @functools.cached_property
    def _all_rows(self) -> Rows:
        return Rows(*map(np.concatenate, zip(self._train, self._validation, strict=True)))

    @functools.cached_property
    def _panel(self) -> FixedOrder:
        base = self._base.replace(error_cost=None, confidence=None)
        order = select_order(
            self._driver.devices,
            base,
            self._all_rows.x[-1024:],
            min(base.prices.most_purchases(self._units) + _PANEL_SPARES, _LONGEST_PANEL),
            self._units,
        )
        return FixedOrder.of(order, base.prices.features)

    @functools.cached_property
    def _tree(self) -> FollowTree:
        error_cost = None if self._base.error_cost is None else np.asarray(self._base.error_cost)
        return fit_tree(
            self._base.prices, self._units, error_cost, *self._train, self._predictors.classes, self._problem.groups
        )

    def _simple(self, name: str) -> Policy:
        if name == "anchored":
            return Anchored(
                self._panel.rank < min(self._base.prices.most_purchases(self._units), int(self._panel.length))
            )
        return Greedy() if name == "greedy" else self._panel if name == "static" else self._tree

    def _record(self, name: str, policy: Policy) -> None:
        """The columns that a policy buys on the training and the validation rows."""
        columns = self._problem.purchases(self._driver, self._base.replace(policy=policy), self._all_rows.x)
        self._bought[name] = columns[: len(self._train.y)], columns[len(self._train.y) :]

    def _member_names(self, policy: str) -> tuple[str, ...]:
        if self._surrogate != "auto":
            return (self._surrogate,)
        wanted = {"boosting": self._boosts, "tree": policy == "tree"}
        return tuple(name for name in SURROGATES if wanted.get(name, True))

    def _mlp_for(self, names: list[str]) -> Surrogate | None:
        """One network serves all candidates while they are compared."""
        if "mlp" not in self._member_names(names[0]):
            return None
        rows = np.arange(len(self._train.y))
        return self._predictors.mlp(
            *self._train, np.stack([self._bought[name][0] for name in names])[rows % len(names), rows]
        )

    def _assess(self, name: str, policy: Policy) -> Candidate:
        on_train, on_validation = self._bought[name]
        builders: dict[str, Any] = {
            "mixture": lambda: self._guide.guide,
            "forest": lambda: self._guide.predictor,
            "mlp": lambda: self._shared_mlp,
            "boosting": lambda: self._predictors.boosting(*self._train, on_train),
            "tree": lambda: self._tree.tree,
        }
        members = self._member_names(name)
        x, y = self._validation
        ensemble = calibrate(self._driver.devices, [builders[m]() for m in members], hidden_except(x, on_validation), y)
        agent = self._base.replace(policy=policy, surrogate=Guided(ensemble, self._guide))
        return Candidate(agent, members, self._losses(agent))

    def _losses(self, agent: Agent) -> np.ndarray:
        """Bill plus error cost, in money; without an error cost the Brier score, which is less noisy than accuracy."""
        x, y = self._validation
        (outcome,) = run_episodes(self._driver.devices, agent, x, [self._units], detect=False)
        if agent.error_cost is None:
            return ((np.exp(outcome.log_probs) - np.eye(self._predictors.classes)[y]) ** 2).sum(1)
        return (outcome.spent + np.asarray(agent.error_cost, float)[y, outcome.prediction]) * agent.prices.unit

    def _best(self) -> str:
        """A challenger must win by a standard error, so that noise does not unseat the usual winners."""
        usual = ("greedy", "anchored") if self._base.error_cost is None else ("tree",)
        best = min(usual, key=lambda name: self._candidates[name].losses.mean())
        for name, candidate in self._candidates.items():
            lead = self._candidates[best].losses - candidate.losses
            if lead.mean() > (1 + 1e-6) * lead.std() / np.sqrt(len(lead)) + 1e-6 * candidate.losses.mean():
                best = name
        return best

    def _learned(self, teacher: Agent) -> Actor:
        """An actor that imitates the best simple policy, and is then trained by PPO on the user's own objective."""
        driver = self._driver
        prices = teacher.prices
        predictors = self._predictors
        actor = Actor.init(
            driver.key("actor"),
            predictors.layout,
            np.arange(prices.features, dtype=np.int32)[None],
            predictors.classes,
            widths=(96, 96),
            side_information=SideInformation(posterior=True, account=True),
            stops=teacher.error_cost is not None,
        )
        whole = min(self._units, prices.total)
        blank_share = float(np.isnan(self._train.x[:2000]).mean())
        longest = int((self._bought["greedy"][0] >= 0).sum(1).max()) + 4 if actor.stops else prices.features
        steps = min(
            prices.features, int(np.ceil(min(prices.most_purchases(whole), longest) / max(1 - 1.5 * blank_share, 0.1)))
        )
        # Most episodes get the full budget; the others keep the policy sound when a user lowers it.
        episodes = Episodes(teacher, jnp.asarray([whole] * 6 + [whole // 2, whole * 3 // 4]), steps)
        actor = distil(
            driver,
            "distillation",
            DistillationSettings(Schedule(500, 64, 5e-3), states=4),
            actor,
            episodes,
            teacher,
            self._train,
        )
        episodes = episodes.replace(agent=teacher.replace(policy=actor))
        reward = Reward(information=0.0 if actor.stops else 1.0)
        return fit_ppo(
            driver, "ppo", PpoSettings(Schedule(80, 256, 1e-3)), reward, episodes, self._train, self._validation
        )

    def _refitted(self, name: str) -> Agent:
        """Validation rows have done their work for the predictors. The mixture, which scores OOD, never sees them."""
        candidate = self._candidates[name]
        if name == "ppo":  # The actor reads these very predictors.
            return candidate.agent
        ensemble = _ensemble(candidate.agent)
        columns = np.concatenate(self._bought[name])
        forest = self._predictors.forest(*self._all_rows)
        refits: dict[str, Any] = {
            "forest": lambda *_: forest,
            "mlp": dataclasses.replace(self._predictors, driver=self._driver.scoped("refit")).mlp,
            "boosting": self._predictors.boosting,
        }
        members = tuple(
            refits[kind](*self._all_rows, columns) if kind in refits else member
            for kind, member in zip(candidate.members, ensemble.members, strict=True)
        )
        return candidate.agent.replace(
            surrogate=Guided(ensemble.replace(members=members), self._guide.replace(predictor=forest))
        )


def _ensemble(agent: Agent) -> Ensemble:
    assert isinstance(agent.surrogate, Guided) and isinstance(agent.surrogate.predictor, Ensemble)
    return agent.surrogate.predictor
