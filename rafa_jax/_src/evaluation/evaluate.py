"""The one evaluator: any model's quality at each budget."""

import dataclasses
import functools
import html
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from rafa_jax._src.core import money
from rafa_jax._src.core.batch import Outcome
from rafa_jax._src.core.sharding import Devices
from rafa_jax._src.core.types import Rows
from rafa_jax._src.driver.driver import Driver
from rafa_jax._src.evaluation import curves, report, summary
from rafa_jax._src.evaluation.curves import Curve
from rafa_jax._src.model.model import Model, Result
from rafa_jax._src.stages.image_input import labelled_images
from rafa_jax._src.support import files
from rafa_jax._src.support.errors import InputError, notice
from rafa_jax._src.tables.preparation import labelled_table
from rafa_jax._src.tables.schema import TableSchema

_DEFAULT_POINTS = 8
_MOST_BASELINE_ROWS = 10_000


@dataclasses.dataclass(frozen=True)
class _Trial:
    """Encoded rows, each set beside what the user gave, which an error about a cell quotes."""

    rows: Rows
    given: Any
    strangers: dict[str, tuple[np.ndarray, Any]]
    budgets: list[float]
    seeds: range
    devices: Devices


class Evaluation:
    """What `evaluate` found. It shows itself in a notebook. Rates are fractions, and intervals are 95 % ones.

    Attributes:
      curve: Each measure as a list over `budget`, with its `*_interval`.
    """

    def __init__(self, model: Model, trial: _Trial, detect: bool = True) -> None:
        self._model = model
        self._trial = trial
        self._rules = [model._rules_for(budget) for budget in trial.budgets]
        runs = []
        for seed in reversed(self._seeds):
            self._outcomes = self._run(trial.rows.x, trial.given, detect, seed)
            alarms = [result.is_ood for result in self._results]
            sets = trial.strangers if alarms[0] is not None else {}
            strangers = {name: self._run(x, given, detect, seed) for name, (x, given) in sets.items()}
            runs.append(curves.measure(model.agent, trial.rows, self._outcomes, alarms, strangers))
        self.curve: Curve = {"budget": trial.budgets}
        self.curve |= {key: np.mean([run[key] for run in runs], 0).tolist() for key in runs[0]}

    @property
    def table(self) -> pd.DataFrame:
        """One row for each budget.

        Its columns are `budget`, the mean bill `spent`, and `accuracy` or `mse`. With an error cost there is
        `total_cost`. `false_alarms` is the share of these rows that is flagged as unusual. `auroc/<name>` says how
        well each `ood` set is told from them, and `auroc` repeats the first.
        """
        shown = ("budget", "spent", "accuracy", "mse", "total_cost", "false_alarms", "auroc")
        keys = [key for measure in shown for key in self.curve if key.partition("/")[0] == measure]
        return pd.DataFrame({key: self.curve[key] for key in keys})

    @functools.cached_property
    def results(self) -> list[Result]:
        """What `Model.acquire` gives at each budget."""
        return self._results

    @functools.cached_property
    def curves(self) -> dict[str, Curve]:
        """The curve of the `model`, and of each of its baselines on at most 10,000 of the rows."""
        trial = self._trial
        x, y = trial.rows
        kept = np.sort(np.random.default_rng(0).permutation(len(y))[:_MOST_BASELINE_ROWS])
        # A cell that the model never asked for may be unreadable, and a baseline then finds it blank.
        rows = Rows(x[kept] if x.dtype == np.uint8 else np.where(np.isinf(x[kept]), np.nan, x[kept]), y[kept])
        baselines = self._model.baselines
        everything = baselines.pop("everything", None)
        found = {"model": self.curve}
        for name, model in baselines.items():
            found[name] = Evaluation(model, dataclasses.replace(trial, rows=rows), bool(trial.strangers)).curve
        return found | (
            {"everything": curves.buying_everything(trial.devices, everything.agent, rows)} if everything else {}
        )

    @functools.cached_property
    def summary(self) -> dict[str, Any]:
        """At the last budget: each class's recall, the AUROC of the classes, calibration, and what is bought."""
        return summary.summarise(self._model, self._trial.rows, self._outcomes[-1], self.results[-1], self.curve)

    @functools.cached_property
    def anytime(self) -> Curve:
        """The budget paper's measures along whole episodes at the last budget: `area`, `final_error` and more."""
        trial = self._trial
        return curves.anytime_error(trial.devices, self._model.agent, trial.rows, trial.budgets[-1], self._seeds)

    def save(self, path: files.PathLike, title: str = "Evaluation") -> None:
        """Writes one HTML page that needs no other file."""
        files.write_text(path, self._page(title))

    def __repr__(self) -> str:
        return self.table.to_string(index=False)

    def _repr_html_(self) -> str:
        # A frame keeps the page's style out of the notebook.
        return f'<iframe srcdoc="{html.escape(self._page("Evaluation"))}" width="100%" height="900"></iframe>'

    def _page(self, title: str) -> str:
        return report.evaluation_page(title, self.summary, self.curves, self.table)

    @property
    def _seeds(self) -> range:
        return self._trial.seeds if self._model.agent.policy.samples else self._trial.seeds[:1]

    @property
    def _results(self) -> list[Result]:
        shape = getattr(self._trial.given, "shape", self._trial.rows.x.shape)
        return [self._model._result(*pair, shape) for pair in zip(self._outcomes, self._rules, strict=True)]

    def _run(self, x: np.ndarray, given: Any, detect: bool, seed: int) -> list[Outcome]:
        return self._model._outcomes(x, given, self._rules, detect, self._trial.devices, seed)


