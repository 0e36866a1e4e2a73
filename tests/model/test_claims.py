"""What a model claims of itself, against what it then does on new cases."""

import numpy as np
import pandas as pd
import pytest

import rafa_jax as rafa
from rafa_jax._src.apps.cli.main import main
from tests.data.tables.test_records import COSTS, records
from tests.helpers import Teacher

IN_USE, RECORDED = records(3000, 1)


def total_cost(result, truth, error_cost):
    return (result.spent + error_cost * (result.prediction != truth)).mean()


@pytest.fixture(scope="module")
def model():
    return rafa.fit(records(2500, 0)[1], "y", costs=COSTS, error_cost=100, method=Teacher())


@pytest.fixture(scope="module")
def evaluation(model):
    return rafa.evaluate(model, RECORDED, budgets=[model.budget])


@pytest.mark.slow
def test_the_bill_claimed_on_records_is_the_bill_in_use(model, evaluation):
    used, recorded = model.acquire(IN_USE), model.acquire(RECORDED)
    assert evaluation.table.spent[0] == pytest.approx(used.spent.mean(), rel=0.03)
    assert evaluation.table.total_cost[0] == pytest.approx(total_cost(used, IN_USE.y, 100), rel=0.1)
    assert evaluation.as_recorded.spent[0] == pytest.approx(recorded.spent.mean())
    assert recorded.spent.mean() < 0.8 * used.spent.mean()
    np.testing.assert_array_equal(evaluation.results[0].order, recorded.order)


@pytest.mark.slow
def test_the_report_gives_both_views_and_where_the_records_cannot_tell(model):
    never_young = RECORDED[:600].copy()
    never_young.loc[never_young.age < 40, ["assay", "index"]] = np.nan
    summary = rafa.evaluate(model, never_young, budgets=[model.budget]).summary
    (sentence,) = summary["not_ordered"]["cannot_tell"]
    assert "where age is at most 40" in sentence and list(summary["not_ordered"]["views"]) == ["in_use", "as_recorded"]
    low, high = summary["mean_total_cost_interval"]
    assert low < total_cost(model.acquire(IN_USE), IN_USE.y, 100) < high


@pytest.mark.slow
@pytest.mark.parametrize("rows", [IN_USE, RECORDED], ids=["in use", "as recorded"])
@pytest.mark.parametrize("rules", [{}, {"budget": 1.5}, {"error_cost": 30}, {"known": ["assay"]}])
def test_the_alarm_holds_its_rate_for_each_answer(model, rows, rules):
    result = model.acquire(rows, **rules)
    rates = pd.Series(result.is_ood).groupby(result.prediction).mean()
    assert rates.max() < 0.1 and result.is_ood.mean() > 0.01


@pytest.mark.slow
def test_a_higher_score_is_more_unusual(model):
    usual, strange = (model.acquire(rows, known=["screen"]) for rows in (IN_USE[:200], IN_USE[:200].assign(screen=40)))
    assert strange.ood_score.min() > usual.ood_score.max() and strange.is_ood.all()


@pytest.mark.slow
def test_an_absurd_value_raises_the_alarm_whatever_else_is_skipped(model):
    for case in (model.start(), model.start().skip("age"), model.start().skip("assay")):
        assert case.observe("screen", 40).is_ood and not case.observe("screen", 0.1).is_ood


@pytest.mark.slow
def test_calibration_at_a_new_site_restores_the_rate(model, tmp_path):
    site = IN_USE.assign(screen=1.5 * IN_USE.screen)
    model.save(tmp_path / "model")
    site[:1500].to_csv(tmp_path / "site.csv", index=False)
    assert main(["calibrate", str(tmp_path / "model"), str(tmp_path / "site.csv"), "--out", str(tmp_path / "new")]) == 0
    before, after = (each.acquire(site[1500:]) for each in (model, rafa.load(tmp_path / "new")))
    assert before.is_ood.mean() > 0.12 and after.is_ood.mean() == pytest.approx(0.05, abs=0.02)
    np.testing.assert_array_equal(before.order, after.order)


class Stubborn(rafa.Method):
    """Buys the assay, or failing that whatever else it can."""

    def train(self, problem, driver):
        policy = rafa.FixedOrder.of([2, 1, 3], 4).replace(exhaustive=True)
        return rafa.training.fit_teacher(problem, driver).replace(policy=policy)


