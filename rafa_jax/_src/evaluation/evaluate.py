"""The one evaluator: any model's quality at each budget."""

import dataclasses
import functools
import html
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rafa_jax._src.core import money
from rafa_jax._src.core.outcome import Outcome
from rafa_jax._src.core.precision import methods_in_own_config, own_config
from rafa_jax._src.core.prices import Prices
from rafa_jax._src.core.types import Rows
from rafa_jax._src.data.rules import Rules
from rafa_jax._src.data.schema import Label
from rafa_jax._src.data.tables.schema import TableSchema
from rafa_jax._src.data.tables.targets import labelled_images, labelled_table
from rafa_jax._src.evaluation import (
    baselines,
    comparison,
    curves,
    not_ordered,
    report,
    sheet,
    subgroups,
    summary,
    waiting,
)
from rafa_jax._src.evaluation.metrics import Curve, Figures, as_curve, averaged
from rafa_jax._src.evaluation.page import REPORT
from rafa_jax._src.evaluation.trial import Given, Scores, Trial
from rafa_jax._src.model.calibration import labelled_rows
from rafa_jax._src.model.fitted import FITTED
from rafa_jax._src.model.functions.feature import Features
from rafa_jax._src.model.functions.labelled import COMPUTED, evaluate_on_items
from rafa_jax._src.model.model import Model, Result
from rafa_jax._src.model.protocol import is_protocol
from rafa_jax._src.model.result import result_of
from rafa_jax._src.support import files, outputs
from rafa_jax._src.support.errors import InputError, kept_notices, notice, silenced
from rafa_jax._src.train.driver import Driver

_REDRAWS = 3
_TABULATED = (
    *("budget", "spent", "waits", "accuracy", "mae", "coverage", "mse", "total_cost"),
    *("referred", "errors_among_the_rest", "false_alarms", "auroc"),
)
Rule = Any  # A stopping rule as `acquire` takes it, None for off, or `FITTED`.


