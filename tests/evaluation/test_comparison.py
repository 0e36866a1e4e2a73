"""The report's figures against the same figures worked out by hand from `acquire`."""

import dataclasses
import datetime
import html
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from sklearn.metrics import confusion_matrix, recall_score, roc_auc_score

import rafa_jax as rafa
from rafa_jax._src.apps.cli.main import main
from rafa_jax._src.core.conformal import Scores, conformal_bound
from rafa_jax._src.data.sketch import sketch_of
from rafa_jax._src.evaluation import alarms, comparison
from rafa_jax._src.evaluation.baselines import Rivals
from tests import clinic
from tests.helpers import Teacher
from tests.model.test_rules import build

ROWS, LABELS = clinic.patients(300, seed=5)
ROWS["<i>sex"] = np.tile(["F", "M", "m ", None], 75)
ERROR_COST = pd.DataFrame([[0, 3, 3], [9, 0, 3], [30, 9, 0]], *[["fine", "flu", "gout"]] * 2)
EVERYTHING = build("greedy_mixture").with_policy(rafa.FixedOrder.of([0, 1, 2, 3, 4, 5], 6).replace(exhaustive=True))
NAMED = build("greedy_mixture")._with(schema=dataclasses.replace(EVERYTHING._schema, target="illness"))


def total_costs(result):
    return result.spent + [ERROR_COST.loc[pair] for pair in zip(LABELS, result.prediction, strict=True)]


def panel_of(names):
    model = build("greedy_mixture")
    policy = rafa.FixedOrder.of([model.features.index(name) for name in names], 6).replace(exhaustive=True)
    return model.with_policy(policy).acquire(ROWS, error_cost=ERROR_COST)


@pytest.fixture(scope="module")
def evaluation():
    return rafa.evaluate(build("greedy_mixture"), ROWS, LABELS, error_cost=ERROR_COST, by=["<i>sex", "age"])


@pytest.fixture(scope="module")
def own():
    return build("greedy_mixture").acquire(ROWS, error_cost=ERROR_COST)


def test_the_savings_are_paired_and_every_baseline_decides_by_the_error_cost(evaluation, own):
    against = evaluation.comparison["against"]
    rivals = {
        "everything": EVERYTHING.acquire(ROWS, error_cost=ERROR_COST),
        "fixed_panel": panel_of(against["fixed_panel"]["features"]),
    }
    for name, rival in rivals.items():
        savings = total_costs(rival) - total_costs(own)
        assert against[name]["saving"] == pytest.approx(savings.mean())
        interval = scipy.stats.norm.interval(0.95, savings.mean(), scipy.stats.sem(savings))
        low, high = against[name]["saving_interval"]
        assert interval[0] - 0.4 < low < interval[0] and interval[1] < high < interval[1] + 0.4
        assert evaluation.curves[name]["total_cost"][-1] == pytest.approx(total_costs(rival).mean())
    assert (rivals["everything"].probabilities.argmax(1) != np.unique(LABELS).searchsorted(own.prediction)).any()


def test_a_panel_of_every_test_is_cut_when_errors_are_cheap():
    evaluation = rafa.evaluate(build("greedy_mixture"), ROWS, LABELS, error_cost=0.01, budgets=[2.8])
    assert evaluation.comparison["against"]["fixed_panel"]["features"] == []
    assert "(no test at all), the model costs the same" in evaluation.comparison["verdict"][0]


def test_class_measures_agree_with_scikit_learn(evaluation, own):
    curve = evaluation.curves["model"]
    recalls = [curve[f"recall/{label}"][-1] for label in ERROR_COST]
    assert recalls == pytest.approx(recall_score(LABELS, own.prediction, average=None))
    assert curve["class_auroc"][-1] == pytest.approx(roc_auc_score(LABELS, own.probabilities, multi_class="ovr"))
    assert evaluation.summary["confusion"] == confusion_matrix(LABELS, own.prediction).tolist()
    bills = evaluation.summary["bills"]
    assert np.dot(bills["amounts"], bills["shares"]) == pytest.approx(own.spent.mean())


def test_subgroups_merge_spellings_and_cut_numbers_at_their_quartiles(evaluation, own):
    sexes, ages = evaluation.comparison["subgroups"].values()
    assert {name: group["rows"] for name, group in sexes.items()} == {"F": 75, "M": 150, "(blank)": 75}
    assert sexes["F"]["total_cost"] == pytest.approx(total_costs(own)[::4].mean())
    whole = evaluation.comparison["against"]["fixed_panel"]["saving"]
    assert sum(group["saving"] * group["rows"] for group in ages.values()) == pytest.approx(300 * whole)
    sizes = [group["rows"] for group in ages.values()]
    assert sizes[-1] == ROWS.age.isna().sum() and len(sizes) == 5 and np.ptp(sizes[:4]) <= 1


