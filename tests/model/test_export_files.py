import json
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest

import rafa_jax as rafa
from rafa_jax._src.model.export import files as export_files

ROOT = Path(__file__).parents[2]
ABOUT = {"input": {}, "features": [], "classes": ["a", "b"], "stop_reasons": []}


def exported(name="acquire"):
    def function(rows):
        return {"class_index": rows.astype(jnp.float8_e3m4).astype(float).argmax(1)}  # New in StableHLO 1.7.

    function.__name__ = name
    return jax.export.export(jax.jit(function))(jnp.eye(2))


def by_the_manual():
    names = {"rows": jnp.eye(2)}
    exec(re.findall(r"```python\n(.*?)```", (ROOT / "docs/deploying.md").read_text(), re.DOTALL)[1], names)
    return names["labels"].tolist(), names["about"]


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", ["model.jax", "model.jax.json"])
@pytest.mark.parametrize("content", ["table", "zeros", "case", "manifest", "program"])
def test_an_export_replaces_no_other_file(name, content):
    data = {
        "table": b"a,b\n1,2\n",
        "zeros": bytes(64),
        "case": (ROOT / "tests/released/case.json").read_bytes(),
        "manifest": (ROOT / "tests/released/models/table_tree/manifest.json").read_bytes(),
        "program": exported("own").serialize(),
    }[content]
    Path(name).write_bytes(data)
    with pytest.raises(rafa.InputError, match=f"{name} exists and is not"):
        rafa.load(ROOT / "tests/released/models/table_tree").export("model.jax")
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == {name: data}


def test_it_replaces_one_of_the_first_release_and_runs_by_the_manual():
    Path("model.jax").write_bytes(exported().serialize())
    Path("model.jax.json").write_text(json.dumps({"format_version": 1} | ABOUT))
    export_files.write("model.jax", exported(), ABOUT)
    labels, about = by_the_manual()
    assert labels == ["a", "b"] and about["jax_version"] == jax.__version__
    assert f'"jax>={about["least_jax_version"]}"' in (ROOT / "pyproject.toml").read_text()


def test_it_is_written_for_an_older_reader_or_says_which_it_needs(monkeypatch):
    monkeypatch.setattr(export_files, "_OLDEST_STABLEHLO", "1.9.0")
    export_files.write("model.jax", exported(), ABOUT)
    assert b"StableHLO_v1.9.0" in Path("model.jax").read_bytes()
    monkeypatch.setattr(export_files, "_OLDEST_STABLEHLO", "0.9.0")
    monkeypatch.setattr(jax, "__version__", "9.0.0")
    export_files.write("model.jax", exported(), ABOUT)
    with pytest.raises(SystemExit, match="needs JAX 9.0.0 or newer"):
        by_the_manual()
