"""The data sets of the experiments on tables, as data frames."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import scipy.special
import sklearn.datasets

from rafa_jax import InputError, datasets

TableName = Literal[
    "iris", "wine", "breast_cancer", "digits", "spam", "pima", "hepatitis", "nhanes", "thyroid", "spi", "diamonds",
    "bank", "california", "mnist", "fashion_mnist", "syn1", "syn2", "syn3",
]  # fmt: skip
NUMERIC = ("spi", "diamonds")
_FILES = {
    "spam": ("spam/spam.csv", "Outcome"),
    "spi": ("spi/data.csv", "age"),
    "diamonds": ("diamonds/data.csv", "price"),
    "pima": ("pima/data.csv", "diabetes"),
    "hepatitis": ("hepatitis/data.csv", "outcome"),
    "nhanes": ("nhanes_diabetes/data.csv", "Diabetes"),
}
_PIXELS = {
    "mnist": (153, 154, 210, 211, 243, 269, 271, 295, 327, 348, 350, 375, 405, 409, 427, 430, 461, 514, 543, 655),
    "fashion_mnist": (10, 38, 121, 146, 202, 246, 248, 341, 343, 362, 406, 434, 454, 490, 546, 574, 580, 602, 742, 770),
}
# For each synthetic set, the features that decide the class where x10 is negative, and where it is not.
BRANCHES: dict[TableName, tuple[tuple[int, ...], ...]] = {
    "syn1": ((0, 1), (2, 3, 4, 5)),
    "syn2": ((0, 1), (6, 7, 8, 9)),
    "syn3": ((2, 3, 4, 5), (6, 7, 8, 9)),
}
_SWITCH = 10
_LOGITS: dict[int, Callable[[np.ndarray], np.ndarray]] = {
    0: lambda x: 4 * x[0] * x[1],
    2: lambda x: 1.2 * (x[2:6] ** 2).sum(0) - 4.2,
    6: lambda x: -10 * np.sin(0.2 * x[6]) + np.abs(x[7]) + x[8] + np.exp(-x[9]) - 2.4,
}


class TableSet(NamedTuple):
    """A data set's classes count from 0. `part` is each row's side of a split: `train`, `validation` or `test`."""

    x: pd.DataFrame
    y: np.ndarray
    part: np.ndarray | None = None
    costs: pd.DataFrame | None = None


def load_table(name: TableName, data_dir: Path, seed: int) -> TableSet:
    if name in BRANCHES:
        return _synthetic(name, seed)
    if name in _PIXELS:
        return _pixels(name, data_dir)
    if hasattr(sklearn.datasets, f"load_{name}"):
        x, y = getattr(sklearn.datasets, f"load_{name}")(return_X_y=True)
        return TableSet(pd.DataFrame(x), y)
    try:
        return _from_files(name, data_dir)
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"Cannot read the data set {name} in {data_dir} ({error}); see --data_dir.") from error


def read_csv(data_dir: Path, name: str) -> pd.DataFrame:
    try:
        return pd.read_csv(data_dir / name)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}; see docs/experiments.md for how to get it.") from error


def _from_files(name: str, data_dir: Path) -> TableSet:
    if name == "thyroid":
        parts = {part: pd.read_csv(data_dir / f"thyroid/{part}.csv") for part in ("train", "test")}
        table = pd.concat([rows.assign(split=part) for part, rows in parts.items()], ignore_index=True)
        return _parted(table, "diagnosis")._replace(costs=pd.read_csv(data_dir / "thyroid/costs.csv"))
    if name == "california":
        table = pd.read_csv(data_dir / "california/california.csv")
        return _parted(table.assign(MedHouseVal=pd.qcut(table.MedHouseVal, 4, labels=False)), "MedHouseVal")
    if name == "bank":
        return _parted(_as_in_sefa(pd.read_csv(data_dir / "bank/bank.csv")), "y")
    file, target = _FILES[name]
    found = _parted(pd.read_csv(data_dir / file), target, name in NUMERIC)
    priced = name in ("pima", "hepatitis", "nhanes")
    return found._replace(costs=pd.read_csv((data_dir / file).with_name("costs.csv"))) if priced else found


def _parted(table: pd.DataFrame, target: str, numeric: bool = False) -> TableSet:
    part = table.pop("split").to_numpy() if "split" in table else None
    y = table.pop(target)
    return TableSet(table, y.to_numpy() if numeric else pd.factorize(y, sort=True)[0], part)


def _as_in_sefa(bank: pd.DataFrame) -> pd.DataFrame:
    bank["day"] = pd.to_datetime("2008 " + bank.pop("month") + bank.day.astype(str), format="%Y %b%d").dt.dayofyear
    bank = bank.replace({column: {"unknown": None} for column in ("job", "education", "contact")})
    return bank.replace({"poutcome": {"other": None, "unknown": "no campaign"}})


def _pixels(name: str, data_dir: Path) -> TableSet:
    images = datasets.load_images(name, data_dir)
    assert images.train is not None and images.train_labels is not None and images.test_labels is not None
    x = np.concatenate([images.train, images.test]).reshape(-1, 784)[:, _PIXELS[name]]
    part = np.repeat(["train", "validation", "test"], [50_000, 10_000, 10_000])
    return TableSet(pd.DataFrame(x.astype(float)), np.concatenate([images.train_labels, images.test_labels]), part)


def _synthetic(name: TableName, seed: int) -> TableSet:
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(11, 80_000))
    logits = np.where(x[_SWITCH] < 0, *(_LOGITS[branch[0]](x) for branch in BRANCHES[name]))
    y = (rng.random(len(logits)) < scipy.special.expit(-logits)).astype(int)
    return TableSet(pd.DataFrame(x.T), y, np.repeat(["train", "validation", "test"], [60_000, 10_000, 10_000]))


def purchases_needed(name: TableName, x: pd.DataFrame, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the purchases of a complete `order` until x10 and its branch are held, and the least possible."""
    steps = np.argsort(order, 1) + 1
    needed = np.where(x[_SWITCH] < 0, *(steps[:, [*branch, _SWITCH]].max(1) for branch in BRANCHES[name]))
    return needed, np.where(x[_SWITCH] < 0, *(len(branch) + 1 for branch in BRANCHES[name]))
