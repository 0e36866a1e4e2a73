"""`rafa.fit`: checks a table and its price list, then trains a model."""

import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core import money
from rafa_jax._src.core.batch import run_episodes
from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.sharding import Devices
from rafa_jax._src.core.types import Cells
from rafa_jax._src.detector import fit as detection
from rafa_jax._src.detector.combined import Bounds, Detector
from rafa_jax._src.driver.driver import Driver
from rafa_jax._src.methods.auto import POLICIES, SURROGATES, Selection
from rafa_jax._src.methods.predictors import Predictors
from rafa_jax._src.model.model import Model
from rafa_jax._src.model.rules import Rules
from rafa_jax._src.policies.actor import Actor
from rafa_jax._src.policies.greedy import Greedy
from rafa_jax._src.support.errors import InputError, notice
from rafa_jax._src.surrogates.guided import Guided
from rafa_jax._src.tables.columns import NumberColumn
from rafa_jax._src.tables.preparation import prepare_table
from rafa_jax._src.tables.schema import TableSchema

LEAST_ROWS = 20
_MOST_TRAINING_ROWS = 100_000
_MOST_TRAINING_CELLS = 20_000_000
_MOST_CALIBRATION_ROWS = 2000


def fit(
    data: Any,
    target: Any,
    *,
    costs: Any = None,
    budget: float | None = None,
    error_cost: Any = None,
    confidence: float | None = None,
    seed: int = 0,
    policy: str = "auto",
    surrogate: str = "auto",
    validation: Any = None,
    false_alarm_rate: float = 0.05,
    progress: bool = False,
) -> Model:
    """Trains a model that buys one feature at a time.

    Args:
      data: A DataFrame, an array, or a CSV, xlsx or Parquet file.
      target: The name of the label's column, or the labels themselves.
      costs: A price list (a file or a DataFrame), a mapping from column to price, or one price for each column.
        By default every column costs 1.
      budget: A hard cap on each case's bill; by default the price of everything.
      error_cost: What a wrong answer costs: one number, or a table of true class by predicted class.
      confidence: Stop once a class is this likely.
      seed: The same seed, versions and devices give the same model.
      policy: `greedy`, `anchored`, `static`, `tree` or `ppo`; `auto` picks on the validation rows.
      surrogate: `mixture`, `forest`, `mlp`, `boosting` or `tree`; `auto` weighs them on the validation rows.
      validation: Rows like `data`, or `(x, y)`; by default a fifth of `data` is held out.
      false_alarm_rate: How often `is_ood` may be true for ordinary rows.
      progress: Whether to show progress bars on stderr.

    Raises:
      InputError: Before any training, if the input cannot be used.
    """
    _check_options(seed, policy, surrogate, false_alarm_rate)
    driver = Driver(seed, devices=Devices.local(), progress=progress)
    prepared = prepare_table(driver.rng("split"), data, target, costs, validation)
    schema, prices, classes, train, held_out = vars(prepared).values()
    y = np.concatenate([train.y, held_out.y])
    budget = money.one_in_currency(prices.total, prices.unit) if budget is None else budget
    rules = Rules.of(classes, budget, error_cost, confidence)
    if len(held_out[1]) + 1 < 1 / false_alarm_rate:
        notice(
            f"{len(held_out[1])} validation rows are too few for a false alarm rate of {false_alarm_rate:g}, "
            "so is_ood is never true."
        )

    predictors = Predictors(driver, schema.layout, len(classes))
    units = prices.units(rules.budget)
    guide = Guided(predictors.forest(*train), predictors.mixture(*train), likelihood_only=True)
    log_prior = jnp.log(jnp.asarray(np.bincount(y) / len(y), jnp.float32))
    # Finding a blank takes a step of `rollout`'s scan, so the horizon leaves room for many.
    horizon = min(prices.features, 4 * prices.most_purchases(units) + 32)
    base = rules.applied_to(Agent(prices, guide, Greedy(), log_prior, horizon))
    selection = Selection(predictors, base, units, train, held_out, surrogate)
    agent, info = selection.choose(policy)
    agent = agent.replace(detector=_detector(driver, base.replace(policy=agent.policy), schema, units, train[0]))
    weights = ", ".join(f"{member} {weight:.2f}" for member, weight in info["surrogate"].items())
    notice(
        f"Using the {info['policy']} policy, predicting with {weights}; "
        f"checked on {len(held_out[1]):,} validation rows."
    )
    calibration = held_out[0][:_MOST_CALIBRATION_ROWS]
    return Model(
        agent,
        schema,
        classes,
        rules,
        calibration=calibration,
        false_alarm_rate=false_alarm_rate,
        info=info,
        baselines=selection.baselines(agent),
    )


def _check_options(seed: Any, policy: Any, surrogate: Any, false_alarm_rate: Any) -> None:
    if not isinstance(seed, numbers.Integral) or seed < 0:
        raise InputError(f"seed is {seed!r}; give a whole number of 0 or more.")
    for option, value, known in (("policy", policy, POLICIES), ("surrogate", surrogate, SURROGATES)):
        if value not in ("auto", *known):
            raise InputError(f"There is no {option} {value!r}; choose from auto, {', '.join(known)}.")
    if not 0 < money.checked_amount(false_alarm_rate, "false_alarm_rate") < 1:
        raise InputError(f"false_alarm_rate is {false_alarm_rate}; give a share between 0 and 1.")


def _detector(driver: Driver, agent: Agent, schema: TableSchema, units: int, x: np.ndarray) -> Detector:
    """The mixture's likelihood, plus a penalty for a number out of range or a new category."""
    limits = [
        (c.scores[0], c.scores[-1], 5.0)
        if isinstance(c, NumberColumn)
        else (0, len(c.categories) - 1, 0.0 if c.open_ended else 10.0)
        for c in schema.columns
    ]
    detector = detection.unscaled_detector((0.0, 1.0, 0.0)).replace(bounds=Bounds(*jnp.asarray(limits, jnp.float32).T))
    if isinstance(agent.policy, Actor):
        agent = agent.replace(policy=Greedy())
    (outcome,) = run_episodes(driver.devices, agent, x[:1024], [units], detect=False)
    trails = jax.vmap(Cells.of)(jnp.asarray(x[:1024]), jnp.asarray(agent.prices.columns_of(outcome.order)))
    return detection.scale_detector(driver.devices, agent, detector, jax.tree.map(np.asarray, trails))
