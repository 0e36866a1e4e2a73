"""The methods that `rafa.fit` takes, and the groups of settings that they hold."""

from rafa_jax._src.detector.settings import DetectorSettings
from rafa_jax._src.driver.descent import Schedule
from rafa_jax._src.driver.sources import Augment
from rafa_jax._src.methods.aaco import Aaco
from rafa_jax._src.methods.auto import Auto
from rafa_jax._src.methods.base import Method
from rafa_jax._src.methods.compiled import Compiled
from rafa_jax._src.methods.dime import Dime
from rafa_jax._src.methods.gdfs import Gdfs
from rafa_jax._src.methods.greedy import Greedy
from rafa_jax._src.methods.gsmrl import Gsmrl
from rafa_jax._src.methods.lspi import Lspi
from rafa_jax._src.methods.random import Random
from rafa_jax._src.methods.robust import Robust
from rafa_jax._src.methods.sefa import Sefa
from rafa_jax._src.methods.static import Static
from rafa_jax._src.methods.wolpertinger import Wolpertinger
from rafa_jax._src.policies.actor import SideInformation
from rafa_jax._src.stages.actor import ActorSettings, SecondRoundSettings, WarmStartSettings
from rafa_jax._src.stages.compilation import CompilationSettings
from rafa_jax._src.surrogates.fit_generative import FlowSettings, VaeSettings
from rafa_jax._src.surrogates.fit_masked import MlpSettings, ResNetSettings
from rafa_jax._src.surrogates.fit_mixture import MixtureSettings
from rafa_jax._src.surrogates.settings import MixtureOnly
from rafa_jax._src.training.ddpg import DdpgSettings
from rafa_jax._src.training.imitation import ImitationSettings
from rafa_jax._src.training.policy_iteration import IterationSettings
from rafa_jax._src.training.ppo import PpoSettings
from rafa_jax._src.training.tree_growth import TreeSettings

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
    "PpoSettings",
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
