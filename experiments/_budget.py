"""The `budget` experiment: train the five policies, score them, and hedge."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from experiments import _budget_report
from experiments._budget_configs import CONFIGS, BudgetConfig, BudgetTask, load_task
from experiments._runner import Experiment, Findings
from rafa_jax._src.core import money
from rafa_jax._src.core.batch import run_episodes
from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.hedging import LabelTree, fit_hedge, hedge
from rafa_jax._src.core.surrogate import Surrogate
from rafa_jax._src.detector.fit import unscaled_detector
from rafa_jax._src.driver.driver import Driver
from rafa_jax._src.evaluation.curves import Trial, anytime_error, evaluate
from rafa_jax._src.model.model import Model
from rafa_jax._src.model.rules import Rules
from rafa_jax._src.policies.baselines import RandomOrder
from rafa_jax._src.policies.linear import LinearPolicy
from rafa_jax._src.support.errors import InputError
from rafa_jax._src.surrogates import fit_classic as classic
from rafa_jax._src.surrogates.classic import ImputedProbabilities
from rafa_jax._src.training.policy_iteration import iterate_policy

POLICIES = ("static_greedy", "static_nonmyopic", "dynamic_greedy", "dynamic_nonmyopic", "random")
_SHIPPED = "dynamic_nonmyopic"
_RANDOM_REPEATS = 5


def _classifier(kind: str, config: BudgetConfig, task: BudgetTask, x: np.ndarray, y: np.ndarray) -> Surrogate:
    if kind == "naive_bayes":
        return classic.fit_naive_bayes(x, y, len(task.classes))
    imputer = classic.fit_imputer(x, gaussian=kind == "logistic_gaussian")
    if kind != "imputed_probabilities":
        return classic.untrained_logistic(
            imputer, task.prices, len(task.classes), config.subsets if kind == "logistic_matched" else 1
        )
    if x.shape[1] != len(task.classes):
        raise InputError("imputed_probabilities needs one column for each class; choose another classifier.")
    return ImputedProbabilities(imputer)


def _calibration_rows(task: BudgetTask) -> int:
    return max(20, len(task.train[1]) // 20)


def train(name: str, kind: str, config: BudgetConfig, task: BudgetTask, driver: Driver) -> Agent:
    prices = task.prices
    units = task.prices.units(config.budget)
    x, y = (rows[_calibration_rows(task) :] for rows in task.train)
    log_prior = jnp.log(jnp.asarray(np.bincount(y, minlength=len(task.classes)) / len(y) + 1e-9, jnp.float32))
    policy = LinearPolicy.zeros(prices.features, prices.column_count, units, dynamic=name.startswith("dynamic"))
    agent = Agent(prices, _classifier(kind, config, task, x, y), policy, log_prior, prices.most_purchases(units))
    discount = float(name.endswith("nonmyopic"))
    random = name == "random"
    agent = iterate_policy(driver, f"{name}_{kind}", config.iteration, agent, (x, y), discount, stays_random=random)
    return agent.replace(policy=RandomOrder()) if random else agent


def _score(
    agent: Agent, config: BudgetConfig, task: BudgetTask, driver: Driver, budgets: list[float]
) -> dict[str, Any]:
    seeds = range(driver.seed, driver.seed + (_RANDOM_REPEATS if agent.policy.samples else 1))
    trial = Trial(*task.test)
    return evaluate(driver.devices, agent, trial, budgets, seeds) | anytime_error(
        driver.devices, agent, trial, config.budget, seeds
    )


def _hedged(
    agent: Agent, tree: LabelTree, config: BudgetConfig, task: BudgetTask, driver: Driver, budgets: list[float]
) -> dict[str, Any]:
    """One λ for each budget, fitted on the training rows and scored on the held-out ones."""
    units = [task.prices.units(budget) for budget in budgets]
    fitting, scoring = (run_episodes(driver.devices, agent, x, units, detect=False) for x, _ in (task.train, task.test))
    lambdas = [fit_hedge(tree, np.exp(outcome.log_probs), task.train[1], config.guarantee) for outcome in fitting]
    probabilities = jnp.exp(jnp.stack([outcome.log_probs for outcome in scoring]))
    answers = np.asarray(jax.vmap(hedge, (None, 0, 0))(tree, probabilities, jnp.array(lambdas)))
    return {
        "guarantee": config.guarantee,
        "budget": budgets,
        "lambda": lambdas,
        "accuracy": np.asarray(tree.covers)[answers, task.test[1]].mean(1).tolist(),
        "specificity": np.asarray(tree.specificity)[answers].mean(1).tolist(),
        "node_shares": [(np.bincount(row, minlength=len(tree.nodes)) / len(row)).tolist() for row in answers],
    }


def _run(config: BudgetConfig, task: BudgetTask, driver: Driver) -> Findings:
    units = np.unique(np.linspace(0, task.prices.units(config.budget), config.points + 1).round().astype(int))
    budgets = money.in_currency(units, task.prices.unit).tolist()
    agents = {}
    results: dict[str, Any] = {"policies": {}, "classifiers": {}}
    runs = [(name, config.classifier) for name in POLICIES] + [
        (_SHIPPED, kind) for kind in config.compare if kind != config.classifier
    ]
    for name, kind in runs:
        with driver.timed("policy_iteration"):
            agent = train(name, kind, config, task, driver)
        with driver.timed("evaluation"):
            curve = driver.cached(
                f"evaluation_{name}_{kind}", functools.partial(_score, agent, config, task, driver, budgets)
            )
        if kind == config.classifier:
            agents[name] = agent
            results["policies"][name] = curve
        if name == _SHIPPED:
            results["classifiers"][kind] = {key: curve[key] for key in ("area", "area_interval", "final_error")}
    if task.tree is not None:
        with driver.timed("hedging"):
            results["hedging"] = _hedged(agents[_SHIPPED], task.tree, config, task, driver, budgets)
    # These classifiers have no density to speak of, so the saved model flags the cases that leave it in doubt.
    shipped = agents[_SHIPPED].replace(detector=unscaled_detector((0.0, 0.0, 1.0)))
    calibration = task.train[0][: _calibration_rows(task)]
    info = {"policy": _SHIPPED, "surrogate": config.classifier}
    model = Model(shipped, task.schema, task.classes, Rules(float(config.budget)), calibration=calibration, info=info)
    return Findings(results, _budget_report.table(results), lambda: _budget_report.report(config, task, results), model)


EXPERIMENT = Experiment("budget", "Least-squares policy iteration under a cost budget.", CONFIGS, load_task, _run)