def evaluate(
    model: Model,
    data: Any,
    target: Any = None,
    *,
    budgets: Iterable[float] | None = None,
    ood: Mapping[str, Any] | None = None,
    repeats: int = 1,
    driver: Driver | None = None,
) -> Evaluation:
    """Scores a model on rows whose values and labels are all at hand. Each point equals `acquire` at that budget.

    Args:
      model: From `fit` or `load`.
      data: Rows as `fit` takes them, or `training.Rows` that are encoded already.
      target: The labels, or the name of their column; by default the column of training. Reconstruction needs none.
      budgets: Where to measure; by default at nine even steps from 0 to the model's budget.
      ood: Sets of unfamiliar rows by name, for scoring the detector.
      repeats: The runs to average for a policy that buys at random.
      driver: One whose devices and seed to use; by default one device, and seed 0.

    >>> evaluation = rafa.evaluate(model, x, y, budgets=(0, 2), ood={"giants": 10 * x})
    >>> evaluation.table[["budget", "spent", "auroc"]].round(1)
       budget  spent  auroc
    0       0    0.0    0.5
    1       2    2.0    1.0
    """
    if not isinstance(model, Model):
        raise InputError(f"evaluate takes a Model first, not a {type(model).__name__}; see rafa_jax.load.")
    if not isinstance(ood, Mapping | None) or not isinstance(repeats, int) or repeats < 1:
        raise InputError("ood must map names to rows, and repeats must be a whole number of 1 or more.")
    rows, given = (data, data.x) if isinstance(data, Rows) else _encoded(model, data, target)
    strangers = {
        str(name): (other.x, other.x) if isinstance(other, Rows) else (model.encode(other), other)
        for name, other in (ood or {}).items()
    }
    if strangers and model.agent.detector is None:
        notice("The model has no detector, so the ood sets are not scored.")
    seed = driver.seed if driver else 0
    devices = driver.devices if driver else model._devices
    return Evaluation(
        model, _Trial(rows, given, strangers, _budgets(model, budgets), range(seed, seed + repeats), devices)
    )


def _encoded(model: Model, data: Any, target: Any) -> tuple[Rows, Any]:
    if isinstance(model._schema, TableSchema):
        table, y = labelled_table(
            model._schema, model.classes, data, None if model.agent.reconstructs else target, "The rows"
        )
        return Rows(model.encode(table), y), table
    x = model.encode(data)
    y = labelled_images(target, len(x), model.classes)
    if (y < 0).any():
        notice(f"Left out {int((y < 0).sum()):,} images whose target is blank.")
    return Rows(x[y >= 0], y[y >= 0]), np.asarray(data)[y >= 0]


def _budgets(model: Model, budgets: Iterable[float] | None) -> list[float]:
    prices = model.agent.prices
    if budgets is None:
        units = np.linspace(0, min(prices.units(model.budget), prices.total), _DEFAULT_POINTS + 1)
        return money.in_currency(np.unique(units.round().astype(int)), prices.unit).tolist()
    listed = (
        [money.decimal(b) if isinstance(b, np.floating) else b for b in budgets]
        if isinstance(budgets, Iterable)
        else []
    )
    if not listed:
        raise InputError(f"budgets is {budgets!r}; give a list of one or more amounts.")
    return listed
