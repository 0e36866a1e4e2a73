"""The `ablation` experiment. Its arms share one surrogate, and each is trained from scratch with several seeds."""

import dataclasses
import functools
from pathlib import Path
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
import scipy.stats

from experiments import _ablation_report, _afa, _afa_networks, _afa_report, _fully_observed
from experiments._afa_configs import ActorConfig, AfaConfig
from experiments._afa_training import Pipeline
from experiments._fully_observed import FullyObservedConfig
from experiments._runner import Experiment, Findings
from experiments._tasks import DataConfig, Task
from rafa_jax._src.core.batch import run_episodes
from rafa_jax._src.core.episode import Agent
from rafa_jax._src.detector.fit import DetectorConfig, unscaled_detector
from rafa_jax._src.driver.descent import Schedule
from rafa_jax._src.driver.driver import Driver
from rafa_jax._src.evaluation.curves import Curve
from rafa_jax._src.policies import grouping
from rafa_jax._src.policies.baselines import RandomOrder
from rafa_jax._src.policies.wolpertinger import Wolpertinger
from rafa_jax._src.support.errors import InputError
from rafa_jax._src.surrogates.fit_mixture import MixtureConfig
from rafa_jax._src.training.ddpg import DdpgConfig, fit_ddpg
from rafa_jax._src.training.ppo import PpoConfig
from rafa_jax._src.training.rewards import RewardConfig

_GRAPH_ROWS = 5000
_SIGNS = {"positive": 1.0, "zero": 0.0, "negative": -1.0}

_RECIPE = AfaConfig(
    DataConfig("mnist", validation=1000, calibration=1000, side=16),
    budgets=(2, 4, 6, 8, 10, 12),
    surrogate="mixture",
    mixture=MixtureConfig(components=30, steps=30, temper=0.25, prior=3.0),
    actor=ActorConfig((96, 96), groups=16, warm_start=False),
    ppo=PpoConfig(Schedule(300, 256, 3e-3), gae_lambda=0.5, entropy_bonus=0.02),
    reward=RewardConfig(beta=0.03),
    detector=DetectorConfig(Schedule(1500, 64, 5e-3), Schedule(400, 64, 5e-3), width=48, rollouts=3000),
)


@dataclasses.dataclass(frozen=True)
class AblationConfig:
    """The first of `arms` is the paper's own. A grouping's name is PPO over those groups, and `flat` over none."""

    arms: tuple[
        Literal[
            "information", "flat", "random_groups", "rows", "graph", "wolpertinger", "positive", "zero", "negative"
        ],
        ...,
    ]
    figure: str
    seeds: int = 3
    recipe: AfaConfig = _RECIPE
    ddpg: DdpgConfig = DdpgConfig()

    def __post_init__(self) -> None:
        if not self.arms or self.recipe.actor.warm_start:
            raise InputError("An ablation needs an arm, and trains from scratch: a warm start would hide the effect.")


CONFIGS = {
    "flat": AblationConfig(("information", "flat"), "9"),
    "grouping": AblationConfig(("information", "random_groups", "rows", "graph"), "10"),
    "wolpertinger": AblationConfig(("information", "wolpertinger"), "A.5"),
    "detector_reward": AblationConfig(
        ("positive", "zero", "negative"),
        "A.6",
        recipe=dataclasses.replace(_RECIPE, data=dataclasses.replace(_RECIPE.data, ood=("omniglot",))),
    ),
    "fully_observed": FullyObservedConfig(),
}