def test_the_target_itself_makes_subgroups(own):
    found = rafa.evaluate(NAMED, ROWS.assign(illness=LABELS), error_cost=ERROR_COST, by=["Illness"]).comparison
    expected = pd.Series(total_costs(own)).groupby(LABELS).mean().to_dict()
    assert {name: each["total_cost"] for name, each in found["subgroups"]["illness"].items()} == pytest.approx(expected)


def test_the_verdict_agrees_with_the_table_when_the_baselines_curves_use_a_sample(monkeypatch, evaluation):
    monkeypatch.setattr("rafa_jax._src.evaluation.trial.MOST_BASELINE_ROWS", 100)
    sampled = rafa.evaluate(build("greedy_mixture"), ROWS, LABELS, error_cost=ERROR_COST)
    for rival in sampled.comparison["against"].values():
        assert rival["saving"] == pytest.approx(rival["total_cost"] - evaluation.summary["mean_total_cost"])


@pytest.mark.parametrize("dearer", [0.0, 0.1, 1.5, -1.5])
def test_the_verdict_opens_with_the_strongest_rival_and_recommends_a_protocol_within_chance(evaluation, dearer):
    own = evaluation._scores(-1)
    extras = {"fixed_panel": 3, "threshold_chain": 2, "protocol": dearer}
    scores = {name: dataclasses.replace(own, total_cost=own.total_cost + extra) for name, extra in extras.items()}
    protocol, panel, chain = comparison.compare(own, Rivals({}, scores), build("greedy_mixture"))["verdict"]
    assert chain.startswith("Against a tuned threshold chain (") and "This is the strongest rival." in protocol
    assert "saves 3.00 a case" in panel and ("We recommend the protocol" in protocol) == (dearer < 1)
    assert ("does better than the model" in protocol) == (dearer < 0)


@pytest.mark.slow
def test_the_verdict_says_when_a_tree_does_as_well():
    tree = build("tree_tree")
    found = rafa.evaluate(tree._with(baselines={"decision_tree": tree.agent}), ROWS, LABELS, budgets=[2.8]).comparison
    (sentence,) = (each for each in found["verdict"] if each.startswith("Against a decision tree"))
    assert "So a decision tree does as well as the model" in sentence
    best = max(("decision_tree", "fixed_panel"), key=lambda name: found["against"][name]["accuracy"])
    assert found["strongest"] == best and "strongest rival" in found["verdict"][0]


def test_referral_is_counted_apart_from_the_errors():
    costs = (10 * ERROR_COST).assign(refer=12)
    evaluation = rafa.evaluate(build("greedy_mixture"), ROWS, LABELS, error_cost=costs)
    answers = build("greedy_mixture").acquire(ROWS, error_cost=costs).prediction
    rest = answers != "refer"
    expected = [1 - rest.mean(), (answers != LABELS)[rest].mean()]
    table = evaluation.table[["referred", "errors_among_the_rest"]]
    assert table.iloc[-1].tolist() == [evaluation.summary[key] for key in table] == pytest.approx(expected)
    assert 0 < rest.mean() < 1 and table.referred[0] == 1 and np.isnan(table.errors_among_the_rest[0])
    json.dumps([evaluation.summary, evaluation.comparison, evaluation.curves], allow_nan=False)


