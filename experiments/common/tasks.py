"""Data sets as the experiments use them: encoded, split, and priced."""

import dataclasses
import logging
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from experiments.common.strangers import with_ink_of
from rafa_jax import InputError, datasets
from rafa_jax._src.data.datasets.images import converted, resized
from rafa_jax._src.data.tables.kinds import fit_schema
from rafa_jax._src.support.settings import added
from rafa_jax.training import Count, ImageSchema, Problem, Rows, Settings

HELD_OUT = "held_out_classes"
_MATCHED = "_matched"
_GENERATORS = {"cube": datasets.cube, "cube_nm": datasets.cube_nm}


@dataclasses.dataclass(frozen=True)
class DataSettings(Settings):
    """The data of one run.

    Attributes:
      ood: The OOD sets. The first gives `auroc` and must exist; a later one that cannot be had is marked as not run.
        `NAME_matched` is that set with the grey levels of the training set, and `held_out_classes` is described below.
      validation: Training rows held out for grouping and for choosing checkpoints.
      calibration: Training rows held out for the alarm threshold alone.
      train: Caps the training rows; for generated data, how many to make.
      test: Caps the rows of the test set and of each OOD set.
      side: Resizes all images, the OOD ones included.
      patch: A purchase reveals a square of so many pixels a side.
      strangers: Caps the rows of each OOD set.
      held_out_classes: If the first OOD set is missing or has this name, so many classes, the last, leave training and
        stand in.
      report_on: `validation` scores on the validation rows, for choosing settings.
    """

    name: str
    ood: tuple[str, ...] = ()
    validation: Count = 2000
    calibration: Count = 3000
    train: Count | None = None
    test: Count | None = None
    side: Count | None = None
    report_on: Literal["test", "validation"] = "test"
    held_out_classes: Count | None = None
    strangers: Count | None = None
    patch: Count = added(1)


@dataclasses.dataclass(frozen=True)
class Task:
    """What to train on and what to score on, all encoded. The OOD rows' labels mean nothing.

    A task of reconstruction keeps its rows with their labels as `labelled`.
    """

    problem: Problem
    test: Rows
    ood: dict[str, Rows] = dataclasses.field(default_factory=dict)
    not_run: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    labelled: "Task | None" = None

    def posed(self, **changes: Any) -> "Task":
        return dataclasses.replace(self, problem=dataclasses.replace(self.problem, **changes))


def take(rows: Rows, which: np.ndarray | slice) -> Rows:
    return Rows(rows.x[which], rows.y[which])


def unlabelled(x: np.ndarray) -> Rows:
    return Rows(x, np.zeros(len(x), np.int32))


def load_task(config: DataSettings, data_dir: Path, seed: int, labelled: bool = True) -> Task:
    """Its problem has no budget yet."""
    task = _generated(config, seed) if config.name in _GENERATORS else _image_task(config, data_dir)
    rows = task.problem.train
    held = config.validation + config.calibration
    if held >= len(rows.y):
        raise InputError(f"data.validation and data.calibration hold out {held} of {len(rows.y)} rows; lower them.")
    order = np.random.default_rng(seed).permutation(len(rows.y))
    validation, calibration, train = np.split(order, [config.validation, held])
    test = take(rows, validation) if config.report_on == "validation" else task.test
    task = dataclasses.replace(task, test=take(test, slice(config.test))).posed(
        train=take(rows, train[: config.train]), validation=take(rows, validation), calibration=rows.x[calibration]
    )
    return task if labelled else without_labels(task)


def without_labels(task: Task) -> Task:
    problem = task.problem
    return dataclasses.replace(task, test=unlabelled(task.test.x), labelled=task).posed(
        classes=[None], train=unlabelled(problem.train.x), validation=unlabelled(problem.validation.x)
    )


