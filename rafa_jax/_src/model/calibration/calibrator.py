"""Calibrates a model on real rows, and keeps what they showed as anchors."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence

import jax
import numpy as np

from rafa_jax._src.core import money
from rafa_jax._src.core.batch import Way, run_episodes
from rafa_jax._src.core.course import MOST_STEPS, play_course
from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.outcome import Outcome
from rafa_jax._src.core.prices import Prices
from rafa_jax._src.core.sharding import Devices
from rafa_jax._src.core.types import Tree
from rafa_jax._src.data.rules import Rules
from rafa_jax._src.data.sample import HeldOut, Sample
from rafa_jax._src.data.schema import ImageSchema
from rafa_jax._src.data.tables import unordered
from rafa_jax._src.model.calibration import alternatives, promises
from rafa_jax._src.model.calibration.anchors import Anchor, Known
from rafa_jax._src.model.calibration.promises import Promise, RecallFloor
from rafa_jax._src.model.calibration.thresholds import Thresholds
from rafa_jax._src.model.fitted import FittedAgent
from rafa_jax._src.support.errors import notice

Change = Callable[[Agent], Agent]

MOST_ROWS = 3000
_FLOOR_ROWS = 768
_FLOOR_RATES = 2
_LOWER_BUDGETS = 5


def lower_budgets(prices: Prices, budget: float) -> list[float]:
    """Even steps up to `budget`, without it."""
    shares = np.arange(1, _LOWER_BUDGETS + 1) * min(prices.units(budget), prices.total) // (_LOWER_BUDGETS + 1)
    return money.in_currency(np.unique(shares[shares >= max(prices.least(), 1)]), prices.unit).tolist()


def rows_for(sample: Sample, promise: Promise | None) -> Sample:
    """As many as calibration needs, from rows in random order. A class with a recall floor needs more."""
    if not isinstance(promise, RecallFloor) or len(sample.x) <= MOST_ROWS:
        return sample.at_most(MOST_ROWS)
    counts = np.maximum(np.bincount(sample.truth, minlength=len(promise.floors)), 1)
    return sample.thinned(np.minimum(MOST_ROWS / np.where(np.array(promise.floors) > 0, counts, len(sample.x)), 1))


def calibrated(
    fitted: FittedAgent,
    held: Sequence[HeldOut],
    budgets: Sequence[float],
    devices: Devices,
    gaps: np.ndarray | None,
    asked: tuple[Rules, Known] | None = None,
) -> FittedAgent:
    """With anchors from the rows `held`, at `budgets`, of which the last is its own.

    `gaps` are the tests that some records had not ordered. `asked` are the rules and the known features of a later
    calibration, whose rows also choose who buys.
    """
    own = _Calibrator(fitted, held, devices, gaps=gaps, chooses=asked is not None)
    anchors = own.anchors(_ladder(fitted, budgets, not isinstance(fitted.schema, ImageSchema)))
    if asked and (asked[1] or not fitted.are_alike(asked[0], fitted.rules)):
        anchors = (*anchors[:1], *dataclasses.replace(own, known=asked[1]).anchors([asked[0]]), *anchors[1:])
    watched = {name: fitted.baseline(name) for name, agent in fitted.baselines.items() if agent.detector is not None}
    baselines = {
        name: dataclasses.replace(own, fitted=other, by_step=False).anchors(_ladder(other, budgets, False))
        for name, other in watched.items()
    }
    groups = len(np.unique(own.sample.groups))
    calibration = dataclasses.replace(fitted.calibration, anchors=anchors, baselines=baselines, groups=groups)
    report = {} if fitted.promise is None else own.reviewed()
    return fitted.replace(calibration=calibration, info=fitted.info | report).settled()


def _ladder(fitted: FittedAgent, budgets: Sequence[float], first_steps: bool) -> list[Rules]:
    """The model's rules at the last of `budgets`, at those with short episodes, and at 0 if it has a promise.

    `first_steps` adds the first few purchases at equal prices, whose scores are too lumpy to be carried over.
    """
    prices = fitted.agent.prices
    budgets = [*(b for b in budgets[:-1] if prices.most_purchases(prices.units(b)) <= MOST_STEPS), budgets[-1]]
    if fitted.rules.error_cost is not None and not fitted.promise:
        # Most cases stop before the higher of the lower budgets.
        return [dataclasses.replace(fitted.rules, budget=each) for each in [*budgets[:-1][1:2], budgets[-1]]]
    units = [0] * bool(fitted.promise) + [1, 2, 3] * (first_steps and prices.uniform)
    units = [each for each in units if each < fitted.units(fitted.rules) and each not in map(prices.units, budgets)]
    rising = sorted([*money.in_currency(np.array(units, int), prices.unit).tolist(), *budgets])
    return [dataclasses.replace(fitted.rules, budget=each) for each in rising]


@dataclasses.dataclass(frozen=True, eq=False)
class _Calibrator:
    """On the rows `held`, with the features `known`.

    Attributes:
      chooses: Whether the rows also choose who buys, where the money is not that of training.
      by_step: Whether the last of the rules is calibrated for open cases too.
    """

    fitted: FittedAgent
    held: Sequence[HeldOut]
    devices: Devices
    known: Known = ()
    chooses: bool = False
    by_step: bool = True
    gaps: np.ndarray | None = None

    @property
    def sample(self) -> Sample:
        return Sample.joined([each.sample for each in self.held])

    def anchors(self, rules: Sequence[Rules]) -> tuple[Anchor, ...]:
        """For rules that differ only in their budget, which rises. The last comes first."""
        fitted = self.fitted
        if fitted.as_trained.detector is None and not fitted.promise and not self.chooses:
            return ()
        real, synthetic = self._played(rules, lambda agent: agent)
        triples = zip(rules, real, synthetic, strict=True)
        return tuple(self._anchor(*triple, self.by_step and triple[0] is rules[-1]) for triple in triples)[::-1]

    def reviewed(self) -> dict[str, object]:
        """Says where the rows are too few for the model's promise, and gives what `Model.info` holds of it."""
        fitted = self.fitted
        floor = fitted.promise
        sample = self.sample
        if not isinstance(floor, RecallFloor):
            assert fitted.agent.bins is not None
            coverage = fitted.agent.bins.coverage
            needed = math.ceil(coverage / (1 - coverage) - 1e-9)
            if (have := len(np.unique(sample.groups))) < needed:
                notice(
                    f"A coverage of {coverage:g} needs {needed} independent rows to calibrate on, and there are "
                    f"{have}; so every interval is unbounded. Add rows, or lower the coverage."
                )
            return {}
        report = {}
        met = True
        if len(floor.rows(sample)) > 1:  # Several floors may be at odds.
            (outcome,), _ = self._played([fitted.rules], lambda agent: agent)
            met = floor.decision(fitted.ruled(fitted.as_trained, fitted.rules), sample, outcome)[1]
        for k, rows in floor.rows(sample).items():
            if rows < floor.rows_needed(k):
                notice(
                    f"Too few rows to promise a recall of {floor.floors[k]:g} for {fitted.classes[k]!r} with "
                    f"confidence {floor.confidence:g}: that takes {floor.rows_needed(k)} independent ones set aside, "
                    f"and there are {rows}. The model misses none of them, which promises only "
                    f"{(1 - floor.confidence) ** (1 / rows) if rows else 0:.2f}."
                )
            promised = met and rows >= floor.rows_needed(k)
            report[str(fitted.classes[k])] = {
                "floor": floor.floors[k],
                "confidence": floor.confidence,
                "rows": rows,
                "promised": promised,
            }
        return {"sensitivity": report}

    def _real(self, rules: Rules, change: Change, play: Callable[[Agent, np.ndarray], Tree]) -> Tree:
        """What `play` gives for the real rows, each by the agent that never saw it."""
        fitted = self.fitted
        parts = [play(change(fitted.ruled(twin or fitted.as_trained, rules)), sample.x) for sample, twin in self.held]
        return jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)

    def _each(self, rules: Rules, change: Change, play: Callable[[Agent, np.ndarray], Tree]) -> tuple[Tree, Tree]:
        """That, and the same for the synthetic rows."""
        fitted = self.fitted
        return self._real(rules, change, play), play(change(fitted.ruled(fitted.as_trained, rules)), fitted.reference.x)

    def _played(self, rules: Sequence[Rules], change: Change) -> tuple[list[Outcome], list[Outcome]]:
        units = [self.fitted.units(each) for each in rules]
        play = functools.partial(run_episodes, self.devices, budgets=units, known=self.known)
        return self._each(rules[0], change, play)

    def _anchor(self, rules: Rules, real: Outcome, synthetic: Outcome, by_step: bool) -> Anchor:
        fitted = self.fitted
        sample = self.sample
        agent = fitted.ruled(fitted.as_trained, rules)
        choice = None
        if self.chooses and fitted.has_other_money(rules):
            costs = alternatives.CostComparison(
                self.devices, agent, fitted.panel, sample, fitted.units(rules), self.known
            )
            choice = costs.cheapest(real, fitted.calibration.repriced)

        def buying(agent: Agent) -> Agent:
            return alternatives.chosen(agent, fitted.panel, choice) if choice else agent

        if choice and choice.kind != "trained":
            (real,), (synthetic,) = self._played([rules], buying)

        def again(stretched: Agent) -> Outcome:
            return self._played([rules], lambda agent: buying(agent).replace(bins=stretched.bins))[0][0]

        stretch, decision = fitted.kept_on(agent, sample, real, again, self.held[0].agent is not None)

        def settled(agent: Agent) -> Agent:
            return promises.keeping(buying(agent), stretch, decision)

        if rules.tolerance is not None:
            (real,), (synthetic,) = self._played([rules], settled)
        recalls = None
        if decision is not None:
            real, synthetic = (each.replace(prediction=_answers(each, decision)) for each in (real, synthetic))
            recalls = self._recalls(synthetic)
        anchor = Anchor(rules, self.known, True, fitted.seen(synthetic), choice, stretch, decision, recalls)
        if agent.detector is None:
            return anchor
        return self._with_thresholds(anchor, settled, real, synthetic, by_step)

    def _with_thresholds(
        self, anchor: Anchor, change: Change, real: Outcome, synthetic: Outcome, by_step: bool
    ) -> Anchor:
        fitted = self.fitted
        rules = anchor.rules
        units = fitted.units(rules)
        agent = change(fitted.ruled(fitted.as_trained, rules))
        bounds = Thresholds.by_answer(agent, fitted.false_alarm_rate)

        def play(agent: Agent, x: np.ndarray) -> Outcome:
            return run_episodes(self.devices, agent, x, [units], known=self.known)[0]

        def finished(bounds: Thresholds, rows: Sample, outcome: Outcome) -> np.ndarray:
            return bounds.of_finished(rows, outcome.ood_score, outcome.prediction, outcome.count)

        ours = np.maximum(finished(bounds, self.sample, real), self._least(agent, play, finished))[None]
        shifts = ours - finished(bounds, fitted.reference, synthetic)
        if self.gaps is not None:
            # A case that finds such a test blank goes on to others, and so has other scores.
            def blanked(agent: Agent, x: np.ndarray) -> Outcome:
                return play(agent, unordered.with_gaps(agent.prices, x, self.gaps))  # type: ignore[arg-type]

            def after_gap(bounds: Thresholds, rows: Sample, outcome: Outcome) -> np.ndarray:
                return finished(bounds, rows, outcome.replace(count=outcome.count * outcome.met_gap))

            found = after_gap(bounds, self.sample, self._real(rules, change, blanked))
            gap_shifts = np.maximum(found, self._least(agent, blanked, after_gap)) - ours[0]
            anchor = dataclasses.replace(anchor, gap_shifts=gap_shifts.astype(np.float32))
        if by_step:
            opening = [(feature, Way.KNOWN) for feature in self.known]
            course = functools.partial(play_course, self.devices, units=units, opening=opening)
            (steps, enough), (others, also) = map(
                bounds.of_course, (self.sample, fitted.reference), self._each(rules, change, course)
            )
            steps = np.maximum(steps, self._least(agent, course, lambda *given: Thresholds.of_course(*given)[0]))
            ours = np.concatenate([steps[:-1], ours])
            shifts = np.where(enough & also, steps - others, shifts)
        return dataclasses.replace(anchor, thresholds=ours.astype(np.float32), shifts=shifts.astype(np.float32))

    def _least(
        self,
        agent: Agent,
        play: Callable[[Agent, np.ndarray], Tree],
        measure: Callable[[Thresholds, Sample, Tree], np.ndarray],
    ) -> np.ndarray | float:
        """After cross-fitting, a floor from `agent` itself. Many cases may tie at a score that none of its twins gave.

        It has trained on these rows, so elsewhere they look more usual than new ones, and the floor is lower.
        """
        if self.held[0].agent is None:
            return -np.inf
        rows = self.sample.at_most(_FLOOR_ROWS)
        lenient = Thresholds.by_answer(agent, min(_FLOOR_RATES * self.fitted.false_alarm_rate, 0.99))
        return measure(lenient, rows, play(agent, rows.x))

    def _recalls(self, synthetic: Outcome) -> np.ndarray:
        """What to ask of synthetic rows under other rules: what they have now, or what the real ones needed."""
        floor = self.fitted.promise
        assert isinstance(floor, RecallFloor)
        y = self.fitted.reference.truth
        rows = floor.rows(self.sample)
        recalls = np.zeros(len(floor.floors))
        for k, hits in floor.hits_needed(self.sample).items():
            recalls[k] = max((synthetic.prediction[y == k] == k).sum() / max((y == k).sum(), 1), hits / max(rows[k], 1))
        return recalls


def _answers(outcome: Outcome, decision: np.ndarray) -> np.ndarray:
    return (np.exp(outcome.log_probs.astype(float)) @ decision).argmin(1)
