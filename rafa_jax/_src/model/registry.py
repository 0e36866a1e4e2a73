"""The types that a model folder can hold, under the names that it stores. A stored name never changes."""

import dataclasses
import enum
from typing import Any

from rafa_jax._src.core.bins import Bins
from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.policy import Policy
from rafa_jax._src.core.prices import Prices
from rafa_jax._src.core.regressor import LeastSquares, Regressor, TreeSum
from rafa_jax._src.core.surrogate import Surrogate
from rafa_jax._src.core.types import Component, Layout
from rafa_jax._src.detector import combined, msma, neighbours, ratio, tails
from rafa_jax._src.model.calibration import Anchor, Calibration, Choice
from rafa_jax._src.model.promises import Coverage, RecallFloor
from rafa_jax._src.model.rules import Rules
from rafa_jax._src.model.summaries import Summaries
from rafa_jax._src.networks import convolutional, flow, heads, partial_vae, score
from rafa_jax._src.networks.encoder import Network
from rafa_jax._src.networks.ramps import Ramps
from rafa_jax._src.policies import (
    actor,
    baselines,
    compiled,
    greedy,
    linear,
    planner,
    residual,
    tree,
    wary,
    wolpertinger,
)
from rafa_jax._src.policies.oracle import NeighbourOracle
from rafa_jax._src.schemas.base import ImageSchema, Record, Schema
from rafa_jax._src.schemas.descriptors import DescriptorSchema
from rafa_jax._src.surrogates import classic, ensemble, guided, masked, mixture, probed, product, reconstructor, trees
from rafa_jax._src.surrogates.dense import DenseClassifier, ScoringClassifier
from rafa_jax._src.surrogates.flow import Flow
from rafa_jax._src.surrogates.gain_network import GainNetwork
from rafa_jax._src.surrogates.latent import LatentClassifier
from rafa_jax._src.surrogates.linear import LinearGaussian
from rafa_jax._src.surrogates.partial_vae import PartialVae
from rafa_jax._src.surrogates.stack import Stack
from rafa_jax._src.tables.columns import CategoryColumn, NumberColumn
from rafa_jax._src.tables.schema import TableSchema

STORED_BASES = (Component, Network, Record, Layout, actor.SideInformation)
_OWN_TYPES: dict[str, type] = {
    "Actor": actor.Actor,
    "Agent": Agent,
    "Anchor": Anchor,
    "Anchored": greedy.Anchored,
    "Bins": Bins,
    "BoostedTrees": trees.BoostedTrees,
    "Bounds": combined.Bounds,
    "Calibration": Calibration,
    "CategoryColumn": CategoryColumn,
    "Choice": Choice,
    "CompiledPolicy": compiled.CompiledPolicy,
    "Component": Component,
    "ConvFlowNetwork": flow.ConvFlowNetwork,
    "ConvNetwork": convolutional.ConvNetwork,
    "ConvScoreNetwork": score.ConvScoreNetwork,
    "Coverage": Coverage,
    "DecisionTree": trees.DecisionTree,
    "DenseClassifier": DenseClassifier,
    "DensityRatio": ratio.DensityRatio,
    "DescriptorSchema": DescriptorSchema,
    "Detector": combined.Detector,
    "Ensemble": ensemble.Ensemble,
    "FixedOrder": baselines.FixedOrder,
    "Flow": Flow,
    "FlowNetwork": flow.FlowNetwork,
    "FollowTree": tree.FollowTree,
    "GainNetwork": GainNetwork,
    "Greedy": greedy.Greedy,
    "Guided": guided.Guided,
    "ImageSchema": ImageSchema,
    "ImputedProbabilities": classic.ImputedProbabilities,
    "Imputer": classic.Imputer,
    "LatentClassifier": LatentClassifier,
    "Layout": Layout,
    "LeastSquares": LeastSquares,
    "LinearGaussian": LinearGaussian,
    "LinearPolicy": linear.LinearPolicy,
    "Logistic": classic.Logistic,
    "Lookahead": planner.Lookahead,
    "MaskedClassifier": masked.MaskedClassifier,
    "MaskedMlp": masked.MaskedMlp,
    "Mixture": mixture.Mixture,
    "MostUncertain": greedy.MostUncertain,
    "Msma": msma.Msma,
    "NaiveBayes": classic.NaiveBayes,
    "NeighbourOracle": NeighbourOracle,
    "Neighbours": neighbours.Neighbours,
    "Network": Network,
    "NormDensity": score.NormDensity,
    "NumberColumn": NumberColumn,
    "PartialVae": PartialVae,
    "PartialVaeNetwork": partial_vae.PartialVaeNetwork,
    "Planner": planner.Planner,
    "Policy": Policy,
    "Pooled": product.ProductOfExperts,
    "Prices": Prices,
    "Probed": probed.Probed,
    "PurchaseTree": compiled.PurchaseTree,
    "Ramps": Ramps,
    "RandomOrder": baselines.RandomOrder,
    "RecallFloor": RecallFloor,
    "Reconstructor": reconstructor.Reconstructor,
    "Record": Record,
    "Regressor": Regressor,
    "ResNet": convolutional.ResNet,
    "ResidualActor": residual.ResidualActor,
    "Rules": Rules,
    "Schema": Schema,
    "ScoreModel": msma.ScoreModel,
    "ScoreNetwork": score.ScoreNetwork,
    "ScoringClassifier": ScoringClassifier,
    "Senses": actor.SideInformation,
    "SetNetwork": heads.SetNetwork,
    "Stack": Stack,
    "Summaries": Summaries,
    "Surrogate": Surrogate,
    "TableSchema": TableSchema,
    "Tails": tails.Tails,
    "Thrifty": greedy.Thrifty,
    "TreeSum": TreeSum,
    "Wary": greedy.EntropyPenalised,
    "WaryGreedy": wary.Wary,
    "Wolpertinger": wolpertinger.Wolpertinger,
}
_OWN_NAMES = {cls: name for name, cls in _OWN_TYPES.items()}
_STORED_FIELD_NAMES: dict[type, dict[str, str]] = {actor.Actor: {"side_information": "senses", "adds_best": "pooled"}}


def type_name(cls: type) -> str:
    """A user's own class goes by its module and name."""
    return _OWN_NAMES.get(cls, f"{cls.__module__}.{cls.__qualname__}")


def storable_types() -> dict[str, type]:
    """The package's types, and every subclass, named tuple and enumeration that the user has imported."""
    named_tuples = [cls for cls in tuple.__subclasses__() if hasattr(cls, "_fields")]
    found: list[type] = [*named_tuples, enum.Enum, *STORED_BASES]
    for cls in found:
        found += type.__subclasses__(cls)
    return {type_name(cls): cls for cls in found}


def stored_fields(value: Any) -> dict[str, Any]:
    """A `later` field is left out while unset, so that an older model keeps its fingerprint and its saved cases."""
    names = _STORED_FIELD_NAMES.get(type(value), {})
    return {
        names.get(field.name, field.name): getattr(value, field.name)
        for field in dataclasses.fields(value)
        if field.init
        and not (field.metadata.get("later") and getattr(value, field.name) is field.default)
        and not (isinstance(value, Network) and field.name in ("parent", "name"))
    }


def built(cls: type, fields: dict[str, Any]) -> Any:
    """The inverse of `stored_fields`."""
    names = {stored: own for own, stored in _STORED_FIELD_NAMES.get(cls, {}).items()}
    return cls(**{names.get(name, name): value for name, value in fields.items()})
