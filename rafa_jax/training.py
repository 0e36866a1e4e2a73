"""What a method or an experiment of your own is written with."""

from rafa_jax._src.core.types import Rows
from rafa_jax._src.detector.whole_images import WholeImageSettings, fit_whole_image_msma
from rafa_jax._src.driver.descent import descend
from rafa_jax._src.driver.driver import Driver, Preempted, Stage
from rafa_jax._src.driver.sources import Episodes
from rafa_jax._src.driver.work_folder import WorkFolder
from rafa_jax._src.methods.base import Trained
from rafa_jax._src.schemas.base import ImageSchema
from rafa_jax._src.schemas.descriptors import fit_descriptors
from rafa_jax._src.stages.problem import Problem
from rafa_jax._src.stages.table_input import fit_table_schema
from rafa_jax._src.stages.teacher import fit_teacher
from rafa_jax._src.support.process import tune_process
from rafa_jax._src.support.settings import Count, Rate, Settings, Share, Weight, Whole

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
    "WholeImageSettings",
    "WorkFolder",
    "descend",
    "fit_descriptors",
    "fit_table_schema",
    "fit_teacher",
    "fit_whole_image_msma",
    "tune_process",
]
