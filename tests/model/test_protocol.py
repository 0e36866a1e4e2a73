"""New prices, known columns, the schema, explanations, and the alarm of a live case."""

import json
import pickle

import numpy as np
import pytest

import rafa_jax as rafa
from rafa_jax._src.data.rules import Rules
from rafa_jax._src.detector.tails import Tails
from rafa_jax._src.parts.stack.guided import Guided
from tests import clinic
from tests.model.test_rules import ROWS, TABLE, bought, build

WHOLE = clinic.patients(3000, seed=4, blank=0)[0]


@pytest.fixture
def model():
    return build("greedy_mixture")


def test_the_schema_is_plain_values(model):
    schema = json.loads(json.dumps(model.schema))
    assert list(schema) == model.features and sorted(schema["ward"]["categories"]) == ["east", "north", "south"]
    assert (schema["iron"]["price"], schema["iron"]["fee"], schema["ratio"]["requires"]) == (0.7, 0.5, ["iron", "salt"])
    np.testing.assert_allclose(schema["age"]["usual"], TABLE.age.quantile([0.01, 0.99]), rtol=0.02)
    assert [column["name"] for column in schema["scan"]["columns"]] == clinic.COLUMNS["scan"]


def test_known_columns_in_a_batch_are_those_of_a_case(model):
    result = model.acquire(ROWS, 1.2, known=["Salt", "age"])
    for i, row in ROWS[:12].iterrows():
        case = clinic.step_by_step(model.start(1.2, known={"salt": row.salt, "age": row.age}), row)
        assert [entry.feature for entry in case.history if entry.kind == "bought"] == bought(model, result.order[i])
        assert (case.spent, case.is_ood) == (result.spent[i], result.is_ood[i])
        np.testing.assert_allclose(case.probabilities, result.probabilities[i], atol=1e-4)


def test_new_prices_act_as_if_the_model_had_been_built_with_them(model):
    costs = clinic.COSTS.assign(cost=clinic.COSTS.cost / 3, fee=clinic.COSTS.fee / 3).drop(columns="columns")
    ours, theirs = (each.acquire(ROWS, 0.5) for each in (model.with_costs(costs), build("greedy_mixture", 1 / 3)))
    np.testing.assert_array_equal(ours.order, theirs.order)
    np.testing.assert_allclose(ours.spent, theirs.spent)
    assert model.with_costs(costs.assign(cost=1)).budget == pytest.approx(6 + 0.5 / 3)


def test_a_withdrawn_test_is_never_bought_and_its_columns_may_be_gone(model, tmp_path, caplog):
    model.with_costs(clinic.COSTS[:-1]).save(tmp_path / "model")
    other = rafa.load(tmp_path / "model")
    result = other.acquire(ROWS.drop(columns="scan_left").assign(scan_right="junk"))
    assert 5 in model.acquire(ROWS).order and 5 not in result.order and "Withdrawn" in caplog.text
    assert other.features == model.features and other.schema["scan"]["withdrawn"]
    assert not other.with_costs(clinic.COSTS).schema["scan"]["withdrawn"]
    with pytest.raises(rafa.InputError, match="withdrawn"):
        other.start(known={"age": 50}).observe("scan", {"scan_left": 1, "scan_right": 1})
    with pytest.raises(rafa.InputError, match="as the one feature 'scan'"):
        model.with_costs({"scan_left": 1})


@pytest.mark.slow
def test_a_fixed_order_gives_way_when_its_test_has_become_dear(model, caplog):
    agent = model.agent.replace(surrogate=Guided(*[model.agent.surrogate] * 2), policy=rafa.FixedOrder.of([0, 5], 6))
    fixed = model._with(agent=agent, rules=Rules.of(model.classes, 100, 20))
    dear = fixed.with_costs(clinic.COSTS.assign(cost=[0.1, 0.1, 0.7, 0.3, 0, 8]))
    table, truth = clinic.patients(1000, seed=9)
    results = [each.acquire(table, detect=False) for each in (dear, dear.with_policy(agent.policy))]
    ours, kept = [(result.spent + 20 * (result.prediction != truth)).mean() for result in results]
    assert ours < kept - 1 and "takes the place" in caplog.text
    assert isinstance(fixed.with_costs({"age": 0.1, "scan": 1}).agent.policy, rafa.FixedOrder)


