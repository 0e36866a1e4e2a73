"""A protocol's printed rules, read by pandas on the user's own table, against what its model does."""

import dataclasses
import pickle

import jax
import numpy as np
import pandas as pd
import pytest

import rafa_jax as rafa
from rafa_jax import methods
from rafa_jax._src.methods.auto.fit_linear import fit_linear
from rafa_jax._src.methods.auto.fit_protocol import fit_protocol
from tests import clinic

BARE = methods.DetectorSettings(None, weights=(0, 0, 0))
TABLE, Y = clinic.patients(1500, blank=0.1)
FRESH, FRESH_Y = clinic.patients(1000, seed=1, blank=0.2)


@dataclasses.dataclass(frozen=True)
class Untaught(rafa.Method):
    """The labels stand in for the teacher, which takes long to train."""

    def train(self, problem, driver):
        classes = len(problem.classes)
        agent = problem.agent(fit_linear(problem.layout, *problem.train, classes, False), rafa.Policy())
        labels = np.eye(classes)[problem.table.truth]
        return agent.replace(policy=fit_protocol(problem, driver, labels.__getitem__, agent, 12))


def fit(table=TABLE, y=Y, **options):
    return rafa.fit(table, y, method=Untaught(detector=BARE), **options)


def fit_clinic(**options):
    return fit(**{"costs": clinic.COSTS, "error_cost": 30, "unobtainable": True} | options)


def followed(model, table, **rules):
    """Each row's path and the model's result, once they are seen to agree."""
    protocol = model.protocol(**rules)
    matches = np.array([table.index.isin(table.query(rule).index) for rule in protocol.rule])
    assert (matches.sum(0) == 1).all()
    paths = protocol.iloc[matches.argmax(0)]
    result = model.acquire(table, detect=False, **rules)
    assert paths.answer.tolist() == result.prediction.tolist()
    had = model.agent.prices.bills(model.encode(table), np.ones(len(model.features), bool))[0]
    for tests, bill, order, spent, own in zip(paths.tests, paths.bill, result.order, result.spent, had, strict=True):
        obtained = {name for name in tests if own[model.features.index(name)]}
        assert {model.features[i] for i in order if i >= 0} == obtained
        assert spent == pytest.approx(bill) if len(obtained) == len(tests) else spent <= bill
    return paths, result


@pytest.fixture(scope="module")
def model():
    return fit_clinic()


def test_every_row_has_one_rule_which_is_what_the_model_does(model):
    protocol = model.protocol()
    assert list(protocol) == ["rule", "tests", "answer", "bill", "cases"] and 3 < len(protocol) <= 12
    assert protocol.bill.tolist() == pytest.approx([clinic.bill(tests) for tests in protocol.tests])
    assert protocol.cases.tolist() == [len(TABLE.query(rule)) for rule in protocol.rule] and protocol.cases.min() >= 5
    assert any("ratio" in tests for tests in protocol.tests) and any("scan" in tests for tests in protocol.tests)
    strange = FRESH.assign(ward=FRESH.ward.replace("east", "west"), scan_left=FRESH.scan_left * 1e6)
    for table in (FRESH, strange, FRESH.convert_dtypes(), FRESH.mask(FRESH.notna())):
        followed(model, table)
    assert pickle.loads(pickle.dumps(model)).protocol().equals(protocol)


def test_a_live_case_follows_its_path(model):
    paths, result = followed(model, FRESH)
    cases = [clinic.step_by_step(model.start(), row) for _, row in FRESH[:20].iterrows()]
    assert [case.prediction for case in cases] == paths.answer[:20].tolist()
    assert [case.spent for case in cases] == result.spent[:20].tolist()


