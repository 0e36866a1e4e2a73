"""`rafa fit` once, on a table in which no row is complete, and then the other commands on its model."""

import inspect
import io
import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import recall_score, roc_auc_score

import rafa_jax as rafa
from rafa_jax._src.apps.cli.main import main
from rafa_jax._src.evaluation.page import render
from tests import clinic

NAMES = {"fine": "fine", "flu": "=flu", "gout": "<b>gout$_$"}


def labelled(rows, seed):
    table, y = clinic.patients(rows, seed, blank=0.03)
    one_blank = np.eye(7, dtype=bool)[np.random.default_rng(seed).choice([0, 1, 5, 6], rows)]
    return table.mask(one_blank).assign(illness=[NAMES[label] for label in y], id=[f"{i:04}" for i in range(rows)])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clinic")
    labelled(1000, 0).to_csv(folder / "train.csv", index=False, sep=";", decimal=",")
    labelled(500, 1).to_csv(folder / "test.csv", index=False)
    clinic.COSTS.to_csv(folder / "costs.csv", index=False)
    options = ["--target", "Illness", "--costs", folder / "costs.csv", "--budget", "2.8", "--error_cost", "20"]
    options.append("--unobtainable")
    assert main(list(map(str, ["fit", folder / "train.csv", *options, "--out", folder / "model"]))) == 0
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return rafa.load(folder / "model")


@pytest.fixture
def run(folder, capsys, monkeypatch):
    def run(*arguments, typed="", status=0):
        monkeypatch.chdir(folder)
        monkeypatch.setattr("sys.stdin", io.StringIO(typed))
        assert main(arguments) == status
        return capsys.readouterr()

    return run


@pytest.mark.slow
def test_the_model_buys_what_pays_and_says_what_it_picked(model):
    test = labelled(2000, 2)
    result = model.acquire(test)
    assert (result.prediction == test.illness).mean() > 0.82 and result.spent.mean() < 2.7
    assert abs(result.probabilities.max(1).mean() - (result.prediction == test.illness).mean()) < 0.05
    assert 0.01 < result.is_ood.mean() < 0.09
    assert (
        set(model.info["validation_loss"]) == {"anchored", "greedy", "lookahead", "static", "tree"}
        and model.info["policy"] in model.info["validation_loss"]
    )
    assert (
        model.acquire(test, error_cost=2).spent.mean()
        < result.spent.mean()
        < model.acquire(test, error_cost=None).spent.mean()
    )


def test_a_new_category_or_an_absurd_number_is_unusual(model):
    assert model.start(known={"ward": "moon"}).is_ood and model.start(known={"age": 900}).is_ood
    assert not model.start(known={"ward": "North", "age": 52}).is_ood


def test_predict_writes_inert_csv_in_input_order(run, model, folder):
    output = pd.read_csv(io.StringIO(run("predict", "model", "test.csv", "--keep", "id").out), dtype={"id": str})
    result = model.acquire(folder / "test.csv")
    assert list(output) == ["id", "prediction", "probability", "spent", "bought", "stop_reason", "is_ood"]
    assert output.id.tolist() == [f"{i:04}" for i in range(500)]
    assert output.prediction.tolist() == [label.replace("=", "'=") for label in result.prediction]
    np.testing.assert_allclose(
        output.spent, [clinic.bill(filter(None, b.split("&"))) for b in output.bought.fillna("")]
    )


def test_predict_copies_kept_cells_as_they_are(run, folder):
    rows = labelled(500, 1).assign(note=["-1+1", None, " NA ", "-2.50"] * 125, n=pd.array([7, None] * 250, "Int64"))
    rows.to_csv(folder / "kept.csv", index=False)
    rows.to_parquet(folder / "kept.parquet")
    for name in ("kept.csv", "kept.parquet"):
        lines = run("predict", "model", name, "--keep", "note,n").out.splitlines()[1:5]
        assert [line.split(",")[:2] for line in lines] == [["'-1+1", "7"], ["", ""], ["NA", "7"], ["-2.50", ""]]


def test_every_option_of_fit_has_a_flag(monkeypatch, tmp_path):
    given, parameters = {}, inspect.signature(rafa.fit).parameters

    def fit(data, target, **options):
        given.update(options)
        raise rafa.InputError("Stopped before training.")

    monkeypatch.setattr("rafa_jax._src.fit.fit", fit)
    flags = "--groups g --categorical a b --blanks ND,- -999 --decimal , --method lspi --workdir run"
    flags += " --sensitivity a=b=0.9 ill=0.95 --known age sex --no-regression"
    assert main(["fit", "t.csv", "--target", "y", "--out", str(tmp_path / "model"), *flags.split()]) == 2
    assert {"data", "target", *given} == set(parameters)
    assert [given[name] for name in ("groups", "categorical", "decimal", "method")] == ["g", ["a", "b"], ",", "lspi"]
    assert given["sensitivity"] == {"a=b": 0.9, "ill": 0.95} and given["regression"] is False
    assert {"ND", "-", "-999"} <= set(given["blanks"])


