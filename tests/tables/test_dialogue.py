"""What `ask` and `predict` say beyond the answer."""

import io

import numpy as np
import pandas as pd
import pytest

from rafa_jax._src.cli.main import main
from rafa_jax._src.tables.columns import NumberColumn, doubt
from tests import clinic
from tests.model.test_rules import ROWS, build


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    build("greedy_mixture").save("model")

    def run(*arguments, typed="", status=0):
        monkeypatch.setattr("sys.stdin", io.StringIO(typed))
        assert main(arguments) == status
        return capsys.readouterr()

    return run


def test_ask_lists_choices_explains_and_takes_an_answer_back(run, tmp_path):
    clinic.COSTS[:2].to_csv("costs.csv", index=False)
    options = ["ask", "model", "--costs", "costs.csv", "--error_cost", "1000"]
    said = run(*options, "--known", "age=61", typed="undo\nwhy\nsave\n").err
    assert "ward (north, " in said and "nothing to undo" in said and "--resume case.json --costs costs.csv" in said
    assert "age = 61 moved the chance of" in said and "ward costs 0.1, and by itself is expected to save" in said
    assert "at other prices" in run("ask", "model", "--resume", "case.json", status=2).err
    undone, direct = (run(*options, typed=typed) for typed in ("north\nundo\neast\n40\n", "east\n40\n"))
    assert "Took back ward." in undone.err and undone.out == direct.out != run(*options, typed="north\n40\n").out


def test_predict_adds_probabilities_and_causes_and_takes_known_columns(run):
    ROWS.to_csv("rows.csv", index=False)
    said = run("predict", "model", "rows.csv", "--probabilities", "--causes", "--known", "iron", "age").out
    output = pd.read_csv(io.StringIO(said), keep_default_na=False)
    result = build("greedy_mixture").acquire(ROWS, known=["age", "iron"])
    np.testing.assert_allclose(output.filter(like="probability_"), result.probabilities, atol=1e-5)
    assert list(output)[-3:] == ["probability_fine", "probability_flu", "probability_gout"]
    assert output.is_ood.any() and ((output.ood_causes != "") == output.is_ood).all()
    assert not output.bought.str.contains("iron|age").any()


@pytest.mark.parametrize("stray", [[], [0.0, 90000.0]])
def test_a_skewed_value_in_other_units_is_doubted(stray):
    """Slips in the training table widen its range, and must not hide a later one."""
    values = np.clip(np.random.default_rng(0).lognormal(4.5, 0.55, 2000), 22, 1128)
    column = NumberColumn.fit("creatinine", np.append(values, [22, 1128, *stray]))

    def doubted(numbers):
        return np.mean([doubt(column, encoded) is not None for encoded in column.encode(numbers)])

    assert doubted(values[:300]) == 0 and doubted(values[:300] / 88) == 1 and doubted(values[:300] * 88) == 1
    assert stray or doubted(np.array([1128 / 88])) == 1


@pytest.mark.parametrize(
    ("values", "text"),
    [
        ([0.123456, 98.7654], "0.123 to 98.8"),
        ([1013.21, 1013.98], "1013.21 to 1013.98"),
        ([0, 1234567], "0 to 1230000"),
    ],
)
def test_a_range_is_rounded_to_the_digits_that_it_needs(values, text):
    assert NumberColumn.fit("a", np.array(values, float)).describe() == f"usually {text}"
