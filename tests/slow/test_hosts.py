"""Two processes on loopback. Whatever stops one must stop both, with the cause."""

import os
import re
import socket
import subprocess
import sys

import pytest

from tests.train.test_driver import run

pytestmark = pytest.mark.slow
SCENES = {
    "no_data": "InputError: .*train.npz is missing",
    "other_data": "InputError: The hosts differ in their settings or data",
    "optional_data": "InputError: The hosts differ in their optional sets",
    "full_disk": "TrainingError: .*No space left on device",
    "sigterm_before_a_stage": "Preempted: Stopped by SIGTERM before 'walk'",
    "sigterm_in_a_stage": "Preempted: Stopped by SIGTERM at step 6",
    "undisturbed": "4 steps to ",
}


@pytest.mark.parametrize("flags", [[], ["--own_program"]], ids=["flags_and_a_disk", "own_program_and_a_bucket"])
def test_both_hosts_stop_together_and_then_resume(tmp_path, flags):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    environment |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "1"}
    command = [sys.executable, "-m", "tests.slow.host", tmp_path, *SCENES, *flags, f"--coordinator={address}"]
    hosts = [subprocess.Popen([*command, "--num_processes=2", f"--process_id={i}"], env=environment) for i in (0, 1)]
    try:
        assert [host.wait(timeout=240) for host in hosts] == [0, 0]
    finally:
        for host in hosts:
            host.kill()
    for i in (0, 1):
        outcomes = (tmp_path / f"host{i}.txt").read_text().splitlines()
        for outcome, expected in zip(outcomes, SCENES.values(), strict=True):
            assert re.match(expected, outcome)
        assert float(outcomes[-1].split()[-1]) == pytest.approx(run(None)[0][0], abs=1e-3)