@methods_in_own_config
class Evaluation:
    """What `evaluate` found. It shows itself in a notebook. Rates are fractions, and intervals are 95 % ones.

    Attributes:
      curve: Each measure as a list over `budget`, with its `*_interval`.
    """

    def __init__(self, model: Model, trial: Trial, detect: bool = True) -> None:
        self._model = model
        self._trial = trial
        self._detect = detect
        self._agent = model._fitted.agent_for(trial.rules[-1], ())
        runs = []
        for seed in reversed(self._seeds):
            self._outcomes = self._run(trial.x, trial.given, detect, seed)
            alarms = [result.is_ood for result in self._results]
            sets = trial.strangers if alarms[0] is not None else {}
            strangers = {name: self._run(x, given, detect, seed) for name, (x, given) in sets.items()}
            runs.append(curves.measure(self._agent, trial, self._outcomes, alarms, strangers))
        self.curve: Curve = {"budget": trial.budgets} | averaged(runs)

    @property
    def table(self) -> pd.DataFrame:
        """One row for each budget, in use: a test that the records did not order can be had, and is billed.

        Its columns are `budget`, the mean bill `spent`, and `accuracy`; `mae` and `coverage` for a numeric target; or
        `mse` for reconstruction. With an error cost there is `total_cost`, and with rounds the mean `waits`. If some
        answers are no class, `referred` is their share, and `errors_among_the_rest` the share of the others that is
        wrong. `false_alarms` is the share of these rows that is flagged as unusual. `auroc/<name>` says how well each
        `ood` set is told from them, and `auroc` repeats the first.
        """
        keys = [key for measure in _TABULATED for key in self.curve if key.partition("/")[0] == measure]
        return pd.DataFrame({key: [np.nan if value is None else value for value in self.curve[key]] for key in keys})

    @property
    def as_recorded(self) -> pd.DataFrame:
        """The same columns with only the values in the records, so that a test that was not ordered gives nothing."""
        return self._as_recorded.table

    @functools.cached_property
    def results(self) -> list[Result]:
        """What `Model.acquire` gives at each budget, for the rows as recorded."""
        return self._as_recorded._results

    @functools.cached_property
    def curves(self) -> dict[str, Curve]:
        """The curve of the `model`, and of each of its baselines on at most 10,000 of the rows.

        A classifier's curves also hold `class_auroc` and `recall/<class>`.
        """
        trial = self._trial.for_baselines(self._trial.sample)
        found = {"model": self._full_curve}
        for name, other in self._rivals.models.items():
            theirs = dataclasses.replace(
                trial, rules=[dataclasses.replace(other._rules, budget=b) for b in trial.budgets]
            )
            with silenced():
                found[name] = Evaluation(other, theirs, bool(trial.strangers))._full_curve
        if (whole := self._rivals.scores.get("everything")) is not None:
            prices = self._agent.prices
            point = {"budget": money.one_in_currency(prices.total, prices.unit)} | curves.quality(whole)
            found["everything"] = as_curve([point | self._by_class(whole)])
        return found

    @functools.cached_property
    def summary(self) -> Figures:
        """At the last budget: recalls, AUROC, calibration, confusion, bills, alarms and purchases.

        Its `basis` is what all this rests on, and says whether these rows trained the model.
        """
        result = self._results[-1]
        found = summary.summarise(self._model, self._trial, self._outcomes[-1], result, self._full_curve)
        if (recorded := self._trial.recorded) is None:
            return found
        views = not_ordered.review(self._model, recorded.x, result.order, self.curve, self._as_recorded.curve)
        return not_ordered.widened(found, [each.summary for each in self._redrawn]) | {"not_ordered": views}

    @functools.cached_property
    def comparison(self) -> Figures:
        """At the last budget: the paired saving `against` each rival, the name of the `strongest`, the `verdict` in
        sentences, the `subgroups`, what further `rounds` save, and the steps of the `protocol`.
        [The manual](practitioner.md#rafa-evaluate) explains them.
        """
        if self._agent.reconstructs:
            return {"verdict": [], "strongest": None, "against": {}, "subgroups": {}, "rounds": [], "protocol": []}
        redrawn = [(each._scores(-1), each._rivals) for each in self._redrawn]
        others = [each._subgroups() for each in self._redrawn]
        groups = {
            name: {
                label: not_ordered.widened(found, [each[name][label] for each in others])
                for label, found in own.items()
            }
            for name, own in self._subgroups().items()
        }
        scores = self._scores(-1)
        rounds = waiting.by_rounds(self._model, self._trial, scores) if self._trial.rules[-1].rounds else []
        found = comparison.compare(scores, self._rivals, self._model, redrawn)
        return found | {"subgroups": groups, "rounds": rounds, "protocol": self._protocol_steps()}

    @functools.cached_property
    def anytime(self) -> Curve:
        """The budget paper's measures along whole episodes at the last budget: `area`, `final_error` and more."""
        trial = self._trial
        if self._agent.bins is not None:
            raise InputError("anytime counts wrong classes, and the target is a number; read evaluation.table.")
        return curves.anytime_error(
            trial.devices, self._agent, Rows(trial.x, trial.truth), trial.budgets[-1], self._seeds
        )

    def save(self, path: files.PathLike, title: str = "Evaluation") -> None:
        """Writes one HTML page that needs no other file. It replaces only an earlier report."""
        outputs.write((path, REPORT, self._page(title).encode(errors="replace")))

    def __repr__(self) -> str:
        return self.table.to_string(index=False)

    def _repr_html_(self) -> str:
        # A frame keeps the page's style out of the notebook.
        return f'<iframe srcdoc="{html.escape(self._page("Evaluation"))}" width="100%" height="900"></iframe>'

    def _page(self, title: str) -> str:
        return report.evaluation_page(title, self.summary, self.comparison, self.curves, self.table)

    @property
    def _seeds(self) -> range:
        return self._trial.seeds if self._model.agent.policy.samples else self._trial.seeds[:1]

    @property
    def _results(self) -> list[Result]:
        trial = self._trial
        shape = getattr(trial.given, "shape", trial.x.shape)
        return [
            result_of(self._model._fitted, *pair, shape, trial.x)
            for pair in zip(self._outcomes, trial.rules, strict=True)
        ]

    @functools.cached_property
    def _as_recorded(self) -> "Evaluation":
        return self if self._trial.recorded is None else Evaluation(self._model, self._trial.recorded, self._detect)

    @functools.cached_property
    def _redrawn(self) -> list["Evaluation"]:
        """At the last budget, with other draws of the results that the records lack."""
        if (recorded := self._trial.recorded) is None:
            return []
        last = dataclasses.replace(recorded, budgets=recorded.budgets[-1:], rules=recorded.rules[-1:], strangers={})
        trials = (_in_use(self._model, last, recorded.seeds[0] + 1 + draw) for draw in range(_REDRAWS))
        return [Evaluation(self._model, dataclasses.replace(each, recorded=None), self._detect) for each in trials]

    @functools.cached_property
    def _rivals(self) -> baselines.Rivals:
        own = None if self._agent.reconstructs else self._scores(-1)
        with silenced():
            return baselines.rivals_of(self._model, self._trial, own)

    @functools.cached_property
    def _full_curve(self) -> Curve:
        if self._agent.reconstructs:
            return self.curve
        return self.curve | as_curve([self._by_class(self._scores(i)) for i in range(len(self._outcomes))])

    def _protocol_steps(self) -> list[sheet.Step]:
        rules = self._trial.rules[-1]
        if is_protocol(self._agent):
            return sheet.steps(self._model, rules)
        if (rival := self._rivals.models.get("protocol")) is None:
            return []
        with silenced():
            return sheet.steps(rival, dataclasses.replace(rival._rules, budget=rules.budget))

    def _subgroups(self) -> dict[str, dict[str, Figures]]:
        panel = self._rivals.scores.get("fixed_panel")
        return subgroups.measure(self._trial, self._scores(-1), self._results[-1].is_ood, panel, self._model.classes)

    def _by_class(self, scores: Scores) -> Figures:
        return {} if scores.is_numeric else curves.by_class(scores, self._model.classes)

    def _scores(self, point: int) -> Scores:
        return self._trial.scores(self._agent, self._outcomes[point], point)

    def _run(self, x: np.ndarray, given: Given, detect: bool, seed: int) -> list[Outcome]:
        return self._model._fitted.outcomes(x, given, self._trial.rules, detect, self._trial.devices, seed)


