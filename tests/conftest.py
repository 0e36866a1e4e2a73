import os
from pathlib import Path

import hypothesis
import pytest

# Tests are small, so compiling is most of their time. Two workers share the cores, and spinning threads starve them.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", "")  # Or the commands would keep programs in the user's home.


hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
hypothesis.settings.load_profile("seeded")


def pytest_configure():
    from rafa_jax._src.support import process

    process.compile_quickly()
    process.collect_rarely()


@pytest.fixture(autouse=True, scope="module")
def room_to_compile():
    from rafa_jax._src.support import process

    process.make_room_to_compile()


@pytest.fixture(scope="session")
def data_dir():
    if "RAFA_DATA_DIR" not in os.environ:
        pytest.skip("RAFA_DATA_DIR is not set")
    return Path(os.environ["RAFA_DATA_DIR"])
