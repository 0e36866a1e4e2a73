"""Installs as a user would, from the package index, and runs outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.experiments.tiny import TINY

pytestmark = pytest.mark.slow
CHECKOUT = Path(__file__).resolve().parents[2]
UV = shutil.which("uv", path=f"{CHECKOUT / '.tools/bin'}{os.pathsep}{os.environ['PATH']}")


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.parametrize("python", os.environ.get("RAFA_TEST_PYTHONS", sys.executable).split())
def test_an_install_runs_the_experiment_and_the_command(python, source, tmp_path):
    # The install may get another jaxlib, which refuses the flags set for this one.
    environment = {name: value for name, value in os.environ.items() if name != "XLA_FLAGS"}

    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    package = f"rafa-jax @ git+{CHECKOUT.as_uri()}"
    if source == "wheel":
        run(UV, "build", "--quiet", "--wheel", "--out-dir=dist", CHECKOUT)
        (package,) = (tmp_path / "dist").glob("*.whl")
    run(UV, "venv", "--quiet", f"--python={python}", "env")
    run(UV, "pip", "install", "--quiet", "--python=env", package)
    assert "evaluate" in run("env/bin/rafa", "--help")
    run("env/bin/python", "-m", "experiments.afa", *TINY, "--set=policies=robust")
    results = json.loads((tmp_path / "runs/afa-digits/results.json").read_text())
    assert results["policies"]["robust"]["accuracy"][-1] > 0.6
    shutil.rmtree(tmp_path / "env")


def test_the_lowest_versions_of_the_dependencies_pass_the_quick_tests_that_use_them(tmp_path):
    python = tmp_path / "env/bin/python"
    install = [UV, "pip", "install", "--quiet", f"--python={python}"]
    subprocess.run([UV, "venv", "--quiet", f"--python={sys.executable}", tmp_path / "env"], check=True)
    extras = ["--extra=scenes", "--extra=serve"]
    lowest = ["--resolution=lowest-direct", "--requirements", CHECKOUT / "pyproject.toml", *extras]
    # A newer Python has no wheels of the oldest releases, and takes the oldest that has one. `promise` has none.
    subprocess.run([*install, *lowest, "--only-binary=:all:", "--no-binary=promise"], check=True)
    subprocess.run([*install, "pytest", "httpx", "hypothesis", "playwright", "polars"], check=True)
    suites = ["data", "evaluation", "parts/test_flow.py", "released", "train"]
    command = [python, "-m", "pytest", "-q", "-p", "no:cacheprovider", *(f"tests/{suite}" for suite in suites)]
    subprocess.run(command, cwd=CHECKOUT, check=True)
    shutil.rmtree(tmp_path / "env")
