"""Features that are predictions, from simulated models whose Bayes posterior is known."""

import itertools

import numpy as np
import pandas as pd
import pytest
import scipy.special

import rafa_jax as rafa
from rafa_jax._src.core.batch import run_episodes
from rafa_jax._src.methods.auto.predictions.chain import FollowChain, tuned_chains
from rafa_jax._src.methods.auto.predictions.fit_cascade import fit_cascade
from rafa_jax._src.methods.auto.predictors import Predictors
from tests import clinic
from tests.model.test_export import exported_answers

CLASSES = np.array(["cat", "dog", "eel"])
ERROR_COST = 300


def logits(rng, y, separation, classes=3):
    """Exact log likelihoods, independent of every other call's."""
    return separation * rng.normal(separation * np.eye(classes)[y])


def recorded(rows, seed):
    """A small, a middling and a large model in three forms, a copy of the small one, and an ordinary measurement."""
    rng = np.random.default_rng(seed)
    y = rng.integers(3, size=rows)
    small, middling, large, weight = (logits(rng, y, separation) for separation in (1.5, 1.8, 3.0, 1.0))
    table = pd.DataFrame(
        {
            "small_answer": CLASSES[small.argmax(1)],
            "small_doubt": 1000 - 1000 * scipy.special.softmax(small, 1).max(1),
            **{f"middling_{i}": scipy.special.softmax(3 * middling, 1)[:, k] for i, k in enumerate((2, 0, 1))},
            **{f"large_{k}": scipy.special.log_softmax(large, 1)[:, k] for k in range(3)},
            **{f"copy_{k}": 100 * scipy.special.softmax(small, 1)[:, k] for k in range(3)},
            "weight": weight[:, 0],
        }
    )
    weight[:, 0], weight[:, 1:] = weight[:, 0] - 0.5, 0
    return table, y, scipy.special.softmax(small + middling + large + weight, 1)


def price_list(**changes):
    costs = {"small": 1, "middling": 6, "large": 40, "copy": 2, "weight": 30} | changes
    columns = [None if name == "weight" else f"{name}_*" for name in costs]
    return pd.DataFrame({"feature": list(costs), "cost": list(costs.values()), "columns": columns})


class Posed(Exception):
    pass


class Poser(rafa.Method):
    def train(self, problem, driver):
        raise Posed(Predictors(problem.whole, driver))


def predictors_of(table, labels, **options):
    with pytest.raises(Posed) as caught:
        rafa.fit(table, labels, method=Poser(), **options)
    return caught.value.args[0]


@pytest.fixture(scope="module")
def predictors():
    table, y, _ = recorded(1500, 0)
    return predictors_of(table, CLASSES[y], costs=price_list(), error_cost=ERROR_COST)


@pytest.fixture(scope="module")
def pooled(predictors):
    return predictors.pool(predictors.problem.train)


def played(predictors, surrogate, policy, table, budget=79, **changes):
    problem = predictors.problem
    agent = problem.agent(surrogate, policy).replace(**changes)
    return run_episodes(predictors.driver.devices, agent, problem.schema.encode(table), [budget], detect=False)[0]


def total(outcome, y):
    return (outcome.spent + ERROR_COST * (outcome.prediction != y)).mean()


def test_each_form_is_recognised_and_a_measurement_is_not(predictors):
    names = predictors.problem.schema.features
    assert {names[i] for i in predictors.readings.features.tolist()} == {"small", "middling", "large", "copy"}


def test_two_classes_may_have_one_probability_or_a_bare_answer_with_blanks():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=400)
    answers = np.where(rng.random(400) < 0.3, np.nan, logits(rng, y, 2, 2).argmax(1))
    table = pd.DataFrame({"a": scipy.special.softmax(logits(rng, y, 1.5, 2), 1)[:, 0], "b": answers})
    assert predictors_of(table, y).readings.features.tolist() == [0, 1]
    # Beside an ordinary test, they are as likely to be a share and a symptom.
    assert predictors_of(table.assign(c=rng.normal(y)), y).readings is None


def test_an_ordinary_table_and_shuffled_predictions_hold_none():
    assert predictors_of(*clinic.patients(300), costs=clinic.COSTS).readings is None
    table, y, _ = recorded(300, 0)
    assert predictors_of(table, CLASSES[np.roll(y, 1)], costs=price_list()).readings is None


