"""From a user's images to encoded rows that are split for training. A table's way is in `tables`."""

import math
from typing import Any

import numpy as np

from rafa_jax._src.core.types import Rows
from rafa_jax._src.data import microaggregation as summaries
from rafa_jax._src.data.schema import ImageSchema
from rafa_jax._src.data.tables import grouping, labels, splitting
from rafa_jax._src.data.tables.image_labels import labelled_images, one_each
from rafa_jax._src.support.errors import InputError, notice
from rafa_jax._src.train.problem import Problem

_MOST_CHANNELS = 4


def are_images(data: Any) -> bool:
    """Whether `data` is an array `(rows, height, width)`, with or without channels, of values from 0 to 255."""
    shape = getattr(data, "shape", ())
    if len(shape) not in (3, 4) or 0 in shape or math.prod(shape[3:]) > _MOST_CHANNELS or data.dtype.kind not in "buif":
        return False
    return bool(np.nanmin(data) >= 0 and np.nanmax(data) <= 255)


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
    classes = [None] if target is None else labels.find_classes(one_each(target, len(images), "labels"), "The target")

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
    codes = (
        None if groups is None or groups is False else grouping.group_codes(one_each(groups, len(y), "groups"))[kept]
    )
    x, y = (x, y) if len(kept) == len(y) else (x[kept], y[kept])
    is_given = np.zeros(len(y), bool)
    if validation is not None:
        held_x, held_y = encoded(*(validation if isinstance(validation, tuple) else (validation, None)))
        if not (held_y >= 0).any():
            raise InputError("validation has no labelled image; give some, or leave it out.")
        if held_x.dtype != x.dtype:
            x, held_x = map(summaries.as_numbers, (x, held_x))
        x, y = np.concatenate([x, held_x[held_y >= 0]]), np.append(y, held_y[held_y >= 0])
        is_given = np.arange(len(y)) >= len(is_given)
        codes = None if codes is None else np.append(codes, codes.max() + 1 + np.arange(is_given.sum()))
    if groups is not False:
        codes = grouping.with_copies(codes, x)
    if len(classes) > 1:
        x = summaries.with_small_classes_blurred(schema.layout, x, y, codes)
    train, held = splitting.apart(rng, y, codes, is_given) if is_given.any() else splitting.hold_out(rng, y, codes)
    return Problem(
        schema,
        schema.prices(costs),
        classes,
        Rows(x[train], y[train]),
        Rows(x[held], y[held]),
        budgets=(),
        groups=None if codes is None else codes[train],
        validation_groups=None if codes is None else codes[held],
    )
