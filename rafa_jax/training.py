"""What a method or an experiment of your own is written with."""

from rafa_jax._src.core.types import Rows
from rafa_jax._src.data.descriptors import fit_descriptors
from rafa_jax._src.data.schema import ImageSchema
from rafa_jax._src.data.tables.encoding import fit_table_schema
from rafa_jax._src.methods.base import Trained
from rafa_jax._src.parts.mixture.teacher import fit_teacher
from rafa_jax._src.support.process import tune_process
from rafa_jax._src.support.settings import Count, Rate, Settings, Share, Weight, Whole
from rafa_jax._src.train.descent import descend
from rafa_jax._src.train.driver import Driver, Preempted, Stage
from rafa_jax._src.train.problem import Problem
from rafa_jax._src.train.sources import Episodes
from rafa_jax._src.train.work_folder import WorkFolder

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
    "WorkFolder",
    "descend",
    "fit_descriptors",
    "fit_table_schema",
    "fit_teacher",
    "tune_process",
]
