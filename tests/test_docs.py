import doctest
import os
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris

import rafa_jax as rafa
from docs import build

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
EXAMPLES = {
    name: item.__doc__ for items in build.documented().values() for name, item in items.items() if ">>>" in item.__doc__
}


def blocks(page, language):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.S))


@pytest.fixture(scope="module")
def names():
    x, y = load_iris(return_X_y=True)
    return {"rafa": rafa, "jax": jax, "np": np, "x": x, "y": y, "model": rafa.fit(x, y, budget=2, method="lspi")}


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_docstrings_example(name, names):
    example = doctest.DocTestParser().get_doctest(EXAMPLES[name], names | {"__name__": "example"}, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed


def test_the_generated_pages_are_up_to_date():
    assert [path.name for path, text in build.pages().items() if path.read_text(encoding="utf-8") != text] == []


def test_a_table_is_filled_from_its_result_file(tmp_path, monkeypatch):
    (tmp_path / "results").mkdir()
    (tmp_path / "results/run.json").write_text('{"a": {"budget": [2, 4], "accuracy": [0.5, 0.875]}}')
    table = (
        "<!-- results: run {row} accuracy {column} | % -->\n| At | 4 | 2 |\n| --- | --- | --- |\n| `a`, ours | %s |\n"
    )
    (tmp_path / "page.md").write_text(table.replace("%s", "1 | "))
    monkeypatch.setattr(build, "DOCS", tmp_path)
    assert build.pages()[tmp_path / "page.md"] == table.replace("%s", "87.5 | 50.0")


def test_every_link_leads_to_a_page_and_a_heading():
    for page in [ROOT / "README.md", *DOCS.rglob("*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([\w./]*)#?([\w-]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings], (page, anchor)


def test_every_function_in_the_table_of_equations_exists():
    paths = re.findall(r"`([a-z_/]+)\.py` `([\w.]+)`", (DOCS / "papers.md").read_text())
    assert len(paths) > 20
    for module, name in paths:
        pkgutil.resolve_name(f"rafa_jax._src.{module.replace('/', '.')}:{name}")


@pytest.mark.slow
def test_the_engineers_tutorial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "tutorial"}
    exec(blocks("tutorials/engineer.md", "python"), names)
    assert (names["result"].prediction == names["table"].target).mean() > 0.85
    assert names["case"].stop_reason == "budget" and names["step"].observation.known[:3].all()
    assert (names["found"]["order"] == names["model"].acquire(names["table"]).order).all()
    assert set(names["repriced"].acquire(names["table"]).order.ravel()) <= {-1, 0, 6, 10}
    assert names["thrifty"].acquire(names["table"]).order[0].tolist() == [0, 1, 2]


@pytest.mark.slow
def test_the_researchers_method_is_short_and_beats_random_buying(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code, names = blocks("tutorials/researcher.md", "python"), {"__name__": "__main__"}
    exec(code, names)
    assert code.count("\n") < 60 and "_src" not in code
    assert (names["ours"].table.accuracy > names["random"].table.accuracy + 0.1).all()


@pytest.mark.slow
def test_the_practitioners_tutorial(tmp_path):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run(
        ["bash", "-ec", blocks("tutorials/practitioner.md", "sh")], cwd=tmp_path, env=environment, check=True
    )
    answers = pd.read_csv(tmp_path / "answers.csv")
    assert (answers.prediction == pd.read_csv(tmp_path / "test.csv").target).mean() > 0.85 and answers.spent.max() <= 25
