"""Data sets as the experiments use them: encoded, split, and priced."""

import dataclasses
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from rafa_jax._src.core.prices import Prices, make_prices
from rafa_jax._src.core.types import Layout
from rafa_jax._src.datasets import images, synthetic
from rafa_jax._src.schemas.base import ImageSchema, Label, Schema
from rafa_jax._src.support.errors import InputError, notice
from rafa_jax._src.tables.schema import fit_schema

Rows = tuple[np.ndarray, np.ndarray]
_GENERATORS = {"cube": synthetic.cube, "cube_nm": synthetic.cube_nm}


@dataclasses.dataclass(frozen=True)
class DataConfig:
    """The data of one run.

    Attributes:
      ood: The OOD sets. The first gives `auroc` and must exist; a later one that cannot be had is marked as not run.
      validation: Training rows held out for grouping and for choosing checkpoints.
      calibration: Training rows held out for the alarm threshold alone.
      train: Caps the training rows; for generated data, how many to make.
      test: Caps the rows of the test set and of each OOD set.
      side: Resizes all images, the OOD ones included.
      held_out_classes: If the first OOD set is missing, this many classes, the last, leave training and stand in.
      report_on: `validation` scores on the validation rows, for choosing settings.
    """

    name: str
    ood: tuple[str, ...] = ()
    validation: int = 2000
    calibration: int = 3000
    train: int | None = None
    test: int | None = None
    side: int | None = None
    report_on: Literal["test", "validation"] = "test"
    held_out_classes: int | None = None


@dataclasses.dataclass(frozen=True)
class Task:
    """Encoded rows, and what a model needs to speak the user's terms."""

    schema: Schema
    layout: Layout
    prices: Prices
    classes: list[Label]
    train: Rows
    validation: Rows
    calibration: np.ndarray
    test: Rows
    ood: dict[str, np.ndarray]
    not_run: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        if not isinstance(self.schema, ImageSchema):
            raise InputError("This needs images, and the data are a table; choose an image set.")
        return self.schema.shape

    def unlabelled(self) -> "Task":
        train, validation, test = ((x, np.zeros(len(x), np.int32)) for x, _ in (self.train, self.validation, self.test))
        return dataclasses.replace(self, classes=[None], train=train, validation=validation, test=test)

    @property
    def log_prior(self) -> np.ndarray:
        counts = np.bincount(self.train[1], minlength=len(self.classes))
        return np.log((counts + 1e-9) / counts.sum()).astype(np.float32)


def load_task(config: DataConfig, data_dir: Path, seed: int) -> Task:
    task = _generated(config, seed) if config.name in _GENERATORS else _image_task(config, data_dir)
    x, y = task.train
    held = config.validation + config.calibration
    if held >= len(y):
        raise InputError(f"data.validation and data.calibration hold out {held} of {len(y)} rows; lower them.")
    validation, calibration, train = np.split(
        np.random.default_rng(seed).permutation(len(y)), [config.validation, held]
    )
    train = train[: config.train]
    test = (x[validation], y[validation]) if config.report_on == "validation" else task.test
    return dataclasses.replace(
        task,
        train=(x[train], y[train]),
        validation=(x[validation], y[validation]),
        calibration=x[calibration],
        test=(test[0][: config.test], test[1][: config.test]),
    )


def _ood_images(config: DataConfig, data_dir: Path, source: images.ImageSet) -> dict[str, np.ndarray]:
    """The OOD sets that can be had, in the form of `source`."""
    found = {}
    for name in config.ood:
        try:
            other = images.load_images(name, data_dir, source.test.shape[1])
        except InputError as error:
            if name == config.ood[0] and not config.held_out_classes:
                raise
            notice(f"Detection of {name} is not run. {error}")
            continue
        found[name] = images.converted(name, other.test[: config.test], other.white, source)
    return found


def _without_last_classes(source: images.ImageSet, count: int) -> tuple[images.ImageSet, np.ndarray]:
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
    return images.ImageSet(*kept, source.white, f"{source.note} {note}".strip()), others


def _image_task(config: DataConfig, data_dir: Path) -> Task:
    source = images.load_images(config.name, data_dir, config.side)
    if source.train is None:
        raise InputError(f"{config.name} has no labelled training set, so it can only be an OOD set.")
    shape = (config.side, config.side, source.train.shape[3]) if config.side else source.train.shape[1:]
    schema = ImageSchema(shape, source.white)
    others = _ood_images(config, data_dir, source)
    not_run = [name for name in config.ood if name not in others]
    if config.held_out_classes and not set(config.ood[:1]) & set(others):
        source, stand_in = _without_last_classes(source, config.held_out_classes)
        others = {"held_out_classes": stand_in[: config.test]} | others
    assert source.train is not None and source.train_labels is not None and source.test_labels is not None

    def encoded(pixels: np.ndarray) -> np.ndarray:
        return schema.encode(images.resized(pixels, config.side) if config.side else pixels)

    ood = {name: encoded(pixels) for name, pixels in others.items()}
    pixels = shape[0] * shape[1]
    prices = make_prices([1] * pixels, columns=np.arange(pixels * shape[2]).reshape(pixels, -1).tolist())
    train = encoded(source.train), source.train_labels.astype(np.int32)
    test = encoded(source.test), source.test_labels
    classes = list(range(int(source.train_labels.max()) + 1))
    return Task(
        schema,
        Layout(pixels * shape[2], pixels=True),
        prices,
        classes,
        train,
        train,
        train[0],
        test,
        ood,
        tuple(not_run),
        (source.note,) if source.note else (),
    )


def as_priced_table(data: synthetic.Priced) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows with named columns, and their price list."""
    columns = [
        [name] if n == 1 else [f"{name}_{i}" for i in range(n)] for name, n in zip(data.names, data.widths, strict=True)
    ]
    table = pd.DataFrame(data.x, columns=[column for feature in columns for column in feature])
    return table, pd.DataFrame({"feature": data.names, "cost": data.costs, "columns": columns})


def _generated(config: DataConfig, seed: int) -> Task:
    """The OOD set is uniform noise over each column's range."""
    rng = np.random.default_rng([seed, 1])
    tested = config.test or 4000
    data = _GENERATORS[config.name](rng, (config.train or 20_000) + config.validation + config.calibration + tested)
    table, costs = as_priced_table(data)
    schema, prices = fit_schema(table[tested:], costs, None)
    x = schema.encode(table)
    y = data.y.astype(np.int32)
    noise = schema.encode(rng.uniform(data.x.min(0), data.x.max(0), (tested, data.x.shape[1])))
    train = x[tested:], y[tested:]
    classes = list(range(int(y.max()) + 1))
    return Task(
        schema,
        schema.layout,
        prices,
        classes,
        train,
        train,
        train[0],
        (x[:tested], y[:tested]),
        {"uniform_noise": noise},
    )