def test_other_rules_change_the_print_as_they_change_the_model(model):
    whole = model.protocol()
    for budget in (0, 1.3, 2):
        assert followed(model, FRESH, budget=budget)[0].bill.max() <= budget < whole.bill.max()
    prior = pd.Series(Y).value_counts(normalize=True).sort_index()
    np.testing.assert_allclose(model.acquire(FRESH, 0, detect=False).probabilities[0], prior, atol=1e-5)
    costs = {a: {b: (a != b) * (1000 if a == "gout" else 1) for b in model.classes} for a in model.classes}
    assert (followed(model, FRESH, error_cost=costs)[0].answer == "gout").mean() > 0.5
    assert followed(model, FRESH, error_cost=1e-3)[0].equals(followed(model, FRESH)[0])


@pytest.mark.slow
def test_other_prices_and_stopping_rules_keep_print_and_model_alike(model):
    bills = [followed(model, FRESH, confidence=level)[1].spent.mean() for level in (0.45, 0.6, 0.99)]
    assert 0 == bills[0] < bills[1] <= bills[2]
    assert followed(model, FRESH, rounds=1)[1].round.max() == 0
    assert followed(model.with_costs(clinic.COSTS.assign(cost=clinic.COSTS.cost * 100)), FRESH)[0].bill.min() >= 10
    without = model.with_costs(clinic.COSTS[clinic.COSTS.feature != "scan"])
    followed(without, FRESH.drop(columns=clinic.COLUMNS["scan"]))
    known = model.acquire(FRESH.dropna(), known=["ratio"], detect=False)
    assert (known.prediction == model.acquire(FRESH.dropna(), detect=False).prediction).all()
    assert known.spent.mean() < model.acquire(FRESH.dropna(), detect=False).spent.mean() - 0.5


def test_it_is_fitted_for_rounds_referral_and_mandatory_tests():
    costs = {a: {b: 30 * (a != b) for b in set(Y)} | {"refer": 5} for a in set(Y)}
    prices = clinic.COSTS.assign(mandatory=clinic.COSTS.feature == "ward")
    paths, result = followed(fit_clinic(costs=prices, error_cost=costs, rounds=2, known=["age"]), FRESH)
    assert result.round.max() <= 1 and all("ward" in tests and "age" not in tests for tests in paths.tests)
    referred = result.prediction == "refer"
    assert 0.02 < referred.mean() < 0.7 and (result.prediction == FRESH_Y)[~referred].mean() > 0.85


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"error_cost": None, "budget": 1.5}, {"informative_blanks": True}])
def test_it_keeps_to_its_print_under_other_options(options):
    paths, result = followed(fit_clinic(**options), FRESH)
    assert paths.bill.max() <= options.get("budget", 9) and (result.prediction == FRESH_Y).mean() > 0.58


@pytest.mark.slow
def test_blanks_that_are_charged_for_keep_a_case_on_its_path():
    model = fit_clinic(charge_blanks=True, rounds=2, budget=2.7)
    taken = [(path, rows) for path in model.protocol().itertuples() if len(rows := FRESH.query(path.rule))]
    assert len(taken) > 1 and sum(len(rows) for _, rows in taken) == len(FRESH)
    for path, rows in taken:
        result = model.acquire(rows, detect=False)
        assert set(result.prediction) == {path.answer} and result.spent.max() == path.bill


@pytest.mark.slow
def test_the_flowchart_itself_meets_a_recall_floor():
    table, y = clinic.patients(4000, blank=0)
    fresh, truth = clinic.patients(4000, seed=2, blank=0)
    options = {"table": table, "y": y, "error_cost": 4}
    assert (fit_clinic(**options).acquire(fresh, detect=False).prediction[truth == "flu"] == "flu").mean() < 0.5
    paths, _ = followed(fit_clinic(**options, sensitivity={"flu": 0.9}), fresh)
    assert (paths.answer[truth == "flu"] == "flu").mean() >= 0.9 and (
        paths.answer[truth != "flu"] == "flu"
    ).mean() < 0.3


