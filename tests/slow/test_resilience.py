"""Several devices, several processes, and processes that are killed."""

import json
import os
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest

from tests.experiments.tiny import TINY

pytestmark = pytest.mark.slow
SMALL = [*TINY, "--set=policies=robust", "--checkpoint_seconds=0"]


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    cache, started = tmp_path_factory.mktemp("compiled"), []

    def launch(workdir, *flags, devices=1):
        environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        environment |= {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_COMPILATION_CACHE_DIR": str(cache)}
        environment |= {"JAX_PLATFORMS": "cpu", "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
        command = [sys.executable, "-m", "experiments.afa", f"--workdir={workdir}", *flags]
        started.append(subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True))
        return started[-1]

    yield launch
    for process in started:
        process.kill()
        process.communicate()


def policies(workdir):
    return json.loads((workdir / "results.json").read_text())["policies"]


@pytest.fixture(scope="module")
def unbroken(launch, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("unbroken")
    assert launch(workdir, *SMALL).wait() == 0
    return policies(workdir)


def wait_for_points(process, workdir, count, mark="\n"):
    curves = workdir / "curves.jsonl"
    while not curves.exists() or curves.read_text().count(mark) < count:
        assert process.poll() is None
        time.sleep(0.01)


def test_one_update_of_each_stage_is_the_same_on_eight_devices():
    command = [sys.executable, "-m", "tests.slow.compare_devices"]
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "8", "JAX_PLATFORMS": "cpu"}
    found = json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True, timeout=900).stdout)
    print(found)
    assert found["devices"] == 8 and len(found["differences"]) == 12 and max(found["differences"].values()) < 2e-3


def test_ten_kills_change_no_result(launch, unbroken, tmp_path):
    rng = np.random.default_rng(0)
    for points in np.sort(rng.choice(np.arange(1, 105), 10, replace=False)):
        process = launch(tmp_path, *SMALL)
        wait_for_points(process, tmp_path, points)
        time.sleep(rng.uniform(0, 0.2))
        process.kill()
        assert process.wait() == -signal.SIGKILL
    assert launch(tmp_path, *SMALL).wait() == 0
    assert policies(tmp_path) == unbroken


def test_sigterm_saves_and_the_run_resumes_on_two_devices(launch, unbroken, tmp_path):
    flags = [*SMALL[:-1], "--checkpoint_seconds=1000"]
    process = launch(tmp_path, *flags)
    wait_for_points(process, tmp_path, 2, "distillation")
    process.terminate()
    assert process.wait() == 143
    (saved,) = (tmp_path / "checkpoints/distillation").iterdir()
    assert 0 < int(saved.name) < 80
    assert launch(tmp_path, *flags, "--profile", devices=2).wait() == 0
    assert policies(tmp_path)["robust"]["accuracy"] == pytest.approx(unbroken["robust"]["accuracy"], abs=0.03)
    assert list((tmp_path / "profile/flow").rglob("*.xplane.pb"))


def test_two_processes_on_loopback_match_one(launch, unbroken, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    hosts = [
        launch(tmp_path, *SMALL, f"--coordinator={address}", "--num_processes=2", f"--process_id={i}") for i in (0, 1)
    ]
    printed = [host.communicate(timeout=900)[0] for host in hosts]
    assert [host.returncode for host in hosts] == [0, 0] and "accuracy" in printed[0] and "accuracy" not in printed[1]
    assert policies(tmp_path)["robust"]["accuracy"][-1] == pytest.approx(unbroken["robust"]["accuracy"][-1], abs=0.03)
