"""What a method of your own is written with."""

from rafa_jax._src.core.types import Rows
from rafa_jax._src.data.schema import ImageSchema
from rafa_jax._src.methods.base import Trained
from rafa_jax._src.parts.mixture.teacher import fit_teacher
from rafa_jax._src.support.settings import Count, Rate, Settings, Share, Weight, Whole
from rafa_jax._src.train.descent import descend
from rafa_jax._src.train.driver import Driver, Preempted, Stage
from rafa_jax._src.train.problem import Problem
from rafa_jax._src.train.sources import Episodes

__all__ = [
    "Count",
    "Driver",
    "Episodes",
    "ImageSchema",
    "Preempted",
    "Problem",
    "Rate",
    "Rows",
    "Settings",
    "Share",
    "Stage",
    "Trained",
    "Weight",
    "Whole",
    "descend",
    "fit_teacher",
]
