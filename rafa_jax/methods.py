"""The methods that `rafa.fit` takes, and the groups of settings that they hold."""

from rafa_jax._src.detector.settings import DetectorSettings
from rafa_jax._src.methods.aaco.method import Aaco
from rafa_jax._src.methods.auto.method import Auto
from rafa_jax._src.methods.auto.protocol import Protocol
from rafa_jax._src.methods.base import Method
from rafa_jax._src.methods.baselines import Greedy, Random, Static
from rafa_jax._src.methods.compiled import Compiled
from rafa_jax._src.methods.dime import Dime
from rafa_jax._src.methods.gdfs import Gdfs
from rafa_jax._src.methods.lspi.iteration import IterationSettings
from rafa_jax._src.methods.lspi.method import Lspi
from rafa_jax._src.methods.robust.method import Gsmrl, Robust
from rafa_jax._src.methods.robust.settings import ActorSettings, SecondRoundSettings, WarmStartSettings
from rafa_jax._src.methods.sefa.method import Sefa
from rafa_jax._src.methods.wolpertinger.ddpg import DdpgSettings
from rafa_jax._src.methods.wolpertinger.method import Wolpertinger
from rafa_jax._src.parts.compilation.compiler import CompilationSettings
from rafa_jax._src.parts.compilation.imitation import ImitationSettings
from rafa_jax._src.parts.compilation.tree_growth import TreeSettings
from rafa_jax._src.parts.flow.fit import FlowSettings
from rafa_jax._src.parts.mixture.fit import MixtureSettings
from rafa_jax._src.parts.mlp.fit import MlpSettings, ResNetSettings
from rafa_jax._src.parts.patches.fit import PatchSettings
from rafa_jax._src.parts.ppo.actor import SideInformation
from rafa_jax._src.parts.ppo.update import PpoSettings
from rafa_jax._src.parts.settings import MixtureOnly
from rafa_jax._src.parts.vae.fit import VaeSettings
from rafa_jax._src.train.descent import Schedule
from rafa_jax._src.train.sources import Augment

__all__ = [
    "Aaco",
    "ActorSettings",
    "Augment",
    "Auto",
    "CompilationSettings",
    "Compiled",
    "DdpgSettings",
    "DetectorSettings",
    "Dime",
    "FlowSettings",
    "Gdfs",
    "Greedy",
    "Gsmrl",
    "ImitationSettings",
    "IterationSettings",
    "Lspi",
    "Method",
    "MixtureOnly",
    "MixtureSettings",
    "MlpSettings",
    "PatchSettings",
    "PpoSettings",
    "Protocol",
    "Random",
    "ResNetSettings",
    "Robust",
    "Schedule",
    "SecondRoundSettings",
    "Sefa",
    "SideInformation",
    "Static",
    "TreeSettings",
    "VaeSettings",
    "WarmStartSettings",
    "Wolpertinger",
]
