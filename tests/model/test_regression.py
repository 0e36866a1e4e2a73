"""A numeric target, on a table whose noise is known."""

import io

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import rafa_jax as rafa
from rafa_jax._src.apps.cli.main import main
from rafa_jax._src.core.bins import Bins
from tests.data.tables.reading import prepared, saved, table_of
from tests.helpers import Teacher


def houses(rows, seed):
    """The price is 10 a unit of size. Its noise is 1 in town, and 6 in the country."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"size": rng.random(rows) * 10, "place": rng.choice(["town", "country"], rows)})
    noise = np.where(table.place == "town", 1, 6) * rng.normal(size=rows)
    return table.assign(colour=rng.normal(size=rows), price=500 + 10 * table["size"] + noise)


TEST = houses(2000, 1)


def covered(result):
    return ((result.interval[:, 0] <= TEST.price) & (TEST.price <= result.interval[:, 1])).mean()


@pytest.fixture(scope="module")
def model():
    return rafa.fit(houses(3000, 0), "price", method=Teacher(), coverage=0.8)


@pytest.mark.slow
def test_the_interval_holds_its_rate_at_each_budget_and_narrows(model):
    results = [model.acquire(TEST, budget, detect=False) for budget in (0, 1, 3)]
    results.append(model.acquire(TEST, 0, known=["size"], detect=False))
    assert all(abs(covered(result) - 0.8) < 0.045 for result in results)  # 2.5 standard errors.
    errors = [np.abs(result.prediction - TEST.price).mean() for result in results]
    assert errors[0] == pytest.approx(25, abs=1.5) and max(errors[1:]) < 5
    np.testing.assert_allclose(results[0].interval[0], [510, 590], atol=3)


@pytest.mark.slow
def test_a_tolerance_stops_a_case_once_its_interval_is_narrow(model):
    result = model.acquire(TEST, tolerance=15, detect=False)
    stopped = result.stop_reason == "confident"
    assert stopped.mean() > 0.8 and result.spent.mean() < 1.5 and covered(result) > 0.755
    assert np.diff(result.interval[stopped]).max() <= 30.001


@pytest.mark.slow
def test_an_error_cost_is_for_each_unit_of_error(model):
    assert model.start(error_cost=0.02).stop_reason == "not_worth_it"  # All the error there is costs 0.5.
    case = model.start(error_cost=2)
    assert case.next_feature == "size" and case.outlook("size").worth == pytest.approx(2 * (25 - 3.5), rel=0.15)


@pytest.mark.slow
def test_a_case_agrees_with_the_batch_after_saving(model, tmp_path):
    model.save(tmp_path / "model")
    loaded = rafa.load(tmp_path / "model")
    case = loaded.start(2, error_cost=2)
    while (feature := case.next_feature) is not None:
        case = loaded.resume(case.observe(feature, TEST[feature][0]).to_json())
    result = model.acquire(TEST, 2, error_cost=2, detect=False)
    np.testing.assert_allclose([case.prediction, *case.interval], [result.prediction[0], *result.interval[0]], 1e-5)
    assert case.explain()[-1].after == case.prediction


@pytest.mark.slow
def test_the_commands_give_the_interval(model, tmp_path, capsys, monkeypatch):
    model.save(tmp_path / "model")
    assert main(["predict", str(tmp_path / "model"), str(saved(tmp_path, TEST[:20]))]) == 0
    output = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert list(output) == ["prediction", "low", "high", "spent", "bought", "stop_reason", "is_ood"]
    np.testing.assert_allclose(output[["low", "high"]], model.acquire(TEST[:20]).interval)
    monkeypatch.setattr("sys.stdin", io.StringIO("5\n"))
    assert main(["ask", str(tmp_path / "model"), "--tolerance", "20"]) == 0
    said = capsys.readouterr().out
    assert abs(float(said.split()[1]) - 550) < 5 and "80% interval" in said and "confident" in said


@pytest.mark.slow
@pytest.mark.parametrize("offset", [0, 1e12])
def test_the_bins_give_back_the_quantiles_of_a_skewed_target_with_ties(offset):
    rng = np.random.default_rng(0)
    values = offset + np.where(rng.random(4000) < 0.4, 0, rng.lognormal(3, size=4000))
    bins = Bins.fit(values, 0.9)
    shares = np.bincount(bins.index(values)) / len(values)
    assert shares[0] == (values == offset).mean() and shares[1:].max() < 1.1 * shares[1:].min()
    found = bins.in_units(bins.interval(bins.quantiles(jnp.log(shares))))
    np.testing.assert_allclose(found - offset, np.quantile(values - offset, [0.5, 0.05, 0.95]), rtol=0.02)


@pytest.mark.parametrize(("least", "low"), [(0.123456789, 0), (0, 0), (-1, -86)])
def test_an_interval_goes_below_zero_only_if_the_target_does(least, low):
    bins = Bins.fit(least + np.linspace(0, 100, 1000), 0.9).replace(stretch=jnp.float32(1))
    found = bins.in_units(bins.interval(bins.quantiles(jnp.full(len(bins.knots), -np.log(len(bins.knots))))))[1]
    assert found == pytest.approx(low, rel=0.02, abs=1e-7) and (found < 0) == (least < 0)


def test_a_continuous_target_is_read_like_a_column_with_a_notice(tmp_path, caplog):
    cells = [f"{i},25" for i in range(58)] + ["1.200,5", ""]
    table = prepared(saved(tmp_path, table_of(y=cells, a=["1,5", "2"]), sep=";"))
    values = np.sort(np.concatenate([table.train_values, table.validation_values]))
    assert values.tolist() == [i + 0.25 for i in range(58)] + [1200.5] and "regression" in caplog.text
    np.testing.assert_array_equal(table.bins.index(table.train_values), table.train.y)


@pytest.mark.slow
def test_a_skewed_target_is_followed_as_a_line_beyond_the_training_rows():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.lognormal(size=1500), rng.normal(size=1500)])
    y = x @ [100, 5] + rng.normal(size=1500)
    model = rafa.fit(x[:1000], y[:1000], method=Teacher())
    line = np.linalg.lstsq(x[:1000], y[:1000])[0]
    errors = [np.abs(each - y[1000:]).mean() for each in (model.acquire(x[1000:]).prediction, x[1000:] @ line)]
    assert errors[0] < 1.2 * errors[1]
    np.testing.assert_allclose(model.acquire([[15, 0], [60, 0]]).prediction, [1500, 6000], rtol=0.01)
