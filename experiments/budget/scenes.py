"""Scenes-15 at full size: its features are functions, and their cost is the time that they take."""

import dataclasses
import functools
import hashlib
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import numpy as np

import rafa_jax as rafa
from experiments.budget import dinov2, report
from experiments.budget.recipes import POLICIES, in_form
from experiments.budget.scene_features import Function, scene_features
from experiments.common.repeats import stopwatch
from experiments.common.runner import Findings
from rafa_jax import InputError
from rafa_jax._src.evaluation.metrics import Figures
from rafa_jax._src.support import files
from rafa_jax.methods import Auto, DetectorSettings, Lspi
from rafa_jax.training import Count, Driver, Problem, Settings, Trained, Weight

_BATCH = 64
_RIVALS = ("threshold_chain", "best_single", "everything")
_BUDGET_SHARES = (1 / 16, 1 / 8, 1 / 4, 3 / 8, 1 / 2, 3 / 4, 1)


@dataclasses.dataclass(frozen=True)
class ScenesRecipe(Settings):
    """Times are in milliseconds. The budget of the paper's policies is the time of the dearest feature.

    Attributes:
      sides: The network sees each image at these sizes, in multiples of 14 pixels.
      error_cost: What `auto` is fitted for. Its curve also has the `other_error_costs`.
      timed: On so many training images the cost of each feature is measured.
      live: On so many test images the real time of `acquire` is set beside its bill.
      clock: `cpu` is steadier on a machine that has other work.
      values: The folder that keeps the features' values; by default `values` in the work folder.
      report_on: `validation` scores on a quarter of the training images, held out, for choosing settings.
    """

    network: str = "facebook/dinov2-small"
    sides: tuple[Count, ...] = (42, 56, 70, 98, 126, 168)
    error_cost: Weight = 1000
    other_error_costs: tuple[Weight, ...] = (30, 100, 300, 3000, 10_000)
    method: Lspi = Lspi(
        "logistic_mean", detector=DetectorSettings(scores=None, weights=(0, 0, 0), ratio_weight=0, distance_weight=0)
    )
    timed: Count = 256
    live: Count = 1024
    clock: Literal["wall", "cpu"] = "wall"
    values: str | None = None
    report_on: Literal["test", "validation"] = "test"


@dataclasses.dataclass(frozen=True)
class Scenes:
    """Every image in the order of the kept values, and those to train and to score on, in random order."""

    paths: list[str]
    train: list[str]
    test: list[str]
    functions: dict[str, Function]


@dataclasses.dataclass(frozen=True)
class AutoAndLspi(Auto):
    """`auto`, with the paper's four policies among its baselines. They read the same heads, which are trained once."""

    lspi: Lspi = Lspi()
    budget: Weight = 1

    def train(self, problem: Problem, driver: Driver) -> Trained:
        trained = super().train(problem, driver)
        capped = dataclasses.replace(problem, budgets=(self.budget,), error_cost=None)
        methods = {name: in_form(self.lspi, name).sized_for(capped) for name in POLICIES if name != "random"}
        agents = {name: method.train(capped, driver.scoped(name)).agent for name, method in methods.items()}
        return dataclasses.replace(trained, baselines=trained.baselines | agents)


