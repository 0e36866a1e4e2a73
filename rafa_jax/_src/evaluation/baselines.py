"""The baselines of an evaluation, each billed and deciding by the same rules as the model."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core import episode
from rafa_jax._src.core.batch import predict
from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.outcome import Outcome
from rafa_jax._src.core.sharding import Devices
from rafa_jax._src.core.types import Array, Batch, Cells, Evidence, as_values
from rafa_jax._src.data.rules import Rules
from rafa_jax._src.data.tables.schema import TableSchema
from rafa_jax._src.evaluation import metrics
from rafa_jax._src.evaluation.trial import Scores, Trial
from rafa_jax._src.model.calibration.alternatives import most_bought
from rafa_jax._src.model.calibration.promises import RecallFloor
from rafa_jax._src.model.model import Model
from rafa_jax._src.parts.policies.orders import FixedOrder, RandomOrder

_LENGTHS = 12
RIVALS = {  # Those that the verdict speaks of, in its order and its words.
    "fixed_panel": "the best fixed panel",
    "everything": "buying everything",
    "decision_tree": "a decision tree",
    "best_single": "the best single feature",
    "threshold_chain": "a tuned threshold chain",
    "protocol": "a small protocol",
    "auto": "the default method's model",
}


@dataclasses.dataclass(frozen=True)
class Rivals:
    """`models` get curves. `scores` are those of the `RIVALS`, on all the rows at the last budget.

    Attributes:
      borrowed: Whether the panel and buying everything use the model's own predictor, for want of stored baselines.
      shortened: Whether the panel's length was picked on the rows of the evaluation.
    """

    models: dict[str, Model]
    scores: dict[str, Scores]
    borrowed: bool = False
    shortened: bool = False


def rivals_of(model: Model, trial: Trial, own: Scores | None) -> Rivals:
    """`own` are the model's scores on the same rows; a reconstruction model has none."""
    rules = dataclasses.replace(trial.rules[-1], budget=max(trial.budgets))
    agents = dict(model._fitted.baselines)
    borrowed = own is not None and isinstance(model._schema, TableSchema) and "fixed_panel" not in agents
    if borrowed:
        plain = model._fitted.as_trained.replace(detector=None, error_cost=None, confidence=None, tolerance=None)
        agents = {"fixed_panel": plain.replace(policy=_most_bought(model, trial)), "everything": plain} | agents
    models = {name: _under(model, agent, rules) for name, agent in agents.items()}
    everything = models.pop("everything", None)
    if own is None:
        return Rivals(models, {})
    rivals = {name: models[name] for name in RIVALS if name in models}
    shorter = None
    if (panel := rivals.get("fixed_panel")) and isinstance(panel.agent.policy, FixedOrder):
        shorter = _better_panel(panel, trial.for_baselines(trial.sample), own.take(trial.sample))
        rivals["fixed_panel"] = shorter or panel
        if shorter and rules.error_cost is not None:
            models["fixed_panel"] = shorter
    whole = trial.for_baselines()
    scores = {name: scored(rival, whole) for name, rival in rivals.items()}
    if everything is not None:
        scores["everything"] = _buying_everything(everything, whole)
    return Rivals(models, {name: scores[name] for name in RIVALS if name in scores}, borrowed, shorter is not None)


def scored(model: Model, trial: Trial, rules: Rules | None = None) -> Scores:
    """By default under its own rules, at the trial's last budget."""
    rules = rules or dataclasses.replace(model._rules, budget=trial.budgets[-1])
    return trial.scores(model.agent, model._fitted.episodes(trial.x, [rules], False, trial.devices)[0])


def _under(model: Model, agent: Agent, rules: Rules) -> Model:
    """A baseline takes the model's error cost and recall floors for its answers, and keeps its own way of stopping."""
    if agent.error_cost is None and isinstance(agent.policy, FixedOrder | RandomOrder):
        agent = agent.replace(policy=agent.policy.replace(exhaustive=True))
    unused = {name: None for name in ("confidence", "tolerance") if getattr(agent, name) is None}
    return model._with(
        agent=agent.replace(stakes=None, decision=None, bins=agent.bins and agent.bins.replace(stretch=None)),
        rules=dataclasses.replace(rules, **unused),  # type: ignore[arg-type]
        baselines={},
        trained=None,
        calibration=model._fitted.calibration.carried(guarded=False),
        promise=model._fitted.promise if isinstance(model._fitted.promise, RecallFloor) else None,
    )


