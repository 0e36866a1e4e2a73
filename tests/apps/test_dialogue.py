"""What `ask` and `predict` say beyond the answer."""

import dataclasses
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rafa_jax._src.apps.cli.main import main
from rafa_jax._src.data.tables.columns import NumberColumn, doubt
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


def saved(path):
    case = json.loads(Path(path).read_text())
    return case["name"], {entry["feature"]: entry["value"] for entry in case["history"]}


@pytest.mark.parametrize("other", ["case", "table", "model"])
def test_ask_replaces_no_file_but_this_cases(run, other):
    run("ask", "model", "--known", "age=61", "--save", "case", typed="quit\n")
    Path("table").write_text('"history",age\nnone,61\n')
    path = Path("model/manifest.json" if other == "model" else other)
    before = path.read_bytes()
    said = run("ask", "model", "--known", "age=61", "--save", str(path), status=2).err
    assert "is not this case" in said and said.count("\n") == 1
    assert "is not this case" in run("ask", "model", "--known", "age=61", typed=f"save {path}\nsave new\n").err
    assert path.read_bytes() == before and saved("new") == (None, {"age": "61"})


def test_a_named_case_goes_on_in_its_own_file_under_any_path(run):
    assert "--resume case-A-17.json" in run("ask", "model", "--name", "../A 17", "--known", "age=61").err
    Path("link").symlink_to("case-A-17.json")
    assert "is the case '../A 17'" in run("ask", "model", "--resume", "link", "--name", "B", status=2).err
    said = run("ask", "model", "--resume", "case-A-17.json", "--save", "link", typed="unavailable\n" * 9).out
    name, values = saved("case-A-17.json")
    assert said.startswith("Case: ../A 17\n") and name == "../A 17" and len(values) > 1


def test_two_terminals_on_one_file_lose_no_answer(run, monkeypatch):
    theirs = build("greedy_mixture").start(known={"age": 30}).to_json()

    def answer():
        Path("shared").write_text(theirs)
        return "unavailable"

    monkeypatch.setattr("builtins.input", answer)
    assert "something else has written" in run("ask", "model", "--known", "age=61", "--save", "shared", status=2).err
    assert Path("shared").read_text() == theirs and list(saved("case.json")[1].values()) == ["61", None]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_case_saved_by_an_editor_is_read_right_or_refused(run, encoding):
    text = json.dumps(json.loads(build("greedy_mixture").start().named("Zoë").to_json()), ensure_ascii=False, indent=4)
    Path("edited").write_text(text, encoding, newline="\r\n")
    said = run("ask", "model", "--resume", "edited", typed="quit\n", status=2 * (encoding == "cp1252")).err
    assert ("encoding is not UTF-8" if encoding == "cp1252" else "Case: Zoë") in said


def test_a_test_that_is_0_or_1_takes_nothing_else(run):
    model = build("greedy_mixture").with_costs({"salt": 1})
    flag = NumberColumn.fit("salt", np.array([0.0, 1.0]))
    columns = tuple(flag if column.name == "salt" else column for column in model._schema.columns)
    model._with(schema=dataclasses.replace(model._schema, columns=columns)).save("flagged")
    said = run("ask", "flagged", "--error_cost", "1e6", "--save", "case", typed="0.5\n0.5\n-0.4\nF\nM\n<1\n1\n").err
    assert said.count("is neither") == 6 and saved("case")[1] == {"salt": "1"}
    assert "salt is 0 or 1" in run("ask", "flagged", "--known", "salt=F", status=2).err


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
    assert NumberColumn.fit("a", np.repeat(values, 5) * 1.0).describe() == f"usually {text}"


@pytest.mark.slow
def test_closing_the_terminal_saves_the_case(run):
    ours, theirs = os.openpty()
    code = "import fcntl, termios; fcntl.ioctl(0, termios.TIOCSCTTY, 0); from rafa_jax._src.apps.cli.main import main; "
    code += "raise SystemExit(main(['ask', 'model', '--known', 'age=61']))"
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen([sys.executable, "-c", code], start_new_session=True, **streams):
        os.close(theirs)
        said = b""
        os.write(ours, b"unavailable\n")
        while said.count(b"Next:") < 2:
            said += os.read(ours, 4096)
        os.close(ours)
    assert list(saved("case.json")[1].values()) == ["61", None]
