import argparse
from unittest import mock

import jax
import pytest

import rafa_jax as rafa
from experiments.common import hosts


def joined(*arguments):
    parser = argparse.ArgumentParser()
    hosts.add_flags(parser)
    with mock.patch("jax.distributed.initialize", autospec=True) as initialize:
        hosts.join_hosts(parser.parse_args(arguments))
    return initialize.call_args.kwargs


@pytest.mark.parametrize("how", ["--distributed", "--coordinator=127.0.0.1:9 --num_processes=2 --process_id=1"])
def test_a_process_gets_its_own_gpus_and_jax_leaves_sigterm_alone(how):
    jax.config.update("jax_enable_preemption_service", True)
    assert joined(*how.split(), "--local_device_ids=2,3")["local_device_ids"] == [2, 3]
    assert not jax.config.values["jax_enable_preemption_service"]


def test_device_ids_alone_are_refused_and_not_ignored():
    with pytest.raises(rafa.InputError, match="--coordinator"):
        joined("--local_device_ids=0")
