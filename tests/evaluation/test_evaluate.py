import html

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import rafa_jax as rafa
from rafa_jax._src.evaluation.evaluate import row_scores
from tests import clinic
from tests.model.test_rules import build

ROWS, LABELS = clinic.patients(300, seed=5)
STRANGERS = ROWS.assign(age=ROWS.age + 60, ratio=-ROWS.ratio - 6, scan_right=ROWS.scan_right + 9)


@pytest.fixture(scope="module")
def evaluation():
    return rafa.evaluate(build("greedy_mixture"), ROWS, LABELS, budgets=np.array([1.5, 2.8]), ood={"<old>": STRANGERS})


def test_each_row_of_the_table_is_acquire_at_that_budget(evaluation):
    assert list(evaluation.table) == ["budget", "spent", "accuracy", "false_alarms", "auroc", "auroc/<old>"]
    for budget, *measures in evaluation.table.to_numpy():
        usual, unusual = (build("greedy_mixture").acquire(rows, budget) for rows in (ROWS, STRANGERS))
        area = roc_auc_score(np.arange(600) >= 300, [*usual.ood_score, *unusual.ood_score])
        expected = [usual.spent.mean(), (usual.prediction == LABELS).mean(), usual.is_ood.mean(), area, area]
        assert measures == pytest.approx(expected, abs=1e-4)


def test_the_scores_of_rows_are_those_of_acquire():
    model = build("greedy_mixture")
    for budget, scores in zip((1.5, 2.8), row_scores(model, ROWS, LABELS, (1.5, 2.8)), strict=True):
        result = model.acquire(ROWS, budget, detect=False)
        assert scores.by_row("accuracy").tolist() == (result.prediction == LABELS).tolist()
        assert scores.mean("spent") == pytest.approx(result.spent.mean())
        assert scores.mean("auroc") == pytest.approx(roc_auc_score(LABELS, result.probabilities, multi_class="ovr"))


def test_the_page_escapes_names_and_shows_itself_in_a_notebook(evaluation, tmp_path):
    (tmp_path / "table.csv").write_text("a,b\n")
    with pytest.raises(rafa.InputError, match="is not an earlier report"):
        evaluation.save(tmp_path / "table.csv")
    evaluation.save(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "&lt;old&gt;" in page and "<old>" not in page
    assert html.escape("<h2>Unfamiliar cases</h2>") in evaluation._repr_html_()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": None}, "need labels"),
        ({"target": LABELS[:-1]}, "one label for each row"),
        ({"budgets": 2}, "give a list"),
        ({"budgets": [-1]}, "0 or more"),
        ({"ood": [STRANGERS]}, "map names"),
        ({"data": ROWS.assign(age=np.inf), "budgets": [1.5, 2.8]}, "column 'age' holds an infinite"),
    ],
)
def test_bad_input_names_its_cause(options, message):
    with pytest.raises(rafa.InputError, match=message):
        rafa.evaluate(build("greedy_mixture"), **{"data": ROWS, "target": LABELS} | options)
