"""From a user's images to encoded rows that are split for training. A table's way is in `tables`."""

import math
from typing import Any

import numpy as np
import pandas as pd

from rafa_jax._src.core.types import Rows
from rafa_jax._src.schemas.base import ImageSchema, Label
from rafa_jax._src.stages.problem import Problem
from rafa_jax._src.support.errors import InputError, notice
from rafa_jax._src.tables import labels
from rafa_jax._src.tables.splitting import hold_out

_MOST_CHANNELS = 4


def are_images(data: Any) -> bool:
    """Whether `data` is an array `(rows, height, width)`, with or without channels, of values from 0 to 255."""
    shape = getattr(data, "shape", ())
    if len(shape) not in (3, 4) or 0 in shape or math.prod(shape[3:]) > _MOST_CHANNELS or data.dtype.kind not in "buif":
        return False
    return bool(np.nanmin(data) >= 0 and np.nanmax(data) <= 255)


def _one_each(values: Any, rows: int, what: str) -> pd.Series:
    if np.shape(values) not in ((rows,), (rows, 1)):
        raise InputError(f"There are {rows} images but {what} of shape {np.shape(values)}; give one for each image.")
    return pd.Series(np.ravel(values)).infer_objects()


def labelled_images(target: Any, rows: int, classes: list[Label]) -> np.ndarray:
    """Class indices, with -1 for a blank label."""
    if classes == [None]:
        return np.zeros(rows, np.int32)
    return labels.encode_labels(_one_each(target, rows, "labels"), classes, "The target")


def image_problem(
    rng: np.random.Generator, data: Any, target: Any, costs: Any, validation: Any, groups: Any
) -> Problem:
    """The arguments are those of `fit`. The problem has no budget yet."""
    images = np.asarray(data)
    brightest = math.ceil(np.nanmax(images))
    white = max(brightest, 1) if brightest < 128 else 255
    if white < 255:
        notice(f"The brightest value is {white}, so the model takes grey levels from 0 to {white}.")
    schema = ImageSchema((*images.shape[1:], 1)[:3], white)
    classes = [None] if target is None else labels.find_classes(_one_each(target, len(images), "labels"), "The target")

    def encoded(images: Any, target: Any) -> Rows:
        x = schema.encode(images)
        if x.dtype != np.uint8 and np.isinf(x).any():
            raise InputError(schema.complaint(images, *np.argwhere(np.isinf(x))[0]))
        return Rows(x, labelled_images(target, len(x), classes))

    x, y = encoded(images, target)
    kept = np.flatnonzero(y >= 0)
    if len(kept) < len(y):
        notice(f"Left out {len(y) - len(kept):,} images whose target is blank.")
    labels.check_enough(y[kept], "The target")
    if validation is None:
        members = (
            None
            if groups is None
            else pd.factorize(_one_each(groups, len(y), "groups"), use_na_sentinel=False)[0][kept]
        )
        train, held = (kept[part] for part in hold_out(rng, y[kept], members))
        held_out = Rows(x[held], y[held])
    else:
        train = rng.permutation(kept)
        held_x, held_y = encoded(*(validation if isinstance(validation, tuple) else (validation, None)))
        held = rng.permutation(np.flatnonzero(held_y >= 0))
        held_out = Rows(held_x[held], held_y[held])
        if not len(held):
            raise InputError("validation has no labelled image; give some, or leave it out.")
    return Problem(schema, schema.prices(costs), classes, Rows(x[train], y[train]), held_out, budgets=())