@pytest.fixture(scope="module")
def awkward():
    """A table whose class follows exactly from three columns, and its protocol."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "dose `a` (it's mg)": rng.integers(12, size=900) / 10,
            7: rng.choice(['a "b"', 'A "B" ', "c\\", "d"], 900),
            "class": rng.random(900) < 0.7,
            "noise": rng.normal(size=900),
        }
    )
    y = (table.iloc[:, 0] > 0.3) & (table[7] != "d") & table["class"]
    return table, y, fit(table, y.to_numpy(), error_cost=100, blanks=["-999"])


def test_it_finds_a_round_threshold_under_any_names_and_spellings(awkward):
    table, y, model = awkward
    paths, _ = followed(model, table)
    assert paths.answer.tolist() == y.tolist() and len(model.protocol()) == 4
    assert "`dose ``a`` (it's mg)` > 0.3" in model.protocol().set_index("answer").rule[True]


def test_no_rounding_moves_a_value_across_a_threshold(awkward):
    table, y, model = awkward
    doses = [0.3, np.nextafter(0.3, 1), np.nextafter(0.3, 0), float(np.float32(0.3)), 1e30, -1e30, -999]
    rows = pd.concat([table[y][:1]] * len(doses), ignore_index=True)
    name = table.columns[0]
    rows[name] = doses
    assert followed(model, rows)[0].answer.tolist()[:6] == [False, True, False, True, True, False]
    single = rows.astype({name: np.float32})
    assert followed(model, single)[0].answer.tolist()[:4] == [False] * 4
    assert not clinic.step_by_step(model.start(), single.iloc[0]).prediction


@pytest.mark.slow
def test_an_exported_protocol_has_the_same_thresholds(tmp_path):
    x = np.random.default_rng(0).integers(100, size=(2000, 3)) / 100
    y = (x > [0.13, 0.27, 0.41]).all(1)
    fit(x, y, error_cost=1000).export(tmp_path / "program", detect=False)
    program = jax.export.deserialize(bytearray((tmp_path / "program").read_bytes()))
    assert (program.call(x.astype(np.float32))["prediction"] == y).all()


@pytest.mark.slow
def test_it_finds_the_one_column_among_many_and_odd_ones():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(400, 70))).add_prefix("x")
    table = table.assign(x0=1.0, x1=table.x1 * 1e300, x2=table.x2 * 1e-310, x3=np.nan, x66=37 + table.x66)
    assert fit(table, table.x66 > 37.5, error_cost=100).protocol().rule[1] == "x66 > 37.5"


@pytest.mark.slow
def test_a_blank_is_evidence_only_if_declared_so():
    rng = np.random.default_rng(0)
    y = rng.random(600) < 0.3
    table = pd.DataFrame({"a\nb": np.where(y, np.nan, rng.normal(size=600)), "other": rng.normal(size=600)})
    assert fit(table, y, error_cost=100).protocol().tests.tolist() == [[]]
    with pytest.raises(rafa.InputError, match="rename the column"):
        fit(table, y, error_cost=100, informative_blanks=True).protocol()
    table.columns = ["a", "other"]
    assert fit(table, y, error_cost=100, informative_blanks=True).protocol().rule.tolist() == ["a.notna()", "a.isna()"]


@pytest.mark.parametrize(("target", "message"), [(TABLE.age.fillna(0), "is a number"), (None, "give a target")])
def test_a_protocol_needs_classes(target, message):
    with pytest.raises(rafa.InputError, match=message):
        rafa.fit(TABLE, target, method="protocol")


@pytest.mark.slow
def test_the_default_model_carries_the_protocol_that_it_teaches():
    options = {"costs": clinic.COSTS, "error_cost": 30, "policy": "greedy", "surrogate": "linear"}
    auto, own = (rafa.fit(TABLE[:600], Y[:600], method=name, **options) for name in ("auto", "protocol"))
    with pytest.raises(rafa.InputError, match=r'baselines\["protocol"\]'):
        auto.protocol()
    assert followed(auto.baselines["protocol"], FRESH)[0].equals(followed(own, FRESH)[0])
    assert (own.baselines["auto"].acquire(FRESH, detect=False).order == auto.acquire(FRESH, detect=False).order).all()
    assert own.acquire(clinic.patients(1000, seed=3, blank=0)[0]).is_ood.mean() < 0.1
