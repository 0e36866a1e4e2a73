"""Table 1: MSMA beside PO-MSMA on whole images."""

import dataclasses
import functools
import logging
from pathlib import Path

import numpy as np

from experiments.ablation.whole_images import WholeImageSettings, fit_whole_image_msma
from experiments.common.runner import Findings
from experiments.common.tasks import DataSettings, Task, load_task
from rafa_jax import InputError
from rafa_jax._src.evaluation.figures import COLOURS, literal, panels
from rafa_jax._src.evaluation.metrics import auroc
from rafa_jax._src.evaluation.page import render
from rafa_jax.methods import Schedule
from rafa_jax.training import Driver, Settings, Share


@dataclasses.dataclass(frozen=True)
class FullyObservedConfig(Settings):
    """Each pair is a training set and an OOD set, joined by a dash.

    Attributes:
      optional_pairs: Marked as not run if their files are missing.
      whole_share: Of PO-MSMA's training images; the others get a random mask.
      stroke_sets: Training sets of thin strokes, which get `stroke_detector`. A better denoiser suits them less: it
        denoises foreign strokes just as well.
      data: Its sizes apply to every pair.
    """

    pairs: tuple[str, ...] = ("mnist-omniglot", "fashion_mnist-mnist")
    optional_pairs: tuple[str, ...] = ("svhn-cifar10", "cifar10-svhn")
    whole_share: Share = 0.5
    detector: WholeImageSettings = WholeImageSettings()
    stroke_sets: tuple[str, ...] = ("mnist",)
    stroke_detector: WholeImageSettings = WholeImageSettings(
        Schedule(600, 20, 1e-2), width=16, blocks=1, logarithmic=False, local=True
    )
    data: DataSettings = DataSettings("", validation=1000, calibration=1)


def load(config: FullyObservedConfig, data_dir: Path, seed: int) -> dict[str, Task]:
    tasks = {}
    for pair in (*config.pairs, *config.optional_pairs):
        usual, _, unusual = pair.partition("-")
        try:
            tasks[pair] = load_task(dataclasses.replace(config.data, name=usual, ood=(unusual,)), data_dir, seed)
            _ = tasks[pair].problem.image_shape  # Refuses a table before any training.
        except InputError as error:
            if pair in config.pairs:
                raise
            logging.getLogger(__name__).warning(f"{pair} is not run. {error}")
    return tasks


def _auroc(
    detector: WholeImageSettings, task: Task, driver: Driver, name: str, share: float
) -> tuple[float, tuple[float, float]]:
    scores = fit_whole_image_msma(driver, name, detector, task.problem.train.x, task.problem.image_shape, share)
    return auroc(*(scores(rows.x) for rows in (task.test, *task.ood.values())))


def run(config: FullyObservedConfig, tasks: dict[str, Task], driver: Driver) -> Findings:
    methods = {"msma": 1.0, "po_msma": config.whole_share}
    areas: dict[str, dict[str, float]] = {pair: {} for pair in tasks}
    intervals: dict[str, dict[str, tuple[float, float]]] = {pair: {} for pair in tasks}
    for pair, task in tasks.items():
        usual = pair.partition("-")[0]
        detector = config.stroke_detector if usual in config.stroke_sets else config.detector
        for method, share in methods.items():
            name = f"{usual}_{method}".replace("/", "_")
            with driver.timed(pair):
                measure = functools.partial(_auroc, detector, task, driver, name, share)
                areas[pair][method], intervals[pair][method] = driver.cached(
                    f"auroc_{pair}_{method}".replace("/", "_"), measure
                )
    not_run = [pair for pair in config.optional_pairs if pair not in tasks]
    table = [
        ["AUROC", *methods],
        *([pair, *(f"{area:.4f}" for area in both.values())] for pair, both in areas.items()),
        *([pair, "not run", "not run"] for pair in not_run),
    ]
    notes = [note for task in tasks.values() for note in task.notes]

    def page(title: str) -> str:
        drawing, (axis,) = panels(1, size=(6, 3.5))
        for i, method in enumerate(methods):
            values = [areas[pair][method] for pair in tasks]
            bars = np.abs(np.reshape([intervals[pair][method] for pair in tasks], (-1, 2)).T - values)
            axis.errorbar(np.arange(len(tasks)) + 0.2 * i - 0.1, values, bars, fmt="o", color=COLOURS[i], label=method)
        axis.set_xticks(range(len(tasks)), list(map(literal, tasks)))
        axis.set(ylabel="AUROC", xlim=(-0.5, len(tasks) - 0.5))
        drawing.legend(loc="outside upper center", ncols=2, frameon=False)
        return render(title, Path(__file__).with_suffix(".html"), rows=table, notes=notes, drawing=drawing)

    return Findings({"auroc": areas, "auroc_interval": intervals, "not_run": not_run, "notes": notes}, table, page)
