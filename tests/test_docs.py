import doctest
import inspect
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
from sklearn.datasets import load_digits, load_iris

import rafa_jax as rafa
from docs import fill_tables

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (rafa, rafa.methods, rafa.training, rafa.datasets)
    for name in module.__all__
    if not inspect.ismodule(getattr(module, name))
}
EXAMPLES = {
    example.name: example
    for item in PUBLIC.values()
    if inspect.isclass(item) or inspect.isfunction(inspect.unwrap(item))
    for example in doctest.DocTestFinder().find(item, globs={})
    if example.examples
}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.S)


@pytest.fixture(scope="module")
def names():
    x, y = load_iris(return_X_y=True)
    return {"rafa": rafa, "jax": jax, "np": np, "x": x, "y": y, "model": rafa.fit(x, y, budget=2, method="lspi")}


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_docstrings_example(name, names):
    EXAMPLES[name].globs = names | {"__name__": "example"}
    failed, attempted = doctest.DocTestRunner().run(EXAMPLES[name])
    assert attempted and not failed


def test_no_example_in_the_source_is_left_out():
    written = sum(path.read_text().count(">>> ") for path in (ROOT / "rafa_jax").rglob("*.py"))
    assert sum(len(example.examples) for example in EXAMPLES.values()) == written


def test_the_site_builds_with_every_public_name_and_inherited_setting(tmp_path):
    config = DOCS / "site/mkdocs.yml"
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "--strict", "-f", config, "-d", tmp_path], check=True)
    sections = dict(re.findall(r'<h\d id="([^"]+)"(.*?)(?=<h\d |\Z)', (tmp_path / "api.html").read_text(), re.S))
    assert PUBLIC.keys() - sections.keys() == {"rafa_jax.methods.Method"}  # It stands once, as rafa_jax.Method.
    for setting in ("beta", "ppo", "mixture", "detector"):  # Each is from another class.
        assert f"<code>{setting}</code>" in sections["rafa_jax.methods.Robust"]


def test_the_references_tables_list_the_public_names():
    cells = re.findall(r"^\| (`.*?) \|", (DOCS / "api.md").read_text(), re.M)
    assert set(re.findall(r"\w+", " ".join(cells))) == {path.rpartition(".")[2] for path in PUBLIC}


def test_the_result_tables_are_fresh():
    assert [page.name for page in fill_tables.PAGES if page.read_text("utf-8") != fill_tables.filled(page)] == []


def test_a_table_is_filled_from_its_result_file(tmp_path, monkeypatch):
    (tmp_path / "results").mkdir()
    (tmp_path / "results/run.json").write_text('{"a": {"budget": [2, 4], "accuracy": [0.5, 0.875]}}')
    table = (
        "<!-- results: run {row} accuracy {column} | % -->\n| At | 4 | 2 |\n| --- | --- | --- |\n| `a`, ours | %s |\n"
    )
    (tmp_path / "page.md").write_text(table.replace("%s", "1 | "))
    monkeypatch.setattr(fill_tables, "DOCS", tmp_path)
    assert fill_tables.filled(tmp_path / "page.md") == table.replace("%s", "87.5 | 50.0")


def test_every_link_leads_to_a_page_and_a_heading():
    for page in fill_tables.PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", page.read_text()):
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
    exec("\n".join(blocks("engineer.md", "python")), names)
    assert (names["result"].prediction == names["table"].target).mean() > 0.85
    assert names["case"].stop_reason == "budget" and names["step"].observation.known[:3].all()
    assert (names["found"]["order"] == names["model"].acquire(names["table"]).order).all()
    assert set(names["repriced"].acquire(names["table"]).order.ravel()) <= {-1, 0, 6, 10}
    answers = names["answers"]
    assert (answers.prediction == names["digits"].target[1200:]).mean() > 0.85
    assert 0 < (answers.order == 2).any(1).mean() < 1 and (names["resumed"].order == answers.order).all()
    assert names["thrifty"].acquire(names["table"]).order[0].tolist() == [0, 1, 2]


@pytest.mark.slow
def test_the_researchers_method_is_short_and_beats_random_buying(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code, names = blocks("researcher.md", "python")[0], {"__name__": "__main__"}
    exec(code, names)
    assert code.count("\n") < 60 and "_src" not in code
    assert (names["ours"].table.accuracy > names["random"].table.accuracy + 0.1).all()


@pytest.mark.slow
def test_the_researchers_own_network_learns_and_is_saved(tmp_path):
    names = {"__name__": "tutorial"}
    exec("\n".join(blocks("researcher.md", "python")), names)
    x, y = load_digits(return_X_y=True)
    rafa.fit(x[:1400], y[:1400], budget=8, method=names["OwnNetwork"]()).save(tmp_path / "model")
    assert (rafa.load(tmp_path / "model").acquire(x[1400:]).prediction == y[1400:]).mean() > 0.6


@pytest.mark.slow
def test_the_practitioners_tutorial(tmp_path):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run(
        ["bash", "-ec", "\n".join(blocks("practitioner.md", "sh"))], cwd=tmp_path, env=environment, check=True
    )
    answers = pd.read_csv(tmp_path / "answers.csv")
    assert (answers.prediction == pd.read_csv(tmp_path / "test.csv").target).mean() > 0.85 and answers.spent.max() <= 25