def _most_bought(model: Model, trial: Trial) -> FixedOrder:
    """On rows like those of training."""
    prices = model.agent.prices
    (outcome,) = model._fitted.episodes(model._fitted.usual_rows, trial.rules[-1:], False, trial.devices)
    return FixedOrder.of(most_bought(prices, outcome.order), prices.features)


def _cut(panel: Model, length: int) -> Model:
    policy = panel.agent.policy.replace(length=jnp.asarray(np.int32(length)))
    return panel._with(agent=panel.agent.replace(policy=policy))


def _better_panel(panel: Model, trial: Trial, own: Scores) -> Model | None:
    """The panel at another length, if one is better than the stored.

    With an error cost, better means cheaper beyond chance. With none, it means cheaper and as accurate as the model.
    """
    stored = scored(panel, trial)
    prices = panel.agent.prices
    longest = prices.most_purchases(prices.units(trial.budgets[-1]))
    lengths = np.unique([*range(min(longest, 5)), *np.geomspace(1, longest, _LENGTHS).round().astype(int)]).tolist()
    if stored.total_cost is None:
        # Only an error cost lets a panel stop. This one changes no answer.
        rules = Rules.of(panel.classes, panel.budget, 1, numeric=stored.is_numeric, rounds=panel._rules.rounds)
        for length in lengths:
            other = scored(cut := _cut(panel._with(rules=rules), length), trial)
            if other.error <= own.error:
                return cut if other.mean("spent") < stored.mean("spent") else None
        return None
    cheapest = None
    best = stored
    for length in lengths:
        other = scored(cut := _cut(panel, length), trial)
        if other.mean("total_cost") < best.mean("total_cost"):
            cheapest = cut
            best = other
        if other.spent.mean() >= best.mean("total_cost"):  # A longer panel would lose on its bill alone.
            break
    saved = stored.total_cost - best.total_cost
    return cheapest if saved.mean() > metrics.margin(saved) else None


def _concluded(agent: Agent, chunk: Batch) -> tuple[Array, Array, Array | None]:
    def one(log_probs: Array, x: Array) -> tuple[Array, Array, Array | None]:
        evidence = Evidence.of(Cells.of(x, jnp.arange(len(x))), len(x))
        log_probs = episode.posterior(agent, log_probs, evidence.count)
        estimate = None if agent.bins is None else agent.bins.interval(episode.quantiles(agent, log_probs, evidence))
        return log_probs, episode.answer(agent, log_probs), estimate

    return jax.vmap(one)(*chunk)


def _all_at_once(devices: Devices, agent: Agent, rows: np.ndarray) -> Outcome:
    """One prediction from all that can be had; an episode would reach the same, a step for each feature later."""
    prices = agent.prices
    x = np.array(as_values(rows))
    had, bills = prices.bills(x, np.ones(prices.features, bool))
    requires = np.asarray(prices.requires)
    asked = (had[:, requires] | (requires < 0)).all(-1) & ~prices.mask(prices.withdrawn)
    columns = np.asarray(prices.columns)
    owners, places = np.nonzero(columns >= 0)
    x[:, columns[owners, places]] = np.where(asked[:, owners], x[:, columns[owners, places]], np.nan)
    count = np.isfinite(x).sum(1)
    log_probs, answers, estimate = devices.map_rows(_concluded, agent, (predict(devices, agent.surrogate, x), x))
    return Outcome(np.zeros((len(x), 0), int), log_probs, answers, bills, count, None, estimate=estimate)


def _buying_everything(model: Model, trial: Trial) -> Scores:
    play = functools.partial(_all_at_once, trial.devices)
    agent = model._fitted.promising(model._fitted.ruled(model.agent, model._rules), play)
    return trial.scores(agent, play(agent, trial.x))