def _ood_images(config: DataSettings, data_dir: Path, source: datasets.ImageSet) -> dict[str, np.ndarray]:
    """The OOD sets that can be had, in the form of `source`."""
    found = {}
    for name in config.ood:
        if name == HELD_OUT and name == config.ood[0] and config.held_out_classes:
            continue
        try:
            other = datasets.load_images(name.removesuffix(_MATCHED), data_dir, source.test.shape[1])
        except InputError as error:
            if name == config.ood[0] and not config.held_out_classes:
                raise
            logging.getLogger(__name__).warning(f"Detection of {name} is not run. {error}")
            continue
        images = converted(name, other.test[: config.test][: config.strangers], other.white, source)
        assert source.train is not None
        found[name] = with_ink_of(images, source.train) if name.endswith(_MATCHED) else images
    return found


def _without_last_classes(source: datasets.ImageSet, count: int) -> tuple[datasets.ImageSet, np.ndarray]:
    """The other classes, and every image of the last `count`."""
    assert source.train is not None and source.train_labels is not None and source.test_labels is not None
    first = int(source.train_labels.max()) + 1 - count
    if first < 2:
        raise InputError(f"data.held_out_classes is {count}, which leaves fewer than two classes; lower it.")
    train = source.train_labels < first
    test = source.test_labels < first
    note = f"The OOD set is the classes from {first} on, held out of training, so {first} classes are told apart."
    kept = (source.test[test], source.test_labels[test], source.train[train], source.train_labels[train])
    others = np.concatenate([source.test[~test], source.train[~train]])
    return datasets.ImageSet(*kept, source.white, f"{source.note} {note}".strip()), others


def _image_task(config: DataSettings, data_dir: Path) -> Task:
    source = datasets.load_images(config.name, data_dir, config.side)
    if source.train is None:
        raise InputError(f"{config.name} has no labelled training set, so it can only be an OOD set.")
    shape = (config.side, config.side, source.train.shape[3]) if config.side else source.train.shape[1:]
    schema = ImageSchema(shape, source.white, config.patch)
    others = _ood_images(config, data_dir, source)
    not_run = [name for name in config.ood if name not in (*others, HELD_OUT)]
    if config.held_out_classes and not set(config.ood[:1]) & set(others):
        source, stand_in = _without_last_classes(source, config.held_out_classes)
        others = {HELD_OUT: stand_in[: config.test][: config.strangers]} | others
    assert source.train is not None and source.train_labels is not None and source.test_labels is not None

    def encoded(pixels: np.ndarray) -> np.ndarray:
        return schema.encode(resized(pixels, config.side) if config.side else pixels)

    ood = {name: unlabelled(encoded(pixels)) for name, pixels in others.items()}
    train = Rows(encoded(source.train), source.train_labels.astype(np.int32))
    problem = Problem(schema, schema.prices(), list(range(train.y.max() + 1)), train, train, budgets=())
    test = Rows(encoded(source.test), source.test_labels)
    return Task(problem, test, ood, tuple(not_run), (source.note,) if source.note else ())


def as_priced_table(data: datasets.Priced) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows with named columns, and their price list."""
    columns = [
        [name] if n == 1 else [f"{name}_{i}" for i in range(n)] for name, n in zip(data.names, data.widths, strict=True)
    ]
    table = pd.DataFrame(data.x, columns=[column for feature in columns for column in feature])
    return table, pd.DataFrame({"feature": data.names, "cost": data.costs, "columns": columns})


def _generated(config: DataSettings, seed: int) -> Task:
    """The OOD set is uniform noise over each column's range."""
    rng = np.random.default_rng([seed, 1])
    tested = config.test or 4000
    data = _GENERATORS[config.name](rng, (config.train or 20_000) + config.validation + config.calibration + tested)
    table, costs = as_priced_table(data)
    schema, prices = fit_schema(table[tested:], costs, None)
    rows = Rows(schema.encode(table), data.y.astype(np.int32))
    noise = schema.encode(rng.uniform(data.x.min(0), data.x.max(0), (tested, data.x.shape[1])))
    train = take(rows, slice(tested, None))
    problem = Problem(schema, prices, list(range(rows.y.max() + 1)), train, train, budgets=())
    return Task(problem, take(rows, slice(tested)), {"uniform_noise": unlabelled(noise)})