@own_config
def evaluate(
    model: Model,
    data: Given,
    target: Given = None,
    *,
    budgets: Iterable[float] | None = None,
    ood: Mapping[str, Given] | None = None,
    repeats: int = 1,
    driver: Driver | None = None,
    budget: float | None = None,
    error_cost: Rule = FITTED,
    confidence: Rule = FITTED,
    tolerance: Rule = FITTED,
    rounds: Rule = FITTED,
    by: Sequence[Label] = (),
    features: Features | None = None,
) -> Evaluation:
    """Scores a model on rows whose values and labels are all at hand. Each point equals `acquire` at that budget.

    Where a priced test was not ordered, that holds for `as_recorded`; the other figures are those of use.

    Args:
      model: From `fit` or `load`.
      data: Rows as `fit` takes them, or `training.Rows` that are encoded already.
      target: The labels, or the name of their column; by default the column of training. Reconstruction needs none.
      budgets: Where to measure; by default at nine even steps from 0, or the mandatory bill, to `budget`.
      ood: Sets of unfamiliar rows by name, for scoring the detector.
      repeats: The runs to average for a policy that buys at random.
      driver: One whose devices and seed to use; by default one device, and seed 0.
      budget: By default the model's.
      error_cost: As in `acquire`. The model and every baseline decide by it, and are scored by it.
      confidence: As in `acquire`.
      tolerance: As in `acquire`.
      rounds: As in `acquire`.
      by: Columns of a table whose groups get results of their own. Dates are grouped by period.
      features: As in `acquire`. `data` and the `ood` sets are then items, and every feature is computed for each.

    >>> evaluation = rafa.evaluate(model, x, y, budgets=(0, 2), ood={"giants": 10 * x})
    >>> evaluation.table[["budget", "spent", "auroc"]].round(1)
       budget  spent  auroc
    0       0    0.0    0.5
    1       2    2.0    1.0
    """
    options = dict(locals())
    if not isinstance(model, Model):
        raise InputError(f"evaluate takes a Model first, not a {type(model).__name__}; see rafa_jax.load.")
    if not isinstance(ood, Mapping | None) or not isinstance(repeats, int) or repeats < 1:
        raise InputError("ood must map names to rows, and repeats must be a whole number of 1 or more.")
    if budget is not None and budgets is not None:
        raise InputError("Give budget or budgets, not both.")
    if features is not None:
        return evaluate_on_items(evaluate, model._fitted, options)
    rules = model._fitted.rules_for(budget, error_cost, confidence, tolerance, rounds)
    trial = _trial(model, data, target, budgets, rules)
    together = None if isinstance(data, Rows) else labelled_rows.groups_of(model._fitted, trial.given, trial.x, None)
    trial = dataclasses.replace(trial, groups=together, subgroups=subgroups.find(model, trial, by))
    strangers = {
        str(name): (other.x, other.x) if isinstance(other, Rows) else (model.encode(other), other)
        for name, other in (ood or {}).items()
    }
    if strangers and model.agent.detector is None:
        notice("The model has no detector, so the ood sets are not scored.")
    seed = driver.seed if driver else 0
    devices = driver.devices if driver else model._fitted.devices
    trial = dataclasses.replace(trial, strangers=strangers, seeds=range(seed, seed + repeats), devices=devices)
    return Evaluation(model, trial if COMPUTED in getattr(data, "attrs", ()) else _in_use(model, trial, seed))


