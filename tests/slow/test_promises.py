"""The figures of docs/promises.md, on public tables. `pytest -m data -s` prints them."""

import functools

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import train_test_split

import rafa_jax as rafa

pytestmark = pytest.mark.data

# The files, the target, the class with a floor, and the error cost.
TABLES = {
    "thyroid": (("train.csv", "test.csv"), "diagnosis", 2, 1000),
    "nhanes_diabetes": (("data.csv",), "Diabetes", "diabetes", 100),
}


def split(data_dir, name, seed):
    files, target, *_ = TABLES[name]
    table = pd.concat([pd.read_csv(data_dir / name / file) for file in files], ignore_index=True)
    return train_test_split(table, test_size=0.5, stratify=table[target], random_state=seed)


def fitted(data_dir, name, seed, **options):
    _, target, _, error_cost = TABLES[name]
    train, test = split(data_dir, name, seed)
    options = {"costs": data_dir / name / "costs.csv", "error_cost": error_cost, "seed": seed} | options
    return rafa.fit(train, target, **options), test


plainly_fitted = functools.cache(fitted)


def total_cost(name, model, test):
    _, target, _, error_cost = TABLES[name]
    result = model.acquire(test, detect=False)
    return (result.spent + error_cost * (result.prediction != test[target])).mean()


@pytest.mark.parametrize("name", TABLES)
def test_a_floor_is_met_on_test_rows_in_nine_of_ten_splits(data_dir, name):
    _, target, label, _ = TABLES[name]
    recalls = []
    for seed in range(10):
        model, test = fitted(data_dir, name, seed, sensitivity={label: 0.9})
        recalls.append((model.acquire(test, detect=False).prediction[test[target] == label] == label).mean())
        print(f"{name}, split {seed}: recall {recalls[-1]:.3f}, total cost {total_cost(name, model, test):.1f}")
    assert np.sum(np.array(recalls) >= 0.9) >= 9


@pytest.mark.parametrize("feature", ["TSH", "T3", "TT4"])
def test_a_doubled_price_costs_what_a_refit_does(data_dir, feature):
    costs = pd.read_csv(data_dir / "thyroid/costs.csv")
    costs.loc[costs.feature == feature, "cost"] *= 2
    model, test = plainly_fitted(data_dir, "thyroid", 0)
    refit, _ = fitted(data_dir, "thyroid", 0, costs=costs)
    ours, theirs = (total_cost("thyroid", each, test) for each in (model.with_costs(costs), refit))
    print(f"{feature} doubled: with_costs {ours:.2f}, refit {theirs:.2f}")
    assert ours <= 1.03 * theirs


@pytest.mark.parametrize("known", [(), ("age", "sex", "TT4")])
def test_false_alarms_hold_their_rate_at_every_step(data_dir, known):
    model, test = plainly_fitted(data_dir, "thyroid", 0)
    steps = []
    for row in test.to_dict("records"):
        case = model.start(known={feature: row[feature] for feature in known})
        while (feature := case.next_feature) is not None:
            if case.history:
                steps.append((len(case.history) - len(known), case.is_ood))
            case = case.observe(feature, row[feature])
        steps.append(("finished", case.is_ood))
    rates = pd.DataFrame(steps, columns=["step", "alarm"]).groupby("step").alarm.agg(["mean", "size"])
    print(f"known {known}:\n{rates.round(3)}")
    # Both the test rows and the validation rows that reach a step are samples, and the latter are a fifth as many.
    assert (rates["mean"] <= 0.05 + 3 * np.sqrt(0.05 * 0.95 * 6 / rates["size"])).all()
