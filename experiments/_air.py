"""The `air` experiment: the stages of `afa`, with no label and the image itself as the answer."""

import dataclasses
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import scipy.stats

from experiments import _afa, _afa_configs
from experiments._afa_configs import ActorConfig, AfaConfig
from experiments._afa_training import Pipeline
from experiments._runner import Experiment, Findings
from experiments._tasks import DataConfig, Task, load_task
from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.types import as_values
from rafa_jax._src.detector.fit import DetectorConfig
from rafa_jax._src.driver.descent import Schedule
from rafa_jax._src.driver.driver import Driver
from rafa_jax._src.policies import grouping
from rafa_jax._src.policies.actor import SideInformation
from rafa_jax._src.policies.greedy import MostUncertain
from rafa_jax._src.support.errors import InputError
from rafa_jax._src.surrogates.fit_generative import FlowConfig
from rafa_jax._src.surrogates.fit_mixture import MixtureConfig
from rafa_jax._src.surrogates.flow import Flow
from rafa_jax._src.surrogates.guided import Guided
from rafa_jax._src.surrogates.reconstructor import Reconstructor
from rafa_jax._src.training.distillation import DistillationConfig
from rafa_jax._src.training.ppo import PpoConfig
from rafa_jax._src.training.rewards import RewardConfig

_STATISTICS_ROWS = 5000
_REDUNDANCY = 0.5  # Weighs the squared correlations with the pixels seen.

DIGITS = dataclasses.replace(
    _afa_configs.DIGITS,
    budgets=(4, 8, 12, 16),
    random_masks=0.3,
    mixture=MixtureConfig(components=40, restarts=2, steps=20, batch=512, temper=0.3),
    flow=FlowConfig(Schedule(800, 64, 8e-3), width=48, couplings=2, prefixes=2),
    actor=dataclasses.replace(_afa_configs.DIGITS.actor, senses=SideInformation(imputations=True), wariness=1.0),
    detector=dataclasses.replace(_afa_configs.DIGITS.detector, weights=(0.5, 1.0, 0.0)),
)

MNIST = AfaConfig(
    DataConfig("mnist", ("omniglot",), validation=256, calibration=2000),
    budgets=(10, 20, 30, 40, 50),
    random_masks=0.3,
    mixture=MixtureConfig(components=400, steps=30, batch=4096, temper=0.08, prior=3.0),
    flow=FlowConfig(Schedule(2500, 64, 5e-3), prefixes=3, density_stride=8),
    actor=ActorConfig(
        (192, 192), senses=SideInformation(imputations=True), priming=Schedule(500, 48, 2e-3), wariness=1.0
    ),
    distillation=DistillationConfig(Schedule(1500, 48, 3e-3), states=8),
    ppo=PpoConfig(Schedule(20, 128, 1e-4), gae_lambda=0.3),
    reward=RewardConfig(beta=0.01),
    detector=DetectorConfig(Schedule(2500, 64, 4e-3), Schedule(600, 64, 5e-3), rollouts=3000, weights=(1.0, 0.0, 0.0)),
)

CONFIGS = {
    "digits": DIGITS,
    "mnist": MNIST,
    "fashion_mnist": dataclasses.replace(
        MNIST, data=dataclasses.replace(MNIST.data, name="fashion_mnist", ood=("mnist",))
    ),
}


class _Pipeline(Pipeline):
    @property
    def _sample(self) -> np.ndarray:
        return np.asarray(as_values(jnp.asarray(self.task.train[0][:_STATISTICS_ROWS])))

    def teaching(self, wariness: float) -> MostUncertain:
        covariance = np.cov(self._sample.T)
        variance = np.diag(covariance) + 1e-3
        overlap = _REDUNDANCY * covariance**2 / np.outer(variance, variance)
        return MostUncertain(jnp.asarray(overlap, jnp.float32), jnp.asarray(wariness * variance, jnp.float32))

    def teacher(self) -> Agent:
        return super().teacher().replace(policy=self.teaching(0.0))

    def groups(self, teacher: Agent) -> np.ndarray:
        """With no label, by each pixel's own entropy."""
        counts = [np.histogram(column, self.config.mixture.levels, (0, 1))[0] for column in self._sample.T]
        entropies = scipy.stats.entropy(counts, axis=1)[np.asarray(self.task.prices.columns)].sum(1)
        return grouping.group_by_score(entropies, self.config.actor.groups)

    def surrogate(self, explorers: list[Agent]) -> Reconstructor:
        both = super().surrogate(explorers)
        assert isinstance(both, Guided) and isinstance(both.predictor, Flow)
        return Reconstructor(both.predictor, both.guide)


def _load(config: AfaConfig, data_dir: Path, seed: int) -> Task:
    if config.surrogate != "flow":
        raise InputError(f"Reconstruction needs surrogate=flow, not {config.surrogate}.")
    task = load_task(config.data, data_dir, seed)
    _ = task.shape  # Refuses a table before any training.
    return task.unlabelled()


def _run(config: AfaConfig, task: Task, driver: Driver) -> Findings:
    return _afa.findings(_Pipeline(config, task, driver))


EXPERIMENT = Experiment(
    "air", "Reconstruct from a few bought pixels, and detect unfamiliar images.", CONFIGS, _load, _run
)