@pytest.mark.slow
def test_evaluate_agrees_with_scikit_learn_and_escapes_its_report(run, model, folder):
    found, test = json.loads(run("evaluate", "model", "test.csv", "--json").out), labelled(500, 1)
    result = model.acquire(test)
    assert found["accuracy"] == (result.prediction == test.illness).mean() == found["curves"]["model"]["accuracy"][-1]
    assert list(found["recall"].values()) == pytest.approx(recall_score(test.illness, result.prediction, average=None))
    assert found["auroc"] == pytest.approx(roc_auc_score(test.illness, result.probabilities, multi_class="ovr"))
    assert set(found["curves"]) == {"model", "fixed_panel", "decision_tree", "protocol", "random", "everything"}
    assert found["curves"]["everything"]["spent"][0] == pytest.approx(found["curves"]["random"]["spent"][-1])
    report = (folder / "model-report.html").read_text()
    assert "&lt;b&gt;gout" in report and "<b>gout" not in report


def test_a_report_replaces_an_earlier_report_and_is_refused_anything_else_before_the_work(run, folder, monkeypatch):
    def evaluate(*arguments, **options):
        raise rafa.InputError("The work began.")

    monkeypatch.setattr("rafa_jax._src.evaluation.evaluate.evaluate", evaluate)
    (folder / "earlier.html").write_text(render("<old>"))
    (folder / "own.html").write_text('<!doctype html><html lang="en"><head><title>Evaluation</title>')
    (folder / "link.html").symlink_to("train.csv")
    assert "The work began" in run("evaluate", "model", "test.csv", "--report", "earlier.html", status=2).err
    for name in ("test.csv", "model/manifest.json", "model/arrays.npz", "own.html", "link.html"):
        said = run("evaluate", "model", "test.csv", "--report", name, status=2).err
        assert f"{name} exists and is not an earlier report" in said


def test_ask_asks_again_saves_and_resumes(run, model, folder):
    first = model.start(known={"ward": "east", "age": 50}).next_feature
    column = clinic.COLUMNS[first][0]
    typed = "1..2\n9999\n0.5\n" + "unavailable\n" * (first == "scan") + "save visit.json\n"
    said = run("ask", "model", "--known", "ward=east", "--known", "age=50", typed=typed).err
    assert said.count(f"{column} (usually") == 3 and "not a number" in said and "far outside" in said and "bits" in said
    case = model.resume((folder / "visit.json").read_text())
    assert case.spent == pytest.approx(clinic.bill([first]))
    assert "Prediction: " in run("ask", "model", "--resume", "visit.json", typed="unavailable\n" * 9).out
    assert model.resume((folder / "visit.json").read_text()).stop_reason is not None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["predict", "nowhere", "test.csv"], "not a model folder"),
        (["predict", "model", "costs.csv"], "has no column 'age'"),
        (["predict", "model", "test.csv", "--keep", "idd"], "Did you mean 'id'"),
        (["predict", "model", "test.csv", "--budget", "lots"], "not a finite number"),
        (["predict", "model", "test.csv", "--error_cost", "5,000"], "reads two ways"),
        (["fit", "train.csv", "--target", "illness", "--out", "."], "other than a model"),
        (["ask", "model", "--resume", "test.csv"], "damaged"),
    ],
)
def test_errors_are_one_line_with_status_two(run, arguments, message):
    output = run(*arguments, status=2)
    assert output.out == "" and message in output.err and output.err.count("\n") == 1


def test_with_patch_fit_reads_images_and_their_labels_from_an_archive(monkeypatch, tmp_path, capsys):
    given = []

    def fit(data, target, **options):
        given.extend([data.shape, target.tolist(), options["patch"]])
        raise rafa.InputError("Stopped before training.")

    monkeypatch.setattr("rafa_jax._src.fit.fit", fit)
    np.savez(tmp_path / "images.npz", x=np.zeros((2, 4, 4), np.uint8), kind=["cat", "dog"])
    command = ["fit", str(tmp_path / "images.npz"), "--patch", "2", "--out", str(tmp_path / "model"), "--target"]
    assert main([*command, "kind"]) == 2 and given == [(2, 4, 4), ["cat", "dog"], 2]
    assert main([*command, "y"]) == 2 and "lacks one of the arrays x, y" in capsys.readouterr().err
