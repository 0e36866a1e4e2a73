"""The false alarms of docs/results.md. `pytest -m data -s` prints them."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import train_test_split

import rafa_jax as rafa

pytestmark = pytest.mark.data

_CASES = 720  # As many as there are validation rows.
_FEWEST_FOR_A_BOUND = 19  # The rate is not promised at a step that fewer reach.


@pytest.fixture(scope="module")
def thyroid(data_dir):
    """A model, and its test rows. The published files are pooled, so that both halves are drawn alike."""
    folder = data_dir / "thyroid"
    table = pd.concat([pd.read_csv(folder / file) for file in ("train.csv", "test.csv")], ignore_index=True)
    train, test = train_test_split(table, test_size=0.5, stratify=table.diagnosis, random_state=0)
    return rafa.fit(train, "diagnosis", costs=folder / "costs.csv", error_cost=1000), test


@pytest.mark.parametrize("known", [(), ("age", "sex", "TT4")])
def test_false_alarms_hold_their_rate_at_every_step(thyroid, known):
    model, test = thyroid
    steps = []
    for row in test[:_CASES].to_dict("records"):
        case = model.start(known={feature: row[feature] for feature in known})
        while (feature := case.next_feature) is not None:
            if case.history:
                steps.append((len(case.history) - len(known), case.is_ood))
            case = case.observe(feature, row[feature])
        steps.append(("finished", case.is_ood))
    rates = pd.DataFrame(steps, columns=["step", "alarm"]).groupby("step").alarm.agg(["mean", "size"])
    print(f"known {known}:\n{rates.round(3)}")
    rates = rates[rates["size"] >= _FEWEST_FOR_A_BOUND]
    assert len(rates) > 3
    # Both the test rows and the validation rows that reach a step are samples.
    assert (rates["mean"] <= 0.05 + 3 * np.sqrt(0.05 * 0.95 * 2 / rates["size"])).all()
    # An alarm that never fires would hold any rate. With known features it errs low, down to 1 % for some seeds.
    assert np.average(rates["mean"], weights=rates["size"]) > (0.003 if known else 0.01)