def test_a_compiled_policy_gives_way_to_another_error_cost_or_says_that_it_cannot(model, caplog):
    compiled = build("compiled_mixture")
    guided = compiled._with(agent=compiled.agent.replace(surrogate=Guided(*[model.agent.surrogate] * 2)))
    assert isinstance(guided._fitted.agent_for(guided._fitted.rules_for(error_cost=7), ()).policy, rafa.Greedy)
    assert "the greedy policy serves this one" in caplog.text
    assert compiled._fitted.agent_for(compiled._fitted.rules_for(error_cost=7), ()).policy is compiled.agent.policy
    assert "does not weigh its purchases by this one" in caplog.text


def test_explain_and_undo_retrace_a_case(model):
    start = model.start(known={"age": 50})
    steps = [start, start.skip("ward")]
    steps.append(steps[-1].observe("scan", {"scan_left": 4.0, "scan_right": 2.0}))
    case = model.resume(steps[-1].to_json())
    effects = case.explain()
    assert [(effect.feature, effect.prediction) for effect in effects] == [
        ("age", "fine"),
        ("ward", "fine"),
        ("scan", "gout"),
    ]
    assert [effect.after for effect in effects] == [step.probabilities[2] for step in steps]
    assert effects[0].before == model.start().probabilities[2]
    assert case.undo().undo().to_json() == start.to_json() and not start.can_undo
    again = pickle.loads(pickle.dumps(case.named("bed 4")))
    assert (again.history, again.next_feature, again.undo().name) == (case.history, case.next_feature, "bed 4")
    with pytest.raises(rafa.InputError, match="nothing to undo"):
        start.undo()


def test_a_candidates_worth_is_what_it_saves_on_new_rows(model):
    table, truth = clinic.patients(3000, seed=6)
    after = model.acquire(table, 0, known=["ratio"]).prediction
    case = model.start(error_cost=100)
    outlook = case.outlook("ratio")
    assert outlook.worth == pytest.approx(100 * ((after == truth).mean() - (truth == "fine").mean()), abs=4)
    assert case.outlook("salt").worth < 2 and model.start().outlook("ratio").worth is None
    change = outlook.changes[0]
    assert change.prediction == "flu" and change.chance == pytest.approx((after == "flu").mean(), abs=0.04)
    assert float(change.result.removesuffix(" or more")) == pytest.approx(table.ratio[after == "flu"].min(), abs=0.2)


def test_the_alarm_names_the_value_that_raised_it(model):
    rows = WHOLE[:20].assign(age=np.where(np.arange(20) % 2, WHOLE.age[:20], 900))
    detector = model.agent.detector.replace(tails=Tails.of(model._schema.columns, model.encode(TABLE)))
    result = model._with(agent=model.agent.replace(detector=detector)).acquire(rows)
    assert result.is_ood[::2].all() and all(causes[0] == "age" for causes in result.ood_causes[::2])
    assert [bool(causes) for causes in result.ood_causes] == result.is_ood.tolist()
    assert pickle.loads(pickle.dumps(result)).ood_causes == result.ood_causes
    assert model.acquire(rows, detect=False).ood_causes is None and model.start().ood_causes == []


def alarm_rates(cases, rows, choose):
    """The share of alarms among the cases that are still open, after each purchase that enough of them make."""
    rates = []
    pairs = list(zip(cases, rows.to_dict("records"), strict=True))
    while len(pairs := [(case, row) for case, row in pairs if choose(case) is not None]) >= 200:
        pairs = [(case.observe(choose(case), clinic.value(row, choose(case))), row) for case, row in pairs]
        if len(alarms := [case.is_ood for case, _ in pairs if case.stop_reason is None]) >= 200:
            rates.append(np.mean(alarms))
    return rates


@pytest.mark.parametrize(
    "way", ["proposed", *(pytest.param(way, marks=pytest.mark.slow) for way in ("known", "chosen"))]
)
def test_false_alarms_hold_their_rate_at_every_step_of_an_open_case(model, way):
    """The detector here is not standardised, so one threshold for all steps would be far off."""
    rows = clinic.patients(400, seed=7)[0]
    model = model._with(rows=model.encode(clinic.patients(1000, seed=8)[0]), false_alarm_rate=0.1)
    cases = [model.start(known={"ratio": ratio} if way == "known" else {}) for ratio in rows.ratio]
    own = ["salt", "ward", "iron", None]
    rates = alarm_rates(cases, rows, lambda case: own[len(case.history)] if way == "chosen" else case.next_feature)
    least = 0.03 if way == "chosen" else 0.05  # Off the policy's path, the thresholds err on the side of silence.
    assert len(rates) >= 3 and max(rates) < 0.15 and np.mean(rates) > least
