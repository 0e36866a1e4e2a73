"""The classes and functions that a model folder can name. A stored name never changes."""

import enum
import importlib
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp

from rafa_jax._src.core.types import Component
from rafa_jax._src.data.schema import Record
from rafa_jax._src.support.errors import InputError

# A module is imported only for a model that holds one of its classes.
_OWN_CLASSES = {
    "core.bins": "Bins",
    "core.episode": "Agent",
    "core.policy": "Policy",
    "core.prices": "Prices",
    "core.regressor": "LeastSquares Regressor TreeSum",
    "core.surrogate": "Surrogate",
    "core.types": "Component Layout",
    "data.heads": "Head",
    "data.rules": "Rules",
    "data.schema": "ImageSchema Record Schema",
    "data.tables.columns": "CategoryColumn NumberColumn",
    "data.tables.nested": "MappingColumn VectorColumn",
    "data.tables.schema": "TableSchema",
    "detector.combined": "Bounds Detector",
    "detector.msma": "Msma ScoreModel",
    "detector.neighbours": "Neighbours",
    "detector.networks": "ConvScoreNetwork LocalScoreNetwork NormDensity ScoreNetwork",
    "detector.ratio": "DensityRatio",
    "detector.summaries": "Summaries",
    "detector.tails": "Tails",
    "detector.wary": "WaryGreedy",
    "methods.aaco.policy": "NeighbourOracle",
    "methods.auto.gain_network": "GainNetwork Lookahead",
    "methods.auto.linear": "LinearGaussian",
    "methods.auto.predictions.cascade": "Cascade",
    "methods.auto.predictions.chain": "Chain FollowChain",
    "methods.auto.predictions.pool": "Pool",
    "methods.auto.predictions.readings": "Readings",
    "methods.auto.rounds.panels": "NestedPanels",
    "parts.compilation.policy": "CompiledPolicy PurchaseTree",
    "methods.lspi.classifiers": "ImputedProbabilities Imputer Logistic NaiveBayes",
    "methods.lspi.policy": "LinearPolicy",
    "methods.robust.residual": "ResidualActor",
    "methods.sefa.model": "LatentClassifier",
    "methods.wolpertinger.policy": "Wolpertinger",
    "model.calibration.anchors": "Anchor Calibration Choice",
    "model.calibration.promises": "Coverage RecallFloor",
    "model.format_1.classes": "Anchored CoverageWithRows Ensemble RecallFloorWithRows",
    "model.format_1.descriptors": "DescriptorSchema",
    "parts.convolutional": "ConvNetwork ResNet",
    "parts.flow.model": "Flow",
    "parts.flow.network": "ConvFlowNetwork FlowNetwork",
    "parts.flow.reconstructor": "Reconstructor",
    "parts.mixture.model": "Mixture",
    "parts.mlp.classifier": "MaskedClassifier",
    "parts.mlp.network": "Mlp SetNetwork",
    "parts.mlp.ramps": "DenseClassifier Ramps ScoringClassifier",
    "parts.patches.model": "PatchClassifier PatchNetwork",
    "parts.policies.greedy": "Decorrelated EntropyPenalised Greedy MostUncertain Thrifty",
    "parts.policies.orders": "FixedOrder RandomOrder",
    "parts.policies.planner": "Planner",
    "parts.ppo.actor": "Actor SharedSlots SideInformation",
    "parts.protocol.model": "FollowProtocol",
    "parts.stack.guided": "Guided",
    "parts.stack.model": "Stack",
    "parts.stack.product": "Probed ProductOfExperts",
    "parts.trees.model": "BoostedTrees DecisionTree FollowTree",
    "parts.vae.model": "PartialVae PartialVaeNetwork",
}
HOMES = {name: f"rafa_jax._src.{module}" for module, names in _OWN_CLASSES.items() for name in names.split()}
BASES = (Component, nn.Module, Record)

# What the field of a Flax module may hold besides data. None of them does more than compute.
_NUMERIC = {name: getattr(jnp, name) for name in ("bfloat16", "float16", "float32", "float64", "tanh", "sin")}
FUNCTIONS: dict[str, Callable[..., object]] = _NUMERIC | {
    name: function for name, function in vars(jax.nn).items() if callable(function) and not name.startswith("_")
}


def is_own(cls: type) -> bool:
    return HOMES.get(cls.__name__) == cls.__module__


def type_name(cls: type) -> str:
    """A user's class goes by its module and name."""
    return getattr(cls, "stored_as", cls.__name__) if is_own(cls) else f"{cls.__module__}.{cls.__qualname__}"


def named_type(name: str) -> type:
    """A user's class is looked for among those that the program has defined, so a file can cause no import of it."""
    if name in HOMES:
        return getattr(importlib.import_module(HOMES[name]), name)
    found: list[type] = [*(cls for cls in tuple.__subclasses__() if hasattr(cls, "_fields")), enum.Enum, *BASES]
    for cls in found:
        found += type.__subclasses__(cls)
    for cls in reversed(found):  # A notebook may have defined it several times.
        if type_name(cls) == name:
            return cls
    raise InputError(f"The model holds a {name}; import the module that defines it before loading.")