def test_the_page_says_what_it_rests_on(tmp_path):
    ROWS.assign(illness=np.where(np.arange(300) < 7, None, LABELS)).to_csv(tmp_path / "march.csv", index=False)
    model = NAMED._with(sketch=sketch_of(NAMED.encode(ROWS[:150]), None), info={"notices": ["Left out <id>."]})
    evaluation = rafa.evaluate(model, tmp_path / "march.csv", error_cost=ERROR_COST)
    evaluation.save(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert evaluation.summary["basis"]["share_in_training"] == pytest.approx(0.5, abs=0.2)
    for words in (
        *("293 rows of march.csv, with the target illness", "% of these rows trained the model", "<td>30</td>"),
        *("fee of 0.5 once, with the first of iron, salt", "needs iron and salt", "<td>1.1</td>", "Left out &lt;id"),
        *("Left out 7 rows whose target is blank", str(datetime.date.today().year)),
    ):
        assert words in page
    assert str(tmp_path) not in page


def test_the_page_opens_with_the_verdict_and_keeps_names_as_text(evaluation, tmp_path):
    evaluation.save(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert html.escape(evaluation.comparison["verdict"][0]) in page.partition("<table")[0]
    assert "by &lt;i&gt;sex" in page and "<i>" not in page and "No panel was trained" in page


def test_the_bound_on_alarms_allows_for_the_thresholds_own_chance():
    rng = np.random.default_rng(0)
    counts = [(rng.random(2000) > conformal_bound(Scores.of(rng.random(200)), 0.05)).sum() for _ in range(3000)]
    assert 0.004 < np.mean(np.greater(counts, alarms.most_by_chance(2000, 200, 0.05))) < 0.016


def test_too_many_alarms_are_reported_with_their_cause(evaluation):
    assert not evaluation.summary["alarms"]["too_many"] and evaluation.summary["alarms"]["warning"] is None
    shifted = rafa.evaluate(build("greedy_mixture"), ROWS.assign(age=ROWS.age * 12), LABELS, error_cost=ERROR_COST)
    assert "more alarms than chance" in shifted.summary["alarms"]["warning"]
    assert "causes: age" in shifted.summary["alarms"]["warning"]


def test_an_unknown_subgroup_column_is_named():
    with pytest.raises(rafa.InputError, match="no subgroup column 'wart'. Did you mean 'ward'"):
        rafa.evaluate(build("greedy_mixture"), ROWS, LABELS, by="wart")


@pytest.mark.slow
def test_the_command_takes_new_rules_and_prices_for_a_released_model(tmp_path, capsys):
    folder = Path(__file__).parents[1] / "released/models/table_tree"
    costs = clinic.COSTS.assign(cost=2 * clinic.COSTS.cost)
    costs.to_csv(tmp_path / "costs.csv", index=False)
    ERROR_COST.to_csv(tmp_path / "errors.csv")
    ROWS.assign(truth=LABELS).to_csv(tmp_path / "rows.csv", index=False)
    files = [f"--costs={tmp_path}/costs.csv", f"--error_cost={tmp_path}/errors.csv", f"--report={tmp_path}/r.html"]
    options = ["--target=truth", "--budget=2.5", "--by=ward", "--json"]
    assert main(["evaluate", str(folder), str(tmp_path / "rows.csv"), *files, *options]) == 0
    found = json.loads(capsys.readouterr().out)
    result = rafa.load(folder).with_costs(costs).acquire(ROWS, 2.5, error_cost=ERROR_COST)
    assert found["mean_total_cost"] == pytest.approx(total_costs(result).mean()) and found["budget"] == 2.5
    assert all("total_cost" in curve for curve in found["curves"].values()) and len(found["verdict"]) == 2
    assert set(found["subgroups"]["ward"]) == {"north", "south", "east", "(blank)"}


@pytest.mark.slow
def test_a_numeric_target_is_scored_in_its_own_units(tmp_path):
    table = clinic.patients(500)[0].dropna(subset="scan_right")
    rows = ROWS.dropna(subset="scan_right")
    model = rafa.fit(table, "scan_right", error_cost=20, method=Teacher())
    evaluation = rafa.evaluate(model, rows, by="ward")
    result = model.acquire(rows)
    errors = np.abs(result.prediction - rows.scan_right)
    inside = rows.scan_right.between(*result.interval.T)
    expected = {"mae": errors.mean(), "coverage": inside.mean(), "mean_total_cost": np.mean(result.spent + 20 * errors)}
    assert {key: evaluation.summary[key] for key in expected} == pytest.approx(expected, rel=1e-5)
    whole = model.with_policy(rafa.FixedOrder.of(list(range(6)), 6).replace(exhaustive=True)).acquire(rows)
    cost = np.mean(whole.spent + 20 * np.abs(whole.prediction - rows.scan_right))
    assert evaluation.comparison["against"]["everything"]["total_cost"] == pytest.approx(cost, rel=1e-4)
    evaluation.save(tmp_path / "report.html")
    assert "Its mean absolute error is" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_the_baselines_are_held_to_the_models_recall_floor():
    model = rafa.fit(
        *clinic.patients(2000), costs=clinic.COSTS, error_cost=2, sensitivity={"gout": 0.9}, method=Teacher()
    )
    against = rafa.evaluate(model, ROWS, LABELS, budgets=[2.8]).comparison["against"]
    assert min(rival["recall/gout"] for rival in against.values()) > 0.85


@pytest.mark.slow
def test_each_further_round_saves_what_acquire_says_and_every_rival_buys_the_mandatory_test():
    model = build("greedy_mixture").with_costs(clinic.COSTS.assign(mandatory=clinic.COSTS.feature == "ward"))
    evaluation = rafa.evaluate(model, ROWS, LABELS, error_cost=ERROR_COST, rounds=2)
    results = {count: model.acquire(ROWS, error_cost=ERROR_COST, rounds=count) for count in (1, 2, 3, None)}
    costs = [total_costs(result).mean() for result in results.values()]
    found = evaluation.comparison["rounds"]
    assert [each["rounds"] for each in found] == list(results)
    assert [each["saving"] for each in found[1:]] == pytest.approx(-np.diff(costs))
    waits = np.mean(results[2].round.max(1) + 1)
    assert evaluation.summary["mean_waits"] == evaluation.table.waits.iloc[-1] == pytest.approx(waits)
    page = html.unescape(evaluation._repr_html_())
    assert evaluation.table.budget[0] == 0.1 and "at most 2" in page and "<td>mandatory</td>" in page
    cheap = rafa.evaluate(model, ROWS, LABELS, error_cost=0.01, rounds=2)
    assert cheap.comparison["against"]["fixed_panel"]["features"] == ["ward"]
