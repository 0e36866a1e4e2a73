import pkgutil
import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[1] / "docs"


@pytest.mark.slow
def test_the_python_page_runs_as_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", (DOCS / "python.md").read_text(), re.S)), names)
    assert (names["result"].prediction == names["table"].target).mean() > 0.85
    assert names["case"].stop_reason == "budget" and names["trajectories"].order[0, :3].tolist() == [0, 1, 2]


def test_every_function_in_the_table_of_equations_exists():
    paths = re.findall(r"`([a-z_/]+)\.py` `([\w.]+)`", (DOCS / "papers.md").read_text())
    assert len(paths) > 20
    for module, name in paths:
        pkgutil.resolve_name(f"rafa_jax._src.{module.replace('/', '.')}:{name}")