def test_the_pool_adds_independent_voters_and_counts_a_copy_once(predictors, pooled):
    table, y, bayes = recorded(2000, 1)
    everything = rafa.FixedOrder.of(list(range(5)), 5).replace(exhaustive=True)
    outcome = played(predictors, pooled[0], everything, table)
    assert -outcome.log_probs[np.arange(2000), y].mean() < -np.log(bayes[np.arange(2000), y]).mean() + 0.015
    names = [predictors.problem.schema.features[i] for i in pooled[1].features]
    small, copy, large = map(names.index, ("small", "copy", "large"))
    overlap = pooled[1].overlap
    assert overlap[small, copy] * overlap[copy, small] > 0.5 > 5 * overlap[small, large] * overlap[large, small]


def test_the_chain_is_as_good_as_a_search_by_hand_and_the_cascade_beats_it(predictors, pooled):
    problem = predictors.problem
    costs = ERROR_COST * (1 - np.eye(3))
    chain = tuned_chains(problem.prices, 79, costs, predictors.readings, problem.train)["threshold_chain"]
    table, y, _ = recorded(1500, 0)
    links = [table.filter(like=name).to_numpy() for name in ("copy", "middling", "large")]
    wrong = [CLASSES[y] != table.small_answer, np.array([2, 0, 1])[links[1].argmax(1)] != y, links[2].argmax(1) != y]
    by_hand = []
    for first, second in itertools.product(np.linspace(0.1, 0.9, 9), repeat=2):
        on = links[0].max(1) < np.quantile(links[0].max(1), first)
        further = on & (links[1].max(1) < np.quantile(links[1].max(1), second))
        mistakes = np.where(further, wrong[2], np.where(on, wrong[1], wrong[0]))
        by_hand.append((1 + 6 * on + 40 * further + ERROR_COST * mistakes).mean())
    assert 0.9 < total(played(predictors, chain, FollowChain(chain), table), y) / min(by_hand) < 1.01

    table, y, _ = recorded(4000, 1)
    cascade = fit_cascade(problem.prices, 79, costs, pooled[1])
    ours = total(played(predictors, pooled[0], cascade, table), y)
    assert ours < 0.9 * total(played(predictors, chain, FollowChain(chain), table), y)


def test_a_cascade_plans_for_the_budget_and_the_prices_that_it_meets(predictors, pooled):
    prices = predictors.problem.prices
    names = predictors.problem.schema.features
    cascade = fit_cascade(prices, 79, ERROR_COST * (1 - np.eye(3)), pooled[1])
    table = recorded(200, 1)[0]

    def first(**changes):
        return {names[i] for i in played(predictors, pooled[0], cascade, table, **changes).order[:, 0]}

    assert first() <= {"small", "copy", "middling"}
    assert first(prices=prices.replace(cost=prices.cost.at[names.index("large")].set(1))) == {"large"}
    # Any cheaper start would leave too little for the large model.
    assert first(budget=40, error_cost=np.float32(1e5 * (1 - np.eye(3)))) == {"large"}


@pytest.mark.slow
def test_fit_chooses_the_cascade_which_is_saved_exported_and_asked_like_any_other(tmp_path):
    table, y, _ = recorded(600, 0)
    table = table.round(4)  # An exported program reads float32, which cannot rank probabilities within 1e-7 of 1.
    rafa.fit(table, CLASSES[y], costs=price_list(), error_cost=ERROR_COST).save(tmp_path / "model")
    model = rafa.load(tmp_path / "model")
    assert model.info["policy"] == "cascade"
    table, y, _ = recorded(3000, 1)
    models = model, model.baselines["threshold_chain"], model.baselines["best_single"]
    ours, chain, single = (total(each.acquire(table, detect=False), CLASSES[y]) for each in models)
    assert ours < 0.95 * chain < 0.95 * single

    rows = table[:20].round(4)
    rows.loc[:5, ["small_answer", "small_doubt"]] = None
    _, batch, _ = exported_answers(model, rows, tmp_path)
    case = model.start()
    while (name := case.next_feature) is not None:
        case = case.observe(name, rows.weight[0] if name == "weight" else rows.filter(like=name).iloc[0].to_dict())
    assert (case.prediction, case.spent) == (batch.prediction[0], batch.spent[0])
