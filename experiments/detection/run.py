"""The `detection` experiment: four kinds of strange row in a table, and the false alarms on ordinary ones."""

import dataclasses
import functools
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

import rafa_jax as rafa
from experiments.common.repeats import over_seeds
from experiments.common.runner import Experiment, Findings
from experiments.common.strangers import nearest_distances, simple_statistics
from experiments.common.table_sets import TableSet, load_table
from experiments.detection import shift
from rafa_jax import InputError
from rafa_jax._src.evaluation.metrics import Figures, auroc
from rafa_jax.training import Count, Driver, Settings, Weight, Whole

_UNITS = (1 / 88, 88)  # Between mg/dL and µmol/L of creatinine.
_MOST_BOUGHT = 3


@dataclasses.dataclass(frozen=True)
class DetectionConfig(Settings):
    """`rafa.fit` with its defaults, on 70 % of the rows of a table that scikit-learn bundles.

    Attributes:
      held_out_classes: So many classes are kept out of training, and others in each split.
      shift: How far the shifted population lies from the usual one, in each column's standard deviations.
    """

    data: Literal["digits", "wine", "breast_cancer", "iris"]
    budget: Count
    held_out_classes: Whole = 0
    splits: Count = 3
    shift: Weight = 1.0


Config = DetectionConfig | shift.ShiftConfig
CONFIGS: dict[str, Config] = {
    "digits": DetectionConfig("digits", 12, held_out_classes=2, splits=5),
    "wine": DetectionConfig("wine", 4, held_out_classes=1),
    "breast_cancer": DetectionConfig("breast_cancer", 5),
    "thyroid": shift.ShiftConfig("thyroid", "diagnosis", budget=70, error_cost=1000),
}


def _load(config: Config, data_dir: Path, seed: int) -> TableSet | list[pd.DataFrame]:
    if isinstance(config, shift.ShiftConfig):
        return shift.load(config, data_dir)
    data = load_table(config.data, data_dir, seed)
    if data.y.max() + 1 - config.held_out_classes < 2:
        raise InputError(f"held_out_classes is {config.held_out_classes}, which leaves fewer than two; lower it.")
    return data


def _scores(model: rafa.Model, train: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The alarms; and the detector's score, two distances and the simple statistics, all on the same purchases."""
    result = model.acquire(x)
    assert result.is_ood is not None and result.ood_score is not None
    columns = np.where(result.order >= 0, np.array(model.features, int)[result.order], -1)
    bought = (columns[..., None] == np.arange(x.shape[1])).any(1)
    standard = [(rows - train.mean(0)) / np.maximum(train.std(0), 1e-9) for rows in (train, x)]
    distances = nearest_distances(train, x, bought), nearest_distances(standard[0], standard[1], bought)
    statistics = simple_statistics(np.where(bought, standard[1], np.nan))[:, :3]
    return result.is_ood, np.nan_to_num(np.column_stack([result.ood_score, *distances, statistics]))


def _split(config: DetectionConfig, data: TableSet, seed: int, split: int) -> list[Figures]:
    x, y = np.ascontiguousarray(data.x), data.y
    unseen = np.isin(y, (config.held_out_classes * split + np.arange(config.held_out_classes)) % (y.max() + 1))
    train, test, labels, _ = train_test_split(
        x[~unseen], y[~unseen], test_size=0.3, stratify=y[~unseen], random_state=1000 * seed + split
    )
    model = rafa.fit(train, labels, budget=config.budget, seed=seed)
    order = model.acquire(test, detect=False).order
    favourites = np.array(model.features, int)[np.argsort(-np.bincount(order[order >= 0]), kind="stable")]
    swapped = test.copy()
    swapped[:, favourites[:2]] = test[:, favourites[1::-1]]
    signs = np.random.default_rng(split).choice([-1, 1], x.shape[1])
    strangers = [("unseen_class", x[unseen]), ("swapped", swapped), ("shifted", test + config.shift * signs * x.std(0))]
    for column in favourites[:_MOST_BOUGHT]:
        for factor in _UNITS:
            rows = test * np.where(np.arange(x.shape[1]) == column, factor, 1)
            outside = (rows[:, column] < train[:, column].min()) | (rows[:, column] > train[:, column].max())
            asked = (model.acquire(rows, detect=False).order == model.features.index(column)).any(1)
            changed = test[:, column] != 0  # A zero is the same in any unit.
            strangers += [("other_units", rows[asked & changed])] if outside.mean() > 0.5 else []
    alarms, usual = _scores(model, train, test)
    found: list[Figures] = [{"kind": "ordinary", "flagged": alarms.mean()}]
    for kind, rows in strangers:
        if len(rows):
            alarms, strange = _scores(model, train, rows)
            areas = np.array([auroc(a, b)[0] for a, b in zip(usual.T, strange.T, strict=True)])
            named = dict(zip(("auroc", "raw", "standardised"), areas.tolist(), strict=False))
            found.append(
                {"kind": kind, "flagged": alarms.mean(), "auroc_statistics": np.maximum(areas, 1 - areas)[3:].max()}
                | named
            )
    return found


def _run(config: Config, data: TableSet | list[pd.DataFrame], driver: Driver) -> Findings:
    if isinstance(config, shift.ShiftConfig):
        assert isinstance(data, list)
        return shift.run(config, data, driver)
    assert isinstance(data, TableSet)
    splits = over_seeds(driver, "split_", functools.partial(_split, config, data, driver.seed), config.splits, 0)
    kinds = pd.DataFrame([row for rows in splits for row in rows]).groupby("kind", sort=False)
    means = kinds.mean()
    # The baseline gets the better of its two scales for each kind.
    means = means.assign(auroc_nearest=means[["raw", "standardised"]].max(axis=1), least_flagged=kinds.flagged.min())
    means = means[["flagged", "least_flagged", "auroc", "auroc_nearest", "auroc_statistics"]]
    table = [
        ["rows", *means],
        *([kind, *("" if np.isnan(v) else f"{v:.3f}" for v in row)] for kind, row in means.iterrows()),
    ]
    results = {"kinds": {kind: row.dropna().to_dict() for kind, row in means.iterrows()}}
    return Findings(results, table)


EXPERIMENT = Experiment("detection", "Strange rows in a table, beside two baselines.", CONFIGS, _load, _run)