@own_config
def row_scores(
    model: Model,
    data: Given,
    target: Given = None,
    budgets: Iterable[float] | None = None,
    *,
    confidence: Rule = FITTED,
    in_use: bool = False,
) -> list[Scores]:
    """How each row fares at each of `budgets`, by default the model's: `evaluate` without alarms and intervals.

    The rows are taken as recorded, unless `in_use`.
    """
    last = model._fitted.rules_for(confidence=confidence)
    trial = _trial(model, data, target, [last.budget] if budgets is None else budgets, last)
    trial = _in_use(model, trial, 0) if in_use else trial
    outcomes = model._fitted.outcomes(trial.x, trial.given, trial.rules, False, trial.devices)
    return [trial.scores(model.agent, outcome, point) for point, outcome in enumerate(outcomes)]


def _trial(model: Model, data: Given, target: Given, budgets: Iterable[float] | None, last: Rules) -> Trial:
    points = even_budgets(model.agent.prices, last.budget) if budgets is None else _listed(budgets)
    rules = [model._fitted.rules_for(**last.options() | {"budget": point}) for point in points]
    with kept_notices() as notices:
        rows = _encoded(model, data, target)
    name = target if isinstance(target, str | int) else getattr(model._schema, "target", None)
    return Trial(*rows, points, rules, model._fitted.devices, target=name, notices=tuple(notices))


def _in_use(model: Model, recorded: Trial, seed: int) -> Trial:
    draw = functools.partial(labelled_rows.as_in_use, model._fitted, seed=seed)
    if (x := draw(recorded.x, recorded.truth)) is recorded.x:
        return recorded
    strangers = {
        name: (draw(rows, np.zeros(len(rows), int)), given) for name, (rows, given) in recorded.strangers.items()
    }
    return dataclasses.replace(recorded, x=x, strangers=strangers, recorded=recorded)


def _encoded(model: Model, data: Given, target: Given) -> tuple[np.ndarray, np.ndarray, Given]:
    """The rows that have a label, their truth, and the same rows as they were given."""
    schema = model._schema
    if isinstance(data, Rows):
        if model.agent.bins is not None:
            raise InputError("Rows hold class indices, and the target is a number; give the table itself.")
        return data.x, data.y, data.x
    if isinstance(schema, TableSchema):
        target = None if model.agent.reconstructs else target
        if model.agent.bins is None:
            table, truth = labelled_table(schema, model.classes, data, target, "The rows")
        else:
            table, truth = labelled_table(schema, [], data, target, "The rows")
        return model.encode(table), truth, table
    x = model.encode(data)
    y = labelled_images(target, len(x), model.classes)
    if (y < 0).any():
        notice(f"Left out {int((y < 0).sum()):,} images whose target is blank.")
    return x[y >= 0], y[y >= 0], np.asarray(data)[y >= 0]


def even_budgets(prices: Prices, budget: float, steps: int = 8) -> list[float]:
    """From the bill of the mandatory tests to `budget`, or to the price of everything, in whole units of price."""
    prices.check_budget(prices.units(budget))
    units = np.linspace(prices.least(), min(prices.units(budget), prices.total), steps + 1)
    return money.in_currency(np.unique(units.round().astype(int)), prices.unit).tolist()


def _listed(budgets: Iterable[float]) -> list[float]:
    listed = (
        [money.decimal(b) if isinstance(b, np.floating) else b for b in budgets]
        if isinstance(budgets, Iterable)
        else []
    )
    if not listed:
        raise InputError(f"budgets is {budgets!r}; give a list of one or more amounts.")
    return listed
