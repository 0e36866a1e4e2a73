"""The untrained networks that a recipe asks for."""

import jax.numpy as jnp
import numpy as np

from experiments._afa_configs import AfaConfig
from experiments._tasks import Task
from rafa_jax._src.core.types import Array
from rafa_jax._src.detector.msma import ScoreModel
from rafa_jax._src.networks.convolutional import ResNet
from rafa_jax._src.networks.flow import ConvFlowNetwork, FlowNetwork
from rafa_jax._src.networks.heads import SetNetwork
from rafa_jax._src.networks.partial_vae import PartialVaeNetwork
from rafa_jax._src.networks.score import ConvScoreNetwork, ScoreNetwork
from rafa_jax._src.policies.actor import Actor, SideInformation
from rafa_jax._src.surrogates.flow import Flow
from rafa_jax._src.surrogates.masked import MaskedClassifier, MaskedMlp
from rafa_jax._src.surrogates.partial_vae import PartialVae


def actor(key: Array, config: AfaConfig, task: Task, members: np.ndarray) -> Actor:
    """It has no side information yet, which would put the surrogate into every step of every rollout."""
    return Actor.init(
        key,
        task.layout,
        members,
        len(task.classes),
        widths=config.actor.widths,
        side_information=SideInformation(),
        adds_best=config.actor.warm_start,
        dtype=config.dtype,
        greys=config.greys,
        image=task.shape if config.convolutional else None,
    )


def flow(key: Array, config: AfaConfig, task: Task) -> Flow:
    sizes = (task.layout.columns, len(task.classes), config.flow.width, config.flow.couplings, config.dtype)
    network = ConvFlowNetwork(*sizes, task.shape) if config.convolutional else FlowNetwork(*sizes)
    return Flow.init(key, network, jnp.asarray(task.log_prior), task.layout.pixels)


def classifier(key: Array, config: AfaConfig, task: Task) -> MaskedClassifier:
    widths = config.classifier.widths
    classes = len(task.classes)
    if config.surrogate in ("mlp", "pooled"):
        return MaskedMlp.init(key, SetNetwork(task.layout, widths, classes, config.dtype, config.greys))
    if config.surrogate == "resnet50":
        return MaskedClassifier.init(key, ResNet.fifty(task.shape, classes, config.dtype))
    return MaskedClassifier.init(key, ResNet(task.shape, widths, classes, config.dtype, (1,) * len(widths)))


def partial_vae(key: Array, config: AfaConfig, task: Task) -> PartialVae:
    network = PartialVaeNetwork(task.layout, len(task.classes), config.vae.width, config.vae.latent)
    return PartialVae.init(key, network, config.vae.draws)


def score_model(key: Array, config: AfaConfig, task: Task) -> ScoreModel:
    layout = task.layout
    width = config.detector.width
    if config.convolutional:
        return ScoreModel.init(key, ConvScoreNetwork(layout, width, dtype=config.dtype, shape=task.shape))
    return ScoreModel.init(key, ScoreNetwork(layout, width, dtype=config.dtype))