def test_other_money_is_never_dearer_than_buying_nothing():
    costs = COSTS.assign(cost=[0, 9, 10, 0])
    model = rafa.fit(IN_USE[:1500], "y", costs=costs, error_cost=100, method=Stubborn())
    rows = IN_USE[1500:]
    nothing = 100 * rows.y.mean()
    dear = model.with_costs(costs.assign(cost=[0, 9, 40, 0]))
    assert total_cost(model.with_policy(model.agent.policy).acquire(rows, 9), rows.y, 100) > nothing + 2
    for result in (model.acquire(rows, 9), dear.acquire(rows)):
        assert total_cost(result, rows.y, 100) <= nothing + 1e-6
    assert total_cost(dear.with_costs(costs).acquire(rows), rows.y, 100) < nothing - 5


@pytest.mark.slow
def test_a_column_of_the_error_cost_that_is_no_class_is_an_answer(model, tmp_path):
    table = pd.DataFrame({"truth": [False, True], False: [0, 100], True: [100, 0], "refer": [8, 8]})
    table.to_csv(tmp_path / "errors.csv", index=False)
    result = model.acquire(IN_USE, error_cost=tmp_path / "errors.csv")
    referred = result.prediction == "refer"
    np.testing.assert_array_equal(referred, result.probabilities.min(1) > 0.08)
    row = IN_USE.iloc[referred.argmax()]
    case = model.start(error_cost=table)
    while (feature := case.next_feature) is not None:
        case = model.resume(case.observe(feature, row[feature]).to_json())
    summary = rafa.evaluate(model, IN_USE, budgets=[model.budget], error_cost=table).summary
    assert case.prediction == "refer" and summary["referred"] == referred.mean() > 0.05
    mistakes = np.where(referred, 8, 100 * (result.prediction != IN_USE.y))
    assert summary["mean_total_cost"] == pytest.approx((result.spent + mistakes).mean())


@pytest.mark.slow
def test_a_rare_class_in_a_large_table_is_found_and_its_probabilities_are_calibrated():
    rng = np.random.default_rng(0)
    y = np.arange(400_000) < 200
    model = rafa.fit(rng.normal(2.0 * y[:, None], size=(len(y), 2)), y, error_cost=[[0, 100], [200_000, 0]])
    well, ill = (model.acquire(rng.normal(mean, size=(50_000, 2)), detect=False) for mean in (0, 2))
    assert ill.prediction.mean() > 0.87 and well.prediction.mean() < 0.12  # The best are 0.92 and 0.08.
    chance = np.average([well.probabilities[:, 1].mean(), ill.probabilities[:, 1].mean()], weights=np.bincount(y))
    assert chance == pytest.approx(y.mean(), rel=0.35)


@pytest.mark.slow
def test_the_rates_hold_for_new_groups():
    rng = np.random.default_rng(0)

    def sites(count, rows):
        site = np.repeat(np.arange(count), rows)
        x = rng.normal(size=(count, 3))[site] + rng.normal(size=(len(site), 3))
        return pd.DataFrame(x).assign(site=site, y=x[:, 0] + rng.normal(size=count)[site] + 0.3 * x[:, 1] ** 2)

    new = sites(1000, 2)
    result = rafa.fit(sites(20, 50), "y", groups="site").acquire(new)
    covered = (result.interval[:, 0] <= new.y) & (new.y <= result.interval[:, 1])
    assert result.is_ood.mean() < 0.08 and 0.88 < covered.mean() < 0.999


@pytest.mark.slow
def test_a_table_of_flags_whose_scores_all_tie_raises_few_alarms():
    rng = np.random.default_rng(0)
    y = rng.random(3400) < 0.4
    x = 1.0 * (rng.random((3400, 4)) < np.where(y, 0.8, 0.2)[:, None])
    model = rafa.fit(x[:400], y[:400], budget=3)
    assert max(model.acquire(x[400:], budget).is_ood.mean() for budget in (1, 2, 3)) < 0.1


@pytest.mark.slow
def test_80_rows_are_enough_for_an_alarm():
    model = rafa.fit(IN_USE[:80], "y")
    assert model.acquire(IN_USE).is_ood.mean() < 0.1 and model.acquire(IN_USE.assign(screen=999)).is_ood.all()


@pytest.mark.slow
def test_auto_judges_purchases_past_the_first_few(monkeypatch):
    """Every column tells a little, and all are worth their price."""
    monkeypatch.setattr("rafa_jax._src.methods.auto.method._FIRST_STEPS", 3)
    rng = np.random.default_rng(0)
    y = rng.random(900) < 0.5
    model = rafa.fit(rng.normal(0.7 * y[:, None], size=(900, 10)), y, error_cost=1000, policy="static")
    assert int(model.agent.policy.length) >= 8