def load(config: ScenesRecipe, data_dir: Path, seed: int) -> Scenes:
    folder = data_dir / "scenes15"
    train, test = (sorted(map(str, folder.glob(f"{part}/*/*.jpg"))) for part in ("train", "test"))
    if not train or not test:
        raise InputError(
            f"Found no images as {folder / ('test' if train else 'train')}/<class>/*.jpg. Put the folders train and "
            "test of Scenes-15 there; docs/experiments.md says where to get them."
        )
    if any(side % dinov2.PATCH for side in config.sides):
        raise InputError(f"sides is {config.sides}; give multiples of {dinov2.PATCH}.")
    paths = train + test
    train, test = (np.random.default_rng(seed).permutation(part).tolist() for part in (train, test))
    if config.report_on == "validation":
        train, test = train[len(train) // 4 :], train[: len(train) // 4]
    return Scenes(paths, train, test, scene_features(dinov2.Dinov2(dinov2.download(config.network)), config.sides))


def _labels(paths: Sequence[str]) -> np.ndarray:
    return np.array([Path(path).parent.name for path in paths])


def _batches(paths: Sequence[str]) -> list[Sequence[str]]:
    return [paths[first : first + _BATCH] for first in range(0, len(paths), _BATCH)]


def _kept(config: ScenesRecipe, scenes: Scenes, driver: Driver, name: str) -> Function:
    """The feature as a look-up. It is computed once, for these images and this network."""
    images = [(Path(path).parts[-3:], Path(path).stat().st_size) for path in scenes.paths]
    digest = hashlib.sha256(repr((config.network, images)).encode()).hexdigest()[:8]
    file = files.location(config.values or f"{driver.workdir}/values") / f"{name}-{digest}.npy"
    if (stored := files.read_bytes(file)) is None:
        driver.announce(name)
        np.save(buffer := io.BytesIO(), np.concatenate(list(map(scenes.functions[name], _batches(scenes.paths)))))
        files.write_bytes(file, stored := buffer.getvalue())
    values = dict(zip(scenes.paths, np.load(io.BytesIO(stored)), strict=True))
    return lambda paths: np.array([values[path] for path in paths])


def _costs(config: ScenesRecipe, scenes: Scenes) -> dict[str, float]:
    """The median over batches, after a warm-up. The features take turns, so that a drift in speed hits all alike."""

    def milliseconds(function: Function, paths: Sequence[str]) -> float:
        return 1000 * stopwatch(lambda: function(paths))[1][config.clock] / len(paths)

    batches = [scenes.train[:1], *_batches(scenes.train[: config.timed])]
    times = [[milliseconds(function, paths) for function in scenes.functions.values()] for paths in batches]
    return dict(zip(scenes.functions, np.maximum(np.median(times[1:], 0).round(2), 0.01).tolist(), strict=True))


def _point(model: rafa.Model, paths: list[str], kept: Mapping[str, Function], **rules: float) -> dict[str, float]:
    result = model.acquire(paths, features=kept, detect=False, **rules)  # type: ignore[arg-type]
    return {"time": float(result.spent.mean()), "error": float((result.prediction != _labels(paths)).mean())}


def _curve(model: rafa.Model, paths: list[str], kept: Mapping[str, Function], rule: str, at: list[float]) -> Figures:
    points = [_point(model, paths, kept, **{rule: value}) for value in at]
    return {rule: at} | {key: [point[key] for point in points] for key in points[0]}


def _live(config: ScenesRecipe, scenes: Scenes, model: rafa.Model, kept: Mapping[str, Function]) -> Figures:
    paths = scenes.test[: config.live]
    recorded = model.acquire(paths, features=kept)  # It also compiles the model's steps.
    for function in scenes.functions.values():
        function(paths[:1])
    result, seconds = stopwatch(lambda: model.acquire(paths, features=scenes.functions))
    return {
        "images": len(paths),
        "bill": float(result.spent.mean()),
        "time": 1000 * seconds[config.clock] / len(paths),
        "same_answers": float((result.prediction == recorded.prediction).mean()),
    }


def run(config: ScenesRecipe, scenes: Scenes, driver: Driver) -> Findings:
    with driver.timed("features"):
        kept = {name: _kept(config, scenes, driver, name) for name in scenes.functions}
        costs = driver.cached("costs", functools.partial(_costs, config, scenes))
    dearest = max(costs.values())
    with driver.timed("fit"):
        model = rafa.fit(
            scenes.train,
            _labels(scenes.train),
            features={name: rafa.Feature(kept[name], cost) for name, cost in costs.items()},
            error_cost=config.error_cost,
            method=AutoAndLspi(lspi=config.method, budget=dearest),
            seed=driver.seed,
        )
    others = model.baselines
    with driver.timed("evaluation"):
        points = {"auto": model} | {name: others[name] for name in _RIVALS if name in others}
        found = {name: _point(each, scenes.test, kept) for name, each in points.items()}
        totals = {
            name: each | {"total": each["time"] + config.error_cost * each["error"]} for name, each in found.items()
        }
        error_costs = sorted({config.error_cost, *config.other_error_costs})
        curves = {"auto": _curve(model, scenes.test, kept, "error_cost", error_costs)}
        budgets = [round(share * dearest, 2) for share in _BUDGET_SHARES]
        curves |= {
            name: _curve(others[name], scenes.test, kept, "budget", budgets) for name in POLICIES if name in others
        }
    with driver.timed("live"):
        live = _live(config, scenes, model, kept)
    results = {"clock": config.clock, "policy": model.info["policy"], "costs": costs, "totals": totals}
    results |= {"policies": curves, "live": live}
    page = functools.partial(report.scenes_page, results, config.error_cost, f"{len(scenes.test):,} {config.report_on}")
    return Findings(results, report.scenes_table(results), page, model)
