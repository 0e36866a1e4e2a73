"""What the quick paths import. Each check runs in a new interpreter."""

import subprocess
import sys
from pathlib import Path

import rafa_jax as rafa
from rafa_jax._src.methods import names, registry
from tests import clinic

ROOT = Path(__file__).parents[1]
FOR_TRAINING = {"distrax", "matplotlib", "optax", "orbax.checkpoint", "scipy.stats", "sklearn", "tqdm", "fastapi"}


def imported_by(code):
    script = f"import sys\ntry:\n    {code}\nfinally:\n    print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, check=True)
    return set(done.stdout.splitlines()[-1].split())


def test_help_imports_no_array_library():
    modules = imported_by("from rafa_jax._src.apps.cli.main import main; main(['fit', '--help'])")
    assert "argparse" in modules and not modules & {"jax", "numpy", "pandas"}


def test_predicting_imports_nothing_that_only_training_needs(tmp_path):
    model = ROOT / "tests/released/models/table_tree"
    clinic.patients(3)[0].to_csv(tmp_path / "rows.csv", index=False)
    arguments = ["predict", str(model), str(tmp_path / "rows.csv")]
    modules = imported_by(f"from rafa_jax._src.apps.cli.main import main; assert main({arguments}) == 0")
    assert "jax" in modules and not modules & FOR_TRAINING


def test_every_public_name_resolves():
    assert {"fit", "load", "methods"} <= set(rafa.__all__) <= set(dir(rafa))
    assert all(getattr(rafa, name) is not None for name in rafa.__all__)


def test_help_lists_every_method():
    assert set(names.METHOD_NAMES) == set(registry.METHODS)