class _Study:
    def __init__(self, config: AblationConfig, task: Task, driver: Driver) -> None:
        self._config = config
        self._task = task
        self._driver = driver
        self._pipeline = pipeline = Pipeline(config.recipe, task, driver)
        self.random = pipeline.teacher().replace(policy=RandomOrder())
        self._information = pipeline.groups(self.random)
        self._base = self.random.replace(surrogate=pipeline.surrogate([self.random]))
        self._scores = pipeline.score_model([self.random]) if task.ood or set(config.arms) & set(_SIGNS) else None

    @functools.cached_property
    def _rewarding(self) -> Any:
        assert self._scores is not None
        msma = self._pipeline.msma("explorer", self.random, self._scores)
        return unscaled_detector(self._config.recipe.detector.weights, msma)

    def members(self, arm: str, seed: int) -> np.ndarray:
        features = self._task.prices.features
        groups = self._config.recipe.actor.groups
        if arm in ("flat", "rows"):
            return grouping.group_by_score(np.zeros(features), 1 if arm == "flat" else self._task.shape[0])
        if arm == "random_groups":
            return grouping.group_by_score(self._driver.rng(arm, seed).random(features), groups)
        if arm == "graph":
            x = self._task.train[0][:_GRAPH_ROWS]
            pixels = x.reshape(len(x), features, -1).mean(-1)
            ranks = self._driver.cached(
                "graph", lambda: grouping.graph_ranks(pixels, groups, self._driver.seed).tolist()
            )
            return grouping.group_by_score(-np.array(ranks), groups)
        return self._information

    def trained(self, arm: str, seed: int) -> Agent:
        recipe = self._config.recipe
        name = f"{arm}_{seed}"
        if arm == "wolpertinger":
            return self._wolpertinger(name)
        actor = _afa_networks.actor(self._driver.key(name), recipe, self._task, self.members(arm, seed))
        beta = _SIGNS.get(arm, 0.0) * recipe.reward.beta
        student = self._base.replace(
            policy=actor.with_side_information(recipe.actor.senses), detector=self._rewarding if beta else None
        )
        return self._pipeline.improved(name, student, beta)[0]

    def _wolpertinger(self, name: str) -> Agent:
        config = self._config
        task = self._task
        height, width, _ = self._task.shape
        points = jnp.asarray(
            2 * np.indices((height, width)).reshape(2, -1).T / (height - 1, width - 1) - 1, jnp.float32
        )
        policy = Wolpertinger.init(
            self._driver.key(name), task.layout, points, config.recipe.actor.widths, config.ddpg.neighbours
        )
        episodes = self._pipeline.episodes(self._base.replace(policy=policy))
        reward = self._pipeline.reward(policy, 0.0)
        return self._base.replace(
            policy=fit_ddpg(self._driver, name, config.ddpg, reward, episodes, task.train, task.validation)
        )

    def curve(self, name: str, agent: Agent) -> Curve:
        if self._scores is not None:
            agent = self._pipeline.with_detector(name, agent, self._scores)
        return _afa.scored(name, agent, self._config.recipe, self._task, self._driver)

    def group_shares(self, agent: Agent, members: np.ndarray) -> list[list[float]]:
        """`(groups, steps)`: the share of validation rows that buy from each group at each step."""
        units = self._task.prices.units(self._config.recipe.budgets[-1])
        (outcome,) = run_episodes(self._driver.devices, agent, self._task.validation[0], [units], detect=False)
        return [np.isin(outcome.order, group[group >= 0]).mean(0).tolist() for group in members]


def _over_seeds(runs: list[Curve]) -> Curve:
    """Means, with Student's 95 % intervals over the seeds in place of those over the rows."""
    curve = {key: np.mean([run[key] for run in runs], 0).tolist() for key in runs[0]}
    for measure in ("accuracy", "auroc", "auroc_msma"):
        if measure in curve and len(runs) > 1:
            values = np.array([run[measure] for run in runs])
            half = scipy.stats.t.ppf(0.975, len(runs) - 1) * scipy.stats.sem(values)
            curve[f"{measure}_interval"] = np.clip([values.mean(0) - half, values.mean(0) + half], 0, 1).T.tolist()
            curve[f"{measure}_by_seed"] = values.tolist()
    return curve | {"budget": runs[0]["budget"]}


def _load(config: Any, data_dir: Path, seed: int) -> Any:
    if isinstance(config, FullyObservedConfig):
        return _fully_observed.load(config, data_dir, seed)
    task = _afa.load(config.recipe, data_dir, seed)
    _ = task.shape  # Refuses a table before any training.
    return task


def _run(config: Any, task: Any, driver: Driver) -> Findings:
    if isinstance(config, FullyObservedConfig):
        return _fully_observed.run(config, task, driver)
    with driver.timed("surrogate"):
        study = _Study(config, task, driver)
    curves = {}
    groups = {}
    for arm in config.arms:
        with driver.timed(arm):
            agents = [study.trained(arm, seed) for seed in range(config.seeds)]
        curves[arm] = _over_seeds([study.curve(f"{arm}_{seed}", agent) for seed, agent in enumerate(agents)])
        if arm in ("information", "random_groups", "rows", "graph"):
            members = study.members(arm, 0)
            groups[arm] = {"members": members.tolist(), "share_by_step": study.group_shares(agents[0], members)}
    curves["random"] = study.curve("random", study.random)
    results = {"policies": curves, "groups": groups}
    report = functools.partial(_ablation_report.report, config.recipe, task, results, config.figure, config.seeds)
    return Findings(results, _afa_report.table(curves, config.recipe.budgets), report)


EXPERIMENT = Experiment("ablation", "The ablations and Table 1 of the robust-acquisition paper.", CONFIGS, _load, _run)
