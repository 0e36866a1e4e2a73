import subprocess
import sys

import pytest

PROGRAM = """
import jax
from rafa_jax._src.support import process

def mappings():
    return open("/proc/self/maps").read().count("\\n")

programs = [jax.jit(lambda x, k=k: k * x) for k in range(2, 32)]
programs[0](1.0)
start = mappings()
for program in programs:
    program(1.0)
full = mappings()
process.make_room_to_compile()
kept = mappings()
process._MOST_MAPPINGS = start
process.make_room_to_compile()
print(full - start, kept - start, mappings() - start, programs[1](1.0))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="The limit is Linux's.")
def test_compiled_programs_are_let_go_only_when_they_crowd_the_process():
    full, kept, left, answer = map(float, subprocess.check_output([sys.executable, "-c", PROGRAM]).split())
    assert min(full, kept) > 50 and left < full / 2 and answer == 3
